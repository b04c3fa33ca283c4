// The buffers of Tensors, for a plan that was made without their graphs.
#pragma once

#include "engine/values.h"

// A claimed buffer with each tensor's elements in order, or NULL for one that is NULL or has a size
// of 0. Computes or copies those that need it.
Buffer **contiguous_buffers(Tensor *const *tensors, const int64_t *sizes, size_t count);
// Whether this tensor is all that can read the buffer, which the caller has claimed once.
bool is_sole_reader(Tensor *tensor, const Buffer *buffer);
// The buffer that has the tensor's elements in order, if nothing else can read it; otherwise NULL.
Buffer *buffer_to_overwrite(Tensor *tensor, int64_t size);
