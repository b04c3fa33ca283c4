#include "base/scope.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/object.h"
#include "base/platform/thread.h"

// Blocks past LARGE_BYTES come from malloc, so that they can grow in place. Sanitizers can only see
// into malloc.
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
enum { CHUNK_BYTES = 1024, LARGE_BYTES = 0, SPARE_CHUNKS = 0, FIRST_HELD = 8, HELD_KEPT = 8 };
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes) ((void)0)
enum { CHUNK_BYTES = 256 << 10, LARGE_BYTES = 64 << 10, SPARE_CHUNKS = 8 };
enum { FIRST_HELD = 1024, HELD_KEPT = 1 << 16 };
#endif
enum { MESSAGE_BYTES = 8192 };

typedef struct Chunk {
  struct Chunk *previous;
  _Alignas(16) char bytes[CHUNK_BYTES];
} Chunk;

typedef struct Deferred {
  struct Deferred *previous;
  void (*cleanup)(void *);
  void *data;
} Deferred;

typedef struct {
  _Alignas(16) Deferred *owner;
} LargeHeader;

typedef struct {
  jmp_buf *landing;
  Chunk *chunk, *spare;
  size_t used, spare_count;
  Deferred *deferred;
  Object **held;
  size_t held_count, held_capacity;
  ErrorKind error;
  char *message;
} Thread;

Host host;
atomic_size_t allocations_until_failure;

// In a loaded library each use of a thread-local variable is a call. The thread that loads it makes
// most calls, so its state is kept apart. A later thread with its id finds that cleared.
static ThreadId loader;
static Thread loaders_state;
static _Thread_local Thread others_state;

__attribute__((constructor)) static void note_loader(void) { loader = thread_self(); }

__attribute__((noinline)) static Thread *other_thread(void) { return &others_state; }

static inline Thread *this_thread(void) {
  return thread_self() == loader ? &loaders_state : other_thread();
}

static void free_chunks(Chunk *chunk) {
  while (chunk) {
    Chunk *previous = chunk->previous;
    free(chunk);
    chunk = previous;
  }
}

static void free_thread(void *state) {
  Thread *self = state;
  free_chunks(self->chunk);
  free_chunks(self->spare);
  free(self->held);
  free(self->message);
  *self = (Thread){0};
}

static bool start_thread(Thread *self) {
  thread_at_exit(free_thread, self);
  self->chunk = calloc(1, sizeof(Chunk));
  self->message = malloc(MESSAGE_BYTES);
  if (self->chunk && self->message) return true;
  free_thread(self);
  return false;
}

// Clean-ups can run host code that enters the core again, so each is unlinked before it runs.
static void unwind(Thread *self, const Deferred *deferred, size_t held) {
  while (self->deferred != deferred) {
    Deferred *last = self->deferred;
    self->deferred = last->previous;
    last->cleanup(last->data);
  }
  while (self->held_count > held) release(self->held[--self->held_count]);
  if (held == 0 && self->held_capacity > HELD_KEPT) {
    free(self->held);
    self->held = NULL;
    self->held_capacity = 0;
  }
}

// A call that a clean-up makes may fail too, with a message of its own.
__attribute__((noinline)) static void unwind_failed(Thread *self, const Deferred *deferred,
                                                    size_t held) {
  char message[MESSAGE_BYTES];
  size_t bytes = strlen(self->message) + 1;
  memcpy(message, self->message, bytes);
  unwind(self, deferred, held);
  memcpy(self->message, message, bytes);
}

static void rewind_scratch(Thread *self, const Chunk *chunk, size_t used) {
  while (self->chunk != chunk) {
    Chunk *last = self->chunk;
    self->chunk = last->previous;
    if (self->spare_count == SPARE_CHUNKS) {
      free(last);
      continue;
    }
    last->previous = self->spare;
    self->spare = last;
    self->spare_count++;
  }
  self->used = used;
}

static ErrorKind attempt(Thread *self, void (*body)(void *), void *data) {
  jmp_buf landing, *outer = self->landing;
  self->landing = &landing;
  if (_setjmp(landing)) {
    self->landing = outer;
    return self->error;
  }
  body(data);
  self->landing = outer;
  return ERROR_NONE;
}

ErrorKind scope_run(void (*body)(void *), void *data) {
  Thread *self = this_thread();
  if (!self->chunk && !start_thread(self)) return ERROR_MEMORY;
  const Chunk *chunk = self->chunk;
  const Deferred *deferred = self->deferred;
  size_t used = self->used, held = self->held_count;
  ErrorKind error = attempt(self, body, data);
  if (error)
    unwind_failed(self, deferred, held);
  else
    unwind(self, deferred, held);
  rewind_scratch(self, chunk, used);
  return error;
}

const char *error_message(void) {
  const char *message = this_thread()->message;
  return message ? message : "out of memory";
}

void fail(ErrorKind kind, const char *format, ...) {
  char message[MESSAGE_BYTES]; // an argument may be the previous message
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  Thread *self = this_thread();
  memcpy(self->message, message, strlen(message) + 1);
  self->error = kind;
  _longjmp(*self->landing, 1);
}

void scope_nest(void (*body)(void *), void *data) {
  ErrorKind error = scope_run(body, data);
  if (error) fail(error, "%s", error_message());
}

