// What a CAT becomes in a schedule.
//
// A few pieces are padded to the whole and chosen between, which fuses with what is around them.
// Each costs a gated read for every element, so many pieces are copied by a routine instead, or on
// a GPU joined a few at a time.
#pragma once

#include "base/processor.h"
#include "ir/graph.h"

// The CATs that are left to their one reader: a CAT along the same axis, or a CONTIGUOUS.
Map inner_cats(const Order *order, UOp *const *roots, size_t count);

// The same value as a CAT, or as a reader of inner ones, without any. NULL for any other node.
UOp *split_cat(UOp *node, const Processor *processor);
