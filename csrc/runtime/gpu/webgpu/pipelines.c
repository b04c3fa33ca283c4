// A shader becomes a pipeline for each size of work group that it is launched with.
#include <stdlib.h>

#include "runtime/gpu/webgpu/webgpu.h"

typedef struct Pipeline {
  unsigned threads[3];
  void *handle;
  struct Pipeline *next;
} Pipeline;

struct LoadedShader {
  void *module, *bindings, *layout;
  size_t binding_count;
  bool watches_loops;
  Pipeline *pipelines;
};

static WGPUStringView string_view(const char *text) { return (WGPUStringView){text, strlen(text)}; }

static void *new_zeroed(Context *context, size_t bytes) {
  void *memory = calloc(1, bytes);
  if (!memory) webgpu_report(context, STATUS_NO_MEMORY, "the host is out of memory");
  return memory;
}

static size_t occurrences(const char *source, size_t bytes, const char *text) {
  size_t count = 0;
  for (const char *at = source; (at = memmem(at, source + bytes - at, text, strlen(text))); at++)
    count++;
  return count;
}

static void create_layouts(Context *context, LoadedShader *shader) {
  WGPUBindGroupLayoutEntry entries[MOST_BINDINGS];
  for (uint32_t i = 0; i < shader->binding_count; i++)
    entries[i] = (WGPUBindGroupLayoutEntry){
        .binding = i,
        .visibility = WGPUShaderStage_Compute,
        .buffer.type = i ? WGPUBufferBindingType_Storage : WGPUBufferBindingType_ReadOnlyStorage};
  shader->bindings = wgpu.wgpuDeviceCreateBindGroupLayout(
      context->device,
      &(WGPUBindGroupLayoutDescriptor){.entryCount = shader->binding_count, .entries = entries});
  shader->layout = wgpu.wgpuDeviceCreatePipelineLayout(
      context->device, &(WGPUPipelineLayoutDescriptor){.bindGroupLayoutCount = 1,
                                                       .bindGroupLayouts = &shader->bindings});
}

LoadedShader *webgpu_load(Context *context, const char *source, size_t bytes) {
  size_t binding_count = 1 + occurrences(source, bytes, WGSL_BUFFER);
  if (binding_count > context->limits.maxStorageBuffersPerShaderStage)
    webgpu_report(context, STATUS_REFUSED, "it binds %zu buffers, and the adapter allows %u",
                  binding_count, context->limits.maxStorageBuffersPerShaderStage);
  LoadedShader *shader = context->status ? NULL : new_zeroed(context, sizeof *shader);
  if (!shader) return NULL;
  shader->binding_count = binding_count;
  shader->watches_loops = occurrences(source, bytes, WGSL_LOOP_FLAG);
  WGPUShaderSourceWGSL wgsl = {.chain.sType = WGPUSType_ShaderSourceWGSL, .code = {source, bytes}};
  shader->module = wgpu.wgpuDeviceCreateShaderModule(
      context->device, &(WGPUShaderModuleDescriptor){.nextInChain = &wgsl});
  create_layouts(context, shader);
  if (!context->status) return shader;
  webgpu_unload(shader);
  return NULL;
}

// The library keeps what the queue still needs.
void webgpu_unload(LoadedShader *shader) {
  for (Pipeline *pipeline; (pipeline = shader->pipelines); free(pipeline)) {
    shader->pipelines = pipeline->next;
    wgpu.wgpuComputePipelineRelease(pipeline->handle);
  }
  wgpu.wgpuPipelineLayoutRelease(shader->layout);
  wgpu.wgpuBindGroupLayoutRelease(shader->bindings);
  wgpu.wgpuShaderModuleRelease(shader->module);
  free(shader);
}

