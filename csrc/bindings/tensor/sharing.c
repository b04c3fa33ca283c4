// Which tensor the writes of another library show in.
#include "bindings/jit/recording.h"

Buffer *stored_buffer(UOp *node) {
  UOp *stored = tensor_is_implicit(node) ? NULL : tensor_stored(node->tensor->base);
  return stored ? buffer_of(stored) : NULL;
}

void give_own_memory(Tensor *root) {
  bool is_in_graphs = !can_swap_node(root), is_leaf = root->grad_request == GRAD_REQUIRED;
  UOp *old = node_of(root), *copy = tensor_clone(old, is_leaf ? OP_DETACH : OP_ALIAS);
  if (is_in_graphs) tensor_expose(copy); // so that gradients go on flowing through it
  RunOptions options = current_options();
  realize(&copy, 1, &options);
  if (root->node != old) return; // another thread has assigned to it
  UOpList formers = {0};
  LIST_PUSH(formers, root->former ? hold(root->former) : old);
  for (Tensor *view = root->first_view; view; view = view->next_view)
    LIST_PUSH(formers, view->former ? hold(view->former) : view->node ? hold(view->node) : NULL);
  set_value(root, copy);
  if (!is_in_graphs) return;
  root->former = retain(*formers.items++);
  for (Tensor *view = root->first_view; view; view = view->next_view)
    view->former = retain(*formers.items++);
}

bool has_other_users(const Tensor *root) {
  UOp *base = root->node->tensor->base, *stored = tensor_stored(base);
  uint32_t own_tensors = 1;
  for (const Tensor *view = root->first_view; view; view = view->next_view)
    own_tensors += view->node && view->node->tensor->base == base;
  return base->tensor->user_count > own_tensors ||
         (stored != base && stored->object.references > 1) ||
         stored->tensor->storage->object.references > 1;
}

void prepare_to_share(Tensor *root) {
  if (!stored_buffer(root->node)->is_shared && has_other_users(root)) give_own_memory(root);
  Buffer *buffer = stored_buffer(root->node);
  if (!buffer) return;
  UOp *base = root->node->tensor->base;
  root->is_sharer = buffer->is_shared = true;
  base->tensor->reads_shared = tensor_stored(base)->tensor->reads_shared = true;
}

void leave_shared_memory(Tensor *root) {
  if (root->is_sharer || !root->node->tensor->base->tensor->reads_shared) return;
  const Buffer *buffer = stored_buffer(root->node);
  if (buffer && buffer->is_shared) give_own_memory(root);
}

void compute_if_reads_shared(Tensor *tensor) {
  Tensor *root = root_of(tensor);
  if (!recording && root->node->tensor->base->tensor->reads_shared) realize_tensors(&root, 1);
}
