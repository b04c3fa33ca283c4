// The UOp class: construction, fields and operators.
#include "bindings/core.h"

static UOp *self_of(const Call *call) { return wrapped(call->self); }

static PyObject *construct(const Call *call) {
  PyObject *a[4] = {0};
  if (!call->keywords && call->count >= 1 && call->count <= 4)
    memcpy(a, call->args, call->count * sizeof(PyObject *));
  else
    unpack(call, "UOp(op, [dtype, src, arg])", a);
  Op op = op_of(a[0]);
  DType dtype = a[1] ? dtype_of(a[1]) : DT_VOID;
  UOpList sources = a[2] ? uops_of(a[2]) : (UOpList){0};
  return wrap_uop(uop_new(op, dtype, sources.items, sources.count, a[3] ? arg_of(a[3]) : NO_ARG));
}

static PyObject *uop_vectorcall(PyObject *type, PyObject *const *args, size_t count,
                                PyObject *keywords) {
  return guarded(construct, type, args, PyVectorcall_NARGS(count), keywords);
}

CONSTRUCTOR(uop_tp_new) { return construct(call); }

bool read_uop_operand(const UOp *like, PyObject *value, Arg *operand) {
  if (is_uop(value)) {
    *operand = arg_uop(wrapped(value));
    return true;
  }
  if (read_number(value, operand)) return true;
  if (!PyLong_Check(value)) {
    UOpList coordinates = coordinates_in(value);
    if (coordinates.count == 1) *operand = arg_uop(coordinates.items[0]);
    return coordinates.count == 1;
  }
  if (!dtype_is_float(like->dtype)) fail(ERROR_OVERFLOW, "an integer constant must fit in 64 bits");
  return read_number(own(PyNumber_Float(value)), operand);
}

UOp *uop_like(const UOp *like, PyObject *value) {
  Arg operand;
  return read_uop_operand(like, value, &operand) ? operand_node(operand, like->dtype) : NULL;
}

enum { SUBTRACT = OP_COUNT, GREATER, AT_MOST, AT_LEAST, EQUAL };

static UOp *difference(Arg left, Arg right, DType t) {
  if (operands_promote(left, right)) return operator_of(OP_SUB, left, right);
  UOp *first = operand_node(left, t), *second = operand_node(right, t);
  if (right.kind == ARG_UOP || !dtype_in(t, SCALARS_NUMBER)) return uop_subtract(first, second);
  // A plain number is negated first, as Python would do it.
  return uop_add(first,
                 uop_const(t, second->arg.kind == ARG_FLOAT ? arg_float(-second->arg.real)
                                                            : arg_wide(-arg_exact(second->arg))));
}

static UOp *at_most(Arg left, Arg right) {
  UOp *greater = operator_of(OP_CMPLT, right, left);
  return uop_is_const(greater) ? uop_not(greater) : uop_at_most(greater->src[1], greater->src[0]);
}

static PyObject *apply_operator(const Call *call) {
  const UOp *like = wrapped(call->args[!is_uop(call->args[0])]);
  Arg left, right;
  if (call->count == EQUAL && !belongs_to_func(wrapped(call->args[0])) &&
      !(is_uop(call->args[1]) && belongs_to_func(wrapped(call->args[1]))))
    return PyBool_FromLong(call->args[0] == call->args[1]);
  if (!read_uop_operand(like, call->args[0], &left) ||
      !read_uop_operand(like, call->args[1], &right))
    Py_RETURN_NOTIMPLEMENTED;
  switch (call->count) {
  case SUBTRACT: return wrap_uop(difference(left, right, like->dtype));
  case GREATER: return wrap_uop(operator_of(OP_CMPLT, right, left));
  case AT_MOST: return wrap_uop(at_most(left, right));
  case AT_LEAST: return wrap_uop(at_most(right, left));
  case EQUAL: return wrap_uop(uop_not(operator_of(OP_CMPNE, left, right)));
  default: return wrap_uop(operator_of((Op)call->count, left, right));
  }
}

