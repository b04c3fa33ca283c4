// The least and greatest of some integers in the host's memory.
#pragma once

#include "ir/bounds.h"

// Of int32 or int64 values, of which there must be some. Threads share a long search.
Interval host_extremes(DType t, const void *values, int64_t count);
