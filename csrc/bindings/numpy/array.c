// The base class of what a function gets for an array. What is not here goes to the door.
#include "bindings/numpy/deferral.h"

enum {
#define OTHER(ufunc, name) UFUNC_##ufunc,
#define BINARY(slot, ufunc, name) OTHER(ufunc, name)
#define MONADIC(slot, ufunc, name) OTHER(ufunc, name)
#include "bindings/numpy/operators.def"
};

static struct {
  const char *ufunc_name, *name;
  PyObject *ufunc;
} operators[] = {
#define OTHER(ufunc, name) {#ufunc, #name, NULL},
#define BINARY(slot, ufunc, name) OTHER(ufunc, name)
#define MONADIC(slot, ufunc, name) OTHER(ufunc, name)
#include "bindings/numpy/operators.def"
};

static PyObject *numpy_ufunc(Py_ssize_t which) {
  if (!operators[which].ufunc)
    operators[which].ufunc = checked(
        PyObject_GetAttrString(own(PyImport_ImportModule("numpy")), operators[which].ufunc_name));
  return operators[which].ufunc;
}

static Deferral *deferral_of(PyObject *self) { return ((DeferredArray *)self)->deferral; }
static Value *value_of(PyObject *self) { return ((DeferredArray *)self)->value; }
static PyArrayObject *array_of(PyObject *self) {
  return stored_array(deferral_of(self), value_of(self));
}

// NumPy gives a scalar for a result with no axes. A tape needs to see what becomes of it.
PyObject *wrap_result(Deferral *deferral, Value *value) {
  if (PyArray_NDIM(value->array)) return wrap_value(deferral, value);
  if (deferral->tape)
    return PyObject_CallMethod(deferral->door, "as_scalar", "N", wrap_value(deferral, value));
  PyArrayObject *array = stored_array(deferral, value);
  return PyArray_ToScalar(PyArray_DATA(array), array);
}

static PyObject *wrap_array(Deferral *deferral, PyObject *found) {
  bool is_ours =
      PyArray_CheckExact(found) && dtype_of_numpy_type(PyArray_TYPE((PyArrayObject *)found));
  return is_ours ? wrap_value(deferral, stored_value((PyArrayObject *)found)) : Py_NewRef(found);
}

// In a loop of small steps, NumPy is quicker on true arrays.
static bool is_better_bare(const Deferral *deferral, PyObject *found) {
  int64_t least = least_worthwhile(deferral);
  return least > LEAST_OF_ALL && PyArray_CheckExact(found) &&
         count_of((PyArrayObject *)found) < least;
}

// Ufuncs

// The operands are stored, and NumPy's own.
static PyObject *call_numpy(Deferral *deferral, PyObject *ufunc, PyObject *const *given,
                            size_t count, PyArrayObject *out) {
  PyObject **operands = LOCAL_ARRAY(PyObject *, count + 1);
  for (size_t i = 0; i < count; i++)
    operands[i] = is_deferred(given[i]) ? (PyObject *)array_of(given[i]) : given[i];
  operands[count] = (PyObject *)out;
  if (out) store_readers(deferral, out, NULL);
  deferral->small_ops++;
  return own(call_back_with_vector(ufunc, operands, count + (out != NULL), NULL));
}

// NULL if the door is to do it.
static PyObject *apply(Deferral *deferral, PyObject *ufunc, PyObject *const *given, size_t count) {
  PyObject *operation = ufunc_operation(deferral, ufunc, given, count);
  bool is_product =
      ufunc == numpy_ufunc(UFUNC_matmul) && count == 2 && array_in(given[0]) && array_in(given[1]);
  if ((operation || is_product) && are_too_small(deferral, given, count)) {
    PyObject *found = call_numpy(deferral, ufunc, given, count, NULL);
    return is_better_bare(deferral, found) ? Py_NewRef(found)
                                           : checked(wrap_array(deferral, found));
  }
  if (!operation) return NULL;
  Value *value = defer_operation(deferral, operation, given, count, false);
  return value ? checked(wrap_result(deferral, value)) : NULL;
}

