// The elementary functions of float32 and float64 values with any number of lanes, as plain ops.
//
// Every rounding is spelled out, so that all devices give the same bits: MULACC rounds once.
//
// Each polynomial minimises the greatest relative error of its function, by Lawson's reweighted
// least squares at 240 Chebyshev points with 50-digit values from mpmath. Coefficients were rounded
// from the lowest up, refitting the rest each time. No fit is off by more than 0.08 ulp.
#pragma once

#include <math.h>

#include "ir/build.h"

// exp_log.c
UOp *expand_exp2(UOp *x);
UOp *expand_exp(UOp *x);
UOp *expand_log2(UOp *x);

// trigonometry.c
UOp *expand_sin(UOp *x);
UOp *expand_cos(UOp *x);

// The rest is what those two files share.

typedef struct {
  int count;
  double coefficients[11]; // lowest power first
} Polynomial;

// Tables have an entry for float32 and then one for float64.
static inline bool is_double(const UOp *x) { return dtype_bytes(x->dtype) == 8; }
static inline int fraction_bits(const UOp *x) { return is_double(x) ? 52 : 23; }
static inline int exponent_bias(const UOp *x) { return is_double(x) ? 1023 : 127; }
static inline Wide fraction_mask(const UOp *x) { return ((Wide)1 << fraction_bits(x)) - 1; }

static inline UOp *real_like(const UOp *x, double value) { return uop_real(x->dtype, value); }
static inline Wide bits_like(const UOp *x, double value) {
  return scalar_to_bits(x->dtype, scalar_round(x->dtype, value));
}
static inline UOp *bits_of(UOp *x) {
  return uop_bitcast(x, dtype_integer(x->dtype, dtype_bytes(x->dtype), false));
}

static inline UOp *minus(UOp *a, UOp *b) { return uop_binary(OP_SUB, a, b); }
static inline UOp *fused(UOp *a, UOp *b, UOp *c) { return uop_alu(OP_MULACC, SOURCES(a, b, c)); }
static inline UOp *fused_by(UOp *a, double b, UOp *c) { return fused(a, real_like(a, b), c); }

// Adding this rounds a small value to an integer, which the low bits of the sum then hold.
static inline double rounder(const UOp *x) { return ldexp(1.5, fraction_bits(x)); }

static inline UOp *horner(UOp *x, const Polynomial both[2]) {
  const Polynomial *polynomial = &both[is_double(x)];
  UOp *sum = real_like(x, polynomial->coefficients[polynomial->count - 1]);
  for (int i = polynomial->count - 2; i >= 0; i--)
    sum = fused(sum, x, real_like(x, polynomial->coefficients[i]));
  return sum;
}
