#include "codegen/nest/tiles.h"

#include "codegen/lower/linearize.h"
#include "codegen/nest/loopify.h"
#include "codegen/nest/nest_builder.h"
#include "codegen/nest/places.h"
#include "codegen/nest/tile_plan.h"
#include "ir/alu.h"
#include "rewrite/simplify.h"

// `whole` may be NULL, or a range that stands for all of the extent's axes.
static void locate(const Tiler *tiler, Place *place, Extent extent, UOp *whole, UOp *index,
                   int64_t lanes) {
  UOp *lane = lanes > 1 ? uop_range(tile_number(tiler, 0), tile_number(tiler, lanes), -1) : NULL;
  Size run = !lane ? arg_int(1) : whole ? extent.length : innermost_axis(tiler, extent)->length;
  if (lane) place->lane = lane;
  if (!size_is_known(run) || run.integer % lanes) index = uop_add(index, lane), lane = NULL;
  place->gate = gate_and(place->gate, uop_less(index, size_to_uop(extent.length, index->dtype)));
  if (whole)
    map_set(&place->indices, whole, lane ? uop_add(index, lane) : index);
  else
    set_indices(tiler, &place->indices, extent, index, lane);
}

static Place place_in_batch(const Tiler *tiler) {
  Place place = {0};
  set_indices(tiler, &place.indices, tiler->product.batch, tiler->batch, NULL);
  return place;
}

// For tensor cores the chunks of a line are permuted, so that the same chunk of eight lines in a
// row takes every bank once.
static UOp *element(const Tiler *tiler, const Slice *slice, UOp *step, UOp *across, UOp *deep) {
  UOp *line = slice->is_kept_along_depth ? across : deep,
      *along = slice->is_kept_along_depth ? deep : across;
  if (tiler->uses_tensor_cores) {
    int64_t chunks = MIN(slice->pitch / CHUNK, BANK_CHUNKS);
    UOp *chunk =
        uop_binary(OP_XOR, digit(along, CHUNK, chunks), digit(line, BANK_CHUNKS / chunks, chunks));
    along = uop_add(
        uop_add(times(uop_by(OP_IDIV, along, chunks * CHUNK), chunks * CHUNK), times(chunk, CHUNK)),
        uop_by(OP_MOD, along, CHUNK));
  }
  UOp *stage = times(uop_by(OP_MOD, step, tiler->stages), slice->elements);
  return uop_index(slice->memory, uop_add(stage, uop_add(times(line, slice->pitch), along)), NULL);
}

// A load gives zeros by itself where its gate is shut, and only a bare one can be a copy.
static UOp *without_padding(UOp *value) {
  UOp *gate = NULL;
  for (; value->op == OP_WHERE; value = value->src[1]) gate = gate_and(gate, value->src[0]);
  UOp *index = value->src[0];
  return uop_with_source(
      value, 0, uop_index(index->src[0], index->src[1], gate_and(index_gate(index), gate)));
}

