#include "runtime/loans.h"

#include <stdlib.h>

#include "runtime/gpu/twins.h"

AddressKind device_address_kind(const Device *device, int *ordinal) {
  const Gpu *gpu = gpu_of(device->backend);
  *ordinal = gpu ? gpu->index : 0;
  if (gpu && (gpu->driver == &cuda_driver || gpu->driver == &ptx_driver)) return ADDRESSES_CUDA;
  return gpu && gpu->driver == &hip_driver ? ADDRESSES_HIP : ADDRESSES_NONE;
}

char *gpu_lend(const Buffer *buffer) {
  Gpu *gpu = gpu_of(buffer->device->backend);
  gpu_prepare(gpu);
  char *address = as_pointer(gpu_memory_handle(buffer->memory));
  gpu->loans++;
  return address;
}

void gpu_end_loan(const Device *device) { gpu_of(device->backend)->loans--; }

typedef struct {
  Resource resource;
  Gpu *gpu;
  void *memory;
  Resource *lender;
} Borrowed;

// The lender may reuse the memory at once, in a stream that does not wait for ours.
static void give_back(Resource *resource) {
  Borrowed *borrowed = (Borrowed *)resource;
  Gpu *gpu = borrowed->gpu;
  if (gpu->is_open && !gpus_are_lost) {
    gpu_start_held();
    gpu->driver->synchronize(gpu);
  }
  free(borrowed->memory);
  release(borrowed->lender);
}

void gpu_borrow(Buffer *buffer, void *address, Resource *lender) {
  Gpu *gpu = gpu_of(buffer->device->backend);
  gpu_open(gpu);
  Borrowed *borrowed = resource_new(sizeof *borrowed, give_back);
  borrowed->gpu = gpu;
  borrowed->lender = retain(lender);
  borrowed->memory = gpu_memory_over(gpu, (uintptr_t)address, buffer_bytes(buffer));
  buffer_borrow(buffer, borrowed->memory, &borrowed->resource);
}

Resource *gpu_lender(const Buffer *buffer) {
  return buffer->lender ? ((Borrowed *)buffer->lender)->lender : NULL;
}
