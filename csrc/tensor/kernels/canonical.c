#include "tensor/kernels/canonical.h"

#include "ir/build.h"
#include "tensor/graph/call.h"
#include "tensor/kernels/held_sums.h"

bool tensor_is_leaf(const UOp *node) {
  return node->tensor->constant || tensor_is_generated(node) ||
         (node->tensor->base == node && tensor_stored((UOp *)node));
}

static UOp *literal_like(Canonical *canonical, UOp *node, UOp *scalar) {
  bool is_literal = tensor_is_generated(node) && arg_item(node->src[0]->arg, 0).integer < 0;
  if (is_literal && node->src[1] == scalar && tracker_is_known(node->tensor->tracker)) return node;
  View view = tracker_view(rebind_tracker(&canonical->variables, node->tensor->tracker));
  return tensor_literal(tensor_device(node), scalar, arg_tuple(view.shape, view.rank));
}

static UOp *placeholder_for(Canonical *canonical, Map *placeholders, UOp *buffer) {
  UOp *placeholder = map_get(placeholders, buffer);
  if (placeholder) return placeholder;
  placeholder = placeholder_renumbered(buffer, canonical->inputs.count);
  map_set(placeholders, buffer, placeholder);
  LIST_PUSH(canonical->inputs, buffer);
  return placeholder;
}

// A graph that reads no buffer would otherwise be its own copy, and be cut when it is stored.
static UOp *set_apart(UOp *generated) { return UOP(OP_DETACH, generated->dtype, generated); }

static UOp *copy_of_source(Canonical *canonical, UOp *source) {
  const TensorInfo *info = source->tensor;
  if (info->constant) return set_apart(literal_like(canonical, source, info->constant));
  UOp *base = info->base, *constant = base->tensor->constant;
  UOp *copy = constant ? literal_like(canonical, base, constant) : canonical_copy(canonical, base);
  if (tensor_is_generated(copy)) copy = set_apart(copy);
  if (copy->op != OP_BUFFER && info->tracker == base->tensor->tracker) return copy;
  return uop_new(OP_VIEW, source->dtype, &copy, 1,
                 arg_box(rebind_tracker(&canonical->variables, info->tracker)));
}

static UOp *copy_of_base(Canonical *canonical, Map *placeholders, UOp *node) {
  UOp *stored = tensor_stored(node), *few[3];
  if (stored) return placeholder_for(canonical, placeholders, stored);
  if (node->op == OP_PARAMETER)
    fail(ERROR_VALUE, "cannot read a value that depends on the state or the rows of a loop, the "
                      "rows of a vmap, as_param(), or what a custom gradient is given: its "
                      "body is traced once, without them. Return it, or branch on it with cond");
  if (tensor_is_generated(node))
    return node->src[1]->op == OP_IOTA
               ? node
               : literal_like(canonical, node, rebind(&canonical->variables, node->src[1]));
  UOp **sources = node->source_count <= COUNT_OF(few) ? few : SCRATCH(UOp *, node->source_count);
  for (uint32_t i = 0; i < node->source_count; i++)
    sources[i] = copy_of_source(canonical, node->src[i]);
  bool has_own_arg = op_is_elementwise(node->op) || node->op == OP_CONTIGUOUS;
  Arg arg = node->op == OP_CALL ? call_rebound(node->arg, &canonical->variables) : node->arg;
  UOp *copy =
      uop_new(node->op, node->dtype, sources, node->source_count, has_own_arg ? NO_ARG : arg);
  return node->tensor->is_boundary && !op_is_stored(node->op)
             ? UOP(OP_CONTIGUOUS, copy->dtype, copy)
             : copy;
}

Map canonical_values(const Canonical *canonical) {
  Map values = {0};
  const Rebinder *variables = &canonical->variables;
  for (size_t i = 0; i < variables->binds.count; i++)
    map_set(&values, variables->replacements.items[i], variables->binds.items[i]->src[1]);
  return values;
}

// A formula's operands are there for its gradient. If the value does not read them too, they must
// get no placeholders, or equal graphs would differ in their inputs. NULL if all is read.
static const bool *nodes_read(const Canonical *canonical) {
  const Order *order = &canonical->order;
  size_t first = 0;
  while (first < order->count && order->items[first]->op != OP_FORMULA) first++;
  if (first == order->count) return NULL;
  bool *is_read = SCRATCH(bool, order->count);
  for (size_t i = 0; i < canonical->roots.count; i++)
    is_read[order_position(order, canonical->roots.items[i])] = true;
  for (size_t at = order->count; at-- > 0;) {
    const UOp *node = order->items[at];
    if (!is_read[at] || tensor_is_leaf(node)) continue;
    for (uint32_t i = 0; i < (node->op == OP_FORMULA ? 1 : node->source_count); i++)
      is_read[order_position(order, node->src[i])] = true;
  }
  return is_read;
}

static Canonical copy_graphs(UOp *const *tensors, size_t count, bool keeps_held_sums) {
  Canonical canonical = {.variables = {.replace = free_variable}};
  Map placeholders = {0};
  bool has_sums = false;
  for (size_t i = 0; i < count; i++) {
    UOp *base = tensor_info(tensors[i])->base;
    if (tensor_is_implicit(tensors[i]) || tensor_stored(base)) continue;
    LIST_PUSH(canonical.roots, base);
    has_sums |= base->tensor->has_sums;
    order_extend(&canonical.order, base, tensor_is_leaf);
  }
  if (!canonical.roots.count) return canonical;
  size_t asked_for = canonical.roots.count;
  if (has_sums && keeps_held_sums) add_held_sums(&canonical.order, &canonical.roots);
  canonical.copies = SCRATCH(UOp *, canonical.order.count);
  const bool *is_read = nodes_read(&canonical);
  for (size_t at = 0; at < canonical.order.count; at++) {
    UOp *node = canonical.order.items[at];
    if (node->tensor->base == node && !node->tensor->constant && (!is_read || is_read[at]))
      canonical.copies[at] = copy_of_base(&canonical, &placeholders, node);
  }
  UOp **roots = SCRATCH(UOp *, canonical.roots.count);
  for (size_t i = 0; i < canonical.roots.count; i++)
    roots[i] = canonical_copy(&canonical, canonical.roots.items[i]);
  size_t held = canonical.roots.count - asked_for;
  canonical.graph = uop_new(OP_SINK, DT_VOID, roots, canonical.roots.count,
                            held ? arg_int((int64_t)held) : NO_ARG);
  return canonical;
}

Canonical canonical_of(UOp *const *tensors, size_t count) {
  return copy_graphs(tensors, count, false);
}

Canonical canonical_with_held_sums(UOp *const *tensors, size_t count) {
  return copy_graphs(tensors, count, true);
}
