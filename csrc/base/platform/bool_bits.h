// Bools in memory as bits. There, any byte but 0 is true.
#pragma once

#include <stdint.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

// Of 64 bools, the first being lowest.
static inline uint64_t bool_bits(const uint8_t *bools) {
  uint64_t zeros = 0;
#ifdef __SSE2__
#pragma GCC unroll 4
  for (int at = 0; at < 64; at += 16) {
    __m128i bytes = _mm_loadu_si128((const __m128i *)(bools + at));
    zeros |= (uint64_t)_mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_setzero_si128())) << at;
  }
#else
  for (int at = 0; at < 64; at++) zeros |= (uint64_t)!bools[at] << at;
#endif
  return ~zeros;
}
