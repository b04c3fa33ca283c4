// Devices, and the interface that each kind of device implements.
#pragma once

#include "render/renderer.h"

typedef struct Program Program;

typedef struct Allocator Allocator;
typedef struct Backend Backend;

// Only the host's allocator returns memory that can be read and written in place.
struct Allocator {
  void *(*allocate)(const Allocator *self, size_t bytes); // fails if it cannot
  void (*free)(void *memory, size_t bytes);
  void (*copy_in)(void *memory, const void *source, size_t bytes);
  void (*copy_out)(void *destination, void *memory, size_t bytes);
  void (*release)(const Allocator *self); // gives up all that it can; memory keeps its contents
  // Memory whose first contents the caller writes to `*contents` at once. It needs no hardware.
  void *(*allocate_to_fill)(const Allocator *self, size_t bytes, void **contents);
};

// The arguments of one run, already checked and in the order of the program's signature.
typedef struct {
  void *const *buffers;
  size_t buffer_count;
  const int64_t *sizes; // of the buffers, in elements
  const Scalar *values;
  int global_size[3], local_size[3];
  double *seconds;  // unless NULL, a device that runs on its own waits, and puts its time here
  bool must_finish; // no signal may end it half done
} Launch;

struct Backend {
  const char *(*describe)(const Backend *self);   // in scratch memory
  const char *(*why_absent)(const Backend *self); // NULL if it can run; may be NULL itself
  const Renderer *(*renderer)(void);              // NULL for a GPU: use backend_renderer()
  const Allocator *allocator;
  // Gives each program its binary. All come in one call, so that they can share the cost.
  void (*build)(Program *const *programs, size_t count);
  void (*launch)(const Program *program, const Launch *launch);
  bool compiles_source; // otherwise it builds from the nodes, and its source is only for people
};

const Renderer *backend_renderer(const Backend *backend);

extern const Backend native_backend, clang_backend, interp_backend;

// Devices last as long as the process.
typedef struct Device {
  Arg name;
  const Backend *backend;
  struct Device *next;
  double bytes_in_use;
} Device;

// In upper case, without ":0", and with aliases resolved. In scratch memory.
const char *device_canonical_name(const char *name);
// Fails if there is no such kind of device. Needs no hardware.
Device *device_named(Arg name);
// The first of those that have been named. `next` leads to the others.
const Device *device_list(void);
// The kinds of device, counted from 0; NULL after the last.
const char *device_kind(size_t index);
bool device_is_gpu(Arg name);
// Waits for all that has been launched on the device, or on every device if that is NULL.
void device_synchronize(const Device *device);

// A code object for an architecture of AMD's, or for the first HIP device's if that is NULL.
Text hip_compile(const char *source, const char *architecture);
