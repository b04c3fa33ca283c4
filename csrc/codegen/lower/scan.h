// The loop of a SCAN, whose running value stays in registers.
//
// In a nest, SCAN(value) is all that is stored, and runs along the one ordered axis. That axis
// takes no transform. It becomes the innermost loop, and has vector lanes if no other axis does.
#pragma once

#include "codegen/nest/nest.h"

bool kernel_is_scan(const Kernel *kernel);
// As build_nest(), but the result has no fixed ranges left.
UOp *build_scan(const Kernel *kernel, int64_t *next_number);
// Whether the terms may be grouped, as lanes need. A part of a product of floats could overflow
// where the running product does not.
static inline bool scan_may_group(const UOp *scan) {
  return arg_item(scan->arg, 0).bits != OP_MUL || !dtype_is_float(scan->dtype);
}
