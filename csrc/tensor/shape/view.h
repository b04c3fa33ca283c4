// Strided views, and the movement ops that one view can express.
#pragma once

#include "tensor/shape/size.h"

// A view that is being edited.
typedef struct {
  int rank;
  Size offset, shape[MAX_RANK], strides[MAX_RANK], mask[2 * MAX_RANK];
} Draft;

void check_rank(size_t rank);
// Row-major and unmasked. Fails on a negative size.
void draft_init(Draft *draft, const Size *shape, int rank);
void draft_from(Draft *draft, View view);
// Interns the normal form: no strides on axes with one valid index, no full mask, one empty view.
Box *draft_finish(Draft *draft);

Box *view_contiguous(const Size *shape, int rank);
bool view_is_known(View view);
bool view_axis_is_masked(View view, int axis);

// Applies PERMUTE, EXPAND, PAD, SHRINK or STRIDE. `arg` is a tuple with an entry for each axis.
Box *view_move(View view, Op op, Arg arg);
// The arg of a SHRINK to a (start, end) along one axis.
Arg spans_along(View view, int axis, Arg span);
// NULL if the strides or the mask are in the way. Sizes are assumed to agree.
Box *view_reshape(View view, const Size *shape, int rank);
// The same elements in the same order, on as few axes as possible.
Box *view_minify(View view);
// A view of this one's result that has the elements of `shape` in order, though perhaps on other
// axes. NULL if this one drops or repeats any.
Box *view_invert(View view, const Size *shape, int rank);
