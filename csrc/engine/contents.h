// Copying elements between the host's memory and tensors on any device, in row-major order.
#pragma once

#include "engine/values.h"

// `bytes` must be exactly what the elements take. Reading computes the tensor.
Tensor *load_tensor(const Device *device, DType dtype, Arg shape, const void *elements,
                    size_t bytes);
void read_tensor(Tensor *tensor, void *elements, size_t bytes);

// A node over new memory, whose contents are undefined.
UOp *tensor_empty(const Device *device, DType dtype, Arg shape);
// The same, where the caller has `fill` write the contents. That is not called if there are none.
UOp *tensor_filled_by(const Device *device, DType dtype, Arg shape,
                      void (*fill)(UOp *node, void *elements, void *data), void *data);
// These give a host buffer that nothing else uses, with the elements of a tensor that has some.
Buffer *host_copy_of(UOp *node);
// For a tensor whose only owner is about to free it, so that its own memory will do.
Buffer *take_contents(Tensor *tensor);
// A size of the node, with the values that its variables are bound to.
int64_t bound_size(UOp *node, Size size);
