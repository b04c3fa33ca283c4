// The structures of wgpu-native 29's webgpu.h and wgpu.h, so that building needs neither. Handles
// are void pointers. A test checks each member's place against the real headers.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
  const char *data;
  size_t length;
} WGPUStringView;

typedef struct {
  const void *next;
  uint32_t sType;
} WGPUChainedStruct;

typedef struct {
  uint64_t id;
} WGPUFuture;

typedef void (*WGPUBufferMapCallback)(uint32_t, WGPUStringView, void *, void *);
typedef void (*WGPURequestDeviceCallback)(uint32_t, void *, WGPUStringView, void *, void *);
typedef void (*WGPUDeviceLostCallback)(const void *, uint32_t, WGPUStringView, void *, void *);
typedef void (*WGPUUncapturedErrorCallback)(const void *, uint32_t, WGPUStringView, void *, void *);

typedef struct {
  const void *nextInChain;
  uint32_t mode;
  WGPUBufferMapCallback callback;
  void *userdata1;
  void *userdata2;
} WGPUBufferMapCallbackInfo;

typedef struct {
  const void *nextInChain;
  uint32_t mode;
  WGPURequestDeviceCallback callback;
  void *userdata1;
  void *userdata2;
} WGPURequestDeviceCallbackInfo;

typedef struct {
  const void *nextInChain;
  uint32_t mode;
  WGPUDeviceLostCallback callback;
  void *userdata1;
  void *userdata2;
} WGPUDeviceLostCallbackInfo;

typedef struct {
  const void *nextInChain;
  WGPUUncapturedErrorCallback callback;
  void *userdata1;
  void *userdata2;
} WGPUUncapturedErrorCallbackInfo;

typedef struct {
  const void *nextInChain;
  char unused_8[24];
} WGPUInstanceDescriptor;

typedef struct {
  WGPUChainedStruct chain;
  uint64_t backends;
  char unused_24[88];
} WGPUInstanceExtras;

typedef struct {
  const void *nextInChain;
  WGPUStringView vendor;
  WGPUStringView architecture;
  WGPUStringView device;
  WGPUStringView description;
  uint32_t backendType;
  uint32_t adapterType;
  char unused_80[16];
} WGPUAdapterInfo;

typedef struct {
  const void *nextInChain;
  char unused_8[44];
  uint32_t maxStorageBuffersPerShaderStage;
  char unused_56[16];
  uint64_t maxStorageBufferBindingSize;
  char unused_80[16];
  uint64_t maxBufferSize;
  char unused_104[20];
  uint32_t maxComputeWorkgroupStorageSize;
  uint32_t maxComputeInvocationsPerWorkgroup;
  uint32_t maxComputeWorkgroupSizeX;
  uint32_t maxComputeWorkgroupSizeY;
  uint32_t maxComputeWorkgroupSizeZ;
  uint32_t maxComputeWorkgroupsPerDimension;
  uint32_t maxImmediateSize;
} WGPULimits;

typedef struct {
  const void *nextInChain;
  WGPUStringView label;
  size_t requiredFeatureCount;
  const uint32_t *requiredFeatures;
  const WGPULimits *requiredLimits;
  char unused_48[24];
  WGPUDeviceLostCallbackInfo deviceLostCallbackInfo;
  WGPUUncapturedErrorCallbackInfo uncapturedErrorCallbackInfo;
} WGPUDeviceDescriptor;

typedef struct {
  const void *nextInChain;
  WGPUStringView label;
  uint64_t usage;
  uint64_t size;
  uint32_t mappedAtCreation;
} WGPUBufferDescriptor;

typedef struct {
  WGPUChainedStruct chain;
  WGPUStringView code;
} WGPUShaderSourceWGSL;

typedef struct {
  const void *nextInChain;
  WGPUStringView label;
} WGPUShaderModuleDescriptor;

typedef struct {
  const void *nextInChain;
  uint32_t type;
  char unused_12[12];
} WGPUBufferBindingLayout;

typedef struct {
  const void *nextInChain;
  uint32_t binding;
  char unused_12[4];
  uint64_t visibility;
  char unused_24[8];
  WGPUBufferBindingLayout buffer;
  char unused_56[64];
} WGPUBindGroupLayoutEntry;

typedef struct {
  const void *nextInChain;
  WGPUStringView label;
  size_t entryCount;
  const WGPUBindGroupLayoutEntry *entries;
} WGPUBindGroupLayoutDescriptor;

typedef struct {
  const void *nextInChain;
  WGPUStringView label;
  size_t bindGroupLayoutCount;
  void *const *bindGroupLayouts;
  uint32_t immediateSize;
} WGPUPipelineLayoutDescriptor;

typedef struct {
  const void *nextInChain;
  void *module;
  WGPUStringView entryPoint;
  char unused_32[16];
} WGPUComputeState;

typedef struct {
  const void *nextInChain;
  WGPUStringView label;
  void *layout;
  WGPUComputeState compute;
} WGPUComputePipelineDescriptor;

typedef struct {
  const void *nextInChain;
  uint32_t binding;
  void *buffer;
  uint64_t offset;
  uint64_t size;
  char unused_40[16];
} WGPUBindGroupEntry;

typedef struct {
  const void *nextInChain;
  WGPUStringView label;
  void *layout;
  size_t entryCount;
  const WGPUBindGroupEntry *entries;
} WGPUBindGroupDescriptor;
