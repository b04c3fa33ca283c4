// The convolution itself: each window of the images times the filters.
#include "tensor/graph/arithmetic.h"
#include "tensor/graph/convolution/forms.h"

enum {
  EMPTY_SHARE = 8,       // one lane in this many may as well stay empty
  TRANSPOSING_COST = 48, // multiply-adds that take as long as moving one element does
  PACKING_COST = 5,      // likewise for one element of a window
  FEW_OUTPUTS = 64,      // beside which that is not small
};

UOp *in_groups(UOp *node, int axis, int64_t groups) {
  Size length = tensor_view(node).shape[axis];
  return axis_split(node, axis, arg_int(groups),
                    groups > 1 ? size_apply(OP_IDIV, length, arg_int(groups)) : length);
}

UOp *padded_images(UOp *images, const Geometry *geometry) {
  for (int i = 0; i < geometry->count; i++)
    images = axis_reframed(images, LEADING_AXES + i, geometry->slides[i].before,
                           geometry->slides[i].after);
  return images;
}

UOp *windows_of(UOp *images, const Size *taps, const Geometry *geometry) {
  for (int i = 0; i < geometry->count; i++)
    images = axis_unfolded(images, LEADING_AXES + i, taps[i].integer, geometry->slides[i].stride,
                           geometry->slides[i].dilation);
  return in_groups(images, 1, geometry->groups);
}

static const Size *taps_of(Bank bank) {
  return tensor_view(bank.filters).shape + bank.output_axes + 2;
}

static double empty_lanes(int64_t run) {
  return (double)floor_mod(-run, WHOLE_VECTOR) / (double)run;
}

// Windows that have no gates need no packing. But the rows of an image are then no longer one run.
static bool is_better_stored(UOp *frame, Bank bank, const Geometry *geometry) {
  int last = geometry->count - 1;
  Slide slide = geometry->slides[last];
  const Size *taps = taps_of(bank);
  if (!tracker_has_mask(frame->tensor->tracker) || !view_is_known(tensor_view(frame)) ||
      size_is(taps[-1], 1) || size_is(taps[last], 1) || most_in(taps, last + 1) < 3 ||
      slide.stride > 1 || slide.dilation > WHOLE_VECTOR / 2)
    return false;
  double outputs = most_in(tensor_view(bank.filters).shape + 1, bank.output_axes);
  int64_t row = length_along(frame, last).integer + 1 - span_of(slide, taps[last].integer);
  return outputs <= FEW_OUTPUTS && empty_lanes(row) * outputs < PACKING_COST;
}

// Whether the padding makes each row of responses as long as a row of the image and its zeros.
static bool has_room_between_rows(UOp *images, Bank bank, const Geometry *geometry) {
  int last = geometry->count - 1;
  const Slide *slide = &geometry->slides[last];
  int64_t reach = span_of(*slide, taps_of(bank)[last].integer) - 1;
  return last && reach && !size_is(taps_of(bank)[-1], 1) && slide->stride == 1 &&
         slide[-1].stride == 1 && size_is(slide->before, reach) && size_is(slide->after, reach) &&
         view_is_known(tensor_view(images)) && size_is_known(slide[-1].after);
}

// The zeros before each row are then those after the row above, and one run of memory has them all.
static UOp *windows_across_rows(UOp *images, const Size *taps, const Geometry *given) {
  Geometry geometry = *given;
  int last = --geometry.count, axis = LEADING_AXES + last - 1;
  Slide along = geometry.slides[last], *down = &geometry.slides[last - 1];
  down->after.integer++;
  UOp *frame = tensor_contiguous(
      axis_reframed(padded_images(images, &geometry), axis + 1, along.before, arg_int(0)));
  Size rows = tensor_view(frame).shape[axis], row = tensor_view(frame).shape[axis + 1];
  Size places = arg_int(rows.integer - span_of(*down, taps[last - 1].integer));
  frame = axis_reframed(axes_joined(frame, axis, 2), axis, arg_int(0), size_sub(along.after, row));
  down->dilation = size_mul(arg_int(down->dilation), row).integer;
  UOp *windows = windows_of(frame, taps, &geometry);
  windows = axis_unfolded(windows, axis + 1, taps[last].integer, 1, along.dilation);
  return axis_split(windows, axis + 1, places, row);
}

