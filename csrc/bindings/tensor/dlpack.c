// DLPack capsules, of memory that both sides can use where it is. Host memory that may need a copy
// goes through NumPy, which knows no bfloat16 or 8-bit floats: they pass it as unsigned integers.
#include "bindings/tensor/object.h"

// dlpack.h's structures, at major version 1.
typedef struct {
  void *data;
  int32_t device_type, device_id, ndim;
  uint8_t code, bits;
  uint16_t lanes;
  int64_t *shape, *strides;
  uint64_t byte_offset;
} DLTensor;

typedef struct DLManagedTensor {
  DLTensor dl_tensor;
  void *manager_ctx;
  void (*deleter)(struct DLManagedTensor *);
} DLManagedTensor;

typedef struct DLManagedTensorVersioned {
  uint32_t major, minor;
  void *manager_ctx;
  void (*deleter)(struct DLManagedTensorVersioned *);
  uint64_t flags;
  DLTensor dl_tensor;
} DLManagedTensorVersioned;

enum {
  DL_INT = 0,
  DL_UINT = 1,
  DL_FLOAT = 2,
  DL_BFLOAT = 4,
  DL_BOOL = 6,
  DL_E4M3FN = 10,
  DL_E5M2 = 12
};
enum { DL_CPU = 1, DL_CUDA = 2, DL_ROCM = 10 };
enum { DL_READ_ONLY = 1, DL_IS_COPIED = 2 };

static const uint8_t codes[DT_SCALAR_COUNT] = {
    [DT_BOOL] = DL_BOOL,     [DT_INT8] = DL_INT,        [DT_INT16] = DL_INT,
    [DT_INT32] = DL_INT,     [DT_INT64] = DL_INT,       [DT_UINT8] = DL_UINT,
    [DT_UINT16] = DL_UINT,   [DT_UINT32] = DL_UINT,     [DT_UINT64] = DL_UINT,
    [DT_FLOAT16] = DL_FLOAT, [DT_BFLOAT16] = DL_BFLOAT, [DT_FLOAT32] = DL_FLOAT,
    [DT_FLOAT64] = DL_FLOAT, [DT_FP8E4M3] = DL_E4M3FN,  [DT_FP8E5M2] = DL_E5M2,
};

// What a capsule holds: just one of these.
typedef struct {
  DLManagedTensor *plain;
  DLManagedTensorVersioned *versioned;
} Managed;

static Managed managed_in(PyObject *capsule) {
  if (PyCapsule_IsValid(capsule, "dltensor"))
    return (Managed){.plain = PyCapsule_GetPointer(capsule, "dltensor")};
  if (PyCapsule_IsValid(capsule, "dltensor_versioned"))
    return (Managed){.versioned = PyCapsule_GetPointer(capsule, "dltensor_versioned")};
  return (Managed){0};
}

static void delete_managed(Managed managed) {
  if (managed.plain && managed.plain->deleter) managed.plain->deleter(managed.plain);
  if (managed.versioned && managed.versioned->deleter)
    managed.versioned->deleter(managed.versioned);
}

static DLTensor *contents_of(PyObject *capsule) {
  Managed managed = managed_in(capsule);
  if (managed.plain) return &managed.plain->dl_tensor;
  if (!managed.versioned) wrong_type("an unused DLPack capsule", capsule);
  if (managed.versioned->major != 1)
    fail(ERROR_VALUE, "DLPack %u is not supported", managed.versioned->major);
  return &managed.versioned->dl_tensor;
}

static DType dtype_labelled(const DLTensor *given) {
  for (DType t = DT_BOOL; t < DT_SCALAR_COUNT; t++)
    if (codes[t] == given->code && dtype_bits(t) == given->bits && given->lanes == 1) return t;
  return DT_VOID;
}

// Gives the type that the elements had, or None. Without a type, those that NumPy lacks become
// unsigned.
METHOD(relabel) {
  PyObject *a[2];
  unpack(call, "relabel_dlpack(capsule, [dtype])", a);
  DLTensor *tensor = contents_of(a[0]);
  DType had = dtype_labelled(tensor);
  if (had == DT_VOID) Py_RETURN_NONE;
  tensor->code = is_given(a[1])             ? codes[value_type(a[1])]
                 : scalar_infos[had].format ? tensor->code
                                            : DL_UINT;
  return wrap_dtype(had);
}

