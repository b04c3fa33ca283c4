#include "bindings/jit/call.h"

#include "tensor/promote.h"

Traits traits_of(Tensor *tensor) {
  UOp *node = peek_node(tensor);
  return (Traits){plain_tracker(node), node->tensor->device,
                  node->dtype << 8 | tensor->grad_request << 2 | node->tensor->is_tracked << 1 |
                      tensor->is_read_only};
}

bool is_in_key(PyObject *leaf) {
  return leaf == Py_None || PyBool_Check(leaf) || PyLong_CheckExact(leaf) ||
         PyFloat_CheckExact(leaf) || PyUnicode_CheckExact(leaf) || Py_IS_TYPE(leaf, &UOpType);
}

ptrdiff_t argument_position(const JitCall *call, const PyObject *tensor) {
  for (size_t i = 0; i < MIN(call->structure.leaves.count, FEW_LEAVES); i++)
    if (call->structure.leaves.items[i] == tensor) return (ptrdiff_t)i;
  return map_get_index(&call->later_tensors, tensor);
}

bool make_key(JitCall *call) {
  structure_add(&call->structure, call->arguments);
  if (call->keywords) structure_add(&call->structure, call->keywords);
  LIST_PUSH(call->key,
            arg_int((int64_t)current_effort() * (1 << 24) + (default_int << 16) +
                    (default_float << 8) + is_set(SETTING_TRAINING) * 2 + is_set(SETTING_NO_GRAD)));
  LIST_PUSH(call->key, arg_int((intptr_t)assigned_default_device));
  for (size_t i = 0; i < call->structure.form.count; i++)
    LIST_PUSH(call->key, call->structure.form.items[i]);
  Rebinder variables = {.replace = free_variable};
  for (size_t i = 0; i < call->structure.leaves.count; i++) {
    PyObject *leaf = call->structure.leaves.items[i];
    LIST_PUSH(call->key, arg_int((intptr_t)Py_TYPE(leaf)));
    if (is_tensor(leaf)) {
      sever_if_alone((Tensor *)leaf);
      Traits traits = traits_of((Tensor *)leaf);
      if (argument_position(call, leaf) < 0) map_set_index(&call->later_tensors, leaf, i);
      LIST_PUSH(call->key, arg_box(hold(rebind_tracker(&variables, traits.tracker))));
      LIST_PUSH(call->key, arg_box(traits.device));
      LIST_PUSH(call->key, arg_int(argument_position(call, leaf) * (1 << 16) + traits.flags));
    } else if (is_in_key(leaf)) {
      LIST_PUSH(call->key, Py_IS_TYPE(leaf, &UOpType) ? arg_uop(rebind(&variables, uop_of(leaf)))
                                                      : arg_of(leaf));
    } else if (is_array(leaf)) {
      return false;
    }
  }
  call->binds = variables.binds;
  return true;
}

bool has_key(const JitCall *call, const Arg *key, size_t count) {
  bool is_same = count == call->key.count;
  for (size_t i = 0; is_same && i < count; i++) is_same = arg_same(key[i], call->key.items[i]);
  return is_same;
}
