// NVIDIA's GPUs, through the driver. The device CUDA compiles CUDA C with NVRTC, and the device PTX
// has the driver assemble PTX. Both use the primary context, which they share with other libraries.
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/gpu/compilers.h"
#include "runtime/gpu/cuda_node.h"
#include "runtime/gpu/twins.h"

#define API_FILE "runtime/gpu/cuda.def"
#define API_NAME cu
#define API_SYMBOLS own_symbols
#include "runtime/gpu/declare.h"

// Packed float16 came with the first, dp4a with the second, and the tensor cores that WMMA uses
// with the third.
enum { OLDEST_CAPABILITY = 53, DOT_CAPABILITY = 61, TENSOR_CORE_CAPABILITY = 80 };
enum { MOST_ARGUMENTS = 4096 / sizeof(uint64_t), LOG_BYTES = 4000 };

static Twins cuda;

static Status enter(const Gpu *gpu, int *before) {
  *before = 0;
  return cu.cuCtxPushCurrent_v2(gpu->context);
}

static void leave(int before) {
  (void)before;
  cu.cuCtxPopCurrent_v2(&(void *){NULL});
}

static KernelNode node_of(const KernelCall *call, void *pointers[MOST_ARGUMENTS]) {
  KernelNode node = {.function = call->function, .arguments = pointers};
  memcpy(node.groups, call->groups, sizeof node.groups);
  memcpy(node.threads, call->threads, sizeof node.threads);
  for (size_t i = 0; i < MIN(call->count, MOST_ARGUMENTS); i++) pointers[i] = &call->arguments[i];
  return node;
}

static Status launch_call(const KernelCall *call) {
  void *pointers[MOST_ARGUMENTS];
  const unsigned *groups = call->groups, *threads = call->threads;
  return cuda.launch(call->function, groups[0], groups[1], groups[2], threads[0], threads[1],
                     threads[2], 0, NULL, node_of(call, pointers).arguments, NULL);
}

static Twins cuda = {.enter = enter, .leave = leave, .launch_call = launch_call};

static const char *load_driver(void) {
  static const Library library = {.title = "NVIDIA's driver", .files = {"libcuda.so.1"}};
  static const Symbol symbols[] = {
#define TWINS(name, cuda_name, hip_name, ...) {#cuda_name, &cuda.name},
#include "runtime/gpu/twins.def"
#undef TWINS
  };
  const char *absence = library_load(&library, symbols, COUNT_OF(symbols));
  return absence ? absence : library_load(&library, own_symbols, COUNT_OF(own_symbols));
}

static const char *find_ptx(Gpu *gpu) {
  int major = TENSOR_CORE_CAPABILITY / 10, minor = 0;
  const char *absence = load_driver();
  if (!absence && !(absence = twins_find(gpu, &cuda))) {
    cu.cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                            gpu->device.ordinal);
    cu.cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                            gpu->device.ordinal);
  }
  int capability = major * 10 + minor;
  snprintf(gpu->architecture, sizeof gpu->architecture, "sm_%d", capability);
  Target *target = &gpu->renderer.target;
  target->subgroup_threads = target->subgroup_multiple = gpu_processor.warp;
  target->has_atomics = true;
  if (capability >= DOT_CAPABILITY) keep_dot_products(&gpu->renderer);
  if (capability >= TENSOR_CORE_CAPABILITY) target->tensor_cores = SCALARS_SHORT_FLOAT;
  if (capability >= OLDEST_CAPABILITY) return absence;
  return format_string("%s is older than sm_%d", gpu->description, OLDEST_CAPABILITY);
}

static NvidiaTarget target_of(const Gpu *gpu) {
  NvidiaTarget target = {(int)strtol(gpu->architecture + strlen("sm_"), NULL, 10), INT_MAX};
  if (!gpu->absence) cu.cuDriverGetVersion(&target.driver_version);
  return target;
}

// With no NVRTC that suits it, the device works as PTX does.
static const char *find_cuda(Gpu *gpu) {
  const char *absence = find_ptx(gpu), *lack = absence ? NULL : nvrtc_absence(target_of(gpu));
  if (!lack) return absence;
  size_t length = strlen(gpu->description);
  snprintf(gpu->description + length, sizeof gpu->description - length, ", through PTX: %s", lack);
  gpu->driver = &ptx_driver;
  gpu->renderer.render = ptx_driver.render;
  return NULL;
}

static const char *status_name(Gpu *gpu, Status status) {
  (void)gpu;
  const char *name = NULL;
  cu.cuGetErrorName(status, &name);
  return name ? name : format_string("CUDA error %d", status);
}

static Status open_device(Gpu *gpu) {
  return cu.cuDevicePrimaryCtxRetain(&gpu->context, gpu->device.ordinal);
}

static void close_device(Gpu *gpu) { cu.cuDevicePrimaryCtxRelease_v2(gpu->device.ordinal); }

