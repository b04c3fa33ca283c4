// What convolution.c shares with convolution_forms.c, which spells out its three forms.
#pragma once

#include "tensor/graph/windows.h"

enum { LEADING_AXES = 2, MAX_SLIDES = (MAX_RANK - 5) / 2 };

typedef struct {
  int64_t groups;
  int count;
  Slide slides[MAX_SLIDES];
} Geometry;

static inline Size length_along(UOp *node, int slide) {
  return tensor_view(node).shape[LEADING_AXES + slide];
}

// No operand or result is empty. `shape` is that of the result.
UOp *responses_to(UOp *images, UOp *filters, const Geometry *geometry, const Size *shape);
UOp *images_from(UOp *responses, UOp *filters, const Geometry *geometry, const Size *shape);
UOp *filters_from(UOp *images, UOp *responses, const Geometry *geometry, const Size *shape);
