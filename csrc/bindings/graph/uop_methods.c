// The methods of UOp, and the functions that take one.
#include "bindings/core.h"

static UOp *self_of(const Call *call) { return wrapped(call->self); }

static PyObject *only_argument(const Call *call, const char *signature) {
  PyObject *value;
  unpack(call, signature, &value);
  return value;
}

static UOp *operand(const UOp *like, PyObject *value) {
  UOp *node = uop_like(like, value);
  if (!node) wrong_type("a UOp or a number", value);
  return node;
}

static Arg node_or_number(const UOp *like, PyObject *value) {
  Arg found;
  if (!read_uop_operand(like, value, &found)) wrong_type("a UOp or a number", value);
  return found;
}

static UOp *constant(DType dtype, PyObject *value) {
  if (is_uop(value)) {
    UOp *node = wrapped(value);
    return node->op == OP_BIND ? node->src[0] : node;
  }
  return PyTuple_Check(value) ? uop_const(dtype, arg_of(items_of(value)))
                              : operand(&(UOp){.dtype = dtype}, value);
}

static bool starts_with_dtype(const Call *call) {
  return call->count && PyObject_TypeCheck(call->args[0], &DTypeType);
}

static PyObject *made_in_python(const Call *call, const char *name) {
  return PyObject_Vectorcall(from_kernel_values(name), call->args, (size_t)call->count,
                             call->keywords);
}

static DType natural_dtype(PyObject *value) {
  Arg number = node_or_number(uop_bool(true), value);
  return number.kind == ARG_UOP                                             ? number.uop->dtype
         : number.kind == ARG_FLOAT                                         ? default_float()
         : number.kind == ARG_BOOL                                          ? DT_BOOL
         : dtype_holds(default_int(), arg_exact(number), arg_exact(number)) ? default_int()
         : number.kind == ARG_INT                                           ? DT_INT64
                                                                            : DT_UINT64;
}

METHOD(make_const) {
  PyObject *a[2];
  if (starts_with_dtype(call)) {
    unpack(call, "const(dtype, b)", a);
    return wrap_uop(constant(dtype_of(a[0]), a[1]));
  }
  unpack(call, "const(b, [dtype])", a);
  return wrap_uop(constant(is_given(a[1]) ? dtype_of(a[1]) : natural_dtype(a[0]), a[0]));
}

METHOD(make_variable) {
  PyObject *a[4];
  unpack(call, "variable(name, min_val, max_val, [dtype])", a);
  if (!PyUnicode_Check(a[0])) wrong_type("a str as the name", a[0]);
  Arg low = arg_of(a[1]), high = arg_of(a[2]);
  UOp *variable = uop_variable(a[3] ? dtype_of(a[3]) : DT_INT32,
                               arg_of(own(PyUnicode_FromObject(a[0]))), low, high);
  verify_node(variable, ERROR_TYPE);
  if (arg_is_number(low) && arg_is_number(high) &&
      truth_of(own(PyObject_RichCompare(a[1], a[2], Py_GT)), false))
    fail(ERROR_VALUE, "the bounds %s of '%s' hold no value", sizes_string((Arg[]){low, high}, 2),
         uop_name(variable));
  return wrap_uop(variable);
}

static bool has_keyword(const Call *call, const char *name) {
  for (Py_ssize_t i = 0; call->keywords && i < PyTuple_GET_SIZE(call->keywords); i++)
    if (strcmp(string_of(PyTuple_GET_ITEM(call->keywords, i)), name) == 0) return true;
  return false;
}

METHOD(make_param) { return made_in_python(call, "param"); }
METHOD(make_special) { return made_in_python(call, "special"); }
METHOD(make_placeholder) { return made_in_python(call, "placeholder"); }

METHOD(make_range) {
  if (!starts_with_dtype(call) && !has_keyword(call, "idx")) return made_in_python(call, "counter");
  PyObject *a[4];
  unpack(call, "range(dtype, start, end, idx)", a);
  DType dtype = dtype_of(a[0]);
  UOp *start = constant(dtype, a[1]), *end = constant(dtype, a[2]);
  return wrap_uop(uop_new(OP_RANGE, dtype, SOURCES(start, end), arg_of(a[3])));
}

