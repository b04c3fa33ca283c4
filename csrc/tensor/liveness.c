#include "tensor/liveness.h"

typedef struct {
  uint32_t inner_references;
  bool is_root, is_kept;
  bool is_needed, is_reachable; // its value, and the node itself, once the graph has been computed
  uint64_t lost_reader;
} Fate;

static Fate *fate_of(const Canonical *canonical, Fate *fates, const UOp *node) {
  return &fates[order_position(&canonical->order, node)];
}

static bool *spared_inputs(const Canonical *canonical, const Fate *fates) {
  Map numbers = {0};
  bool *is_spared = SCRATCH(bool, canonical->inputs.count);
  uint32_t *references = SCRATCH(uint32_t, canonical->inputs.count);
  for (size_t i = 0; i < canonical->inputs.count; i++)
    map_set_index(&numbers, canonical->inputs.items[i], i);
  for (size_t at = 0; at < canonical->order.count; at++) {
    UOp *node = canonical->order.items[at], *copy = canonical->copies[at];
    if (!copy || copy->op != OP_BUFFER) continue;
    ptrdiff_t input = map_get_index(&numbers, tensor_stored(node));
    references[input] += node->op == OP_BUFFER ? fates[at].inner_references : 1;
    is_spared[input] |= fates[at].is_reachable;
  }
  for (size_t i = 0; i < canonical->inputs.count; i++) {
    const UOp *buffer = canonical->inputs.items[i];
    is_spared[i] |= buffer->object.references > references[i] || !buffer->tensor->storage ||
                    buffer->tensor->storage->object.references > 1;
  }
  return is_spared;
}

static Fate *find_fates(const Canonical *canonical, const Map *kernels, const Map *shunned) {
  const Order *order = &canonical->order;
  Fate *fates = SCRATCH(Fate, order->count);
  for (size_t i = 0; i < canonical->roots.count; i++)
    *fate_of(canonical, fates, canonical->roots.items[i]) =
        (Fate){.is_root = true, .is_needed = true, .is_reachable = true};
  for (size_t at = order->count; at-- > 0;) {
    UOp *node = order->items[at];
    if (node->object.references > fates[at].inner_references)
      fates[at].is_needed = fates[at].is_reachable = true;
    Fate fate = fates[at];
    if (fate.is_needed && canonical->copies[at] && map_get(kernels, canonical->copies[at]) &&
        !map_get(shunned, node)) {
      fates[at].is_kept = true;
      fate.is_needed = false;
      fate.is_reachable = tensor_keeps_sources(node);
      if (!fate.is_reachable) fate.lost_reader = node->object.hash;
    }
    bool is_leaf = tensor_is_leaf(node);
    for (uint32_t i = 0; !is_leaf && i < node->source_count; i++) {
      Fate *source = fate_of(canonical, fates, node->src[i]);
      source->inner_references++;
      source->is_needed |= fate.is_needed;
      source->is_reachable |= fate.is_reachable;
      if (fate.lost_reader && dtype_is_float(node->dtype) && node->op != OP_DETACH)
        source->lost_reader = fate.lost_reader;
    }
  }
  return fates;
}

// A float sum that is computed again may have other last bits, which a value that was kept from
// the first time would contradict. Returns whether it has found more such values.
static bool shun_contradictions(const Canonical *canonical, const Fate *fates, Map *shunned) {
  const Order *order = &canonical->order;
  size_t known = shunned->count;
  Map fickle = {0};
  for (size_t at = 0; at < order->count; at++) {
    UOp *node = order->items[at];
    if (!node->tensor->has_sums || fates[at].is_root) continue;
    bool is_sum = tensor_is_order_dependent(node);
    bool is_fickle = is_sum && fates[at].is_needed && !fates[at].is_kept;
    for (uint32_t i = 0; !is_sum && fickle.count && i < node->source_count; i++)
      is_fickle |= map_get(&fickle, node->src[i]->tensor->base) != NULL;
    if (is_fickle) map_set(&fickle, node, node);
    // A gradient that is asked for later looks for a maximum among its sources.
    if (fates[at].is_kept && (is_fickle || (node->tensor->is_tracked && tensor_is_maximum(node))))
      map_set(shunned, node, node);
  }
  return shunned->count > known;
}

TensorLiveness tensor_liveness(const Canonical *canonical, const Map *kernels) {
  Map shunned = {0};
  Fate *fates;
  do fates = find_fates(canonical, kernels, &shunned);
  while (shun_contradictions(canonical, fates, &shunned));
  TensorLiveness liveness = {.is_spared = spared_inputs(canonical, fates)};
  for (size_t at = canonical->order.count; at-- > 0;) {
    UOp *node = canonical->order.items[at];
    if (fates[at].lost_reader) node->tensor->lost_reader = fates[at].lost_reader;
    if (fates[at].is_kept) LIST_PUSH(liveness.kept, node);
  }
  return liveness;
}
