// HIP source to a code object, as a chain of comgr's actions that depends on its version.
#include "runtime/gpu/compilers.h"

#define API_FILE "runtime/gpu/comgr.def"
#define API_NAME comgr
#define API_SYMBOLS symbols
#include "runtime/gpu/declare.h"

// A list of options ends with NULL, and a list of steps with an action of 0.
typedef struct {
  int action;
  const char *options[6];
} Step;

typedef struct {
  int language;
  Step steps[6];
} Recipe;

#define SOURCE_OPTIONS "-O3", "-nogpuinc", "-std=c++17", "-ffp-contract=off", "-w"

// Before 2.5, the one action that also links the device libraries cannot find them.
static const Recipe early_recipe = {
    AMD_COMGR_LANGUAGE_HIP,
    {{AMD_COMGR_ACTION_COMPILE_SOURCE_TO_BC, {SOURCE_OPTIONS}},
     {AMD_COMGR_ACTION_ADD_DEVICE_LIBRARIES, {"correctly_rounded_sqrt"}},
     {AMD_COMGR_ACTION_LINK_BC_TO_BC, {NULL}},
     {AMD_COMGR_ACTION_CODEGEN_BC_TO_RELOCATABLE,
      {"-O3", "-ffp-contract=off", "-mllvm", "-amdgpu-internalize-symbols"}},
     {AMD_COMGR_ACTION_LINK_RELOCATABLE_TO_EXECUTABLE, {NULL}}}};

static const Recipe version_2_recipe = {
    AMD_COMGR_LANGUAGE_HIP,
    {{AMD_COMGR_ACTION_COMPILE_SOURCE_WITH_DEVICE_LIBS_TO_BC, {SOURCE_OPTIONS}},
     {AMD_COMGR_ACTION_CODEGEN_BC_TO_RELOCATABLE, {"-O3", "-ffp-contract=off"}},
     {AMD_COMGR_ACTION_LINK_RELOCATABLE_TO_EXECUTABLE, {NULL}}}};

// The same, renumbered.
static const Recipe version_3_recipe = {
    3, {{12, {SOURCE_OPTIONS}}, {4, {"-O3", "-ffp-contract=off"}}, {7, {NULL}}}};

const char *comgr_absence(void) {
  static const Library library = {.title = "AMD's compiler, comgr,",
                                  .files = {"libamd_comgr.so.3", "libamd_comgr.so.2"},
                                  ROCM_PLACES};
  return library_load(&library, symbols, COUNT_OF(symbols));
}

typedef struct {
  size_t major, minor;
} Version;

static Version loaded_version(void) {
  const char *absence = comgr_absence();
  if (absence) fail(ERROR_COMPILE, "%s", absence);
  Version version;
  comgr.amd_comgr_get_version(&version.major, &version.minor);
  return version;
}

const char *comgr_identity(void) {
  Version version = loaded_version();
  return format_string("comgr %zu.%zu", version.major, version.minor);
}

static void check(int status) {
  if (status) fail(ERROR_COMPILE, "comgr failed with status %d", status);
}

static void release_data(void *handle) { comgr.amd_comgr_release_data(*(uint64_t *)handle); }
static void destroy_set(void *handle) { comgr.amd_comgr_destroy_data_set(*(uint64_t *)handle); }
static void destroy_info(void *handle) { comgr.amd_comgr_destroy_action_info(*(uint64_t *)handle); }

// The handle is made in scratch memory, so that no allocation can fail before it is owned.
static uint64_t owned(uint64_t *handle, void (*dispose)(void *)) {
  defer(dispose, handle);
  return *handle;
}

static uint64_t new_set(void) {
  uint64_t *set = SCRATCH(uint64_t, 1);
  check(comgr.amd_comgr_create_data_set(set));
  return owned(set, destroy_set);
}

static void add_file(uint64_t set, int kind, const char *name, const char *text) {
  uint64_t *data = SCRATCH(uint64_t, 1);
  check(comgr.amd_comgr_create_data(kind, data));
  check(comgr.amd_comgr_set_data(owned(data, release_data), strlen(text), text));
  check(comgr.amd_comgr_set_data_name(*data, name));
  check(comgr.amd_comgr_data_set_add(set, *data));
}

// Empty if the set has nothing of that kind.
static Text contents_of(uint64_t set, int kind) {
  size_t count = 0, bytes = 0;
  uint64_t *data = SCRATCH(uint64_t, 1);
  check(comgr.amd_comgr_action_data_count(set, kind, &count));
  if (!count) return (Text){0};
  check(comgr.amd_comgr_action_data_get_data(set, kind, 0, data));
  check(comgr.amd_comgr_get_data(owned(data, release_data), &bytes, NULL));
  Text text = {scratch_zeroed(bytes + 1), bytes, bytes + 1};
  check(comgr.amd_comgr_get_data(*data, &bytes, text.chars));
  return text;
}

static uint64_t run_step(Step step, uint64_t info, uint64_t input, const char *architecture) {
  size_t count = 0;
  while (step.options[count]) count++;
  check(comgr.amd_comgr_action_info_set_option_list(info, step.options, count));
  uint64_t output = new_set();
  void *token = host.unlock();
  int status = comgr.amd_comgr_do_action(step.action, info, input, output);
  host.relock(token);
  if (!status) return output;
  Text log = contents_of(output, AMD_COMGR_DATA_KIND_LOG);
  fail(ERROR_COMPILE, "comgr could not compile the kernel for %s:\n%s", architecture,
       text_string(&log));
}

Text comgr_compile(const char *source, const char *architecture) {
  Version version = loaded_version();
  const Recipe *recipe = version.major >= 3   ? &version_3_recipe
                         : version.minor >= 5 ? &version_2_recipe
                                              : &early_recipe;
  uint64_t *made = SCRATCH(uint64_t, 1), files = new_set();
  check(comgr.amd_comgr_create_action_info(made));
  uint64_t info = owned(made, destroy_info);
  check(comgr.amd_comgr_action_info_set_language(info, recipe->language));
  check(comgr.amd_comgr_action_info_set_logging(info, true));
  if (comgr.amd_comgr_action_info_set_isa_name(
          info, format_string("amdgcn-amd-amdhsa--%s", architecture)))
    fail(ERROR_COMPILE, "%s does not know the architecture '%s'", comgr_identity(), architecture);
  add_file(files, AMD_COMGR_DATA_KIND_SOURCE, "kernels.hip", source);
  add_file(files, AMD_COMGR_DATA_KIND_INCLUDE, "hip/hip_common.h", "\n");
  for (const Step *step = recipe->steps; step->action; step++)
    files = run_step(*step, info, files, architecture);
  return contents_of(files, AMD_COMGR_DATA_KIND_EXECUTABLE);
}
