// Each op with its one meaning, where SPIR-V leaves that undefined or Vulkan allows an error.
#include "ir/build.h"
#include "render/soft_float.h"
#include "render/spirv/module.h"

static const char *const bool_forms[OP_COUNT] = {
    [OP_NEG] = "LogicalNot $0",         [OP_ADD] = "LogicalOr $0 $1",
    [OP_MAX] = "LogicalOr $0 $1",       [OP_OR] = "LogicalOr $0 $1",
    [OP_MUL] = "LogicalAnd $0 $1",      [OP_AND] = "LogicalAnd $0 $1",
    [OP_XOR] = "LogicalNotEqual $0 $1", [OP_CMPNE] = "LogicalNotEqual $0 $1",
};

// The second is for signed types, where they differ.
static const char *const integer_forms[OP_COUNT][2] = {
    [OP_NEG] = {"SNegate $0"},
    [OP_ADD] = {"IAdd $0 $1"},
    [OP_SUB] = {"ISub $0 $1"},
    [OP_MUL] = {"IMul $0 $1"},
    [OP_IDIV] = {"UDiv $0 $1", "SDiv $0 $1"},
    [OP_MAX] = {"ExtInst %glsl UMax $0 $1", "ExtInst %glsl SMax $0 $1"},
    [OP_AND] = {"BitwiseAnd $0 $1"},
    [OP_OR] = {"BitwiseOr $0 $1"},
    [OP_XOR] = {"BitwiseXor $0 $1"},
    [OP_SHL] = {"ShiftLeftLogical $0 $1"},
    [OP_SHR] = {"ShiftRightLogical $0 $1", "ShiftRightArithmetic $0 $1"},
    [OP_CMPLT] = {"ULessThan $0 $1", "SLessThan $0 $1"},
    [OP_CMPNE] = {"INotEqual $0 $1"},
};

static const char *const real_forms[OP_COUNT] = {
    [OP_NEG] = "FNegate $0",
    [OP_ADD] = "FAdd $0 $1",
    [OP_SUB] = "FSub $0 $1",
    [OP_MUL] = "FMul $0 $1",
    [OP_FDIV] = "FDiv $0 $1",
    [OP_SQRT] = "ExtInst %glsl Sqrt $0",
    [OP_MULACC] = "ExtInst %glsl Fma $0 $1 $2",
    [OP_CMPLT] = "FOrdLessThan $0 $1",
    [OP_CMPNE] = "FUnordNotEqual $0 $1",
};

static const char *chosen(Spirv *spirv, DType t, const char *condition, const char *a,
                          const char *b) {
  return DEFINE(spirv, t, "Select $0 $1 $2", condition, a, b);
}

// The plain instruction, which does not wrap a narrow type.
static const char *integer(Spirv *spirv, Op op, DType t, const char *a, const char *b) {
  const char *const *forms = integer_forms[op];
  return DEFINE(spirv, op_is_comparison(op) ? DT_BOOL : t, forms[dtype_is_signed(t) && forms[1]], a,
                b);
}

static const char *integer_by(Spirv *spirv, Op op, DType t, const char *a, Wide b) {
  return integer(spirv, op, t, a, spirv_number(spirv, t, b));
}

static DType unsigned_register(DType t) { return dtype_bytes(t) == 8 ? DT_UINT64 : DT_UINT32; }

static const char *wrapped(Spirv *spirv, DType t, const char *value) {
  if (dtype_bytes(t) >= 4) return value;
  if (!dtype_is_signed(t))
    return integer_by(spirv, OP_AND, DT_UINT32, value, (1 << dtype_bits(t)) - 1);
  return DEFINE(spirv, t, "BitFieldSExtract $0 $1 $2", value, spirv_number(spirv, DT_UINT32, 0),
                spirv_number(spirv, DT_UINT32, dtype_bits(t)));
}

const char *spirv_convert_integer(Spirv *spirv, DType to, DType from, const char *value) {
  if (unsigned_register(to) != unsigned_register(from))
    value = DEFINE(spirv, to, dtype_is_signed(from) ? "SConvert $0" : "UConvert $0", value);
  return wrapped(spirv, to, value);
}

