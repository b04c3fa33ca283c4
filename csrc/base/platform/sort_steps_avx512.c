// Sorting's steps with AVX-512.
#include "base/platform/sort_steps.h"

#ifdef __x86_64__
#include <immintrin.h>

typedef __m512i Vector;
enum { MOST_ROWS = 16 };
#define TARGET __attribute__((target("avx512f,avx512dq,bmi,bmi2,popcnt")))
#define INLINE TARGET static inline __attribute__((always_inline))
#define FOR_KEYS(name, ...) (bytes == 8 ? name##_epi64(__VA_ARGS__) : name##_epi32(__VA_ARGS__))

INLINE int lanes(int bytes) { return 64 / bytes; }
INLINE Vector repeated(int64_t key, int bytes) { return FOR_KEYS(_mm512_set1, key); }
INLINE Vector minus(Vector a, Vector b, int bytes) { return FOR_KEYS(_mm512_sub, a, b); }
INLINE Vector smaller(Vector a, Vector b, int bytes) { return FOR_KEYS(_mm512_min, a, b); }
INLINE Vector larger(Vector a, Vector b, int bytes) { return FOR_KEYS(_mm512_max, a, b); }
INLINE unsigned below(Vector a, Vector b, int bytes) {
  return bytes == 8 ? _mm512_cmplt_epi64_mask(a, b) : _mm512_cmplt_epi32_mask(a, b);
}
INLINE Vector greater(Vector a, Vector b, int bytes) {
  return FOR_KEYS(_mm512_movm, below(b, a, bytes));
}

INLINE unsigned first_lanes(int64_t count) {
  return _bzhi_u32(0xffff, count < 0 ? 0 : (unsigned)(count < 16 ? count : 16));
}
INLINE Vector load(const char *from, int bytes) {
  return FOR_KEYS(_mm512_mask_loadu, _mm512_setzero_si512(), -1, from);
}
INLINE void store(char *to, Vector v, int bytes) { FOR_KEYS(_mm512_mask_storeu, to, -1, v); }
INLINE Vector load_some(const char *from, int64_t count, Vector rest, int bytes) {
  return FOR_KEYS(_mm512_mask_loadu, rest, first_lanes(count), from);
}
// A store of no lanes is slow on AMD's processors.
INLINE void store_some(char *to, int64_t count, Vector v, int bytes) {
  if (count > 0) FOR_KEYS(_mm512_mask_storeu, to, first_lanes(count), v);
}

INLINE Vector lane_numbers(int bytes) {
  return bytes == 8 ? _mm512_set_epi64(7, 6, 5, 4, 3, 2, 1, 0)
                    : _mm512_set_epi32(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0);
}

INLINE Vector partners(Vector v, int bits, int bytes) {
  switch (bits * bytes / 4) {
  case 1: return _mm512_shuffle_epi32(v, _MM_PERM_CDAB);
  case 2: return _mm512_shuffle_epi32(v, _MM_PERM_BADC);
  case 3: return _mm512_shuffle_epi32(v, _MM_PERM_ABCD);
  default: return FOR_KEYS(_mm512_permutexvar, lane_numbers(bytes) ^ repeated(bits, bytes), v);
  }
}

INLINE Vector merged(Vector a, Vector b, int bit, int bytes) {
  return FOR_KEYS(_mm512_mask_blend, 0xffffu / ((1u << bit) + 1) << bit, a, b);
}

INLINE Vector zipped(Vector a, Vector b, int half, int bytes) {
  Vector order = bytes == 8
                     ? _mm512_set_epi64(11, 3, 10, 2, 9, 1, 8, 0)
                     : _mm512_set_epi32(23, 7, 22, 6, 21, 5, 20, 4, 19, 3, 18, 2, 17, 1, 16, 0);
  return FOR_KEYS(_mm512_permutex2var, a, order | repeated(half * lanes(bytes) / 2, bytes), b);
}

INLINE int chosen_count(unsigned chosen) { return __builtin_popcount(chosen); }
INLINE void store_apart(char *start, char *end, Vector v, unsigned chosen, int bytes) {
  Vector rest = partners(FOR_KEYS(_mm512_mask_compress, v, ~chosen, v), lanes(bytes) - 1, bytes);
  v = FOR_KEYS(_mm512_mask_compress, rest, chosen, v);
  store(start, v, bytes);
  store(end - sizeof v, v, bytes);
}

#include "base/platform/sort_steps_template.h"

const SortSteps *avx512_sort_steps(void) { return steps; }
#endif
