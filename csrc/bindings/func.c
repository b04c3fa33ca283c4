// The base class of Func and Param.
#include "bindings/jit/watch.h"

typedef struct {
  PyObject_HEAD
  Source source;
  Tensor *holder;   // of an input that can be set
  PyObject *tensor; // of one that always stands for the same tensor
  PyObject *scalar; // of one whose sizes are the value of that input: see sizes_from()
} SourceObject;

static Source *source_of(void *value) {
  return PyObject_TypeCheck((PyObject *)value, &SourceType) ? &((SourceObject *)value)->source
                                                            : NULL;
}

static SourceObject *object_of(const Source *source) {
  return (SourceObject *)((char *)source - offsetof(SourceObject, source));
}

static Source *self_of(const Call *call) { return source_of(call->self); }
static bool is_same_object(void *a, void *b) { return a == b; }
static void keep_object(void *value) { Py_INCREF((PyObject *)value); }

static Arg handle_for(PyObject *source) {
  return arg_foreign(source, (uint64_t)PyBaseObject_Type.tp_hash(source), is_same_object,
                     keep_object);
}
static Arg handle_of(const Call *call) { return handle_for(call->self); }

UOpList coordinates_in(PyObject *given) {
  const Source *source = source_of(given);
  UOpList coordinates = {0};
  for (int axis = 0; source && source->domain && axis < source->rank; axis++)
    LIST_PUSH(coordinates, read_size(handle_for(given), axis));
  return coordinates;
}

// A domain with one axis stands for its coordinate. NULL for anything else that is not a node.
static UOp *expression_in(PyObject *given) {
  if (is_uop(given)) return wrapped(given);
  UOpList coordinates = coordinates_in(given);
  return coordinates.count == 1 ? coordinates.items[0] : NULL;
}

CONSTRUCTOR(source_create) {
  source_of_foreign = source_of;
  Box *name = arg_string("").box;
  PyTypeObject *type = (PyTypeObject *)call->self;
  SourceObject *self = (SourceObject *)checked(type->tp_alloc(type, 0));
  self->source.name = retain(name);
  return (PyObject *)self;
}

static int source_traverse(PyObject *self, visitproc visit, void *arg) {
  const SourceObject *object = (SourceObject *)self;
  Py_VISIT(object->tensor);
  Py_VISIT(object->scalar);
  if (object->holder) Py_VISIT(object->holder->grad_wrapper);
  return 0;
}

static int source_drop_tensor(PyObject *self) {
  SourceObject *object = (SourceObject *)self;
  Py_CLEAR(object->tensor);
  if (object->holder) store_grad(object->holder, NULL);
  return 0;
}

static void source_dealloc(PyObject *self) {
  PyObject_GC_UnTrack(self);
  source_drop_tensor(self);
  free_tensor(((SourceObject *)self)->holder);
  Py_CLEAR(((SourceObject *)self)->scalar);
  source_clear(source_of(self));
  Py_TYPE(self)->tp_free(self);
}

// Versions only rise, so the latest of them changes whenever any does.
int64_t latest_version(PyObject *object) {
  Source *source = &((SourceObject *)object)->source;
  int64_t latest = source->version;
  if (source->value) source_find_members(source);
  for (size_t i = 0; i < source->member_count; i++)
    latest = MAX(latest, source->members[i]->version);
  return latest;
}

size_t indexed_tensors(PyObject *object, PyObject **tensors, size_t room) {
  const Source *source = &((SourceObject *)object)->source;
  size_t count = 0;
  for (size_t i = 0; i < source->member_count; i++) {
    PyObject *tensor = object_of(source->members[i])->tensor;
    if (tensor && count < room) tensors[count] = tensor;
    count += tensor != NULL;
  }
  return count;
}

METHOD(set_name) {
  PyObject *given;
  unpack(call, "_set_name(name)", &given);
  Box *name = retain(arg_string(string_of(given)).box);
  release(self_of(call)->name);
  self_of(call)->name = name;
  Py_RETURN_NONE;
}

METHOD(declare) {
  PyObject *a[2];
  unpack(call, "_declare(dtype, sizes)", a);
  Tensor *holder = make_holder();
  source_declare(self_of(call), dtype_of(a[0]), arg_of(items_of(a[1])).box);
  ((SourceObject *)call->self)->holder = keep_tensor(holder);
  Py_RETURN_NONE;
}

METHOD(define) {
  PyObject *a[2];
  unpack(call, "_define(axes, value)", a);
  refuse_to_unbind();
  source_define(self_of(call), uops_of(a[0]), uop_of(a[1]));
  Py_RETURN_NONE;
}