// Vulkan counts the bits only of 32-bit words. A search that finds none gives -1.
static const char *counted_bits(Spirv *spirv, Op op, DType t, const char *value) {
  const char *form = op == OP_CLZ   ? "ExtInst %glsl FindUMsb $0"
                     : op == OP_CTZ ? "ExtInst %glsl FindILsb $0"
                                    : "BitCount $0",
             *least = "ExtInst %glsl UMin $0 $1";
  const char *count = DEFINE(
      spirv, DT_UINT32, form,
      spirv_convert_integer(spirv, dtype_integer(t, MIN(dtype_bytes(t), 4), false), t, value));
  if (dtype_bytes(t) == 8) {
    const char *high =
        DEFINE(spirv, DT_UINT32, form,
               spirv_convert_integer(spirv, DT_UINT32, t, integer_by(spirv, OP_SHR, t, value, 32)));
    if (op != OP_POPCOUNT) high = integer_by(spirv, OP_OR, DT_UINT32, high, 32);
    count = op == OP_CTZ ? DEFINE(spirv, DT_UINT32, least, count, high)
                         : integer(spirv, op == OP_CLZ ? OP_MAX : OP_ADD, DT_INT32, count, high);
  }
  if (op == OP_CLZ)
    count =
        integer(spirv, OP_SUB, DT_UINT32, spirv_number(spirv, DT_UINT32, dtype_bits(t) - 1), count);
  if (op == OP_CTZ)
    count = DEFINE(spirv, DT_UINT32, least, count, spirv_number(spirv, DT_UINT32, dtype_bits(t)));
  return spirv_convert_integer(spirv, unsigned_register(t), DT_UINT32, count);
}

static const char *shifted(Spirv *spirv, const UOp *node, DType t, const char *const *x) {
  const UOp *count = node->src[1];
  const char *result = integer(spirv, node->op, t, x[0], x[1]);
  if (uop_min(count) >= 0 && uop_max(count) < dtype_bits(t)) return result;
  const char *beyond = node->op == OP_SHR && dtype_is_signed(t)
                           ? integer_by(spirv, OP_SHR, t, x[0], dtype_bits(t) - 1)
                           : spirv_number(spirv, t, 0);
  return chosen(spirv, t,
                integer_by(spirv, OP_CMPLT, unsigned_register(count->dtype), x[1], dtype_bits(t)),
                result, beyond);
}

// Vulkan leaves a remainder undefined if either operand is negative.
static const char *divided(Spirv *spirv, const UOp *node, DType t, const char *const *x) {
  DType bits = unsigned_register(t);
  const char *divisor = x[1], *is_special = NULL;
  if (uop_min(node->src[1]) <= 0) {
    is_special = dtype_is_signed(t)
                     ? integer_by(spirv, OP_CMPLT, bits, integer_by(spirv, OP_ADD, t, x[1], 1), 2)
                     : integer_by(spirv, OP_CMPLT, t, x[1], 1);
    divisor = chosen(spirv, t, is_special, spirv_number(spirv, t, 1), x[1]);
  }
  bool is_natural = uop_min(node->src[0]) >= 0 && uop_min(node->src[1]) >= 0;
  if (node->op == OP_MOD && is_natural) return DEFINE(spirv, t, "UMod $0 $1", x[0], divisor);
  const char *quotient = integer(spirv, OP_IDIV, is_natural ? bits : t, x[0], divisor);
  if (node->op == OP_MOD)
    return integer(spirv, OP_SUB, t, x[0], integer(spirv, OP_MUL, t, quotient, divisor));
  // Dividing by 0 or by -1 gives the same as multiplying.
  return is_special ? chosen(spirv, t, is_special, integer(spirv, OP_MUL, t, x[0], x[1]), quotient)
                    : quotient;
}

static const char *integer_op(Spirv *spirv, const UOp *node, DType t, const char *const *x) {
  switch (node->op) {
  case OP_CMPLT:
  case OP_CMPNE: return integer(spirv, node->op, t, x[0], x[1]);
  case OP_CLZ:
  case OP_CTZ:
  case OP_POPCOUNT: return counted_bits(spirv, node->op, t, x[0]);
  case OP_SHL:
  case OP_SHR: return wrapped(spirv, t, shifted(spirv, node, t, x));
  case OP_IDIV:
  case OP_MOD: return wrapped(spirv, t, divided(spirv, node, t, x));
  case OP_MULACC:
    return wrapped(spirv, t,
                   integer(spirv, OP_ADD, t, integer(spirv, OP_MUL, t, x[0], x[1]), x[2]));
  default: return wrapped(spirv, t, integer(spirv, node->op, t, x[0], x[1]));
  }
}

// The plain instruction, with whatever error Vulkan allows it.
static const char *real(Spirv *spirv, Op op, DType t, const char *const *x) {
  const char *type = spirv_type(spirv, op_is_comparison(op) ? DT_BOOL : t);
  return spirv_exact(spirv, spirv_define(spirv, type, real_forms[op], x));
}

static const char *real_number(Spirv *spirv, DType t, double value) {
  return spirv_constant(spirv, t, (Scalar){.f = value});
}

