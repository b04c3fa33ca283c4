// The base class of Tensor: the primitives that the Python class composes.
#include "bindings/core.h"
#include "ir/verify.h"
#include "tensor/promote.h"

UOp *tensor_of(PyObject *tensor) {
  if (!PyObject_TypeCheck(tensor, &TensorType)) wrong_type("a Tensor", tensor);
  UOp *node = ((TensorObject *)tensor)->node;
  if (!node) fail(ERROR_RUNTIME, "the Tensor has not been initialised");
  return hold(node); // another thread may replace it
}

static UOp *self_of(const Call *call) { return tensor_of(call->self); }

static void set_node(PyObject *tensor, UOp *node) {
  UOp *old = ((TensorObject *)tensor)->node;
  ((TensorObject *)tensor)->node = retain(node);
  release(old);
}

static PyObject *new_tensor(PyTypeObject *type, UOp *node) {
  PyObject *tensor = checked(type->tp_alloc(type, 0));
  set_node(tensor, node);
  return tensor;
}

static PyObject *derived(const Call *call, UOp *node) {
  return new_tensor(Py_TYPE(call->self), node);
}

static void tensor_dealloc(PyObject *self) {
  UOp *node = ((TensorObject *)self)->node;
  Py_TYPE(self)->tp_free(self);
  release(node);
}

static bool read_operand(PyObject *value, PyObject *like, Arg *operand) {
  if (PyObject_TypeCheck(value, &TensorType))
    *operand = arg_uop(tensor_of(value));
  else if (is_array(value))
    *operand = arg_uop(
        tensor_from_array(value, device_named(arg_box(tensor_info(tensor_of(like))->device))));
  else if (read_number(value, operand))
    return true;
  else if (!PyLong_Check(value))
    return false;
  else if (dtype_is_float(tensor_of(like)->dtype))
    return read_number(own(PyNumber_Float(value)), operand);
  else
    fail(ERROR_OVERFLOW, "an integer operand must fit in 64 bits");
  return true;
}

static Arg required_operand(PyObject *value, PyObject *like) {
  Arg operand;
  if (!read_operand(value, like, &operand)) wrong_type("a Tensor, an array or a number", value);
  return operand;
}

enum { GREATER = OP_COUNT, AT_MOST, AT_LEAST, EQUAL };

static UOp *negation(UOp *condition) {
  return tensor_binary(OP_CMPNE, arg_uop(condition), arg_bool(true));
}

static bool is_real(Arg operand) {
  return operand.kind == ARG_FLOAT ||
         (operand.kind == ARG_UOP && dtype_is_float(operand.uop->dtype));
}

static UOp *at_most(Arg left, Arg right) {
  if (!is_real(left) && !is_real(right)) return negation(tensor_binary(OP_CMPLT, right, left));
  UOp *less = tensor_binary(OP_CMPLT, left, right);
  return tensor_alu(OP_OR, SOURCES(less, negation(tensor_binary(OP_CMPNE, left, right))));
}

