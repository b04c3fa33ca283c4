// C's pow(), as the exponential of exponent * log(|base|). The exponent multiplies the logarithm's
// error, so that needs bits to spare. It gets them from pairs, as some devices have no wider type.
//
// With s = f / (2 + f), log(1 + f) is 2 s + 2 s^3 / 3 + 2 s^5 / 5 + ...
#include "codegen/math/elementary.h"

static Pair pair_times(Pair a, UOp *b) {
  Pair product = exact_product(a.high, b);
  return (Pair){product.high, fused(a.low, b, product.low)};
}

static Pair pair_log(Binade x) {
  UOp *f = x.f, *inverse = uop_unary(OP_RECIP, shifted_by(f, 2)), *s = uop_mul(f, inverse);
  UOp *lost = uop_mul(fused(negated(s), f, fused_by(s, -2, f)), inverse);
  Pair square = exact_product(s, s), cube = pair_times(square, s);
  UOp *z = square.high;
  Pair series = exact_sum(real_like(f, 2.0 / 3),
                          uop_mul(z, polynomial_at(z, &power_log_series[is_double(f)])));
  Pair tail = pair_times(cube, series.high);
  Pair fraction = exact_sum(uop_add(s, s), tail.high);
  Pair units = exact_product(x.exponent, real_like(f, ln_2[is_double(f)][0]));
  Pair whole = exact_sum(units.high, fraction.high);
  // What s lost counts by the slope, which is 2 / (1 - z).
  UOp *low = fused(lost, fused_by(fused(z, z, z), 2, real_like(f, 2)), tail.low);
  low = fused(cube.high, shifted_by(series.low, is_double(f) ? 0x1p-53 / 3 : -0x1p-24 / 3), low);
  low = fused_by(x.exponent, ln_2[is_double(f)][1], uop_add(low, uop_add(fraction.low, units.low)));
  return (Pair){whole.high, uop_add(low, whole.low)};
}

static UOp *positive_power(Binade base, UOp *exponent) {
  double limit = 2 * exponent_bias(exponent) * ln_2[is_double(exponent)][0];
  Pair product = pair_times(pair_log(base), exponent);
  UOp *x = clamped(product.high, limit), *offset = exponent_rounder(x);
  UOp *low = uop_where(is_below(magnitude(x), limit), product.low, real_like(x, 0));
  UOp *rounded = fused_by(x, M_LOG2E, offset), *n = minus(rounded, offset);
  UOp *r = fused_by(n, -ln_2[is_double(x)][0], x);
  Pair head = exact_sum(real_like(x, 1), r);
  UOp *tail = fused(uop_mul(r, r), polynomial_at(r, &expm1_series[is_double(x)]), head.low);
  tail = fused(uop_add(head.high, tail), fused_by(n, -ln_2[is_double(x)][1], low), tail);
  return times_power_of_two(uop_add(head.high, tail), rounded);
}

// Given the power of the base's magnitude.
static UOp *with_sign(UOp *power, UOp *base, UOp *exponent) {
  double whole_from = ldexp(1, fraction_bits(base));
  UOp *zero = real_like(base, 0), *size = magnitude(exponent);
  size = uop_where(is_above(size, 2 * whole_from), zero, size); // all beyond are even
  UOp *offset = uop_where(is_below(size, whole_from), real_like(base, whole_from), zero);
  UOp *rounded = uop_add(size, offset);
  UOp *flips =
      uop_and(uop_by(OP_SHL, bits_of(rounded), dtype_bits(base->dtype) - 1), bits_of(base));
  UOp *has_no_root = uop_and(is_below(base, 0), is_below(magnitude(base), INFINITY));
  return uop_where(uop_binary(OP_CMPNE, minus(rounded, offset), size),
                   uop_where(has_no_root, real_like(base, NAN), power),
                   uop_bitcast(uop_binary(OP_XOR, bits_of(power), flips), base->dtype));
}

UOp *expand_pow(UOp *base, UOp *exponent) {
  UOp *size = magnitude(base);
  Binade parts = binade_of(size);
  parts.exponent = uop_where(is_below(size, INFINITY), parts.exponent, size);
  parts.exponent = uop_where(differs(size, 0), parts.exponent, real_like(size, -INFINITY));
  UOp *power = positive_power(parts, exponent);
  power = uop_where(uop_and(differs(exponent, 0), differs(size, 1)), power, real_like(base, 1));
  return with_sign(power, base, exponent);
}
