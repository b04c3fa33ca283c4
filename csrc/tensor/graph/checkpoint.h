// Values whose gradients compute again what lies between them and some inputs, and so keep only
// the inputs. Such a value is marked as FORMULA(value, inputs...).
#pragma once

#include "base/map.h"
#include "tensor/graph/lazy.h"

// Each input is an ALIAS that only the function to be computed again has read.
UOp *tensor_checkpoint(UOp *value, UOp *const *inputs, size_t count);
bool is_checkpoint(const UOp *node);

// What one reverse pass has computed again. Zero-initialised is empty.
typedef struct {
  Map copies;
  Map regions; // by first input
} Recomputation;

// For a pass that has come to the marker with this gradient, which it is to replace by the result.
UOp *recompute(Recomputation *recomputation, UOp *marker, UOp *gradient);
// What a derivative is to read in place of the node.
static inline UOp *recomputed(const Recomputation *recomputation, UOp *node) {
  UOp *copy = map_get(&recomputation->copies, node);
  return copy ? copy : node;
}
