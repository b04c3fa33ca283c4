// COMPUTE_AT: computing a kernel's producers inside one of its loops.
//
// In registers, each producer's one value for a row becomes part of the kernel's nest. Otherwise
// the kernel keeps only the loops down to that one, and their body is a sequence of stages: the
// producers, each narrowed to what is read of it, and then the rest of the kernel's own loops. They
// pass values through local memory, which is a thread's scratch or is shared by a work group.
//
// A producer that slides has a window which moves along one coordinate as the innermost loop
// counts. That loop runs in order and computes only what is new, and the coordinate wraps round in
// memory.
//
// A producer may have steps, which share one region. It is narrowed only along the coordinates that
// all of them count, where no element depends on another.
//
// A producer that is an output has each chunk of its rows stored to its parameter. One that adds up
// the rows (rows.h) is cleared at the first chunk and added to by each, so those run in order.
#pragma once

#include "codegen/nest/kernel.h"

// NULL once it is done. Otherwise why it is not legal, and nothing has changed.
const char *compute_at(Kernel *kernel, Opt opt);

// lower/stages.c: the lowered body of the loops that are left, which have these indices.
UOp *lower_stages(const Kernel *kernel, UOp *const *indices, int64_t *next_number);
