#include "codegen/lower/fp8.h"

#include <math.h>

#include "ir/build.h"
#include "ir/graph.h"

static bool is_fp8(DType t) { return dtype_in(t, SCALARS_FP8); }
static UOp *cast_to(UOp *x, DType scalar) { return uop_cast(x, dtype_like(x->dtype, scalar)); }
static UOp *read_as(UOp *x, DType scalar) { return uop_bitcast(x, dtype_like(x->dtype, scalar)); }

static UOp *from_half_bits(UOp *bits) { return cast_to(read_as(bits, DT_FLOAT16), DT_FLOAT32); }

// By way of float16, which processors widen in one instruction, subnormals and all.
static UOp *decoded(UOp *byte, DType t) {
  if (dtype_scalar(t) == DT_FP8E5M2)
    return from_half_bits(uop_by(OP_SHL, cast_to(byte, DT_UINT16), 8));
  // The exponent's extra bit starts as a copy of the sign, and must end up set only for NaN. That
  // is the one magnitude from which adding a last place carries into it.
  enum { SHIFT = 7, EXTRA_BIT = 0x4000 };
  UOp *bits = uop_by(OP_SHL, cast_to(read_as(byte, DT_INT8), DT_INT16), SHIFT);
  UOp *flip = uop_by(OP_AND, uop_by(OP_ADD, bits, 1 << SHIFT), EXTRA_BIT);
  UOp *small = from_half_bits(uop_binary(OP_XOR, bits, flip));
  return uop_mul(small, uop_real(small->dtype,
                                 1 << (dtype_exponent_bias(DT_FLOAT16) - dtype_exponent_bias(t))));
}

static UOp *bits_of_real(DType t, double value) {
  return uop_int(dtype_integer(t, dtype_bytes(t), true), scalar_to_bits(t, scalar_round(t, value)));
}

static UOp *code_where(UOp *condition, DType t, double value, UOp *otherwise) {
  return uop_where(condition, int_like(otherwise, scalar_to_bits(t, scalar_round(t, value))),
                   otherwise);
}

// Whatever float32 rounds, other than a float64, is out of range already.
static UOp *encoded(UOp *value, DType t) {
  if (dtype_scalar(value->dtype) != DT_FLOAT64) value = cast_to(value, DT_FLOAT32);
  DType real = value->dtype, whole = dtype_integer(real, dtype_bytes(real), true);
  int dropped =
      scalar_infos[dtype_scalar(real)].mantissa_bits - scalar_infos[dtype_scalar(t)].mantissa_bits;
  double least_normal = ldexp(1, 1 - dtype_exponent_bias(t));
  UOp *bits = uop_bitcast(value, whole), *size = uop_by(OP_AND, bits, dtype_max(whole));

  // Adding a float whose last place is that of the subnormals rounds to them.
  double anchor = ldexp(least_normal, dropped);
  UOp *sum = uop_add(uop_bitcast(size, real), uop_real(real, anchor));
  UOp *subnormal = uop_subtract(uop_bitcast(sum, whole), bits_of_real(real, anchor));

  UOp *rebiased = uop_subtract(size, bits_of_real(real, least_normal / 2));
  UOp *is_odd = uop_by(OP_AND, uop_by(OP_SHR, size, dropped), 1);
  UOp *nudge = uop_by(OP_ADD, is_odd, ((Wide)1 << (dropped - 1)) - 1);
  UOp *normal = uop_by(OP_SHR, uop_add(rebiased, nudge), dropped);

  UOp *code = uop_where(uop_less(size, bits_of_real(real, least_normal)), subnormal, normal);
  code = code_where(uop_less(int_like(code, scalar_to_bits(t, scalar_highest(t))), code), t,
                    INFINITY, code);
  if (dtype_has_infinity(t))
    code = code_where(uop_less(bits_of_real(real, INFINITY), size), t, NAN, code);
  UOp *sign = uop_by(OP_AND, uop_by(OP_SHR, bits, dtype_bits(real) - 8), 0x80);
  return cast_to(uop_binary(OP_OR, code, sign), DT_UINT8);
}

static UOp *constant_bytes(const UOp *constant) {
  int count = dtype_lanes(constant->dtype);
  Scalar *lanes = SCRATCH(Scalar, count);
  for (int lane = 0; lane < count; lane++)
    lanes[lane].u = scalar_to_bits(constant->dtype, uop_const_lane(constant, lane));
  return uop_lanes(dtype_as_stored(constant->dtype), lanes);
}

static UOp *decoded_source(const UOp *original, UOp *copy, uint32_t i) {
  DType t = original->src[i]->dtype;
  return is_fp8(t) ? decoded(copy->src[i], t) : copy->src[i];
}

static UOp *computed_in_float32(const UOp *original, UOp *copy) {
  UOp *sources[3] = {decoded_source(original, copy, 0)};
  for (uint32_t i = 1; i < original->source_count; i++)
    sources[i] = decoded_source(original, copy, i);
  UOp *result =
      original->op == OP_CAST ? sources[0] : uop_alu(original->op, sources, original->source_count);
  return is_fp8(original->dtype) ? encoded(result, original->dtype)
                                 : uop_cast(result, original->dtype);
}

static UOp *on_bytes(UOp *original, UOp *copy, void *context) {
  (void)context;
  Op op = original->op;
  DType t = original->dtype, stored = dtype_as_stored(t);
  bool computes = (op_is_alu(op) && op != OP_WHERE) || (op == OP_CAST && !dtype_space(t));
  if (computes && (is_fp8(t) || is_fp8(original->src[0]->dtype)))
    return computed_in_float32(original, copy);
  if (op == OP_BITCAST && (is_fp8(t) || is_fp8(original->src[0]->dtype)))
    return uop_bitcast(copy->src[0], stored);
  if (stored == t) return copy;
  if (uop_is_const(original)) return constant_bytes(original);
  if (op == OP_DEFINE_VAR)
    fail(ERROR_TYPE, "the variable '%s' cannot be %s: cast a float32", uop_name(original),
         dtype_string(t));
  return uop_new(op, stored, copy->src, copy->source_count, copy->arg);
}

UOp *fp8_as_bytes(UOp *sink) {
  return sink->settled & HAS_FP8 ? graph_map(sink, on_bytes, NULL) : sink;
}
