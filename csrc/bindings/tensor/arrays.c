// NumPy arrays in and out.
#define OWNS_NUMPY_API
#include "bindings/numpy/api.h"
#include "bindings/tensor/object.h"

static const int numpy_types[DT_SCALAR_COUNT] = {
    [DT_VOID] = NPY_NOTYPE,     [DT_BOOL] = NPY_BOOL,       [DT_INT8] = NPY_INT8,
    [DT_UINT8] = NPY_UINT8,     [DT_INT16] = NPY_INT16,     [DT_UINT16] = NPY_UINT16,
    [DT_INT32] = NPY_INT32,     [DT_UINT32] = NPY_UINT32,   [DT_INT64] = NPY_INT64,
    [DT_UINT64] = NPY_UINT64,   [DT_FLOAT16] = NPY_FLOAT16, [DT_BFLOAT16] = NPY_UINT16,
    [DT_FLOAT32] = NPY_FLOAT32, [DT_FLOAT64] = NPY_FLOAT64, [DT_FP8E4M3] = NPY_UINT8,
    [DT_FP8E5M2] = NPY_UINT8,
};

// NumPy lacks these, and holds their bits.
static const char *const ml_types[DT_SCALAR_COUNT] = {
    [DT_FP8E4M3] = "ml_dtypes.float8_e4m3fn",
    [DT_FP8E5M2] = "ml_dtypes.float8_e5m2",
    [DT_BFLOAT16] = "ml_dtypes.bfloat16",
};

bool init_arrays(void) { return PyArray_ImportNumPyAPI() == 0; }

bool is_array(PyObject *value) { return PyArray_Check(value); }

// DT_VOID if it is none of them.
static DType dtype_of_ml_type(const PyTypeObject *type) {
  for (DType t = 0; t < DT_SCALAR_COUNT; t++)
    if (ml_types[t] && !strcmp(type->tp_name, ml_types[t])) return t;
  return DT_VOID;
}

bool read_numpy_number(PyObject *value, Arg *number) {
  if (PyArray_IsScalar(value, Bool))
    *number = arg_bool(truth_of(value, false));
  else if (PyArray_IsScalar(value, Integer))
    return read_number(own(PyNumber_Index(value)), number);
  else if (PyArray_IsScalar(value, Floating) || dtype_of_ml_type(Py_TYPE(value)))
    return read_number(own(PyNumber_Float(value)), number);
  else
    return false;
  return true;
}

DType dtype_of_numpy_type(int type) {
  if (type == NPY_LONGLONG || type == NPY_ULONGLONG)
    return type == NPY_LONGLONG ? DT_INT64 : DT_UINT64;
  for (DType t = DT_SCALAR_COUNT; t-- > 0;)
    if (numpy_types[t] == type && !ml_types[t]) return t;
  return DT_VOID;
}

int numpy_type_of(DType dtype) { return numpy_types[dtype]; }

static DType dtype_of_array(PyArrayObject *array, DType meant) {
  if (ml_types[meant] && PyArray_TYPE(array) == numpy_types[meant]) return meant;
  if (PyArray_ISUSERDEF(array) && (meant = dtype_of_ml_type(PyArray_DESCR(array)->typeobj)))
    return meant;
  if ((meant = dtype_of_numpy_type(PyArray_TYPE(array)))) return meant;
  fail(ERROR_TYPE, "a tensor cannot hold NumPy's %s",
       string_of(own(PyObject_Str((PyObject *)PyArray_DESCR(array)))));
}

// Over memory that the array does not own, or over new memory if that is NULL. Without strides it
// is in row-major order.
static PyArrayObject *strided_array_like(UOp *tensor, void *memory, const npy_intp *strides) {
  View view = tensor_view(tensor);
  npy_intp shape[MAX_RANK];
  for (int axis = 0; axis < view.rank; axis++) shape[axis] = bound_size(tensor, view.shape[axis]);
  return (PyArrayObject *)own(PyArray_New(&PyArray_Type, view.rank, shape,
                                          numpy_types[tensor->dtype], strides, memory, 0,
                                          memory ? NPY_ARRAY_CARRAY : 0, NULL));
}

