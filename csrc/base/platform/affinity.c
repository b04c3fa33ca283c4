#include "base/platform/affinity.h"

#include <sched.h>
#include <unistd.h>

#include "base/platform/system.h"
#include "base/scope.h"

static int count_online(void) { return (int)MAX(sysconf(_SC_NPROCESSORS_ONLN), 1); }

#ifdef __APPLE__
// A kernel lasts as long as its slowest piece, so efficiency cores are left out.
int affinity_count(void) {
  long count = system_number("hw.perflevel0.logicalcpu");
  return count > 0 ? (int)count : count_online();
}

void affinity_widen(pthread_t thread) { (void)thread; }
int affinity_processor(void) { return -1; }
void affinity_leave(int processor) { (void)processor; }
#else
#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>

// Wheels bring their own copies of the runtime, so a process can have several.
typedef struct {
  char *paths[16];
  size_t count;
} Runtimes;

// The loader is locked meanwhile, so the libraries cannot be opened here.
static int note_runtime(struct dl_phdr_info *library, size_t bytes, void *data) {
  (void)bytes;
  Runtimes *runtimes = data;
  const char *path = library->dlpi_name;
  if (strstr(path, "libgomp") || strstr(path, "libomp") || strstr(path, "libiomp"))
    runtimes->paths[runtimes->count++] = strdup(path);
  return runtimes->count == COUNT_OF(runtimes->paths);
}

// Asking for places would start LLVM's or Intel's runtime, which aborts if another copy has
// started.
static bool is_started(void *runtime) {
  int (*count_threads)(void *) = (int (*)(void *))dlsym(runtime, "__kmpc_global_num_threads");
  return !count_threads || count_threads(NULL) > 0;
}

// A runtime binds the first thread to its first place. Any other affinity is the user's choice.
static void add_places(void *runtime, const cpu_set_t *current, cpu_set_t *all) {
  int (*count_places)(void) = (int (*)(void))dlsym(runtime, "omp_get_num_places");
  int (*size_of)(int) = (int (*)(int))dlsym(runtime, "omp_get_place_num_procs");
  void (*list)(int, int *) = (void (*)(int, int *))dlsym(runtime, "omp_get_place_proc_ids");
  if (!count_places || !size_of || !list || !is_started(runtime)) return;
  cpu_set_t places = {0};
  for (int place = 0, count = count_places(); place < count; place++) {
    int processors[CPU_SETSIZE], size = size_of(place);
    if (size > CPU_SETSIZE) return;
    list(place, processors);
    for (int i = 0; i < size; i++) CPU_SET(processors[i], &places);
    if (place == 0 && !CPU_EQUAL(&places, current)) return;
  }
  CPU_OR(all, all, &places);
}

static bool openmp_may_bind(void) {
  return getenv("OMP_PROC_BIND") || getenv("OMP_PLACES") || getenv("GOMP_CPU_AFFINITY") ||
         getenv("KMP_AFFINITY");
}

static bool find_affinity(cpu_set_t *all) {
  cpu_set_t current;
  if (sched_getaffinity(0, sizeof current, &current) != 0) return false;
  *all = current;
  Runtimes runtimes = {0};
  if (openmp_may_bind()) dl_iterate_phdr(note_runtime, &runtimes);
  for (size_t i = 0; i < runtimes.count; i++) {
    void *runtime = dlopen(runtimes.paths[i], RTLD_LAZY | RTLD_NOLOAD);
    free(runtimes.paths[i]);
    if (!runtime) continue;
    add_places(runtime, &current, all);
    dlclose(runtime);
  }
  return true;
}

int affinity_count(void) {
  cpu_set_t all; // which is too small for the very largest machines
  return find_affinity(&all) ? CPU_COUNT(&all) : count_online();
}

void affinity_widen(pthread_t thread) {
  cpu_set_t all;
  if (openmp_may_bind() && find_affinity(&all)) pthread_setaffinity_np(thread, sizeof all, &all);
}

int affinity_processor(void) { return sched_getcpu(); }

void affinity_leave(int processor) {
  cpu_set_t all;
  if (processor < 0 || sched_getcpu() != processor || sched_getaffinity(0, sizeof all, &all) != 0)
    return;
  cpu_set_t others = all;
  CPU_CLR(processor, &others);
  if (CPU_COUNT(&others) && sched_setaffinity(0, sizeof others, &others) == 0)
    sched_setaffinity(0, sizeof all, &all);
}
#endif

void affinity_give_way(void) { sched_yield(); }
