// The meaning of those PTX instructions that C++ has no operator for, as NVIDIA's manual gives it.
// A result that the manual leaves open is an unlikely number.
namespace ptx {

typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long long s64;
typedef unsigned char u8, b8;
typedef unsigned short u16, b16;
typedef unsigned u32, b32;
typedef unsigned long long u64, b64;
typedef _Float16 f16;
typedef float f32;
typedef double f64;
typedef bool pred;
typedef f16 f16x2 __attribute__((vector_size(4)));

enum { UNSPECIFIED = 0x5a };

// Registers are untyped bits.
template <class T, class R> T get(R bits) {
  static_assert(sizeof(T) <= sizeof(R));
  T value;
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}

template <class T, class R> void put(R &bits, T value) {
  static_assert(sizeof(T) == sizeof(R));
  __builtin_memcpy(&bits, &value, sizeof value);
}

template <class T> T &at(u64 address, unsigned alignment) {
  if (address % alignment) __builtin_trap();
  return *(T *)address;
}

template <class T> constexpr unsigned width = 8 * sizeof(T);
template <class T> constexpr bool is_signed = T(-1) < T(0);
template <class T> constexpr bool is_real = T(0.5) != T(0);
template <class T> constexpr T lowest = is_signed<T> ? T(1ull << (width<T> - 1)) : T(0);

template <class T> bool has_no_quotient(T a, T b) {
  return !b || (is_signed<T> && a == lowest<T> && b == T(-1));
}
template <class T> T div(T a, T b) {
  if constexpr (!is_real<T>)
    if (has_no_quotient(a, b)) return UNSPECIFIED;
  return a / b;
}
template <class T> T rem(T a, T b) { return has_no_quotient(a, b) ? T(UNSPECIFIED) : a % b; }

// These ignore a NaN, and put -0 below +0.
template <class T> T max(T a, T b) {
  return b != b || a > b || (a == b && __builtin_signbit((f64)b)) ? a : b;
}
template <class T> T min(T a, T b) {
  return b != b || a < b || (a == b && __builtin_signbit((f64)a)) ? a : b;
}

template <class T> T shl(T a, u32 count) { return count < width<T> ? a << count : 0; }
template <class T> T shr(T a, u32 count) { return count < width<T> ? a >> count : -T(a < 0); }
template <class T> T bfe(T a, u32 first, u32 count) {
  return T(a << (width<T> - first - count)) >> (width<T> - count);
}
static b32 bfi(b32 field, b32 into, u32 first, u32 count) {
  b32 mask = ((1ull << count) - 1) << first;
  return (into & ~mask) | (field << first & mask);
}
template <class T> u32 clz(T a) { return a ? __builtin_clzll(a) - (64 - width<T>) : width<T>; }
template <class T> T brev(T a) {
  T reversed = 0;
  for (unsigned i = 0; i < width<T>; i++) reversed = reversed << 1 | (a >> i & 1);
  return reversed;
}

static f32 fma(f32 a, f32 b, f32 c) { return __builtin_fmaf(a, b, c); }
static f64 fma(f64 a, f64 b, f64 c) { return __builtin_fma(a, b, c); }

// A long double holds every value of every other type.
template <class T> T truncated(long double a) {
  if (a != a) return UNSPECIFIED;
  return a <= lowest<T> ? lowest<T> : a >= T(~lowest<T>) ? ~lowest<T> : T(a);
}
static f32 toward_zero(long double a) {
  f32 near = (f32)a;
  return __builtin_fabsl(near) > __builtin_fabsl(a) ? __builtin_nextafterf(near, 0) : near;
}

static f32 half_of(b32 word, int half, bool is_bfloat) {
  b32 bits = word >> 16 * half;
  return is_bfloat ? get<f32>(bits << 16) : (f32)get<f16>(bits);
}

// mma.m16n8k16.row.col. Each thread has four words of A, two of B and four floats of C.
static void mma(bool is_bfloat, const b32 *words, f32 *sums) {
  static f32 a[32][16][16], b[32][16][8];
  unsigned warp = shim::thread_number / 32, g = shim::thread_number % 32 / 4,
           t = shim::thread_number % 4;
  for (int i = 0; i < 8; i++)
    a[warp][g + (i == 2 || i == 3 || i >= 6 ? 8 : 0)][2 * t + i % 2 + (i >= 4 ? 8 : 0)] =
        half_of(words[i / 2], i % 2, is_bfloat);
  for (int i = 0; i < 4; i++)
    b[warp][2 * t + i % 2 + (i >= 2 ? 8 : 0)][g] = half_of(words[4 + i / 2], i % 2, is_bfloat);
  shim::wait_at(-1);
  for (int i = 0; i < 4; i++)
    for (int k = 0; k < 16; k++)
      sums[i] += a[warp][g + (i >= 2 ? 8 : 0)][k] * b[warp][k][2 * t + i % 2];
  shim::wait_at(-2);
}

// ldmatrix.m8n8.x4. Threads 8 * i to 8 * i + 7 of a warp give the rows of matrix i.
static void ldmatrix(bool is_transposed, u64 address, b32 *words) {
  static const b16 *rows[1024];
  rows[shim::thread_number] = &at<b16>(address, 16);
  shim::wait_at(-11);
  unsigned g = shim::thread_number % 32 / 4, t = shim::thread_number % 4;
  for (int i = 0; i < 4; i++) {
    const b16 **matrix = rows + shim::thread_number / 32 * 32 + 8 * i;
    words[i] = is_transposed ? matrix[2 * t][g] | (b32)matrix[2 * t + 1][g] << 16
                             : matrix[g][2 * t] | (b32)matrix[g][2 * t + 1] << 16;
  }
  shim::wait_at(-12);
}

// cp.async may write at any time until its wait. Here the target is spoiled at once, and right
// only at that wait, so that a read which is too early or too late gives a wrong answer.
static struct {
  struct {
    char *to, *from;
    unsigned bytes, given, group;
  } items[256];
  unsigned count, groups;
} copies[1024];

static void start_copy(u64 to, u64 from, unsigned bytes, unsigned given) {
  auto &own = copies[shim::thread_number];
  if (own.count == 256 || given > bytes) __builtin_trap();
  own.items[own.count++] = {&at<char>(to, bytes), given ? &at<char>(from, bytes) : nullptr, bytes,
                            given, own.groups};
  __builtin_memset((char *)to, 0xff, bytes);
}

static void commit_group() { copies[shim::thread_number].groups++; }

static void wait_group(unsigned groups_left) {
  auto &own = copies[shim::thread_number];
  unsigned kept = 0;
  for (unsigned i = 0; i < own.count; i++) {
    auto copy = own.items[i];
    if (copy.group + groups_left >= own.groups)
      own.items[kept++] = copy;
    else
      for (unsigned k = 0; k < copy.bytes; k++) copy.to[k] = k < copy.given ? copy.from[k] : 0;
  }
  own.count = kept;
}

} // namespace ptx
