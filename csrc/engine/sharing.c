#include "engine/sharing.h"

#include "engine/contents.h"
#include "engine/replay/replay.h"
#include "runtime/loans.h"
#include "tensor/graph/body.h"

// The buffer that the tensor's elements lie in, or NULL.
static Buffer *stored_buffer(UOp *node) {
  UOp *stored = tensor_is_implicit(node) ? NULL : tensor_stored(node->tensor->base);
  return stored ? buffer_of(stored) : NULL;
}

// Copies its value to memory that nothing else has.
static void give_own_memory(Tensor *root) {
  hold_tensor(root);
  bool is_in_graphs = !can_swap_node(root), is_leaf = root->grad_request == GRAD_REQUIRED;
  UOp *old = node_of(root), *copy = tensor_clone(old, is_leaf ? OP_DETACH : OP_ALIAS);
  if (is_in_graphs) tensor_expose(copy); // so that gradients go on flowing through it
  RunOptions options = current_options();
  realize(&copy, 1, &options);
  if (root->node != old) return; // another thread has assigned to it
  UOpList formers = {0};
  LIST_PUSH(formers, root->former ? claim_node(root->former) : old);
  for (Tensor *view = root->first_view; view; view = view->next_view)
    LIST_PUSH(formers, view->former ? claim_node(view->former)
                       : view->node ? claim_node(view->node)
                                    : NULL);
  set_value(root, copy);
  if (!is_in_graphs) return;
  root->former = use_node(*formers.items++);
  for (Tensor *view = root->first_view; view; view = view->next_view)
    view->former = use_node(*formers.items++);
}

bool has_other_users(const Tensor *root) {
  UOp *base = root->node->tensor->base, *stored = tensor_stored(base);
  uint32_t own_tensors = 1;
  for (const Tensor *view = root->first_view; view; view = view->next_view)
    own_tensors += view->node && view->node->tensor->base == base;
  return base->tensor->user_count > own_tensors || (stored != base && node_uses(stored) > 1) ||
         storage_uses(&buffer_of(stored)->storage) > 1;
}

