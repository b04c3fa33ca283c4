// Makes the addresses of a loop cheaper, where sizes come at run time.
#pragma once

#include "codegen/nest/kernel.h"

// Of a nest whose lanes and copies have been written out.
UOp *widen_offsets(const Kernel *kernel, UOp *nest);
