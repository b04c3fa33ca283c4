// Which tensors get gradients, and handing those out.
#include "bindings/jit/recording.h"
#include "tensor/gradient.h"
#include "tensor/promote.h"

// From the number in a TRACK node to the address of its tensor. Graphs outlive tensors.
static PyObject *owners;

static void register_owner(Tensor *tensor) {
  static int64_t serial;
  if (!owners) owners = checked(PyDict_New());
  PyObject *number = own(PyLong_FromLongLong(serial++));
  check_python(PyDict_SetItem(owners, number, own(PyLong_FromVoidPtr(tensor))) == 0);
  tensor->owner = Py_NewRef(number);
}

void forget_owner(Tensor *tensor) {
  if (!tensor->owner) return;
  PyDict_DelItem(owners, tensor->owner);
  Py_CLEAR(tensor->owner);
}

static Tensor *owner_of(const UOp *track) {
  PyObject *address = owners ? PyDict_GetItem(owners, own(wrap_arg(track->arg))) : NULL;
  Tensor *tensor = address ? PyLong_AsVoidPtr(address) : NULL;
  bool is_wanted = tensor && Py_REFCNT(tensor) > 0 && tensor->grad_request == GRAD_REQUIRED;
  return is_wanted ? (Tensor *)own(Py_NewRef(tensor)) : NULL;
}

void set_grad_request(Tensor *tensor, GradRequest request) {
  UOp *node = node_of(tensor);
  if (request == GRAD_REQUIRED && !dtype_is_float(node->dtype))
    fail(ERROR_TYPE, "a tensor of %s cannot require gradients", dtype_string(node->dtype));
  if (request == tensor->grad_request) return;
  if (request == GRAD_REQUIRED && !tensor->owner) register_owner(tensor);
  UOp *marked = request == GRAD_REQUIRED   ? tensor_track(node, integer_of(tensor->owner))
                : node->tensor->is_tracked ? tensor_mark(node, OP_DETACH)
                                           : NULL;
  if (request == GRAD_REQUIRED) sever(tensor);
  tensor->grad_request = GRAD_UNSET;
  tensor->is_detached = marked && tensor->root;
  if (marked) set_value(tensor, marked);
  tensor->grad_request = request;
}

void set_grad(Tensor *tensor, PyObject *grad) {
  tensor->has_unread_grad = false;
  Py_XSETREF(tensor->grad, Py_XNewRef(grad));
}

static PyObject *grad_of(Tensor *tensor) {
  if (tensor->has_unread_grad && recording) read_outer_grad(tensor);
  return tensor->grad;
}

static void check_like(UOp *gradient, UOp *node) {
  if (!tensors_alike_in_shape(gradient, node))
    fail(ERROR_VALUE, "a gradient of shape %s does not suit a tensor of shape %s",
         tensor_shape_string(gradient), tensor_shape_string(node));
}

GETTER(get_grad) {
  PyObject *grad = grad_of(tensor_of(call->self));
  return Py_NewRef(grad ? grad : Py_None);
}

static PyObject *put_grad(const Call *call) {
  Tensor *tensor = tensor_of(call->self),
         *grad = is_given(call->args[0]) ? tensor_of(call->args[0]) : NULL;
  if (grad) check_like(node_of(grad), node_of(tensor));
  set_grad(tensor, (PyObject *)grad);
  Py_RETURN_NONE;
}

