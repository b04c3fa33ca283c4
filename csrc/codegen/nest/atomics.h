// Scatters that need no order, on a target that has atomics.
#pragma once

#include "codegen/target.h"

// The nest of `ast`, with an atomic STORE if it is a scatter whose result no order can change.
UOp *with_atomic_scatter(const UOp *ast, UOp *nest, const Target *target);

// An atomic STORE keeps the ORDERED terms of its address, with True as their arg. They ask for no
// order, but without them two iterations that store alike would become one.
static inline bool asks_for_order(const UOp *node) {
  return node->op == OP_ORDERED && node->arg.kind == ARG_NONE;
}

// Such a term, which keeps an address inside the loops of `index`.
static inline UOp *zero_that_needs(UOp *index) {
  return uop_new(OP_ORDERED, index->dtype, &index, 1, arg_bool(true));
}