// Adds the stores that copy slice `step` of an operand, padded with zeros, into its stage.
static void copy_slice(const Tiler *tiler, int side, UOp *step, UOpList *stores) {
  const Slice *slice = &tiler->slices[side];
  const Product *product = &tiler->product;
  bool is_deep = slice->is_read_along_depth;
  int64_t each = slice->side * tiler->depth / tiler->threads,
          length = is_deep ? tiler->depth : slice->side,
          lanes = MIN(slice->lanes, MIN(each, length)), in_line = length / lanes;
  for (int64_t first = 0; first < each / lanes * tiler->threads; first += tiler->threads) {
    UOp *line = plus(uop_by(OP_IDIV, tiler->thread, in_line), first / in_line),
        *along = times(plus(digit(tiler->thread, 1, in_line), first % in_line), lanes);
    UOp *across = is_deep ? line : along, *deep = is_deep ? along : line;
    Place place = place_in_batch(tiler);
    locate(tiler, &place, product->sides[side], NULL, uop_add(tiler->starts[side], across),
           is_deep ? 1 : lanes);
    locate(tiler, &place, product->depth, slice->term, uop_add(times(step, tiler->depth), deep),
           is_deep ? lanes : 1);
    UOp *value = graph_map(slice->value, at_place, &place);
    value = is_padded_load(value) ? without_padding(value)
                                  : uop_where(place.gate, value, int_like(value, 0));
    value = uop_broadcast(with_lanes(value, &place), (int)lanes);
    // Any other store waits for its load, so it is better left to the end of the step.
    bool is_copy = slice->is_asynchronous && value->op == OP_LOAD &&
                   lanes * dtype_bytes(slice->value->dtype) >= 4 &&
                   dtype_lanes(value->src[0]->src[1]->dtype) == 1 &&
                   (!index_gate(value->src[0]) || index_gate(value->src[0])->dtype == DT_BOOL);
    if (is_deep == slice->is_kept_along_depth || lanes == 1)
      LIST_PUSH(*stores, uop_new(OP_STORE, DT_VOID,
                                 SOURCES(element(tiler, slice, step, across, deep), value),
                                 is_copy ? asynchronous_arg() : NO_ARG));
    else
      for (int lane = 0; lane < lanes; lane++)
        LIST_PUSH(*stores,
                  UOP(OP_STORE, DT_VOID, element(tiler, slice, step, across, plus(deep, lane)),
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
  UOp *blocks, *step, *ready; // `blocks` may be NULL
  int64_t accumulators;
  UOpList in_order; // what a step does, where the order matters
} Pass;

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
  locate(tiler, &place, tiler->product.sides[ROWS], NULL, uop_add(tiler->starts[ROWS], row), 1);
  locate(tiler, &place, tiler->product.sides[COLUMNS], NULL,
         uop_add(tiler->starts[COLUMNS], column), dtype_lanes(sums->dtype));
  DType t = dtype_scalar(sums->dtype);
  UOp *memory = uop_new(OP_DEFINE_LOCAL, dtype_pointer(t, SPACE_LOCAL), NULL, 0,
                        TUPLE(arg_string("sums"), arg_int(RUN)));
  UOp *stand_in =
      UOP(OP_LOAD, t, uop_index(memory, place.lane ? place.lane : tile_number(tiler, 0), NULL));
  map_set(&place.indices, tiler->product.reduce, stand_in);
  UOp *stores = with_lanes(graph_map(tiler->kernel->nest->src[0], at_place, &place), &place);
  return substituted(stores, with_lanes(stand_in, &place), sums);
}

// Which of those that divide a side this thread or its warp is.
static UOp *sharer(const Tiler *tiler, int side) {
  int64_t weight = side == ROWS ? tiler->slices[COLUMNS].sharers : 1;
  return digit(tiler->thread, weight * (tiler->uses_tensor_cores ? WARP_THREADS : 1),
               tiler->slices[side].sharers);
}

static int run_of(const Tiler *tiler, int side) {
  return (int)MIN(each_of(&tiler->slices[side]), RUN);
}

// Run `i` of a thread's rows or columns. The runs of neighbouring threads are next to each other.
static UOp *run_start(const Tiler *tiler, int side, int64_t i) {
  return times(plus(sharer(tiler, side), i * tiler->slices[side].sharers), run_of(tiler, side));
}

static UOp *read_run(const Tiler *tiler, const Pass *pass, int side, int64_t i, UOp *deep) {
  const Slice *slice = &tiler->slices[side];
  return UOP(OP_LOAD, dtype_vector(slice->value->dtype, run_of(tiler, side)),
             element(tiler, slice, pass->step, run_start(tiler, side, i), deep), pass->ready);
}

static UOp *with_terms(const Product *product, UOp *sum, UOp *left, UOp *rights) {
  int width = dtype_lanes(rights->dtype);
  if (!is_of_words(product))
    return uop_accumulate(OP_ADD, sum, uop_mul(uop_broadcast(left, width), rights));
  UOp *lanes[RUN];
  for (int i = 0; i < width; i++) {
    Map words = {0};
    map_set(&words, product->operands[ROWS], left);
    map_set(&words, product->operands[COLUMNS], uop_lane(rights, i));
    lanes[i] =
        uop_accumulate(OP_ADD, uop_lane(sum, i), graph_substitute(product->reduce->src[0], &words));
  }
  return width > 1 ? vector_of(product->reduce->dtype, lanes, width) : lanes[0];
}

static void multiply_plainly(const Tiler *tiler, Pass *pass, UOpList *stores) {
  UOp *deep = uop_range(tile_number(tiler, 0), tile_number(tiler, tiler->depth), 2);
  int height = run_of(tiler, ROWS), width = run_of(tiler, COLUMNS);
  for (int i = 0; i < each_of(&tiler->slices[ROWS]); i++) {
    UOp *left = uop_lane(read_run(tiler, pass, ROWS, i / height, deep), i % height);
    for (int j = 0; j < each_of(&tiler->slices[COLUMNS]) / width; j++) {
      UOp *rights = read_run(tiler, pass, COLUMNS, j, deep);
      UOp *sum =
          accumulator(pass, dtype_vector(tiler->product.reduce->dtype, width), pass->step, deep);
      LIST_PUSH(*stores,
                finish(tiler, plus(run_start(tiler, ROWS, i / height), i % height),
                       run_start(tiler, COLUMNS, j),
                       total_of(pass, sum, with_terms(&tiler->product, sum, left, rights))));
    }
  }
}

static UOp *warp_start(const Tiler *tiler, int side) {
  return times(sharer(tiler, side), each_of(&tiler->slices[side]));
}

// 16 terms of 16 of a warp's rows, as a WMMA's first source; or of its columns, as two second ones.
static UOp *fragment(const Tiler *tiler, const Pass *pass, int side, int64_t first,
                     int64_t first_term) {
  const Slice *slice = &tiler->slices[side];
  UOp *across = times(digit(tiler->thread, side == ROWS ? CHUNK : 2 * CHUNK, 2), CHUNK),
      *deep = times(digit(tiler->thread, side == ROWS ? 2 * CHUNK : CHUNK, 2), CHUNK);
  UOp **line = slice->is_kept_along_depth ? &across : &deep;
  *line = uop_add(*line, digit(tiler->thread, 1, CHUNK));
  UOp *index =
      element(tiler, slice, pass->step, uop_add(plus(warp_start(tiler, side), first), across),
              plus(deep, first_term));
  return uop_new(OP_LOAD, dtype_vector(slice->value->dtype, CHUNK), SOURCES(index, pass->ready),
                 fragments_arg(!slice->is_kept_along_depth));
}

// Of two accumulators side by side. A thread has two columns of each, which in 16 bits would fill
// half a sector of memory. So it trades with its neighbour, for four columns of one.
static void finish_fragment(const Tiler *tiler, UOp *top, UOp *left, UOp *const totals[2],
                            UOpList *stores) {
  bool trades = dtype_bytes(nest_store(tiler->kernel->nest)->src[1]->dtype) < 4 &&
                shuffle_width(tiler->kernel->target, tiler->threads) > 1;
  UOp *parity = digit(tiler->thread, 1, 2), *is_even = uop_by(OP_CMPLT, parity, 1);
  left = uop_add(left, trades ? uop_add(times(parity, CHUNK), times(digit(tiler->thread, 2, 2), 4))
                              : times(digit(tiler->thread, 1, 4), 2));
  for (int half = 0; half < 2; half++) {
    UOp *row = uop_add(plus(top, (int64_t)half * CHUNK), digit(tiler->thread, 4, CHUNK)), *lanes[4];
    for (int i = 0; i < 2 && !trades; i++)
      LIST_PUSH(*stores, finish(tiler, row, plus(left, (int64_t)i * CHUNK),
                                uop_lane_span(totals[i], 2 * half, 2)));
    if (!trades) continue;
    for (int i = 0; i < 2; i++) {
      UOp *first = uop_lane(totals[0], 2 * half + i), *second = uop_lane(totals[1], 2 * half + i);
      UOp *taken = uop_shuffle(uop_where(is_even, second, first), 1);
      lanes[i] = uop_where(is_even, first, taken);
      lanes[i + 2] = uop_where(is_even, taken, second);
    }
    LIST_PUSH(*stores, finish(tiler, row, left, vector_of(DT_FLOAT32, lanes, 4)));
  }
}

// Each accumulator is 16 rows by 8 columns. All take 16 terms before any takes the next, so that
// few fragments are held at once and no WMMA waits for the one before it.
static void multiply_on_tensor_cores(const Tiler *tiler, Pass *pass, UOpList *stores) {
  int64_t width = each_of(&tiler->slices[COLUMNS]) / CHUNK,
          count = each_of(&tiler->slices[ROWS]) / FRAGMENT * width;
  UOp **sums = SCRATCH(UOp *, count), **updates = SCRATCH(UOp *, count);
  for (int64_t i = 0; i < count; i++)
    sums[i] = updates[i] = accumulator(pass, dtype_vector(DT_FLOAT32, 4), pass->step, NULL);
  for (int64_t deep = 0; deep < tiler->depth; deep += FRAGMENT) {
    for (int64_t i = 0; i < count; i++) {
      UOp *left = fragment(tiler, pass, ROWS, i / width * FRAGMENT, deep),
          *pair = fragment(tiler, pass, COLUMNS, i % width / 2 * FRAGMENT, deep);
      updates[i] = uop_new(OP_WMMA, sums[i]->dtype,
                           SOURCES(left, uop_lane_span(pair, (int)(i % 2) * 4, 4), updates[i]),
                           wmma_shape());
      LIST_PUSH(pass->in_order, updates[i]);
    }
  }
  for (int64_t i = 0; i < count; i += 2) {
    UOp *totals[] = {total_of(pass, sums[i], updates[i]),
                     total_of(pass, sums[i + 1], updates[i + 1])};
    finish_fragment(tiler, plus(warp_start(tiler, ROWS), i / width * FRAGMENT),
                    plus(warp_start(tiler, COLUMNS), i % width * CHUNK), totals, stores);
  }
}

static Pass loops_over_depth(const Tiler *tiler) {
  Size steps = size_ceil_div(tiler->product.depth.length, tiler->depth);
  UOp *zero = tile_number(tiler, 0), *end = size_to_uop(steps, tiler->index_type);
  int64_t block = SUM_BLOCK / tiler->depth;
  if (!is_summed_in_blocks(&tiler->product)) return (Pass){.step = uop_range(zero, end, 1)};
  UOp *blocks = uop_range(zero, size_to_uop(size_ceil_div(steps, block), tiler->index_type), 0);
  UOp *start = times(blocks, block);
  return (Pass){blocks, .step = uop_range(start, uop_minimum(plus(start, block), end), 1)};
}

// Groups start in order along the columns, so in a wide product they are turned to go down a band.
static void place_tile(Tiler *tiler) {
  Size counts[2];
  UOp *tile[2];
  for (int side = ROWS; side <= COLUMNS; side++) {
    counts[side] = size_ceil_div(tiler->product.sides[side].length, tiler->slices[side].side);
    tile[side] = launch_index("gidx", !side, counts[side], tiler->index_type);
  }
  if (sizes_known(counts, 2) && counts[COLUMNS].integer > 4 * (int64_t)BAND) {
    int64_t band = (int64_t)gcd(counts[ROWS].integer, BAND);
    UOp *in_band =
        uop_add(times(digit(tile[ROWS], 1, band), counts[COLUMNS].integer), tile[COLUMNS]);
    tile[ROWS] = uop_add(times(uop_by(OP_IDIV, tile[ROWS], band), band), digit(in_band, 1, band));
    tile[COLUMNS] = uop_by(OP_IDIV, in_band, band);
  }
  for (int side = ROWS; side <= COLUMNS; side++)
    tiler->starts[side] = times(tile[side], tiler->slices[side].side);
  tiler->batch = launch_index("gidx", 2, tiler->product.batch.length, tiler->index_type);
}

// While one stage of shared memory is multiplied, later slices are on their way to the others, so a
// step needs one barrier, at its start. With three stages that leaves the latest copies running.
UOp *build_tiles(const Kernel *kernel) {
  Tiler tiler;
  const char *reason = plan_tiles(&tiler, kernel, kernel->applied.items[0]);
  if (reason) fail(ERROR_KERNEL_OPT, "the kernel cannot be tiled: %s", reason);
  tiler.thread = launch_index("lidx", 0, arg_int(tiler.threads), tiler.index_type);
  place_tile(&tiler);
  for (int side = ROWS; side <= COLUMNS; side++) {
    Slice *slice = &tiler.slices[side];
    slice->memory =
        uop_new(OP_DEFINE_LOCAL, dtype_pointer(slice->value->dtype, SPACE_LOCAL), NULL, 0,
                TUPLE(arg_string(side == ROWS ? "rows" : "columns"),
                      arg_int(tiler.stages * slice->elements)));
  }
  Pass pass = loops_over_depth(&tiler);
  int ahead = tiler.stages - 1;
  Arg running = ahead > 1 ? arg_int(ahead - 1) : NO_ARG;
  UOp *first = copy_slices(&tiler, tile_number(&tiler, 0));
  for (int step = 1; step < ahead; step++)
    first = uop_sink(SOURCES(uop_new(OP_BARRIER, DT_VOID, &first, 1, running),
                             copy_slices(&tiler, tile_number(&tiler, step))));
  pass.ready = uop_new(OP_BARRIER, DT_VOID, SOURCES(first, uop_sink(&pass.step, 1)), running);
  LIST_PUSH(pass.in_order, pass.ready);
  if (size_max(tiler.product.depth.length) > tiler.depth)
    LIST_PUSH(pass.in_order, copy_slices(&tiler, plus(pass.step, ahead)));
  UOpList stores = {0};
  (tiler.uses_tensor_cores ? multiply_on_tensor_cores : multiply_plainly)(&tiler, &pass, &stores);
  UOp *steps =
      close_loops(kernel->nest, uop_sink(pass.in_order.items, pass.in_order.count), &pass.step, 1);
  steps = close_loops(kernel->nest, steps, &pass.blocks, pass.blocks != NULL);
  return tidy(uop_sink(SOURCES(steps, uop_sink(stores.items, stores.count))));
}
