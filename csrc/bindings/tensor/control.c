// Loops, branches and other functions of functions, over flat lists of Tensors.
#include "bindings/tensor/object.h"

typedef struct {
  PyTypeObject *type; // of the Tensors
  PyObject *body;
  UOpList otherwise; // of a branch
} Tracing;

static PyObject *called_with(const Tracing *tracing, UOp *const *nodes, size_t count) {
  PyObject *given = tensor_list(tracing->type, nodes, count);
  return own(call_back_with_vector(tracing->body, &given, 1, NULL));
}

static void trace_loop(Loop *loop, void *data) {
  const Tracing *tracing = data;
  UOpList inner = {0};
  for (size_t i = 0; i < loop->states.count; i++) LIST_PUSH(inner, loop->states.items[i].inner);
  for (size_t i = 0; i < loop->scanned.count; i++) LIST_PUSH(inner, loop->scanned.items[i].inner);
  UOpList results = operands_of(called_with(tracing, inner.items, inner.count));
  if (results.count < loop->states.count) fail(ERROR_VALUE, "a body must give all its states");
  for (size_t i = 0; i < loop->states.count; i++) loop->states.items[i].next = results.items[i];
  for (size_t i = loop->states.count; i < results.count; i++)
    LIST_PUSH(loop->rows, results.items[i]);
}

static PyTypeObject *tensor_class(PyObject *given) {
  if (!PyType_Check(given) || !PyType_IsSubtype((PyTypeObject *)given, &TensorType))
    wrong_type("a class of Tensors", given);
  return (PyTypeObject *)given;
}

static void add_scanned(Loop *loop, PyObject *tensors) {
  UOpList scanned = operands_of(tensors);
  for (UOp **whole = scanned.items; whole < scanned.items + scanned.count; whole++)
    LIST_PUSH(loop->scanned, (LoopInput){parameter_for_rows(*whole, loop->trips), .outer = *whole});
}

METHOD(run_loop) {
  PyObject *a[6];
  unpack(call, "loop(cls, body, states, scanned, trips, reverse)", a);
  UOpList states = operands_of(a[2]);
  Loop loop = {.trips = is_given(a[4]) ? size_from_arg(arg_of(a[4])) : arg_int(ENDLESS),
               .is_reversed = truth_of(a[5], false)};
  for (UOp **state = states.items; state < states.items + states.count; state++)
    LIST_PUSH(loop.states, (LoopInput){.inner = parameter_like(*state), .outer = *state});
  add_scanned(&loop, a[3]);
  if (!is_given(a[4]) && loop.states.count) loop.guard = loop.states.items[0].inner;
  Tracing tracing = {.type = tensor_class(a[0]), .body = a[1]};
  trace_body(&loop, trace_loop, &tracing);
  UOp **values = tensor_loop(&loop);
  memmove(values + states.count, values + loop.states.count, loop.rows.count * sizeof(UOp *));
  return Py_NewRef(tensor_list(tracing.type, values, states.count + loop.rows.count));
}

static void trace_branch(Loop *loop, void *data) {
  const Tracing *tracing = data;
  UOpList results = operands_of(own(call_back_with_vector(tracing->body, NULL, 0, NULL)));
  for (size_t i = 0; i < results.count; i++) {
    UOp *result = results.items[i];
    UOp *otherwise = i < tracing->otherwise.count
                         ? tracing->otherwise.items[i]
                         : tensor_literal(tensor_device(result), uop_int(result->dtype, 0),
                                          tensor_shape(result));
    LIST_PUSH(loop->states, (LoopInput){parameter_like(result), otherwise, result});
  }
}

// A loop of at most one trip. Where `otherwise` has no value, that is zeros.
METHOD(branch) {
  PyObject *a[3];
  unpack(call, "branch(guard, body, otherwise)", a);
  UOp *guard = operand_of(tensor_of(a[0]));
  Loop loop = {.guard = parameter_like(guard), .trips = arg_int(1)};
  LIST_PUSH(loop.fixed, (LoopInput){.inner = loop.guard, .outer = guard});
  Tracing tracing = {Py_TYPE(a[0]), a[1], operands_of(a[2])};
  trace_body(&loop, trace_branch, &tracing);
  return Py_NewRef(tensor_list(tracing.type, tensor_loop(&loop), loop.states.count));
}

METHOD(map_rows) {
  PyObject *a[4];
  unpack(call, "map_rows(cls, body, scanned, count)", a);
  Loop loop = {.trips = size_from_arg(arg_of(a[3]))};
  add_scanned(&loop, a[2]);
  Tracing tracing = {.type = tensor_class(a[0]), .body = a[1]};
  trace_body(&loop, trace_loop, &tracing);
  return Py_NewRef(tensor_list(tracing.type, tensor_map_rows(&loop), loop.rows.count));
}

// What a function makes of these can be told from all else.
static UOpList aliases_of(PyObject *tensors) {
  UOpList nodes = operands_of(tensors);
  for (size_t i = 0; i < nodes.count; i++)
    nodes.items[i] = claim_node(tensor_mark(nodes.items[i], OP_ALIAS));
  return nodes;
}

METHOD(checkpoint) {
  PyObject *a[3];
  unpack(call, "checkpoint(cls, body, inputs)", a);
  Tracing tracing = {.type = tensor_class(a[0]), .body = a[1]};
  UOpList inputs = aliases_of(a[2]);
  UOpList values = operands_of(called_with(&tracing, inputs.items, inputs.count));
  for (size_t i = 0; i < values.count; i++)
    values.items[i] = tensor_checkpoint(values.items[i], inputs.items, inputs.count);
  return Py_NewRef(tensor_list(tracing.type, values.items, values.count));
}

typedef struct {
  Tracing tracing;
  size_t value_count, argument_count;
} Backward;

static UOp **trace_backward(UOp *const *given, void *data) {
  const Backward *backward = data;
  PyObject *items = items_of(called_with(&backward->tracing, given, backward->value_count));
  if ((size_t)PyTuple_GET_SIZE(items) != backward->argument_count)
    fail(ERROR_VALUE, "a rule must give a gradient, or None, for each argument");
  UOp **gradients = SCRATCH(UOp *, backward->argument_count);
  for (size_t i = 0; i < backward->argument_count; i++) {
    PyObject *item = PyTuple_GET_ITEM(items, i);
    if (is_given(item)) gradients[i] = node_of(tensor_of(item));
  }
  return gradients;
}

METHOD(with_rule) {
  PyObject *a[4];
  unpack(call, "with_rule(cls, forward, backward, arguments)", a);
  Tracing forward = {.type = tensor_class(a[0]), .body = a[1]};
  UOpList arguments = aliases_of(a[3]);
  UOpList values = operands_of(called_with(&forward, arguments.items, arguments.count));
  Backward backward = {{.type = forward.type, .body = a[2]}, values.count, arguments.count};
  UOp **results = tensor_with_custom_rule(values, arguments, trace_backward, &backward);
  return Py_NewRef(tensor_list(forward.type, results, values.count));
}

PyMethodDef control_functions[] = {
    ENTRY("loop", run_loop, NULL),       ENTRY("branch", branch, NULL),
    ENTRY("map_rows", map_rows, NULL),   ENTRY("checkpoint", checkpoint, NULL),
    ENTRY("with_rule", with_rule, NULL), {0}};
