// The hyperbolic functions by expm1, and their inverses by log1p, so that nothing cancels near 0.
#include "codegen/math/elementary.h"

// With e = expm1(|x|), it is (e + e / (e + 1)) / 2.
UOp *expand_sinh(UOp *x) {
  UOp *size = magnitude(x), *quarter = quarter_expm1(size);
  UOp *result = fused_by(quarter, 2, scaled_by(over(quarter, shifted_by(quarter, 0.25)), 0.5));
  return uop_where(is_below(size, NEGLIGIBLE), x, with_sign_of(result, x));
}

UOp *expand_cosh(UOp *x) {
  UOp *quarter = shifted_by(quarter_expm1(magnitude(x)), 0.25);
  return fused_by(quarter, 2, over(real_like(x, 0.125), quarter));
}

UOp *expand_tanh(UOp *x) {
  UOp *size = at_most(magnitude(x), 20), *excess = normal_expm1(uop_add(size, size), 0);
  return with_sign_of(over(excess, shifted_by(excess, 2)), x);
}

// log1p(excess), where 1 + excess is size + sqrt(size * size + 1 or -1). Before the square can
// overflow, that has become twice the size.
static UOp *area(UOp *size, UOp *excess) {
  UOp *is_huge = is_above(size, 0x1p28);
  UOp *logarithm = plain_log1p(uop_where(is_huge, shifted_by(size, -1), excess));
  return uop_add(logarithm, uop_where(is_huge, real_like(size, M_LN2), real_like(size, 0)));
}

static UOp *root_of_square_and(UOp *x, double term) {
  return uop_unary(OP_SQRT, fused(x, x, real_like(x, term)));
}

UOp *expand_asinh(UOp *x) {
  UOp *size = magnitude(x), *ratio = over(size, shifted_by(root_of_square_and(x, 1), 1));
  return with_sign_of(area(size, fused(size, ratio, size)), x);
}

UOp *expand_acosh(UOp *x) {
  UOp *result = area(x, uop_add(shifted_by(x, -1), root_of_square_and(x, -1)));
  return uop_where(is_below(x, 1), real_like(x, NAN), result);
}

UOp *expand_atanh(UOp *x) {
  UOp *size = magnitude(x), *excess = over(uop_add(size, size), minus(real_like(x, 1), size));
  UOp *result = with_sign_of(scaled_by(plain_log1p(excess), 0.5), x);
  return uop_where(is_above(size, 1), real_like(x, NAN), result);
}
