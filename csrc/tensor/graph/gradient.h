// Reverse-mode differentiation, from tensor graphs to tensor graphs.
#pragma once

#include "tensor/graph/lazy.h"

// The gradient of `root` with respect to each target, given that of the root. An entry is NULL
// where none flows. The results can be differentiated in turn.
UOp **tensor_gradients(UOp *root, UOp *root_gradient, UOp *const *targets, size_t count);

// The TRACK nodes that gradients flow to.
UOpList tracked_nodes(UOp *root);

// derivatives.c: the gradient of one source, or NULL. `node` gives the op and its sources, and
// `value` is either it or its TWIN.
UOp *derivative(UOp *node, UOp *value, UOp *gradient, uint32_t source);
