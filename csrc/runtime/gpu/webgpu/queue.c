// The device, its errors and its buffers. The host reads those through one staging buffer.
#include <stdarg.h>
#include <stdio.h>

#include "runtime/gpu/webgpu/webgpu.h"

enum { STAGING_BYTES = 16 << 20 };

static size_t in_whole_words(size_t bytes) { return ceil_div(bytes, WORD_BYTES) * WORD_BYTES; }

void webgpu_report(Context *context, Status status, const char *format, ...) {
  if (context->status) return;
  context->status = status;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(context->message, sizeof context->message, format, arguments);
  va_end(arguments);
}

static void report_text(Context *context, Status status, WGPUStringView text) {
  webgpu_report(context, status, "%.*s", (int)MIN(text.length, sizeof context->message),
                text.data ? text.data : "");
}

Context *webgpu_enter(Gpu *gpu) {
  Context *context = gpu->context;
  lock_take(&context->lock);
  context->status = 0;
  if (context->is_lost) webgpu_report(context, STATUS_REFUSED, "the device was lost");
  return context;
}

Status webgpu_leave(Context *context) {
  Status status = context->status;
  lock_give(&context->lock);
  return status;
}

static void on_error(const void *device, uint32_t type, WGPUStringView text, void *context,
                     void *unused) {
  (void)device, (void)unused;
  report_text(context, type == WGPUErrorType_OutOfMemory ? STATUS_NO_MEMORY : STATUS_REFUSED, text);
}

static void on_loss(const void *device, uint32_t reason, WGPUStringView text, void *context,
                    void *unused) {
  (void)device, (void)reason, (void)unused;
  ((Context *)context)->is_lost = true;
  report_text(context, STATUS_REFUSED, text);
}

static void on_device(uint32_t status, void *device, WGPUStringView text, void *context,
                      void *unused) {
  (void)status, (void)unused;
  ((Context *)context)->device = device;
  if (!device) report_text(context, STATUS_REFUSED, text);
}

static void *new_buffer(Context *context, uint64_t usage, size_t bytes) {
  if (context->status) return NULL;
  void *buffer = wgpu.wgpuDeviceCreateBuffer(
      context->device,
      &(WGPUBufferDescriptor){.usage = usage | WGPUBufferUsage_CopyDst, .size = bytes});
  if (context->status) wgpu.wgpuBufferRelease(buffer);
  return context->status ? NULL : buffer;
}

void *webgpu_allocate(Context *context, size_t bytes) {
  uint64_t most = context->limits.maxStorageBufferBindingSize;
  if (bytes > most)
    webgpu_report(context, STATUS_NO_MEMORY, "one buffer can have at most %llu bytes",
                  (unsigned long long)most);
  return new_buffer(context, WGPUBufferUsage_Storage | WGPUBufferUsage_CopySrc, bytes);
}

// wgpu-native answers the request before it returns.
void webgpu_open(Context *context) {
  WGPUDeviceDescriptor request = {
      .requiredFeatureCount = context->feature_count,
      .requiredFeatures = context->features,
      .requiredLimits = &context->limits,
      .deviceLostCallbackInfo = {NULL, WGPUCallbackMode_AllowSpontaneous, on_loss, context, NULL},
      .uncapturedErrorCallbackInfo = {NULL, on_error, context, NULL}};
  wgpu.wgpuAdapterRequestDevice(context->adapter, &request,
                                (WGPURequestDeviceCallbackInfo){NULL,
                                                                WGPUCallbackMode_AllowSpontaneous,
                                                                on_device, context, NULL});
  if (!context->device) {
    webgpu_report(context, STATUS_REFUSED, "the adapter gave no device");
    return;
  }
  context->queue = wgpu.wgpuDeviceGetQueue(context->device);
  context->values = webgpu_allocate(context, (1 + MOST_ARGUMENTS) * sizeof(uint64_t));
  context->loop_flag = webgpu_allocate(context, WORD_BYTES);
  context->staging = new_buffer(context, WGPUBufferUsage_MapRead, STAGING_BYTES);
  if (context->status) webgpu_close(context);
}

void webgpu_close(Context *context) {
  void *buffers[] = {context->values, context->loop_flag, context->staging};
  for (size_t i = 0; i < COUNT_OF(buffers); i++)
    if (buffers[i]) wgpu.wgpuBufferRelease(buffers[i]);
  for (size_t i = 0; i < COUNT_OF(context->pools); i++)
    if (context->pools[i]) wgpu.wgpuBufferRelease(context->pools[i]);
  memset(context->pools, 0, sizeof context->pools);
  wgpu.wgpuQueueRelease(context->queue);
  wgpu.wgpuDeviceRelease(context->device);
  context->device = NULL;
  context->is_lost = false;
}

void webgpu_submit(Context *context, void *encoder) {
  void *commands = wgpu.wgpuCommandEncoderFinish(encoder, NULL);
  if (!context->status) wgpu.wgpuQueueSubmit(context->queue, 1, &commands);
  wgpu.wgpuCommandBufferRelease(commands);
  wgpu.wgpuCommandEncoderRelease(encoder);
}

void webgpu_finish(Context *context) {
  if (!context->status) wgpu.wgpuDevicePoll(context->device, true, NULL);
}

void webgpu_upload(Context *context, void *buffer, const void *source, size_t bytes) {
  if (context->status) return;
  size_t whole = bytes - bytes % WORD_BYTES;
  char last[WORD_BYTES] = {0};
  memcpy(last, (const char *)source + whole, bytes - whole);
  if (whole) wgpu.wgpuQueueWriteBuffer(context->queue, buffer, 0, source, whole);
  if (whole < bytes) wgpu.wgpuQueueWriteBuffer(context->queue, buffer, whole, last, WORD_BYTES);
  // Or the library would keep its copy until the next launch.
  webgpu_submit(context, wgpu.wgpuDeviceCreateCommandEncoder(context->device, NULL));
}

void webgpu_copy(Context *context, void *destination, void *source, size_t offset, size_t bytes) {
  void *encoder = wgpu.wgpuDeviceCreateCommandEncoder(context->device, NULL);
  wgpu.wgpuCommandEncoderCopyBufferToBuffer(encoder, source, offset, destination, 0,
                                            in_whole_words(bytes));
  webgpu_submit(context, encoder);
}

static void on_mapped(uint32_t status, WGPUStringView text, void *context, void *is_answered) {
  *(bool *)is_answered = true;
  if (status != WGPUMapAsyncStatus_Success) report_text(context, STATUS_REFUSED, text);
}

static void read_staged(Context *context, void *destination, size_t bytes) {
  bool is_answered = false;
  size_t mapped = in_whole_words(bytes);
  wgpu.wgpuBufferMapAsync(context->staging, WGPUMapMode_Read, 0, mapped,
                          (WGPUBufferMapCallbackInfo){NULL, WGPUCallbackMode_AllowSpontaneous,
                                                      on_mapped, context, &is_answered});
  while (!is_answered) wgpu.wgpuDevicePoll(context->device, true, NULL);
  if (context->status) return;
  memcpy(destination, wgpu.wgpuBufferGetConstMappedRange(context->staging, 0, mapped), bytes);
  wgpu.wgpuBufferUnmap(context->staging);
}

void webgpu_download(Context *context, void *destination, void *buffer, size_t bytes) {
  for (size_t done = 0, step; !context->status && done < bytes; done += step) {
    step = MIN(bytes - done, STAGING_BYTES);
    webgpu_copy(context, context->staging, buffer, done, step);
    if (!context->status) read_staged(context, (char *)destination + done, step);
  }
}
