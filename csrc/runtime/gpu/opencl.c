// Every device of every OpenCL platform, through the system's loader. GPUs are counted first.
#include <stdio.h>
#include <stdlib.h>

#include "runtime/gpu/gpu.h"

#define API_FILE "runtime/gpu/opencl.def"
#define API_NAME cl
#define API_SYMBOLS symbols
#include "runtime/gpu/declare.h"

enum { MOST_LISTED = 64, MOST_DIMENSIONS = 16 };
enum { FLUSHED_WORK = 1 << 22, LEAST_WORK = FLUSHED_WORK / 32 };

// Taking times costs a third of a small launch, so the launches that want them have a queue apart.
typedef struct {
  void *plain, *timed;
  double unflushed_work;
} Queues;

static Queues *queues(const Gpu *gpu) { return gpu->queue; }

static const char *text_about(void *device, unsigned what) {
  size_t bytes = 0;
  cl.clGetDeviceInfo(device, what, 0, NULL, &bytes);
  char *text = scratch_zeroed(bytes + 1);
  cl.clGetDeviceInfo(device, what, bytes, text, NULL);
  return text;
}

// 0 if the device does not say.
static uint64_t number_about(void *device, unsigned what) {
  uint64_t number = 0;
  cl.clGetDeviceInfo(device, what, sizeof number, &number, NULL);
  return number;
}

static const char *choose_device(Gpu *gpu) {
  static const uint64_t kinds[] = {CL_DEVICE_TYPE_GPU, CL_DEVICE_TYPE_ACCELERATOR,
                                   CL_DEVICE_TYPE_CPU};
  void *platforms[MOST_LISTED], *devices[MOST_LISTED];
  unsigned platform_count = 0, count;
  if (cl.clGetPlatformIDs(MOST_LISTED, platforms, &platform_count) || !platform_count)
    return "no OpenCL platform is installed";
  Map seen = {0}; // a simulator may claim to be of every kind
  for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
    for (unsigned p = 0; p < MIN(platform_count, MOST_LISTED); p++) {
      if (cl.clGetDeviceIDs(platforms[p], kinds[kind], MOST_LISTED, devices, &count)) continue;
      for (unsigned d = 0; d < MIN(count, MOST_LISTED); d++) {
        map_insert(&seen, gpu->device.handle = devices[d]);
        if (seen.count > (size_t)gpu->index) return NULL;
      }
    }
  }
  return format_string("OpenCL has %zu devices", seen.count);
}

static const char *find(Gpu *gpu) {
  static const Library library = {
      .title = "the OpenCL loader",
      .files = {
          LINUX_OR_MACOS("libOpenCL.so.1", "/System/Library/Frameworks/OpenCL.framework/OpenCL")}};
  const char *absence = library_load(&library, symbols, COUNT_OF(symbols));
  if (absence || (absence = choose_device(gpu))) return absence;
  void *device = gpu->device.handle;
  Target *target = &gpu->renderer.target;
  size_t sizes[MOST_DIMENSIONS] = {1, 1, 1};
  cl.clGetDeviceInfo(device, CL_DEVICE_MAX_WORK_ITEM_SIZES, sizeof sizes, sizes, NULL);
  target->group_threads = (int)MIN(number_about(device, CL_DEVICE_MAX_WORK_GROUP_SIZE), 1024);
  for (int axis = 0; axis < 3; axis++) {
    target->local_max[axis] = (int64_t)MIN(sizes[axis], (size_t)target->group_threads);
    target->global_max[axis] = axis ? UINT16_MAX : INT32_MAX;
  }
  target->shared_max = (int64_t)MIN(number_about(device, CL_DEVICE_LOCAL_MEM_SIZE), INT32_MAX);
  target->has_atomics = true;
  gpu->memory_bytes = number_about(device, CL_DEVICE_GLOBAL_MEM_SIZE);
  const char *extensions = text_about(device, CL_DEVICE_EXTENSIONS);
  if (!strstr(extensions, "cl_khr_fp64")) gpu->renderer.scalars &= ~(1u << DT_FLOAT64);
  const uint64_t ieee = CL_FP_DENORM | CL_FP_INF_NAN | CL_FP_ROUND_TO_NEAREST;
  gpu->renderer.has_packed_half = strstr(extensions, "cl_khr_fp16") &&
                                  (number_about(device, CL_DEVICE_HALF_FP_CONFIG) & ieee) == ieee;
  snprintf(gpu->description, sizeof gpu->description, "%s, %s", text_about(device, CL_DEVICE_NAME),
           text_about(device, CL_DEVICE_VERSION));
  return NULL;
}

