// The part of a Driver that is the same for CUDA and HIP. Work goes to the default stream.
#pragma once

#include "runtime/gpu/gpu.h"
#include "runtime/gpu/library.h"

// A Gpu's `library`.
typedef struct {
#define TWINS(name, cuda, hip, ...) Status (*name)(__VA_ARGS__);
#include "runtime/gpu/twins.def"
#undef TWINS
  // Make the device this thread's for one call, so that other users of the library are undisturbed.
  Status (*enter)(const Gpu *gpu, int *before);
  void (*leave)(int before);
  Status (*launch_call)(const KernelCall *call);
} Twins;

enum { TWINS_OUT_OF_MEMORY = 2 };

// Sets `status` to that of the call, made with the device current.
#define ON_DEVICE(status, gpu, call)                                                               \
  do {                                                                                             \
    const Twins *twins = (gpu)->library;                                                           \
    int before;                                                                                    \
    if (((status) = twins->enter(gpu, &before))) break;                                            \
    (status) = (call);                                                                             \
    twins->leave(before);                                                                          \
  } while (0)

#define RETURN_ON_DEVICE(gpu, call)                                                                \
  Status status;                                                                                   \
  ON_DEVICE(status, gpu, call);                                                                    \
  return status

// Both libraries take some small numbers in place of pointers.
static inline void *as_pointer(uintptr_t number) {
  return (void *)number; // NOLINT(performance-no-int-to-ptr)
}

// Starts the library, and fills in the device's ordinal, name and memory; or says why it is absent.
const char *twins_find(Gpu *gpu, const Twins *twins);

bool twins_is_out_of_memory(Status status);
Status twins_allocate(Gpu *gpu, size_t bytes, uint64_t *handle);
Status twins_free(Gpu *gpu, uint64_t handle);
Status twins_upload(Gpu *gpu, uint64_t handle, const void *source, size_t bytes);
Status twins_download(Gpu *gpu, void *destination, uint64_t handle, size_t bytes);
Status twins_copy(Gpu *gpu, uint64_t destination, uint64_t source, size_t bytes);
Status twins_load(Gpu *gpu, const char *image, size_t bytes, void **module);
Status twins_unload(Gpu *gpu, void *module);
Status twins_find_function(Gpu *gpu, void *module, const char *symbol, void **function);
Status twins_launch(Gpu *gpu, const KernelCall *call, void *events[2]);
Status twins_elapsed(Gpu *gpu, void *events[2], double *seconds);
Status twins_synchronize(Gpu *gpu);

#define TWINS_DRIVER                                                                               \
  .is_out_of_memory = twins_is_out_of_memory, .allocate = twins_allocate, .free = twins_free,      \
  .upload = twins_upload, .download = twins_download, .copy = twins_copy, .load = twins_load,      \
  .unload = twins_unload, .find_function = twins_find_function, .launch = twins_launch,            \
  .elapsed = twins_elapsed, .synchronize = twins_synchronize
