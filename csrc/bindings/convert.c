// Python values as the core's, and back.
#include "bindings/core.h"

enum { MAX_TUPLE_DEPTH = 32, MAX_TUPLE_ITEMS = 1 << 20 };

static PyObject *op_members[OP_COUNT];

PyObject *wrap_op(Op op) { return Py_NewRef(op_members[op]); }

static bool is_op(PyObject *value) { return Py_IS_TYPE(value, Py_TYPE(op_members[OP_NOOP])); }

Op op_of(PyObject *value) {
  long number = is_op(value) ? PyLong_AsLong(value) : 0;
  if (number <= OP_ILL_TYPED || number >= OP_COUNT) wrong_type("a member of Ops", value);
  return (Op)number;
}

static PyObject *make_ops(const Call *call) {
  PyObject *members = own(PyList_New(0)), *properties = own(PyDict_New());
  for (Op op = OP_NOOP; op < OP_COUNT; op++)
    check_python(PyList_Append(members, own(Py_BuildValue("si", op_name(op), op))) == 0);
  PyObject *ops = own(PyObject_CallMethod(own(PyImport_ImportModule("uopc._enums")), "make_enum",
                                          "ssO", "Ops", "uopc.ops", members));
  for (Op op = OP_NOOP; op < OP_COUNT; op++) {
    op_members[op] = checked(PyObject_GetAttrString(ops, op_name(op)));
    PyObject *row = own(
        Py_BuildValue("ii", op_is_alu(op) ? op_infos[op].most_sources : 0, op_is_commutative(op)));
    check_python(PyDict_SetItem(properties, op_members[op], row) == 0);
  }
  check_python(PyModule_AddObjectRef(call->self, "Ops", ops) == 0 &&
               PyModule_AddObjectRef(call->self, "op_properties", properties) == 0);
  Py_RETURN_NONE;
}

bool init_ops(PyObject *module) {
  PyObject *result = guarded(make_ops, module, NULL, 0, NULL);
  Py_XDECREF(result);
  return result;
}

bool read_number(PyObject *value, Arg *number) {
  if (PyBool_Check(value)) {
    *number = arg_bool(value == Py_True);
  } else if (PyLong_Check(value)) {
    int overflow;
    *number = arg_int(PyLong_AsLongLongAndOverflow(value, &overflow));
    if (overflow > 0) *number = arg_wide(PyLong_AsUnsignedLongLong(value));
    if (overflow > 0 && PyErr_Occurred()) overflow = -1;
    if (overflow < 0) PyErr_Clear();
    return overflow >= 0;
  } else if (PyFloat_Check(value)) {
    *number = arg_float(PyFloat_AS_DOUBLE(value));
  } else {
    return read_numpy_number(value, number);
  }
  return true;
}

// Named tuples are compared as plain ones are. convert() has checked how deeply they nest.
static bool foreign_equal(void *first, void *second) {
  PyObject *a = first, *b = second;
  Arg x, y;
  if (Py_TYPE(a) != Py_TYPE(b)) return false;
  if (read_number(a, &x) && read_number(b, &y)) return arg_same(x, y);
  if (PyTuple_Check(a)) {
    bool is_same = PyTuple_GET_SIZE(a) == PyTuple_GET_SIZE(b);
    for (Py_ssize_t i = 0; is_same && i < PyTuple_GET_SIZE(a); i++)
      is_same = foreign_equal(PyTuple_GET_ITEM(a, i), PyTuple_GET_ITEM(b, i));
    return is_same;
  }
  int equal = PyObject_RichCompareBool(a, b, Py_EQ);
  check_python(equal >= 0);
  return equal;
}

static void keep_foreign(void *value) { Py_INCREF((PyObject *)value); }

