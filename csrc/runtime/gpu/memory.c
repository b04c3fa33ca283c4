// A buffer's contents are either on the device or, until a kernel next needs them, on the host.
// Freed blocks are kept for reuse, which is safe at once because the queue runs in order.
#include <stdlib.h>

#include "base/platform/thread.h"
#include "runtime/gpu/gpu.h"

enum { SMALLEST_GRAIN = 256, LARGEST_GRAIN = 2 << 20, MOST_KEPT = 1024, KEPT_SHARE = 4 };

typedef struct {
  ListLink link; // among the device's blocks or kept blocks, if it has a handle
  Gpu *gpu;
  size_t bytes;
  uint64_t handle;
  void *saved;    // the contents, if it has no handle
  bool is_moving; // a thread is uploading `saved`, and holds `moving`
  Lock moving;
} Block;

// Eight sizes for each power of two, so that nearly equal requests share blocks.
static size_t rounded(size_t bytes) {
  size_t grain = MIN(MAX((size_t)1 << ceil_log2(bytes) >> 4, SMALLEST_GRAIN), LARGEST_GRAIN);
  return (MAX(bytes, 1) + grain - 1) / grain * grain;
}

static uint64_t take_kept(Block *kept) {
  uint64_t handle = kept->handle;
  kept->gpu->kept_count--;
  kept->gpu->kept_bytes -= rounded(kept->bytes);
  link_remove(&kept->link);
  free(kept);
  return handle;
}

static void drop_oldest(Gpu *gpu) {
  gpu_start_held(); // they may still need it
  gpu->driver->free(gpu, take_kept((Block *)gpu->kept_blocks.previous));
}

bool gpu_make_room(Gpu *gpu, Status status) {
  if (!status || !gpu->kept_count || !gpu->driver->is_out_of_memory(status)) return false;
  while (gpu->kept_count) drop_oldest(gpu);
  return true;
}

static uint64_t new_handle(Gpu *gpu, size_t wanted) {
  size_t bytes = rounded(wanted);
  for (ListLink *link = gpu->kept_blocks.next; link != &gpu->kept_blocks; link = link->next)
    if (rounded(((Block *)link)->bytes) == bytes) return take_kept((Block *)link);
  gpu_open(gpu);
  uint64_t handle = 0;
  Status status;
  do status = gpu->driver->allocate(gpu, bytes, &handle);
  while (gpu_make_room(gpu, status));
  if (status) gpu_check(gpu, status, format_string("allocate a buffer of %zu bytes", wanted));
  return handle;
}

static void place_on_device(void *memory) {
  Block *block = memory;
  if (!block->handle) block->handle = new_handle(block->gpu, block->bytes);
  link_first(&block->gpu->blocks, &block->link);
}

static void place_on_host(void *memory) {
  Block *block = memory;
  block->saved = host_allocator.allocate(&host_allocator, block->bytes);
}

static Block *new_block(Gpu *gpu, size_t bytes, void (*place)(void *)) {
  Block *block = heap_alloc(sizeof *block);
  *block = (Block){.gpu = gpu, .bytes = bytes, .moving = LOCK_FREE};
  link_init(&block->link);
  ErrorKind error = scope_run(place, block);
  if (!error) return block;
  free(block);
  fail(error, "%s", error_message());
}

static void *allocate(const Allocator *self, size_t bytes) {
  return new_block(gpu_of_allocator(self), bytes, place_on_device);
}

static void *allocate_to_fill(const Allocator *self, size_t bytes, void **contents) {
  Block *block = new_block(gpu_of_allocator(self), bytes, place_on_host);
  *contents = block->saved;
  return block;
}

static void give_back(void *memory, size_t bytes) {
  Block *block = memory;
  Gpu *gpu = block->gpu;
  if (block->saved) host_allocator.free(block->saved, bytes);
  block->saved = NULL;
  if (!block->handle || gpus_are_lost) {
    link_remove(&block->link);
    free(block);
    return;
  }
  link_first(&gpu->kept_blocks, &block->link);
  gpu->kept_count++;
  gpu->kept_bytes += rounded(bytes);
  while (gpu->kept_count > MOST_KEPT || gpu->kept_bytes > gpu->memory_bytes / KEPT_SHARE)
    drop_oldest(gpu);
}