METHOD(make_buffer) {
  PyObject *a[3];
  unpack(call, "new_buffer(device, size, dtype)", a);
  return wrap_uop(buffer_node(device_of(a[0])->name, integer_of(a[1]), dtype_of(a[2])));
}

METHOD(make_tracker) {
  Arg *views = SCRATCH(Arg, call->count);
  if (!call->count) fail(ERROR_VALUE, "a ShapeTracker needs a view");
  for (Py_ssize_t i = 0; i < call->count; i++)
    views[i] = arg_of(own(PyObject_Call((PyObject *)&ViewType, items_of(call->args[i]), NULL)));
  return wrap(&TrackerType, box_new(ARG_TRACKER, views, (size_t)call->count));
}

// The node over self and then the positional arguments from `first` on.
static UOp *with_self(const Call *call, Py_ssize_t first, Op op, DType dtype) {
  UOpList sources = {0};
  LIST_PUSH(sources, self_of(call));
  for (Py_ssize_t i = first; i < call->count; i++) LIST_PUSH(sources, uop_of(call->args[i]));
  return op_is_alu(op) ? uop_alu(op, sources.items, sources.count)
                       : uop_new(op, dtype, sources.items, sources.count, NO_ARG);
}

static Call keywords_of(const Call *call) {
  return (Call){call->self, call->args + call->count, 0, call->keywords};
}

static void refuse_keywords(const Call *call, const char *signature) {
  Call rest = keywords_of(call);
  unpack(&rest, signature, NULL);
}

static PyObject *gathered(const Call *call, Arg arg) {
  UOpList sources = {0};
  LIST_PUSH(sources, self_of(call));
  for (Py_ssize_t i = 0; i < call->count; i++)
    if (is_given(call->args[i])) LIST_PUSH(sources, uop_of(call->args[i]));
  return wrap_uop(uop_new(OP_SINK, DT_VOID, sources.items, sources.count, arg));
}

METHOD(sink) {
  Call rest = keywords_of(call);
  PyObject *arg = only_argument(&rest, "sink([arg])");
  return gathered(call, arg ? arg_of(arg) : NO_ARG);
}

METHOD(group) {
  refuse_keywords(call, "group()");
  return gathered(call, NO_ARG);
}

static UOp *over_ranges(const Call *call, Op op, DType dtype, Arg arg) {
  const UOp *node = with_self(call, 0, op, dtype);
  for (uint32_t i = 1; i < node->source_count; i++)
    if (node->src[i]->op != OP_RANGE)
      fail(ERROR_TYPE, "only a RANGE can be ended or reduced over, not Ops.%s",
           op_name(node->src[i]->written_op));
  return call->count ? uop_new(op, dtype, node->src, node->source_count, arg) : self_of(call);
}

METHOD(end) {
  refuse_keywords(call, "end()");
  return wrap_uop(over_ranges(call, OP_END, DT_VOID, NO_ARG));
}

METHOD(reduce_ranges) {
  Call rest = keywords_of(call);
  Arg op = arg_op(op_of(only_argument(&rest, "reduce(arg)")));
  UOp *node = over_ranges(call, OP_REDUCE, self_of(call)->dtype, op);
  verify_node(node, ERROR_TYPE);
  return wrap_uop(node);
}

METHOD(store) {
  refuse_keywords(call, "store()");
  return wrap_uop(with_self(call, 0, OP_STORE, DT_VOID));
}

METHOD(load) {
  Call rest = keywords_of(call);
  PyObject *dtype = only_argument(&rest, "load([dtype])");
  return wrap_uop(with_self(call, 0, OP_LOAD,
                            is_given(dtype) ? dtype_of(dtype) : dtype_base(self_of(call)->dtype)));
}

METHOD(alu) {
  refuse_keywords(call, "alu()");
  if (!call->count) fail(ERROR_TYPE, "alu() needs an op");
  Op op = op_of(call->args[0]);
  return wrap_uop(with_self(
      call, 1, op, (call->count > 1 ? uop_of(call->args[call->count - 1]) : self_of(call))->dtype));
}

