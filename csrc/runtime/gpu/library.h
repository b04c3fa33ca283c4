// Vendors' libraries, loaded when they are first needed and never unloaded.
#pragma once

#include "base/text.h"

typedef struct {
  const char *name;
  void *pointer; // to the function pointer that gets its address
} Symbol;

typedef struct {
  const char *title;
  const char *files[5]; // tried in order
} Library;

// NULL once the symbols are filled in, and otherwise the reason why they cannot be.
const char *library_load(const Library *library, const Symbol *symbols, size_t count);
