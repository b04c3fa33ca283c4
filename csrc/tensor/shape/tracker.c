#include "tensor/shape/tracker.h"

#include "ir/build.h"
#include "ir/graph.h"
#include "ir/print.h"
#include "rewrite/algebra.h"
#include "rewrite/polynomial.h"
#include "rewrite/simplify.h"

typedef LIST(Arg) Views;

Box *tracker_of(Box *view) { return box_new(ARG_TRACKER, (Arg[]){arg_box(view)}, 1); }

bool tracker_has_mask(const Box *tracker) {
  for (uint32_t i = 0; i < tracker->count; i++)
    if (tracker_view_at(tracker, i).mask) return true;
  return false;
}

bool tracker_is_known(const Box *tracker) {
  for (uint32_t i = 0; i < tracker->count; i++)
    if (!view_is_known(tracker_view_at(tracker, i))) return false;
  return true;
}

// The first `kept` views, and then `view`.
static Box *restack(const Box *tracker, uint32_t kept, Box *view) {
  if (!kept) return tracker_of(view);
  Arg *views = memcpy(scratch((kept + 1) * sizeof(Arg)), tracker->items, kept * sizeof(Arg));
  views[kept] = arg_box(view);
  return box_new(ARG_TRACKER, views, kept + 1);
}

static int read_shape(Arg arg, Size *shape) {
  if (arg.kind != ARG_TUPLE) fail(ERROR_TYPE, "a shape must be a tuple");
  check_rank(arg.box->count);
  for (uint32_t axis = 0; axis < arg.box->count; axis++)
    shape[axis] = size_from_arg(arg_item(arg, axis));
  return (int)arg.box->count;
}

static Box *reshape(Box *tracker, Arg arg) {
  Size shape[MAX_RANK];
  int rank = read_shape(arg, shape);
  View view = tracker_view(tracker);
  if (rank == view.rank && sizes_same(shape, view.shape, rank)) return tracker;
  Box *plain = view_contiguous(shape, rank);
  Size before = size_as_bound(size_product(view.shape, view.rank)),
       after = size_as_bound(size_product(shape, rank));
  if (size_less(before, after, false) || size_less(after, before, false))
    fail(ERROR_VALUE, "cannot reshape %s to %s", sizes_string(view.shape, view.rank),
         sizes_string(shape, rank));
  if (view.is_contiguous) return restack(tracker, tracker->count - 1, plain);
  Box *direct = view_reshape(view, shape, rank);
  return restack(tracker, tracker->count - (direct != NULL), direct ? direct : plain);
}

// The mask of a window's elements is no box, so a masked axis is unfolded in a view of its own.
static Box *unfold(Box *tracker, Arg arg) {
  View view = tracker_view(tracker);
  Window window = window_of(arg, view);
  bool is_masked = view_axis_is_masked(view, window.axis);
  if (is_masked) view = view_of(view_contiguous(view.shape, view.rank));
  Draft draft;
  draft_from(&draft, view);
  Size stride = view.strides[window.axis];
  int last = draft.rank++;
  draft.mask[2 * window.axis + 1] = draft.shape[window.axis] = window.count;
  draft.strides[window.axis] = size_mul(stride, arg_int(window.step));
  draft.mask[2 * last] = arg_int(0);
  draft.mask[2 * last + 1] = draft.shape[last] = arg_int(window.length);
  draft.strides[last] = size_mul(stride, arg_int(window.dilation));
  return restack(tracker, tracker->count - !is_masked, draft_finish(&draft));
}

