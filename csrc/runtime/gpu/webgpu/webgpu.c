// The Driver for WebGPU. It has no binary form of a shader, so an image is source that has
// compiled.
#include "runtime/gpu/webgpu/webgpu.h"

#define RETURN_STATUS_OF(gpu, statement)                                                           \
  do {                                                                                             \
    Context *context = webgpu_enter(gpu);                                                          \
    statement;                                                                                     \
    return webgpu_leave(context);                                                                  \
  } while (0)

static bool is_out_of_memory(Status status) { return status == STATUS_NO_MEMORY; }

static const char *status_name(Gpu *gpu, Status status) {
  (void)status;
  Context *context = gpu->context;
  char *message = scratch(sizeof context->message);
  lock_take(&context->lock);
  memcpy(message, context->message, sizeof context->message);
  lock_give(&context->lock);
  return message;
}

static Status open_device(Gpu *gpu) { RETURN_STATUS_OF(gpu, webgpu_open(context)); }

static void close_device(Gpu *gpu) { webgpu_close(gpu->context); }

static Status allocate(Gpu *gpu, size_t bytes, uint64_t *handle) {
  RETURN_STATUS_OF(gpu, *handle = (uintptr_t)webgpu_allocate(context, bytes));
}

static Status free_memory(Gpu *gpu, uint64_t handle) {
  RETURN_STATUS_OF(gpu, wgpu.wgpuBufferRelease(as_buffer(handle)));
}

static Status upload(Gpu *gpu, uint64_t handle, const void *source, size_t bytes) {
  RETURN_STATUS_OF(gpu, webgpu_upload(context, as_buffer(handle), source, bytes));
}

static Status download(Gpu *gpu, void *destination, uint64_t handle, size_t bytes) {
  RETURN_STATUS_OF(gpu, webgpu_download(context, destination, as_buffer(handle), bytes));
}

static Status copy(Gpu *gpu, uint64_t destination, uint64_t source, size_t bytes) {
  RETURN_STATUS_OF(gpu, webgpu_copy(context, as_buffer(destination), as_buffer(source), 0, bytes));
}

static const char *compiler_identity(Gpu *gpu) {
  gpu_open(gpu);
  return format_string("WGSL for %s", gpu->description);
}

static Status load(Gpu *gpu, const char *image, size_t bytes, void **module) {
  RETURN_STATUS_OF(gpu, *module = webgpu_load(context, image, bytes));
}

static Text compile(Gpu *gpu, const char *source, void **module) {
  Text image = {0};
  text_put(&image, source);
  gpu_open(gpu);
  Status status = load(gpu, image.chars, image.length, module);
  if (status)
    fail(is_out_of_memory(status) ? ERROR_MEMORY : ERROR_COMPILE,
         "%s could not compile a kernel:\n%s", gpu->name, status_name(gpu, status));
  return image;
}

static Status unload(Gpu *gpu, void *module) { RETURN_STATUS_OF(gpu, webgpu_unload(module)); }

static Status find_function(Gpu *gpu, void *module, const char *symbol, void **function) {
  (void)gpu, (void)symbol;
  *function = module;
  return 0;
}

static Status launch(Gpu *gpu, const KernelCall *call, void *events[2]) {
  (void)events;
  RETURN_STATUS_OF(gpu, webgpu_launch(context, call));
}

static Status synchronize(Gpu *gpu) { RETURN_STATUS_OF(gpu, webgpu_finish(context)); }

// `seconds` is left for the host's clock.
static Status elapsed(Gpu *gpu, void *events[2], double *seconds) {
  (void)events, (void)seconds;
  return synchronize(gpu);
}

const Driver webgpu_driver = {
    .render = render_wgsl,
    .most_arguments = MOST_ARGUMENTS,
    .find = webgpu_find,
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
