// Compiled binaries on disk: one checksummed file an entry, renamed into place.
// Nothing here fails. A cache that is damaged, full or read-only just misses.
#pragma once

#include "base/text.h"

// 128 bits of a hash of the text, as hexadecimal digits in scratch memory.
const char *digest(const char *text);

// The bytes and then their checksum, in scratch memory.
Text with_checksum(const char *contents, size_t bytes);
// Shortens the text to what with_checksum() was given. False if it has been damaged since.
bool strip_checksum(Text *text);

// NULL if the cache is off, or is not private as asked. Only the cache's own entries are evicted.
const char *disk_cache_directory(bool may_create, bool must_be_private);

bool disk_cache_get(const char *key, Text *contents);
// Keys that are stored together share one file's space.
void disk_cache_put(const char *const *keys, size_t count, const char *contents, size_t bytes);
