// Kernels with a buffer for each parameter, for users to look at or to run one by one.
#pragma once

#include "engine/plan/plan.h"

typedef struct {
  UOp *ast; // as a Job has it
  LIST(Buffer *) buffers;
  UOpList values; // each variable, followed by its CONST
} ListedKernel;

typedef LIST(ListedKernel) Listing;

// Those that compute the tensors, which count as computed once they have run. Makes their checks
// now, since nothing would read them later.
Listing kernels_for(UOpList tensors);
// A plan's, over buffers that are not allocated and with no values.
Listing list_steps(const Plan *plan);
