// The class methods that make a Tensor from nothing, or from outside data.
#include "bindings/tensor/object.h"

static PyObject *instance(const Call *call, UOp *node) {
  return new_tensor((PyTypeObject *)call->self, node);
}

DType value_type(PyObject *given) {
  DType t = dtype_of(given);
  if (!dtype_is_value(t) || dtype_lanes(t) > 1)
    fail(ERROR_TYPE, "a tensor cannot hold %s", dtype_string(t));
  return t;
}

static Arg flat_shape(PyObject *given) {
  Arg shape = sizes_of(given);
  for (uint32_t axis = 0; axis < shape.box->count; axis++) size_from_arg(arg_item(shape, axis));
  return shape;
}

METHOD(full) {
  PyObject *a[4];
  unpack(call, "_full(device, dtype, value, shape)", a);
  DType t = value_type(a[1]);
  Arg number;
  if (!read_number(dtype_is_float(t) && PyLong_Check(a[2]) ? own(PyNumber_Float(a[2])) : a[2],
                   &number)) {
    if (!PyLong_Check(a[2])) wrong_type("a number", a[2]);
    fail(ERROR_OVERFLOW, "an integer of more than 64 bits is outside the range of %s",
         dtype_string(t));
  }
  return instance(call,
                  tensor_filled(device_of(a[0])->name, held_number(t, number), flat_shape(a[3])));
}

METHOD(iota) {
  PyObject *a[3];
  unpack(call, "_iota(device, dtype, length)", a);
  return instance(call, tensor_iota(device_of(a[0])->name, dtype_of(a[1]), integer_of(a[2])));
}

METHOD(empty) {
  PyObject *a[3];
  unpack(call, "_empty(device, dtype, shape)", a);
  return instance(call, tensor_empty(device_of(a[0]), value_type(a[1]), flat_shape(a[2])));
}

static DType meant_type(PyObject *given) { return is_given(given) ? value_type(given) : DT_VOID; }

METHOD(from_array) {
  PyObject *a[3];
  unpack(call, "_from_array(array, device, [meant])", a);
  if (!is_array(a[0])) wrong_type("a NumPy array", a[0]);
  return instance(call, tensor_from_array(a[0], device_of(a[1]), meant_type(a[2])));
}

METHOD(over_array) {
  PyObject *a[4];
  unpack(call, "_over_array(array, device, [meant, is_constant])", a);
  if (!is_array(a[0])) wrong_type("a NumPy array", a[0]);
  return wrap_tensor(
      (PyTypeObject *)call->self,
      tensor_over_array(a[0], device_of(a[1]), meant_type(a[2]), truth_of(a[3], false)));
}

METHOD(from_uop) {
  PyObject *a[2];
  unpack(call, "_from_uop(uop, device)", a);
  UOp *node = uop_of(a[0]);
  if (!node->tensor && is_scalar_expression(node))
    return instance(call, tensor_scalar(device_of(a[1])->name, node));
  tensor_info(node);
  tensor_expose(node);
  return instance(call,
                  node->op == OP_BUFFER ? tensor_move(node, OP_RESHAPE, tensor_shape(node)) : node);
}

METHOD(random_key) {
  PyObject *device;
  unpack(call, "_random_key(device)", &device);
  return instance(call, key_for_each_trip(tensor_random_key(device_of(device))));
}

static uint64_t low_bits_of(PyObject *given) {
  return PyLong_AsUnsignedLongLongMask(own(PyNumber_Index(given)));
}

METHOD(manual_seed) {
  PyObject *given;
  unpack(call, "manual_seed(seed)", &given);
  set_draws((Draws){low_bits_of(given), 0});
  Py_RETURN_NONE;
}

METHOD(get_draws_function) {
  unpack(call, "get_draws()", NULL);
  Draws state = get_draws();
  return Py_BuildValue("KK", (unsigned long long)state.seed, (unsigned long long)state.count);
}

METHOD(set_draws_function) {
  PyObject *a[2];
  unpack(call, "set_draws(seed, count)", a);
  set_draws((Draws){low_bits_of(a[0]), low_bits_of(a[1])});
  Py_RETURN_NONE;
}

PyMethodDef random_functions[] = {ENTRY("manual_seed", manual_seed, NULL),
                                  ENTRY("get_draws", get_draws_function, NULL),
                                  ENTRY("set_draws", set_draws_function, NULL),
                                  {0}};

#define CLASS_ENTRY(name, function) ENTRY_WITH(METH_CLASS, name, function, NULL)

PyMethodDef creation_methods[] = {CLASS_ENTRY("_full", full),
                                  CLASS_ENTRY("_iota", iota),
                                  CLASS_ENTRY("_empty", empty),
                                  CLASS_ENTRY("_from_array", from_array),
                                  CLASS_ENTRY("_over_array", over_array),
                                  CLASS_ENTRY("_from_uop", from_uop),
                                  CLASS_ENTRY("_random_key", random_key),
                                  {0}};
