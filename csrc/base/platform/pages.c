#include "base/platform/pages.h"

#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/platform/system.h"

size_t page_bytes(void) { return (size_t)getpagesize(); }

static char *map(size_t bytes, int protection, int flags) {
  void *start = mmap(NULL, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  return start == MAP_FAILED ? NULL : start;
}

void *pages_map_huge(size_t bytes) {
  char *mapped = map(bytes + HUGE_PAGE, PROT_READ | PROT_WRITE, 0);
  if (!mapped) return NULL;
  size_t before = -(uintptr_t)mapped % HUGE_PAGE;
  if (before) munmap(mapped, before);
  munmap(mapped + before + bytes, HUGE_PAGE - before);
#ifdef MADV_HUGEPAGE
  madvise(mapped + before, bytes, MADV_HUGEPAGE);
#endif
  return mapped + before;
}

void pages_unmap(void *start, size_t bytes) { munmap(start, bytes); }

// macOS takes MADV_DONTNEED as a hint, and keeps the contents.
void pages_discard(void *start, size_t bytes) {
  madvise(start, bytes, LINUX_OR_MACOS(MADV_DONTNEED, MADV_FREE));
}

#if defined(__APPLE__) && defined(__aarch64__)
#include <libkern/OSCacheControl.h>
#include <pthread.h>

// The protection of these pages cannot be changed. Instead each thread can either write all of
// them or run all of them, and switches for itself.
void *pages_map_for_code(size_t bytes) {
  return map(bytes, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_JIT);
}

bool code_make_writable(char *start, size_t bytes) {
  (void)start, (void)bytes;
  return true;
}

void code_write(char *start, const void *source, size_t bytes) {
  pthread_jit_write_protect_np(false);
  memcpy(start, source, bytes);
  pthread_jit_write_protect_np(true);
}

bool code_make_executable(char *start, size_t bytes) {
  sys_icache_invalidate(start, bytes);
  return true;
}
#else
void *pages_map_for_code(size_t bytes) { return map(bytes, PROT_READ | PROT_WRITE, 0); }

static bool protect(char *start, size_t bytes, int protection) {
  size_t before = (uintptr_t)start % page_bytes();
  return mprotect(start - before, before + bytes, protection) == 0;
}

bool code_make_writable(char *start, size_t bytes) {
  return protect(start, bytes, PROT_READ | PROT_WRITE);
}

void code_write(char *start, const void *source, size_t bytes) { memcpy(start, source, bytes); }

bool code_make_executable(char *start, size_t bytes) {
  __builtin___clear_cache(start, start + bytes);
  return protect(start, bytes, PROT_READ | PROT_EXEC);
}
#endif
