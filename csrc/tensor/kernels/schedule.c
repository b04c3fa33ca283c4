#include "tensor/kernels/schedule.h"

#include "ir/build.h"
#include "tensor/graph/routine.h"
#include "tensor/kernels/live_loop.h"
#include "tensor/kernels/split_cat.h"
#include "tensor/kernels/split_views.h"

static UOp *view_node(Box *tracker) { return uop_new(OP_VIEW, DT_VOID, NULL, 0, arg_box(tracker)); }

#define RULES_FILE "tensor/kernels/to_si.rules"
#define RULES_TABLE view_rules
#include "rewrite/table.h"

Builtin to_si = {"to_si", .tables = {&view_rules}};

typedef struct {
  const Map *slots, *side_slots; // of each base that is in memory by now, or is a second output
  ScheduleItem item;
  UOp *view; // of the outputs
  UOpList stores;
  Map parameters, values; // by base
} KernelBuilder;

static UOp *parameter_numbered(size_t number, DType dtype) {
  return uop_new(OP_DEFINE_GLOBAL, dtype_pointer(dtype, SPACE_GLOBAL), NULL, 0,
                 arg_int((int64_t)number));
}

size_t item_parameter(ScheduleItem *item, size_t slot) {
  size_t number = position_of(item->slots.items, item->slots.count, slot);
  if (number == item->slots.count) LIST_PUSH(item->slots, slot);
  return number;
}

static UOp *parameter_for(KernelBuilder *builder, UOp *base, size_t slot) {
  UOp *parameter = map_get(&builder->parameters, base);
  if (parameter) return parameter;
  parameter = parameter_numbered(builder->item.slots.count, base->dtype);
  map_set(&builder->parameters, base, parameter);
  LIST_PUSH(builder->item.slots, slot);
  return parameter;
}

// A source as the kernel sees it, or NULL if its base is still to be built.
static UOp *read_source(KernelBuilder *builder, UOp *source) {
  UOp *base = source->tensor->base;
  Box *tracker = source->tensor->tracker;
  ptrdiff_t slot = map_get_index(builder->slots, base);
  if (source->tensor->constant) return source->tensor->constant;
  if (slot >= 0)
    return UOP(OP_LOAD, source->dtype, parameter_for(builder, base, (size_t)slot),
               view_node(tracker_simplify(tracker)));
  UOp *value = base->tensor->constant      ? base->tensor->constant
               : tensor_is_generated(base) ? base->src[1]
                                           : map_get(&builder->values, base);
  if (!value || tracker == base->tensor->tracker) return value;
  UOp *moved = uop_new(OP_VIEW, value->dtype, &value, 1, arg_box(tracker_simplify(tracker)));
  UOp *tidied = matcher_apply(builtin_matcher(&to_si), moved, NULL, NULL);
  return tidied ? tidied : moved;
}

// A scalar has no shape inside a kernel, so a view gives it one where that is needed.
static UOp *with_shape(UOp *value, UOp *source) {
  UOp *base = source->tensor->base;
  bool is_scalar = value->op == OP_CONST ||
                   (tensor_is_generated(base) && value == base->src[1] && value->op != OP_IOTA);
  if (!is_scalar) return value;
  View view = tensor_view(source);
  return uop_new(OP_VIEW, value->dtype, &value, 1,
                 arg_box(tracker_contiguous(view.shape, view.rank)));
}

static void store_if_side_output(KernelBuilder *builder, UOp *source, UOp *value) {
  UOp *base = source->tensor->base;
  ptrdiff_t slot = map_get_index(builder->side_slots, base);
  if (slot < 0 || map_get(&builder->parameters, base) ||
      plain_tracker(source) != builder->view->arg.box)
    return;
  UOp *output = parameter_for(builder, base, (size_t)slot);
  LIST_PUSH(builder->stores, UOP(OP_STORE, DT_VOID, output, builder->view, value));
}

