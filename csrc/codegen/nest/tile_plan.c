#include "codegen/nest/tile_plan.h"

#include "codegen/lower/linearize.h"
#include "codegen/lower/signature.h"
#include "codegen/nest/places.h"
#include "codegen/nest/work_groups.h"
#include "rewrite/simplify.h"

static Extent extent_of(const Kernel *kernel, AxisSet axes) {
  Extent extent = {axes, arg_int(1)};
  for (size_t a = 0; a < kernel->axes.count; a++)
    if (axes & axis_bit(a)) extent.length = size_mul(extent.length, kernel->axes.items[a].length);
  return extent;
}

// Whether a term is made of those two alone, and is 0 where both are, as they are past the ends.
static bool vanishes_with(UOp *term, UOp *const *operands) {
  Map zeros = {0};
  for (int i = 0; i < 2; i++) map_set(&zeros, operands[i], int_like(operands[i], 0));
  Order rest = toposort(term = graph_substitute(term, &zeros));
  for (size_t at = 0; at < rest.count; at++)
    if (rest.items[at]->op != OP_CONST && !op_is_elementwise(rest.items[at]->op)) return false;
  return uop_equals(tidy(term), 0);
}

// The MUL, SDOT or USDOT whose first two sources are the operands; or NULL.
static UOp *multiplication_in(UOp *term) {
  UOp *dot = term->op == OP_CAST ? term->src[0] : term;
  return term->op == OP_MUL                                    ? term
         : op_is_dot(dot->op) && vanishes_with(term, dot->src) ? dot
                                                               : NULL;
}

bool product_of(const Kernel *kernel, Product *product) {
  if (kernel->axes.count <= kernel->output_count || kernel->axes.count > MAX_AXES ||
      kernel->has_order)
    return false;
  UOp *reduce = LIST_LAST(kernel->axes).owner, *terms = multiplication_in(reduce->src[0]);
  if (kernel->axes.items[kernel->output_count].owner != reduce || reduce->arg.bits != OP_ADD ||
      !terms || dtype_is_bool(reduce->dtype))
    return false;
  Survey survey = survey_of((Kernel *)kernel);
  AxisSet read[2] = {survey_depends(&survey, terms->src[0]) & survey.outputs,
                     survey_depends(&survey, terms->src[1]) & survey.outputs};
  Contraction found = contraction_of((Reads){read, 2, 2});
  if (!found.rows) return false;
  AxisSet batch = survey.outputs & ~found.rows & ~found.columns,
          all[] = {found.rows, found.columns, batch, survey.reduced};
  for (size_t i = 0; i < COUNT_OF(all); i++)
    if (survey_extent(&survey, all[i]) > INT32_MAX / 2) return false;
  for (size_t a = 0; a < kernel->axes.count; a++)
    if (survey_depends(&survey, survey.ranges[a]) != axis_bit(a)) return false;
  bool columns = read[1] & found.columns;
  *product = (Product){reduce,
                       {terms->src[!columns], terms->src[columns]},
                       {extent_of(kernel, found.rows), extent_of(kernel, found.columns)},
                       extent_of(kernel, batch),
                       extent_of(kernel, survey.reduced)};
  return true;
}

static bool walks(const Tiler *tiler, UOp *value, Extent extent) {
  Survey survey = survey_of((Kernel *)tiler->kernel);
  Order order = toposort(value);
  for (size_t i = 0; i < survey.accesses.count; i++)
    if (survey.accesses.items[i].contiguous & axis_bit(innermost_of(extent.axes)) &&
        map_get(&order.positions, survey.accesses.items[i].index))
      return true;
  return false;
}

void set_indices(const Tiler *tiler, Map *indices, Extent extent, UOp *index, UOp *lane) {
  for (size_t a; (a = innermost_of(extent.axes)) != NO_AXIS; lane = NULL) {
    UOp *range = tiler->kernel->axes.items[a].range;
    extent.axes ^= axis_bit(a);
    UOp *own = extent.axes ? uop_binary(OP_MOD, index, range->src[1]) : index;
    map_set(indices, range, lane ? uop_add(own, lane) : own);
    index = uop_binary(OP_IDIV, index, range->src[1]);
  }
}

