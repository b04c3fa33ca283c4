#include "runtime/gpu/gpu.h"

#include <math.h>

#include "base/platform/float_mode.h"
#include "base/platform/thread.h"
#include "base/wait.h"

bool gpus_are_lost;
static Gpu *gpus;

static void lose_gpus(void) { gpus_are_lost = true; }

static const char *why_absent(const Backend *backend) {
  Gpu *gpu = (Gpu *)backend;
  if (gpus_are_lost) return "a GPU's driver cannot be used after a fork: start the process afresh";
  if (gpu->is_probed) return gpu->absence;
  const char *absence = gpu->driver->find(gpu);
  float_mode_swap(STANDARD_FLOAT_MODE); // which the drivers that a loader loads may have changed
  gpu->absence = absence ? heap_string(absence) : NULL;
  gpu->is_probed = true;
  if (!absence) after_fork_in_child(lose_gpus);
  return gpu->absence;
}

const Renderer *gpu_probe(Gpu *gpu) {
  why_absent(&gpu->backend);
  return &gpu->renderer;
}

static const char *describe(const Backend *backend) {
  return why_absent(backend) ? "absent" : ((const Gpu *)backend)->description;
}

void gpu_check(Gpu *gpu, Status status, const char *action) {
  if (status)
    fail(gpu->driver->is_out_of_memory(status) ? ERROR_MEMORY : ERROR_RUNTIME,
         "%s could not %s: %s", gpu->name, action, gpu->driver->status_name(gpu, status));
}

void gpu_open(Gpu *gpu) {
  const char *absence = why_absent(&gpu->backend);
  if (absence) fail(ERROR_RUNTIME, "%s is absent: %s", gpu->name, absence);
  if (!gpu->is_open) gpu_check(gpu, gpu->driver->open(gpu), "be opened");
  gpu->is_open = true;
}

void gpu_prepare(Gpu *gpu) {
  gpu_open(gpu);
  gpu_start_held();
}

void *gpu_unlock(Gpu *gpu) {
  gpu->unlocked_users++;
  return host.unlock();
}

void gpu_relock(Gpu *gpu, void *token) {
  host.relock(token);
  if (--gpu->unlocked_users == 0) host_wake_waiters();
}

static void synchronize(Gpu *gpu) {
  if (!gpu->is_open || gpus_are_lost) return;
  gpu_start_held();
  void *token = gpu_unlock(gpu);
  Status status = gpu->driver->synchronize(gpu);
  gpu_relock(gpu, token);
  gpu_check(gpu, status, "finish its work");
}

void device_synchronize(const Device *device) {
  for (Gpu *gpu = gpus; gpu; gpu = gpu->next)
    if (!device || device->backend == &gpu->backend) synchronize(gpu);
}

static void release_context(const Allocator *allocator) {
  Gpu *gpu = gpu_of_allocator(allocator);
  while (gpu->unlocked_users && !gpus_are_lost) host_wait();
  if (!gpu->is_open || gpus_are_lost || gpu->loans) return;
  gpu_start_held();
  gpu_check(gpu, gpu->driver->synchronize(gpu), "finish its work");
  gpu_evict(gpu);
  gpu_destroy_graphs(gpu);
  gpu_unload(gpu);
  gpu->driver->close(gpu);
  gpu->is_open = false;
}

static void check_limits(const Gpu *gpu, const Program *program, const Launch *launch) {
  const Target *target = &gpu->renderer.target;
  const int *local = launch->local_size;
  if ((Wide)local[0] * local[1] * local[2] > target->group_threads)
    fail(ERROR_VALUE, "a work group on %s can have at most %d threads", gpu->name,
         target->group_threads);
  int64_t along_x = gpu->driver->most_threads_along_x;
  for (int axis = 0; axis < 3; axis++) {
    int64_t groups = along_x && !axis ? along_x / MAX(local[0], 1) : target->global_max[axis];
    if (launch->global_size[axis] > groups || local[axis] > target->local_max[axis])
      fail(ERROR_VALUE, "%s has %d groups of %d threads along axis %d, but %s allows %lld of %lld",
           program->name, launch->global_size[axis], local[axis], axis, gpu->name,
           (long long)groups, (long long)target->local_max[axis]);
  }
}

