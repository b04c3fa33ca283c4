// Apple's GPUs, through the Objective-C runtime. Buffers are shared with the host, each launch is
// a command buffer of its own, and an image is the source, since Metal keeps what it compiles.
#include <stdio.h>
#include <stdlib.h>

#include "base/platform/thread.h"
#include "runtime/gpu/gpu.h"
#include "runtime/gpu/library.h"

typedef void *Id;
typedef unsigned long Count; // NSUInteger
typedef struct {
  Count width, height, depth;
} MetalSize;

enum { FAMILY_APPLE_7 = 1007, FAMILY_METAL_3 = 5001, STORAGE_SHARED = 0, USAGE_READ_WRITE = 3 };
// A kernel with more arguments than slots takes them as one struct, which setBytes: limits.
enum { SLOTS = 31, MOST_ARGUMENTS = 4096 / sizeof(uint64_t), MOST_PENDING = 32 };
enum { REFUSED = 1, NO_MEMORY };

static struct {
  void (*send)(void);
  Id (*class_named)(const char *name);
  void *(*selector)(const char *name);
  void *(*push_pool)(void);
  void (*pop_pool)(void *pool);
  Id (*copy_devices)(void);
} objc;

// objc_msgSend must be called as the method's own type: on AArch64, variadic arguments go
// elsewhere.
#define UNPACKED(...) __VA_ARGS__
#define GET(Result, object, name) ((Result(*)(Id, void *))objc.send)(object, objc.selector(name))
#define SEND(Result, object, name, types, ...)                                                     \
  ((Result(*)(Id, void *, UNPACKED types))objc.send)(object, objc.selector(name), __VA_ARGS__)

// The command buffers that are not yet known to have succeeded, in a ring.
typedef struct {
  Lock lock;
  Id pending[MOST_PENDING];
  size_t committed, retired;
} Progress;

static _Thread_local char complaint[4000]; // about this thread's latest failure

static void drop(Id object) { GET(void, object, "release"); }

// These two need a pool.
static const char *chars_of(Id string) {
  return string ? GET(const char *, string, "UTF8String") : "";
}

static Id string_of(const char *chars) {
  return SEND(Id, objc.class_named("NSString"), "stringWithUTF8String:", (const char *), chars);
}

static Status refusal(const char *reason) {
  snprintf(complaint, sizeof complaint, "%s", reason);
  return REFUSED;
}

static Status refusal_for(Id error) {
  return refusal(error ? chars_of(GET(Id, error, "localizedDescription")) : "no reason given");
}

static const char *status_name(Gpu *gpu, Status status) {
  (void)gpu;
  return format_string("%s", status == NO_MEMORY ? "out of memory" : complaint);
}

static bool is_out_of_memory(Status status) { return status == NO_MEMORY; }

static void describe(Gpu *gpu, Id device) {
  Id process = GET(Id, objc.class_named("NSProcessInfo"), "processInfo");
  snprintf(gpu->description, sizeof gpu->description, "%s, macOS %s",
           chars_of(GET(Id, device, "name")),
           chars_of(GET(Id, process, "operatingSystemVersionString")));
  gpu->memory_bytes = GET(uint64_t, device, "recommendedMaxWorkingSetSize");
  gpu->renderer.target.shared_max = (int64_t)GET(Count, device, "maxThreadgroupMemoryLength");
  // The width of the SIMD-groups of AMD's and Intel's GPUs can vary from kernel to kernel.
  if (!SEND(signed char, device, "supportsFamily:", (long), FAMILY_APPLE_7))
    gpu->renderer.target.subgroup_threads = 0;
}

static const char *find(Gpu *gpu) {
  // The runtime's symbols are found through the framework, which depends on it.
  static const Library library = {
      .title = "Apple's Metal framework",
      .files = {"/System/Library/Frameworks/Metal.framework/Metal", "Metal"}};
  static const Symbol symbols[] = {{"objc_msgSend", &objc.send},
                                   {"objc_getClass", &objc.class_named},
                                   {"sel_registerName", &objc.selector},
                                   {"objc_autoreleasePoolPush", &objc.push_pool},
                                   {"objc_autoreleasePoolPop", &objc.pop_pool},
                                   {"MTLCopyAllDevices", &objc.copy_devices}};
  Target *target = &gpu->renderer.target; // an absent device has the limits of the M series
  target->shared_max = 32 << 10;
  target->local_max[2] = target->group_threads;
  target->subgroup_threads = target->subgroup_multiple = gpu_processor.warp;
  target->has_atomics = true;
  gpu->renderer.scalars &= ~(1u << DT_FLOAT64);
  const char *absence = library_load(&library, symbols, COUNT_OF(symbols));
  if (absence) return absence;
  void *pool = objc.push_pool();
  Id devices = objc.copy_devices();
  Count count = GET(Count, devices, "count"), index = (Count)gpu->index;
  if (index < count) {
    Id device = SEND(Id, devices, "objectAtIndex:", (Count), index);
    describe(gpu, device);
    if (SEND(signed char, device, "supportsFamily:", (long), FAMILY_METAL_3))
      gpu->device.handle = GET(Id, device, "retain");
  }
  drop(devices);
  objc.pop_pool(pool);
  if (index >= count) return format_string("Metal has %lu devices", count);
  return gpu->device.handle ? NULL : format_string("%s lacks Metal 3", gpu->description);
}

