// Several outputs from one kernel.
//
// Elementwise kernels of one shape become one where they read the same value, or one another's, at
// the places that they write: an optimizer's moments and weights, or a function and its gradient.
// Each element then passes through memory once, and one that no other kernel reads is not stored.
#pragma once

#include "tensor/kernels/schedule.h"

// `graph` is the SINK that the schedule computes. Slots keep their numbers: the item of a kernel
// that has gone into a later one is left as a side output, which order_items() drops if no kernel
// writes it.
void merge_siblings(Schedule schedule, UOp *graph, size_t input_count);
