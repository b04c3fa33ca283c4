#include "engine/funcs.h"

#include <stdlib.h>

#include "engine/export/export.h"
#include "engine/operands.h"
#include "engine/plan/cache.h"
#include "engine/plan/plan_run.h"
#include "engine/replay/replay.h"
#include "engine/search/styles.h"
#include "func/calls.h"
#include "func/defaults.h"

// For one set of shapes and schedules, and already checked against those.
typedef struct {
  Resource resource;
  UOp *graph;
  int64_t size;
  UOp **inputs; // for each member: the tensor that stands for it in the graph, or NULL
  size_t member_count;
  Plan *plan;      // NULL until it has been run
  size_t *members; // for each of the plan's inputs
  size_t result_slot;
} FuncGraph;

static Cache graphs;

void forget_func_graphs(void) { cache_clear(&graphs); }

static void destroy_graph(Resource *resource) {
  FuncGraph *func = (FuncGraph *)resource;
  for (size_t i = 0; i < func->member_count; i++) release(func->inputs[i]);
  release(func->graph);
  release(func->plan);
  free(func->inputs);
  free(func->members);
}

static FuncEffort effort_for(Source *source, const Box *const *shapes, Arg device, int effort) {
  Device *named = device_named(device);
  const Target *target = &backend_renderer(named->backend)->target;
  RunOptions options = current_options();
  if (effort > 0)
    return (FuncEffort){target, searched_style(source, shapes, named, &options), NULL};
  return (FuncEffort){target, effort == UNSCHEDULED ? UNTILED_STYLE : 0, NULL};
}

static FuncGraph *graph_for(Source *source, const Box *const *shapes, Arg device, int effort) {
  Arg *items = scratch((2 * source->member_count + 1) * sizeof(Arg));
  size_t count = 0;
  items[count++] = device;
  for (size_t slot = 0; slot < source->member_count; slot++) {
    items[count++] = arg_int(source->members[slot]->version);
    if (shapes[slot]) items[count++] = arg_box((Box *)shapes[slot]);
  }
  CacheKey key = {uop_new(OP_NOOP, DT_VOID, NULL, 0, arg_tuple(items, count)), NULL, effort};
  FuncGraph *func = cache_get(&graphs, key);
  if (func) return func;
  UOp **inputs = SCRATCH(UOp *, source->member_count);
  func = resource_new(sizeof *func, destroy_graph);
  func->graph = retain(
      func_graph(source, shapes, device, effort_for(source, shapes, device, effort), inputs));
  func->size = tensor_size(func->graph);
  func->inputs = heap_copy(inputs, source->member_count * sizeof(UOp *));
  while (func->member_count < source->member_count) retain(inputs[func->member_count++]);
  // The linear programs that its plan will keep are longer than their loop nests.
  enum { NODES_FOR_EACH = 4 };
  cache_put(&graphs, key, func, NODES_FOR_EACH * toposort_with_args(func->graph).count);
  return func;
}

void check_func_input(const Source *input, UOp *node) {
  if (node->dtype != input->dtype)
    fail(ERROR_TYPE, "%s must hold %s, not %s", source_title(input), dtype_string(input->dtype),
         dtype_string(node->dtype));
  if (tensor_view(node).rank != input->rank)
    fail(ERROR_VALUE, "%s has %d axes, so it cannot have the shape %s", source_title(input),
         input->rank, tensor_shape_string(node));
}

static const Box *layout_of(UOp *node) {
  View view = tensor_view(node);
  if (!sizes_known(view.shape, view.rank) && !is_exporting())
    refuse_in_recording("give a Func a tensor of symbolic shape");
  return hold(node->tensor->tracker);
}

static void agree_on_device(Arg *device, const Source *source, UOp *node) {
  if (device->kind == ARG_NONE) *device = arg_box(hold(node->tensor->device));
  if (!arg_same(*device, tensor_device(node)))
    fail(ERROR_RUNTIME, "%s is on %s, but the Func is to run on %s", source_title(source),
         arg_chars(tensor_device(node)), arg_chars(*device));
}