// A convolution's filters lie in one run, although the windows cut that into short axes.
static void join_depth(const Tiler *tiler, Slice *slice) {
  Extent depth = tiler->product.depth;
  if (is_power_of_two(depth.axes) || !size_is_known(depth.length)) return;
  UOp *term = uop_range(tile_number(tiler, 0), tile_number(tiler, depth.length.integer), -2);
  Place place = {0};
  set_indices(tiler, &place.indices, depth, term, NULL);
  UOp *value = tidy(graph_map(slice->value, at_place, &place));
  int64_t lanes = aligned_lanes(tiler->kernel->target, value, term, MOST_LANES);
  if (lanes > slice->lanes) slice->value = value, slice->term = term, slice->lanes = lanes;
}

bool is_padded_load(const UOp *value) {
  while (value->op == OP_WHERE && value->src[2] == int_like(value, 0)) value = value->src[1];
  return value->op == OP_LOAD;
}

static void plan_reading(const Tiler *tiler, Slice *slice, Extent side) {
  const Target *target = tiler->kernel->target;
  Extent depth = tiler->product.depth;
  bool is_deep = walks(tiler, slice->value, depth) && !walks(tiler, slice->value, side);
  slice->is_read_along_depth = is_deep;
  slice->is_kept_along_depth = tiler->uses_tensor_cores && is_deep;
  slice->lanes = aligned_lanes(target, slice->value,
                               innermost_axis(tiler, is_deep ? depth : side)->range, MOST_LANES);
  if (is_deep) join_depth(tiler, slice);
  // Asynchronous copies came with these tensor cores, and move whole words.
  slice->is_asynchronous = target->tensor_cores && is_padded_load(slice->value) &&
                           is_deep == slice->is_kept_along_depth &&
                           slice->lanes * dtype_bytes(slice->value->dtype) >= 4;
}

bool is_summed_in_blocks(const Product *product) {
  return dtype_is_float(product->reduce->dtype) &&
         size_max(product->depth.length) > 2 * (Wide)SUM_BLOCK;
}

// Nobody shares a thin side, so each value of the other operand is read from shared memory once.
static void share_sides(Tiler *tiler, Slice *shorter, Slice *longer) {
  if (shorter->side >= SMALLEST_TILE) {
    shorter->sharers = longer->sharers = tiler->uses_tensor_cores ? 2 : THREADS_A_SIDE;
    // A second set of accumulators has to fit in the registers.
    if (tiler->uses_tensor_cores && shorter->side == LARGEST_TILE &&
        is_summed_in_blocks(&tiler->product))
      longer->sharers *= 2;
  } else {
    shorter->sharers = 1;
    longer->sharers = tiler->uses_tensor_cores ? MIN(longer->side / FRAGMENT, 4) : longer->side;
  }
  tiler->threads =
      shorter->sharers * longer->sharers * (tiler->uses_tensor_cores ? WARP_THREADS : 1);
}

// Returns the bytes of shared memory. A gap after each line spreads a transposing copy over banks.
static int64_t lay_out(Tiler *tiler, int64_t depth) {
  bool is_ahead = tiler->slices[ROWS].is_asynchronous || tiler->slices[COLUMNS].is_asynchronous;
  tiler->depth = depth;
  tiler->stages = is_ahead && size_max(tiler->product.depth.length) > 2 * (Wide)depth ? 3 : 2;
  int64_t bytes = 0;
  for (Slice *slice = tiler->slices; slice < tiler->slices + 2; slice++) {
    int64_t lines = slice->is_kept_along_depth ? slice->side : depth;
    int64_t gap = tiler->uses_tensor_cores                            ? 0
                  : each_of(slice) == 1 && slice->is_read_along_depth ? 1
                                                                      : RUN;
    slice->pitch = slice->side * depth / lines + gap;
    slice->elements = lines * slice->pitch;
    int64_t own = tiler->stages * slice->elements * dtype_bytes(slice->value->dtype);
    bytes += (int64_t)ceil_div(own, SCRATCH_ALIGNMENT) * SCRATCH_ALIGNMENT;
  }
  return bytes;
}

