// CUDA C to a cubin. A driver loads the cubins of its own major version and older ones, and the PTX
// of no later version than its own.
#include "base/platform/shared_library.h"
#include "runtime/gpu/compilers.h"

#define API_FILE "runtime/gpu/nvrtc.def"
#define API_NAME latest_loaded
#define API_SYMBOLS symbols
#include "runtime/gpu/declare.h"

static const Library library = {.title = "NVRTC",
                                .files = {"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2"},
                                .variables = {"CUDA_HOME", "CUDA_PATH"},
                                .packages = {"nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib"},
                                .usual_home = "/usr/local/cuda"};

typedef struct Compiler {
  NvidiaTarget target;
  __typeof__(latest_loaded) api;
  int major, minor;
  int capability; // the latest that it knows and the GPU can run, or 0
  struct Compiler *next;
} Compiler;

static bool makes_cubins(const Compiler *compiler) {
  return compiler->capability == compiler->target.capability;
}

// Of the library that was loaded last.
static Compiler examine(NvidiaTarget target) {
  Compiler compiler = {target, .api = latest_loaded};
  int count = 0;
  compiler.api.nvrtcVersion(&compiler.major, &compiler.minor);
  compiler.api.nvrtcGetNumSupportedArchs(&count);
  int *known = SCRATCH(int, count);
  compiler.api.nvrtcGetSupportedArchs(known);
  for (int i = 0; i < count; i++)
    if (known[i] <= target.capability) compiler.capability = MAX(compiler.capability, known[i]);
  return compiler;
}

static const char *objection(const Compiler *compiler) {
  int driver = compiler->target.driver_version,
      needed = compiler->major * 1000 + (makes_cubins(compiler) ? 0 : compiler->minor * 10);
  if (!compiler->capability)
    return format_string("NVRTC %d.%d cannot compile for sm_%d", compiler->major, compiler->minor,
                         compiler->target.capability);
  if (driver >= needed) return NULL;
  return format_string("NVRTC %d.%d is newer than the driver, %d.%d", compiler->major,
                       compiler->minor, driver / 1000, driver % 1000 / 10);
}

// NVRTC opens this by its bare name, which off the loader's path finds only what is already loaded.
static void load_builtins(const Compiler *compiler, const char *path) {
  const char *slash = strrchr(path, '/');
  if (slash)
    shared_library_open(format_string("%.*s/libnvrtc-builtins.so.%d.%d", (int)(slash - path), path,
                                      compiler->major, compiler->minor));
}

// NULL, with `*absence` set, if none will do. A choice lasts as long as the process.
static const Compiler *choose(NvidiaTarget target, const char **absence) {
  static Compiler *chosen;
  for (const Compiler *old = chosen; old; old = old->next)
    if (!memcmp(&old->target, &target, sizeof target)) return old;
  LibraryPaths paths = library_paths(&library);
  Compiler best = {.target = target};
  const char *best_path = NULL;
  for (size_t i = 0; i < paths.count && !makes_cubins(&best); i++) {
    const char *failure = library_load_file(&library, paths.items[i], symbols, COUNT_OF(symbols));
    if (failure) {
      if (!i) *absence = failure;
      continue;
    }
    Compiler compiler = examine(target);
    if ((failure = objection(&compiler))) {
      *absence = failure;
    } else if (compiler.capability > best.capability) {
      best = compiler;
      best_path = paths.items[i];
    }
  }
  if (!best_path) return NULL;
  load_builtins(&best, best_path);
  best.next = chosen;
  return chosen = heap_copy(&best, sizeof best);
}

const char *nvrtc_absence(NvidiaTarget target) {
  const char *absence = NULL;
  return choose(target, &absence) ? NULL : absence;
}

static const Compiler *require(NvidiaTarget target) {
  const char *absence = NULL;
  const Compiler *compiler = choose(target, &absence);
  if (!compiler) fail(ERROR_COMPILE, "%s; installing uopc[cuda] brings one", absence);
  return compiler;
}

static const char *architecture_of(const Compiler *compiler) {
  return format_string("%s_%d", makes_cubins(compiler) ? "sm" : "compute", compiler->capability);
}

const char *nvrtc_identity(NvidiaTarget target) {
  const Compiler *compiler = require(target);
  return format_string("NVRTC %d.%d %s", compiler->major, compiler->minor,
                       architecture_of(compiler));
}

typedef struct {
  const Compiler *compiler;
  void *program;
} Compilation;

static void finish_compilation(void *data) {
  Compilation *job = data;
  job->compiler->api.nvrtcDestroyProgram(&job->program);
}

static Text output_of(void *program, int (*measure)(void *, size_t *),
                      int (*read)(void *, char *)) {
  size_t bytes = 0;
  measure(program, &bytes);
  Text output = {scratch_zeroed(bytes + 1), bytes, bytes + 1};
  read(program, output.chars);
  return output;
}

Text nvrtc_compile(const char *source, NvidiaTarget target) {
  Compilation *job = SCRATCH(Compilation, 1);
  const Compiler *compiler = job->compiler = require(target);
  const __typeof__(compiler->api) *api = &compiler->api;
  const char *options[] = {format_string("--gpu-architecture=%s", architecture_of(compiler)),
                           "--std=c++17", "--fmad=false", "--disable-warnings"};
  int status = api->nvrtcCreateProgram(&job->program, source, "kernels.cu", 0, NULL, NULL);
  if (status) fail(ERROR_COMPILE, "NVRTC could not start: %s", api->nvrtcGetErrorString(status));
  defer(finish_compilation, job);
  void *token = host.unlock();
  status = api->nvrtcCompileProgram(job->program, COUNT_OF(options), options);
  host.relock(token);
  if (status)
    fail(ERROR_COMPILE, "NVRTC could not compile the kernel for %s (%s):\n%s",
         architecture_of(compiler), api->nvrtcGetErrorString(status),
         output_of(job->program, api->nvrtcGetProgramLogSize, api->nvrtcGetProgramLog).chars);
  return makes_cubins(compiler)
             ? output_of(job->program, api->nvrtcGetCUBINSize, api->nvrtcGetCUBIN)
             : output_of(job->program, api->nvrtcGetPTXSize, api->nvrtcGetPTX);
}