Window window_of(Arg arg, View view) {
  bool is_valid = arg_is_tuple(arg, 4);
  for (uint32_t i = 0; is_valid && i < 4; i++)
    is_valid = arg_item(arg, i).kind == ARG_INT && arg_item(arg, i).integer >= (i > 1);
  if (!is_valid || arg_item(arg, 0).integer >= view.rank)
    fail(ERROR_VALUE, "a window needs an axis, a length, and a step and a dilation above 0");
  check_rank((size_t)view.rank + 1);
  Window window = {(int)arg_item(arg, 0).integer, arg_item(arg, 1).integer,
                   arg_item(arg, 2).integer, arg_item(arg, 3).integer, NO_ARG};
  Size span = size_add(size_mul(arg_int(window.length - 1), arg_int(window.dilation)), arg_int(1));
  span = size_apply(OP_MAX, span, arg_int(0));
  if (size_less(view.shape[window.axis], span, true))
    fail(ERROR_VALUE, "a window of %lld does not fit along axis %d of the shape %s",
         (long long)span.integer, window.axis, sizes_string(view.shape, view.rank));
  window.count =
      size_add(size_apply(OP_IDIV, size_sub(view.shape[window.axis], span), arg_int(window.step)),
               arg_int(1));
  return window;
}

Box *tracker_move(Box *tracker, Op op, Arg arg) {
  if (op == OP_RESHAPE) return reshape(tracker, arg);
  if (op == OP_UNFOLD) return unfold(tracker, arg);
  return restack(tracker, tracker->count - 1, view_move(tracker_view(tracker), op, arg));
}

Box *tracker_map(const Box *tracker, UOp *(*visit)(UOp *, UOp *, void *), void *context) {
  Arg *views = SCRATCH(Arg, tracker->count);
  for (uint32_t i = 0; i < tracker->count; i++) {
    Draft draft;
    draft_from(&draft, view_of(tracker->items[i].box));
    Size *groups[] = {&draft.offset, draft.shape, draft.strides, draft.mask};
    int lengths[] = {1, draft.rank, draft.rank, 2 * draft.rank};
    for (size_t group = 0; group < COUNT_OF(groups); group++)
      for (Size *size = groups[group]; size < groups[group] + lengths[group]; size++)
        if (!size_is_known(*size)) *size = size_normalised(graph_map(size->uop, visit, context));
    views[i] = arg_box(draft_finish(&draft));
  }
  return box_new(ARG_TRACKER, views, tracker->count);
}

static Position view_index(View view, UOp *const *indices, DType t, UOp *valid) {
  UOp *offset = size_is(view.offset, 0) ? NULL : size_to_uop(view.offset, t);
  for (int axis = 0; axis < view.rank; axis++) {
    Size stride = view.strides[axis];
    if (!size_is(stride, 0)) {
      UOp *step =
          size_is(stride, 1) ? indices[axis] : uop_mul(indices[axis], size_to_uop(stride, t));
      offset = offset ? uop_add(offset, step) : step;
    }
    if (!size_is(view_start(view, axis), 0))
      valid = gate_and(valid, uop_at_most(size_to_uop(view_start(view, axis), t), indices[axis]));
    if (!arg_same(view_end(view, axis), view.shape[axis]))
      valid = gate_and(valid, uop_less(indices[axis], size_to_uop(view_end(view, axis), t)));
  }
  return (Position){offset ? tidy(offset) : uop_int(t, 0), valid ? tidy(valid) : uop_bool(true)};
}

void unflatten(Position position, const Size *shape, int rank, UOp **indices) {
  DType t = position.offset->dtype;
  int outermost = 0;
  while (outermost < rank && size_is(shape[outermost], 1)) outermost++;
  Size stride = arg_int(1);
  for (int axis = rank - 1; axis >= 0; axis--) {
    UOp *index = size_is(stride, 1) ? position.offset
                                    : uop_binary(OP_IDIV, position.offset, size_to_uop(stride, t));
    if (size_is(shape[axis], 1))
      index = uop_int(t, 0);
    else if (axis != outermost)
      index = uop_binary(OP_MOD, index, size_to_uop(shape[axis], t));
    indices[axis] =
        tidy(position.valid->op == OP_CONST ? index : simplify_assuming(index, position.valid));
    stride = size_mul(stride, shape[axis]);
  }
}

