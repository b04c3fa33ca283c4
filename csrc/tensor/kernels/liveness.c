#include "tensor/kernels/liveness.h"

typedef struct {
  uint32_t inner_uses;
  bool is_root;
  bool is_needed, is_reachable; // its value, and the node itself, once the graph has been computed
  uint64_t lost_reader;
} Fate;

static Fate *fate_of(const Canonical *canonical, Fate *fates, const UOp *node) {
  return &fates[order_position(&canonical->order, node)];
}

static bool *spared_inputs(const Canonical *canonical, const Fate *fates) {
  Map numbers = {0};
  bool *is_spared = SCRATCH(bool, canonical->inputs.count);
  uint32_t *inner_uses = SCRATCH(uint32_t, canonical->inputs.count);
  for (size_t i = 0; i < canonical->inputs.count; i++)
    map_set_index(&numbers, canonical->inputs.items[i], i);
  for (size_t at = 0; at < canonical->order.count; at++) {
    UOp *node = canonical->order.items[at], *copy = canonical->copies[at];
    if (!copy || copy->op != OP_BUFFER) continue;
    ptrdiff_t input = map_get_index(&numbers, tensor_stored(node));
    inner_uses[input] += node->op == OP_BUFFER ? fates[at].inner_uses : 1;
    // The host may have put an exposed node into a graph that is not yet known to be a tensor's.
    is_spared[input] |= fates[at].is_reachable || node->tensor->is_exposed;
  }
  for (size_t i = 0; i < canonical->inputs.count; i++) {
    const UOp *buffer = canonical->inputs.items[i];
    const Storage *storage = (Storage *)buffer->tensor->storage;
    is_spared[i] |= node_uses(buffer) > inner_uses[i] || !storage || storage_uses(storage) > 1;
  }
  return is_spared;
}

TensorLiveness tensor_liveness(const Canonical *canonical, const Map *kernels) {
  const Order *order = &canonical->order;
  Fate *fates = SCRATCH(Fate, order->count);
  TensorLiveness liveness = {0};
  for (size_t i = 0; i < canonical->roots.count; i++)
    *fate_of(canonical, fates, canonical->roots.items[i]) = (Fate){0, true, true, true, 0};
  for (size_t at = order->count; at-- > 0;) {
    UOp *node = order->items[at];
    Fate fate = fates[at];
    if (node_uses(node) > fate.inner_uses)
      fate.is_needed = fate.is_reachable = fates[at].is_reachable = true;
    if (fate.lost_reader) node->tensor->lost_reader = fate.lost_reader;
    bool is_leaf = tensor_is_leaf(node);
    // A later gradient looks for a maximum among its sources, whose sums it may compute again.
    bool must_recompute = !fate.is_root && node->tensor->has_sums && tensor_is_searched_for(node);
    if (fate.is_needed && !must_recompute && canonical->copies[at] &&
        map_get(kernels, canonical->copies[at])) {
      LIST_PUSH(liveness.kept, node);
      fate.is_needed = false;
      fate.is_reachable = tensor_keeps_sources(node);
      if (!fate.is_reachable) fate.lost_reader = node->object.hash;
    }
    for (uint32_t i = 0; !is_leaf && i < node->source_count; i++) {
      Fate *source = fate_of(canonical, fates, node->src[i]);
      source->inner_uses++;
      source->is_needed |= fate.is_needed;
      source->is_reachable |= fate.is_reachable;
      if (fate.lost_reader && dtype_is_float(node->dtype) && node->op != OP_DETACH)
        source->lost_reader = fate.lost_reader;
    }
  }
  liveness.is_spared = spared_inputs(canonical, fates);
  return liveness;
}