// A capsule without a version has no flags.
METHOD(flag_as_copied) {
  PyObject *capsule;
  unpack(call, "flag_dlpack_as_copied(capsule)", &capsule);
  DLManagedTensorVersioned *versioned = managed_in(capsule).versioned;
  if (versioned) versioned->flags |= DL_IS_COPIED;
  Py_RETURN_NONE;
}

// Memory that cannot be shared where it is goes through the host.
static int32_t type_of_device(const Device *device, int *ordinal) {
  AddressKind kind = device_address_kind(device, ordinal);
  if (kind == ADDRESSES_NONE) *ordinal = 0;
  return kind == ADDRESSES_CUDA ? DL_CUDA : kind == ADDRESSES_HIP ? DL_ROCM : DL_CPU;
}

static int32_t type_of_memory(const Device *device, int *ordinal) {
  int32_t type = type_of_device(device, ordinal);
  if (type == DL_CPU && !device_is_host(device))
    fail(ERROR_VALUE, "the tensor's device has no addresses to share");
  return type;
}

METHOD(dlpack_device) {
  PyObject *name;
  unpack(call, "dlpack_device(device)", &name);
  int ordinal, type = type_of_device(device_of(name), &ordinal);
  return Py_BuildValue("ii", type, ordinal);
}

// Taking memory

typedef struct {
  Resource resource;
  Managed managed;
} Import;

// The deleter may run Python, which an exception on its way out must not meet.
static void destroy_import(Resource *import) {
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  delete_managed(((Import *)import)->managed);
  PyErr_Restore(type, value, traceback);
}

static bool is_read_only(const Buffer *buffer) {
  if (buffer_is_on_host(buffer)) return buffer->lender;
  const Import *import = (Import *)gpu_lender(buffer);
  return import && import->managed.versioned && import->managed.versioned->flags & DL_READ_ONLY;
}

static DType dtype_described(const DLTensor *given) {
  DType t = dtype_labelled(given);
  if (t != DT_VOID) return t;
  fail(ERROR_TYPE, "a tensor cannot hold DLPack's type %d of %d bits and %d lanes", given->code,
       given->bits, given->lanes);
}

// With `is_constant`, the caller promises not to change the memory while the tensor is in use.
METHOD(import_memory) {
  PyObject *a[4];
  unpack(call, "import_dlpack(cls, capsule, device, [is_constant])", a);
  if (!PyType_Check(a[0]) || !PyType_IsSubtype((PyTypeObject *)a[0], &TensorType))
    wrong_type("a class of tensors", a[0]);
  const DLTensor *given = contents_of(a[1]);
  const Device *device = device_of(a[2]);
  int ordinal, type = type_of_memory(device, &ordinal);
  if (given->device_type != type || given->device_id != ordinal)
    fail(ERROR_VALUE, "the capsule's memory is on DLPack's device (%d, %d), which is another",
         given->device_type, given->device_id);
  DType dtype = dtype_described(given);
  check_rank((size_t)given->ndim);
  Size sizes[MAX_RANK];
  int64_t strides[MAX_RANK], count = 1;
  for (int axis = given->ndim - 1; axis >= 0; axis--) {
    sizes[axis] = arg_int(given->shape[axis]);
    strides[axis] = given->strides ? given->strides[axis] : count;
    if (given->shape[axis] < 0 || __builtin_mul_overflow(count, given->shape[axis], &count))
      fail(ERROR_VALUE, "the capsule's axis %d cannot have %lld elements", axis,
           (long long)given->shape[axis]);
  }
  Arg shape = arg_tuple(sizes, (size_t)given->ndim);
  if (!count) return wrap_tensor((PyTypeObject *)a[0], load_tensor(device, dtype, shape, "", 0));
  if (!given->data) fail(ERROR_VALUE, "the capsule has no memory");
  char *first = (char *)given->data + given->byte_offset;
  if ((uintptr_t)first % dtype_bytes(dtype))
    fail(ERROR_VALUE, "the capsule's memory is not aligned for %s", dtype_string(dtype));
  bool is_constant = truth_of(a[3], false);
  Import *import = resource_new(sizeof *import, destroy_import);
  import->managed = managed_in(a[1]);
  PyCapsule_SetName(a[1], import->managed.plain ? "used_dltensor" : "used_dltensor_versioned");
  return wrap_tensor((PyTypeObject *)a[0], borrow_tensor(device, dtype, shape, strides, first,
                                                         &import->resource, is_constant));
}

// Giving memory

typedef struct {
  DLManagedTensor plain;
  DLManagedTensorVersioned versioned;
  int64_t shape[MAX_RANK], strides[MAX_RANK];
  PyObject *buffer; // no plan overwrites the memory while this lasts; NULL if there is none
} Export;

