#include "codegen/schedule/cpu/ordered.h"

#include "codegen/lower/scan.h"
#include "codegen/nest/loopify.h"
#include "codegen/schedule/cpu/heuristics.h"

// Lanes would then have to be stored one by one.
static bool stores_by_index(const Survey *survey) {
  const Access *store = &LIST_LAST(survey->accesses);
  return !survey->reduced && store->axes & ~store->strided && depends_on_load(store->index->src[1]);
}

// The axis that may have lanes and along which the kernel stores consecutive elements, if any.
static size_t stored_column(const Survey *survey) {
  size_t column = innermost_of(LIST_LAST(survey->accesses).contiguous & survey->outputs);
  return column != NO_AXIS && kernel_can_vectorize(survey->kernel, survey_axis(survey, column))
             ? column
             : NO_AXIS;
}

// Running values that do not wait for one another go side by side.
static void interleave_scans(Survey *survey, size_t column) {
  size_t axis = column;
  if (column == NO_AXIS) {
    if (scan_may_group(nest_store(survey->kernel->nest)->src[1])) return;
    axis = innermost_of(survey->outputs >> 1);
  }
  int64_t count = iterations_of(survey, axis);
  survey_apply(survey, OPT_UPCAST, axis,
               (int64_t)ceil_div(count, ceil_div(count, survey->processor->chains)));
}

// The same for rows in which each step may read what the last one stored.
static void interleave_rows(Survey *survey) {
  size_t count = survey->kernel->output_count;
  if (count < 2 || !survey_axis(survey, count - 1)->is_ordered ||
      survey_axis(survey, count - 2)->is_ordered)
    return;
  survey_apply(survey, OPT_UPCAST, count - 2,
               MIN(iterations_of(survey, count - 2), survey->processor->chains));
}

// Inside an ordered loop, threads store to the same rows. Only wide parts of those keep them from
// taking cache lines from one another, and consecutive stores are fetched further ahead.
static void share_apart(Survey *survey, size_t column) {
  const Processor *cpu = survey->processor;
  Sharing sharing = sharing_of(survey, MANY_GROUPS_PER_THREAD);
  bool is_enclosed = false;
  for (size_t a = 0; a < survey->kernel->output_count; a++) {
    int64_t wide =
        a == column ? cpu->long_stream / survey_lanes(survey, a) : cpu->chains * cpu->cache_line;
    if (is_enclosed) sharing.wanted = MIN(sharing.wanted, survey->kernel->target->threads);
    share_out(&sharing, a, is_enclosed && a + 1 == survey->kernel->output_count ? wide : 1,
              INT64_MAX);
    is_enclosed |= survey_axis(survey, a)->is_ordered;
  }
}

bool schedule_in_order(Survey *survey) {
  if (!survey->accesses.count || !(survey->kernel->has_order || stores_by_index(survey)))
    return false;
  size_t column = stored_column(survey);
  if (column != NO_AXIS) survey_apply(survey, OPT_VECTOR, column, survey_lanes(survey, column));
  if (kernel_is_scan(survey->kernel))
    interleave_scans(survey, column);
  else if (column == NO_AXIS)
    interleave_rows(survey);
  share_apart(survey, column);
  return true;
}
