// Vulkan 1.3's structures, from vulkan_core.h, so that building needs no SDK. Handles are void
// pointers. A test checks each member's place against the real header.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
  uint32_t sType;
  const void *pNext;
  uint32_t srcAccessMask;
  uint32_t dstAccessMask;
} VkMemoryBarrier;

typedef struct {
  uint32_t sType;
  const void *pNext;
  const char *pApplicationName;
  uint32_t applicationVersion;
  const char *pEngineName;
  uint32_t engineVersion;
  uint32_t apiVersion;
} VkApplicationInfo;

typedef struct {
  uint32_t sType;
  const void *pNext;
  uint32_t flags;
  const VkApplicationInfo *pApplicationInfo;
  uint32_t enabledLayerCount;
  const char *const *ppEnabledLayerNames;
  uint32_t enabledExtensionCount;
  const char *const *ppEnabledExtensionNames;
} VkInstanceCreateInfo;

typedef struct {
  char unused_0[156];
  uint32_t shaderFloat64;
  uint32_t shaderInt64;
  uint32_t shaderInt16;
  char unused_168[52];
} VkPhysicalDeviceFeatures;

typedef struct {
  _Alignas(uint64_t) char unused_0[36];
  uint32_t maxMemoryAllocationCount;
  char unused_40[176];
  uint32_t maxComputeSharedMemorySize;
  uint32_t maxComputeWorkGroupCount[3];
  uint32_t maxComputeWorkGroupInvocations;
  uint32_t maxComputeWorkGroupSize[3];
  char unused_248[176];
  float timestampPeriod;
  char unused_428[76];
} VkPhysicalDeviceLimits;

typedef struct {
  uint32_t propertyFlags;
  uint32_t heapIndex;
} VkMemoryType;

typedef struct {
  uint64_t size;
  uint32_t flags;
} VkMemoryHeap;

typedef struct {
  uint32_t memoryTypeCount;
  VkMemoryType memoryTypes[32];
  uint32_t memoryHeapCount;
  VkMemoryHeap memoryHeaps[16];
} VkPhysicalDeviceMemoryProperties;

typedef struct {
  uint32_t apiVersion;
  char unused_4[12];
  uint32_t deviceType;
  char deviceName[256];
  char unused_276[20];
  VkPhysicalDeviceLimits limits;
  char unused_800[24];
} VkPhysicalDeviceProperties;

typedef struct {
  uint32_t queueFlags;
  uint32_t queueCount;
  uint32_t timestampValidBits;
  char unused_12[12];
} VkQueueFamilyProperties;

typedef struct {
  uint32_t sType;
  const void *pNext;
  uint32_t flags;
  uint32_t queueFamilyIndex;
  uint32_t queueCount;
  const float *pQueuePriorities;
} VkDeviceQueueCreateInfo;

typedef struct {
  uint32_t sType;
  const void *pNext;
  uint32_t flags;
  uint32_t queueCreateInfoCount;
  const VkDeviceQueueCreateInfo *pQueueCreateInfos;
  uint32_t enabledLayerCount;
  const char *const *ppEnabledLayerNames;
  uint32_t enabledExtensionCount;
  const char *const *ppEnabledExtensionNames;
  const VkPhysicalDeviceFeatures *pEnabledFeatures;
} VkDeviceCreateInfo;

typedef struct {
  uint32_t sType;
  const void *pNext;
  uint32_t waitSemaphoreCount;
  void *const *pWaitSemaphores;
  const uint32_t *pWaitDstStageMask;
  uint32_t commandBufferCount;
  void *const *pCommandBuffers;
  uint32_t signalSemaphoreCount;
  void *const *pSignalSemaphores;
} VkSubmitInfo;

typedef struct {
  uint32_t sType;
  const void *pNext;
  uint64_t allocationSize;
  uint32_t memoryTypeIndex;
} VkMemoryAllocateInfo;

typedef struct {
  uint64_t size;
  uint64_t alignment;
  uint32_t memoryTypeBits;
} VkMemoryRequirements;

typedef struct {
  uint32_t sType;
  const void *pNext;
  uint32_t flags;
} VkFenceCreateInfo;

typedef struct {
  uint32_t sType;
  const void *pNext;
  uint32_t flags;
  uint32_t queryType;
  uint32_t queryCount;
  uint32_t pipelineStatistics;
} VkQueryPoolCreateInfo;

typedef struct {
  uint32_t sType;
  const void *pNext;
  uint32_t flags;
  uint64_t size;
  uint32_t usage;
  uint32_t sharingMode;
  uint32_t queueFamilyIndexCount;
  const uint32_t *pQueueFamilyIndices;
} VkBufferCreateInfo;

typedef struct {
  uint32_t sType;
  const void *pNext;
  uint32_t flags;
  size_t codeSize;
  const uint32_t *pCode;
} VkShaderModuleCreateInfo;

typedef struct {
  uint32_t constantID;
  uint32_t offset;
  size_t size;
} VkSpecializationMapEntry;

typedef struct {
  uint32_t mapEntryCount;
  const VkSpecializationMapEntry *pMapEntries;
  size_t dataSize;
  const void *pData;
} VkSpecializationInfo;

