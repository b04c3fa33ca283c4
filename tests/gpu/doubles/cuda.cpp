// A double of libcuda.so.1. It is compiled against NVIDIA's header, which so checks each function.
#define __CUDA_API_VERSION_INTERNAL // declares every version by the name that it is exported under
#include <cuda.h>

#include "machine.h"

typedef CUresult Result;
static int retained[GPU_COUNT]; // the address of each is its GPU's context
static thread_local std::vector<int *> contexts;

static int current_gpu() {
  REQUIRE(machine.is_started && !contexts.empty() && *contexts.back() > 0);
  return contexts.back() - retained;
}

static Call call_of(CUfunction function, Index groups, Index threads, void **arguments) {
  REQUIRE(threads.z <= 64);
  Call call = {function, groups, threads, {}};
  for (size_t i = 0; i < arity_of(function); i++)
    call.arguments.push_back(*(Address *)arguments[i]);
  return call;
}

static Call call_of(const CUDA_KERNEL_NODE_PARAMS_v1 *p) {
  REQUIRE(!p->sharedMemBytes && !p->extra);
  return call_of(p->func, {p->gridDimX, p->gridDimY, p->gridDimZ},
                 {p->blockDimX, p->blockDimY, p->blockDimZ}, p->kernelParams);
}

// Calls are made to run in order by a chain of dependencies.
struct CUgraph_st {
  std::vector<Call *> nodes;
};
struct CUgraphExec_st {
  CUgraph origin;
  std::vector<Call> calls;
};
struct CUlinkState_st {
  char *log;
  std::string image;
};

#define DEFINE(name, parameters, ...)                                                              \
  CUresult name parameters {                                                                       \
    CALLED __VA_ARGS__;                                                                            \
    return CUDA_SUCCESS;                                                                           \
  }

DEFINE(cuInit, (unsigned flags), REQUIRE(!flags); machine.is_started = true)
DEFINE(cuDriverGetVersion, (int *version), const char *given = getenv("DOUBLES_DRIVER_VERSION"); *version = given ? atoi(given) : CUDA_VERSION)
DEFINE(cuGetErrorName, (CUresult error, const char **name),
       *name = error == CUDA_ERROR_OUT_OF_MEMORY   ? "CUDA_ERROR_OUT_OF_MEMORY"
               : error == CUDA_ERROR_LAUNCH_FAILED ? "CUDA_ERROR_LAUNCH_FAILED"
                                                   : nullptr)
DEFINE(cuDeviceGetCount, (int *count), REQUIRE(machine.is_started); *count = GPU_COUNT)
DEFINE(cuDeviceGet, (CUdevice * device, int index), REQUIRE(index < GPU_COUNT); *device = index)
DEFINE(cuDeviceGetName, (char *name, int room, CUdevice gpu),
       snprintf(name, room, "Double %d", gpu))
