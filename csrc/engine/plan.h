// A compiled schedule, which can run on any buffers that suit its canonical graph.
#pragma once

#include "engine/jobs.h"
#include "tensor/schedule.h"

// The fields are those of a ScheduleItem.
typedef struct {
  Job job;
  size_t *slots, slot_count;
  ptrdiff_t first_value;
  UOp *value;
  DType dtype;
  int64_t size;
} Step;

typedef struct {
  Resource resource;
  UOp *graph;
  size_t input_count, step_count;
  Step *steps;
  size_t *last_uses;            // for each slot, the last step that reads or writes it
  struct LaunchGraph *launches; // of its last replay, on a GPU that has such graphs
} Plan;

// Cached. Compiling lets other threads run.
Plan *plan_for(const Canonical *canonical, const RunOptions *options);
void forget_plans(void);

static inline size_t plan_slot_count(const Plan *plan) {
  return plan->input_count + plan->step_count;
}
// The slot of each canonical node that gets memory, for map_get_index().
Map plan_slots(const Plan *plan);