static PyArrayObject *array_like(UOp *tensor, void *memory) {
  return strided_array_like(tensor, memory, NULL);
}

PyObject *array_over_operand(const RoutineOperand *operand) {
  npy_intp shape[MAX_RANK];
  for (int axis = 0; axis < operand->rank; axis++) shape[axis] = operand->shape[axis];
  return own(PyArray_SimpleNewFromData(operand->rank, shape,
                                       numpy_types[dtype_scalar(operand->dtype)], operand->memory));
}

// The buffer is wrapped only to give the array an owner.
static PyObject *owned_by(Buffer *buffer, PyArrayObject *array) {
  check_python(PyArray_SetBaseObject(array, wrap(&BufferType, buffer)) == 0);
  return Py_NewRef(array);
}

static Arg shape_of_array(PyArrayObject *array) {
  Size shape[MAX_RANK];
  check_rank((size_t)PyArray_NDIM(array));
  for (int axis = 0; axis < PyArray_NDIM(array); axis++)
    shape[axis] = arg_int(PyArray_DIM(array, axis));
  return arg_tuple(shape, (size_t)PyArray_NDIM(array));
}

// NumPy can put any layout and byte order straight into the host's memory, but on one thread.
static void fill_from_array(UOp *node, void *elements, void *array) {
  if (PyArray_IS_C_CONTIGUOUS(array) && PyArray_ISNOTSWAPPED(array))
    host_allocator.copy_in(elements, PyArray_DATA(array), (size_t)PyArray_NBYTES(array));
  else
    check_python(PyArray_CopyInto(array_like(node, elements), array) == 0);
}

static UOp *copy_of_array(PyArrayObject *array, const Device *device, DType dtype) {
  if (PyArray_ISUSERDEF(array)) {
    const char *order = PyArray_ISNOTSWAPPED(array) ? "=" : PY_LITTLE_ENDIAN ? ">" : "<";
    array = (PyArrayObject *)own(PyObject_CallMethod(
        (PyObject *)array, "view", "s", format_string("%su%d", order, dtype_bytes(dtype))));
  }
  return tensor_filled_by(device, dtype, shape_of_array(array), fill_from_array, array);
}

UOp *tensor_from_array(PyObject *object, const Device *device, DType meant) {
  PyArrayObject *array = (PyArrayObject *)object;
  return copy_of_array(array, device, dtype_of_array(array, meant));
}

typedef struct {
  Resource resource;
  PyObject *array;
  PyObject *file; // the name that tensors over it give as their device, or NULL
} Lender;

static void destroy_lender(Resource *lender) {
  Py_XDECREF(((Lender *)lender)->array);
  Py_XDECREF(((Lender *)lender)->file);
}

Tensor *tensor_over_array(PyObject *object, const Device *device, DType meant, bool is_constant) {
  PyArrayObject *array = (PyArrayObject *)object;
  DType dtype = dtype_of_array(array, meant);
  if (device->backend->allocator != &host_allocator || !PyArray_SIZE(array) ||
      !PyArray_ISALIGNED(array) || !PyArray_ISNOTSWAPPED(array))
    return make_tensor(copy_of_array(array, device, dtype));
  Arg shape = shape_of_array(array);
  int64_t strides[MAX_RANK];
  for (int axis = 0; axis < PyArray_NDIM(array); axis++)
    strides[axis] = PyArray_STRIDE(array, axis) / PyArray_ITEMSIZE(array);
  Lender *lender = resource_new(sizeof *lender, destroy_lender);
  lender->array = Py_NewRef(object);
  return borrow_tensor(device, dtype, shape, strides, PyArray_BYTES(array), &lender->resource,
                       is_constant);
}

Tensor *tensor_over_file(PyObject *array, PyObject *file, DType meant) {
  Tensor *tensor = tensor_over_array(array, device_of(file), meant, false);
  Lender *lender = (Lender *)lender_of(tensor);
  if (!lender) fail(ERROR_VALUE, "a file's elements must be aligned, and there must be some");
  lender->file = Py_NewRef(file);
  tensor->is_file = true;
  return tensor;
}

