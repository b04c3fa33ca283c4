// Which of a kernel's operands could share their memory with its output.
#pragma once

#include "ir/graph.h"

// For each parameter of a schedule item's `ast`: whether each element is read only to compute the
// output's element at the same offset.
const bool *overwritable_parameters(UOp *ast, size_t parameter_count);
