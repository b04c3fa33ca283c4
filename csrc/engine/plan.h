// A compiled schedule, which can run on any buffers that suit its canonical graph.
#pragma once

#include "engine/jobs.h"
#include "tensor/schedule.h"

// The first fields are those of a ScheduleItem.
typedef struct {
  Job job;
  size_t *slots, slot_count;
  ptrdiff_t first_value;
  UOp *value;
  DType dtype;
  int64_t size;
  // On a GPU that has such graphs: the last replay of the steps from this one to the next check.
  struct LaunchGraph *launches;
} Step;

static inline bool step_is_check(const Step *step) {
  return step->value && step->value->op == OP_CHECK;
}

typedef struct {
  Resource resource;
  UOp *graph;
  size_t input_count, step_count;
  size_t steps_until_checked; // those up to and including the last check
  Step *steps;
  size_t *last_uses; // for each slot, the last step that reads or writes it
} Plan;

// Cached. Compiling lets other threads run.
Plan *plan_for(const Canonical *canonical, const RunOptions *options);
void forget_plans(void);

static inline size_t plan_slot_count(const Plan *plan) {
  return plan->input_count + plan->step_count;
}
// The slot of each canonical node that gets memory, for map_get_index().
Map plan_slots(const Plan *plan);
