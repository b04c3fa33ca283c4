// The last rewrites before linearizing.
#pragma once

#include "codegen/target.h"

// Simplifies a SINK and spells it for the target, which may be NULL.
UOp *full_graph_rewrite(UOp *sink, const Target *target);
// All the way to a linear program, for a SINK that may also have REDUCE and ORDERED.
UOpList hand_built_linearize(UOp *sink, const Target *target);

extern Builtin split_lanes;    // vector arithmetic as scalars
extern Builtin plain_accesses; // the one form of gates that back ends see
extern Builtin spelled;        // that, and vector constants as VECTORIZE
extern Builtin cheap_ops;      // that, and shifts, NEG and SUB
extern Builtin cheap_division; // that, and no division by a constant

// division.c: IDIV or MOD by a constant, as multiplies and shifts.
UOp *divide_by_constant(Op op, UOp *dividend, Wide divisor);
