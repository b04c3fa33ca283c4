#include "codegen/schedule/cpu/lags.h"

#include "codegen/schedule/cpu/heuristics.h"

static AxisSet lags_of(const Survey *survey) {
  size_t summed = innermost_of(survey->reduced);
  AxisSet by_all = survey->outputs, shifting = 0;
  for (size_t i = 0; i < survey->accesses.count; i++) {
    const Access *access = &survey->accesses.items[i];
    if (!(access->axes & survey->reduced)) continue;
    if (!(access->near & axis_bit(summed))) return 0;
    by_all &= access->axes;
    if (access->near & survey->outputs) shifting |= access->axes & survey->outputs;
  }
  return survey_siblings(survey, summed) == survey->reduced ? shifting & ~by_all : 0;
}

bool schedule_lags(Survey *survey) {
  Kernel *kernel = survey->kernel;
  size_t summed = innermost_of(survey->reduced);
  AxisSet lags = lags_of(survey);
  if (!lags || survey->lengths[innermost_of(lags)] >= MIN(survey->lanes, survey->lengths[summed]) ||
      !kernel_can_vectorize(kernel, survey_axis(survey, summed)))
    return false;
  survey_apply(survey, OPT_VECTOR, summed, survey_lanes(survey, summed));
  int64_t room = survey->processor->vector_registers - survey->processor->chains;
  for (; lags && survey->lengths[innermost_of(lags)] <= room;
       lags ^= axis_bit(innermost_of(lags))) {
    survey_apply(survey, OPT_UPCAST, innermost_of(lags), survey->lengths[innermost_of(lags)]);
    room /= survey->lengths[innermost_of(lags)];
  }
  Sharing sharing = sharing_of(survey, MANY_GROUPS_PER_THREAD);
  for (size_t a = 0; a < kernel->output_count; a++) share_out(&sharing, a, 1, INT64_MAX);
  return true;
}
