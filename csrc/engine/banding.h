// Choosing the kernels of a schedule that run together as bands.
#pragma once

#include "tensor/schedule.h"

// The same results from fewer items. `graph` is the SINK that the schedule computes.
Schedule schedule_with_bands(Schedule schedule, UOp *graph, size_t input_count);
