#include "tensor/graph/gradient.h"

#include "ir/graph.h"
#include "tensor/graph/cat.h"
#include "tensor/graph/formula.h"
#include "tensor/graph/gradient_sums.h"
#include "tensor/graph/loop.h"
#include "tensor/graph/routine.h"

// A TWIN is differentiated as a second node like its source, so that neither gets the other's part.
// A formula's result is differentiated as the marker below it.
static UOp *definition_of(UOp *node) {
  return node->op == OP_TWIN || tensor_is_formula(node) ? node->src[0] : node;
}

bool stops_gradients(const UOp *node) {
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

// One call gives the gradients of all the sources, from those of all the outputs.
static void pass_through_call(UOp *call, GradientSums *gradients, const Map *leads_to_target) {
  UOp **given = SCRATCH(UOp *, call_output_count(call));
  bool *is_wanted = SCRATCH(bool, call->source_count), has_any = false;
  for (uint32_t i = 0; i < call_output_count(call); i++)
    has_any |= (given[i] = sum_of_terms(gradients, call_sibling(call, i))) != NULL;
  bool wants_any = false;
  for (uint32_t i = 0; i < call->source_count; i++)
    wants_any |= is_wanted[i] = map_get(leads_to_target, call->src[i]) != NULL;
  if (!has_any || !wants_any) return;
  UOp **parts = tensor_is_loop(call) ? loop_gradients(call, given, is_wanted)
                                     : routine_gradients(call, given);
  for (uint32_t i = 0; i < call->source_count; i++)
    if (is_wanted[i]) add_term(gradients, call->src[i], parts[i]);
}

UOp **tensor_gradients(UOp *root, UOp *root_gradient, UOp *const *targets, size_t count) {
  return gradients_from(&root, &root_gradient, 1, targets, count);
}

UOp **gradients_from(UOp *const *roots, UOp *const *seeds, size_t root_count, UOp *const *targets,
                     size_t count) {
  Order order = {0};
  for (size_t i = 0; i < root_count; i++)
    if (seeds[i]) order_extend(&order, roots[i], stops_gradients);
  check_nothing_lost(&order, targets, count);
  Map leads_to_target = {0}, first_outputs = {0};
  GradientSums gradients = {0};
  for (size_t i = 0; i < count; i++) map_set(&leads_to_target, targets[i], targets[i]);
  for (size_t at = 0; at < order.count; at++) {
    UOp *node = definition_of(order.items[at]);
    for (uint32_t i = 0; !stops_gradients(node) && i < node->source_count; i++)
      if (map_get(&leads_to_target, node->src[i])) map_set(&leads_to_target, order.items[at], node);
    if (tensor_is_open_call(node) && !stops_gradients(node) &&
        !map_get(&first_outputs, call_launch(node)))
      map_set(&first_outputs, call_launch(node), node);
  }
  for (size_t i = 0; i < root_count; i++) add_term(&gradients, roots[i], seeds[i]);
  for (size_t at = order.count; at-- > 0;) {
    UOp *value = order.items[at], *node = definition_of(value);
    if (tensor_is_open_call(node)) {
      if (map_get(&first_outputs, call_launch(node)) == node)
        pass_through_call(node, &gradients, &leads_to_target);
      continue;
    }
    UOp *own = stops_gradients(node) ? NULL : sum_of_terms(&gradients, value);
    UOp **parts = own && node->op == OP_CAT ? cat_parts(node, own) : NULL;
    for (uint32_t i = 0; own && i < node->source_count; i++) {
      if (!map_get(&leads_to_target, node->src[i])) continue;
      UOp *term = parts ? parts[i] : derivative(node, value, own, i);
      note_origin_of_term(&gradients, term, node, own);
      add_term(&gradients, node->src[i], term);
    }
  }
  UOp **results = SCRATCH(UOp *, count);
  for (size_t i = 0; i < count; i++) results[i] = sum_of_terms(&gradients, targets[i]);
  return results;
}
