// The base class of Tensor: the primitives that the Python class composes.
#include "bindings/tensor/object.h"

static Tensor *self_of(const Call *call) { return tensor_of(call->self); }
static UOp *value_of(const Call *call) { return operand_of(self_of(call)); }
static PyObject *result(const Call *call, UOp *node) { return derived(call->self, node); }
static PyObject *like_self(const Call *call, Tensor *tensor) {
  return wrap_tensor(Py_TYPE(call->self), tensor);
}

METHOD(convert) {
  PyObject *a[2];
  unpack(call, "_convert(op, dtype)", a);
  Op op = op_of(a[0]) == OP_BITCAST ? OP_BITCAST : OP_CAST;
  return result(call, tensor_convert(value_of(call), op, dtype_of(a[1])));
}

METHOD(reinterpreted) {
  PyObject *a[2];
  unpack(call, "_reinterpreted(dtype, shape)", a);
  UOp *node = reinterpret_memory(value_of(call), dtype_of(a[0]), sizes_of(a[1]));
  return node ? new_tensor(Py_TYPE(call->self), node) : Py_NewRef(Py_None);
}

METHOD(move) {
  PyObject *a[2];
  unpack(call, "_move(op, arg)", a);
  Op op = op_of(a[0]);
  return like_self(call, move_tensor(self_of(call), op, sizes_of(a[1])));
}

static int axis_of(UOp *node, PyObject *given) {
  int64_t axis = integer_of(given);
  if (axis < 0 || axis >= tensor_view(node).rank)
    fail(ERROR_INDEX, "axis %lld is out of range for the shape %s", (long long)axis,
         tensor_shape_string(node));
  return (int)axis;
}

METHOD(reduce) {
  PyObject *a[3];
  unpack(call, "_reduce(op, axes, [keepdim])", a);
  Op op = op_of(a[0]);
  PyObject *given = items_of(a[1]);
  UOp *node = value_of(call);
  uint32_t axes = 0;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(given); i++)
    axes |= 1u << axis_of(node, PyTuple_GET_ITEM(given, i));
  return result(call, (truth_of(a[2], true) ? tensor_reduce : tensor_reduce_away)(node, op, axes));
}

METHOD(dot) {
  PyObject *other;
  unpack(call, "_dot(other)", &other);
  UOp *left = value_of(call);
  return result(call, tensor_dot(left, operand_of(tensor_of(other))));
}

METHOD(narrow) {
  PyObject *a[3];
  unpack(call, "_narrow(axis, start, end)", a);
  UOp *node = outline_of(self_of(call));
  Arg span = sizes_of(own(PyTuple_Pack(2, a[1], a[2])));
  Arg spans = spans_along(tensor_view(node), axis_of(node, a[0]), span);
  return like_self(call, move_tensor(self_of(call), OP_SHRINK, spans));
}

METHOD(scan) {
  PyObject *a[2];
  unpack(call, "_scan(op, axis)", a);
  UOp *node = value_of(call);
  return result(call, tensor_scan(node, op_of(a[0]), axis_of(node, a[1])));
}

METHOD(positions) {
  PyObject *axis;
  unpack(call, "_positions(axis)", &axis);
  UOp *node = outline_of(self_of(call));
  return new_tensor(Py_TYPE(call->self),
                    tensor_positions(tensor_device(node), tensor_shape(node), axis_of(node, axis)));
}

static UOpList indices_of(PyObject *given) {
  PyObject *items = items_of(given);
  UOpList indices = {0};
  check_rank((size_t)PyTuple_GET_SIZE(items));
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items); i++) {
    LIST_PUSH(indices, node_of(tensor_of(PyTuple_GET_ITEM(items, i))));
    if (!dtype_is_int(LIST_LAST(indices)->dtype))
      fail(ERROR_INDEX, "indices must be integers, not %s",
           dtype_string(LIST_LAST(indices)->dtype));
  }
  return indices;
}

METHOD(gather) {
  PyObject *given;
  unpack(call, "_gather(indices)", &given);
  UOpList indices = indices_of(given);
  return result(call, tensor_gather(value_of(call), indices.items, indices.count));
}

