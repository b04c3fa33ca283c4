// Four bytes as one int32: loaded together, and masked, shifted and added together.
#pragma once

#include "ir/bounds.h"

enum { BYTES = 4 };

// The values whose low bytes make a word, lowest first.
typedef struct {
  UOp *at[BYTES];
} Quad;

// Does to a whole word what is done alike to each of its bytes.
UOp *word_from(Quad quad);
UOp *masked_bytes(UOp *word, int byte);

// A parameter of bytes as one of int32, and a load from that at an offset in words.
UOp *as_words(UOp *pointer);
UOp *word_at(UOp *byte_index, UOp *offset);

static inline bool always_fits(const UOp *node, DType t) {
  return dtype_holds(t, uop_min(node), uop_max(node));
}
