#include "func/run.h"

#include <stdlib.h>

#include "engine/cache.h"
#include "func/loops.h"
#include "ir/build.h"

static Cache plans;

void forget_func_plans(void) { cache_clear(&plans); }

static void destroy_plan(Resource *resource) {
  FuncPlan *plan = (FuncPlan *)resource;
  for (size_t at = 0; at < plan->step_count; at++) {
    release(plan->steps[at].job.program);
    release(plan->steps[at].job.ast);
  }
  release(plan->shape);
  release(plan->values);
  free(plan->steps);
  free(plan->last_uses);
}

static Kernel *kernel_of_stage(UOp *stage, const Target *target, bool optimizes) {
  return schedule_stage(stage, target, optimizes).kernel;
}

static void add_value(UOpList *values, UOp *variable, Wide value) {
  if (variable->op != OP_DEFINE_VAR) return;
  LIST_PUSH(*values, variable);
  LIST_PUSH(*values, int_like(variable, value));
}

static UOp *variable_values(const Pipeline *pipeline) {
  UOpList values = {0};
  for (size_t slot = 0; slot < pipeline->count; slot++) {
    const Member *member = &pipeline->members[slot];
    if (member->value && !member_has_kernel(pipeline, slot)) continue;
    for (int axis = 0; axis < member->source->rank; axis++) {
      add_value(&values, member_start(pipeline, slot, axis), member->region[axis].low);
      add_value(&values, member_size(pipeline, slot, axis), interval_length(member->region[axis]));
    }
  }
  return uop_sink(values.items, values.count);
}

static Box *region_shape(const Member *member) {
  Size shape[MAX_RANK];
  for (int axis = 0; axis < member->source->rank; axis++)
    shape[axis] = arg_int(interval_length(member->region[axis]));
  return box_new(ARG_TUPLE, shape, (size_t)member->source->rank);
}

static FuncPlan *new_plan(const Pipeline *pipeline, Device *device, const RunOptions *options) {
  FuncStep *steps = SCRATCH(FuncStep, pipeline->count);
  Job *jobs = SCRATCH(Job, pipeline->count);
  size_t count = 0;
  for (size_t slot = pipeline->count; slot-- > 0;) {
    if (!member_has_kernel(pipeline, slot)) continue;
    const Member *member = &pipeline->members[slot];
    const Box *shape = region_shape(member);
    steps[count] = (FuncStep){
        .slot = slot, member->source->dtype, size_product(shape->items, (int)shape->count).integer};
    jobs[count++] =
        (Job){.ast = stage_of(pipeline, slot), .device = device, .make_kernel = kernel_of_stage};
  }
  jobs_compile(jobs, count, options);
  FuncPlan *plan = resource_new(sizeof *plan, destroy_plan);
  plan->slot_count = pipeline->count;
  plan->shape = retain(region_shape(pipeline->members));
  plan->values = retain(variable_values(pipeline));
  plan->steps = heap_alloc(count * sizeof(FuncStep));
  plan->last_uses = heap_alloc(pipeline->count * sizeof(size_t));
  for (size_t at = 0; at < count; at++) {
    steps[at].job = jobs[at];
    retain(jobs[at].ast);
    const Program *program = retain(jobs[at].program);
    plan->steps[plan->step_count++] = steps[at];
    for (size_t i = 0; i < program->buffer_count; i++)
      plan->last_uses[program->buffers[i].node->arg.integer] = at;
  }
  return plan;
}

static const Box *as_shape(const Box *given) {
  if (!given || given->kind != ARG_TRACKER) return given;
  View view = tracker_view(given);
  Size shape[MAX_RANK];
  for (int axis = 0; axis < view.rank; axis++) shape[axis] = size_as_bound(view.shape[axis]);
  return box_new(ARG_TUPLE, shape, (size_t)view.rank);
}

FuncPlan *func_plan_for(Source *func, const Box *const *shapes, Device *device,
                        const RunOptions *options) {
  Arg *items = scratch((2 * func->member_count + 1) * sizeof(Arg));
  size_t count = 0;
  items[count++] = device->name;
  for (size_t slot = 0; slot < func->member_count; slot++) {
    items[count++] = arg_int(func->members[slot]->version);
    if (shapes[slot]) items[count++] = arg_box((Box *)shapes[slot]);
  }
  CacheKey key = {uop_new(OP_NOOP, DT_VOID, NULL, 0, arg_tuple(items, count)), NULL,
                  options->effort};
  FuncPlan *plan = cache_get(&plans, key);
  if (plan) return plan;
  Pipeline *pipeline = pipeline_new(func);
  const Box **known = SCRATCH(const Box *, func->member_count);
  for (size_t slot = 0; slot < func->member_count; slot++) known[slot] = as_shape(shapes[slot]);
  pipeline_set_sizes(pipeline, known);
  plan = new_plan(pipeline, device, options);
  size_t nodes = count;
  for (size_t at = 0; at < plan->step_count; at++)
    if (plan->steps[at].job.is_new) nodes += plan->steps[at].job.program->listing->source_count;
  cache_put(&plans, key, plan, nodes);
  return plan;
}

void func_plan_run(FuncPlan *plan, Buffer **slots, const RunOptions *options) {
  Map values = {0};
  for (uint32_t i = 0; i < plan->values->source_count; i += 2)
    map_set(&values, plan->values->src[i], plan->values->src[i + 1]);
  bool *is_temporary = SCRATCH(bool, plan->slot_count);
  for (size_t at = 0; at < plan->step_count; at++) {
    FuncStep *step = &plan->steps[at];
    if (at) host.poll();
    if ((is_temporary[step->slot] = step->slot != 0))
      slots[step->slot] = buffer_new(step->job.device, step->size, step->dtype);
    job_run(&step->job,
            (Arguments){.buffers = slots,
                        .buffer_count = plan->slot_count,
                        .values = &values,
                        .is_in_reach = true},
            options);
    for (size_t i = 0; i < step->job.program->buffer_count; i++) {
      int64_t slot = step->job.program->buffers[i].node->arg.integer;
      if (is_temporary[slot] && plan->last_uses[slot] == at) buffer_deallocate(slots[slot]);
    }
  }
}

FuncListing *func_listings(Source *func, const Target *target, bool optimizes, size_t *count) {
  Pipeline *pipeline = pipeline_new(func);
  FuncListing *listings = SCRATCH(FuncListing, pipeline->count);
  *count = 0;
  for (size_t slot = pipeline->count; slot-- > 0;) {
    if (!member_has_kernel(pipeline, slot)) continue;
    const Kernel *kernel = kernel_of_stage(stage_of(pipeline, slot), target, optimizes);
    listings[(*count)++] = (FuncListing){kernel_name(kernel), kernel_linearize(kernel)};
  }
  return listings;
}
