// Bounds on floats, for the indices that are cast from them. Rounding keeps order, so the ends of a
// range are computed just as a kernel computes any value between them.
#pragma once

#include <math.h>

#include "ir/bounds.h"

typedef struct {
  double low, high;
  bool may_be_nan;
} Reals;

static inline Reals any_real(void) { return (Reals){-INFINITY, INFINITY, true}; }

// Of a float node. `operands` has an item for each source, which is used if that is a float.
Reals reals_of(const UOp *node, const Reals *operands);
// Of a cast from a float to an integer.
Interval reals_as_integers(const UOp *cast, Reals operand);
