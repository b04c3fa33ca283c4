#include "tensor/graph/checkpoint.h"

#include "tensor/graph/formula.h"
#include "tensor/graph/region.h"

UOp *tensor_checkpoint(UOp *value, UOp *const *inputs, size_t count) {
  if (!count || !dtype_is_float(value->dtype)) return value;
  return formula_result(formula_marker("checkpoint", 0, value, inputs, count));
}

bool is_checkpoint(const UOp *node) {
  return node->op == OP_FORMULA && formula_is(node, "checkpoint") && node->source_count > 1;
}

static bool is_worth_storing(UOp *node) {
  return !tensor_is_implicit(node) && tensor_size(node) <= tensor_size(node->tensor->base);
}

// What is made of this copy is not merged with the first computation, nor done before it is needed.
static UOp *copy_after(UOp *gradient, UOp *input) {
  if (!is_worth_storing(input)) return input;
  input = tensor_contiguous(input);
  bool can_wait = is_worth_storing(gradient) && gradient->tensor->device == input->tensor->device;
  UOp *after = UOP(OP_AFTER, input->dtype, can_wait ? gradient : input, input);
  tensor_info(after);
  return tensor_contiguous(after);
}

UOp *recompute(Recomputation *recomputation, UOp *marker, UOp *gradient) {
  Region *region = map_get(&recomputation->regions, marker->src[1]);
  if (!region) {
    map_set(&recomputation->regions, marker->src[1], region = SCRATCH(Region, 1));
    if (is_worth_storing(gradient)) gradient = tensor_contiguous(gradient);
    for (UOp *const *input = marker->src + 1; input < marker->src + marker->source_count; input++) {
      region_add_input(region, *input);
      map_set(&recomputation->copies, *input,
              copy_after(gradient, recomputed(recomputation, *input)));
    }
  }
  region_copy(region, marker->src[0], &recomputation->copies);
  return gradient;
}