Position tracker_index(const Box *tracker, UOp *const *indices, DType t) {
  Position position = view_index(tracker_view(tracker), indices, t, NULL);
  for (uint32_t i = tracker->count - 1; i-- > 0;) {
    View view = view_of(view_minify(tracker_view_at(tracker, i)));
    UOp *inner[MAX_RANK];
    unflatten(position, view.shape, view.rank, inner);
    position = view_index(view, inner, t, position.valid);
  }
  return position;
}

static Wide magnitude(Size size) { return MAX(wide_abs(size_min(size)), wide_abs(size_max(size))); }

DType tracker_index_type(const Box *tracker) {
  // Half the range is kept spare, because loops are rounded up to whole tiles.
  const double limit = INT32_MAX / 2;
  for (uint32_t i = 0; i < tracker->count; i++) {
    View view = tracker_view_at(tracker, i);
    double reach = (double)magnitude(view.offset), elements = 1;
    for (int axis = 0; axis < view.rank; axis++) {
      double length = (double)(int64_t)magnitude(view.shape[axis]);
      reach += length * (double)(int64_t)magnitude(view.strides[axis]);
      elements *= MAX(length, 1);
    }
    if (reach > limit || elements > limit) return DT_INT64;
  }
  return DT_INT32;
}

UOp **tracker_ranges(const Box *tracker, DType t) {
  View view = tracker_view(tracker);
  UOp **ranges = SCRATCH(UOp *, view.rank);
  for (int axis = 0; axis < view.rank; axis++)
    ranges[axis] = uop_range(uop_int(t, 0), size_to_uop(view.shape[axis], t), axis);
  return ranges;
}

// Narrows the draft's mask by the clauses that bound one axis. Returns whether any did.
static bool narrow_mask(Draft *draft, UOp *valid, UOp *const *ranges) {
  UOpList clauses = gate_clauses(valid);
  bool has_narrowed = false;
  for (size_t i = 0; i < clauses.count; i++) {
    UOp *subject;
    Interval range;
    Linear sum;
    if (!clause_bounds(clauses.items[i], &subject, &range) || !linear_from(&sum, subject) ||
        !linear_is_exact(&sum))
      continue;
    for (int axis = 0; axis < draft->rank; axis++) {
      Wide factor = linear_factor_of(&sum, ranges[axis]);
      if (!factor) continue;
      Linear others = sum;
      linear_add_term(&others, ranges[axis], -factor);
      Interval rest = linear_range(&others), own = {range.low - rest.high, range.high - rest.low};
      Wide start = ceil_div(factor > 0 ? own.low : own.high, factor),
           end = floor_div(factor > 0 ? own.high : own.low, factor) + 1;
      Size *mask = &draft->mask[2 * axis];
      has_narrowed |= start > mask[0].integer || end < mask[1].integer;
      mask[0].integer = (int64_t)MIN(MAX(start, mask[0].integer), mask[1].integer);
      mask[1].integer = (int64_t)MAX(MIN(end, mask[1].integer), mask[0].integer);
    }
  }
  return has_narrowed;
}

static Box *under_unmasked(Box *inner, View outer) {
  Draft unmasked;
  draft_init(&unmasked, outer.shape, outer.rank);
  unmasked.offset = outer.offset;
  memcpy(unmasked.strides, outer.strides, outer.rank * sizeof(Size));
  return box_new(ARG_TRACKER, (Arg[]){arg_box(inner), arg_box(draft_finish(&unmasked))}, 2);
}

