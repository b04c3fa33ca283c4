#include "tensor/graph/slots.h"

#include "tensor/graph/loop.h"
#include "tensor/graph/region.h"

// The PARAMETERs of traced bodies have serials, which are not tuples.
static bool is_slot(const UOp *node) {
  return node->op == OP_PARAMETER && arg_is_tuple(node->arg, 1);
}

UOp *tensor_slot(UOp *like, int64_t number) {
  if (number < 0) fail(ERROR_VALUE, "a slot cannot have the number %lld", (long long)number);
  UOp *slot =
      uop_new(OP_PARAMETER, like->dtype, parameter_like(like)->src, 1, TUPLE(arg_int(number)));
  tensor_info(slot);
  return slot;
}

static bool has_no_parameter(const UOp *node) {
  return !node->tensor || !node->tensor->base->tensor->reads_parameter;
}

static UOp *argument_for(UOp *slot, UOp *const *arguments, size_t count) {
  size_t number = (size_t)arg_item(slot->arg, 0).integer;
  if (number >= count)
    fail(ERROR_TYPE, "the function uses slot %zu, but has %zu arguments", number, count);
  UOp *given = arguments[number];
  if (given->dtype != slot->dtype || !tensors_alike_in_shape(given, slot) ||
      given->tensor->device != slot->tensor->device)
    fail(ERROR_TYPE, "argument %zu must be %s of shape %s on %s, not %s of shape %s on %s", number,
         dtype_string(slot->dtype), tensor_shape_string(slot), arg_chars(tensor_device(slot)),
         dtype_string(given->dtype), tensor_shape_string(given), arg_chars(tensor_device(given)));
  return given;
}

UOp *tensor_fill_slots(UOp *body, UOp *const *arguments, size_t count) {
  tensor_info(body);
  Order order = {0};
  order_extend(&order, body, has_no_parameter);
  Region region = {0};
  Map copies = {0};
  for (UOp **node = order.items; node < order.items + order.count; node++) {
    if (!is_slot(*node)) continue;
    region_add_input(&region, *node);
    map_set(&copies, *node, argument_for(*node, arguments, count));
  }
  return region_copy(&region, body, &copies);
}
