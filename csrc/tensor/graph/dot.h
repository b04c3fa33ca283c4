// The matrix product, as a sum of broadcast products.
#pragma once

#include "tensor/graph/lazy.h"

// Of tensors of one dtype. Leading axes broadcast, and a vector loses its axis.
UOp *tensor_dot(UOp *left, UOp *right);
