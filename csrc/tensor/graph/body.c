#include "tensor/graph/body.h"

#include "ir/print.h"
#include "tensor/object/recorder.h"

_Thread_local BodyTrace *body_trace;

UOp *key_for_each_trip(UOp *key) {
  for (BodyTrace *trace = body_trace; trace; trace = trace->enclosing) {
    if (!trace->repeats) continue;
    if (!trace->trip_number) trace->trip_number = retain(parameter_like(key));
    key = tensor_alu(OP_THREEFRY, SOURCES(trace->trip_number, key));
  }
  return key;
}

typedef struct {
  Loop *loop;
  uint64_t serial;
  Map copies;
  Map varying, captured; // sets: of what depends on the loop's own parameters, and of fixed inputs
} Closure;

static bool is_in_memory(UOp *node) {
  if (node->tensor->base == node) return tensor_stored(node);
  return node->src[0]->op == OP_BUFFER;
}

// Any float from outside may be the target of a gradient. Other views are better read in place.
static bool is_from_outside(const Closure *closure, UOp *node) {
  if (node->op == OP_PARAMETER || is_in_memory(tensor_definition(node))) return true;
  if (tensor_is_generated(node) && tensor_is_literal(node)) return false;
  return node->tensor->body < closure->serial &&
         (dtype_is_float(node->dtype) || node->tensor->base == node);
}

static UOp *captured(Closure *closure, UOp *node) {
  LIST_PUSH(closure->loop->fixed, (LoopInput){.inner = parameter_like(node), .outer = node});
  map_set(&closure->captured, node, node);
  return LIST_LAST(closure->loop->fixed).inner;
}

// NULL unless its sources do not matter.
static UOp *copy_of_leaf(Closure *closure, UOp *node) {
  UOp *constant = node->tensor->constant;
  if (constant && (!dtype_is_float(node->dtype) || !tensor_size(node)))
    return tensor_literal(tensor_device(node), constant, tensor_shape(node));
  if (is_from_outside(closure, node)) return captured(closure, node);
  return tensor_is_generated(node) ? node : NULL;
}

// Whether gradients are asked for, or stopped, must still show from outside the loop.
static UOp *copy_over_sources(Closure *closure, UOp *node) {
  UOp *definition = tensor_definition(node);
  for (uint32_t i = 0; i < definition->source_count; i++)
    if (map_get(&closure->varying, definition->src[i])) map_set(&closure->varying, node, node);
  if ((node->op == OP_TRACK && !map_get(&closure->varying, node)) ||
      (node->op == OP_DETACH && map_get(&closure->captured, node->src[0])))
    return captured(closure, node);
  return tensor_remap(definition, &closure->copies);
}

static UOp *closed(Closure *closure, UOp *root) {
  UOpList stack = {0};
  LIST_PUSH(stack, root);
  while (stack.count) {
    UOp *node = LIST_LAST(stack), *copy = map_get(&closure->copies, node);
    if (!copy) copy = copy_of_leaf(closure, node);
    size_t depth = stack.count;
    const UOp *definition = tensor_definition(node);
    for (uint32_t i = 0; !copy && i < definition->source_count; i++)
      if (!map_get(&closure->copies, definition->src[i])) LIST_PUSH(stack, definition->src[i]);
    if (stack.count > depth) continue;
    map_set(&closure->copies, node, copy ? copy : copy_over_sources(closure, node));
    stack.count--;
  }
  return map_get(&closure->copies, root);
}

static void add_parameters(Closure *closure, LoopInputs inputs) {
  for (const LoopInput *input = inputs.items; input < inputs.items + inputs.count; input++) {
    if (!tensor_size(input->inner)) continue;
    map_set(&closure->copies, input->inner, input->inner);
    map_set(&closure->varying, input->inner, input->inner);
  }
}

static void count_trips(Loop *loop, UOp *number) {
  UOp *zero = tensor_literal(tensor_device(number), int_like(number, 0), tensor_shape(number)),
      *one = tensor_literal(tensor_device(number), int_like(number, 1), tensor_shape(number));
  LIST_PUSH(loop->states, (LoopInput){number, zero, tensor_alu(OP_ADD, SOURCES(number, one))});
}

static void check_alike(UOp *before, UOp *after) {
  if (before->dtype != after->dtype || !tensors_alike_in_shape(before, after) ||
      before->tensor->device != after->tensor->device)
    fail(ERROR_VALUE, "a state cannot change from %s of shape %s on %s to %s of shape %s on %s",
         dtype_string(before->dtype), tensor_shape_string(before), arg_chars(tensor_device(before)),
         dtype_string(after->dtype), tensor_shape_string(after), arg_chars(tensor_device(after)));
}

static void check_loop(const Loop *loop) {
  note_at_least(loop->trips, 0);
  if (size_min(size_as_bound(loop->trips)) < 0)
    fail(ERROR_VALUE, "a loop cannot have the length %s", sizes_string(&loop->trips, 1));
  if (loop->guard && (loop->guard->dtype != DT_BOOL || tensor_view(loop->guard).rank))
    fail(ERROR_TYPE, "a guard must be one bool");
  for (size_t i = 0; i < loop->states.count; i++)
    check_alike(loop->states.items[i].outer, loop->states.items[i].next);
}

static void leave_trace(void *data) {
  const BodyTrace *trace = data;
  if (body_trace == trace) body_trace = trace->enclosing;
  release(trace->trip_number);
}

void trace_body(Loop *loop, void (*trace)(Loop *loop, void *data), void *data) {
  static uint64_t serial;
  BodyTrace *own = scratch(sizeof *own);
  *own = (BodyTrace){++serial, body_trace, .repeats = !size_is(loop->trips, 1)};
  defer(leave_trace, own);
  body_trace = own;
  trace(loop, data);
  if (own->trip_number) count_trips(loop, own->trip_number);
  body_trace = own->enclosing;
  check_loop(loop);

  Closure closure = {.loop = loop, .serial = own->serial};
  add_parameters(&closure, loop->states);
  add_parameters(&closure, loop->scanned);
  for (size_t i = 0; i < loop->states.count; i++)
    loop->states.items[i].next = closed(&closure, loop->states.items[i].next);
  for (size_t i = 0; i < loop->rows.count; i++)
    loop->rows.items[i] = closed(&closure, loop->rows.items[i]);
}
