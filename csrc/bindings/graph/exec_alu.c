#include "bindings/core.h"

static Arg number_of(PyObject *value, DType t) {
  Arg number;
  if (read_number(value, &number)) return number;
  if (PyLong_Check(value) && dtype_is_float(t)) return number_of(own(PyNumber_Float(value)), t);
  if (PyLong_Check(value)) fail(ERROR_OVERFLOW, "an integer operand must fit in 64 bits");
  wrong_type("a number", value);
}

// Operands may be out of range, so they are taken as they are and only the result is made to fit.
static Arg exec_lane(Op op, DType t, const Arg *operands, bool truncates) {
  uint32_t count = op_infos[op].most_sources;
  bool is_real = dtype_is_float(t), is_comparison = op_is_comparison(op);
  for (uint32_t i = 0; i < count; i++) is_real |= is_comparison && operands[i].kind == ARG_FLOAT;
  if (op == OP_WHERE) {
    Arg chosen = operands[arg_as_const(DT_BOOL, operands[0]).bits ? 1 : 2];
    return truncates ? scalar_to_arg(t, scalar_from_arg(t, chosen)) : chosen;
  }
  double real[3] = {0};
  Wide exact[3] = {0};
  for (uint32_t i = 0; i < count; i++) {
    if (is_real)
      real[i] = arg_as_const(DT_FLOAT64, operands[i]).real;
    else
      exact[i] = arg_exact(arg_as_const(DT_INT64, operands[i]));
  }
  if (is_comparison)
    return arg_bool(is_real ? alu_real(op, real) != 0 : alu_exact(op, t, exact) != 0);
  if (is_real && op == OP_MULACC && truncates) {
    Scalar rounded[3] = {scalar_round(t, real[0]), scalar_round(t, real[1]),
                         scalar_round(t, real[2])};
    return arg_float(alu_exec(op, t, rounded).f);
  }
  if (is_real) return arg_float(scalar_round(truncates ? t : DT_FLOAT64, alu_real(op, real)).f);
  return scalar_to_arg(t, scalar_wrap(t, alu_exact(op, t, exact)));
}

// Python's own integers hold the results that 64 bits cannot.
static PyObject *exec_unwrapped(Op op, DType t, const Arg *operands) {
  Wide exact[3] = {0};
  PyObject *x[3] = {0};
  for (uint32_t i = 0; i < op_infos[op].most_sources; i++) {
    exact[i] = arg_exact(arg_as_const(DT_INT64, operands[i]));
    x[i] = own(wrap_arg(arg_wide(exact[i])));
  }
  if (op == OP_MUL) return PyNumber_Multiply(x[0], x[1]);
  if (op == OP_MULACC) return PyNumber_Add(own(PyNumber_Multiply(x[0], x[1])), x[2]);
  Text digits = {0};
  text_int(&digits, alu_exact(op, t, exact));
  return PyLong_FromString(text_string(&digits), NULL, 10);
}

METHOD(exec_alu) {
  PyObject *a[4];
  unpack(call, "exec_alu(op, dtype, operands, [truncate_output])", a);
  Op op = op_of(a[0]);
  DType t = dtype_of(a[1]);
  PyObject *operands = items_of(a[2]), *lanes = own(PyTuple_New(dtype_lanes(t)));
  bool truncates = truth_of(a[3], true);
  if (!op_is_alu(op) || !dtype_in(t, op_infos[op].scalars))
    fail(ERROR_TYPE, "Ops.%s is not arithmetic on %s", op_name(op), dtype_string(t));
  if (PyTuple_GET_SIZE(operands) != op_infos[op].most_sources)
    fail(ERROR_TYPE, "Ops.%s takes %u operands, not %zd", op_name(op), op_infos[op].most_sources,
         PyTuple_GET_SIZE(operands));
  for (int lane = 0; lane < dtype_lanes(t); lane++) {
    Arg numbers[3] = {0};
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(operands); i++) {
      PyObject *operand = PyTuple_GET_ITEM(operands, i);
      if (PyTuple_Check(operand) && PyTuple_GET_SIZE(operand) != dtype_lanes(t))
        fail(ERROR_VALUE, "an operand does not have the lanes of %s", dtype_string(t));
      numbers[i] = number_of(PyTuple_Check(operand) ? PyTuple_GET_ITEM(operand, lane) : operand, t);
    }
    bool is_unwrapped = !truncates && dtype_is_int(t) && op != OP_WHERE && !op_is_comparison(op);
    PyTuple_SET_ITEM(lanes, lane,
                     checked(is_unwrapped
                                 ? exec_unwrapped(op, t, numbers)
                                 : wrap_arg(exec_lane(op, dtype_scalar(t), numbers, truncates))));
  }
  return Py_NewRef(dtype_lanes(t) == 1 ? PyTuple_GET_ITEM(lanes, 0) : lanes);
}

PyMethodDef alu_functions[] = {
    ENTRY("exec_alu", exec_alu,
          "Evaluates an arithmetic op on Python numbers, lane by lane for a vector dtype."),
    {0},
};
