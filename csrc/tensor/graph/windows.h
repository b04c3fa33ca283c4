// Windows that slide along axes, and their gradient: each element sums what the windows that hold
// it got.
#pragma once

#include "tensor/graph/lazy.h"

typedef struct {
  int64_t stride, dilation;
  Size before, after; // the padding, which crops if it is negative
} Slide;

// From a tuple of those four, of which only the last may vary.
Slide slide_of(Arg arg);
static inline int64_t span_of(Slide slide, int64_t taps) {
  return size_add(size_mul(arg_int(taps - 1), arg_int(slide.dilation)), arg_int(1)).integer;
}

// Those sums, in `shape`. The windows are counted by `count` axes from `first`, and their taps by
// as many last ones.
UOp *tensor_fold(UOp *windows, int first, const Slide *slides, int count, Arg shape);

// Says with a FORMULA that `windows` are those of the last axes of `x`, with a slide for each.
// Their gradient is then taken along all of them at once, with nothing stored between.
UOp *tensor_mark_windows(UOp *windows, UOp *x, Arg slides);
UOp *windows_derivative(UOp *marker, UOp *gradient, uint32_t source);
UOp *unfold_derivative(UOp *unfold, UOp *gradient);

// From `first`, there are `count` pairs of axes: whole strides, and the *phase* within one. Each is
// joined and cropped to its length in `shape`. It is stored, as no reader could keep its vectors.
UOp *interleaved(UOp *phases, int first, int count, const Size *shape);
