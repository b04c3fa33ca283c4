// A Func, with all that it reads, as a tensor graph: a CALL for each of its kernels.
#pragma once

#include "codegen/nest/kernel.h"
#include "func/source.h"

// For the default schedule of a pipeline: see defaults.h.
typedef struct {
  const Target *target;
  int style;
  // Unless NULL, the graph suits other values of the sizes' variables, and this gets their
  // condition.
  UOp **condition;
} FuncEffort;

// `shapes` is as for pipeline_set_sizes(), but may have a tensor's tracker for its shape. Gives
// each member that is an input a tensor over a new BUFFER in `inputs`, unless nothing reads it.
UOp *func_graph(Source *func, const Box *const *shapes, Arg device, FuncEffort effort,
                UOp **inputs);
// The same over the given tensors, one for each member that is an input, and with their gradients.
UOp *func_with_gradients(Source *func, const Box *const *shapes, Arg device, FuncEffort effort,
                         UOp *const *inputs);

// The linear program of each kernel, in the order they run, for any sizes. Needs no hardware.
typedef struct {
  const char *name;
  UOpList nodes;
} FuncListing;
FuncListing *func_listings(Source *func, const Target *target, bool optimizes, size_t *count);
