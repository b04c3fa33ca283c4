// The parts of the default schedule for processors with vector registers and a few threads.
#pragma once

#include "codegen/nest/survey.h"

// sharing.c: dividing the outputs between work groups.
typedef struct {
  Survey *survey;
  int64_t wanted, made;
  int free_dimensions;
} Sharing;

// Wants no more groups than the work repays.
Sharing sharing_of(Survey *survey, int groups_per_thread);
// Cuts the axis into as many pieces as are still wanted, of between `least` and `most` iterations.
void share_out(Sharing *sharing, size_t axis, int64_t least, int64_t most);
int64_t iterations_of(const Survey *survey, size_t axis);

// heuristics.c: all of it.
void schedule_for_cpu(Kernel *kernel);

// contraction.c: returns false, having done nothing, if the kernel is not a contraction.
bool schedule_contraction(Survey *survey);

// streams.c: PREFETCH, once the loops are settled.
void prefetch_streams(Survey *survey);
