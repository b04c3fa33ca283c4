// Where a schedule's parts go in a launch, on targets whose work groups have several threads.
// Dimensions are taken in the order that transforms ask for them, so the first varies fastest.
#pragma once

#include "codegen/nest/kernel.h"

enum { NO_DIMENSION = -1 };

// The dimension of the work group for `length` threads along the axis, or NO_DIMENSION. Axes that
// are never walked at once, such as two reductions in sequence, use the same threads.
int thread_dimension_for(const Kernel *kernel, const Axis *axis, int64_t length);
bool kernel_can_group(const Kernel *kernel, const Axis *reduced);

// How far apart the numbers of neighbours along the dimension are. Of dimension 3, the group's
// size.
int64_t thread_stride(const Kernel *kernel, int dimension);
// The length of the runs along the dimension that can shuffle among themselves: a power of two.
int64_t threads_in_subgroup(const Kernel *kernel, int dimension);
// How many of the `left` values that are still to be combined meet in shared memory at once.
int64_t threads_in_exchange(int64_t left);

// The dimension of the launch for so many groups, or NO_DIMENSION. It is shared with earlier axes
// if no unused one has room.
int group_dimension_for(const Kernel *kernel, const Axis *axis, Size groups);
// The most groups that one more axis can have.
int64_t room_for_groups(const Kernel *kernel);

// The most lanes, up to `most`, with which every access under `root` that walks the range element
// by element is aligned and at most one register wide. 1 if there is no such access.
int64_t aligned_lanes(const Target *target, UOp *root, const UOp *range, int64_t most);

// schedule/gpu/heuristics.c: the default schedule of a GPU.
void schedule_for_gpu(Kernel *kernel);
