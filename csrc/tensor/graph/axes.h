// Short ways to move some axes of a tensor and leave the others as they are.
#pragma once

#include "tensor/graph/lazy.h"

// The sizes of a shape, or the order of its axes, as it is put together.
typedef struct {
  Arg items[MAX_RANK];
  int count;
} Axes;

void axes_add(Axes *axes, Arg item);
void axes_add_all(Axes *axes, const Arg *items, int count);
// The numbers from `first` up.
void axes_add_run(Axes *order, int first, int count);
UOp *moved_by(UOp *node, Op op, const Axes *axes);

static inline uint32_t run_of_bits(int first, int count) {
  return (uint32_t)((((uint64_t)1 << count) - 1) << first);
}

// With `sizes` in place of `count` axes.
UOp *axes_replaced(UOp *node, int first, int count, const Size *sizes, size_t size_count);
UOp *axes_joined(UOp *node, int first, int count);
UOp *axis_split(UOp *node, int axis, Size outer, Size inner);
UOp *with_new_axes(UOp *node, int first, int count);
// Exchanges the axes from `first` to `middle` with those from there to `end`.
UOp *axes_rotated(UOp *node, int first, int middle, int end);
// The same value, stored with those axes exchanged.
UOp *stored_rotated(UOp *node, int first, int middle, int end);
// Whether it is a view of float32 that were cast from 16 bits; and the same view of those.
bool tensor_is_widened(const UOp *node);
UOp *tensor_unwidened(const UOp *node);
UOp *axis_narrowed(UOp *node, int axis, Size start, Size end);

// The zeros to add at each end of an axis. A negative number crops it, and {0} leaves it alone.
typedef struct {
  Size before, after;
} Margins;
// `margins` has an entry for each axis.
UOp *reframed(UOp *node, const Margins *margins);
UOp *axis_reframed(UOp *node, int axis, Size before, Size after);
UOp *axis_unfolded(UOp *node, int axis, int64_t length, int64_t step, int64_t dilation);
