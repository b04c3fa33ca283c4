// The loop of a SCAN, whose running value stays in registers.
//
// In a nest, SCAN(value) is all that is stored, and runs along the one ordered axis. That axis
// becomes the innermost loop, and has vector lanes if no other axis does. Its only transform is
// LOCAL, whose threads then scan one span of it after another together.
#pragma once

#include "codegen/nest/nest.h"

bool kernel_is_scan(const Kernel *kernel);
// Whether its ordered axis can take LOCAL. One that is no longer than a warp cannot, since the
// pieces of a long float sum rely on their totals being added strictly in order.
bool kernel_can_share_scan(const Kernel *kernel, const Axis *axis);
// As build_nest(), but the result has no fixed ranges left.
UOp *build_scan(const Kernel *kernel, int64_t *next_number);
// Whether the terms may be grouped, as lanes need. A part of a product of floats could overflow
// where the running product does not.
static inline bool scan_may_group(const UOp *scan) {
  return arg_item(scan->arg, 0).bits != OP_MUL || !dtype_is_float(scan->dtype);
}
