// The passes that turn a scheduled kernel into plain loops, in the order they run.
#pragma once

#include "codegen/nest/kernel.h"

// The RANGEs that stand for lanes and for unrolled copies, and never become loops.
typedef struct {
  Map vector, unrolled;
} FixedRanges;

// nest.c: applies the table of axes, with tails peeled or gated.
// Loops and scratch memory are numbered from `next_number`, which moves on.
UOp *build_nest(const Kernel *kernel, FixedRanges *fixed, int64_t *next_number);

// vectorize.c and unroll.c: each removes its kind of range.
UOp *vectorize(UOp *nest, const FixedRanges *fixed);
UOp *unroll(UOp *nest, const FixedRanges *fixed);

// transpose.c: loads a tile by rows where it is wanted by columns.
UOp *transpose_loads(UOp *nest, int vector_bytes);

// prefetch.c: marks a load for each cache line of what PREFETCH names.
UOp *with_prefetches(const Kernel *kernel, UOp *nest);

// lower.c: all of those passes.
UOp *lower_loops(const Kernel *kernel, int64_t *next_number);

// The nodes under `root` that vary with `range`, sources first. A closer of it does not.
UOpList cone_of(UOp *root, const UOp *range);
