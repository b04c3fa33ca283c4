// The steps of sorting that go a vector at a time. Keys are signed integers of 4 or 8 bytes.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// How values map to keys that are in the same order. All NaNs have one key, as do both zeros.
typedef struct {
  int64_t flip;     // the bits to invert last
  int64_t infinity; // the bits of it, or 0 for integers
} Coding;

enum { MOST_LANES = 16 };

typedef struct {
  int key_bytes;
  int64_t few; // the most keys that sort_few() takes
  // Returns whether some value is a NaN or -0, which decode() would not give back.
  bool (*encode)(const void *values, void *keys, int64_t count, Coding coding);
  void (*decode)(void *keys, int64_t count, Coding coding);
  // `to` may be `from`.
  void (*sort_few)(const void *from, void *to, int64_t count);
  // Of more than `few` keys. Those below the pivot come first, and it returns their number.
  int64_t (*partition)(void *keys, int64_t count, int64_t pivot);
  // Key i of `least` becomes the smallest of some keys whose indices leave i when divided by
  // `groups`, which is a multiple of MOST_LANES and at most `count`.
  void (*fold)(const void *keys, int64_t count, void *least, int64_t groups);
  // Lists the indices of the keys up to `most`, and returns their number.
  int64_t (*find)(const void *keys, int64_t count, int64_t most, int32_t *places);
  // The least and the greatest key, of at least one.
  void (*extremes)(const void *keys, int64_t count, int64_t ends[2]);
} SortSteps;

// The fastest that cpu_level() allows.
const SortSteps *sort_steps(int key_bytes);
// Its choices on x86-64: each is for keys of 4 bytes and then of 8.
const SortSteps *avx2_sort_steps(void);
const SortSteps *avx512_sort_steps(void);

static inline int64_t key_at(const void *keys, int64_t index, int bytes) {
  return bytes == 8 ? ((const int64_t *)keys)[index] : ((const int32_t *)keys)[index];
}
static inline void set_key(void *keys, int64_t index, int bytes, int64_t key) {
  if (bytes == 8)
    ((int64_t *)keys)[index] = key;
  else
    ((int32_t *)keys)[index] = (int32_t)key;
}
static inline int64_t largest_key(int bytes) { return bytes == 8 ? INT64_MAX : INT32_MAX; }
