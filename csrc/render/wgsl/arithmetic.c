// Each op with its one meaning, where WGSL gives it another or allows an error.
#include "ir/build.h"
#include "render/soft_float.h"
#include "render/wgsl/shader.h"

// In a form, $3 is the width of the words that hold the operands, and $4 that of their type.
#define SIGNED(word) "bitcast<i32>(" word ")"
#define UNSIGNED(value) "bitcast<u32>(" value ")"
#define REAL(word) "bitcast<f$3>(" word ")"
#define HIDDEN(value) "bitcast<u$3>(" value ") + u$3(zero)"
#define NEGATED(word) word " + ((u$3(1) << ($3u - 1u)) + u$3(zero))"

static const char *const bool_forms[OP_COUNT] = {
    [OP_NEG] = "!$0",      [OP_ADD] = "$0 | $1",    [OP_MAX] = "$0 | $1",
    [OP_OR] = "$0 | $1",   [OP_MUL] = "$0 & $1",    [OP_AND] = "$0 & $1",
    [OP_XOR] = "$0 != $1", [OP_CMPNE] = "$0 != $1", [OP_CMPLT] = "!$0 & $1",
};

// Of one word. The second is for signed types, where they differ. Those that divide are never given
// a 0.
static const char *const integer_forms[OP_COUNT][2] = {
    [OP_NEG] = {"0u - $0"},
    [OP_ADD] = {"$0 + $1"},
    [OP_SUB] = {"$0 - $1"},
    [OP_MUL] = {"$0 * $1"},
    [OP_MULACC] = {"$0 * $1 + $2"},
    [OP_IDIV] = {"$0 / $1", UNSIGNED(SIGNED("$0") " / " SIGNED("$1"))},
    [OP_MOD] = {"$0 % $1", "$0 - $1 * " UNSIGNED(SIGNED("$0") " / " SIGNED("$1"))},
    [OP_MAX] = {"max($0, $1)", UNSIGNED("max(" SIGNED("$0") ", " SIGNED("$1") ")")},
    [OP_AND] = {"$0 & $1"},
    [OP_OR] = {"$0 | $1"},
    [OP_XOR] = {"$0 ^ $1"},
    [OP_SHL] = {"select(0u, ($0 << ($1 & 31u)), ($1 < $4u))"},
    [OP_SHR] = {"select(0u, ($0 >> ($1 & 31u)), ($1 < $4u))",
                UNSIGNED(SIGNED("$0") " >> min($1, 31u)")},
    [OP_CMPLT] = {"($0 < $1)", "(" SIGNED("$0") " < " SIGNED("$1") ")"},
    [OP_CMPNE] = {"$0 != $1"},
    [OP_CLZ] = {"countLeadingZeros($0) - (32u - $4u)"},
    [OP_CTZ] = {"min(countTrailingZeros($0), $4u)"},
    [OP_POPCOUNT] = {"countOneBits($0)"},
};

