#include "tensor/graph/gradient.h"

#include "ir/graph.h"
#include "tensor/graph/formula.h"

// A TWIN is differentiated as a second node like its source, so that neither gets the other's part.
// A formula's result is differentiated as the marker below it.
static UOp *definition_of(UOp *node) {
  return node->op == OP_TWIN || tensor_is_formula(node) ? node->src[0] : node;
}

static bool stops_gradients(const UOp *node) {
  return !dtype_is_float(node->dtype) || node->op == OP_DETACH || node->op == OP_BITCAST ||
         tensor_is_generated(node);
}

static bool is_untracked(const UOp *node) { return !node->tensor->is_tracked; }

UOpList tracked_nodes(UOp *root) {
  Order order = {0};
  UOpList found = {0};
  order_extend(&order, root, is_untracked);
  for (size_t at = 0; at < order.count; at++)
    if (order.items[at]->op == OP_TRACK) LIST_PUSH(found, order.items[at]);
  return found;
}

static void *key_of_hash(uint64_t hash) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): nothing is read through it
  return (void *)(uintptr_t)(hash | 1);
}

// Computing a tensor forgets where it came from, and a gradient through it would come out short.
static void check_nothing_lost(const Order *order, UOp *const *targets, size_t count) {
  Map cut = {0};
  for (size_t at = 0; at < order->count; at++)
    if (order->items[at]->op == OP_TRACK && order->items[at]->arg.integer == OWNER_REPLAY)
      fail(ERROR_JIT,
           "gradients do not flow into or out of a TinyJit function: call backward() "
           "inside it, or detach() the tensor of shape %s",
           tensor_shape_string(order->items[at]));
  for (size_t at = 0; at < order->count; at++)
    if (tensor_is_cut(order->items[at]) || order->items[at]->op == OP_BUFFER)
      map_set(&cut, key_of_hash(order->items[at]->object.hash), order->items[at]);
  for (size_t i = 0; cut.count && i < count; i++) {
    uint64_t reader = targets[i]->tensor->lost_reader;
    if (reader && !targets[i]->tensor->is_tracked &&
        (!map_get(&order->positions, targets[i]) || map_get(&cut, key_of_hash(reader))))
      fail(ERROR_RUNTIME,
           "the graph from a target of shape %s was dropped when it was computed: set "
           "requires_grad on the target to keep it",
           tensor_shape_string(targets[i]));
  }
}

UOp **tensor_gradients(UOp *root, UOp *root_gradient, UOp *const *targets, size_t count) {
  Order order = {0};
  order_extend(&order, root, stops_gradients);
  check_nothing_lost(&order, targets, count);
  Map leads_to_target = {0}, gradients = {0};
  for (size_t i = 0; i < count; i++) map_set(&leads_to_target, targets[i], targets[i]);
  for (size_t at = 0; at < order.count; at++) {
    UOp *node = definition_of(order.items[at]);
    for (uint32_t i = 0; !stops_gradients(node) && i < node->source_count; i++)
      if (map_get(&leads_to_target, node->src[i])) map_set(&leads_to_target, order.items[at], node);
  }
  map_set(&gradients, root, root_gradient);
  for (size_t at = order.count; at-- > 0;) {
    UOp *value = order.items[at], *node = definition_of(value), *own = map_get(&gradients, value);
    for (uint32_t i = 0; own && !stops_gradients(node) && i < node->source_count; i++) {
      UOp *source = node->src[i], *so_far = map_get(&gradients, source);
      UOp *part = map_get(&leads_to_target, source) ? derivative(node, value, own, i) : NULL;
      if (part)
        map_set(&gradients, source, so_far ? tensor_alu(OP_ADD, SOURCES(so_far, part)) : part);
    }
  }
  UOp **results = SCRATCH(UOp *, count);
  for (size_t i = 0; i < count; i++) results[i] = map_get(&gradients, targets[i]);
  return results;
}
