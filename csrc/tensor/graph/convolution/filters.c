// The gradient of the filters: each window times its response, summed over the batch and the image.
#include "tensor/graph/arithmetic.h"
#include "tensor/graph/convolution/forms.h"

enum {
  SHORTEST_BLOCK = 256, // beside which storing its sums costs little
  ENOUGH_BLOCKS = 8,    // for the threads
};

// Of the first `count` axes, the one at which a block of about `wanted` terms ends, or -1 if all of
// them make no more. `piece` is how much of that axis the block has.
static int block_end(const Size *shape, int count, double wanted, int64_t *piece) {
  double terms = 1;
  for (int axis = count; axis-- > 0; terms *= (double)size_max(shape[axis])) {
    if (terms * (double)size_max(shape[axis]) <= 2 * wanted) continue;
    int64_t length = (int64_t)size_max(shape[axis]), most = (int64_t)MAX(wanted / terms, 1);
    if (!size_is_known(shape[axis])) {
      *piece = 1;
      return most > 4 ? axis - 1 : axis;
    }
    // One that divides the axis leaves no rest.
    for (*piece = most; *piece > most / 2; --*piece)
      if (length % *piece == 0) return axis;
    *piece = most;
    return axis;
  }
  return -1;
}

// The sum of products over the first `count` axes, which are dropped. A long one is taken in
// blocks, which gives the threads more to share, and keeps what each packs in its cache.
static UOp *summed_in_blocks(UOp *first, UOp *second, int count, double wanted) {
  const Size *shape = tensor_view(first).shape;
  int64_t piece = 1;
  int cut = block_end(shape, count, wanted, &piece);
  if (cut < 0)
    return axes_replaced(tensor_reduce(times(first, second), OP_ADD, run_of_bits(0, count)), 0,
                         count, NULL, 0);
  Size length = shape[cut], left = piece > 1 ? arg_int(length.integer % piece) : arg_int(0),
       whole = size_sub(length, left);
  UOp *total = NULL;
  for (int is_rest = 0; is_rest <= !size_is(left, 0); is_rest++) {
    UOp *factors[] = {first, second};
    for (int i = 0; i < 2; i++)
      factors[i] =
          is_rest ? axis_split(axis_narrowed(factors[i], cut, whole, length), cut, arg_int(1), left)
                  : axis_split(axis_narrowed(factors[i], cut, arg_int(0), whole), cut,
                               size_apply(OP_IDIV, whole, arg_int(piece)), arg_int(piece));
    UOp *sums = tensor_contiguous(
        tensor_reduce(times(factors[0], factors[1]), OP_ADD, run_of_bits(cut + 1, count - cut)));
    sums = tensor_reduce(sums, OP_ADD, run_of_bits(0, cut + 1));
    total = sum_of(total, sums);
  }
  return axes_replaced(total, 0, count + 1, NULL, 0);
}

// Its packed panel stays in the cache, and its partial sums are no larger than the responses.
static double block_for(const Processor *cpu, double places, double window) {
  double cached = (double)cpu->cached_bytes / cpu->cache_line;
  return MAX(MIN(places / ENOUGH_BLOCKS, cached), MAX(window, SHORTEST_BLOCK));
}

UOp *filters_from(UOp *images, UOp *responses, const Geometry *geometry, const Size *shape) {
  int count = geometry->count, rank = count + LEADING_AXES, summed = count + 1;
  responses = in_groups(responses, 1, geometry->groups);
  double outputs = most_in(tensor_view(responses).shape + 2, 1),
         places = (double)tensor_size(responses) / most_in(shape, 1),
         window = most_in(shape + 1, rank - 1);
  // Lanes go along the windows if storing those costs less than transposing the result would.
  // Otherwise they go along the outputs, and no gate slows the reading of single pixels.
  bool is_wide = geometry->cpu && 2 * outputs >= (double)lanes_of(geometry),
       has_taps = most_in(shape + LEADING_AXES, count) > 1,
       stores_windows = is_wide && has_taps && places <= outputs,
       has_outputs_last = is_wide && has_taps && !stores_windows;
  bool has_channels_last = is_better_with_channels_last(images, responses, geometry, outputs,
                                                        most_in(shape + LEADING_AXES, count));
  if (has_channels_last) images = stored_with_axis_last(images, 1);
  if (stores_windows) {
    images = stored_rotated(images, 0, 1, rank);
    responses = stored_rotated(responses, 0, 1, rank + 1);
  }
  UOp *frame = padded_images(images, geometry);
  if (has_outputs_last && tracker_has_mask(frame->tensor->tracker) &&
      (double)tensor_size(frame) <= places * window * (double)geometry->groups)
    frame = tensor_contiguous(frame);
  // Both start with (batch, places..., groups).
  UOp *windows = axes_rotated(windows_of(frame, shape + LEADING_AXES, geometry), 1, 3, 3 + count);
  responses = axes_rotated(responses, 1, 3, 3 + count);
  if (stores_windows) {
    windows = stored_rotated(axes_rotated(windows, 0, 1, summed), 0, summed, summed + rank);
    responses = axes_rotated(responses, 0, 1, summed);
  }
  windows = with_new_axes(windows, has_outputs_last ? summed + rank : summed + 1, 1);
  responses = with_new_axes(responses, has_outputs_last ? summed + 1 : summed + 2, rank - 1);
  if (has_channels_last) windows = axes_rotated(windows, summed + 2, summed + 3, summed + rank + 1);
  double block = geometry->cpu ? block_for(geometry->cpu, places, window) : INFINITY;
  UOp *filters = summed_in_blocks(windows, responses, summed, block);
  if (has_channels_last) filters = axes_rotated(tensor_contiguous(filters), 2, rank, rank + 1);
  if (!has_outputs_last) return axes_joined(filters, 0, 2);
  return tensor_contiguous(
      axes_joined(axes_rotated(tensor_contiguous(filters), 1, rank, rank + 1), 0, 2));
}