METHOD(scatter) {
  PyObject *a[4];
  unpack(call, "_scatter(indices, values, op, [is_unique])", a);
  UOpList indices = indices_of(a[0]);
  UOp *node = value_of(call),
      *values = tensor_convert(operand_of(tensor_of(a[1])), OP_CAST, node->dtype);
  return result(call, (truth_of(a[3], false) ? tensor_scatter_apart : tensor_scatter)(
                          node, values, indices.items, indices.count, op_of(a[2])));
}

METHOD(cat) {
  PyObject *a[3];
  unpack(call, "_cat(pieces, axis, is_new_axis)", a);
  UOpList pieces = operands_of(a[0]);
  promote_together(pieces.items, pieces.count);
  return result(call, (truth_of(a[2], false) ? tensor_stack : tensor_cat)(
                          pieces.items, pieces.count, integer_of(a[1])));
}

METHOD(checked_method) {
  PyObject *a[3];
  unpack(call, "_checked(witness, error, message)", a);
  return result(call, tensor_checked(value_of(call), node_of(tensor_of(a[0])),
                                     a[1] == PyExc_IndexError ? ERROR_INDEX : ERROR_VALUE,
                                     string_of(a[2])));
}

METHOD(range_method) {
  UOp *node = value_of(call);
  if (!dtype_is_exact(node->dtype)) fail(ERROR_TYPE, "a tensor of floats has no known range");
  Interval range = known_range(node, !recorder);
  return wrap_arg(TUPLE(arg_wide(range.low), arg_wide(range.high)));
}

METHOD(has_routines) {
  UOp *node = outline_of(self_of(call));
  return PyBool_FromLong(device_prefers_routines(device_named(tensor_device(node))) &&
                         tensor_size(node) && !is_exporting());
}

METHOD(diagonal) { return like_self(call, diagonal_view(self_of(call))); }

METHOD(contiguous) {
  unpack(call, "contiguous()", NULL);
  return result(call, tensor_contiguous(value_of(call)));
}

METHOD(contiguous_backward) {
  unpack(call, "contiguous_backward()", NULL);
  return result(call, tensor_mark(value_of(call), OP_CONTIGUOUS_BACKWARD));
}

METHOD(first_wins) { return result(call, tensor_mark(value_of(call), OP_FIRST_WINS)); }
METHOD(alias) { return result(call, value_of(call)); }

METHOD(clone_method) { return like_self(call, clone_tensor(self_of(call))); }
METHOD(settled) { return like_self(call, settle_tensor(self_of(call))); }

METHOD(copy_to) {
  PyObject *device;
  unpack(call, "_copy_to(device)", &device);
  Tensor *copy =
      derive_tensor(self_of(call), tensor_copy_to(value_of(call), device_of(device)->name));
  if (stand_in_for(self_of(call))->grad_request == GRAD_REFUSED)
    set_grad_request(copy, GRAD_REFUSED);
  return like_self(call, copy);
}

METHOD(detach) {
  unpack(call, "detach()", NULL);
  return like_self(call, detached_view(self_of(call)));
}

METHOD(assign_method) {
  PyObject *given;
  unpack(call, "_assign(x)", &given);
  if (file_of(self_of(call))) {
    check_may_change(self_of(call), "assign to");
    return PyObject_CallMethod(call->self, "_write_file", "(O)", given);
  }
  assign_tensor(self_of(call), tensor_of(given));
  return Py_NewRef(call->self);
}

METHOD(become) {
  PyObject *given;
  unpack(call, "_become(x)", &given);
  Tensor *copy = tensor_in(call->self) ? NULL : copy_tensor(tensor_of(given));
  if (tensor_in(call->self)) // also if another thread has initialised it during the copy
    replace_tensor(self_of(call), tensor_of(given));
  else
    initialise_object(call->self, copy);
  return Py_NewRef(call->self);
}

// For Python that reads what no guard of a replay can see.
METHOD(refuse_replay) {
  unpack(call, "_refuse_replay()", NULL);
  refuse_in_recording("open a file or read memory at an address");
  Py_RETURN_NONE;
}

