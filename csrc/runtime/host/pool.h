// Persistent worker threads. They touch no objects, so they need no lock of the host's.
#pragma once

#include <stdint.h>

#include "runtime/team.h"

// `worker` is below the `threads` given to pool_run(), and no two calls at once share it.
typedef void (*PoolTask)(void *context, int64_t index, int worker);

// Runs the task for each index below `count`, and returns when all are done. If the pool is busy
// with another caller, or threads cannot be made, the caller does the work itself.
void pool_run(PoolTask task, void *context, int64_t count, int threads);

// The most that a run should use now: cpu_threads(), or the limit or the team's size if lower.
// Schedules are made for cpu_threads() whatever the limit, so that no result depends on it.
int pool_threads(void);

// For other libraries, such as threadpoolctl, which find these by name and call them with no scope
// or lock. The limit is the whole process's, and one below 1 is none.
__attribute__((visibility("default"))) int uopc_thread_limit(void);
__attribute__((visibility("default"))) void uopc_set_thread_limit(int threads);
