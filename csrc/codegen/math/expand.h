// Ops that devices lack, written with ops that they have.
#pragma once

#include "rewrite/matcher.h"

extern Builtin function_expansions; // SIN and COS become a loop of no trips or one
extern Builtin float_expansions;    // those, and the ops that round
extern Builtin expansions;          // those, and the ops that multiply bytes

// Whether the rules, which are one of those or NULL, replace the op.
bool is_expanded(Op op, const Builtin *rules);
