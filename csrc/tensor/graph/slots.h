// Functions that are given as graphs: a slot is a PARAMETER that stands for a numbered argument.
#pragma once

#include "ir/uop.h"

// With the shape, dtype and device of `like`. The same request gives the same node.
UOp *tensor_slot(UOp *like, int64_t number);
// The body, with the arguments for its slots. Fails unless each slot has one that is like it.
UOp *tensor_fill_slots(UOp *body, UOp *const *arguments, size_t count);
