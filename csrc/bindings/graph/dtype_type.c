#include "bindings/core.h"

typedef struct {
  PyObject_HEAD
  DType dtype;
} DTypeObject;

// Types are made once and kept, so that `is` compares them.
static PyObject *scalars[DT_SCALAR_COUNT];

PyObject *dtype_object_if_made(DType dtype) {
  return dtype < DT_SCALAR_COUNT ? scalars[dtype] : NULL;
}

PyObject *wrap_dtype(DType dtype) {
  static PyObject *all;
  if (dtype_object_if_made(dtype)) return Py_NewRef(scalars[dtype]);
  if (!all) all = checked(PyDict_New());
  PyObject *key = own(PyLong_FromUnsignedLong(dtype)), *object = PyDict_GetItem(all, key);
  if (!object) {
    object =
        own((PyObject *)PyObject_New(DTypeObject, dtype_space(dtype) ? &PtrDTypeType : &DTypeType));
    ((DTypeObject *)object)->dtype = dtype;
    check_python(PyDict_SetItem(all, key, object) == 0);
  }
  if (dtype < DT_SCALAR_COUNT) scalars[dtype] = object;
  return Py_NewRef(object);
}

DType dtype_of(PyObject *value) {
  if (!Py_IS_TYPE(value, &DTypeType) && !Py_IS_TYPE(value, &PtrDTypeType))
    wrong_type("a DType", value);
  return ((DTypeObject *)value)->dtype;
}

static DType self_of(const Call *call) { return dtype_of(call->self); }
static const ScalarInfo *info_of(const Call *call) {
  return &scalar_infos[dtype_scalar(self_of(call))];
}

GETTER(get_itemsize) {
  return PyLong_FromLong((long)info_of(call)->bytes * dtype_lanes(self_of(call)));
}
GETTER(get_bitsize) {
  long bits = dtype_scalar(self_of(call)) == DT_BOOL ? 1 : 8 * (long)info_of(call)->bytes;
  return PyLong_FromLong(bits * dtype_lanes(self_of(call)));
}

static PyObject *extreme(DType t, bool is_highest) {
  if (dtype_is_float(t)) return PyFloat_FromDouble((is_highest ? 1 : -1) * scalar_highest(t).f);
  if (!dtype_is_int(t)) return PyBool_FromLong(is_highest);
  return is_highest ? PyLong_FromUnsignedLongLong((uint64_t)dtype_max(t))
                    : PyLong_FromLongLong((int64_t)dtype_min(t));
}

GETTER(get_min) { return extreme(dtype_scalar(self_of(call)), false); }
GETTER(get_max) { return extreme(dtype_scalar(self_of(call)), true); }
GETTER(get_count) { return PyLong_FromLong(dtype_lanes(self_of(call))); }
GETTER(get_vcount) {
  return PyLong_FromLong(
      (dtype_space(self_of(call)) ? dtype_pointer_lanes : dtype_lanes)(self_of(call)));
}
GETTER(get_base) { return wrap_dtype(dtype_base(self_of(call))); }
GETTER(get_local) { return PyBool_FromLong(dtype_space(self_of(call)) == SPACE_LOCAL); }

GETTER(get_name) {
  int lanes = dtype_lanes(self_of(call));
  return lanes == 1 ? PyUnicode_FromString(info_of(call)->c_name)
                    : PyUnicode_FromFormat("%s%d", info_of(call)->alias, lanes);
}

GETTER(get_fmt) {
  if (!info_of(call)->format || dtype_lanes(self_of(call)) > 1) Py_RETURN_NONE;
  return PyUnicode_FromOrdinal(info_of(call)->format);
}

static DType vector_of(DType t, int64_t lanes) {
  if (dtype_space(t) ? dtype_pointer_lanes(t) > 1 : dtype_lanes(t) > 1)
    fail(ERROR_ASSERTION, "%s is already a vector", dtype_string(t));
  if (lanes < 1 || lanes > MAX_LANES)
    fail(ERROR_VALUE, "a vector has from 1 to %d lanes, not %lld", MAX_LANES, (long long)lanes);
  if (dtype_space(t)) return t | (DType)(lanes - 1) << DT_POINTER_LANES_SHIFT;
  return t == DT_VOID ? t : dtype_vector(t, (int)lanes);
}

METHOD(dtype_vec) {
  PyObject *lanes;
  unpack(call, "vec(sz)", &lanes);
  return wrap_dtype(vector_of(self_of(call), integer_of(lanes)));
}

METHOD(dtype_ptr) {
  PyObject *local;
  unpack(call, "ptr([local])", &local);
  if (dtype_space(self_of(call))) fail(ERROR_RUNTIME, "there are no pointers to pointers");
  return wrap_dtype(
      dtype_pointer(self_of(call), truth_of(local, false) ? SPACE_LOCAL : SPACE_GLOBAL));
}

