// Running a plan again as bare calls of its kernels, which takes a few nanoseconds for each.
#pragma once

#include "engine/plan/plan_run.h"

typedef struct DirectRun DirectRun;

// Of a run that has been made once, and that takes no input's memory. NULL unless each step is one
// work group on the host. In scratch memory.
DirectRun *direct_run_of(const PlanRun *run);
// On whatever memory the run's buffers have by now. It keeps the host's lock.
void direct_run(const DirectRun *direct);