static bool is_out_of_memory(Status status) {
  return status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_HOST_MEMORY ||
         status == CL_INVALID_BUFFER_SIZE;
}

static const char *status_name(Gpu *gpu, Status status) {
  (void)gpu;
  return format_string("%sOpenCL error %d", is_out_of_memory(status) ? "out of memory, " : "",
                       status);
}

static void close_device(Gpu *gpu) {
  if (queues(gpu)->timed) cl.clReleaseCommandQueue(queues(gpu)->timed);
  if (queues(gpu)->plain) cl.clReleaseCommandQueue(queues(gpu)->plain);
  if (gpu->context) cl.clReleaseContext(gpu->context);
  free(gpu->queue);
}

static Status open_device(Gpu *gpu) {
  Status status;
  gpu->queue = heap_alloc(sizeof(Queues));
  *queues(gpu) = (Queues){0};
  gpu->context = cl.clCreateContext(NULL, 1, &gpu->device.handle, NULL, NULL, &status);
  if (!status)
    queues(gpu)->plain = cl.clCreateCommandQueue(gpu->context, gpu->device.handle, 0, &status);
  if (status) close_device(gpu);
  return status;
}

static Status allocate(Gpu *gpu, size_t bytes, uint64_t *handle) {
  Status status;
  *handle = (uintptr_t)cl.clCreateBuffer(gpu->context, CL_MEM_READ_WRITE, bytes, NULL, &status);
  return status;
}

static Status free_memory(Gpu *gpu, uint64_t handle) {
  (void)gpu;
  return cl.clReleaseMemObject(handle);
}

static Status upload(Gpu *gpu, uint64_t handle, const void *source, size_t bytes) {
  return cl.clEnqueueWriteBuffer(queues(gpu)->plain, handle, true, 0, bytes, source, 0, NULL, NULL);
}

static Status download(Gpu *gpu, void *destination, uint64_t handle, size_t bytes) {
  return cl.clEnqueueReadBuffer(queues(gpu)->plain, handle, true, 0, bytes, destination, 0, NULL,
                                NULL);
}

// A queue need not start until it is flushed, which can cost more than a small kernel does. The
// command is in the queue whatever the flush says, so a failure is left for the next wait to find.
static Status enqueued(Gpu *gpu, Status status, double work) {
  Queues *own = queues(gpu);
  if (status || (own->unflushed_work += MAX(work, LEAST_WORK)) < FLUSHED_WORK) return status;
  own->unflushed_work = 0;
  cl.clFlush(own->plain);
  return 0;
}

static Status copy(Gpu *gpu, uint64_t destination, uint64_t source, size_t bytes) {
  Status status =
      cl.clEnqueueCopyBuffer(queues(gpu)->plain, source, destination, 0, 0, bytes, 0, NULL, NULL);
  return enqueued(gpu, status, (double)bytes);
}

static const char *compiler_identity(Gpu *gpu) {
  gpu_open(gpu);
  return format_string("%s %s", gpu->description,
                       text_about(gpu->device.handle, CL_DRIVER_VERSION));
}

static Status build(Gpu *gpu, void *program) {
  bool can_round = number_about(gpu->device.handle, CL_DEVICE_SINGLE_FP_CONFIG) &
                   CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
  return cl.clBuildProgram(program, 1, &gpu->device.handle,
                           can_round ? "-w -cl-fp32-correctly-rounded-divide-sqrt" : "-w", NULL,
                           NULL);
}

static void release_program(void *place) {
  if (*(void **)place) cl.clReleaseProgram(*(void **)place);
}

static Text compile(Gpu *gpu, const char *source, void **module) {
  gpu_open(gpu);
  Status status;
  void **program = SCRATCH(void *, 1);
  defer(release_program, program);
  *program = cl.clCreateProgramWithSource(gpu->context, 1, &source, NULL, &status);
  gpu_check(gpu, status, "take the source of a kernel");
  size_t bytes = 0;
  void *token = gpu_unlock(gpu);
  status = build(gpu, *program);
  if (!status)
    status = cl.clGetProgramInfo(*program, CL_PROGRAM_BINARY_SIZES, sizeof bytes, &bytes, NULL);
  gpu_relock(gpu, token);
  if (status) {
    cl.clGetProgramBuildInfo(*program, gpu->device.handle, CL_PROGRAM_BUILD_LOG, 0, NULL, &bytes);
    char *log = scratch_zeroed(bytes + 1);
    cl.clGetProgramBuildInfo(*program, gpu->device.handle, CL_PROGRAM_BUILD_LOG, bytes, log, NULL);
    fail(ERROR_COMPILE, "%s could not compile the kernel (%s):\n%s", gpu->name,
         status_name(gpu, status), log);
  }
  Text image = {scratch(bytes), bytes, bytes};
  gpu_check(gpu,
            cl.clGetProgramInfo(*program, CL_PROGRAM_BINARIES, sizeof(char *), &image.chars, NULL),
            "give back a compiled kernel");
  *module = *program;
  *program = NULL;
  return image;
}

