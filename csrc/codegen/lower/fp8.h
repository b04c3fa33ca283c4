// No back end knows the 8-bit floats. They become uint8, in memory and in registers, and each op on
// them becomes one on float32 between a decoding and an encoding.
#pragma once

#include "ir/uop.h"

UOp *fp8_as_bytes(UOp *sink);
