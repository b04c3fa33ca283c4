// Files as read-only memory, which can be made to keep its contents when the file is written.
// Nothing here needs a scope or the host's lock.
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct Mapping Mapping;

// The first bytes of an open file, which may then be closed. NULL, with errno set, if it cannot.
Mapping *mapping_open(int file, size_t bytes);
void mapping_close(Mapping *mapping);
const void *mapping_start(const Mapping *mapping);

// From now on, whoever opens the file to write it, or truncates it, waits until a copy has taken
// the mapping's place. That holds in forked children too. `file` is the one that was mapped.
//
// False if the system grants no lease on it, as macOS never does, if it is open for writing, or if
// a quarter of the process's descriptors already hold leases.
//
// The system lets a writer wait only so long. If the file changes before it is copied, the memory
// becomes unreadable, and stderr is told why.
bool mapping_preserve(Mapping *mapping, int file);
bool mapping_is_copy(const Mapping *mapping);

// Lets the file's pages leave the process until they are next read. A copy stays.
void mapping_release(Mapping *mapping);
