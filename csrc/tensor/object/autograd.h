// Which Tensors get gradients, and handing those out.
#pragma once

#include "tensor/object/object.h"

// A tensor that requires gradients is a leaf: backward() adds to its grad.
void set_grad_request(Tensor *tensor, GradRequest request);
// What was requested, but GRAD_REQUIRED also of whatever is computed from a leaf.
GradRequest grad_status(Tensor *tensor);

// NULL is none. The result is lent by the tensor, until that gets another.
Tensor *grad_of(Tensor *tensor);
void set_grad(Tensor *tensor, Tensor *grad);

// The gradient of `root` with respect to each target, in scratch memory. `gradient` is that of the
// root itself, and may be NULL if the root is one number.
Tensor **gradients_of(Tensor *root, Tensor *gradient, Tensor *const *targets, size_t count);

// The parts of backward(), which is in engine/values.h. `targets` are the root's TRACK nodes.
UOp *seed_gradient(UOp *root, Tensor *gradient);
Tensor *leaf_of(const UOp *track); // NULL unless it still wants gradients
TensorList add_to_grads(UOp *root, UOp *seed, UOpList targets); // returns the new grads

// The same for a root that is not tracked. Its sources are the float Tensors that it was computed
// from, itself among them, but for those that refuse gradients. There are none if it was computed
// from no other, or has been detached from one that requires gradients. The scope holds them.
TensorList untracked_sources(Tensor *root);
TensorList add_to_grads_of_sources(Tensor *root, Tensor *gradient, TensorList sources);
