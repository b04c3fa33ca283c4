#include "runtime/disk_cache.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/hash.h"
#include "base/platform/clock.h"
#include "base/platform/files.h"
#include "base/platform/process.h"
#include "base/platform/system.h"

enum { MOST_BYTES = 256 << 20, TRIM_INTERVAL = 64, DIGEST_LENGTH = 32 };
#define SUFFIX ".uopc"

const char *digest(const char *text) {
  size_t length = strlen(text);
  return format_string("%016llx%016llx", (unsigned long long)hash_bytes(1, text, length),
                       (unsigned long long)hash_bytes(0x5851f42d4c957f2du, text, length));
}

Text with_checksum(const char *contents, size_t bytes) {
  uint64_t checksum = hash_bytes(0, contents, bytes);
  Text text = {0};
  text_append(&text, contents, bytes);
  text_append(&text, (const char *)&checksum, sizeof checksum);
  return text;
}

bool strip_checksum(Text *text) {
  uint64_t checksum;
  if (text->length < sizeof checksum) return false;
  text->length -= sizeof checksum;
  memcpy(&checksum, text->chars + text->length, sizeof checksum);
  return checksum == hash_bytes(0, text->chars, text->length);
}

static const char *configured_directory(void) {
  const char *chosen = getenv("UOPC_CACHE_DIR"), *caches = getenv("XDG_CACHE_HOME"),
             *home = getenv("HOME");
  if (chosen) return *chosen ? chosen : NULL;
  if (caches && *caches) return format_string("%s/uopc", caches);
  if (!home || !*home) return NULL;
  return format_string("%s/%s/uopc", home, LINUX_OR_MACOS(".cache", "Library/Caches"));
}

const char *disk_cache_directory(bool may_create, bool must_be_private) {
  const char *path = configured_directory();
  if (path && may_create) directory_create(path);
  return path && (!must_be_private || directory_is_private(path)) ? path : NULL;
}

// Entries are code that will be run, so a directory that others can write to is not used.
static const char *usable_directory(bool may_create) {
  return disk_cache_directory(may_create, true);
}

bool disk_cache_get(const char *key, Text *contents) {
  const char *directory = usable_directory(false),
             *path = directory ? format_string("%s/%s" SUFFIX, directory, key) : NULL;
  if (!path || !file_read(path, contents) || !strip_checksum(contents)) return false;
  file_touch(path); // the least recently used go first
  return true;
}

static int newest_first(const void *a, const void *b) {
  int64_t first = ((const FileStatus *)a)->modified, second = ((const FileStatus *)b)->modified;
  return (first < second) - (first > second);
}

static bool is_ours(const char *name) {
  return strspn(name, "0123456789abcdef") == DIGEST_LENGTH &&
         strcmp(name + DIGEST_LENGTH, SUFFIX) == 0;
}

static void trim(const char *directory) {
  FileList files = directory_files(directory, is_ours);
  if (files.count) qsort(files.items, files.count, sizeof(FileStatus), newest_first);
  for (size_t i = 0, total = 0; i < files.count; i++) {
    total += files.items[i].bytes / files.items[i].names;
    if (total > MOST_BYTES) remove(files.items[i].path);
  }
}

// Named like an entry, so that one left by a killed process is trimmed in time.
static const char *unique_path(const char *directory, size_t index) {
  return format_string("%s/%s" SUFFIX, directory,
                       digest(format_string("%d %a %zu", process_id(), clock_seconds(), index)));
}

void disk_cache_put(const char *const *keys, size_t count, const char *contents, size_t bytes) {
  static unsigned calls;
  const char *directory = usable_directory(true);
  if (!directory) return;
  if (calls++ % TRIM_INTERVAL == 0) trim(directory);
  Text entry = with_checksum(contents, bytes);
  const char *original = unique_path(directory, count);
  if (!file_create(original, entry.chars, entry.length)) return;
  for (size_t i = 0; i < count; i++) {
    const char *copy = unique_path(directory, i);
    if (file_link(original, copy) || file_create(copy, entry.chars, entry.length))
      rename(copy, format_string("%s/%s" SUFFIX, directory, keys[i]));
    remove(copy);
  }
  remove(original);
}
