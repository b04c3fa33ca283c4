#include "runtime/gpu/library.h"

#include <dlfcn.h>

#include "base/float_mode.h"

const char *library_load(const Library *library, const Symbol *symbols, size_t count) {
  if (*(void **)symbols[count - 1].pointer) return NULL;
  void *handle = NULL;
  const char *reason = NULL;
  for (size_t i = 0; !handle && i < COUNT_OF(library->files) && library->files[i]; i++) {
    handle = dlopen(library->files[i], RTLD_NOW | RTLD_LOCAL);
    if (!handle && !reason) reason = format_string("%s", dlerror());
  }
  float_mode_swap(STANDARD_FLOAT_MODE); // a library that was built with fast math changes it
  if (!handle) return format_string("%s cannot be loaded (%s)", library->title, reason);
  for (size_t i = 0; i < count; i++) {
    void *address = dlsym(handle, symbols[i].name);
    if (!address)
      return format_string("%s is too old: it lacks %s", library->title, symbols[i].name);
    memcpy(symbols[i].pointer, &address, sizeof address);
  }
  return NULL;
}
