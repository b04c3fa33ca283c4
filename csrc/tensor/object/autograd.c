#include "tensor/object/autograd.h"

#include "ir/build.h"
#include "ir/graph.h"
#include "tensor/graph/gradient.h"
#include "tensor/graph/promote.h"
#include "tensor/object/leaves.h"

void set_grad_request(Tensor *tensor, GradRequest request) {
  tensor = stand_in_for(tensor);
  UOp *node = node_of(tensor);
  if (request == GRAD_REQUIRED && !dtype_is_float(node->dtype))
    fail(ERROR_TYPE, "a tensor of %s cannot require gradients", dtype_string(node->dtype));
  if (request == tensor->grad_request) return;
  if (request == GRAD_REQUIRED && !tensor->leaf_number) tensor->leaf_number = register_leaf(tensor);
  UOp *marked = request == GRAD_REQUIRED   ? tensor_track(node, tensor->leaf_number)
                : node->tensor->is_tracked ? tensor_mark(node, OP_DETACH)
                                           : NULL;
  if (request == GRAD_REQUIRED) sever(tensor);
  tensor->grad_request = GRAD_UNSET;
  tensor->is_detached = tensor->root && (marked || tensor->is_detached);
  if (marked) set_value(tensor, marked);
  tensor->grad_request = request;
}

GradRequest grad_status(Tensor *tensor) {
  tensor = stand_in_for(tensor);
  if (peek_node(tensor)->tensor->is_tracked) return GRAD_REQUIRED;
  return tensor->grad_request == GRAD_UNSET && !tensor->is_detached ? GRAD_UNSET : GRAD_REFUSED;
}

Tensor *grad_of(Tensor *tensor) {
  tensor = stand_in_for(tensor);
  if (tensor->has_unread_grad && recorder) recorder->read_grad(tensor);
  return tensor->grad;
}

static void check_like(UOp *gradient, UOp *node) {
  if (!tensors_alike_in_shape(gradient, node))
    fail(ERROR_VALUE, "a gradient of shape %s does not suit a tensor of shape %s",
         tensor_shape_string(gradient), tensor_shape_string(node));
}

void set_grad(Tensor *tensor, Tensor *grad) {
  if (grad) check_like(node_of(grad), node_of(tensor));
  store_grad(stand_in_for(tensor), grad ? stand_in_for(grad) : NULL);
}

UOp *seed_gradient(UOp *root, Tensor *gradient) {
  if (!dtype_is_float(root->dtype))
    fail(ERROR_RUNTIME, "a tensor of %s has no gradient", dtype_string(root->dtype));
  if (!gradient && tensor_size(root) != 1)
    fail(ERROR_RUNTIME, "a tensor of shape %s is not one number, so its gradient must be given",
         tensor_shape_string(root));
  if (!gradient)
    return tensor_filled(tensor_device(root), uop_real(root->dtype, 1), tensor_shape(root));
  UOp *given = operand_of(gradient);
  check_like(given, root);
  return tensor_convert(given, OP_CAST, root->dtype);
}

static UOp *zeros_like(UOp *node) {
  return tensor_filled(tensor_device(node), uop_real(node->dtype, 0), tensor_shape(node));
}

Tensor *leaf_of(const UOp *track) {
  Tensor *leaf = find_leaf(track->arg.integer);
  return leaf && leaf->owners && leaf->grad_request == GRAD_REQUIRED ? leaf : NULL;
}

static Tensor *add_to_grad(Tensor *tensor, UOp *gradient) {
  check_may_change(tensor, "add to the grad of");
  UOp *total = tensor_mark(gradient, OP_DETACH);
  Tensor *before = grad_of(hold_tensor(tensor));
  if (before) total = tensor_binary(OP_ADD, arg_uop(node_of(before)), arg_uop(total));
  Tensor *grad = make_tensor(total);
  store_grad(stand_in_for(tensor), grad);
  return grad;
}

TensorList add_to_grads(UOp *root, UOp *seed, UOpList targets) {
  UOp **gradients = tensor_gradients(root, seed, targets.items, targets.count);
  TensorList grads = {0};
  for (size_t i = 0; i < targets.count; i++) {
    Tensor *leaf = leaf_of(targets.items[i]);
    if (leaf)
      LIST_PUSH(grads,
                add_to_grad(leaf, gradients[i] ? gradients[i] : zeros_like(targets.items[i])));
  }
  return grads;
}

// A root that is not tracked knows a leaf by the node that it had before it required gradients.
static UOp *as_known_to(const UOp *root, UOp *node) {
  return !root->tensor->is_tracked && node->op == OP_TRACK ? node->src[0] : node;
}

TensorList untracked_sources(Tensor *root) {
  UOp *value = node_of(root);
  Order order = {0};
  order_extend(&order, value, stops_gradients);
  for (size_t at = 0; at < order.count; at++)
    if (order.items[at]->op == OP_DETACH && order.items[at]->src[0]->tensor->is_tracked)
      return (TensorList){0};
  TensorList live = live_tensors(), sources = {0};
  for (size_t i = 0; i < live.count; i++) {
    Tensor *tensor = live.items[i];
    if (!tensor->owners || tensor->grad_request == GRAD_REFUSED || tensor->is_detached ||
        !dtype_is_float(tensor->node->dtype))
      continue;
    if (map_get(&order.positions, as_known_to(value, tensor->node)) ||
        (tensor->former && map_get(&order.positions, as_known_to(value, tensor->former))))
      LIST_PUSH(sources, hold_tensor(tensor));
  }
  return sources.count == 1 && sources.items[0] == root ? (TensorList){0} : sources;
}

TensorList add_to_grads_of_sources(Tensor *root, Tensor *gradient, TensorList sources) {
  Tensor **gradients = gradients_of(root, gradient, sources.items, sources.count);
  TensorList grads = {0};
  for (size_t i = 0; i < sources.count; i++)
    LIST_PUSH(grads, add_to_grad(sources.items[i], node_of(gradients[i])));
  return grads;
}

Tensor **gradients_of(Tensor *root, Tensor *gradient, Tensor *const *targets, size_t count) {
  UOp **nodes = SCRATCH(UOp *, 2 * count), *value = node_of(root);
  for (size_t i = 0; i < count; i++) {
    Tensor *target = stand_in_for(targets[i]);
    nodes[i] = node_of(target);
    if (!dtype_is_float(nodes[i]->dtype))
      fail(ERROR_RUNTIME, "a target of %s has no gradient", dtype_string(nodes[i]->dtype));
    nodes[count + i] = target->former ? claim_node(target->former) : nodes[i];
    // The gradient of its present node flows on to its former one, unless it is a leaf or a view.
    if (!target->root && target->grad_request != GRAD_REQUIRED) nodes[i] = nodes[count + i];
  }
  for (size_t i = 0; i < 2 * count; i++) nodes[i] = as_known_to(value, nodes[i]);
  UOp **found = tensor_gradients(value, seed_gradient(value, gradient), nodes, 2 * count);
  Tensor **results = SCRATCH(Tensor *, count);
  for (size_t i = 0; i < count; i++) {
    UOp *total = found[i], *earlier = nodes[count + i] != nodes[i] ? found[count + i] : NULL;
    if (earlier) total = total ? tensor_alu(OP_ADD, SOURCES(total, earlier)) : earlier;
    results[i] = make_tensor(total ? tensor_alias(total) : zeros_like(nodes[i]));
  }
  return results;
}
