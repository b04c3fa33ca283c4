// Apple's GPUs have a renderer, and nothing that compiles or runs its source.
#include "runtime/gpu/gpu.h"

// The limits are those of Apple's M series.
static const char *find(Gpu *gpu) {
  Target *target = &gpu->renderer.target;
  target->shared_max = 32 << 10;
  target->local_max[2] = target->group_threads;
  gpu->renderer.scalars &= ~(1u << DT_FLOAT64);
  return "running on Metal is not supported: its renderer only writes source";
}

static const char *compiler_identity(Gpu *gpu) {
  gpu_open(gpu); // which fails
  return NULL;
}

const Driver metal_driver = {
    .render = render_metal, .find = find, .compiler_identity = compiler_identity};
