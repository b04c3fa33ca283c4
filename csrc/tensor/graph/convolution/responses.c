// The convolution itself: each window of the images times the filters.
#include "tensor/graph/arithmetic.h"
#include "tensor/graph/convolution/forms.h"

enum {
  EMPTY_SHARE = 16, // one lane in this many may as well stay empty
  FEW_GATES = 9,    // of a window, which cost no more than storing its frame
  MOST_GROWTH = 4,  // of an image, by a frame that is stored to save gates
  SHORT_LANES = 8,  // 16-bit values in a GPU's widest load
};

UOp *in_groups(UOp *node, int axis, int64_t groups) {
  Size length = tensor_view(node).shape[axis];
  return axis_split(node, axis, arg_int(groups),
                    groups > 1 ? size_apply(OP_IDIV, length, arg_int(groups)) : length);
}

UOp *padded_images(UOp *images, const Geometry *geometry) {
  Margins margins[MAX_RANK] = {0};
  for (int i = 0; i < geometry->count; i++)
    margins[LEADING_AXES + i] = (Margins){geometry->slides[i].before, geometry->slides[i].after};
  return reframed(images, margins);
}

UOp *windows_of(UOp *images, const Size *taps, const Geometry *geometry) {
  for (int i = 0; i < geometry->count; i++)
    images = axis_unfolded(images, LEADING_AXES + i, taps[i].integer, geometry->slides[i].stride,
                           geometry->slides[i].dilation);
  return in_groups(images, 1, geometry->groups);
}

static double empty_lanes(const Geometry *geometry, int64_t run) {
  return (double)floor_mod(-run, lanes_of(geometry)) / (double)run;
}

// The length of a row of responses.
static int64_t row_of(UOp *images, Bank bank, const Geometry *geometry) {
  int last = geometry->count - 1;
  Slide slide = geometry->slides[last];
  return length_along(images, last).integer + slide.before.integer + slide.after.integer + 1 -
         span_of(slide, taps_of(bank)[last].integer);
}

// How the windows are read. A stored frame has no gates, so they need no packing. If the zeros
// before each of its rows are also those after the row above, it is one run that fills every lane.
typedef struct {
  bool is_stored;
  int64_t pitch; // of the rows in such a run, or 0. Responses past the end of a row are dropped
} Frame;

// 0 if its rows cannot share their zeros.
static int64_t shared_pitch(UOp *images, Bank bank, const Geometry *geometry) {
  int last = geometry->count - 1;
  const Slide *slide = &geometry->slides[last];
  if (!last || slide[-1].stride > 1 || !size_is_known(slide[-1].after) ||
      MIN(slide->before.integer, slide->after.integer) < 0)
    return 0;
  int64_t pitch =
      MAX(row_of(images, bank, geometry),
          length_along(images, last).integer + MAX(slide->before.integer, slide->after.integer));
  return span_of(*slide, taps_of(bank)[last].integer) <= pitch + 1 ? pitch : 0;
}

// With one channel nothing is packed, so every tap of every response has a gate.
static bool has_costly_gates(UOp *images, Bank bank, const Geometry *geometry) {
  const Size *taps = taps_of(bank);
  double window = most_in(taps, geometry->count);
  if (!size_is(taps[-1], 1) ||
      (double)tensor_size(images) * window < MUCH_WORK / (double)lanes_of(geometry) ||
      window <= (geometry->slides[geometry->count - 1].stride > 1 ? 1 : FEW_GATES))
    return false;
  UOp *frame = padded_images(images, geometry);
  return tracker_has_mask(frame->tensor->tracker) &&
         tensor_size(frame) / MOST_GROWTH <= tensor_size(images);
}

// Each way's cost is a share of the multiply-adds. A ragged row also has a tile that is half busy.
static Frame frame_for(UOp *images, Bank bank, const Geometry *geometry) {
  int last = geometry->count - 1;
  Slide slide = geometry->slides[last];
  const Size *taps = taps_of(bank);
  if (!geometry->cpu || !view_is_known(tensor_view(images)) || !size_is_known(slide.after))
    return (Frame){0};
  if (has_costly_gates(images, bank, geometry)) return (Frame){true, 0};
  if (slide.stride > 1 || size_is(taps[-1], 1) || size_is(taps[last], 1) ||
      MAX(slide.before.integer, slide.after.integer) <= 0)
    return (Frame){0};
  int64_t row = row_of(images, bank, geometry), pitch = shared_pitch(images, bank, geometry);
  if (pitch == row) return (Frame){true, pitch};
  double outputs = most_in(tensor_view(bank.filters).shape + 1, bank.output_axes),
         packed = geometry->cpu->packing_operations / outputs * (1 - 2 / most_in(taps, last + 1)),
         in_rows = 2 * empty_lanes(geometry, row),
         in_one_run = (double)(pitch - row) / (double)row +
                      geometry->cpu->moving_operations / most_in(taps - 1, last + 2);
  if ((double)tensor_size(images) * outputs * most_in(taps, last + 1) < MUCH_WORK)
    return (Frame){0};
  // Reading in place is fast only while one tap finds the lines of the last in the cache.
  if (outputs > geometry->cpu->packed_reuse || slide.dilation > lanes_of(geometry) / 2 ||
      bank.has_channels_last)
    return (Frame){0};
  if (pitch && in_one_run < MIN(packed, in_rows)) return (Frame){true, pitch};
  return (Frame){in_rows < packed, 0};
}

