// Each form is arranged so that its sum of products reads memory well and multiplies few zeros.
#include "tensor/graph/convolution_forms.h"

#include "tensor/graph/arithmetic.h"
#include "tensor/graph/axes.h"

// Graphs are built before there is a target, so these are for the widest vectors of float32.
enum {
  WHOLE_VECTOR = 16,
  EMPTY_SHARE = 8,         // one lane in this many may as well stay empty
  TRANSPOSING_COST = 48,   // multiply-adds that take as long as moving one element does
  PACKING_COST = 5,        // likewise for one element of a window
  FEW_OUTPUTS = 64,        // beside which that is not small
  SUM_BLOCK = 2048,        // terms whose packed panel stays in the cache
  SHORTEST_BLOCK = 256,    // beside which storing its sums costs little
  ENOUGH_BLOCKS = 8,       // for the threads
  LARGE_FILTERS = 1 << 16, // elements that are not likely to be in the cache
};

static UOp *in_groups(UOp *node, int axis, int64_t groups) {
  Size length = tensor_view(node).shape[axis];
  return axis_split(node, axis, arg_int(groups),
                    groups > 1 ? size_apply(OP_IDIV, length, arg_int(groups)) : length);
}

static UOp *padded(UOp *images, const Geometry *geometry) {
  for (int i = 0; i < geometry->count; i++)
    images = axis_reframed(images, LEADING_AXES + i, geometry->slides[i].before,
                           geometry->slides[i].after);
  return images;
}

// (batch, groups, channels, places..., taps...), of images that are padded already.
static UOp *windows_of(UOp *images, const Size *taps, const Geometry *geometry) {
  for (int i = 0; i < geometry->count; i++)
    images = axis_unfolded(images, LEADING_AXES + i, taps[i].integer, geometry->slides[i].stride,
                           geometry->slides[i].dilation);
  return in_groups(images, 1, geometry->groups);
}

static double most_in(const Size *sizes, int count) {
  double product = 1;
  for (int i = 0; i < count; i++) product *= (double)size_max(sizes[i]);
  return product;
}

// Filters of (groups, outputs..., channels, taps...) give (batch, groups, outputs..., places...).
typedef struct {
  UOp *filters;
  int output_axes;
  bool has_channels_last; // in memory, and so innermost in the sum
} Bank;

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
      axis_reframed(padded(images, &geometry), axis + 1, along.before, arg_int(0)));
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
  UOp *frame = padded(images, geometry);
  if (is_better_stored(frame, bank, geometry)) frame = tensor_contiguous(frame);
  return windows_of(frame, taps_of(bank), geometry);
}