METHOD(update) {
  PyObject *a[2];
  unpack(call, "_update(blank, pairs)", a);
  if (!source_of(a[0]) || source_of(a[0])->serial) wrong_type("a Func with no definition", a[0]);
  refuse_to_unbind();
  source_update(self_of(call), handle_for(a[0]), uops_of(a[1]));
  Py_RETURN_NONE;
}

METHOD(step) {
  PyObject *number;
  unpack(call, "_step(number)", &number);
  const Source *step = source_step(self_of(call), integer_of(number));
  return Py_NewRef(step ? (PyObject *)object_of(step) : Py_None);
}

METHOD(set_domain) {
  PyObject *a[2];
  unpack(call, "_set_domain(vars, starts)", a);
  domain_define(self_of(call), uops_of(a[0]), uops_of(a[1]));
  Py_RETURN_NONE;
}

METHOD(restrict_domain) {
  PyObject *condition;
  unpack(call, "_restrict(condition)", &condition);
  domain_restrict(self_of(call), uop_of(condition));
  Py_RETURN_NONE;
}

// A plain integer is an int32.
static UOp *index_of(PyObject *given) {
  if (expression_in(given)) return expression_in(given);
  if (!PyIndex_Check(given) || PyBool_Check(given) || is_tensor(given))
    wrong_type("an integer or an expression of Vars", given);
  int64_t value = integer_of(given);
  if (value != (int32_t)value) fail(ERROR_OVERFLOW, "%lld does not fit in int32", (long long)value);
  return uop_int(DT_INT32, value);
}

METHOD(read_method) {
  PyObject *given;
  unpack(call, "_read(indices)", &given);
  UOpList indices = {0};
  bool is_tuple = PyTuple_Check(given);
  for (Py_ssize_t i = 0; i < (is_tuple ? PyTuple_GET_SIZE(given) : 1); i++)
    LIST_PUSH(indices, index_of(is_tuple ? PyTuple_GET_ITEM(given, i) : given));
  return wrap_uop(read_element(handle_of(call), indices));
}

METHOD(size_method) {
  PyObject *axis;
  unpack(call, "_size(axis)", &axis);
  return wrap_uop(read_size(handle_of(call), integer_of(axis)));
}

// NULL if it has not been set.
static Tensor *tensor_for(const Source *input) {
  const SourceObject *object = object_of(input);
  if (object->tensor) return stand_in_for(tensor_of(object->tensor));
  if (is_watching()) note_input(input, object->holder, true);
  return held_by(object->holder);
}

static Tensor *holder_for(const Call *call, PyObject *given) {
  const SourceObject *self = (SourceObject *)call->self;
  if (!self->holder || self->tensor) fail(ERROR_TYPE, "only an input can be set");
  check_func_input(&self->source, outline_of(tensor_of(given)));
  return self->holder;
}

METHOD(stand_for) {
  PyObject *given;
  unpack(call, "_stand_for(tensor)", &given);
  holder_for(call, given);
  ((SourceObject *)call->self)->tensor = Py_NewRef(given);
  Py_RETURN_NONE;
}

METHOD(measure) {
  PyObject *given;
  unpack(call, "_measure(scalar)", &given);
  const Source *scalar = source_of(given);
  if (!scalar || !scalar->sizes || scalar->rank || scalar->dtype != DT_INT32)
    wrong_type("an int32 Param of rank 0", given);
  source_declare(self_of(call), DT_INT32, TUPLE(NO_ARG, NO_ARG).box);
  ((SourceObject *)call->self)->scalar = Py_NewRef(given);
  Py_RETURN_NONE;
}

// Bounds are inferred from sizes. So a scalar in an extent goes as an empty tensor, whose first
// size less its second is that value.
static Tensor *sizes_from(const Source *scalar) {
  Tensor *tensor = hold_tensor(tensor_for(scalar));
  if (!tensor) fail(ERROR_VALUE, "%s has not been set", source_title(scalar));
  refuse_in_recording("take the bounds of a loop from the value of a Param");
  int32_t value;
  read_tensor(tensor, &value, sizeof value);
  if (value == INT32_MIN) fail(ERROR_OVERFLOW, "%s is too low for a bound", source_title(scalar));
  return make_tensor(tensor_literal(tensor_device(node_of(tensor)), uop_int(DT_INT32, 0),
                                    TUPLE(arg_int(MAX(value, 0)), arg_int(MAX(-value, 0)))));
}

METHOD(set_tensor) {
  PyObject *given;
  unpack(call, "set(value)", &given);
  if (!is_tensor(given)) given = own(PyObject_CallMethod(call->self, "_as_tensor", "(O)", given));
  Tensor *holder = holder_for(call, given);
  if (is_watching()) note_input(self_of(call), holder, false);
  put_in(holder, tensor_of(given));
  keep_grad_object(holder);
  return Py_NewRef(call->self);
}