static void *find_pipeline(Context *context, LoadedShader *shader, const unsigned threads[3]) {
  Pipeline *pipeline = shader->pipelines;
  for (; pipeline; pipeline = pipeline->next)
    if (memcmp(pipeline->threads, threads, sizeof pipeline->threads) == 0) return pipeline->handle;
  WGPUConstantEntry sizes[] = {{NULL, string_view("0"), threads[0]},
                               {NULL, string_view("1"), threads[1]},
                               {NULL, string_view("2"), threads[2]}};
  void *handle = wgpu.wgpuDeviceCreateComputePipeline(
      context->device,
      &(WGPUComputePipelineDescriptor){
          .layout = shader->layout,
          .compute = {NULL, shader->module, string_view(C_KERNEL_NAME), 3, sizes}});
  if (context->status || !(pipeline = new_zeroed(context, sizeof *pipeline))) {
    wgpu.wgpuComputePipelineRelease(handle);
    return NULL;
  }
  *pipeline = (Pipeline){{threads[0], threads[1], threads[2]}, handle, shader->pipelines};
  shader->pipelines = pipeline;
  return handle;
}

static void *bind_arguments(Context *context, const KernelCall *call, size_t buffer_count) {
  const LoadedShader *shader = call->function;
  if (call->count > buffer_count)
    wgpu.wgpuQueueWriteBuffer(context->queue, context->values, sizeof(uint64_t),
                              call->arguments + buffer_count,
                              (call->count - buffer_count) * sizeof(uint64_t));
  WGPUBindGroupEntry entries[MOST_BINDINGS];
  for (uint32_t i = 0; i < shader->binding_count; i++)
    entries[i] =
        (WGPUBindGroupEntry){.binding = i,
                             .buffer = !i                  ? context->values
                                       : i <= buffer_count ? as_buffer(call->arguments[i - 1])
                                                           : context->loop_flag,
                             .size = UINT64_MAX}; // all of it
  return wgpu.wgpuDeviceCreateBindGroup(
      context->device, &(WGPUBindGroupDescriptor){.layout = shader->bindings,
                                                  .entryCount = shader->binding_count,
                                                  .entries = entries});
}

static void dispatch(Context *context, void *pipeline, void *bound, const unsigned groups[3]) {
  void *encoder = wgpu.wgpuDeviceCreateCommandEncoder(context->device, NULL);
  void *pass = wgpu.wgpuCommandEncoderBeginComputePass(encoder, NULL);
  wgpu.wgpuComputePassEncoderSetPipeline(pass, pipeline);
  wgpu.wgpuComputePassEncoderSetBindGroup(pass, 0, bound, 0, NULL);
  wgpu.wgpuComputePassEncoderDispatchWorkgroups(pass, groups[0], groups[1], groups[2]);
  wgpu.wgpuComputePassEncoderEnd(pass);
  wgpu.wgpuComputePassEncoderRelease(pass);
  webgpu_submit(context, encoder);
}

// It waits, so that the launch itself fails and nothing takes the kernel's outputs as computed.
static void check_loops(Context *context) {
  uint32_t was_stopped = 0;
  webgpu_download(context, &was_stopped, context->loop_flag, sizeof was_stopped);
  if (!was_stopped) return;
  webgpu_upload(context, context->loop_flag, &(uint32_t){0}, sizeof was_stopped);
  webgpu_report(context, STATUS_REFUSED,
                "this version of lavapipe stops a thread's loops after %d trips in all", LOOP_CAP);
}

void webgpu_launch(Context *context, const KernelCall *call) {
  LoadedShader *shader = call->function;
  size_t buffer_count = shader->binding_count - 1 - shader->watches_loops;
  if (buffer_count > call->count)
    webgpu_report(context, STATUS_REFUSED, "its source binds more buffers than it is given");
  void *pipeline = context->status ? NULL : find_pipeline(context, shader, call->threads);
  if (!pipeline) return;
  void *bound = bind_arguments(context, call, buffer_count);
  if (!context->status) dispatch(context, pipeline, bound, call->groups);
  wgpu.wgpuBindGroupRelease(bound);
  if (shader->watches_loops) check_loops(context);
}
