#include "base/platform/shared_library.h"

#include <dlfcn.h>

#include "base/platform/float_mode.h"

SharedLibrary *shared_library_open(const char *path) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  float_mode_swap(STANDARD_FLOAT_MODE); // a library that was built with fast math changes it
  return library;
}

const char *shared_library_error(void) { return dlerror(); }

void *shared_library_symbol(SharedLibrary *library, const char *name) {
  return dlsym(library, name);
}

void shared_library_close(SharedLibrary *library) { dlclose(library); }
