#include "codegen/math/expand.h"

#include "codegen/math/elementary.h"
#include "ir/alu.h"
#include "ir/build.h"

static UOp *word(UOp *pair, bool is_high) {
  return uop_cast(is_high ? uop_by(OP_SHR, pair, 32) : pair, dtype_like(pair->dtype, DT_UINT32));
}

static UOp *threefry(UOp *counter, UOp *key) {
  UOp *keys[3] = {word(key, false), word(key, true)};
  keys[2] = uop_by(OP_XOR, uop_binary(OP_XOR, keys[0], keys[1]), THREEFRY_PARITY);
  UOp *low = uop_add(word(counter, false), keys[0]), *high = uop_add(word(counter, true), keys[1]);
  for (int round = 1; round <= THREEFRY_ROUNDS; round++) {
    int rotation = threefry_rotations[(round - 1) % 8];
    low = uop_add(low, high);
    high = uop_binary(
        OP_XOR,
        uop_binary(OP_OR, uop_by(OP_SHL, high, rotation), uop_by(OP_SHR, high, 32 - rotation)),
        low);
    if (round % 4) continue;
    low = uop_add(low, keys[round / 4 % 3]);
    high = uop_add(high, uop_by(OP_ADD, keys[(round / 4 + 1) % 3], round / 4));
  }
  return uop_binary(OP_OR, uop_by(OP_SHL, uop_cast(high, counter->dtype), 32),
                    uop_cast(low, counter->dtype));
}

#define POLYNOMIALS(name, ...) const Polynomial name[2] = {__VA_ARGS__};
#include "codegen/math/polynomials.def"
#undef POLYNOMIALS

static UOp *in_float32(UOp *node) {
  UOp *sources[2];
  for (uint32_t i = 0; i < node->source_count; i++)
    sources[i] = uop_cast(node->src[i], dtype_like(node->dtype, DT_FLOAT32));
  return uop_cast(uop_alu(node->op, sources, node->source_count), node->dtype);
}

static UOp *byte_at(UOp *word, int shift, bool is_signed) {
  return is_signed ? uop_by(OP_SHR, uop_by(OP_SHL, word, 24 - shift), 24)
                   : uop_by(OP_AND, uop_by(OP_SHR, word, shift), 0xff);
}

static UOp *byte_by_byte(UOp *dot) {
  UOp *total = dot->src[2];
  for (int shift = 0; shift < 32; shift += 8)
    total = uop_add(total, uop_mul(byte_at(dot->src[0], shift, dot->op == OP_SDOT),
                                   byte_at(dot->src[1], shift, true)));
  return total;
}

static bool is_wide(const UOp *node) { return dtype_bytes(node->dtype) > 2; }

#define RULES_FILE "codegen/rules/expansions.rules"
#define RULES_TABLE expansion_rules
#include "rewrite/table.h"

#define RULES_FILE "codegen/rules/rounding.rules"
#define RULES_TABLE rounding_rules
#include "rewrite/table.h"

#define RULES_FILE "codegen/rules/dots.rules"
#define RULES_TABLE dot_rules
#include "rewrite/table.h"

Builtin function_expansions = {"function_expansions", .tables = {&expansion_rules}};
Builtin float_expansions = {"float_expansions", .tables = {&expansion_rules, &rounding_rules}};
Builtin expansions = {"expansions", .tables = {&expansion_rules, &rounding_rules, &dot_rules}};

bool is_expanded(Op op, const Builtin *rules) {
  return rules && (op == OP_THREEFRY || op_is_transcendental(op) ||
                   (op_is_rounding(op) && rules != &function_expansions) ||
                   (op_is_dot(op) && rules == &expansions));
}
