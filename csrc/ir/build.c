#include "ir/build.h"

#include "ir/alu.h"

static UOp *literal(DType t, Arg value) { return uop_new(OP_CONST, t, NULL, 0, value); }

static UOp *literal_lanes(DType t, const Arg *values, size_t count) {
  for (size_t i = 1; i < count; i++)
    if (!arg_same(values[i], values[0]))
      return uop_new(OP_VCONST, t, NULL, 0, arg_tuple(values, count));
  return literal(t, values[0]);
}

static Arg coerce(DType t, Arg value) {
  if (!arg_is_number(value))
    fail(ERROR_TYPE, "a constant of %s must be a bool, a float or an integer of at most 64 bits",
         dtype_string(t));
  return arg_as_const(t, value);
}

UOp *uop_const(DType t, Arg value) {
  if (value.kind != ARG_TUPLE) return literal(t, coerce(t, value));
  uint32_t count = value.box->count;
  if ((int)count != dtype_lanes(t))
    fail(ERROR_ASSERTION, "%u values do not fill the lanes of %s", count, dtype_string(t));
  Arg *values = SCRATCH(Arg, count);
  for (uint32_t i = 0; i < count; i++) values[i] = coerce(t, arg_item(value, i));
  return literal_lanes(t, values, count);
}

UOp *uop_scalar(DType t, Scalar value) { return literal(t, scalar_to_arg(t, value)); }

UOp *uop_lanes(DType t, const Scalar *lanes) {
  Arg *values = SCRATCH(Arg, dtype_lanes(t));
  for (int i = 0; i < dtype_lanes(t); i++) values[i] = scalar_to_arg(t, lanes[i]);
  return literal_lanes(t, values, dtype_lanes(t));
}

UOp *uop_int(DType t, Wide value) {
  return uop_scalar(t, dtype_is_float(t) ? scalar_round(t, (double)value) : scalar_wrap(t, value));
}

UOp *uop_real(DType t, double value) { return uop_scalar(t, scalar_round(t, value)); }

UOp *uop_variable(DType t, Arg name, Arg low, Arg high) {
  return uop_new(OP_DEFINE_VAR, t, NULL, 0, TUPLE(name, low, high));
}

UOp *uop_range(UOp *start, UOp *end, int64_t number) {
  return uop_new(OP_RANGE, end->dtype, SOURCES(start, end), arg_int(number));
}

UOp *uop_alu(Op op, UOp *const *sources, size_t count) {
  DType t = sources[op == OP_SHL || op == OP_SHR ? 0 : count - 1]->dtype;
  return uop_new(op, op_is_comparison(op) ? dtype_like(t, DT_BOOL) : t, sources, count, NO_ARG);
}

UOp *uop_not(UOp *a) { return uop_by(OP_CMPNE, uop_cast(a, dtype_like(a->dtype, DT_BOOL)), true); }

UOp *uop_negate(UOp *a) {
  return dtype_is_bool(a->dtype) ? uop_not(a) : uop_mul(a, uop_const(a->dtype, arg_int(-1)));
}

UOp *uop_at_most(UOp *a, UOp *b) {
  if (!dtype_is_float(a->dtype)) return uop_not(uop_less(b, a));
  return uop_binary(OP_OR, uop_less(a, b), uop_not(uop_binary(OP_CMPNE, a, b)));
}

static bool can_negate(const UOp *a) {
  return !dtype_is_int(a->dtype) || (dtype_is_signed(a->dtype) && uop_min(a) > dtype_min(a->dtype));
}

UOp *uop_minimum(UOp *a, UOp *b) {
  if (can_negate(a) && can_negate(b))
    return uop_negate(uop_binary(OP_MAX, uop_negate(a), uop_negate(b)));
  return uop_by(OP_XOR, uop_binary(OP_MAX, uop_by(OP_XOR, a, -1), uop_by(OP_XOR, b, -1)), -1);
}

