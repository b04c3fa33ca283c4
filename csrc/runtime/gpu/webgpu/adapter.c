// Finds an adapter through the library of the wgpu package, and what it can do. GPUs come first.
#include <stdio.h>

#include "runtime/gpu/library.h"
#include "runtime/gpu/webgpu/webgpu.h"

enum { LIBRARY_VERSION = 29 }; // each major one changes the structures

WebgpuFunctions wgpu;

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
  unsigned version = wgpu.wgpuGetVersion() >> 24;
  if (version != LIBRARY_VERSION)
    return format_string("it needs wgpu-native %d, which uopc[webgpu] brings, and found %u",
                         LIBRARY_VERSION, version);
  WGPUInstanceExtras extras = {.chain.sType = WGPUSType_InstanceExtras,
                               .backends = WGPUInstanceBackend_Primary};
  *instance = wgpu.wgpuCreateInstance(&(WGPUInstanceDescriptor){.nextInChain = &extras});
  return *instance ? NULL : "WebGPU cannot be started";
}

static const char *choose_adapter(Gpu *gpu, void *instance) {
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
        snprintf(gpu->description, sizeof gpu->description, "%.*s, %.*s", (int)info.device.length,
                 info.device.data, (int)info.description.length, info.description.data);
      }
      wgpu.wgpuAdapterInfoFreeMembers(info);
    }
  }
  for (size_t i = 0; i < count; i++)
    if (adapters[i] != gpu->device.handle) wgpu.wgpuAdapterRelease(adapters[i]);
  return gpu->device.handle ? NULL : format_string("WebGPU has %d adapters", passed);
}

static bool take_feature(Context *context, int feature) {
  if (!wgpu.wgpuAdapterHasFeature(context->adapter, feature)) return false;
  context->features[context->feature_count++] = feature;
  return true;
}

static void read_limits(Gpu *gpu, Context *context) {
  WGPULimits *limits = &context->limits;
  wgpu.wgpuAdapterGetLimits(context->adapter, limits);
  limits->maxImmediateSize = 0; // which would need a feature
  limits->maxStorageBuffersPerShaderStage =
      MIN(limits->maxStorageBuffersPerShaderStage, MOST_BINDINGS);
  // Shaders count elements in 32 bits.
  limits->maxStorageBufferBindingSize = MIN(limits->maxStorageBufferBindingSize, UINT32_MAX - 3);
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
  renderer->target.shared_max = 32 << 10;
  const char *absence = open_library(&instance);
  if (absence || (absence = choose_adapter(gpu, instance))) return absence;
  Context *context = gpu->context = heap_alloc(sizeof *context);
  context->adapter = gpu->device.handle;
  context->lock = (Lock)LOCK_FREE;
  read_limits(gpu, context);
  bool has_int64 = take_feature(context, WGPUNativeFeature_ShaderInt64);
  if (!has_int64) renderer->scalars &= ~(1u << DT_INT64 | 1u << DT_UINT64);
  if (!has_int64 || !take_feature(context, WGPUNativeFeature_ShaderF64))
    renderer->scalars &= ~(1u << DT_FLOAT64);
  renderer->features = strstr(gpu->description, "llvmpipe") ? WGSL_ON_LAVAPIPE : 0;
  return NULL;
}
