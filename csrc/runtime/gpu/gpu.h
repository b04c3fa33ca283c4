// What all devices with a driver and memory of their own share, and what a driver must supply.
//
// A device has one queue, which runs in order. Asking about a device loads its library, and the
// first allocation or launch opens its context. Compiled code and the contents of buffers outlive
// the context.
#pragma once

#include "runtime/program.h"

typedef struct Gpu Gpu;

// The links of a circular list whose head is a ListLink too.
typedef struct ListLink {
  struct ListLink *previous, *next;
} ListLink;

#define OWNER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

static inline void link_init(ListLink *link) { *link = (ListLink){link, link}; }
static inline void link_remove(ListLink *link) {
  link->previous->next = link->next;
  link->next->previous = link->previous;
  link_init(link);
}
static inline void link_first(ListLink *head, ListLink *link) {
  link_remove(link);
  *link = (ListLink){head, head->next};
  head->next = link->next->previous = link;
}

typedef struct {
  void *function;
  unsigned groups[3], threads[3];
  size_t count, buffer_count;
  uint64_t *arguments; // the handles of buffers, then the bits of variables
  double work; // about how many operations and elements it takes; infinite if that is not known
} KernelCall;

// A driver's own code for an error, or 0. Functions that return one never fail(), and need no lock.
typedef int Status;

typedef struct {
  Render *render;
  size_t most_arguments;        // 0 leaves it to the driver to refuse
  int64_t most_threads_along_x; // unless 0, it limits a launch in place of the target's groups
  // Fills in what is known of the device, and returns NULL; or returns why it is absent.
  const char *(*find)(Gpu *gpu);
  const char *(*status_name)(Gpu *gpu, Status status); // in scratch memory
  bool (*is_out_of_memory)(Status status);
  Status (*open)(Gpu *gpu);
  void (*close)(Gpu *gpu);

  Status (*allocate)(Gpu *gpu, size_t bytes, uint64_t *handle);
  Status (*free)(Gpu *gpu, uint64_t handle);
  Status (*upload)(Gpu *gpu, uint64_t handle, const void *source, size_t bytes);
  Status (*download)(Gpu *gpu, void *destination, uint64_t handle, size_t bytes);
  Status (*copy)(Gpu *gpu, uint64_t destination, uint64_t source, size_t bytes);

  // Changes whenever the same source could compile to something else.
  const char *(*compiler_identity)(Gpu *gpu);
  // May also leave the image loaded in `*module`.
  Text (*compile)(Gpu *gpu, const char *source, void **module);
  bool has_preprocessor; // so several kernels can be compiled as one source
  Status (*load)(Gpu *gpu, const char *image, size_t bytes, void **module);
  Status (*unload)(Gpu *gpu, void *module);
  Status (*find_function)(Gpu *gpu, void *module, const char *symbol, void **function);
  void (*drop_function)(void *function);                  // may be NULL
  size_t (*most_group_threads)(Gpu *gpu, void *function); // NULL if the device's limit always holds

  // Unless `events` is NULL it gets what elapsed() needs, which waits and then disposes of them.
  Status (*launch)(Gpu *gpu, const KernelCall *call, void *events[2]);
  Status (*elapsed)(Gpu *gpu, void *events[2], double *seconds);
  Status (*synchronize)(Gpu *gpu);

  // Calls in order, launched as one. These may be NULL. `nodes` has a place for each call.
  Status (*build_graph)(Gpu *gpu, const KernelCall *calls, size_t count, void **nodes,
                        void *graph[2]);
  Status (*update_graph)(Gpu *gpu, void *graph[2], void *node, const KernelCall *call);
  Status (*launch_graph)(Gpu *gpu, void *graph[2]);
  Status (*destroy_graph)(Gpu *gpu, void *graph[2]);
} Driver;

extern const Driver opencl_driver, cuda_driver, ptx_driver, hip_driver, vulkan_driver, metal_driver,
    webgpu_driver;

struct Gpu {
  Backend backend;
  Allocator allocator;
  const Driver *driver;
  char *name;
  int index;

  // What find() fills in. An absent device keeps a renderer with every feature.
  Renderer renderer;
  char description[320], architecture[256];
  uint64_t memory_bytes;
  union {
    void *handle;
    int ordinal;
  } device;
  const void *library;

  void *context, *queue; // the driver's
  char *absence;
  bool is_probed, is_open;
  int loans;          // of its memory to other libraries, during which it is not released
  int unlocked_users; // threads that are in the driver without the host's lock
  ListLink blocks, kept_blocks, modules, kernels, graphs; // all that belongs to the context
  size_t kept_count, kept_bytes;
  Gpu *next;
};

// gpu.c. A device lasts as long as the process.
const Backend *gpu_backend_new(const Driver *driver, const char *name, int index);
Gpu *gpu_of(const Backend *backend); // NULL for any other device
const Renderer *gpu_probe(Gpu *gpu);
static inline Gpu *gpu_of_allocator(const Allocator *self) { return OWNER(self, Gpu, allocator); }
// Fails if the device is absent.
void gpu_open(Gpu *gpu);
// The same, and starts any launches that are being held back.
void gpu_prepare(Gpu *gpu);
void gpu_check(Gpu *gpu, Status status, const char *action);
// Around slow calls into the driver. The context stays open in between.
void *gpu_unlock(Gpu *gpu);
void gpu_relock(Gpu *gpu, void *token);
// After a fork, the child must not call a driver that its parent has used.
extern bool gpus_are_lost;

// memory.c
Allocator gpu_allocator(void (*release)(const Allocator *self));
// Uploads it if it is on the host, giving up the host's lock. Other handles stay valid.
uint64_t gpu_memory_handle(void *memory);
// The contents, if they are still on the host; otherwise NULL.
const void *gpu_memory_saved(const void *memory);
// Another library's memory, which the device neither moves nor frees. Dispose of it with free().
void *gpu_memory_over(Gpu *gpu, uint64_t handle, size_t bytes);
// Both belong to one device.
void gpu_copy(void *destination, void *source, size_t bytes);
// Frees the kept blocks if the status says that memory ran out. True if it is worth trying again.
bool gpu_make_room(Gpu *gpu, Status status);
// Moves the contents of every buffer to the host, and frees all memory.
void gpu_evict(Gpu *gpu);

// binaries.c
void gpu_build(Program *const *programs, size_t count);
void *gpu_function(Gpu *gpu, const Program *program); // loads it if need be
// The most threads that the driver allows this kernel, if its groups have more; otherwise 0.
int gpu_exceeded_limit(Gpu *gpu, const Program *program);
void gpu_unload(Gpu *gpu);

// graph.c: the launches that body(data) makes go to the driver as one graph, which `*kept` holds
// for the next time. They go one by one if anything else needs a GPU in between.
typedef struct LaunchGraph LaunchGraph; // a Resource
void gpu_run_as_graph(Gpu *gpu, LaunchGraph **kept, void (*body)(void *), void *data);
bool gpu_hold_back(Gpu *gpu, const KernelCall *call); // false if it must be launched now
void gpu_start_held(void); // never fails: gpu_run_as_graph() reports what goes wrong
void gpu_destroy_graphs(Gpu *gpu);
