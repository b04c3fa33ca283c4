// Writing out a small kernel in full: one scalar UOp for each value of each of its iterations.
#pragma once

#include "base/map.h"
#include "codegen/loops/array.h"

// Reads and writes array i for parameter i, and replaces the variables that the map has. Spends
// one of `*allowance` for each node that it makes, and returns false once that is not enough.
bool write_out_kernel(UOp *ast, Array *const *arrays, const Map *variables, int64_t *allowance);