const char *spirv_multiply_add(Spirv *spirv, DType t, const char *const operands[3]) {
  return real(spirv, OP_MULACC, t, operands);
}

// The runtime finds out whether the driver fuses, and the driver then drops the other choice.
static const char *fused(Spirv *spirv, DType t, const char *const *x) {
  const char *fuses = t == DT_FLOAT32 ? "%fuses_float" : "%fuses_double";
  if (!spirv_is_declared(spirv, fuses)) {
    spirv_declare(spirv, fuses, FORMAT("SpecConstantFalse $0", spirv_type(spirv, DT_BOOL)));
    c_expand(&spirv->decorations, "OpDecorate $0 SpecId $1\n",
             STRINGS(fuses, c_number(t == DT_FLOAT32 ? SPEC_FUSES_FLOAT : SPEC_FUSES_DOUBLE)));
  }
  bool can_widen = t == DT_FLOAT32 && dtype_in(DT_FLOAT64, spirv->renderer->scalars);
  const char *own = real(spirv, OP_MULACC, t, x);
  return chosen(spirv, t, fuses, own,
                spirv_call(spirv, "multiply_add",
                           can_widen ? soft_multiply_add_in_double : soft_multiply_add, t, x, 3));
}

// Equal values can differ only in the sign of a zero, which is then positive.
static const char *greater(Spirv *spirv, DType t, const char *const *x) {
  DType bits = dtype_integer(t, dtype_bytes(t), true);
  const char *a = DEFINE(spirv, bits, "Bitcast $0", x[0]),
             *b = DEFINE(spirv, bits, "Bitcast $0", x[1]),
             *of_equals = DEFINE(spirv, t, "Bitcast $0", integer(spirv, OP_AND, bits, a, b)),
             *is_first = DEFINE(spirv, DT_BOOL, bool_forms[OP_OR],
                                real(spirv, OP_CMPLT, t, STRINGS(x[1], x[0])),
                                real(spirv, OP_CMPNE, t, STRINGS(x[0], x[0])));
  const char *of_others = chosen(spirv, t, is_first, x[0], x[1]);
  return chosen(spirv, t, real(spirv, OP_CMPNE, t, x), of_others, of_equals);
}

static const char *real_op(Spirv *spirv, Op op, DType t, const char *const *x) {
  if (spirv->is_in_routine) return real(spirv, op, t, x);
  switch (op) {
  case OP_RECIP: return real_op(spirv, OP_FDIV, t, STRINGS(real_number(spirv, t, 1), x[0]));
  case OP_FDIV: return spirv_call(spirv, "divide", soft_divide, t, x, 2);
  case OP_SQRT: return spirv_call(spirv, "sqrt", soft_sqrt, t, x, 1);
  case OP_MOD: return spirv_call(spirv, "remainder", soft_remainder, t, x, 2);
  case OP_MULACC: return fused(spirv, t, x);
  case OP_MAX: return greater(spirv, t, x);
  default: return real(spirv, op, t, x);
  }
}

static const char *halves_in(Spirv *spirv, const char *word) {
  return TYPED(spirv, spirv_half_type(spirv, 2), "Bitcast $0", word);
}

const char *spirv_compute_packed(Emitter *self, Op op, const char *const words[2]) {
  Spirv *spirv = (Spirv *)self;
  return DEFINE(spirv, DT_UINT32, "Bitcast $0",
                spirv_exact(spirv, TYPED(spirv, spirv_half_type(spirv, 2), real_forms[op],
                                         halves_in(spirv, words[0]), halves_in(spirv, words[1]))));
}

static const char *widened(Spirv *spirv, DType t, const char *value) {
  if (t == DT_BFLOAT16)
    return DEFINE(spirv, DT_FLOAT32, "Bitcast $0", integer_by(spirv, OP_SHL, DT_UINT32, value, 16));
  if (t != DT_FLOAT16) return value;
  if (!spirv->renderer->has_packed_half)
    return spirv_call(spirv, "from_half", soft_from_half, DT_UINT32, &value, 1);
  value = TYPED(spirv, spirv_half_type(spirv, 1), "CompositeExtract $0 0", halves_in(spirv, value));
  return spirv_exact(spirv, DEFINE(spirv, DT_FLOAT32, "FConvert $0", value));
}

