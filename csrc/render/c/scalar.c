// C leaves overflow, large shifts, division by zero and out-of-range casts undefined, so each is
// spelled out here unless bounds show that it cannot happen.
#include "codegen/nest/dots.h"
#include "ir/bounds.h"
#include "ir/build.h"
#include "render/c/printer.h"

#define BYTE_BY_BYTE(first)                                                                        \
  "  return (u32)c + (" first ")a * (i8)b + (" first ")(a >> 8) * (i8)(b >> 8) +\n"                \
  "    (" first ")(a >> 16) * (i8)(b >> 16) + (" first ")(a >> 24) * (i8)(b >> 24);\n"

static const struct {
  const char *name, *definition;
} helpers[HELPER_COUNT] = {
    [HELPER_FROM_HALF] = {"from_half",
                          "$0 f32 from_half(u16 h) {\n"
                          "  u32 bits = (h & 0x7fffu) << 13;\n"
                          "  if (bits < 0x00800000u) bits = as_u32((f32)(h & 0x3ff) * 0x1p-24f);\n"
                          "  else bits += bits >= 0x0f800000u ? 0x70000000u : 0x38000000u;\n"
                          "  return as_f32(bits | (h & 0x8000u) << 16);\n}\n"},
    [HELPER_TO_HALF] =
        {"to_half",
         "$0 u16 to_half(f32 f) {\n"
         "  u32 sign = as_u32(f) >> 16 & 0x8000u, u = as_u32(f) & 0x7fffffffu;\n"
         "  if (u >= 0x47800000u) return sign | (u > 0x7f800000u ? 0x7e00u : 0x7c00u);\n"
         "  if (u >= 0x38800000u) return sign | (u - 0x38000000u + 0xfffu + (u >> 13 & 1)) >> 13;\n"
         "  return sign | (as_u32(as_f32(u) + 0.5f) - 0x3f000000u);\n}\n"},
    [HELPER_FROM_BFLOAT] = {"from_bfloat",
                            "$0 f32 from_bfloat(u16 b) { return as_f32((u32)b << 16); }\n"},
    [HELPER_TO_BFLOAT] =
        {"to_bfloat",
         "$0 u16 to_bfloat(f32 f) {\n"
         "  u32 u = as_u32(f);\n"
         "  return f != f ? u >> 16 | 0x40 : (u + 0x7fffu + (u >> 16 & 1)) >> 16;\n}\n"},
    // Rounding twice is the same as rounding once if the first is to an odd last bit.
    [HELPER_NARROW] = {"narrow_to_odd",
                       "$0 f32 narrow_to_odd(f64 d) {\n"
                       "  f32 f = (f32)d;\n"
                       "  if (f == d || d != d) return f;\n"
                       "  return as_f32((as_u32(f) - (d < 0 ? f < d : f > d)) | 1);\n}\n"},
    [HELPER_STICKY] = {"integer_to_odd",
                       "$0 f32 integer_to_odd(u64 n, int is_negative) {\n"
                       "  if (is_negative) n = -n;\n"
                       "  u64 lost = n >> 24 ? ~(u64)0 >> (leading_zeros(n) + 24) : 0;\n"
                       "  f32 f = (f32)(n & lost ? (n & ~lost) | (lost + 1) : n);\n"
                       "  return is_negative ? -f : f;\n}\n"},
    // A double holds the product. Rounding the sum twice is wrong only at a tie, or if subnormal.
    [HELPER_FUSED_FLOAT] = {"fused_float", "$0 f32 fused_float(f32 a, f32 b, f32 c) {\n"
                                           "  union { f64 f; u64 u; } x = {(f64)a * b + c};\n"
                                           "  int is_tiny = (x.u << 1) - 1 < 897ull << 53;\n"
                                           "  return is_tiny || (x.u & 0x1fffffff) == 0x10000000 ? "
                                           "__builtin_fmaf(a, b, c) : (f32)x.f;\n"
                                           "}\n"},
    // Dekker's product and Knuth's sum leave two errors, whose own sum is rounded to odd (Boldo and
    // Melquiond). Overflow and underflow would make those steps inexact.
    [HELPER_FUSED_DOUBLE] =
        {"fused_double",
         "static inline f64 upper_half(f64 a) { f64 t = a * 134217729; return t - (t - a); }\n"
         "static inline f64 lost(f64 a, f64 b) { f64 s = a + b, t = s - a; return (a - (s - t)) + "
         "(b - t); }\n"
         "static f64 fused_double(f64 a, f64 b, f64 c) {\n"
         "  f64 ah = upper_half(a), al = a - ah, bh = upper_half(b), bl = b - bh, p = a * b;\n"
         "  f64 first = ah * bh - p + ah * bl + al * bh + al * bl, second = lost(p, c);\n"
         "  union { f64 f; u64 u; } x = {first + second}, rest = {lost(first, second)};\n"
         "  if (rest.f != rest.f || (__builtin_fabs(p) < 0x1p-900 && a != 0 && b != 0))\n"
         "    return __builtin_fma(a, b, c);\n"
         "  u64 is_inexact = rest.f != 0;\n"
         "  x.u = (x.u - (is_inexact & (x.u ^ rest.u) >> 63)) | is_inexact;\n"
         "  return x.f == 0 ? p + c : p + c + x.f;\n"
         "}\n"},
    [HELPER_SIGNED_DOT] = {"signed_dot", DOT_HELPER("signed_dot", BYTE_BY_BYTE("i8"))},
    [HELPER_MIXED_DOT] = {"mixed_dot", DOT_HELPER("mixed_dot", BYTE_BY_BYTE("u8"))},
    // Only the dialects that have these define them.
    [HELPER_ADD_HALVES] = {"add_halves", NULL},
    [HELPER_SUBTRACT_HALVES] = {"subtract_halves", NULL},
    [HELPER_MULTIPLY_HALVES] = {"multiply_halves", NULL},
    [HELPER_HALF_TILES] = {"multiply_half_tiles", NULL},
    [HELPER_BFLOAT_TILES] = {"multiply_bfloat_tiles", NULL},
};