static bool apply_into(Deferral *deferral, PyObject *ufunc, PyObject *const *given, size_t count,
                       PyObject *out) {
  Value *target = value_of_array(deferral, out);
  PyObject *operation = target ? ufunc_operation(deferral, ufunc, given, count) : NULL;
  if (!operation || (!target->operation && !PyArray_ISWRITEABLE(target->array)) ||
      !PyArray_CanCastTypeTo((PyArray_Descr *)field_of(operation, OPERATION_DTYPE),
                             PyArray_DESCR(target->array), NPY_SAME_KIND_CASTING))
    return false;
  if (!target->operation && are_too_small(deferral, given, count)) {
    call_numpy(deferral, ufunc, given, count, target->array);
    return true;
  }
  Value *value = defer_operation(deferral, operation, given, count, !target->operation);
  if (!value || PyArray_NDIM(value->array) > PyArray_NDIM(target->array)) return false;
  // Nothing else can see the memory of a pending value, so it needs none for this.
  if (target->operation && value->operation && !target->has_views && !is_view(target) &&
      has_same_places(target->array, value->array)) {
    set_deferred_value((DeferredArray *)out, value);
    return true;
  }
  write_into(deferral, stored_array(deferral, target), value);
  return true;
}

static PyObject *ask_door(Deferral *deferral, const char *operator_name, PyObject *const *operands,
                          size_t count) {
  PyObject *arguments[] = {own(PyUnicode_FromString(operator_name)), operands[0],
                           operands[count - 1]};
  PyObject *function = own(PyObject_GetAttrString(deferral->door, "by_operator"));
  return call_back_with_vector(function, arguments, count + 1, NULL);
}

// NumPy's operator gives another dtype than its ufunc for that of bools.
static bool is_square(const Call *call) {
  return call->count == UFUNC_power && PyLong_CheckExact(call->args[1]) &&
         PyLong_AsLongAndOverflow(call->args[1], &(int){0}) == 2;
}

static PyObject *operate(const Call *call, size_t count) {
  Deferral *deferral = deferral_of(call->args[!is_deferred(call->args[0])]);
  PyObject *result = is_square(call) ? apply(deferral, numpy_ufunc(UFUNC_square), call->args, 1)
                                     : apply(deferral, numpy_ufunc(call->count), call->args, count);
  return result ? result : ask_door(deferral, operators[call->count].name, call->args, count);
}

static PyObject *unary(const Call *call) { return operate(call, 1); }
static PyObject *binary(const Call *call) { return operate(call, 2); }

static PyObject *in_place(const Call *call) {
  Deferral *deferral = deferral_of(call->args[0]);
  if (apply_into(deferral, numpy_ufunc(call->count), call->args, 2, call->args[0]))
    return Py_NewRef(call->args[0]);
  return ask_door(deferral, format_string("i%s", operators[call->count].name), call->args, 2);
}

