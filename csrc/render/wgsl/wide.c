// Integers of 64 bits, which WGSL lacks, as pairs of words with the low one first.
#include "render/wgsl/shader.h"

// None has a loop, which would count towards LOOP_CAP.
static const char arithmetic[] =
    "fn add64(a: b64, b: b64) -> b64 { return a + b + b64(0u, u32(a.x + b.x < a.x)); }\n"
    "fn subtract64(a: b64, b: b64) -> b64 { return a - b - b64(0u, u32(a.x < b.x)); }\n"
    "fn multiply64(a: b64, b: b64) -> b64 {\n"
    "  let p = b64(a.x & 0xffffu, a.x >> 16u);\n"
    "  let q = b64(b.x & 0xffffu, b.x >> 16u);\n"
    "  let first = p.y * q.x + ((p.x * q.x) >> 16u);\n"
    "  let second = p.x * q.y + (first & 0xffffu);\n"
    "  let high = p.y * q.y + (first >> 16u) + (second >> 16u);\n"
    "  return b64(a.x * b.x, high + a.x * b.y + a.y * b.x);\n}\n"
    "fn below64(a: b64, b: b64) -> bool { return select((a.y < b.y), (a.x < b.x), a.y == b.y); }\n"
    "fn sign64(a: b64) -> b64 { return b64(0u - (a.y >> 31u)); }\n"
    "fn signed_below64(a: b64, b: b64) -> bool {\n"
    "  return below64(a ^ b64(0u, 0x80000000u), b ^ b64(0u, 0x80000000u));\n}\n"
    "fn with_sign64(a: b64, mask: b64) -> b64 { return subtract64(a ^ mask, mask); }\n"
    "fn magnitude64(a: b64) -> b64 { return with_sign64(a, sign64(a)); }\n"
    "fn left64(a: b64, n: u32) -> b64 {\n"
    "  let near = (a << b64(n & 31u)) | b64(0u, (a.x >> 1u) >> (~n & 31u));\n"
    "  return select(near, b64(0u, select(near.x, 0u, n >= 64u)), n >= 32u);\n}\n"
    "fn right64(a: b64, n: u32) -> b64 {\n"
    "  let near = (a >> b64(n & 31u)) | b64((a.y << 1u) << (~n & 31u), 0u);\n"
    "  return select(near, b64(select(near.y, 0u, n >= 64u), 0u), n >= 32u);\n}\n"
    "fn leading_zeros64(a: b64) -> u32 {\n"
    "  return countLeadingZeros(a.y) + select(0u, countLeadingZeros(a.x), a.y == 0u);\n}\n";

// Knuth's long division, with digits of 16 bits. A guess from the divisor's leading digit, whose
// top bit is set, is at most 2 too large. A divisor of two words is first cut to its leading 32
// bits, which leaves the quotient at most 1 too large.
static const char division[] =
    "fn next_digit(rest: u32, digit: u32, d: u32) -> u32 {\n"
    "  let guess = rest / (d >> 16u);\n"
    "  let have = ((rest - guess * (d >> 16u)) << 16u) | digit;\n"
    "  let need = guess * (d & 0xffffu);\n"
    "  return guess - select(0u, 1u + u32(need - have > d), need > have);\n}\n"
    "fn divide_by_word(a: b64, d: u32) -> u32 {\n"
    "  let shift = countLeadingZeros(d) & 31u;\n"
    "  let n = left64(a, shift);\n"
    "  let high = next_digit(n.y, n.x >> 16u, d << shift);\n"
    "  let rest = ((n.y << 16u) | (n.x >> 16u)) - high * (d << shift);\n"
    "  return (high << 16u) | next_digit(rest, n.x & 0xffffu, d << shift);\n}\n"
    "fn divide64(a: b64, b: b64) -> b64 {\n"
    "  if (a.y | b.y) == 0u { return b64(a.x / b.x, 0u); }\n"
    "  if b.y == 0u { return b64(divide_by_word(b64(a.x, a.y % b.x), b.x), a.y / b.x); }\n"
    "  let shift = countLeadingZeros(b.y);\n"
    "  let guess = divide_by_word(right64(a, 1u), left64(b, shift).y) >> (31u - shift);\n"
    "  let low = b64(max(guess, 1u) - 1u, 0u);\n"
    "  return low + b64(u32(!below64(subtract64(a, multiply64(low, b)), b)), 0u);\n}\n"
    "fn signed_divide64(a: b64, b: b64) -> b64 {\n"
    "  return with_sign64(divide64(magnitude64(a), magnitude64(b)), sign64(a ^ b));\n}\n";

