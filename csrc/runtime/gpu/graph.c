// A replay's launches are held back and handed to the driver as one graph. The next replay makes
// the same launches, so the graph is kept and only the calls whose arguments differ are updated.
#include <stdlib.h>

#include "base/platform/thread.h"
#include "runtime/gpu/gpu.h"

struct LaunchGraph {
  Resource resource;
  ListLink link; // among the device's graphs, while the driver has it
  Gpu *gpu;
  void *handles[2], **nodes;
  KernelCall *calls; // as the driver has them
  size_t count;
};

typedef struct {
  LaunchGraph *graph; // NULL unless launches are being held back
  ThreadId thread;
  LIST(KernelCall) calls;
  Status *status; // of the launches, once they have been started
} Held;

static Held held;

static void forget(LaunchGraph *graph) {
  if (graph->link.next != &graph->link && !gpus_are_lost)
    graph->gpu->driver->destroy_graph(graph->gpu, graph->handles);
  link_remove(&graph->link);
  for (size_t i = 0; i < graph->count; i++) free(graph->calls[i].arguments);
  free(graph->calls);
  free(graph->nodes);
  graph->calls = NULL;
  graph->nodes = NULL;
  graph->count = 0;
}

static void destroy_graph(Resource *graph) { forget((LaunchGraph *)graph); }

void gpu_destroy_graphs(Gpu *gpu) {
  while (gpu->graphs.next != &gpu->graphs) forget(OWNER(gpu->graphs.next, LaunchGraph, link));
}

bool gpu_hold_back(Gpu *gpu, const KernelCall *call) {
  if (!held.graph || held.graph->gpu != gpu || held.thread != thread_self()) return false;
  LIST_PUSH(held.calls, *call);
  return true;
}

void gpu_start_held(void) {
  if (!held.graph) return;
  Gpu *gpu = held.graph->gpu;
  held.graph = NULL;
  for (size_t i = 0; !*held.status && i < held.calls.count; i++)
    *held.status = gpu->driver->launch(gpu, &held.calls.items[i], NULL);
}

static bool has_same_kernels(const LaunchGraph *graph) {
  bool is_same = graph->count == held.calls.count && graph->link.next != &graph->link;
  for (size_t i = 0; is_same && i < graph->count; i++)
    is_same = graph->calls[i].function == held.calls.items[i].function;
  return is_same;
}

static Status build(LaunchGraph *graph) {
  Gpu *gpu = graph->gpu;
  forget(graph);
  graph->calls = heap_alloc(held.calls.count * sizeof(KernelCall));
  graph->nodes = heap_alloc(held.calls.count * sizeof(void *));
  while (graph->count < held.calls.count) {
    KernelCall call = held.calls.items[graph->count];
    size_t bytes = call.count * sizeof(uint64_t);
    call.arguments = memcpy(heap_alloc(bytes), call.arguments, bytes);
    graph->calls[graph->count++] = call;
  }
  Status status =
      gpu->driver->build_graph(gpu, graph->calls, graph->count, graph->nodes, graph->handles);
  if (!status) link_first(&gpu->graphs, &graph->link);
  return status;
}

static Status update(LaunchGraph *graph) {
  for (size_t i = 0; i < graph->count; i++) {
    KernelCall *kept = &graph->calls[i], call = held.calls.items[i];
    size_t bytes = call.count * sizeof(uint64_t);
    if (!memcmp(kept->arguments, call.arguments, bytes) &&
        !memcmp(kept->groups, call.groups, sizeof call.groups) &&
        !memcmp(kept->threads, call.threads, sizeof call.threads))
      continue;
    Status status =
        graph->gpu->driver->update_graph(graph->gpu, graph->handles, graph->nodes[i], &call);
    if (status) return status;
    call.arguments = memcpy(kept->arguments, call.arguments, bytes);
    *kept = call;
  }
  return 0;
}

static void start_if_held(void *status) {
  if (held.status == status) gpu_start_held();
}

void gpu_run_as_graph(Gpu *gpu, LaunchGraph **kept, void (*body)(void *), void *data) {
  if (!*kept) {
    LaunchGraph *made = resource_new(sizeof *made, destroy_graph);
    link_init(&made->link);
    made->gpu = gpu;
    *kept = retain(made);
  }
  LaunchGraph *graph = hold(*kept);
  Status *status = SCRATCH(Status, 1);
  gpu_prepare(gpu);
  defer(start_if_held, status); // what was launched before a failure still runs
  held = (Held){.graph = graph, .thread = thread_self(), .status = status};
  body(data);
  if (held.graph && held.status == status && held.calls.count) {
    Status refusal = has_same_kernels(graph) ? update(graph) : build(graph);
    if (!refusal) refusal = gpu->driver->launch_graph(gpu, graph->handles);
    if (!refusal) held.graph = NULL;
  }
  start_if_held(status);
  gpu_check(gpu, *status, "replay its kernels");
}
