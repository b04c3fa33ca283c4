// Skipping what a mask hides. A mask is a comparison of positions, such as `key <= query`, on one
// side of which a reduction's terms are its identity, or an output needs no reduction.
//
// That is found by simplifying the loop's body with the comparison decided, so no value changes:
// a float product with a masked factor is still computed, as the other could be NaN.
#pragma once

#include "codegen/nest/nest.h"
#include "codegen/nest/run.h"
#include "ir/alu.h"

// Whether it chooses a constant by comparing positions. If not, the others would do nothing.
bool has_masks(const Kernel *kernel);

// Of a stage's nest: each reduction takes only the terms that some output has a use for.
UOp *with_shorter_reductions(UOp *nest);
// Of a nest whose STORE adds a reduction to its output: the loops keep only outputs that get terms.
UOp *with_fewer_outputs(UOp *nest);

// The iterations of a loop over blocks of terms in which masks show some terms, and all of them.
typedef struct {
  Run shown, clear;
  UOpList decided; // the comparisons, each followed by the value that it has in `clear`
} Blocks;
// Only masks that all of the reductions have count. `positions` gives their RANGEs in terms of the
// loop, and of other RANGEs that cover a block.
Blocks masked_blocks(UOpList reductions, Map *positions, UOp *loop);

static inline UOp *identity_of(const UOp *reduce) {
  return uop_scalar(reduce->dtype, alu_identity((Op)reduce->arg.bits, reduce->dtype));
}

// Of a nest that build_nest() made: each tile skips what is hidden from all of it, and has a loop
// without the mask for the terms that are hidden from none of it.
UOp *skip_masked(UOp *nest, const FixedRanges *fixed, int64_t *next_number);
