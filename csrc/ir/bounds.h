// Interval analysis, done once as each node is made.
#pragma once

#include "ir/uop.h"

typedef struct {
  Wide low, high;
} Interval;

static inline Interval uop_interval(const UOp *node) {
  return (Interval){uop_min(node), uop_max(node)};
}

// Exact unless the result is far outside every dtype, where it saturates.
Interval interval_multiply(Interval a, Interval b);

// Sets `low` and `high`. A float that could be NaN always gets infinite bounds.
void bounds_compute(UOp *node);

// Whether an integer op is proven never to wrap around.
bool bounds_prove_no_wrap(const UOp *node);

// Whether a RANGE is proven to run at least once.
static inline bool range_is_entered(const UOp *range) {
  return uop_max(range->src[0]) < uop_min(range->src[1]);
}
