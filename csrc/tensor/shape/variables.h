// The bound variables in tensors' sizes and values.
#pragma once

#include "ir/graph.h"
#include "tensor/shape/tracker.h"

// Replaces each BIND by what `replace` gives for it, which is asked once. In scratch memory.
typedef struct Rebinder {
  UOp *(*replace)(struct Rebinder *rebinder, UOp *bind);
  UOpList binds, replacements; // in the order they were met
  Map done;
} Rebinder;

UOp *rebind(Rebinder *rebinder, UOp *expression);
Box *rebind_tracker(Rebinder *rebinder, Box *tracker);

// A `replace` that gives the variable, renamed if it has already been met with another value.
UOp *free_variable(Rebinder *rebinder, UOp *bind);
// One that also replaces each variable which is a key, bound or not.
Rebinder rebinder_of_variables(const Map *replacements);
