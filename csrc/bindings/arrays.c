// NumPy arrays in and out.
#include "bindings/core.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

static const int numpy_types[DT_SCALAR_COUNT] = {
    [DT_VOID] = NPY_NOTYPE,     [DT_BOOL] = NPY_BOOL,       [DT_INT8] = NPY_INT8,
    [DT_UINT8] = NPY_UINT8,     [DT_INT16] = NPY_INT16,     [DT_UINT16] = NPY_UINT16,
    [DT_INT32] = NPY_INT32,     [DT_UINT32] = NPY_UINT32,   [DT_INT64] = NPY_INT64,
    [DT_UINT64] = NPY_UINT64,   [DT_FLOAT16] = NPY_FLOAT16, [DT_BFLOAT16] = NPY_NOTYPE,
    [DT_FLOAT32] = NPY_FLOAT32, [DT_FLOAT64] = NPY_FLOAT64,
};

bool init_arrays(void) { return PyArray_ImportNumPyAPI() == 0; }

bool is_array(PyObject *value) { return PyArray_Check(value); }

bool read_numpy_number(PyObject *value, Arg *number) {
  if (PyArray_IsScalar(value, Bool))
    *number = arg_bool(truth_of(value, false));
  else if (PyArray_IsScalar(value, Integer))
    return read_number(own(PyNumber_Index(value)), number);
  else if (PyArray_IsScalar(value, Floating))
    return read_number(own(PyNumber_Float(value)), number);
  else
    return false;
  return true;
}

static DType dtype_of_array(PyArrayObject *array) {
  for (DType t = 0; t < DT_SCALAR_COUNT; t++)
    if (numpy_types[t] != NPY_NOTYPE && PyArray_EquivTypenums(PyArray_TYPE(array), numpy_types[t]))
      return t;
  fail(ERROR_TYPE, "a tensor cannot hold NumPy's %s",
       string_of(own(PyObject_Str((PyObject *)PyArray_DESCR(array)))));
}

UOp *allocated_tensor(const Device *device, DType dtype, Arg shape) {
  int64_t size = tracker_size(tracker_contiguous(shape.box->items, (int)shape.box->count)).integer;
  UOp *node = buffer_node(device->name, size, dtype);
  buffer_allocate(buffer_of(node));
  return tensor_move(node, OP_RESHAPE, shape);
}

// Over memory that the array does not own, or over new memory if that is NULL.
static PyArrayObject *array_like(UOp *tensor, void *memory) {
  View view = tensor_view(tensor);
  npy_intp shape[MAX_RANK];
  for (int axis = 0; axis < view.rank; axis++) shape[axis] = view.shape[axis].integer;
  return (PyArrayObject *)own(PyArray_New(&PyArray_Type, view.rank, shape,
                                          numpy_types[tensor->dtype], NULL, memory, 0,
                                          memory ? NPY_ARRAY_CARRAY : 0, NULL));
}

UOp *tensor_from_array(PyObject *object, const Device *device) {
  PyArrayObject *array = (PyArrayObject *)object;
  Size shape[MAX_RANK];
  check_rank((size_t)PyArray_NDIM(array));
  for (int axis = 0; axis < PyArray_NDIM(array); axis++)
    shape[axis] = arg_int(PyArray_DIM(array, axis));
  UOp *tensor = allocated_tensor(device, dtype_of_array(array),
                                 arg_tuple(shape, (size_t)PyArray_NDIM(array)));
  if (!tensor_size(tensor)) return tensor;
  // Every device's memory is the host's, so NumPy can put any layout and byte order straight into
  // it.
  Buffer *buffer = buffer_of(tensor->tensor->base);
  check_python(PyArray_CopyInto(array_like(tensor, buffer->memory), array) == 0);
  buffer->storage.is_filled = true;
  return tensor;
}

// Only the call that asks for the array refers to the tensor, so nothing will read it again.
// If that is wrong, the tensor merely stays lazy.
static bool is_temporary(PyObject *tensor) { return Py_REFCNT(tensor) == 1; }

// Has a node of its own, so that no other graph can come to share its result.
static UOp *private_copy(UOp *node) {
  static int64_t serial;
  return uop_new(OP_CONTIGUOUS, node->dtype, &node, 1, arg_int(serial++));
}

PyObject *tensor_to_array(PyObject *tensor) {
  if (!is_temporary(tensor)) realize_tensors(&tensor, 1);
  UOp *node = tensor_of(tensor);
  node = tensor_convert(node, OP_CAST, node->dtype == DT_BFLOAT16 ? DT_FLOAT32 : node->dtype);
  if (!tensor_size(node)) return Py_NewRef(array_like(node, NULL));
  UOp *base = node->tensor->base;
  bool is_whole = !tensor_constant(base) && tracker_is_contiguous(node->tensor->tracker) &&
                  tensor_size(node) == tensor_size(base);
  Buffer *buffer;
  if (is_whole && tensor_stored(base)) {
    const Buffer *stored = buffer_of(tensor_stored(base));
    buffer = buffer_new(stored->device, stored->size, stored->dtype);
    buffer_allocate(buffer);
    buffer_copy_out(stored, buffer->memory, buffer_bytes(buffer));
  } else {
    UOp *copy = private_copy(!is_whole ? node : base->op == OP_CONTIGUOUS ? base->src[0] : base);
    RunOptions options = current_options();
    realize(&copy, 1, &options);
    buffer = buffer_of(tensor_stored(copy));
  }
  PyArrayObject *array = array_like(node, buffer->memory);
  // The buffer is wrapped only to give the array an owner.
  check_python(PyArray_SetBaseObject(array, wrap(&BufferType, buffer)) == 0);
  return Py_NewRef(array);
}
