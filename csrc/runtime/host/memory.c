// Fresh pages cost a fault each, which can take longer than the kernel that fills them, so freed
// blocks are kept and handed out again.
#include <stdlib.h>

#include "base/platform/pages.h"
#include "runtime/buffer.h"
#include "runtime/host/blocks.h"
#include "runtime/host/pool.h"

enum { SMALLEST_KEPT = 16 << 10, MOST_BLOCKS = 1024, MOST_BYTES_KEPT = 512 << 20 };
enum { COPIED_PIECE = 256 << 10 };

typedef struct {
  void *memory;
  size_t bytes;
} Block;

// Small blocks of one size, since aligned_alloc() has no quick path. Sanitizers must see each free.
#ifdef __SANITIZE_ADDRESS__
enum { MOST_SHELVED = 0 };
#else
enum { MOST_SHELVED = 8 };
#endif
typedef struct {
  void *first; // each block starts with the address of the next
  int count;
} Shelf;

static Block kept[MOST_BLOCKS]; // oldest first
static size_t kept_count, kept_bytes;
static Shelf shelves[SMALLEST_KEPT / HOST_ALIGNMENT];
static Block idle_arena;
static size_t reservations, reserved_bytes; // the most that any has asked for results

// Eight sizes for each power of two, so that nearly equal requests share blocks.
static size_t block_bytes(size_t bytes) {
  size_t grain = bytes >= 4 * (size_t)HUGE_PAGE
                     ? HUGE_PAGE
                     : MAX((size_t)1 << ceil_log2(bytes) >> 4, HOST_ALIGNMENT);
  return (MAX(bytes, 1) + grain - 1) & ~(grain - 1);
}

static void *take_kept(size_t index) {
  void *memory = kept[index].memory;
  kept_bytes -= kept[index].bytes;
  memmove(&kept[index], &kept[index + 1], (--kept_count - index) * sizeof kept[0]);
  return memory;
}

static void *take_shelved(Shelf *shelf) {
  void *memory = shelf->first;
  shelf->first = *(void **)memory;
  shelf->count--;
  return memory;
}

static Shelf *shelf_for(size_t bytes) {
  return bytes < SMALLEST_KEPT ? &shelves[bytes / HOST_ALIGNMENT] : NULL;
}

static void drop_oldest(void) {
  size_t bytes = kept[0].bytes;
  block_unmap(take_kept(0), bytes);
}

static void drop_idle_arena(void) {
  if (idle_arena.memory) block_unmap(idle_arena.memory, idle_arena.bytes);
  idle_arena = (Block){0};
}

static void trim(const Allocator *self) {
  (void)self;
  drop_idle_arena();
  while (kept_count) drop_oldest();
  for (size_t i = 0; i < COUNT_OF(shelves); i++)
    while (shelves[i].count) free(take_shelved(&shelves[i]));
}

static _Noreturn void refuse(size_t bytes) {
  fail(ERROR_MEMORY, "could not allocate a buffer of %zu bytes", bytes);
}

static void *allocate(const Allocator *self, size_t wanted) {
  size_t bytes = block_bytes(wanted);
  if (allocation_fails()) refuse(wanted);
  Shelf *shelf = shelf_for(bytes);
  if (shelf && shelf->count) return take_shelved(shelf);
  for (size_t i = kept_count; !shelf && i-- > 0;)
    if (kept[i].bytes == bytes) return take_kept(i);
  void *memory = block_map(bytes);
  if (!memory) trim(self);
  if (!memory && !(memory = block_map(bytes))) refuse(wanted);
  return memory;
}

static void make_room(size_t bytes) {
  while (kept_count == MOST_BLOCKS || kept_bytes + bytes > MOST_BYTES_KEPT + reserved_bytes)
    drop_oldest();
}

static void give_back(void *memory, size_t wanted) {
  size_t bytes = block_bytes(wanted);
  Shelf *shelf = shelf_for(bytes);
  if (shelf && shelf->count < MOST_SHELVED) {
    *(void **)memory = shelf->first;
    *shelf = (Shelf){memory, shelf->count + 1};
    return;
  }
  if (shelf || bytes > MOST_BYTES_KEPT + reserved_bytes) {
    block_unmap(memory, bytes);
    return;
  }
  make_room(bytes);
  kept[kept_count].memory = memory;
  kept[kept_count++].bytes = bytes;
  kept_bytes += bytes;
}

typedef struct {
  char *to;
  const char *from;
  size_t bytes;
} Copy;

static void copy_piece(void *context, int64_t index, int worker) {
  (void)worker;
  const Copy *copy = context;
  size_t start = (size_t)index * COPIED_PIECE;
  memcpy(copy->to + start, copy->from + start, MIN(COPIED_PIECE, copy->bytes - start));
}

// Threads share a large copy as they will the next kernel, so each finds its part in its own cache.
static void copy_in(void *memory, const void *source, size_t bytes) {
  uintptr_t to = (uintptr_t)memory, from = (uintptr_t)source;
  if (bytes < 4 * (size_t)COPIED_PIECE || MAX(to, from) - MIN(to, from) < bytes) {
    if (bytes) memmove(memory, source, bytes);
    return;
  }
  int threads = pool_threads();
  int64_t pieces = (int64_t)((bytes - 1) / COPIED_PIECE + 1);
  pool_run(copy_piece, &(Copy){memory, source, bytes}, pieces, (int)MIN(pieces, threads));
}

static void copy_out(void *destination, void *memory, size_t bytes) {
  copy_in(destination, memory, bytes);
}

static void *allocate_to_fill(const Allocator *self, size_t bytes, void **contents) {
  return *contents = allocate(self, bytes);
}

const Allocator host_allocator = {allocate, give_back, copy_in, copy_out, trim, allocate_to_fill};

typedef struct {
  Buffer buffer;
  Block block;
} Arena;

static void drop_unreserved_arena(void) {
  if (idle_arena.bytes > MOST_BYTES_KEPT && !reservations) drop_idle_arena();
}

static void end_reservation(Resource *unused) {
  (void)unused;
  if (!--reservations) reserved_bytes = 0;
  drop_unreserved_arena();
  make_room(0);
}

void host_reserve(Resource **reservation, size_t arena_bytes, size_t result_bytes) {
  if (*reservation || (arena_bytes <= MOST_BYTES_KEPT && result_bytes <= MOST_BYTES_KEPT / 2))
    return;
  *reservation = retain(resource_new(sizeof(Resource), end_reservation));
  reservations++;
  reserved_bytes = MAX(reserved_bytes, result_bytes);
}

static void destroy_arena(Resource *resource) {
  const Arena *arena = (Arena *)resource;
  if (!arena->block.memory) return;
  count_memory(arena->buffer.device, -(double)arena->buffer.size);
  if (arena->block.bytes < idle_arena.bytes) {
    block_unmap(arena->block.memory, arena->block.bytes);
    return;
  }
  drop_idle_arena();
  idle_arena = arena->block;
  drop_unreserved_arena();
}

Buffer *host_arena(Device *device, size_t bytes) {
  Arena *arena = resource_new(sizeof *arena, destroy_arena);
  if (idle_arena.bytes < bytes) {
    drop_idle_arena();
    idle_arena = (Block){allocate(&host_allocator, bytes), block_bytes(bytes)};
  }
  arena->block = idle_arena;
  idle_arena = (Block){0};
  arena->buffer.device = device;
  arena->buffer.dtype = DT_UINT8;
  arena->buffer.size = (int64_t)bytes;
  arena->buffer.memory = arena->block.memory;
  count_memory(device, (double)bytes);
  return &arena->buffer;
}
