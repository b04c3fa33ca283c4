#include "tensor/object/update.h"

#include "tensor/graph/body.h"
#include "tensor/graph/formula.h"

void write_value(Tensor *tensor, UOp *value) {
  tensor = stand_in_for(tensor);
  sever_if_alone(tensor);
  check_may_change(tensor, "assign to");
  UOp *old = node_of(tensor);
  if (tensor->is_read_only)
    fail(ERROR_VALUE, "cannot assign to a view of shape %s that repeats elements: clone() it first",
         tensor_shape_string(old));
  if (root_of(tensor)->is_file) fail(ERROR_RUNTIME, "only assign() can change a tensor on disk");
  if (value->tensor->device != old->tensor->device)
    fail(ERROR_RUNTIME, "cannot assign a value on %s to a tensor on %s",
         arg_chars(tensor_device(value)), arg_chars(tensor_device(old)));
  if (tensor->is_detached) value = without_gradient(value);
  value = tensor_broadcast_to(tensor_convert(value, OP_CAST, old->dtype), tensor_shape(old));
  Tensor *root = root_of(tensor);
  UOp *whole = node_of(root);
  bool is_whole = !tensor->root ||
                  (tracker_is_contiguous(tensor->layout) &&
                   arg_same(tracker_size(tensor->layout), tracker_size(whole->tensor->tracker)));
  // As in PyTorch, a write that gradients do not see leaves the tensor in its place in the graph.
  bool is_unseen = (tensor->is_detached || is_no_grad()) && whole->tensor->is_tracked &&
                   root->grad_request != GRAD_REQUIRED;
  if (root->grad_request == GRAD_REQUIRED && !is_whole) {
    whole = without_gradient(whole);
    value = without_gradient(value);
  }
  value = is_whole ? tensor_move(value, OP_RESHAPE, tensor_shape(whole))
                   : tensor_update(whole, tensor->layout, value, OP_NOOP);
  if (is_unseen) value = tensor_formula("overwritten", 0, tensor_contiguous(value), &whole, 1);
  root->is_sharer = false;
  // A constant would be compiled into its readers, again after every assignment.
  set_value(root, tensor_is_implicit(value) ? tensor_contiguous(value) : tensor_alias(value));
}

void replace_value(Tensor *tensor, UOp *value) {
  tensor = stand_in_for(tensor);
  if (!tensor->root || tensor->body < body_serial()) check_may_change(tensor, "assign to");
  sever(tensor);
  UOp *old = tensor->node;
  bool is_alike = tensors_alike_in_shape(value, old) && value->dtype == old->dtype &&
                  value->tensor->device == old->tensor->device;
  while (!is_alike && tensor->first_view) sever(tensor->first_view);
  if (!dtype_is_float(value->dtype) && tensor->grad_request == GRAD_REQUIRED)
    tensor->grad_request = GRAD_UNSET;
  tensor->is_sharer = tensor->is_file = false;
  set_value(tensor, tensor_alias(value));
}