DEFINE(cuDeviceTotalMem_v2, (size_t * bytes, CUdevice), *bytes = machine.capacity)
// The first GPU is an sm_86, and the second an sm_75.
DEFINE(cuDeviceGetAttribute, (int *value, CUdevice_attribute what, CUdevice gpu),
       bool is_major = what == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
       REQUIRE(is_major || what == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
       *value = (is_major ? 8 : 6) - gpu)

DEFINE(cuDevicePrimaryCtxRetain, (CUcontext * context, CUdevice gpu), retained[gpu]++;
       *context = (CUcontext)&retained[gpu])
DEFINE(cuDevicePrimaryCtxRelease_v2, (CUdevice gpu), REQUIRE(retained[gpu]-- > 0);
       for (auto &entry
            : machine.resources) REQUIRE(retained[gpu] || entry.second.gpu != gpu))
DEFINE(cuCtxPushCurrent_v2, (CUcontext context), REQUIRE(contexts.empty());
       contexts.push_back((int *)context); current_gpu())
DEFINE(cuCtxPopCurrent_v2, (CUcontext * context), current_gpu();
       *context = (CUcontext)contexts.back(); contexts.pop_back())

DEFINE(cuMemAlloc_v2, (CUdeviceptr * memory, size_t bytes),
       return (Result)allocate((void **)memory, bytes))
DEFINE(cuMemFree_v2, (CUdeviceptr memory), free_memory((void *)memory))
DEFINE(cuMemcpyHtoD_v2, (CUdeviceptr to, const void *from, size_t bytes), upload(to, from, bytes))
DEFINE(cuMemcpyDtoH_v2, (void *to, CUdeviceptr from, size_t bytes), download(to, from, bytes))
DEFINE(cuMemcpyDtoD_v2, (CUdeviceptr to, CUdeviceptr from, size_t bytes), copy(to, from, bytes))

DEFINE(cuModuleLoadData, (CUmodule * module, const void *image),
       *module = (CUmodule)load_module((const char *)image))
DEFINE(cuModuleUnload, (CUmodule module), unload_module(module))
DEFINE(cuModuleGetFunction, (CUfunction * function, CUmodule module, const char *name),
       return (Result)find_function((void **)function, module, name))
DEFINE(cuLaunchKernel,
       (CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned tx, unsigned ty,
        unsigned tz, unsigned shared, CUstream stream, void **arguments, void **extra),
       REQUIRE(!shared && !stream && !extra);
       launch(call_of(function, {gx, gy, gz}, {tx, ty, tz}, arguments)))
DEFINE(cuStreamSynchronize, (CUstream), finish())

DEFINE(cuEventCreate, (CUevent * event, unsigned flags),
       REQUIRE(!(flags & CU_EVENT_DISABLE_TIMING));
       *event = (CUevent)create_event())
DEFINE(cuEventRecord, (CUevent event, CUstream), record_event(event))
DEFINE(cuEventSynchronize, (CUevent event), resource(event, EVENT); finish())
DEFINE(cuEventElapsedTime, (float *time, CUevent start, CUevent end),
       *time = milliseconds_between(start, end))
DEFINE(cuEventDestroy_v2, (CUevent event), remove(event, EVENT))

DEFINE(cuLinkCreate_v2, (unsigned count, CUjit_option *options, void **values, CUlinkState *linker),
       REQUIRE(count == 2 && options[0] == CU_JIT_ERROR_LOG_BUFFER);
       REQUIRE(options[1] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES && (size_t)values[1] > 100);
       *linker = add(new CUlinkState_st{(char *)values[0], ""}, LINKER))
DEFINE(
    cuLinkAddData_v2,
    (CUlinkState linker, CUjitInputType type, void *text, size_t bytes, const char *, unsigned,
     CUjit_option *, void **),
    resource(linker, LINKER);
    REQUIRE(type == CU_JIT_INPUT_PTX && bytes == strlen((char *)text) + 1);
    linker->image = std::string("PTX\n") + (char *)text; if (!strstr((char *)text, ".entry")) {
      strcpy(linker->log, "ptxas fatal: no entry");
      return CUDA_ERROR_INVALID_PTX;
    })
DEFINE(cuLinkComplete, (CUlinkState linker, void **image, size_t *bytes), resource(linker, LINKER);
       *image = linker->image.data(); *bytes = linker->image.size())
DEFINE(cuLinkDestroy, (CUlinkState linker), remove(linker, LINKER);
       linker->image.assign(linker->image.size(), '?'))

DEFINE(cuGraphCreate, (CUgraph * graph, unsigned), *graph = add(new CUgraph_st, GRAPH))
DEFINE(cuGraphDestroy, (CUgraph graph), remove(graph, GRAPH))
DEFINE(cuGraphAddKernelNode,
       (CUgraphNode * node, CUgraph graph, const CUgraphNode *after, size_t count,
        const CUDA_KERNEL_NODE_PARAMS_v1 *parameters),
       resource(graph, GRAPH);
       REQUIRE(graph->nodes.empty() ? !count : count == 1 && (Call *)*after == graph->nodes.back());
       graph->nodes.push_back(new Call(call_of(parameters)));
       *node = (CUgraphNode)graph->nodes.back())
DEFINE(cuGraphInstantiateWithFlags, (CUgraphExec * made, CUgraph graph, unsigned long long),
       resource(graph, GRAPH);
       *made = add(new CUgraphExec_st{graph, {}}, EXECUTABLE_GRAPH); for (Call * node
                                                                          : graph->nodes)(*made)
                                                                         ->calls.push_back(*node))
DEFINE(cuGraphExecKernelNodeSetParams,
       (CUgraphExec graph, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS_v1 *parameters),
       resource(graph, EXECUTABLE_GRAPH);
       resource(graph->origin, GRAPH); size_t at = 0;
       while (graph->origin->nodes.at(at) != (Call *)node) at++;
       graph->calls[at] = call_of(parameters))
DEFINE(cuGraphLaunch, (CUgraphExec graph, CUstream), resource(graph, EXECUTABLE_GRAPH);
       for (const Call &call
            : graph->calls) launch(call))
DEFINE(cuGraphExecDestroy, (CUgraphExec graph), remove(graph, EXECUTABLE_GRAPH))
