#include "engine/plan/plan.h"

#include <stdlib.h>

#include "engine/plan/cache.h"
#include "engine/plan/join.h"
#include "tensor/graph/loop.h"

static Cache plans;

void forget_plans(void) { cache_clear(&plans); }

static void destroy_plan(Resource *resource) {
  Plan *plan = (Plan *)resource;
  for (size_t at = 0; at < plan->step_count; at++) {
    release(plan->steps[at].job.program);
    release(plan->steps[at].job.ast);
    release(plan->steps[at].job.origin);
    release(plan->steps[at].launches);
    free(plan->steps[at].slots);
  }
  for (size_t i = 0; i < COUNT_OF(plan->memory_plans); i++) release(plan->memory_plans[i]);
  for (size_t slot = 0; slot < plan->slot_count; slot++) release(plan->slots[slot].count);
  release(plan->graph);
  free(plan->steps);
  free(plan->slots);
}

static void add_step(Plan *plan, const ScheduleItem *item, Job job) {
  size_t *slots = heap_copy(item->slots.items, item->slots.count * sizeof(size_t));
  size_t first_output =
      plan->step_count ? plan->steps[plan->step_count - 1].slots[0] + 1 : plan->input_count;
  retain(job.ast);
  retain(job.program);
  plan->steps[plan->step_count++] =
      (Step){job, slots, item->slots.count, first_output, item->values, NULL};
  bool is_loop = job.ast->op == OP_LOOP;
  plan->needs_host |= is_loop || job.ast->op == OP_ROUTINE;
  if (slot_is_check(&plan->slots[slots[0]]) || (is_loop && loop_can_fail(job.ast)))
    plan->steps_until_checked = plan->step_count;
  plan->can_be_refused |= plan->steps_until_checked || kernel_is_hand_built(job.ast);
}

static void need_until(Plan *plan, size_t slot, size_t step) {
  plan->slots[slot].last_use = MAX(plan->slots[slot].last_use, step);
}

// No tensor can stand for a partial result, so what it was made from lasts as long as it does.
// Then a run that fails can always go on from the values that are left.
static void note_last_uses(Plan *plan) {
  for (size_t at = plan->step_count; at-- > 0;) {
    const Step *step = &plan->steps[at];
    size_t until = at;
    for (size_t slot = step->first_output; slot <= step->slots[0]; slot++)
      if (!plan->slots[slot].value) until = MAX(until, plan->slots[slot].last_use);
    for (size_t i = 0; i < step->slot_count; i++) need_until(plan, step->slots[i], until);
    for (size_t slot = step->first_output; slot <= step->slots[0]; slot++)
      if (plan->slots[slot].first_value >= 0)
        need_until(plan, (size_t)plan->slots[slot].first_value, until);
  }
}

PlanSlot *input_slots(const Canonical *canonical) {
  PlanSlot *slots = SCRATCH(PlanSlot, canonical->inputs.count);
  for (size_t i = 0; i < canonical->inputs.count; i++) {
    const UOp *input = canonical->inputs.items[i];
    slots[i] = (PlanSlot){device_named(buffer_node_device(input)), dtype_base(input->dtype),
                          buffer_node_size(input), .first_value = -1};
  }
  return slots;
}

Plan *cached_plan(UOp *graph, const RunOptions *options) {
  return cache_get(&plans, (CacheKey){graph, NULL, options->effort});
}

static UOp *count_of(const ScheduleItem *item) {
  Size count = item->value ? tracker_size(item->value->tensor->tracker) : arg_int(0);
  return size_is_known(count) ? NULL : count.uop;
}

Plan *plan_of_graph(UOp *graph, const PlanSlot *inputs, size_t input_count,
                    const RunOptions *options) {
  Plan *plan = cached_plan(graph, options);
  if (plan) return plan;
  Schedule schedule = schedule_kernels(graph, input_count, options->effort != UNSCHEDULED);
  size_t slot_count = input_count + schedule.count;
  Job *jobs = SCRATCH(Job, schedule.count);
  for (size_t at = 0; at < schedule.count; at++)
    jobs[at] =
        (Job){.ast = schedule.items[at].ast, .device = device_named(schedule.items[at].device)};
  jobs_compile(jobs, schedule.count, options);
  plan = resource_new(sizeof *plan, destroy_plan);
  plan->graph = retain(graph);
  plan->input_count = input_count;
  plan->steps = heap_alloc(schedule.count * sizeof(Step));
  plan->slots = heap_alloc(slot_count * sizeof(PlanSlot));
  plan->slot_count = slot_count;
  if (input_count) memcpy(plan->slots, inputs, input_count * sizeof(PlanSlot));
  plan->node_count = toposort(graph).count;
  for (size_t at = 0; at < schedule.count; at++) {
    const ScheduleItem *item = &schedule.items[at];
    plan->slots[plan->input_count + at] =
        (PlanSlot){jobs[at].device, item->dtype,       item->size,       retain(count_of(item)),
                   item->value,     item->first_value, plan->step_count, 0};
    if (item->ast != side_output_item()) add_step(plan, item, jobs[at]);
    if (jobs[at].is_new) plan->node_count += jobs[at].program->listing->source_count;
  }
  note_last_uses(plan);
  cache_put(&plans, (CacheKey){graph, NULL, options->effort}, plan, plan->node_count);
  return plan;
}

// A copy that the core made for itself has the origin of what it copies.
static Box *origin_of(const UOp *node) {
  while (node->op == OP_CONTIGUOUS && !node->tensor->origin) node = node->src[0]->tensor->base;
  return node->tensor->origin;
}

void plan_note_origins(Plan *plan, const Canonical *canonical, const Map *slots) {
  Box **origins = SCRATCH(Box *, plan->slot_count), *origin = NULL;
  for (size_t at = 0; at < canonical->order.count; at++) {
    ptrdiff_t slot = canonical->copies[at] ? map_get_index(slots, canonical->copies[at]) : -1;
    if (slot >= 0 && !tensor_is_leaf(canonical->order.items[at]))
      origins[slot] = origin_of(canonical->order.items[at]);
  }
  for (size_t at = plan->step_count; at--;) { // a step with no value is the first part of the next
    Step *step = &plan->steps[at];
    if (plan->slots[step->slots[0]].value) origin = origins[step->slots[0]];
    release(step->job.origin);
    step->job.origin = retain(origin);
  }
}

Plan *plan_for(const Canonical *canonical, const RunOptions *options) {
  uint64_t cuts = tensor_cut_count;
  Plan *plan =
      plan_of_graph(canonical->graph, input_slots(canonical), canonical->inputs.count, options);
  if (!options->observe || cuts != tensor_cut_count) return plan;
  Map slots = plan_slots(plan);
  plan_note_origins(plan, canonical, &slots);
  return plan;
}

Map plan_slots(const Plan *plan) {
  Map slots = {0};
  for (size_t slot = plan->input_count; slot < plan->slot_count; slot++)
    if (plan->slots[slot].value) map_set_index(&slots, plan->slots[slot].value, slot);
  return slots;
}
