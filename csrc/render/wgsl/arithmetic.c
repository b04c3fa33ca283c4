// Each op with its one meaning, where WGSL gives it another or allows an error.
#include "ir/build.h"
#include "render/soft_float.h"
#include "render/wgsl/shader.h"

// In a form, $3 is the width of the words that hold the operands, and $4 that of their type.
#define SIGNED(word) "bitcast<i$3>(" word ")"
#define REAL(word) "bitcast<f$3>(" word ")"
#define BITS(value) "bitcast<u$3>(" value ")"
#define HIDDEN(value) BITS(value) " + u$3(zero)"
#define NEGATED(word) word " + ((u$3(1) << ($3u - 1u)) + u$3(zero))"

static const char *const bool_forms[OP_COUNT] = {
    [OP_NEG] = "!$0",      [OP_ADD] = "$0 | $1",    [OP_MAX] = "$0 | $1",
    [OP_OR] = "$0 | $1",   [OP_MUL] = "$0 & $1",    [OP_AND] = "$0 & $1",
    [OP_XOR] = "$0 != $1", [OP_CMPNE] = "$0 != $1", [OP_CMPLT] = "!$0 & $1",
};

// The second is for signed types, where they differ. Those that divide are never given a 0.
static const char *const integer_forms[OP_COUNT][2] = {
    [OP_NEG] = {"u$3(0) - $0"},
    [OP_ADD] = {"$0 + $1"},
    [OP_SUB] = {"$0 - $1"},
    [OP_MUL] = {"$0 * $1"},
    [OP_MULACC] = {"$0 * $1 + $2"},
    [OP_IDIV] = {"$0 / $1", BITS(SIGNED("$0") " / " SIGNED("$1"))},
    [OP_MOD] = {"$0 % $1", "$0 - $1 * " BITS(SIGNED("$0") " / " SIGNED("$1"))},
    [OP_MAX] = {"max($0, $1)", BITS("max(" SIGNED("$0") ", " SIGNED("$1") ")")},
    [OP_AND] = {"$0 & $1"},
    [OP_OR] = {"$0 | $1"},
    [OP_XOR] = {"$0 ^ $1"},
    [OP_SHL] = {"select(u$3(0), ($0 << (u32($1) % $3u)), ($1 < $4))"},
    [OP_SHR] = {"select(u$3(0), ($0 >> (u32($1) % $3u)), ($1 < $4))",
                BITS(SIGNED("$0") " >> u32(min($1, $3 - 1))")},
    [OP_CMPLT] = {"($0 < $1)", "(" SIGNED("$0") " < " SIGNED("$1") ")"},
    [OP_CMPNE] = {"$0 != $1"},
};

// Of one word, and of the low and the high word of 64 bits.
static const char *const counting_forms[OP_COUNT][2] = {
    [OP_CLZ] = {"countLeadingZeros($0) - (32u - $4u)",
                "u64(countLeadingZeros($1) + select(0u, countLeadingZeros($0), $1 == 0u))"},
    [OP_CTZ] = {"min(countTrailingZeros($0), $4u)",
                "u64(countTrailingZeros($0) + select(0u, countTrailingZeros($1), $0 == 0u))"},
    [OP_POPCOUNT] = {"countOneBits($0)", "u64(countOneBits($0) + countOneBits($1))"},
};

// With whatever error WGSL allows. A compiler would take x - x for 0, so SUB is not its own.
static const char *const real_forms[OP_COUNT] = {
    [OP_NEG] = NEGATED("$0"),
    [OP_ADD] = HIDDEN(REAL("$0") " + " REAL("$1")),
    [OP_SUB] = HIDDEN(REAL("$0") " + " REAL(NEGATED("$1"))),
    [OP_MUL] = HIDDEN(REAL("$0") " * " REAL("$1")),
    [OP_FDIV] = HIDDEN(REAL("$0") " / " REAL("$1")),
    [OP_SQRT] = HIDDEN("sqrt(" REAL("$0") ")"),
    [OP_MULACC] = HIDDEN("fma(" REAL("$0") ", " REAL("$1") ", " REAL("$2") ")"),
    [OP_MAX] = "greater$3($0, $1)",
    [OP_CMPLT] = "is_less$3($0, $1)",
    [OP_CMPNE] = "differ$3($0, $1)",
};

// WGSL's own may ignore NaNs. $0 is the width, and $1 the bits of infinity.
static const char comparisons[] =
    "fn is_nan$0(a: u$0) -> bool { return (a << 1u) > ($1 << 1u); }\n"
    "fn rank$0(a: u$0) -> i$0 {\n"
    "  let magnitude = bitcast<i$0>((a << 1u) >> 1u);\n"
    "  return select(magnitude, -magnitude, (bitcast<i$0>(a) < 0));\n}\n"
    "fn is_less$0(a: u$0, b: u$0) -> bool {\n"
    "  return (rank$0(a) < rank$0(b)) & !is_nan$0(a) & !is_nan$0(b);\n}\n"
    "fn differ$0(a: u$0, b: u$0) -> bool { return (rank$0(a) != rank$0(b)) | is_nan$0(a); }\n"
    "fn greater$0(a: u$0, b: u$0) -> u$0 {\n"
    "  return select(a & b, select(b, a, is_less$0(b, a) | is_nan$0(a)), differ$0(a, b));\n}\n";