OPERATOR(add, apply_operator, OP_ADD)
OPERATOR(subtract, apply_operator, SUBTRACT)
OPERATOR(multiply, apply_operator, OP_MUL)
OPERATOR(floor_divide, apply_operator, OP_IDIV)
OPERATOR(true_divide, apply_operator, OP_FDIV)
OPERATOR(modulo, apply_operator, OP_MOD)
OPERATOR(bit_and, apply_operator, OP_AND)
OPERATOR(bit_or, apply_operator, OP_OR)
OPERATOR(bit_xor, apply_operator, OP_XOR)
OPERATOR(shift_left, apply_operator, OP_SHL)
OPERATOR(shift_right, apply_operator, OP_SHR)

static PyObject *compare(PyObject *self, PyObject *other, int op) {
  static const int selectors[] = {[Py_LT] = OP_CMPLT, [Py_LE] = AT_MOST, [Py_EQ] = EQUAL,
                                  [Py_NE] = OP_CMPNE, [Py_GT] = GREATER, [Py_GE] = AT_LEAST};
  return guarded(apply_operator, NULL, (PyObject *[]){self, other}, selectors[op], NULL);
}

static PyObject *store_at(const Call *call) {
  const UOp *sink = self_of(call);
  if (sink->written_op != OP_SINK)
    fail(ERROR_TYPE, "only a SINK can be indexed, not Ops.%s", op_name(sink->written_op));
  return PyObject_GetItem(own(wrap_uops(sink->src, sink->source_count)), call->args[0]);
}

static PyObject *subscript(PyObject *self, PyObject *index) {
  return guarded(store_at, self, &index, 1, NULL);
}

UNARY(negate) { return wrap_uop(uop_negate(self_of(call))); }

// These three are a Tensor's, which a Func's expressions borrow.
UNARY(absolute) { return PyObject_CallMethod(call->self, "abs", NULL); }
UNARY(invert) { return PyObject_CallMethod(call->self, "bitwise_not", NULL); }

static PyObject *raise_to(const Call *call) {
  for (int i = 0; i < 2; i++)
    if (is_uop(call->args[i]) && belongs_to_func(wrapped(call->args[i])))
      return PyObject_CallMethod(call->args[i], "pow", "Oi", call->args[!i], i);
  Py_RETURN_NOTIMPLEMENTED;
}

static PyObject *power(PyObject *base, PyObject *exponent, PyObject *modulus) {
  if (modulus != Py_None) Py_RETURN_NOTIMPLEMENTED;
  return guarded(raise_to, NULL, (PyObject *[]){base, exponent}, 2, NULL);
}

static PyObject *only_value(const Call *call) {
  UOp *node = simplify(self_of(call));
  if (node->op == OP_CONST)
    return own(wrap_arg(scalar_to_arg(node->dtype, uop_const_lane(node, 0))));
  if (dtype_is_value(node->dtype) && node->low.u == node->high.u)
    return own(wrap_arg(scalar_to_arg(node->dtype, node->low)));
  Text formula = {0};
  print_formula(&formula, node);
  fail(ERROR_VALUE, "%.200s does not have just one value%s", text_string(&formula),
       belongs_to_func(node) ? ": in a Func, choose with where(), and use & and | for logic" : "");
}

UNARY(to_int) { return PyNumber_Long(only_value(call)); }
UNARY(to_float) { return PyNumber_Float(only_value(call)); }
UNARY(to_bool) { return PyBool_FromLong(truth_of(only_value(call), false)); }

static int is_true(PyObject *self) {
  PyObject *truth = to_bool(self);
  Py_XDECREF(truth);
  return truth ? truth == Py_True : -1;
}

UNARY(uop_repr) {
  Text out = {0};
  print_repr(&out, self_of(call));
  return wrap_text(&out);
}

static Py_hash_t uop_hash(PyObject *self) {
  return (Py_hash_t)(((Object *)wrapped(self))->hash >> 1);
}

static PyObject *get_op(PyObject *self, void *closure) {
  (void)closure;
  return wrap_op(((UOp *)wrapped(self))->written_op);
}

