// A loop of the tensor graph (tensor/graph/loop.h) as one kernel for the host.
//
// The body's kernels are written out, one after another, as scalars inside one RANGE. Small states
// are accumulators, and a large one that the body only scatters into stays where it is. Loops in
// the body become RANGEs too, or if they make at most one trip, choices between values.
//
// The kernel has the loop's parameters and makes up to loop_trips() trips. Then it has an int64,
// which gets how many it made. It stops, with the states as they were before the trip, if the guard
// is false, if a CHECK would fail, or if inner loops have run for as long as a launch may. So where
// it makes no trip though the guard is true, the caller must make that trip by the body's plan.
#pragma once

#include "tensor/kernels/schedule.h"

// A KERNEL like one that was built by hand, or NULL on a GPU or if the body is not small.
UOp *loop_as_kernel(UOp *loop, ProcessorOf *processor_of);
