// A tile of accumulators stays in registers while the reduction runs. Its columns share the reads
// that its rows do not, and the other way round. Every tile that fits is priced in cycles, with
// lanes along a column or along the sum, and with the columns' operand read in place or packed.
#include "codegen/nest/dots.h"
#include "codegen/schedule/cpu/heuristics.h"
#include "codegen/schedule/cpu/lags.h"

// A copy costs about as much as one tile's pass over it, so the first three count passes.
enum {
  FEW_COLUMN_TILES = 4,        // that repay packing rows which leap
  MANY_COLUMN_TILES = 8,       // that repay packing any that go down columns
  ROW_TILES_PER_COPY = 32,     // with which packing the same columns in another group costs little
  HEIGHTS_TRIED = 3,           // from the tallest down, as a shorter one may divide the rows evenly
  CHAINED_TILE_REGISTERS = 11, // two columns of four rows, and their operands
};

enum { COLUMN, OUTER_COLUMN, ROW, OUTER_ROW, SIDES };

typedef struct {
  size_t axes[SIDES];    // NO_AXIS where there is none
  int64_t copies[SIDES]; // of a vector, for the axis that has the lanes
  bool has_summed_lanes, is_packed, packs_rows, unpacks_rows;
  double cycles;
} Tile;

typedef struct {
  Survey *survey;
  LIST(AxisSet) sums; // the axes of each reduction
  bool rows_move;     // the distance between them is not a constant
  int64_t registers;  // that a tile can have
  Tile best;
} Search;

static size_t lane_axis(const Tile *tile, AxisSet sum) {
  return tile->has_summed_lanes ? innermost_of(sum) : tile->axes[COLUMN];
}

static double vectors_along(const Survey *survey, size_t axis) {
  return (double)ceil_div(survey->lengths[axis], survey_lanes(survey, axis));
}

static double vectors_in(const Survey *survey, AxisSet axes, size_t lanes) {
  return axes & axis_bit(lanes)
             ? survey_extent(survey, axes & ~axis_bit(lanes)) * vectors_along(survey, lanes)
             : survey_extent(survey, axes);
}

static AxisSet pair_of(const Tile *tile, int side) {
  return (axis_bit(tile->axes[side]) | axis_bit(tile->axes[side + 1])) & ~axis_bit(NO_AXIS);
}

static double streaming_cycles(const Survey *survey, const Access *access, size_t lanes) {
  const Cycles *cost = &survey->processor->cycles;
  return MAX((double)survey_lanes(survey, lanes) * access->bytes * cost->streamed_byte, cost->load);
}

static double access_cycles(const Survey *survey, const Access *access, size_t lanes) {
  const Cycles *cost = &survey->processor->cycles;
  double gate = access->gated ? cost->gate : 0;
  if (!(access->axes & axis_bit(lanes))) return cost->load + gate / 2;
  double whole = streaming_cycles(survey, access, lanes) + gate;
  if (access->contiguous & axis_bit(lanes)) return whole;
  if (access->near & axis_bit(lanes) && access->axes & survey->reduced) return NEAR_STRIDE * whole;
  bool is_plain = access->strided & axis_bit(lanes) && !access->gated;
  return (double)survey_lanes(survey, lanes) * cost->gathered_lane * (is_plain ? 1 : 2);
}

// Whether a copy can read it along the sum, and turn it in registers.
static bool is_transposed(const Survey *survey, const Access *access, size_t lanes) {
  size_t summed = innermost_of(access->axes & survey->reduced);
  return !access->gated && access->strided & ~access->near & axis_bit(lanes) &&
         access->contiguous & axis_bit(summed) &&
         survey->lengths[summed] >= survey->processor->transposed_steps;
}

// Whether the tile's columns are whole rows of it, so that it is as good as packed.
static bool is_in_panels(const Survey *survey, const Tile *tile, const Access *access) {
  size_t column = tile->axes[COLUMN];
  return !access->gated &&
         survey_stride(survey, access, innermost_of(access->axes & survey->reduced)) ==
             survey->lengths[column] &&
         survey->lengths[column] <= tile->copies[COLUMN] * survey_lanes(survey, column);
}

// A panel that is read in place crosses many pages and few cache sets.
static double scattering(const Survey *survey, const Tile *tile, const Access *access) {
  double bytes = access->bytes *
                 survey_extent(survey, access->axes & (pair_of(tile, COLUMN) | survey->reduced));
  const Processor *cpu = survey->processor;
  if (tile->has_summed_lanes || bytes <= cpu->first_level_bytes ||
      is_in_panels(survey, tile, access))
    return 1;
  return bytes <= (double)survey->kernel->target->cache_bytes / 2 ? cpu->cycles.scattered
                                                                  : cpu->cycles.far_scattered;
}

