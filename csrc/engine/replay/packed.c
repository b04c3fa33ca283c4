#include "engine/replay/packed.h"

#include "engine/realize.h"
#include "engine/values.h"
#include "ir/graph.h"
#include "tensor/graph/node.h"
#include "tensor/kernels/contraction.h"

enum { MOST_NODES = 256, LEAST_ELEMENTS = 1 << 14 };

static bool is_simple(const UOp *base) {
  return base->op == OP_CAT || base->op == OP_GATHER || base->op == OP_AFTER ||
         (op_is_elementwise(base->op) && !op_is_transcendental(base->op) &&
          base->op != OP_THREEFRY);
}

bool prepare_if_packed(UOp *node) {
  const TensorInfo *info = node->tensor->base->tensor;
  if (node->tensor->is_tracked || info->reads_shared || tensor_size(node) < LEAST_ELEMENTS ||
      tensor_stored(node->tensor->base))
    return false;
  UOpList bases = {0}, leaves = {0};
  Map seen = {0};
  double bytes = 0, packed_bytes = 0;
  LIST_PUSH(bases, node->tensor->base);
  for (size_t at = 0; at < bases.count; at++) {
    UOp *base = bases.items[at];
    if (tensor_is_implicit(base) || map_get(&seen, base)) continue;
    map_set(&seen, base, base);
    if (tensor_stored(base) || base->op == OP_COPY || base->op == OP_CONTIGUOUS ||
        base->op == OP_CHECK) {
      double own = (double)tensor_size(base) * dtype_bytes(base->dtype);
      bytes += own;
      bool is_narrow = dtype_bytes(base->dtype) < dtype_bytes(node->dtype);
      packed_bytes += dtype_is_int(dtype_scalar(base->dtype)) || is_narrow ? own : 0;
      LIST_PUSH(leaves, base);
    } else if (is_simple(base) && seen.count <= MOST_NODES) {
      for (uint32_t i = 0; i < base->source_count; i++)
        LIST_PUSH(bases, base->src[i]->tensor->base);
    } else {
      return false;
    }
  }
  if (is_table(packed_bytes, node) ||
      3 * bytes > 2 * (double)tensor_size(node) * dtype_bytes(node->dtype))
    return false;
  for (size_t i = 0; i < leaves.count; i++) claim_node(leaves.items[i]);
  RunOptions options = current_options();
  realize(leaves.items, leaves.count, &options);
  return true;
}
