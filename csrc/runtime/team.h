// Another library's OpenMP threads, for the host's kernels to run on. They spin for a long time
// after its work, so threads of the pool's own would have to fight them for the cores.
#pragma once

typedef struct {
  void (*parallel)(void (*body)(void *), void *data, unsigned threads, unsigned flags); // GOMP's
  int (*thread_number)(void);
  int threads;
} Team;

// This thread's runs use the team, or the pool's own threads for NULL. Returns the team before.
const Team *pool_swap_team(const Team *team);
