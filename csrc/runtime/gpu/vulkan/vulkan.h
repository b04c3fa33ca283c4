// What the files of the Vulkan driver share.
//
// Kernels reach memory by address, so a buffer's handle is its address and there are no descriptor
// sets, nor their limits. Functions that take a Context expect the caller to hold its lock.
#pragma once

#include "base/platform/thread.h"
#include "render/spirv/spirv.h"
#include "runtime/gpu/gpu.h"
#include "runtime/gpu/vulkan/structures.h"

typedef struct {
#define CONSTANT(name, value)
#define FUNCTION(result, name, ...) result (*name)(__VA_ARGS__);
#include "runtime/gpu/vulkan/vulkan.def"
#undef CONSTANT
#undef FUNCTION
} VulkanFunctions;
extern VulkanFunctions vk;

#define CONSTANT(name, value) enum { name = value };
#define FUNCTION(result, name, ...)
#include "runtime/gpu/vulkan/vulkan.def"
#undef CONSTANT
#undef FUNCTION

enum { STATUS_LOOPS_STOPPED = 0x10000, STATUS_TOO_LARGE }; // besides Vulkan's own
enum { BATCH_COUNT = 4 };

// What is known of a device before it is opened. It is the Gpu's `library`.
typedef struct {
  VkPhysicalDeviceFeatures2 features; // heads a chain of the next four, or five from 1.3 on
  VkPhysicalDevice8BitStorageFeatures bytes;
  VkPhysicalDevice16BitStorageFeatures shorts;
  VkPhysicalDeviceShaderFloat16Int8Features narrow;
  VkPhysicalDeviceBufferDeviceAddressFeatures addresses;
  VkPhysicalDeviceSubgroupSizeControlFeatures subgroups;
  VkPhysicalDeviceMemoryProperties memory;
  uint64_t largest_allocation;
  uint32_t most_allocations, family, timestamp_bits;
  double tick_seconds;
} Adapter;

typedef struct {
  void *commands, *fence;
  bool is_submitted;
} Batch;

typedef struct {
  Lock lock;
  const Adapter *adapter;
  void *device, *queue, *command_pool, *pipeline_layout;
  Batch batches[BATCH_COUNT];
  unsigned current, recorded; // the batch that takes commands, and how many it has
  double recorded_work;
  bool is_lost;
  void *allocations; // a tree for tsearch(), by address
  uint32_t allocation_count;
  uint64_t staging, control;
  void *staged;      // the host's view of `staging`
  uint32_t fuses[2]; // whether the driver's own multiply-add does, for float32 and float64
} Context;

// The body of a Driver's function: `expression` may name `context`.
#define RETURN_IN_CONTEXT(gpu, expression)                                                         \
  do {                                                                                             \
    Context *context = (gpu)->context;                                                             \
    lock_take(&context->lock);                                                                     \
    Status outcome = (expression);                                                                 \
    lock_give(&context->lock);                                                                     \
    return outcome;                                                                                \
  } while (0)

// adapter.c
const char *vulkan_find(Gpu *gpu);

// queue.c. Commands run one after another.
Status vulkan_open_queue(Context *context);
void vulkan_close_queue(Context *context);
// Gives the command buffer to record one command in. vulkan_commit() must follow.
Status vulkan_record(Context *context, void **commands);
Status vulkan_commit(Context *context, double work); // as a KernelCall's
Status vulkan_finish(Context *context);

// transfers.c
Status vulkan_open_memory(Context *context);
void vulkan_close_memory(Context *context);
Status vulkan_reset_control(Context *context);
Status vulkan_allocate(Context *context, size_t bytes, uint64_t *address);
Status vulkan_free(Context *context, uint64_t address);
Status vulkan_upload(Context *context, uint64_t address, size_t offset, const void *source,
                     size_t bytes);
Status vulkan_download(Context *context, void *destination, uint64_t address, size_t bytes);
Status vulkan_copy(Context *context, uint64_t destination, uint64_t source, size_t bytes);

// pipelines.c
typedef struct Shader Shader;
Status vulkan_load(Context *context, const char *code, size_t bytes, Shader **shader);
Status vulkan_unload(Context *context, Shader *shader);
// Unless `timer` is NULL it gets what vulkan_elapsed() needs and disposes of.
Status vulkan_launch(Context *context, const KernelCall *call, void **timer);
Status vulkan_elapsed(Context *context, void *timer, double *seconds);
// Sets `fuses`, given the code of spirv_fusion_probe().
Status vulkan_probe_fusion(Context *context, Text code);
