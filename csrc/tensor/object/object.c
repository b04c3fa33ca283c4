#include "tensor/object/object.h"

#include "tensor/graph/body.h"
#include "tensor/object/leaves.h"

TensorHooks tensor_hooks;

static Tensor *first_listed[2]; // by may_have_history

static void list_by_node(Tensor *tensor, const UOp *node) {
  bool is_listed = node && !tensor->birthplace && !tensor->body;
  bool has_history = is_listed && tensor_has_history(node);
  if (is_listed == (tensor->link_in_list != NULL) && has_history == tensor->may_have_history)
    return;
  if (tensor->link_in_list) {
    *tensor->link_in_list = tensor->next_listed;
    if (tensor->next_listed) tensor->next_listed->link_in_list = tensor->link_in_list;
  }
  tensor->may_have_history = has_history;
  tensor->link_in_list = is_listed ? &first_listed[has_history] : NULL;
  if (!is_listed) return;
  tensor->next_listed = *tensor->link_in_list;
  if (tensor->next_listed) tensor->next_listed->link_in_list = &tensor->next_listed;
  *tensor->link_in_list = tensor;
}

static void set_node(Tensor *tensor, UOp *node) {
  UOp *old = tensor->node;
  list_by_node(tensor, node);
  tensor->node = use_node(node);
  if (node) node->tensor->base->tensor->user_count++;
  if (old) old->tensor->base->tensor->user_count--;
  stop_using_node(old);
}

static void replace_node(Tensor *tensor, UOp *node) {
  UOp *former = tensor->former;
  tensor->former = NULL;
  set_node(tensor, node);
  stop_using_node(former);
}

static void note_origin(UOp *node) {
  if (tensor_hooks.note_origin) tensor_hooks.note_origin(node);
}

static void end_hold(void *tensor) { free_tensor(tensor); }

Tensor *hold_tensor(Tensor *tensor) {
  defer(end_hold, keep_tensor(tensor));
  return tensor;
}

Tensor *make_tensor(UOp *node) {
  static uint64_t serial;
  if (node) {
    tensor_info(node);
    note_origin(node);
  }
  Tensor *tensor = (Tensor *)object_alloc(CLASS_RESOURCE, sizeof(Tensor));
  // Not all at once, which compilers do with a string instruction that is slow to start.
  memset(&tensor->node, 0, offsetof(Tensor, grad) - offsetof(Tensor, node));
  tensor->resource.destroy = NULL;
  tensor->owners = 0;
  tensor->grad_request = GRAD_UNSET;
  tensor->serial = ++serial;
  tensor->birthplace = recorder ? recorder->serial : 0;
  tensor->body = body_serial();
  memset(&tensor->grad, 0, sizeof(Tensor) - offsetof(Tensor, grad));
  set_node(tensor, node);
  return hold_tensor(tensor);
}

static void make_stand_in_outside(void *data) {
  Tensor **tensor = data;
  body_trace = NULL;
  *tensor = recorder->make_stand_in(*tensor);
}

// Like the tensor itself, its stand-in is from outside any body that is being traced.
Tensor *made_stand_in(Tensor *tensor) {
  BodyTrace *trace = body_trace;
  if (!trace) return recorder->make_stand_in(tensor);
  ErrorKind error = scope_run(make_stand_in_outside, &tensor);
  body_trace = trace;
  if (error) fail(error, "%s", error_message());
  return tensor;
}

void check_may_change(Tensor *tensor, const char *action) {
  if (root_of(tensor)->body < body_serial())
    fail(ERROR_RUNTIME,
         "the body of a loop, a branch, a vmap or a custom gradient cannot %s a tensor from "
         "outside it, of shape %s: make "
         "that part of its state or its result",
         action, tensor_shape_string(peek_node(tensor)));
}

Tensor *derive_tensor(Tensor *operand, UOp *node) {
  return make_tensor(node == stand_in_for(operand)->node ? tensor_alias(node) : node);
}

static void unlink_view(Tensor *view) {
  *view->link_to_this = view->next_view;
  if (view->next_view) view->next_view->link_to_this = view->link_to_this;
}

static void put_first(Tensor *view) {
  view->next_view = view->root->first_view;
  if (view->next_view) view->next_view->link_to_this = &view->next_view;
  *(view->link_to_this = &view->root->first_view) = view;
  view->is_forgotten = false;
}

// Returns its root, if it had one.
static Tensor *leave_root(Tensor *view) {
  Tensor *root = view->root;
  if (!root) return NULL;
  unlink_view(view);
  release(view->layout);
  view->root = NULL;
  view->layout = NULL;
  view->is_read_only = view->is_detached = false;
  return root;
}

// The last view takes a root that has no owner with it.
static void end_if_unused(Tensor *tensor) {
  if (!tensor || tensor_exists(tensor)) return;
  Tensor *root = leave_root(tensor);
  Tensor *ended[] = {tensor, root && !tensor_exists(root) ? root : NULL};
  for (size_t i = 0; i < COUNT_OF(ended) && ended[i]; i++) {
    if (ended[i]->leaf_number) forget_leaf(ended[i]->leaf_number);
    replace_node(ended[i], NULL);
    release(ended[i]);
  }
}

// Gives the caller the tensor's share in its grad.
static Tensor *swap_grad(Tensor *tensor, Tensor *grad, void **old_wrapper) {
  Tensor *old = tensor->grad;
  *old_wrapper = tensor->grad_wrapper;
  tensor->grad = keep_tensor(grad);
  tensor->grad_wrapper = NULL;
  tensor->has_unread_grad = false;
  return old;
}

