// The device that compiles C with the system's compiler and loads the result into this process.
#include <errno.h>
#include <stdlib.h>

#include "base/platform/cpu.h"
#include "base/platform/files.h"
#include "base/platform/shared_library.h"
#include "runtime/disk_cache.h"
#include "runtime/host/c_compiler.h"
#include "runtime/program.h"

typedef struct {
  Binary binary;
  SharedLibrary *handle;
} Library;

static void destroy_library(Resource *resource) {
  Library *library = (Library *)resource;
  if (library->handle) shared_library_close(library->handle);
  free(library->binary.image);
}

// From a private copy, so that nothing done to the cache can change code that is running.
static Library *load_library(const char *image, size_t bytes) {
  static unsigned long long serial; // the loader takes a path that it has seen for the same library
  Library *library = resource_new(sizeof *library, destroy_library);
  Text kept = with_checksum(image, bytes);
  library->binary.image = heap_copy(kept.chars, kept.length);
  library->binary.image_bytes = kept.length;
  const char *path = temporary_path(format_string("uopc%llu.so", serial++));
  if (!file_create(path, image, bytes))
    fail(ERROR_COMPILE, "cannot write %s: %s", path, strerror(errno));
  library->handle = shared_library_open(path);
  if (!library->handle)
    fail(ERROR_COMPILE, "cannot load the compiled kernel: %s", shared_library_error());
  return library;
}

// A library can hold many kernels, so each is named after its source.
static const char *symbol_of(Program *program) {
  return format_string(C_KERNEL_NAME "_%s", digest(program_source(program)));
}

static bool try_link(Program *program, const char *symbol, Library *library) {
  void *entry = shared_library_symbol(library->handle, symbol);
  if (!entry) return false;
  memcpy(&program->entry, &entry, sizeof entry);
  program->binary = retain(library);
  return true;
}

static void link_or_fail(Program *program, Library *library) {
  if (!try_link(program, symbol_of(program), library))
    fail(ERROR_COMPILE,
         "the binary for %s has no function " C_KERNEL_NAME " that was compiled from its source",
         program->name);
}

// The loader would crash on a library that is cut short.
static void link_given_image(Program *program) {
  Text image = {(char *)program->given_image, program->given_image_bytes, 0};
  if (!strip_checksum(&image))
    fail(ERROR_COMPILE, "the binary for %s is damaged, or was not compiled for this device",
         program->name);
  link_or_fail(program, load_library(image.chars, image.length));
}

static void compile_together(Program *const *programs, const char *const *keys, size_t count) {
  Text file = {0};
  for (size_t i = 0; i < count; i++)
    append_renamed_kernel(&file, symbol_of(programs[i]), program_source(programs[i]));
  Text image = c_compile(text_string(&file));
  Library *library = load_library(image.chars, image.length);
  for (size_t i = 0; i < count; i++) link_or_fail(programs[i], library);
  disk_cache_put(keys, count, image.chars, image.length);
}

static void build(Program *const *programs, size_t count) {
  LIST(Library *) loaded = {0};
  LIST(Program *) missing = {0};
  LIST(const char *) keys = {0};
  const char *identity = NULL;
  for (size_t i = 0; i < count; i++) {
    Program *program = programs[i];
    if (program->given_image) {
      link_given_image(program);
      continue;
    }
    const char *symbol = symbol_of(program);
    for (size_t k = 0; k < loaded.count && !try_link(program, symbol, loaded.items[k]); k++)
      continue;
    if (program->binary) continue;
    if (!identity) identity = c_compiler_identity();
    const char *key = digest(format_string("%s\n%s", identity, program_source(program)));
    Text image;
    if (disk_cache_get(key, &image)) {
      LIST_PUSH(loaded, load_library(image.chars, image.length));
      if (try_link(program, symbol, LIST_LAST(loaded))) continue;
    }
    LIST_PUSH(missing, program);
    LIST_PUSH(keys, key);
  }
  if (missing.count) compile_together(missing.items, keys.items, missing.count);
}

static const char *why_absent(const Backend *self) {
  (void)self;
  return c_compiler_path() ? NULL : c_compiler_missing_message();
}

static const char *describe(const Backend *self) {
  (void)self;
  return format_string("C through %s, %s, %d threads",
                       c_compiler_path() ? c_compiler_path() : "a compiler", isa_name(cpu_isa()),
                       cpu_threads());
}

const Backend clang_backend = {describe, why_absent,  c_renderer, &host_allocator,
                               build,    host_launch, true};
