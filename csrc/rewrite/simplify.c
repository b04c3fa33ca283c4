#include "rewrite/simplify.h"

#include <math.h>

#include "ir/alu.h"
#include "ir/build.h"
#include "rewrite/algebra.h"

static Wide value(const UOp *constant) { return uop_min(constant); }
static bool is_all_ones(const UOp *constant) {
  return constant->low.u == scalar_wrap(constant->dtype, -1).u;
}
static UOp *folded(Op op, UOp *a, UOp *b) { return uop_fold(uop_binary(op, a, b)); }

static bool has_exact_reciprocal(const UOp *constant) {
  int exponent;
  double real = uop_const_lane(constant, 0).f;
  return fabs(frexp(real, &exponent)) == 0.5 &&
         scalar_round(constant->dtype, 1 / real).f == 1 / real && isfinite(1 / real);
}

static bool is_lossless_cast(const UOp *node, DType to) {
  DType from = node->dtype;
  const ScalarInfo *source = &scalar_infos[dtype_scalar(from)],
                   *target = &scalar_infos[dtype_scalar(to)];
  if (dtype_is_float(from))
    return target->exponent_bits >= source->exponent_bits &&
           target->mantissa_bits >= source->mantissa_bits;
  return dtype_is_exact(to) && dtype_holds(to, uop_min(node), uop_max(node));
}

static bool is_decided(const UOp *node) {
  return node->low.u == node->high.u && node->op != OP_CONST;
}

static UOp *merged_wheres(UOp *root, UOp *gate, UOp *x, UOp *y, UOp *a, UOp *b) {
  if (!(uop_is_const(x) && uop_is_const(a)) && !(uop_is_const(y) && uop_is_const(b))) return NULL;
  return uop_where(gate, uop_binary(root->op, x, a), uop_binary(root->op, y, b));
}

static int lane_of(const UOp *gep, int position) {
  return (int)arg_item(gep->arg, position).integer;
}

static bool is_whole_vector(const UOp *gep) {
  for (int i = 0; i < dtype_lanes(gep->dtype); i++)
    if (lane_of(gep, i) != i) return false;
  return gep->dtype == gep->src[0]->dtype;
}

static UOp *chosen_lanes(UOp *gep, UOp *vector) {
  int count = dtype_lanes(gep->dtype);
  UOp **lanes = SCRATCH(UOp *, count);
  for (int i = 0; i < count; i++) lanes[i] = uop_lane(vector, lane_of(gep, i));
  return count == 1 ? lanes[0] : uop_new(OP_VECTORIZE, gep->dtype, lanes, count, NO_ARG);
}

static UOp *composed_gep(UOp *outer, UOp *inner) {
  int count = dtype_lanes(outer->dtype);
  Arg *lanes = SCRATCH(Arg, count);
  for (int i = 0; i < count; i++) lanes[i] = arg_item(inner->arg, lane_of(outer, i));
  return uop_new(OP_GEP, outer->dtype, inner->src, 1, arg_tuple(lanes, count));
}

static UOp *gathered_constants(UOp *vector) {
  Scalar *lanes = SCRATCH(Scalar, vector->source_count);
  for (uint32_t i = 0; i < vector->source_count; i++) {
    if (vector->src[i]->op != OP_CONST) return NULL;
    lanes[i] = uop_const_lane(vector->src[i], 0);
  }
  return uop_lanes(vector->dtype, lanes);
}

static UOp *gathered_geps(UOp *vector, UOp *source) {
  Arg *lanes = SCRATCH(Arg, vector->source_count);
  for (uint32_t i = 0; i < vector->source_count; i++) {
    if (vector->src[i]->op != OP_GEP || vector->src[i]->src[0] != source) return NULL;
    lanes[i] = arg_item(vector->src[i]->arg, 0);
  }
  return uop_new(OP_GEP, vector->dtype, &source, 1, arg_tuple(lanes, vector->source_count));
}

static UOp *without_nothings(UOp *group) {
  UOpList kept = {0};
  for (uint32_t i = 0; i < group->source_count; i++) {
    UOp *source = group->src[i];
    if (source->op != OP_SINK || source->source_count) LIST_PUSH(kept, source);
  }
  return kept.count == group->source_count
             ? NULL
             : uop_new(group->op, DT_VOID, kept.items, kept.count, group->arg);
}

static UOp *nothing(void) { return uop_sink(NULL, 0); }
static bool is_nothing(const UOp *node) { return node->op == OP_SINK && !node->source_count; }

#define RULES_FILE "rewrite/rules/identities.rules"
#define RULES_TABLE identity_rules
#include "rewrite/table.h"

#define RULES_FILE "rewrite/rules/algebra.rules"
#define RULES_TABLE algebra_rules
#include "rewrite/table.h"

#define RULES_FILE "rewrite/rules/kernel.rules"
#define RULES_TABLE kernel_rules
#include "rewrite/table.h"

Builtin symbolic_simple = {"symbolic_simple", .tables = {&identity_rules}};
Builtin symbolic = {"symbolic", .tables = {&identity_rules, &algebra_rules}};
Builtin sym = {"sym", .tables = {&identity_rules, &algebra_rules, &kernel_rules}};

bool resolve(UOp *condition, bool otherwise) {
  if (uop_min(condition) != uop_max(condition)) condition = simplify(condition);
  return uop_min(condition) == uop_max(condition) ? uop_min(condition) != 0 : otherwise;
}
