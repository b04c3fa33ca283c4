// Text for people: Python expressions, infix formulas and listings.
#pragma once

#include "ir/uop.h"

// A Python expression that evaluates to the same value or node.
void print_arg(Text *out, Arg arg);
void print_repr(Text *out, UOp *root);

// A formula such as `((a*2)+-1)`. One that would be very long names its shared parts with `:=`.
void print_formula(Text *out, UOp *root);

// A line for each node of a linear program.
void print_listing(Text *out, UOp *const *nodes, size_t count);

// For error messages. Sizes come out as a tuple of formulas.
const char *sizes_string(const Arg *sizes, size_t count);
