// Each launch is one submission. Buffers that share a binding are copied into its pool before the
// kernel runs, and those that it writes are copied back.
#include "runtime/gpu/webgpu/webgpu.h"

typedef struct {
  void *buffer; // the only member, or the pool
  size_t members;
  uint64_t bytes;
} Bound;

typedef struct {
  const KernelCall *call;
  const LoadedShader *shader;
  Bound bound[MOST_BINDINGS];
  uint64_t starts[MOST_ARGUMENTS]; // of each buffer in its binding, in words
} Arrangement;

static void *pool_of(Context *context, size_t binding, uint64_t bytes) {
  void **pool = &context->pools[binding];
  if (*pool && wgpu.wgpuBufferGetSize(*pool) >= bytes) return *pool;
  if (bytes > context->limits.maxStorageBufferBindingSize)
    webgpu_report(context, STATUS_NO_MEMORY,
                  "the adapter has %u bindings of %llu bytes, and the kernel's buffers do not fit",
                  context->limits.maxStorageBuffersPerShaderStage,
                  (unsigned long long)context->limits.maxStorageBufferBindingSize);
  if (*pool) wgpu.wgpuBufferRelease(*pool);
  return *pool = webgpu_allocate(context, bytes);
}

static bool is_pooled(const Arrangement *plan, size_t buffer) {
  return plan->bound[plan->shader->buffers[buffer].binding].members > 1;
}

// Copying one of the two back would undo what was written to the other.
static bool is_written_twice(const Arrangement *plan, size_t buffer) {
  for (size_t i = 0; plan->shader->buffers[buffer].is_written && i < plan->call->buffer_count; i++)
    if (i != buffer && plan->shader->buffers[i].is_written &&
        plan->call->arguments[i] == plan->call->arguments[buffer])
      return true;
  return false;
}

static void arrange(Context *context, Arrangement *plan) {
  const LoadedShader *shader = plan->shader;
  memset(plan->bound, 0, (1 + shader->binding_count) * sizeof *plan->bound);
  plan->bound[0].buffer = context->values;
  for (size_t i = 0; i < shader->buffer_count; i++) {
    Bound *bound = &plan->bound[shader->buffers[i].binding];
    plan->starts[i] = bound->bytes / WORD_BYTES;
    bound->buffer = as_buffer(plan->call->arguments[i]);
    bound->bytes += wgpu.wgpuBufferGetSize(bound->buffer);
    bound->members++;
  }
  for (size_t i = 1; i <= shader->binding_count; i++) {
    Bound *bound = &plan->bound[i];
    if (!bound->members) webgpu_report(context, STATUS_REFUSED, "binding %zu has no buffer", i);
    if (bound->members > 1) bound->buffer = pool_of(context, i, bound->bytes);
  }
  for (size_t i = 0; i < shader->buffer_count; i++)
    if (is_pooled(plan, i) && is_written_twice(plan, i))
      webgpu_report(context, STATUS_REFUSED, "two of its outputs are the same buffer");
  if (shader->watches_loops) plan->bound[1 + shader->binding_count].buffer = context->loop_flag;
}

static void write_values(Context *context, size_t first, const uint64_t *values, size_t count) {
  if (count)
    wgpu.wgpuQueueWriteBuffer(context->queue, context->values, first * sizeof *values, values,
                              count * sizeof *values);
}

static void *bind(Context *context, const Arrangement *plan) {
  const LoadedShader *shader = plan->shader;
  size_t buffers = shader->buffer_count, variables = plan->call->count - buffers;
  write_values(context, 1, plan->call->arguments + buffers, variables);
  if (buffers > shader->binding_count) write_values(context, 1 + variables, plan->starts, buffers);
  WGPUBindGroupEntry entries[MOST_BINDINGS];
  size_t count = 1 + shader->binding_count + shader->watches_loops;
  for (uint32_t i = 0; i < count; i++)
    entries[i] = (WGPUBindGroupEntry){
        .binding = i, .buffer = plan->bound[i].buffer, .size = UINT64_MAX}; // all of it
  return wgpu.wgpuDeviceCreateBindGroup(
      context->device, &(WGPUBindGroupDescriptor){
                           .layout = shader->bindings, .entryCount = count, .entries = entries});
}

static void copy_pooled(void *encoder, const Arrangement *plan, bool is_after) {
  for (size_t i = 0; i < plan->shader->buffer_count; i++) {
    if (!is_pooled(plan, i)) continue;
    void *own = as_buffer(plan->call->arguments[i]);
    void *pool = plan->bound[plan->shader->buffers[i].binding].buffer;
    uint64_t start = plan->starts[i] * WORD_BYTES, bytes = wgpu.wgpuBufferGetSize(own);
    if (!is_after)
      wgpu.wgpuCommandEncoderCopyBufferToBuffer(encoder, own, 0, pool, start, bytes);
    else if (plan->shader->buffers[i].is_written)
      wgpu.wgpuCommandEncoderCopyBufferToBuffer(encoder, pool, start, own, 0, bytes);
  }
}

static void dispatch(Context *context, const Arrangement *plan, void *pipeline, void *bound) {
  const unsigned *groups = plan->call->groups;
  void *encoder = wgpu.wgpuDeviceCreateCommandEncoder(context->device, NULL);
  copy_pooled(encoder, plan, false);
  void *pass = wgpu.wgpuCommandEncoderBeginComputePass(encoder, NULL);
  wgpu.wgpuComputePassEncoderSetPipeline(pass, pipeline);
  wgpu.wgpuComputePassEncoderSetBindGroup(pass, 0, bound, 0, NULL);
  wgpu.wgpuComputePassEncoderDispatchWorkgroups(pass, groups[0], groups[1], groups[2]);
  wgpu.wgpuComputePassEncoderEnd(pass);
  wgpu.wgpuComputePassEncoderRelease(pass);
  copy_pooled(encoder, plan, true);
  webgpu_submit(context, encoder);
}

// It waits, so that the launch itself fails and nothing takes the kernel's outputs as computed.
static void check_loops(Context *context) {
  uint32_t was_stopped = 0;
  webgpu_download(context, &was_stopped, context->loop_flag, sizeof was_stopped);
  if (!was_stopped) return;
  webgpu_upload(context, context->loop_flag, &(uint32_t){0}, sizeof was_stopped);
  webgpu_report(
      context, STATUS_REFUSED,
      "this version of lavapipe stops a thread's loops after %d trips "
      "in all, which a long scatter or cumprod can need: cut it into pieces, or update Mesa",
      LOOP_CAP);
}

void webgpu_launch(Context *context, const KernelCall *call) {
  LoadedShader *shader = call->function;
  if (shader->buffer_count != call->buffer_count)
    webgpu_report(context, STATUS_REFUSED, "its source takes %zu buffers, and it is given %zu",
                  shader->buffer_count, call->buffer_count);
  if (call->count > MOST_ARGUMENTS)
    webgpu_report(context, STATUS_REFUSED, "it has more than %d arguments", MOST_ARGUMENTS);
  void *pipeline = context->status ? NULL : webgpu_pipeline(context, shader, call->threads);
  if (!pipeline) return;
  Arrangement plan; // too large to clear for each launch
  plan.call = call;
  plan.shader = shader;
  arrange(context, &plan);
  if (context->status) return;
  void *bound = bind(context, &plan);
  if (!context->status) dispatch(context, &plan, pipeline, bound);
  wgpu.wgpuBindGroupRelease(bound);
  if (shader->watches_loops) check_loops(context);
}
