// Typed memory on a device.
#pragma once

#include "base/platform/thread.h"
#include "runtime/device.h"
#include "tensor/graph/lazy.h"

typedef struct {
  Storage storage;
  Device *device;
  DType dtype;
  int64_t size;
  void *memory;     // NULL until it is allocated; a mere handle unless buffer_is_on_host()
  Resource *lender; // owns the memory if the buffer does not; no plan writes to such memory
  bool is_shared;   // another library has been given the memory, or lent it, and may write to it
  unsigned readers; // the runs of plans that now have it as an input
  ThreadId updater; // the thread whose run has taken the memory, until that run ends
  unsigned forks_when_taken;
} Buffer;

Buffer *buffer_new(Device *device, int64_t size, DType dtype);
static inline size_t buffer_bytes(const Buffer *buffer) {
  return (size_t)buffer->size * dtype_bytes(buffer->dtype) * dtype_lanes(buffer->dtype);
}
// Does nothing if it is already allocated.
void buffer_allocate(Buffer *buffer);
// Of a buffer that is not allocated: host memory to write its first contents to, at once.
void *buffer_allocate_to_fill(Buffer *buffer);
// Of a buffer that is not allocated: reads another's memory, and keeps that alive.
void buffer_borrow(Buffer *buffer, void *memory, Resource *lender);
void buffer_deallocate(Buffer *buffer);
// Where the host can read it without a device's help, or NULL.
const void *buffer_host_contents(const Buffer *buffer);
// Moves the memory of a buffer to one like it that has none.
void buffer_take(Buffer *buffer, Buffer *giver);
// Around a time in which a run has the buffer's memory.
void buffer_begin_update(Buffer *buffer);
void buffer_end_update(Buffer *buffer);
// If another thread is in such a time, lets that go on a while and returns true.
bool buffer_wait_for_update(const Buffer *buffer);
// These wait for that, and fail unless the buffer is allocated and has exactly that many bytes.
void buffer_check_copy(const Buffer *buffer, size_t bytes);
void buffer_copy_in(Buffer *buffer, const void *source, size_t bytes);
void buffer_copy_out(const Buffer *buffer, void *destination, size_t bytes);

// The storage of a BUFFER node, made on first use.
Buffer *buffer_of(UOp *node);

typedef struct {
  double kernel_count, operations, bytes_accessed, seconds, bytes_in_use;
} Counters;
extern Counters counters;

// The bytes are negative for memory that is given back.
static inline void count_memory(Device *device, double bytes) {
  counters.bytes_in_use += bytes;
  device->bytes_in_use += bytes;
}

// host/memory.c: blocks start and end at multiples of this. Large ones are kept for reuse.
enum { HOST_ALIGNMENT = 64 };
extern const Allocator host_allocator;
// An allocated buffer for the intermediates of one run. All runs use the same block in turn.
Buffer *host_arena(Device *device, size_t bytes);
// For a run that will come again. Memory past the limit is kept only while a reservation lives,
// which is put in `*reservation` if it is needed and there is none yet.
void host_reserve(Resource **reservation, size_t arena_bytes, size_t result_bytes);
static inline bool device_is_host(const Device *device) {
  return device->backend->allocator == &host_allocator;
}
static inline bool buffer_is_on_host(const Buffer *buffer) {
  return device_is_host(buffer->device);
}
