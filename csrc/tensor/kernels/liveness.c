#include "tensor/kernels/liveness.h"

#include "tensor/graph/lazy.h"

typedef struct {
  uint32_t inner_uses;
  bool is_root;
  bool is_needed, is_reachable; // its value, and the node itself, once the graph has been computed
  uint64_t lost_reader;
} Demand;

static Demand *demand_of(const Canonical *canonical, Demand *demands, const UOp *node) {
  return &demands[order_position(&canonical->order, node)];
}

static bool *spared_inputs(const Canonical *canonical, const Demand *demands) {
  bool *is_spared = SCRATCH(bool, canonical->inputs.count);
  uint32_t *inner_uses = SCRATCH(uint32_t, canonical->inputs.count);
  for (size_t at = 0; at < canonical->order.count; at++) {
    UOp *node = canonical->order.items[at], *copy = canonical->copies[at];
    if (!copy || copy->op != OP_BUFFER) continue;
    size_t input = placeholder_number(copy);
    inner_uses[input] += node->op == OP_BUFFER ? demands[at].inner_uses : 1;
    // The host may have put an exposed node into a graph that is not yet known to be a tensor's.
    is_spared[input] |= demands[at].is_reachable || node->tensor->is_exposed;
  }
  for (size_t i = 0; i < canonical->inputs.count; i++) {
    const UOp *buffer = canonical->inputs.items[i];
    const Storage *storage = (Storage *)buffer->tensor->storage;
    is_spared[i] |= node_uses(buffer) > inner_uses[i] || !storage || storage_uses(storage) > 1;
  }
  return is_spared;
}

TensorLiveness tensor_liveness(const Canonical *canonical, const Map *kernels, bool keeps_graphs) {
  const Order *order = &canonical->order;
  Demand *demands = SCRATCH(Demand, order->count);
  UOpList kept = {0};
  for (size_t i = 0; i < canonical->roots.count; i++) {
    Demand *root = demand_of(canonical, demands, canonical->roots.items[i]);
    root->is_root = root->is_needed = root->is_reachable = true;
  }
  for (size_t at = order->count; at-- > 0;) {
    UOp *node = order->items[at];
    Demand *demand = &demands[at];
    if (node_uses(node) > demand->inner_uses) demand->is_needed = demand->is_reachable = true;
    if (demand->lost_reader) node->tensor->lost_reader = demand->lost_reader;
    if (demand->lost_reader && node->tensor->constant && !tensor_is_generated(node))
      tensor_note_lost_constant(node, demand->lost_reader);
    bool is_leaf = tensor_is_leaf(node), reaches_sources = demand->is_reachable;
    // A later gradient looks for a maximum among its sources, whose sums it may compute again.
    bool must_recompute =
        !demand->is_root && node->tensor->has_sums && tensor_is_searched_for(node);
    if (demand->is_needed && !must_recompute && canonical->copies[at] &&
        map_get(kernels, canonical->copies[at])) {
      LIST_PUSH(kept, node);
      demand->is_needed = false;
      reaches_sources = keeps_graphs || tensor_keeps_sources(node);
      if (!reaches_sources) demand->lost_reader = node->object.hash;
    }
    for (uint32_t i = 0; !is_leaf && i < node->source_count; i++) {
      Demand *source = demand_of(canonical, demands, node->src[i]);
      source->inner_uses++;
      source->is_needed |= demand->is_needed;
      source->is_reachable |= reaches_sources;
      if (demand->lost_reader && dtype_is_float(node->dtype) && node->op != OP_DETACH)
        source->lost_reader = demand->lost_reader;
    }
  }
  return (TensorLiveness){.kept = kept, .is_spared = spared_inputs(canonical, demands)};
}
