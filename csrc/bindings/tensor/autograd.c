// A Tensor's methods and properties for gradients.
#include "bindings/tensor/object.h"

static Tensor *tensor_or_none(PyObject *given) { return is_given(given) ? tensor_of(given) : NULL; }

GETTER(get_grad) {
  Tensor *tensor = stand_in_for(tensor_of(call->self)), *grad = grad_of(tensor);
  if (!grad) Py_RETURN_NONE;
  PyObject *object = wrap_tensor(Py_TYPE(call->self), hold_tensor(grad));
  keep_grad_object(tensor);
  return object;
}

static PyObject *put_grad(const Call *call) {
  Tensor *tensor = stand_in_for(tensor_of(call->self));
  set_grad(tensor, tensor_or_none(call->args[0]));
  keep_grad_object(tensor);
  Py_RETURN_NONE;
}

GETTER(get_requires_grad) {
  GradRequest status = grad_status(tensor_of(call->self));
  return status == GRAD_UNSET ? Py_NewRef(Py_None) : PyBool_FromLong(status == GRAD_REQUIRED);
}

static PyObject *put_requires_grad(const Call *call) {
  PyObject *value = call->args[0];
  GradRequest request = !is_given(value)         ? GRAD_UNSET
                        : truth_of(value, false) ? GRAD_REQUIRED
                                                 : GRAD_REFUSED;
  set_grad_request(tensor_of(call->self), request);
  Py_RETURN_NONE;
}

static int set_property(PyObject *self, PyObject *value, void *body) {
  PyObject *result = GUARD((Body)body, self, &value, 1, NULL);
  Py_XDECREF(result);
  return result ? 0 : -1;
}

PyGetSetDef autograd_properties[] = {{"grad", get_grad, set_property,
                                      "The sum of what backward() has given this tensor, or None.",
                                      put_grad},
                                     {"requires_grad", get_requires_grad, set_property,
                                      "Set it for backward() to fill `grad`. It is also true of "
                                      "what is computed from such a tensor, and "
                                      "otherwise None until it is set.",
                                      put_requires_grad},
                                     {0}};

METHOD(backward_method) {
  PyObject *a[2];
  unpack(call, "backward([gradient, retain_graph])", a);
  backward(tensor_of(call->self), tensor_or_none(a[0]));
  return Py_NewRef(call->self);
}

METHOD(gradient) {
  PyObject *a[2];
  unpack(call, "_gradient(targets, gradient)", a);
  PyObject *given = items_of(a[0]);
  size_t count = (size_t)PyTuple_GET_SIZE(given);
  Tensor **targets = SCRATCH(Tensor *, count);
  for (size_t i = 0; i < count; i++) targets[i] = tensor_of(PyTuple_GET_ITEM(given, i));
  Tensor **gradients = gradients_of(tensor_of(call->self), tensor_or_none(a[1]), targets, count);
  PyObject *results = own(PyList_New((Py_ssize_t)count));
  for (size_t i = 0; i < count; i++)
    PyList_SET_ITEM(results, i, wrap_tensor(Py_TYPE(call->self), gradients[i]));
  return Py_NewRef(results);
}

PyMethodDef autograd_methods[] = {
    ENTRY("backward", backward_method,
          "backward($self, gradient=None, retain_graph=False)\n--\n\n"
          "Adds this tensor's gradient to `grad` of each that has `requires_grad` set, or, if it "
          "depends on none, of each float tensor that it was computed from. `gradient` is "
          "that of this tensor itself, and is needed unless it is one number. The graph is always "
          "kept."),
    ENTRY("_gradient", gradient, NULL),
    {0}};
