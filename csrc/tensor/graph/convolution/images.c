// The transposed convolution, which is also the gradient of the images.
#include "tensor/graph/arithmetic.h"
#include "tensor/graph/convolution/forms.h"

enum { MANY_PASSES = 4 }; // over the filters, which repay transposing them first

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
    Phases own = {.first = (int64_t)floor_mod(place, slide.stride),
                  .count = 1,
                  .first_tap = tap,
                  .taps = (int64_t)ceil_div(taps - tap, tap_step),
                  .tap_step = tap_step,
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
  Margins others[MAX_RANK] = {0};
  for (int i = 0; i < count; i++)
    others[4 + 2 * i] =
        (Margins){arg_int(chosen[i]->first),
                  arg_int(strided->slides[i].stride - chosen[i]->first - chosen[i]->count)};
  return reframed(moved_by(images, OP_PERMUTE, &order), others);
}

// A tile's places share one pass over the filters.
static double passes_for(UOp *responses, const Geometry *geometry) {
  View view = tensor_view(responses);
  return most_in(view.shape, 1) * most_in(view.shape + LEADING_AXES, geometry->count) /
         ((double)geometry->cpu->chains * geometry->cpu->cache_line / dtype_bytes(DT_FLOAT32));
}

static double bytes_in_group(UOp *filters, const Geometry *geometry) {
  return (double)tensor_size(filters) / (double)geometry->groups * dtype_bytes(filters->dtype);
}

// The sum over outputs goes down the columns of the filters, which is slow if they are large. A
// schedule packs those of a plain matrix for itself.
static bool is_slow_to_read(UOp *filters, const Geometry *geometry) {
  return geometry->cpu && bytes_in_group(filters, geometry) >= 2 * geometry->cpu->cached_bytes &&
         most_in(tensor_view(filters).shape + LEADING_AXES, geometry->count) > 1;
}

// A phase reads only some of the taps, so with strides those are stored apart.
static Bank transposed_bank(UOp *responses, UOp *filters, const Geometry *geometry,
                            bool is_strided) {
  bool is_stored =
      is_slow_to_read(filters, geometry) && passes_for(responses, geometry) >= MANY_PASSES &&
      (is_strided || bytes_in_group(filters, geometry) >= geometry->cpu->uncached_bytes);
  Bank bank = {in_groups(filters, 0, geometry->groups), 1, is_stored && is_strided};
  if (is_stored)
    bank.filters =
        stored_rotated(bank.filters, 1, 2, is_strided ? tensor_view(filters).rank + 1 : 3);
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
         most_in(places, geometry->count) >= (double)lanes_of(geometry) &&
         most_in(tensor_view(filters).shape, 1) >=
             (double)geometry->groups * (double)lanes_of(geometry);
}

// Their windows are then small beside the filters, and come from a plain product of matrices.
static bool has_few_places(UOp *responses, UOp *filters, const Geometry *geometry) {
  View view = tensor_view(responses);
  return is_slow_to_read(filters, geometry) && view_is_known(view) &&
         passes_for(responses, geometry) <= 1 &&
         most_in(view.shape + LEADING_AXES, geometry->count) >= (double)lanes_of(geometry);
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
  if (is_mostly_edge(responses, filters, given, shape) || has_few_places(responses, filters, given))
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
    slide->stride = (int64_t)MIN(slide->stride, size_max(length)); // now the phases that are used
    is_strided |= slide->stride > 1;
  }
  Bank bank = transposed_bank(responses, filters, given, is_strided);
  bool has_batch_last = is_better_with_batch_last(responses, bank, &unstrided, strides);
  UOp *images = NULL;
  for (int next = 0; next < count;) {
    UOp *part = images_in_phases(responses, bank, &geometry, chosen, has_batch_last);
    images = sum_of(images, part);
    for (next = 0; next < count && chosen[next]++ == &LIST_LAST(lists[next]); next++)
      chosen[next] = lists[next].items;
  }
  images = axes_joined(images, 1, 2);
  if (is_strided && has_batch_last) images = stored_rotated(images, 0, 1, tensor_view(images).rank);
  if (is_strided || has_batch_last) return interleaved(images, LEADING_AXES, count, shape);
  return tensor_move(images, OP_RESHAPE, whole);
}