// Any thread may call a deleter, at any time.
static void end_export(Export *export) {
  if (export->buffer && Py_IsInitialized()) {
    PyGILState_STATE state = PyGILState_Ensure();
    const Buffer *buffer = wrapped(export->buffer);
    if (!buffer_is_on_host(buffer)) gpu_end_loan(buffer->device);
    Py_DECREF(export->buffer);
    PyGILState_Release(state);
  }
  free(export);
}

static void delete_plain(DLManagedTensor *self) { end_export(self->manager_ctx); }
static void delete_versioned(DLManagedTensorVersioned *self) { end_export(self->manager_ctx); }
// A consumer renames the capsule, and so takes over the deleting.
static void destroy_capsule(PyObject *capsule) { delete_managed(managed_in(capsule)); }

// The scope owns the capsule, and the capsule the export.
static PyObject *new_capsule(bool is_versioned, Export **made) {
  Export *export = *made = heap_alloc(sizeof *export);
  *export = (Export){.plain = {.manager_ctx = export, .deleter = delete_plain},
                     .versioned = {.major = 1, .manager_ctx = export, .deleter = delete_versioned}};
  PyObject *capsule = is_versioned
                          ? PyCapsule_New(&export->versioned, "dltensor_versioned", destroy_capsule)
                          : PyCapsule_New(&export->plain, "dltensor", destroy_capsule);
  if (capsule) return own(capsule);
  free(export);
  fail(ERROR_MEMORY, "there is no memory for a DLPack capsule");
}

// Whether it is row-major in some order of its axes.
static bool is_dense(const DLTensor *tensor) {
  int64_t count = 1, reached = 1;
  for (int axis = 0; axis < tensor->ndim; axis++) count *= tensor->shape[axis];
  for (int pass = 0; pass < tensor->ndim; pass++)
    for (int axis = 0; axis < tensor->ndim; axis++)
      if (tensor->strides[axis] == reached) reached *= tensor->shape[axis];
  return !count || reached == count;
}

// None if that needs a copy.
METHOD(export_memory) {
  PyObject *a[3];
  unpack(call, "export_dlpack(tensor, is_versioned, must_be_dense)", a);
  Tensor *tensor = tensor_of(a[0]);
  bool is_versioned = truth_of(a[1], false), must_be_dense = truth_of(a[2], false);
  int ordinal, type = type_of_memory(device_named(tensor_device(outline_of(tensor))), &ordinal);
  Box *layout;
  Buffer *buffer = share_tensor(tensor, false, &layout);
  UOp *node = node_of(tensor);
  if (buffer ? !is_versioned && is_read_only(buffer) : tensor_size(node) > 0) Py_RETURN_NONE;

  Export *export;
  PyObject *capsule = new_capsule(is_versioned, &export);
  DLTensor *given = is_versioned ? &export->versioned.dl_tensor : &export->plain.dl_tensor;
  View view = buffer ? tracker_view(layout) : tensor_view(node);
  int width = dtype_bytes(node->dtype);
  *given = (DLTensor){
      NULL, type,          ordinal,         view.rank, codes[node->dtype], (uint8_t)(width * 8),
      1,    export->shape, export->strides, 0};
  for (int axis = 0; axis < view.rank; axis++) {
    given->shape[axis] = bound_size(node, view.shape[axis]);
    given->strides[axis] = buffer ? bound_size(node, view.strides[axis]) : 1;
  }
  if (!buffer) return Py_NewRef(capsule);
  if (must_be_dense && !is_dense(given)) Py_RETURN_NONE;
  if (is_read_only(buffer)) export->versioned.flags = DL_READ_ONLY;
  // The offset is in `data`, since consumers ignore `byte_offset`.
  int64_t offset = bound_size(node, view.offset) * width;
  PyObject *owner = own(wrap(&BufferType, buffer));
  given->data = (type == DL_CPU ? (char *)buffer->memory : gpu_lend(buffer)) + offset;
  export->buffer = Py_NewRef(owner);
  return Py_NewRef(capsule);
}

PyMethodDef dlpack_functions[] = {ENTRY("relabel_dlpack", relabel, NULL),
                                  ENTRY("flag_dlpack_as_copied", flag_as_copied, NULL),
                                  ENTRY("dlpack_device", dlpack_device, NULL),
                                  ENTRY("import_dlpack", import_memory, NULL),
                                  ENTRY("export_dlpack", export_memory, NULL),
                                  {0}};
