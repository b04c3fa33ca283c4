// Vector ops in the vector extensions that gcc and clang share. What those cannot say is done lane
// by lane. The intrinsics headers are avoided, because reading them takes longer than compiling.
#include "codegen/nest/dots.h"
#include "ir/build.h"
#include "render/c/printer.h"

// $3 is the vector type, $4 its unsigned twin and $5 its mask type.
static const char *const real_forms[OP_COUNT] = {
    [OP_NEG] = "-$0",
    [OP_ADD] = "$0 + $1",
    [OP_SUB] = "$0 - $1",
    [OP_MUL] = "$0 * $1",
    [OP_MULACC] = "$0 * $1 + $2",
    [OP_FDIV] = "$0 / $1",
    [OP_RECIP] = "1 / $0",
    [OP_CMPLT] = "$0 < $1",
    [OP_CMPNE] = "$0 != $1",
    // Equal values are ANDed, which prefers +0, and unordered ones give all ones, which is a NaN.
    [OP_MAX] = "($3)((($5)$0 | ~($0 >= $1)) & (($5)$1 | ~($1 >= $0)))",
};

static const char *const integer_forms[OP_COUNT] = {
    [OP_NEG] = "($3)-($4)$0",
    [OP_ADD] = "($3)(($4)$0 + ($4)$1)",
    [OP_SUB] = "($3)(($4)$0 - ($4)$1)",
    [OP_MUL] = "($3)(($4)$0 * ($4)$1)",
    [OP_MULACC] = "($3)(($4)$0 * ($4)$1 + ($4)$2)",
    [OP_AND] = "$0 & $1",
    [OP_OR] = "$0 | $1",
    [OP_XOR] = "$0 ^ $1",
    [OP_MAX] = "$1 ^ (($0 ^ $1) & ($3)($0 > $1))",
    [OP_CMPLT] = "$0 < $1",
    [OP_CMPNE] = "$0 != $1",
    [OP_SHL] = "($3)(($4)$0 << ($4)$1)",
    [OP_SHR] = "$0 >> $1",
};

static const char *const mask_forms[OP_COUNT] = {
    [OP_NEG] = "~$0",     [OP_ADD] = "$0 | $1",    [OP_MUL] = "$0 & $1",
    [OP_MAX] = "$0 | $1", [OP_AND] = "$0 & $1",    [OP_OR] = "$0 | $1",
    [OP_XOR] = "$0 ^ $1", [OP_CMPLT] = "~$0 & $1", [OP_CMPNE] = "$0 ^ $1",
};

static bool is_short_float(DType t) { return dtype_in(t, SCALARS_SHORT_FLOAT); }
static DType computed_in(DType t) { return is_short_float(t) ? dtype_like(t, DT_FLOAT32) : t; }

static const char *converted(CPrinter *printer, const char *value, DType to) {
  return c_define(printer, to,
                  FORMAT("__builtin_convertvector($0, $1)", value, c_type(printer, to)));
}

// Whether instructions can be named for it: it fills one register or several.
static bool fills_register(const CPrinter *printer, DType t) {
  if (printer->level == CPU_NEON && dtype_bytes(t) == 2)
    return c_vector_bytes(t) >= 8; // once widened
  return printer->level != CPU_BASELINE && c_vector_bytes(t) >= 16;
}

// The part of a vector that is register `piece` of `pieces`, as an lvalue.
static const char *piece_of(CPrinter *printer, DType t, const char *vector, int piece, int pieces) {
  if (pieces == 1) return vector;
  DType part = dtype_vector(t, c_vector_bytes(t) / dtype_bytes(t) / pieces);
  return FORMAT("(($0 *)&$1)[$2]", c_type(printer, part), vector, c_number(piece));
}

// `text` has the result, of type `to`, as %0 and up to three operands of type `from` as %1 on. A
// third operand shares the result's register.
static const char *instruction(CPrinter *printer, DType to, DType from, const char *text,
                               const char *const operands[3]) {
  int bytes = MAX(c_vector_bytes(to), c_vector_bytes(from));
  int pieces = MAX(bytes / cpu_vector_bytes(printer->level), 1);
  const char *result = c_define(printer, to, "{0}"), *kind = printer->level == CPU_NEON ? "w" : "v";
  for (int piece = 0; piece < pieces; piece++) {
    Text inputs = {0};
    for (int i = 0; i < 3 && operands[i]; i++)
      c_expand(&inputs, "$0\"$1\"($2)",
               STRINGS(i ? ", " : "", i == 2 ? "0" : kind,
                       piece_of(printer, from, operands[i], piece, pieces)));
    LINE(printer, "__asm__(\"$0\" : \"=$3\"($1) : $2);", text,
         piece_of(printer, to, result, piece, pieces), text_string(&inputs), kind);
  }
  return result;
}
#define INSTRUCTION(printer, to, from, text, ...)                                                  \
  instruction(printer, to, from, text, (const char *const[3]){__VA_ARGS__})

