// One run of a plan. The caller states what it keeps and what it gives up, and the memory plan
// for that statement says where everything lies.
//
// An input that has an heir keeps its buffer, with the updates that were made even if the run
// fails. So a thread that began to read it meanwhile, and had to wait, finds the new value. Any
// other input that a run has overwritten has no memory afterwards.
#pragma once

#include "engine/plan/memory_plan.h"

typedef struct {
  Plan *plan;
  const Map *values; // of its variables
  // The caller puts in the inputs and any FATE_PROVIDED result, and holds them until its scope
  // ends. The run puts in the other results, which that scope holds.
  Buffer **slots;
  Fate *fates;
  // For a plan that will run again and again: a place, NULL at first, for what keeps its arena
  // between runs. The caller releases that. A GPU may be given such a plan as a whole.
  Resource **arena;
  // Either may be NULL. The first is asked just before an input is overwritten, since other threads
  // and signal handlers have run by then. Until the second, no input has changed.
  bool (*is_still_given_up)(void *caller, size_t input);
  void (*checks_have_passed)(void *caller);
  void *caller;
  struct Progress *progress;
} PlanRun;

// Every fate is FATE_USUAL. It lasts until the scope ends.
PlanRun *plan_run_new(Plan *plan, const Map *values);
// Decides where everything lies, which plan_run() would otherwise do. True if an input may be
// overwritten, so that after a failure the run could not simply be started again.
bool plan_run_prepare(PlanRun *run);

// A run that takes no input's memory can be made again, as the body of a loop is.
void plan_run(PlanRun *run, const RunOptions *options);

// What kernels were given for the slot, in a run that has been made.
Buffer *plan_run_operand(const PlanRun *run, size_t slot);

// For a prepared run that has failed in an inner scope: a buffer with the slot's value, or NULL.
// Those that are left, with the inputs that still have memory, are enough to compute the rest.
Buffer *plan_run_salvage(PlanRun *run, size_t slot);
