// Ops that devices lack, written with ops that they have.
#pragma once

#include "rewrite/matcher.h"

extern Builtin expansions;
// The ops that those rules replace. SIN and COS become a loop of no trips or one.
OpSet expanded_ops(void);
