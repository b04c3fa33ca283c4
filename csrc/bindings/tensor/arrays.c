// NumPy arrays in and out.
#include "bindings/tensor/object.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

static const int numpy_types[DT_SCALAR_COUNT] = {
    [DT_VOID] = NPY_NOTYPE,     [DT_BOOL] = NPY_BOOL,       [DT_INT8] = NPY_INT8,
    [DT_UINT8] = NPY_UINT8,     [DT_INT16] = NPY_INT16,     [DT_UINT16] = NPY_UINT16,
    [DT_INT32] = NPY_INT32,     [DT_UINT32] = NPY_UINT32,   [DT_INT64] = NPY_INT64,
    [DT_UINT64] = NPY_UINT64,   [DT_FLOAT16] = NPY_FLOAT16, [DT_BFLOAT16] = NPY_UINT16,
    [DT_FLOAT32] = NPY_FLOAT32, [DT_FLOAT64] = NPY_FLOAT64,
};

bool init_arrays(void) { return PyArray_ImportNumPyAPI() == 0; }

bool is_array(PyObject *value) { return PyArray_Check(value); }

static bool is_ml_bfloat16(const PyTypeObject *type) {
  return !strcmp(type->tp_name, "ml_dtypes.bfloat16");
}

bool read_numpy_number(PyObject *value, Arg *number) {
  if (PyArray_IsScalar(value, Bool))
    *number = arg_bool(truth_of(value, false));
  else if (PyArray_IsScalar(value, Integer))
    return read_number(own(PyNumber_Index(value)), number);
  else if (PyArray_IsScalar(value, Floating) || is_ml_bfloat16(Py_TYPE(value)))
    return read_number(own(PyNumber_Float(value)), number);
  else
    return false;
  return true;
}