static Arg convert(PyObject *value, int depth, size_t *budget) {
  Arg number;
  if (value == Py_None) return NO_ARG;
  if (!PyLong_CheckExact(value) && is_op(value)) return arg_op(op_of(value));
  if (is_uop(value)) return arg_uop(wrapped(value));
  if (PyTuple_Check(value)) {
    size_t count = (size_t)PyTuple_GET_SIZE(value);
    if (depth == MAX_TUPLE_DEPTH || count > *budget)
      fail(ERROR_VALUE, "an arg can nest tuples %d deep, with %d items in all", MAX_TUPLE_DEPTH,
           MAX_TUPLE_ITEMS);
    *budget -= count;
    Arg *items = scratch(count * sizeof(Arg));
    for (size_t i = 0; i < count; i++)
      items[i] = convert(PyTuple_GET_ITEM(value, i), depth + 1, budget);
    Arg plain = arg_tuple(items, count);
    return PyTuple_CheckExact(value)
               ? plain
               : arg_foreign(value, arg_hash(plain), foreign_equal, keep_foreign);
  }
  if (PyUnicode_CheckExact(value)) {
    if (PyUnicode_IS_ASCII(value))
      return arg_bytes(PyUnicode_DATA(value), (size_t)PyUnicode_GET_LENGTH(value));
    PyObject *bytes = own(PyUnicode_AsEncodedString(value, "utf-8", "surrogatepass"));
    return arg_bytes(PyBytes_AS_STRING(bytes), (size_t)PyBytes_GET_SIZE(bytes));
  }
  // Another enum's member keeps its identity, and is not taken for its number.
  bool is_int_subclass = PyLong_Check(value) && !PyLong_CheckExact(value) && !PyBool_Check(value);
  if (!is_int_subclass && read_number(value, &number)) return number;
  if (PyObject_TypeCheck(value, &DTypeType)) return arg_dtype(dtype_of(value));
  if (Py_IS_TYPE(value, &TrackerType) || Py_IS_TYPE(value, &ViewType))
    return arg_box(wrapped(value));
  Py_hash_t hash = PyObject_Hash(value);
  check_python(hash != -1);
  return arg_foreign(value, (uint64_t)hash, foreign_equal, keep_foreign);
}

Arg arg_of(PyObject *value) { return convert(value, 0, &(size_t){MAX_TUPLE_ITEMS}); }

PyObject *wrap_sizes(const Size *sizes, size_t count) {
  PyObject *tuple = own(PyTuple_New((Py_ssize_t)count));
  for (size_t i = 0; i < count; i++) PyTuple_SET_ITEM(tuple, i, wrap_arg(sizes[i]));
  return Py_NewRef(tuple);
}

PyObject *wrap_arg(Arg arg) {
  switch (arg.kind) {
  case ARG_BOOL: return PyBool_FromLong((long)arg.bits);
  case ARG_INT: return checked(PyLong_FromLongLong(arg.integer));
  case ARG_LARGE_INT: return checked(PyLong_FromUnsignedLongLong(arg.bits));
  case ARG_FLOAT: return checked(PyFloat_FromDouble(arg.real));
  case ARG_OP: return wrap_op((Op)arg.bits);
  case ARG_DTYPE: return wrap_dtype((DType)arg.bits);
  case ARG_UOP: return wrap_uop(arg.uop);
  case ARG_STRING: return wrap_text(&(Text){(char *)arg_chars(arg), arg.box->count, 0});
  case ARG_FOREIGN: return Py_NewRef(arg_foreign_value(arg));
  case ARG_TUPLE: return wrap_sizes(arg.box->items, arg.box->count);
  case ARG_VIEW: return wrap(&ViewType, arg.box);
  case ARG_TRACKER: return wrap(&TrackerType, arg.box);
  default: Py_RETURN_NONE;
  }
}

// Stops early, because an iterator may never end.
static PyObject *few_items_of(PyObject *iterable) {
  if (PyTuple_CheckExact(iterable)) return iterable;
  if (PyList_CheckExact(iterable)) return items_of(iterable);
  Py_ssize_t promised = PyObject_LengthHint(iterable, 0);
  check_python(promised >= 0);
  check_rank((size_t)promised); // before a long range or array is unpacked
  PyObject *iterator = own(PyObject_GetIter(iterable)), *items = own(PyList_New(0));
  for (PyObject *item; PyList_GET_SIZE(items) <= MAX_RANK && (item = PyIter_Next(iterator));)
    check_python(PyList_Append(items, own(item)) == 0);
  check_python(!PyErr_Occurred());
  return items_of(items);
}

PyObject *from_kernel_values(const char *name) {
  static PyObject *module;
  if (!module) module = checked(PyImport_ImportModule("uopc._tensor.kernel_values"));
  return own(PyObject_GetAttrString(module, name));
}

Size size_of(PyObject *value) {
  return is_uop(value) ? size_from_arg(arg_uop(wrapped(value))) : arg_int(integer_of(value));
}