METHOD(index_method) {
  PyObject *a[2];
  unpack(call, "index(idx, [valid])", a);
  UOp *offset = operand(&(UOp){.dtype = DT_INT32}, a[0]);
  return wrap_uop(uop_index(self_of(call), offset,
                            is_given(a[1]) ? operand(&(UOp){.dtype = DT_BOOL}, a[1]) : NULL));
}

METHOD(cast) {
  return wrap_uop(UOP(OP_CAST, dtype_of(only_argument(call, "cast(dtype)")), self_of(call)));
}
METHOD(bitcast) {
  return wrap_uop(UOP(OP_BITCAST, dtype_of(only_argument(call, "bitcast(dtype)")), self_of(call)));
}
METHOD(assign) {
  return wrap_uop(UOP(OP_ASSIGN, self_of(call)->dtype, self_of(call),
                      operand(self_of(call), only_argument(call, "assign(x)"))));
}
METHOD(const_like) {
  return wrap_uop(constant(self_of(call)->dtype, only_argument(call, "const_like(b)")));
}
METHOD(ufix) { return wrap_uop(operand(self_of(call), only_argument(call, "ufix(x)"))); }

METHOD(broadcast) {
  int64_t lanes = integer_of(only_argument(call, "broadcast(count)"));
  if (dtype_lanes(self_of(call)->dtype) > 1)
    fail(ERROR_ASSERTION, "%s is already a vector", dtype_string(self_of(call)->dtype));
  if (lanes < 1 || lanes > MAX_LANES)
    fail(ERROR_VALUE, "a vector has from 1 to %d lanes, not %lld", MAX_LANES, (long long)lanes);
  return wrap_uop(uop_broadcast(self_of(call), (int)lanes));
}

METHOD(gep) {
  PyObject *given = only_argument(call, "gep(i)");
  UOp *vector = self_of(call);
  Arg lanes = PyTuple_Check(given) ? arg_of(items_of(given)) : TUPLE(arg_int(integer_of(given)));
  if (lanes.box->count < 1 || lanes.box->count > MAX_LANES)
    fail(ERROR_VALUE, "gep() takes from 1 to %d lanes", MAX_LANES);
  for (uint32_t i = 0; i < lanes.box->count; i++)
    if (arg_item(lanes, i).kind != ARG_INT ||
        arg_item(lanes, i).bits >= (uint64_t)dtype_lanes(vector->dtype))
      fail(ERROR_INDEX, "%s has no such lane", dtype_string(vector->dtype));
  if (lanes.box->count == 1) return wrap_uop(uop_lane(vector, (int)arg_item(lanes, 0).integer));
  return wrap_uop(
      uop_new(OP_GEP, dtype_vector(vector->dtype, (int)lanes.box->count), &vector, 1, lanes));
}

#define UNARY_METHOD(name, expression)                                                             \
  METHOD(name) {                                                                                   \
    unpack(call, "this method()", NULL);                                                           \
    UOp *x = self_of(call);                                                                        \
    return wrap_uop(expression);                                                                   \
  }
