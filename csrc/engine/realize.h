// Computing tensor graphs.
#pragma once

#include "engine/plan/family.h"
#include "ir/bounds.h"

// Computes and stores the base of each tensor, and any result on the way that another tensor
// still needs.
void realize(UOp *const *tensors, size_t count, const RunOptions *options);
// The same for what the program has not asked for. It cuts no node, so gradients flow as before.
void realize_keeping_graphs(UOp *const *tensors, size_t count, const RunOptions *options);

// Fails unless every CHECK that the tensor waits for passes. Computes no more than those need.
void make_checks(UOp *tensor, const RunOptions *options);
// Bounds on an integer tensor's elements that cost no more than a check of them. They come from
// the contents of a buffer only if it `may_read`, and otherwise from the graph and the dtype.
Interval known_range(UOp *tensor, bool may_read);

// A new BUFFER whose storage is this. For a tensor of symbolic shape, `size` is the most elements
// that its shape allows, and the storage has as many as the variables' values ask for.
UOp *node_of_buffer(Buffer *buffer, int64_t size);