static Arg read_sizes(PyObject *sequence, bool may_nest) {
  PyObject *items = few_items_of(sequence);
  size_t count = (size_t)PyTuple_GET_SIZE(items);
  check_rank(count);
  Size sizes[MAX_RANK];
  for (size_t i = 0; i < count; i++) {
    PyObject *item = PyTuple_GET_ITEM(items, i);
    bool is_nested = may_nest && (PyTuple_Check(item) || PyList_Check(item));
    sizes[i] = is_nested ? read_sizes(item, false) : size_of(item);
  }
  return arg_tuple(sizes, count);
}

Arg sizes_of(PyObject *sequence) { return read_sizes(sequence, true); }

UOpList uops_of(PyObject *iterable) {
  PyObject *items = PyTuple_CheckExact(iterable) ? iterable : items_of(iterable);
  size_t count = (size_t)PyTuple_GET_SIZE(items);
  UOpList nodes = {scratch(count * sizeof(UOp *)), count, count};
  for (size_t i = 0; i < count; i++) nodes.items[i] = uop_of(PyTuple_GET_ITEM(items, i));
  return nodes;
}

static PyObject *filled_with_uops(PyObject *sequence, UOp *const *nodes, size_t count) {
  for (size_t i = 0; i < count; i++) PySequence_Fast_ITEMS(sequence)[i] = wrap_uop(nodes[i]);
  return Py_NewRef(sequence);
}

PyObject *wrap_uops(UOp *const *nodes, size_t count) {
  return filled_with_uops(own(PyTuple_New((Py_ssize_t)count)), nodes, count);
}
PyObject *list_of_uops(UOp *const *nodes, size_t count) {
  return filled_with_uops(own(PyList_New((Py_ssize_t)count)), nodes, count);
}

PyObject *wrap_text(Text *text) {
  return checked(PyUnicode_DecodeUTF8(text->chars ? text->chars : "", (Py_ssize_t)text->length,
                                      "surrogatepass"));
}

bool variable_admits(const UOp *variable, Arg number) {
  if (dtype_is_float(variable->dtype)) {
    double value = scalar_from_arg(variable->dtype, number).f;
    return value != value ? variable->low.f == -INFINITY && variable->high.f == INFINITY
                          : value >= variable->low.f && value <= variable->high.f;
  }
  return number.kind != ARG_FLOAT && arg_exact(number) >= uop_min(variable) &&
         arg_exact(number) <= uop_max(variable);
}

const char *out_of_bounds_message(const UOp *variable, Arg number) {
  Text value = {0};
  print_arg(&value, number);
  Arg bounds[] = {scalar_to_arg(variable->dtype, variable->low),
                  scalar_to_arg(variable->dtype, variable->high)};
  return format_string("%s is not a value of the variable '%s', whose bounds are %s",
                       text_string(&value), uop_name(variable), sizes_string(bounds, 2));
}

Map values_of(PyObject *variables) {
  Map values = {0};
  PyObject *pairs = is_given(variables) ? own(PyMapping_Items(variables)) : NULL;
  for (Py_ssize_t i = 0; pairs && i < PyList_GET_SIZE(pairs); i++) {
    PyObject *key, *value;
    check_python(PyArg_ParseTuple(PyList_GET_ITEM(pairs, i), "OO", &key, &value));
    UOp *variable = uop_of(key);
    Arg number;
    if (variable->op == OP_BIND) variable = variable->src[0];
    if (variable->op != OP_DEFINE_VAR)
      fail(ERROR_TYPE, "only variables can be given values, not Ops.%s",
           op_name(variable->written_op));
    if (!read_number(value, &number)) wrong_type("a number of at most 64 bits", value);
    if (!variable_admits(variable, number))
      fail(ERROR_VALUE, "%s", out_of_bounds_message(variable, number));
    map_set(&values, variable,
            uop_scalar(variable->dtype, scalar_from_arg(variable->dtype, number)));
  }
  return values;
}

PyObject *computing_device(PyObject *name) {
  bool is_file = !PyUnicode_CheckExact(name) && PyObject_HasAttrString(name, "host");
  return is_file ? own(PyObject_GetAttrString(name, "host")) : name;
}

Device *device_of(PyObject *name) {
  if (!PyUnicode_Check(name)) wrong_type("the name of a device", name);
  return device_named(arg_of(own(PyUnicode_FromObject(computing_device(name)))));
}
