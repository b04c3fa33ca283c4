#include "bindings/tensor/object.h"

#include "bindings/jit/recording.h"
#include "tensor/formula.h"

Tensor *tensor_of(PyObject *object) {
  if (!is_tensor(object)) wrong_type("a Tensor", object);
  return recording ? stand_in_for((Tensor *)object) : (Tensor *)object;
}

static void set_node(Tensor *tensor, UOp *node) {
  UOp *old = tensor->node;
  tensor->node = retain(node);
  if (node) node->tensor->base->tensor->user_count++;
  if (old) old->tensor->base->tensor->user_count--;
  release(old);
}

static void replace_node(Tensor *tensor, UOp *node) {
  UOp *former = tensor->former;
  tensor->former = NULL;
  set_node(tensor, node);
  release(former);
}

static UOp *without_gradient(UOp *node) {
  return node->tensor->is_tracked ? tensor_mark(node, OP_DETACH) : node;
}

UOp *peek_node(Tensor *tensor) {
  if (tensor->node) return tensor->node;
  if (!tensor->root) fail(ERROR_RUNTIME, "the Tensor has not been initialised");
  UOp *node = tensor_through(tensor->root->node, tensor->layout);
  set_node(tensor, tensor->is_detached ? tensor_mark(node, OP_DETACH) : node);
  return tensor->node;
}

UOp *operand_of(Tensor *tensor) {
  UOp *node = node_of(tensor);
  return node->tensor->is_tracked && is_set(SETTING_NO_GRAD) ? without_gradient(node) : node;
}

PyObject *new_tensor(PyTypeObject *type, UOp *node) {
  if (node && is_observed()) note_origin(hold(node));
  Tensor *tensor = (Tensor *)checked(type->tp_alloc(type, 0));
  set_node(tensor, node);
  tensor->birthplace = recording ? retain(recording->birthplace) : NULL;
  return (PyObject *)tensor;
}

Tensor *new_view(Tensor *source, Box *layout, UOp *node) {
  Tensor *view = (Tensor *)new_tensor(Py_TYPE(source), node), *root = root_of(source);
  view->root = (Tensor *)Py_NewRef(root);
  view->layout = retain(layout);
  view->is_read_only = source->is_read_only;
  view->is_detached = source->is_detached;
  view->next_view = root->first_view;
  if (view->next_view) view->next_view->link_to_this = &view->next_view;
  view->link_to_this = &root->first_view;
  return root->first_view = view;
}

static bool repeats_elements(Op op, Arg arg, View before, View after) {
  if (op == OP_EXPAND)
    return !arg_same(size_product(before.shape, before.rank),
                     size_product(after.shape, after.rank));
  if (op != OP_UNFOLD) return false;
  Window window = window_of(arg, before);
  return !size_is(window.count, 1) && window.step <= (window.length - 1) * window.dilation;
}

// Broadcasting may add axes, which is a reshape that one view can always express.
static Box *moved_layout(Box *layout, Op op, Arg arg) {
  View view = tracker_view(layout);
  int added = op == OP_EXPAND ? (int)arg.box->count - view.rank : 0;
  Size shape[MAX_RANK];
  for (int axis = 0; added && axis < added + view.rank; axis++)
    shape[axis] = axis < added ? arg_int(1) : view.shape[axis - added];
  if (added) layout = tracker_move(layout, OP_RESHAPE, arg_tuple(shape, added + view.rank));
  return tracker_move(layout, op, arg);
}

// Each index passes through every view, so a long chain of them costs more than a copy.
static PyObject *moved_copy(Tensor *source, UOp *moved) {
  enum { MOST_VIEWS = 16 };
  bool is_deep = moved->tensor->tracker->count > MOST_VIEWS;
  return new_tensor(Py_TYPE(source), is_deep ? tensor_contiguous(moved) : moved);
}

// As in NumPy, padding copies, and so does a reshape that strides cannot express.
PyObject *moved_tensor(Tensor *source, Op op, Arg arg) {
  UOp *node = operand_of(source);
  UOp *moved = op == OP_EXPAND ? tensor_broadcast_to(node, arg) : tensor_move(node, op, arg);
  if (recording) note_movement(moved);
  if (moved == node) moved = tensor_alias(node);
  if (op == OP_PAD) return moved_copy(source, moved);
  Box *before = source->root ? source->layout : plain_tracker(node);
  Box *layout =
      before == node->tensor->tracker ? moved->tensor->tracker : moved_layout(before, op, arg);
  if (layout->count > 1) return moved_copy(source, moved);
  bool repeats = repeats_elements(op, arg, tracker_view(before), tracker_view(layout));
  Tensor *view = new_view(source, layout, moved);
  view->is_read_only |= repeats;
  view->is_detached |= node != source->node;
  return (PyObject *)view;
}

static Box *diagonal_of(const Box *layout) {
  Draft draft;
  draft_from(&draft, tracker_view(layout));
  int last = --draft.rank;
  if (last < 1 || !arg_same(draft.shape[last], draft.shape[last - 1]))
    fail(ERROR_VALUE, "only square matrices have a diagonal");
  draft.strides[last - 1] = size_add(draft.strides[last - 1], draft.strides[last]);
  return tracker_of(draft_finish(&draft));
}

PyObject *diagonal_view(Tensor *source) {
  UOp *node = operand_of(source);
  Box *own = diagonal_of(plain_tracker(node));
  Tensor *view =
      new_view(source, source->root ? diagonal_of(source->layout) : own, tensor_through(node, own));
  view->is_detached |= node != source->node;
  return (PyObject *)view;
}

void forget_views(Tensor *root) {
  for (Tensor *view = root->first_view; view; view = view->next_view) replace_node(view, NULL);
}