// Two views are one if, over the box that is valid, their index simplifies to a linear one.
static Box *merge_by_index(Box *inner, View outer) {
  Draft draft;
  draft_from(&draft, outer);
  Box *pair = under_unmasked(inner, outer);
  UOp *ranges[MAX_RANK] = {0};
  Position position;
  do {
    for (int axis = 0; axis < draft.rank; axis++) {
      Size start = draft.mask[2 * axis], end = draft.mask[2 * axis + 1];
      if (start.integer >= end.integer) return draft_finish(&draft);
      ranges[axis] = uop_range(size_to_uop(start, DT_INT64), size_to_uop(end, DT_INT64), axis);
    }
    position = tracker_index(pair, ranges, DT_INT64);
    if (uop_equals(position.valid, false) && draft.rank) {
      draft.mask[1] = draft.mask[0] = arg_int(0);
      return draft_finish(&draft);
    }
  } while (narrow_mask(&draft, position.valid, ranges));
  Linear sum;
  if (!uop_equals(position.valid, true) || !linear_from(&sum, position.offset)) return NULL;
  int linear_axes = 0;
  for (int axis = 0; axis < draft.rank; axis++) {
    draft.strides[axis] = arg_int((int64_t)linear_factor_of(&sum, ranges[axis]));
    linear_axes += !size_is(draft.strides[axis], 0);
  }
  draft.offset = arg_int((int64_t)sum.constant);
  return linear_axes == sum.count ? draft_finish(&draft) : NULL;
}

// Fails if the sum still has a RANGE in it.
static bool read_size(const Polynomial *sum, Size *size) {
  if (!polynomial_is_exact(sum)) return false;
  UOp *node = polynomial_build(sum);
  Order order = toposort(node);
  for (size_t at = 0; at < order.count; at++)
    if (order.items[at]->op == OP_RANGE) return false;
  *size = size_normalised(node);
  return true;
}

// The same for symbolic views, where the inner one masks nothing that the outer one can reach.
static Box *merge_symbolic(Box *inner, View outer) {
  Box *pair = under_unmasked(inner, outer);
  DType t = tracker_index_type(pair);
  UOp **ranges = tracker_ranges(pair, t);
  Position position = tracker_index(pair, ranges, t);
  Polynomial sum, stride, rest;
  if (!uop_equals(position.valid, true) || !polynomial_from_exact(&sum, position.offset))
    return NULL;
  Draft draft;
  draft_from(&draft, outer);
  for (int axis = 0; axis < draft.rank; axis++, sum = rest) {
    polynomial_split(&sum, tidy(ranges[axis]), &stride, &rest);
    if (!read_size(&stride, &draft.strides[axis])) return NULL;
  }
  return read_size(&sum, &draft.offset) ? draft_finish(&draft) : NULL;
}

static Box *merge_views(Box *inner, Box *outer) {
  View first = view_of(inner), second = view_of(outer);
  if (first.is_contiguous || size_is(size_product(second.shape, second.rank), 0)) return outer;
  if (second.is_contiguous &&
      arg_same(size_product(first.shape, first.rank), size_product(second.shape, second.rank)))
    return view_reshape(first, second.shape, second.rank);
  return view_is_known(first) && view_is_known(second) ? merge_by_index(inner, second)
                                                       : merge_symbolic(inner, second);
}

static void push_views(Views *views, const Box *tracker) {
  for (uint32_t i = 0; i < tracker->count; i++) {
    Arg view = tracker->items[i];
    for (; views->count; views->count--) {
      Box *merged = merge_views(LIST_LAST(*views).box, view.box);
      if (!merged) break;
      view = arg_box(merged);
    }
    LIST_PUSH(*views, view);
  }
}

Box *tracker_compose(Box *inner, Box *outer) {
  Views views = {0};
  if (inner) push_views(&views, inner);
  push_views(&views, outer);
  return box_new(ARG_TRACKER, views.items, views.count);
}

Box *tracker_simplify(Box *tracker) {
  return tracker->count == 1 ? tracker : tracker_compose(NULL, tracker);
}

