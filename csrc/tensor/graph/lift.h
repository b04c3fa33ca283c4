// Computing the nodes of a traced body outside it: once, or for all of its rows at once.
#pragma once

#include "tensor/graph/loop.h"

// What stands outside a body for its nodes. In scratch memory.
typedef struct {
  Size trips;
  Order order;
  Map outer;
  Map stacked;  // the set of those whose outer node has a row for each trip
  Map launches; // the stacked outputs of each CALL
} Lifter;

// One that knows the loop's scanned and fixed inputs.
Lifter lifter_for(const Loop *loop);
void lifter_add(Lifter *lifter, UOp *inner, UOp *outer, bool is_stacked);
// Of a node that is made of known ones. It shares no node with the body.
UOp *lifted(Lifter *lifter, UOp *node);
// The same, with a row for each trip even if they are all alike.
UOp *lifted_rows(Lifter *lifter, UOp *node);

// The rows of a traced loop that has no states, for all trips at once. One that is the same on
// every trip has no axis for them.
UOp **tensor_map_rows(const Loop *loop);
