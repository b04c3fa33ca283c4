#include "func/calls.h"

#include <stdlib.h>

#include "func/defaults.h"
#include "func/gradients.h"
#include "func/loops.h"
#include "func/symbolic_regions.h"
#include "func/update.h"
#include "ir/alu.h"
#include "ir/build.h"
#include "tensor/graph/call.h"

static void add_value(Map *values, UOp *variable, Wide value) {
  if (variable->op == OP_DEFINE_VAR) map_set(values, variable, int_like(variable, value));
}

static Map variable_values(const Pipeline *pipeline) {
  Map values = {0};
  for (size_t slot = 0; slot < pipeline->count; slot++) {
    const Member *member = &pipeline->members[slot];
    if (member->value && !member_is_stored(pipeline, slot)) continue;
    for (int axis = 0; axis < member->source->rank; axis++) {
      add_value(&values, member_start(pipeline, slot, axis), member->region[axis].low);
      add_value(&values, member_size(pipeline, slot, axis), interval_length(member->region[axis]));
    }
  }
  return values;
}

static UOp *zeros_like(const Member *member, Arg device) {
  Size shape[MAX_RANK];
  for (int axis = 0; axis < member->source->rank; axis++)
    shape[axis] = member->varying_shape ? member->varying_shape->items[axis]
                                        : arg_int(interval_length(member->region[axis]));
  return tensor_literal(device, uop_int(member->source->dtype, 0),
                        arg_tuple(shape, (size_t)member->source->rank));
}

static int compare_numbers(const void *a, const void *b) {
  int64_t first = *(const int64_t *)a, second = *(const int64_t *)b;
  return (first > second) - (first < second);
}

static UOp *identities_like(const Member *member, Arg device) {
  Size shape[MAX_RANK] = {arg_int(member->partials)};
  for (int axis = 0; axis < member->source->rank; axis++)
    shape[1 + axis] = arg_int(interval_length(member->region[axis]));
  DType t = member->source->dtype;
  return tensor_literal(device, uop_scalar(t, alu_identity(fold_of(member->value).op, t)),
                        arg_tuple(shape, (size_t)member->source->rank + 1));
}

// Integers give the same result in any grouping. The copies must be small beside the work.
static int partials_for(Pipeline *pipeline, const Member *step) {
  enum { MOST_PARTIALS = 32, LEAST_POINTS = 1 << 16, POINTS_FOR_EACH_ELEMENT = 8 };
  const Source *source = step->source;
  if (!step->schedule->commutes || !step->schedule->is_automatic || step->has_producers ||
      source->pure_count || !dtype_is_int(source->dtype) || source->rank == MAX_RANK ||
      !source->loop_count)
    return 0;
  double points = 1, elements = 1;
  for (int loop = 0; loop < source->loop_count; loop++) {
    if (!step->schedule->roots.items[loop]->is_ordered) return 0;
    points *= (double)interval_length(span_of_var(pipeline, source->vars->src[loop]));
  }
  for (int axis = 0; axis < source->rank; axis++)
    elements *= (double)interval_length(step->region[axis]);
  int partials = MOST_PARTIALS;
  while (partials > 1 && (partials > interval_length(span_of_var(pipeline, source->vars->src[0])) ||
                          partials * elements > MIN(points / POINTS_FOR_EACH_ELEMENT, SMALL_SIZE)))
    partials /= 2;
  return partials > 1 && points >= LEAST_POINTS ? partials : 0;
}

