#include "codegen/schedule/placement.h"

#include <math.h>

#include "codegen/nest/chain.h"
#include "codegen/nest/masks.h"

enum {
  CHUNKS_TRIED = 256,         // which bounds the time that choosing takes
  ROWS_FOR_A_CHUNK = 8,       // whose products are about as much work as reading what all share
  MOST_CHUNK_BYTES = 1 << 30, // well within what a kernel's scratch can address
};

static double outputs_of(const Survey *survey) { return survey_extent(survey, survey->outputs); }

typedef struct {
  double least_rows;
  double bytes; // that every chunk reads again
} Repetition;

// What a product reads for several chunks, it must load and pack again for each. Returns false if
// no chunk is long enough to repay that.
static bool add_repetition(Repetition *repetition, const Link *link, Rows rows) {
  const Survey *survey = &link->survey;
  if (!survey_contraction(survey).rows) return true;
  RowLoop loop = row_loop(link, rows.count);
  AxisSet outer = axis_bit(loop.axis) - 1, inner = survey->outputs & ~outer & ~axis_bit(loop.axis);
  for (size_t i = 0; i < survey->accesses.count; i++) {
    const Access *access = &survey->accesses.items[i];
    if (!(access->axes & survey->reduced)) continue;
    double whole = survey_extent(survey, survey->outputs & ~access->axes),
           wanted = MIN(whole, survey->processor->packed_reuse),
           reuse = survey_extent(survey, inner & ~access->axes);
    if (!(access->axes & axis_bit(loop.axis))) {
      reuse *= (double)size_max(loop.iterations_per_row);
      double chunk = MIN(ceil(wanted / reuse), (double)size_max(rows.period));
      repetition->least_rows = MAX(repetition->least_rows, chunk);
      reuse *= chunk;
    }
    if (reuse < wanted) return false;
    if (reuse < whole)
      repetition->bytes += access->bytes * survey_extent(survey, access->axes & ~outer);
  }
  return true;
}

// Chunks that are all alike need no code for a short one.
static int64_t even_chunk(const Processor *cpu, Size length, int64_t least) {
  int64_t period = (int64_t)size_max(length);
  if (least >= period) return period;
  for (int64_t chunk = least; size_is_known(length) && chunk < least + MIN(least, CHUNKS_TRIED);
       chunk++)
    if (period % chunk == 0) return chunk;
  int64_t chunk = (int64_t)ceil_div(period, MAX(size_usual(length) / least, 1));
  if (chunk > cpu->rows_in_tiles)
    chunk = (int64_t)ceil_div(chunk, cpu->rows_in_tiles) * cpu->rows_in_tiles;
  return MIN(chunk, period);
}

// With lanes along the rows nothing is transposed again, so a chunk is as wide as a tile. A
// narrower one computes less that is past the end, or that a mask hides.
static int64_t chunk_of_lanes(Links links, Size length, int64_t lanes) {
  const Survey *survey = &links.items->survey;
  bool is_masked = false;
  for (size_t i = 0; i < links.count; i++) is_masked |= has_masks(links.items[i].survey.kernel);
  const Processor *cpu = survey->processor;
  int64_t period = (int64_t)size_usual(length), best = 0;
  double least = INFINITY;
  for (int64_t chunk = 2 * lanes; !best || chunk <= cpu->packed_reuse / 2; chunk += lanes) {
    double computed = (double)(ceil_div(period, chunk) * chunk);
    if (is_masked) computed *= 1 + (double)chunk / (double)period;
    double cost = computed * (1 + ROWS_FOR_A_CHUNK / (double)chunk);
    if (cost < least) least = cost, best = chunk;
  }
  return (int64_t)MIN(best, size_max(length));
}

// A thread takes a chunk of rows at a time, so that what passes between stages stays in its cache.
static Placement in_scratch(Links links, Rows rows, const Target *target) {
  const Link *own = &LIST_LAST(links);
  const Processor *cpu = target_processor(target);
  int64_t count = (int64_t)size_max(rows.count), period = (int64_t)size_max(rows.period);
  double row_bytes = 0, widest_bytes = 0;
  int sums = 0;
  for (const Link *link = links.items; link <= own; link++) {
    const Survey *survey = &link->survey;
    double bytes = LIST_LAST(survey->accesses).bytes / (double)count * outputs_of(survey);
    sums += link->sum != NULL;
    if (link < own && !link->is_output) row_bytes += bytes;
    widest_bytes = MAX(widest_bytes, bytes * survey_extent(survey, survey->reduced));
  }
  int64_t threads = MAX(target->threads, 1), enough_groups = FEW_GROUPS_PER_THREAD * threads;
  double cached_rows = MIN(cpu->first_level_bytes / (row_bytes + widest_bytes),
                           (double)count / 2 / (double)enough_groups);
  // Each chunk loads and stores all that a sum of rows has so far.
  Repetition repetition = {sums ? cpu->packed_reuse : MAX(cached_rows, 1), 0};
  int64_t lanes = lanes_along_rows(links, rows);
  bool is_repaid = true;
  for (size_t i = 0; !lanes && i < links.count; i++)
    is_repaid &= add_repetition(&repetition, &links.items[i], rows);
  int64_t chunk = lanes ? chunk_of_lanes(links, rows.period, lanes)
                        : even_chunk(cpu, rows.period, (int64_t)repetition.least_rows),
          groups = MAX(count / period, 1) * (sums ? 1 : (int64_t)ceil_div(period, chunk));
  double bytes = row_bytes * (double)chunk;
  // Under a variable, only whole periods are certain to be alike.
  Size periods = arg_int(1);
  size_divides(rows.period, rows.count, &periods);
  Size alike = size_is_known(rows.count) ? arg_int(groups) : periods;
  bool is_balanced = size_divides(arg_int(threads), alike, NULL) || groups >= enough_groups;
  // Threads that wait cost less than values that are too large for any cache, and quick to make.
  // A lone sum of a lone period may be all of a layer's work, so that is left to all the threads.
  bool is_spread = sums ? sums > 1 || count > period : groups >= threads;
  bool saves_memory = lanes && is_spread && row_bytes * (double)count > cpu->last_level_bytes;
  bool fills_chains = widest_bytes * (double)chunk >= cpu->chains * cpu->cache_line;
  bool is_shared_well = (groups > 1 && is_balanced) || saves_memory;
  // A further producer may give a product other chunks.
  bool pays = is_repaid && (is_shared_well || survey_contraction(&own->survey).rows) &&
              groups < INT32_MAX && bytes < MOST_CHUNK_BYTES && fills_chains;
  RowLoop loop = row_loop(own, rows.count);
  return (Placement){{.kind = OPT_COMPUTE_AT,
                      (int64_t)loop.axis,
                      chunk * (int64_t)size_max(loop.iterations_per_row)},
                     pays ? count : 0,
                     bytes,
                     is_shared_well &&
                         repetition.bytes <= MAX((double)target->cache_bytes / 2, bytes)};
}

