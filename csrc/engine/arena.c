#include "engine/arena.h"

struct Arena {
  Resource resource;
  Buffer *buffer; // NULL once a larger arena has replaced it
  bool is_lent;
};

static Arena *shared;

static void stop_sharing(void) {
  if (!shared) return;
  release(shared->buffer);
  shared->buffer = NULL;
  shared = NULL;
}

static void destroy_arena(Resource *arena) {
  if ((Arena *)arena == shared) stop_sharing();
}

static void give_back(void *buffer) {
  if (shared && shared->buffer == buffer) shared->is_lent = false;
}

static Buffer *lend_shared(void) {
  Buffer *buffer = hold(shared->buffer);
  shared->is_lent = true;
  defer(give_back, buffer);
  return buffer;
}

Buffer *arena_borrow(Device *device, size_t bytes, Arena **owned) {
  bool is_enough = shared && buffer_bytes(shared->buffer) >= bytes;
  if (is_enough && !shared->is_lent) return lend_shared();
  Buffer *buffer = buffer_new(device, (int64_t)bytes, DT_UINT8);
  if (is_enough || !owned) {
    buffer_allocate(buffer);
    return buffer;
  }
  // The blocks that plain calls left for reuse would now lie idle.
  stop_sharing();
  host_allocator.release(&host_allocator);
  buffer_allocate(buffer);
  if (!*owned) *owned = retain(resource_new(sizeof(Arena), destroy_arena));
  shared = *owned;
  shared->buffer = retain(buffer);
  return lend_shared();
}

void arena_keep(const Buffer *buffer) {
  if (shared && shared->buffer == buffer) stop_sharing();
}