static const char *cuda_identity(Gpu *gpu) { return nvrtc_identity(target_of(gpu)); }

static Text compile_cuda(Gpu *gpu, const char *source, void **module) {
  (void)module;
  return nvrtc_compile(source, target_of(gpu));
}

static const char *ptx_identity(Gpu *gpu) {
  int version = 0;
  gpu_open(gpu);
  cu.cuDriverGetVersion(&version);
  return format_string("CUDA driver %d %s", version, gpu->architecture);
}

// The linker owns the image, and keeps using the options, until it is destroyed.
typedef struct {
  Gpu *gpu;
  int options[2];
  void *values[2], *linker, *image;
  size_t bytes;
  char log[LOG_BYTES + 1];
} Assembly;

static Status assemble(Assembly *job, const char *source) {
  Status status =
      cu.cuLinkCreate_v2(COUNT_OF(job->options), job->options, job->values, &job->linker);
  if (!status)
    status = cu.cuLinkAddData_v2(job->linker, CU_JIT_INPUT_PTX, source, strlen(source) + 1,
                                 "kernel.ptx", 0, NULL, NULL);
  return status ? status : cu.cuLinkComplete(job->linker, &job->image, &job->bytes);
}

static Status destroy_linker(Assembly *job) {
  RETURN_ON_DEVICE(job->gpu, cu.cuLinkDestroy(job->linker));
}

static void finish_assembly(void *job) {
  if (((Assembly *)job)->linker) destroy_linker(job);
}

static Text compile_ptx(Gpu *gpu, const char *source, void **module) {
  (void)module;
  gpu_open(gpu);
  Assembly *job = SCRATCH(Assembly, 1);
  *job = (Assembly){gpu,
                    {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES},
                    .values = {job->log, as_pointer(LOG_BYTES)}};
  defer(finish_assembly, job);
  Status status;
  void *token = gpu_unlock(gpu);
  ON_DEVICE(status, gpu, assemble(job, source));
  gpu_relock(gpu, token);
  if (status)
    fail(ERROR_COMPILE, "%s could not compile the kernel (%s):\n%s", gpu->name,
         status_name(gpu, status), job->log);
  Text image = {0};
  text_append(&image, job->image, job->bytes);
  return image;
}

enum { TEMPLATE, EXECUTABLE };

// The template is kept because its nodes name those of the executable graph.
static Status build_chain(const KernelCall *calls, size_t count, void **nodes, void *graph[2]) {
  void *pointers[MOST_ARGUMENTS];
  Status status = cu.cuGraphCreate(&graph[TEMPLATE], 0);
  if (status) return status;
  for (size_t i = 0; !status && i < count; i++) {
    KernelNode node = node_of(&calls[i], pointers);
    status =
        cu.cuGraphAddKernelNode(&nodes[i], graph[TEMPLATE], i ? &nodes[i - 1] : NULL, i > 0, &node);
  }
  if (!status) status = cu.cuGraphInstantiateWithFlags(&graph[EXECUTABLE], graph[TEMPLATE], 0);
  if (status) cu.cuGraphDestroy(graph[TEMPLATE]);
  return status;
}

static Status build_graph(Gpu *gpu, const KernelCall *calls, size_t count, void **nodes,
                          void *graph[2]) {
  RETURN_ON_DEVICE(gpu, build_chain(calls, count, nodes, graph));
}

static Status update_graph(Gpu *gpu, void *graph[2], void *node, const KernelCall *call) {
  void *pointers[MOST_ARGUMENTS];
  KernelNode changed = node_of(call, pointers);
  RETURN_ON_DEVICE(gpu, cu.cuGraphExecKernelNodeSetParams(graph[EXECUTABLE], node, &changed));
}

static Status launch_graph(Gpu *gpu, void *graph[2]) {
  RETURN_ON_DEVICE(gpu, cu.cuGraphLaunch(graph[EXECUTABLE], NULL));
}

static Status destroy_graph(Gpu *gpu, void *graph[2]) {
  RETURN_ON_DEVICE(gpu,
                   (cu.cuGraphExecDestroy(graph[EXECUTABLE]), cu.cuGraphDestroy(graph[TEMPLATE])));
}

#define NVIDIA_DRIVER                                                                              \
  TWINS_DRIVER, .status_name = status_name, .open = open_device, .close = close_device,            \
                .most_arguments = MOST_ARGUMENTS, .build_graph = build_graph,                      \
                .update_graph = update_graph, .launch_graph = launch_graph,                        \
                .destroy_graph = destroy_graph

const Driver cuda_driver = {NVIDIA_DRIVER,           .render = render_cuda,
                            .find = find_cuda,       .compiler_identity = cuda_identity,
                            .compile = compile_cuda, .has_preprocessor = true};

const Driver ptx_driver = {NVIDIA_DRIVER, .render = render_ptx, .find = find_ptx,
                           .compiler_identity = ptx_identity, .compile = compile_ptx};
