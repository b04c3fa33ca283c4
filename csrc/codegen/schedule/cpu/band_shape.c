#include <math.h>

#include "codegen/nest/band.h"
#include "codegen/schedule/cpu/heuristics.h"
#include "rewrite/linear.h"

enum {
  CHUNK_BYTES = 24 << 10, // with which a chunk stays in the first-level cache
  LEAST_REUSE = 128,      // of each value that a product packs again for every chunk
  GROUPS_PER_THREAD = 4,  // from which one more or fewer matters little
  ROWS_IN_ANY_TILE = 24,  // a multiple of the heights of register tiles
};

bool band_stage(UOp *ast, const Target *target, BandStage *stage) {
  Kernel *kernel = kernel_new(ast, target);
  if (kernel->has_order || !kernel->output_count || kernel->axes.count > MAX_AXES) return false;
  for (size_t a = 0; a < kernel->output_count; a++)
    if (!size_is_known(kernel->axes.items[a].length) || size_is(kernel->axes.items[a].length, 0))
      return false;
  *stage = (BandStage){survey_of(kernel), NULL};
  size_t stores = 0;
  for (size_t at = 0; at < kernel->nodes.count; at++)
    stores += kernel->nodes.items[at]->op == OP_STORE;
  return stores == 1 && !LIST_LAST(stage->survey.accesses).gated &&
         survey_extent(&stage->survey, stage->survey.outputs) < 0x1p50;
}

UOp *stage_output(const BandStage *stage) {
  return LIST_LAST(stage->survey.accesses).index->src[0];
}

static size_t slot_of(const BandStage *stage, const UOp *pointer) {
  return stage->slots ? stage->slots[pointer->arg.integer] : (size_t)pointer->arg.integer;
}

static int64_t size_of(const BandStage *stage) {
  return (int64_t)survey_extent(&stage->survey, stage->survey.outputs);
}

// The most equal parts of the stage's loops that each touch only their own part of the memory.
static int64_t parts_kept_apart(const BandStage *stage, const Access *access, int64_t size) {
  const Survey *survey = &stage->survey;
  Linear rest;
  int64_t parts = 1, span = size;
  if (!linear_from(&rest, access->index->src[1])) return 0;
  for (size_t a = 0; a < survey->kernel->output_count && span % survey->lengths[a] == 0; a++) {
    span /= survey->lengths[a];
    if (linear_factor_of(&rest, survey->ranges[a]) != span) break;
    linear_add_term(&rest, survey->ranges[a], -span);
    Interval reach = linear_range(&rest);
    if (reach.low >= 0 && reach.high < span) parts = size / span;
  }
  return parts;
}

static int64_t count_rows(const BandStage *stages, size_t count) {
  Wide rows = 0;
  for (const BandStage *writer = stages; writer < stages + count - 1; writer++) {
    size_t slot = slot_of(writer, stage_output(writer));
    for (const BandStage *stage = stages; stage < stages + count; stage++) {
      for (size_t i = 0; i < stage->survey.accesses.count; i++) {
        const Access *access = &stage->survey.accesses.items[i];
        if (slot_of(stage, access->index->src[0]) != slot) continue;
        bool is_store = access == &LIST_LAST(stage->survey.accesses);
        if (is_store ? stage != writer : stage <= writer) return 1;
        rows = gcd(rows, MAX(parts_kept_apart(stage, access, size_of(writer)), 1));
      }
    }
  }
  return (int64_t)rows;
}

RowLoop row_loop(const BandStage *stage, int64_t rows) {
  int64_t outer = 1;
  for (size_t a = 0; a < stage->survey.kernel->output_count && rows % outer == 0; a++) {
    int64_t through = outer * stage->survey.lengths[a];
    if (through % rows == 0) return (RowLoop){a, rows / outer, through / rows};
    outer = through;
  }
  return (RowLoop){0};
}

typedef struct {
  double least_rows;
  double bytes; // that every chunk reads again
} Repetition;

// What a product reads for several chunks, it must load and pack again for each. Returns false if
// no chunk is long enough to repay that.
static bool add_repetition(Repetition *repetition, const BandStage *stage, BandShape shape) {
  const Survey *survey = &stage->survey;
  RowLoop loop = row_loop(stage, shape.rows);
  AxisSet outer = axis_bit(loop.axis) - 1, inner = survey->outputs & ~outer & ~axis_bit(loop.axis);
  for (size_t i = 0; is_contraction(survey) && i < survey->accesses.count; i++) {
    const Access *access = &survey->accesses.items[i];
    if (!(access->axes & survey->reduced)) continue;
    double whole = survey_extent(survey, survey->outputs & ~access->axes),
           wanted = MIN(whole, LEAST_REUSE), reuse = survey_extent(survey, inner & ~access->axes);
    if (!(access->axes & axis_bit(loop.axis))) {
      reuse *= (double)loop.iterations_per_row;
      double rows = MIN(ceil(wanted / reuse), (double)shape.period);
      repetition->least_rows = MAX(repetition->least_rows, rows);
      reuse *= rows;
    }
    if (reuse < wanted) return false;
    if (reuse < whole)
      repetition->bytes += access->bytes * survey_extent(survey, access->axes & ~outer);
  }
  return true;
}

// Chunks that are all alike need no code for a short one.
static int64_t even_chunk(int64_t period, int64_t least) {
  if (least >= period) return period;
  for (int64_t chunk = least; chunk < least + MIN(least, 256); chunk++)
    if (period % chunk == 0) return chunk;
  int64_t chunk = (int64_t)ceil_div(period, period / least);
  if (chunk > ROWS_IN_ANY_TILE)
    chunk = (int64_t)ceil_div(chunk, ROWS_IN_ANY_TILE) * ROWS_IN_ANY_TILE;
  return MIN(chunk, period);
}

bool band_shape(const BandStage *stages, size_t count, BandShape *shape) {
  const Target *target = stages->survey.kernel->target;
  *shape = (BandShape){.rows = count_rows(stages, count)};
  if (shape->rows < 2) return false;
  double row_bytes = 0, widest_bytes = 0;
  for (const BandStage *stage = stages; stage < stages + count; stage++) {
    const Survey *survey = &stage->survey;
    RowLoop loop = row_loop(stage, shape->rows);
    if (!loop.period) return false;
    shape->period = (int64_t)gcd(shape->period, loop.period);
    double bytes = LIST_LAST(survey->accesses).bytes / (double)shape->rows * (double)size_of(stage);
    if (stage < stages + count - 1) row_bytes += bytes;
    widest_bytes = MAX(widest_bytes, bytes * survey_extent(survey, survey->reduced));
  }
  int64_t enough_groups = GROUPS_PER_THREAD * (int64_t)target->threads;
  double rows = MIN(CHUNK_BYTES / (row_bytes + widest_bytes),
                    (double)shape->rows / 2 / (double)enough_groups);
  Repetition repetition = {MAX(rows, 1), 0};
  for (size_t i = 0; i < count; i++)
    if (!add_repetition(&repetition, &stages[i], *shape)) return false;
  shape->chunk = even_chunk(shape->period, (int64_t)repetition.least_rows);
  shape->private_bytes = row_bytes * (double)shape->chunk;
  int64_t groups = band_groups(*shape);
  bool is_balanced = groups % target->threads == 0 || groups >= enough_groups;
  return groups > 1 && groups < INT32_MAX && is_balanced && shape->private_bytes < 0x1p30 &&
         repetition.bytes <= MAX((double)target->cache_bytes / 2, shape->private_bytes);
}
