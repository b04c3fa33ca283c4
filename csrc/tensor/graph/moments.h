// The mean and the variance of float32 or float64 values along some axes, which have a bit each.
//
// Equal values have exactly their own mean and a variance of 0, at any magnitude and length, and a
// mean that is large beside the spread costs no digits.
#pragma once

#include "tensor/graph/lazy.h"

// The plain sum over the count, which keeps the axes with length 1.
UOp *tensor_average(UOp *x, uint32_t axes);

// These keep them too. The variance is over the whole count.
typedef struct {
  UOp *mean, *variance;
} Moments;
Moments tensor_moments(UOp *x, uint32_t axes);

// x - mean, as `rest - drift`. Gradients take the mean in `rest` to be fixed, and `drift`, which is
// 0, is how far it moves. So scaling and shifting the two apart leaves a gradient with two sums.
// That pays where each sum is a pass over memory, as in a batch norm, which also wants the moments.
typedef struct {
  UOp *rest, *drift, *mean, *variance;
} Deviations;
Deviations tensor_deviations(UOp *x, uint32_t axes);

// (x - mean) / sqrt(variance + epsilon), where `epsilon` is a number or a tensor. Its gradient is
// stated, and suits rows that stay in the cache, as a layer norm's do.
UOp *tensor_standardized(UOp *x, uint32_t axes, Arg epsilon);
