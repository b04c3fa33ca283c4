// Joining tensors. CAT(pieces) has its axis as arg, and is one node however many pieces it has.
// No kernel contains one: tensor/kernels/split_cat.h says what it becomes.
#pragma once

#include "tensor/graph/lazy.h"

// The pieces have one dtype. A negative axis counts from the end.
UOp *tensor_cat(UOp *const *pieces, size_t count, int64_t axis);
// The same along a new axis.
UOp *tensor_stack(UOp *const *pieces, size_t count, int64_t axis);

// For node.c: the tracker of a CAT. Fails unless its sources fit together.
Box *cat_tracker(UOp *cat);
// The part of `whole`, which has the shape of the CAT, that each of its sources fills.
UOp **cat_parts(UOp *cat, UOp *whole);