// Gives up the host's lock, since a driver may first wait for its whole queue.
static Status upload(Block *block, const void *source, size_t bytes) {
  Gpu *gpu = block->gpu;
  uint64_t handle = block->handle;
  Status status = 0;
  while (bytes) {
    void *token = gpu_unlock(gpu);
    status = gpu->driver->upload(gpu, handle, source, bytes);
    gpu_relock(gpu, token);
    if (!gpu_make_room(gpu, status)) break;
  }
  return status;
}

// Not host_wait(), during which the context could close under the handles that the caller has.
static void await_move(Block *block) {
  while (block->is_moving && !gpus_are_lost) {
    gpu_start_held();
    void *token = gpu_unlock(block->gpu);
    lock_take(&block->moving);
    lock_give(&block->moving);
    gpu_relock(block->gpu, token);
  }
}

// If the upload fails the block has both a handle and its saved contents, and those still count.
uint64_t gpu_memory_handle(void *memory) {
  Block *block = memory;
  await_move(block);
  if (!block->saved) return block->handle;
  place_on_device(block);
  gpu_prepare(block->gpu);
  lock_take(&block->moving);
  block->is_moving = true;
  Status status = upload(block, block->saved, block->bytes);
  block->is_moving = false;
  lock_give(&block->moving);
  gpu_check(block->gpu, status, "copy to its memory");
  host_allocator.free(block->saved, block->bytes);
  block->saved = NULL;
  return block->handle;
}

const void *gpu_memory_saved(const void *memory) { return ((const Block *)memory)->saved; }

static void copy_in(void *memory, const void *source, size_t bytes) {
  Block *block = memory;
  await_move(block);
  if (block->saved) {
    host_allocator.copy_in(block->saved, source, bytes);
    return;
  }
  gpu_prepare(block->gpu);
  gpu_check(block->gpu, upload(block, source, bytes), "copy to its memory");
}

static void copy_out(void *destination, void *memory, size_t bytes) {
  Block *block = memory;
  Gpu *gpu = block->gpu;
  if (block->saved || !bytes) {
    host_allocator.copy_out(destination, block->saved, bytes);
    return;
  }
  gpu_prepare(gpu);
  uint64_t handle = block->handle;
  void *token = gpu_unlock(gpu);
  Status status = gpu->driver->download(gpu, destination, handle, bytes);
  gpu_relock(gpu, token);
  gpu_check(gpu, status, "copy from its memory");
}

void gpu_copy(void *destination, void *source, size_t bytes) {
  Gpu *gpu = ((Block *)source)->gpu;
  uint64_t to = gpu_memory_handle(destination), from = gpu_memory_handle(source);
  gpu_prepare(gpu);
  if (bytes && to != from) gpu_check(gpu, gpu->driver->copy(gpu, to, from, bytes), "copy a buffer");
}

void gpu_evict(Gpu *gpu) {
  while (gpu->blocks.next != &gpu->blocks) {
    Block *block = (Block *)gpu->blocks.next;
    if (!block->saved) {
      void *saved = host_allocator.allocate(&host_allocator, block->bytes);
      Status status =
          block->bytes ? gpu->driver->download(gpu, saved, block->handle, block->bytes) : 0;
      if (status) host_allocator.free(saved, block->bytes);
      gpu_check(gpu, status, "copy from its memory");
      block->saved = saved;
    }
    gpu->driver->free(gpu, block->handle);
    block->handle = 0;
    link_remove(&block->link);
  }
  while (gpu->kept_count) drop_oldest(gpu);
}

Allocator gpu_allocator(void (*release)(const Allocator *self)) {
  return (Allocator){allocate, give_back, copy_in, copy_out, release, allocate_to_fill};
}

static void place_nowhere(void *memory) { (void)memory; }

void *gpu_memory_over(Gpu *gpu, uint64_t handle, size_t bytes) {
  Block *block = new_block(gpu, bytes, place_nowhere);
  block->handle = handle;
  return block;
}
