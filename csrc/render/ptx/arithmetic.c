// Each op with its one meaning, where PTX leaves that open or has another. Every float instruction
// names its rounding, which keeps the assembler from fusing.
#include <math.h>

#include "render/ptx/ptx.h"

// $3 is the type, and $4 the same size of bits.
static const char *const integer_forms[OP_COUNT] = {
    [OP_NEG] = "sub.$3 0, $0",
    [OP_ADD] = "add.$3 $0, $1",
    [OP_SUB] = "sub.$3 $0, $1",
    [OP_MUL] = "mul.lo.$3 $0, $1",
    [OP_MULACC] = "mad.lo.$3 $0, $1, $2",
    [OP_SDOT] = "dp4a.s32.s32 $0, $1, $2",
    [OP_USDOT] = "dp4a.u32.s32 $0, $1, $2",
    [OP_IDIV] = "div.$3 $0, $1",
    [OP_MOD] = "rem.$3 $0, $1",
    [OP_MAX] = "max.$3 $0, $1",
    [OP_AND] = "and.$4 $0, $1",
    [OP_OR] = "or.$4 $0, $1",
    [OP_XOR] = "xor.$4 $0, $1",
    [OP_SHL] = "shl.$4 $0, $1",
    [OP_SHR] = "shr.$3 $0, $1",
    [OP_CMPLT] = "setp.lt.$3 $0, $1",
    [OP_CMPNE] = "setp.ne.$3 $0, $1",
};

static const char *const real_forms[OP_COUNT] = {
    [OP_NEG] = "neg.$3 $0",
    [OP_ADD] = "add.rn.$3 $0, $1",
    [OP_SUB] = "sub.rn.$3 $0, $1",
    [OP_MUL] = "mul.rn.$3 $0, $1",
    [OP_FDIV] = "div.rn.$3 $0, $1",
    [OP_RECIP] = "rcp.rn.$3 $0",
    [OP_SQRT] = "sqrt.rn.$3 $0",
    [OP_MULACC] = "fma.rn.$3 $0, $1, $2",
    [OP_MAX] = "max.$3 $0, $1",
    [OP_CMPLT] = "setp.lt.$3 $0, $1",
    [OP_CMPNE] = "setp.neu.$3 $0, $1",
};

static const char *real(DType t, double value) { return ptx_literal(t, (Scalar){.f = value}); }

static const char *chosen(Ptx *ptx, DType t, const char *condition, const char *a, const char *b) {
  if (t != DT_BOOL) return DEFINE(ptx, t, "selp.$0 $1, $2, $3", ptx_type(t), a, b, condition);
  const char *result = DEFINE(ptx, t, "mov.pred $0", b);
  EMIT(ptx, "@$0 mov.pred $1, $2;", condition, result, a);
  return result;
}

static const char *compared(Ptx *ptx, const char *how, DType t, const char *a, const char *b) {
  return DEFINE(ptx, DT_BOOL, "setp.$0.$1 $2, $3", how, ptx_type(t), a, b);
}

static const char *wrapped(Ptx *ptx, DType t, const char *value) {
  if (dtype_bytes(t) >= 4) return value;
  return DEFINE(ptx, t, "bfe.$0 $1, 0, $2", ptx_type(t), value, c_number(dtype_bits(t)));
}

const char *ptx_convert_integer(Ptx *ptx, DType to, DType from, const char *value) {
  if ((dtype_bytes(to) == 8) != (dtype_bytes(from) == 8))
    value = DEFINE(ptx, to, "cvt.$0.$1 $2", ptx_type(to), ptx_type(from), value);
  else // what it was made from may be an accumulator, which changes
    value = DEFINE(ptx, to, "mov.$0 $1", ptx_bits(to), value);
  return wrapped(ptx, to, value);
}

static const char *bool_op(Ptx *ptx, Op op, const char *const *x) {
  if (op == OP_NEG) return DEFINE(ptx, DT_BOOL, "not.pred $0", x[0]);
  if (op == OP_CMPLT) return DEFINE(ptx, DT_BOOL, "and.pred $0, $1", bool_op(ptx, OP_NEG, x), x[1]);
  const char *verb = op == OP_MUL || op == OP_AND     ? "and"
                     : op == OP_XOR || op == OP_CMPNE ? "xor"
                                                      : "or";
  return DEFINE(ptx, DT_BOOL, "$0.pred $1, $2", verb, x[0], x[1]);
}

