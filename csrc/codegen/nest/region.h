// Bounds inference inside a kernel: what the loops of a nest read of a producer, in terms of
// whatever stays fixed while they run.
#pragma once

#include "ir/graph.h"

// Until a producer has its place, an access to it has these for an offset. Those of its own STORE
// are 0, or else a loop's counter times a unit, plus less than that unit.
static inline UOp *coordinates(DType t, UOp *const *values, size_t count) {
  return uop_new(OP_NOOP, t, values, count, NO_ARG);
}

// A part of a loop. It is never empty, and has at most `most` iterations.
typedef struct {
  UOp *start, *length;
  int64_t most;
  // The same before it was kept within the loop, or NULL. What several of these read has ends that
  // cancel, which it has not once each is clamped in its own way.
  UOp *loose_start, *loose_length;
  bool is_tight; // its ends are read, and so needed no clamps
} Region;

// The part of a loop of `length` iterations, each of which makes `unit` coordinates, that covers
// every value that the `reads` take while all their RANGEs run.
// `are_inside` says that every read is made, and is within the length.
Region region_of(UOpList reads, UOp *length, int64_t unit, bool are_inside);

bool region_moves_with(Region region, const UOp *counter);
// The part of the region that it did not have when the counter was one less.
Region region_that_is_new(Region region, UOp *counter);
