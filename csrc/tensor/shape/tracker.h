// Shape trackers: stacks of views, for the movements that one view cannot express.
#pragma once

#include "ir/uop.h"
#include "tensor/shape/view.h"

// Each movement copies the stack, so a tensor with more views than this is stored.
enum { MOST_VIEWS = 16 };

Box *tracker_of(Box *view);
static inline Box *tracker_contiguous(const Size *shape, int rank) {
  return tracker_of(view_contiguous(shape, rank));
}
static inline bool tracker_is_contiguous(const Box *tracker) {
  return tracker->count == 1 && tracker_view(tracker).is_contiguous;
}
bool tracker_has_mask(const Box *tracker);
bool tracker_is_known(const Box *tracker);
static inline Size tracker_size(const Box *tracker) {
  return size_product(tracker_view(tracker).shape, tracker_view(tracker).rank);
}

// UNFOLD's arg: the axis becomes `count` windows, whose elements are along a new last axis.
typedef struct {
  int axis;
  int64_t length, step, dilation;
  Size count;
} Window;
Window window_of(Arg arg, View view);

// Applies any movement op. Only RESHAPE and UNFOLD add a view, and only when they have to.
Box *tracker_move(Box *tracker, Op op, Arg arg);
// `outer` applied after `inner`, with views merged where they can be.
Box *tracker_compose(Box *inner, Box *outer);
Box *tracker_simplify(Box *tracker);
// Undoes the tracker, whose input had `shape`. NULL if it drops or repeats elements.
Box *tracker_invert(Box *tracker, Arg shape);
// The tracker with graph_map() applied to each of its symbolic entries.
Box *tracker_map(const Box *tracker, UOp *(*visit)(UOp *, UOp *, void *), void *context);

// Where an element lies, and whether it exists. `offset` means nothing where `valid` is false.
typedef struct {
  UOp *offset, *valid;
} Position;

// `indices` has an entry of type `t` for each axis.
Position tracker_index(const Box *tracker, UOp *const *indices, DType t);
// The row-major indices into `shape` of an offset that is inside it wherever `valid` is true.
void unflatten(Position position, const Size *shape, int rank, UOp **indices);
// int32 if every offset and size fits it, otherwise int64.
DType tracker_index_type(const Box *tracker);
// One RANGE for each axis.
UOp **tracker_ranges(const Box *tracker, DType t);

// One more than the highest offset that can be read, and the lowest such offset.
Wide tracker_real_size(const Box *tracker);
Wide tracker_lowest_offset(const Box *tracker);
// A tuple with None for each axis that is not linear, or that is masked unless that is ignored.
Arg tracker_real_strides(const Box *tracker, bool ignores_masks);
bool tracker_axis_is_masked(const Box *tracker, int axis);