GETTER(get_dtype) { return wrap_dtype(self_of(call)->dtype); }
GETTER(get_src) { return wrap_uops(self_of(call)->src, self_of(call)->source_count); }
GETTER(get_arg) { return wrap_arg(self_of(call)->arg); }
GETTER(get_vmin) { return wrap_arg(scalar_to_arg(self_of(call)->dtype, self_of(call)->low)); }
GETTER(get_vmax) { return wrap_arg(scalar_to_arg(self_of(call)->dtype, self_of(call)->high)); }

// A dict, because searching a list would compare with `==` and take linear time.
GETTER(get_toposort) {
  Order order = toposort(self_of(call));
  PyObject *nodes = own(PyDict_New());
  for (size_t at = 0; at < order.count; at++)
    check_python(PyDict_SetItem(nodes, own(wrap_uop(order.items[at])), Py_None) == 0);
  return Py_NewRef(nodes);
}

static UOp *bound_of(const Call *call) {
  if (self_of(call)->op != OP_BIND)
    fail(ERROR_ASSERTION, "Ops.%s is not a bound variable", op_name(self_of(call)->written_op));
  return self_of(call);
}

GETTER(get_val) {
  refuse_to_unbind();
  return wrap_arg(bound_of(call)->src[1]->arg);
}

GETTER(get_expr) {
  const UOp *node = self_of(call)->op == OP_BIND ? self_of(call)->src[0] : self_of(call);
  if (node->op != OP_DEFINE_VAR || node->arg.kind != ARG_TUPLE)
    fail(ERROR_ASSERTION, "Ops.%s is not a named variable", op_name(node->written_op));
  return wrap_arg(arg_item(node->arg, 0));
}

static Arg device_under(UOp *node) {
  if (node->tensor) return arg_box(node->tensor->device);
  Order order = toposort(node);
  for (size_t at = 0; at < order.count; at++)
    if (order.items[at]->op == OP_BUFFER) return buffer_node_device(order.items[at]);
  return NO_ARG;
}

GETTER(get_device_or_none) { return wrap_arg(device_under(self_of(call))); }

GETTER(get_device) {
  Arg device = device_under(self_of(call));
  if (device.kind == ARG_NONE)
    fail(ERROR_ASSERTION, "Ops.%s has no BUFFER under it, and so no device",
         op_name(self_of(call)->written_op));
  return wrap_arg(device);
}

static UOp *constant_under(UOp *node) {
  if (node->tensor) return node->tensor->constant;
  return tensor_is_generated(node) && node->src[1]->op == OP_CONST ? node->src[1] : NULL;
}

GETTER(get_const_arg) {
  UOp *node = self_of(call), *constant = node->op == OP_CONST ? node : constant_under(node);
  if (!constant) fail(ERROR_ASSERTION, "Ops.%s is not a constant", op_name(node->written_op));
  return wrap_arg(constant->arg);
}

// In a kernel's graph that is the nearest VIEW, with the axes that were reduced since.
static Box *tracker_under(UOp *node) {
  Order order = node->tensor ? (Order){0} : toposort(node);
  Map trackers = {0};
  for (size_t at = 0; at < order.count; at++) {
    UOp *part = order.items[at];
    if (part->op == OP_BUFFER && node->op != OP_VIEW) return tensor_info(node)->tracker;
    Box *tracker = part->op == OP_VIEW ? part->arg.box : NULL;
    for (uint32_t i = 0; !tracker && i < part->source_count; i++)
      tracker = map_get(&trackers, part->src[i]);
    if (tracker && part->op == OP_REDUCE_AXIS) tracker = tracker_reduced(tracker, part);
    if (tracker) map_set(&trackers, part, tracker);
  }
  return node->tensor ? node->tensor->tracker : map_get(&trackers, node);
}

GETTER(get_st) {
  Box *tracker = tracker_under(self_of(call));
  return wrap_arg(tracker ? arg_box(tracker) : NO_ARG);
}

GETTER(get_shape) {
  Box *tracker = tracker_under(self_of(call));
  if (!tracker) fail(ERROR_ASSERTION, "Ops.%s has no shape", op_name(self_of(call)->written_op));
  return wrap_sizes(tracker_view(tracker).shape, tracker_view(tracker).rank);
}

