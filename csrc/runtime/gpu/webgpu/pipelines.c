// A shader becomes a pipeline for each size of work group that it is launched with.
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/gpu/webgpu/webgpu.h"

typedef struct Pipeline {
  unsigned threads[3];
  void *handle;
  struct Pipeline *next;
} Pipeline;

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
  size_t count = 1 + shader->binding_count + shader->watches_loops;
  for (uint32_t i = 0; i < count; i++)
    entries[i] = (WGPUBindGroupLayoutEntry){
        .binding = i,
        .visibility = WGPUShaderStage_Compute,
        .buffer.type = i ? WGPUBufferBindingType_Storage : WGPUBufferBindingType_ReadOnlyStorage};
  shader->bindings = wgpu.wgpuDeviceCreateBindGroupLayout(
      context->device, &(WGPUBindGroupLayoutDescriptor){.entryCount = count, .entries = entries});
  shader->layout = wgpu.wgpuDeviceCreatePipelineLayout(
      context->device, &(WGPUPipelineLayoutDescriptor){.bindGroupLayoutCount = 1,
                                                       .bindGroupLayouts = &shader->bindings});
}

// `line` is what follows WGSL_SHARING, and ends in a newline; or NULL.
static void read_sharing(Context *context, LoadedShader *shader, const char *line) {
  for (size_t i = 0; i < shader->buffer_count && !context->status; i++) {
    char *end = NULL;
    bool has_number = line && line[0] == ' ' && isdigit((unsigned char)line[1]);
    size_t binding = has_number ? strtoul(line, &end, 10) : line ? 0 : i + 1;
    if (binding < 1 || binding > shader->binding_count || (end && *end != 'r' && *end != 'w'))
      webgpu_report(context, STATUS_REFUSED, "it gives buffer %zu no binding", i);
    shader->buffers[i].binding = (uint8_t)binding;
    shader->buffers[i].is_written = end && *end == 'w';
    line = end ? end + 1 : NULL;
  }
}

static LoadedShader *new_shader(Context *context, const char *source, size_t bytes) {
  size_t bindings = occurrences(source, bytes, WGSL_BUFFER);
  if (1 + bindings > context->limits.maxStorageBuffersPerShaderStage)
    webgpu_report(context, STATUS_REFUSED, "it binds %zu buffers, and the adapter allows %u",
                  1 + bindings, context->limits.maxStorageBuffersPerShaderStage);
  bool watches_loops = occurrences(source, bytes, WGSL_LOOP_FLAG);
  const char *found = memmem(source, bytes, WGSL_SHARING, strlen(WGSL_SHARING));
  const char *end = found ? memchr(found, '\n', source + bytes - found) : NULL;
  const char *line = end ? found + strlen(WGSL_SHARING) : NULL;
  size_t count = line ? occurrences(line, end - line, " ") : bindings - watches_loops;
  LoadedShader *shader = new_zeroed(context, sizeof *shader + count * sizeof *shader->buffers);
  if (!shader) return NULL;
  shader->binding_count = bindings - watches_loops;
  shader->watches_loops = watches_loops;
  shader->buffer_count = count;
  read_sharing(context, shader, line);
  if (!context->status) return shader;
  free(shader);
  return NULL;
}

static void *new_module(Context *context, const char *source) {
  WGPUShaderSourceWGSL wgsl = {.chain.sType = WGPUSType_ShaderSourceWGSL,
                               .code = string_view(source)};
  return wgpu.wgpuDeviceCreateShaderModule(context->device,
                                           &(WGPUShaderModuleDescriptor){.nextInChain = &wgsl});
}

LoadedShader *webgpu_load(Context *context, const char *source, size_t bytes) {
  LoadedShader *shader = new_shader(context, source, bytes);
  if (!shader) return NULL;
  create_layouts(context, shader);
  if ((shader->source = new_zeroed(context, bytes + 1))) // the module is made to find its errors
    wgpu.wgpuShaderModuleRelease(new_module(context, memcpy(shader->source, source, bytes)));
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
  free(shader->source);
  free(shader);
}

static void *sized_module(Context *context, const char *source, const unsigned threads[3]) {
  const char *line = strstr(source, WGSL_GROUP_SIZE);
  size_t bytes = strlen(source) + sizeof WGSL_GROUP_SIZE;
  char *sized = line ? new_zeroed(context, bytes) : NULL;
  if (sized)
    snprintf(sized, bytes, "%.*sconst size_x = %u; const size_y = %u; const size_z = %u;%s",
             (int)(line - source), source, threads[0], threads[1], threads[2],
             line + strlen(WGSL_GROUP_SIZE));
  void *module = new_module(context, sized ? sized : source);
  free(sized);
  return module;
}

void *webgpu_pipeline(Context *context, LoadedShader *shader, const unsigned threads[3]) {
  Pipeline *pipeline = shader->pipelines;
  for (; pipeline; pipeline = pipeline->next)
    if (memcmp(pipeline->threads, threads, sizeof pipeline->threads) == 0) return pipeline->handle;
  void *module = sized_module(context, shader->source, threads);
  void *handle =
      context->status
          ? NULL
          : wgpu.wgpuDeviceCreateComputePipeline(
                context->device,
                &(WGPUComputePipelineDescriptor){
                    .layout = shader->layout,
                    .compute = {.module = module, .entryPoint = string_view(C_KERNEL_NAME)}});
  wgpu.wgpuShaderModuleRelease(module);
  if (context->status || !(pipeline = new_zeroed(context, sizeof *pipeline))) {
    if (handle) wgpu.wgpuComputePipelineRelease(handle);
    return NULL;
  }
  *pipeline = (Pipeline){{threads[0], threads[1], threads[2]}, handle, shader->pipelines};
  shader->pipelines = pipeline;
  return handle;
}
