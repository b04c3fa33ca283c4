// Makes, runs and frees code and blocks on a double of a system whose pages have argv[1] bytes, and
// prints what it finds of the processor. It is linked with --wrap for the functions below.
//
// With __APPLE__ the double has the rules of macOS on Apple's processors, and sysctl's numbers are
// in the environment.
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/platform/cpu.h"
#include "runtime/host/blocks.h"
#include "runtime/host/code_pages.h"

enum { KERNELS = 40, STEPS = 1500, MOST_BYTES = 300 << 10, BLOCKS = 120 };

static size_t page;
static CodeSpan spans[KERNELS];
static int answers[KERNELS], running = -1;
static struct {
  char *start;
  size_t bytes;
} jit[STEPS], flushed;

static void run(int kernel) { assert(((int (*)(void))spans[kernel].start)() == answers[kernel]); }

static size_t whole_pages(const void *start, size_t bytes) {
  assert((uintptr_t)start % page == 0);
  return (bytes + page - 1) / page * page;
}

void *__real_mmap(void *start, size_t bytes, int protection, int flags, int file, off_t offset);
int __real_mprotect(void *start, size_t bytes, int protection);
int __real_madvise(void *start, size_t bytes, int advice);
int __real_munmap(void *start, size_t bytes);

int __wrap_getpagesize(void) { return (int)page; }

void *__wrap_mmap(void *start, size_t bytes, int protection, int flags, int file, off_t offset) {
  bool is_jit = false;
#ifdef __APPLE__
  is_jit = flags & MAP_JIT;
  assert(!is_jit || protection == (PROT_READ | PROT_WRITE | PROT_EXEC));
  flags &= ~MAP_JIT;
#endif
  assert(is_jit || !(protection & PROT_EXEC));
  bytes = whole_pages(start, bytes);
  char *mapped = __real_mmap(NULL, bytes + page, is_jit ? PROT_READ | PROT_EXEC : protection, flags,
                             file, offset);
  mapped += -(uintptr_t)mapped % page;
  static int count;
  if (is_jit) jit[count].start = mapped, jit[count++].bytes = bytes;
  return mapped;
}

int __wrap_mprotect(void *start, size_t bytes, int protection) {
  assert(!jit[0].start && !(protection & PROT_WRITE && protection & PROT_EXEC));
  int result = __real_mprotect(start, whole_pages(start, bytes), protection);
  if (running >= 0) run(running);
  return result;
}

int __wrap_madvise(void *start, size_t bytes, int advice) {
  return __real_madvise(start, whole_pages(start, bytes),
                        advice == MADV_FREE ? MADV_DONTNEED : advice);
}

int __wrap_munmap(void *start, size_t bytes) {
  for (int i = 0; jit[i].start; i++)
    if (jit[i].start == start) jit[i].bytes = 0;
  return __real_munmap(start, whole_pages(start, bytes));
}

#ifdef __APPLE__
void pthread_jit_write_protect_np(int enabled) {
  for (int i = 0; jit[i].start; i++)
    if (jit[i].bytes)
      __real_mprotect(jit[i].start, jit[i].bytes, PROT_READ | (enabled ? PROT_EXEC : PROT_WRITE));
}

void sys_icache_invalidate(void *start, size_t bytes) {
  flushed.start = start, flushed.bytes = bytes;
  __builtin___clear_cache(flushed.start, flushed.start + bytes);
}

int sysctlbyname(const char *name, void *value, size_t *bytes, void *new, size_t new_bytes) {
  if (!getenv(name)) return -1;
  memcpy(value, &(int){atoi(getenv(name))}, *bytes = sizeof(int));
  return 0;
}

void __tlv_atexit(void (*handler)(void *), void *data) {}
size_t pthread_get_stacksize_np(pthread_t thread) { abort(); }
void *pthread_get_stackaddr_np(pthread_t thread) { abort(); }
#endif

// It returns its answer from its last instructions, so it needs its first page and its last.
static void install(int kernel, size_t bytes) {
  static uint32_t words[MOST_BYTES / 4];
  uint32_t last = bytes / 4 - 2, answer = answers[kernel] = rand() % 65536;
#ifdef __aarch64__
  words[0] = 0x14000000 | last;           // b
  words[last] = 0x52800000 | answer << 5; // mov w0
  words[last + 1] = 0xd65f03c0;           // ret
#else
  words[0] = 0xe9 | (4 * last - 5) << 8; // jmp
  words[1] = 0;
  words[last] = 0xb8 | answer << 8; // mov eax
  words[last + 1] = 0xc300;         // ret
#endif
  code_install(&(CodeRequest){words, bytes, &spans[kernel]}, 1);
#ifdef __APPLE__
  const char *start = spans[kernel].start;
  assert(flushed.start <= start && start + bytes <= flushed.start + flushed.bytes);
#endif
}

static void use_code(void) {
  for (int step = 0, previous = 0; step < STEPS; step++) {
    int kernel = rand() % KERNELS;
    code_free(spans[kernel]);
    running = previous != kernel && spans[previous].chunk && rand() % 4 == 0 ? previous : -1;
    if (running >= 0) code_enter(spans[running]);
    install(kernel, 16 + rand() % (rand() % 20 ? 3000 : MOST_BYTES - 16) / 4 * 4);
    if (running >= 0) code_leave(spans[running]);
    for (int i = 0; i < KERNELS; i++)
      if (spans[i].chunk) run(i);
    previous = kernel;
  }
  running = -1;
}

static void use_blocks(void) {
  char *blocks[BLOCKS];
  size_t bytes[BLOCKS];
  for (int i = 0; i < BLOCKS; i++) {
    bytes[i] = (size_t)(9 + rand() % 8) << (i % 30 ? 14 : 18);
    blocks[i] = memset(block_map(bytes[i]), i + 1, bytes[i]);
  }
  for (int first = 0; first < 2; first++)
    for (int i = first; i < BLOCKS; i += 2) {
      assert(blocks[i][0] == i + 1 && blocks[i][bytes[i] - 1] == i + 1);
      block_unmap(blocks[i], bytes[i]);
    }
}

static void use_pages(void *unused) {
  use_code();
  use_blocks();
  printf("%s %d %ld\n", isa_name(cpu_isa()), cpu_threads(), cpu_cache_bytes());
}

int main(int count, char **words) {
  page = atoi(words[1]);
  if (!scope_run(use_pages, NULL)) return 0;
  puts(error_message());
  return 1;
}
