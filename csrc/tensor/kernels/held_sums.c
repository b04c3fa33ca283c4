#include "tensor/kernels/held_sums.h"

#include "tensor/graph/loop.h"
#include "tensor/kernels/canonical.h"

typedef struct {
  uint32_t inner_uses;
  bool is_root, is_wanted;
  bool is_computed;    // and not only there to direct gradients, as a formula's operands can be
  int64_t largest_sum; // the size of the largest that computing it again would compute again
} Holding;

static Holding *holding_of(const Order *order, Holding *all, const UOp *node) {
  return &all[order_position(order, node)];
}

// NULL if the source has no sum to compute.
static Holding *source_holding(const Order *order, Holding *all, const UOp *source) {
  const UOp *base = source->tensor->base;
  return base->tensor->has_sums && !source->tensor->constant ? holding_of(order, all, base) : NULL;
}

static void find_held(const Order *order, Holding *all) {
  for (size_t at = order->count; at-- > 0;) {
    UOp *node = order->items[at], *base = node->tensor->base;
    if (!base->tensor->has_sums || tensor_is_leaf(node)) continue;
    all[at].is_computed |= all[at].is_root;
    if (node_uses(node) > all[at].inner_uses) holding_of(order, all, base)->is_wanted = true;
    for (uint32_t i = 0; i < node->source_count; i++) {
      if (!node->src[i]->tensor->base->tensor->has_sums) continue;
      Holding *source = holding_of(order, all, node->src[i]);
      source->inner_uses++;
      source->is_computed |= all[at].is_computed && (!i || !op_is_marker(node->op));
    }
  }
}

// Storing what is held keeps the sum fused with it, but a broadcast could be far larger.
static bool is_worth_storing(UOp *node, const Holding *holding) {
  return holding->is_wanted && holding->is_computed && holding->largest_sum &&
         (op_is_stored(node->op) || tensor_size(node) <= holding->largest_sum);
}

static bool is_pending(const UOp *node) { return node->tensor->has_sums && !tensor_is_leaf(node); }

static void add_root(UOpList *roots, UOp *node, Holding *holding) {
  if (!holding->is_root) LIST_PUSH(*roots, node);
  holding->is_root = true;
}

// The other outputs of its loops and routines that are in use, or each would run them again.
static void add_held_outputs(Order *order, UOpList *roots) {
  Map launches = {0};
  for (size_t at = 0; at < order->count; at++) {
    UOp *node = order->items[at];
    if (!tensor_is_open_call(node) || tensor_is_leaf(node) || map_get(&launches, call_launch(node)))
      continue;
    map_set(&launches, call_launch(node), node);
    for (uint32_t i = 0; i < call_output_count(node); i++) {
      UOp *output = call_sibling(node, i);
      if (!output->tensor || !node_uses(output) || tensor_is_leaf(output) ||
          map_get(&order->positions, output))
        continue;
      order_extend(order, output, tensor_is_leaf);
      LIST_PUSH(*roots, output);
    }
  }
}

void add_held_sums(Order *order, UOpList *roots) {
  add_held_outputs(order, roots);
  Holding *all = SCRATCH(Holding, order->count);
  for (size_t i = 0; i < roots->count; i++) holding_of(order, all, roots->items[i])->is_root = true;
  find_held(order, all);
  for (size_t at = 0; at < order->count; at++) {
    UOp *node = order->items[at];
    if (!is_pending(node)) continue;
    all[at].largest_sum = tensor_is_order_dependent(node) ? tensor_size(node) : 0;
    for (uint32_t i = 0; i < node->source_count; i++) {
      const Holding *source = source_holding(order, all, node->src[i]);
      if (source && !source->is_root)
        all[at].largest_sum = MAX(all[at].largest_sum, source->largest_sum);
    }
    if (is_worth_storing(node, &all[at])) add_root(roots, node, &all[at]);
  }
  for (size_t at = order->count; at-- > 0;) {
    UOp *node = order->items[at];
    if (!is_pending(node)) continue;
    if (is_worth_storing(node, &all[at])) add_root(roots, node, &all[at]);
    if (all[at].is_root ? !tensor_is_searched_for(node) : !all[at].is_wanted) continue;
    for (uint32_t i = 0; i < node->source_count; i++) {
      Holding *source = source_holding(order, all, node->src[i]);
      if (source) source->is_wanted = true;
    }
  }
}
