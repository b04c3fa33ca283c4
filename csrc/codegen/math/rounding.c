// Rounding to whole numbers. The sign of a zero is kept.
#include "codegen/math/elementary.h"

// From the limit on, floats are one apart, so the addition itself rounds.
static UOp *nearest(UOp *size) {
  UOp *limit = real_like(size, ldexp(1, fraction_bits(size)));
  UOp *offset = uop_where(uop_less(size, limit), limit, real_like(size, 0));
  return minus(uop_add(size, offset), offset);
}

static UOp *not_above(UOp *whole, UOp *x) {
  return minus(whole, uop_where(uop_less(x, whole), real_like(x, 1), real_like(x, 0)));
}

UOp *expand_round(UOp *x) { return with_sign_of(nearest(magnitude(x)), x); }
UOp *expand_floor(UOp *x) { return not_above(expand_round(x), x); }

UOp *expand_trunc(UOp *x) {
  UOp *size = magnitude(x);
  return with_sign_of(not_above(nearest(size), size), x);
}
