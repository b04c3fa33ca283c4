// The default schedule for kernels whose speed is that of memory: lanes go the way that it is read.
#include "codegen/schedule/cpu/heuristics.h"

#include "codegen/nest/dots.h"
#include "codegen/nest/interior.h"
#include "codegen/schedule/cpu/ordered.h"

// These weigh the size of the code, or a loop's ends against its middle, on any processor.
enum {
  SMALL_WINDOW = 32,   // terms that are worth unrolling whole
  MANY_VECTORS = 64,   // of outputs, which repay compiling an unrolled body
  SMALL_BODY = 64,     // nodes that are cheap to copy for every row of a transposed tile
  MOST_TILE_ROWS = 16, // copies of such a body, however narrow the elements
  LONG_SUM = 64,       // terms beside which adding up the lanes of several rows costs little
  LONG_ROW = 512,      // elements beside which a last, partly empty pair of vectors costs little
  MANY_ROW_TILES = 4,  // beside which a last, partly empty one costs little
};

// Whether some read that depends on one of `within` goes along `axis`, and all such are contiguous.
static bool streams_along(const Survey *survey, size_t axis, AxisSet within) {
  bool streams = false;
  for (size_t i = 0; i < survey->accesses.count; i++) {
    const Access *access = &survey->accesses.items[i];
    if (!(access->axes & within) || !(access->axes & axis_bit(axis))) continue;
    if (!(access->contiguous & axis_bit(axis))) return false;
    streams = true;
  }
  return streams;
}

static bool has_access(const Survey *survey, AxisSet along, AxisSet not_along) {
  for (size_t i = 0; i < survey->accesses.count; i++)
    if (survey->accesses.items[i].axes & along && !(survey->accesses.items[i].axes & not_along))
      return true;
  return false;
}

// Returns how many vectors the axis then holds.
static int64_t vectorize(Survey *survey, size_t axis) {
  if (kernel_can_vectorize(survey->kernel, survey_axis(survey, axis)))
    survey_apply(survey, OPT_VECTOR, axis, survey_lanes(survey, axis));
  return iterations_of(survey, axis);
}

static bool has_narrow_registers(const Survey *survey) {
  return survey->kernel->target->vector_bytes < survey->processor->least_trip_bytes;
}

// A function such as exp is a long chain of dependent steps. Two registers make two chains.
// Narrow registers go in pairs anyway, or counting the trips would be much of the work.
static void widen_long_rows(Survey *survey, size_t column) {
  const Order *nodes = &survey->kernel->nodes;
  bool has_chain = false;
  for (size_t at = 0; at < nodes->count; at++)
    has_chain |= op_is_transcendental(nodes->items[at]->op) || nodes->items[at]->op == OP_THREEFRY;
  if ((has_chain || has_narrow_registers(survey)) && !survey->reduced &&
      survey->lengths[column] >= LONG_ROW)
    survey->lanes = MIN(2 * survey->lanes, MAX_VECTOR_LANES);
}

// Gates take 32 bits a lane, but they are left only at the edges of the loops.
static void widen_past_gates(Survey *survey) {
  const Order *nodes = &survey->kernel->nodes;
  if (!repays_interiors(survey->kernel)) return;
  bool *is_data = SCRATCH(bool, nodes->count);
  int widest = 1;
  for (size_t at = 0; at < nodes->count; at++) {
    const UOp *node = nodes->items[at];
    is_data[at] = node->op == OP_LOAD;
    for (uint32_t i = 0; i < node->source_count; i++)
      is_data[at] |= is_data[order_position(nodes, node->src[i])];
    if (node->op == OP_STORE) node = node->src[1];
    if (dtype_is_value(node->dtype) && (is_data[at] || node != nodes->items[at]))
      widest = MAX(widest, MAX(dtype_bytes(node->dtype), dtype_is_float(node->dtype) ? 4 : 1));
  }
  if (widest < 4)
    survey->lanes = MIN(survey->kernel->target->vector_bytes / widest, MAX_VECTOR_LANES);
}

static void vectorize_reductions(Survey *survey, int64_t accumulators) {
  Kernel *kernel = survey->kernel;
  for (size_t a = kernel->output_count; a < kernel->axes.count; a++)
    if (a == innermost_of(survey_siblings(survey, a)) &&
        kernel_can_vectorize(kernel, survey_axis(survey, a)) &&
        vectorize(survey, a) >= 2 * accumulators)
      survey_apply(survey, OPT_UNROLL, a, accumulators);
}

// Without masks, a window is quick only if the gates of its lanes are constants. They are so at the
// edges of a row of outputs, once the taps along that row are written out. Returns their axis.
static size_t gated_taps(const Survey *survey, size_t column) {
  const Kernel *kernel = survey->kernel;
  size_t taps = innermost_of(survey->reduced);
  if (!branches_on_gates(kernel->target) || !repays_interiors(kernel) ||
      survey->lengths[taps] > SMALL_WINDOW)
    return NO_AXIS;
  AxisSet both = axis_bit(column) | axis_bit(taps);
  for (size_t i = 0; i < survey->accesses.count; i++)
    if ((survey->accesses.items[i].gated & survey->accesses.items[i].near & both) == both)
      return taps;
  return NO_AXIS;
}

