#include "codegen/nest/atomics.h"

#include "codegen/lower/linearize.h"
#include "codegen/nest/loopify.h"
#include "ir/alu.h"
#include "ir/build.h"
#include "rewrite/simplify.h"

// What a scatter would store in an element that holds the op's identity is its value alone.
static UOp *made_atomic(UOp *original, UOp *copy, void *context) {
  const UOp *store = context;
  Arg op = arg_item(store->src[2]->arg, 0);
  if (original->op == OP_LOAD && copy->src[0]->src[0] == store->src[0])
    return uop_scalar(copy->dtype, alu_identity((Op)op.bits, copy->dtype));
  if (original->op != OP_STORE && original->op != OP_ORDERED) return copy;
  return uop_new(copy->op, copy->dtype, copy->src, copy->source_count,
                 copy->op == OP_STORE ? op : arg_bool(true));
}

UOp *with_atomic_scatter(const UOp *ast, UOp *nest, const Target *target) {
  UOp *store = ast->src[0], *scatter = store->src[store->source_count - 1];
  if (!target->has_atomics || !target->is_gpu || scatter->op != OP_SCATTER) return nest;
  Arg op = arg_item(scatter->arg, 0);
  if (op.kind != ARG_OP || !can_be_atomic((Op)op.bits, scatter->dtype)) return nest;
  Order order = toposort(nest);
  bool may_repeat = false;
  for (size_t at = 0; at < order.count; at++) {
    // The schedules of reductions take a STORE to be safe to make twice.
    if (order.items[at]->op == OP_REDUCE) return nest;
    may_repeat |= order.items[at]->op == OP_ORDERED;
  }
  return may_repeat ? tidy(graph_map(nest, made_atomic, store)) : nest;
}
