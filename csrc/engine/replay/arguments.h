// The arguments of a call that may be recorded or replayed, and the key that sums them up.
#pragma once

#include "tensor/object/object.h"
#include "tensor/shape/variables.h"

// All that a function can see of a tensor without reading it.
typedef struct {
  Box *tracker, *device;
  int64_t flags;
} Traits;
Traits traits_of(Tensor *tensor);

// In scratch memory. Zero-initialised is empty.
typedef struct {
  TensorList tensors;
  // The tensors' traits and which are the same, the values, and whatever the caller pushes itself.
  // A bound variable is in it without its value.
  LIST(Arg) key;
  Rebinder variables;
  Map later_tensors; // the position of each past the first few
} ReplayArguments;

// The caller owns the tensor for as long as the arguments are used.
void add_tensor_argument(ReplayArguments *arguments, Tensor *tensor);
// A constant, or an expression of bound variables.
void add_value_argument(ReplayArguments *arguments, Arg value);

// The first that the tensor has among the tensors, or -1.
ptrdiff_t argument_position(const ReplayArguments *arguments, const Tensor *tensor);
Box *key_of(const ReplayArguments *arguments);
bool has_key(const ReplayArguments *arguments, const Box *key);
