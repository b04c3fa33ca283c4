#include "tensor/graph/gradient.h"

#include "ir/graph.h"
#include "tensor/graph/cat.h"
#include "tensor/graph/checkpoint.h"
#include "tensor/graph/custom.h"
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
    if (tensor_is_cut(order->items[at]) || order->items[at]->op == OP_BUFFER ||
        tensor_is_generated(order->items[at]))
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

typedef struct {
  GradientSums sums;
  Map leads_to_target;
  Recomputation recomputation;
} Pass;

// A call or a rule gives the gradients of all its sources, from those of all its outputs.
static void pass_through_all(Pass *pass, UOp *node) {
  size_t count = is_custom(node) ? custom_rule_of(node).value_count : call_output_count(node);
  UOp **given = SCRATCH(UOp *, count);
  bool *is_wanted = SCRATCH(bool, node->source_count), has_any = false;
  for (uint32_t i = 0; i < count; i++) {
    given[i] = sum_of_terms(&pass->sums, is_custom(node) ? node->src[i] : call_sibling(node, i));
    has_any |= given[i] != NULL;
  }
  bool wants_any = false;
  for (uint32_t i = 0; i < node->source_count; i++)
    wants_any |= is_wanted[i] = map_get(&pass->leads_to_target, node->src[i]) != NULL;
  if (!has_any || !wants_any) return;
  UOp *read = recomputed(&pass->recomputation, node);
  UOp **parts = is_custom(node)        ? custom_gradients(read, given)
                : tensor_is_loop(node) ? loop_gradients(read, given, is_wanted)
                                       : routine_gradients(read, given);
  for (uint32_t i = 0; i < node->source_count; i++)
    if (is_wanted[i]) add_term(&pass->sums, node->src[i], parts[i]);
}

static void pass_through(Pass *pass, UOp *value) {
  UOp *node = definition_of(value);
  UOp *own = stops_gradients(node) ? NULL : sum_of_terms(&pass->sums, value);
  if (!own || !map_get(&pass->leads_to_target, value)) return;
  if (is_custom_output(node)) {
    add_term(&pass->sums, node->src[0], own); // where the rule will look for it
    return;
  }
  if (is_checkpoint(node)) own = recompute(&pass->recomputation, node, own);
  UOp *read_value = recomputed(&pass->recomputation, value),
      *read = recomputed(&pass->recomputation, node);
  UOp **parts = node->op == OP_CAT ? cat_parts(read, own) : NULL;
  for (uint32_t i = 0; i < node->source_count; i++) {
    if (!map_get(&pass->leads_to_target, node->src[i])) continue;
    UOp *term = parts ? parts[i] : derivative(read, read_value, own, i);
    note_origin_of_term(&pass->sums, term, read, own);
    add_term(&pass->sums, node->src[i], term);
  }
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
  Pass pass = {0};
  Map first_outputs = {0};
  for (size_t i = 0; i < count; i++) map_set(&pass.leads_to_target, targets[i], targets[i]);
  for (size_t at = 0; at < order.count; at++) {
    UOp *node = definition_of(order.items[at]);
    for (uint32_t i = 0; !stops_gradients(node) && i < node->source_count; i++)
      if (map_get(&pass.leads_to_target, node->src[i]))
        map_set(&pass.leads_to_target, order.items[at], node);
    if (tensor_is_open_call(node) && !stops_gradients(node) &&
        !map_get(&first_outputs, call_launch(node)))
      map_set(&first_outputs, call_launch(node), node);
  }
  for (size_t i = 0; i < root_count; i++) add_term(&pass.sums, roots[i], seeds[i]);
  for (size_t at = order.count; at-- > 0;) {
    UOp *value = order.items[at], *node = definition_of(value);
    if (!tensor_is_open_call(node) && !is_custom(node))
      pass_through(&pass, value);
    else if (is_custom(node) || map_get(&first_outputs, call_launch(node)) == node)
      pass_through_all(&pass, node);
  }
  UOp **results = SCRATCH(UOp *, count);
  for (size_t i = 0; i < count; i++) results[i] = sum_of_terms(&pass.sums, targets[i]);
  return results;
}
