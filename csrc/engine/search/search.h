// Looking for a faster schedule than the default one, by timing its neighbours.
#pragma once

#include "engine/plan/jobs.h"

// The job's kernel under the best schedule that was found, now or by an earlier process.
Kernel *searched_kernel(const Job *job, const RunOptions *options);

// neighbours.c: the lists that differ from one by a transform or two. Many are not legal.
typedef LIST(Opt) OptList;
typedef LIST(OptList) OptLists;
OptLists neighbours_of(OptList opts, const Kernel *kernel);