static UOp *build_value(KernelBuilder *builder, UOp *root, UOp *first_value) {
  UOpList stack = {0};
  LIST_PUSH(stack, root);
  while (stack.count) {
    UOp *node = LIST_LAST(stack), *sources[MAX_RANK + 2] = {first_value};
    uint32_t first = node->op == OP_AFTER, ready = first || node->op == OP_SCATTER, shapeless = 0;
    while (ready < node->source_count && (sources[ready] = read_source(builder, node->src[ready])))
      ready++;
    if (ready < node->source_count) {
      LIST_PUSH(stack, node->src[ready]->tensor->base);
      continue;
    }
    for (uint32_t i = first; i < ready; i++) {
      store_if_side_output(builder, node->src[i], sources[i]);
      shapeless += with_shape(sources[i], node->src[i]) != sources[i];
    }
    for (uint32_t i = first; i < ready && (shapeless == ready || !op_is_elementwise(node->op)); i++)
      sources[i] = with_shape(sources[i], node->src[i]);
    bool is_same_value = node->op == OP_CONTIGUOUS || node->op == OP_CHECK || node->op == OP_AFTER;
    map_set(&builder->values, node,
            is_same_value ? sources[first] : uop_with_sources(node, sources));
    stack.count--;
  }
  return map_get(&builder->values, root);
}

static size_t slot_of_whole(UOp *reader, uint32_t number, const Map *slots) {
  const TensorInfo *source = reader->src[number]->tensor;
  ptrdiff_t slot = map_get_index(slots, source->base);
  if (slot < 0 || !tracker_is_contiguous(source->tracker))
    fail(ERROR_VALUE, "source %u of Ops.%s must be contiguous", number, op_name(reader->op));
  return (size_t)slot;
}

static ScheduleItem item_for(UOp *node, UOp *ast, size_t slot) {
  ScheduleItem item = {ast, .first_value = -1, .device = tensor_device(node), .dtype = node->dtype,
                       .size = tensor_size(node)};
  LIST_PUSH(item.slots, slot);
  return item;
}

static ScheduleItem build_kernel(UOp *root, const Map *slots, const Map *side_slots, size_t slot) {
  View shape = tensor_view(root);
  UOp *output = parameter_numbered(0, root->dtype), *first_value = NULL,
      *view = view_node(tracker_contiguous(shape.shape, shape.rank));
  KernelBuilder builder = {slots, side_slots, item_for(root, NULL, slot), .view = view};
  if (root->op == OP_SCATTER) {
    builder.item.first_value = (ptrdiff_t)slot_of_whole(root, 0, slots);
    first_value = UOP(OP_LOAD, root->dtype, output, view);
  }
  if (root->op == OP_COPY) {
    LIST_PUSH(builder.item.slots, slot_of_whole(root, 0, slots));
    builder.item.ast = copy_item();
    return builder.item;
  }
  LIST_PUSH(builder.stores, NULL); // the main one comes first
  UOp *value = build_value(&builder, root, first_value);
  builder.stores.items[0] = UOP(OP_STORE, DT_VOID, output, view, value);
  builder.item.ast = uop_sink(builder.stores.items, builder.stores.count);
  return builder.item;
}

// The parameters that a launch needs: all, but for a loop's outputs that the graph does not have.
static LiveCall launch_of(UOp *call, const Map *kernels) {
  bool *is_read = SCRATCH(bool, call_output_count(call));
  for (uint32_t i = 0; tensor_is_open_call(call) && i < call_output_count(call); i++)
    is_read[i] = map_get(kernels, call_sibling(call, i));
  if (tensor_is_loop(call)) return live_loop(call_kernel(call), is_read);
  LiveCall launch = {.kernel = tensor_is_routine(call) ? routine_to_run(call, is_read)
                                                       : call_kernel(call)};
  LIST_PUSH(launch.parameters, 0);
  for (uint32_t i = 1; i < call->source_count; i++) LIST_PUSH(launch.parameters, i);
  return launch;
}

// Adds an item for each output, unless a call of another output has. Gives this call's slot.
// A loop can end half done, so it is given its states' first values apart, after its parameters.
static size_t schedule_call(Schedule *schedule, size_t input_count, UOp *call, const Map *slots,
                            const Map *kernels, Map *outputs) {
  if (map_get_index(outputs, call) >= 0) return (size_t)map_get_index(outputs, call);
  LiveCall launch = launch_of(call, kernels);
  const uint32_t *sources = launch.parameters.items;
  size_t output_count =
      tensor_is_loop(call) ? loop_layout(launch.kernel).scanned : call_output_count(call);
  size_t i = output_count;
  do {
    size_t slot = input_count + schedule->count;
    i--;
    map_set_index(outputs, call_sibling(call, sources[i]), slot);
    LIST_PUSH(*schedule, item_for(call->src[sources[i]], side_output_item(), slot));
    if (!tensor_is_loop(call) && call_updates(call, sources[i]))
      LIST_LAST(*schedule).first_value = (ptrdiff_t)slot_of_whole(call, sources[i], slots);
  } while (i);
  ScheduleItem *item = &LIST_LAST(*schedule);
  size_t first = item->slots.items[0];
  item->ast = launch.kernel;
  item->values = tensor_is_routine(call) ? NULL : arg_item(call->arg, CALL_VALUES).box;
  for (i = 1; i < launch.parameters.count; i++)
    LIST_PUSH(item->slots, i < output_count ? first - i : slot_of_whole(call, sources[i], slots));
  for (i = 0; tensor_is_loop(call) && i < loop_layout(item->ast).stacks; i++)
    LIST_PUSH(item->slots, slot_of_whole(call, sources[i], slots));
  return (size_t)map_get_index(outputs, call);
}

