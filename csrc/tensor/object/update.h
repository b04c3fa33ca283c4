// Giving a Tensor other elements. These only build graphs: engine/values.h has what users call.
#pragma once

#include "tensor/object/object.h"

// Broadcasts and casts the value. Writes through a view.
void write_value(Tensor *tensor, UOp *value);
// Takes the value's shape, dtype and device too. A view becomes a tensor of its own.
void replace_value(Tensor *tensor, UOp *value);
