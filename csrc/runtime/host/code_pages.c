// Code is appended to a private mapping whose used pages are executable and whose others are
// writable. To share its last used page, that is made writable for a moment, which is safe if no
// kernel in the chunk is running: none can start while we hold the host's lock. Otherwise the new
// code starts on a fresh page. Nothing is shared with a forked child.
#include "runtime/host/code_pages.h"

#include <errno.h>
#include <stdlib.h>

#include "base/platform/files.h"
#include "base/platform/pages.h"
#include "base/platform/process.h"

enum { CHUNK_BYTES = 256 << 10, ALIGNMENT = 64 };

struct CodeChunk {
  char *start;
  size_t bytes, used, spans, running;
  uint16_t users[]; // for each page, the spans that reach into it
};

static CodeChunk *current;

static size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

static void drop_if_unused(CodeChunk *chunk) {
  if (!chunk || chunk->spans) return;
  if (chunk == current) current = NULL;
  pages_unmap(chunk->start, chunk->bytes);
  free(chunk);
}

static void start_chunk(size_t least_bytes) {
  size_t bytes = MAX(round_up(least_bytes, page_bytes()), CHUNK_BYTES);
  CodeChunk *chunk = heap_alloc(sizeof *chunk + bytes / page_bytes() * sizeof chunk->users[0]);
  chunk->bytes = bytes;
  chunk->start = allocation_fails() ? NULL : pages_map_for_code(bytes);
  if (!chunk->start) {
    free(chunk);
    fail(ERROR_MEMORY, "could not allocate %zu bytes for code", bytes);
  }
  drop_if_unused(current);
  current = chunk;
}

// Leaves `current` with room for `bytes`, all of it writable.
static void make_room(size_t bytes) {
  if (current && current->used + bytes <= current->bytes && current->used % page_bytes() &&
      (current->running || !code_make_writable(current->start + current->used, 1)))
    current->used = round_up(current->used, page_bytes());
  if (!current || current->used + bytes > current->bytes) start_chunk(bytes);
}

static size_t first_page(CodeSpan span) {
  return (size_t)(span.start - span.chunk->start) / page_bytes();
}
static size_t last_page(CodeSpan span) {
  return (size_t)(span.start + span.bytes - 1 - span.chunk->start) / page_bytes();
}

void code_install(const CodeRequest *requests, size_t count) {
  size_t total = 0;
  for (size_t i = 0; i < count; i++) total += round_up(requests[i].bytes, ALIGNMENT);
  if (!total) return;
  make_room(total);
  CodeChunk *chunk = current;
  size_t first = chunk->used;
  for (size_t i = 0; i < count; i++) {
    size_t bytes = requests[i].bytes;
    code_write(chunk->start + chunk->used, requests[i].source, bytes);
    CodeSpan span = {chunk, chunk->start + chunk->used, bytes};
    for (size_t page = first_page(span); page <= last_page(span); page++) chunk->users[page]++;
    chunk->used += round_up(bytes, ALIGNMENT);
    chunk->spans++;
    *requests[i].span = span;
  }
  if (code_make_executable(chunk->start + first, total)) return;
  current = NULL;
  fail(ERROR_COMPILE, "cannot make the kernel's code executable: %s", strerror(errno));
}

void code_free(CodeSpan span) {
  CodeChunk *chunk = span.chunk;
  if (!chunk) return;
  size_t first = first_page(span), end = last_page(span) + 1;
  for (size_t page = first; page < end; page++) chunk->users[page]--;
  // A program that makes and drops one kernel after another keeps its chunk.
  if (--chunk->spans == 0 && (chunk != current || chunk->bytes > CHUNK_BYTES)) {
    drop_if_unused(chunk);
    return;
  }
  first += chunk->users[first] != 0;
  end -= chunk->users[end - 1] || (chunk == current && end * page_bytes() > chunk->used);
  if (first < end) pages_discard(chunk->start + first * page_bytes(), (end - first) * page_bytes());
}

void code_enter(CodeSpan span) { span.chunk->running++; }
void code_leave(CodeSpan span) { span.chunk->running--; }

void code_announce(CodeSpan span, const char *name) {
  const char *wanted = getenv("UOPC_PERF_MAP");
  if (!wanted || !*wanted || strcmp(wanted, "0") == 0) return;
  Text symbol = {0};
  text_identifier(&symbol, name);
  const char *path = format_string("/tmp/perf-%d.map", process_id()); // where perf looks
  const char *line =
      format_string("%zx %zx %s\n", (size_t)span.start, span.bytes, text_string(&symbol));
  if (!file_append(path, line)) fail(ERROR_RUNTIME, "cannot write %s: %s", path, strerror(errno));
}
