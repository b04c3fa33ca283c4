#include "tensor/graph/loop.h"

#include "ir/print.h"
#include "tensor/graph/body.h"
#include "tensor/graph/check.h"
#include "tensor/graph/hoist.h"
#include "tensor/kernels/canonical.h"
#include "tensor/kernels/live_loop.h"

Arg prepended(Arg first, Arg tuple) {
  check_rank(tuple.box->count + 1);
  Arg items[MAX_RANK] = {first};
  memcpy(items + 1, tuple.box->items, tuple.box->count * sizeof(Arg));
  return arg_tuple(items, tuple.box->count + 1);
}

UOp *parameter_like(UOp *node) {
  return tensor_parameter(tensor_device(node), node->dtype, tensor_shape(node));
}

UOp *parameter_for_rows(UOp *whole, Size trips) {
  View view = tensor_view(whole);
  if (!view.rank || !arg_same(view.shape[0], trips))
    fail(ERROR_VALUE, "the shape %s has not a row for each of %s trips", tensor_shape_string(whole),
         sizes_string(&trips, 1));
  return tensor_parameter(tensor_device(whole), whole->dtype,
                          arg_tuple(view.shape + 1, (size_t)view.rank - 1));
}

void extend_with_body(Order *order, const Loop *loop) {
  for (size_t i = 0; i < loop->states.count; i++)
    order_extend(order, loop->states.items[i].next, tensor_is_generated);
  for (size_t i = 0; i < loop->rows.count; i++)
    order_extend(order, loop->rows.items[i], tensor_is_generated);
}

UOp *tensor_remap(UOp *node, const Map *replacements) {
  UOp **sources = SCRATCH(UOp *, node->source_count);
  for (uint32_t i = 0; i < node->source_count; i++) {
    bool needs_memory = node->op == OP_CALL ? !node->src[i]->tensor->constant
                                            : !i && (node->op == OP_SCATTER || node->op == OP_COPY);
    sources[i] = map_get(replacements, node->src[i]);
    if (!sources[i]) sources[i] = node->src[i];
    if (needs_memory) sources[i] = tensor_contiguous(sources[i]);
  }
  UOp *copy = uop_with_sources(node, sources);
  tensor_info(copy);
  return copy;
}

UOp *without_reshapes(UOp *node) {
  while (node->op == OP_ALIAS || node->op == OP_TWIN ||
         (op_is_movement(node->op) && tensor_is_whole(node) && tensor_is_whole(node->src[0])))
    node = node->src[0];
  return node;
}

UOp *zero_rows(UOp *row, Size count) {
  return tensor_literal(tensor_device(row), uop_int(row->dtype, 0),
                        prepended(count, tensor_shape(row)));
}

// Each once. Gives its number.
static size_t add_row(UOpList *rows, Map *numbers, UOp *row) {
  if (map_get_index(numbers, row) < 0) {
    map_set_index(numbers, row, rows->count);
    LIST_PUSH(*rows, row);
  }
  return (size_t)map_get_index(numbers, row);
}

// Stacks of what a gradient would need. Those that nothing reads are never computed.
static void add_saved_rows(Loop *loop) {
  Order body = {0};
  Map numbers = {0};
  extend_with_body(&body, loop);
  for (size_t i = 0; i < loop->rows.count; i++) map_set_index(&numbers, loop->rows.items[i], i);
  for (size_t i = 0; i < loop->states.count; i++)
    if (map_get(&body.positions, loop->states.items[i].inner))
      add_row(&loop->rows, &numbers, without_reshapes(loop->states.items[i].inner));
  for (UOp **node = body.items; node < body.items + body.count; node++)
    if (is_saved_for_gradients(*node)) add_row(&loop->rows, &numbers, *node);
}

bool loop_can_fail(UOp *loop) {
  LoopLayout layout = loop_layout(loop);
  if (layout.has_checks || layout.guard < (ptrdiff_t)layout.fixed) return true;
  Order body = toposort(loop->src[0]);
  for (size_t at = 0; at < body.count; at++)
    if (tensor_is_loop(body.items[at])) return true;
  return false;
}

