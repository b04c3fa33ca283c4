#include "tensor/kernels/overwrite.h"

// The schedule of a kernel with any other loops may take an output up more than once.
static bool has_only_output_loops(UOp *ast, const Order *order) {
  if (ast->op != OP_SINK) return false;
  for (uint32_t i = 0; i < ast->source_count; i++)
    if (ast->src[i]->op != OP_STORE || ast->src[i]->src[1] != ast->src[0]->src[1]) return false;
  for (size_t at = 0; at < order->count; at++) {
    Op op = order->items[at]->op;
    if (op_has_loops(op) || (op == OP_CONTIGUOUS && ast->source_count > 1)) return false;
  }
  return true;
}

// A device that takes its buffers to be distinct orders a load and a store only by their data.
const bool *overwritable_by(size_t output, UOp *ast, size_t parameter_count) {
  bool *is_overwritable = SCRATCH(bool, parameter_count);
  Order order = toposort(ast);
  if (!has_only_output_loops(ast, &order)) return is_overwritable;
  struct {
    bool is_displaced, is_in_output;
  } *all = scratch_zeroed(order.count * sizeof *all);
  for (size_t at = order.count; at-- > 0;) {
    const UOp *node = order.items[at];
    bool keeps_places = node == ast || node->op == OP_STORE || op_is_elementwise(node->op) ||
                        (node->op == OP_LOAD && node->src[1] == ast->src[0]->src[1]);
    all[at].is_in_output |= node->op == OP_STORE && node->src[0]->arg.integer == (int64_t)output;
    for (uint32_t i = 0; i < node->source_count; i++) {
      size_t source = order_position(&order, node->src[i]);
      all[source].is_displaced |= all[at].is_displaced || !keeps_places;
      all[source].is_in_output |= all[at].is_in_output;
    }
    if (node->op == OP_DEFINE_GLOBAL)
      is_overwritable[node->arg.integer] = all[at].is_in_output && !all[at].is_displaced;
  }
  return is_overwritable;
}
