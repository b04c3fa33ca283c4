// Functions of float32 and float64 tensors that the core spells out.
#include "bindings/tensor/object.h"

static UOp *wide_operand(PyObject *given) {
  UOp *node = operand_of(tensor_of(given));
  if (node->dtype != DT_FLOAT32 && node->dtype != DT_FLOAT64)
    fail(ERROR_TYPE, "a formula is computed in float32 or float64, not %s",
         dtype_string(node->dtype));
  return node;
}

METHOD(formula) {
  PyObject *a[4];
  unpack(call, "formula(name, x, value, [other])", a);
  UOp *operands[] = {wide_operand(a[1]), is_given(a[3]) ? wide_operand(a[3]) : NULL};
  return new_tensor(Py_TYPE(a[1]), tensor_formula(string_of(a[0]), 0, wide_operand(a[2]), operands,
                                                  operands[1] ? 2 : 1));
}

static uint32_t axes_of(UOp *x, PyObject *given) {
  PyObject *items = items_of(given);
  uint32_t axes = 0;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items); i++) {
    int64_t axis = integer_of(PyTuple_GET_ITEM(items, i));
    if (axis < 0 || axis >= tensor_view(x).rank)
      fail(ERROR_INDEX, "axis %lld is out of range for the shape %s", (long long)axis,
           tensor_shape_string(x));
    axes |= 1u << axis;
  }
  return axes;
}

METHOD(moments) {
  PyObject *a[2];
  unpack(call, "moments(x, axes)", a);
  UOp *x = wide_operand(a[0]);
  Moments found = tensor_moments(x, axes_of(x, a[1]));
  PyObject *mean = own(new_tensor(Py_TYPE(a[0]), found.mean));
  return PyTuple_Pack(2, mean, own(new_tensor(Py_TYPE(a[0]), found.variance)));
}

METHOD(deviations) {
  PyObject *a[2];
  unpack(call, "deviations(x, axes)", a);
  UOp *x = wide_operand(a[0]);
  Deviations found = tensor_deviations(x, axes_of(x, a[1]));
  PyTypeObject *type = Py_TYPE(a[0]);
  return PyTuple_Pack(4, own(new_tensor(type, found.rest)), own(new_tensor(type, found.drift)),
                      own(new_tensor(type, found.mean)), own(new_tensor(type, found.variance)));
}

METHOD(standardized) {
  PyObject *a[3];
  unpack(call, "standardized(x, axes, epsilon)", a);
  UOp *x = wide_operand(a[0]);
  Arg epsilon = required_operand(a[2], tensor_of(a[0]));
  return new_tensor(Py_TYPE(a[0]), tensor_standardized(x, axes_of(x, a[1]), epsilon));
}

METHOD(call_hand_built) {
  PyObject *a[2];
  unpack(call, "call_kernel(sink, tensors)", a);
  PyObject *given = items_of(a[1]), *results = own(PyList_New(0));
  UOpList nodes = operands_of(given);
  UOp **after = tensor_call_hand_built(uop_of(a[0]), nodes.items, nodes.count);
  for (size_t i = 0; i < nodes.count; i++) {
    PyTypeObject *type = Py_TYPE(PyTuple_GET_ITEM(given, i));
    PyObject *result =
        after[i] == nodes.items[i] ? Py_None : own(new_tensor(type, tensor_alias(after[i])));
    check_python(PyList_Append(results, result) == 0);
  }
  return Py_NewRef(results);
}

METHOD(slot_like) {
  PyObject *a[2];
  unpack(call, "slot_like(tensor, slot)", a);
  return new_tensor(Py_TYPE(a[0]), tensor_slot(outline_of(tensor_of(a[0])), integer_of(a[1])));
}

METHOD(fill_slots) {
  PyObject *a[2];
  unpack(call, "fill_slots(body, tensors)", a);
  PyObject *given = items_of(a[1]);
  UOpList nodes = operands_of(given);
  if (!nodes.count) fail(ERROR_TYPE, "a call needs a Tensor");
  UOp *value = tensor_fill_slots(uop_of(a[0]), nodes.items, nodes.count);
  return new_tensor(Py_TYPE(PyTuple_GET_ITEM(given, 0)), tensor_alias(value));
}

PyMethodDef formula_functions[] = {ENTRY("slot_like", slot_like, NULL),
                                   ENTRY("fill_slots", fill_slots, NULL),
                                   ENTRY("call_kernel", call_hand_built, NULL),
                                   ENTRY("formula", formula, NULL),
                                   ENTRY("moments", moments, NULL),
                                   ENTRY("deviations", deviations, NULL),
                                   ENTRY("standardized", standardized, NULL),
                                   {0}};
