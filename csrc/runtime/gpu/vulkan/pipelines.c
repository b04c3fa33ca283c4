// A module becomes a pipeline for each size of work group that it is launched with.
#include <stdlib.h>

#include "runtime/gpu/vulkan/vulkan.h"

typedef struct Pipeline {
  uint32_t constants[SPEC_COUNT];
  void *handle;
  struct Pipeline *next;
} Pipeline;

struct Shader {
  void *module;
  bool watches_loops, shuffles;
  Pipeline *pipelines;
};

Status vulkan_load(Context *context, const char *code, size_t bytes, Shader **loaded) {
  Shader *shader = calloc(1, sizeof *shader);
  if (!shader) return VK_ERROR_OUT_OF_HOST_MEMORY;
  shader->watches_loops = memmem(code, bytes, SPIRV_WATCHES_LOOPS, sizeof SPIRV_WATCHES_LOOPS);
  shader->shuffles = memmem(code, bytes, SPIRV_SHUFFLES, sizeof SPIRV_SHUFFLES);
  Status status = vk.vkCreateShaderModule(
      context->device,
      &(VkShaderModuleCreateInfo){VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, .codeSize = bytes,
                                  .pCode = (const uint32_t *)code},
      NULL, &shader->module);
  if (status) free(shader);
  *loaded = status ? NULL : shader;
  return status;
}

Status vulkan_unload(Context *context, Shader *shader) {
  Status status = vulkan_finish(context);
  for (Pipeline *pipeline; (pipeline = shader->pipelines); free(pipeline)) {
    shader->pipelines = pipeline->next;
    vk.vkDestroyPipeline(context->device, pipeline->handle, NULL);
  }
  vk.vkDestroyShaderModule(context->device, shader->module, NULL);
  free(shader);
  return status;
}

static Status create_pipeline(const Context *context, const Shader *shader, Pipeline *pipeline) {
  VkSpecializationMapEntry entries[SPEC_COUNT];
  for (uint32_t i = 0; i < SPEC_COUNT; i++)
    entries[i] = (VkSpecializationMapEntry){i, i * sizeof(uint32_t), sizeof(uint32_t)};
  VkSpecializationInfo constants = {SPEC_COUNT, entries, sizeof pipeline->constants,
                                    pipeline->constants};
  VkComputePipelineCreateInfo request = {
      VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .flags = shader->shuffles
                             ? VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT
                             : 0,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT, .module = shader->module,
                .pName = C_KERNEL_NAME, .pSpecializationInfo = &constants},
      .layout = context->pipeline_layout};
  return vk.vkCreateComputePipelines(context->device, NULL, 1, &request, NULL, &pipeline->handle);
}

static Status find_pipeline(const Context *context, const KernelCall *call, void **handle) {
  Shader *shader = call->function;
  Pipeline *pipeline = shader->pipelines;
  const unsigned row[3] = {call->threads[0] * call->threads[1] * call->threads[2], 1, 1},
                 *threads = shader->shuffles ? row : call->threads;
  while (pipeline && memcmp(pipeline->constants, threads, sizeof row) != 0)
    pipeline = pipeline->next;
  if (!pipeline) {
    if (!(pipeline = malloc(sizeof *pipeline))) return VK_ERROR_OUT_OF_HOST_MEMORY;
    *pipeline = (Pipeline){{threads[0], threads[1],
                            threads[2], [SPEC_FUSES_FLOAT] = context->fuses[0], context->fuses[1]},
                           .next = shader->pipelines};
    Status status = create_pipeline(context, shader, pipeline);
    if (status) {
      free(pipeline);
      return status;
    }
    shader->pipelines = pipeline;
  }
  *handle = pipeline->handle;
  return 0;
}

