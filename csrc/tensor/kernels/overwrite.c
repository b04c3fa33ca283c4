#include "tensor/kernels/overwrite.h"

// The schedule of a kernel with any other loops may take an output up more than once.
static bool has_only_output_loops(UOp *ast, const Order *order) {
  if (ast->op != OP_SINK || ast->source_count != 1 || ast->src[0]->op != OP_STORE) return false;
  for (size_t at = 0; at < order->count; at++) {
    const UOp *node = order->items[at];
    if (node->op == OP_REDUCE_AXIS || node->op == OP_SCAN || node->op == OP_SCATTER ||
        (node->op == OP_STORE && node != ast->src[0]))
      return false;
  }
  return true;
}

const bool *overwritable_parameters(UOp *ast, size_t parameter_count) {
  bool *is_overwritable = SCRATCH(bool, parameter_count);
  Order order = toposort(ast);
  if (!has_only_output_loops(ast, &order)) return is_overwritable;
  const UOp *store = ast->src[0];
  bool *is_displaced = SCRATCH(bool, order.count);
  for (size_t at = order.count; at-- > 0;) {
    const UOp *node = order.items[at];
    bool keeps_places = node == ast || node == store || op_is_elementwise(node->op) ||
                        (node->op == OP_LOAD && node->src[1] == store->src[1]);
    for (uint32_t i = 0; (is_displaced[at] || !keeps_places) && i < node->source_count; i++)
      is_displaced[order_position(&order, node->src[i])] = true;
    if (node->op == OP_DEFINE_GLOBAL) is_overwritable[node->arg.integer] = !is_displaced[at];
  }
  return is_overwritable;
}