static Status open_device(Gpu *gpu) {
  Progress *progress = malloc(sizeof *progress);
  if (!progress) return NO_MEMORY;
  *progress = (Progress){.lock = LOCK_FREE};
  void *pool = objc.push_pool();
  gpu->queue = GET(Id, gpu->device.handle, "newCommandQueue");
  objc.pop_pool(pool);
  if (!gpu->queue) {
    free(progress);
    return refusal("it gave no command queue");
  }
  gpu->context = progress;
  return 0;
}

static void close_device(Gpu *gpu) {
  drop(gpu->queue);
  free(gpu->context);
}

// Waits until at most `left` are pending. Needs the lock and a pool.
static Status retire(Progress *progress, size_t left) {
  Status status = 0;
  while (progress->committed - progress->retired > left) {
    Id commands = progress->pending[progress->retired++ % MOST_PENDING];
    GET(void, commands, "waitUntilCompleted");
    Id error = GET(Id, commands, "error");
    if (error && !status) status = refusal_for(error);
    drop(commands);
  }
  return status;
}

static Status synchronize(Gpu *gpu) {
  Progress *progress = gpu->context;
  void *pool = objc.push_pool();
  lock_take(&progress->lock);
  Status status = retire(progress, 0);
  lock_give(&progress->lock);
  objc.pop_pool(pool);
  return status;
}

static Id buffer_from(uint64_t handle) {
  Id buffer;
  memcpy(&buffer, &handle, sizeof buffer);
  return buffer;
}

static Status allocate(Gpu *gpu, size_t bytes, uint64_t *handle) {
  if (bytes > GET(Count, gpu->device.handle, "maxBufferLength")) return NO_MEMORY;
  void *pool = objc.push_pool();
  *handle = (uintptr_t)SEND(Id, gpu->device.handle, "newBufferWithLength:options:", (Count, Count),
                            bytes, STORAGE_SHARED);
  objc.pop_pool(pool);
  return *handle ? 0 : NO_MEMORY;
}

// A command buffer retains the buffers and pipelines that it uses.
static Status free_memory(Gpu *gpu, uint64_t handle) {
  (void)gpu;
  drop(buffer_from(handle));
  return 0;
}

static Status upload(Gpu *gpu, uint64_t handle, const void *source, size_t bytes) {
  Status status = synchronize(gpu);
  if (!status) memcpy(GET(void *, buffer_from(handle), "contents"), source, bytes);
  return status;
}

static Status download(Gpu *gpu, void *destination, uint64_t handle, size_t bytes) {
  Status status = synchronize(gpu);
  if (!status) memcpy(destination, GET(void *, buffer_from(handle), "contents"), bytes);
  return status;
}

// On the host, since a blit on macOS takes only multiples of four bytes.
static Status copy(Gpu *gpu, uint64_t destination, uint64_t source, size_t bytes) {
  return upload(gpu, destination, GET(void *, buffer_from(source), "contents"), bytes);
}

static const char *compiler_identity(Gpu *gpu) {
  gpu_open(gpu);
  return gpu->description;
}

static Status load(Gpu *gpu, const char *image, size_t bytes, void **module) {
  (void)bytes; // a null follows
  void *pool = objc.push_pool();
  Id options = GET(Id, objc.class_named("MTLCompileOptions"), "new"), error = NULL;
  SEND(void, options, "setFastMathEnabled:", (bool), false);
  Id source = string_of(image);
  *module =
      source ? SEND(Id, gpu->device.handle, "newLibraryWithSource:options:error:", (Id, Id, Id *),
                    source, options, &error)
             : NULL;
  Status status = *module ? 0 : source ? refusal_for(error) : refusal("the source is not UTF-8");
  drop(options);
  objc.pop_pool(pool);
  return status;
}

