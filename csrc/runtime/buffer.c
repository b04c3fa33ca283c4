#include "runtime/buffer.h"

#include "base/wait.h"
#include "runtime/gpu/gpu.h"
#include "tensor/graph/uses.h"

Counters counters;

static void destroy_buffer(Resource *buffer) {
  buffer_deallocate((Buffer *)buffer);
  release(((Buffer *)buffer)->lender);
}

Buffer *buffer_new(Device *device, int64_t size, DType dtype) {
  if (!dtype_is_value(dtype)) fail(ERROR_TYPE, "a buffer cannot hold %s", dtype_string(dtype));
  if (size < 0) fail(ERROR_VALUE, "a buffer cannot have %lld elements", (long long)size);
  if (size > INT64_MAX / 2 / dtype_bytes(dtype) / dtype_lanes(dtype))
    fail(ERROR_MEMORY, "%lld elements of %s cannot fit in memory", (long long)size,
         dtype_string(dtype));
  Buffer *buffer = resource_new(sizeof *buffer, destroy_buffer);
  buffer->device = device;
  buffer->dtype = dtype;
  buffer->size = size;
  return buffer;
}

void buffer_allocate(Buffer *buffer) {
  if (buffer->memory) return;
  const Allocator *allocator = buffer->device->backend->allocator;
  buffer->memory = allocator->allocate(allocator, buffer_bytes(buffer));
  count_memory(buffer->device, (double)buffer_bytes(buffer));
}

void *buffer_allocate_to_fill(Buffer *buffer) {
  const Allocator *allocator = buffer->device->backend->allocator;
  void *contents;
  buffer->memory = allocator->allocate_to_fill(allocator, buffer_bytes(buffer), &contents);
  count_memory(buffer->device, (double)buffer_bytes(buffer));
  return contents;
}

void buffer_borrow(Buffer *buffer, void *memory, Resource *lender) {
  buffer->memory = memory;
  buffer->lender = retain(lender);
  buffer->storage.is_filled = buffer->is_shared = true;
}

void buffer_deallocate(Buffer *buffer) {
  if (buffer->lender) return;
  if (!buffer->memory) return;
  buffer->device->backend->allocator->free(buffer->memory, buffer_bytes(buffer));
  buffer->memory = NULL;
  buffer->storage.is_filled = false;
  count_memory(buffer->device, -(double)buffer_bytes(buffer));
}

const void *buffer_host_contents(const Buffer *buffer) {
  return !buffer->memory || buffer_is_on_host(buffer) ? buffer->memory
                                                      : gpu_memory_saved(buffer->memory);
}

void buffer_take(Buffer *buffer, Buffer *giver) {
  buffer->memory = giver->memory;
  giver->memory = NULL;
}

void buffer_begin_update(Buffer *buffer) {
  buffer->is_shared = false; // whoever shared it has let go
  buffer->updater = thread_self();
  buffer->forks_when_taken = fork_count();
}

void buffer_end_update(Buffer *buffer) {
  buffer->updater = 0;
  host_wake_waiters();
}

bool buffer_wait_for_update(const Buffer *buffer) {
  if (!buffer->updater) return false;
  if (buffer->updater == thread_self())
    fail(ERROR_RUNTIME, "a callback cannot read a tensor that its caller is updating in place");
  if (buffer->forks_when_taken != fork_count())
    fail(ERROR_RUNTIME, "another thread was updating the tensor in place when the process forked");
  host_wait();
  return true;
}

void buffer_check_copy(const Buffer *buffer, size_t bytes) {
  while (buffer_wait_for_update(buffer)) continue;
  if (!buffer->memory) fail(ERROR_ASSERTION, "the buffer is not allocated");
  if (bytes != buffer_bytes(buffer))
    fail(ERROR_ASSERTION, "size mismatch: %zu bytes were given for a buffer of %zu (%lld of %s)",
         bytes, buffer_bytes(buffer), (long long)buffer->size, dtype_string(buffer->dtype));
}

void buffer_copy_in(Buffer *buffer, const void *source, size_t bytes) {
  buffer_check_copy(buffer, bytes);
  buffer->device->backend->allocator->copy_in(buffer->memory, source, bytes);
  buffer->storage.is_filled = true;
}

void buffer_copy_out(const Buffer *buffer, void *destination, size_t bytes) {
  buffer_check_copy(buffer, bytes);
  buffer->device->backend->allocator->copy_out(destination, buffer->memory, bytes);
}

Buffer *buffer_of(UOp *node) {
  TensorInfo *info = tensor_info(node);
  if (!info->storage)
    tensor_set_storage(node, &buffer_new(device_named(buffer_node_device(node)),
                                         buffer_node_size(node), dtype_base(node->dtype))
                                  ->storage);
  return (Buffer *)info->storage;
}
