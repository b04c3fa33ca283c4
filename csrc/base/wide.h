// Exact integer arithmetic with room to spare above 64 bits.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef __int128 Wide;

static inline Wide wide_abs(Wide x) { return x < 0 ? -x : x; }

// 128-bit division is a library call, and nearly all operands are small.
static inline Wide trunc_div(Wide x, Wide y) {
  return x == (int64_t)x && y == (int64_t)y && y != -1 ? (int64_t)x / (int64_t)y : x / y;
}

static inline Wide trunc_mod(Wide x, Wide y) { return x - trunc_div(x, y) * y; }

static inline Wide floor_div(Wide x, Wide y) {
  Wide quotient = trunc_div(x, y);
  return quotient - (quotient * y != x && (x < 0) != (y < 0));
}

static inline Wide floor_mod(Wide x, Wide y) { return x - floor_div(x, y) * y; }
static inline Wide ceil_div(Wide x, Wide y) { return -floor_div(-x, y); }

static inline Wide gcd(Wide x, Wide y) {
  while (y) {
    Wide rest = trunc_mod(x, y);
    x = y;
    y = rest;
  }
  return wide_abs(x);
}

static inline bool is_power_of_two(Wide x) { return x > 0 && (x & (x - 1)) == 0; }

// The least n with 2^n >= x.
static inline int ceil_log2(Wide x) {
  if (x <= 1) return 0;
  uint64_t high = (uint64_t)((x - 1) >> 64);
  return high ? 128 - __builtin_clzll(high) : 64 - __builtin_clzll((uint64_t)(x - 1));
}
