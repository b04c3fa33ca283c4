// Compiled code, kept apart from any context and loaded into one when it is first launched.
//
// An image is what the driver's compiler made, a null, the digest of each source in it, the length
// of that first part, and a checksum.
#include <stdlib.h>

#include "runtime/disk_cache.h"
#include "runtime/gpu/gpu.h"

typedef struct {
  Resource resource;
  ListLink link; // among the device's modules, while it is loaded
  Gpu *gpu;
  char *image;
  size_t image_bytes, code_bytes;
  void *loaded;
} Module;

typedef struct {
  Binary binary; // borrows the module's image
  ListLink link; // among the device's kernels, while it has a function
  Module *module;
  void *function;
} GpuKernel;

static void unload_module(Module *module) {
  Gpu *gpu = module->gpu;
  if (module->loaded && !gpus_are_lost) {
    gpu_start_held();
    gpu_destroy_graphs(gpu);
    gpu->driver->unload(gpu, module->loaded);
  }
  module->loaded = NULL;
  link_remove(&module->link);
}

static void drop_function(GpuKernel *kernel) {
  const Driver *driver = kernel->module->gpu->driver;
  if (kernel->function && driver->drop_function && !gpus_are_lost)
    driver->drop_function(kernel->function);
  kernel->function = NULL;
  link_remove(&kernel->link);
}

static void destroy_module(Resource *resource) {
  unload_module((Module *)resource);
  free(((Module *)resource)->image);
}

static void destroy_kernel(Resource *resource) {
  drop_function((GpuKernel *)resource);
  release(((GpuKernel *)resource)->module);
}

void gpu_unload(Gpu *gpu) {
  while (gpu->kernels.next != &gpu->kernels)
    drop_function(OWNER(gpu->kernels.next, GpuKernel, link));
  while (gpu->modules.next != &gpu->modules) unload_module(OWNER(gpu->modules.next, Module, link));
}

static Module *new_module(Gpu *gpu) {
  Module *module = resource_new(sizeof *module, destroy_module);
  module->gpu = gpu;
  link_init(&module->link);
  return module;
}

// `contents` lacks the checksum.
static Module *with_image(Module *module, Text contents) {
  Text image = with_checksum(contents.chars, contents.length);
  module->image = heap_copy(image.chars, image.length);
  module->image_bytes = image.length;
  if (contents.length >= sizeof(size_t))
    memcpy(&module->code_bytes, contents.chars + contents.length - sizeof(size_t), sizeof(size_t));
  return module;
}

static const char *source_digest(Program *program) { return digest(program_source(program)); }

static bool try_link(Program *program, Module *module) {
  const char *wanted = source_digest(program);
  if (module->code_bytes >= module->image_bytes ||
      !memmem(module->image + module->code_bytes, module->image_bytes - module->code_bytes, wanted,
              strlen(wanted)))
    return false;
  GpuKernel *kernel = resource_new(sizeof *kernel, destroy_kernel);
  kernel->module = retain(module);
  kernel->binary.image = module->image;
  kernel->binary.image_bytes = module->image_bytes;
  link_init(&kernel->link);
  program->binary = retain(kernel);
  return true;
}

static const char *symbol_of(const Gpu *gpu, Program *program) {
  return gpu->driver->has_preprocessor ? format_string(C_KERNEL_NAME "_%s", source_digest(program))
                                       : C_KERNEL_NAME;
}

static void compile_together(Gpu *gpu, Program *const *programs, const char *const *keys,
                             size_t count) {
  Text file = {0};
  for (size_t i = 0; gpu->driver->has_preprocessor && i < count; i++)
    append_renamed_kernel(&file, symbol_of(gpu, programs[i]), program_source(programs[i]));
  Module *module = new_module(gpu); // first, to own what the compiler leaves loaded
  Text contents = gpu->driver->compile(
      gpu, file.length ? text_string(&file) : program_source(programs[0]), &module->loaded);
  if (module->loaded) link_first(&gpu->modules, &module->link);
  size_t code_bytes = contents.length;
  text_char(&contents, '\0');
  for (size_t i = 0; i < count; i++) text_put(&contents, source_digest(programs[i]));
  text_append(&contents, (const char *)&code_bytes, sizeof code_bytes);
  with_image(module, contents);
  for (size_t i = 0; i < count; i++) try_link(programs[i], module);
  disk_cache_put(keys, count, contents.chars, contents.length);
}

