// A *lag* is a short output axis that only shifts one read of a sum against another, as in the
// gradient of a depthwise filter. That is no contraction, but one pass can serve every lag.
#pragma once

#include "codegen/nest/survey.h"

// Returns false, having done nothing, if the kernel has none.
bool schedule_lags(Survey *survey);
