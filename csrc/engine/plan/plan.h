// A compiled schedule, which can run on any buffers that suit its canonical graph.
#pragma once

#include "engine/plan/jobs.h"
#include "tensor/kernels/schedule.h"

// A value that is in memory: first the graph's inputs, then the outputs of each step.
typedef struct {
  Device *device;
  DType dtype;
  int64_t size;          // at the most
  UOp *count;            // of its elements, if that depends on variables; otherwise NULL
  UOp *value;            // the canonical node; NULL for an input or a partial result
  ptrdiff_t first_value; // the slot whose contents it must start with, or -1
  size_t step, last_use; // the step that writes it, and the last that needs it
} PlanSlot;

typedef struct {
  Job job;
  size_t *slots, slot_count; // for each parameter
  size_t first_output;       // it writes the slots from this one up to slots[0]
  Box *values;               // as a ScheduleItem has them; the plan's graph owns them
  // On a GPU that has such graphs: the last replay of the steps from this one to the next check.
  struct LaunchGraph *launches;
} Step;

typedef struct {
  Resource resource;
  UOp *graph;
  size_t input_count, slot_count, step_count;
  size_t node_count;          // about how many it keeps alive
  size_t steps_until_checked; // those up to and including the last check
  bool can_be_refused;        // by a check, or because a hand-built kernel would leave its memory
  bool needs_host;            // between its launches, as a loop or a routine does
  PlanSlot *slots;
  Step *steps;
  struct MemoryPlan *memory_plans[2]; // most recently used first
} Plan;

// Cached. Compiling lets other threads run.
Plan *plan_for(const Canonical *canonical, const RunOptions *options);
// The same in its parts. The first gives NULL if the graph has no plan yet.
Plan *cached_plan(UOp *graph, const RunOptions *options);
PlanSlot *input_slots(const Canonical *canonical);
Plan *plan_of_graph(UOp *graph, const PlanSlot *inputs, size_t input_count,
                    const RunOptions *options);
// For a profile: gives each step the origin of the canonical node that has its slot in `slots`.
void plan_note_origins(Plan *plan, const Canonical *canonical, const Map *slots);
void forget_plans(void);

// The slot of each canonical node that gets memory, for map_get_index().
Map plan_slots(const Plan *plan);

// Those of its kernel's variables, given those of the plan's.
static inline Map values_of_step(const Step *step, const Map *values) {
  return step->values ? call_values(step->values, values) : *values;
}

static inline size_t slot_bytes(const PlanSlot *slot) {
  return (size_t)slot->size * dtype_bytes(slot->dtype);
}
static inline bool slot_is_check(const PlanSlot *slot) {
  return slot->value && slot->value->op == OP_CHECK;
}