static void link_given_image(Gpu *gpu, Program *program) {
  Text image = {(char *)program->given_image, program->given_image_bytes, 0};
  if (!strip_checksum(&image) || !try_link(program, with_image(new_module(gpu), image)))
    fail(ERROR_COMPILE, "the binary for %s is damaged, or was not compiled from its source",
         program->name);
}

void gpu_build(Program *const *programs, size_t count) {
  Gpu *gpu = count ? gpu_of(programs[0]->backend) : NULL;
  LIST(Program *) missing = {0};
  LIST(const char *) keys = {0};
  Module *latest = NULL;
  for (size_t i = 0; i < count; i++) {
    Program *program = programs[i];
    int64_t most = gpu_probe(gpu)->target.shared_max;
    if (program->scratch_bytes > most)
      fail(ERROR_VALUE, "%s needs %lld bytes of local memory, but %s has %lld", program->name,
           (long long)program->scratch_bytes, gpu->name, (long long)most);
    if (gpu->driver->most_arguments &&
        program->buffer_count + program->variable_count > gpu->driver->most_arguments)
      fail(ERROR_VALUE, "a kernel on %s can have at most %zu buffers and variables", gpu->name,
           gpu->driver->most_arguments);
    if (program->given_image) link_given_image(gpu, program);
    if (program->binary || (latest && try_link(program, latest))) continue;
    const char *key = digest(format_string(
        "%s " UOPC_VERSION "\n%s", gpu->driver->compiler_identity(gpu), program_source(program)));
    Text contents;
    if (disk_cache_get(key, &contents) &&
        try_link(program, latest = with_image(new_module(gpu), contents)))
      continue;
    LIST_PUSH(missing, program);
    LIST_PUSH(keys, key);
  }
  for (size_t i = 0, step; i < missing.count; i += step) {
    step = gpu->driver->has_preprocessor ? missing.count : 1;
    compile_together(gpu, missing.items + i, keys.items + i, step);
  }
}

static void check_loading(Gpu *gpu, Status status, const Program *program) {
  if (status)
    fail(gpu->driver->is_out_of_memory(status) ? ERROR_MEMORY : ERROR_COMPILE,
         "%s could not load %s: %s", gpu->name, program->name,
         gpu->driver->status_name(gpu, status));
}

void *gpu_function(Gpu *gpu, const Program *program) {
  GpuKernel *kernel = (GpuKernel *)program->binary;
  Module *module = kernel->module;
  if (kernel->function) return kernel->function;
  void *found = NULL;
  if (!module->loaded) {
    Status status;
    do status = gpu->driver->load(gpu, module->image, module->code_bytes, &found);
    while (gpu_make_room(gpu, status));
    check_loading(gpu, status, program);
    module->loaded = found;
    link_first(&gpu->modules, &module->link);
  }
  check_loading(
      gpu,
      gpu->driver->find_function(gpu, module->loaded, symbol_of(gpu, (Program *)program), &found),
      program);
  link_first(&gpu->kernels, &kernel->link);
  return kernel->function = found;
}

int gpu_exceeded_limit(Gpu *gpu, const Program *program) {
  if (!gpu->driver->most_group_threads) return 0;
  gpu_open(gpu);
  size_t most = gpu->driver->most_group_threads(gpu, gpu_function(gpu, program));
  Wide threads = size_max(size_product(program->local_size, 3));
  return threads > (Wide)most ? (int)most : 0;
}