GETTER(get_base) {
  UOp *node = self_of(call);
  while (op_is_movement(node->op)) node = node->src[0];
  return wrap_uop(node->tensor ? node->tensor->base : node);
}

static Buffer *memory_of(UOp *base) {
  UOp *stored = base->tensor ? tensor_stored(base) : NULL;
  Buffer *buffer = stored ? (Buffer *)stored->tensor->storage : NULL;
  return buffer && buffer->memory ? buffer : NULL;
}

GETTER(get_realized) {
  Buffer *buffer = memory_of(self_of(call));
  return buffer ? wrap(&BufferType, buffer) : Py_NewRef(Py_None);
}

GETTER(get_is_realized) {
  UOp *node = self_of(call);
  return PyBool_FromLong(node->tensor && memory_of(node->tensor->base));
}

GETTER(get_buffer) {
  note_unreplayable("use a tensor's buffer");
  UOp *node = self_of(call);
  Buffer *buffer = memory_of(tensor_info(node)->base);
  if (!buffer || !tensor_is_whole(node))
    fail(ERROR_RUNTIME, "the tensor %s: call contiguous().realize() first",
         buffer ? "is a view of another's buffer" : "has no buffer");
  return wrap(&BufferType, buffer);
}

PyTypeObject UOpType = {
    WRAPPER_TYPE_WITH(
        Py_TPFLAGS_BASETYPE, "uopc.ops.UOp",
        "UOp(op, dtype=dtypes.void, src=(), arg=None)\n\nAn immutable graph node. Equal "
        "fields give the same object. Making one neither checks nor folds."),
    .tp_new = uop_tp_new,
    .tp_vectorcall = uop_vectorcall,
    .tp_repr = uop_repr,
    .tp_hash = uop_hash,
    .tp_richcompare = compare,
    .tp_methods = uop_methods,
    .tp_as_mapping = &(PyMappingMethods){.mp_subscript = subscript},
    .tp_as_number = &(PyNumberMethods){.nb_add = add,
                                       .nb_subtract = subtract,
                                       .nb_multiply = multiply,
                                       .nb_floor_divide = floor_divide,
                                       .nb_true_divide = true_divide,
                                       .nb_remainder = modulo,
                                       .nb_and = bit_and,
                                       .nb_or = bit_or,
                                       .nb_xor = bit_xor,
                                       .nb_lshift = shift_left,
                                       .nb_rshift = shift_right,
                                       .nb_power = power,
                                       .nb_negative = negate,
                                       .nb_absolute = absolute,
                                       .nb_invert = invert,
                                       .nb_bool = is_true,
                                       .nb_int = to_int,
                                       .nb_float = to_float},
    .tp_getset =
        (PyGetSetDef[]){
            PROPERTY("op", get_op, NULL),
            PROPERTY("dtype", get_dtype, NULL),
            PROPERTY("src", get_src, NULL),
            PROPERTY("arg", get_arg, NULL),
            PROPERTY("vmin", get_vmin, "No value of this node is below this."),
            PROPERTY("vmax", get_vmax, "No value of this node is above this."),
            PROPERTY("toposort", get_toposort,
                     "Every node of the graph, sources first, as the keys of a dict."),
            PROPERTY("val", get_val, "The value of a bound variable."),
            PROPERTY("expr", get_expr, "The name of a variable."),
            PROPERTY("device", get_device, "The device of a BUFFER in the graph."),
            PROPERTY("_device", get_device_or_none, NULL),
            PROPERTY("const_arg", get_const_arg, "The value of a CONST, or of a constant tensor."),
            PROPERTY("st", get_st,
                     "The ShapeTracker of a tensor or of a node in a kernel, or None."),
            PROPERTY("shape", get_shape, "The shape of `st`."),
            PROPERTY("base", get_base, "The node below all movement ops."),
            PROPERTY("realized", get_realized,
                     "The Buffer that holds a base node's value, or None."),
            PROPERTY("is_realized", get_is_realized, "Whether a tensor's base is in memory."),
            PROPERTY("buffer", get_buffer,
                     "The Buffer with just the elements of a computed tensor."),
            {0}},
};
