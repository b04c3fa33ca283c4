#include "runtime/host/pool.h"
#include "runtime/program.h"

typedef struct {
  const Program *program;
  const Launch *launch;
  char *scratch;
} Grid;

// gidx0 is the outermost loop, so it varies slowest.
static void run_group(void *context, int64_t index, int worker) {
  const Grid *grid = context;
  const int *size = grid->launch->global_size;
  int group[3] = {(int)(index / size[2] / size[1]), (int)(index / size[2] % size[1]),
                  (int)(index % size[2])};
  char *scratch = grid->scratch ? grid->scratch + worker * grid->program->scratch_bytes : NULL;
  grid->program->entry(grid->launch->buffers, grid->launch->values, scratch, group);
}

// Giving up the host's lock can mean a long wait to get it back, which a brief kernel is not worth.
static bool is_brief(const Program *program, const Launch *launch) {
  double work = program->operations;
  for (size_t i = 0; work >= 0 && i < program->buffer_count; i++)
    work += program->buffers[i].is_written ? (double)launch->sizes[i] : 0;
  return work >= 0 && work < cpu_processor(cpu_level())->brief_operations;
}

void host_launch(const Program *program, const Launch *launch) {
  int64_t groups =
      (int64_t)launch->global_size[0] * launch->global_size[1] * launch->global_size[2];
  int most = pool_threads(), threads = (int)MIN(groups, most);
  size_t scratch_bytes = (size_t)program->scratch_bytes * threads;
  Grid grid = {program, launch,
               scratch_bytes ? host_allocator.allocate(&host_allocator, scratch_bytes) : NULL};
  bool keeps_lock = is_brief(program, launch);
  void *token = keeps_lock ? NULL : host.unlock();
  pool_run(run_group, &grid, groups, threads);
  if (!keeps_lock) host.relock(token);
  if (grid.scratch) host_allocator.free(grid.scratch, scratch_bytes);
}