static UOp *windows_for(UOp *images, Bank bank, const Geometry *geometry) {
  if (has_room_between_rows(images, bank, geometry))
    return windows_across_rows(images, taps_of(bank), geometry);
  UOp *frame = padded_images(images, geometry);
  if (is_better_stored(frame, bank, geometry)) frame = tensor_contiguous(frame);
  return windows_of(frame, taps_of(bank), geometry);
}

UOp *summed_windows(UOp *images, Bank bank, const Geometry *geometry) {
  int count = geometry->count, first = 2 + bank.output_axes, end = first + 1 + count;
  UOp *windows = windows_for(images, bank, geometry);
  windows = with_new_axes(axes_rotated(windows, 3, 3 + count, 3 + 2 * count), 2, bank.output_axes);
  UOp *filters = with_new_axes(with_new_axes(bank.filters, end - 1, count), 0, 1);
  if (bank.has_channels_last) {
    windows = axes_rotated(windows, first, first + 1, end);
    filters = axes_rotated(filters, first, first + 1, end);
  }
  UOp *sums = tensor_reduce(times(windows, filters), OP_ADD, run_of_bits(first, count + 1));
  return axes_replaced(sums, first, count + 1, NULL, 0);
}

bool is_better_with_batch_last(UOp *images, Bank bank, const Geometry *geometry,
                               const Size *places) {
  View view = tensor_view(images), filters = tensor_view(bank.filters);
  int last = geometry->count - 1;
  if (!sizes_known(view.shape, view.rank) || !sizes_known(places, last + 1) ||
      geometry->slides[last].stride > 1)
    return false;
  int64_t run = places[last].integer;
  bool keeps_width = last && arg_same(places[last], length_along(images, last)) &&
                     geometry->slides[last - 1].stride == 1;
  if (keeps_width || has_room_between_rows(images, bank, geometry)) run *= places[last - 1].integer;
  double saved = empty_lanes(run) - empty_lanes(run * view.shape[0].integer),
         work = most_in(filters.shape, filters.rank),
         moves = (double)view.shape[1].integer + most_in(filters.shape, 1 + bank.output_axes);
  return saved * EMPTY_SHARE > 1 && saved * work > moves * TRANSPOSING_COST;
}

// A batch that lies innermost makes one image, whose rows and dilation are that many times as long.
UOp *summed_with_batch_last(UOp *images, Bank bank, const Geometry *geometry) {
  int rank = tensor_view(images).rank;
  Size batch = tensor_view(images).shape[0];
  Geometry widened = *geometry;
  Slide *slide = &widened.slides[geometry->count - 1];
  *slide = (Slide){1, size_mul(arg_int(slide->dilation), batch).integer,
                   size_mul(slide->before, batch), size_mul(slide->after, batch)};
  UOp *image = axes_joined(tensor_contiguous(axes_rotated(images, 0, 1, rank)), rank - 2, 2);
  UOp *sums = tensor_contiguous(summed_windows(with_new_axes(image, 0, 1), bank, &widened));
  int last = tensor_view(sums).rank - 1;
  sums = axis_split(sums, last, size_apply(OP_IDIV, tensor_view(sums).shape[last], batch), batch);
  return axes_rotated(axes_joined(sums, 0, 2), 0, last, last + 1);
}

UOp *responses_to(UOp *images, UOp *filters, const Geometry *geometry, const Size *shape) {
  Bank bank = {in_groups(filters, 0, geometry->groups), 1, false};
  if (is_better_with_batch_last(images, bank, geometry, shape + LEADING_AXES))
    return tensor_contiguous(axes_joined(summed_with_batch_last(images, bank, geometry), 1, 2));
  return axes_joined(summed_windows(images, bank, geometry), 1, 2);
}
