// The Driver for Vulkan. Its queue and command buffers may be used by one thread at a time.
#include "runtime/gpu/vulkan/vulkan.h"

#include <stdlib.h>

static bool is_out_of_memory(Status status) {
  return status == VK_ERROR_OUT_OF_HOST_MEMORY || status == VK_ERROR_OUT_OF_DEVICE_MEMORY ||
         status == VK_ERROR_TOO_MANY_OBJECTS || status == STATUS_TOO_LARGE;
}

static const char *status_name(Gpu *gpu, Status status) {
  const Adapter *adapter = gpu->library;
  switch (status) {
  case STATUS_LOOPS_STOPPED:
    return format_string(
        "this version of lavapipe stops a thread's loops after %d trips "
        "in all, which a long scatter or cumprod can need: cut it into pieces, or update Mesa",
        LOOP_CAP);
  case STATUS_TOO_LARGE:
    return format_string("one buffer can have at most %llu bytes",
                         (unsigned long long)MIN(adapter->largest_allocation, gpu->memory_bytes));
  case VK_ERROR_TOO_MANY_OBJECTS: return "there are more buffers than the device allows";
  case VK_ERROR_DEVICE_LOST: return "the device was lost";
  default:
    return format_string("%sVulkan error %d", is_out_of_memory(status) ? "out of memory, " : "",
                         status);
  }
}

static void close_device(Gpu *gpu) {
  Context *context = gpu->context;
  vulkan_close_memory(context);
  vk.vkDestroyPipelineLayout(context->device, context->pipeline_layout, NULL);
  vulkan_close_queue(context);
  vk.vkDestroyDevice(context->device, NULL);
  free(context);
  gpu->context = NULL;
}

static Status create_device(const Gpu *gpu, void **device) {
  const Adapter *adapter = gpu->library;
  VkDeviceQueueCreateInfo queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                   .queueFamilyIndex = adapter->family, .queueCount = 1,
                                   .pQueuePriorities = &(float){1}};
  return vk.vkCreateDevice(gpu->device.handle,
                           &(VkDeviceCreateInfo){VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                                 &adapter->features, .queueCreateInfoCount = 1,
                                                 .pQueueCreateInfos = &queue},
                           NULL, device);
}

static Status create_layout(Context *context) {
  VkPushConstantRange slots = {VK_SHADER_STAGE_COMPUTE_BIT, 0,
                               (1 + PUSHED_ARGUMENTS) * sizeof(uint64_t)};
  return vk.vkCreatePipelineLayout(
      context->device,
      &(VkPipelineLayoutCreateInfo){VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                    .pushConstantRangeCount = 1, .pPushConstantRanges = &slots},
      NULL, &context->pipeline_layout);
}

static Status open_device(Gpu *gpu) {
  Text probe = spirv_assemble(spirv_fusion_probe(&gpu->renderer));
  Context *context = heap_alloc(sizeof *context);
  Status status = create_device(gpu, &context->device);
  if (status) {
    free(context);
    return status;
  }
  gpu->context = context;
  context->adapter = gpu->library;
  context->lock = (Lock)LOCK_FREE;
  status = vulkan_open_queue(context);
  if (!status) status = create_layout(context);
  if (!status) status = vulkan_open_memory(context);
  if (!status) status = vulkan_probe_fusion(context, probe);
  if (status) close_device(gpu);
  return status;
}

static Status allocate(Gpu *gpu, size_t bytes, uint64_t *handle) {
  RETURN_IN_CONTEXT(gpu, vulkan_allocate(context, bytes, handle));
}

static Status free_memory(Gpu *gpu, uint64_t handle) {
  RETURN_IN_CONTEXT(gpu, vulkan_free(context, handle));
}

static Status upload(Gpu *gpu, uint64_t handle, const void *source, size_t bytes) {
  RETURN_IN_CONTEXT(gpu, vulkan_upload(context, handle, 0, source, bytes));
}

static Status download(Gpu *gpu, void *destination, uint64_t handle, size_t bytes) {
  RETURN_IN_CONTEXT(gpu, vulkan_download(context, destination, handle, bytes));
}

static Status copy(Gpu *gpu, uint64_t destination, uint64_t source, size_t bytes) {
  RETURN_IN_CONTEXT(gpu, vulkan_copy(context, destination, source, bytes));
}

static const char *compiler_identity(Gpu *gpu) {
  (void)gpu;
  return "SPIR-V";
}

static Text compile(Gpu *gpu, const char *source, void **module) {
  (void)gpu, (void)module;
  return spirv_assemble(source);
}

static Status load(Gpu *gpu, const char *image, size_t bytes, void **module) {
  RETURN_IN_CONTEXT(gpu, vulkan_load(context, image, bytes, (Shader **)module));
}

static Status unload(Gpu *gpu, void *module) {
  RETURN_IN_CONTEXT(gpu, vulkan_unload(context, module));
}

static Status find_function(Gpu *gpu, void *module, const char *symbol, void **function) {
  (void)gpu, (void)symbol;
  *function = module;
  return 0;
}

static Status launch(Gpu *gpu, const KernelCall *call, void *events[2]) {
  RETURN_IN_CONTEXT(gpu, vulkan_launch(context, call, events));
}

static Status elapsed(Gpu *gpu, void *events[2], double *seconds) {
  RETURN_IN_CONTEXT(gpu, vulkan_elapsed(context, *events, seconds));
}

static Status synchronize(Gpu *gpu) { RETURN_IN_CONTEXT(gpu, vulkan_finish(context)); }

const Driver vulkan_driver = {
    .render = render_spirv,
    .most_arguments = PUSHED_ARGUMENTS + SPILLED_ARGUMENTS,
    .find = vulkan_find,
    .status_name = status_name,
    .is_out_of_memory = is_out_of_memory,
    .open = open_device,
    .close = close_device,
    .allocate = allocate,
    .free = free_memory,
    .upload = upload,
    .download = download,
    .copy = copy,
    .compiler_identity = compiler_identity,
    .compile = compile,
    .load = load,
    .unload = unload,
    .find_function = find_function,
    .launch = launch,
    .elapsed = elapsed,
    .synchronize = synchronize,
};