static UOp *summed_windows(UOp *images, Bank bank, const Geometry *geometry) {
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

// Lanes run along a row, or through a whole image if it keeps its width. Where that is short and
// ragged, the batch can fill them, for the price of transposing the images and the responses.
static bool is_better_with_batch_last(UOp *images, Bank bank, const Geometry *geometry,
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
static UOp *summed_with_batch_last(UOp *images, Bank bank, const Geometry *geometry) {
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

// A place in an image is a whole number of strides and a *phase*. Only some taps reach a phase, and
// they make a convolution of stride 1. Neighbouring phases that differ only in their first tap
// share one, as more outputs.
typedef struct {
  int64_t first, count;
  int64_t first_tap, taps, tap_step;
  int64_t offset; // from a whole number of strides to the response that the first tap reads
  Slide slide;
} Phases;
typedef LIST(Phases) PhaseList;

static PhaseList phases_of(Slide slide, int64_t taps, Size responses, Size length, Size strides) {
  PhaseList found = {0};
  int64_t common = (int64_t)gcd(slide.stride, slide.dilation), tap_step = slide.stride / common;
  for (int64_t tap = 0; tap < MIN(taps, tap_step); tap++) {
    int64_t place = tap * slide.dilation - slide.before.integer;
    Phases own = {(int64_t)floor_mod(place, slide.stride),
                  1,
                  tap,
                  (int64_t)ceil_div(taps - tap, tap_step),
                  tap_step,
                  .offset = (int64_t)-floor_div(place, slide.stride)};
    if (own.first >= size_max(length)) continue;
    Phases *last = found.count ? &LIST_LAST(found) : NULL;
    if (last && last->first + last->count == own.first && last->first_tap + last->count == tap &&
        last->taps == own.taps && last->offset == own.offset) {
      last->count++;
      continue;
    }
    int64_t dilation = slide.dilation / common;
    own.slide = (Slide){1, dilation, arg_int((own.taps - 1) * dilation - own.offset),
                        size_add(size_sub(strides, responses), arg_int(own.offset))};
    LIST_PUSH(found, own);
  }
  return found;
}

// (batch, groups, channels, then for each axis its strides and its phases), from filters of
// (groups, channels, outputs, taps...).
static UOp *images_in_phases(UOp *responses, Bank bank, const Geometry *strided,
                             const Phases *const *chosen, bool has_batch_last) {
  Geometry geometry = *strided;
  int count = geometry.count;
  Axes steps = {0}, order = {0};
  for (int i = 0; i < count; i++) {
    const Phases *own = chosen[i];
    int64_t end = own->first_tap + own->count + (own->taps - 1) * own->tap_step;
    bank.filters =
        axis_unfolded(axis_narrowed(bank.filters, 3 + i, arg_int(own->first_tap), arg_int(end)),
                      3 + i, own->taps, 1, own->tap_step);
    geometry.slides[i] = own->slide;
  }
  for (int a = 0; a < 3 + 2 * count; a++) axes_add(&steps, arg_int(a < 3 + count ? 1 : -1));
  bank.filters = axes_rotated(moved_by(bank.filters, OP_STRIDE, &steps), 2, 3, 3 + count);
  bank.output_axes = 1 + count;
  UOp *images =
      (has_batch_last ? summed_with_batch_last : summed_windows)(responses, bank, &geometry);
  axes_add_run(&order, 0, 3);
  for (int i = 0; i < count; i++)
    axes_add_all(&order, (Arg[]){arg_int(3 + count + i), arg_int(3 + i)}, 2);
  images = moved_by(images, OP_PERMUTE, &order);
  for (int i = 0; i < count; i++)
    images =
        axis_reframed(images, 4 + 2 * i, arg_int(chosen[i]->first),
                      arg_int(strided->slides[i].stride - chosen[i]->first - chosen[i]->count));
  return images;
}

// The sum over outputs goes down the columns of the filters, which is slow if they are large. A
// schedule packs those of a plain matrix for itself.
static Bank transposed_bank(UOp *filters, int64_t groups) {
  View view = tensor_view(filters);
  Bank bank = {in_groups(filters, 0, groups), 1,
               tensor_size(filters) / groups >= LARGE_FILTERS &&
                   most_in(view.shape + LEADING_AXES, view.rank - LEADING_AXES) > 1};
  if (bank.has_channels_last) bank.filters = stored_rotated(bank.filters, 1, 2, view.rank + 1);
  bank.filters = axes_rotated(bank.filters, 1, 2, 3);
  return bank;
}

// Where the windows are so few that most of an image is edge, its taps would mostly meet zeros.
static bool is_mostly_edge(UOp *responses, UOp *filters, const Geometry *geometry,
                           const Size *shape) {
  const Size *places = tensor_view(responses).shape + LEADING_AXES;
  double growth = 1;
  for (int i = 0; i < geometry->count; i++)
    if (!size_is(places[i], 1))
      growth *= most_in(shape + LEADING_AXES + i, 1) / most_in(places + i, 1) /
                (double)geometry->slides[i].stride;
  return growth > 1.5 && sizes_known(places, geometry->count) &&
         most_in(places, geometry->count) >= WHOLE_VECTOR &&
         most_in(tensor_view(filters).shape, 1) >= (double)geometry->groups * WHOLE_VECTOR;
}

static UOp *images_from_windows(UOp *responses, UOp *filters, const Geometry *geometry, Arg shape) {
  int count = geometry->count, taps_end = 4 + count;
  responses = with_new_axes(in_groups(responses, 1, geometry->groups), 3, 1 + count);
  filters =
      with_new_axes(with_new_axes(in_groups(filters, 0, geometry->groups), 0, 1), taps_end, count);
  UOp *windows = tensor_contiguous(tensor_reduce(times(responses, filters), OP_ADD, 1u << 2));
  windows = axes_joined(axes_rotated(windows, 4, taps_end, taps_end + count), 1, 3);
  return tensor_fold(windows, LEADING_AXES, geometry->slides, count, shape);
}

UOp *images_from(UOp *responses, UOp *filters, const Geometry *given, const Size *shape) {
  Geometry geometry = *given;
  int count = geometry.count;
  Arg whole = arg_tuple(shape, (size_t)count + LEADING_AXES);
  if (is_mostly_edge(responses, filters, given, shape))
    return images_from_windows(responses, filters, given, whole);
  PhaseList lists[MAX_SLIDES] = {0};
  const Phases *chosen[MAX_SLIDES];
  Size strides[MAX_SLIDES];
  Geometry unstrided = geometry;
  bool is_strided = false;
  for (int i = 0; i < count; i++) {
    Slide *slide = &geometry.slides[i];
    int64_t taps = length_along(filters, i).integer;
    Size length = shape[LEADING_AXES + i], places = length_along(responses, i);
    // One window has any stride, and with a long one no tap meets a zero.
    if (size_is(places, 1)) slide->stride = span_of(*slide, taps);
    strides[i] = size_apply(OP_MAX, size_ceil_div(length, slide->stride), arg_int(1));
    lists[i] = phases_of(*slide, taps, places, length, strides[i]);
    if (!lists[i].count)
      return tensor_filled(tensor_device(responses), uop_int(responses->dtype, 0), whole);
    chosen[i] = lists[i].items;
    unstrided.slides[i] = chosen[i]->slide;
    is_strided |= slide->stride > 1;
  }
  Bank bank = transposed_bank(filters, geometry.groups);
  bool has_batch_last = is_better_with_batch_last(responses, bank, &unstrided, strides);
  UOp *images = NULL;
  for (int next = 0; next < count;) {
    UOp *part = images_in_phases(responses, bank, &geometry, chosen, has_batch_last);
    images = images ? plus(images, part) : part;
    for (next = 0; next < count && chosen[next]++ == &LIST_LAST(lists[next]); next++)
      chosen[next] = lists[next].items;
  }
  images = axes_joined(images, 1, 2);
  if (is_strided && has_batch_last) images = stored_rotated(images, 0, 1, tensor_view(images).rank);
  if (is_strided || has_batch_last) return interleaved(images, LEADING_AXES, count, shape);
  return tensor_move(images, OP_RESHAPE, whole);
}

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
    total = total ? plus(total, sums) : sums;
  }
  return axes_replaced(total, 0, count + 1, NULL, 0);
}

UOp *filters_from(UOp *images, UOp *responses, const Geometry *geometry, const Size *shape) {
  int count = geometry->count, rank = count + LEADING_AXES, summed = count + 1;
  responses = in_groups(responses, 1, geometry->groups);
  double outputs = most_in(tensor_view(responses).shape + 2, 1),
         places = (double)tensor_size(responses) / most_in(shape, 1),
         window = most_in(shape + 1, rank - 1);
  // Lanes go along the windows if storing those costs less than transposing the result would.
  // Otherwise they go along the outputs, and no gate slows the reading of single pixels.
  bool is_wide = outputs >= WHOLE_VECTOR / 2, has_taps = most_in(shape + LEADING_AXES, count) > 1,
       stores_windows = is_wide && has_taps && places <= outputs,
       has_outputs_last = is_wide && has_taps && !stores_windows;
  if (stores_windows) {
    images = stored_rotated(images, 0, 1, rank);
    responses = stored_rotated(responses, 0, 1, rank + 1);
  }
  UOp *frame = padded(images, geometry);
  if (has_outputs_last && tracker_has_mask(frame->tensor->tracker))
    frame = tensor_contiguous(frame);
  // These are (batch, places..., groups, channels, taps...) and (batch, places..., groups,
  // outputs).
  UOp *windows = axes_rotated(windows_of(frame, shape + LEADING_AXES, geometry), 1, 3, 3 + count);
  responses = axes_rotated(responses, 1, 3, 3 + count);
  if (stores_windows) {
    windows = stored_rotated(axes_rotated(windows, 0, 1, summed), 0, summed, summed + rank);
    responses = axes_rotated(responses, 0, 1, summed);
  }
  windows = with_new_axes(windows, has_outputs_last ? summed + rank : summed + 1, 1);
  responses = with_new_axes(responses, has_outputs_last ? summed + 1 : summed + 2, rank - 1);
  // Blocks as long as a window have partial sums no larger than the responses.
  double block = MAX(MIN(places / ENOUGH_BLOCKS, SUM_BLOCK), MAX(window, SHORTEST_BLOCK));
  UOp *filters = summed_in_blocks(windows, responses, summed, block);
  if (!has_outputs_last) return axes_joined(filters, 0, 2);
  return tensor_contiguous(
      axes_joined(axes_rotated(tensor_contiguous(filters), 1, rank, rank + 1), 0, 2));
}
