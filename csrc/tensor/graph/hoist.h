// Computing the nodes of a loop's body outside it: once, or for all trips at once.
#pragma once

#include "tensor/graph/loop.h"

// What stands outside a loop for nodes of its body. In scratch memory.
typedef struct {
  Size trips;
  Order order;
  Map outer;
  Map stacked; // the set of those whose outer node has a row for each trip
} Lifter;

// One that knows the loop's scanned and fixed inputs.
Lifter lifter_for(const Loop *loop);
void lifter_add(Lifter *lifter, UOp *inner, UOp *outer, bool is_stacked);
// Whether the op can be done for all trips at once.
bool can_stack(UOp *node);
// Of a node that is made of known ones by such ops, or by any if none is stacked.
UOp *lifted(Lifter *lifter, UOp *node);
// The same, with a row for each trip even if they are all alike.
UOp *lifted_rows(Lifter *lifter, UOp *node);

// Makes inputs of what is the same on all trips, and of the products of rows and fixed inputs.
// Afterwards every input is a PARAMETER that the body reads, or is the guard.
void hoist(Loop *loop);
