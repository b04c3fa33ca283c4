#include "engine/operands.h"

static Buffer *contiguous_buffer(UOp *node, int64_t size) {
  bool is_in_order = !tensor_is_implicit(node) && tracker_is_contiguous(node->tensor->tracker);
  UOp *stored = is_in_order ? tensor_stored(node->tensor->base) : NULL;
  return stored && buffer_node_size(stored) == size ? buffer_of(stored) : NULL;
}

typedef struct {
  Tensor *const *tensors;
  const int64_t *sizes;
  size_t count;
  Buffer **buffers, **retained;
} Gathering;

// Leaves a reference to each buffer that it finds, but no claim on the nodes.
static void compute_missing(void *data) {
  const Gathering *all = data;
  UOp **nodes = SCRATCH(UOp *, all->count), **pending = SCRATCH(UOp *, all->count);
  UOp **swapped = SCRATCH(UOp *, all->count); // where the copy is to stay, to be made only once
  size_t pending_count = 0;
  for (size_t i = 0; i < all->count; i++) {
    Tensor *tensor = all->tensors[i];
    if (all->buffers[i] || !tensor || !all->sizes[i]) continue;
    UOp *node = peek_node(tensor);
    bool is_in_order = tensor_will_be_in_order(node);
    if (!is_in_order && !tensor->root && !tensor->is_sharer && can_swap_node(tensor))
      swapped[i] = hold(node);
    pending[pending_count++] = nodes[i] = is_in_order ? claim_node(node) : tensor_snapshot(node);
  }
  RunOptions options = current_options();
  realize(pending, pending_count, &options);
  for (size_t i = 0; i < all->count; i++)
    if (all->tensors[i] && swapped[i] && all->tensors[i]->node == swapped[i])
      set_value(all->tensors[i], nodes[i]);
  for (size_t i = 0; i < all->count; i++)
    if (nodes[i])
      all->buffers[i] = all->retained[i] = retain(contiguous_buffer(nodes[i], all->sizes[i]));
}

static void release_retained(void *data) {
  const Gathering *all = data;
  for (size_t i = 0; i < all->count; i++) release(all->retained[i]);
}

Buffer **contiguous_buffers(Tensor *const *tensors, const int64_t *sizes, size_t count) {
  Buffer **buffers = SCRATCH(Buffer *, count);
  LIST(size_t) missing = {0};
  for (size_t i = 0; i < count; i++) {
    if (!tensors[i] || !sizes[i]) continue;
    if ((buffers[i] = contiguous_buffer(peek_node(tensors[i]), sizes[i])))
      claim_storage(&buffers[i]->storage);
    else
      LIST_PUSH(missing, i);
  }
  if (!missing.count) return buffers;
  Gathering *all = scratch(sizeof *all);
  *all = (Gathering){tensors, sizes, count, buffers, SCRATCH(Buffer *, count)};
  defer(release_retained, all);
  scope_nest(compute_missing, all);
  for (size_t i = 0; i < missing.count; i++) claim_storage(&buffers[missing.items[i]]->storage);
  return buffers;
}

static bool has_one_use(const UOp *node) {
  return node_uses(node) == 1 && !node->tensor->is_exposed;
}

bool is_sole_reader(Tensor *tensor, const Buffer *buffer) {
  enum { ITS_NODE_AND_THE_CLAIM = 2 };
  if (tensor->root) return false;
  forget_views(tensor);
  UOp *node = tensor->node, *base = node->tensor->base, *stored = tensor_stored(base);
  while (node != base && has_one_use(node)) node = node->src[0];
  return has_one_use(node) && stored && has_one_use(stored) &&
         stored->tensor->storage == &buffer->storage.resource &&
         storage_uses(&buffer->storage) == ITS_NODE_AND_THE_CLAIM;
}

Buffer *buffer_to_overwrite(Tensor *tensor, int64_t size) {
  UOp *node = peek_node(tensor);
  Buffer *buffer = node->tensor->is_tracked ? NULL : contiguous_buffer(node, size);
  if (!buffer || !buffer->memory || buffer->lender) return NULL;
  claim_storage(&buffer->storage);
  return is_sole_reader(tensor, buffer) ? buffer : NULL;
}
