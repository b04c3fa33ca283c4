// Skipping what a mask hides. A mask is a comparison of positions, such as `key <= query`, on one
// side of which a reduction's terms are its identity, or an output needs no reduction.
//
// That is found by simplifying the loop's body with the comparison decided, so no value changes:
// a float product with a masked factor is still computed, as the other could be NaN.
#pragma once

#include "codegen/nest/nest.h"

// Whether it chooses a constant by comparing positions. If not, the others would do nothing.
bool has_masks(const Kernel *kernel);

// Of a stage's nest: each reduction takes only the terms that some output has a use for.
UOp *with_shorter_reductions(UOp *nest);
// Of a nest whose STORE adds a reduction to its output: the loops keep only outputs that get terms.
UOp *with_fewer_outputs(UOp *nest);

// Of a nest that build_nest() made: each tile skips what is hidden from all of it, and has a loop
// without the mask for the terms that are hidden from none of it.
UOp *skip_masked(UOp *nest, const FixedRanges *fixed, int64_t *next_number);