static DType dtype_of_array(PyArrayObject *array) {
  if (is_ml_bfloat16(PyArray_DESCR(array)->typeobj)) return DT_BFLOAT16;
  for (DType t = 0; t < DT_SCALAR_COUNT; t++)
    if (t != DT_VOID && t != DT_BFLOAT16 &&
        PyArray_EquivTypenums(PyArray_TYPE(array), numpy_types[t]))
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

static int64_t bound_size(UOp *tensor, Size size) {
  size = size_as_bound(size);
  if (!size_is_known(size))
    fail(ERROR_VALUE, "a tensor of shape %s has a variable with no value",
         tensor_shape_string(tensor));
  return size.integer;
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

// The buffer is wrapped only to give the array an owner.
static PyObject *owned_by(Buffer *buffer, PyArrayObject *array) {
  check_python(PyArray_SetBaseObject(array, wrap(&BufferType, buffer)) == 0);
  return Py_NewRef(array);
}

static Buffer *host_buffer_like(const Buffer *like) {
  Buffer *buffer = buffer_new(device_named(arg_string("INTERP")), like->size, like->dtype);
  buffer_allocate(buffer);
  return buffer;
}

static UOp *copy_of_array(PyArrayObject *array, const Device *device, DType dtype) {
  Size shape[MAX_RANK];
  check_rank((size_t)PyArray_NDIM(array));
  for (int axis = 0; axis < PyArray_NDIM(array); axis++)
    shape[axis] = arg_int(PyArray_DIM(array, axis));
  UOp *tensor = unallocated_tensor(device, dtype, arg_tuple(shape, (size_t)PyArray_NDIM(array)));
  if (!tensor_size(tensor)) return tensor;
  // NumPy can put any layout and byte order straight into the host's memory.
  Buffer *buffer = buffer_of(tensor->tensor->base);
  check_python(PyArray_CopyInto(array_like(tensor, buffer_allocate_to_fill(buffer)), array) == 0);
  buffer->storage.is_filled = true;
  return tensor;
}

UOp *tensor_from_array(PyObject *object, const Device *device) {
  PyArrayObject *array = (PyArrayObject *)object;
  DType dtype = dtype_of_array(array);
  if (dtype == DT_BFLOAT16) {
    const char *bits = PyArray_ISNOTSWAPPED(array) ? "=u2" : PY_LITTLE_ENDIAN ? ">u2" : "<u2";
    array = (PyArrayObject *)own(PyObject_CallMethod(object, "view", "s", bits));
  }
  return copy_of_array(array, device, dtype);
}

typedef struct {
  Resource resource;
  PyObject *array;
} Lender;

static void destroy_lender(Resource *lender) { Py_XDECREF(((Lender *)lender)->array); }

UOp *tensor_over_array(PyObject *object, const Device *device, bool is_bfloat16) {
  PyArrayObject *array = (PyArrayObject *)object;
  DType dtype = dtype_of_array(array);
  if (is_bfloat16 && dtype == DT_UINT16) dtype = DT_BFLOAT16;
  if (device->backend->allocator != &host_allocator || !PyArray_SIZE(array) ||
      !PyArray_ISALIGNED(array) || !PyArray_ISNOTSWAPPED(array))
    return copy_of_array(array, device, dtype);
  int rank = PyArray_NDIM(array);
  check_rank((size_t)rank);
  Size shape[MAX_RANK];
  for (int axis = 0; axis < rank; axis++) shape[axis] = arg_int(PyArray_DIM(array, axis));
  Draft draft;
  draft_init(&draft, shape, rank);
  int64_t width = PyArray_ITEMSIZE(array), lowest = 0, highest = 0;
  for (int axis = 0; axis < rank; axis++) {
    int64_t stride = PyArray_STRIDE(array, axis) / width;
    draft.strides[axis] = arg_int(stride);
    *(stride < 0 ? &lowest : &highest) += stride * (shape[axis].integer - 1);
  }
  draft.offset = arg_int(-lowest);
  UOp *memory = buffer_node(device->name, highest - lowest + 1, dtype);
  Lender *lender = resource_new(sizeof *lender, destroy_lender);
  lender->array = Py_NewRef(object);
  buffer_borrow(buffer_of(memory), PyArray_BYTES(array) + lowest * width, &lender->resource);
  memory->tensor->reads_shared = true;
  return tensor_through(memory, tracker_of(draft_finish(&draft)));
}

static PyObject *copy_of_tensor(UOp *node) {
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
  return owned_by(buffer, array_like(node, buffer->memory));
}

// Only the call that asks for the array refers to the tensor, so nothing will read it again.
// If that is wrong, the tensor merely stays lazy.
static bool is_temporary(Tensor *tensor) {
#if PY_VERSION_HEX >= 0x030E0000
  return PyUnstable_Object_IsUniqueReferencedTemporary((PyObject *)tensor);
#else
  return Py_REFCNT(tensor) == 1;
#endif
}

PyObject *tensor_to_array(Tensor *tensor) {
  refuse_in_recording("read the value of a tensor");
  if (!is_temporary(tensor)) realize_tensors(&tensor, 1);
  UOp *node = node_of(tensor);
  return copy_of_tensor(
      tensor_convert(node, OP_CAST, node->dtype == DT_BFLOAT16 ? DT_FLOAT32 : node->dtype));
}

// The host memory that strides can describe the tensor in, or NULL.
static Buffer *strided_memory(Tensor *tensor) {
  UOp *node = peek_node(tensor);
  const Box *tracker = tracker_simplify(node->tensor->tracker);
  Buffer *buffer = tracker->count == 1 && !tracker_has_mask(tracker) ? stored_buffer(node) : NULL;
  return buffer && buffer->memory && buffer_is_on_host(buffer) ? buffer : NULL;
}

// While the array refers to the buffer, no plan takes that for an update in place.
PyObject *array_over_tensor(Tensor *tensor, bool may_copy) {
  refuse_in_recording("read the value of a tensor");
  realize_tensors(&tensor, 1);
  Tensor *root = root_of(tensor);
  int64_t size = tensor_size(peek_node(tensor));
  if (!size) return copy_of_tensor(node_of(tensor));
  // A constant or a padded tensor is given memory, where that is no more than its copy would take.
  if (may_copy && !strided_memory(tensor) && tensor_size(root->node) <= size &&
      !device_is_gpu(tensor_device(root->node)))
    give_own_memory(root);
  if (strided_memory(tensor)) prepare_to_share(root);
  Buffer *buffer = strided_memory(tensor);
  UOp *node = node_of(tensor);
  if (!buffer) return may_copy ? copy_of_tensor(node) : Py_NewRef(Py_None);
  hold(buffer);
  const Box *tracker = tracker_simplify(node->tensor->tracker);
  View view = tracker_view(tracker);
  npy_intp strides[MAX_RANK], width = dtype_bytes(node->dtype);
  for (int axis = 0; axis < view.rank; axis++)
    strides[axis] = bound_size(node, view.strides[axis]) * width;
  char *start = (char *)buffer->memory + bound_size(node, view.offset) * width;
  PyArrayObject *array = strided_array_like(node, start, strides);
  const Lender *lender = (Lender *)buffer->lender;
  if (lender && !PyArray_ISWRITEABLE((PyArrayObject *)lender->array))
    PyArray_CLEARFLAGS(array, NPY_ARRAY_WRITEABLE);
  return owned_by(buffer, array);
}

static PyObject *read_only_array(const Call *call) {
  PyObject *array = array_over_tensor((Tensor *)call->self, true);
  PyArray_CLEARFLAGS((PyArrayObject *)array, NPY_ARRAY_WRITEABLE);
  return array;
}

static int get_buffer(PyObject *self, Py_buffer *view, int flags) {
  const Tensor *root = root_of((Tensor *)self);
  view->obj = NULL;
  if (root->node && root->node->dtype == DT_BFLOAT16) {
    PyErr_SetString(PyExc_BufferError, "a buffer has no format for bfloat16: cast or bitcast it");
    return -1;
  }
  PyObject *array = guarded(read_only_array, self, NULL, 0, NULL);
  int status = array ? PyObject_GetBuffer(array, view, flags) : -1;
  Py_XDECREF(array);
  return status;
}

PyBufferProcs tensor_buffer_procs = {.bf_getbuffer = get_buffer};
