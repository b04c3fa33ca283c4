#include "tensor/shape/view.h"

#include "ir/print.h"

void check_rank(size_t rank) {
  if (rank > MAX_RANK) fail(ERROR_VALUE, "%zu axes are more than the limit of %d", rank, MAX_RANK);
}

static void set_mask(Draft *draft, int axis, Size start, Size end) {
  draft->mask[2 * axis] = start;
  draft->mask[2 * axis + 1] = end;
}

static bool is_empty(const Size *shape, int rank) {
  for (int axis = 0; axis < rank; axis++)
    if (size_is(shape[axis], 0)) return true;
  return false;
}

static void row_major(const Size *shape, int rank, Size *strides) {
  Size stride = arg_int(!is_empty(shape, rank));
  for (int axis = rank; axis-- > 0;) {
    strides[axis] = size_is(shape[axis], 1) ? arg_int(0) : stride;
    // The last product is only to refuse a known size that is too large.
    if (axis || (size_is_known(stride) && size_is_known(shape[0])))
      stride = size_mul(stride, shape[axis]);
  }
}

static void check_sizes(const Size *shape, int rank) {
  for (int axis = 0; axis < rank; axis++)
    if (size_max(shape[axis]) < 0)
      fail(ERROR_VALUE, "the shape %s has a negative size", sizes_string(shape, rank));
}

void draft_init(Draft *draft, const Size *shape, int rank) {
  check_sizes(shape, rank);
  draft->rank = rank;
  draft->offset = arg_int(0);
  for (int axis = 0; axis < rank; axis++) {
    draft->shape[axis] = shape[axis];
    set_mask(draft, axis, arg_int(0), shape[axis]);
  }
  row_major(shape, rank, draft->strides);
}

static void copy_axis(Draft *draft, int to, View view, int from) {
  draft->shape[to] = view.shape[from];
  draft->strides[to] = view.strides[from];
  set_mask(draft, to, view_start(view, from), view_end(view, from));
}

void draft_from(Draft *draft, View view) {
  draft->rank = view.rank;
  draft->offset = view.offset;
  for (int axis = 0; axis < view.rank; axis++) copy_axis(draft, axis, view, axis);
}

// Returns whether anything is still masked.
static bool normalise_mask(Draft *draft) {
  bool is_masked = false, is_void = false;
  for (int axis = 0; axis < draft->rank; axis++) {
    Size start = draft->mask[2 * axis], end = draft->mask[2 * axis + 1];
    if (size_is(start, 0) && arg_same(end, draft->shape[axis])) continue;
    is_masked = true;
    is_void |= !size_less(start, end, true);
    if (!size_is(size_sub(end, start), 1)) continue;
    draft->offset = size_add(draft->offset, size_mul(start, draft->strides[axis]));
    draft->strides[axis] = arg_int(0);
  }
  for (int axis = 0; is_void && axis < draft->rank; axis++) {
    draft->offset = draft->strides[axis] = arg_int(0);
    set_mask(draft, axis, arg_int(0), arg_int(0));
  }
  return is_masked;
}

Box *draft_finish(Draft *draft) {
  int rank = draft->rank;
  Arg items[VIEW_HEADER_ITEMS + 4 * MAX_RANK], *shape = items + VIEW_HEADER_ITEMS,
                                               *strides = shape + rank;
  if (is_empty(draft->shape, rank)) draft_init(draft, draft->shape, rank);
  bool is_masked = normalise_mask(draft);
  row_major(draft->shape, rank, strides);
  for (int axis = 0; axis < rank; axis++)
    if (size_is(draft->shape[axis], 1)) draft->strides[axis] = arg_int(0);
  items[0] = arg_int(rank);
  items[1] = arg_bool(!is_masked && size_is(draft->offset, 0) &&
                      sizes_same(strides, draft->strides, rank));
  items[2] = draft->offset;
  memcpy(shape, draft->shape, rank * sizeof(Size));
  memcpy(strides, draft->strides, rank * sizeof(Size));
  if (is_masked) memcpy(strides + rank, draft->mask, 2 * sizeof(Size) * rank);
  return box_new(ARG_VIEW, items, VIEW_HEADER_ITEMS + (is_masked ? 4 : 2) * rank);
}

