// What the doubles of CUDA's driver and HIP's runtime share: two GPUs that run kernels on the host.
//
// Work is queued, and runs only when something waits for it, so a missing wait gives a wrong
// answer. A call that breaks the protocol ends the process with a message. Tests steer the double
// through the functions named double_*.
#include <dlfcn.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "kernel.h"

typedef unsigned long long Address;

enum { GPU_COUNT = 2, ALIGNMENT = 256, PAGE = 4096, OUT_OF_MEMORY = 2, NOT_FOUND = 500 };
enum Kind { MEMORY, MODULE, FUNCTION, EVENT, LINKER, GRAPH, EXECUTABLE_GRAPH };

#define REQUIRE(condition)                                                                         \
  ((condition)                                                                                     \
       ? (void)0                                                                                   \
       : (fprintf(stderr, "protocol broken in %s: %s\n", __func__, #condition), _exit(70)))

// The start of every function of the library.
#define CALLED                                                                                     \
  std::lock_guard<std::recursive_mutex> guard(machine.lock);                                       \
  if (int status = count_call(__func__)) return (Result)status;

struct Resource {
  Kind kind;
  int gpu;
  size_t bytes = 0;
  void *owner = nullptr; // of a function, its module
};

struct Failure {
  int status, after;
};

struct Machine {
  std::recursive_mutex lock;
  std::map<const void *, Resource> resources;
  std::vector<std::function<void()>> queues[GPU_COUNT];
  std::map<std::string, long> calls;
  std::map<std::string, Failure> failures;
  size_t capacity = 8ull << 30, used = 0;
  bool is_started = false;
  int kernels_run = 0;
  int (*upload_probe)() = nullptr, probed = -1;
};
static Machine &machine = *new Machine; // never destroyed: Python frees tensors as it exits

static int current_gpu(); // each library has its own idea

static int count_call(const char *name) {
  machine.calls[name]++;
  auto failure = machine.failures.find(name);
  if (failure == machine.failures.end() || failure->second.after-- > 0) return 0;
  int status = failure->second.status;
  machine.failures.erase(failure);
  return status;
}

template <class T> static T *add(T *handle, Kind kind, size_t bytes = 0, void *owner = nullptr) {
  machine.resources[handle] = {kind, current_gpu(), bytes, owner};
  return handle;
}

static Resource &resource(const void *handle, Kind kind) {
  auto found = machine.resources.find(handle);
  REQUIRE(found != machine.resources.end() && found->second.kind == kind);
  REQUIRE(found->second.gpu == current_gpu());
  return found->second;
}

static void remove(const void *handle, Kind kind) {
  resource(handle, kind);
  machine.resources.erase(handle);
}

static void enqueue(std::function<void()> work) { machine.queues[current_gpu()].push_back(work); }

static void finish() {
  for (auto &work : machine.queues[current_gpu()]) work();
  machine.queues[current_gpu()].clear();
}

static size_t round_up(size_t bytes, size_t grain) { return (bytes + grain - 1) / grain * grain; }

// A block starts full of NaNs, and ends at a page that cannot be touched.
static int allocate(void **memory, size_t bytes) {
  REQUIRE(bytes > 0);
  if (bytes > machine.capacity - machine.used) return OUT_OF_MEMORY;
  size_t span = round_up(bytes, PAGE);
  char *pages = (char *)mmap(0, span + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(pages, span, PROT_READ | PROT_WRITE);
  machine.used += bytes;
  *memory = add(memset(pages + span - round_up(bytes, ALIGNMENT), 0xff, bytes), MEMORY, bytes);
  return 0;
}

static void free_memory(void *memory) {
  size_t bytes = resource(memory, MEMORY).bytes;
  REQUIRE(machine.queues[current_gpu()].empty());
  munmap((void *)((Address)memory / PAGE * PAGE), round_up(bytes, PAGE) + PAGE);
  machine.used -= bytes;
  remove(memory, MEMORY);
}

static void *span(Address address, size_t bytes) {
  REQUIRE(bytes <= resource((void *)address, MEMORY).bytes);
  return (void *)address;
}

static void upload(Address to, const void *from, size_t bytes) {
  finish();
  if (machine.upload_probe) machine.probed = machine.upload_probe();
  memcpy(span(to, bytes), from, bytes);
}

static void download(void *to, Address from, size_t bytes) {
  finish();
  memcpy(to, span(from, bytes), bytes);
}

static void copy(Address to, Address from, size_t bytes) {
  enqueue([=] { memcpy(span(to, bytes), span(from, bytes), bytes); });
}

// The doubles of the compilers make an image of the language's name, a new line, and the source.
// The source is left in DOUBLES_SOURCES, for the real compilers to check.
static void *load_module(const char *image) {
  const char *source = strchr(image, '\n');
  REQUIRE(source);
  std::string language(image, source),
      file = getenv("DOUBLES_SOURCES") + ("/" + std::to_string(std::hash<std::string>()(image))) +
             "." + language,
      library = file + ".so";
  if (access(library.c_str(), F_OK)) {
    FILE *out = fopen(file.c_str(), "w");
    fputs(source + 1, out);
    fclose(out);
    const char *command[] = {getenv("DOUBLES_PYTHON"),
                             "-IS",
                             getenv("DOUBLES_TRANSLATOR"),
                             language.c_str(),
                             file.c_str(),
                             library.c_str(),
                             nullptr};
    pid_t child;
    int status = posix_spawn(&child, command[0], 0, 0, (char **)command, environ);
    REQUIRE(!status && waitpid(child, &status, 0) == child && !status);
  }
  void *loaded = dlopen(library.c_str(), RTLD_NOW);
  REQUIRE(loaded);
  return add(new void *(loaded), MODULE);
}

static void unload_module(void *module) {
  REQUIRE(machine.queues[current_gpu()].empty());
  remove(module, MODULE);
  std::erase_if(machine.resources, [=](auto &entry) { return entry.second.owner == module; });
}

static int find_function(void **function, void *module, const char *name) {
  resource(module, MODULE);
  void *found = dlsym(*(void **)module, (std::string("hosted_") + name).c_str());
  if (found) *function = add(new HostedKernel(*(HostedKernel *)found), FUNCTION, 0, module);
  return found ? 0 : NOT_FOUND;
}

static size_t arity_of(void *function) {
  resource(function, FUNCTION);
  return ((HostedKernel *)function)->arity;
}

struct Call {
  void *function;
  Index groups, threads;
  std::vector<Address> arguments;
};

static void launch(const Call &call) {
  Index groups = call.groups, threads = call.threads;
  REQUIRE(groups.x && groups.y && groups.z && threads.x && threads.y && threads.z);
  REQUIRE(groups.x < 1u << 31 && groups.y < 1 << 16 && groups.z < 1 << 16);
  REQUIRE(threads.x * threads.y * threads.z <= 1024);
  enqueue([=] {
    REQUIRE(arity_of(call.function) == call.arguments.size());
    REQUIRE(((HostedKernel *)call.function)->launch(groups, threads, call.arguments.data()));
    machine.kernels_run++;
  });
}

// Each kernel takes a millisecond.
static void *create_event() { return add(new int(-1), EVENT); }

static void record_event(void *event) {
  resource(event, EVENT);
  enqueue([=] { *(int *)event = machine.kernels_run; });
}

static float milliseconds_between(void *start, void *end) {
  resource(start, EVENT), resource(end, EVENT);
  REQUIRE(*(int *)start >= 0 && *(int *)end >= 0);
  return *(int *)end - *(int *)start;
}

extern "C" {
// The call of that name after the next `after` fails, once.
void double_fail(const char *name, int status, int after) {
  machine.failures[name] = {status, after};
}
long double_calls(const char *name) { return machine.calls[name]; }
// Later uploads call `probe`. Returns what the last one gave, or -1.
int double_probe_uploads(int (*probe)()) {
  machine.upload_probe = probe;
  return std::exchange(machine.probed, -1);
}
long double_queued() { return machine.queues[0].size() + machine.queues[1].size(); }
long double_resources() { return machine.resources.size(); }
void double_set_capacity(size_t bytes) { machine.capacity = bytes; }
}
