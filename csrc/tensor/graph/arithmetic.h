// Short ways to write arithmetic on tensor graphs, for derivatives and formulas.
#pragma once

#include <math.h>

#include "ir/build.h"
#include "tensor/graph/lazy.h"

static inline UOp *number(UOp *like, double value) {
  return tensor_literal(tensor_device(like), uop_real(like->dtype, value), tensor_shape(like));
}
static inline UOp *whole_number(UOp *like, int64_t value) {
  return tensor_literal(tensor_device(like), uop_int(like->dtype, value), tensor_shape(like));
}

// Short floats are summed and counted in float32.
static inline UOp *widened(UOp *a) {
  return dtype_in(a->dtype, SCALARS_NARROW_FLOAT) ? tensor_convert(a, OP_CAST, DT_FLOAT32) : a;
}

static inline UOp *unary(Op op, UOp *a) { return tensor_alu(op, &a, 1); }
static inline UOp *binary(Op op, UOp *a, UOp *b) { return tensor_alu(op, SOURCES(a, b)); }
static inline UOp *negated(UOp *a) { return unary(OP_NEG, a); }
static inline UOp *plus(UOp *a, UOp *b) { return binary(OP_ADD, a, b); }
static inline UOp *minus(UOp *a, UOp *b) { return binary(OP_SUB, a, b); }
static inline UOp *times(UOp *a, UOp *b) { return binary(OP_MUL, a, b); }
static inline UOp *over(UOp *a, UOp *b) { return binary(OP_FDIV, a, b); }
static inline UOp *fused(UOp *a, UOp *b, UOp *c) { return tensor_alu(OP_MULACC, SOURCES(a, b, c)); }
static inline UOp *shifted(UOp *a, double term) { return plus(a, number(a, term)); }
static inline UOp *scaled(UOp *a, double factor) { return times(a, number(a, factor)); }

// Either may be NULL.
static inline UOp *sum_of(UOp *a, UOp *b) { return a && b ? plus(a, b) : a ? a : b; }

static inline UOp *differs(UOp *a, double value) { return binary(OP_CMPNE, a, number(a, value)); }
static inline UOp *is_below(UOp *a, double value) { return binary(OP_CMPLT, a, number(a, value)); }
static inline UOp *is_above(UOp *a, double value) { return binary(OP_CMPLT, number(a, value), a); }
static inline UOp *is_nan(UOp *a) { return binary(OP_CMPNE, a, a); }

static inline UOp *choose(UOp *condition, UOp *a, UOp *b) {
  return tensor_alu(OP_WHERE, SOURCES(condition, a, b));
}
static inline UOp *only_if(UOp *condition, UOp *a) { return choose(condition, a, number(a, 0)); }
static inline UOp *unless(UOp *condition, UOp *a) { return choose(condition, number(a, 0), a); }

// Unlike abs(), it has a slope of 1 at 0, and leaves -0 as it is.
static inline UOp *magnitude(UOp *a) { return choose(is_below(a, 0), negated(a), a); }

// The nearest whole number to a float32 or float64. From `limit` on, floats are one apart.
static inline UOp *nearest_whole(UOp *a) {
  double limit = a->dtype == DT_FLOAT64 ? 0x1p52 : 0x1p23;
  UOp *offset = choose(is_below(a, 0), number(a, -limit), number(a, limit));
  return choose(is_below(magnitude(a), limit), minus(plus(a, offset), offset), a);
}
