// The simplifiers. Each adds rules to the one before it.
#pragma once

#include "rewrite/graph_rewrite.h"

extern Builtin symbolic_simple; // constants and identities
extern Builtin symbolic;        // algebra on integers, and what bounds decide
extern Builtin sym;             // for kernels: flat index sums, lanes and gates

static inline UOp *simplify(UOp *node) { return rewrite(node, &symbolic); }
// The form that a kernel's nodes are kept in.
static inline UOp *tidy(UOp *node) { return rewrite(node, &sym); }

// The value of a bool node if it has only one, otherwise `otherwise`.
bool resolve(UOp *condition, bool otherwise);
