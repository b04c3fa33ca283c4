// Where the default schedule computes a kernel's producers, and whether that beats giving them
// kernels of their own.
#pragma once

#include "codegen/nest/rows.h"

typedef struct {
  Opt opt;       // a COMPUTE_AT, or the TILE or TC of a chain
  int64_t rows;  // 0 if the links are better apart
  double bytes;  // of local memory
  bool is_ready; // otherwise it is worth having only as a step towards one with more links
} Placement;

Placement placement_of(Links links);
// The tiles for a kernel that is a chain (nest/chain.h). It has no rows if none fit or pay.
Placement placement_of_chain(const Kernel *kernel);
