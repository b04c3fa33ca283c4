// A loop without the outputs that nothing needs.
#pragma once

#include "tensor/graph/loop.h"

typedef struct {
  UOp *loop;
  LIST(uint32_t) parameters; // the number that each had before
} LiveLoop;

// `is_read` has an entry for each output.
LiveLoop live_loop(UOp *loop, const bool *is_read);
