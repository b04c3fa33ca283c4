#include "tensor/graph/windows.h"

#include "tensor/graph/arithmetic.h"
#include "tensor/graph/axes.h"

enum {
  FEW_PHASES = 3, // which are interleaved in registers, since they would fill few lanes
  MANY_TAPS = 8,  // which repay transposing
};

Slide slide_of(Arg arg) {
  bool is_valid = arg_is_tuple(arg, 4);
  for (uint32_t i = 0; is_valid && i < 3; i++)
    is_valid = arg_item(arg, i).kind == ARG_INT && (i > 1 || arg_item(arg, i).integer > 0) &&
               wide_abs(arg_item(arg, i).integer) <= INT64_MAX / 4;
  if (!is_valid)
    fail(ERROR_VALUE, "a window needs a stride and a dilation above 0, and a fixed padding before, "
                      "all below 2**61");
  return (Slide){arg_item(arg, 0).integer, arg_item(arg, 1).integer, arg_item(arg, 2),
                 size_from_arg(arg_item(arg, 3))};
}

UOp *interleaved(UOp *phases, int first, int count, const Size *shape) {
  for (int axis = first; axis < first + count; axis++) phases = axes_joined(phases, axis, 2);
  phases = tensor_contiguous(phases);
  for (int axis = first; axis < first + count; axis++)
    phases = axis_narrowed(phases, axis, arg_int(0), shape[axis]);
  return phases;
}

// The tap that reaches a phase at some turn, and how many strides ahead its window is.
typedef struct {
  UOp *tap, *ahead;
  UOp *misses; // may be NULL
} Reach;

static int64_t turns_of(Slide slide, int64_t taps) {
  return slide.dilation == 1 ? (int64_t)ceil_div(taps, slide.stride) : taps;
}

static UOp *with_number(Op op, UOp *a, Wide b) {
  return binary(op, a, whole_number(a, (int64_t)b));
}

static Reach reach_of(Slide slide, int64_t taps, UOp *phase, UOp *turn) {
  int64_t stride = slide.stride;
  Wide ahead = floor_div(slide.before.integer, stride);
  UOp *place = with_number(OP_ADD, phase, slide.before.integer - ahead * stride);
  if (slide.dilation == 1)
    return (Reach){plus(with_number(OP_MOD, place, stride), with_number(OP_MUL, turn, stride)),
                   minus(with_number(OP_ADD, with_number(OP_IDIV, place, stride), ahead), turn),
                   NULL};
  Wide spare = ceil_div(span_of(slide, taps), stride); // keeps the dividend above 0
  place =
      minus(with_number(OP_ADD, place, spare * stride), with_number(OP_MUL, turn, slide.dilation));
  return (Reach){turn, with_number(OP_ADD, with_number(OP_IDIV, place, stride), ahead - spare),
                 stride > 1 ? with_number(OP_CMPNE, with_number(OP_MOD, place, stride), 0) : NULL};
}

