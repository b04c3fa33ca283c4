// A GPU's memory, lent to another library in the process or borrowed from one. Only CUDA and HIP
// have addresses that libraries can share. Their work goes to the default stream.
#pragma once

#include "runtime/buffer.h"

typedef enum { ADDRESSES_NONE, ADDRESSES_CUDA, ADDRESSES_HIP } AddressKind;
// Needs no hardware. `ordinal` gets the GPU's number.
AddressKind device_address_kind(const Device *device, int *ordinal);

// The address of an allocated buffer, all work on which is then in the stream. It stays valid until
// the loan ends, as long as the caller keeps the buffer: the device is not released in between.
char *gpu_lend(const Buffer *buffer);
void gpu_end_loan(const Device *device); // never fails

// Kernels may assume that a buffer starts at a multiple of this, as the drivers' blocks do.
enum { GPU_ALIGNMENT = 256 };
// As buffer_borrow(). The lender is released only when the device has finished its work.
void gpu_borrow(Buffer *buffer, void *address, Resource *lender);
// What gpu_borrow() was given, or NULL.
Resource *gpu_lender(const Buffer *buffer);
