// What lanes.c shares with collectives.c.
#pragma once

#include "render/lanes.h"

typedef struct {
  const char **lanes;
  int low_zeros;           // bits that are certain to be 0 at the bottom of an integer
  bool is_copied, is_read; // of a LOAD: by the device's own copies, and by anything else
} Value;

typedef struct {
  Emitter *emitter;
  const Renderer *renderer;
  Map values, origins;
  bool has_copies; // that the device makes by itself
  Signature signature;
} Walk;

static inline Value *value_of(const Walk *walk, const UOp *node) {
  return map_get(&walk->values, node);
}

// A scalar is the same in every lane.
const char *lane_name(const Walk *walk, const UOp *node, int lane);
// An op that the program does not have, on operands of type `from`.
const char *extra_op(const Walk *walk, Op op, DType to, DType from, const char *const *operands);
#define EXTRA(walk, op, to, from, ...)                                                             \
  extra_op(walk, op, to, from, (const char *const[3]){__VA_ARGS__})

// collectives.c
const char *shuffled_lane(const Walk *walk, const UOp *node, int lane);
// A SPECIAL as a uint32.
const char *launch_position(const Walk *walk, const UOp *special);
// One element of an atomic STORE.
void combine_atomically(const Walk *walk, Op op, Piece piece, const char *value);
