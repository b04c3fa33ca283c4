// Finds a device through the system's loader, and what it can do. GPUs are counted first.
#include <stdio.h>

#include "runtime/gpu/library.h"
#include "runtime/gpu/vulkan/vulkan.h"

enum { MOST_LISTED = 64, ALL_SIZES = 7, SIZE_32 = 2 };
enum { VERSION_1_2 = 1 << 22 | 2 << 12, VERSION_1_3 = 1 << 22 | 3 << 12 };

VulkanFunctions vk;

static const char *open_loader(void **instance) {
  static const Library library = {.title = "the Vulkan loader",
                                  .files = {LINUX_OR_MACOS("libvulkan.so.1", "libvulkan.1.dylib")},
                                  .variables = {LINUX_OR_MACOS(NULL, "VULKAN_SDK")},
                                  .usual_home = SYSTEM_PACKAGES};
  static const Symbol symbols[] = {
#define CONSTANT(name, value)
#define FUNCTION(result, name, ...) {#name, &vk.name},
#include "runtime/gpu/vulkan/vulkan.def"
  };
  const char *absence = library_load(&library, symbols, COUNT_OF(symbols));
  if (absence || *instance) return absence;
  VkApplicationInfo application = {VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "uopc",
                                   .apiVersion = VERSION_1_3};
  Status status =
      vk.vkCreateInstance(&(VkInstanceCreateInfo){VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                                  .pApplicationInfo = &application},
                          NULL, instance);
  if (!status) return NULL;
  *instance = NULL;
  return status == VK_ERROR_INCOMPATIBLE_DRIVER
             ? "no Vulkan driver is installed"
             : format_string("Vulkan cannot be started (error %d)", status);
}

static const char *choose_device(Gpu *gpu, void *instance, VkPhysicalDeviceProperties *chosen) {
  static const uint32_t kinds[] = {VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU,
                                   VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
                                   VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU,
                                   VK_PHYSICAL_DEVICE_TYPE_OTHER, VK_PHYSICAL_DEVICE_TYPE_CPU};
  void *devices[MOST_LISTED];
  uint32_t count = MOST_LISTED;
  if (vk.vkEnumeratePhysicalDevices(instance, &count, devices) < 0) count = 0;
  int passed = 0;
  for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
    for (uint32_t i = 0; i < count; i++) {
      vk.vkGetPhysicalDeviceProperties(gpu->device.handle = devices[i], chosen);
      if (chosen->deviceType == kinds[kind] && passed++ == gpu->index) return NULL;
    }
  }
  return format_string("Vulkan has %d devices", passed);
}

// Leaves them ready to be enabled, without those that have a cost and that kernels do not use.
static void query_features(Adapter *adapter, void *device, uint32_t version) {
  adapter->features.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2;
  adapter->features.pNext = &adapter->bytes;
  adapter->bytes.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_8BIT_STORAGE_FEATURES;
  adapter->bytes.pNext = &adapter->shorts;
  adapter->shorts.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_16BIT_STORAGE_FEATURES;
  adapter->shorts.pNext = &adapter->narrow;
  adapter->narrow.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_FLOAT16_INT8_FEATURES;
  adapter->narrow.pNext = &adapter->addresses;
  adapter->addresses.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_BUFFER_DEVICE_ADDRESS_FEATURES;
  adapter->addresses.pNext = version >= VERSION_1_3 ? &adapter->subgroups : NULL;
  adapter->subgroups = (VkPhysicalDeviceSubgroupSizeControlFeatures){
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES};
  vk.vkGetPhysicalDeviceFeatures2(device, &adapter->features);
  VkPhysicalDeviceFeatures *core = &adapter->features.features;
  *core = (VkPhysicalDeviceFeatures){.shaderFloat64 = core->shaderFloat64,
                                     .shaderInt64 = core->shaderInt64,
                                     .shaderInt16 = core->shaderInt16};
  adapter->addresses.bufferDeviceAddressCaptureReplay = false;
  adapter->addresses.bufferDeviceAddressMultiDevice = false;
}

// One bit each for 16, 32 and 64 bits. Sizes that cannot be set apart are set together or not at
// all.
static unsigned controllable(uint32_t independence, bool half, bool single, bool twice) {
  unsigned sizes = half | single << 1 | twice << 2;
  if (sizes == ALL_SIZES || independence == VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL) return sizes;
  if (independence == VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE) return 0;
  return half && twice ? sizes : sizes & SIZE_32;
}

static void choose_arithmetic(Renderer *renderer, const Adapter *adapter,
                              const VkPhysicalDeviceFloatControlsProperties *floats,
                              bool is_lavapipe) {
  const VkPhysicalDeviceFeatures *core = &adapter->features.features;
  unsigned rounds = controllable(
               floats->roundingModeIndependence, floats->shaderRoundingModeRTEFloat16,
               floats->shaderRoundingModeRTEFloat32, floats->shaderRoundingModeRTEFloat64),
           keeps = controllable(
               floats->denormBehaviorIndependence, floats->shaderDenormPreserveFloat16,
               floats->shaderDenormPreserveFloat32, floats->shaderDenormPreserveFloat64);
  renderer->features = rounds * SPIRV_ROUNDS_TO_EVEN | keeps * SPIRV_KEEPS_SUBNORMALS |
                       (is_lavapipe ? SPIRV_ON_LAVAPIPE : 0);
  renderer->has_packed_half = adapter->narrow.shaderFloat16 && rounds & 1 &&
                              (keeps & 1 || is_lavapipe) && // which does, but will not promise to
                              floats->shaderSignedZeroInfNanPreserveFloat16;
  if (!core->shaderFloat64 || !floats->shaderSignedZeroInfNanPreserveFloat64)
    renderer->scalars &= ~(1u << DT_FLOAT64);
  if (adapter->bytes.storageBuffer8BitAccess && adapter->narrow.shaderInt8)
    renderer->features |= SPIRV_8_BIT_MEMORY;
  else
    renderer->scalars &= ~(1u << DT_INT8 | 1u << DT_UINT8 | SCALARS_FP8);
  if (adapter->shorts.storageBuffer16BitAccess && core->shaderInt16)
    renderer->features |= SPIRV_16_BIT_MEMORY;
  else
    renderer->scalars &= ~(1u << DT_INT16 | 1u << DT_UINT16 | SCALARS_NARROW_FLOAT);
}

