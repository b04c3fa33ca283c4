#include "bindings/jit/call.h"

bool is_in_key(PyObject *leaf) {
  return leaf == Py_None || PyBool_Check(leaf) || PyLong_CheckExact(leaf) ||
         PyFloat_CheckExact(leaf) || PyUnicode_CheckExact(leaf) || is_uop(leaf);
}

bool make_key(JitCall *call) {
  structure_add(&call->structure, call->arguments);
  if (call->keywords) structure_add(&call->structure, call->keywords);
  LIST_PUSH(call->given.key, arg_int((int64_t)current_effort() * (1 << 24) + (default_int() << 16) +
                                     (default_float() << 8) + is_set(SETTING_TRAINING) * 2 +
                                     is_set(SETTING_NO_GRAD)));
  LIST_PUSH(call->given.key, arg_int((intptr_t)chosen_default_device()));
  for (size_t i = 0; i < call->structure.form.count; i++)
    LIST_PUSH(call->given.key, call->structure.form.items[i]);
  for (size_t i = 0; i < call->structure.leaves.count; i++) {
    PyObject *leaf = call->structure.leaves.items[i];
    LIST_PUSH(call->given.key, arg_int((intptr_t)Py_TYPE(leaf)));
    if (is_tensor(leaf))
      add_tensor_argument(&call->given, tensor_of(leaf));
    else if (is_in_key(leaf))
      add_value_argument(&call->given, arg_of(leaf));
    else if (is_array(leaf))
      return false;
  }
  return true;
}