// Of all that one tile on a side reads along the whole of the reductions.
static double panel_bytes(const Survey *survey, const Tile *tile, int side) {
  double bytes = 0, width = (double)(tile->copies[side] * tile->copies[side + 1]);
  if (side == COLUMN && !tile->has_summed_lanes)
    width *= (double)survey_lanes(survey, tile->axes[COLUMN]);
  for (size_t i = 0; i < survey->accesses.count; i++) {
    const Access *access = &survey->accesses.items[i];
    if (!(access->axes & survey->reduced) || access->axes & pair_of(tile, ROW - side)) continue;
    int element =
        tile->is_packed ? survey->kernel->target->vector_bytes / survey->lanes : access->bytes;
    bytes += width * element * survey_extent(survey, access->axes & survey->reduced);
  }
  return MAX(bytes, 1);
}

// The taps of a window along the lanes find all but the first's values in the first-level cache.
static double in_place_cycles(const Survey *survey, const Access *access, size_t lanes,
                              double once) {
  size_t tap = innermost_of(access->axes & survey->reduced);
  if (access->gated || !(access->contiguous & axis_bit(lanes)) || tap == lanes ||
      survey->lengths[tap] >= MIN(2 * survey->lanes, survey->lengths[lanes]))
    return once;
  Wide step = wide_abs(survey_stride(survey, access, tap));
  return step && step <= survey->lanes && step < survey->lengths[lanes]
             ? MAX(once / (double)survey->lengths[tap], 2 * survey->processor->cycles.load)
             : once;
}

static bool outgrows_cache(const Survey *survey, const Access *access) {
  return access->bytes * survey_extent(survey, access->axes) >
         (double)survey->kernel->target->cache_bytes / 2;
}

// Whether it takes a new cache line, from beyond the second level, at every step of the sum.
static bool goes_down_columns(const Survey *survey, const Access *access) {
  return access->axes & survey->reduced && !(access->near & survey->reduced) &&
         outgrows_cache(survey, access);
}

// Whether those lines are also too far apart to be fetched ahead, and too many to keep.
static bool leaps(const Survey *survey, const Access *access) {
  const Processor *cpu = survey->processor;
  if (!goes_down_columns(survey, access) ||
      survey_extent(survey, access->axes & survey->reduced) * cpu->cache_line <=
          cpu->first_level_bytes)
    return false;
  Wide stride = survey_stride(survey, access, innermost_of(access->axes & survey->reduced));
  return !stride || wide_abs(stride) * access->bytes >= cpu->distant_bytes;
}

// Lanes that are whole pages apart, or nearly, drive one another out of the same cache set.
static double result_cycles(const Survey *survey, const Access *access, size_t lanes) {
  const Processor *cpu = survey->processor;
  if (!(access->axes & ~access->near & axis_bit(lanes)))
    return access_cycles(survey, access, lanes);
  Wide bytes = survey_stride(survey, access, lanes) * access->bytes;
  bool collides = bytes && bytes % cpu->distant_bytes == 0 && outgrows_cache(survey, access);
  return (double)survey_lanes(survey, lanes) * cpu->cycles.scattered_lane *
         (collides ? cpu->cycles.far_scattered : 1);
}

