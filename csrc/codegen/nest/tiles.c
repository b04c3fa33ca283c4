#include "codegen/nest/tiles.h"

#include "codegen/lower/linearize.h"
#include "codegen/lower/signature.h"
#include "codegen/nest/loopify.h"
#include "codegen/nest/nest_builder.h"
#include "codegen/nest/places.h"
#include "codegen/nest/work_groups.h"
#include "ir/alu.h"
#include "rewrite/simplify.h"

enum { ROWS, COLUMNS };
enum {
  THREADS_A_SIDE = 16, // of a group without tensor cores
  WARPS_A_SIDE = 2,    // of a group with them
  TENSOR_DEPTH = 32,
  FRAGMENT_DEPTH = TENSOR_DEPTH / 4, // the part of it that one thread holds
  MOST_EACH = 8,                     // rows or columns of a thread
  RUN = 4,                           // neighbouring outputs of a thread without tensor cores
  SUM_BLOCK = 4096,                  // terms that one accumulator takes, if there are many more
};

// One operand's slice in shared memory: lines of `pitch`, with a gap after every `period` of them
// so that threads which read together use different banks.
typedef struct {
  UOp *value, *memory;
  int64_t side, pitch, period, gap, elements;
  bool is_read_along_depth, is_kept_along_depth;
} Slice;

typedef struct {
  const Kernel *kernel;
  Product product;
  Slice slices[2];
  bool uses_tensor_cores;
  int64_t threads, depth; // of a group, and of a slice
  DType index_type;
  UOp *thread, *starts[2], *batch;
} Tiler;

static Extent extent_of(const Kernel *kernel, AxisSet axes) {
  Extent extent = {axes, arg_int(1)};
  for (size_t a = 0; a < kernel->axes.count; a++)
    if (axes & axis_bit(a)) extent.length = size_mul(extent.length, kernel->axes.items[a].length);
  return extent;
}

