// Finds an adapter through the library of the wgpu package, and what it can do. GPUs come first.
#include <stdio.h>

#include "runtime/gpu/library.h"
#include "runtime/gpu/webgpu/webgpu.h"

// A byte for each part. Even a patch may change the structures.
enum { LIBRARY_VERSION = 0x1d0001 };
// What every adapter has. Metal has 31 slots for all kinds of buffers, the library's own included.
enum { STANDARD_BINDINGS = 8, STANDARD_THREADS = 256, METAL_BINDINGS = 28 };

WebgpuFunctions wgpu;

static const char *version_name(unsigned version) {
  return format_string("%u.%u.%u", version >> 16, version >> 8 & 255, version & 255);
}

static const char *open_library(void **instance) {
  static const Library library = {
      .title = "wgpu-native, which `pip install uopc[webgpu]` brings,",
      .files = {"libwgpu_native-release.so", "libwgpu_native-release.dylib"},
      .packages = {"wgpu/resources"}};
  static const Symbol symbols[] = {
#define CONSTANT(name, value)
#define FUNCTION(result, name, ...) {#name, &wgpu.name},
#include "runtime/gpu/webgpu/webgpu.def"
  };
  const char *absence = library_load(&library, symbols, COUNT_OF(symbols));
  if (absence || *instance) return absence;
  unsigned version = wgpu.wgpuGetVersion() >> 8;
  if (version != LIBRARY_VERSION)
    return format_string("it needs wgpu-native %s, which uopc[webgpu] brings, and found %s",
                         version_name(LIBRARY_VERSION), version_name(version));
  WGPUInstanceExtras extras = {.chain.sType = WGPUSType_InstanceExtras,
                               .backends = WGPUInstanceBackend_Primary};
  *instance = wgpu.wgpuCreateInstance(&(WGPUInstanceDescriptor){.nextInChain = &extras});
  return *instance ? NULL : "WebGPU cannot be started";
}

static const char *choose_adapter(Gpu *gpu, void *instance, bool *is_metal) {
  static const uint32_t kinds[] = {WGPUAdapterType_DiscreteGPU, WGPUAdapterType_IntegratedGPU,
                                   WGPUAdapterType_Unknown, WGPUAdapterType_CPU};
  size_t count = wgpu.wgpuInstanceEnumerateAdapters(instance, NULL, NULL);
  void **adapters = SCRATCH(void *, count + 1);
  count = wgpu.wgpuInstanceEnumerateAdapters(instance, NULL, adapters);
  int passed = 0;
  for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
    for (size_t i = 0; i < count; i++) {
      WGPUAdapterInfo info = {0};
      wgpu.wgpuAdapterGetInfo(adapters[i], &info);
      if (info.adapterType == kinds[kind] && passed++ == gpu->index) {
        gpu->device.handle = adapters[i];
        *is_metal = info.backendType == WGPUBackendType_Metal;
        snprintf(gpu->description, sizeof gpu->description, "%.*s, %.*s", (int)info.device.length,
                 info.device.data, (int)info.description.length, info.description.data);
      }
      wgpu.wgpuAdapterInfoFreeMembers(info);
    }
  }
  for (size_t i = 0; i < count; i++)
    if (adapters[i] != gpu->device.handle) wgpu.wgpuAdapterRelease(adapters[i]);
  return gpu->device.handle
             ? NULL
             : format_string("WebGPU has %d adapter%s", passed, passed == 1 ? "" : "s");
}

static bool take_feature(Context *context, int feature) {
  if (!wgpu.wgpuAdapterHasFeature(context->adapter, feature)) return false;
  context->features[context->feature_count++] = feature;
  return true;
}

static void read_limits(Gpu *gpu, Context *context, bool is_metal) {
  WGPULimits *limits = &context->limits;
  wgpu.wgpuAdapterGetLimits(context->adapter, limits);
  limits->maxImmediateSize = 0; // which would need a feature
  limits->maxStorageBuffersPerShaderStage =
      MIN(limits->maxStorageBuffersPerShaderStage, is_metal ? METAL_BINDINGS : MOST_BINDINGS);
  // Shaders count elements in 32 bits.
  limits->maxStorageBufferBindingSize =
      MIN(MIN(limits->maxStorageBufferBindingSize, limits->maxBufferSize), UINT32_MAX - 3);
  Target *target = &gpu->renderer.target;
  target->group_threads = (int)MIN(limits->maxComputeInvocationsPerWorkgroup, 1024);
  uint32_t sizes[] = {limits->maxComputeWorkgroupSizeX, limits->maxComputeWorkgroupSizeY,
                      limits->maxComputeWorkgroupSizeZ};
  for (int axis = 0; axis < 3; axis++) {
    target->local_max[axis] = MIN(sizes[axis], (uint32_t)target->group_threads);
    target->global_max[axis] = MIN(limits->maxComputeWorkgroupsPerDimension, INT32_MAX);
  }
  target->shared_max = MIN(limits->maxComputeWorkgroupStorageSize, INT32_MAX);
  gpu->memory_bytes = MIN(limits->maxBufferSize, UINT32_MAX); // WebGPU does not tell
}

const char *webgpu_find(Gpu *gpu) {
  static void *instance; // lasts as long as the process
  Renderer *renderer = &gpu->renderer;
  renderer->has_packed_half = false;
  renderer->target.global_max[0] = UINT16_MAX;
  renderer->target.shared_max = 16 << 10;
  renderer->target.group_threads = STANDARD_THREADS;
  renderer->target.local_max[0] = renderer->target.local_max[1] = STANDARD_THREADS;
  renderer->features = STANDARD_BINDINGS * WGSL_ONE_BINDING;
  bool is_metal = false;
  const char *absence = open_library(&instance);
  if (absence || (absence = choose_adapter(gpu, instance, &is_metal))) return absence;
  Context *context = gpu->context = heap_alloc(sizeof *context);
  context->adapter = gpu->device.handle;
  context->lock = (Lock)LOCK_FREE;
  read_limits(gpu, context, is_metal);
  if (!take_feature(context, WGPUNativeFeature_ShaderF64) ||
      !take_feature(context, WGPUNativeFeature_ShaderInt64))
    renderer->scalars &= ~(1u << DT_FLOAT64);
  renderer->features = context->limits.maxStorageBuffersPerShaderStage * WGSL_ONE_BINDING;
  if (strstr(gpu->description, "llvmpipe")) renderer->features |= WGSL_ON_LAVAPIPE;
  return NULL;
}
