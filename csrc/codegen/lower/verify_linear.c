#include "codegen/lower/linearize.h"
#include "ir/build.h"
#include "ir/verify.h"

static bool is_plain_access(const UOp *node) {
  if (node->src[0]->op != OP_INDEX) return false;
  if (node->op == OP_LOAD)
    return node->source_count == 1 || (node->source_count == 2 && node->src[1]->op == OP_BARRIER);
  const UOp *gate = index_gate(node->src[0]);
  return (!gate || dtype_lanes(gate->dtype) > 1) &&
         (node->source_count == 2 || node->src[2]->op == OP_IF);
}

void verify_linear_node(const UOp *node) {
  verify_node(node, ERROR_RUNTIME);
  switch (node->op) {
  case OP_LOAD:
  case OP_STORE:
    if (!is_plain_access(node))
      fail(ERROR_RUNTIME, "an Ops.%s still has a VIEW or a gate to be lowered", op_name(node->op));
    if (loads_fragments(node) &&
        (!dtype_in(node->dtype, SCALARS_SHORT_FLOAT) || dtype_lanes(node->dtype) != 8 ||
         node->src[0]->src[0]->op != OP_DEFINE_LOCAL || index_gate(node->src[0]) ||
         dtype_lanes(node->src[0]->src[1]->dtype) > 1))
      fail(ERROR_RUNTIME, "a LOAD of fragments must read 8 neighbours of float16 or bfloat16 from "
                          "local memory, with no gate");
    if (is_atomic(node) && (node->src[0]->src[0]->op != OP_DEFINE_GLOBAL ||
                            !can_be_atomic((Op)node->arg.bits, node->src[1]->dtype)))
      fail(ERROR_RUNTIME, "an atomic STORE must be to global memory, and an ADD of integers of 32 "
                          "or 64 bits, or a MAX of 32 bits");
    return;
  case OP_DEFINE_GLOBAL:
    if (node->arg.kind != ARG_INT || node->arg.integer < 0)
      fail(ERROR_RUNTIME, "the arg of a DEFINE_GLOBAL must be its parameter number");
    return;
  case OP_NOOP:
  case OP_CONST:
  case OP_VCONST:
  case OP_DEFINE_LOCAL:
  case OP_DEFINE_VAR:
  case OP_SPECIAL:
  case OP_RANGE:
  case OP_DEFINE_ACC:
  case OP_ASSIGN:
  case OP_INDEX:
  case OP_IF:
  case OP_BARRIER:
  case OP_ENDIF:
  case OP_ENDRANGE:
  case OP_VECTORIZE:
  case OP_GEP:
  case OP_SHUFFLE:
  case OP_WMMA: return;
  default:
    if (!op_is_elementwise(node->op))
      fail(ERROR_RUNTIME, "Ops.%s cannot be part of a linear program", op_name(node->op));
  }
}

static void verify_tiles(const UOp *node) {
  DType t = node->src[0]->dtype;
  if (!dtype_in(t, SCALARS_SHORT_FLOAT) || dtype_lanes(t) != 8 ||
      node->src[1]->dtype != dtype_vector(t, 4) || node->dtype != dtype_vector(DT_FLOAT32, 4) ||
      !arg_same(node->arg, wmma_shape()))
    fail(ERROR_RUNTIME, "an Ops.WMMA must have arg (16, 8, 16), 8 and 4 lanes of float16 or "
                        "bfloat16, then 4 of float32");
}

typedef struct Block {
  const UOp *opener;
  struct Block *outer;
  bool has_ended;
} Block;

// Sources that only say what must come first, or which loops an accumulator belongs to.
static bool is_only_named(const UOp *node, uint32_t i) {
  return node->op == OP_BARRIER || node->op == OP_NOOP || (node->op == OP_DEFINE_ACC && i > 0);
}

static bool is_inside(const Block *block, const UOp *opener) {
  while (block && block->opener != opener) block = block->outer;
  return block;
}

void verify_linear(UOp *const *nodes, size_t count) {
  Map homes = {0};
  Block top = {0}, *block = &top;
  for (size_t at = 0; at < count; at++) {
    const UOp *node = nodes[at];
    const char *name = op_name(node->written_op);
    verify_linear_node(node);
    if (node->op == OP_WMMA) verify_tiles(node);
    for (uint32_t i = 0; i < node->source_count; i++) {
      const Block *home = map_get(&homes, node->src[i]);
      if (!is_only_named(node, i) && (!home || home->has_ended || node->src[i]->op == OP_NOOP))
        fail(ERROR_RUNTIME, "uop %zu, an Ops.%s, uses an Ops.%s that has no value there", at, name,
             op_name(node->src[i]->written_op));
    }
    if (node->op == OP_STORE && node->source_count > 2 && !is_inside(block, node->src[2]))
      fail(ERROR_RUNTIME, "uop %zu, a STORE, is outside its IF", at);
    if (node->op == OP_ENDRANGE && loop_gate(node) &&
        (nodes[at - 1]->op != OP_ENDIF || nodes[at - 1]->src[0] != loop_branch(node)))
      fail(ERROR_RUNTIME, "uop %zu, an ENDRANGE with a gate, does not follow that gate's IF", at);
    bool may_repeat = node->op == OP_ENDIF || (node->op == OP_IF && node->arg.kind != ARG_UOP);
    if (map_get(&homes, node) && !may_repeat)
      fail(ERROR_RUNTIME, "uop %zu, an Ops.%s, is listed twice", at, name);
    if (node->op == OP_ENDRANGE || node->op == OP_ENDIF) {
      if (block == &top || block->opener != node->src[0])
        fail(ERROR_RUNTIME, "uop %zu, an Ops.%s, does not close the innermost block", at, name);
      block->has_ended = true;
      block = block->outer;
    } else if (node->op == OP_RANGE || node->op == OP_IF) {
      block = memcpy(SCRATCH(Block, 1), &(Block){node, block, false}, sizeof(Block));
    }
    map_set(&homes, node, node->op == OP_ASSIGN ? map_get(&homes, node->src[0]) : block);
  }
  if (block != &top) fail(ERROR_RUNTIME, "an Ops.%s is never closed", op_name(block->opener->op));
}

#define RULES_FILE "codegen/rules/spec.rules"
#define RULES_TABLE spec_rules
#include "rewrite/table.h"

Builtin spec = {"spec", .tables = {&spec_rules}};
