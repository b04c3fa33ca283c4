#include "tensor/schedule.h"

#include "ir/build.h"

static UOp *view_node(Box *tracker) { return uop_new(OP_VIEW, DT_VOID, NULL, 0, arg_box(tracker)); }

#define RULES_FILE "tensor/to_si.rules"
#define RULES_TABLE view_rules
#include "rewrite/table.h"

Builtin to_si = {"to_si", .tables = {&view_rules}};

typedef struct {
  const Map *outputs; // the BUFFER of each node that has a kernel
  ScheduleItem item;
  Map parameters, values; // by BUFFER, and by base node
} KernelBuilder;

static UOp *parameter_for(KernelBuilder *builder, UOp *buffer) {
  UOp *parameter = map_get(&builder->parameters, buffer);
  if (parameter) return parameter;
  parameter = uop_new(OP_DEFINE_GLOBAL, buffer->dtype, NULL, 0,
                      arg_int((int64_t)builder->item.buffers.count));
  map_set(&builder->parameters, buffer, parameter);
  LIST_PUSH(builder->item.buffers, buffer);
  return parameter;
}

static UOp *buffer_holding(const KernelBuilder *builder, UOp *base) {
  UOp *output = map_get(builder->outputs, base);
  return output ? output : tensor_stored(base);
}

// A source as the kernel sees it, or NULL if its base is still to be built.
static UOp *read_source(KernelBuilder *builder, UOp *source) {
  UOp *base = source->tensor->base, *buffer = buffer_holding(builder, base);
  Box *tracker = source->tensor->tracker;
  if (buffer) {
    UOp *parameter = parameter_for(builder, buffer);
    return UOP(OP_LOAD, source->dtype, parameter, view_node(tracker_simplify(tracker)));
  }
  UOp *value = base->op == OP_VIEW ? base->src[1] : map_get(&builder->values, base);
  if (!value || tracker == base->tensor->tracker) return value;
  UOp *moved = uop_new(OP_VIEW, value->dtype, &value, 1, arg_box(tracker_simplify(tracker)));
  UOp *tidied = matcher_apply(builtin_matcher(&to_si), moved, NULL, NULL);
  return tidied ? tidied : moved;
}

// Constants have no shape inside a kernel, so a node that has only those gets one from a view.
static UOp *with_shape(UOp *value, UOp *like) {
  if (value->op != OP_CONST) return value;
  return uop_new(OP_VIEW, value->dtype, &value, 1, arg_box(like->tensor->tracker));
}

static UOp *build_value(KernelBuilder *builder, UOp *root) {
  if (root->op == OP_VIEW) return root->src[1];
  UOpList stack = {0};
  LIST_PUSH(stack, root);
  while (stack.count) {
    UOp *node = LIST_LAST(stack), *sources[3] = {0};
    uint32_t ready = 0;
    while (ready < node->source_count && (sources[ready] = read_source(builder, node->src[ready])))
      ready++;
    if (ready < node->source_count) {
      LIST_PUSH(stack, node->src[ready]->tensor->base);
      continue;
    }
    if (ready == 1) sources[0] = with_shape(sources[0], node->src[0]);
    map_set(&builder->values, node,
            node->op == OP_CONTIGUOUS ? sources[0] : uop_with_sources(node, sources));
    stack.count--;
  }
  return map_get(&builder->values, root);
}

static ScheduleItem build_kernel(UOp *root, const Map *outputs) {
  KernelBuilder builder = {.outputs = outputs};
  UOp *output = parameter_for(&builder, map_get(outputs, root));
  UOp *store =
      UOP(OP_STORE, DT_VOID, output, view_node(root->tensor->tracker), build_value(&builder, root));
  builder.item.ast = uop_sink(&store, 1);
  return builder.item;
}

static bool is_leaf(const UOp *node) { return node->op == OP_VIEW || tensor_stored((UOp *)node); }

static Order unstored_nodes(UOp *const *roots, size_t count) {
  Order order = {0};
  for (size_t i = 0; i < count; i++) order_extend(&order, roots[i], is_leaf);
  return order;
}

// Returns whether any reduction was split, having then replaced the roots.
static bool split_reductions(const Order *order, UOp **roots, size_t count) {
  Map replacements = {0};
  for (size_t at = 0; at < order->count; at++) {
    UOp *node = order->items[at];
    if (is_leaf(node)) continue;
    UOp *copy = replacements.count ? uop_remap(node, &replacements) : node;
    tensor_info(copy);
    UOp *split = copy->op == OP_REDUCE_AXIS ? split_reduction(copy) : NULL;
    if (split || copy != node) map_set(&replacements, node, split ? split : copy);
  }
  for (size_t i = 0; i < count; i++) {
    UOp *replacement = map_get(&replacements, roots[i]);
    if (replacement) roots[i] = replacement->tensor->base;
  }
  return replacements.count;
}

static UOp *new_output(UOp *node) {
  return buffer_node(arg_box(node->tensor->device), tensor_size(node), node->dtype);
}

Schedule schedule_create(UOp *const *tensors, size_t count) {
  UOpList wanted = {0}, roots = {0};
  for (size_t i = 0; i < count; i++) {
    UOp *base = tensor_info(tensors[i])->base;
    if (tensor_constant(base) || tensor_stored(base)) continue;
    LIST_PUSH(wanted, base);
    LIST_PUSH(roots, base);
  }
  Order order = unstored_nodes(roots.items, roots.count);
  if (split_reductions(&order, roots.items, roots.count))
    order = unstored_nodes(roots.items, roots.count);
  Map kernels = choose_kernels(&order, roots.items, roots.count), outputs = {0};

  for (size_t i = 0; i < wanted.count; i++) {
    TensorInfo *info = wanted.items[i]->tensor;
    UOp *output = map_get(&outputs, roots.items[i]);
    if (!output) output = info->result ? info->result : new_output(roots.items[i]);
    map_set(&outputs, roots.items[i], hold(output));
    release(info->result);
    info->result = retain(output);
  }
  Schedule schedule = {0};
  for (size_t at = 0; at < order.count; at++) {
    UOp *node = order.items[at];
    if (!map_get(&kernels, node)) continue;
    if (!map_get(&outputs, node)) map_set(&outputs, node, new_output(node));
    LIST_PUSH(schedule, build_kernel(node, &outputs));
  }
  return schedule;
}
