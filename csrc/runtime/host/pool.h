// Persistent worker threads. They touch no objects, so they need no lock of the host's.
#pragma once

#include <stdint.h>

// `worker` is below the `threads` given to pool_run(), and no two calls at once share it.
typedef void (*Task)(void *context, int64_t index, int worker);

// Runs the task for each index below `count`, and returns when all are done. If the pool is busy
// with another caller, or threads cannot be made, the caller does the work itself.
void pool_run(Task task, void *context, int64_t count, int threads);