// Asked only after a refusal, because some drivers run larger groups than they admit to.
static void check_kernel_limit(Gpu *gpu, const Program *program, const KernelCall *call) {
  if (!gpu->driver->most_group_threads) return;
  size_t most = gpu->driver->most_group_threads(gpu, call->function),
         threads = (size_t)call->threads[0] * call->threads[1] * call->threads[2];
  if (threads > most)
    fail(ERROR_VALUE, "%s has groups of %zu threads, but %s allows %zu for this kernel",
         program->name, threads, gpu->name, most);
}

static double estimated_work(const Program *program, const Launch *launch) {
  double work = program->operations < 0 ? INFINITY : program->operations;
  for (size_t i = 0; i < launch->buffer_count; i++) work += (double)launch->sizes[i];
  return work;
}

static void launch_program(const Program *program, const Launch *launch) {
  Gpu *gpu = (Gpu *)program->backend;
  gpu_open(gpu);
  check_limits(gpu, program, launch);
  KernelCall call = {.count = launch->buffer_count + program->variable_count,
                     .buffer_count = launch->buffer_count,
                     .work = estimated_work(program, launch)};
  for (int axis = 0; axis < 3; axis++) {
    call.groups[axis] = launch->global_size[axis];
    call.threads[axis] = launch->local_size[axis];
    if (!call.groups[axis] || !call.threads[axis]) return;
  }
  call.function = gpu_function(gpu, program);
  uint64_t *next = call.arguments = scratch(call.count * sizeof(uint64_t));
  for (size_t i = 0; i < launch->buffer_count; i++) *next++ = gpu_memory_handle(launch->buffers[i]);
  for (size_t i = 0; i < program->variable_count; i++)
    *next++ = scalar_to_bits(program->variables[i]->dtype, launch->values[i]);
  if (!launch->seconds && gpu_hold_back(gpu, &call)) return;
  gpu_start_held();
  void *events[2] = {0};
  Status status;
  do status = gpu->driver->launch(gpu, &call, launch->seconds ? events : NULL);
  while (gpu_make_room(gpu, status));
  if (status) check_kernel_limit(gpu, program, &call);
  if (!status && launch->seconds) {
    void *token = gpu_unlock(gpu);
    status = gpu->driver->elapsed(gpu, events, launch->seconds);
    gpu_relock(gpu, token);
  }
  if (status) gpu_check(gpu, status, format_string("run %s", program->name));
}

Gpu *gpu_of(const Backend *backend) {
  return backend->launch == launch_program ? (Gpu *)backend : NULL;
}

const Backend *gpu_backend_new(const Driver *driver, const char *name, int index) {
  for (Gpu *gpu = gpus; gpu; gpu = gpu->next) // made for a device that then could not be
    if (strcmp(gpu->name, name) == 0) return &gpu->backend;
  size_t name_bytes = strlen(name) + 1;
  Gpu *gpu = heap_alloc(sizeof *gpu + name_bytes);
  *gpu = (Gpu){
      .backend = {describe, why_absent, NULL, &gpu->allocator, gpu_build, launch_program, true},
      .allocator = gpu_allocator(release_context),
      .driver = driver,
      .name = memcpy(gpu + 1, name, name_bytes),
      .index = index,
      .renderer = gpu_renderer(driver->render),
      .next = gpus};
  ListLink *lists[] = {&gpu->blocks, &gpu->kept_blocks, &gpu->modules, &gpu->kernels, &gpu->graphs};
  for (size_t i = 0; i < COUNT_OF(lists); i++) link_init(lists[i]);
  gpus = gpu;
  return &gpu->backend;
}
