// The Python object of a Tensor, and what the files of its class share.
#pragma once

#include "bindings/core.h"

// Every entry that handles Tensors raises TensorError for a bad shape or argument.
#undef GUARD
#define GUARD guarded_tensor_op

// It is one of its tensor's owners, and a tensor has at most one.
typedef struct {
  PyObject_HEAD
  Tensor *tensor; // NULL until it has been initialised
  PyObject *weak_references;
} TensorObject;

// The bases that give a class its layout are far fewer than those that give it methods.
static inline bool is_tensor(PyObject *object) {
  const PyTypeObject *type = Py_TYPE(object);
  while (type && type != &TensorType) type = type->tp_base;
  return type;
}
static inline Tensor *tensor_in(PyObject *object) { return ((TensorObject *)object)->tensor; }
// Checks the type, and that it has been initialised.
Tensor *tensor_of(PyObject *object);
void initialise_object(PyObject *object, Tensor *tensor);

// These return a new reference. The class is used only if the tensor has no object yet.
PyObject *wrap_tensor(PyTypeObject *type, Tensor *tensor);
static inline PyObject *new_tensor(PyTypeObject *type, UOp *node) {
  return wrap_tensor(type, make_tensor(node));
}
// The result of an op on `operand`.
static inline PyObject *derived(PyObject *operand, UOp *node) {
  return wrap_tensor(Py_TYPE(operand), derive_tensor(tensor_in(operand), node));
}
// The value of each Tensor, and a list of a new Tensor for each value, which the scope owns.
UOpList operands_of(PyObject *iterable);
PyObject *tensor_list(PyTypeObject *type, UOp *const *nodes, size_t count);
// If the tensor's grad has an object, that lasts for as long as it is the grad.
void keep_grad_object(Tensor *tensor);

void tensor_dealloc(PyObject *self);
int tensor_traverse(PyObject *self, visitproc visit, void *arg);
int tensor_clear(PyObject *self);

// operators.c
extern PyNumberMethods tensor_operators;
extern PyMethodDef operator_methods[];
PyObject *compare_tensors(PyObject *self, PyObject *other, int op);
// A Tensor, an array or an expression of variables as a node, or a number as itself.
Arg required_operand(PyObject *value, Tensor *like);

// indices.c
extern PyMethodDef index_methods[];

// creation.c
DType value_type(PyObject *given);
extern PyMethodDef creation_methods[];

// autograd.c
extern PyGetSetDef autograd_properties[];
extern PyMethodDef autograd_methods[];

// arrays.c
UOp *tensor_from_array(PyObject *array, const Device *device, DType meant);
PyObject *tensor_to_array(PyObject *tensor);
// These two share memory where they can, and otherwise copy. A float that NumPy lacks comes out as
// unsigned integers, and goes in as those if it is `meant`, which may be DT_VOID. The second gives
// None where it would copy and may not.
Tensor *tensor_over_array(PyObject *array, const Device *device, DType meant, bool is_constant);
PyObject *array_over_tensor(Tensor *tensor, bool may_copy);
// `file` is a FileDevice of _tensor/files.py. The second gives it back, borrowed, for that tensor
// and its views, and NULL for any other.
Tensor *tensor_over_file(PyObject *array, PyObject *file, DType meant);
PyObject *file_of(Tensor *tensor);
// Over its memory, which it must not outlive. The scope owns it.
PyObject *array_over_operand(const RoutineOperand *operand);
extern PyBufferProcs tensor_buffer_procs;