// `first` is what the output holds beforehand. `nodes` has those of the stored Funcs that it reads,
// and gets those of inputs.
static UOp *call_of(const Pipeline *pipeline, size_t slot, const Map *values, UOp *first,
                    UOp **nodes) {
  Arg device = tensor_device(first);
  UOp *graph = kernel_graph_of(pipeline, slot);
  Order order = toposort(graph);
  LIST(int64_t) members = {0}; // a member comes before all that it reads
  LIST(int64_t) producers = {0};
  LIST(Arg) given = {0};
  LIST_PUSH(members, (int64_t)slot);
  for (UOp **node = order.items; node < order.items + order.count; node++) {
    int64_t number = (*node)->op == OP_DEFINE_GLOBAL ? (*node)->arg.integer : (int64_t)slot;
    if (pipeline->members[number].site)
      LIST_PUSH(producers, number);
    else if (number != (int64_t)slot)
      LIST_PUSH(members, number);
    if (!map_get(values, *node)) continue;
    LIST_PUSH(given, arg_uop(*node));
    LIST_PUSH(given, arg_uop(map_get(values, *node)));
  }
  qsort(members.items, members.count, sizeof(int64_t), compare_numbers);
  UOp **sources = SCRATCH(UOp *, members.count);
  sources[0] = first;
  for (size_t i = 1; i < members.count; i++) {
    UOp **node = &nodes[members.items[i]];
    if (!*node) {
      UOp *like = zeros_like(&pipeline->members[members.items[i]], device);
      *node =
          tensor_through(buffer_node(device, tensor_size(like), like->dtype), plain_tracker(like));
    }
    sources[i] = *node;
  }
  size_t source_count = members.count; // producers are numbered after the real parameters
  for (size_t i = 0; i < producers.count; i++) LIST_PUSH(members, producers.items[i]);
  return uop_new(OP_CALL, sources[0]->dtype, sources, source_count,
                 TUPLE(arg_uop(with_parameters_in_order(graph, members.items, members.count)),
                       TUPLE(arg_bool(pipeline->members[slot].source->previous != NULL)),
                       arg_tuple(given.items, given.count), arg_int(0)));
}

static Size size_as_given(Size size) { return size; }
static Size size_at_most(Size size) { return arg_int((int64_t)size_max(size)); }

static const Box **as_shapes(const Box *const *given, size_t count, Size (*convert)(Size)) {
  const Box **shapes = SCRATCH(const Box *, count);
  for (size_t slot = 0; slot < count; slot++) {
    if (!given[slot]) continue;
    bool is_tracker = given[slot]->kind == ARG_TRACKER;
    size_t rank = is_tracker ? (size_t)tracker_view(given[slot]).rank : given[slot]->count;
    const Size *sizes = is_tracker ? tracker_view(given[slot]).shape : given[slot]->items;
    Size *shape = SCRATCH(Size, rank);
    for (size_t axis = 0; axis < rank; axis++)
      shape[axis] = sizes[axis].kind == ARG_UOP ? convert(sizes[axis]) : sizes[axis];
    shapes[slot] = box_new(ARG_TUPLE, shape, rank);
  }
  return shapes;
}

static Map varying_values(Pipeline *pipeline, const Box *const *shapes, UOp **condition) {
  SymbolicSizes sizes = symbolic_sizes(pipeline, as_shapes(shapes, pipeline->count, size_as_given));
  for (Member *member = pipeline->members; member < pipeline->members + pipeline->count; member++)
    if (member->value && !member->last_step) member->varying_shape = sizes.shape;
  *condition = sizes.condition;
  return sizes.values;
}

static Pipeline *sized_pipeline(Source *func, const Box *const *shapes, FuncEffort effort) {
  Pipeline *pipeline = pipeline_new(func);
  pipeline_set_sizes(pipeline, as_shapes(shapes, pipeline->count,
                                         effort.condition ? size_at_most : size_as_bound));
  if (effort.condition)
    mark_varying_axes(pipeline, as_shapes(shapes, pipeline->count, size_as_given));
  pipeline_schedule(pipeline, effort.target, effort.style);
  return pipeline;
}