// With whatever error WGSL allows. A compiler would take x - x for 0, so SUB is not its own.
static const char *const real_forms[OP_COUNT] = {
    [OP_NEG] = (NEGATED("$0")),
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

// Only float64 goes beyond the standard, and it has the adapter's own u64 between these.
static const char doubles[] = "fn joined(a: b64) -> u64 { return u64(a.x) | (u64(a.y) << 32u); }\n"
                              "fn halves(a: u64) -> b64 { return b64(u32(a), u32(a >> 32u)); }\n";

void wgsl_define_float_functions(Shader *shader) {
  if (shader->has_doubles) text_put(&shader->globals, doubles);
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

const char *wgsl_integer_form(Shader *shader, Op op, DType t, bool is_signed) {
  return is_wide(t) ? wgsl_wide_form(shader, op, is_signed)
                    : integer_forms[op][is_signed && integer_forms[op][1]];
}

static const char *divided(Shader *shader, const UOp *node, DType t, const char *const *x) {
  const char *form = wgsl_integer_form(shader, node->op, t,
                                       uop_min(node->src[0]) < 0 || uop_min(node->src[1]) < 0);
  if (uop_min(node->src[1]) > 0) return formed(shader, form, t, x);
  const char *nothing = number(shader, t, 0),
             *is_zero = LET(shader, is_wide(t) ? "all($0 == $1)" : "$0 == $1", x[1], nothing);
  const char *divisor = LET(shader, "select($0, $1, $2)", x[1], number(shader, t, 1), is_zero);
  return LET(shader, "select($0, $1, $2)", formed(shader, form, t, OPERANDS(x[0], divisor)),
             nothing, is_zero);
}

static const char *integer_op(Shader *shader, const UOp *node, DType t, const char **x) {
  Op op = node->op;
  if (op == OP_IDIV || op == OP_MOD) return wgsl_wrapped(shader, t, divided(shader, node, t, x));
  if (op == OP_CLZ || op == OP_CTZ || op == OP_POPCOUNT)
    x[0] = wgsl_wrapped(shader, dtype_integer(t, dtype_bytes(t), false), x[0]);
  if ((op == OP_SHL || op == OP_SHR) && is_wide(dtype_scalar(node->src[1]->dtype)))
    x[1] = LET(shader, "select(64u, $0.x, $0.y == 0u)", x[1]);
  const char *result = formed(shader, wgsl_integer_form(shader, op, t, dtype_is_signed(t)), t, x);
  return op_is_comparison(op) ? result : wgsl_wrapped(shader, t, result);
}

static const char *as_native(Shader *shader, DType t, const char *value) {
  shader->has_doubles |= is_wide(t);
  return is_wide(t) && value ? FORMAT("joined($0)", value) : value;
}

static const char *from_native(Shader *shader, DType t, const char *value) {
  shader->has_doubles |= is_wide(t);
  return is_wide(t) ? LET(shader, "halves($0)", value) : value;
}

static const char *real(Shader *shader, Op op, DType t, const char *const x[3]) {
  shader->compares[t == DT_FLOAT64] |= op == OP_MAX || op_is_comparison(op);
  const char *operands[3];
  for (int i = 0; i < 3; i++) operands[i] = as_native(shader, t, x[i]);
  const char *result = formed(shader, real_forms[op], t, operands);
  return op_is_comparison(op) ? result : from_native(shader, t, result);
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

// To or from a float, with no care for what is out of range.
static const char *converted(Shader *shader, DType to, DType from, const char *value) {
  if (to != DT_FLOAT64 && from != DT_FLOAT64 && (is_wide(to) || is_wide(from)))
    return wgsl_wide_conversion(shader, to, from, value);
  value = FORMAT("bitcast<$0>($1)", native_type(from), as_native(shader, from, value));
  return from_native(shader, to,
                     formed(shader, dtype_is_float(to) ? HIDDEN("$0($1)") : "bitcast<u$3>($0($1))",
                            to, OPERANDS(native_type(to), value)));
}

static const char *between_integers(Shader *shader, DType to, DType from, const char *value) {
  if (!is_wide(to)) return wgsl_wrapped(shader, to, LET(shader, "$0", wgsl_low_word(from, value)));
  return LET(shader,
             is_wide(from)           ? "$0"
             : dtype_is_signed(from) ? "b64($0, 0u - ($0 >> 31u))"
                                     : "b64($0, 0u)",
             value);
}

static const char *truncated(Shader *shader, DType to, DType from, const char *value) {
  const char *inside = converted(shader, to, from, value);
  if (shader->function.is_routine) return inside;
  const char *low = real_number(shader, from, (double)dtype_min(to)),
             *beyond = real_number(shader, from, (double)(dtype_max(to) + 1));
  const char *is_above = real(shader, OP_CMPLT, from, OPERANDS(low, value)),
             *is_below = real(shader, OP_CMPLT, from, OPERANDS(value, beyond));
  const char *least = number(shader, to, dtype_min(to)), *most = number(shader, to, dtype_max(to));
  return LET(shader, "select(select(b$5(), $3, $1), select($4, $2, $1), $0)", is_above, is_below,
             inside, least, most, wgsl_width(to));
}

static const char *cast(Shader *shader, DType to, DType from, const char *value) {
  if (from == DT_BOOL) {
    const char *one = wgsl_constant(shader, to, scalar_from_arg(to, arg_int(1)));
    return LET(shader, "select($0, $1, $2)", wgsl_constant(shader, to, (Scalar){0}), one, value);
  }
  value = widened(shader, from, value);
  from = computed_in(from);
  if (to == DT_BOOL)
    return dtype_is_int(from)
               ? LET(shader, is_wide(from) ? "any($0 != b64())" : "$0 != 0u", value)
               : real(shader, OP_CMPNE, from, OPERANDS(value, real_number(shader, from, 0)));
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
                        formed(shader, to >= DT_FLOAT32 ? "$0 + b$3(zero)" : "$0", to, x));
  if (from == DT_BOOL) return wgsl_let(shader, bool_forms[node->op], x);
  if (dtype_is_int(from)) return integer_op(shader, node, from, x);
  if (may_round_twice(node) && computed_in(from) == from) return real(shader, OP_MULACC, from, x);
  for (uint32_t i = 0; i < node->source_count; i++) x[i] = widened(shader, from, x[i]);
  return narrowed(shader, to, real_op(shader, node->op, computed_in(from), x));
}
