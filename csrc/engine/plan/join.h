// Deciding which kernels become producers inside the kernel that reads them.
#pragma once

#include "tensor/kernels/schedule.h"

// The kernels that run to compute a canonical graph, in order. Without `joins`, none has a
// producer.
Schedule schedule_kernels(UOp *graph, size_t input_count, bool joins);