static double cycles_of(const Search *search, const Tile *tile) {
  const Survey *survey = search->survey;
  const Cycles *cost = &survey->processor->cycles;
  size_t output_lanes = tile->has_summed_lanes ? NO_AXIS : tile->axes[COLUMN];
  double mean[SIDES], accumulators = 1, versions = 1, cycles = 0;
  for (int side = 0; side < SIDES; side++) {
    size_t axis = tile->axes[side];
    int64_t length = survey->lengths[axis],
            lanes = side == COLUMN && axis == output_lanes ? survey_lanes(survey, axis) : 1;
    int64_t count = (length + lanes - 1) / lanes, step = lanes * tile->copies[side],
            passes = (length + step - 1) / step;
    mean[side] = (double)count / (double)passes;
    accumulators *= mean[side];
    if (length > step && length % step) versions *= 2;
  }
  double results = vectors_in(survey, survey->outputs, output_lanes),
         tiles = results / accumulators;
  for (size_t s = 0; s < search->sums.count; s++) {
    AxisSet sum = search->sums.items[s];
    size_t lanes = lane_axis(tile, sum);
    double loading = 0;
    for (size_t i = 0; i < survey->accesses.count; i++) {
      const Access *access = &survey->accesses.items[i];
      if (!(access->axes & sum)) continue;
      double each = access_cycles(survey, access, lanes),
             gates = access->gated & sum ? cost->condition : 0;
      if (access->axes & axis_bit(lanes) && access->contiguous & axis_bit(lanes))
        each *= scattering(survey, tile, access);
      if (tile->is_packed && !(access->axes & axis_bit(tile->axes[ROW]))) {
        if (is_transposed(survey, access, lanes)) each = cost->transposed_vector;
        cycles += (each + cost->store) * vectors_in(survey, access->axes, lanes);
        each = streaming_cycles(survey, access, lanes);
        gates = 0;
      } else {
        each = in_place_cycles(survey, access, lanes, each);
        if (!tile->has_summed_lanes && leaps(survey, access))
          cycles += tiles * vectors_in(survey, sum, lanes) * cost->distant_row;
      }
      for (int side = 0; side < SIDES; side++) {
        if (access->axes & axis_bit(tile->axes[side])) each *= mean[side];
        if (access->gated & axis_bit(tile->axes[side])) gates *= mean[side];
      }
      loading += each + gates;
    }
    double step = MAX(MAX(accumulators * cost->multiply_add, cost->latency), loading) +
                  loading * cost->unhidden_loading;
    cycles += tiles * (cost->tile + step * vectors_in(survey, sum, lanes));
    if (tile->has_summed_lanes) cycles += results * cost->sum_of_lanes;
  }
  for (size_t i = 0; i < survey->accesses.count; i++)
    if (!(survey->accesses.items[i].axes & survey->reduced))
      cycles += results * result_cycles(survey, &survey->accesses.items[i], output_lanes);
  return cycles +
         versions * accumulators * (double)survey->kernel->nodes.count * cost->node_of_code;
}

// The axis with the most copies goes by, and what the other side reads is held in registers. So is
// what its own side's other axis reads, unless that goes by too.
static int64_t operand_registers(const Tile *tile, int passing) {
  const int64_t *own = tile->copies + passing, *other = tile->copies + ROW - passing;
  int64_t longest = MAX(other[0], other[1]), shorter = MIN(own[0], own[1]);
  if (MAX(own[0], own[1]) < longest) return 0;
  return other[0] * other[1] + (shorter <= longest ? shorter : 1);
}

static void consider(Search *search, Tile tile) {
  int64_t accumulators = 1;
  for (int side = 0; side < SIDES; side++) accumulators *= tile.copies[side];
  if (accumulators + MAX(operand_registers(&tile, COLUMN), operand_registers(&tile, ROW)) >
      search->registers)
    return;
  for (int is_packed = 0; is_packed <= !tile.has_summed_lanes; is_packed++) {
    tile.is_packed = is_packed;
    if (is_packed &&
        panel_bytes(search->survey, &tile, COLUMN) > search->survey->processor->last_level_bytes)
      break;
    tile.cycles = cycles_of(search, &tile);
    if (!search->best.cycles || tile.cycles < search->best.cycles) search->best = tile;
  }
}

// The shorter side is held in registers, and the longer goes by in one more. Each row is a stream
// through the first-level cache, and one that moves needs a register for its address.
static bool fits(const Search *search, int64_t columns, int64_t rows) {
  const Processor *cpu = search->survey->processor;
  return columns * rows + MIN(columns, rows) + 1 <= search->registers &&
         rows <= (search->rows_move ? cpu->row_registers : cpu->first_level_ways);
}

static void consider_rows(Search *search, Tile tile) {
  int64_t columns = tile.copies[COLUMN] * tile.copies[OUTER_COLUMN], most = 1,
          length = search->survey->lengths[tile.axes[ROW]];
  while (fits(search, columns, most + 1)) most++;
  for (int64_t rows = MIN(most, length); rows > MAX(MIN(most, length) - HEIGHTS_TRIED, 0); rows--) {
    tile.copies[ROW] = rows;
    tile.copies[OUTER_ROW] = MIN(most / rows, search->survey->lengths[tile.axes[OUTER_ROW]]);
    // Only then can the copy that unpacks them have lanes.
    if (!tile.unpacks_rows || is_power_of_two(rows) || rows == length) consider(search, tile);
  }
}