Box *view_contiguous(const Size *shape, int rank) {
  Arg items[VIEW_HEADER_ITEMS + 2 * MAX_RANK];
  check_sizes(shape, rank);
  items[0] = arg_int(rank);
  items[1] = arg_bool(true);
  items[2] = arg_int(0);
  for (int axis = 0; axis < rank; axis++) items[VIEW_HEADER_ITEMS + axis] = shape[axis];
  row_major(shape, rank, items + VIEW_HEADER_ITEMS + rank);
  return box_new(ARG_VIEW, items, VIEW_HEADER_ITEMS + 2 * rank);
}

bool view_is_known(View view) {
  return size_is_known(view.offset) && sizes_known(view.shape, (view.mask ? 4 : 2) * view.rank);
}

bool view_axis_is_masked(View view, int axis) {
  return !size_is(view_start(view, axis), 0) || !arg_same(view_end(view, axis), view.shape[axis]);
}

static Size clamped(Size value, Size limit) {
  return size_smaller(size_apply(OP_MAX, value, arg_int(0)), limit);
}

// The axis now starts at its old index `start`, which may be negative, and has `length` entries.
static void reframe_axis(Draft *draft, View view, int axis, Size start, Size length,
                         bool is_inside) {
  draft->offset = size_add(draft->offset, size_mul(start, view.strides[axis]));
  draft->shape[axis] = length;
  Size first = size_sub(view_start(view, axis), start), end = size_sub(view_end(view, axis), start);
  if (!is_inside)
    set_mask(draft, axis, first, end);
  else if (view_axis_is_masked(view, axis))
    set_mask(draft, axis, clamped(first, length), clamped(end, length));
  else
    set_mask(draft, axis, arg_int(0), length);
}

static bool read_pair(Arg entry, Size *first, Size *second) {
  if (!arg_is_tuple(entry, 2)) return false;
  *first = size_from_arg(arg_item(entry, 0));
  *second = size_from_arg(arg_item(entry, 1));
  return size_max(*first) >= 0 && size_max(*second) >= 0;
}

static bool expand_axis(Draft *draft, View view, int axis, Size length) {
  if (arg_same(length, view.shape[axis])) return true;
  if (!size_is(view.shape[axis], 1) || size_max(length) < 0) return false;
  draft->shape[axis] = length;
  set_mask(draft, axis, size_mul(view_start(view, axis), length),
           size_mul(view_end(view, axis), length));
  return true;
}

static void stride_axis(Draft *draft, View view, int axis, int64_t step) {
  Size length = view.shape[axis], start = view_start(view, axis), end = view_end(view, axis);
  if (step < 0) {
    draft->offset =
        size_add(draft->offset, size_mul(size_sub(length, arg_int(1)), view.strides[axis]));
    start = size_sub(length, view_end(view, axis));
    end = size_sub(length, view_start(view, axis));
  }
  int64_t distance = step < 0 ? -step : step;
  draft->shape[axis] = size_ceil_div(length, distance);
  draft->strides[axis] =
      size_is(draft->shape[axis], 1) ? arg_int(0) : size_mul(view.strides[axis], arg_int(step));
  set_mask(draft, axis, size_ceil_div(start, distance), size_ceil_div(end, distance));
}

