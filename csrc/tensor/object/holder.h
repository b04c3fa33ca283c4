// A place that holds one Tensor or none, such as the input of a Func.
//
// It is an empty Tensor whose grad is what it holds, so that a recording treats that as any grad:
// as an input if the function reads it first, and as an effect if the function sets it.
#pragma once

#include "tensor/object/autograd.h"

static inline Tensor *make_holder(void) {
  return make_tensor(tensor_iota(arg_string("CPU"), DT_INT32, 0));
}
// Lent by the holder, until that is given another.
static inline Tensor *held_by(Tensor *holder) { return grad_of(holder); }
// Needs no scope unless a recording is under way.
static inline void put_in(Tensor *holder, Tensor *tensor) {
  store_grad(stand_in_for(holder), stand_in_for(tensor));
}
