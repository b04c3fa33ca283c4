#include "tensor/graph/convolution.h"

#include "ir/build.h"
#include "tensor/graph/convolution/forms.h"
#include "tensor/graph/formula.h"

// A form is named for what it makes. Its operands are the other two, in this order.
typedef enum { RESPONSES, IMAGES, FILTERS, FORMS } Form;
static const char *const form_names[FORMS] = {"responses", "images", "filters"};

static Form operand_role(Form form, uint32_t operand) {
  return (Form)(operand + (operand >= (uint32_t)form));
}

enum { GROUPS, IS_FOR_GPU, FIRST_SLIDE }; // the items of a geometry's arg

static bool is_count(Arg arg) { return arg.kind == ARG_INT && arg.integer > 0; }

static Geometry geometry_of(Arg arg, UOp *first, UOp *second) {
  int rank = tensor_view(first).rank;
  Geometry geometry = {.count = rank - LEADING_AXES};
  if (geometry.count > MAX_SLIDES)
    fail(ERROR_VALUE, "a convolution has at most %d axes, not %d", MAX_SLIDES, geometry.count);
  bool is_valid = geometry.count > 0 && tensor_view(second).rank == rank &&
                  arg_is_tuple(arg, FIRST_SLIDE + (uint32_t)geometry.count) &&
                  is_count(arg_item(arg, GROUPS));
  if (!is_valid)
    fail(ERROR_VALUE, "a convolution needs groups, and operands with a slide for each later axis");
  for (int i = 0; i < geometry.count; i++)
    geometry.slides[i] = slide_of(arg_item(arg, FIRST_SLIDE + (uint32_t)i));
  geometry.groups = arg_item(arg, GROUPS).integer;
  if (!arg_same(arg_item(arg, IS_FOR_GPU), arg_bool(true)))
    geometry.cpu = cpu_processor(cpu_level());
  return geometry;
}

static Arg geometry_arg(const Geometry *geometry) {
  Arg items[FIRST_SLIDE + MAX_SLIDES] = {arg_int(geometry->groups), arg_bool(!geometry->cpu)};
  for (int i = 0; i < geometry->count; i++) {
    Slide slide = geometry->slides[i];
    items[FIRST_SLIDE + i] =
        TUPLE(arg_int(slide.stride), arg_int(slide.dilation), slide.before, slide.after);
  }
  return arg_tuple(items, FIRST_SLIDE + (size_t)geometry->count);
}

static int64_t taps_along(UOp *filters, int slide) {
  Size taps = length_along(filters, slide);
  if (!is_count(taps))
    fail(ERROR_VALUE, "filters of shape %s need fixed lengths above 0",
         tensor_shape_string(filters));
  return taps.integer;
}

// `parts` has the two operands. The result has the given shape.
static UOp *convolved(Form form, UOp *const parts[FORMS], const Geometry *geometry, Arg shape) {
  UOp *first = parts[operand_role(form, 0)], *second = parts[operand_role(form, 1)];
  UOp *value = tensor_filled(tensor_device(first), uop_int(first->dtype, 0), shape);
  if (tensor_size(value) && tensor_size(first) && tensor_size(second))
    value = form == RESPONSES ? responses_to(first, second, geometry, shape.box->items)
            : form == IMAGES  ? images_from(first, second, geometry, shape.box->items)
                              : filters_from(second, first, geometry, shape.box->items);
  if (!dtype_is_float(value->dtype)) return value;
  // The CAST above a marker would be a second copy of a value that is stored below it.
  bool is_stored = value->op == OP_CONTIGUOUS;
  Arg arg = TUPLE(arg_string(form_names[form]), arg_int(run_of_bits(0, (int)shape.box->count)),
                  geometry_arg(geometry));
  UOp *marker = uop_new(OP_FORMULA, value->dtype,
                        SOURCES(is_stored ? value->src[0] : value, first, second), arg);
  UOp *result = formula_result(marker);
  return is_stored ? tensor_contiguous(result) : result;
}

// Leaves out the taps at each end that meet nothing but padding, as most do on a tiny image.
static UOp *without_idle_taps(UOp *filters, int at, Slide *slide, Size length, Size places) {
  if (!size_is_known(length) || !size_is_known(places)) return filters;
  int64_t taps = taps_along(filters, at), before = slide->before.integer;
  Wide first =
           MAX(ceil_div(before - (Wide)(places.integer - 1) * slide->stride, slide->dilation), 0),
       last = MIN(floor_div((Wide)length.integer - 1 + before, slide->dilation), taps - 1);
  if (first > last) return filters;
  Size front = arg_int((int64_t)-first), back = arg_int((int64_t)(last + 1 - taps));
  slide->before = size_add(slide->before, size_mul(front, arg_int(slide->dilation)));
  slide->after = size_add(slide->after, size_mul(back, arg_int(slide->dilation)));
  if (size_is(front, 0) && size_is(back, 0)) return filters;
  // The gradient has zeros in a pattern that would spoil the vectors of any kernel that made them.
  return axis_reframed(tensor_mark(filters, OP_CONTIGUOUS_BACKWARD), LEADING_AXES + at, front,
                       back);
}