// Lanes across a reduction cost a horizontal sum for each output, but need no gathers.
static bool prefers_reduced_lanes(const Survey *survey, size_t column, AxisSet reduced) {
  size_t inner = innermost_of(reduced);
  const int64_t *lengths = survey->lengths;
  if (gated_taps(survey, column) != NO_AXIS) return false;
  // Past the strides that shuffles serve, a partly filled vector is better than a gather.
  int64_t enough = streams_along(survey, inner, reduced) ? survey->lanes : NEAR_STRIDE + 1;
  if (streams_along(survey, column, reduced) && lengths[column] >= MIN(enough, lengths[inner]))
    return false;
  int64_t fewest = MAX(survey->lanes / 2, has_narrow_registers(survey) ? NEAR_STRIDE : 0);
  return lengths[inner] >=
         (streams_along(survey, inner, reduced) ? MIN(fewest, lengths[column]) : lengths[column]);
}

static bool is_small_window(const Survey *survey) {
  for (size_t a = survey->kernel->output_count; a < survey->kernel->axes.count; a++)
    if (!size_is_known(survey_axis(survey, a)->length) ||
        size_is(survey_axis(survey, a)->length, 0))
      return false;
  return survey_extent(survey, survey->reduced) <= SMALL_WINDOW &&
         !has_dot_products(&survey->kernel->nodes) &&
         survey_extent(survey, survey->outputs) >= MANY_VECTORS * survey->lanes;
}

// A long sum down the columns takes a wide strip of each row, for the prefetcher to follow.
static void sum_down_columns(Survey *survey, size_t column, AxisSet reduced) {
  int64_t vectors = vectorize(survey, column), chains = survey->processor->chains, most = chains;
  if (is_small_window(survey)) {
    for (size_t a = survey->kernel->output_count; a < survey->kernel->axes.count; a++)
      survey_apply(survey, OPT_UNROLL, a, survey->lengths[a]);
    return;
  }
  size_t taps = gated_taps(survey, column);
  if (taps != NO_AXIS) {
    survey_apply(survey, OPT_UPCAST, column, MIN(vectors, 2));
    survey_apply(survey, OPT_UNROLL, taps, survey->lengths[taps]);
    return;
  }
  const Target *target = survey->kernel->target;
  if (survey_extent(survey, reduced) * (double)vectors * target->vector_bytes >
      (double)target->cache_bytes / 2)
    most = survey->processor->vector_registers * 3 / 4;
  int64_t strips = (int64_t)ceil_div(vectors, most);
  if (most > chains && vectors >= chains * target->threads)
    strips = (int64_t)ceil_div(strips, target->threads) * target->threads;
  survey_apply(survey, OPT_UPCAST, column, (int64_t)ceil_div(vectors, strips));
  // A narrow strip gets its chains from several rows.
  size_t inner = innermost_of(reduced);
  if (2 * vectors <= chains && survey->lengths[inner] >= LONG_SUM)
    survey_apply(survey, OPT_UNROLL, inner, chains / vectors);
}

// Whether its steps take different bits of the same integers.
static bool picks_fields(const Survey *survey, size_t axis, size_t lanes) {
  for (size_t i = 0; i < survey->accesses.count; i++) {
    const Access *access = &survey->accesses.items[i];
    if (access->axes & axis_bit(lanes) && dtype_is_int(dtype_scalar(access->index->dtype)) &&
        (~access->axes | access->gated) & axis_bit(axis))
      return true;
  }
  return false;
}

// Written out, the fields share one load, and their shifts are constants. Returns their number.
static int64_t unroll_fields(Survey *survey, AxisSet reduced) {
  size_t lanes = innermost_of(reduced);
  int64_t copies = 1;
  for (AxisSet left = survey_siblings(survey, lanes) & ~axis_bit(lanes); left;) {
    size_t axis = innermost_of(left);
    left ^= axis_bit(axis);
    if (!size_is_known(survey_axis(survey, axis)->length) || !picks_fields(survey, axis, lanes) ||
        copies * survey->lengths[axis] > survey->processor->vector_registers / 2)
      continue;
    copies *= survey->lengths[axis];
    survey_apply(survey, OPT_UNROLL, axis, survey->lengths[axis]);
  }
  return copies;
}

// Rows that read the same vector go side by side, to load it once. But from beyond the cache,
// short rows come twice as fast one after another.
static void sum_along_rows(Survey *survey, size_t row, AxisSet reduced) {
  double length = survey_extent(survey, reduced),
         cached = (double)survey->kernel->target->cache_bytes / sizeof(float);
  int64_t chains = survey->processor->chains;
  bool shares =
      has_access(survey, reduced, axis_bit(row)) &&
      survey->lengths[row] >= MANY_ROW_TILES * chains && length >= LONG_SUM &&
      (length >= survey->processor->long_stream || length * (double)survey->lengths[row] <= cached);
  int64_t fields = unroll_fields(survey, reduced);
  shares &= fields <= 2;
  vectorize_reductions(survey, MAX((shares ? 2 : chains) / fields, 1));
  if (shares) survey_apply(survey, OPT_UPCAST, row, chains);
}

