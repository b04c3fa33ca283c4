// A tensor graph without all that does not change its kernels: which buffers it reads, the values
// of its variables, its markers, and the steps by which each view was reached. The same Python
// gives the same canonical graph each time it runs, and equal parts of a graph become one.
#pragma once

#include "tensor/graph/lazy.h"
#include "tensor/shape/variables.h"

typedef struct {
  // A SINK of the roots' copies, over numbered placeholders. If some are only stored on the way to
  // the others, they come last and its arg says how many.
  UOp *graph;
  UOpList roots;  // the original bases that are still to be computed
  UOpList inputs; // the BUFFER for each placeholder
  Rebinder variables;
  Order order;  // the original nodes
  UOp **copies; // of each of those that is a base which the roots read
} Canonical;

// For graphs that nothing else refers to.
Canonical canonical_of(UOp *const *tensors, size_t count);
// Also has as roots the sums on the way that the program could ask for again: see held_sums.h.
Canonical canonical_with_held_sums(UOp *const *tensors, size_t count);
// The CONST that each of the graph's variables was bound to.
Map canonical_values(const Canonical *canonical);
static inline UOp *canonical_copy(const Canonical *canonical, const UOp *base) {
  return canonical->copies[order_position(&canonical->order, base)];
}

// Whether scheduling looks no further down than this node.
bool tensor_is_leaf(const UOp *node);