void set_value(Tensor *root, UOp *node) {
  if (is_observed()) note_origin(hold(node));
  if (root->grad_request == GRAD_REQUIRED) {
    // A tracked base is never cut off from its sources, so each update would keep all before it.
    node = node->tensor->base->tensor->is_tracked ? tensor_snapshot(node) : without_gradient(node);
    node = tensor_track(node, integer_of(root->owner));
  }
  forget_views(root);
  replace_node(root, node);
}

static void leave_root(Tensor *view) {
  if (!view->root) return;
  *view->link_to_this = view->next_view;
  if (view->next_view) view->next_view->link_to_this = view->link_to_this;
  release(view->layout);
  view->layout = NULL;
  view->is_read_only = view->is_detached = false;
  Py_CLEAR(view->root);
}

void sever(Tensor *tensor) {
  peek_node(tensor);
  tensor->is_sharer = root_of(tensor)->is_sharer;
  leave_root(tensor);
}

void check_before_update(UOp *value) {
  if (recording || !value->tensor->base->tensor->has_checks) return;
  RunOptions options = current_options();
  make_checks(value, &options);
}

void assign_value(Tensor *tensor, UOp *value) {
  check_before_update(value);
  sever_if_alone(tensor);
  UOp *old = node_of(tensor);
  if (tensor->is_read_only)
    fail(ERROR_VALUE, "cannot assign to a view of shape %s that repeats elements: clone() it first",
         tensor_shape_string(old));
  if (value->tensor->device != old->tensor->device)
    fail(ERROR_RUNTIME, "cannot assign a value on %s to a tensor on %s",
         arg_chars(tensor_device(value)), arg_chars(tensor_device(old)));
  if (tensor->is_detached) value = without_gradient(value);
  value = tensor_broadcast_to(tensor_convert(value, OP_CAST, old->dtype), tensor_shape(old));
  Tensor *root = root_of(tensor);
  UOp *whole = node_of(root);
  bool is_whole = !tensor->root ||
                  (tracker_is_contiguous(tensor->layout) &&
                   arg_same(tracker_size(tensor->layout), tracker_size(whole->tensor->tracker)));
  // As in PyTorch, a write that gradients do not see leaves the tensor in its place in the graph.
  bool is_unseen = (tensor->is_detached || is_set(SETTING_NO_GRAD)) && whole->tensor->is_tracked &&
                   root->grad_request != GRAD_REQUIRED;
  if (root->grad_request == GRAD_REQUIRED && !is_whole) {
    whole = without_gradient(whole);
    value = without_gradient(value);
  }
  value = is_whole ? tensor_move(value, OP_RESHAPE, tensor_shape(whole))
                   : tensor_update(whole, tensor->layout, value, OP_NOOP);
  if (is_unseen) value = tensor_formula("overwritten", 0, tensor_contiguous(value), &whole, 1);
  root->is_sharer = false;
  // A constant would be compiled into its readers, again after every assignment.
  set_value(root, tensor_is_implicit(value) ? tensor_contiguous(value) : tensor_alias(value));
}

bool can_swap_node(const Tensor *root) {
  const UOp *node = root->node;
  if (root->former) return false;
  if (node->tensor->is_tracked && (node->op != OP_TRACK || node->src[0]->tensor->is_tracked))
    return false;
  return !dtype_is_float(node->dtype) ||
         node->object.references == 1u + (node->object.wrapper != NULL);
}

// A node that keeps its sources also keeps their memory, which its tensor has no more use for.
static void drop_sources(Tensor *root) {
  const TensorInfo *info = root->node->tensor;
  bool has_history = info->constant ? !tensor_is_generated(root->node)
                                    : info->base->tensor->result && tensor_stored(info->base) &&
                                          !has_other_users(root);
  UOp *plain = has_history && can_swap_node(root) ? tensor_over_storage(root->node) : NULL;
  if (plain) set_value(root, plain);
}

typedef struct {
  Tensor *const *tensors;
  size_t count;
} Batch;

static void compute_batch(void *data) {
  const Batch *batch = data;
  UOp **nodes = SCRATCH(UOp *, batch->count);
  for (size_t i = 0; i < batch->count; i++) nodes[i] = hold(batch->tensors[i]->node);
  RunOptions options = current_options();
  realize(nodes, batch->count, &options);
}

void realize_tensors(Tensor *const *tensors, size_t count) {
  for (size_t i = 0; i < count; i++) {
    TensorInfo *base = peek_node(tensors[i])->tensor->base->tensor;
    base->is_boundary |= recording != NULL;
  }
  if (recording) return;
  scope_nest(compute_batch, &(Batch){tensors, count}); // so that the nodes are no longer held
  for (size_t i = 0; i < count; i++) {
    drop_sources(root_of(tensors[i]));
    leave_shared_memory(root_of(tensors[i]));
  }
}

int tensor_traverse(PyObject *self, visitproc visit, void *arg) {
  Py_VISIT(((Tensor *)self)->root);
  Py_VISIT(((Tensor *)self)->grad);
  return 0;
}

int tensor_clear(PyObject *self) {
  Py_CLEAR(((Tensor *)self)->grad);
  return 0;
}

void tensor_dealloc(PyObject *self) {
  Tensor *tensor = (Tensor *)self;
  PyObject_GC_UnTrack(self);
  forget_owner(tensor);
  if (tensor->weak_references) PyObject_ClearWeakRefs(self);
  leave_root(tensor);
  tensor_clear(self);
  release(tensor->birthplace);
  replace_node(tensor, NULL);
  Py_TYPE(self)->tp_free(self);
}
