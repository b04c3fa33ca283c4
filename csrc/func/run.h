// Compiling and running a Func with all that it reads.
#pragma once

#include "engine/jobs.h"
#include "func/source.h"

typedef struct {
  Job job;
  size_t slot;
  DType dtype;
  int64_t size;
} FuncStep;

// The kernels for one set of shapes and schedules, already checked against those.
typedef struct {
  Resource resource;
  FuncStep *steps; // none if the output is empty; otherwise the last computes it
  size_t step_count, slot_count;
  size_t *last_uses; // for each slot, the last step that reads it
  Box *shape;        // of the output
  UOp *values;       // a SINK of each variable, followed by its CONST
} FuncPlan;

// Cached. `shapes` is as for pipeline_set_sizes(), but may have a tensor's tracker for its shape.
// Compiling lets other threads run.
FuncPlan *func_plan_for(Source *func, const Box *const *shapes, Device *device,
                        const RunOptions *options);
void forget_func_plans(void);

// `slots` has the buffer of each input that is not empty, and that of the output.
void func_plan_run(FuncPlan *plan, Buffer **slots, const RunOptions *options);

// The linear program of each kernel, in the order they run, for any sizes. Needs no hardware.
typedef struct {
  const char *name;
  UOpList nodes;
} FuncListing;
FuncListing *func_listings(Source *func, const Target *target, bool optimizes, size_t *count);
