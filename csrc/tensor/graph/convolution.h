// Convolutions over any number of axes, as sums of products of views.
//
// A convolution relates images (batch, channels, ...), filters (outputs, channels / groups, ...)
// and responses (batch, outputs, ...). Each of the three can be made from the other two, and the
// gradients of each such form are the other two forms. The chain rule through the windows would
// store them all, so a result is marked with a FORMULA that says which form it is.
#pragma once

#include "tensor/graph/lazy.h"

// `geometry` is (groups, whether the device is a GPU, and for each axis (stride, dilation, padding
// before, padding after)). Negative padding crops. The operands have one dtype, and shapes that
// suit each other.
UOp *tensor_convolve(UOp *images, UOp *filters, Arg geometry);
// The transpose, which makes images that the windows just cover once they are padded.
UOp *tensor_convolve_transposed(UOp *responses, UOp *filters, Arg geometry);

bool is_convolution(const UOp *marker);
// The marker's form for each row of its operands. Filters that are the second may have no rows.
UOp *convolution_of_rows(UOp *marker, UOp *first, UOp *second);

// As derivative(), of a FORMULA that names a form.
UOp *convolution_derivative(UOp *marker, UOp *gradient, uint32_t source);