// $0 is the letter of the precision, and $1 what rounds, up to the number of its mode.
static const char *const real_instructions[OP_COUNT] = {
    [OP_SQRT] = "vsqrtp$0 %1, %0", [OP_MULACC] = "vfmadd231p$0 %2, %1, %0",
    [OP_ROUND] = "$1(8), %1, %0",  [OP_FLOOR] = "$1(9), %1, %0",
    [OP_TRUNC] = "$1(11), %1, %0",
};

// $0 is the arrangement of the lanes.
static const char *const neon_instructions[OP_COUNT] = {
    [OP_SQRT] = "fsqrt %0.$0, %1.$0",   [OP_MULACC] = "fmla %0.$0, %1.$0, %2.$0",
    [OP_ROUND] = "frintn %0.$0, %1.$0", [OP_FLOOR] = "frintm %0.$0, %1.$0",
    [OP_TRUNC] = "frintz %0.$0, %1.$0",
};

static const char *for_precision(const CPrinter *printer, DType t, const char *text) {
  if (printer->level == CPU_NEON) return FORMAT(text, dtype_bytes(t) == 8 ? "2d" : "4s");
  const char *letter = dtype_bytes(t) == 8 ? "d" : "s";
  return FORMAT(
      text, letter,
      format_string("v%sp%s $", printer->level == CPU_AVX512 ? "rndscale" : "round", letter));
}

static bool can_convert(const CPrinter *printer, DType t) {
  return dtype_scalar(t) != DT_FLOAT16 || fills_register(printer, t);
}

static const char *widened(CPrinter *printer, const UOp *node) {
  DType t = node->dtype, wide = computed_in(t);
  if (!is_short_float(t)) return c_name(printer, node);
  if (dtype_scalar(t) == DT_FLOAT16)
    return INSTRUCTION(printer, wide, t,
                       printer->level == CPU_NEON ? "fcvtl %0.4s, %1.4h" : "vcvtph2ps %1, %0",
                       c_name(printer, node));
  return c_define(printer, wide,
                  FORMAT("($0)($1 << 16)", c_type(printer, wide),
                         converted(printer, c_name(printer, node), dtype_like(t, DT_UINT32))));
}

static const char *narrowed(CPrinter *printer, DType t, const char *value) {
  if (!is_short_float(t)) return value;
  if (dtype_scalar(t) == DT_FLOAT16)
    return INSTRUCTION(printer, t, computed_in(t),
                       printer->level == CPU_NEON ? "fcvtn %0.4h, %1.4s" : "vcvtps2ph $0, %1, %0",
                       value);
  DType words = dtype_like(t, DT_UINT32);
  const char *bits = c_define(printer, words, FORMAT("($0)$1", c_type(printer, words), value));
  const char *is_nan =
      c_define(printer, words, FORMAT("($0)($1 != $1)", c_type(printer, words), value));
  return converted(
      printer,
      FORMAT("((($0 + 0x7fffu + ($0 >> 16 & 1)) & ~$1) | (($0 | 0x400000u) & $1)) >> 16", bits,
             is_nan),
      t);
}

const char *c_as_mask(CPrinter *printer, DType compared, const char *comparison) {
  return converted(printer, FORMAT("($0)($1)", c_type(printer, mask_type(compared)), comparison),
                   dtype_like(compared, DT_BOOL));
}

static const char *saturated(CPrinter *printer, DType to, DType from, const char *value) {
  const char *low = c_literal(from, (Scalar){.f = (double)dtype_min(to)}),
             *beyond = c_literal(from, (Scalar){.f = (double)(dtype_max(to) + 1)});
  const char *inside = FORMAT("($0)(($1)$2 & ($2 > $3) & ($2 < $4))", c_type(printer, from),
                              c_type(printer, mask_type(from)), value, low, beyond);
  const char *whole = converted(printer, inside, to);
  const char *below = converted(printer, FORMAT("$0 <= $1", value, low), mask_type(to)),
             *above = converted(printer, FORMAT("$0 >= $1", value, beyond), mask_type(to));
  return c_define(printer, to,
                  FORMAT("$0 | (($1)$2 & ($6)$3) | (($1)$4 & ($6)$5)", whole, c_type(printer, to),
                         below, c_literal(to, scalar_wrap(to, dtype_min(to))), above,
                         c_literal(to, scalar_wrap(to, dtype_max(to))),
                         c_type(printer, dtype_scalar(to))));
}

