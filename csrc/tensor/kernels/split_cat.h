// What a CAT becomes in a schedule.
//
// A few pieces are padded to the whole and chosen between, which fuses with what is around them.
// Each costs a gated read for every element, so many pieces are copied by a routine instead, or on
// a GPU joined a few at a time.
#pragma once

#include "base/processor.h"
#include "ir/graph.h"

typedef struct {
  Map inner;   // the CATs that are left to their one reader: a CAT along that axis, or a CONTIGUOUS
  Map reduced; // what a reduction or a scan could compute inside its own loop
  Map depths;  // of CATs that others join along other axes: how many of those, one above another
} CatReaders;

CatReaders cat_readers(const Order *order, UOp *const *roots, size_t count);

// `copy` is `node` over other sources. Gives the same value without a CAT, or NULL to leave it.
UOp *split_cat(const CatReaders *readers, const UOp *node, UOp *copy, const Processor *processor);
