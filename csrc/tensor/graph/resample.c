#include "tensor/graph/resample.h"

#include "tensor/graph/arithmetic.h"
#include "tensor/graph/axes.h"
#include "tensor/graph/formula.h"

typedef struct {
  int axis;
  Size old, new, step, start, unit;
  bool is_linear;
} Grid;

static Grid grid_of(UOp *x, int64_t axis, Size length, Arg given, bool is_linear) {
  if (axis < 0 || axis >= tensor_view(x).rank || !arg_is_tuple(given, 3))
    fail(ERROR_VALUE, "resampling needs an axis of the shape %s, and (step, start, unit)",
         tensor_shape_string(x));
  Grid grid = {(int)axis,
               tensor_view(x).shape[axis],
               length,
               size_from_arg(arg_item(given, 0)),
               size_from_arg(arg_item(given, 1)),
               size_from_arg(arg_item(given, 2)),
               is_linear};
  if (size_max(grid.step) < 0 || size_max(grid.unit) < 1)
    fail(ERROR_VALUE, "resampling needs a step of at least 0, and a unit above 0");
  return grid;
}

static UOp *size_like(UOp *like, Size size) {
  return tensor_literal(tensor_device(like), size_to_uop(size, like->dtype), tensor_shape(like));
}

static UOp *with_size(Op op, UOp *a, Size b) { return binary(op, a, size_like(a, b)); }

// Each element's index along an axis, in a type that holds any place as a number of units.
static UOp *counter_along(const Grid *grid, UOp *x, const Axes *shape, int axis) {
  Wide most = (2 * size_max(grid->new) + 2) * size_max(grid->step) +
              (size_max(grid->old) + 2) * size_max(grid->unit);
  UOp *at = tensor_positions(tensor_device(x), arg_tuple(shape->items, (size_t)shape->count), axis);
  return tensor_convert(at, OP_CAST, most > INT32_MAX / 2 ? DT_INT64 : DT_INT32);
}

// The shape of `x` with `length` along the axis. A table's is 1 along the others.
static Axes shape_with(const Grid *grid, UOp *x, Size length, bool is_table) {
  Axes shape = {0};
  for (int axis = 0; axis < tensor_view(x).rank; axis++)
    axes_add(&shape, axis == grid->axis ? length
                     : is_table         ? arg_int(1)
                                        : tensor_view(x).shape[axis]);
  return shape;
}

// Places are exact fractions.
typedef struct {
  UOp *low, *high, *part;
} Place;

static Place place_of(const Grid *grid, UOp *at, DType t) {
  UOp *units = with_size(OP_ADD, with_size(OP_MUL, at, grid->step), grid->start);
  if (size_min(grid->start) < 0) units = with_size(OP_MAX, units, arg_int(0));
  Place place = {.low = with_size(OP_IDIV, units, grid->unit)};
  if (!grid->is_linear) return place;
  UOp *next = with_size(OP_ADD, place.low, arg_int(1));
  place.high = choose(with_size(OP_CMPLT, next, grid->old), next, place.low);
  place.part = over(tensor_convert(with_size(OP_MOD, units, grid->unit), OP_CAST, t),
                    tensor_convert(size_like(at, grid->unit), OP_CAST, t));
  return place;
}

// `shape` starts with the axes of `x`.
static UOp *taken(const Grid *grid, UOp *x, const Axes *shape, UOp *index) {
  UOp *indices[MAX_RANK];
  if (size_max(grid->old) + size_max(grid->new) < INT32_MAX / 4)
    index = tensor_convert(index, OP_CAST, DT_INT32);
  for (int axis = 0; axis < tensor_view(x).rank; axis++)
    indices[axis] = axis == grid->axis
                        ? index
                        : tensor_positions(tensor_device(x),
                                           arg_tuple(shape->items, (size_t)shape->count), axis);
  return tensor_gather(x, indices, (size_t)tensor_view(x).rank);
}

// Where a step is a whole number of elements, or the reverse, loops find a place for nothing.
// Otherwise it may be worked out once, in a table.
static bool is_even(const Grid *grid) {
  return !grid->is_linear && size_min(grid->step) > 0 && size_min(grid->unit) > 0 &&
         (size_divides(grid->step, grid->unit, NULL) || size_divides(grid->unit, grid->step, NULL));
}

