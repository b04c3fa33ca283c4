// Functions whose derivatives are stated.
#include "bindings/tensor/object.h"
#include "tensor/formula.h"

static UOp *wide_operand(PyObject *given) {
  UOp *node = operand_of(tensor_of(given));
  if (node->dtype != DT_FLOAT32 && node->dtype != DT_FLOAT64)
    fail(ERROR_TYPE, "a formula is computed in float32 or float64, not %s",
         dtype_string(node->dtype));
  return node;
}

METHOD(formula) {
  PyObject *a[3];
  unpack(call, "formula(name, x, value)", a);
  UOp *x = wide_operand(a[1]);
  return new_tensor(Py_TYPE(a[1]), tensor_formula(string_of(a[0]), wide_operand(a[2]), &x, 1));
}

METHOD(power) {
  PyObject *a[3];
  unpack(call, "power(base, exponent, may_be_rough)", a);
  UOp *base = wide_operand(a[0]), *exponent = wide_operand(a[1]);
  return new_tensor(Py_TYPE(a[0]),
                    (truth_of(a[2], false) ? tensor_rough_power : tensor_power)(base, exponent));
}

PyMethodDef formula_functions[] = {
    ENTRY("formula", formula, NULL), ENTRY("power", power, NULL), {0}};