static UOp *windows_across_rows(UOp *images, const Size *taps, const Geometry *given,
                                int64_t pitch) {
  Geometry geometry = *given;
  int last = --geometry.count, axis = LEADING_AXES + last - 1;
  Slide along = geometry.slides[last], *down = &geometry.slides[last - 1];
  down->after.integer++;
  Size spare = arg_int(pitch - length_along(images, last).integer - along.before.integer);
  UOp *frame = tensor_contiguous(
      axis_reframed(padded_images(images, &geometry), axis + 1, along.before, spare));
  Size places =
      arg_int(length_along(frame, last - 1).integer - span_of(*down, taps[last - 1].integer));
  frame = axis_reframed(axes_joined(frame, axis, 2), axis, arg_int(0),
                        arg_int(span_of(along, taps[last].integer) - 1 - pitch));
  down->dilation = size_mul(arg_int(down->dilation), arg_int(pitch)).integer;
  UOp *windows = windows_of(frame, taps, &geometry);
  windows = axis_unfolded(windows, axis + 1, taps[last].integer, 1, along.dilation);
  return axis_split(windows, axis + 1, places, arg_int(pitch));
}

static UOp *windows_in(Frame frame, UOp *images, const Size *taps, const Geometry *geometry) {
  if (frame.pitch) return windows_across_rows(images, taps, geometry, frame.pitch);
  images = padded_images(images, geometry);
  return windows_of(frame.is_stored ? tensor_contiguous(images) : images, taps, geometry);
}

bool is_better_with_channels_last(UOp *images, UOp *other, const Geometry *geometry, double outputs,
                                  double window) {
  Size channels = tensor_view(images).shape[1];
  return !geometry->cpu && tensor_is_widened(images) && tensor_is_widened(other) &&
         size_is_known(channels) && channels.integer / geometry->groups % SHORT_LANES == 0 &&
         window > 1 && outputs >= gpu_processor.warp &&
         (double)tensor_size(images) * outputs * window >= MUCH_WORK;
}

UOp *stored_with_axis_last(UOp *node, int axis) {
  int rank = tensor_view(node).rank;
  UOp *narrow = tensor_unwidened(node);
  UOp *widened =
      UOP(OP_CAST, node->dtype, tensor_contiguous(axes_rotated(narrow, axis, axis + 1, rank)));
  tensor_info(widened);
  return axes_rotated(widened, axis, rank - 1, rank);
}

UOp *summed_windows(UOp *images, Bank bank, const Geometry *geometry) {
  int count = geometry->count, first = 2 + bank.output_axes, end = first + 1 + count;
  if (is_better_with_channels_last(images, bank.filters, geometry,
                                   most_in(tensor_view(bank.filters).shape + 1, bank.output_axes),
                                   most_in(taps_of(bank), count))) {
    images = stored_with_axis_last(images, 1);
    bank = (Bank){stored_with_axis_last(bank.filters, first - 1), bank.output_axes, true};
  }
  Frame frame = frame_for(images, bank, geometry);
  UOp *windows = windows_in(frame, images, taps_of(bank), geometry);
  windows = with_new_axes(axes_rotated(windows, 3, 3 + count, 3 + 2 * count), 2, bank.output_axes);
  UOp *filters = with_new_axes(with_new_axes(bank.filters, end - 1, count), 0, 1);
  if (bank.has_channels_last) {
    windows = axes_rotated(windows, first, first + 1, end);
    filters = axes_rotated(filters, first, first + 1, end);
  }
  UOp *sums = tensor_reduce(times(windows, filters), OP_ADD, run_of_bits(first, count + 1));
  sums = axes_replaced(sums, first, count + 1, NULL, 0);
  int64_t row = frame.pitch ? row_of(images, bank, geometry) : 0;
  if (frame.pitch == row) return sums;
  return axis_narrowed(tensor_contiguous(sums), first + count - 1, arg_int(0), arg_int(row));
}

bool is_better_with_batch_last(UOp *images, Bank bank, const Geometry *geometry,
                               const Size *places) {
  View view = tensor_view(images), filters = tensor_view(bank.filters);
  int last = geometry->count - 1;
  if (!geometry->cpu || !sizes_known(view.shape, view.rank) || !sizes_known(places, last + 1) ||
      geometry->slides[last].stride > 1)
    return false;
  int64_t run = places[last].integer;
  bool keeps_width = last && arg_same(places[last], length_along(images, last)) &&
                     geometry->slides[last - 1].stride == 1;
  if (keeps_width || frame_for(images, bank, geometry).pitch) run *= places[last - 1].integer;
  double saved = empty_lanes(geometry, run) - empty_lanes(geometry, run * view.shape[0].integer) +
                 (view.shape[0].integer > 1 ? share_saved_by_parts(images, bank, geometry) : 0),
         work = most_in(filters.shape, filters.rank),
         moves = (double)view.shape[1].integer + most_in(filters.shape, 1 + bank.output_axes);
  return saved * EMPTY_SHARE > 1 && saved * work > moves * geometry->cpu->moving_operations;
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
  UOp *sums = summed_in_parts(with_new_axes(image, 0, 1), bank, &widened, batch.integer);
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
