#include "runtime/gpu/library.h"

#include "base/platform/shared_library.h"

const char *library_load(const Library *library, const Symbol *symbols, size_t count) {
  if (*(void **)symbols[count - 1].pointer) return NULL;
  SharedLibrary *handle = NULL;
  const char *reason = NULL;
  for (size_t i = 0; !handle && i < COUNT_OF(library->files) && library->files[i]; i++) {
    handle = shared_library_open(library->files[i]);
    if (!handle && !reason) reason = format_string("%s", shared_library_error());
  }
  if (!handle) return format_string("%s cannot be loaded (%s)", library->title, reason);
  for (size_t i = 0; i < count; i++) {
    void *address = shared_library_symbol(handle, symbols[i].name);
    if (!address)
      return format_string("%s is too old: it lacks %s", library->title, symbols[i].name);
    memcpy(symbols[i].pointer, &address, sizeof address);
  }
  return NULL;
}