GETTER(get_requires_grad) {
  Tensor *tensor = tensor_of(call->self);
  if (peek_node(tensor)->tensor->is_tracked) Py_RETURN_TRUE;
  return Py_NewRef(tensor->grad_request == GRAD_UNSET && !tensor->is_detached ? Py_None : Py_False);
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
  PyObject *result = guarded((Body)body, self, &value, 1, NULL);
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

static UOp *seed_gradient(UOp *root, PyObject *given) {
  if (!dtype_is_float(root->dtype))
    fail(ERROR_RUNTIME, "a tensor of %s has no gradient", dtype_string(root->dtype));
  if (!is_given(given) && tensor_size(root) != 1)
    fail(ERROR_RUNTIME, "a tensor of shape %s is not one number, so its gradient must be given",
         tensor_shape_string(root));
  if (!is_given(given))
    return tensor_filled(tensor_device(root), uop_real(root->dtype, 1), tensor_shape(root));
  UOp *gradient = operand_of(tensor_of(given));
  check_like(gradient, root);
  return tensor_convert(gradient, OP_CAST, root->dtype);
}

static UOp *zeros_like(UOp *node) {
  return tensor_filled(tensor_device(node), uop_real(node->dtype, 0), tensor_shape(node));
}

METHOD(backward) {
  PyObject *a[2];
  unpack(call, "backward([gradient, retain_graph])", a);
  UOp *root = node_of(tensor_of(call->self)), *seed = seed_gradient(root, a[0]);
  if (!root->tensor->is_tracked)
    fail(ERROR_RUNTIME, "the tensor does not depend on any that has requires_grad set");
  check_before_update(root);
  check_before_update(seed);
  UOpList targets = tracked_nodes(root);
  LIST(Tensor *) reading_shared = {0};
  UOp **gradients = tensor_gradients(root, seed, targets.items, targets.count);
  for (size_t i = 0; i < targets.count; i++) {
    Tensor *owner = owner_of(targets.items[i]);
    if (!owner) continue;
    UOp *total = tensor_mark(gradients[i] ? gradients[i] : zeros_like(targets.items[i]), OP_DETACH);
    Tensor *grad = (Tensor *)grad_of(owner);
    if (grad)
      total = tensor_binary(OP_ADD, arg_uop(node_of(tensor_of((PyObject *)grad))), arg_uop(total));
    PyObject *sum = own(new_tensor(Py_TYPE(owner), total));
    set_grad(owner, sum);
    if (total->tensor->base->tensor->reads_shared) LIST_PUSH(reading_shared, (Tensor *)sum);
  }
  if (!recording && reading_shared.count)
    realize_tensors(reading_shared.items, reading_shared.count);
  return Py_NewRef(call->self);
}

METHOD(gradient) {
  PyObject *a[2];
  unpack(call, "_gradient(targets, gradient)", a);
  PyObject *given = items_of(a[0]);
  size_t count = (size_t)PyTuple_GET_SIZE(given);
  UOp **targets = SCRATCH(UOp *, 2 * count), *root = node_of(tensor_of(call->self));
  for (size_t i = 0; i < count; i++) {
    Tensor *target = tensor_of(PyTuple_GET_ITEM(given, i));
    targets[i] = node_of(target);
    if (!dtype_is_float(targets[i]->dtype))
      fail(ERROR_RUNTIME, "a target of %s has no gradient", dtype_string(targets[i]->dtype));
    targets[count + i] = target->former ? hold(target->former) : targets[i];
    // The gradient of its present node flows on to its former one, unless it is a leaf or a view.
    if (!target->root && target->grad_request != GRAD_REQUIRED) targets[i] = targets[count + i];
  }
  UOp **gradients = tensor_gradients(root, seed_gradient(root, a[1]), targets, 2 * count);
  for (size_t i = 0; i < count; i++) {
    UOp *earlier = targets[count + i] != targets[i] ? gradients[count + i] : NULL;
    if (earlier)
      gradients[i] = gradients[i] ? tensor_alu(OP_ADD, SOURCES(gradients[i], earlier)) : earlier;
  }
  PyObject *results = own(PyList_New((Py_ssize_t)count));
  for (size_t i = 0; i < count; i++)
    PyList_SET_ITEM(results, i,
                    new_tensor(Py_TYPE(call->self),
                               gradients[i] ? tensor_alias(gradients[i]) : zeros_like(targets[i])));
  return Py_NewRef(results);
}

PyMethodDef autograd_methods[] = {
    ENTRY(
        "backward", backward,
        "backward($self, gradient=None, retain_graph=False)\n--\n\n"
        "Adds this tensor's gradient to `grad` of each that has `requires_grad` set. `gradient` is "
        "that of this tensor itself, and is needed unless it is one number. The graph is always "
        "kept."),
    ENTRY("_gradient", gradient, NULL),
    {0}};
