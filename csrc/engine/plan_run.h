// One run of a plan.
//
// An update takes over the memory of a value that is not kept and has no later reader. If that is
// an input's, the run cannot be started again, so a caller must save what it can after a failure.
#pragma once

#include "engine/plan.h"

typedef struct {
  Plan *plan;
  Buffer **slots;  // the caller puts in the inputs, and holds each once
  bool *is_kept;   // an output that is not is freed after its last use
  size_t *holders; // for each input: the slot that has taken its memory, or 0
} PlanRun;

// It lasts until the scope ends. The outputs have their buffers, which are not allocated.
PlanRun *plan_run_new(Plan *plan);
bool plan_run_may_take_input(const PlanRun *run);
// Once the scope has ended, even in failure, each output that is allocated and filled is right.
void plan_run(PlanRun *run, const Map *values, const RunOptions *options);
// The same for a plan that will run again and again, which a GPU may be given as a whole.
void plan_replay(PlanRun *run, const Map *values, const RunOptions *options);

// If another thread's run has taken the buffer's memory, lets that go on a while and returns true.
bool yield_to_taker(const Buffer *buffer);
