// Ops that devices lack, written with ops that they have.
#pragma once

#include "rewrite/matcher.h"

extern Builtin expansions;
// Whether those rules replace the op. SIN and COS become a loop of no trips or one.
bool is_expanded(Op op);
