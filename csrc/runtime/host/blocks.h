// Where host buffers get fresh memory from.
#pragma once

#include <stddef.h>

// Aligned to HOST_ALIGNMENT, or NULL. From HUGE_PAGE on, `bytes` is whole pages.
void *block_map(size_t bytes);
void block_unmap(void *memory, size_t bytes);
