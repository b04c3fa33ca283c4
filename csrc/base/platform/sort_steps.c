// Sorting's steps for any processor, where a vector is one key, and the choice of better ones.
#include "base/platform/sort_steps.h"

#include "base/platform/cpu.h"

typedef int64_t Vector;
enum { MOST_ROWS = 16 };
#define TARGET
#define INLINE static inline __attribute__((always_inline))
#pragma GCC diagnostic ignored "-Wunused-parameter"

INLINE int lanes(int bytes) { return 1; }
INLINE Vector repeated(int64_t key, int bytes) { return key; }
INLINE Vector minus(Vector a, Vector b, int bytes) { return (Vector)((uint64_t)a - (uint64_t)b); }
INLINE Vector smaller(Vector a, Vector b, int bytes) { return a < b ? a : b; }
INLINE Vector larger(Vector a, Vector b, int bytes) { return a ^ b ^ smaller(a, b, bytes); }
INLINE Vector greater(Vector a, Vector b, int bytes) { return -(Vector)(a > b); }
INLINE unsigned below(Vector a, Vector b, int bytes) { return a < b; }
INLINE Vector load(const char *from, int bytes) { return key_at(from, 0, bytes); }
INLINE void store(char *to, Vector v, int bytes) { set_key(to, 0, bytes, v); }
INLINE Vector load_some(const char *from, int64_t count, Vector rest, int bytes) {
  return count > 0 ? load(from, bytes) : rest;
}
INLINE void store_some(char *to, int64_t count, Vector v, int bytes) {
  if (count > 0) store(to, v, bytes);
}
INLINE Vector partners(Vector v, int bits, int bytes) { return v; }
INLINE Vector merged(Vector a, Vector b, int bit, int bytes) { return a; }
INLINE Vector zipped(Vector a, Vector b, int half, int bytes) { return half ? b : a; }
INLINE int chosen_count(unsigned chosen) { return (int)chosen; }
INLINE void store_apart(char *start, char *end, Vector v, unsigned chosen, int bytes) {
  store(start, v, bytes);
  store(end - bytes, v, bytes);
}

#include "base/platform/sort_steps_template.h"

const SortSteps *sort_steps(int key_bytes) {
#ifdef __x86_64__
  if (cpu_level() == CPU_AVX512) return avx512_sort_steps() + (key_bytes == 8);
  if (cpu_level() == CPU_AVX2) return avx2_sort_steps() + (key_bytes == 8);
#endif
  return steps + (key_bytes == 8);
}