// A small tile does little for each term, so deeper slices keep more loads in flight and need fewer
// barriers. Returns false if even the shallowest do not fit.
static bool choose_depth(Tiler *tiler, const Slice *shorter, const Slice *longer) {
  bool is_thin = shorter->side < SMALLEST_TILE;
  int64_t least = tiler->uses_tensor_cores ? 2 * FRAGMENT
                                           : MAX(tiler->threads / shorter->side, SHALLOWEST),
          depth = least;
  if (!tiler->uses_tensor_cores)
    depth = MAX(least, is_thin ? 32 : longer->side == LARGEST_TILE ? 8 : 16);
  else if (longer->lanes > 1 && (is_thin || shorter->lanes > 1))
    depth = DEEPEST;
  while (depth > least &&
         size_max(tiler->product.depth.length) < (tiler->uses_tensor_cores ? 4 : 1) * (Wide)depth)
    depth /= 2;
  for (; depth >= least; depth /= 2)
    if (lay_out(tiler, depth) <= tiler->kernel->target->shared_max) return true;
  return false;
}

const char *plan_tiles(Tiler *tiler, const Kernel *kernel, Opt opt) {
  const Target *target = kernel->target;
  *tiler = (Tiler){.kernel = kernel, .uses_tensor_cores = opt.kind == OPT_TC};
  Product *product = &tiler->product;
  if (tiler->uses_tensor_cores && !target->tensor_cores) return "the device has no tensor cores";
  if (!target->has_local) return "the device has no work groups";
  if (kernel->is_stage) return "a stage has only a part of a work group's outputs";
  if (!product_of(kernel, product)) return "the kernel is not a matrix product";
  tiler->index_type = kernel->axes.items[0].range->dtype;
  int64_t most = opt.amount ? opt.amount : LARGEST_TILE;
  int shorter = size_max(product->sides[COLUMNS].length) < size_max(product->sides[ROWS].length);
  for (int side = ROWS; side <= COLUMNS; side++) {
    UOp *operand = product->operands[side];
    UOp *value = tiler->slices[side].value =
        tiler->uses_tensor_cores ? unwidened(operand) : operand;
    if (tiler->uses_tensor_cores &&
        (!value || operand->dtype != DT_FLOAT32 || !dtype_in(value->dtype, target->tensor_cores) ||
         value->dtype != tiler->slices[ROWS].value->dtype))
      return "tensor cores sum products of float16, or of bfloat16, in float32";
    int64_t needed = (int64_t)1 << ceil_log2(size_max(product->sides[side].length)),
            least = side != shorter            ? SMALLEST_TILE
                    : tiler->uses_tensor_cores ? FRAGMENT
                                               : RUN;
    tiler->slices[side].side = MAX(MIN(needed, most), least);
  }
  if (opt.axis || !is_power_of_two(most) || most < SMALLEST_TILE || most > LARGEST_TILE)
    return "the axis must be 0, and the amount 32, 64 or 128";
  for (int side = ROWS; side <= COLUMNS; side++) {
    Slice *slice = &tiler->slices[side];
    plan_reading(tiler, slice, product->sides[side]);
    if (ceil_div(size_max(product->sides[side].length), slice->side) > target->global_max[!side])
      return "there would be too many work groups";
  }
  if (size_max(product->batch.length) > target->global_max[2])
    return "there would be too many work groups";
  share_sides(tiler, &tiler->slices[shorter], &tiler->slices[!shorter]);
  if (tiler->threads > MIN(target->group_threads, target->local_max[0]) ||
      !choose_depth(tiler, &tiler->slices[shorter], &tiler->slices[!shorter]))
    return "the work group would be too large";
  return NULL;
}

const char *why_not_tiled(const Kernel *kernel, Opt opt) {
  Tiler tiler;
  return plan_tiles(&tiler, kernel, opt);
}
