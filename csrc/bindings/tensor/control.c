// Loops and branches over flat lists of Tensors.
#include "bindings/tensor/object.h"

typedef struct {
  PyTypeObject *type; // of the Tensors
  PyObject *body;
  UOpList otherwise; // of a branch
} Tracing;

static void trace_loop(Loop *loop, void *data) {
  const Tracing *tracing = data;
  UOpList inner = {0};
  for (size_t i = 0; i < loop->states.count; i++) LIST_PUSH(inner, loop->states.items[i].inner);
  for (size_t i = 0; i < loop->scanned.count; i++) LIST_PUSH(inner, loop->scanned.items[i].inner);
  PyObject *given = tensor_list(tracing->type, inner.items, inner.count);
  UOpList results = operands_of(own(call_back_with_vector(tracing->body, &given, 1, NULL)));
  if (results.count < loop->states.count) fail(ERROR_VALUE, "a body must give all its states");
  for (size_t i = 0; i < loop->states.count; i++) loop->states.items[i].next = results.items[i];
  for (size_t i = loop->states.count; i < results.count; i++)
    LIST_PUSH(loop->rows, results.items[i]);
}

METHOD(run_loop) {
  PyObject *a[6];
  unpack(call, "loop(cls, body, states, scanned, trips, reverse)", a);
  if (!PyType_Check(a[0]) || !PyType_IsSubtype((PyTypeObject *)a[0], &TensorType))
    wrong_type("a class of Tensors", a[0]);
  UOpList states = operands_of(a[2]), scanned = operands_of(a[3]);
  Loop loop = {.trips = is_given(a[4]) ? size_from_arg(arg_of(a[4])) : arg_int(ENDLESS),
               .is_reversed = truth_of(a[5], false)};
  for (UOp **state = states.items; state < states.items + states.count; state++)
    LIST_PUSH(loop.states, (LoopInput){.inner = parameter_like(*state), .outer = *state});
  for (UOp **whole = scanned.items; whole < scanned.items + scanned.count; whole++)
    LIST_PUSH(loop.scanned, (LoopInput){parameter_for_rows(*whole, loop.trips), .outer = *whole});
  if (!is_given(a[4]) && loop.states.count) loop.guard = loop.states.items[0].inner;
  Tracing tracing = {.type = (PyTypeObject *)a[0], .body = a[1]};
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

PyMethodDef control_functions[] = {
    ENTRY("loop", run_loop, NULL), ENTRY("branch", branch, NULL), {0}};
