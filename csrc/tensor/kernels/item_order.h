// Putting a schedule's items in an order that needs little memory.
//
// The given order is depth first, so a backward pass would keep every layer's activations until it
// came to that layer's own gradient. Here an item runs as soon as it can if that lets go of more
// than it makes, and one that could replace an input waits for the input's other readers.
#pragma once

#include "tensor/kernels/schedule.h"

// Checks stay first, and a second output comes just before its kernel. `graph` is the SINK that
// the schedule computes. The given items are used up.
Schedule order_items(Schedule schedule, UOp *graph, size_t input_count);
