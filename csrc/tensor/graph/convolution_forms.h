// What convolution.c shares with convolution_forms.c, which spells out its three forms.
#pragma once

#include "tensor/graph/lazy.h"

enum { LEADING_AXES = 2, MAX_SLIDES = (MAX_RANK - 5) / 2 };

// How a window slides along one axis.
typedef struct {
  int64_t stride, dilation;
  Size before, after;
} Slide;

typedef struct {
  int64_t groups;
  int count;
  Slide slides[MAX_SLIDES];
} Geometry;

static inline int64_t span_of(Slide slide, int64_t taps) { return (taps - 1) * slide.dilation + 1; }
static inline Size length_along(UOp *node, int slide) {
  return tensor_view(node).shape[LEADING_AXES + slide];
}

// The axis with `before` and `after` more zeros. A negative number crops it.
UOp *reframed(UOp *node, int axis, Size before, Size after);

// No operand or result is empty. `shape` is that of the result.
UOp *responses_to(UOp *images, UOp *filters, const Geometry *geometry);
UOp *images_from(UOp *responses, UOp *filters, const Geometry *geometry, const Size *shape);
UOp *filters_from(UOp *images, UOp *responses, const Geometry *geometry, const Size *shape);
