// The logistic and the normal distribution. Each computes its tail, which keeps the digits of small
// results, and mirrors that.
#include "codegen/math/elementary.h"

// A tail is computed so many binades too high, and its last product rounds it to a subnormal or 0.
static int headroom(const UOp *x) { return 2 * dtype_bits(x->dtype); }

UOp *expand_sigmoid(UOp *x) {
  double vanishes = (exponent_bias(x) + fraction_bits(x) + 2) * M_LN2;
  UOp *raised = normal_exp(at_least(negated(magnitude(x)), -vanishes), NULL, headroom(x));
  UOp *decay = scaled_by(raised, ldexp(1, -headroom(x)));
  UOp *upper = uop_unary(OP_RECIP, shifted_by(decay, 1));
  return uop_where(is_below(x, 0), uop_mul(decay, upper), upper);
}

UOp *expand_erf(UOp *x) {
  UOp *size = magnitude(x), *beyond = shifted_by(at_most(size, is_double(x) ? 6 : 4), -1);
  UOp *tail = normal_exp(polynomial_at(beyond, &erf_tail_series[is_double(x)]), NULL, 0);
  UOp *near_zero = fused(size, polynomial_at(uop_mul(x, x), &erf_series[is_double(x)]), size);
  return with_sign_of(uop_where(is_below(size, 1), near_zero, minus(real_like(x, 1), tail)), x);
}

UOp *expand_normal_cdf(UOp *x) {
  enum { SHIFT = 4 }; // as normal_tail_series has it
  double unit = ldexp(1, headroom(x));
  UOp *size = at_most(magnitude(x), is_double(x) ? 39 : 15);
  UOp *inverse = over(real_like(x, 1 / unit), shifted_by(size, SHIFT));
  UOp *ratio = uop_mul(fused_by(size, unit, real_like(x, -SHIFT * unit)), inverse);
  UOp *factor = uop_mul(polynomial_at(ratio, &normal_tail_series[is_double(x)]), inverse);
  UOp *tail = uop_mul(factor, normal_exp(scaled_by(size, -0.5), size, headroom(x)));
  return uop_where(is_below(x, 0), tail, minus(real_like(x, 1), tail));
}