static Status load(Gpu *gpu, const char *image, size_t bytes, void **module) {
  Status status;
  *module = cl.clCreateProgramWithBinary(gpu->context, 1, &gpu->device.handle, &bytes, &image, NULL,
                                         &status);
  if (!status && (status = build(gpu, *module))) cl.clReleaseProgram(*module);
  return status;
}

static Status unload(Gpu *gpu, void *module) {
  (void)gpu;
  return cl.clReleaseProgram(module);
}

static Status find_function(Gpu *gpu, void *module, const char *symbol, void **function) {
  (void)gpu;
  Status status;
  *function = cl.clCreateKernel(module, symbol, &status);
  return status;
}

static void drop_function(void *function) { cl.clReleaseKernel(function); }

static size_t most_group_threads(Gpu *gpu, void *function) {
  size_t most = SIZE_MAX;
  cl.clGetKernelWorkGroupInfo(function, gpu->device.handle, CL_KERNEL_WORK_GROUP_SIZE, sizeof most,
                              &most, NULL);
  return most;
}

// Events give the kernel its place in the plain queue's order. A queue that another waits for must
// have been flushed.
static Status launch_timed(Gpu *gpu, void *kernel, const size_t *all, const size_t *group,
                           void **event) {
  Queues *own = queues(gpu);
  Status status = 0;
  void *earlier;
  if (!own->timed)
    own->timed = cl.clCreateCommandQueue(gpu->context, gpu->device.handle,
                                         CL_QUEUE_PROFILING_ENABLE, &status);
  if (status || (status = cl.clEnqueueMarkerWithWaitList(own->plain, 0, NULL, &earlier)))
    return status;
  cl.clFlush(own->plain);
  status = cl.clEnqueueNDRangeKernel(own->timed, kernel, 3, NULL, all, group, 1, &earlier, event);
  cl.clReleaseEvent(earlier);
  if (status) return status;
  cl.clFlush(own->timed);
  // Once the kernel is queued no failure may be returned, since the caller could launch it again.
  if (cl.clEnqueueBarrierWithWaitList(own->plain, 1, event, NULL)) cl.clFinish(own->timed);
  return 0;
}

static Status launch(Gpu *gpu, const KernelCall *call, void *events[2]) {
  for (unsigned i = 0; i < call->count; i++) {
    Status status = cl.clSetKernelArg(call->function, i, sizeof(uint64_t), &call->arguments[i]);
    if (status) return status;
  }
  size_t all[3], group[3];
  for (int axis = 0; axis < 3; axis++) {
    group[axis] = call->threads[axis];
    all[axis] = group[axis] * call->groups[axis];
  }
  if (events) return launch_timed(gpu, call->function, all, group, events);
  Status status = cl.clEnqueueNDRangeKernel(queues(gpu)->plain, call->function, 3, NULL, all, group,
                                            0, NULL, NULL);
  return enqueued(gpu, status, call->work);
}

static Status elapsed(Gpu *gpu, void *events[2], double *seconds) {
  (void)gpu;
  uint64_t times[2] = {0};
  Status status = cl.clWaitForEvents(1, events);
  for (int i = 0; !status && i < 2; i++)
    status = cl.clGetEventProfilingInfo(*events,
                                        i ? CL_PROFILING_COMMAND_END : CL_PROFILING_COMMAND_START,
                                        sizeof times[i], &times[i], NULL);
  cl.clReleaseEvent(*events);
  *seconds = (double)(times[1] - times[0]) * 1e-9;
  return status;
}

static Status synchronize(Gpu *gpu) { return cl.clFinish(queues(gpu)->plain); }

const Driver opencl_driver = {
    .render = render_opencl,
    .find = find,
    .status_name = status_name,
    .is_out_of_memory = is_out_of_memory,
    .open = open_device,
    .close = close_device,
    .allocate = allocate,
    .free = free_memory,
    .upload = upload,
    .download = download,
    .copy = copy,
    .compiler_identity = compiler_identity,
    .compile = compile,
    .has_preprocessor = true,
    .load = load,
    .unload = unload,
    .find_function = find_function,
    .drop_function = drop_function,
    .most_group_threads = most_group_threads,
    .launch = launch,
    .elapsed = elapsed,
    .synchronize = synchronize,
};
