// For nests that are written tile by tile: a kernel's values at places that a thread chooses.
#pragma once

#include "base/map.h"
#include "ir/build.h"

static inline UOp *plus(UOp *index, int64_t more) { return uop_by(OP_ADD, index, more); }
static inline UOp *times(UOp *index, int64_t factor) { return uop_by(OP_MUL, index, factor); }
static inline UOp *digit(UOp *index, int64_t weight, int64_t count) {
  return uop_by(OP_MOD, uop_by(OP_IDIV, index, weight), count);
}
static inline UOp *vector_of(DType t, UOp **lanes, int count) {
  return uop_new(OP_VECTORIZE, dtype_vector(t, count), lanes, count, NO_ARG);
}

// A place in the kernel's loops, or several in a row as the lanes of `lane`.
typedef struct {
  Map indices;
  UOp *gate, *lane;
} Place;

// For graph_map(): gives each range its index at the Place, and each access that gate.
UOp *at_place(UOp *original, UOp *copy, void *place);
UOp *with_lanes(UOp *node, const Place *place);
// The same value in 16 bits, if it was widened from those; otherwise NULL.
UOp *unwidened(UOp *value);
