#include "tensor/graph/axes.h"

void axes_add(Axes *axes, Arg item) {
  check_rank((size_t)axes->count + 1);
  axes->items[axes->count++] = item;
}

void axes_add_all(Axes *axes, const Arg *items, int count) {
  for (int i = 0; i < count; i++) axes_add(axes, items[i]);
}

void axes_add_run(Axes *order, int first, int count) {
  for (int i = 0; i < count; i++) axes_add(order, arg_int(first + i));
}

UOp *moved_by(UOp *node, Op op, const Axes *axes) {
  return tensor_move(node, op, arg_tuple(axes->items, (size_t)axes->count));
}

UOp *axes_replaced(UOp *node, int first, int count, const Size *sizes, size_t size_count) {
  View view = tensor_view(node);
  Axes shape = {0};
  axes_add_all(&shape, view.shape, first);
  axes_add_all(&shape, sizes, (int)size_count);
  axes_add_all(&shape, view.shape + first + count, view.rank - first - count);
  return moved_by(node, OP_RESHAPE, &shape);
}

UOp *axes_joined(UOp *node, int first, int count) {
  Size length = size_product(tensor_view(node).shape + first, count);
  return axes_replaced(node, first, count, &length, 1);
}

UOp *axis_split(UOp *node, int axis, Size outer, Size inner) {
  return axes_replaced(node, axis, 1, (Size[]){outer, inner}, 2);
}

UOp *with_new_axes(UOp *node, int first, int count) {
  Size ones[MAX_RANK];
  for (int i = 0; i < count; i++) ones[i] = arg_int(1);
  return axes_replaced(node, first, 0, ones, (size_t)count);
}

UOp *axes_rotated(UOp *node, int first, int middle, int end) {
  Axes order = {0};
  axes_add_run(&order, 0, first);
  axes_add_run(&order, middle, end - middle);
  axes_add_run(&order, first, middle - first);
  axes_add_run(&order, end, tensor_view(node).rank - end);
  return moved_by(node, OP_PERMUTE, &order);
}

UOp *stored_rotated(UOp *node, int first, int middle, int end) {
  UOp *stored = tensor_contiguous(axes_rotated(node, first, middle, end));
  return axes_rotated(stored, first, first + end - middle, end);
}

bool tensor_is_widened(const UOp *node) {
  const UOp *base = node->tensor->base;
  return base->op == OP_CAST && base->dtype == DT_FLOAT32 && !base->tensor->constant &&
         dtype_in(base->src[0]->dtype, SCALARS_SHORT_FLOAT);
}

UOp *tensor_unwidened(const UOp *node) {
  return tensor_through(node->tensor->base->src[0], node->tensor->tracker);
}

UOp *axis_narrowed(UOp *node, int axis, Size start, Size end) {
  View view = tensor_view(node);
  if (size_is(start, 0) && arg_same(end, view.shape[axis])) return node;
  return tensor_move(node, OP_SHRINK, spans_along(view, axis, TUPLE(start, end)));
}

static Size at_least_zero(Size size) { return size_apply(OP_MAX, size, arg_int(0)); }

UOp *reframed(UOp *node, const Margins *margins) {
  View view = tensor_view(node);
  Axes added = {0};
  Arg none = TUPLE(arg_int(0), arg_int(0));
  bool grows = false;
  for (int axis = 0; axis < view.rank; axis++) {
    Margins own = margins[axis];
    axes_add(&added, own.before.kind == ARG_NONE
                         ? none
                         : TUPLE(at_least_zero(own.before), at_least_zero(own.after)));
    grows |= !arg_same(added.items[axis], none);
  }
  if (grows) node = moved_by(node, OP_PAD, &added);
  for (int axis = 0; axis < view.rank; axis++) {
    Margins own = margins[axis];
    if (own.before.kind == ARG_NONE || MIN(size_min(own.before), size_min(own.after)) >= 0)
      continue;
    Size start = size_sub(at_least_zero(own.before), own.before),
         length = size_add(view.shape[axis], size_add(own.before, own.after));
    node = axis_narrowed(node, axis, start, size_add(start, length));
  }
  return node;
}

UOp *axis_reframed(UOp *node, int axis, Size before, Size after) {
  Margins margins[MAX_RANK] = {0};
  margins[axis] = (Margins){before, after};
  return reframed(node, margins);
}

UOp *axis_unfolded(UOp *node, int axis, int64_t length, int64_t step, int64_t dilation) {
  return tensor_move(node, OP_UNFOLD,
                     TUPLE(arg_int(axis), arg_int(length), arg_int(step), arg_int(dilation)));
}
