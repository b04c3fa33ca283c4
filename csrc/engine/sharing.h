// Memory that a Tensor shares with another library, which may write to it.
//
// Those writes show in that tensor and its views, and in no other. So tensors with one value may
// have one buffer, but only until another library gets it. No plan writes to shared memory.
#pragma once

#include "engine/values.h"

// Reads the memory of the host or of a GPU with addresses in place, and retains the `lender` that
// owns it for as long as it does. `first` is the element at index 0, and the strides are in
// elements. No size may be 0.
// If the lender promises that it `is_constant`, copies of the tensor may go on reading it.
Tensor *borrow_tensor(const Device *device, DType dtype, Arg shape, const int64_t *strides,
                      void *first, Resource *lender, bool is_constant);

// What borrow_tensor() was given for the memory that the tensor reads, or NULL.
Resource *lender_of(Tensor *tensor);

// Computes the tensor, and gives the buffer that it lies in, with the one unmasked view that
// reads it. NULL if there is none. The buffer is claimed; use_storage() keeps it for longer.
// If it `may_store`, a constant or a padded tensor is given memory first.
Buffer *share_tensor(Tensor *tensor, bool may_store, Box **layout);

// The bytes of a node as another dtype and shape, read where they are or, if they are not aligned
// for that, copied at once. NULL unless they lie in order in the host's memory, now and whenever
// the result is used: a recording or a loop's body stands for other values too.
UOp *reinterpret_memory(UOp *node, DType dtype, Arg shape);

// These take a computed root.

// Whether anything besides its views may have or read the same memory.
bool has_other_users(const Tensor *root);
// Leaves memory that another tensor shares with another library.
void leave_shared_memory(Tensor *root);
