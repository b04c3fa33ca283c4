// The elementary functions of float32 and float64 values with any number of lanes, as plain ops.
//
// Every rounding is spelled out, so that all devices give the same bits: MULACC rounds once.
//
// The polynomials of exp, log2, sin and cos minimise the greatest relative error, by Lawson's
// reweighted least squares at 240 Chebyshev points with 50-digit values from mpmath. Coefficients
// were rounded from the lowest up, refitting the rest each time. No fit is off by more than 0.08
// ulp. The others are in polynomials.def.
#pragma once

#include <math.h>

#include "ir/build.h"

// exp_log.c
UOp *expand_exp2(UOp *x);
UOp *expand_exp(UOp *x);
UOp *expand_expm1(UOp *x);
UOp *expand_log2(UOp *x);
UOp *expand_log1p(UOp *x);

// trigonometry.c
UOp *expand_sin(UOp *x);
UOp *expand_cos(UOp *x);

// inverse_trigonometry.c
UOp *expand_asin(UOp *x);
UOp *expand_acos(UOp *x);
UOp *expand_atan(UOp *x);

// hyperbolic.c
UOp *expand_sinh(UOp *x);
UOp *expand_cosh(UOp *x);
UOp *expand_tanh(UOp *x);
UOp *expand_asinh(UOp *x);
UOp *expand_acosh(UOp *x);
UOp *expand_atanh(UOp *x);

// distributions.c
UOp *expand_sigmoid(UOp *x);
UOp *expand_erf(UOp *x);
UOp *expand_normal_cdf(UOp *x);

// power.c
UOp *expand_pow(UOp *base, UOp *exponent);

// rounding.c
UOp *expand_round(UOp *x);
UOp *expand_floor(UOp *x);
UOp *expand_trunc(UOp *x);

// The rest is what those files share.

typedef struct {
  int count;
  double coefficients[22]; // lowest power first
} Polynomial;

#define POLYNOMIALS(name, ...) extern const Polynomial name[2];
#include "codegen/math/polynomials.def"
#undef POLYNOMIALS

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

// The even and the odd terms are summed apart, which halves the chain that a processor waits for.
static inline UOp *polynomial_at(UOp *x, const Polynomial *polynomial) {
  UOp *square = uop_mul(x, x), *sums[2] = {0};
  for (int i = polynomial->count - 1; i > 0; i--) {
    UOp *term = real_like(x, polynomial->coefficients[i]);
    sums[i % 2] = sums[i % 2] ? fused(sums[i % 2], square, term) : term;
  }
  return fused(fused(sums[0], x, sums[1]), x, real_like(x, polynomial->coefficients[0]));
}

static inline UOp *over(UOp *a, UOp *b) { return uop_binary(OP_FDIV, a, b); }
static inline UOp *negated(UOp *a) { return uop_unary(OP_NEG, a); }
static inline UOp *shifted_by(UOp *a, double term) { return uop_add(a, real_like(a, term)); }
static inline UOp *scaled_by(UOp *a, double factor) { return uop_mul(a, real_like(a, factor)); }
static inline UOp *is_below(UOp *a, double limit) { return uop_less(a, real_like(a, limit)); }
static inline UOp *is_above(UOp *a, double limit) { return uop_less(real_like(a, limit), a); }
static inline UOp *differs(UOp *a, double b) { return uop_binary(OP_CMPNE, a, real_like(a, b)); }

// NaN passes through. Each WHERE has the form of one x86 instruction, which MAX has not.
static inline UOp *at_least(UOp *x, double limit) {
  return uop_where(is_below(x, limit), real_like(x, limit), x);
}
static inline UOp *at_most(UOp *x, double limit) {
  return uop_where(is_above(x, limit), real_like(x, limit), x);
}
static inline UOp *clamped(UOp *x, double limit) { return at_most(at_least(x, -limit), limit); }

static inline Wide sign_mask(const UOp *x) { return (Wide)1 << (dtype_bits(x->dtype) - 1); }

// It looks through a negation, so that a function of x and of -x share their work.
static inline UOp *magnitude(UOp *x) {
  UOp *factor = x->op == OP_MUL ? uop_repeated(x->src[1]) : NULL;
  if (factor && factor->op == OP_CONST && uop_const_lane(factor, 0).f == -1) x = x->src[0];
  return uop_bitcast(uop_by(OP_AND, bits_of(x), sign_mask(x) - 1), x->dtype);
}

// Negated where `x` has its sign bit set.
static inline UOp *with_sign_of(UOp *size, UOp *x) {
  UOp *sign = uop_by(OP_AND, bits_of(x), sign_mask(x));
  return uop_bitcast(uop_binary(OP_XOR, bits_of(size), sign), x->dtype);
}

// A value that is high + low, where `low` is far the smaller.
typedef struct {
  UOp *high, *low;
} Pair;

static inline Pair exact_product(UOp *a, UOp *b) {
  UOp *high = fused(a, b, real_like(a, 0));
  return (Pair){high, fused(a, b, negated(high))};
}

// `coarse` must be a multiple of the last place of `fine`.
static inline Pair exact_sum(UOp *coarse, UOp *fine) {
  UOp *high = uop_add(coarse, fine);
  return (Pair){high, uop_add(minus(coarse, high), fine)};
}

// The pieces of exp_log.c.

// Leaves n + 2 * bias in the low bits of a sum, for times_power_of_two(), which may overflow.
UOp *exponent_rounder(const UOp *x);
UOp *times_power_of_two(UOp *x, UOp *rounded);
// exp(a * b) * 2^shift, which must be normal. The product is not rounded; `b` may be NULL.
UOp *normal_exp(UOp *a, UOp *b, int shift);
// expm1(x) * 2^shift, where exp(x) * 2^shift is normal.
UOp *normal_expm1(UOp *x, int shift);
// The same with a shift of -2, up to where a half of the exponential has overflowed.
UOp *quarter_expm1(UOp *x);
// Below this, a function whose slope is 1 at 0 rounds to its argument.
#define NEGLIGIBLE 0x1p-60

// A positive and finite x is (1 + f) * 2^exponent, with 1 + f between sqrt(1/2) and sqrt(2).
typedef struct {
  UOp *f, *exponent;
} Binade;
Binade binade_of(UOp *x);
// Of any x above -1, and of NaN, but -0 loses its sign.
UOp *plain_log1p(UOp *x);
// As a rounded value and what that leaves.
extern const double ln_2[2][2];
