// Stands before wgpu-native, which it is linked to. Its adapters have no optional feature and the
// standard's default limits, which the library then enforces. VERSION replaces its version.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <wgpu.h>

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

uint32_t wgpuGetVersion(void) {
  return getenv("VERSION") ? strtoul(getenv("VERSION"), NULL, 0) : REAL(wgpuGetVersion)();
}

WGPUBool wgpuAdapterHasFeature(WGPUAdapter adapter, WGPUFeatureName feature) { return 0; }

WGPUStatus wgpuAdapterGetLimits(WGPUAdapter adapter, WGPULimits *limits) {
  WGPUStatus status = REAL(wgpuAdapterGetLimits)(adapter, limits);
  limits->maxStorageBuffersPerShaderStage = 8;
  limits->maxUniformBufferBindingSize = 64 << 10;
  limits->maxStorageBufferBindingSize = 128 << 20;
  limits->maxBufferSize = 256 << 20;
  limits->maxComputeWorkgroupStorageSize = 16 << 10;
  limits->maxComputeInvocationsPerWorkgroup = 256;
  limits->maxComputeWorkgroupSizeX = limits->maxComputeWorkgroupSizeY = 256;
  limits->maxComputeWorkgroupSizeZ = 64;
  limits->maxComputeWorkgroupsPerDimension = 65535;
  return status;
}
