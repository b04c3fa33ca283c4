#include "bindings/tensor/object.h"

Tensor *tensor_of(PyObject *object) {
  if (!is_tensor(object)) wrong_type("a Tensor", object);
  if (!tensor_in(object)) fail(ERROR_RUNTIME, "the Tensor has not been initialised");
  return tensor_in(object);
}

void initialise_object(PyObject *object, Tensor *tensor) {
  ((TensorObject *)object)->tensor = keep_tensor(tensor);
  tensor->resource.object.wrapper = object;
}

PyObject *wrap_tensor(PyTypeObject *type, Tensor *tensor) {
  if (tensor->resource.object.wrapper) return Py_NewRef(tensor->resource.object.wrapper);
  PyObject *object = checked(type->tp_alloc(type, 0));
  // Allocating can run finalizers, which may have asked for the same tensor.
  if (!tensor->resource.object.wrapper) {
    initialise_object(object, tensor);
    return object;
  }
  own(object);
  return Py_NewRef(tensor->resource.object.wrapper);
}

void keep_grad_object(Tensor *tensor) {
  if (tensor->grad && !tensor->grad_wrapper)
    tensor->grad_wrapper = Py_XNewRef(tensor->grad->resource.object.wrapper);
}

int tensor_traverse(PyObject *self, visitproc visit, void *arg) {
  if (tensor_in(self)) Py_VISIT(tensor_in(self)->grad_wrapper);
  return 0;
}

int tensor_clear(PyObject *self) {
  if (tensor_in(self)) store_grad(tensor_in(self), NULL);
  return 0;
}

void tensor_dealloc(PyObject *self) {
  Tensor *tensor = tensor_in(self);
  PyObject_GC_UnTrack(self);
  if (tensor) tensor->resource.object.wrapper = NULL;
  if (((TensorObject *)self)->weak_references) PyObject_ClearWeakRefs(self);
  free_tensor(tensor);
  Py_TYPE(self)->tp_free(self);
}

UOpList operands_of(PyObject *iterable) {
  PyObject *items = items_of(iterable);
  UOpList nodes = {0};
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items); i++)
    LIST_PUSH(nodes, operand_of(tensor_of(PyTuple_GET_ITEM(items, i))));
  return nodes;
}

PyObject *tensor_list(PyTypeObject *type, UOp *const *nodes, size_t count) {
  PyObject *list = own(PyList_New(0));
  for (size_t i = 0; i < count; i++)
    check_python(PyList_Append(list, own(new_tensor(type, tensor_alias(nodes[i])))) == 0);
  return list;
}
