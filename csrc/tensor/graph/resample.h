// Resampling along one axis. Its gradient gathers a band of values for each element, where the
// chain rule would scatter, so the result is marked with a FORMULA.
#pragma once

#include "tensor/graph/lazy.h"

// Element i of the result is at max(i * step + start, 0) / unit in the source, which `grid` gives
// as (step, start, unit). It is the element before that place, or else is interpolated linearly.
// No place may be a whole element past the last.
UOp *tensor_resample(UOp *x, int64_t axis, Size length, Arg grid, bool is_linear);

// Of a FORMULA.
UOp *resampling_derivative(UOp *marker, UOp *gradient, uint32_t source);
