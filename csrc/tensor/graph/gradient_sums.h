// Adding up the gradients that a node gets from its readers.
//
// That of a slice or a gather is as large as its source, and zero but for a patch. Where there are
// many, only the patches are written, so that n slices cost their own sizes and not n wholes.
#pragma once

#include "tensor/graph/lazy.h"

// Zero-initialised is empty. It lives in scratch memory.
typedef struct {
  Map terms;   // of each node
  Map origins; // of each term that may be a patch
} GradientSums;

// `term` may be NULL.
void add_term(GradientSums *sums, UOp *node, UOp *term);
// Notes that `term` is what the reader's first source gets from the reader's own gradient.
void note_origin_of_term(GradientSums *sums, UOp *term, UOp *reader, UOp *own);
// NULL if it has no terms.
UOp *sum_of_terms(GradientSums *sums, UOp *node);