// Loops over small kernels set an input for each, so the usual case needs no scope.
static PyObject *set_quickly(PyObject *self, PyObject *const *args, Py_ssize_t count,
                             PyObject *keywords) {
  const SourceObject *input = (SourceObject *)self;
  Tensor *given = count == 1 && !keywords && is_tensor(*args) ? tensor_in(*args) : NULL;
  const UOp *node = given ? given->node : NULL;
  if (!node || recorder || is_watching() || !input->holder || input->tensor ||
      node->dtype != input->source.dtype ||
      tracker_view(node->tensor->tracker).rank != input->source.rank)
    return set_tensor(self, args, count, keywords);
  put_in(input->holder, given);
  keep_grad_object(input->holder);
  return Py_NewRef(self);
}

static Source *defined_self(const Call *call) {
  if (!self_of(call)->value) fail(ERROR_VALUE, "%s has no definition", source_title(self_of(call)));
  return self_of(call);
}

// Takes all of the directives or none.
METHOD(schedule) {
  Source *func = defined_self(call);
  Arg *all = SCRATCH(Arg, func->directives->count + call->count);
  const Box *before = hold(func->directives);
  memcpy(all, before->items, before->count * sizeof(Arg));
  for (Py_ssize_t i = 0; i < call->count; i++) all[before->count + i] = arg_of(call->args[i]);
  Box *directives = box_new(ARG_TUPLE, all, before->count + (size_t)call->count);
  schedule_for(func, directives);
  source_set_directives(func, directives);
  Py_RETURN_NONE;
}

static Box *given_shape(PyObject *given) {
  if (!is_given(given)) return NULL;
  return PySequence_Check(given) ? sizes_of(given).box : TUPLE(arg_int(integer_of(given))).box;
}

static FuncCall func_call_of(const Call *call, bool has_output, PyObject *shape, PyObject *device) {
  Source *func = self_of(call);
  source_find_members(func);
  FuncCall made = {func, SCRATCH(Tensor *, func->member_count), given_shape(shape),
                   is_given(device) ? device_of(device) : NULL};
  bool has_tensors = has_output;
  for (size_t slot = 1; slot < func->member_count; slot++) {
    if (!func->members[slot]->sizes) continue;
    PyObject *scalar = object_of(func->members[slot])->scalar;
    made.inputs[slot] =
        hold_tensor(scalar ? sizes_from(source_of(scalar)) : tensor_for(func->members[slot]));
    has_tensors = true;
  }
  if (!made.device && !has_tensors)
    made.device = device_of(own(PyObject_CallMethod(call->self, "_default_device", NULL)));
  return made;
}

static PyObject *wrap_result(const Call *call, Tensor *result) {
  PyObject *type = own(PyObject_GetAttrString(call->self, "_tensor_type"));
  if (!PyType_Check(type) || !PyType_IsSubtype((PyTypeObject *)type, &TensorType))
    wrong_type("a class of tensors", type);
  return wrap_tensor((PyTypeObject *)type, result);
}

METHOD(tensor_method) {
  PyObject *a[2];
  unpack(call, "tensor([shape, device])", a);
  FuncCall made = func_call_of(call, false, a[0], a[1]);
  return wrap_result(call, func_tensor(&made));
}

METHOD(realize_func) {
  PyObject *a[2] = {call->count ? call->args[0] : NULL};
  if (call->count > 1 || call->keywords) unpack(call, "realize([out, device])", a);
  Tensor *out = a[0] && is_tensor(a[0]) ? tensor_in(a[0]) : NULL;
  FuncCall made = func_call_of(call, out, out ? NULL : a[0], a[1]);
  Tensor *result = func_realize(&made, out);
  return out ? Py_NewRef(a[0]) : wrap_result(call, result);
}

static const Target *target_for(const Call *call, const char *signature) {
  PyObject *device;
  unpack(call, signature, &device);
  return &backend_renderer(device_of(device)->backend)->target;
}

METHOD(lower) {
  size_t count;
  const FuncListing *listings = func_listings(self_of(call), target_for(call, "_lower(device)"),
                                              !is_set(SETTING_NOOPT), &count);
  PyObject *result = own(PyList_New((Py_ssize_t)count));
  for (size_t i = 0; i < count; i++)
    PyList_SET_ITEM(result, i,
                    checked(Py_BuildValue(
                        "OO", own(wrap_arg(arg_string(listings[i].name))),
                        own(list_of_uops(listings[i].nodes.items, listings[i].nodes.count)))));
  return Py_NewRef(result);
}

METHOD(loop_nest) {
  Text out = {0};
  print_pipeline(&out, pipeline_new(self_of(call)), target_for(call, "_loop_nest(device)"),
                 !is_set(SETTING_NOOPT));
  return wrap_text(&out);
}

