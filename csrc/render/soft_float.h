// Float ops that Vulkan and WebGPU do not promise to round correctly, as graphs of ops that they
// do.
//
// Each takes an array of scalar operands. An FDIV, a SQRT or a cast to an integer in a result is
// the driver's own: it is given only moderate values, and may be off by 15 ulps of a float32.
#pragma once

#include "ir/uop.h"

// Of float32 or float64.
UOp *soft_divide(UOp *const *x);
UOp *soft_sqrt(UOp *const *x);
UOp *soft_remainder(UOp *const *x);
UOp *soft_multiply_add(UOp *const *x);
// Of float32, and far shorter.
UOp *soft_multiply_add_in_double(UOp *const *x);

// Between float32 and the bits of a 16-bit float in a uint32.
UOp *soft_from_half(UOp *const *x);
UOp *soft_to_half(UOp *const *x);
UOp *soft_to_bfloat(UOp *const *x);
// From a float64 or an integer to float32, with the last bit set if any is lost. Rounding that
// again is the same as rounding once.
UOp *soft_round_to_odd(UOp *const *x);
