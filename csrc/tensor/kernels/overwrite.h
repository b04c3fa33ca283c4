// Which of a kernel's operands could share their memory with one of its outputs.
#pragma once

#include "ir/graph.h"

// Whether it gives a kernel loops besides those over its outputs.
static inline bool op_has_loops(Op op) {
  return op == OP_REDUCE_AXIS || op == OP_SCAN || op == OP_SCATTER;
}

// For each parameter of a schedule item's `ast`: whether each element is read only at the offset
// that is being written, and goes into what the parameter `output` gets there.
const bool *overwritable_by(size_t output, UOp *ast, size_t parameter_count);

// The same for a kernel with one output. For any other, none is.
static inline const bool *overwritable_parameters(UOp *ast, size_t parameter_count) {
  return ast->source_count == 1 ? overwritable_by(0, ast, parameter_count)
                                : SCRATCH(bool, parameter_count);
}