static bool reads_down_columns(const Survey *survey) {
  bool has_columns = false;
  for (size_t i = 0; i < survey->accesses.count; i++) {
    const Access *access = &survey->accesses.items[i];
    if (access->contiguous & survey->reduced) return false;
    has_columns |= access->axes & survey->reduced && access->contiguous;
  }
  return has_columns;
}

// A work group takes a row, and shares each reduction. That would keep a product from its tiles.
static Placement in_registers(Links links, Size count, const Processor *gpu) {
  int64_t rows = (int64_t)size_max(count);
  const Link *own = &LIST_LAST(links);
  double row_length = outputs_of(&own->survey) / (double)rows;
  bool pays = row_length * survey_extent(&own->survey, own->survey.reduced) > 1;
  for (const Link *link = links.items; link <= own; link++) {
    const Survey *survey = &link->survey;
    pays &= !survey_contraction(survey).rows;
    if (link == own || !survey->reduced) continue;
    double terms = survey_extent(survey, survey_siblings(survey, innermost_of(survey->reduced)));
    pays &= terms >= MAX(gpu->warp, row_length) && terms <= gpu->most_terms_for_group &&
            !reads_down_columns(survey);
  }
  return (Placement){
      {.kind = OPT_COMPUTE_AT, rows > 1 ? (int64_t)row_loop(own, count).axis : -1, 0},
      pays ? rows : 0,
      0,
      links.items->survey.reduced};
}

Placement placement_of(Links links) {
  Placement outside = {.opt = {.kind = OPT_COMPUTE_AT, -1, 1}};
  if (!links.count) return outside;
  const Target *target = links.items->survey.kernel->target;
  Rows rows = shared_rows(links, arg_int(0));
  bool has_rows = !size_is(rows.count, 1);
  if (!target->is_gpu) return has_rows ? in_scratch(links, rows, target) : outside;
  if (has_one_value_each(links, rows))
    return in_registers(links, rows.count, target_processor(target));
  if (has_rows) outside.opt.axis = (int64_t)row_loop(&LIST_LAST(links), rows.count).axis;
  return outside;
}

// The largest tiles of which there are enough to keep the GPU busy. On tensor cores a smaller tile
// only has fewer threads. With very few rows, or few and many keys, the scores are small beside the
// keys, and kernels of their own have more threads.
Placement placement_of_chain(const Kernel *kernel) {
  const ProductChain *chain = chain_of(kernel);
  if (!chain) return (Placement){0};
  int64_t rows = (int64_t)uop_max(chain->row) + 1;
  if (rows < FEWEST_CHAIN_ROWS) return (Placement){0};
  const Processor *gpu = target_processor(kernel->target);
  double all_rows = (double)rows, busy = gpu->busy_groups;
  for (size_t i = 0; i < chain->batch.count; i++)
    all_rows *= (double)(uop_max(chain->batch.items[i]) + 1);
  if (all_rows < 2 * busy && uop_max(chain->key) >= gpu->terms_for_group) return (Placement){0};
  const OptKind kinds[] = {OPT_TC, OPT_TILE};
  for (size_t i = 0; i < COUNT_OF(kinds); i++) {
    for (int64_t side = MOST_CHAIN_ROWS; side >= FEWEST_CHAIN_ROWS; side /= 2) {
      Opt opt = {.kind = kinds[i], 0, side};
      bool is_too_large =
          side / 2 >= rows || (opt.kind == OPT_TILE && all_rows < busy * (double)side);
      if ((side == FEWEST_CHAIN_ROWS || !is_too_large) && !why_chain_not_tiled(chain, opt))
        return (Placement){opt, rows, 0, true};
    }
  }
  return (Placement){0};
}

Opt default_placement(const Kernel *kernel) {
  Placement chain = placement_of_chain(kernel);
  return chain.rows ? chain.opt : placement_of(links_of(kernel)).opt;
}