#define BINARY(slot, ufunc, name)                                                                  \
  OPERATOR(array_##slot, binary, UFUNC_##ufunc)                                                    \
  OPERATOR(array_inplace_##slot, in_place, UFUNC_##ufunc)
#define MONADIC(slot, ufunc, name)                                                                 \
  static PyObject *array_##slot(PyObject *self) {                                                  \
    return GUARD(unary, NULL, &self, UFUNC_##ufunc, NULL);                                         \
  }
#define OTHER(ufunc, name)
#include "bindings/numpy/operators.def"

static PyObject *array_power(PyObject *base, PyObject *exponent, PyObject *modulus) {
  if (modulus != Py_None) Py_RETURN_NOTIMPLEMENTED;
  return GUARD(binary, NULL, (PyObject *[]){base, exponent}, UFUNC_power, NULL);
}

static PyObject *array_inplace_power(PyObject *base, PyObject *exponent, PyObject *modulus) {
  (void)modulus;
  return GUARD(in_place, NULL, (PyObject *[]){base, exponent}, UFUNC_power, NULL);
}

static PyObject *compare(PyObject *self, PyObject *other, int op) {
  return GUARD(binary, NULL, (PyObject *[]){self, other}, UFUNC_less + op, NULL);
}

static bool is_text(PyObject *object, const char *text) {
  return PyUnicode_Check(object) && !PyUnicode_CompareWithASCIIString(object, text);
}

METHOD(array_ufunc) {
  Deferral *deferral = deferral_of(call->self);
  size_t count = (size_t)call->count - 2;
  if (call->count > 2 && is_text(call->args[1], "__call__")) {
    PyObject *result =
        call->keywords ? NULL : apply(deferral, call->args[0], call->args + 2, count);
    if (result) return result;
    bool has_out = call->keywords && PyTuple_GET_SIZE(call->keywords) == 1 &&
                   is_text(PyTuple_GET_ITEM(call->keywords, 0), "out");
    PyObject *out = has_out ? call->args[call->count] : Py_None;
    if (PyTuple_Check(out) && PyTuple_GET_SIZE(out) == 1 &&
        apply_into(deferral, call->args[0], call->args + 2, count, PyTuple_GET_ITEM(out, 0)))
      return Py_NewRef(PyTuple_GET_ITEM(out, 0));
  }
  PyObject *function = own(PyObject_GetAttrString(deferral->door, "by_ufunc"));
  return call_back_with_vector(function, call->args, (size_t)call->count, call->keywords);
}

// Indexing

static bool is_basic_part(PyObject *part) {
  return PyLong_CheckExact(part) || PySlice_Check(part) || part == Py_None || part == Py_Ellipsis ||
         PyArray_IsScalar(part, Integer);
}

static bool is_basic(PyObject *key) {
  if (!PyTuple_CheckExact(key)) return is_basic_part(key);
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(key); i++)
    if (!is_basic_part(PyTuple_GET_ITEM(key, i))) return false;
  return true;
}

static PyObject *get_item(const Call *call) {
  PyObject *self = call->args[0], *key = call->args[1];
  Deferral *deferral = deferral_of(self);
  if (is_basic(key) && !is_expanding(value_of(self))) {
    PyObject *found = own(PyObject_GetItem((PyObject *)array_of(self), key));
    if (is_better_bare(deferral, found)) return lent_array(deferral, (PyArrayObject *)found);
    if (!deferral->tape || PyArray_Check(found)) return wrap_array(deferral, found);
  }
  if (is_better_bare(deferral, key)) return PyObject_GetItem((PyObject *)array_of(self), key);
  return PyObject_CallMethod(deferral->door, "get_item", "OO", self, key);
}
OPERATOR(array_subscript, get_item, 0)

static PyObject *set_item(const Call *call) {
  PyObject *self = call->args[0], *key = call->args[1], *given = call->args[2];
  Deferral *deferral = deferral_of(self);
  bool is_number = PyFloat_Check(given) || PyLong_Check(given) || PyArray_IsScalar(given, Generic);
  bool is_bare = is_number || PyArray_CheckExact(given);
  if ((is_basic(key) || is_better_bare(deferral, key)) && is_bare && !deferral->tape) {
    PyArrayObject *array = array_of(self);
    store_readers(deferral, array, NULL);
    check_python(PyObject_SetItem((PyObject *)array, key, given) == 0);
    Py_RETURN_NONE;
  }
  if (is_basic(key) && is_deferred(given)) {
    PyObject *part = own(PyObject_GetItem((PyObject *)array_of(self), key));
    Value *value = PyArray_Check(part) ? value_of_array(deferral, given) : NULL;
    if (value) {
      write_into(deferral, (PyArrayObject *)part, value);
      Py_RETURN_NONE;
    }
  }
  return PyObject_CallMethod(deferral->door, "set_item", "OOO", self, key, given);
}

static int array_assign(PyObject *self, PyObject *key, PyObject *given) {
  if (!given) return PyErr_SetString(PyExc_ValueError, "cannot delete array elements"), -1;
  PyObject *done = GUARD(set_item, NULL, (PyObject *[]){self, key, given}, 0, NULL);
  Py_XDECREF(done);
  return done ? 0 : -1;
}

// Attributes

static Py_ssize_t array_length(PyObject *self) {
  return PyObject_Length((PyObject *)value_of(self)->array);
}

// Those that say nothing of the elements.
static PyObject *get_described(PyObject *self, void *name) {
  return PyObject_GetAttrString((PyObject *)value_of(self)->array, name);
}

GETTER(get_array) { return Py_NewRef(array_of(call->self)); }
GETTER(get_deferral) { return Py_NewRef(deferral_of(call->self)); }
GETTER(get_is_expanding) { return PyBool_FromLong(is_expanding(value_of(call->self))); }

static int get_buffer(PyObject *self, Py_buffer *view, int flags) {
  view->obj = NULL;
  PyObject *lent = PyObject_CallMethod(self, "__array__", NULL); // which tells a tape
  int status = lent ? PyObject_GetBuffer(lent, view, flags) : -1;
  // NumPy asks so for an array over a buffer, and goes on using the memory after releasing it.
  if (!status && flags & PyBUF_WRITABLE && !(flags & PyBUF_FORMAT))
    Py_XSETREF(((DeferredArray *)self)->lasting_loan, Py_NewRef(lent));
  Py_XDECREF(lent);
  return status;
}

static void array_dealloc(PyObject *self) {
  DeferredArray *array = (DeferredArray *)self;
  if (array->weak_references) PyObject_ClearWeakRefs(self);
  set_deferred_value(array, NULL);
  Py_XDECREF(array->lasting_loan);
  array->deferral->live_count--;
  Py_DECREF(array->deferral);
  Py_TYPE(self)->tp_free(self);
}

#define DESCRIBED(name, attribute)                                                                 \
  { name, get_described, NULL, NULL, (void *)(attribute) }

PyTypeObject DeferredArrayType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "uopc._core.DeferredArray",
    .tp_basicsize = sizeof(DeferredArray),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_weaklistoffset = offsetof(DeferredArray, weak_references),
    .tp_dealloc = array_dealloc,
    .tp_richcompare = compare,
    .tp_as_number =
        &(PyNumberMethods){
#define BINARY(slot, ufunc, name)                                                                  \
  .nb_##slot = array_##slot, .nb_inplace_##slot = array_inplace_##slot,
#define MONADIC(slot, ufunc, name) .nb_##slot = array_##slot,
#define OTHER(ufunc, name)
#include "bindings/numpy/operators.def"
            .nb_power = array_power, .nb_inplace_power = array_inplace_power},
    .tp_as_mapping = &(PyMappingMethods){array_length, array_subscript, array_assign},
    .tp_as_buffer = &(PyBufferProcs){.bf_getbuffer = get_buffer},
    .tp_getset = (PyGetSetDef[]){DESCRIBED("shape", "shape"),
                                 DESCRIBED("ndim", "ndim"),
                                 DESCRIBED("size", "size"),
                                 DESCRIBED("dtype", "dtype"),
                                 DESCRIBED("_strides", "strides"),
                                 PROPERTY("_array", get_array, NULL),
                                 PROPERTY("_deferral", get_deferral, NULL),
                                 PROPERTY("_is_expanding", get_is_expanding, NULL),
                                 {0}},
    .tp_methods = (PyMethodDef[]){ENTRY("__array_ufunc__", array_ufunc, NULL), {0}},
};
