#include "runtime/gpu/library.h"

#include <stdlib.h>

#include "base/platform/files.h"
#include "base/platform/shared_library.h"

static void add_home(LibraryPaths *folders, const char *home) {
  if (!home || !*home) return;
  LIST_PUSH(*folders, format_string("%s/lib64", home));
  LIST_PUSH(*folders, format_string("%s/lib", home));
}

static LibraryPaths folders_of(const Library *library) {
  LibraryPaths folders = {0};
  for (size_t i = 0; i < COUNT_OF(library->variables) && library->variables[i]; i++)
    add_home(&folders, getenv(library->variables[i]));
  for (size_t i = 0; i < COUNT_OF(library->packages) && library->packages[i]; i++) {
    const char *root;
    for (size_t at = 0; host.package_folder && (root = host.package_folder(at)); at++)
      if (*root) LIST_PUSH(folders, format_string("%s/%s", root, library->packages[i]));
  }
  add_home(&folders, library->usual_home);
  return folders;
}

LibraryPaths library_paths(const Library *library) {
  LibraryPaths paths = {0}, folders = folders_of(library);
  for (size_t i = 0; i < COUNT_OF(library->files) && library->files[i]; i++) {
    LIST_PUSH(paths, library->files[i]);
    for (size_t at = 0; at < folders.count; at++) {
      const char *path = format_string("%s/%s", folders.items[at], library->files[i]);
      if (file_status(path).bytes) LIST_PUSH(paths, path);
    }
  }
  return paths;
}

static const char *refusal(const Library *library) {
  return format_string("%s cannot be loaded (%s)", library->title, shared_library_error());
}

static const char *bind(const Library *library, SharedLibrary *handle, const Symbol *symbols,
                        size_t count) {
  for (size_t i = 0; i < count; i++) {
    void *address = shared_library_symbol(handle, symbols[i].name);
    if (!address)
      return format_string("%s is too old: it lacks %s", library->title, symbols[i].name);
    memcpy(symbols[i].pointer, &address, sizeof address);
  }
  return NULL;
}

const char *library_load_file(const Library *library, const char *path, const Symbol *symbols,
                              size_t count) {
  SharedLibrary *handle = shared_library_open(path);
  return handle ? bind(library, handle, symbols, count) : refusal(library);
}

const char *library_load(const Library *library, const Symbol *symbols, size_t count) {
  if (*(void **)symbols[count - 1].pointer) return NULL;
  LibraryPaths paths = library_paths(library);
  const char *reason = NULL;
  for (size_t i = 0; i < paths.count; i++) {
    SharedLibrary *handle = shared_library_open(paths.items[i]);
    if (handle) return bind(library, handle, symbols, count);
    if (!reason || strchr(paths.items[i], '/')) reason = refusal(library); // of a file that exists
  }
  return reason;
}