METHOD(open_file) {
  PyObject *a[4];
  unpack(call, "_open_file(array, file, dtype, shape)", a);
  if (!is_array(a[0])) wrong_type("a NumPy array", a[0]);
  Arg shape = sizes_of(a[3]);
  Tensor *tensor = tensor_over_file(a[0], a[1], value_type(a[2]));
  for (uint32_t axis = 0; axis < shape.box->count; axis++)
    if (size_is(arg_item(shape, axis), 0)) // the array has one element all the same
      tensor = move_tensor(tensor, OP_SHRINK, TUPLE(TUPLE(arg_int(0), arg_int(0))));
  tensor = move_tensor(tensor, OP_RESHAPE, shape);
  if (tensor_in(call->self)) fail(ERROR_RUNTIME, "only a new Tensor can open a file");
  initialise_object(call->self, tensor);
  return Py_NewRef(call->self);
}

METHOD(realize_method) {
  Tensor **tensors = SCRATCH(Tensor *, call->count + 1);
  if (call->keywords) fail(ERROR_TYPE, "realize() takes no keywords");
  tensors[0] = self_of(call);
  for (Py_ssize_t i = 0; i < call->count; i++) tensors[i + 1] = tensor_of(call->args[i]);
  if (!body_trace) realize_tensors(tensors, (size_t)call->count + 1); // a body may never run
  return Py_NewRef(call->self);
}

METHOD(to_numpy) {
  unpack(call, "numpy()", NULL);
  return tensor_to_array(call->self);
}

METHOD(as_array) {
  PyObject *may_copy;
  unpack(call, "_as_array(may_copy)", &may_copy);
  return array_over_tensor(self_of(call), truth_of(may_copy, true));
}

static UOp *outline(const Call *call) { return outline_of(self_of(call)); }

GETTER(get_lazydata) { return wrap_uop(node_of(self_of(call))); }
GETTER(get_device) {
  PyObject *file = file_of(self_of(call));
  return file ? Py_NewRef(file) : wrap_arg(tensor_device(outline(call)));
}
GETTER(find_dtype) { return wrap_dtype(outline(call)->dtype); }
GETTER(find_ndim) { return PyLong_FromLong(tensor_view(outline(call)).rank); }

GETTER(find_shape) {
  View view = tensor_view(outline(call));
  return wrap_sizes(view.shape, view.rank);
}

// Composite ops ask for these three all the time, and to open a scope takes longer than to answer.
static UOp *outline_at_hand(PyObject *self) {
  return tensor_in(self) && !recorder ? tensor_in(self)->node : NULL;
}

static PyObject *get_dtype(PyObject *self, void *closure) {
  const UOp *node = outline_at_hand(self);
  PyObject *known = node ? dtype_object_if_made(node->dtype) : NULL;
  return known ? Py_NewRef(known) : find_dtype(self, closure);
}

static PyObject *get_ndim(PyObject *self, void *closure) {
  UOp *node = outline_at_hand(self);
  return node ? PyLong_FromLong(tensor_view(node).rank) : find_ndim(self, closure);
}

static PyObject *get_shape(PyObject *self, void *closure) {
  UOp *node = outline_at_hand(self);
  if (!node) return find_shape(self, closure);
  View view = tensor_view(node);
  int64_t lengths[MAX_RANK]; // allocating can run a finalizer, which may free the view
  for (int axis = 0; axis < view.rank; axis++) {
    if (!size_is_known(view.shape[axis])) return find_shape(self, closure);
    lengths[axis] = view.shape[axis].integer;
  }
  PyObject *shape = PyTuple_New(view.rank);
  for (int axis = 0; shape && axis < view.rank; axis++) {
    PyObject *length = PyLong_FromLongLong(lengths[axis]);
    PyTuple_SET_ITEM(shape, axis, length);
    if (!length) Py_CLEAR(shape);
  }
  return shape;
}

static Py_hash_t tensor_hash(PyObject *self) { return PyBaseObject_Type.tp_hash(self); }