static bool has_variables(const Box *shape) {
  if (shape && shape->kind == ARG_TRACKER) return !tracker_is_known(shape);
  return shape && !sizes_known(shape->items, (int)shape->count);
}

// For an export. The sizes as they are bound are checked first, which gives the better messages.
static FuncGraph *varying_graph(Source *source, const Box *const *shapes, Arg device, int effort) {
  FuncGraph *func = SCRATCH(FuncGraph, 1);
  func->member_count = graph_for(source, shapes, device, MIN(effort, 0))->member_count;
  func->inputs = SCRATCH(UOp *, func->member_count);
  UOp *condition = NULL;
  FuncEffort varying = effort_for(source, shapes, device, MIN(effort, 0));
  varying.condition = &condition;
  func->graph = func_graph(source, shapes, device, varying, func->inputs);
  func->size = tensor_size(func->graph);
  if (condition && !uop_equals(uop_as_bound(condition), true))
    fail(ERROR_VALUE, "the bounds of %s cannot be found at run time: export it with fixed sizes",
         source_title(source));
  note_condition(condition);
  return func;
}

static FuncGraph *checked_graph(const FuncCall *call, Tensor *out, int effort) {
  Source *func = call->func;
  const Box **shapes = LOCAL_ARRAY(const Box *, func->member_count);
  Arg device = call->device ? call->device->name : NO_ARG;
  shapes[0] = call->shape;
  if (out) {
    UOp *node = peek_node(out);
    if (node->dtype != func->dtype)
      fail(ERROR_TYPE, "%s gives %s, but the output holds %s", source_title(func),
           dtype_string(func->dtype), dtype_string(node->dtype));
    agree_on_device(&device, func, node);
    shapes[0] = layout_of(node);
  }
  for (size_t slot = 1; slot < func->member_count; slot++) {
    const Source *input = func->members[slot];
    if (!input->sizes) continue;
    if (!call->inputs[slot]) fail(ERROR_VALUE, "%s has not been set", source_title(input));
    UOp *node = peek_node(stand_in_for(call->inputs[slot]));
    check_func_input(input, node);
    agree_on_device(&device, input, node);
    shapes[slot] = layout_of(node);
  }
  if (device.kind == ARG_NONE) fail(ERROR_VALUE, "%s needs a device", source_title(func));
  for (size_t slot = 0; recorder && is_exporting() && slot < func->member_count; slot++)
    if (has_variables(shapes[slot])) return varying_graph(func, shapes, device, effort);
  return graph_for(func, shapes, device, effort);
}

// An export's argument whose sizes vary fills only the start of its buffer, but needs no copy.
static UOp *in_order(UOp *node) {
  UOp *stored = tensor_over_storage(node);
  if (!stored) return tensor_contiguous(node);
  UOp *base = tensor_info(stored)->base;
  bool is_start = is_exporting() && base->op == OP_BUFFER &&
                  tracker_is_contiguous(stored->tensor->tracker) &&
                  tensor_size(base) == tensor_size(stored);
  return is_start ? stored : tensor_contiguous(stored);
}

static UOp *lazy_result(const FuncGraph *func, Tensor *const *inputs) {
  Map replacements = {0};
  // Computing the result must not cut the graph that is kept here, even if it has no inputs.
  Order order = {0};
  order_extend(&order, func->graph, tensor_is_generated);
  for (UOp **node = order.items; node < order.items + order.count; node++)
    if (tensor_is_generated(*node)) map_set(&replacements, *node, tensor_mark(*node, OP_DETACH));
  for (size_t i = 0; i < func->member_count; i++) {
    if (!func->inputs[i]) continue;
    map_set(&replacements, func->inputs[i], tensor_mark(in_order(node_of(inputs[i])), OP_DETACH));
  }
  UOp *result = graph_substitute(func->graph, &replacements);
  tensor_info(result);
  return result;
}

