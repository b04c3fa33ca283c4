// Bounds inference for sizes that are variables, which exported code does as it runs.
#pragma once

#include "func/pipeline.h"

typedef struct {
  Map values;     // an expression for each variable of the kernels
  Box *shape;     // of the output
  UOp *condition; // that nothing is empty, leaves its input, or outgrows its memory
} SymbolicSizes;

// The pipeline has its schedule and its largest sizes. `shapes` is as it was for those, but
// symbolic.
SymbolicSizes symbolic_sizes(Pipeline *pipeline, const Box *const *shapes);
// Before it is scheduled, so that no such axis is compiled in.
void mark_varying_axes(Pipeline *pipeline, const Box *const *shapes);
