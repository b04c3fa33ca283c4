// A loop without the outputs that nothing needs.
#pragma once

#include "tensor/graph/loop.h"

typedef struct {
  UOp *kernel;
  LIST(uint32_t) parameters; // the number that each had before
} LiveCall;

// `is_read` has an entry for each output.
LiveCall live_loop(UOp *loop, const bool *is_read);