// Each Param that it reads, with its tensor or None.
METHOD(params) {
  unpack(call, "_params()", NULL);
  Source *func = self_of(call);
  source_find_members(func);
  PyObject *found = own(PyList_New(0));
  for (size_t slot = func->member_count; slot-- > 1;) {
    SourceObject *input =
        (SourceObject *)((char *)func->members[slot] - offsetof(SourceObject, source));
    if (!input->source.sizes || input->tensor || input->scalar) continue;
    Tensor *tensor = hold_tensor(tensor_for(&input->source));
    PyObject *pair = own(PyTuple_Pack(2, input, tensor ? own(wrap_result(call, tensor)) : Py_None));
    check_python(PyList_Append(found, pair) == 0);
  }
  return Py_NewRef(found);
}

GETTER(get_name) { return wrap_arg(arg_box(self_of(call)->name)); }

static const Source *complete_self(const Call *call) {
  return self_of(call)->serial ? self_of(call) : defined_self(call);
}
GETTER(get_dtype) { return wrap_dtype(complete_self(call)->dtype); }
GETTER(get_serial) { return PyLong_FromLongLong(source_definition(complete_self(call))->serial); }
GETTER(get_is_defined) { return PyBool_FromLong(self_of(call)->serial != 0); }
GETTER(get_ndim) { return PyLong_FromLong(complete_self(call)->rank); }

PyTypeObject SourceType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "uopc._core.Source",
    .tp_basicsize = sizeof(SourceObject),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_new = source_create,
    .tp_dealloc = source_dealloc,
    .tp_traverse = source_traverse,
    .tp_clear = source_drop_tensor,
    .tp_getset = (PyGetSetDef[]){PROPERTY("name", get_name, "The name that messages use."),
                                 PROPERTY("dtype", get_dtype, "The type of the elements."),
                                 PROPERTY("ndim", get_ndim, "The number of axes."),
                                 PROPERTY("_is_defined", get_is_defined, NULL),
                                 PROPERTY("_serial", get_serial, NULL),
                                 {0}},
    .tp_methods =
        (PyMethodDef[]){
            ENTRY("_set_name", set_name, NULL),
            ENTRY("_declare", declare, NULL),
            ENTRY("_define", define, NULL),
            ENTRY("_update", update, NULL),
            ENTRY("_step", step, NULL),
            ENTRY("_set_domain", set_domain, NULL),
            ENTRY("_restrict", restrict_domain, NULL),
            ENTRY("_read", read_method, NULL),
            ENTRY("_size", size_method, NULL),
            ENTRY("_set", set_quickly,
                  "_set($self, value)\n--\n\n"
                  "Gives it a Tensor, which is read at each run. Anything else is copied to one."),
            ENTRY("_stand_for", stand_for, NULL),
            ENTRY("_schedule", schedule, NULL),
            ENTRY("_realize", realize_func,
                  "_realize($self, out=None, device=None)\n--\n\n"
                  "Computes it now, into a Tensor or into a new one of some shape, and returns "
                  "that.\n\n"
                  "With neither, bounds or the extents of the axes give the shape. The device is "
                  "that of\n"
                  "the output and the inputs, or else the default one."),
            ENTRY("_tensor", tensor_method,
                  "_tensor($self, shape=None, device=None)\n--\n\n"
                  "What realize() would give for the inputs' present values, as a lazy Tensor."),
            ENTRY("_measure", measure, NULL),
            ENTRY("_params", params, NULL),
            ENTRY("_lower", lower, NULL),
            ENTRY("_loop_nest", loop_nest, NULL),
            {0}},
};

METHOD(make_var) {
  PyObject *a[2];
  unpack(call, "make_var(name, extent)", a);
  Arg name = arg_string(string_of(a[0]));
  UOp *extent = is_given(a[1]) ? index_of(a[1]) : NULL;
  if (extent && extent->op == OP_CONST && uop_min(extent) < 0)
    fail(ERROR_VALUE, "the extent of '%.100s' is negative", arg_chars(name));
  return wrap_uop(var_new(name, extent));
}

METHOD(var_name) {
  PyObject *given;
  unpack(call, "var_name(var)", &given);
  UOp *var = expression_in(given);
  if (!var || !is_var(var = domain_var(var))) wrong_type("a Var", given);
  return wrap_arg(var->arg);
}

METHOD(is_func_expression) {
  PyObject *given;
  unpack(call, "is_func_expression(node)", &given);
  return PyBool_FromLong(belongs_to_func(uop_of(given)));
}

PyMethodDef func_functions[] = {ENTRY("make_var", make_var, NULL),
                                ENTRY("var_name", var_name, NULL),
                                ENTRY("is_func_expression", is_func_expression, NULL),
                                {0}};