static const char *narrowed(Spirv *spirv, DType t, const char *value) {
  if (t == DT_BFLOAT16)
    return spirv_call(spirv, "to_bfloat", soft_to_bfloat, DT_FLOAT32, &value, 1);
  if (t != DT_FLOAT16) return value;
  if (!spirv->renderer->has_packed_half)
    return spirv_call(spirv, "to_half", soft_to_half, DT_FLOAT32, &value, 1);
  const char *half = spirv_half_type(spirv, 1);
  return DEFINE(spirv, t, "Bitcast $0",
                TYPED(spirv, spirv_half_type(spirv, 2), "CompositeConstruct $0 $1",
                      spirv_exact(spirv, TYPED(spirv, half, "FConvert $0", value)),
                      spirv_declare(spirv, "%f16_0", FORMAT("Constant $0 0", half))));
}

static const char *truncated(Spirv *spirv, DType to, DType from, const char *value) {
  const char *form = dtype_is_signed(to) ? "ConvertFToS $0" : "ConvertFToU $0";
  if (spirv->is_in_routine) return DEFINE(spirv, to, form, value);
  const char *low = real_number(spirv, from, (double)dtype_min(to)),
             *beyond = real_number(spirv, from, (double)(dtype_max(to) + 1)),
             *is_inside = real(spirv, OP_CMPLT, from, STRINGS(value, beyond)),
             *raised =
                 chosen(spirv, from, real(spirv, OP_CMPLT, from, STRINGS(value, low)), low, value),
             *inside = DEFINE(spirv, to, form, chosen(spirv, from, is_inside, raised, low)),
             *outside = chosen(spirv, to, real(spirv, OP_CMPNE, from, STRINGS(value, value)),
                               spirv_number(spirv, to, 0), spirv_number(spirv, to, dtype_max(to)));
  return chosen(spirv, to, is_inside, inside, outside);
}

static const char *cast(Spirv *spirv, DType to, DType from, const char *value) {
  if (from == DT_BOOL) {
    const char *one = spirv_constant(spirv, to, scalar_from_arg(to, arg_int(1)));
    return chosen(spirv, to, value, one, spirv_constant(spirv, to, (Scalar){0}));
  }
  value = widened(spirv, from, value);
  from = computed_in(from);
  if (to == DT_BOOL)
    return dtype_is_int(from)
               ? integer_by(spirv, OP_CMPNE, from, value, 0)
               : real(spirv, OP_CMPNE, from, STRINGS(value, real_number(spirv, from, 0)));
  if (dtype_is_int(to))
    return (dtype_is_int(from) ? spirv_convert_integer : truncated)(spirv, to, from, value);
  DType t = computed_in(to);
  // An integer that float32 would round is far too large for float16.
  bool would_round_twice =
      t != to &&
      (from == DT_FLOAT64 || (to == DT_BFLOAT16 && dtype_is_int(from) && dtype_bytes(from) >= 4));
  if (would_round_twice)
    value = spirv_call(spirv, "round_to_odd", soft_round_to_odd, from, &value, 1);
  else if (from != t)
    value = spirv_exact(spirv, DEFINE(spirv, t,
                                      dtype_is_float(from)    ? "FConvert $0"
                                      : dtype_is_signed(from) ? "ConvertSToF $0"
                                                              : "ConvertUToF $0",
                                      value));
  return narrowed(spirv, to, value);
}

static const char *bitcast(Spirv *spirv, DType to, DType from, const char *value) {
  if ((to >= DT_FLOAT32) != (from >= DT_FLOAT32)) return DEFINE(spirv, to, "Bitcast $0", value);
  return dtype_is_signed(to) == dtype_is_signed(from) ? value : wrapped(spirv, to, value);
}

const char *spirv_compute(Emitter *self, const UOp *node, const char *const *operands) {
  Spirv *spirv = (Spirv *)self;
  DType to = dtype_scalar(node->dtype), from = dtype_scalar(node->src[0]->dtype);
  const char *x[3] = {0};
  for (uint32_t i = 0; i < node->source_count; i++)
    x[i] = spirv_value(spirv, node->src[i]->dtype, operands[i]);
  if (node->op == OP_WHERE) return chosen(spirv, to, x[0], x[1], x[2]);
  if (node->op == OP_CAST) return cast(spirv, to, from, x[0]);
  if (node->op == OP_BITCAST) return bitcast(spirv, to, from, x[0]);
  if (from == DT_BOOL && node->op == OP_CMPLT)
    return chosen(spirv, to, x[0], spirv_number(spirv, to, false), x[1]);
  if (from == DT_BOOL) return spirv_define(spirv, spirv_type(spirv, to), bool_forms[node->op], x);
  if (dtype_is_int(from)) return integer_op(spirv, node, from, x);
  if (may_round_twice(node) && computed_in(from) == from) return spirv_multiply_add(spirv, from, x);
  for (uint32_t i = 0; i < node->source_count; i++) x[i] = widened(spirv, from, x[i]);
  return narrowed(spirv, to, real_op(spirv, node->op, computed_in(from), x));
}
