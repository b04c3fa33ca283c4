// A submission costs far more than a command, so commands gather in a batch while the device is
// busy. A watchdog times each batch, so one ends as soon as it has a slow GPU's tenth of a second.
#include "runtime/gpu/vulkan/vulkan.h"

enum { MOST_IN_BATCH = 64, MOST_WORK_IN_BATCH = 1 << 28 };

Status vulkan_open_queue(Context *context) {
  void *device = context->device;
  vk.vkGetDeviceQueue(device, context->adapter->family, 0, &context->queue);
  Status status = vk.vkCreateCommandPool(
      device,
      &(VkCommandPoolCreateInfo){VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                 .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                 .queueFamilyIndex = context->adapter->family},
      NULL, &context->command_pool);
  for (Batch *batch = context->batches; !status && batch < context->batches + BATCH_COUNT;
       batch++) {
    status = vk.vkAllocateCommandBuffers(
        device,
        &(VkCommandBufferAllocateInfo){VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                       .commandPool = context->command_pool,
                                       .commandBufferCount = 1},
        &batch->commands);
    if (!status)
      status = vk.vkCreateFence(device,
                                &(VkFenceCreateInfo){.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO},
                                NULL, &batch->fence);
  }
  return status;
}

void vulkan_close_queue(Context *context) {
  for (int i = 0; i < BATCH_COUNT; i++)
    vk.vkDestroyFence(context->device, context->batches[i].fence, NULL);
  vk.vkDestroyCommandPool(context->device, context->command_pool, NULL);
}

static Status await(Context *context, Batch *batch, uint64_t nanoseconds) {
  if (!batch->is_submitted) return 0;
  Status status = vk.vkWaitForFences(context->device, 1, &batch->fence, true, nanoseconds);
  if (!status) status = vk.vkResetFences(context->device, 1, &batch->fence);
  batch->is_submitted = status;
  return status;
}

static void separate(void *commands, uint32_t later_stages) {
  const uint32_t stages = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
  VkMemoryBarrier barrier = {
      VK_STRUCTURE_TYPE_MEMORY_BARRIER, .srcAccessMask = VK_ACCESS_MEMORY_WRITE_BIT,
      .dstAccessMask = VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT};
  vk.vkCmdPipelineBarrier(commands, stages, stages | later_stages, 0, 1, &barrier, 0, NULL, 0,
                          NULL);
}

Status vulkan_record(Context *context, void **commands) {
  if (context->is_lost) return VK_ERROR_DEVICE_LOST;
  Batch *batch = &context->batches[context->current];
  *commands = batch->commands;
  if (!context->recorded) {
    Status status = await(context, batch, UINT64_MAX);
    if (!status)
      status = vk.vkBeginCommandBuffer(
          *commands,
          &(VkCommandBufferBeginInfo){VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                      .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT});
    if (status) return status;
  }
  separate(*commands, 0);
  context->recorded++;
  return 0;
}

// If this fails, commands that were accepted never run, and nothing on the device can be trusted.
static Status submit(Context *context) {
  Batch *batch = &context->batches[context->current];
  separate(batch->commands, VK_PIPELINE_STAGE_HOST_BIT);
  context->is_lost =
      vk.vkEndCommandBuffer(batch->commands) ||
      vk.vkQueueSubmit(context->queue, 1,
                       &(VkSubmitInfo){VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1,
                                       .pCommandBuffers = &batch->commands},
                       batch->fence);
  batch->is_submitted = !context->is_lost;
  context->current = (context->current + 1) % BATCH_COUNT;
  context->recorded = 0;
  context->recorded_work = 0;
  return context->is_lost ? VK_ERROR_DEVICE_LOST : 0;
}

Status vulkan_commit(Context *context, double work) {
  Batch *latest = &context->batches[(context->current + BATCH_COUNT - 1) % BATCH_COUNT];
  context->recorded_work += work;
  bool has_room = context->recorded < MOST_IN_BATCH && context->recorded_work < MOST_WORK_IN_BATCH;
  return has_room && await(context, latest, 0) == VK_TIMEOUT ? 0 : submit(context);
}

Status vulkan_finish(Context *context) {
  if (context->is_lost) return VK_ERROR_DEVICE_LOST;
  Status status = context->recorded ? submit(context) : 0;
  for (int i = 0; !status && i < BATCH_COUNT; i++)
    status = await(context, &context->batches[i], UINT64_MAX);
  return status;
}
