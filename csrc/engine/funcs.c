#include "engine/funcs.h"

#include <stdlib.h>

#include "engine/cache.h"
#include "engine/plan_run.h"
#include "func/calls.h"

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

FuncGraph *func_graph_for(Source *source, const Box *const *shapes, Device *device, int effort) {
  Arg *items = scratch((2 * source->member_count + 1) * sizeof(Arg));
  size_t count = 0;
  items[count++] = device->name;
  for (size_t slot = 0; slot < source->member_count; slot++) {
    items[count++] = arg_int(source->members[slot]->version);
    if (shapes[slot]) items[count++] = arg_box((Box *)shapes[slot]);
  }
  CacheKey key = {uop_new(OP_NOOP, DT_VOID, NULL, 0, arg_tuple(items, count)), NULL, effort};
  FuncGraph *func = cache_get(&graphs, key);
  if (func) return func;
  UOp **inputs = SCRATCH(UOp *, source->member_count);
  func = resource_new(sizeof *func, destroy_graph);
  func->graph = retain(func_graph(source, shapes, device->name, inputs));
  tensor_info(func->graph);
  func->inputs = heap_copy(inputs, source->member_count * sizeof(UOp *));
  while (func->member_count < source->member_count) retain(inputs[func->member_count++]);
  // The linear programs that its plan will keep are longer than their loop nests.
  enum { NODES_FOR_EACH = 4 };
  cache_put(&graphs, key, func, NODES_FOR_EACH * toposort_with_args(func->graph).count);
  return func;
}

UOp *func_apply(const FuncGraph *func, UOp *const *tensors) {
  Map replacements = {0};
  // Computing the result must not cut the graph that is kept here, even if it has no inputs.
  Order order = {0};
  order_extend(&order, func->graph, tensor_is_generated);
  for (UOp **node = order.items; node < order.items + order.count; node++)
    if (tensor_is_generated(*node)) map_set(&replacements, *node, tensor_mark(*node, OP_DETACH));
  for (size_t i = 0; i < func->member_count; i++) {
    if (!func->inputs[i]) continue;
    UOp *stored = tensor_over_storage(tensors[i]);
    map_set(&replacements, func->inputs[i],
            tensor_mark(tensor_contiguous(stored ? stored : tensors[i]), OP_DETACH));
  }
  UOp *result = graph_substitute(func->graph, &replacements);
  tensor_info(result);
  return result;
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

Buffer *func_run(FuncGraph *func, Buffer *const *inputs, Buffer *output,
                 const RunOptions *options) {
  if (!func->plan) find_plan(func, options);
  PlanRun *run = plan_run_new(func->plan);
  for (size_t i = 0; i < func->plan->input_count; i++) run->slots[i] = inputs[func->members[i]];
  run->slots[func->result_slot] = output;
  run->fates[func->result_slot] = output ? FATE_PROVIDED : FATE_RESULT;
  plan_run(run, &(Map){0}, options);
  return run->slots[func->result_slot];
}
