#include "engine/listing.h"

#include "engine/plan/join.h"
#include "engine/replay/replay.h"

static void add_kernel(Listing *listing, UOp *ast, Buffer *const *buffers, const size_t *slots,
                       size_t count, UOpList values) {
  ListedKernel kernel = {.ast = ast, .values = values};
  for (size_t i = 0; i < count; i++) LIST_PUSH(kernel.buffers, buffers[slots[i]]);
  if (ast != side_output_item()) LIST_PUSH(*listing, kernel);
}

Listing list_steps(const Plan *plan) {
  Buffer **buffers = SCRATCH(Buffer *, plan->slot_count);
  for (size_t i = 0; i < plan->slot_count; i++)
    buffers[i] = buffer_new(plan->slots[i].device, plan->slots[i].size, plan->slots[i].dtype);
  Listing listing = {0};
  for (const Step *step = plan->steps; step < plan->steps + plan->step_count; step++)
    add_kernel(&listing, step->job.ast, buffers, step->slots, step->slot_count, (UOpList){0});
  return listing;
}

// A root counts as stored once its buffer has been filled, by this schedule or by an earlier one.
static Buffer *planned_buffer(const Canonical *canonical, const ScheduleItem *item) {
  UOp *result = NULL;
  for (size_t i = 0; i < canonical->roots.count; i++) {
    TensorInfo *root = canonical->roots.items[i]->tensor;
    if (canonical->graph->src[i] != item->value) continue;
    if (!result)
      result = root->result ? root->result : buffer_node(item->device, item->size, item->dtype);
    tensor_set_result(canonical->roots.items[i], result);
  }
  return result ? hold(buffer_of(result))
                : buffer_new(device_named(item->device), item->size, item->dtype);
}

static UOpList values_for(const ScheduleItem *item, const Canonical *canonical, Map values) {
  UOpList variables = item->values ? (UOpList){0} : canonical->variables.replacements, pairs = {0};
  if (item->values) values = call_values(item->values, &values);
  for (uint32_t i = 0; item->values && i < item->values->count; i += 2)
    LIST_PUSH(variables, item->values->items[i].uop);
  for (size_t i = 0; i < variables.count; i++) {
    LIST_PUSH(pairs, variables.items[i]);
    LIST_PUSH(pairs, given_value(variables.items[i], &values));
  }
  return pairs;
}

Listing kernels_for(UOpList tensors) {
  refuse_in_recording("make a schedule");
  for (size_t i = 0; i < tensors.count; i++) {
    tensor_info(tensors.items[i]);
    tensor_expose(tensors.items[i]);
  }
  RunOptions options = current_options();
  for (UOp **root = tensors.items; root < tensors.items + tensors.count; root++) {
    if (!(*root)->tensor->base->tensor->has_checks) continue;
    const Backend *backend = device_named(tensor_device(*root))->backend;
    bool can_run = !backend->why_absent || !backend->why_absent(backend);
    if (can_run) make_checks(*root, &options);
  }
  Listing listing = {0};
  Canonical canonical = canonical_with_held_sums(tensors.items, tensors.count);
  if (!canonical.roots.count) return listing;
  size_t inputs = canonical.inputs.count;
  Schedule schedule = schedule_kernels(canonical.graph, inputs, options.effort != UNSCHEDULED);
  Buffer **buffers = SCRATCH(Buffer *, inputs + schedule.count);
  for (size_t slot = 0; slot < inputs + schedule.count; slot++)
    buffers[slot] = slot < inputs ? hold(buffer_of(canonical.inputs.items[slot]))
                                  : planned_buffer(&canonical, &schedule.items[slot - inputs]);
  Map bound = canonical_values(&canonical);
  for (const ScheduleItem *item = schedule.items; item < schedule.items + schedule.count; item++) {
    UOpList values = values_for(item, &canonical, bound);
    if (item->first_value >= 0)
      add_kernel(&listing, copy_item(), buffers,
                 (size_t[]){item->slots.items[0], (size_t)item->first_value}, 2, values);
    add_kernel(&listing, item->ast, buffers, item->slots.items, item->slots.count, values);
  }
  return listing;
}
