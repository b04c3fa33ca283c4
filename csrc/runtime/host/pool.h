// Persistent worker threads. They touch no objects, so they need no lock of the host's.
#pragma once

#include <stdint.h>

// `worker` is below the `threads` given to pool_run(), and no two calls at once share it.
typedef void (*PoolTask)(void *context, int64_t index, int worker);

// Runs the task for each index below `count`, and returns when all are done. If the pool is busy
// with another caller, or threads cannot be made, the caller does the work itself.
void pool_run(PoolTask task, void *context, int64_t count, int threads);

// Another library's OpenMP threads. They spin for a long time after its work, so threads of the
// pool's own would have to fight them for the cores.
typedef struct {
  void (*parallel)(void (*body)(void *), void *data, unsigned threads, unsigned flags); // GOMP's
  int (*thread_number)(void);
  int threads;
} Team;

// This thread's runs use the team, or the pool's own threads for NULL. Returns the team before.
const Team *pool_swap_team(const Team *team);

// The most that a run should use now: cpu_threads(), or the limit or the team's size if lower.
// Schedules are made for cpu_threads() whatever the limit, so that no result depends on it.
int pool_threads(void);

// For other libraries, such as threadpoolctl, which find these by name and call them with no scope
// or lock. The limit is the whole process's, and one below 1 is none.
__attribute__((visibility("default"))) int uopc_thread_limit(void);
__attribute__((visibility("default"))) void uopc_set_thread_limit(int threads);
