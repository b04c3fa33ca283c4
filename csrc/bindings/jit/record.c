#include "bindings/jit/record.h"

#include "bindings/jit/watch.h"

static void destroy_case(Resource *resource) {
  Case *known = (Case *)resource;
  release(known->key);
  release(known->state);
  release(known->replay);
  release(known->form);
  Py_XDECREF(known->obstacle);
  Py_XDECREF(known->leaves);
}

Case *case_new(const JitCall *call, StateGuard *state) {
  Case *known = resource_new(sizeof *known, destroy_case);
  known->key = retain(key_of(&call->given));
  known->state = retain(state);
  return known;
}

_Thread_local bool records_variables;

void refuse_to_unbind(void) {
  if (recorder ? records_variables : watches_variables())
    refuse_in_recording("read the value of a variable");
}

typedef struct {
  Case *known;
  const JitCall *call;
  bool has_returned;
} Attempt;

static TensorList take_apart(Case *known, PyObject *result) {
  Structure returned = {0};
  TensorList tensors = {0};
  structure_add(&returned, result);
  known->form = retain(box_new(ARG_TUPLE, returned.form.items, returned.form.count));
  known->leaves = checked(PyList_New(0));
  for (size_t i = 0; i < returned.leaves.count; i++) {
    PyObject *leaf = returned.leaves.items[i];
    if (is_uop(leaf) && records_variables) refuse_in_recording("return a UOp");
    LIST_PUSH(tensors, is_tensor(leaf) ? tensor_of(leaf) : NULL);
    check_python(PyList_Append(known->leaves, is_tensor(leaf) ? (PyObject *)Py_TYPE(leaf) : leaf) ==
                 0);
  }
  return tensors;
}

static TensorList call_function(Tensor *const *stand_ins, void *data) {
  Attempt *attempt = data;
  const JitCall *call = attempt->call;
  PyObject **leaves = SCRATCH(PyObject *, call->structure.leaves.count);
  for (size_t i = 0; i < call->structure.leaves.count; i++) {
    PyObject *leaf = call->structure.leaves.items[i];
    leaves[i] = is_tensor(leaf) ? own(wrap_tensor(Py_TYPE(leaf), *stand_ins++)) : leaf;
  }
  const Arg *form = call->structure.form.items;
  PyObject *const *next = leaves;
  PyObject *arguments = structure_build(&form, &next),
           *keywords = call->keywords ? structure_build(&form, &next) : NULL;
  records_variables = has_variables(call);
  TensorList results =
      take_apart(attempt->known, own(call_back(call->function, arguments, keywords)));
  attempt->has_returned = true;
  return results;
}

static void try_recording(void *data) {
  Attempt *attempt = data;
  const StateGuard *state = attempt->known->state;
  // The function gets these as they are, so that `is` finds them the same.
  bool *is_captured = SCRATCH(bool, attempt->call->given.tensors.count);
  for (size_t i = 0; i < state->captured_count; i++) is_captured[state->captured[i]] = true;
  attempt->known->replay =
      retain(record(&(Recordable){call_function, attempt, is_captured}, &attempt->call->given));
}

// Whatever went wrong in the function, a plain call will raise as it should.
void record_case(Case *known, const JitCall *call) {
  Attempt attempt = {known, call, false};
  ErrorKind error = scope_run(try_recording, &attempt);
  if (!error) return;
  if (error == ERROR_MEMORY || (attempt.has_returned && error != ERROR_JIT))
    fail(error, "%s", error_message());
  const char *reason = format_string("%s", error_message()); // a finalizer may fail too
  check_python(!PyErr_Occurred() || (PyErr_ExceptionMatches(PyExc_Exception) &&
                                     !PyErr_ExceptionMatches(PyExc_MemoryError)));
  PyErr_Clear();
  if (error == ERROR_JIT) known->obstacle = checked(PyUnicode_FromString(reason));
}

PyObject *replay_case(const Case *known, const JitCall *call, TensorList inputs, bool *has_begun) {
  Tensor **results = replay_run(known->replay, &call->given, inputs.items, has_begun);
  PyObject **leaves = scratch((size_t)PyList_GET_SIZE(known->leaves) * sizeof(PyObject *));
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(known->leaves); i++) {
    PyObject *recorded = PyList_GET_ITEM(known->leaves, i);
    leaves[i] = results[i] ? own(wrap_tensor((PyTypeObject *)recorded, results[i])) : recorded;
  }
  for (size_t i = 0; i < inputs.count; i++)
    if (inputs.items[i]) keep_grad_object(inputs.items[i]);
  return Py_NewRef(
      structure_build(&(const Arg *){known->form->items}, &(PyObject *const *){leaves}));
}
