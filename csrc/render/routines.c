#include "render/routines.h"

#include <math.h>

#include "codegen/lower/linearize.h"
#include "ir/build.h"

double most_trips(const UOp *range) {
  return (double)MAX(uop_max(range->src[1]) - uop_min(range->src[0]), 0) + 1;
}

Routine new_routine(const char *name, RoutineBody *build, DType t, int count) {
  Routine routine = {.name = name, .parameter_count = count};
  bool is_real = dtype_is_float(t);
  for (int i = 0; i < count; i++)
    routine.parameters[i] = uop_variable(t, arg_string(format_string("%d", i)),
                                         is_real ? arg_float(-INFINITY) : arg_wide(dtype_min(t)),
                                         is_real ? arg_float(INFINITY) : arg_wide(dtype_max(t)));
  UOp *result = build(routine.parameters);
  routine.result = result;
  routine.program = linearize(uop_sink(&result, 1), false);
  for (size_t at = 0; at < routine.program.count; at++)
    if (routine.program.items[at]->op == OP_RANGE)
      routine.trips += most_trips(routine.program.items[at]);
  return routine;
}
