// Sums of products of bytes, as SDOT and USDOT on words of four.
#pragma once

#include "codegen/target.h"
#include "ir/graph.h"

// The nest with each such sum taken four terms at a time. One inside another reduction is written
// out, which leaves that a plain contraction. A parameter whose bytes are all read as whole words
// becomes one of int32.
UOp *with_dot_products(UOp *ast, UOp *nest, const Order *nodes, const Target *target);
bool has_dot_products(const Order *nodes);

// No byte of the word is more than this, read as unsigned.
int largest_byte(const UOp *word);
// Whether an SDOT would give the value of this SDOT or USDOT.
static inline bool has_signed_bytes(const UOp *dot) {
  return dot->op == OP_SDOT || largest_byte(dot->src[0]) <= INT8_MAX;
}
