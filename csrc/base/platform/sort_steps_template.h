// Defines `steps` for the file that includes it, which first defines:
//
//   Vector, MOST_ROWS     a register, on which & | ^ work, and how many a network can keep
//   TARGET, INLINE        what goes before a function that uses one
//   lanes, repeated, minus, smaller, larger, greater (a mask), below (a bit for each lane)
//   load, store           of a whole vector
//   load_some, store_some of its first `count` lanes, for any count
//   partners(v, bits)     each lane from the one whose number differs in these bits
//   merged(a, b, bit)     b in the lanes whose number has the bit, and a in the rest
//   zipped(a, b, half)    that half of a's lanes and of b's, in turns
//   chosen_count(chosen)  how many lanes these bits choose
//   store_apart(start, end, v, chosen)  the chosen lanes from `start` and the others up to `end`.
//                         It may spoil a whole vector at each
//
// Each takes last the bytes of a key, which inlining makes a constant.

#define UNROLLED _Pragma("GCC unroll 16")
#define UNROLLED_BY_4 _Pragma("GCC unroll 4") // where GCC ignores the larger count

INLINE Vector keys_of(Vector values, Coding coding, Vector *least, Vector *most, int bytes) {
  if (!coding.infinity) return values ^ repeated(coding.flip, bytes);
  Vector size = values & repeated(largest_key(bytes), bytes),
         nan = repeated(coding.infinity + 1, bytes);
  Vector is_negative = greater(repeated(0, bytes), values, bytes) & greater(nan, size, bytes);
  *least = smaller(*least, values, bytes);
  *most = larger(*most, size, bytes);
  return minus(smaller(size, nan, bytes) ^ is_negative, is_negative, bytes) ^
         repeated(coding.flip, bytes);
}

INLINE bool encode(const char *values, char *keys, int64_t count, Coding coding, int bytes) {
  Vector zero = repeated(0, bytes), least = zero, most = zero;
  for (int step = lanes(bytes); count >= step;
       count -= step, values += step * bytes, keys += step * bytes)
    store(keys, keys_of(load(values, bytes), coding, &least, &most, bytes), bytes);
  if (count)
    store_some(keys, count,
               keys_of(load_some(values, count, zero, bytes), coding, &least, &most, bytes), bytes);
  return below(least, repeated(-largest_key(bytes), bytes), bytes) |
         below(repeated(coding.infinity, bytes), most, bytes);
}

INLINE Vector values_of(Vector keys, Coding coding, int bytes) {
  keys ^= repeated(coding.flip, bytes);
  if (!coding.infinity) return keys;
  Vector is_negative = greater(repeated(0, bytes), keys, bytes);
  return minus(keys ^ is_negative, is_negative, bytes) |
         (keys & repeated(~largest_key(bytes), bytes));
}

INLINE void decode(char *keys, int64_t count, Coding coding, int bytes) {
  if (!coding.flip && !coding.infinity) return;
  for (int step = lanes(bytes); count >= step; count -= step, keys += step * bytes)
    store(keys, values_of(load(keys, bytes), coding, bytes), bytes);
  if (count)
    store_some(keys, count,
               values_of(load_some(keys, count, repeated(0, bytes), bytes), coding, bytes), bytes);
}

// Puts in order each pair of rows whose numbers differ in these bits.
INLINE void order_rows(Vector *v, int rows, int bits, int bytes) {
  UNROLLED for (int row = 0; row < rows; row++) {
    if ((row ^ bits) < row) continue;
    Vector low = smaller(v[row], v[row ^ bits], bytes);
    v[row ^ bits] = larger(v[row], v[row ^ bits], bytes);
    v[row] = low;
  }
}

// The same for lanes, where `bit` is the highest of the bits.
INLINE void order_lanes(Vector *v, int rows, int bits, int bit, int bytes) {
  UNROLLED for (int row = 0; row < rows; row++) {
    Vector other = partners(v[row], bits, bytes);
    v[row] = merged(smaller(v[row], other, bytes), larger(v[row], other, bytes), bit, bytes);
  }
}

// The same for each key and its mirror image in a span of twice `bit` lanes of all rows.
INLINE void order_mirrored(Vector *v, int rows, int bit, int bytes) {
  if (rows == 1) order_lanes(v, rows, 2 * bit - 1, bit, bytes);
  UNROLLED for (int row = 0; row < rows / 2; row++) {
    Vector other = partners(v[rows - 1 - row], 2 * bit - 1, bytes);
    Vector low = smaller(v[row], other, bytes), high = larger(v[row], other, bytes);
    v[row] = merged(low, high, bit, bytes);
    v[rows - 1 - row] = partners(merged(high, low, bit, bytes), 2 * bit - 1, bytes);
  }
}

