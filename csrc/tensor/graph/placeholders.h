// Custom kernels as users write them.
//
// A PLACEHOLDER means its first source: a LOAD for an element, or the stores that its memory comes
// after. The host keeps its shape and its place in the rest. A RANGE has the arg (id, axis type).
#pragma once

#include "ir/uop.h"

// The plain hand-built SINK, with numbered RANGEs and no arg. Fails where a RANGE is used after its
// loop has ended, since the value would then be that of a loop still under way.
UOp *without_placeholders(UOp *sink);