#define BINARY_METHOD(name, expression)                                                            \
  METHOD(name) {                                                                                   \
    UOp *x = self_of(call);                                                                        \
    Arg y = node_or_number(x, only_argument(call, #name "(x)"));                                   \
    return wrap_uop(expression);                                                                   \
  }

UNARY_METHOD(square_root, unary_operator_of(OP_SQRT, x))
UNARY_METHOD(sine, unary_operator_of(OP_SIN, x))
UNARY_METHOD(power_of_two, unary_operator_of(OP_EXP2, x))
UNARY_METHOD(binary_logarithm, unary_operator_of(OP_LOG2, x))
UNARY_METHOD(reciprocal, unary_operator_of(OP_RECIP, x))
UNARY_METHOD(leading_zeros, uop_unary(OP_CLZ, x))
UNARY_METHOD(trailing_zeros, uop_unary(OP_CTZ, x))
UNARY_METHOD(set_bits, uop_unary(OP_POPCOUNT, x))
UNARY_METHOD(logical_not, uop_not(x))
UNARY_METHOD(simplified, simplify(x))
BINARY_METHOD(ne, operator_of(OP_CMPNE, arg_uop(x), y))
BINARY_METHOD(eq, uop_not(operator_of(OP_CMPNE, arg_uop(x), y)))
BINARY_METHOD(maximum, maximum_of(x, y))
BINARY_METHOD(minimum, minimum_of(x, y))
BINARY_METHOD(threefry, operator_of(OP_THREEFRY, arg_uop(x), y))

METHOD(clamp) {
  PyObject *a[2];
  unpack(call, "clamp(low, high)", a);
  UOp *x = self_of(call);
  Arg low = node_or_number(x, a[0]), high = node_or_number(x, a[1]);
  return wrap_uop(maximum_of(minimum_of(x, high), low));
}

static UOp *reduced(const Call *call, Op op, UOp *value) {
  refuse_keywords(call, "this method()");
  UOpList vars = call->count == 1 ? coordinates_in(call->args[0]) : (UOpList){0};
  for (Py_ssize_t i = vars.count ? 1 : 0; i < call->count; i++)
    LIST_PUSH(vars, uop_of(call->args[i]));
  return reduce_over(op, value, vars);
}

METHOD(sum_over) { return wrap_uop(reduced(call, OP_ADD, self_of(call))); }
METHOD(product_over) { return wrap_uop(reduced(call, OP_MUL, self_of(call))); }
METHOD(maximum_over) { return wrap_uop(reduced(call, OP_MAX, self_of(call))); }

static UOp *in_reverse_order(UOp *x) {
  if (dtype_is_float(x->dtype)) return uop_negate(x);
  return dtype_is_bool(x->dtype) ? uop_not(x) : uop_by(OP_XOR, x, -1);
}

METHOD(minimum_over) {
  return wrap_uop(in_reverse_order(reduced(call, OP_MAX, in_reverse_order(self_of(call)))));
}

METHOD(where) {
  PyObject *a[2];
  unpack(call, "where(x, y)", a);
  const UOp *like = is_uop(a[0])                                 ? wrapped(a[0])
                    : is_uop(a[1])                               ? wrapped(a[1])
                    : PyFloat_Check(a[0]) || PyFloat_Check(a[1]) ? uop_real(DT_FLOAT64, 0)
                                                                 : self_of(call);
  Arg chosen = node_or_number(like, a[0]), otherwise = node_or_number(like, a[1]);
  return wrap_uop(choice_of(self_of(call), chosen, otherwise));
}

METHOD(replace) {
  const UOp *node = self_of(call);
  Op op = node->written_op;
  DType dtype = node->dtype;
  UOpList sources = {(UOp **)node->src, node->source_count, 0};
  Arg arg = node->arg;
  if (call->count) fail(ERROR_TYPE, "replace() takes only keywords");
  for (Py_ssize_t i = 0; call->keywords && i < PyTuple_GET_SIZE(call->keywords); i++) {
    const char *field = string_of(PyTuple_GET_ITEM(call->keywords, i));
    if (strcmp(field, "op") == 0)
      op = op_of(call->args[i]);
    else if (strcmp(field, "dtype") == 0)
      dtype = dtype_of(call->args[i]);
    else if (strcmp(field, "src") == 0)
      sources = uops_of(call->args[i]);
    else if (strcmp(field, "arg") == 0)
      arg = arg_of(call->args[i]);
    else
      fail(ERROR_ASSERTION, "a UOp has no field '%s'", field);
  }
  return wrap_uop(uop_new(op, dtype, sources.items, sources.count, arg));
}

METHOD(bind) {
  PyObject *given = only_argument(call, "bind(val)");
  UOp *variable = self_of(call), *value = operand(variable, given);
  if (variable->op != OP_DEFINE_VAR || value->op != OP_CONST)
    fail(ERROR_ASSERTION, "only a variable can be bound, and only to a constant");
  Arg number;
  if (!read_number(given, &number) || arg_equal_in_value(number, value->arg)) number = value->arg;
  if (!variable_admits(variable, number))
    fail(ERROR_ASSERTION, "%s", out_of_bounds_message(variable, number));
  return wrap_uop(UOP(OP_BIND, variable->dtype, variable, uop_const(variable->dtype, number)));
}

METHOD(unbind) {
  refuse_to_unbind();
  const UOp *node = self_of(call);
  if (node->op != OP_BIND)
    fail(ERROR_ASSERTION, "Ops.%s is not a bound variable", op_name(node->written_op));
  return wrap_arg(TUPLE(arg_uop(node->src[0]), node->src[1]->arg));
}

static bool is_bind(const UOp *node) { return node->op == OP_BIND; }

METHOD(vars) {
  Order order = {0};
  order_extend(&order, self_of(call), is_bind);
  PyObject *found = own(PySet_New(NULL));
  for (size_t at = 0; at < order.count; at++)
    if (is_bind(order.items[at]) || order.items[at]->op == OP_DEFINE_VAR)
      check_python(PySet_Add(found, own(wrap_uop(order.items[at]))) == 0);
  return Py_NewRef(found);
}

METHOD(variables) {
  Order order = toposort_with_args(self_of(call));
  UOpList found = {0};
  for (size_t at = 0; at < order.count; at++)
    if (order.items[at]->op == OP_DEFINE_VAR) LIST_PUSH(found, order.items[at]);
  uops_sort(found.items, found.count);
  return list_of_uops(found.items, found.count);
}

METHOD(get_const_factor) { return wrap_arg(arg_wide(const_factor(self_of(call)))); }

METHOD(divides) {
  UOp *quotient = exact_quotient(self_of(call), integer_of(only_argument(call, "divides(v)")));
  return wrap_arg(quotient ? arg_uop(quotient) : NO_ARG);
}

METHOD(ssimplify) {
  UOp *node = simplify(self_of(call));
  return wrap_arg(node->op == OP_CONST ? node->arg : arg_uop(node));
}

METHOD(substitute) {
  PyObject *mapping = only_argument(call, "substitute(dvars)");
  UOpList olds = uops_of(own(PyMapping_Keys(mapping)));
  Map replacements = {0};
  for (size_t i = 0; i < olds.count; i++)
    map_set(&replacements, olds.items[i],
            operand(olds.items[i], own(PyObject_GetItem(mapping, olds.items[i]->object.wrapper))));
  return wrap_uop(graph_substitute(self_of(call), &replacements));
}

METHOD(render) {
  Text out = {0};
  print_formula(&out, truth_of(only_argument(call, "render([simplify])"), true)
                          ? simplify(self_of(call))
                          : self_of(call));
  return wrap_text(&out);
}

// A node in an argument, such as a variable's bound, goes as a NOOP that holds its row's number.
static Arg by_row(Arg arg, const Order *order) {
  if (arg.kind == ARG_UOP)
    return arg_uop(
        uop_new(OP_NOOP, DT_VOID, NULL, 0, arg_int((int64_t)order_position(order, arg.uop))));
  if (arg.kind != ARG_TUPLE) return arg;
  Arg *items = SCRATCH(Arg, arg.box->count);
  for (uint32_t i = 0; i < arg.box->count; i++) items[i] = by_row(arg_item(arg, i), order);
  return arg_tuple(items, arg.box->count);
}

// A flat table, so that pickle does not recurse. Ops go by name, as their numbers may change.
METHOD(reduce) {
  Order order = toposort_with_args(self_of(call));
  PyObject *rows = own(PyList_New((Py_ssize_t)order.count));
  for (size_t at = 0; at < order.count; at++) {
    const UOp *node = order.items[at];
    Arg *sources = SCRATCH(Arg, node->source_count);
    for (uint32_t i = 0; i < node->source_count; i++)
      sources[i] = arg_int((int64_t)order_position(&order, node->src[i]));
    Arg row[] = {arg_op(node->written_op), arg_dtype(node->dtype),
                 arg_tuple(sources, node->source_count), by_row(node->arg, &order)};
    PyList_SET_ITEM(rows, at, wrap_sizes(row, COUNT_OF(row)));
  }
  return Py_BuildValue(
      "O(iO)", own(PyObject_GetAttrString(own(PyImport_ImportModule("uopc._pickle")), "load_uop")),
      1, rows);
}

METHOD(draw) {
  unpack(call, "_repr_svg_()", NULL);
  return PyObject_CallMethod(own(PyImport_ImportModule("uopc._display.graph")), "svg", "O",
                             call->self);
}

PyMethodDef uop_methods[] = {
    STATIC_ENTRY(
        "const", make_const,
        "const(dtype, b) or const(b, dtype=None): a constant. A tuple has a value for each lane."),
    STATIC_ENTRY("variable", make_variable, "A named value between two inclusive bounds."),
    STATIC_ENTRY("range", make_range,
                 "range(dtype, start, end, idx): a loop counter, in loop number `idx`. In a custom "
                 "kernel, range(end, axis_id, axis_type) counts from 0."),
    STATIC_ENTRY("special", make_special,
                 "In a custom kernel, the number of the work group on one axis."),
    STATIC_ENTRY("placeholder", make_placeholder, "In a custom kernel, memory with a shape."),
    STATIC_ENTRY("param", make_param, "param(slot, dtype, shape, device): see Tensor.as_param."),
    STATIC_ENTRY("new_buffer", make_buffer, "A BUFFER unlike any other."),
    STATIC_ENTRY(
        "tracker", make_tracker,
        "A ShapeTracker from (shape, strides, offset, mask) tuples, as repr() writes one."),
    ENTRY("sink", sink, "A SINK of this node and the others."),
    ENTRY("group", group, "Several stores as one."),
    ENTRY("end", end, "These stores, once the RANGEs have run. The first is outermost."),
    ENTRY("reduce", reduce_ranges, "The ADD, MUL or MAX, given as `arg`, over the RANGEs."),
    ENTRY("index", index_method, "The address of an element, optionally gated."),
    ENTRY("load", load, "A LOAD from this address."),
    ENTRY("store", store, "A STORE to this address."),
    ENTRY("alu", alu, "The op on this node and the others."),
    ENTRY("cast", cast, "The value converted to `dtype`."),
    ENTRY("bitcast", bitcast, "The same bits as `dtype`."),
    ENTRY("broadcast", broadcast, "A vector with this scalar in every lane."),
    ENTRY("gep", gep, "One lane, or a tuple of lanes."),
    ENTRY("assign", assign, "Updates this accumulator."),
    ENTRY("const_like", const_like, "A constant of this node's dtype."),
    ENTRY("ufix", ufix, "A UOp as it is, or a number as a constant of this node's dtype."),
    ENTRY("sqrt", square_root, NULL),
    ENTRY("sin", sine, NULL),
    ENTRY("exp2", power_of_two, NULL),
    ENTRY("log2", binary_logarithm, NULL),
    ENTRY("reciprocal", reciprocal, NULL),
    ENTRY("clz", leading_zeros, "The zero bits above the highest one; the width for 0."),
    ENTRY("ctz", trailing_zeros, "The zero bits below the lowest one; the width for 0."),
    ENTRY("popcount", set_bits, "The number of bits that are one."),
    ENTRY("clamp", clamp, "The nearest value from `low` to `high`."),
    ENTRY("sum", sum_over, "In a Func: the sum over these Vars."),
    ENTRY("prod", product_over, "In a Func: the product over these Vars."),
    ENTRY("max", maximum_over, "In a Func: the largest value over these Vars."),
    ENTRY("min", minimum_over, "In a Func: the least value over these Vars."),
    ENTRY("logical_not", logical_not, NULL),
    ENTRY("ne", ne, NULL),
    ENTRY("eq", eq, NULL),
    ENTRY("maximum", maximum, NULL),
    ENTRY("minimum", minimum, NULL),
    ENTRY("threefry", threefry, NULL),
    ENTRY("where", where, "`x` where this node is true, otherwise `y`."),
    ENTRY("replace", replace, "The node with other values for some of op, dtype, src and arg."),
    ENTRY("bind", bind, "This variable with a value, which must be within its bounds."),
    ENTRY("unbind", unbind, "The variable and the value of a bound variable."),
    ENTRY("vars", vars, "The set of variables in the graph; a bound one stays bound."),
    ENTRY("variables", variables, "Every variable in the graph and in its views, by name."),
    ENTRY("const_factor", get_const_factor, "A constant that is known to divide this node."),
    ENTRY("divides", divides, "The quotient if `v` visibly divides this node, otherwise None."),
    ENTRY("simplify", simplified, "An equal node in canonical form."),
    ENTRY("ssimplify", ssimplify, "Like simplify(), but gives a constant as a Python number."),
    ENTRY("substitute", substitute, "Makes all the replacements of a dict at once."),
    ENTRY("render", render, "The graph as a formula."),
    ENTRY("_repr_svg_", draw, "The graph as a picture, or the part of a large one near this node."),
    ENTRY("__reduce__", reduce, NULL),
    {0},
};

METHOD(resolve_function) {
  PyObject *a[2];
  unpack(call, "resolve(x, [default])", a);
  if (!is_uop(a[0])) return PyBool_FromLong(truth_of(a[0], false));
  if (!dtype_is_bool(uop_of(a[0])->dtype))
    fail(ERROR_TYPE, "resolve() needs a bool, not %s", dtype_string(uop_of(a[0])->dtype));
  UOp *condition = simplify(wrapped(a[0]));
  return Py_NewRef(condition->op == OP_CONST ? (uop_min(condition) ? Py_True : Py_False)
                   : a[1]                    ? a[1]
                                             : Py_True);
}

// A key that is a name stands for the variables in the graph that have it.
static PyObject *by_variable(PyObject *values, UOp *root) {
  PyObject *found = own(PyDict_New()), *pairs = own(PyMapping_Items(values));
  Order order = toposort(root);
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(pairs); i++) {
    PyObject *key, *value;
    check_python(PyArg_ParseTuple(PyList_GET_ITEM(pairs, i), "OO", &key, &value));
    if (!PyUnicode_Check(key)) check_python(PyDict_SetItem(found, key, value) == 0);
    for (size_t at = 0; PyUnicode_Check(key) && at < order.count; at++)
      if (order.items[at]->op == OP_DEFINE_VAR &&
          !strcmp(uop_name(order.items[at]), string_of(key)))
        check_python(PyDict_SetItem(found, own(wrap_uop(order.items[at])), value) == 0);
  }
  return found;
}

METHOD(sym_infer) {
  PyObject *a[2];
  unpack(call, "sym_infer(uop, var_vals)", a);
  if (!is_uop(a[0])) return Py_NewRef(a[0]);
  refuse_to_unbind();
  Map values = values_of(is_given(a[1]) ? by_variable(a[1], wrapped(a[0])) : NULL);
  return wrap_arg(arg_wide(evaluate_size(arg_uop(wrapped(a[0])), &values)));
}

METHOD(value_as_tensor) {
  return wrap_arg(as_tensor(arg_uop(uop_of(only_argument(call, "value_as_tensor(value)")))));
}

METHOD(tensor_as_value) {
  UOp *node = uop_of(only_argument(call, "tensor_as_value(tensor)"));
  if (tensor_view(node).rank) fail(ERROR_VALUE, "a value in a kernel cannot have axes");
  return wrap_uop(as_expression(node));
}

// Python cannot set an attribute of a type that is written in C.
METHOD(add_uop_method) {
  PyObject *a[2];
  unpack(call, "add_uop_method(name, function)", a);
  check_python(PyDict_SetDefault(UOpType.tp_dict, a[0], a[1]));
  PyType_Modified(&UOpType);
  Py_RETURN_NONE;
}

METHOD(live_nodes) { return PyLong_FromSize_t(object_interned_count()); }

PyMethodDef uop_functions[] = {
    ENTRY("resolve", resolve_function, "The truth of `x` if it has only one, otherwise `default`."),
    ENTRY("sym_infer", sym_infer,
          "The value of an integer expression, given those of its variables."),
    ENTRY("value_as_tensor", value_as_tensor, NULL),
    ENTRY("tensor_as_value", tensor_as_value, NULL),
    ENTRY("add_uop_method", add_uop_method, "Gives UOp a method, unless it has one of that name."),
    ENTRY("live_nodes", live_nodes, NULL),
    {0},
};