static Status dispatch(Context *context, const KernelCall *call, void *timer) {
  void *pipeline, *commands;
  size_t pushed = MIN(call->count, PUSHED_ARGUMENTS);
  Status status = find_pipeline(context, call, &pipeline);
  if (!status && call->count > pushed)
    status = vulkan_upload(context, context->control, sizeof(Control), call->arguments + pushed,
                           (call->count - pushed) * sizeof(uint64_t));
  if (status || (status = vulkan_record(context, &commands))) return status;
  uint64_t slots[1 + PUSHED_ARGUMENTS] = {context->control};
  memcpy(slots + 1, call->arguments, pushed * sizeof(uint64_t));
  vk.vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
  vk.vkCmdPushConstants(commands, context->pipeline_layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                        sizeof slots, slots);
  if (timer) vk.vkCmdResetQueryPool(commands, timer, 0, 2);
  if (timer) vk.vkCmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, timer, 0);
  vk.vkCmdDispatch(commands, call->groups[0], call->groups[1], call->groups[2]);
  if (timer) vk.vkCmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, timer, 1);
  return vulkan_commit(context, call->work);
}

// It waits, so that the launch itself fails and nothing takes the kernel's outputs as computed.
static Status check_loops(Context *context) {
  Control control;
  Status status = vulkan_download(context, &control, context->control, sizeof control);
  if (status || !control.was_stopped) return status;
  status = vulkan_reset_control(context);
  return status ? status : STATUS_LOOPS_STOPPED;
}

Status vulkan_launch(Context *context, const KernelCall *call, void **timer) {
  if (call->count > PUSHED_ARGUMENTS + SPILLED_ARGUMENTS) return VK_ERROR_TOO_MANY_OBJECTS;
  void *pool = NULL;
  Status status = 0;
  if (timer && context->adapter->timestamp_bits)
    status = vk.vkCreateQueryPool(context->device,
                                  &(VkQueryPoolCreateInfo){VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                                           .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                                           .queryCount = 2},
                                  NULL, &pool);
  if (status) return status;
  status = dispatch(context, call, pool);
  if (!status && ((Shader *)call->function)->watches_loops) status = check_loops(context);
  if (status) vk.vkDestroyQueryPool(context->device, pool, NULL);
  if (!status && timer) *timer = pool;
  return status;
}

// With no timer, `seconds` is left for the host's clock.
Status vulkan_elapsed(Context *context, void *timer, double *seconds) {
  Status status = vulkan_finish(context);
  if (!timer) return status;
  uint64_t ticks[2] = {0}, valid = UINT64_MAX >> (64 - context->adapter->timestamp_bits);
  if (!status)
    status =
        vk.vkGetQueryPoolResults(context->device, timer, 0, 2, sizeof ticks, ticks, sizeof *ticks,
                                 VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT);
  vk.vkDestroyQueryPool(context->device, timer, NULL);
  *seconds = (double)((ticks[1] - ticks[0]) & valid) * context->adapter->tick_seconds;
  return status;
}

// Vulkan lets a multiply-add round once or twice, but all with NoContraction must do the same.
// (1 + e)(1 - e) - 1 is 0 if the product is rounded.
Status vulkan_probe_fusion(Context *context, Text code) {
  struct {
    float singles[4];
    double doubles[3];
  } values = {{1 + 0x1p-20f, 1 - 0x1p-20f, -1}, {1 + 0x1p-40, 1 - 0x1p-40, -1}};
  uint64_t address;
  Shader *shader = NULL;
  Status status = vulkan_allocate(context, sizeof values, &address);
  if (status) return status;
  uint64_t arguments[] = {address, address + sizeof values.singles};
  status = vulkan_upload(context, address, 0, &values, sizeof values);
  if (!status) status = vulkan_load(context, code.chars, code.length, &shader);
  if (!status)
    status =
        dispatch(context, &(KernelCall){shader, {1, 1, 1}, {1, 1, 1}, 2, 2, arguments, 0}, NULL);
  if (!status) status = vulkan_download(context, &values, address, sizeof values);
  context->fuses[0] = values.singles[0] == -0x1p-40f;
  context->fuses[1] = values.doubles[0] == -0x1p-80;
  if (shader) vulkan_unload(context, shader);
  vulkan_free(context, address);
  return status;
}
