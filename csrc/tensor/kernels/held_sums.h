// Keeps a node from having two values.
//
// A float sum takes its terms in the order that suits its kernel, so computing it again in another
// could contradict what was made of it before, such as its maximum. If the
// program can still ask for such a sum, it is stored along with the result.
#pragma once

#include "ir/graph.h"

// Adds to the roots the bases that must be stored for that. `order` has the roots' graphs.
// A node is held if it has a use (uses.h) that is not in those graphs.
void add_held_sums(Order *order, UOpList *roots);
