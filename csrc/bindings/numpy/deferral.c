// The class of one call of a function, and the signature by which calls are told apart.
#include "bindings/numpy/deferral.h"
// Only after Python.h, which it needs in 3.10.
#include <structmember.h>

static Deferral *own_deferral(const Call *call) { return (Deferral *)call->self; }

CONSTRUCTOR(deferral_new) {
  PyObject *a[4];
  unpack(call, "Deferral(door, parts, device, tape)", a);
  PyTypeObject *type = (PyTypeObject *)call->self;
  Deferral *deferral = (Deferral *)own(type->tp_alloc(type, 0));
  deferral->pending = (Link){&deferral->pending, &deferral->pending};
  deferral->loans = (Link){&deferral->loans, &deferral->loans};
  PyObject **fields[] = {&deferral->operations, &deferral->programs, &deferral->array_class,
                         &deferral->error_state, &deferral->copy};
  if (!PyTuple_Check(a[1]) || PyTuple_GET_SIZE(a[1]) != COUNT_OF(fields))
    wrong_type("a tuple of the door's parts", a[1]);
  for (size_t i = 0; i < COUNT_OF(fields); i++) *fields[i] = Py_NewRef(PyTuple_GET_ITEM(a[1], i));
  deferral->door = Py_NewRef(a[0]);
  deferral->device = device_of(a[2]);
  deferral->tape = is_given(a[3]) ? Py_NewRef(a[3]) : NULL;
  deferral->used = checked(PyDict_New());
  return Py_NewRef(deferral);
}

static void deferral_dealloc(PyObject *self) {
  Deferral *deferral = (Deferral *)self;
  PyObject *fields[] = {deferral->door,        deferral->operations,  deferral->programs,
                        deferral->array_class, deferral->error_state, deferral->copy,
                        deferral->tape,        deferral->seen_errors, deferral->used};
  for (size_t i = 0; i < COUNT_OF(fields); i++) Py_XDECREF(fields[i]);
  Py_TYPE(self)->tp_free(self);
}

static PyArrayObject *array_given(PyObject *given) {
  if (is_deferred(given))
    return stored_array(((DeferredArray *)given)->deferral, ((DeferredArray *)given)->value);
  if (!PyArray_Check(given)) wrong_type("an array", given);
  return (PyArrayObject *)given;
}

METHOD(wrap_given) {
  PyObject *given;
  unpack(call, "wrap(array)", &given);
  bool is_ours = PyArray_CheckExact(given) && is_readable((PyArrayObject *)given);
  return is_ours ? wrap_value(own_deferral(call), stored_value((PyArrayObject *)given))
                 : Py_NewRef(given);
}

METHOD(defer_given) {
  PyObject *a[3];
  unpack(call, "defer(operation, operands, is_array)", a);
  PyObject *operands = items_of(a[1]), *const *items = PySequence_Fast_ITEMS(operands);
  size_t count = (size_t)PyTuple_GET_SIZE(operands);
  Deferral *deferral = own_deferral(call);
  Value *value = defer_operation(deferral, a[0], items, count, false);
  if (!value) Py_RETURN_NONE;
  return (truth_of(a[2], false) ? wrap_value : wrap_result)(deferral, value);
}

METHOD(are_small) {
  return PyBool_FromLong(are_too_small(own_deferral(call), call->args, (size_t)call->count));
}

METHOD(wrap_as) {
  PyObject *a[2];
  unpack(call, "wrap_as(cls, array)", a);
  if (!PyType_Check(a[0]) || !PyType_IsSubtype((PyTypeObject *)a[0], &DeferredArrayType))
    wrong_type("a class of deferred arrays", a[0]);
  return new_deferred((PyTypeObject *)a[0], own_deferral(call), stored_value(array_given(a[1])));
}

METHOD(store_given) {
  LIST(Value *) values = {0};
  for (Py_ssize_t i = 0; i < call->count; i++) {
    if (!is_deferred(call->args[i])) wrong_type("a deferred array", call->args[i]);
    const DeferredArray *array = (DeferredArray *)call->args[i];
    if (array->deferral == own_deferral(call)) LIST_PUSH(values, array->value);
  }
  store_values(own_deferral(call), values.items, values.count);
  Py_RETURN_NONE;
}