UOp *tensor_convolve(UOp *images, UOp *filters, Arg given) {
  Geometry geometry = geometry_of(given, images, filters);
  Size shape[MAX_RANK] = {tensor_view(images).shape[0], tensor_view(filters).shape[0]};
  for (int i = 0; i < geometry.count; i++) {
    Slide *slide = &geometry.slides[i];
    Size length = length_along(images, i),
         padded = size_add(length, size_add(slide->before, slide->after));
    Arg window = TUPLE(arg_int(0), arg_int(taps_along(filters, i)), arg_int(slide->stride),
                       arg_int(slide->dilation));
    Size places = shape[LEADING_AXES + i] =
        window_of(window, (View){.rank = 1, .shape = &padded}).count;
    filters = without_idle_taps(filters, i, slide, length, places);
  }
  return convolved(RESPONSES, (UOp *[FORMS]){[IMAGES] = images, [FILTERS] = filters}, &geometry,
                   arg_tuple(shape, (size_t)geometry.count + LEADING_AXES));
}

UOp *tensor_convolve_transposed(UOp *responses, UOp *filters, Arg given) {
  Geometry geometry = geometry_of(given, responses, filters);
  Size shape[MAX_RANK] = {tensor_view(responses).shape[0],
                          size_mul(tensor_view(filters).shape[1], arg_int(geometry.groups))};
  for (int i = 0; i < geometry.count; i++) {
    Slide slide = geometry.slides[i];
    Size last_start =
        size_mul(size_add(length_along(responses, i), arg_int(-1)), arg_int(slide.stride));
    Size covered = size_add(last_start, arg_int(span_of(slide, taps_along(filters, i))));
    shape[LEADING_AXES + i] = size_sub(covered, size_add(slide.before, slide.after));
    if (size_min(shape[LEADING_AXES + i]) < 1)
      fail(ERROR_VALUE, "the padding leaves nothing of the transposed convolution of %s by %s",
           tensor_shape_string(responses), tensor_shape_string(filters));
  }
  return convolved(IMAGES, (UOp *[FORMS]){[RESPONSES] = responses, [FILTERS] = filters}, &geometry,
                   arg_tuple(shape, (size_t)geometry.count + LEADING_AXES));
}

// FORMS if it names none.
static Form form_of(const UOp *marker) {
  Form form = RESPONSES;
  while (form < FORMS && !formula_is(marker, form_names[form])) form++;
  return form;
}

bool is_convolution(const UOp *marker) {
  return form_of(marker) != FORMS && marker->source_count == 3 && arg_is_tuple(marker->arg, 3);
}

// Rows that share their filters are a longer batch, and others are more groups.
UOp *convolution_of_rows(UOp *marker, UOp *first, UOp *second) {
  Form form = form_of(marker);
  Geometry geometry = geometry_of(arg_item(marker->arg, 2), marker->src[1], marker->src[2]);
  Size rows = tensor_view(first).shape[0];
  bool has_filter_rows = tensor_view(second).rank == tensor_view(first).rank;
  if (has_filter_rows && !size_is_known(rows))
    fail(ERROR_VALUE, "vmap needs a fixed length for a convolution's filters, or their gradient");
  if (has_filter_rows) geometry.groups *= rows.integer;
  int axes[FORMS] = {[RESPONSES] = has_filter_rows, [IMAGES] = has_filter_rows};
  UOp *parts[FORMS] = {first, first, second};
  for (uint32_t i = 0; i < (has_filter_rows ? 2 : 1); i++) {
    Form role = operand_role(form, i);
    parts[role] =
        axes_joined(axes_rotated(i ? second : first, 0, 1, axes[role] + 1), axes[role], 2);
  }
  View row = tensor_view(marker);
  int axis = axes[form];
  Size shape[MAX_RANK];
  memcpy(shape, row.shape, row.rank * sizeof(Size));
  shape[axis] = size_mul(rows, row.shape[axis]);
  UOp *whole = convolved(form, parts, &geometry, arg_tuple(shape, row.rank));
  return axes_rotated(axis_split(whole, axis, rows, row.shape[axis]), 0, axis, axis + 1);
}

UOp *convolution_derivative(UOp *marker, UOp *gradient, uint32_t source) {
  Form form = form_of(marker);
  UOp *parts[FORMS] = {gradient, gradient, gradient}, *other = marker->src[3 - source];
  Geometry geometry = geometry_of(arg_item(marker->arg, 2), gradient, other);
  geometry_of(arg_item(marker->arg, 2), gradient, marker->src[source]);
  for (uint32_t i = 0; i < 2; i++) parts[operand_role(form, i)] = marker->src[i + 1];
  for (int i = 0; i < geometry.count; i++) taps_along(parts[FILTERS], i);
  return convolved(operand_role(form, source - 1), parts, &geometry,
                   tensor_shape(marker->src[source]));
}