static PyObject *apply_operator(const Call *call) {
  PyObject *like = call->args[!PyObject_TypeCheck(call->args[0], &TensorType)];
  Arg left, right;
  if (!read_operand(call->args[0], like, &left) || !read_operand(call->args[1], like, &right))
    Py_RETURN_NOTIMPLEMENTED;
  switch (call->count) {
  case GREATER: return new_tensor(Py_TYPE(like), tensor_binary(OP_CMPLT, right, left));
  case AT_MOST: return new_tensor(Py_TYPE(like), at_most(left, right));
  case AT_LEAST: return new_tensor(Py_TYPE(like), at_most(right, left));
  case EQUAL: return new_tensor(Py_TYPE(like), negation(tensor_binary(OP_CMPNE, left, right)));
  default: return new_tensor(Py_TYPE(like), tensor_binary((Op)call->count, left, right));
  }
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
UNARY(negate) { return derived(call, tensor_unary(OP_NEG, self_of(call))); }

static PyObject *compare(PyObject *self, PyObject *other, int op) {
  static const int selectors[] = {[Py_LT] = OP_CMPLT, [Py_LE] = AT_MOST, [Py_EQ] = EQUAL,
                                  [Py_NE] = OP_CMPNE, [Py_GT] = GREATER, [Py_GE] = AT_LEAST};
  return guarded(apply_operator, NULL, (PyObject *[]){self, other}, selectors[op], NULL);
}

static Py_hash_t tensor_hash(PyObject *self) { return PyBaseObject_Type.tp_hash(self); }

METHOD(elementwise) {
  PyObject *a[3];
  unpack(call, "_elementwise(op, [other, reverse])", a);
  Op op = op_of(a[0]);
  if (!op_is_alu(op) || op_infos[op].most_sources != 1u + (a[1] != NULL))
    fail(ERROR_TYPE, "Ops.%s does not take these operands", op_name(op));
  if (!a[1]) return derived(call, tensor_unary(op, self_of(call)));
  Arg own_operand = arg_uop(self_of(call)), other = required_operand(a[1], call->self);
  return derived(call, truth_of(a[2], false) ? tensor_binary(op, other, own_operand)
                                             : tensor_binary(op, own_operand, other));
}

METHOD(where) {
  PyObject *a[2];
  unpack(call, "where(x, y)", a);
  Arg chosen = required_operand(a[0], call->self), otherwise = required_operand(a[1], call->self);
  return derived(call, tensor_where(self_of(call), chosen, otherwise));
}

METHOD(promoted_type) {
  PyObject *other;
  unpack(call, "_promoted_type(other)", &other);
  return wrap_dtype(common_type(arg_uop(self_of(call)), required_operand(other, call->self)));
}

METHOD(convert) {
  PyObject *a[2];
  unpack(call, "_convert(op, dtype)", a);
  return derived(call,
                 tensor_convert(self_of(call), op_of(a[0]) == OP_BITCAST ? OP_BITCAST : OP_CAST,
                                dtype_of(a[1])));
}

METHOD(move) {
  PyObject *a[2];
  unpack(call, "_move(op, arg)", a);
  Op op = op_of(a[0]);
  if (!op_is_movement(op)) fail(ERROR_TYPE, "Ops.%s is not a movement", op_name(op));
  Arg arg = sizes_of(a[1]);
  return derived(call, op == OP_EXPAND ? tensor_broadcast_to(self_of(call), arg)
                                       : tensor_move(self_of(call), op, arg));
}

METHOD(reduce) {
  PyObject *a[2];
  unpack(call, "_reduce(op, axes)", a);
  UOp *node = self_of(call), *request = uop_new(OP_REDUCE_AXIS, node->dtype, &node, 1,
                                                TUPLE(arg_op(op_of(a[0])), sizes_of(a[1])));
  verify_node(request, ERROR_TYPE);
  return derived(call,
                 tensor_reduce(node, op_of(a[0]), reduced_axes(request, tensor_view(node).rank)));
}

METHOD(contiguous) { return derived(call, tensor_contiguous(self_of(call))); }

void realize_tensors(PyObject *const *tensors, size_t count) {
  UOp **nodes = SCRATCH(UOp *, count);
  for (size_t i = 0; i < count; i++) nodes[i] = tensor_of(tensors[i]);
  RunOptions options = current_options();
  realize(nodes, count, &options);
  for (size_t i = 0; i < count; i++)
    set_node(tensors[i], tensor_over_storage(tensor_of(tensors[i])));
}

METHOD(realize_method) {
  PyObject **tensors = SCRATCH(PyObject *, call->count + 1);
  if (call->keywords) fail(ERROR_TYPE, "realize() takes no keywords");
  tensors[0] = call->self;
  for (Py_ssize_t i = 0; i < call->count; i++) tensors[i + 1] = call->args[i];
  realize_tensors(tensors, (size_t)call->count + 1);
  return Py_NewRef(call->self);
}

METHOD(to_numpy) {
  unpack(call, "numpy()", NULL);
  return tensor_to_array(call->self);
}

METHOD(become) {
  PyObject *given;
  unpack(call, "_become(uop)", &given);
  UOp *node = uop_of(given);
  tensor_info(node);
  set_node(call->self,
           node->op == OP_BUFFER ? tensor_move(node, OP_RESHAPE, tensor_shape(node)) : node);
  Py_RETURN_NONE;
}

GETTER(get_lazydata) { return wrap_uop(self_of(call)); }
GETTER(get_dtype) { return wrap_dtype(self_of(call)->dtype); }
GETTER(get_device) { return wrap_arg(arg_box(tensor_info(self_of(call))->device)); }
GETTER(get_ndim) { return PyLong_FromLong(tensor_view(self_of(call)).rank); }

GETTER(get_shape) {
  View view = tensor_view(self_of(call));
  return wrap_sizes(view.shape, view.rank);
}

PyTypeObject TensorType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "uopc._core.TensorBase",
    .tp_basicsize = sizeof(TensorObject),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = PyType_GenericNew,
    .tp_dealloc = tensor_dealloc,
    .tp_hash = tensor_hash,
    .tp_richcompare = compare,
    .tp_as_number = &(PyNumberMethods){.nb_add = add,
                                       .nb_subtract = subtract,
                                       .nb_multiply = multiply,
                                       .nb_true_divide = true_divide,
                                       .nb_and = bit_and,
                                       .nb_or = bit_or,
                                       .nb_xor = bit_xor,
                                       .nb_lshift = shift_left,
                                       .nb_rshift = shift_right,
                                       .nb_negative = negate},
    .tp_getset =
        (PyGetSetDef[]){PROPERTY("lazydata", get_lazydata, "The graph that describes the value."),
                        PROPERTY("uop", get_lazydata, "The same as lazydata."),
                        PROPERTY("shape", get_shape, NULL),
                        PROPERTY("ndim", get_ndim, NULL),
                        PROPERTY("dtype", get_dtype, NULL),
                        PROPERTY("device", get_device, NULL),
                        {0}},
    .tp_methods =
        (PyMethodDef[]){
            ENTRY("realize", realize_method,
                  "Computes this tensor and any others given, in one schedule, and returns this "
                  "one."),
            ENTRY("numpy", to_numpy, "The value as a new NumPy array. bfloat16 becomes float32."),
            ENTRY("contiguous", contiguous,
                  "The same value, which will be stored in row-major order and not fused into its "
                  "readers."),
            ENTRY("where", where, "`x` where this tensor is true, otherwise `y`."),
            ENTRY("_elementwise", elementwise, NULL),
            ENTRY("_promoted_type", promoted_type, NULL),
            ENTRY("_convert", convert, NULL),
            ENTRY("_move", move, NULL),
            ENTRY("_reduce", reduce, NULL),
            ENTRY("_become", become, NULL),
            {0}},
};

