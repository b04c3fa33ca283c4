// Cutting a loop where its gates, clamps and remainders change.
#pragma once

#include "codegen/nest/kernel.h"

// Whether that is done to the kernel's loops, once it has a schedule.
bool repays_interiors(const Kernel *kernel);
