// Whole files in and out of scratch memory.
#pragma once

#include "base/text.h"

// These return false, leaving errno set, if they cannot.
bool file_read(const char *path, Text *contents);
// The file must not exist yet, and only its owner can use it.
bool file_create(const char *path, const void *contents, size_t bytes);
