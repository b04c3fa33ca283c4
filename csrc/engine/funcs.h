// Applying a Func to tensors. Its graph and that graph's plan are kept, so that a small Func costs
// little more than its launch. Gradients flow only through func_tensor().
#pragma once

#include "func/source.h"
#include "runtime/device.h"
#include "tensor/object/object.h"

typedef struct {
  Source *func;    // whose members have been found
  Tensor **inputs; // for each member that is an input
  Box *shape;      // of the result; NULL if the Func's axes give it
  Device *device;  // NULL for that of the tensors, if there are any
} FuncCall;

Tensor *func_tensor(const FuncCall *call);
// The same, computed. Unless `out` is NULL, it gives the shape, is assigned, and is returned.
Tensor *func_realize(const FuncCall *call, Tensor *out);

// Fails unless the node has the input's dtype and rank.
void check_func_input(const Source *input, UOp *node);
void forget_func_graphs(void);