static UOp *resampled(const Grid *grid, UOp *x) {
  // One division by a constant costs less than reading a table, whose places must also be checked.
  bool is_cheap = !grid->is_linear && sizes_known((Size[]){grid->step, grid->unit}, 2);
  Axes shape = shape_with(grid, x, grid->new, false),
       table = shape_with(grid, x, grid->new, !is_cheap && !is_even(grid));
  Place place = place_of(grid, counter_along(grid, x, &table, grid->axis), x->dtype);
  if (!grid->is_linear) return taken(grid, x, &shape, place.low);
  // From the nearer neighbour, which makes both ends exact.
  UOp *is_low = is_below(place.part, 0.5);
  UOp *near = taken(grid, x, &shape, choose(is_low, place.low, place.high)),
      *far = taken(grid, x, &shape, choose(is_low, place.high, place.low)),
      *share = choose(is_low, place.part, minus(number(place.part, 1), place.part));
  return plus(near, times(minus(far, near), share));
}

UOp *tensor_resample(UOp *x, int64_t axis, Size length, Arg given, bool is_linear) {
  Grid grid = grid_of(x, axis, length, given, is_linear);
  if (is_linear && !dtype_is_float(x->dtype))
    fail(ERROR_TYPE, "only floats are interpolated, not %s", dtype_string(x->dtype));
  UOp *value = resampled(&grid, x);
  // A band's width must be known.
  if (!dtype_is_float(x->dtype) ||
      !sizes_known((Size[]){grid.old, grid.new, grid.step, grid.start, grid.unit}, 5))
    return value;
  Arg arg = TUPLE(arg_string(is_linear ? "linear" : "nearest"), arg_int((int64_t)1 << axis), given);
  return formula_result(uop_new(OP_FORMULA, x->dtype, SOURCES(value, x), arg));
}

UOp *resampling_derivative(UOp *marker, UOp *gradient, uint32_t source) {
  UOp *x = marker->src[source];
  int axis = ceil_log2(arg_item(marker->arg, 1).integer), rank = tensor_view(x).rank;
  Size length = axis < tensor_view(gradient).rank ? tensor_view(gradient).shape[axis] : NO_ARG;
  Grid grid = grid_of(x, axis, length, arg_item(marker->arg, 2), formula_is(marker, "linear"));
  if (tensor_view(gradient).rank != rank ||
      !sizes_known((Size[]){grid.old, grid.new, grid.step, grid.start, grid.unit}, 5))
    fail(ERROR_VALUE, "a FORMULA for resampling needs lengths that are known");
  // An element is read from the places up to a unit after it, and if linear, as far before it.
  int64_t step = grid.step.integer, reach = grid.is_linear ? grid.unit.integer - 1 : 0;
  Wide band = step ? ceil_div((Wide)reach + grid.unit.integer, step) : grid.new.integer;
  bool has_table = !is_even(&grid) || grid.unit.integer % step;
  Axes shape = shape_with(&grid, x, grid.old, false),
       table = shape_with(&grid, x, grid.old, has_table);
  axes_add(&shape, arg_int((int64_t)MIN(band, grid.new.integer)));
  axes_add(&table, shape.items[rank]);
  UOp *own = counter_along(&grid, x, &table, axis), *at = counter_along(&grid, x, &table, rank);
  if (step) {
    Size offset = size_sub(arg_int(step - 1 - reach), grid.start);
    UOp *units = with_size(OP_ADD, with_size(OP_MUL, own, grid.unit), offset);
    at = plus(at, with_size(OP_IDIV, with_size(OP_MAX, units, arg_int(0)), grid.step));
  }
  DType wide = widened(x)->dtype;
  Place place = place_of(&grid, at, wide);
  UOp *is_not_low = binary(OP_CMPNE, place.low, own), *misses = is_not_low, *weights = NULL;
  if (grid.is_linear) {
    weights = plus(unless(is_not_low, minus(number(place.part, 1), place.part)),
                   unless(binary(OP_CMPNE, place.high, own), place.part));
    misses = binary(OP_AND, misses, binary(OP_CMPNE, place.high, own));
  }
  // With the band outside it, a table is read in whole vectors.
  if (has_table)
    at = stored_rotated(choose(misses, whole_number(at, -1), at), axis, rank, rank + 1);
  UOp *terms = tensor_convert(taken(&grid, gradient, &shape, at), OP_CAST, wide);
  if (weights) terms = times(terms, stored_rotated(weights, axis, rank, rank + 1));
  UOp *sums = axes_replaced(tensor_reduce(terms, OP_ADD, 1u << rank), rank, 1, NULL, 0);
  return tensor_contiguous(tensor_convert(sums, OP_CAST, x->dtype));
}
