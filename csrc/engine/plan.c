#include "engine/plan.h"

#include <stdlib.h>

#include "engine/banding.h"
#include "engine/cache.h"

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
  release(plan->graph);
  free(plan->steps);
  free(plan->last_uses);
}

static void add_step(Plan *plan, const ScheduleItem *item, Job job) {
  size_t bytes = item->slots.count * sizeof(size_t), at = plan->step_count;
  size_t *slots = memcpy(heap_alloc(bytes), item->slots.items, bytes);
  retain(job.ast);
  retain(job.program);
  plan->steps[plan->step_count++] = (Step){
      job, slots, item->slots.count, item->first_value, item->value, item->dtype, item->size, NULL};
  for (size_t i = 0; i < item->slots.count; i++) plan->last_uses[slots[i]] = at;
  if (item->first_value >= 0) plan->last_uses[item->first_value] = at;
  if (step_is_check(&plan->steps[at])) plan->steps_until_checked = at + 1;
}

static Plan *find_or_compile(const Canonical *canonical, const RunOptions *options) {
  CacheKey key = {canonical->graph, NULL, options->effort};
  Plan *plan = cache_get(&plans, key);
  if (plan) return plan;
  Schedule schedule = schedule_create(canonical->graph, canonical->inputs.count, device_is_gpu);
  if (options->effort != UNSCHEDULED)
    schedule = schedule_with_bands(schedule, canonical->graph, canonical->inputs.count);
  Job *jobs = SCRATCH(Job, schedule.count);
  for (size_t at = 0; at < schedule.count; at++)
    jobs[at] =
        (Job){.ast = schedule.items[at].ast, .device = device_named(schedule.items[at].device)};
  jobs_compile(jobs, schedule.count, options);
  plan = resource_new(sizeof *plan, destroy_plan);
  plan->graph = retain(canonical->graph);
  plan->input_count = canonical->inputs.count;
  plan->steps = heap_alloc(schedule.count * sizeof(Step));
  plan->last_uses = heap_alloc((plan->input_count + schedule.count) * sizeof(size_t));
  size_t nodes = canonical->order.count;
  for (size_t at = 0; at < schedule.count; at++) {
    add_step(plan, &schedule.items[at], jobs[at]);
    if (jobs[at].is_new) nodes += jobs[at].program->listing->source_count;
  }
  cache_put(&plans, key, plan, nodes);
  return plan;
}

// A copy that the core made for itself has the origin of what it copies.
static Box *origin_of(const UOp *node) {
  while (node->op == OP_CONTIGUOUS && !node->tensor->origin) node = node->src[0]->tensor->base;
  return node->tensor->origin;
}

static void note_origins(Plan *plan, const Canonical *canonical) {
  Map origins = {0};
  for (size_t at = 0; at < canonical->order.count; at++)
    if (canonical->copies[at] && !tensor_is_leaf(canonical->order.items[at]))
      map_set(&origins, canonical->copies[at], origin_of(canonical->order.items[at]));
  Box *origin = NULL;
  for (size_t at = plan->step_count; at--;) { // a step with no value is the first part of the next
    Step *step = &plan->steps[at];
    if (step->value) origin = map_get(&origins, step->value);
    release(step->job.origin);
    step->job.origin = retain(origin);
  }
}

Plan *plan_for(const Canonical *canonical, const RunOptions *options) {
  uint64_t cuts = tensor_cut_count;
  Plan *plan = find_or_compile(canonical, options);
  if (options->observe && cuts == tensor_cut_count) note_origins(plan, canonical);
  return plan;
}

Map plan_slots(const Plan *plan) {
  Map slots = {0};
  for (size_t at = 0; at < plan->step_count; at++)
    if (plan->steps[at].value) map_set_index(&slots, plan->steps[at].value, plan->input_count + at);
  return slots;
}
