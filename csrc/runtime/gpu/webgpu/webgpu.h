// What the files of the WebGPU driver share. A buffer's handle is its WGPUBuffer.
//
// The library reports an error by a callback, during the call that caused it, and ends the process
// if work with an error is submitted. So one thread at a time calls it, and looks before it
// submits.
#pragma once

#include "base/platform/thread.h"
#include "render/wgsl/wgsl.h"
#include "runtime/gpu/gpu.h"
#include "runtime/gpu/webgpu/structures.h"

typedef struct {
#define CONSTANT(name, value)
#define FUNCTION(result, name, ...) result (*name)(__VA_ARGS__);
#include "runtime/gpu/webgpu/webgpu.def"
#undef CONSTANT
#undef FUNCTION
} WebgpuFunctions;
extern WebgpuFunctions wgpu;

#define CONSTANT(name, value) enum { name = value };
#define FUNCTION(result, name, ...)
#include "runtime/gpu/webgpu/webgpu.def"
#undef CONSTANT
#undef FUNCTION

enum { STATUS_REFUSED = 1, STATUS_NO_MEMORY };
enum { MOST_BINDINGS = 128, MOST_ARGUMENTS = 1024 };
enum { WORD_BYTES = 4 };

// It is the Gpu's `context`, from when the adapter is found until the process ends.
typedef struct {
  void *adapter;
  WGPULimits limits;
  uint32_t features[2];
  size_t feature_count;

  Lock lock;
  void *device, *queue, *values, *loop_flag, *staging; // while it is open
  void *pools[MOST_BINDINGS]; // for the buffers that share each binding, or NULL
  Status status;              // of the calls since the lock was taken
  bool is_lost;
  char message[2048]; // of the latest error
} Context;

static inline void *as_buffer(uint64_t handle) {
  void *buffer;
  memcpy(&buffer, &handle, sizeof buffer);
  return buffer;
}

// adapter.c
const char *webgpu_find(Gpu *gpu);

// queue.c. All but the first are called between webgpu_enter() and webgpu_leave(), and leave any
// error in the context. Commands run one after another.
Context *webgpu_enter(Gpu *gpu);
Status webgpu_leave(Context *context);
// Only the first error counts.
void webgpu_report(Context *context, Status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void webgpu_open(Context *context);
void webgpu_close(Context *context);
void *webgpu_allocate(Context *context, size_t bytes); // NULL after an error
void webgpu_submit(Context *context, void *encoder);   // and releases it
void webgpu_finish(Context *context);
// These may also write up to the end of the device's last word.
void webgpu_upload(Context *context, void *buffer, const void *source, size_t bytes);
void webgpu_copy(Context *context, void *destination, void *source, size_t offset, size_t bytes);
void webgpu_download(Context *context, void *destination, void *buffer, size_t bytes);

// pipelines.c
typedef struct {
  char *source;
  void *bindings, *layout;
  size_t binding_count; // for the kernel's buffers
  bool watches_loops;
  struct Pipeline *pipelines;
  size_t buffer_count;
  struct {
    uint8_t binding;
    bool is_written; // known only if some bindings are shared
  } buffers[];
} LoadedShader;

LoadedShader *webgpu_load(Context *context, const char *source,
                          size_t bytes); // NULL after an error
void webgpu_unload(LoadedShader *shader);
void *webgpu_pipeline(Context *context, LoadedShader *shader,
                      const unsigned threads[3]); // likewise

// launch.c
void webgpu_launch(Context *context, const KernelCall *call);
