// Ops that devices lack, written with ops that they have.
#pragma once

#include "rewrite/matcher.h"

extern Builtin expansions;