static void prepare_to_share(Tensor *root) {
  const Buffer *own = stored_buffer(root->node);
  if (!own->is_shared && (own->lender || has_other_users(root))) give_own_memory(root);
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

Tensor *borrow_tensor(const Device *device, DType dtype, Arg shape, const int64_t *strides,
                      void *first, Resource *lender, bool is_constant) {
  check_rank(shape.box->count);
  Draft draft;
  draft_init(&draft, shape.box->items, (int)shape.box->count);
  int64_t lowest = 0, highest = 0;
  for (int axis = 0; axis < draft.rank; axis++) {
    draft.strides[axis] = arg_int(strides[axis]);
    *(strides[axis] < 0 ? &lowest : &highest) += strides[axis] * (draft.shape[axis].integer - 1);
  }
  char *start = (char *)first + lowest * dtype_bytes(dtype);
  size_t skew = device_is_host(device) ? 0 : (uintptr_t)start % GPU_ALIGNMENT;
  lowest -= (int64_t)(skew / dtype_bytes(dtype));
  draft.offset = arg_int(-lowest);
  UOp *memory = buffer_node(device->name, highest - lowest + 1, dtype);
  (device_is_host(device) ? buffer_borrow : gpu_borrow)(buffer_of(memory), start - skew, lender);
  if (is_constant) buffer_of(memory)->is_shared = false;
  memory->tensor->reads_shared = !is_constant;
  Tensor *tensor = make_tensor(tensor_through(memory, tracker_of(draft_finish(&draft))));
  tensor->is_sharer = !is_constant;
  return tensor;
}

// While it lasts, the memory has a user, and so is not updated in place.
typedef struct {
  Resource resource;
  Storage *storage;
} StorageLender;

static void end_loan(Resource *lender) { stop_using_storage(((StorageLender *)lender)->storage); }

// Past any loan, or each reinterpretation of another would keep all those before it.
static Storage *owner_of(Buffer *buffer) {
  bool is_loan = buffer->lender && buffer->lender->destroy == end_loan;
  return is_loan ? ((StorageLender *)buffer->lender)->storage : &buffer->storage;
}

static void copy_bytes(UOp *node, void *elements, void *source) {
  host_allocator.copy_in(elements, source, (size_t)tensor_size(node) * dtype_bytes(node->dtype));
}

// Where its first element is, if the others follow in row-major order.
static char *start_of_run(UOp *node, const Buffer *buffer) {
  const Box *tracker = tracker_simplify(node->tensor->tracker);
  View view = tracker_view(tracker);
  if (tracker->count > 1 || tracker_has_mask(tracker) || !size_is_known(view.offset)) return NULL;
  int64_t stride = 1;
  for (int axis = view.rank; axis--; stride *= view.shape[axis].integer)
    if (!size_is_known(view.shape[axis]) ||
        !(size_is(view.shape[axis], 1) || size_is(view.strides[axis], stride)))
      return NULL;
  return (char *)buffer->memory + view.offset.integer * dtype_bytes(node->dtype);
}

UOp *reinterpret_memory(UOp *node, DType dtype, Arg shape) {
  Buffer *source = recorder || body_trace || !tensor_size(node) ? NULL : stored_buffer(node);
  if (!source || !source->memory || !source->storage.is_filled || source->updater ||
      !buffer_is_on_host(source))
    return NULL;
  char *start = start_of_run(node, source);
  if (!start) return NULL;
  int64_t count = tensor_size(node) * dtype_bytes(node->dtype) / MAX(dtype_bytes(dtype), 1);
  if ((uintptr_t)start % MAX(dtype_bytes(dtype), 1)) {
    claim_storage(&source->storage);
    UOp *copy = tensor_filled_by(source->device, dtype, TUPLE(arg_int(count)), copy_bytes, start);
    return tensor_move(copy, OP_RESHAPE, shape);
  }
  UOp *memory = buffer_node(source->device->name, count, dtype);
  StorageLender *lender = resource_new(sizeof *lender, end_loan);
  use_storage(lender->storage = owner_of(source));
  buffer_borrow(buffer_of(memory), start, &lender->resource);
  memory->tensor->reads_shared = buffer_of(memory)->is_shared = source->is_shared;
  return tensor_move(memory, OP_RESHAPE, shape);
}

Resource *lender_of(Tensor *tensor) {
  const Buffer *buffer = stored_buffer(root_of(tensor)->node);
  return buffer ? buffer->lender : NULL;
}

// The memory that strides can describe the tensor in, or NULL.
static Buffer *strided_memory(Tensor *tensor) {
  UOp *node = peek_node(tensor);
  const Box *tracker = tracker_simplify(node->tensor->tracker);
  Buffer *buffer = tracker->count == 1 && !tracker_has_mask(tracker) ? stored_buffer(node) : NULL;
  return buffer && buffer->memory ? buffer : NULL;
}

Buffer *share_tensor(Tensor *tensor, bool may_store, Box **layout) {
  refuse_in_recording("read the value of a tensor");
  realize_tensors(&tensor, 1);
  Tensor *root = hold_tensor(root_of(tensor));
  if (root->has_copied_views) give_own_memory(root); // they would not see the other's writes
  for (Buffer *own; (own = stored_buffer(peek_node(tensor))) && buffer_wait_for_update(own);)
    realize_tensors(&tensor, 1);
  int64_t size = tensor_size(peek_node(tensor));
  if (!size) return NULL;
  // Only where that is no more memory than a copy of the tensor would take.
  if (may_store && !strided_memory(tensor) && tensor_size(root->node) <= size)
    give_own_memory(root);
  if (strided_memory(tensor)) prepare_to_share(root);
  Buffer *buffer = strided_memory(tensor);
  if (!buffer) return NULL;
  claim_storage(&buffer->storage);
  *layout = hold(tracker_simplify(tensor->node->tensor->tracker));
  return buffer;
}
