// Sorting's steps with AVX2.
#include "base/platform/sort_steps.h"

#ifdef __x86_64__
#include <immintrin.h>

#include "base/platform/thread.h"

typedef __m256i Vector;
enum { MOST_ROWS = 16 };
#define TARGET __attribute__((target("avx2,bmi,bmi2,popcnt")))
#define INLINE TARGET static inline __attribute__((always_inline))
#define FOR_KEYS(name, ...) (bytes == 8 ? name##_epi64(__VA_ARGS__) : name##_epi32(__VA_ARGS__))

INLINE int lanes(int bytes) { return 32 / bytes; }
INLINE Vector repeated(int64_t key, int bytes) {
  return bytes == 8 ? _mm256_set1_epi64x(key) : _mm256_set1_epi32((int)key);
}
INLINE Vector minus(Vector a, Vector b, int bytes) { return FOR_KEYS(_mm256_sub, a, b); }
INLINE Vector greater(Vector a, Vector b, int bytes) { return FOR_KEYS(_mm256_cmpgt, a, b); }
INLINE Vector smaller(Vector a, Vector b, int bytes) {
  if (bytes == 4) return _mm256_min_epi32(a, b);
  return a ^ ((a ^ b) & greater(a, b, bytes));
}
INLINE Vector larger(Vector a, Vector b, int bytes) {
  if (bytes == 4) return _mm256_max_epi32(a, b);
  return b ^ ((a ^ b) & greater(a, b, bytes));
}
INLINE unsigned below(Vector a, Vector b, int bytes) {
  Vector mask = greater(b, a, bytes);
  return bytes == 8 ? _mm256_movemask_pd((__m256d)mask) : _mm256_movemask_ps((__m256)mask);
}

INLINE Vector word_numbers(void) { return _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7); }
INLINE Vector first_lanes(int64_t count, int bytes) {
  return greater(repeated(count * bytes / 4, 4), word_numbers(), 4);
}
INLINE Vector load(const char *from, int bytes) {
  (void)bytes;
  return _mm256_loadu_si256((const Vector *)from);
}
INLINE void store(char *to, Vector v, int bytes) {
  (void)bytes;
  _mm256_storeu_si256((Vector *)to, v);
}
INLINE Vector load_some(const char *from, int64_t count, Vector rest, int bytes) {
  Vector mask = first_lanes(count, bytes);
  return _mm256_maskload_epi32((const int *)from, mask) | (rest & ~mask);
}
// A masked store is slow on AMD's processors.
INLINE void store_some(char *to, int64_t count, Vector v, int bytes) {
  if (count >= lanes(bytes))
    store(to, v, bytes);
  else if (count > 0)
    _mm256_maskstore_epi32((int *)to, first_lanes(count, bytes), v);
}

INLINE Vector partners(Vector v, int bits, int bytes) {
  switch (bits * bytes / 4) {
  case 1: return _mm256_shuffle_epi32(v, 0xb1);
  case 2: return _mm256_shuffle_epi32(v, 0x4e);
  case 3: return _mm256_shuffle_epi32(v, 0x1b);
  case 4: return _mm256_permute2x128_si256(v, v, 1);
  case 6: return _mm256_permute4x64_epi64(v, 0x1b);
  default: return _mm256_permutevar8x32_epi32(v, word_numbers() ^ repeated(bits * bytes / 4, 4));
  }
}

INLINE Vector merged(Vector a, Vector b, int bit, int bytes) {
  switch (bit * bytes / 4) {
  case 1: return _mm256_blend_epi32(a, b, 0xaa);
  case 2: return _mm256_blend_epi32(a, b, 0xcc);
  default: return _mm256_blend_epi32(a, b, 0xf0);
  }
}

INLINE Vector zipped(Vector a, Vector b, int half, int bytes) {
  Vector low = FOR_KEYS(_mm256_unpacklo, a, b), high = FOR_KEYS(_mm256_unpackhi, a, b);
  return half ? _mm256_permute2x128_si256(low, high, 0x31)
              : _mm256_permute2x128_si256(low, high, 0x20);
}

// For each size of key and each choice of lanes, the words of those lanes and then the others.
static uint8_t orders[2][256][8];

static void fill_orders(void) {
  for (int is_wide = 0; is_wide < 2; is_wide++)
    for (int chosen = 0; chosen < 256; chosen++)
      for (int word = 0, count = 0; word < 16; word++)
        if ((chosen >> (word % 8 >> is_wide) & 1) == (word < 8))
          orders[is_wide][chosen][count++] = word % 8;
}

INLINE int chosen_count(unsigned chosen) { return __builtin_popcount(chosen); }
INLINE void store_apart(char *start, char *end, Vector v, unsigned chosen, int bytes) {
  __m128i order = _mm_loadl_epi64((const __m128i *)orders[bytes == 8][chosen]);
  v = _mm256_permutevar8x32_epi32(v, _mm256_cvtepu8_epi32(order));
  store(start, v, bytes);
  store(end - sizeof v, v, bytes);
}

#include "base/platform/sort_steps_template.h"

const SortSteps *avx2_sort_steps(void) {
  static Once filled = ONCE_PENDING;
  run_once(&filled, fill_orders);
  return steps;
}
#endif