static void read_limits(Gpu *gpu, Adapter *adapter, const VkPhysicalDeviceLimits *limits) {
  Target *target = &gpu->renderer.target;
  target->group_threads = (int)MIN(limits->maxComputeWorkGroupInvocations, 1024);
  for (int axis = 0; axis < 3; axis++) {
    target->local_max[axis] =
        MIN(limits->maxComputeWorkGroupSize[axis], (uint32_t)target->group_threads);
    target->global_max[axis] = MIN(limits->maxComputeWorkGroupCount[axis], INT32_MAX);
  }
  target->shared_max = MIN(limits->maxComputeSharedMemorySize, INT32_MAX);
  adapter->most_allocations = limits->maxMemoryAllocationCount;
  adapter->tick_seconds = limits->timestampPeriod * 1e-9;
  vk.vkGetPhysicalDeviceMemoryProperties(gpu->device.handle, &adapter->memory);
  for (uint32_t i = 0; i < adapter->memory.memoryHeapCount; i++)
    if (adapter->memory.memoryHeaps[i].flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT)
      gpu->memory_bytes = MAX(gpu->memory_bytes, adapter->memory.memoryHeaps[i].size);
}

// Only full subgroups are certain to have a thread in every place. They need a group in one row.
static void choose_subgroups(Target *target, const Adapter *adapter,
                             const VkPhysicalDeviceSubgroupProperties *subgroups) {
  bool can_shuffle = adapter->subgroups.computeFullSubgroups &&
                     subgroups->supportedStages & VK_SHADER_STAGE_COMPUTE_BIT &&
                     subgroups->supportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT &&
                     target->local_max[0] == target->group_threads;
  target->subgroup_threads = target->subgroup_multiple =
      can_shuffle ? (int)subgroups->subgroupSize : 0;
}

static bool choose_family(Adapter *adapter, void *device) {
  VkQueueFamilyProperties families[MOST_LISTED];
  uint32_t count = MOST_LISTED;
  vk.vkGetPhysicalDeviceQueueFamilyProperties(device, &count, families);
  for (adapter->family = 0; adapter->family < count; adapter->family++) {
    adapter->timestamp_bits = families[adapter->family].timestampValidBits;
    if (families[adapter->family].queueFlags & VK_QUEUE_COMPUTE_BIT) return true;
  }
  return false;
}

const char *vulkan_find(Gpu *gpu) {
  static void *instance; // lasts as long as the process
  gpu->renderer.features = SPIRV_8_BIT_MEMORY | SPIRV_16_BIT_MEMORY;
  gpu->renderer.has_packed_half = false;
  gpu->renderer.target.global_max[0] = UINT16_MAX;
  gpu->renderer.target.shared_max = 32 << 10;
  gpu->renderer.target.has_atomics = true;
  VkPhysicalDeviceProperties core = {0};
  const char *absence = open_loader(&instance);
  if (absence || (absence = choose_device(gpu, instance, &core))) return absence;
  if (core.apiVersion < VERSION_1_2) return format_string("%s lacks Vulkan 1.2", core.deviceName);

  void *device = gpu->device.handle;
  VkPhysicalDeviceSubgroupProperties subgroups = {
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES};
  VkPhysicalDeviceFloatControlsProperties floats = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FLOAT_CONTROLS_PROPERTIES, .pNext = &subgroups};
  VkPhysicalDeviceDriverProperties driver = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES,
                                             .pNext = &floats};
  VkPhysicalDeviceMaintenance3Properties sizes = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES, .pNext = &driver};
  vk.vkGetPhysicalDeviceProperties2(
      device, &(VkPhysicalDeviceProperties2){VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2,
                                             .pNext = &sizes});
  Adapter *adapter = gpu->library ? (Adapter *)gpu->library : heap_alloc(sizeof *adapter);
  gpu->library = adapter;
  query_features(adapter, device, core.apiVersion);
  const char *lack = !adapter->addresses.bufferDeviceAddress   ? "bufferDeviceAddress"
                     : !adapter->features.features.shaderInt64 ? "shaderInt64"
                     : !floats.shaderSignedZeroInfNanPreserveFloat32
                         ? "shaderSignedZeroInfNanPreserveFloat32"
                     : !choose_family(adapter, device) ? "a compute queue"
                                                       : NULL;
  if (lack) return format_string("%s lacks %s", core.deviceName, lack);
  adapter->largest_allocation = sizes.maxMemoryAllocationSize;
  read_limits(gpu, adapter, &core.limits);
  choose_subgroups(&gpu->renderer.target, adapter, &subgroups);
  choose_arithmetic(&gpu->renderer, adapter, &floats,
                    driver.driverID == VK_DRIVER_ID_MESA_LLVMPIPE);
  snprintf(gpu->description, sizeof gpu->description, "%.150s, %.150s", core.deviceName,
           driver.driverInfo);
  return NULL;
}
