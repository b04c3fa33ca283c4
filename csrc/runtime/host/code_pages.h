// Executable memory for kernels. No thread can both write and run a page at once, and none that
// holds a running kernel changes its protection. The host's lock guards all of this.
#pragma once

#include "base/scope.h"

typedef struct CodeChunk CodeChunk;

// Zero-initialised holds nothing.
typedef struct {
  CodeChunk *chunk;
  const char *start; // aligned to 64 bytes
  size_t bytes;
} CodeSpan;

typedef struct {
  const void *source;
  size_t bytes;
  CodeSpan *span; // filled in, to be given to code_free()
} CodeRequest;

// Copies the pieces next to one another and to earlier ones. Many cost no more calls than one.
void code_install(const CodeRequest *requests, size_t count);
void code_free(CodeSpan span);

// These must surround running the code whenever the host's lock may be given up meanwhile.
void code_enter(CodeSpan span);
void code_leave(CodeSpan span);

// Tells `perf` the code's name, if UOPC_PERF_MAP asks for that.
void code_announce(CodeSpan span, const char *name);