static const char *cast(CPrinter *printer, DType to, const UOp *source) {
  DType from = computed_in(source->dtype);
  if (is_short_float(to) && dtype_scalar(from) != DT_FLOAT32 && dtype_bytes(from) >= 4)
    return NULL; // would round twice
  const char *value = widened(printer, source);
  if (dtype_is_bool(from)) value = FORMAT("$0 & 1", value);
  if (dtype_is_bool(to))
    return dtype_is_bool(from) ? c_name(printer, source)
                               : c_as_mask(printer, from, FORMAT("$0 != 0", value));
  if (dtype_is_int(to) && dtype_is_float(from)) return saturated(printer, to, from, value);
  return narrowed(printer, to, converted(printer, value, computed_in(to)));
}

// Choosing between the two floats that were compared is one instruction of x86, NaNs and zeros
// included.
static const char *extreme(CPrinter *printer, const UOp *node) {
  DType t = node->dtype;
  UOp *const *src = node->src;
  Extreme which = extreme_chosen_by(node);
  if (which == NO_EXTREME || printer->level == CPU_NEON || !fills_register(printer, t)) return NULL;
  return INSTRUCTION(
      printer, t, t,
      for_precision(printer, t,
                    which == LEAST_OF_TWO ? "vminp$0 %2, %1, %0" : "vmaxp$0 %2, %1, %0"),
      c_name(printer, src[1]), c_name(printer, src[2]));
}

static const char *chosen(CPrinter *printer, const UOp *node) {
  const char *result = extreme(printer, node);
  if (result) return result;
  int bytes = dtype_is_bool(node->dtype) ? printer->mask_bytes : dtype_bytes(node->dtype);
  const char *mask = c_mask(printer, node->src[0], bytes),
             *bits = c_type(printer, dtype_integer(node->dtype, bytes, true));
  return c_define(printer, node->dtype,
                  FORMAT("($0)((($1)$3 & $2) | (($1)$4 & ~$2))", c_type(printer, node->dtype), bits,
                         mask, c_name(printer, node->src[1]), c_name(printer, node->src[2])));
}

static const char *shifted(CPrinter *printer, const UOp *node) {
  DType t = node->dtype, natural = dtype_integer(t, dtype_bytes(t), false);
  const UOp *count = node->src[1];
  const char *x[5] = {c_name(printer, node->src[0]), c_name(printer, count), NULL,
                      c_type(printer, t), c_type(printer, natural)};
  if (count->dtype != t) x[1] = converted(printer, x[1], t);
  if (uop_min(count) >= 0 && uop_max(count) < dtype_bits(t))
    return c_define(printer, t, c_format(integer_forms[node->op], x));
  const char *last = c_number(dtype_bits(t) - 1);
  DType counts = dtype_integer(t, dtype_bytes(count->dtype), false);
  const char *beyond = converted(printer,
                                 FORMAT("($0)(($1)$2 > $3)", c_type(printer, mask_type(counts)),
                                        c_type(printer, counts), c_name(printer, count), last),
                                 t);
  x[1] = FORMAT("(($0 | $1) & $2)", x[1], beyond, last);
  bool keeps_sign = node->op == OP_SHR && dtype_is_signed(t);
  return c_define(
      printer, t,
      FORMAT(keeps_sign ? "$0" : "($0) & ~$1", c_format(integer_forms[node->op], x), beyond));
}

static const char *widened_bytes(CPrinter *printer, const UOp *words, bool is_signed,
                                 bool are_odd) {
  DType halves = dtype_vector(DT_UINT16, c_vector_bytes(words->dtype) / 2);
  return c_define(printer, words->dtype,
                  FORMAT("($0)(($1)(($2)$3 << $4) >> 8)", c_type(printer, words->dtype),
                         c_type(printer, dtype_integer(halves, 2, is_signed)),
                         c_type(printer, halves), c_name(printer, words), are_odd ? "0" : "8"));
}

