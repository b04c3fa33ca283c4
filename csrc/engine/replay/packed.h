// Lazy tensors that a replay unpacks for itself, as a plain call would, instead of storing them.
#pragma once

#include "ir/uop.h"

// Whether the value is large, and made by simple ops from integers or bytes that take far less
// memory, as quantised weights are. If so, those are computed.
bool prepare_if_packed(UOp *node);