// The count has 32 bits whatever is counted.
static const char *counted_bits(Ptx *ptx, Op op, DType t, const char *value) {
  const char *bits = ptx_bits(t);
  value = wrapped(ptx, dtype_integer(t, dtype_bytes(t), false), value);
  if (op == OP_CTZ) value = DEFINE(ptx, t, "brev.$0 $1", bits, value);
  value = DEFINE(ptx, DT_UINT32, "$0.$1 $2", op == OP_POPCOUNT ? "popc" : "clz", bits, value);
  if (dtype_bytes(t) < 4 && op == OP_CLZ)
    value = DEFINE(ptx, DT_UINT32, "sub.u32 $0, $1", value, c_number(32 - dtype_bits(t)));
  if (dtype_bytes(t) < 4 && op == OP_CTZ)
    value = DEFINE(ptx, DT_UINT32, "min.u32 $0, $1", value, c_number(dtype_bits(t)));
  return ptx_convert_integer(ptx, t, DT_UINT32, value);
}

static const char *integer_op(Ptx *ptx, const UOp *node, DType t, const char *const *operands) {
  Op op = node->op;
  if (!integer_forms[op]) return counted_bits(ptx, op, t, operands[0]);
  const UOp *right = node->src[node->source_count - 1];
  const char *x[5] = {operands[0], operands[1], operands[2], ptx_type(t), ptx_bits(t)};
  // A count is read as unsigned, and one above the width is taken as the width.
  if ((op == OP_SHL || op == OP_SHR) && dtype_bytes(right->dtype) == 8)
    x[1] = DEFINE(ptx, DT_UINT32, "cvt.u32.u64 $0", DEFINE(ptx, DT_UINT64, "min.u64 $0, 64", x[1]));
  const char *result = ptx_define(ptx, dtype_scalar(node->dtype), integer_forms[op], x);
  if (op_is_comparison(op)) return result;
  if ((op == OP_IDIV || op == OP_MOD) && uop_min(right) <= 0) {
    if (dtype_is_signed(t))
      result = chosen(ptx, t, compared(ptx, "eq", t, x[1], "-1"),
                      op == OP_MOD ? "0" : ptx_define(ptx, t, integer_forms[OP_NEG], x), result);
    result = chosen(ptx, t, compared(ptx, "eq", t, x[1], "0"), "0", result);
  }
  return wrapped(ptx, t, result);
}

// Long division in base 2, in which every step is exact.
static const char *remainder_of(Ptx *ptx, DType t, const char *const *x) {
  const char *type = ptx_type(t), *rest = DEFINE(ptx, t, "abs.$0 $1", type, x[0]),
             *divisor = DEFINE(ptx, t, "abs.$0 $1", type, x[1]),
             *step = DEFINE(ptx, t, "mov.$0 $1", type, divisor), *grow = ptx_label(ptx),
             *shrink = ptx_label(ptx), *done = ptx_label(ptx);
  EMIT(ptx, "@$0 mov.$1 $2, $3;",
       bool_op(ptx, OP_OR,
               STRINGS(compared(ptx, "eq", t, rest, real(t, INFINITY)),
                       compared(ptx, "equ", t, divisor, real(t, 0)))),
       type, rest, real(t, NAN));
  EMIT(ptx, "$0:", grow);
  const char *twice = DEFINE(ptx, t, "add.rn.$0 $1, $1", type, step);
  EMIT(ptx, "@$0 bra $1;", compared(ptx, "gtu", t, twice, rest), shrink);
  EMIT(ptx, "mov.$0 $1, $2;\n  bra $3;\n  $4:", type, step, twice, grow, shrink);
  EMIT(ptx, "@$0 bra $1;", compared(ptx, "ltu", t, rest, divisor), done);
  EMIT(ptx, "@$0 sub.rn.$1 $2, $2, $3;", compared(ptx, "ge", t, rest, step), type, rest, step);
  EMIT(ptx, "mul.rn.$0 $1, $1, $2;\n  bra $3;\n  $4:", type, step, real(t, 0.5), shrink, done);
  return DEFINE(ptx, t, "copysign.$0 $1, $2", type, x[0], rest);
}

static const char *widened(Ptx *ptx, DType t, const char *value) {
  if (t == DT_FLOAT16) return DEFINE(ptx, DT_FLOAT32, "cvt.f32.f16 $0", value);
  if (t != DT_BFLOAT16) return value;
  return DEFINE(ptx, DT_FLOAT32, "shl.b32 $0, 16", DEFINE(ptx, DT_UINT32, "cvt.u32.u16 $0", value));
}

