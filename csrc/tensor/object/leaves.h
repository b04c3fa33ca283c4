// The tensors that have required gradients, by the number in their TRACK nodes. Graphs outlive
// tensors, so a number finds nothing once its tensor has been forgotten.
#pragma once

#include <stdint.h>

typedef struct Tensor Tensor;

// A positive number. The table does not own the tensor.
int64_t register_leaf(Tensor *tensor);
void forget_leaf(int64_t number);
Tensor *find_leaf(int64_t number); // or NULL
