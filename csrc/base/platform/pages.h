// Memory straight from the operating system. Starts and sizes are whole pages unless said
// otherwise.
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { HUGE_PAGE = 2 << 20 };

size_t page_bytes(void);

// Zeroed and writable, or NULL. It is aligned to HUGE_PAGE, and made of those if it can be.
void *pages_map_huge(size_t bytes);
// The same in ordinary pages, which only code_write() may write, and which may be made executable.
void *pages_map_for_code(size_t bytes);
void pages_unmap(void *start, size_t bytes);

// Each takes away the other's permission, for every page that the bytes reach into. After a
// failure, errno names the cause.
bool code_make_writable(char *start, size_t bytes);
bool code_make_executable(char *start, size_t bytes); // and flushes the instruction caches
void code_write(char *start, const void *source, size_t bytes);

// A flush reaches every processor's cache, but not the instructions that one has already fetched.
// So a thread calls this between learning of code that another may have written and running it.
static inline void code_synchronize(void) {
#ifdef __aarch64__
  __asm__ volatile("isb" : : : "memory");
#endif
}

// Gives back the memory, and keeps the addresses.
void pages_discard(void *start, size_t bytes);
