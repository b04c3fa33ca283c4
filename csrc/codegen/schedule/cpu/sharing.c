#include "codegen/schedule/cpu/heuristics.h"

int64_t iterations_of(const Survey *survey, size_t axis) {
  return axis == NO_AXIS ? 1
                         : MAX((int64_t)size_max(axis_iterations(survey_axis(survey, axis))), 1);
}

// Of the most work that it can have, with its variable lengths as they usually are.
static double usual_share(const Kernel *kernel) {
  double share = 1;
  for (size_t a = 0; a < kernel->axes.count; a++) {
    Size length = kernel->axes.items[a].length;
    if (size_has_variable(length) && size_min(length) > 0)
      share *= (double)size_usual(length) / (double)size_max(length);
  }
  return share;
}

Sharing sharing_of(Survey *survey, int groups_per_thread) {
  double threads = survey->kernel->target->threads;
  double each = (double)survey->accesses.count;
  for (size_t at = 0; at < survey->kernel->nodes.count; at++)
    if (op_is_transcendental(survey->kernel->nodes.items[at]->op))
      each += survey->processor->function_operations;
  double work = kernel_operations(survey->kernel) + survey_extent(survey, survey->outputs) * each;
  work *= usual_share(survey->kernel);
  double wanted =
      threads > 1 ? MIN(work / survey->processor->launch_operations, threads * groups_per_thread)
                  : 1;
  return (Sharing){survey, MAX((int64_t)wanted, 1), 1, 3};
}

void share_out(Sharing *sharing, size_t axis, int64_t least, int64_t most) {
  if (axis == NO_AXIS || !sharing->free_dimensions) return;
  int64_t iterations = iterations_of(sharing->survey, axis);
  int64_t pieces = MIN((int64_t)ceil_div(sharing->wanted, sharing->made), iterations / least);
  pieces = MAX(pieces, (int64_t)MIN(ceil_div(iterations, most), INT32_MAX / 2 / sharing->made));
  if (pieces < 2 || survey_axis(sharing->survey, axis)->is_ordered) return;
  int64_t each = (int64_t)ceil_div(iterations, pieces);
  survey_apply(sharing->survey, OPT_THREAD, axis, each);
  sharing->made *= (int64_t)ceil_div(iterations, each);
  sharing->free_dimensions--;
}