void wgsl_define_comparisons(Shader *shader) {
  if (shader->compares[0]) c_expand(&shader->globals, comparisons, STRINGS("32", "0x7f800000u"));
  if (shader->compares[1])
    c_expand(&shader->globals, comparisons, STRINGS("64", "0x7ff0000000000000lu"));
}

static const char *formed(Shader *shader, const char *form, DType t, const char *const x[3]) {
  return LET(shader, form, x[0], x[1], x[2], wgsl_width(t), c_number(dtype_bits(t)));
}
#define OPERANDS(...)                                                                              \
  (const char *const[3]) { __VA_ARGS__ }

static const char *number(Shader *shader, DType t, Wide value) {
  return wgsl_constant(shader, t, scalar_wrap(t, value));
}

static const char *real_number(Shader *shader, DType t, double value) {
  return wgsl_constant(shader, t, (Scalar){.f = value});
}

const char *wgsl_wrapped(Shader *shader, DType t, const char *word) {
  if (dtype_bytes(t) >= 4) return word;
  return LET(shader,
             dtype_is_signed(t) ? "bitcast<u32>(bitcast<i32>($0 << $1u) >> $1u)" : "$0 & $2u", word,
             c_number(32 - dtype_bits(t)), c_number((1 << dtype_bits(t)) - 1));
}

const char *wgsl_less(DType t, const char *a, const char *b) {
  return FORMAT(integer_forms[OP_CMPLT][dtype_is_signed(t)], a, b, NULL, wgsl_width(t));
}

static const char *counted_bits(Shader *shader, Op op, DType t, const char *value) {
  if (dtype_bytes(t) == 8)
    return LET(shader, counting_forms[op][1], FORMAT("u32($0)", value),
               FORMAT("u32($0 >> 32u)", value));
  value = wgsl_wrapped(shader, dtype_integer(t, dtype_bytes(t), false), value);
  return formed(shader, counting_forms[op][0], t, OPERANDS(value));
}

static const char *divided(Shader *shader, const UOp *node, DType t, const char *const *x) {
  const char *form =
      integer_forms[node->op][uop_min(node->src[0]) < 0 || uop_min(node->src[1]) < 0];
  if (uop_min(node->src[1]) > 0) return formed(shader, form, t, x);
  const char *divisor = formed(shader, "select($1, u$3(1), $1 == 0)", t, x);
  return formed(shader, "select($0, u$3(0), $1 == 0)", t,
                OPERANDS(formed(shader, form, t, OPERANDS(x[0], divisor)), x[1]));
}

static const char *integer_op(Shader *shader, const UOp *node, DType t, const char *const *x) {
  if (counting_forms[node->op][0]) return counted_bits(shader, node->op, t, x[0]);
  if (node->op == OP_IDIV || node->op == OP_MOD)
    return wgsl_wrapped(shader, t, divided(shader, node, t, x));
  const char *const *forms = integer_forms[node->op];
  const char *result = formed(shader, forms[dtype_is_signed(t) && forms[1]], t, x);
  return op_is_comparison(node->op) ? result : wgsl_wrapped(shader, t, result);
}

static const char *real(Shader *shader, Op op, DType t, const char *const x[3]) {
  shader->compares[t == DT_FLOAT64] |= op == OP_MAX || op_is_comparison(op);
  return formed(shader, real_forms[op], t, x);
}

static const char *real_op(Shader *shader, Op op, DType t, const char *const *x) {
  if (shader->function.is_routine) return real(shader, op, t, x);
  bool can_widen = t == DT_FLOAT32 && dtype_in(DT_FLOAT64, shader->renderer->scalars);
  switch (op) {
  case OP_RECIP: return real_op(shader, OP_FDIV, t, OPERANDS(real_number(shader, t, 1), x[0]));
  case OP_FDIV: return wgsl_call(shader, "divide", soft_divide, t, x, 2);
  case OP_SQRT: return wgsl_call(shader, "sqrt", soft_sqrt, t, x, 1);
  case OP_MOD: return wgsl_call(shader, "remainder", soft_remainder, t, x, 2);
  case OP_MULACC:
    return wgsl_call(shader, "multiply_add",
                     can_widen ? soft_multiply_add_in_double : soft_multiply_add, t, x, 3);
  default: return real(shader, op, t, x);
  }
}