// NULL if there is none.
static const char *dot_instruction(const CPrinter *printer, const UOp *node) {
  if (printer->features & HAS_DOT && has_signed_bytes(node)) return "sdot %0.4s, %1.16b, %2.16b";
  if (node->op != OP_USDOT) return NULL;
  if (printer->features & HAS_I8MM) return "usdot %0.4s, %1.16b, %2.16b";
  if (!(printer->features & HAS_VNNI)) return NULL;
  return printer->level == CPU_AVX512 ? "vpdpbusd %2, %1, %0" : "%{vex%} vpdpbusd %2, %1, %0";
}

static const char *dot(CPrinter *printer, const UOp *node) {
  DType t = node->dtype;
  UOp *const *src = node->src;
  const char *whole = dot_instruction(printer, node);
  if (whole)
    return INSTRUCTION(printer, t, t, whole, c_name(printer, src[0]), c_name(printer, src[1]),
                       c_name(printer, src[2]));
  const char *by_pairs = printer->level == CPU_NEON
                             ? "mul %0.8h, %1.8h, %2.8h\\n saddlp %0.4s, %0.8h"
                             : "vpmaddwd %2, %1, %0";
  const char *sums[2];
  for (int are_odd = 0; are_odd < 2; are_odd++) {
    const char *a = widened_bytes(printer, src[0], node->op == OP_SDOT, are_odd),
               *b = widened_bytes(printer, src[1], true, are_odd);
    sums[are_odd] = INSTRUCTION(printer, t, t, by_pairs, a, b);
  }
  return c_define(printer, t,
                  FORMAT("($0)(($1)$2 + ($1)($3 + $4))", c_type(printer, t),
                         c_type(printer, dtype_like(t, DT_UINT32)), c_name(printer, src[2]),
                         sums[0], sums[1]));
}

// NULL, having printed nothing, if the op has to go lane by lane.
static const char *whole_vector_op(CPrinter *printer, const UOp *node) {
  DType from = node->src[0]->dtype, t = computed_in(from);
  if (node->op == OP_WHERE) return chosen(printer, node);
  if (node->op == OP_SHL || node->op == OP_SHR) return shifted(printer, node);
  if (op_is_dot(node->op)) return fills_register(printer, t) ? dot(printer, node) : NULL;
  if (node->op == OP_BITCAST)
    return c_define(printer, node->dtype,
                    FORMAT("($0)$1", c_type(printer, node->dtype), c_name(printer, node->src[0])));
  if (!can_convert(printer, from) || !can_convert(printer, node->dtype)) return NULL;
  if (node->op == OP_CAST) return cast(printer, node->dtype, node->src[0]);
  if (dtype_is_float(t) && real_instructions[node->op] && fills_register(printer, t)) {
    const char *const *texts = printer->level == CPU_NEON ? neon_instructions : real_instructions;
    const char *operands[3] = {0}, *text = for_precision(printer, t, texts[node->op]);
    for (uint32_t i = 0; i < node->source_count; i++) operands[i] = widened(printer, node->src[i]);
    return narrowed(printer, from, instruction(printer, t, t, text, operands));
  }
  const char *form = (dtype_is_float(t)  ? real_forms
                      : dtype_is_bool(t) ? mask_forms
                                         : integer_forms)[node->op];
  if (!form || (node->op == OP_MULACC && dtype_is_float(t) && !may_round_twice(node))) return NULL;
  const char *x[6] = {[3] = c_type(printer, t)};
  if (dtype_is_int(t)) x[4] = c_type(printer, dtype_integer(t, dtype_bytes(t), false));
  if (node->op == OP_MAX) x[5] = c_type(printer, mask_type(t));
  for (uint32_t i = 0; i < node->source_count; i++) x[i] = widened(printer, node->src[i]);
  if (op_is_comparison(node->op) && !dtype_is_bool(t))
    return c_as_mask(printer, t, c_format(form, x));
  return narrowed(printer, node->dtype, c_define(printer, t, c_format(form, x)));
}

const char *c_vector_op(CPrinter *printer, const UOp *node) {
  const char *result = whole_vector_op(printer, node), *operands[3] = {0};
  if (result) return result;
  for (uint32_t i = 0; i < node->source_count; i++)
    operands[i] = c_lane(printer, node->src[i], "lane");
  result = c_define(printer, node->dtype, "{0}");
  LINE(printer, "for (int lane = 0; lane < $0; lane++) $1[lane] = $2($3);",
       c_number(dtype_lanes(node->dtype)), result, dtype_is_bool(node->dtype) ? "-" : "",
       c_scalar_op(printer, node, operands));
  return result;
}