METHOD(writable_given) {
  PyObject *given;
  unpack(call, "writable(array)", &given);
  PyArrayObject *array = array_given(given);
  store_readers(own_deferral(call), array, NULL);
  return Py_NewRef(array);
}

METHOD(lend_given) {
  PyObject *given;
  unpack(call, "lend(array)", &given);
  return lent_array(own_deferral(call), array_given(given));
}

METHOD(finish) {
  Deferral *deferral = own_deferral(call);
  deferral->is_finished = true;
  Py_CLEAR(deferral->tape);
  while (deferral->pending_count) stored_array(deferral, pending_value(deferral->pending.next));
  Py_RETURN_NONE;
}

#define MEMBER(name, type, field)                                                                  \
  { name, type, offsetof(Deferral, field), READONLY, NULL }

PyTypeObject DeferralType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "uopc._core.Deferral",
    .tp_basicsize = sizeof(Deferral),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = deferral_new,
    .tp_dealloc = deferral_dealloc,
    .tp_members =
        (PyMemberDef[]){MEMBER("tape", T_OBJECT, tape),
                        MEMBER("used", T_OBJECT, used),
                        MEMBER("is_finished", T_BOOL, is_finished),
                        MEMBER("live_count", T_PYSSIZET, live_count),
                        MEMBER("runs", T_PYSSIZET, runs),
                        MEMBER("new_programs", T_PYSSIZET, new_programs),
                        {"small_ops", T_PYSSIZET, offsetof(Deferral, small_ops), 0, NULL},
                        MEMBER("numpy_seconds", T_DOUBLE, numpy_seconds),
                        {"compile_seconds", T_DOUBLE, offsetof(Deferral, compile_seconds), 0, NULL},
                        {0}},
    .tp_methods = (PyMethodDef[]){ENTRY("wrap", wrap_given, NULL),
                                  ENTRY("defer", defer_given, NULL),
                                  ENTRY("are_too_small", are_small, NULL),
                                  ENTRY("wrap_as", wrap_as, NULL),
                                  ENTRY("store", store_given, NULL),
                                  ENTRY("writable", writable_given, NULL),
                                  ENTRY("lend", lend_given, NULL),
                                  ENTRY("finish", finish, NULL),
                                  {0}},
};

enum { EXACT_SIZES = 4096, DEEPEST_ARGUMENT = 2, MOST_ITEMS = 8 };

static uint64_t magnitude_of(uint64_t number) { return number ? 64 - __builtin_clzll(number) : 0; }

static uint64_t sketch_of(PyObject *given, int depth) {
  if (PyArray_Check(given)) {
    uint64_t size = (uint64_t)count_of((PyArrayObject *)given);
    return hash_mix(size < EXACT_SIZES ? magnitude_of(size) : size,
                    (uint64_t)PyArray_TYPE((PyArrayObject *)given));
  }
  if (PyLong_Check(given))
    return magnitude_of((uint64_t)PyLong_AsLongAndOverflow(given, &(int){0}));
  if (PyUnicode_CheckExact(given)) return (uint64_t)PyObject_Hash(given);
  uint64_t signature = (uintptr_t)Py_TYPE(given);
  if (depth > DEEPEST_ARGUMENT) return signature;
  if (PyTuple_Check(given) || PyList_Check(given))
    for (Py_ssize_t i = 0; i < Py_SIZE(given) && (i < MOST_ITEMS || !depth); i++)
      signature = hash_mix(signature, sketch_of(PySequence_Fast_ITEMS(given)[i], depth + 1));
  PyObject *item;
  for (Py_ssize_t at = 0;
       PyDict_Check(given) && (at < MOST_ITEMS || !depth) && PyDict_Next(given, &at, NULL, &item);)
    signature = hash_mix(signature, sketch_of(item, depth + 1));
  return signature;
}

// It says which calls are likely to take equally long, and is quick since every call needs it.
static PyObject *call_signature(PyObject *module, PyObject *const *args, Py_ssize_t count,
                                PyObject *keywords) {
  (void)module, (void)keywords;
  uint64_t signature = 0;
  for (Py_ssize_t i = 0; i < count; i++) signature = hash_mix(signature, sketch_of(args[i], 0));
  return PyLong_FromLong((long)(signature >> 34));
}

PyMethodDef deferral_functions[] = {ENTRY("call_signature", call_signature, NULL), {0}};
