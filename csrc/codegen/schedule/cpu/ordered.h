// The default schedule for scans and scatters, which have axes that run in order.
#pragma once

#include "codegen/nest/survey.h"

// Returns false, having done nothing, if the kernel has no such axis and stores at no places that
// it reads from memory.
bool schedule_in_order(Survey *survey);
