#include "tensor/graph/cat.h"

static int counted_from_front(UOp *piece, int64_t axis, int rank) {
  if (axis < -rank || axis >= rank)
    fail(ERROR_INDEX, "axis %lld is out of range for the shape %s", (long long)axis,
         tensor_shape_string(piece));
  return (int)(axis < 0 ? axis + rank : axis);
}

static void check_fit(UOp *first, UOp *piece, int64_t axis) {
  View a = tensor_view(first), b = tensor_view(piece);
  bool fits = a.rank == b.rank && axis >= 0 && axis < a.rank;
  for (int other = 0; fits && other < a.rank; other++)
    fits = other == axis || arg_same(a.shape[other], b.shape[other]);
  if (!fits)
    fail(ERROR_VALUE, "cannot join the shapes %s and %s along axis %lld",
         tensor_shape_string(first), tensor_shape_string(piece), (long long)axis);
  if (first->tensor->device != piece->tensor->device)
    fail(ERROR_RUNTIME, "the operands are on different devices, %s and %s",
         arg_chars(tensor_device(first)), arg_chars(tensor_device(piece)));
}

Box *cat_tracker(UOp *cat) {
  if (cat->arg.kind != ARG_INT) fail(ERROR_TYPE, "a CAT needs an axis as arg");
  int64_t axis = cat->arg.integer;
  Size shape[MAX_RANK], length = arg_int(0);
  for (uint32_t i = 0; i < cat->source_count; i++) {
    check_fit(cat->src[0], cat->src[i], axis);
    length = size_add(length, tensor_view(cat->src[i]).shape[axis]);
  }
  View first = tensor_view(cat->src[0]);
  memcpy(shape, first.shape, first.rank * sizeof(Size));
  shape[axis] = length;
  return tracker_contiguous(shape, first.rank);
}

// Empty pieces stay, so that each gets a gradient.
UOp *tensor_cat(UOp *const *pieces, size_t count, int64_t axis) {
  if (!count) fail(ERROR_VALUE, "there must be at least one tensor");
  axis = counted_from_front(pieces[0], axis, MAX(tensor_view(pieces[0]).rank, 1));
  check_fit(pieces[0], pieces[0], axis);
  if (count == 1) return tensor_alias(pieces[0]);
  UOp *cat = uop_new(OP_CAT, pieces[0]->dtype, pieces, count, arg_int(axis));
  if (cat->tensor && dtype_is_float(cat->dtype)) return tensor_mark(cat, OP_TWIN);
  tensor_info(cat);
  return cat;
}

UOp *tensor_stack(UOp *const *pieces, size_t count, int64_t given_axis) {
  if (!count) fail(ERROR_VALUE, "there must be at least one tensor");
  View view = tensor_view(pieces[0]);
  check_rank((size_t)view.rank + 1);
  int axis = counted_from_front(pieces[0], given_axis, view.rank + 1);
  Size sizes[MAX_RANK];
  for (int at = 0; at <= view.rank; at++)
    sizes[at] = at == axis ? arg_int(1) : view.shape[at - (at > axis)];
  Arg shape = arg_tuple(sizes, view.rank + 1);
  UOp **rows = SCRATCH(UOp *, count);
  for (size_t i = 0; i < count; i++) {
    if (!tensors_alike_in_shape(pieces[0], pieces[i]))
      fail(ERROR_VALUE, "cannot stack the shapes %s and %s", tensor_shape_string(pieces[0]),
           tensor_shape_string(pieces[i]));
    rows[i] = tensor_move(pieces[i], OP_RESHAPE, shape);
  }
  return tensor_cat(rows, count, axis);
}

UOp **cat_parts(UOp *cat, UOp *whole) {
  View view = tensor_view(whole);
  int axis = (int)cat->arg.integer;
  UOp **parts = SCRATCH(UOp *, cat->source_count);
  Size start = arg_int(0);
  for (uint32_t i = 0; i < cat->source_count; i++) {
    Size end = size_add(start, tensor_view(cat->src[i]).shape[axis]);
    parts[i] = tensor_move(whole, OP_SHRINK, spans_along(view, axis, TUPLE(start, end)));
    start = end;
  }
  return parts;
}