// Gives a node to each stored Func, and to each input that is read and has none. Returns the
// output's.
// A lazy graph shares no call with one that is kept, which computing it would cut.
static UOp *add_calls(Pipeline *pipeline, Map values, Arg device, bool is_lazy, UOp **nodes) {
  for (size_t slot = pipeline->count; slot-- > 0;) {
    Member *member = &pipeline->members[slot];
    const Source *previous = member->source->previous;
    UOp *before = previous ? nodes[map_get_index(&pipeline->slots, previous)] : NULL;
    if (member->is_idle) nodes[slot] = before;
    if (!member_has_kernel(pipeline, slot)) continue;
    member->partials = pipeline->members->varying_shape ? 0 : partials_for(pipeline, member);
    UOp *first = member->partials ? identities_like(member, device) : zeros_like(member, device);
    if (is_lazy) first = tensor_mark(first, OP_DETACH);
    if (previous) first = member->partials ? tensor_contiguous(first) : before;
    nodes[slot] = call_of(pipeline, slot, &values, first, nodes);
    if (!member->partials) continue;
    Op op = fold_of(member->value).op;
    nodes[slot] =
        tensor_contiguous(tensor_alu(op, SOURCES(before, tensor_reduce_away(nodes[slot], op, 1))));
  }
  return nodes[0] ? nodes[0] : zeros_like(pipeline->members, device);
}

UOp *func_graph(Source *func, const Box *const *shapes, Arg device, FuncEffort effort,
                UOp **inputs) {
  Pipeline *pipeline = sized_pipeline(func, shapes, effort);
  Map values = effort.condition ? varying_values(pipeline, shapes, effort.condition)
                                : variable_values(pipeline);
  UOp **nodes = SCRATCH(UOp *, pipeline->count),
      *result = add_calls(pipeline, values, device, false, nodes);
  for (size_t slot = 0; slot < pipeline->count; slot++)
    inputs[slot] = pipeline->members[slot].value ? NULL : nodes[slot];
  return result;
}

// A gradient may need all of a Func that is computed inside another, and tensor ops cannot say
// every update. So those get kernels too, which run only if it does.
static void add_calls_for_placed_steps(Pipeline *pipeline, Arg device, UOp **nodes) {
  UOp **at_root = SCRATCH(UOp *, pipeline->count);
  bool has_any = false;
  for (size_t slot = 0; slot < pipeline->count; slot++) {
    Member *member = &pipeline->members[slot];
    has_any |= member->site && member->source->previous;
    at_root[slot] = member->value ? NULL : nodes[slot];
  }
  if (!has_any) return;
  for (size_t slot = 0; slot < pipeline->count; slot++) {
    pipeline->members[slot].site = NULL;
    pipeline->members[slot].kernel = slot;
  }
  add_calls(pipeline, variable_values(pipeline), device, true, at_root);
  for (size_t slot = 0; slot < pipeline->count; slot++)
    if (!nodes[slot]) nodes[slot] = at_root[slot];
}

UOp *func_with_gradients(Source *func, const Box *const *shapes, Arg device, FuncEffort effort,
                         UOp *const *inputs) {
  Pipeline *pipeline = sized_pipeline(func, shapes, effort);
  UOp **nodes = SCRATCH(UOp *, pipeline->count);
  for (size_t slot = 0; slot < pipeline->count; slot++)
    if (inputs[slot]) nodes[slot] = tensor_mark(tensor_contiguous(inputs[slot]), OP_DETACH);
  UOp *result = add_calls(pipeline, variable_values(pipeline), device, true, nodes);
  tensor_info(result);
  add_calls_for_placed_steps(pipeline, device, nodes);
  return nodes[0] ? with_gradients(pipeline, inputs, nodes, device) : result;
}

FuncListing *func_listings(Source *func, const Target *target, bool optimizes, size_t *count) {
  Pipeline *pipeline = pipeline_new(func);
  pipeline_schedule(pipeline, target, optimizes ? 0 : UNTILED_STYLE);
  FuncListing *listings = SCRATCH(FuncListing, pipeline->count);
  *count = 0;
  for (size_t slot = pipeline->count; slot-- > 0;) {
    if (!member_has_kernel(pipeline, slot)) continue;
    const Kernel *kernel = schedule_func(kernel_graph_of(pipeline, slot), target, optimizes).kernel;
    listings[(*count)++] = (FuncListing){kernel_name(kernel), kernel_linearize(kernel)};
  }
  return listings;
}