UOp *loop_of_checks(UOp *call) {
  size_t witness = loop_layout(call_kernel(call)).stacks - 1;
  bool *is_read = SCRATCH(bool, call_output_count(call));
  is_read[witness] = true;
  LiveCall live = live_loop(call_kernel(call), is_read);
  size_t states = loop_layout(live.kernel).stacks;
  UOp **sources = SCRATCH(UOp *, live.parameters.count);
  for (size_t i = 0; i < live.parameters.count; i++)
    sources[i] = call->src[live.parameters.items[i]];
  UOp *checks = uop_new(OP_CALL, DT_BOOL, sources, live.parameters.count,
                        TUPLE(arg_uop(live.kernel),
                              arg_tuple(arg_item(call->arg, CALL_UPDATES).box->items, states),
                              arg_item(call->arg, CALL_VALUES), arg_int((int64_t)states - 1)));
  tensor_info(checks);
  return checks;
}

// Adds a state that comes after all the body's checks, if it has any.
static bool add_witness(Loop *loop) {
  Order body = {0};
  UOp *first = NULL, *next = NULL;
  extend_with_body(&body, loop);
  for (UOp **node = body.items; node < body.items + body.count; node++) {
    if (!tensor_can_fail(*node)) continue;
    if (!first)
      next = first = tensor_literal(tensor_device(*node), uop_bool(true), arg_tuple(NULL, 0));
    next = UOP(OP_AFTER, DT_BOOL, tensor_is_loop(*node) ? loop_of_checks(*node) : *node, next);
    tensor_info(next);
  }
  if (first) LIST_PUSH(loop->states, (LoopInput){parameter_like(first), first, next});
  return first;
}

static UOp *placeholder_view(size_t number, UOp *like) {
  UOp *placeholder = placeholder_node(number, tensor_device(like), tensor_size(like), like->dtype);
  UOp *view = uop_new(OP_VIEW, like->dtype, &placeholder, 1, arg_box(plain_tracker(like)));
  tensor_info(view);
  return view;
}

// A canonical graph numbers its placeholders as it meets them.
static Canonical canonical_body(UOpList results, UOpList parameters) {
  Map views = {0}, renumbered = {0}, taken = {0};
  for (size_t i = 0; i < parameters.count; i++)
    if (parameters.items[i]->op == OP_PARAMETER)
      map_set(&views, parameters.items[i], placeholder_view(i, parameters.items[i]));
  UOp *body = graph_substitute(uop_sink(results.items, results.count), &views);
  UOp **roots = SCRATCH(UOp *, results.count);
  for (size_t i = 0; i < results.count; i++)
    roots[i] = tensor_will_be_in_order(body->src[i])
                   ? body->src[i]
                   : UOP(OP_CONTIGUOUS, body->src[i]->dtype, body->src[i]);
  Canonical canonical = canonical_of(roots, results.count);
  for (size_t i = 0; i < canonical.inputs.count; i++) {
    UOp *input = canonical.inputs.items[i];
    map_set(&renumbered, placeholder_renumbered(input, i), input);
  }
  body = graph_substitute(canonical.graph, &renumbered);
  for (size_t i = 0; i < results.count; i++) {
    for (roots[i] = body->src[i]; map_get(&taken, roots[i]);)
      roots[i] = UOP(OP_CONTIGUOUS, roots[i]->dtype, roots[i]);
    map_set(&taken, roots[i], roots[i]);
  }
  canonical.graph = uop_sink(roots, results.count);
  return canonical;
}

static UOp *parameter_views(UOpList parameters, Rebinder *variables) {
  UOp **views = SCRATCH(UOp *, parameters.count);
  for (size_t i = 0; i < parameters.count; i++) {
    UOp *view = placeholder_view(i, parameters.items[i]);
    views[i] = uop_new(OP_VIEW, view->dtype, view->src, 1,
                       arg_box(rebind_tracker(variables, view->arg.box)));
  }
  return uop_sink(views, parameters.count);
}

// A count is bound to a variable so that other counts have the same canonical graph. That of an
// inner loop is a constant of the body around it.
static UOp *count_of(Size trips) {
  UOp *count = size_to_uop(trips, DT_INT64);
  if (!size_is_known(trips) || trips.integer < 2 || body_trace) return count;
  UOp *variable = uop_variable(DT_INT64, arg_string("#count"), arg_int(2), arg_int(ENDLESS));
  return UOP(OP_BIND, DT_INT64, variable, count);
}

static Arg values_of(Size trips, const Rebinder *variables) {
  LIST(Arg) values = {0};
  LIST_PUSH(values, arg_uop(loop_trips()));
  LIST_PUSH(values, arg_uop(count_of(trips)));
  for (size_t i = 0; i < variables->binds.count; i++) {
    LIST_PUSH(values, arg_uop(variables->replacements.items[i]));
    LIST_PUSH(values, arg_uop(variables->binds.items[i]));
  }
  return arg_tuple(values.items, values.count);
}