// To and from the bits of a float32. A sticky bit stands for the low word, so it is rounded once.
static const char conversions[] =
    "fn to_float(a: b64) -> u32 {\n"
    "  let shift = leading_zeros64(a);\n"
    "  let top = left64(a, shift);\n"
    "  let near = bitcast<u32>(f32(top.y | u32(top.x != 0u))) + ((32u - shift) << 23u);\n"
    "  return select(near, 0u, shift == 64u) + zero;\n}\n"
    "fn signed_to_float(a: b64) -> u32 { return to_float(magnitude64(a)) | (a.y & 0x80000000u); }\n"
    "fn from_float(x: u32) -> b64 {\n"
    "  let whole = right64(b64(0u, (x << 8u) | 0x80000000u), 190u - ((x >> 23u) & 255u));\n"
    "  return with_sign64(whole, sign64(b64(x)));\n}\n";

// The second is for signed types, where they differ. Those that divide are never given a 0, and a
// shift's count is one word.
static const char *const forms[OP_COUNT][2] = {
    [OP_NEG] = {"subtract64(b64(), $0)"},
    [OP_ADD] = {"add64($0, $1)"},
    [OP_SUB] = {"subtract64($0, $1)"},
    [OP_MUL] = {"multiply64($0, $1)"},
    [OP_MULACC] = {"add64(multiply64($0, $1), $2)"},
    [OP_IDIV] = {"divide64($0, $1)", "signed_divide64($0, $1)"},
    [OP_MOD] = {"subtract64($0, multiply64($1, divide64($0, $1)))",
                "subtract64($0, multiply64($1, signed_divide64($0, $1)))"},
    [OP_MAX] = {"select($0, $1, below64($0, $1))", "select($0, $1, signed_below64($0, $1))"},
    [OP_AND] = {"$0 & $1"},
    [OP_OR] = {"$0 | $1"},
    [OP_XOR] = {"$0 ^ $1"},
    [OP_SHL] = {"left64($0, $1)"},
    [OP_SHR] = {"right64($0, $1)", "right64($0 ^ sign64($0), $1) ^ sign64($0)"},
    [OP_CMPLT] = {"below64($0, $1)", "signed_below64($0, $1)"},
    [OP_CMPNE] = {"any($0 != $1)"},
    [OP_CLZ] = {"b64(leading_zeros64($0), 0u)"},
    [OP_CTZ] = {"b64(countTrailingZeros($0.x) + select(0u, countTrailingZeros($0.y), $0.x == 0u), "
                "0u)"},
    [OP_POPCOUNT] = {"b64(countOneBits($0.x) + countOneBits($0.y), 0u)"},
};

const char *wgsl_wide_form(Shader *shader, Op op, bool is_signed) {
  shader->has_wide = true;
  return forms[op][is_signed && forms[op][1]];
}

const char *wgsl_wide_conversion(Shader *shader, DType to, DType from, const char *value) {
  shader->has_wide = true;
  return LET(shader,
             to != DT_FLOAT32        ? "from_float($0)"
             : dtype_is_signed(from) ? "signed_to_float($0)"
                                     : "to_float($0)",
             value);
}

void wgsl_define_wide(Shader *shader) {
  if (shader->has_wide)
    c_expand(&shader->globals, "$0$1$2", STRINGS(arithmetic, division, conversions));
}