static const char *narrowed(Ptx *ptx, DType t, const char *value) {
  if (t == DT_FLOAT16) return DEFINE(ptx, t, "cvt.rn.f16.f32 $0", value);
  if (t != DT_BFLOAT16) return value;
  const char *bits = DEFINE(ptx, DT_UINT32, "bfe.u32 $0, 16, 1", value);
  EMIT(ptx, "add.u32 $0, $0, $1;\n  add.u32 $0, $0, 0x7FFF;\n  shr.u32 $0, $0, 16;", bits, value);
  return DEFINE(
      ptx, t, "cvt.u16.u32 $0",
      chosen(ptx, DT_UINT32, compared(ptx, "nan", DT_FLOAT32, value, value), "0x7FC0", bits));
}

static const char *real_op(Ptx *ptx, const UOp *node, DType from, const char *const *operands) {
  DType t = computed_in(from), to = dtype_scalar(node->dtype);
  const char *x[4] = {[3] = ptx_type(t)};
  for (uint32_t i = 0; i < node->source_count; i++) x[i] = widened(ptx, from, operands[i]);
  const char *result = node->op == OP_MOD
                           ? remainder_of(ptx, t, x)
                           : ptx_define(ptx, computed_in(to), real_forms[node->op], x);
  if (node->op == OP_MAX)
    result = chosen(ptx, t, compared(ptx, "nan", t, x[0], x[1]), real(t, NAN), result);
  return narrowed(ptx, to, result);
}

static const char *saturated(Ptx *ptx, DType to, DType from, const char *value) {
  const char *result = DEFINE(ptx, to, "cvt.rzi.$0.$1 $2", ptx_type(to), ptx_type(from), value);
  if (dtype_bytes(to) < 4)
    EMIT(ptx, "max.$0 $1, $1, $2;\n  min.$0 $1, $1, $3;", ptx_type(to), result,
         c_number(dtype_min(to)), c_number(dtype_max(to)));
  return chosen(ptx, to, compared(ptx, "nan", from, value, value), "0", result);
}

// Rounding twice is the same as rounding once if the first is to an odd last bit.
static const char *rounded_to_odd(Ptx *ptx, DType from, const char *value) {
  const char *near = DEFINE(ptx, DT_FLOAT32, "cvt.rz.f32.$0 $1", ptx_type(from), value),
             *back = DEFINE(ptx, from, dtype_is_float(from) ? "cvt.$0.f32 $1" : "cvt.rzi.$0.f32 $1",
                            ptx_type(from), near);
  EMIT(ptx, "@$0 or.b32 $1, $1, 1;", compared(ptx, "ne", from, back, value), near);
  return near;
}

static const char *cast(Ptx *ptx, DType to, DType from, const char *value) {
  if (from == DT_BOOL)
    return chosen(ptx, to, value, ptx_literal(to, scalar_from_arg(to, arg_int(1))),
                  ptx_literal(to, (Scalar){0}));
  value = widened(ptx, from, value);
  from = computed_in(from);
  if (to == DT_BOOL)
    return compared(ptx, dtype_is_float(from) ? "neu" : "ne", from, value,
                    ptx_literal(from, (Scalar){0}));
  if (dtype_is_int(to))
    return (dtype_is_int(from) ? ptx_convert_integer : saturated)(ptx, to, from, value);
  DType t = computed_in(to);
  if (t != to && from != t && dtype_bytes(from) >= 4)
    return narrowed(ptx, to, rounded_to_odd(ptx, from, value));
  const char *form = from == t            ? "mov.$0 $2"
                     : from == DT_FLOAT32 ? "cvt.$0.$1 $2"
                                          : "cvt.rn.$0.$1 $2";
  return narrowed(ptx, to, DEFINE(ptx, t, form, ptx_type(t), ptx_type(from), value));
}

static const char *bitcast(Ptx *ptx, DType to, DType from, const char *value) {
  bool is_to_short = computed_in(to) != to, is_from_short = computed_in(from) != from;
  const char *form = is_to_short == is_from_short ? "mov.$1 $0"
                     : is_to_short                ? "cvt.u16.u32 $0"
                                                  : "cvt.u32.u16 $0";
  value = DEFINE(ptx, to, form, value, ptx_bits(to));
  return dtype_is_int(to) ? wrapped(ptx, to, value) : value;
}

const char *ptx_compute(Emitter *self, const UOp *node, const char *const *operands) {
  Ptx *ptx = (Ptx *)self;
  DType to = dtype_scalar(node->dtype), from = dtype_scalar(node->src[0]->dtype);
  if (node->op == OP_WHERE) return chosen(ptx, to, operands[0], operands[1], operands[2]);
  if (node->op == OP_CAST) return cast(ptx, to, from, operands[0]);
  if (node->op == OP_BITCAST) return bitcast(ptx, to, from, operands[0]);
  if (from == DT_BOOL) return bool_op(ptx, node->op, operands);
  return (dtype_is_float(from) ? real_op : integer_op)(ptx, node, from, operands);
}
