// The derivative of each op. Where there is a choice, as at ties and zeros, it is PyTorch's.
#include "tensor/graph/arithmetic.h"
#include "tensor/graph/formula.h"
#include "tensor/graph/gradient.h"
#include "tensor/graph/windows.h"

static UOp *like(UOp *a, const UOp *other) { return tensor_convert(a, OP_CAST, other->dtype); }
static UOp *summed(UOp *a, uint32_t axes) {
  return like(tensor_reduce(widened(a), OP_ADD, axes), a);
}
static UOp *is_equal(UOp *a, UOp *b) {
  return unless(binary(OP_CMPNE, a, b), number(widened(a), 1));
}
static UOp *is_zero(UOp *a) { return is_equal(a, number(a, 0)); }
static UOp *zeros_as_ones(UOp *a) { return choose(differs(a, 0), a, number(a, 1)); }

static UOp *of_max(const UOp *node, UOp *value, UOp *gradient, uint32_t source) {
  UOp *own = node->src[source], *other = node->src[!source];
  // From the result, which the next layer keeps anyway, so that a relu's input need not be stored.
  if (node->arg.kind == ARG_INT && node->arg.integer != source)
    return only_if(binary(OP_CMPNE, value, other), gradient);
  if (node->arg.kind != ARG_INT)
    gradient = choose(binary(OP_CMPNE, own, other), gradient, scaled(gradient, 0.5));
  return unless(binary(OP_CMPLT, own, other), gradient);
}

// How often the divisor went into the dividend. The plain quotient could round up to a whole
// number.
static UOp *whole_quotient(UOp *dividend, UOp *divisor, UOp *rest) {
  UOp *x = widened(dividend), *y = widened(divisor);
  UOp *count = nearest_whole(over(choose(is_nan(rest), x, minus(x, widened(rest))), y));
  return like(tensor_mark(count, OP_DETACH), dividend);
}

static UOp *of_elementwise(UOp *node, UOp *value, UOp *gradient, uint32_t source) {
  UOp *x = node->src[0], *y = node->src[node->source_count - 1];
  switch (node->op) {
  case OP_CAST: return like(gradient, x);
  case OP_ADD: return gradient;
  case OP_SUB: return source ? negated(gradient) : gradient;
  case OP_NEG: return negated(gradient);
  case OP_MUL: return times(gradient, source ? x : y);
  case OP_FDIV: return source ? negated(times(gradient, over(value, y))) : over(gradient, y);
  case OP_MOD: return source ? negated(times(gradient, whole_quotient(x, y, value))) : gradient;
  case OP_RECIP: return negated(times(gradient, times(value, value)));
  case OP_SQRT: return over(gradient, scaled(value, 2));
  case OP_EXP: return times(gradient, value);
  case OP_EXP2: return times(gradient, scaled(value, M_LN2));
  case OP_LOG2: return over(gradient, scaled(x, M_LN2));
  case OP_SIN: return times(gradient, unary(OP_COS, x));
  case OP_COS: return negated(times(gradient, unary(OP_SIN, x)));
  case OP_MAX: return of_max(node, value, gradient, source);
  case OP_WHERE: return source == 1 ? only_if(x, gradient) : unless(x, gradient);
  case OP_MULACC: return source == 2 ? gradient : times(gradient, node->src[!source]);
  default: return function_derivative(node, value, gradient, source);
  }
}

// The product of a factor's fellows, given that of all that are not 0 and the count of those that
// are. Dividing the whole product by the factor would fail at 0.
static UOp *product_of_others(UOp *factor, UOp *product, UOp *zeros) {
  return unless(binary(OP_CMPNE, zeros, is_zero(factor)), over(product, zeros_as_ones(factor)));
}

// Counts down in row-major order over the axes, to 1 at the least.
static UOp *countdown(UOp *x, uint32_t axes) {
  View view = tensor_view(x);
  Draft draft;
  draft_init(&draft, view.shape, view.rank);
  int64_t count = 1;
  for (int axis = view.rank; axis-- > 0;) {
    draft.strides[axis] = arg_int(axes >> axis & 1 ? count : 0);
    if (axes >> axis & 1) count *= (int64_t)size_max(view.shape[axis]);
  }
  UOp *counter = tensor_iota(tensor_device(x), count > INT32_MAX / 2 ? DT_INT64 : DT_INT32, count);
  UOp *ranks = tensor_through(counter, tracker_of(draft_finish(&draft)));
  return minus(whole_number(ranks, count), ranks);
}

static UOp *to_first_largest(UOp *x, UOp *value, UOp *gradient, uint32_t axes) {
  UOp *ranks = countdown(x, axes), *none = whole_number(ranks, 0);
  UOp *claims = choose(binary(OP_CMPNE, x, value), choose(is_nan(x), ranks, none), ranks);
  return unless(binary(OP_CMPNE, ranks, tensor_reduce(claims, OP_MAX, axes)), gradient);
}

