// Runs of a loop's iterations, for the passes that cut loops.
#pragma once

#include "ir/build.h"

// The iterations from `first` up to `end`, which may be none.
typedef struct {
  UOp *first, *end;
} Run;

// The part of a run in which slope * iteration + margin is not negative. The slope is not 0, and no
// iteration is below 0.
static inline Run run_where_nonnegative(Run run, Wide slope, UOp *margin) {
  Wide pace = wide_abs(slope);
  UOp *distance =
      slope > 0 ? uop_by(OP_ADD, uop_negate(margin), pace - 1) : uop_by(OP_ADD, margin, pace);
  UOp *point = uop_by(OP_IDIV, uop_by(OP_MAX, distance, 0), pace);
  return slope > 0 ? (Run){uop_binary(OP_MAX, run.first, point), run.end}
                   : (Run){run.first, uop_minimum(run.end, point)};
}
