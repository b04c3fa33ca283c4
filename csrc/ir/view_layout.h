// How views and trackers lie in boxes. tensor/shape/view.h and tensor/shape/tracker.h have their
// algebra.
#pragma once

#include "ir/arg.h"

enum { MAX_RANK = 32 };

// An integer that may be symbolic: ARG_INT, or ARG_UOP of a simplified integer expression.
typedef Arg Size;

// A box of kind ARG_VIEW, taken apart. The pointers borrow from the box, whose items are the
// rank, the contiguous flag, the offset, the shape, the strides and then the mask, if there is one.
typedef struct {
  int rank;
  bool is_contiguous;
  Size offset;
  const Size *shape, *strides;
  const Size *mask; // NULL, or the first valid index and the one past the last for each axis
} View;

enum { VIEW_HEADER_ITEMS = 3 };

static inline View view_of(const Box *box) {
  int rank = (int)box->items[0].integer;
  const Size *shape = box->items + VIEW_HEADER_ITEMS, *strides = shape + rank;
  bool has_mask = (int)box->count > VIEW_HEADER_ITEMS + 2 * rank;
  return (View){
      rank, box->items[1].bits, box->items[2], shape, strides, has_mask ? strides + rank : NULL};
}

static inline Size view_start(View view, int axis) {
  return view.mask ? view.mask[2 * axis] : arg_int(0);
}
static inline Size view_end(View view, int axis) {
  return view.mask ? view.mask[2 * axis + 1] : view.shape[axis];
}

// None, or a tuple of pairs.
static inline Arg view_mask_arg(View view) {
  if (!view.mask) return NO_ARG;
  Arg pairs[MAX_RANK];
  for (int axis = 0; axis < view.rank; axis++)
    pairs[axis] = TUPLE(view_start(view, axis), view_end(view, axis));
  return arg_tuple(pairs, view.rank);
}

// A box of kind ARG_TRACKER has one view or more. The last is outermost, and gives the shape.
static inline View tracker_view_at(const Box *tracker, uint32_t index) {
  return view_of(tracker->items[index].box);
}
static inline View tracker_view(const Box *tracker) {
  return tracker_view_at(tracker, tracker->count - 1);
}
