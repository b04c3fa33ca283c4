// Building again, over other values, the part of a graph that was computed from some of its nodes.
#pragma once

#include "base/map.h"
#include "tensor/graph/lazy.h"

// Zero-initialised is empty. It lives in scratch memory.
typedef struct {
  uint64_t first_serial; // of its inputs: nothing older can depend on them
  Map members;           // the inputs, and what depends on them
  Map seen;
} Region;

void region_add_input(Region *region, UOp *input);
// Gives each node under `root` that depends on the inputs an entry in `copies`, over the entries of
// its sources. The inputs must have theirs. Returns the root's, or else the root.
UOp *region_copy(Region *region, UOp *root, Map *copies);
