// From a kernel's views to its loop nest.
//
// A nest is END(SINK(stores), ranges), in which each reduction is REDUCE(value, ranges). Every
// RANGE starts at 0 and is listed by exactly one of those. A reduction sits in the loops it depends
// on, so a nest can hold several, in sequence or inside one another.
//
// ORDERED(range) is 0. As a term of an address it says that iterations of the range may touch the
// same element, so they must run one by one, in order.
#pragma once

#include "ir/uop.h"

UOp *loopify(UOp *ast);

// loop_shape.c: cuts ranges that the nest divides, and joins those that it walks as one.
UOp *reshape_loops(UOp *nest, int64_t next_number);

static inline bool is_closer(const UOp *node) {
  return node->op == OP_END || node->op == OP_REDUCE;
}
// An END or a REDUCE like `closer`, over other loops. With none it is the body alone.
UOp *close_loops(const UOp *closer, UOp *body, UOp *const *ranges, size_t count);