METHOD(dtype_scalar_method) {
  DType t = self_of(call);
  return wrap_dtype(dtype_space(t) ? dtype_pointer(t, dtype_space(t)) : dtype_scalar(t));
}

METHOD(dtype_reduce) {
  DType t = self_of(call);
  PyObject *load =
      own(PyObject_GetAttrString(own(PyImport_ImportModule("uopc._pickle")), "load_dtype"));
  return Py_BuildValue("O(isiii)", load, 1, info_of(call)->name, dtype_lanes(t), dtype_space(t),
                       dtype_pointer_lanes(t));
}

UNARY(dtype_repr) { return PyUnicode_FromString(dtype_string(self_of(call))); }

static Py_hash_t dtype_hash(PyObject *self) { return ((DTypeObject *)self)->dtype; }

static PyObject *dtype_compare(PyObject *self, PyObject *other, int op) {
  if (!PyObject_TypeCheck(other, &DTypeType)) Py_RETURN_NOTIMPLEMENTED;
  DType a = ((DTypeObject *)self)->dtype, b = ((DTypeObject *)other)->dtype;
  Py_RETURN_RICHCOMPARE((uint64_t)dtype_scalar(a) << 32 | a, (uint64_t)dtype_scalar(b) << 32 | b,
                        op);
}

PyTypeObject DTypeType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "uopc.dtype.DType",
    .tp_doc = "A data type. Get one from `dtypes`; equal types are the same object.",
    .tp_basicsize = sizeof(DTypeObject),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_repr = dtype_repr,
    .tp_hash = dtype_hash,
    .tp_richcompare = dtype_compare,
    .tp_getset =
        (PyGetSetDef[]){
            PROPERTY("itemsize", get_itemsize, "Bytes in one value, counting every lane."),
            PROPERTY("bitsize", get_bitsize, "Bits in one value, of which a bool has one."),
            PROPERTY("min", get_min, "The lowest value: minus infinity for a float."),
            PROPERTY("max", get_max, "The highest value: infinity for a float."),
            PROPERTY("name", get_name, "The type's name in C."),
            PROPERTY("fmt", get_fmt, "The letter of the struct module, or None."),
            PROPERTY("count", get_count, "Lanes in one value."),
            PROPERTY("vcount", get_vcount, "Lanes in one value, or in a vector of pointers."),
            PROPERTY("base", get_base, "What a pointer points to; any other type itself."),
            {0}},
    .tp_methods = (PyMethodDef[]){ENTRY("vec", dtype_vec, "The vector type with `sz` lanes."),
                                  ENTRY("ptr", dtype_ptr,
                                        "The pointer to this type, in global or local memory."),
                                  ENTRY("scalar", dtype_scalar_method, "The type of one lane."),
                                  ENTRY("__reduce__", dtype_reduce, NULL),
                                  {0}},
};

PyTypeObject PtrDTypeType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "uopc.dtype.PtrDType",
    .tp_doc = "The type of a pointer.",
    .tp_base = &DTypeType,
    .tp_basicsize = sizeof(DTypeObject),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_getset = (PyGetSetDef[]){PROPERTY("local", get_local,
                                          "Whether it points into a work group's memory."),
                                 PROPERTY("v", get_vcount, "Lanes in a vector of pointers."),
                                 {0}},
};

METHOD(scalar_types) {
  PyObject *rows = own(PyList_New(DT_SCALAR_COUNT));
  for (DType t = 0; t < DT_SCALAR_COUNT; t++) {
    const ScalarInfo *info = &scalar_infos[t];
    PyList_SET_ITEM(rows, t,
                    checked(Py_BuildValue("Nssii", wrap_dtype(t), info->name, info->alias,
                                          info->exponent_bits, info->mantissa_bits)));
  }
  return Py_NewRef(rows);
}

METHOD(promote_types) {
  if (!call->count) fail(ERROR_TYPE, "there is no common type of no types");
  DType *types = SCRATCH(DType, call->count);
  for (Py_ssize_t i = 0; i < call->count; i++) types[i] = dtype_of(call->args[i]);
  return wrap_dtype(dtype_promote_all(types, (size_t)call->count));
}

METHOD(default_type) {
  PyObject *is_float;
  unpack(call, "default_type(is_float)", &is_float);
  return wrap_dtype(truth_of(is_float, false) ? default_float() : default_int());
}

PyMethodDef dtype_functions[] = {
    ENTRY("scalar_types", scalar_types, NULL),
    ENTRY("least_upper_dtype", promote_types,
          "The lowest type that all the given ones promote to."),
    ENTRY("default_type", default_type, NULL),
    {0},
};
