// Computing tensor graphs.
#pragma once

#include "engine/plan.h"

// Computes and stores the base of each tensor, and any result on the way that another tensor
// still needs.
void realize(UOp *const *tensors, size_t count, const RunOptions *options);

// A new BUFFER whose storage is this.
UOp *node_of_buffer(Buffer *buffer);
