// NumPy arrays in and out.
#include "bindings/tensor/object.h"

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

static UOp *unallocated_tensor(const Device *device, DType dtype, Arg shape) {
  int64_t size = tracker_size(tracker_contiguous(shape.box->items, (int)shape.box->count)).integer;
  return tensor_move(buffer_node(device->name, size, dtype), OP_RESHAPE, shape);
}

UOp *allocated_tensor(const Device *device, DType dtype, Arg shape) {
  UOp *tensor = unallocated_tensor(device, dtype, shape);
  buffer_allocate(buffer_of(tensor->tensor->base));
  return tensor;
}

// Over memory that the array does not own, or over new memory if that is NULL.
static PyArrayObject *array_like(UOp *tensor, void *memory) {
  View view = tensor_view(tensor);
  npy_intp shape[MAX_RANK];
  for (int axis = 0; axis < view.rank; axis++) {
    Size length = size_as_bound(view.shape[axis]);
    if (!size_is_known(length))
      fail(ERROR_VALUE, "the shape %s has a variable with no value", tensor_shape_string(tensor));
    shape[axis] = length.integer;
  }
  return (PyArrayObject *)own(PyArray_New(&PyArray_Type, view.rank, shape,
                                          numpy_types[tensor->dtype], NULL, memory, 0,
                                          memory ? NPY_ARRAY_CARRAY : 0, NULL));
}

static Buffer *host_buffer_like(const Buffer *like) {
  Buffer *buffer = buffer_new(device_named(arg_string("INTERP")), like->size, like->dtype);
  buffer_allocate(buffer);
  return buffer;
}

UOp *tensor_from_array(PyObject *object, const Device *device) {
  PyArrayObject *array = (PyArrayObject *)object;
  Size shape[MAX_RANK];
  check_rank((size_t)PyArray_NDIM(array));
  for (int axis = 0; axis < PyArray_NDIM(array); axis++)
    shape[axis] = arg_int(PyArray_DIM(array, axis));
  UOp *tensor = unallocated_tensor(device, dtype_of_array(array),
                                   arg_tuple(shape, (size_t)PyArray_NDIM(array)));
  if (!tensor_size(tensor)) return tensor;
  // NumPy can put any layout and byte order straight into the host's memory.
  Buffer *buffer = buffer_of(tensor->tensor->base);
  check_python(PyArray_CopyInto(array_like(tensor, buffer_allocate_to_fill(buffer)), array) == 0);
  buffer->storage.is_filled = true;
  return tensor;
}

// Only the call that asks for the array refers to the tensor, so nothing will read it again.
// If that is wrong, the tensor merely stays lazy.
static bool is_temporary(const Tensor *tensor) { return Py_REFCNT(tensor) == 1; }

PyObject *tensor_to_array(Tensor *tensor) {
  refuse_in_recording("read the value of a tensor");
  if (!is_temporary(tensor)) realize_tensors(&tensor, 1);
  UOp *node = node_of(tensor);
  node = tensor_convert(node, OP_CAST, node->dtype == DT_BFLOAT16 ? DT_FLOAT32 : node->dtype);
  if (!tensor_size(node)) return Py_NewRef(array_like(node, NULL));
  UOp *base = node->tensor->base;
  bool is_whole = !tensor_is_implicit(node) && tensor_is_whole(node);
  UOp *stored = is_whole ? tensor_stored(base) : NULL;
  bool is_shared = stored != NULL;
  if (!stored) {
    UOp *copy = tensor_snapshot(!is_whole ? node : base->op == OP_CONTIGUOUS ? base->src[0] : base);
    RunOptions options = current_options();
    realize(&copy, 1, &options);
    stored = tensor_stored(copy);
  }
  Buffer *buffer = hold(buffer_of(stored));
  if (is_shared || !buffer_is_on_host(buffer)) {
    Buffer *original = buffer;
    transfer(buffer = host_buffer_like(original), original);
  }
  PyArrayObject *array = array_like(node, buffer->memory);
  // The buffer is wrapped only to give the array an owner.
  check_python(PyArray_SetBaseObject(array, wrap(&BufferType, buffer)) == 0);
  return Py_NewRef(array);
}