Tensor *func_tensor(const FuncCall *call) {
  const FuncGraph *func = checked_graph(call, NULL, current_options().effort);
  bool is_tracked = false;
  for (size_t i = 0; i < func->member_count; i++)
    is_tracked |= call->inputs[i] && tensor_info(operand_of(call->inputs[i]))->is_tracked;
  if (!is_tracked) return make_tensor(lazy_result(func, call->inputs));
  const Box **shapes = SCRATCH(const Box *, func->member_count);
  UOp **inputs = SCRATCH(UOp *, func->member_count);
  shapes[0] = call->shape;
  for (size_t i = 0; i < func->member_count; i++)
    if (call->inputs[i]) shapes[i] = layout_of(inputs[i] = operand_of(call->inputs[i]));
  for (size_t i = 0; is_exporting() && i < func->member_count; i++)
    if (has_variables(shapes[i]))
      refuse_in_recording("give a Func both sizes that vary and an input that is not detached");
  Arg device = tensor_device(func->graph);
  FuncEffort effort = effort_for(call->func, shapes, device, current_options().effort);
  return make_tensor(func_with_gradients(call->func, shapes, device, effort, inputs));
}

static void find_plan(FuncGraph *func, const RunOptions *options) {
  Canonical canonical = canonical_of(&func->graph, 1);
  Plan *plan = plan_for(&canonical, options);
  if (func->plan) return; // another thread was quicker
  Map members = {0}, slots = plan_slots(plan);
  for (size_t i = 0; i < func->member_count; i++)
    if (func->inputs[i]) map_set_index(&members, func->inputs[i]->tensor->base, i);
  func->members = heap_alloc(plan->input_count * sizeof(size_t));
  for (size_t i = 0; i < plan->input_count; i++)
    func->members[i] = (size_t)map_get_index(&members, canonical.inputs.items[i]);
  func->result_slot = (size_t)map_get_index(&slots, canonical.graph->src[0]);
  func->plan = retain(plan);
}

// Gives NULL if it wrote to the memory of `out`.
static UOp *computed_result(FuncGraph *func, Tensor *const *inputs, Tensor *out,
                            const RunOptions *options) {
  if (!func->plan) find_plan(func, options);
  Plan *plan = func->plan;
  Tensor **operands = LOCAL_ARRAY(Tensor *, plan->input_count);
  int64_t *sizes = LOCAL_ARRAY(int64_t, plan->input_count);
  for (size_t i = 0; i < plan->input_count; i++) {
    operands[i] = inputs[func->members[i]];
    sizes[i] = tensor_size(peek_node(operands[i]));
  }
  PlanRun *run = plan_run_new(plan, &(Map){0});
  memcpy(run->slots, contiguous_buffers(operands, sizes, plan->input_count),
         plan->input_count * sizeof(Buffer *));
  Buffer *reused = out ? buffer_to_overwrite(out, func->size) : NULL;
  run->slots[func->result_slot] = reused;
  run->fates[func->result_slot] = reused ? FATE_PROVIDED : FATE_RESULT;
  plan_run(run, options);
  if (reused) return NULL;
  return tensor_through(node_of_buffer(run->slots[func->result_slot], func->size),
                        func->graph->tensor->tracker);
}

Tensor *func_realize(const FuncCall *call, Tensor *out) {
  if (out) out = stand_in_for(out);
  RunOptions options = current_options();
  FuncGraph *func = checked_graph(call, out, options.effort);
  UOp *result = recorder || !func->size ? lazy_result(func, call->inputs)
                                        : computed_result(func, call->inputs, out, &options);
  if (!out) return make_tensor(result);
  if (result && func->size)
    assign_value(out, tensor_move(result, OP_RESHAPE, tensor_shape(node_of(out))));
  return out;
}