static bool move_axis(Draft *draft, View view, Op op, int axis, Arg entry, uint64_t *axes_taken) {
  Size first, second;
  switch (op) {
  case OP_PERMUTE:
    if (entry.kind != ARG_INT || entry.bits >= (uint64_t)view.rank || *axes_taken >> entry.bits & 1)
      return false;
    *axes_taken |= (uint64_t)1 << entry.bits;
    copy_axis(draft, axis, view, (int)entry.integer);
    return true;
  case OP_EXPAND: return expand_axis(draft, view, axis, size_from_arg(entry));
  case OP_PAD:
    if (!read_pair(entry, &first, &second)) return false;
    reframe_axis(draft, view, axis, size_mul(first, arg_int(-1)),
                 size_add(size_add(first, view.shape[axis]), second), false);
    return true;
  case OP_SHRINK:
    if (!read_pair(entry, &first, &second) || size_less(second, first, false) ||
        size_less(view.shape[axis], second, false))
      return false;
    reframe_axis(draft, view, axis, first, size_sub(second, first), true);
    return true;
  default:
    if (entry.kind != ARG_INT || entry.integer == 0 || entry.integer == INT64_MIN) return false;
    stride_axis(draft, view, axis, entry.integer);
    return true;
  }
}

Box *view_move(View view, Op op, Arg arg) {
  Draft draft;
  draft_from(&draft, view);
  uint64_t axes_taken = 0;
  bool is_valid = arg_is_tuple(arg, view.rank);
  for (int axis = 0; is_valid && axis < view.rank; axis++)
    is_valid = move_axis(&draft, view, op, axis, arg_item(arg, axis), &axes_taken);
  if (is_valid) return draft_finish(&draft);
  const char *verb = op == OP_PERMUTE  ? "permute"
                     : op == OP_EXPAND ? "expand"
                     : op == OP_PAD    ? "pad"
                     : op == OP_SHRINK ? "shrink"
                                       : "stride";
  Text given = {0};
  if (arg.kind == ARG_TUPLE)
    text_put(&given, sizes_string(arg.box->items, arg.box->count));
  else
    print_arg(&given, arg);
  fail(ERROR_VALUE, "cannot %s the shape %s %s %s", verb, sizes_string(view.shape, view.rank),
       op == OP_EXPAND || op == OP_SHRINK ? "to" : "by", text_string(&given));
}

Arg spans_along(View view, int axis, Arg span) {
  Arg spans[MAX_RANK];
  for (int other = 0; other < view.rank; other++)
    spans[other] = other == axis ? span : TUPLE(arg_int(0), view.shape[other]);
  return arg_tuple(spans, view.rank);
}

static bool is_void(View view) { return view.mask && size_is(view_end(view, 0), 0); }

// Joins `axis` onto the draft's last axis if the two step through memory, and are masked, as one.
static bool join_axis(Draft *draft, View view, int axis) {
  int last = draft->rank - 1;
  Size start = draft->mask[2 * last], end = draft->mask[2 * last + 1], length = view.shape[axis],
       stride = view.strides[axis];
  bool is_single = size_is(size_sub(end, start), 1);
  if (!is_single && (view_axis_is_masked(view, axis) ||
                     !arg_same(draft->strides[last], size_mul(stride, length))))
    return false;
  Size skipped = size_mul(start, length);
  if (is_single) draft->offset = size_sub(draft->offset, size_mul(skipped, stride));
  set_mask(draft, last, size_add(skipped, view_start(view, axis)),
           is_single ? size_add(skipped, view_end(view, axis)) : size_mul(end, length));
  draft->shape[last] = size_mul(draft->shape[last], length);
  draft->strides[last] = stride;
  return true;
}

static void minify(Draft *draft, View view) {
  draft->rank = 0;
  draft->offset = view.offset;
  for (int axis = 0; axis < view.rank; axis++) {
    if (size_is(view.shape[axis], 1) && !view_axis_is_masked(view, axis)) continue;
    if (!draft->rank || !join_axis(draft, view, axis)) copy_axis(draft, draft->rank++, view, axis);
  }
}

static Box *void_view(const Size *shape, int rank) {
  Draft draft;
  draft_init(&draft, shape, rank);
  set_mask(&draft, 0, arg_int(0), arg_int(0));
  return draft_finish(&draft);
}

