// Routines: putting one in a graph, and running those that are written in Python.
#include "bindings/tensor/object.h"

METHOD(routine) {
  PyObject *a[4];
  unpack(call, "routine(name, outputs, inputs, [numbers])", a);
  PyObject *outputs = items_of(a[1]);
  size_t output_count = (size_t)PyTuple_GET_SIZE(outputs);
  UOpList tensors = operands_of(own(PySequence_Concat(outputs, items_of(a[2]))));
  if (!output_count) fail(ERROR_VALUE, "a routine needs an output");
  UOp **results = tensor_routine(string_of(a[0]), a[3] ? sizes_of(a[3]) : arg_tuple(NULL, 0),
                                 tensors.items, output_count, tensors.count);
  return Py_NewRef(tensor_list(Py_TYPE(PyTuple_GET_ITEM(outputs, 0)), results, output_count));
}

PyMethodDef routine_functions[] = {ENTRY("routine", routine, NULL), {0}};

// The function gets copies, since a traceback could keep an array for longer than a plan's memory.
void run_python_routine(const RoutineCall *call) {
  const RoutineOperand *operands = call->operands;
  PyObject *arguments = own(PyList_New(0)), *shapes = own(PyList_New(0));
  for (size_t i = 0; i < call->output_count; i++) {
    PyObject *shape = operands[i].memory
                          ? own(PyObject_GetAttrString(array_over_operand(&operands[i]), "shape"))
                          : Py_None;
    check_python(PyList_Append(shapes, shape) == 0);
  }
  check_python(PyList_Append(arguments, shapes) == 0);
  for (size_t i = call->output_count; i < call->count; i++) {
    PyObject *copy = own(PyObject_CallMethod(array_over_operand(&operands[i]), "copy", NULL));
    check_python(PyList_Append(arguments, copy) == 0);
  }
  PyObject *function =
      own(PyObject_GetAttrString(own(PyImport_ImportModule("uopc._tensor.lapack")), call->name));
  PyObject *results = items_of(own(PyObject_CallObject(function, items_of(arguments))));
  if ((size_t)PyTuple_GET_SIZE(results) != call->output_count)
    fail(ERROR_VALUE, "%s does not have %zu outputs", call->name, call->output_count);
  for (size_t i = 0; i < call->output_count; i++)
    if (operands[i].memory)
      check_python(PyObject_SetItem(array_over_operand(&operands[i]), Py_Ellipsis,
                                    PyTuple_GET_ITEM(results, i)) == 0);
}