// A bitonic network. Keys are numbered down the columns, so that most of its steps move no lanes.
INLINE void sort_rows(const char *from, char *to, int64_t count, int rows, int bytes) {
  int width = lanes(bytes), row_bits = __builtin_ctz(rows), lane_bits = __builtin_ctz(width);
  Vector v[MOST_ROWS], turned[MOST_ROWS], last = repeated(largest_key(bytes), bytes);
  UNROLLED for (int row = 0; row < rows; row++) {
    const char *place = from + row * width * bytes;
    v[row] =
        row < rows / 2 ? load(place, bytes) : load_some(place, count - row * width, last, bytes);
  }
  UNROLLED for (int level = 0; level < row_bits + lane_bits; level++) {
    if (level < row_bits)
      order_rows(v, rows, (2 << level) - 1, bytes);
    else
      order_mirrored(v, rows, 1 << (level - row_bits), bytes);
    UNROLLED for (int bit = row_bits + lane_bits - 1; bit >= 0; bit--) {
      if (bit >= level) continue;
      if (bit < row_bits)
        order_rows(v, rows, 1 << bit, bytes);
      else
        order_lanes(v, rows, 1 << (bit - row_bits), 1 << (bit - row_bits), bytes);
    }
  }
  int turns = width > 1 ? row_bits : 0; // which bring the keys into the order of memory
  UNROLLED for (int turn = 0; turn < turns; turn++) {
    UNROLLED for (int row = 0; row < rows; row++) turned[row] =
        zipped(v[row / 2], v[(row + rows) / 2], row % 2, bytes);
    UNROLLED for (int row = 0; row < rows; row++) v[row] = turned[row];
  }
  UNROLLED for (int row = 0; row < rows; row++) {
    if (row < rows / 2)
      store(to + row * width * bytes, v[row], bytes);
    else
      store_some(to + row * width * bytes, count - row * width, v[row], bytes);
  }
}

INLINE void sort_few(const char *from, char *to, int64_t count, int bytes) {
  if (count <= lanes(bytes))
    sort_rows(from, to, count, 1, bytes);
  else if (count <= 2 * lanes(bytes))
    sort_rows(from, to, count, 2, bytes);
  else if (count <= 4 * lanes(bytes))
    sort_rows(from, to, count, 4, bytes);
  else if (count <= 8 * lanes(bytes))
    sort_rows(from, to, count, 8, bytes);
  else
    sort_rows(from, to, count, MOST_ROWS, bytes);
}

// Keys are written from `left` up and from `right` down.
typedef struct {
  char *left, *right;
} Sides;

INLINE void put_apart(Sides *sides, Vector keys, Vector pivots, int bytes) {
  unsigned lower = below(keys, pivots, bytes);
  store_apart(sides->left, sides->right, keys, lower, bytes);
  int64_t taken = (int64_t)chosen_count(lower) * bytes;
  sides->left += taken;
  sides->right += taken - lanes(bytes) * bytes;
}

// Of as many keys as lie between the sides. The odd ones go first, so that the gap is then whole
// vectors, and has all that a store spoils.
INLINE void fill_gap(Sides *sides, const char *from, Vector pivots, int bytes) {
  int width = lanes(bytes), odd = (int)((sides->right - sides->left) / bytes % width);
  Vector keys = load(from, bytes);
  unsigned others = (1u << width) - (1u << odd), lower = below(keys, pivots, bytes) & ~others;
  store_apart(sides->left, sides->right, keys, lower | others, bytes);
  sides->left += chosen_count(lower) * bytes;
  sides->right -= (odd - chosen_count(lower)) * bytes;
  for (from += odd * bytes; sides->left < sides->right; from += width * bytes)
    put_apart(sides, load(from, bytes), pivots, bytes);
}

// A block from each end is put aside. Reading on at the end with less room leaves room at both.
INLINE int64_t partition(char *keys, int64_t count, int64_t pivot, int bytes) {
  enum { BLOCK = MOST_ROWS / 4 };
  int64_t step = lanes(bytes) * bytes, block = BLOCK * step;
  Sides sides = {keys, keys + count * bytes};
  const char *low = keys + block + count * bytes % block, *high = sides.right - block;
  Vector aside[3 * BLOCK], pivots = repeated(pivot, bytes), v[BLOCK];
  UNROLLED for (int i = 0; i < 3 * BLOCK; i++)
      store((char *)aside + i * step,
            load(i < BLOCK ? high + i * step : keys + (i - BLOCK) * step, bytes), bytes);
  while (low < high) {
    const char *from = low;
    if (low - sides.left <= block)
      low += block;
    else
      from = high -= block;
    UNROLLED for (int i = 0; i < BLOCK; i++) v[i] = load(from + i * step, bytes);
    UNROLLED_BY_4 for (int i = 0; i < BLOCK; i++) put_apart(&sides, v[i], pivots, bytes);
  }
  fill_gap(&sides, (const char *)aside, pivots, bytes);
  return (sides.left - keys) / bytes;
}

