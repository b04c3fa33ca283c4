// Linear programs: the form that every back end takes.
//
// Sources come before their users, except that a DEFINE_ACC comes just before its first RANGE.
// RANGE ... ENDRANGE and IF ... ENDIF nest properly, and a loop may run no times. A value is not
// used after its loop ends, except an ASSIGN, which stands for its accumulator. Within a block,
// STOREs and ASSIGNs come after all other nodes that no BARRIER separates from them.
//
// A vector access with a scalar offset covers consecutive elements. Accesses have the forms that
// rules/accesses.rules leaves, and never touch memory where they are gated off.
#pragma once

#include "ir/graph.h"
#include "rewrite/matcher.h"

UOpList linearize(UOp *sink, bool is_checked);

// Fails unless the op can be in a linear program and the node is well typed.
void verify_linear_node(const UOp *node);
// Checks all of the above that a back end relies on, for a list that came from elsewhere.
void verify_linear(UOp *const *nodes, size_t count);

extern Builtin spec;
