// Keeps a node from having two values.
//
// A float sum takes its terms in the order that suits its kernel, so it must not be computed again
// in another. If the program can still ask for one that a graph is about to compute, it is stored.
#pragma once

#include "ir/graph.h"

// Adds to the roots the bases that must be stored for that. `order` has the roots' graphs.
// References are told apart by counting them, as in liveness.h.
void add_held_sums(const Order *order, UOpList *roots);
