// Short ways to make nodes. None of them folds or checks, except where it says so.
#pragma once

#include "ir/uop.h"

// Coerces a number, or a tuple with one for each lane, without wrapping it.
UOp *uop_const(DType t, Arg value);
UOp *uop_scalar(DType t, Scalar value);
// A CONST if all lanes are the same, otherwise a VCONST.
UOp *uop_lanes(DType t, const Scalar *lanes);
// The value wrapped or rounded to `t`.
UOp *uop_int(DType t, Wide value);
UOp *uop_real(DType t, double value);
static inline UOp *uop_bool(bool value) { return uop_int(DT_BOOL, value); }
static inline UOp *int_like(const UOp *node, Wide value) { return uop_int(node->dtype, value); }

UOp *uop_variable(DType t, Arg name, Arg low, Arg high);
UOp *uop_range(UOp *start, UOp *end, int64_t number);

// Has the dtype of the last source, or bool for a comparison. A shift has that of the first.
UOp *uop_alu(Op op, UOp *const *sources, size_t count);
static inline UOp *uop_unary(Op op, UOp *a) { return uop_alu(op, &a, 1); }
static inline UOp *uop_binary(Op op, UOp *a, UOp *b) { return uop_alu(op, SOURCES(a, b)); }
static inline UOp *uop_add(UOp *a, UOp *b) { return uop_binary(OP_ADD, a, b); }
static inline UOp *uop_mul(UOp *a, UOp *b) { return uop_binary(OP_MUL, a, b); }
static inline UOp *uop_and(UOp *a, UOp *b) { return uop_binary(OP_AND, a, b); }
static inline UOp *uop_less(UOp *a, UOp *b) { return uop_binary(OP_CMPLT, a, b); }
static inline UOp *uop_where(UOp *condition, UOp *a, UOp *b) {
  return uop_alu(OP_WHERE, SOURCES(condition, a, b));
}
// With a constant of a's dtype on the right.
static inline UOp *uop_by(Op op, UOp *a, Wide b) { return uop_binary(op, a, int_like(a, b)); }

UOp *uop_not(UOp *a);
UOp *uop_negate(UOp *a);
static inline UOp *uop_subtract(UOp *a, UOp *b) { return uop_add(a, uop_negate(b)); }
UOp *uop_at_most(UOp *a, UOp *b);
UOp *uop_minimum(UOp *a, UOp *b);
// One step of a reduction. Only here is a float product fused with an add that it was not written
// with, into a MULACC that a device without the instruction may round twice.
UOp *uop_accumulate(Op op, UOp *total, UOp *term);
static inline bool may_round_twice(const UOp *node) {
  return node->op == OP_MULACC && node->arg.kind == ARG_BOOL;
}
// AND of two gates, where NULL is true. A scalar gate is broadcast to meet a vector one.
UOp *gate_and(UOp *a, UOp *b);

// These return the node itself if there is nothing to do.
UOp *uop_cast(UOp *a, DType t);
UOp *uop_bitcast(UOp *a, DType t);
UOp *uop_broadcast(UOp *scalar, int lanes);
// The scalar that a node repeats in every lane, or NULL.
UOp *uop_repeated(UOp *vector);
// One lane of a constant or a VECTORIZE resolves at once.
UOp *uop_lane(UOp *vector, int lane);
UOp *uop_lane_span(UOp *vector, int first, int count);

// `gate` may be NULL.
UOp *uop_index(UOp *pointer, UOp *offset, UOp *gate);
static inline UOp *index_gate(const UOp *index) {
  return index->source_count > 2 ? index->src[2] : NULL;
}
static inline UOp *uop_sink(UOp *const *sources, size_t count) {
  return uop_new(OP_SINK, DT_VOID, sources, count, NO_ARG);
}
UOp *uop_with_source(UOp *node, uint32_t position, UOp *source);

// The value of an elementwise node whose sources are all constants, or NULL.
UOp *uop_fold(UOp *node);