UOp *tensor_fold(UOp *windows, int first, const Slide *slides, int count, Arg shape) {
  View view = {.rank = (int)shape.box->count, .shape = shape.box->items};
  const Size *taps = tensor_view(windows).shape + view.rank;
  Arg device = tensor_device(windows);
  UOp *zeros = tensor_filled(device, uop_int(windows->dtype, 0), shape);
  if (!tensor_size(windows) || !tensor_size(zeros)) return zeros;
  Axes frame = {0};
  DType counter = DT_INT32;
  axes_add_all(&frame, view.shape, first);
  for (int i = 0; i < count; i++) {
    axes_add(&frame, size_ceil_div(view.shape[first + i], slides[i].stride));
    axes_add(&frame, arg_int((int64_t)MIN(slides[i].stride, size_max(view.shape[first + i]))));
    Wide reach = size_max(view.shape[first + i]) + wide_abs(slides[i].before.integer) +
                 span_of(slides[i], taps[i].integer) + slides[i].stride;
    if (reach > INT32_MAX / 4) counter = DT_INT64;
  }
  axes_add_all(&frame, view.shape + first + count, view.rank - first - count);
  int kept = frame.count;
  bool overlaps = false;
  for (int i = 0; i < count; i++) {
    axes_add(&frame, arg_int(turns_of(slides[i], taps[i].integer)));
    overlaps |= !size_is(frame.items[kept + i], 1);
  }

  UOp *at[MAX_RANK] = {0}, *indices[MAX_RANK], *misses = NULL;
  for (int axis = 0; axis < frame.count; axis++)
    at[axis] = tensor_positions(device, arg_tuple(frame.items, (size_t)frame.count), axis);
  for (int axis = 0; axis < view.rank; axis++)
    indices[axis] = at[axis < first ? axis : axis + count];
  for (int i = 0; i < count; i++) {
    UOp *strides = tensor_convert(at[first + 2 * i], OP_CAST, counter);
    Reach reach = reach_of(slides[i], taps[i].integer,
                           tensor_convert(at[first + 2 * i + 1], OP_CAST, counter),
                           tensor_convert(at[kept + i], OP_CAST, counter));
    indices[first + i] = plus(strides, reach.ahead);
    indices[view.rank + i] = reach.tap;
    if (reach.misses) misses = misses ? binary(OP_OR, misses, reach.misses) : reach.misses;
  }
  UOp *terms = tensor_gather(windows, indices, (size_t)view.rank + (size_t)count);
  if (misses) terms = unless(misses, terms);
  terms = widened(terms);

  int64_t phases = slides[count - 1].stride;
  bool has_phases_outside =
      overlaps && first + count == view.rank && phases > 1 && phases <= FEW_PHASES;
  if (has_phases_outside) terms = axes_rotated(terms, kept - 2, kept - 1, kept);
  UOp *sums = tensor_reduce(terms, OP_ADD, run_of_bits(kept, count));
  sums = tensor_convert(axes_replaced(sums, kept, count, NULL, 0), OP_CAST, windows->dtype);
  if (has_phases_outside) sums = axes_rotated(tensor_contiguous(sums), kept - 2, kept - 1, kept);
  return interleaved(sums, first, count, view.shape);
}

UOp *unfold_derivative(UOp *unfold, UOp *gradient) {
  UOp *x = unfold->src[0], *base = gradient->tensor->base;
  View view = tensor_view(x);
  Window window = window_of(unfold->arg, view);
  if (!window.length) return NULL;
  Slide slide = {(int64_t)MAX(MIN(window.step, size_max(view.shape[window.axis])), 1),
                 window.length > 1 ? window.dilation : 1, arg_int(0), arg_int(0)};
  // Lanes go from window to window, and would each take another cache line.
  if (window.axis == view.rank - 1 && window.length >= MANY_TAPS && slide.stride <= FEW_PHASES &&
      tensor_is_whole(gradient) && (tensor_stored(base) || base->op == OP_REDUCE_AXIS))
    gradient = stored_rotated(gradient, window.axis, view.rank, view.rank + 1);
  return tensor_fold(gradient, window.axis, &slide, 1, tensor_shape(x));
}

// Returns how many there are.
static int read_slides(UOp *marker, Slide *slides) {
  View windows = tensor_view(marker->src[0]), x = tensor_view(marker->src[1]);
  int count = windows.rank - x.rank;
  Arg given = arg_item(marker->arg, 2);
  if (count < 1 || count > x.rank || !arg_is_tuple(given, (uint32_t)count) ||
      !sizes_known(windows.shape + x.rank, count))
    fail(ERROR_VALUE, "the shape %s is not that of windows over %s",
         tensor_shape_string(marker->src[0]), tensor_shape_string(marker->src[1]));
  for (int i = 0; i < count; i++) {
    slides[i] = slide_of(arg_item(given, (uint32_t)i));
    // One window has any stride, and a long one would only make phases that are cropped.
    if (size_is(windows.shape[x.rank - count + i], 1))
      slides[i].stride = span_of(slides[i], windows.shape[x.rank + i].integer);
  }
  return count;
}

UOp *tensor_mark_windows(UOp *windows, UOp *x, Arg slides) {
  if (!dtype_is_float(windows->dtype)) return windows;
  UOp *marker = uop_new(
      OP_FORMULA, windows->dtype, SOURCES(windows, x),
      TUPLE(arg_string("windows"), arg_int(run_of_bits(0, tensor_view(windows).rank)), slides));
  tensor_info(marker);
  read_slides(marker, (Slide[MAX_RANK]){0});
  return marker;
}

UOp *windows_derivative(UOp *marker, UOp *gradient, uint32_t source) {
  Slide slides[MAX_RANK];
  int count = read_slides(marker, slides);
  return tensor_fold(gradient, tensor_view(marker->src[source]).rank - count, slides, count,
                     tensor_shape(marker->src[source]));
}
