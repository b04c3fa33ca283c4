// NumPy does the work of DLPack, but knows no bfloat16, which therefore passes it as uint16.
#include "bindings/tensor/object.h"

// The leading fields of dlpack.h's structures, at major version 1.
typedef struct {
  void *data;
  int32_t device_type, device_id, ndim;
  uint8_t code, bits;
  uint16_t lanes;
} DLTensor;

typedef struct {
  uint32_t major, minor;
  void *manager_ctx;
  void (*deleter)(void *);
  uint64_t flags;
  DLTensor dl_tensor;
} DLManagedTensorVersioned;

enum { DL_UINT = 1, DL_BFLOAT = 4 };
enum { DL_IS_COPIED = 2 };

static DLTensor *contents_of(PyObject *capsule) {
  if (PyCapsule_IsValid(capsule, "dltensor")) return PyCapsule_GetPointer(capsule, "dltensor");
  if (!PyCapsule_IsValid(capsule, "dltensor_versioned"))
    wrong_type("an unused DLPack capsule", capsule);
  DLManagedTensorVersioned *managed = PyCapsule_GetPointer(capsule, "dltensor_versioned");
  if (managed->major != 1) fail(ERROR_VALUE, "DLPack %u is not supported", managed->major);
  return &managed->dl_tensor;
}

METHOD(relabel) {
  PyObject *a[2];
  unpack(call, "relabel_dlpack(capsule, as_bfloat16)", a);
  DLTensor *tensor = contents_of(a[0]);
  bool as_bfloat16 = truth_of(a[1], false);
  if (tensor->code != (as_bfloat16 ? DL_UINT : DL_BFLOAT) || tensor->bits != 16) Py_RETURN_FALSE;
  tensor->code = as_bfloat16 ? DL_BFLOAT : DL_UINT;
  Py_RETURN_TRUE;
}

// A capsule without a version has no flags.
METHOD(flag_as_copied) {
  PyObject *capsule;
  unpack(call, "flag_dlpack_as_copied(capsule)", &capsule);
  if (PyCapsule_IsValid(capsule, "dltensor_versioned"))
    ((DLManagedTensorVersioned *)PyCapsule_GetPointer(capsule, "dltensor_versioned"))->flags |=
        DL_IS_COPIED;
  Py_RETURN_NONE;
}

PyMethodDef dlpack_functions[] = {ENTRY("relabel_dlpack", relabel, NULL),
                                  ENTRY("flag_dlpack_as_copied", flag_as_copied, NULL),
                                  {0}};
