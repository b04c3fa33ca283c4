// A product that reads a matrix only a few times waits for memory, so it asks for that matrix
// early.
#include "codegen/schedule/cpu/heuristics.h"

enum {
  MOST_AHEAD = 8,  // times the usual distance
  FEW_PASSES = 48, // over a panel, beside which the first one's wait is small
};

// The elements that one iteration of the outputs reads at each step of the sum, or 0 if too many
// others read them too.
static double own_elements(const Survey *survey, const Access *access) {
  double elements = 1, passes = 1;
  bool has_lanes = false;
  for (size_t a = 0; a < survey->kernel->output_count; a++) {
    const Axis *axis = survey_axis(survey, a);
    if (access->axes & axis_bit(a))
      elements *= (double)axis->step;
    else
      passes *= (double)iterations_of(survey, a);
    has_lanes |= access->contiguous & axis_bit(a) && axis_part(axis, PART_VECTOR);
  }
  return passes <= (has_lanes && !kernel_packs(survey->kernel) ? FEW_PASSES : 1) ? elements : 0;
}

// How far ahead the next iteration's part of this memory is. It is 0 if little is read, or a strip
// of columns.
static double distance_for(const Survey *survey, const Access *access) {
  const Processor *cpu = survey->processor;
  double elements = 0, each = own_elements(survey, access);
  for (size_t i = 0; i < survey->accesses.count; i++)
    elements += survey->accesses.items[i].index->src[0] == access->index->src[0] ? each : 0;
  Wide stride = survey_stride(survey, access, innermost_of(access->axes & survey->reduced));
  if (stride < 1 || (double)stride > 2 * elements ||
      access->bytes * elements * survey_extent(survey, access->axes) <=
          each * 2 * cpu->first_level_bytes)
    return 0;
  double span = access->bytes * elements * survey_extent(survey, access->axes & survey->reduced);
  return span > MOST_AHEAD * cpu->prefetched_bytes ? cpu->prefetched_bytes
                                                   : MAX(span, cpu->prefetched_bytes);
}

void prefetch_streams(Survey *survey) {
  AxisSet asked = 0;
  bool has_shared = false;
  for (size_t i = 0; i < survey->accesses.count; i++) {
    const Access *access = &survey->accesses.items[i];
    has_shared |= access->axes & survey->reduced && ~access->axes & survey->outputs;
  }
  for (size_t i = 0; has_shared && i < survey->accesses.count; i++) {
    const Access *access = &survey->accesses.items[i];
    size_t axis = innermost_of(access->axes & survey->reduced);
    double distance = axis == NO_AXIS || asked & axis_bit(axis) ? 0 : distance_for(survey, access);
    if (!distance) continue;
    survey_apply(survey, OPT_PREFETCH, axis, (int64_t)distance);
    asked |= axis_bit(axis);
  }
}