// An access that crosses the lanes' way through memory, and so uses one element of each cache line.
static const Access *crossing_access(const Survey *survey, size_t column) {
  for (size_t i = 0; i < survey->accesses.count; i++) {
    const Access *access = &survey->accesses.items[i];
    if (access->strided & ~access->near & axis_bit(column) &&
        access->contiguous & survey->outputs && !(access->axes & survey->reduced))
      return access;
  }
  return NULL;
}

// Returns false if there is nothing to transpose.
static bool transpose_in_tiles(Survey *survey, size_t column, Sharing *sharing) {
  const Access *crossing = crossing_access(survey, column);
  if (!crossing || survey->reduced ||
      survey_extent(survey, survey->outputs) < MANY_VECTORS * survey->lanes)
    return false;
  size_t row = innermost_of(crossing->contiguous & survey->outputs);
  if (survey_axis(survey, row)->part_count) return false;
  const Processor *cpu = survey->processor;
  int64_t rows = MIN(MIN(cpu->cache_line / crossing->bytes, MOST_TILE_ROWS), survey->lengths[row]);
  if (survey->kernel->nodes.count > SMALL_BODY) rows = MIN(rows, cpu->chains);
  survey_apply(survey, OPT_UPCAST, row, rows);
  survey_move_innermost(survey, row);
  survey_move_innermost(survey, column);
  for (size_t a = 0; a < column && sharing->free_dimensions > 2; a++)
    if (a != row) share_out(sharing, a, 1, INT64_MAX);
  share_out(sharing, row, 1, cpu->mapped_rows / rows);
  share_out(sharing, column, 1, MAX(cpu->mapped_rows / survey->lanes, 1));
  return true;
}

// Parting channels and joining them takes as many shuffles for a few bytes as for a register.
static void widen_for_shuffles(Survey *survey, size_t column) {
  enum { MOST_REGISTERS = 4 }; // for one value
  if (!has_narrow_registers(survey) || survey->lengths[column] < LONG_ROW) return;
  int most = MOST_REGISTERS * survey->lanes;
  for (size_t i = 0; i < survey->accesses.count; i++) {
    int filling = survey->kernel->target->vector_bytes / survey->accesses.items[i].bytes;
    survey->lanes = MAX(survey->lanes, MIN(filling, most));
  }
}

// The last output axis, unless that would fill few lanes, or a long reduction reads memory in order
// only along another.
static size_t choose_column(Survey *survey) {
  size_t last = innermost_of(survey->outputs);
  if (last != NO_AXIS && last > 0 && !survey->reduced &&
      size_is(survey_axis(survey, last)->length, survey->lengths[last]) &&
      survey->lengths[last] <= NEAR_STRIDE && survey->lengths[last - 1] >= survey->lanes / 2 &&
      (survey->lanes > 4 ||
       (has_narrow_registers(survey) && survey->lengths[last] % survey->lanes))) {
    widen_for_shuffles(survey, last - 1);
    vectorize(survey, last - 1);
    survey_apply(survey, OPT_UPCAST, last, survey->lengths[last]);
    return last - 1;
  }
  if (last == NO_AXIS || survey_extent(survey, survey->reduced) < (double)survey->lanes ||
      streams_along(survey, last, survey->reduced) ||
      streams_along(survey, innermost_of(survey->reduced), survey->reduced))
    return last;
  for (size_t a = last; a-- > 0;) {
    if (!streams_along(survey, a, survey->reduced)) continue;
    survey_move_innermost(survey, a);
    return a;
  }
  return last;
}

void schedule_for_cpu(Kernel *kernel) {
  Survey survey = survey_of(kernel);
  if (schedule_in_order(&survey) || schedule_contraction(&survey)) return;
  Sharing sharing = sharing_of(&survey, MANY_GROUPS_PER_THREAD);
  int chains = survey.processor->chains;
  size_t column = choose_column(&survey);
  AxisSet along_column = 0; // the reduced axes that are read together with the column
  for (size_t a = kernel->output_count; a < kernel->axes.count; a++)
    if (survey_depends(&survey, survey_axis(&survey, a)->owner) & axis_bit(column))
      along_column |= axis_bit(a);
  if (column == NO_AXIS) {
    vectorize_reductions(&survey, chains);
  } else if (!along_column) {
    widen_past_gates(&survey);
    widen_long_rows(&survey, column);
    vectorize(&survey, column);
    vectorize_reductions(&survey, chains);
    if (transpose_in_tiles(&survey, column, &sharing)) return;
  } else if (prefers_reduced_lanes(&survey, column, along_column)) {
    sum_along_rows(&survey, column, along_column);
  } else {
    sum_down_columns(&survey, column, along_column);
    if (!is_small_window(&survey)) vectorize_reductions(&survey, chains);
  }
  for (size_t a = 0; a < kernel->output_count; a++)
    if (a != column) share_out(&sharing, a, 1, INT64_MAX);
  share_out(&sharing, column, 1, INT64_MAX);
  prefetch_streams(&survey);
}
