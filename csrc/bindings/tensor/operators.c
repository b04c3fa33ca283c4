// Elementwise ops on Tensors, arrays and numbers.
#include "bindings/tensor/object.h"

static UOp *self_of(const Call *call) { return operand_of(tensor_of(call->self)); }

static bool read_operand(PyObject *value, Tensor *like, Arg *operand) {
  if (is_tensor(value))
    *operand = arg_uop(operand_of(tensor_of(value)));
  else if (is_uop(value))
    *operand = arg_uop(tensor_scalar(tensor_device(outline_of(like)), uop_of(value)));
  else if (is_array(value))
    *operand =
        arg_uop(tensor_from_array(value, device_named(tensor_device(outline_of(like))), false));
  else if (read_number(value, operand))
    return true;
  else if (!PyLong_Check(value))
    return false;
  else if (dtype_is_float(outline_of(like)->dtype))
    return read_number(own(PyNumber_Float(value)), operand);
  else
    fail(ERROR_OVERFLOW, "an integer operand must fit in 64 bits");
  return true;
}

Arg required_operand(PyObject *value, Tensor *like) {
  Arg operand;
  if (!read_operand(value, like, &operand)) wrong_type("a Tensor, an array or a number", value);
  return operand;
}

// Of an operator: the operand that is a Tensor, or NULL if the other one cannot meet it.
static PyObject *read_operands(const Call *call, Arg *left, Arg *right) {
  PyObject *like = call->args[!is_tensor(call->args[0])];
  Tensor *tensor = tensor_of(like);
  return read_operand(call->args[0], tensor, left) && read_operand(call->args[1], tensor, right)
             ? like
             : NULL;
}

static PyObject *apply_operator(const Call *call) {
  Arg left, right;
  PyObject *like = read_operands(call, &left, &right);
  if (!like) Py_RETURN_NOTIMPLEMENTED;
  return new_tensor(Py_TYPE(like), tensor_binary((Op)call->count, left, right));
}

static PyObject *apply_comparison(const Call *call) {
  Arg left, right;
  PyObject *like = read_operands(call, &left, &right);
  if (!like) Py_RETURN_NOTIMPLEMENTED;
  return new_tensor(Py_TYPE(like), tensor_compare((Comparison)call->count, left, right));
}

OPERATOR(add, apply_operator, OP_ADD)
OPERATOR(subtract, apply_operator, OP_SUB)
OPERATOR(multiply, apply_operator, OP_MUL)
OPERATOR(true_divide, apply_operator, OP_FDIV)
OPERATOR(bit_and, apply_operator, OP_AND)
OPERATOR(bit_or, apply_operator, OP_OR)
OPERATOR(bit_xor, apply_operator, OP_XOR)
OPERATOR(shift_left, apply_operator, OP_SHL)
OPERATOR(shift_right, apply_operator, OP_SHR)
UNARY(negate) { return derived(call->self, tensor_unary(OP_NEG, self_of(call))); }

PyObject *compare_tensors(PyObject *self, PyObject *other, int op) {
  static const Comparison comparisons[] = {
      [Py_LT] = IS_LESS,    [Py_LE] = IS_AT_MOST, [Py_EQ] = IS_EQUAL,
      [Py_NE] = IS_UNEQUAL, [Py_GT] = IS_GREATER, [Py_GE] = IS_AT_LEAST};
  return GUARD(apply_comparison, NULL, (PyObject *[]){self, other}, comparisons[op], NULL);
}

METHOD(elementwise) {
  PyObject *a[3];
  unpack(call, "_elementwise(op, [other, reverse])", a);
  Op op = op_of(a[0]);
  if (!op_is_alu(op) || op_infos[op].most_sources != 1u + (a[1] != NULL))
    fail(ERROR_TYPE, "Ops.%s does not take these operands", op_name(op));
  if (!a[1]) return derived(call->self, tensor_unary(op, self_of(call)));
  Arg own_operand = arg_uop(self_of(call)), other = required_operand(a[1], tensor_of(call->self));
  return derived(call->self, truth_of(a[2], false) ? tensor_binary(op, other, own_operand)
                                                   : tensor_binary(op, own_operand, other));
}

METHOD(where) {
  PyObject *a[2];
  unpack(call, "where(x, y)", a);
  Arg chosen = required_operand(a[0], tensor_of(call->self)),
      otherwise = required_operand(a[1], tensor_of(call->self));
  return derived(call->self, tensor_where(self_of(call), chosen, otherwise));
}

METHOD(multiply_add) {
  PyObject *a[2];
  unpack(call, "_multiply_add(factor, term)", a);
  Tensor *self = tensor_of(call->self);
  return derived(call->self, tensor_multiply_add(self_of(call), required_operand(a[0], self),
                                                 required_operand(a[1], self)));
}

METHOD(promoted_type) {
  PyObject *other;
  unpack(call, "_promoted_type(other)", &other);
  return wrap_dtype(
      common_type(arg_uop(self_of(call)), required_operand(other, tensor_of(call->self))));
}

METHOD(raised_to) {
  PyObject *a[2];
  unpack(call, "_raised_to(limit, limit_wins_ties)", a);
  Tensor *self = tensor_of(call->self);
  Arg limit = required_operand(a[0], self);
  return derived(call->self, tensor_raised_to(self_of(call), limit, truth_of(a[1], false)));
}

PyNumberMethods tensor_operators = {.nb_add = add,
                                    .nb_subtract = subtract,
                                    .nb_multiply = multiply,
                                    .nb_true_divide = true_divide,
                                    .nb_and = bit_and,
                                    .nb_or = bit_or,
                                    .nb_xor = bit_xor,
                                    .nb_lshift = shift_left,
                                    .nb_rshift = shift_right,
                                    .nb_negative = negate};

PyMethodDef operator_methods[] = {
    ENTRY("where", where,
          "where($self, x, y)\n--\n\n`x` where this tensor is true, otherwise `y`."),
    ENTRY("_elementwise", elementwise, NULL),
    ENTRY("_multiply_add", multiply_add, NULL),
    ENTRY("_promoted_type", promoted_type, NULL),
    ENTRY("_raised_to", raised_to, NULL),
    {0}};
