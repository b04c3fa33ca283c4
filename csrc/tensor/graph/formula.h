// Functions that are computed by a formula of many ops, and whose derivatives are stated.
//
// The chain rule through such a formula gives NaN where one step has a pole, and
// loses digits where steps cancel. So the formula's value is marked as FORMULA(value, operands...),
// whose arg names the function, and gradients go straight to the operands.
#pragma once

#include "tensor/graph/lazy.h"

// `value` is the named function of the operands. All have one shape, and are float32 or float64.
// `axes` has a bit for each along which the function mixes elements.
UOp *tensor_formula(const char *name, uint32_t axes, UOp *value, UOp *const *operands,
                    size_t count);

// For markers that are checked, and differentiated, elsewhere.
UOp *formula_marker(const char *name, uint32_t axes, UOp *value, UOp *const *operands,
                    size_t count);
uint32_t formula_axes(const UOp *marker);

// A marker is never stored, so it would keep its operands for as long as it lived. A CAST that
// changes nothing therefore stands above it, and is cut off from it as any result is.
UOp *formula_result(UOp *marker);
static inline bool tensor_is_formula(const UOp *node) {
  return node->op == OP_CAST && node->src[0]->op == OP_FORMULA;
}

// Whether the first item of the marker's arg is this name.
bool formula_is(const UOp *marker, const char *name);

// As derivative(), of the marker.
UOp *formula_derivative(UOp *marker, UOp *value, UOp *gradient, uint32_t source);
// The same of an elementary function. Fails for any other op.
UOp *function_derivative(UOp *node, UOp *value, UOp *gradient, uint32_t source);