static void consider_sizes(Search *search, Tile tile) {
  const Survey *survey = search->survey;
  int64_t length = tile.has_summed_lanes ? survey->lengths[tile.axes[COLUMN]]
                                         : (int64_t)vectors_along(survey, tile.axes[COLUMN]),
          outer_length = survey->lengths[tile.axes[OUTER_COLUMN]],
          most = survey->processor->first_level_ways;
  for (int64_t columns = 1; columns <= MIN(length, most) && fits(search, columns, 2); columns++) {
    tile.copies[COLUMN] = columns;
    for (int64_t outer = 1; outer <= (columns == length ? outer_length : 1) &&
                            columns * outer <= most && fits(search, columns * outer, 2);
         outer++) {
      tile.copies[OUTER_COLUMN] = outer;
      consider_rows(search, tile);
    }
  }
}

// Whether the rows' floats are made from integers or bytes. A tile would do that without lanes, and
// again for each tile of columns.
static bool has_packed_rows(const Survey *survey, const Tile *tile) {
  for (size_t i = 0; i < survey->accesses.count; i++) {
    const Access *access = &survey->accesses.items[i];
    AxisSet summed = access->axes & survey->reduced;
    if (summed && access->axes & axis_bit(tile->axes[ROW]) &&
        !(access->axes & pair_of(tile, COLUMN)) &&
        (access->bytes == 1 || dtype_is_int(dtype_scalar(access->index->src[0]->dtype))) &&
        dtype_is_float(survey_axis(survey, innermost_of(summed))->owner->dtype))
      return !has_dot_products(&survey->kernel->nodes);
  }
  return false;
}

static void consider_column(Search *search, size_t column) {
  Contraction found = contraction_along(search->survey->reads, column);
  AxisSet rows = found.rows, columns = found.columns & ~axis_bit(column);
  if (!rows) return;
  search->rows_move = false;
  for (size_t i = 0; i < search->survey->accesses.count; i++) {
    const Access *access = &search->survey->accesses.items[i];
    search->rows_move |=
        access->axes & search->survey->reduced && access->axes & ~access->regular & rows;
  }
  for (AxisSet left = rows; left; left &= ~axis_bit(innermost_of(left))) {
    size_t row = innermost_of(left);
    Tile tile = {.axes = {column, innermost_of(columns), row, innermost_of(rows & ~axis_bit(row))}};
    tile.unpacks_rows = has_packed_rows(search->survey, &tile);
    if (search->survey->lanes > 1) consider_sizes(search, tile);
    tile.has_summed_lanes = true;
    tile.unpacks_rows = false;
    if (column > row) consider_sizes(search, tile);
  }
}

static void split_tile(const Search *search, const Tile *tile) {
  Survey *survey = search->survey;
  for (size_t s = 0; s < (tile->has_summed_lanes ? search->sums.count : 1); s++) {
    size_t axis = lane_axis(tile, search->sums.items[s]);
    if (kernel_can_vectorize(survey->kernel, survey_axis(survey, axis)))
      survey_apply(survey, OPT_VECTOR, axis, survey_lanes(survey, axis));
  }
  for (int side = 0; side < SIDES; side++)
    survey_apply(survey, OPT_UPCAST, tile->axes[side], tile->copies[side]);
}

static double tiles_on(const Survey *survey, const Tile *tile, int side) {
  return (double)iterations_of(survey, tile->axes[side]) *
         (double)iterations_of(survey, tile->axes[side + 1]);
}