void scope_nest_unlocked(void (*body)(void *), void *data) {
  void *token = host.unlock();
  ErrorKind error = scope_run(body, data);
  host.relock(token);
  if (error) fail(error, "%s", error_message());
}

static _Noreturn void out_of_memory(size_t bytes) {
  fail(ERROR_MEMORY, "could not allocate %zu bytes", bytes);
}

__attribute__((noinline)) static bool add_chunk(Thread *self) {
  Chunk *chunk = self->spare;
  if (chunk) {
    self->spare = chunk->previous;
    self->spare_count--;
  } else if (allocation_fails() || !(chunk = malloc(sizeof *chunk))) {
    return false;
  }
  chunk->previous = self->chunk;
  self->chunk = chunk;
  self->used = 0;
  return true;
}

static inline void *bump(Thread *self, size_t bytes) {
  bytes = (bytes + 15) & ~(size_t)15;
  if (self->used + bytes > CHUNK_BYTES && !add_chunk(self)) return NULL;
  self->used += bytes;
  return self->chunk->bytes + self->used - bytes;
}

void defer(void (*cleanup)(void *), void *data) {
  Thread *self = this_thread();
  Deferred *entry = bump(self, sizeof *entry);
  if (!entry) {
    cleanup(data);
    out_of_memory(sizeof(Chunk));
  }
  *entry = (Deferred){self->deferred, cleanup, data};
  self->deferred = entry;
}

__attribute__((noinline)) static void grow_held(Thread *self, Object *adopted) {
  size_t capacity = MAX(self->held_capacity * 2, FIRST_HELD);
  Object **held = allocation_fails() ? NULL : realloc(self->held, capacity * sizeof(Object *));
  if (!held) {
    release(adopted);
    out_of_memory(capacity * sizeof(Object *));
  }
  self->held = held;
  self->held_capacity = capacity;
}

void scope_adopt(Object *object) {
  Thread *self = this_thread();
  if (self->held_count == self->held_capacity) grow_held(self, object);
  self->held[self->held_count++] = object;
}

size_t scope_adopted_count(void) { return this_thread()->held_count; }

void scope_release(size_t first, size_t end) {
  Thread *self = this_thread();
  for (size_t i = end; i-- > first;) release(self->held[i]);
  memmove(self->held + first, self->held + end, (self->held_count - end) * sizeof(Object *));
  self->held_count -= end - first;
}

static void *resize_large(Deferred *owner, size_t bytes) {
  LargeHeader *header = bytes < PTRDIFF_MAX && !allocation_fails()
                            ? realloc(owner->data, sizeof *header + bytes)
                            : NULL;
  if (!header) out_of_memory(bytes);
  owner->data = header;
  header->owner = owner;
  ASAN_POISON_MEMORY_REGION(header, sizeof *header);
  return header + 1;
}

__attribute__((no_sanitize_address)) static Deferred *owner_of(void *block) {
  return ((LargeHeader *)block)[-1].owner;
}

void *scratch(size_t bytes) {
  if (bytes > LARGE_BYTES) {
    defer(free, NULL);
    return resize_large(this_thread()->deferred, bytes);
  }
  void *block = bump(this_thread(), bytes);
  if (!block) out_of_memory(bytes);
  return block;
}

void *scratch_zeroed(size_t bytes) { return memset(scratch(bytes), 0, bytes); }

void *scratch_grow(void *block, size_t bytes, size_t new_bytes) {
  if (bytes > LARGE_BYTES) return resize_large(owner_of(block), new_bytes);
  void *grown = scratch(new_bytes);
  return bytes ? memcpy(grown, block, bytes) : grown;
}

void *scratch_shrink(void *block, size_t bytes, size_t new_bytes) {
  return new_bytes > LARGE_BYTES ? scratch_grow(block, bytes, new_bytes) : block;
}

void scratch_discard(void *block, size_t bytes) {
  if (bytes <= LARGE_BYTES) return;
  Deferred *owner = owner_of(block);
  free(owner->data);
  owner->data = NULL;
}

void *list_grow(void *items, size_t *capacity, size_t item_bytes) {
  size_t grown = MAX(*capacity * 2, 16);
  items = scratch_grow(items, *capacity * item_bytes, grown * item_bytes);
  *capacity = grown;
  return items;
}

// glibc's calloc() passes by its quick lists of small blocks. The compiler would turn malloc() and
// memset() into that, but for the `volatile`.
void *heap_alloc(size_t bytes) {
  enum { SMALL_BYTES = 1024 };
  bool is_small = bytes <= SMALL_BYTES;
  void *volatile block = allocation_fails() ? NULL
                         : is_small         ? malloc(MAX(bytes, 1))
                                            : calloc(1, bytes);
  if (!block) out_of_memory(bytes);
  return is_small ? memset(block, 0, bytes) : block;
}

void *heap_make_room(void *items, size_t count, size_t item_bytes) {
  if (count & (count - 1)) return items;
  void *grown = heap_alloc(MAX(count * 2, 1) * item_bytes);
  if (count) memcpy(grown, items, count * item_bytes);
  free(items);
  return grown;
}

void *heap_copy(const void *items, size_t bytes) {
  return bytes ? memcpy(heap_alloc(bytes), items, bytes) : NULL;
}

char *heap_string(const char *text) {
  size_t bytes = strlen(text) + 1;
  return memcpy(heap_alloc(bytes), text, bytes);
}
