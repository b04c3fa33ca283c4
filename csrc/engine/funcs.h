// Applying a Func to tensors. Its graph and that graph's plan are kept, so that a small Func costs
// little more than its launch.
#pragma once

#include "engine/plan.h"
#include "func/source.h"

// For one set of shapes and schedules, and already checked against those.
typedef struct {
  Resource resource;
  UOp *graph;
  UOp **inputs; // for each member: the tensor that stands for it in the graph, or NULL
  size_t member_count;
  Plan *plan;      // NULL until it has been run
  size_t *members; // for each of the plan's inputs
  size_t result_slot;
} FuncGraph;

// Cached. `shapes` is as for func_graph().
FuncGraph *func_graph_for(Source *func, const Box *const *shapes, Device *device, int effort);
void forget_func_graphs(void);

// The lazy result, given a tensor for each member that is an input. No gradient flows through it.
UOp *func_apply(const FuncGraph *func, UOp *const *tensors);
// The same at once, for a result that is not empty and inputs that are in row-major order. It is
// written to `output`, which is none of those, or to a new buffer if that is NULL.
Buffer *func_run(FuncGraph *func, Buffer *const *inputs, Buffer *output, const RunOptions *options);