PyObject *file_of(Tensor *tensor) {
  const Lender *lender = root_of(tensor)->is_file ? (Lender *)lender_of(tensor) : NULL;
  return lender ? lender->file : NULL;
}

static PyObject *copy_of_tensor(UOp *node) {
  if (!tensor_size(node)) return Py_NewRef(array_like(node, NULL));
  Buffer *copy = host_copy_of(node);
  return owned_by(copy, array_like(node, copy->memory));
}

// Whether the interpreter says that it will drop the object after this call, as it can from 3.14.
static bool is_temporary(__attribute__((unused)) PyObject *object) {
#if PY_VERSION_HEX >= 0x030E0000
  return PyUnstable_Object_IsUniqueReferencedTemporary(object);
#else
  return false;
#endif
}

PyObject *tensor_to_array(PyObject *object) {
  Tensor *tensor = tensor_of(object);
  refuse_in_recording("read the value of a tensor");
  if (!ml_types[peek_node(tensor)->dtype] && tensor_size(tensor->node) && tensor->owners == 1 &&
      !tensor->first_view && is_temporary(object)) {
    Buffer *contents = take_contents(tensor);
    return owned_by(contents, array_like(outline_of(tensor), contents->memory));
  }
  realize_tensors(&tensor, 1);
  UOp *node = node_of(tensor);
  return copy_of_tensor(
      tensor_convert(node, OP_CAST, ml_types[node->dtype] ? DT_FLOAT32 : node->dtype));
}

// The array's owner is the buffer's object, so no plan overwrites the memory while it lasts.
PyObject *array_over_tensor(Tensor *tensor, bool may_copy) {
  Box *layout = NULL;
  Buffer *buffer = NULL;
  if (device_is_gpu(tensor_device(outline_of(tensor)))) {
    refuse_in_recording("read the value of a tensor");
    realize_tensors(&tensor, 1);
  } else {
    buffer = share_tensor(tensor, may_copy, &layout);
  }
  UOp *node = node_of(tensor);
  if (!buffer) return may_copy || !tensor_size(node) ? copy_of_tensor(node) : Py_NewRef(Py_None);
  View view = tracker_view(layout);
  npy_intp strides[MAX_RANK], width = dtype_bytes(node->dtype);
  for (int axis = 0; axis < view.rank; axis++)
    strides[axis] = bound_size(node, view.strides[axis]) * width;
  char *start = (char *)buffer->memory + bound_size(node, view.offset) * width;
  PyArrayObject *array = strided_array_like(node, start, strides);
  const Lender *lender = (Lender *)buffer->lender;
  if (lender && lender->resource.destroy == destroy_lender &&
      !PyArray_ISWRITEABLE((PyArrayObject *)lender->array))
    PyArray_CLEARFLAGS(array, NPY_ARRAY_WRITEABLE);
  return owned_by(buffer, array);
}

static PyObject *read_only_array(const Call *call) {
  PyObject *array = array_over_tensor(tensor_of(call->self), true);
  PyArray_CLEARFLAGS((PyArrayObject *)array, NPY_ARRAY_WRITEABLE);
  return array;
}

static int get_buffer(PyObject *self, Py_buffer *view, int flags) {
  Tensor *tensor = tensor_in(self);
  view->obj = NULL;
  if (tensor && ml_types[root_of(tensor)->node->dtype]) {
    PyErr_Format(PyExc_BufferError, "a buffer has no format for %s: cast or bitcast it",
                 scalar_infos[root_of(tensor)->node->dtype].name);
    return -1;
  }
  PyObject *array = GUARD(read_only_array, self, NULL, 0, NULL);
  int status = array ? PyObject_GetBuffer(array, view, flags) : -1;
  Py_XDECREF(array);
  return status;
}

PyBufferProcs tensor_buffer_procs = {.bf_getbuffer = get_buffer};