void c_define_helpers(const CPrinter *printer, Text *out) {
  for (Helper helper = 0; helper < HELPER_COUNT; helper++) {
    const char *own = printer->dialect->helpers[helper];
    if (printer->uses_helper[helper])
      c_define_once(out, helpers[helper].name,
                    FORMAT(own ? own : helpers[helper].definition, printer->dialect->function));
  }
}

const char *c_call(CPrinter *printer, Helper helper, const char *arguments) {
  printer->uses_helper[helper] = true;
  return FORMAT("$0($1)", helpers[helper].name, arguments);
}

static const char *widened(CPrinter *printer, DType t, const char *value) {
  return dtype_in(t, SCALARS_SHORT_FLOAT)
             ? c_call(printer, t == DT_FLOAT16 ? HELPER_FROM_HALF : HELPER_FROM_BFLOAT, value)
             : value;
}

static const char *narrowed(CPrinter *printer, DType t, const char *value) {
  return dtype_in(t, SCALARS_SHORT_FLOAT)
             ? c_call(printer, t == DT_FLOAT16 ? HELPER_TO_HALF : HELPER_TO_BFLOAT, value)
             : value;
}

static const char *cast(CPrinter *printer, DType to, DType from, const char *value) {
  value = widened(printer, from, value);
  if (to == DT_BOOL) return FORMAT("$0 != 0", value);
  if (dtype_is_int(to) && dtype_is_float(from)) {
    DType t = from == DT_FLOAT64 ? from : DT_FLOAT32;
    const char *low = c_literal(t, (Scalar){.f = (double)dtype_min(to)}),
               *beyond = c_literal(t, (Scalar){.f = (double)(dtype_max(to) + 1)});
    return FORMAT("$0 >= $2 ? $4 : $0 > $1 ? ($5)$0 : $0 != $0 ? 0 : $3", value, low, beyond,
                  c_literal(to, scalar_wrap(to, dtype_min(to))),
                  c_literal(to, scalar_wrap(to, dtype_max(to))), c_type(printer, to));
  }
  if (!dtype_in(to, SCALARS_SHORT_FLOAT)) return FORMAT("($0)$1", c_type(printer, to), value);
  if (from == DT_FLOAT64) value = c_call(printer, HELPER_NARROW, value);
  // An integer that float32 would round is far too large for float16.
  if (to == DT_BFLOAT16 && dtype_is_int(from) && dtype_bytes(from) >= 4)
    value = c_call(printer, HELPER_STICKY,
                   FORMAT(dtype_is_signed(from) ? "$0, $0 < 0" : "$0, 0", value));
  return narrowed(printer, to, value);
}

// The 16-bit floats are held as integers already.
static const char *bitcast(CPrinter *printer, DType to, DType from, const char *value) {
  const char *bits = c_number(dtype_bits(to));
  if (from >= DT_FLOAT32) value = FORMAT("as_u$0($1)", bits, value);
  return FORMAT(to >= DT_FLOAT32 ? "as_f$0((u$0)$1)" : "($2)$1", bits, value, c_type(printer, to));
}

// $3 is the width.
static const char *const real_forms[OP_COUNT] = {
    [OP_MULACC] = "fma_f$3($0, $1, $2)",
    [OP_SQRT] = "sqrt_f$3($0)",
    [OP_MOD] = "mod_f$3($0, $1)",
    [OP_TRUNC] = "trunc_f$3($0)",
    [OP_FLOOR] = "floor_f$3($0)",
    [OP_ROUND] = "round_f$3($0)",
    [OP_RECIP] = "1 / $0",
    [OP_MAX] = "$0 > $1 || $0 != $0 || ($0 == $1 && (i$3)as_u$3($1) < 0) ? $0 : $1",
};