static UOp *of_reduction(UOp *node, UOp *value, UOp *gradient) {
  UOp *x = node->src[0];
  uint32_t axes = reduced_axes(node, tensor_view(x).rank);
  if (arg_item(node->arg, 0).bits == OP_ADD) return tensor_broadcast_to(gradient, tensor_shape(x));
  if (arg_item(node->arg, 0).bits == OP_MUL)
    return times(gradient, product_of_others(x, tensor_reduce(zeros_as_ones(x), OP_MUL, axes),
                                             summed(is_zero(x), axes)));
  if (x->op == OP_FIRST_WINS) return to_first_largest(x, value, gradient, axes);
  UOp *share = like(over(widened(gradient), summed(is_equal(x, value), axes)), x);
  return unless(binary(OP_CMPNE, x, value), share);
}

static UOp *sums_from_the_end(UOp *a, int axis) {
  Arg steps[MAX_RANK];
  for (int other = 0; other < tensor_view(a).rank; other++)
    steps[other] = arg_int(other == axis ? -1 : 1);
  Arg flip = arg_tuple(steps, tensor_view(a).rank);
  return tensor_move(tensor_scan(tensor_move(a, OP_STRIDE, flip), OP_ADD, axis), OP_STRIDE, flip);
}

static UOpList positions_of(UOp *a, int count) {
  UOpList indices = {SCRATCH(UOp *, count), (size_t)count, (size_t)count};
  for (int axis = 0; axis < count; axis++)
    indices.items[axis] = tensor_positions(tensor_device(a), tensor_shape(a), axis);
  return indices;
}

static UOp *scatter_sum(UOp *target, UOp *values, UOp *const *indices, size_t count) {
  return like(tensor_scatter(widened(number(target, 0)), widened(values), indices, count, OP_ADD),
              target);
}

static UOp *of_scan(UOp *node, UOp *value, UOp *gradient) {
  UOp *x = node->src[0];
  int axis = (int)arg_item(arg_item(node->arg, 1), 0).integer;
  if (arg_item(node->arg, 0).bits == OP_ADD) return sums_from_the_end(gradient, axis);
  if (arg_item(node->arg, 0).bits == OP_MAX) {
    UOpList indices = positions_of(x, tensor_view(x).rank);
    UOp *own = indices.items[axis], *none = minus(own, own);
    indices.items[axis] = tensor_scan(choose(binary(OP_CMPLT, x, value), none, own), OP_MAX, axis);
    return scatter_sum(x, gradient, indices.items, indices.count);
  }
  UOp *zeros = tensor_scan(is_zero(x), OP_ADD, axis);
  UOp *terms = times(gradient, tensor_scan(zeros_as_ones(x), OP_MUL, axis));
  return choose(
      differs(x, 0),
      over(sums_from_the_end(unless(differs(zeros, 0), terms), axis), zeros_as_ones(x)),
      unless(differs(zeros, 1), sums_from_the_end(unless(differs(zeros, 1), terms), axis)));
}

static UOp *of_scatter(UOp *node, UOp *value, UOp *gradient, uint32_t source) {
  UOp *target = node->src[0], *values = node->src[1], *const *indices = node->src + 2;
  size_t count = node->source_count - 2;
  Arg op = arg_item(node->arg, 0);
  if (op.kind == ARG_NONE && !source)
    return (arg_item(node->arg, 1).bits ? tensor_scatter_apart : tensor_scatter)(
        gradient, number(values, 0), indices, count, OP_NOOP);
  if (op.kind == ARG_NONE) {
    // A small part is put aside, so that the whole can then be cleared in place.
    UOp *part = tensor_gather(gradient, indices, count);
    return tensor_size(part) < tensor_size(gradient) / 2 ? tensor_contiguous(part) : part;
  }
  if (op.bits == OP_ADD) return source ? tensor_gather(gradient, indices, count) : gradient;
  if (op.bits == OP_MUL) {
    UOp *product =
        tensor_scatter(zeros_as_ones(target), zeros_as_ones(values), indices, count, OP_MUL);
    UOp *zeros = tensor_scatter(is_zero(target), is_zero(values), indices, count, OP_ADD);
    if (!source) return times(gradient, product_of_others(target, product, zeros));
    return product_of_others(values, tensor_gather(times(gradient, product), indices, count),
                             tensor_gather(zeros, indices, count));
  }
  UOp *reached = tensor_gather(value, indices, count);
  UOp *winners =
      tensor_scatter(is_equal(target, value), is_equal(values, reached), indices, count, OP_ADD);
  UOp *share = like(over(widened(gradient), winners), target);
  return source ? unless(binary(OP_CMPNE, values, reached), tensor_gather(share, indices, count))
                : unless(binary(OP_CMPNE, target, value), share);
}

