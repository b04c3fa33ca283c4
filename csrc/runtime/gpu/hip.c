// AMD's GPUs, through HIP's runtime. Kernels are compiled with comgr, which needs no GPU.
#include <stdio.h>

#include "runtime/gpu/compilers.h"
#include "runtime/gpu/twins.h"

#define API_FILE "runtime/gpu/hip.def"
#define API_NAME own
#define API_SYMBOLS own_symbols
#include "runtime/gpu/declare.h"

enum { MOST_ARGUMENTS = 4096 / sizeof(uint64_t), PROPERTIES_BYTES = 8192, NAME_BYTES = 256 };

static Twins hip;

static Status enter(const Gpu *gpu, int *before) {
  Status status = own.hipGetDevice(before);
  return status ? status : own.hipSetDevice(gpu->index);
}

static void leave(int before) { own.hipSetDevice(before); }

static Status launch_call(const KernelCall *call) {
  size_t bytes = call->count * sizeof(uint64_t);
  void *extra[] = {as_pointer(HIP_LAUNCH_PARAM_BUFFER_POINTER), call->arguments,
                   as_pointer(HIP_LAUNCH_PARAM_BUFFER_SIZE), &bytes,
                   as_pointer(HIP_LAUNCH_PARAM_END)};
  const unsigned *groups = call->groups, *threads = call->threads;
  return hip.launch(call->function, groups[0], groups[1], groups[2], threads[0], threads[1],
                    threads[2], 0, NULL, NULL, extra);
}

static Twins hip = {.enter = enter, .leave = leave, .launch_call = launch_call};

static const char *load_runtime(void) {
  static const Library library = {
      .title = "HIP's runtime",
      .files = {"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"},
      ROCM_PLACES};
  static const Symbol symbols[] = {
#define TWINS(name, cuda_name, hip_name, ...) {#hip_name, &hip.name},
#include "runtime/gpu/twins.def"
#undef TWINS
  };
  const char *absence = library_load(&library, symbols, COUNT_OF(symbols));
  return absence ? absence : library_load(&library, own_symbols, COUNT_OF(own_symbols));
}

// hipDeviceProp_t changes its layout between releases, but always starts with the device's name and
// has one other string that starts with "gfx".
static const char *architecture_of(const Gpu *gpu) {
  char *properties = scratch_zeroed(PROPERTIES_BYTES + 1);
  own.hipGetDeviceProperties(properties, gpu->index);
  return memmem(properties + NAME_BYTES, PROPERTIES_BYTES - NAME_BYTES, "gfx", 3);
}

// By the start of its name.
static bool has_dot_instruction(const char *architecture) {
  static const char *const starts[] = {"gfx906",  "gfx908", "gfx90a", "gfx94",  "gfx95", "gfx1011",
                                       "gfx1012", "gfx103", "gfx110", "gfx115", "gfx120"};
  for (size_t i = 0; i < COUNT_OF(starts); i++)
    if (!strncmp(architecture, starts[i], strlen(starts[i]))) return true;
  return false;
}

static const char *find(Gpu *gpu) {
  Target *target = &gpu->renderer.target;
  target->shared_max = 64 << 10;
  target->local_max[2] = target->group_threads;
  target->global_max[0] = UINT32_MAX / target->group_threads; // safe for a group of any size
  const char *absence = load_runtime(), *architecture = DEFAULT_AMD_ARCHITECTURE;
  if (!absence && !(absence = twins_find(gpu, &hip))) {
    const char *found = architecture_of(gpu);
    architecture = found ? found : architecture;
    absence = found ? comgr_absence() : "the runtime does not name the GPU's architecture";
  }
  snprintf(gpu->architecture, sizeof gpu->architecture, "%s", architecture);
  // From gfx10 on, HIP is compiled for wavefronts of 32. Half of a wider one can shuffle by itself.
  target->subgroup_multiple = gpu_processor.warp;
  target->subgroup_threads = gpu_processor.warp * (strncmp(architecture, "gfx1", 4) ? 2 : 1);
  target->has_atomics = true;
  if (has_dot_instruction(architecture)) keep_dot_products(&gpu->renderer);
  return absence;
}

static const char *status_name(Gpu *gpu, Status status) {
  (void)gpu;
  return own.hipGetErrorName(status);
}

// HIP keeps its contexts to itself.
static Status open_device(Gpu *gpu) { return twins_synchronize(gpu); }
static void close_device(Gpu *gpu) { (void)gpu; }

static const char *compiler_identity(Gpu *gpu) {
  return format_string("%s %s", comgr_identity(), gpu->architecture);
}

static Text compile(Gpu *gpu, const char *source, void **module) {
  (void)module;
  return comgr_compile(source, gpu->architecture);
}

Text hip_compile(const char *source, const char *architecture) {
  Gpu *gpu = gpu_of(device_named(arg_string("HIP"))->backend);
  if (!architecture) gpu_probe(gpu);
  return comgr_compile(source, architecture ? architecture : gpu->architecture);
}

const Driver hip_driver = {TWINS_DRIVER,
                           .render = render_hip,
                           .find = find,
                           .status_name = status_name,
                           .open = open_device,
                           .close = close_device,
                           .most_arguments = MOST_ARGUMENTS,
                           .most_threads_along_x = UINT32_MAX,
                           .compiler_identity = compiler_identity,
                           .compile = compile,
                           .has_preprocessor = true};