typedef struct {
  uint32_t sType;
  const void *pNext;
  uint32_t flags;
  uint32_t stage;
  void *module;
  const char *pName;
  const VkSpecializationInfo *pSpecializationInfo;
} VkPipelineShaderStageCreateInfo;

typedef struct {
  uint32_t sType;
  const void *pNext;
  uint32_t flags;
  VkPipelineShaderStageCreateInfo stage;
  void *layout;
  void *basePipelineHandle;
  int32_t basePipelineIndex;
} VkComputePipelineCreateInfo;

typedef struct {
  uint32_t stageFlags;
  uint32_t offset;
  uint32_t size;
} VkPushConstantRange;

typedef struct {
  uint32_t sType;
  const void *pNext;
  uint32_t flags;
  uint32_t setLayoutCount;
  void *const *pSetLayouts;
  uint32_t pushConstantRangeCount;
  const VkPushConstantRange *pPushConstantRanges;
} VkPipelineLayoutCreateInfo;

typedef struct {
  uint32_t sType;
  const void *pNext;
  uint32_t flags;
  uint32_t queueFamilyIndex;
} VkCommandPoolCreateInfo;

typedef struct {
  uint32_t sType;
  const void *pNext;
  void *commandPool;
  uint32_t level;
  uint32_t commandBufferCount;
} VkCommandBufferAllocateInfo;

typedef struct {
  uint32_t sType;
  const void *pNext;
  uint32_t flags;
  const void *pInheritanceInfo;
} VkCommandBufferBeginInfo;

typedef struct {
  uint64_t srcOffset;
  uint64_t dstOffset;
  uint64_t size;
} VkBufferCopy;

typedef struct {
  uint32_t sType;
  void *pNext;
  uint32_t storageBuffer16BitAccess;
  uint32_t uniformAndStorageBuffer16BitAccess;
  uint32_t storagePushConstant16;
  uint32_t storageInputOutput16;
} VkPhysicalDevice16BitStorageFeatures;

typedef struct {
  uint32_t sType;
  const void *pNext;
  uint32_t flags;
  uint32_t deviceMask;
} VkMemoryAllocateFlagsInfo;

typedef struct {
  uint32_t sType;
  void *pNext;
  VkPhysicalDeviceFeatures features;
} VkPhysicalDeviceFeatures2;

typedef struct {
  uint32_t sType;
  void *pNext;
  VkPhysicalDeviceProperties properties;
} VkPhysicalDeviceProperties2;

typedef struct {
  uint32_t sType;
  void *pNext;
  uint32_t maxPerSetDescriptors;
  uint64_t maxMemoryAllocationSize;
} VkPhysicalDeviceMaintenance3Properties;

typedef struct {
  uint32_t sType;
  void *pNext;
  uint32_t storageBuffer8BitAccess;
  uint32_t uniformAndStorageBuffer8BitAccess;
  uint32_t storagePushConstant8;
} VkPhysicalDevice8BitStorageFeatures;

typedef struct {
  uint32_t sType;
  void *pNext;
  uint32_t driverID;
  char unused_20[256];
  char driverInfo[256];
  char unused_532[4];
} VkPhysicalDeviceDriverProperties;

typedef struct {
  uint32_t sType;
  void *pNext;
  uint32_t shaderFloat16;
  uint32_t shaderInt8;
} VkPhysicalDeviceShaderFloat16Int8Features;

typedef struct {
  uint32_t sType;
  void *pNext;
  uint32_t denormBehaviorIndependence;
  uint32_t roundingModeIndependence;
  uint32_t shaderSignedZeroInfNanPreserveFloat16;
  uint32_t shaderSignedZeroInfNanPreserveFloat32;
  uint32_t shaderSignedZeroInfNanPreserveFloat64;
  uint32_t shaderDenormPreserveFloat16;
  uint32_t shaderDenormPreserveFloat32;
  uint32_t shaderDenormPreserveFloat64;
  char unused_48[12];
  uint32_t shaderRoundingModeRTEFloat16;
  uint32_t shaderRoundingModeRTEFloat32;
  uint32_t shaderRoundingModeRTEFloat64;
  char unused_72[16];
} VkPhysicalDeviceFloatControlsProperties;

typedef struct {
  uint32_t sType;
  void *pNext;
  uint32_t bufferDeviceAddress;
  uint32_t bufferDeviceAddressCaptureReplay;
  uint32_t bufferDeviceAddressMultiDevice;
} VkPhysicalDeviceBufferDeviceAddressFeatures;

typedef struct {
  uint32_t sType;
  void *pNext;
  uint32_t subgroupSize;
  uint32_t supportedStages;
  uint32_t supportedOperations;
  uint32_t quadOperationsInAllStages;
} VkPhysicalDeviceSubgroupProperties;

typedef struct {
  uint32_t sType;
  void *pNext;
  uint32_t subgroupSizeControl;
  uint32_t computeFullSubgroups;
} VkPhysicalDeviceSubgroupSizeControlFeatures;

typedef struct {
  uint32_t sType;
  const void *pNext;
  void *buffer;
} VkBufferDeviceAddressInfo;
