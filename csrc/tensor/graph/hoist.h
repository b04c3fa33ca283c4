// Taking out of a loop's body what is better computed once, or for all trips at once.
#pragma once

#include "tensor/graph/lift.h"

// Whether doing the op for all trips at once is the same op on one more axis.
bool is_cheap_to_stack(UOp *node);

// Makes inputs of what is the same on all trips, and of the products of rows and fixed inputs.
// Afterwards every input is a PARAMETER that the body reads, or is the guard.
void hoist(Loop *loop);
