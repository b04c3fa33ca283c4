// CUDA_KERNEL_NODE_PARAMS_v1.
#pragma once

typedef struct {
  void *function;
  unsigned groups[3], threads[3], dynamic_shared_bytes;
  void **arguments, **extra;
} KernelNode;
