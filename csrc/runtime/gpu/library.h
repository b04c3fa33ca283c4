// Vendors' libraries, loaded when they are first needed and never unloaded.
#pragma once

#include "base/platform/system.h"
#include "base/text.h"

typedef struct {
  const char *name;
  void *pointer; // to the function pointer that gets its address
} Symbol;

typedef struct {
  const char *title;
  const char *files[5];     // tried in order, each on the loader's path and then in these places:
  const char *variables[2]; // of the environment, that name a toolkit's folder
  const char *packages[2];  // folders inside the host's packages
  const char *usual_home;   // of the toolkit
} Library;

typedef LIST(const char *) LibraryPaths;

// The bare names, and the files that exist, in the order in which to try them.
LibraryPaths library_paths(const Library *library);
// These return NULL once the symbols are filled in, and otherwise the reason why they cannot be.
const char *library_load_file(const Library *library, const char *path, const Symbol *symbols,
                              size_t count);
const char *library_load(const Library *library, const Symbol *symbols, size_t count);