// Whether it lives only for the sake of views that gradients do not pass through.
static bool is_only_seen_detached(const Tensor *root) {
  if (root->owners) return false;
  const Tensor *view = root->first_view;
  while (view && view->is_detached) view = view->next_view;
  return !view;
}

static void move_to_storage(void *data) {
  Tensor *root = data;
  UOp *plain = tensor_over_storage(hold(root->node));
  forget_views(root);
  replace_node(root, plain);
}

void drop_unseen_history(Tensor *root) {
  enum { FEW_USERS = 16 }; // or freeing each of many views would look at all the others
  if (!root->may_have_history || root->root || root->former || recorder || body_trace) return;
  UOp *base = root->node->tensor->base;
  if (!base->tensor->result || base->tensor->user_count > FEW_USERS || !tensor_stored(base) ||
      !is_only_seen_detached(root))
    return;
  uint32_t tensors = 1;
  for (const Tensor *view = root->first_view; view; view = view->next_view) {
    if (view->node && node_uses(view->node) > 1) return; // gradients find it by that node
    tensors += view->node != NULL;
  }
  // Without the memory for that, the history stays.
  if (base->tensor->user_count == tensors) scope_run(move_to_storage, root);
}

// A grad can have a grad, to any depth. Releasing can run host code, so it comes last.
void free_tensor(Tensor *tensor) {
  while (tensor && !--tensor->owners) {
    void *wrapper;
    Tensor *grad = swap_grad(tensor, NULL, &wrapper);
    Tensor *root = tensor->root || tensor->first_view ? retain(root_of(tensor)) : NULL;
    end_if_unused(tensor);
    if (root) drop_unseen_history(root);
    release(root);
    if (wrapper) host.release_foreign(wrapper);
    tensor = grad;
  }
}

void store_grad(Tensor *tensor, Tensor *grad) {
  void *wrapper;
  Tensor *old = swap_grad(tensor, grad, &wrapper);
  if (wrapper) host.release_foreign(wrapper);
  free_tensor(old);
}

UOp *peek_node(Tensor *tensor) {
  if (tensor->node) return tensor->node;
  if (!tensor->root) fail(ERROR_RUNTIME, "the Tensor has been freed");
  unlink_view(tensor);
  put_first(tensor);
  UOp *whole = tensor->root->node, *part = tensor_through(whole, tensor->layout),
      *node = tensor_part_of(whole, part);
  tensor->root->has_copied_views |= node != part;
  set_node(tensor, tensor->is_detached ? tensor_mark(node, OP_DETACH) : node);
  tensor->node->tensor->body = MIN(tensor->node->tensor->body, tensor->body);
  return tensor->node;
}

UOp *node_of(Tensor *tensor) { return claim_node(peek_node(stand_in_for(tensor))); }

UOp *operand_of(Tensor *tensor) {
  UOp *node = node_of(tensor);
  return node->tensor->is_tracked && is_no_grad() ? without_gradient(node) : node;
}

UOp *outline_of(Tensor *tensor) {
  return hold(peek_node(recorder ? recorder->find_stand_in(tensor) : tensor));
}

void set_value(Tensor *root, UOp *node) {
  note_origin(node);
  if (root->grad_request == GRAD_REQUIRED) {
    // A tracked base is never cut off from its sources, so each update would keep all before it.
    node = node->tensor->base->tensor->is_tracked ? tensor_snapshot(node) : without_gradient(node);
    node = tensor_track(node, root->leaf_number);
  }
  UOp *old = root->node->tensor->base;
  old->tensor->is_outdated |= old != node->tensor->base;
  forget_views(root);
  replace_node(root, node);
}

bool can_swap_node(const Tensor *root) {
  const UOp *node = root->node;
  if (root->former) return false;
  if (node->tensor->is_tracked && (node->op != OP_TRACK || node->src[0]->tensor->is_tracked))
    return false;
  return !dtype_is_float(node->dtype) || node->tensor->uses == 1;
}

UOpList nodes_with_history(void) {
  UOpList nodes = {0};
  for (Tensor *tensor = first_listed[true], *next; tensor; tensor = next) {
    next = tensor->next_listed;
    list_by_node(tensor, tensor->node);
    if (!tensor->may_have_history) continue;
    if (tensor->node->op != OP_DETACH && dtype_is_float(tensor->node->dtype) &&
        is_only_seen_detached(tensor))
      set_node(tensor, tensor_mark(tensor->node, OP_DETACH));
    LIST_PUSH(nodes, tensor->node);
  }
  return nodes;
}

TensorList live_tensors(void) {
  TensorList tensors = {0};
  for (size_t i = 0; i < COUNT_OF(first_listed); i++)
    for (Tensor *tensor = first_listed[i]; tensor; tensor = tensor->next_listed)
      LIST_PUSH(tensors, tensor);
  return tensors;
}

Tensor *make_view(Tensor *source, Box *layout, UOp *node) {
  Tensor *view = make_tensor(node), *root = root_of(source);
  view->root = root;
  view->layout = retain(layout);
  view->is_read_only = source->is_read_only;
  view->is_detached = source->is_detached;
  put_first(view);
  return view;
}

void forget_views(Tensor *root) {
  root->has_copied_views = false;
  for (Tensor *view = root->first_view; view && (!view->is_forgotten || root->former);
       view = view->next_view) {
    view->is_forgotten = true;
    replace_node(view, NULL);
  }
}

void sever(Tensor *tensor) {
  peek_node(tensor);
  tensor->is_sharer = root_of(tensor)->is_sharer;
  tensor->is_file = root_of(tensor)->is_file;
  end_if_unused(leave_root(tensor));
}