INLINE void fold(const char *keys, int64_t count, char *least, int64_t groups, int bytes) {
  int64_t span = groups * bytes, last = (count - groups) / groups * span;
  // Four spans at a time, of which any that are past the end repeat the last.
  for (int64_t start = 0; start <= last; start += 4 * span)
    for (int64_t at = 0; at < span; at += lanes(bytes) * bytes) {
      Vector v = load(keys + start + at, bytes);
      UNROLLED for (int64_t i = 1; i < 4; i++) {
        int64_t other = start + i * span;
        v = smaller(v, load(keys + (other < last ? other : last) + at, bytes), bytes);
      }
      store(least + at, start ? smaller(v, load(least + at, bytes), bytes) : v, bytes);
    }
}

INLINE int64_t find(const char *keys, int64_t count, int64_t most, int32_t *places, int bytes) {
  int64_t found = 0, at = 0;
  for (int width = lanes(bytes); at + width <= count; at += width) {
    unsigned above = below(repeated(most, bytes), load(keys + at * bytes, bytes), bytes);
    for (unsigned left = above ^ ((1u << width) - 1); left; left &= left - 1)
      places[found++] = (int32_t)(at + __builtin_ctz(left));
  }
  for (; at < count; at++)
    if (key_at(keys, at, bytes) <= most) places[found++] = (int32_t)at;
  return found;
}

INLINE void extremes(const char *keys, int64_t count, int64_t ends[2], int bytes) {
  int64_t width = lanes(bytes), step = width * bytes, at = 0;
  Vector first = repeated(key_at(keys, 0, bytes), bytes), low = first, high = first, found[2];
  for (; at + 4 * width <= count; at += 4 * width) {
    const char *from = keys + at * bytes;
    Vector a = load(from, bytes), b = load(from + step, bytes), c = load(from + 2 * step, bytes),
           d = load(from + 3 * step, bytes);
    low = smaller(low, smaller(smaller(a, b, bytes), smaller(c, d, bytes), bytes), bytes);
    high = larger(high, larger(larger(a, b, bytes), larger(c, d, bytes), bytes), bytes);
  }
  for (; at < count; at += width) {
    Vector v = load_some(keys + at * bytes, count - at, first, bytes);
    low = smaller(low, v, bytes);
    high = larger(high, v, bytes);
  }
  UNROLLED for (int bit = 0; bit < __builtin_ctzll(width); bit++) {
    low = smaller(low, partners(low, 1 << bit, bytes), bytes);
    high = larger(high, partners(high, 1 << bit, bytes), bytes);
  }
  store((char *)&found[0], low, bytes);
  store((char *)&found[1], high, bytes);
  for (int i = 0; i < 2; i++) ends[i] = key_at(&found[i], 0, bytes);
}

#define DEFINE_STEPS(bytes)                                                                        \
  TARGET static bool encode##bytes(const void *values, void *keys, int64_t count, Coding coding) { \
    return encode(values, keys, count, coding, bytes);                                             \
  }                                                                                                \
  TARGET static void decode##bytes(void *keys, int64_t count, Coding coding) {                     \
    decode(keys, count, coding, bytes);                                                            \
  }                                                                                                \
  TARGET static void sort_few##bytes(const void *from, void *to, int64_t count) {                  \
    sort_few(from, to, count, bytes);                                                              \
  }                                                                                                \
  TARGET static int64_t partition##bytes(void *keys, int64_t count, int64_t pivot) {               \
    return partition(keys, count, pivot, bytes);                                                   \
  }                                                                                                \
  TARGET static void fold##bytes(const void *keys, int64_t count, void *least, int64_t groups) {   \
    fold(keys, count, least, groups, bytes);                                                       \
  }                                                                                                \
  TARGET static void extremes##bytes(const void *keys, int64_t count, int64_t ends[2]) {           \
    extremes(keys, count, ends, bytes);                                                            \
  }                                                                                                \
  TARGET static int64_t find##bytes(const void *keys, int64_t count, int64_t most,                 \
                                    int32_t *places) {                                             \
    return find(keys, count, most, places, bytes);                                                 \
  }
DEFINE_STEPS(4)
DEFINE_STEPS(8)

static const SortSteps steps[] = {
    {4, MOST_ROWS *(sizeof(Vector) > 8 ? sizeof(Vector) / 4 : 1), encode4, decode4, sort_few4,
     partition4, fold4, find4, extremes4},
    {8, MOST_ROWS * sizeof(Vector) / 8, encode8, decode8, sort_few8, partition8, fold8, find8,
     extremes8},
};