static const char *const plain_forms[OP_COUNT] = {
    [OP_NEG] = "-$0",        [OP_ADD] = "$0 + $1",
    [OP_SUB] = "$0 - $1",    [OP_MUL] = "$0 * $1",
    [OP_FDIV] = "$0 / $1",   [OP_IDIV] = "$0 / $1",
    [OP_MOD] = "$0 % $1",    [OP_MAX] = "$0 > $1 ? $0 : $1",
    [OP_AND] = "$0 & $1",    [OP_OR] = "$0 | $1",
    [OP_XOR] = "$0 ^ $1",    [OP_SHL] = "$0 << $1",
    [OP_SHR] = "$0 >> $1",   [OP_CMPLT] = "$0 < $1",
    [OP_CMPNE] = "$0 != $1", [OP_MULACC] = "$0 * $1 + $2",
};

// $3 is an unsigned type at least as wide as int, $4 the width, and $5 the unsigned type of that
// width.
static const char *const careful_forms[OP_COUNT] = {
    [OP_NEG] = "-($3)$0",
    [OP_ADD] = "($3)$0 + ($3)$1",
    [OP_SUB] = "($3)$0 - ($3)$1",
    [OP_MUL] = "($3)$0 * ($3)$1",
    [OP_MULACC] = "($3)$0 * ($3)$1 + ($3)$2",
    [OP_SHL] = "(u64)$1 < $4 ? ($3)$0 << $1 : 0",
    [OP_SHR] = "(u64)$1 < $4 ? $0 >> $1 : -($0 < 0)",
    [OP_IDIV] = "$1 == 0 ? 0 : $1 < 0 && $1 + 1 == 0 ? -($3)$0 : $0 / $1",
    [OP_MOD] = "$1 == 0 || ($1 < 0 && $1 + 1 == 0) ? 0 : $0 % $1",
    [OP_CLZ] = "$0 ? leading_zeros(($5)$0) - (64 - $4) : $4",
    [OP_CTZ] = "$0 ? trailing_zeros($0) : $4",
    [OP_POPCOUNT] = "count_ones(($5)$0)",
};

static bool is_safe_in_c(const UOp *node) {
  const UOp *right = node->src[node->source_count - 1];
  switch (node->op) {
  case OP_IDIV:
  case OP_MOD: return uop_min(right) > 0;
  case OP_SHR: return uop_min(right) >= 0 && uop_max(right) < dtype_bits(node->dtype);
  case OP_SHL: return uop_min(node->src[0]) >= 0 && bounds_prove_no_wrap(node);
  default: return plain_forms[node->op] && bounds_prove_no_wrap(node);
  }
}

static const char *exact_op(CPrinter *printer, const UOp *node, DType t, const char *const *x) {
  if (t == DT_BOOL && node->op == OP_NEG) return FORMAT("!$0", x[0]);
  if (t == DT_BOOL) return c_format(plain_forms[node->op == OP_ADD ? OP_OR : node->op], x);
  if (!careful_forms[node->op] || is_safe_in_c(node)) return c_format(plain_forms[node->op], x);
  return FORMAT(careful_forms[node->op], x[0], x[1], x[2], dtype_bytes(t) == 8 ? "u64" : "u32",
                c_number(dtype_bits(t)), c_type(printer, dtype_integer(t, dtype_bytes(t), false)));
}

// The C library's fma takes a hundred nanoseconds on a processor without the instruction.
static bool lacks_fma(const CPrinter *printer) {
  return printer->dialect == &c_dialect && !cpu_has_fma(printer->level);
}

const char *c_scalar_op(CPrinter *printer, const UOp *node, const char *const *operands) {
  DType to = dtype_scalar(node->dtype), from = dtype_scalar(node->src[0]->dtype);
  require_expanded(node, &function_expansions);
  if (op_is_dot(node->op))
    return c_call(printer, has_signed_bytes(node) ? HELPER_SIGNED_DOT : HELPER_MIXED_DOT,
                  c_format("$0, $1, $2", operands));
  if (node->op == OP_WHERE) return c_format("$0 ? $1 : $2", operands);
  if (node->op == OP_CAST) return cast(printer, to, from, operands[0]);
  if (node->op == OP_BITCAST) return bitcast(printer, to, from, operands[0]);
  if (!dtype_is_float(from)) return exact_op(printer, node, from, operands);
  const char *x[4] = {[3] = from == DT_FLOAT64 ? "64" : "32"};
  for (uint32_t i = 0; i < node->source_count; i++) x[i] = widened(printer, from, operands[i]);
  if (may_round_twice(node) && lacks_fma(printer))
    return narrowed(printer, to, c_format(plain_forms[OP_MULACC], x));
  if (node->op == OP_MULACC && lacks_fma(printer))
    return narrowed(printer, to,
                    c_call(printer, from == DT_FLOAT64 ? HELPER_FUSED_DOUBLE : HELPER_FUSED_FLOAT,
                           c_format("$0, $1, $2", x)));
  return narrowed(printer, to,
                  c_format(real_forms[node->op] ? real_forms[node->op] : plain_forms[node->op], x));
}