Box *view_minify(View view) {
  if (is_void(view)) return void_view((Size[]){size_product(view.shape, view.rank)}, 1);
  Draft draft;
  minify(&draft, view);
  return draft_finish(&draft);
}

// Cuts the valid interval [start, end) of a run of axes into one interval for each, if it is a box.
static bool split_mask(Draft *draft, int first_axis, int end_axis, Size start, Size end) {
  if (end_axis - first_axis > 1 && !(size_is_known(start) && size_is_known(end) &&
                                     sizes_known(draft->shape + first_axis, end_axis - first_axis)))
    return false;
  for (int axis = end_axis - 1; axis > first_axis; axis--) {
    int64_t length = draft->shape[axis].integer, row = start.integer / length;
    if (start.integer % length || end.integer % length) {
      if ((end.integer - 1) / length != row) return false;
      set_mask(draft, axis, arg_int(start.integer - row * length),
               arg_int(end.integer - row * length));
    }
    start = arg_int(row);
    end = size_ceil_div(end, length);
  }
  set_mask(draft, first_axis, start, end);
  return true;
}

Box *view_reshape(View view, const Size *shape, int rank) {
  if (view.is_contiguous) return view_contiguous(shape, rank);
  if (is_void(view)) return rank ? void_view(shape, rank) : NULL;
  Draft runs, draft;
  minify(&runs, view);
  draft_init(&draft, shape, rank);
  draft.offset = runs.offset;
  int axis = rank;
  for (int run = runs.rank - 1; run >= 0; run--) {
    int end_axis = axis;
    Size covered = arg_int(1);
    do {
      if (axis-- <= 0 || size_less(runs.shape[run], covered, false)) return NULL;
      draft.strides[axis] = size_mul(runs.strides[run], covered);
      covered = size_mul(covered, shape[axis]);
    } while (!arg_same(covered, runs.shape[run]));
    Size start = runs.mask[2 * run], end = runs.mask[2 * run + 1];
    if ((!size_is(start, 0) || !arg_same(end, covered)) &&
        !split_mask(&draft, axis, end_axis, start, end))
      return NULL;
  }
  while (axis-- > 0)
    if (!size_is(shape[axis], 1)) return NULL;
  return draft_finish(&draft);
}

Box *view_invert(View view, const Size *shape, int rank) {
  if (!view_is_known(view) || is_void(view)) return NULL;
  Draft valid, inverse;
  draft_init(&valid, view.shape, view.rank);
  inverse.rank = 0;
  inverse.offset = arg_int(0);
  int64_t distances[MAX_RANK], lowest = view.offset.integer, total = 1;
  for (int axis = 0; axis < view.rank; axis++) {
    int64_t start = view_start(view, axis).integer, length = view_end(view, axis).integer - start;
    int64_t stride = view.strides[axis].integer, first = stride < 0 ? start + length - 1 : start;
    lowest = size_add(arg_int(lowest), size_mul(arg_int(first), view.strides[axis])).integer;
    inverse.offset.integer += first * valid.strides[axis].integer;
    if (length == 1) continue;
    int at = inverse.rank++;
    for (; at > 0 && distances[at - 1] < wide_abs(stride); at--) {
      distances[at] = distances[at - 1];
      inverse.shape[at] = inverse.shape[at - 1];
      inverse.strides[at] = inverse.strides[at - 1];
    }
    distances[at] = (int64_t)wide_abs(stride);
    inverse.shape[at] = arg_int(length);
    inverse.strides[at] = arg_int(valid.strides[axis].integer * (stride < 0 ? -1 : 1));
  }
  for (int axis = inverse.rank - 1; axis >= 0; axis--) {
    if (distances[axis] != total) return NULL;
    total *= inverse.shape[axis].integer;
    set_mask(&inverse, axis, arg_int(0), inverse.shape[axis]);
  }
  return lowest == 0 && size_is(size_product(shape, rank), total) ? draft_finish(&inverse) : NULL;
}