static void add_inputs(UOpList *parameters, UOpList *sources, LoopInputs inputs) {
  for (size_t i = 0; i < inputs.count; i++) {
    LIST_PUSH(*parameters, inputs.items[i].inner);
    LIST_PUSH(*sources, tensor_contiguous(inputs.items[i].outer));
  }
}

// The first of its outputs.
static UOp *call_of(const Loop *loop, bool has_checks) {
  UOpList parameters = {0}, sources = {0}, results = {0};
  add_inputs(&parameters, &sources, loop->states);
  for (size_t i = 0; i < loop->states.count; i++) LIST_PUSH(results, loop->states.items[i].next);
  for (UOp **row = loop->rows.items; row < loop->rows.items + loop->rows.count; row++) {
    LIST_PUSH(parameters, parameter_like(*row));
    LIST_PUSH(sources, zero_rows(*row, loop->trips));
    LIST_PUSH(results, *row);
  }
  add_inputs(&parameters, &sources, loop->scanned);
  add_inputs(&parameters, &sources, loop->fixed);
  int64_t guard = (int64_t)parameters.count - 1;
  while (guard >= 0 && parameters.items[guard] != loop->guard) guard--;
  Arg *updates = SCRATCH(Arg, results.count);
  for (size_t i = 0; i < results.count; i++) updates[i] = arg_bool(i < loop->states.count);
  Canonical body = canonical_body(results, parameters);
  UOp *kernel =
      uop_new(OP_LOOP, DT_VOID, SOURCES(body.graph, parameter_views(parameters, &body.variables)),
              TUPLE(arg_int((int64_t)loop->states.count), arg_int((int64_t)loop->scanned.count),
                    arg_int(guard), arg_bool(loop->is_reversed), arg_bool(has_checks)));
  Arg traced = TUPLE(arg_uop(uop_sink(results.items, results.count)),
                     arg_uop(uop_sink(parameters.items, parameters.count)), loop->trips);
  return uop_new(OP_CALL, body.graph->src[0]->dtype, sources.items, sources.count,
                 TUPLE(arg_uop(kernel), arg_tuple(updates, results.count),
                       values_of(loop->trips, &body.variables), arg_int(0), traced));
}

static bool never_changes(const LoopInput *state) {
  UOp *next = state->next;
  while (next->op == OP_ALIAS) next = next->src[0];
  return next == state->inner;
}

static UOp *output_of(UOp *call, size_t number) {
  UOp *output = call_sibling(call, (uint32_t)number);
  tensor_info(output);
  return output;
}

UOp **tensor_loop(const Loop *given) {
  size_t state_count = given->states.count, count = state_count + given->rows.count;
  UOp **values = SCRATCH(UOp *, count);
  size_t *outputs = SCRATCH(size_t, count);
  Loop loop = {.guard = given->guard, .trips = given->trips, .is_reversed = given->is_reversed};
  for (size_t i = 0; i < given->scanned.count; i++)
    LIST_PUSH(loop.scanned, given->scanned.items[i]);
  for (size_t i = 0; i < given->fixed.count; i++) LIST_PUSH(loop.fixed, given->fixed.items[i]);
  bool makes_trips = size_max(loop.trips) > 0;
  for (size_t i = 0; i < state_count; i++) {
    const LoopInput *state = &given->states.items[i];
    bool changes = makes_trips && tensor_size(state->inner) && !never_changes(state);
    if (!changes) values[i] = state->outer;
    outputs[i] = loop.states.count;
    LoopInputs *inputs = changes ? &loop.states : &loop.fixed;
    LIST_PUSH(*inputs, *state);
  }
  Map numbers = {0};
  for (size_t i = state_count; i < count; i++) {
    UOp *row = given->rows.items[i - state_count];
    if (makes_trips && tensor_size(row))
      outputs[i] = add_row(&loop.rows, &numbers, without_reshapes(row));
    else
      values[i] = zero_rows(row, loop.trips);
  }
  if (!loop.states.count && !loop.rows.count) return values;
  hoist(&loop);
  if (!size_is(loop.trips, ENDLESS)) add_saved_rows(&loop);
  UOp *call = call_of(&loop, add_witness(&loop));
  for (size_t i = 0; i < count; i++) {
    if (values[i]) continue;
    values[i] = output_of(call, outputs[i] + (i < state_count ? 0 : loop.states.count));
    if (i < state_count) continue;
    Arg shape = prepended(loop.trips, tensor_shape(given->rows.items[i - state_count]));
    values[i] = tensor_move(values[i], OP_RESHAPE, shape);
  }
  return values;
}
