// Buffers are in the device's own memory. The host reaches them through one staging buffer.
#include <search.h>
#include <stdlib.h>

#include "runtime/gpu/vulkan/vulkan.h"

enum { STAGING_BYTES = 16 << 20, MOST_INLINE_BYTES = 65536 };

typedef struct {
  uint64_t address;
  void *buffer, *memory;
} Allocation;

static int by_address(const void *a, const void *b) {
  uint64_t first = ((const Allocation *)a)->address, second = ((const Allocation *)b)->address;
  return (first > second) - (first < second);
}

static Allocation *allocation_at(const Context *context, uint64_t address) {
  return *(Allocation **)tfind(&(Allocation){.address = address}, &context->allocations,
                               by_address);
}

// Types are listed best first. Vulkan promises one with the `needed` properties, for those used
// here.
static uint32_t memory_type(const Adapter *adapter, uint32_t allowed, uint32_t needed,
                            uint32_t liked) {
  for (uint32_t type = 0; type < adapter->memory.memoryTypeCount; type++)
    if (allowed >> type & 1 &&
        !((needed | liked) & ~adapter->memory.memoryTypes[type].propertyFlags))
      return type;
  return liked ? memory_type(adapter, allowed, needed, 0) : 0;
}

static Status back_with_memory(Context *context, Allocation *allocation, bool is_staging) {
  const Adapter *adapter = context->adapter;
  VkMemoryRequirements needs;
  vk.vkGetBufferMemoryRequirements(context->device, allocation->buffer, &needs);
  uint32_t type =
      is_staging
          ? memory_type(adapter, needs.memoryTypeBits,
                        VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
                        VK_MEMORY_PROPERTY_HOST_CACHED_BIT)
          : memory_type(adapter, needs.memoryTypeBits, 0, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT);
  if (needs.size > adapter->memory.memoryHeaps[adapter->memory.memoryTypes[type].heapIndex].size)
    return STATUS_TOO_LARGE;
  VkMemoryAllocateFlagsInfo flags = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                     .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  void *memory;
  Status status = vk.vkAllocateMemory(
      context->device,
      &(VkMemoryAllocateInfo){VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, needs.size, type},
      NULL, &memory);
  if (status) return status;
  allocation->memory = memory;
  return vk.vkBindBufferMemory(context->device, allocation->buffer, memory, 0);
}

static void destroy(Context *context, Allocation *allocation) {
  vk.vkDestroyBuffer(context->device, allocation->buffer, NULL);
  vk.vkFreeMemory(context->device, allocation->memory, NULL);
  free(allocation);
}

static Status create(Context *context, size_t bytes, bool is_staging, uint64_t *address) {
  if (bytes > context->adapter->largest_allocation) return STATUS_TOO_LARGE;
  if (context->allocation_count >= context->adapter->most_allocations)
    return VK_ERROR_TOO_MANY_OBJECTS;
  Allocation *allocation = calloc(1, sizeof *allocation);
  if (!allocation) return VK_ERROR_OUT_OF_HOST_MEMORY;
  VkBufferCreateInfo buffer = {
      VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = bytes,
      .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
               VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT};
  Status status = vk.vkCreateBuffer(context->device, &buffer, NULL, &allocation->buffer);
  if (status) allocation->buffer = NULL;
  if (!status) status = back_with_memory(context, allocation, is_staging);
  if (!status) {
    allocation->address = vk.vkGetBufferDeviceAddress(
        context->device, &(VkBufferDeviceAddressInfo){VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                                      .buffer = allocation->buffer});
    if (!tsearch(allocation, &context->allocations, by_address))
      status = VK_ERROR_OUT_OF_HOST_MEMORY;
  }
  if (status) {
    destroy(context, allocation);
    return status;
  }
  context->allocation_count++;
  *address = allocation->address;
  return 0;
}

Status vulkan_allocate(Context *context, size_t bytes, uint64_t *address) {
  return create(context, bytes, false, address);
}

Status vulkan_free(Context *context, uint64_t address) {
  Status status = vulkan_finish(context);
  Allocation *allocation = allocation_at(context, address);
  tdelete(allocation, &context->allocations, by_address);
  context->allocation_count--;
  destroy(context, allocation);
  return status;
}

Status vulkan_open_memory(Context *context) {
  Status status = create(context, STAGING_BYTES, true, &context->staging);
  if (!status)
    status = vk.vkMapMemory(context->device, allocation_at(context, context->staging)->memory, 0,
                            STAGING_BYTES, 0, &context->staged);
  if (!status)
    status = vulkan_allocate(context, sizeof(Control) + SPILLED_ARGUMENTS * sizeof(uint64_t),
                             &context->control);
  return status ? status : vulkan_reset_control(context);
}

Status vulkan_reset_control(Context *context) {
  return vulkan_upload(context, context->control, 0, &(Control){.two = 2}, sizeof(Control));
}

void vulkan_close_memory(Context *context) {
  if (context->staging) vulkan_free(context, context->staging);
  if (context->control) vulkan_free(context, context->control);
}

static Status copy_region(Context *context, uint64_t destination, uint64_t source,
                          VkBufferCopy region) {
  void *commands;
  Status status = vulkan_record(context, &commands);
  if (status) return status;
  vk.vkCmdCopyBuffer(commands, allocation_at(context, source)->buffer,
                     allocation_at(context, destination)->buffer, 1, &region);
  return vulkan_commit(context, (double)region.size);
}

Status vulkan_copy(Context *context, uint64_t destination, uint64_t source, size_t bytes) {
  return copy_region(context, destination, source, (VkBufferCopy){.size = bytes});
}

Status vulkan_upload(Context *context, uint64_t address, size_t offset, const void *source,
                     size_t bytes) {
  Status status = 0;
  if (bytes <= MOST_INLINE_BYTES && bytes % sizeof(uint32_t) == 0) { // then nothing has to wait
    void *commands;
    if ((status = vulkan_record(context, &commands))) return status;
    vk.vkCmdUpdateBuffer(commands, allocation_at(context, address)->buffer, offset, bytes, source);
    return vulkan_commit(context, (double)bytes);
  }
  for (size_t done = 0, step; !status && done < bytes; done += step) {
    step = MIN(bytes - done, STAGING_BYTES);
    if ((status = vulkan_finish(context))) break;
    memcpy(context->staged, (const char *)source + done, step);
    status =
        copy_region(context, address, context->staging, (VkBufferCopy){0, offset + done, step});
  }
  return status;
}

Status vulkan_download(Context *context, void *destination, uint64_t address, size_t bytes) {
  Status status = 0;
  for (size_t done = 0, step; !status && done < bytes; done += step) {
    step = MIN(bytes - done, STAGING_BYTES);
    status = copy_region(context, context->staging, address, (VkBufferCopy){done, 0, step});
    if (!status) status = vulkan_finish(context);
    if (!status) memcpy((char *)destination + done, context->staged, step);
  }
  return status;
}
