#include "engine/realize.h"

#include "tensor/liveness.h"

UOp *node_of_buffer(Buffer *buffer) {
  UOp *node = buffer_node(buffer->device->name, buffer->size, buffer->dtype);
  node->tensor->storage = retain(buffer);
  return node;
}

void realize(UOp *const *tensors, size_t count, const RunOptions *options) {
  Canonical canonical;
  Plan *plan;
  uint64_t cuts;
  do { // while this thread compiles, another may compute part of the same graph
    cuts = tensor_cut_count;
    canonical = canonical_of(tensors, count);
    if (!canonical.roots.count) return;
    plan = plan_for(&canonical, options);
  } while (cuts != tensor_cut_count);

  Map slot_numbers = plan_slots(plan), values = canonical_values(&canonical);
  TensorLiveness liveness = tensor_liveness(&canonical, &slot_numbers);
  Buffer **slots = SCRATCH(Buffer *, plan_slot_count(plan));
  bool *is_kept = SCRATCH(bool, plan_slot_count(plan));
  size_t *kept_slots = SCRATCH(size_t, liveness.kept.count);
  for (size_t i = 0; i < plan->input_count; i++) {
    slots[i] = hold(buffer_of(canonical.inputs.items[i]));
    is_kept[i] = liveness.is_spared[i];
  }
  for (size_t i = 0; i < liveness.kept.count; i++) {
    UOp *copy = canonical_copy(&canonical, hold(liveness.kept.items[i]));
    kept_slots[i] = (size_t)map_get_index(&slot_numbers, copy);
    is_kept[kept_slots[i]] = true;
  }
  plan_run(plan, slots, is_kept, &values, options);
  for (size_t i = 0; i < liveness.kept.count; i++)
    tensor_store(liveness.kept.items[i], node_of_buffer(slots[kept_slots[i]]));
}