// One side's loops go innermost, in blocks whose panels stay in the cache as the other side goes
// by.
static void arrange_loops(Survey *survey, const Tile *tile) {
  bool has_fewer_rows = panel_bytes(survey, tile, ROW) * tiles_on(survey, tile, ROW) <
                        panel_bytes(survey, tile, COLUMN) * tiles_on(survey, tile, COLUMN);
  int kept = tile->packs_rows || (!tile->is_packed && has_fewer_rows) ? ROW : COLUMN,
      passing = ROW - kept;
  int64_t panels = (int64_t)MAX(
      (double)survey->kernel->target->cache_bytes / 2 / panel_bytes(survey, tile, kept), 1);
  if (tile->packs_rows) panels = MAX(panels, ROW_TILES_PER_COPY);
  size_t inner = tile->axes[kept], outer = tile->axes[kept + 1];
  bool keeps_outer = outer != NO_AXIS && iterations_of(survey, inner) <= panels;
  size_t blocked = keeps_outer ? outer : inner;
  size_t order[] = {tile->axes[passing + 1], tile->axes[passing], keeps_outer ? outer : NO_AXIS,
                    inner};
  size_t others = survey->kernel->output_count;
  AxisSet moved = 0;
  for (size_t i = 0; i < COUNT_OF(order); i++) {
    if (order[i] != NO_AXIS) survey_move_innermost(survey, order[i]);
    moved |= axis_bit(order[i]);
  }

  if (keeps_outer) panels /= iterations_of(survey, inner);
  Sharing sharing = sharing_of(survey, FEW_GROUPS_PER_THREAD);
  int64_t blocks = (int64_t)ceil_div(iterations_of(survey, blocked), panels);
  sharing.made = blocks;
  // Groups that differ only in their rows would each pack the same columns.
  AxisSet more_rows =
      tile->is_packed ? contraction_along(survey->reads, tile->axes[COLUMN]).rows & ~moved : 0;
  for (size_t a = 0; a < others && sharing.free_dimensions > 1; a++)
    if (!((moved | more_rows) & axis_bit(a))) share_out(&sharing, a, 1, INT64_MAX);
  sharing.made /= blocks;
  share_out(&sharing, blocked, tile->packs_rows ? ROW_TILES_PER_COPY / 2 : 1, panels);
  if (keeps_outer) share_out(&sharing, inner, 1, INT64_MAX);
  // Each group packs its own copy, which is a small loss beside leaving a thread idle.
  int threads = survey->kernel->target->threads;
  for (int side = passing + 1; side >= passing; side--) {
    int64_t least = tile->packs_rows ? MANY_COLUMN_TILES : tile->is_packed ? ROW_TILES_PER_COPY : 1;
    if (sharing.made % threads)
      least = MIN(least, iterations_of(survey, tile->axes[side]) / threads);
    share_out(&sharing, tile->axes[side], MAX(least, 1), INT64_MAX);
  }
  for (size_t a = 0; a < others && sharing.made < threads; a++)
    if (more_rows & axis_bit(a)) share_out(&sharing, a, 1, INT64_MAX);
}

static bool packs_transposed(const Survey *survey, const Tile *tile) {
  for (size_t i = 0; i < survey->accesses.count; i++)
    if (is_transposed(survey, &survey->accesses.items[i], tile->axes[COLUMN])) return true;
  return false;
}

static bool packs_rows(const Survey *survey, const Tile *tile) {
  if (panel_bytes(survey, tile, ROW) * ROW_TILES_PER_COPY > survey->processor->last_level_bytes)
    return false;
  if (tile->unpacks_rows) return true;
  if (!tile->is_packed || tiles_on(survey, tile, COLUMN) < FEW_COLUMN_TILES) return false;
  bool has_many = tiles_on(survey, tile, COLUMN) >= MANY_COLUMN_TILES;
  for (size_t i = 0; i < survey->accesses.count; i++) {
    const Access *access = &survey->accesses.items[i];
    if (access->axes & axis_bit(tile->axes[ROW]) &&
        (has_many ? goes_down_columns : leaps)(survey, access))
      return true;
  }
  return false;
}

static void pack_if_it_fits(Survey *survey, size_t axis, int64_t at_once) {
  if (kernel_pack_fits(survey->kernel, survey_axis(survey, axis)))
    survey_apply(survey, OPT_STAGE, axis, at_once);
}

// A step that is a chain of dot products keeps a word for each in registers, and hides its own
// latency, so a larger tile would only spill and take longer to compile.
static int64_t registers_for_tile(const Survey *survey) {
  const Order *nodes = &survey->kernel->nodes;
  for (size_t at = 0; at < nodes->count; at++)
    if (op_is_dot(nodes->items[at]->op) && op_is_dot(nodes->items[at]->src[2]->op))
      return CHAINED_TILE_REGISTERS;
  return survey->processor->vector_registers;
}

bool schedule_contraction(Survey *survey) {
  Kernel *kernel = survey->kernel;
  if (!survey->reduced || !kernel_can_pack(kernel)) return false;
  if (!survey_contraction(survey).rows) return schedule_lags(survey);
  Search search = {.survey = survey, .registers = registers_for_tile(survey)};
  for (AxisSet left = survey->reduced; left; left &= ~LIST_LAST(search.sums))
    LIST_PUSH(search.sums, survey_siblings(survey, innermost_of(left)));
  for (size_t column = kernel->output_count; column-- > 0;) consider_column(&search, column);
  Tile *tile = &search.best;
  if (!tile->cycles) return false;
  split_tile(&search, tile);
  tile->packs_rows = packs_rows(survey, tile);
  arrange_loops(survey, tile);
  if (tile->packs_rows)
    pack_if_it_fits(survey, tile->axes[COLUMN],
                    tile->unpacks_rows ? survey->processor->transposed_steps : 0);
  if (tile->is_packed)
    pack_if_it_fits(survey, tile->axes[ROW],
                    packs_transposed(survey, tile) ? survey->processor->transposed_steps : 0);
  prefetch_streams(survey);
  return true;
}
