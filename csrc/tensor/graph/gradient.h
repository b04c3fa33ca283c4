// Reverse-mode differentiation, from tensor graphs to tensor graphs.
#pragma once

#include "tensor/graph/lazy.h"

// The gradient of `root` with respect to each target, given that of the root. An entry is NULL
// where none flows. The results can be differentiated in turn.
UOp **tensor_gradients(UOp *root, UOp *root_gradient, UOp *const *targets, size_t count);

// The same from several roots. One whose seed is NULL is left out.
UOp **gradients_from(UOp *const *roots, UOp *const *seeds, size_t root_count, UOp *const *targets,
                     size_t count);
bool stops_gradients(const UOp *node);

// The TRACK nodes that gradients flow to.
UOpList tracked_nodes(UOp *root);

// derivatives.c: the gradient of one source, or NULL. `node` gives the op and its sources, and
// `value` is either it or its TWIN.
UOp *derivative(UOp *node, UOp *value, UOp *gradient, uint32_t source);

// loop_gradient.c: the gradient of each source of a loop, given that of each output. An entry of
// either may be NULL, and is unless the source is wanted.
UOp **loop_gradients(UOp *call, UOp *const *given, const bool *is_wanted);