UOp *uop_accumulate(Op op, UOp *total, UOp *term) {
  if (op == OP_ADD && op_is_dot(term->op) && !uop_min(term->src[2]) && !uop_max(term->src[2]))
    return uop_with_source(term, 2, total);
  if (op != OP_ADD || term->op != OP_MUL || !dtype_is_float(term->dtype) ||
      dtype_bytes(term->dtype) < 4)
    return uop_binary(op, total, term);
  return uop_new(OP_MULACC, term->dtype, SOURCES(term->src[0], term->src[1], total),
                 arg_bool(true));
}

UOp *gate_and(UOp *a, UOp *b) {
  if (!a || !b) return a ? a : b;
  int lanes = MAX(dtype_lanes(a->dtype), dtype_lanes(b->dtype));
  return uop_and(uop_broadcast(a, lanes), uop_broadcast(b, lanes));
}

UOp *uop_cast(UOp *a, DType t) { return a->dtype == t ? a : UOP(OP_CAST, t, a); }
UOp *uop_bitcast(UOp *a, DType t) { return a->dtype == t ? a : UOP(OP_BITCAST, t, a); }

UOp *uop_broadcast(UOp *scalar, int lanes) {
  if (dtype_lanes(scalar->dtype) == lanes) return scalar;
  UOp **sources = scratch(lanes * sizeof(UOp *));
  for (int i = 0; i < lanes; i++) sources[i] = scalar;
  return uop_new(OP_VECTORIZE, dtype_vector(scalar->dtype, lanes), sources, lanes, NO_ARG);
}

UOp *uop_repeated(UOp *vector) {
  if (vector->op == OP_CONST) return uop_lane(vector, 0);
  if (vector->op != OP_VECTORIZE) return NULL;
  for (uint32_t i = 1; i < vector->source_count; i++)
    if (vector->src[i] != vector->src[0]) return NULL;
  return vector->src[0];
}

UOp *uop_lane(UOp *vector, int lane) {
  DType t = dtype_scalar(vector->dtype);
  if (vector->op == OP_VECTORIZE) return vector->src[lane];
  if (uop_is_const(vector))
    return literal(t, vector->op == OP_CONST ? vector->arg : arg_item(vector->arg, lane));
  return uop_new(OP_GEP, t, &vector, 1, TUPLE(arg_int(lane)));
}

UOp *uop_lane_span(UOp *vector, int first, int count) {
  Arg *lanes = SCRATCH(Arg, count);
  for (int i = 0; i < count; i++) lanes[i] = arg_int(first + i);
  return uop_new(OP_GEP, dtype_vector(vector->dtype, count), &vector, 1, arg_tuple(lanes, count));
}

UOp *uop_index(UOp *pointer, UOp *offset, UOp *gate) {
  return uop_new(OP_INDEX, pointer->dtype, (UOp *[]){pointer, offset, gate}, gate ? 3 : 2, NO_ARG);
}

UOp *uop_with_source(UOp *node, uint32_t position, UOp *source) {
  size_t bytes = node->source_count * sizeof(UOp *);
  UOp **sources = memcpy(scratch(bytes), node->src, bytes);
  sources[position] = source;
  return uop_with_sources(node, sources);
}

UOp *uop_fold(UOp *node) {
  int lanes = 1;
  for (uint32_t i = 0; i < node->source_count; i++) {
    if (!uop_is_const(node->src[i])) return NULL;
    if (node->src[i]->op == OP_VCONST) lanes = dtype_lanes(node->dtype);
  }
  DType from = node->src[node->source_count - 1]->dtype;
  Scalar *results = SCRATCH(Scalar, lanes), operands[3] = {0};
  for (int lane = 0; lane < lanes; lane++) {
    for (uint32_t i = 0; i < node->source_count; i++)
      operands[i] = uop_const_lane(node->src[i], lane);
    results[lane] = elementwise_exec(node->op, node->dtype, from, operands);
  }
  return lanes == 1 ? uop_scalar(node->dtype, results[0]) : uop_lanes(node->dtype, results);
}