static Text compile(Gpu *gpu, const char *source, void **module) {
  gpu_open(gpu);
  Text image = {0};
  text_put(&image, source);
  void *token = gpu_unlock(gpu);
  Status status = load(gpu, source, image.length, module);
  gpu_relock(gpu, token);
  if (status) fail(ERROR_COMPILE, "%s could not compile the kernel:\n%s", gpu->name, complaint);
  return image;
}

static Status unload(Gpu *gpu, void *module) {
  (void)gpu;
  drop(module);
  return 0;
}

static Status find_function(Gpu *gpu, void *module, const char *symbol, void **pipeline) {
  void *pool = objc.push_pool();
  Id function = SEND(Id, module, "newFunctionWithName:", (Id), string_of(symbol));
  Status status = function ? 0 : refusal("its library lacks the kernel");
  if (function) {
    Id error = NULL;
    *pipeline = SEND(Id, gpu->device.handle,
                     "newComputePipelineStateWithFunction:error:", (Id, Id *), function, &error);
    if (!*pipeline) status = refusal_for(error);
    drop(function);
  }
  objc.pop_pool(pool);
  return status;
}

static size_t most_group_threads(Gpu *gpu, void *pipeline) {
  (void)gpu;
  return GET(Count, pipeline, "maxTotalThreadsPerThreadgroup");
}

static void set_bytes(Id encoder, const uint64_t *words, size_t count, size_t slot) {
  SEND(void, encoder, "setBytes:length:atIndex:", (const void *, Count, Count), words,
       count * sizeof *words, slot);
}

static void bind_slots(Id encoder, const KernelCall *call) {
  for (size_t i = 0; i < call->buffer_count; i++)
    SEND(void, encoder, "setBuffer:offset:atIndex:", (Id, Count, Count),
         buffer_from(call->arguments[i]), 0, i);
  for (size_t i = call->buffer_count; i < call->count; i++)
    set_bytes(encoder, &call->arguments[i], 1, i);
}

static void bind_struct(Id encoder, const KernelCall *call) {
  uint64_t words[MOST_ARGUMENTS];
  memcpy(words, call->arguments, call->count * sizeof *words);
  for (size_t i = 0; i < call->buffer_count; i++) {
    Id buffer = buffer_from(words[i]);
    SEND(void, encoder, "useResource:usage:", (Id, Count), buffer, USAGE_READ_WRITE);
    words[i] = GET(uint64_t, buffer, "gpuAddress");
  }
  set_bytes(encoder, words, call->count, 0);
}

static MetalSize extent_from(const unsigned sizes[3]) {
  return (MetalSize){sizes[0], sizes[1], sizes[2]};
}

static void encode(Id encoder, const KernelCall *call) {
  SEND(void, encoder, "setComputePipelineState:", (Id), call->function);
  (call->count <= SLOTS ? bind_slots : bind_struct)(encoder, call);
  SEND(void, encoder, "dispatchThreadgroups:threadsPerThreadgroup:", (MetalSize, MetalSize),
       extent_from(call->groups), extent_from(call->threads));
  GET(void, encoder, "endEncoding");
}

static Status launch(Gpu *gpu, const KernelCall *call, void *events[2]) {
  size_t threads = (size_t)call->threads[0] * call->threads[1] * call->threads[2];
  if (threads > most_group_threads(gpu, call->function)) // Metal itself has no way to refuse
    return refusal("its groups have too many threads");
  Progress *progress = gpu->context;
  void *pool = objc.push_pool();
  lock_take(&progress->lock);
  Status status = retire(progress, MOST_PENDING - 1);
  Id commands = status ? NULL : GET(Id, gpu->queue, "commandBuffer");
  Id encoder = commands ? GET(Id, commands, "computeCommandEncoder") : NULL;
  if (encoder) {
    encode(encoder, call);
    GET(void, commands, "commit");
    progress->pending[progress->committed++ % MOST_PENDING] = GET(Id, commands, "retain");
    if (events) *events = GET(Id, commands, "retain");
  }
  lock_give(&progress->lock);
  objc.pop_pool(pool);
  return encoder || status ? status : refusal("it gave no command buffer");
}

static Status elapsed(Gpu *gpu, void *events[2], double *seconds) {
  Status status = synchronize(gpu);
  *seconds = GET(double, *events, "GPUEndTime") - GET(double, *events, "GPUStartTime");
  drop(*events);
  return status;
}

const Driver metal_driver = {
    .render = render_metal,
    .most_arguments = MOST_ARGUMENTS,
    .find = find,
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
    .drop_function = drop,
    .most_group_threads = most_group_threads,
    .launch = launch,
    .elapsed = elapsed,
    .synchronize = synchronize,
};