// Checks come first, so that one which fails does so before anything is updated in place.
static Order order_of(UOp *const *roots, size_t count) {
  Order order = {0}, checks_first = {0};
  for (size_t i = 0; i < count; i++) {
    tensor_info(roots[i]);
    order_extend(&order, roots[i], tensor_is_generated);
  }
  for (size_t at = 0; at < order.count; at++)
    if (order.items[at]->op == OP_CHECK)
      order_extend(&checks_first, order.items[at], tensor_is_generated);
  if (!checks_first.count) return order;
  for (size_t i = 0; i < count; i++) order_extend(&checks_first, roots[i], tensor_is_generated);
  return checks_first;
}

// Replaces the roots, and returns the original of each base that has changed.
static Map split_nodes(const Order *order, UOp **roots, size_t count, ProcessorOf *processor_of) {
  Map replacements = {0}, originals = {0}, chains = {0};
  CatReaders readers = cat_readers(order, roots, count);
  for (size_t at = 0; at < order->count; at++) {
    UOp *node = order->items[at];
    if (tensor_is_generated(node)) continue;
    UOp *copy = replacements.count ? uop_remap(node, &replacements) : node;
    if (tensor_info(copy)->base == copy) copy = split_views(copy, &chains);
    Arg device = arg_box(copy->tensor->device);
    UOp *split = copy->op == OP_REDUCE_AXIS ? split_reduction(copy, processor_of(device))
                 : copy->op == OP_SCAN      ? split_scan(copy, processor_of(device))
                 : copy->op == OP_SCATTER   ? split_scatter(copy, processor_of(device))
                                            : split_cat(&readers, node, copy, processor_of(device));
    if (!split && copy == node) continue;
    map_set(&replacements, node, split ? split : copy);
    if (node == node->tensor->base) map_set(&originals, (split ? split : copy)->tensor->base, node);
  }
  for (size_t i = 0; i < count; i++) {
    UOp *replacement = map_get(&replacements, roots[i]);
    if (replacement) roots[i] = replacement->tensor->base;
  }
  return originals;
}

Schedule schedule_create(UOp *graph, size_t input_count, ProcessorOf *processor_of) {
  size_t count = graph->source_count;
  UOp **roots = memcpy(SCRATCH(UOp *, count), graph->src, count * sizeof(UOp *));
  Order given = order_of(roots, count);
  Map originals = split_nodes(&given, roots, count, processor_of), slots = {0}, side_slots = {0};
  Order order = originals.count ? order_of(roots, count) : given;
  Map kernels = choose_kernels(&order, roots, count, (size_t)graph->arg.integer, processor_of);
  Schedule schedule = {0};
  Map outputs = {0};
  for (size_t at = 0; at < order.count; at++) {
    UOp *node = order.items[at], *original = map_get(&originals, node);
    if (node->op == OP_BUFFER) map_set_index(&slots, node, placeholder_number(node));
    if (!map_get(&kernels, node)) continue;
    size_t slot = input_count + schedule.count;
    bool is_aside = map_get(&kernels, node) != node;
    if (node->op == OP_CALL)
      slot = schedule_call(&schedule, input_count, node, &slots, &kernels, &outputs);
    else
      LIST_PUSH(schedule, is_aside ? item_for(node, side_output_item(), slot)
                                   : build_kernel(node, &slots, &side_slots, slot));
    schedule.items[slot - input_count].value = original                          ? original
                                               : map_get(&given.positions, node) ? node
                                                                                 : NULL;
    map_set_index(is_aside ? &side_slots : &slots, node, slot);
  }
  return schedule;
}
