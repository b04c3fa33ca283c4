// Convolutions, the windows of pools, and resampling.
#include "bindings/tensor/object.h"

METHOD(convolve) {
  PyObject *a[4];
  unpack(call, "convolve(x, filters, geometry, is_transposed)", a);
  UOp *x = operand_of(tensor_of(a[0])), *filters = operand_of(tensor_of(a[1]));
  return new_tensor(Py_TYPE(a[0]),
                    (truth_of(a[3], false) ? tensor_convolve_transposed
                                           : tensor_convolve)(x, filters, arg_of(a[2])));
}

METHOD(mark_windows) {
  PyObject *a[3];
  unpack(call, "mark_windows(windows, x, slides)", a);
  UOp *windows = operand_of(tensor_of(a[0])), *x = operand_of(tensor_of(a[1]));
  return new_tensor(Py_TYPE(a[0]), tensor_mark_windows(windows, x, arg_of(a[2])));
}

METHOD(resample) {
  PyObject *a[5];
  unpack(call, "resample(x, axis, length, grid, is_linear)", a);
  UOp *x = operand_of(tensor_of(a[0]));
  return new_tensor(Py_TYPE(a[0]), tensor_resample(x, integer_of(a[1]), size_from_arg(arg_of(a[2])),
                                                   arg_of(a[3]), truth_of(a[4], false)));
}

PyMethodDef window_functions[] = {ENTRY("convolve", convolve, NULL),
                                  ENTRY("mark_windows", mark_windows, NULL),
                                  ENTRY("resample", resample, NULL),
                                  {0}};