// Puts zeros between the elements along each axis, then reverses it if the step is negative.
static UOp *of_stride(UOp *node, UOp *gradient) {
  View view = tensor_view(node->src[0]);
  Arg signs[MAX_RANK];
  for (int axis = 0; axis < view.rank; axis++) {
    int64_t step = arg_item(node->arg, axis).integer;
    signs[axis] = arg_int(step < 0 ? -1 : 1);
    if (step == 1 || step == -1) continue;
    Size shape[MAX_RANK];
    memcpy(shape, tensor_view(gradient).shape, view.rank * sizeof(Size));
    shape[axis] = view.shape[axis];
    UOpList indices = positions_of(
        tensor_literal(tensor_device(gradient), uop_bool(true), arg_tuple(shape, view.rank)),
        view.rank);
    UOp *place = indices.items[axis];
    UOp *distance =
        whole_number(place, (int64_t)MIN(wide_abs(step), MAX(size_max(shape[axis]), 1)));
    indices.items[axis] = binary(OP_IDIV, place, distance);
    gradient = unless(binary(OP_CMPNE, binary(OP_MOD, place, distance), whole_number(place, 0)),
                      tensor_gather(gradient, indices.items, indices.count));
  }
  return tensor_move(gradient, OP_STRIDE, arg_tuple(signs, view.rank));
}

static UOp *of_movement(UOp *node, UOp *gradient) {
  View before = tensor_view(node->src[0]), after = tensor_view(gradient);
  Arg entries[MAX_RANK];
  uint32_t expanded = 0;
  if (node->op == OP_RESHAPE) {
    if (gradient->tensor->tracker->count > MOST_VIEWS) gradient = tensor_contiguous(gradient);
    return tensor_move(gradient, OP_RESHAPE, tensor_shape(node->src[0]));
  }
  if (node->op == OP_UNFOLD) return unfold_derivative(node, gradient);
  if (node->op == OP_STRIDE) return of_stride(node, gradient);
  for (int axis = 0; axis < before.rank; axis++) {
    Arg entry = arg_item(node->arg, axis);
    if (node->op == OP_PERMUTE) entries[entry.integer] = arg_int(axis);
    if (node->op == OP_PAD)
      entries[axis] = TUPLE(arg_item(entry, 0), size_add(arg_item(entry, 0), before.shape[axis]));
    if (node->op == OP_SHRINK)
      entries[axis] = TUPLE(arg_item(entry, 0), size_sub(before.shape[axis], arg_item(entry, 1)));
    expanded |= (uint32_t)!arg_same(before.shape[axis], after.shape[axis]) << axis;
  }
  if (node->op == OP_EXPAND) return summed(gradient, expanded);
  Op inverse = node->op == OP_PERMUTE ? OP_PERMUTE : node->op == OP_PAD ? OP_SHRINK : OP_PAD;
  return tensor_move(gradient, inverse, arg_tuple(entries, before.rank));
}

// A transposed or reshaped view is undone. Any other is summed back element by element.
static UOp *of_view(UOp *node, UOp *gradient) {
  UOp *x = node->src[0];
  Box *tracker = node->arg.box;
  if (tracker_has_mask(tracker)) fail(ERROR_RUNTIME, "a masked VIEW has no gradient");
  bool is_same_size = arg_same(tracker_size(tracker), tracker_size(x->tensor->tracker));
  Box *inverse = is_same_size ? tracker_invert(tracker, tensor_shape(x)) : NULL;
  if (inverse) return tensor_through(gradient, inverse);
  return like(tensor_update(widened(number(x, 0)), tracker, widened(gradient), OP_ADD), x);
}

UOp *derivative(UOp *node, UOp *value, UOp *gradient, uint32_t source) {
  UOp *x = node->src[source];
  if (!dtype_is_float(x->dtype)) return NULL;
  switch (node->op) {
  case OP_ALIAS:
  case OP_FIRST_WINS:
  case OP_TRACK:
  case OP_CONTIGUOUS: return gradient;
  case OP_AFTER: return source ? gradient : NULL;
  case OP_CONTIGUOUS_BACKWARD: return tensor_contiguous(gradient);
  case OP_FORMULA: return formula_derivative(node, value, gradient, source);
  case OP_COPY: return tensor_copy_to(gradient, tensor_device(x));
  case OP_CALL:
    fail(ERROR_RUNTIME, "a custom kernel has no gradient: give it one, or detach() its tensors");
  case OP_REDUCE_AXIS: return of_reduction(node, value, gradient);
  case OP_SCAN: return of_scan(node, value, gradient);
  case OP_GATHER: return scatter_sum(x, gradient, node->src + 1, node->source_count - 1);
  case OP_SCATTER: return of_scatter(node, value, gradient, source);
  case OP_VIEW: return of_view(node, gradient);
  default:
    return op_is_movement(node->op) ? of_movement(node, gradient)
                                    : of_elementwise(node, value, gradient, source);
  }
}
