// Whole files in and out of scratch memory, and directories. Only its owner can use what is made.
#pragma once

#include "base/text.h"

// These return false, leaving errno set, if they cannot.
bool file_read(const char *path, Text *contents);
bool file_create(const char *path, const void *contents, size_t bytes); // it must be new
bool file_append(const char *path, const char *text); // never through a symbolic link
bool file_link(const char *existing, const char *path);

// Marks it as modified now.
void file_touch(const char *path);

typedef struct {
  const char *path;
  int64_t modified;    // in seconds
  size_t bytes, names; // the latter counts its hard links
} FileStatus;
typedef LIST(FileStatus) FileList;

// A file that is missing counts as empty and old.
FileStatus file_status(const char *path);

// With those above it, as far as it can.
void directory_create(const char *path);
// Whether it exists, and only this user can write to it.
bool directory_is_private(const char *path);
FileList directory_files(const char *path, bool (*is_wanted)(const char *name));

// A path for a file in a private directory. Both are removed when the scope ends.
const char *temporary_path(const char *name);