static Arg known_shape(PyObject *given) {
  Arg shape = sizes_of(given);
  if (!sizes_known(shape.box->items, (int)shape.box->count))
    fail(ERROR_TYPE, "the sizes of a tensor must be integers");
  return shape;
}

METHOD(full) {
  PyObject *a[4];
  unpack(call, "full(device, dtype, value, shape)", a);
  DType t = dtype_of(a[1]);
  Arg number;
  if (!read_number(dtype_is_float(t) && PyLong_Check(a[2]) ? own(PyNumber_Float(a[2])) : a[2],
                   &number))
    wrong_type("a number of at most 64 bits", a[2]);
  if (!dtype_is_value(t)) fail(ERROR_TYPE, "a tensor cannot hold %s", dtype_string(t));
  return wrap_uop(tensor_const(device_of(a[0])->name, uop_scalar(t, scalar_from_arg(t, number)),
                               known_shape(a[3])));
}

METHOD(iota) {
  PyObject *a[3];
  unpack(call, "iota(device, dtype, length)", a);
  return wrap_uop(tensor_iota(device_of(a[0])->name, dtype_of(a[1]), integer_of(a[2])));
}

METHOD(empty) {
  PyObject *a[3];
  unpack(call, "empty(device, dtype, shape)", a);
  return wrap_uop(allocated_tensor(device_of(a[0]), dtype_of(a[1]), known_shape(a[2])));
}

METHOD(from_array) {
  PyObject *a[2];
  unpack(call, "from_array(array, device)", a);
  if (!is_array(a[0])) wrong_type("a NumPy array", a[0]);
  return wrap_uop(tensor_from_array(a[0], device_of(a[1])));
}

PyMethodDef tensor_functions[] = {ENTRY("full", full, NULL),
                                  ENTRY("iota", iota, NULL),
                                  ENTRY("empty", empty, NULL),
                                  ENTRY("from_array", from_array, NULL),
                                  {0}};
