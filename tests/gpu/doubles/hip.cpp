// A double of libamdhip64. It is compiled against AMD's header, which so checks each function.
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>

#include "machine.h"

typedef hipError_t Result;
static thread_local int current;

static int current_gpu() {
  REQUIRE(machine.is_started);
  return current;
}

#define DEFINE(name, parameters, ...)                                                              \
  hipError_t name parameters {                                                                     \
    CALLED __VA_ARGS__;                                                                            \
    return hipSuccess;                                                                             \
  }

const char *hipGetErrorName(hipError_t error) {
  return error == hipErrorOutOfMemory     ? "hipErrorOutOfMemory"
         : error == hipErrorLaunchFailure ? "hipErrorLaunchFailure"
                                          : "hipErrorUnknown";
}

DEFINE(hipInit, (unsigned flags), REQUIRE(!flags); machine.is_started = true)
DEFINE(hipGetDeviceCount, (int *count), *count = GPU_COUNT)
DEFINE(hipDeviceGet, (hipDevice_t * device, int index), REQUIRE(index < GPU_COUNT); *device = index)
DEFINE(hipDeviceGetName, (char *name, int room, hipDevice_t gpu),
       snprintf(name, room, "Double %d", gpu))
DEFINE(hipDeviceTotalMem, (size_t * bytes, hipDevice_t), *bytes = machine.capacity)
DEFINE(hipGetDeviceProperties, (hipDeviceProp_t * properties, int), *properties = {};
       strcpy(properties->name, "Double, not a gfx803");
       strcpy(properties->gcnArchName, "gfx90a:sramecc+:xnack-"))
DEFINE(hipGetDevice, (int *gpu), *gpu = current)
DEFINE(hipSetDevice, (int gpu), REQUIRE(gpu < GPU_COUNT); current = gpu)

DEFINE(hipMalloc, (void **memory, size_t bytes), return (Result)allocate(memory, bytes))
DEFINE(hipFree, (void *memory), free_memory(memory))
DEFINE(hipMemcpyHtoD, (hipDeviceptr_t to, void *from, size_t bytes),
       upload((Address)to, from, bytes))
DEFINE(hipMemcpyDtoH, (void *to, hipDeviceptr_t from, size_t bytes),
       download(to, (Address)from, bytes))
DEFINE(hipMemcpyDtoD, (hipDeviceptr_t to, hipDeviceptr_t from, size_t bytes),
       copy((Address)to, (Address)from, bytes))

DEFINE(hipModuleLoadData, (hipModule_t * module, const void *image),
       *module = (hipModule_t)load_module((const char *)image))
DEFINE(hipModuleUnload, (hipModule_t module), unload_module(module))
DEFINE(hipModuleGetFunction, (hipFunction_t * function, hipModule_t module, const char *name),
       return (Result)find_function((void **)function, module, name))
DEFINE(hipModuleLaunchKernel,
       (hipFunction_t function, unsigned gx, unsigned gy, unsigned gz, unsigned tx, unsigned ty,
        unsigned tz, unsigned shared, hipStream_t stream, void **arguments, void **extra),
       REQUIRE(!shared && !stream && !arguments && extra[0] == HIP_LAUNCH_PARAM_BUFFER_POINTER);
       REQUIRE(extra[2] == HIP_LAUNCH_PARAM_BUFFER_SIZE && extra[4] == HIP_LAUNCH_PARAM_END);
       REQUIRE((Address)gx * tx < 1ull << 32);
       Address *first = (Address *)extra[1], *end = first + *(size_t *)extra[3] / sizeof(Address);
       launch({function, {gx, gy, gz}, {tx, ty, tz}, {first, end}}))
DEFINE(hipStreamSynchronize, (hipStream_t), finish())

DEFINE(hipEventCreateWithFlags, (hipEvent_t * event, unsigned flags),
       REQUIRE(!(flags & hipEventDisableTiming));
       *event = (hipEvent_t)create_event())
DEFINE(hipEventRecord, (hipEvent_t event, hipStream_t), record_event(event))
DEFINE(hipEventSynchronize, (hipEvent_t event), resource(event, EVENT); finish())
DEFINE(hipEventElapsedTime, (float *time, hipEvent_t start, hipEvent_t end),
       *time = milliseconds_between(start, end))
DEFINE(hipEventDestroy, (hipEvent_t event), remove(event, EVENT))
