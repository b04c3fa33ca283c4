#include "engine/contents.h"

#include "engine/history.h"
#include "engine/operands.h"
#include "engine/replay/replay.h"
#include "tensor/object/update.h"

static UOp *unallocated(const Device *device, DType dtype, Arg shape) {
  if (!sizes_known(shape.box->items, (int)shape.box->count))
    fail(ERROR_TYPE, "the sizes of an empty tensor must be integers");
  int64_t size = tracker_size(tracker_contiguous(shape.box->items, (int)shape.box->count)).integer;
  return tensor_move(buffer_node(device->name, size, dtype), OP_RESHAPE, shape);
}

UOp *tensor_empty(const Device *device, DType dtype, Arg shape) {
  UOp *node = unallocated(device, dtype, shape);
  buffer_allocate(buffer_of(node->tensor->base));
  return node;
}

UOp *tensor_filled_by(const Device *device, DType dtype, Arg shape,
                      void (*fill)(UOp *node, void *elements, void *data), void *data) {
  trim_histories();
  UOp *node = unallocated(device, dtype, shape);
  if (!tensor_size(node)) return node;
  Buffer *buffer = buffer_of(node->tensor->base);
  fill(node, buffer_allocate_to_fill(buffer), data);
  buffer->storage.is_filled = true;
  return node;
}

int64_t bound_size(UOp *node, Size size) {
  size = size_as_bound(size);
  if (!size_is_known(size))
    fail(ERROR_VALUE, "a tensor of shape %s has a variable with no value",
         tensor_shape_string(node));
  return size.integer;
}

static Buffer *host_buffer_like(const Buffer *like) {
  Buffer *buffer = buffer_new(device_named(arg_string("INTERP")), like->size, like->dtype);
  buffer_allocate(buffer);
  return buffer;
}

static bool is_in_order(UOp *node) { return !tensor_is_implicit(node) && tensor_is_whole(node); }

Buffer *host_copy_of(UOp *node) {
  UOp *stored = is_in_order(node) ? tensor_stored(node->tensor->base) : NULL;
  bool is_new = !stored;
  if (is_new) {
    UOp *copy = tensor_snapshot(node);
    RunOptions options = current_options();
    realize(&copy, 1, &options);
    stored = tensor_stored(copy);
  }
  Buffer *buffer = hold(buffer_of(stored));
  if (is_new && buffer_is_on_host(buffer)) return buffer;
  Buffer *copy = host_buffer_like(buffer);
  transfer(copy, buffer);
  return copy;
}

Buffer *take_contents(Tensor *tensor) {
  sever(tensor);
  if (!is_in_order(tensor->node)) replace_value(tensor, tensor_snapshot(tensor->node));
  realize_tensors(&tensor, 1);
  UOp *stored = is_in_order(tensor->node) ? tensor_stored(tensor->node->tensor->base) : NULL;
  Buffer *buffer = stored ? buffer_of(stored) : NULL;
  if (buffer && buffer->memory && buffer_is_on_host(buffer) && !buffer->lender) {
    claim_storage(&buffer->storage);
    if (is_sole_reader(tensor, buffer)) return buffer;
  }
  return host_copy_of(node_of(tensor));
}

static void check_bytes(UOp *node, size_t bytes) {
  size_t needed =
      (size_t)bound_size(node, tracker_size(node->tensor->tracker)) * dtype_bytes(node->dtype);
  if (bytes != needed)
    fail(ERROR_VALUE, "a tensor of %s with the shape %s takes %zu bytes, not %zu",
         dtype_string(node->dtype), tensor_shape_string(node), needed, bytes);
}

typedef struct {
  const void *elements;
  size_t bytes;
} Given;

static void copy_given(UOp *node, void *elements, void *data) {
  const Given *given = data;
  check_bytes(node, given->bytes);
  memcpy(elements, given->elements, given->bytes);
}

Tensor *load_tensor(const Device *device, DType dtype, Arg shape, const void *elements,
                    size_t bytes) {
  return make_tensor(tensor_filled_by(device, dtype, shape, copy_given, &(Given){elements, bytes}));
}

void read_tensor(Tensor *tensor, void *elements, size_t bytes) {
  refuse_in_recording("read the value of a tensor");
  realize_tensors(&tensor, 1);
  UOp *node = node_of(tensor);
  check_bytes(node, bytes);
  if (bytes) memcpy(elements, host_copy_of(node)->memory, bytes);
}