PyTypeObject TensorType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "uopc._core.TensorBase",
    .tp_basicsize = sizeof(TensorObject),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_weaklistoffset = offsetof(TensorObject, weak_references),
    .tp_new = PyType_GenericNew,
    .tp_dealloc = tensor_dealloc,
    .tp_traverse = tensor_traverse,
    .tp_clear = tensor_clear,
    .tp_hash = tensor_hash,
    .tp_richcompare = compare_tensors,
    .tp_as_buffer = &tensor_buffer_procs,
    .tp_as_number = &tensor_operators,
};

static PyGetSetDef properties[] = {
    PROPERTY("lazydata", get_lazydata, "The graph that describes the value."),
    PROPERTY("uop", get_lazydata, "The same as lazydata."),
    PROPERTY("shape", get_shape, "The length of each axis: an int, or an expression of Variables."),
    PROPERTY("ndim", get_ndim, "The number of axes."),
    PROPERTY("dtype", get_dtype, "The type of the elements."),
    PROPERTY("device", get_device, "The name of the device that holds and computes the value."),
    {0}};

static PyMethodDef methods[] = {
    ENTRY("realize", realize_method,
          "realize($self, *lst)\n--\n\n"
          "Computes this tensor and any others given, in one schedule, and returns this one."),
    ENTRY("numpy", to_numpy,
          "numpy($self)\n--\n\nThe value as a new NumPy array. A float that NumPy lacks becomes "
          "float32."),
    ENTRY(
        "contiguous", contiguous,
        "contiguous($self)\n--\n\n"
        "The same value, which will be stored in row-major order and not fused into its readers."),
    ENTRY("contiguous_backward", contiguous_backward,
          "contiguous_backward($self)\n--\n\nThe same value, whose gradient will be stored."),
    ENTRY("detach", detach, "detach($self)\n--\n\nA view through which no gradient flows."),
    ENTRY("_convert", convert, NULL),
    ENTRY("_reinterpreted", reinterpreted, NULL),
    ENTRY("_move", move, NULL),
    ENTRY("_narrow", narrow, NULL),
    ENTRY("_reduce", reduce, NULL),
    ENTRY("_dot", dot, NULL),
    ENTRY("_scan", scan, NULL),
    ENTRY("_positions", positions, NULL),
    ENTRY("_gather", gather, NULL),
    ENTRY("_scatter", scatter, NULL),
    ENTRY("_cat", cat, NULL),
    ENTRY("_checked", checked_method, NULL),
    ENTRY("_known_range", range_method, NULL),
    ENTRY("_has_routines", has_routines, NULL),
    ENTRY("_diagonal", diagonal, NULL),
    ENTRY("_first_wins", first_wins, NULL),
    ENTRY("_as_array", as_array, NULL),
    ENTRY("_alias", alias, NULL),
    ENTRY("_clone", clone_method, NULL),
    ENTRY("_settled", settled, NULL),
    ENTRY("_copy_to", copy_to, NULL),
    ENTRY("_assign", assign_method, NULL),
    ENTRY("_become", become, NULL),
    ENTRY("_refuse_replay", refuse_replay, NULL),
    ENTRY("_open_file", open_file, NULL),
    {0}};

// A type has one table of each kind, and several files contribute to this one's.
bool init_tensor_type(void) {
  static PyMethodDef all_methods[64];
  static PyGetSetDef all_properties[16];
  const PyMethodDef *const method_tables[] = {methods, operator_methods, index_methods,
                                              creation_methods, autograd_methods};
  const PyGetSetDef *const property_tables[] = {properties, autograd_properties};
  size_t count = 0;
  for (size_t i = 0; i < COUNT_OF(method_tables); i++)
    for (const PyMethodDef *entry = method_tables[i]; entry->ml_name; entry++)
      all_methods[count++] = *entry;
  count = 0;
  for (size_t i = 0; i < COUNT_OF(property_tables); i++)
    for (const PyGetSetDef *entry = property_tables[i]; entry->name; entry++)
      all_properties[count++] = *entry;
  TensorType.tp_methods = all_methods;
  TensorType.tp_getset = all_properties;
  return PyType_Ready(&TensorType) == 0;
}