bool product_of(const Kernel *kernel, Product *product) {
  if (kernel->axes.count <= kernel->output_count || kernel->axes.count > MAX_AXES ||
      kernel->has_order)
    return false;
  UOp *reduce = LIST_LAST(kernel->axes).owner, *terms = reduce->src[0];
  if (kernel->axes.items[kernel->output_count].owner != reduce || reduce->arg.bits != OP_ADD ||
      terms->op != OP_MUL || dtype_is_bool(reduce->dtype))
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

static const Axis *innermost_axis(const Tiler *tiler, Extent extent) {
  return &tiler->kernel->axes.items[innermost_of(extent.axes)];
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

// How many rows or columns a thread has a part in.
static int64_t each_of(const Slice *slice) { return slice->side / THREADS_A_SIDE; }

static void lay_out(const Tiler *tiler, Slice *slice, Extent side) {
  slice->is_read_along_depth =
      walks(tiler, slice->value, tiler->product.depth) && !walks(tiler, slice->value, side);
  slice->is_kept_along_depth = tiler->uses_tensor_cores && slice->is_read_along_depth;
  int64_t lines = slice->is_kept_along_depth ? slice->side : tiler->depth;
  slice->pitch = slice->side * tiler->depth / lines;
  if (!tiler->uses_tensor_cores)
    slice->period = 1, slice->gap = RUN;
  else if (slice->is_kept_along_depth)
    slice->period = each_of(slice), slice->gap = TENSOR_DEPTH;
  else
    slice->period = FRAGMENT_DEPTH, slice->gap = 16;
  slice->elements = lines * slice->pitch + lines / slice->period * slice->gap;
}

static const char *plan_tiles(Tiler *tiler, const Kernel *kernel, Opt opt) {
  const Target *target = kernel->target;
  *tiler = (Tiler){.kernel = kernel, .uses_tensor_cores = opt.kind == OPT_TC};
  Product *product = &tiler->product;
  if (tiler->uses_tensor_cores && !target->tensor_cores) return "the device has no tensor cores";
  if (!target->has_local) return "the device has no work groups";
  if (kernel->is_stage) return "a stage has only a part of a work group's outputs";
  if (!product_of(kernel, product)) return "the kernel is not a matrix product";
  int64_t most = opt.amount ? opt.amount : LARGEST_TILE, bytes = 0;
  for (int side = ROWS; side <= COLUMNS; side++) {
    UOp *operand = product->operands[side];
    UOp *value = tiler->slices[side].value =
        tiler->uses_tensor_cores ? unwidened(operand) : operand;
    if (tiler->uses_tensor_cores &&
        (!value || operand->dtype != DT_FLOAT32 || !dtype_in(value->dtype, target->tensor_cores) ||
         value->dtype != tiler->slices[ROWS].value->dtype))
      return "tensor cores sum products of float16, or of bfloat16, in float32";
    int64_t needed = (int64_t)1 << ceil_log2(size_max(product->sides[side].length));
    tiler->slices[side].side = MAX(MIN(needed, most), SMALLEST_TILE);
  }
  if (opt.axis || !is_power_of_two(most) || most < SMALLEST_TILE || most > LARGEST_TILE)
    return "the axis must be 0, and the amount 32, 64 or 128";
  tiler->threads = tiler->uses_tensor_cores ? WARPS_A_SIDE * WARPS_A_SIDE * WARP_THREADS
                                            : THREADS_A_SIDE * THREADS_A_SIDE;
  tiler->depth = tiler->uses_tensor_cores ? TENSOR_DEPTH : most == LARGEST_TILE ? 8 : 16;
  for (int side = ROWS; side <= COLUMNS; side++) {
    Slice *slice = &tiler->slices[side];
    lay_out(tiler, slice, product->sides[side]);
    bytes += 2 * slice->elements * dtype_bytes(slice->value->dtype) + SCRATCH_ALIGNMENT;
    if (ceil_div(size_max(product->sides[side].length), slice->side) > target->global_max[!side])
      return "there would be too many work groups";
  }
  if (size_max(product->batch.length) > target->global_max[2])
    return "there would be too many work groups";
  if (tiler->threads > MIN(target->group_threads, target->local_max[0]) ||
      bytes > target->shared_max)
    return "the work group would be too large";
  return NULL;
}

const char *why_not_tiled(const Kernel *kernel, Opt opt) {
  Tiler tiler;
  return plan_tiles(&tiler, kernel, opt);
}

static UOp *number(const Tiler *tiler, int64_t value) { return uop_int(tiler->index_type, value); }

static void locate(const Tiler *tiler, Place *place, Extent extent, UOp *index, int64_t lanes) {
  UOp *lane = lanes > 1 ? uop_range(number(tiler, 0), number(tiler, lanes), -1) : NULL;
  Size run = lane ? innermost_axis(tiler, extent)->length : arg_int(1);
  bool is_one_run = size_is_known(run) && run.integer % lanes == 0;
  if (lane) place->lane = lane;
  if (!is_one_run) index = uop_add(index, lane);
  place->gate = gate_and(place->gate, uop_less(index, size_to_uop(extent.length, index->dtype)));
  for (size_t a; (a = innermost_of(extent.axes)) != NO_AXIS; lane = NULL) {
    UOp *range = tiler->kernel->axes.items[a].range;
    extent.axes ^= axis_bit(a);
    UOp *own = extent.axes ? uop_binary(OP_MOD, index, range->src[1]) : index;
    map_set(&place->indices, range, lane && is_one_run ? uop_add(own, lane) : own);
    index = uop_binary(OP_IDIV, index, range->src[1]);
  }
}

static Place place_in_batch(const Tiler *tiler) {
  Place place = {0};
  locate(tiler, &place, tiler->product.batch, tiler->batch, 1);
  place.gate = NULL;
  return place;
}

static UOp *element(const Slice *slice, UOp *half, UOp *across, UOp *deep) {
  UOp *line = slice->is_kept_along_depth ? across : deep,
      *along = slice->is_kept_along_depth ? deep : across;
  UOp *start =
      uop_add(times(line, slice->pitch), times(uop_by(OP_IDIV, line, slice->period), slice->gap));
  return uop_index(slice->memory, uop_add(times(half, slice->elements), uop_add(start, along)),
                   NULL);
}

// Adds the stores that copy slice `step` of an operand, padded with zeros, into its half of memory.
static void copy_slice(const Tiler *tiler, int side, UOp *step, UOpList *stores) {
  const Slice *slice = &tiler->slices[side];
  const Product *product = &tiler->product;
  bool is_deep = slice->is_read_along_depth;
  int64_t each = slice->side * tiler->depth / tiler->threads;
  int64_t lanes =
      aligned_lanes(tiler->kernel->target, slice->value,
                    innermost_axis(tiler, is_deep ? product->depth : product->sides[side])->range,
                    MIN(each, MOST_EACH));
  int64_t in_line = (is_deep ? tiler->depth : slice->side) / lanes;
  UOp *along = times(digit(tiler->thread, 1, in_line), lanes), *half = uop_by(OP_MOD, step, 2);
  for (int64_t i = 0; i < each / lanes; i++) {
    UOp *line = plus(uop_by(OP_IDIV, tiler->thread, in_line), i * (tiler->threads / in_line));
    UOp *across = is_deep ? line : along, *deep = is_deep ? along : line;
    Place place = place_in_batch(tiler);
    locate(tiler, &place, product->sides[side], uop_add(tiler->starts[side], across),
           is_deep ? 1 : lanes);
    locate(tiler, &place, product->depth, uop_add(times(step, tiler->depth), deep),
           is_deep ? lanes : 1);
    UOp *value = graph_map(slice->value, at_place, &place);
    value = with_lanes(uop_where(place.gate, value, int_like(value, 0)), &place);
    value = uop_broadcast(value, (int)lanes);
    if (is_deep == slice->is_kept_along_depth || lanes == 1)
      LIST_PUSH(*stores, UOP(OP_STORE, DT_VOID, element(slice, half, across, deep), value));
    else
      for (int lane = 0; lane < lanes; lane++)
        LIST_PUSH(*stores, UOP(OP_STORE, DT_VOID, element(slice, half, across, plus(deep, lane)),
                               uop_lane(value, lane)));
  }
}

static UOp *copy_slices(const Tiler *tiler, UOp *step) {
  UOpList stores = {0};
  for (int side = ROWS; side <= COLUMNS; side++) copy_slice(tiler, side, step, &stores);
  return uop_sink(stores.items, stores.count);
}

// The loops over the depth, and the barrier after which the current slices can be read.
typedef struct {
  UOp *blocks, *step, *half, *ready; // `blocks` may be NULL
  int64_t accumulators;
} Pass;

static UOp *read_slice(const Slice *slice, const Pass *pass, UOp *across, UOp *deep, int lanes) {
  return UOP(OP_LOAD, dtype_vector(slice->value->dtype, lanes),
             element(slice, pass->half, across, deep), pass->ready);
}

static UOp *accumulator(Pass *pass, DType t, UOp *outer, UOp *inner) {
  UOp *sources[] = {uop_scalar(t, alu_identity(OP_ADD, t)), outer, inner};
  return uop_new(OP_DEFINE_ACC, t, sources, inner ? 3 : 2, TUPLE(arg_int(pass->accumulators++)));
}

static UOp *total_of(Pass *pass, UOp *sum, UOp *update) {
  UOp *total = UOP(OP_ASSIGN, sum->dtype, sum, update);
  if (!pass->blocks) return total;
  sum = accumulator(pass, sum->dtype, pass->blocks, NULL);
  return UOP(OP_ASSIGN, sum->dtype, sum, uop_add(sum, total));
}

// All that the kernel does with the sums of neighbouring columns. A load stands for the sums until
// it has been given lanes.
static UOp *finish(const Tiler *tiler, UOp *row, UOp *column, UOp *sums) {
  Place place = place_in_batch(tiler);
  locate(tiler, &place, tiler->product.sides[ROWS], uop_add(tiler->starts[ROWS], row), 1);
  locate(tiler, &place, tiler->product.sides[COLUMNS], uop_add(tiler->starts[COLUMNS], column),
         dtype_lanes(sums->dtype));
  DType t = dtype_scalar(sums->dtype);
  UOp *memory = uop_new(OP_DEFINE_LOCAL, dtype_pointer(t, SPACE_LOCAL), NULL, 0,
                        TUPLE(arg_string("sums"), arg_int(MOST_EACH)));
  UOp *stand_in = UOP(OP_LOAD, t, uop_index(memory, place.lane, NULL));
  map_set(&place.indices, tiler->product.reduce, stand_in);
  UOp *stores = with_lanes(graph_map(tiler->kernel->nest->src[0], at_place, &place), &place);
  return substituted(stores, with_lanes(stand_in, &place), sums);
}

// Run `i` of a thread's rows or columns. The runs of neighbouring threads are next to each other.
static UOp *run_start(const Tiler *tiler, int side, int64_t run, int64_t i) {
  UOp *thread = digit(tiler->thread, side == ROWS ? THREADS_A_SIDE : 1, THREADS_A_SIDE);
  return plus(times(thread, run), i * run * THREADS_A_SIDE);
}

static void multiply_plainly(const Tiler *tiler, Pass *pass, UOpList *stores) {
  const Slice *rows = &tiler->slices[ROWS], *columns = &tiler->slices[COLUMNS];
  UOp *deep = uop_range(number(tiler, 0), number(tiler, tiler->depth), 2);
  int height = (int)MIN(each_of(rows), RUN), width = (int)MIN(each_of(columns), RUN);
  for (int i = 0; i < each_of(rows); i++) {
    UOp *row = run_start(tiler, ROWS, height, i / height);
    UOp *left = uop_lane(read_slice(rows, pass, row, deep, height), i % height);
    for (int j = 0; j < each_of(columns) / width; j++) {
      UOp *column = run_start(tiler, COLUMNS, width, j);
      UOp *term =
          uop_mul(uop_broadcast(left, width), read_slice(columns, pass, column, deep, width));
      UOp *sum = accumulator(pass, term->dtype, pass->step, deep);
      LIST_PUSH(*stores, finish(tiler, plus(row, i % height), column,
                                total_of(pass, sum, uop_accumulate(OP_ADD, sum, term))));
    }
  }
}

// The first of a thread's rows or columns, if it is at `position` of the eight in its warp.
static UOp *fragment_start(const Tiler *tiler, int side, UOp *position) {
  UOp *warp = digit(tiler->thread, WARP_THREADS * (side == ROWS ? WARPS_A_SIDE : 1), WARPS_A_SIDE);
  return times(uop_add(times(warp, 8), position), each_of(&tiler->slices[side]));
}

// Which rows, columns and terms a WMMA takes is free, if both operands and the result agree. So a
// thread is given neighbours in every direction, and reads them as vectors in either layout.
static UOp *fragment(const Tiler *tiler, const Pass *pass, int side, int across, int deep) {
  const Slice *slice = &tiler->slices[side];
  UOp *start = fragment_start(tiler, side, digit(tiler->thread, 4, 8)),
      *first = times(digit(tiler->thread, 1, 4), FRAGMENT_DEPTH);
  return slice->is_kept_along_depth
             ? uop_lane(read_slice(slice, pass, plus(start, across), first, FRAGMENT_DEPTH), deep)
             : uop_lane(read_slice(slice, pass, start, plus(first, deep), (int)each_of(slice)),
                        across);
}

// The sums of a thread's rows `row` and `row + 1` in the warp's columns `column`.
static UOp *multiply_fragments(const Tiler *tiler, Pass *pass, int row, int column) {
  UOp *sum = accumulator(pass, dtype_vector(DT_FLOAT32, 4), pass->step, NULL), *update = sum;
  for (int deep = 0; deep < FRAGMENT_DEPTH; deep += 4) {
    UOp *a[8], *b[4];
    for (int i = 0; i < 8; i++)
      a[i] = fragment(tiler, pass, ROWS, row + i / 2 % 2, deep + i % 2 + i / 4 * 2);
    for (int i = 0; i < 4; i++) b[i] = fragment(tiler, pass, COLUMNS, column, deep + i);
    update = uop_new(OP_WMMA, sum->dtype,
                     SOURCES(vector_of(a[0]->dtype, a, 8), vector_of(b[0]->dtype, b, 4), update),
                     wmma_shape());
  }
  return total_of(pass, sum, update);
}

static void multiply_on_tensor_cores(const Tiler *tiler, Pass *pass, UOpList *stores) {
  int width = (int)each_of(&tiler->slices[COLUMNS]);
  UOp *top = fragment_start(tiler, ROWS, digit(tiler->thread, 4, 8)),
      *left = fragment_start(tiler, COLUMNS, times(digit(tiler->thread, 1, 4), 2));
  for (int row = 0; row < each_of(&tiler->slices[ROWS]); row += 2) {
    UOp *totals[MOST_EACH], *lanes[MOST_EACH];
    for (int j = 0; j < width; j++) totals[j] = multiply_fragments(tiler, pass, row, j);
    for (int lane = 0; lane < 4; lane++) {
      for (int j = 0; j < width; j++) lanes[j] = uop_lane(totals[j], lane);
      LIST_PUSH(*stores,
                finish(tiler, plus(top, row + lane / 2), plus(left, (int64_t)(lane % 2) * width),
                       vector_of(DT_FLOAT32, lanes, width)));
    }
  }
}

static Pass loops_over_depth(const Tiler *tiler) {
  Size steps = size_ceil_div(tiler->product.depth.length, tiler->depth);
  UOp *zero = number(tiler, 0), *end = size_to_uop(steps, tiler->index_type);
  int64_t block = SUM_BLOCK / tiler->depth;
  if (!dtype_is_float(tiler->product.reduce->dtype) || size_max(steps) <= 2 * (Wide)block)
    return (Pass){.step = uop_range(zero, end, 1)};
  UOp *blocks = uop_range(zero, size_to_uop(size_ceil_div(steps, block), tiler->index_type), 0);
  UOp *start = times(blocks, block);
  return (Pass){blocks, .step = uop_range(start, uop_minimum(plus(start, block), end), 1)};
}

// Shared memory has two halves. While one is multiplied, the next slices are on their way to the
// other, so a step needs one barrier, at its start.
UOp *build_tiles(const Kernel *kernel) {
  Tiler tiler;
  const char *reason = plan_tiles(&tiler, kernel, kernel->applied.items[0]);
  if (reason) fail(ERROR_KERNEL_OPT, "the kernel cannot be tiled: %s", reason);
  DType t = tiler.index_type = kernel->axes.items[0].range->dtype;
  tiler.thread = launch_index("lidx", 0, arg_int(tiler.threads), t);
  tiler.batch = launch_index("gidx", 2, tiler.product.batch.length, t);
  for (int side = ROWS; side <= COLUMNS; side++) {
    Slice *slice = &tiler.slices[side];
    Size groups = size_ceil_div(tiler.product.sides[side].length, slice->side);
    tiler.starts[side] = times(launch_index("gidx", !side, groups, t), slice->side);
    slice->memory =
        uop_new(OP_DEFINE_LOCAL, dtype_pointer(slice->value->dtype, SPACE_LOCAL), NULL, 0,
                TUPLE(arg_string(side == ROWS ? "rows" : "columns"), arg_int(2 * slice->elements)));
  }
  Pass pass = loops_over_depth(&tiler);
  pass.half = uop_by(OP_MOD, pass.step, 2);
  pass.ready =
      UOP(OP_BARRIER, DT_VOID, copy_slices(&tiler, number(&tiler, 0)), uop_sink(&pass.step, 1));
  UOp *fetch = uop_sink(SOURCES(pass.ready, copy_slices(&tiler, plus(pass.step, 1))));
  fetch = close_loops(kernel->nest, fetch, &pass.step, 1);
  UOpList stores = {0};
  if (size_max(tiler.product.depth.length) > tiler.depth)
    LIST_PUSH(stores, close_loops(kernel->nest, fetch, &pass.blocks, pass.blocks != NULL));
  (tiler.uses_tensor_cores ? multiply_on_tensor_cores : multiply_plainly)(&tiler, &pass, &stores);
  return tidy(uop_sink(stores.items, stores.count));
}