static const char *widened(Shader *shader, DType t, const char *value) {
  if (t == DT_BFLOAT16) return LET(shader, "($0 << 16u) + zero", value);
  return t == DT_FLOAT16 ? wgsl_call(shader, "from_half", soft_from_half, DT_UINT32, &value, 1)
                         : value;
}

static const char *narrowed(Shader *shader, DType t, const char *value) {
  if (t == DT_BFLOAT16)
    return wgsl_call(shader, "to_bfloat", soft_to_bfloat, DT_FLOAT32, &value, 1);
  return t == DT_FLOAT16 ? wgsl_call(shader, "to_half", soft_to_half, DT_FLOAT32, &value, 1)
                         : value;
}

static const char *native_type(DType t) {
  return FORMAT("$0$1", dtype_is_float(t) ? "f" : dtype_is_signed(t) ? "i" : "u", wgsl_width(t));
}

// WGSL's own conversion.
static const char *converted(Shader *shader, DType to, DType from, const char *value) {
  if (dtype_is_float(from) || dtype_is_signed(from))
    value = FORMAT("bitcast<$0>($1)", native_type(from), value);
  return formed(shader, dtype_is_float(to) ? HIDDEN("$0($1)") : BITS("$0($1)"), to,
                OPERANDS(native_type(to), value));
}

static const char *between_integers(Shader *shader, DType to, DType from, const char *value) {
  if (dtype_bytes(to) < 8) return wgsl_wrapped(shader, to, LET(shader, "u32($0)", value));
  bool is_extended = dtype_bytes(from) < 8 && dtype_is_signed(from);
  return is_extended ? converted(shader, DT_INT64, from, value) : LET(shader, "u64($0)", value);
}

static const char *truncated(Shader *shader, DType to, DType from, const char *value) {
  const char *inside = converted(shader, to, from, value);
  if (shader->function.is_routine) return inside;
  const char *low = real_number(shader, from, (double)dtype_min(to)),
             *beyond = real_number(shader, from, (double)(dtype_max(to) + 1));
  const char *is_above = real(shader, OP_CMPLT, from, OPERANDS(low, value)),
             *is_below = real(shader, OP_CMPLT, from, OPERANDS(value, beyond));
  const char *least = number(shader, to, dtype_min(to)), *most = number(shader, to, dtype_max(to));
  return LET(shader, "select(select(u$5(0), $3, $1), select($4, $2, $1), $0)", is_above, is_below,
             inside, least, most, wgsl_width(to));
}

static const char *cast(Shader *shader, DType to, DType from, const char *value) {
  if (from == DT_BOOL) {
    const char *one = wgsl_constant(shader, to, scalar_from_arg(to, arg_int(1)));
    return LET(shader, "select($0, $1, $2)", wgsl_constant(shader, to, (Scalar){0}), one, value);
  }
  value = widened(shader, from, value);
  from = computed_in(from);
  if (to == DT_BOOL) return LET(shader, dtype_is_int(from) ? "$0 != 0" : "($0 << 1u) != 0", value);
  if (dtype_is_int(to))
    return (dtype_is_int(from) ? between_integers : truncated)(shader, to, from, value);
  DType t = computed_in(to);
  // An integer that float32 would round is far too large for float16.
  bool would_round_twice =
      t != to &&
      (from == DT_FLOAT64 || (to == DT_BFLOAT16 && dtype_is_int(from) && dtype_bytes(from) >= 4));
  if (would_round_twice)
    value = wgsl_call(shader, "round_to_odd", soft_round_to_odd, from, &value, 1);
  else
    value = from == t ? LET(shader, "$0", value) : converted(shader, t, from, value);
  return narrowed(shader, to, value);
}

const char *wgsl_compute(Emitter *self, const UOp *node, const char *const *operands) {
  Shader *shader = (Shader *)self;
  DType to = dtype_scalar(node->dtype), from = dtype_scalar(node->src[0]->dtype);
  const char *x[3] = {0};
  memcpy(x, operands, node->source_count * sizeof *x);
  if (node->op == OP_WHERE) return wgsl_let(shader, "select($2, $1, $0)", x);
  if (node->op == OP_CAST) return cast(shader, to, from, x[0]);
  if (node->op == OP_BITCAST)
    return wgsl_wrapped(shader, to,
                        formed(shader, to >= DT_FLOAT32 ? "$0 + u$3(zero)" : "$0", to, x));
  if (from == DT_BOOL) return wgsl_let(shader, bool_forms[node->op], x);
  if (dtype_is_int(from)) return integer_op(shader, node, from, x);
  if (may_round_twice(node) && computed_in(from) == from) return real(shader, OP_MULACC, from, x);
  for (uint32_t i = 0; i < node->source_count; i++) x[i] = widened(shader, from, x[i]);
  return narrowed(shader, to, real_op(shader, node->op, computed_in(from), x));
}
