#include "codegen/math/elementary.h"

static UOp *odd_series(UOp *x, UOp *square, const Polynomial series[2]) {
  return fused(uop_mul(x, square), polynomial_at(square, &series[is_double(x)]), x);
}

// asin(|x|), or above 1/2 a half of acos(|x|), which is asin(sqrt((1 - |x|) / 2)).
static UOp *small_angle(UOp *size, UOp *is_steep) {
  UOp *square =
      uop_where(is_steep, fused_by(size, -0.5, real_like(size, 0.5)), uop_mul(size, size));
  return odd_series(uop_where(is_steep, uop_unary(OP_SQRT, square), size), square, asin_series);
}

UOp *expand_asin(UOp *x) {
  UOp *size = magnitude(x), *is_steep = is_above(size, 0.5), *angle = small_angle(size, is_steep);
  return with_sign_of(uop_where(is_steep, fused_by(angle, -2, real_like(x, M_PI_2)), angle), x);
}

UOp *expand_acos(UOp *x) {
  UOp *size = magnitude(x), *is_steep = is_above(size, 0.5);
  UOp *angle = with_sign_of(small_angle(size, is_steep), x);
  UOp *start = uop_where(is_below(x, 0), real_like(x, M_PI), real_like(x, 0));
  return uop_where(is_steep, fused_by(angle, 2, start), minus(real_like(x, M_PI_2), angle));
}

UOp *expand_atan(UOp *x) {
  UOp *size = magnitude(x), *is_steep = is_above(size, 1);
  UOp *slope = uop_where(is_steep, uop_unary(OP_RECIP, size), size);
  UOp *angle = odd_series(slope, uop_mul(slope, slope), atan_series);
  return with_sign_of(uop_where(is_steep, minus(real_like(x, M_PI_2), angle), angle), x);
}
