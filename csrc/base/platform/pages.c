#include "base/platform/pages.h"

#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

size_t page_bytes(void) { return (size_t)getpagesize(); }

static char *map(size_t bytes) {
  void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return start == MAP_FAILED ? NULL : start;
}

void *pages_map_huge(size_t bytes) {
  char *mapped = map(bytes + HUGE_PAGE);
  if (!mapped) return NULL;
  size_t before = -(uintptr_t)mapped % HUGE_PAGE;
  if (before) munmap(mapped, before);
  munmap(mapped + before + bytes, HUGE_PAGE - before);
  madvise(mapped + before, bytes, MADV_HUGEPAGE);
  return mapped + before;
}

void *pages_map_for_code(size_t bytes) { return map(bytes); }

void pages_unmap(void *start, size_t bytes) { munmap(start, bytes); }

static bool protect(char *start, size_t bytes, int protection) {
  size_t before = (uintptr_t)start % page_bytes();
  return mprotect(start - before, before + bytes, protection) == 0;
}

bool code_make_writable(char *start, size_t bytes) {
  return protect(start, bytes, PROT_READ | PROT_WRITE);
}

bool code_make_executable(char *start, size_t bytes) {
  __builtin___clear_cache(start, start + bytes);
  return protect(start, bytes, PROT_READ | PROT_EXEC);
}

void pages_discard(void *start, size_t bytes) { madvise(start, bytes, MADV_DONTNEED); }
