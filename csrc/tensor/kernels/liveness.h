// What the rest of the program still needs of a graph that is about to be computed.
#pragma once

#include "tensor/kernels/canonical.h"

typedef struct {
  UOpList kept;    // original nodes whose values must be stored, or else be computed again
  bool *is_spared; // for each input: whether anything could read it afterwards
} TensorLiveness;

// `kernels` has the canonical nodes that get memory as keys. The rest of the program is whatever
// has a use (uses.h) of a node or of an input's memory, and is not in the graph.
// With `keeps_graphs`, no node will be cut.
TensorLiveness tensor_liveness(const Canonical *canonical, const Map *kernels, bool keeps_graphs);
