// Running a loop of the tensor graph (tensor/graph/loop.h).
#pragma once

#include "engine/plan/jobs.h"

// The job's `ast` is a LOOP, and its program, if it has one, makes many trips in a launch. The
// buffers are the loop's parameters and then the first value of each state, which is only read
// unless it has the state's memory.
void loop_run(Job *job, Arguments arguments, const RunOptions *options);