Box *tracker_invert(Box *tracker, Arg shape) {
  Size original[MAX_RANK];
  int rank = read_shape(shape, original);
  Views views = {0};
  for (uint32_t i = tracker->count; i-- > 0;) {
    View below = i ? tracker_view_at(tracker, i - 1) : (View){.rank = rank, .shape = original};
    Box *inverse = view_invert(tracker_view_at(tracker, i), below.shape, below.rank);
    if (!inverse) return NULL;
    LIST_PUSH(views, arg_box(inverse));
  }
  return reshape(tracker_simplify(box_new(ARG_TRACKER, views.items, views.count)), shape);
}

static Interval reach_of(const Box *tracker) {
  if (size_is(tracker_size(tracker), 0)) return (Interval){0, -1};
  View view = tracker_view_at(tracker, 0);
  Interval reach = {size_min(view.offset), size_max(view.offset)};
  for (int axis = 0; axis < view.rank; axis++) {
    Interval indices = {size_min(view_start(view, axis)), size_max(view_end(view, axis)) - 1};
    if (indices.high < indices.low) return (Interval){0, -1};
    Interval steps = interval_multiply(
        indices, (Interval){size_min(view.strides[axis]), size_max(view.strides[axis])});
    reach = (Interval){reach.low + steps.low, reach.high + steps.high};
  }
  if (tracker->count == 1) return reach;
  Position position = tracker_index(tracker, tracker_ranges(tracker, DT_INT64), DT_INT64);
  if (uop_equals(position.valid, false)) return (Interval){0, -1};
  return (Interval){MAX(reach.low, uop_min(position.offset)),
                    MIN(reach.high, uop_max(position.offset))};
}

Wide tracker_real_size(const Box *tracker) { return reach_of(tracker).high + 1; }
Wide tracker_lowest_offset(const Box *tracker) { return reach_of(tracker).low; }

static bool depends_on(UOp *node, const UOp *range) {
  Order order = toposort(node);
  return map_get(&order.positions, range);
}

static Arg stride_along(UOp *offset, UOp *range) {
  Linear sum;
  if (!linear_from(&sum, offset)) return NO_ARG;
  Size stride = arg_int(0);
  for (int i = 0; i < sum.count; i++) {
    UOp *term = sum.terms[i].node;
    if (!depends_on(term, range)) continue;
    UOp *scale = term == range ? int_like(term, 1) : NULL;
    for (int side = 0; term->op == OP_MUL && side < 2; side++)
      if (term->src[side] == range && !depends_on(term->src[!side], range))
        scale = term->src[!side];
    if (!scale) return NO_ARG;
    stride = size_add(stride, size_from_uop(uop_by(OP_MUL, scale, sum.terms[i].factor)));
  }
  return stride;
}

Arg tracker_real_strides(const Box *tracker, bool ignores_masks) {
  View view = tracker_view(tracker);
  if (tracker->count == 1 && !view.mask) return arg_tuple(view.strides, view.rank);
  DType t = tracker_index_type(tracker);
  UOp **ranges = tracker_ranges(tracker, t);
  Position position = tracker_index(tracker, ranges, t);
  Arg strides[MAX_RANK];
  for (int axis = 0; axis < view.rank; axis++) {
    strides[axis] =
        tracker->count == 1 ? view.strides[axis] : stride_along(position.offset, ranges[axis]);
    if (!ignores_masks && depends_on(position.valid, ranges[axis])) strides[axis] = NO_ARG;
  }
  return arg_tuple(strides, view.rank);
}

bool tracker_axis_is_masked(const Box *tracker, int axis) {
  if (axis < 0 || axis >= tracker_view(tracker).rank)
    fail(ERROR_INDEX, "there is no axis %d among %d", axis, tracker_view(tracker).rank);
  DType t = tracker_index_type(tracker);
  UOp **ranges = tracker_ranges(tracker, t);
  return depends_on(tracker_index(tracker, ranges, t).valid, ranges[axis]);
}
