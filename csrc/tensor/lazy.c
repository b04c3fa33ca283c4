#include "tensor/lazy.h"

#include <unistd.h>

#include "base/clock.h"
#include "ir/alu.h"
#include "ir/build.h"
#include "ir/graph.h"
#include "ir/print.h"
#include "ir/verify.h"

static const char *shape_string(UOp *node) {
  return sizes_string(tensor_view(node).shape, tensor_view(node).rank);
}

static Box *plain_tracker(UOp *node) {
  Box *tracker = tensor_info(node)->tracker;
  return tracker_is_contiguous(tracker)
             ? tracker
             : tracker_contiguous(tracker_view(tracker).shape, tracker_view(tracker).rank);
}

static bool have_same_shape(UOp *a, UOp *b) {
  View first = tensor_view(a), second = tensor_view(b);
  return first.rank == second.rank && sizes_same(first.shape, second.shape, first.rank);
}

uint32_t reduced_axes(const UOp *reduce_axis, int rank) {
  const Box *axes = arg_item(reduce_axis->arg, 1).box;
  uint32_t mask = 0;
  for (uint32_t i = 0; i < axes->count; i++) {
    if (axes->items[i].integer >= rank)
      fail(ERROR_INDEX, "cannot reduce axis %lld of %d axes", (long long)axes->items[i].integer,
           rank);
    mask |= 1u << axes->items[i].integer;
  }
  return mask;
}

static Arg reduced_shape(View view, uint32_t axes) {
  Size shape[MAX_RANK];
  for (int axis = 0; axis < view.rank; axis++)
    shape[axis] = axes >> axis & 1 ? arg_int(1) : view.shape[axis];
  return arg_tuple(shape, view.rank);
}

Box *tracker_reduced(const Box *tracker, const UOp *reduce_axis) {
  View view = tracker_view(tracker);
  return tracker_contiguous(reduced_shape(view, reduced_axes(reduce_axis, view.rank)).box->items,
                            view.rank);
}

static void check_operands(UOp *node) {
  for (uint32_t i = 0; i < node->source_count; i++) {
    UOp *first = node->src[0], *other = node->src[i];
    if (!have_same_shape(first, other))
      fail(ERROR_VALUE, "Ops.%s has sources of shapes %s and %s", op_name(node->op),
           shape_string(first), shape_string(other));
    if (first->tensor->device != other->tensor->device)
      fail(ERROR_RUNTIME, "the operands are on different devices, %s and %s",
           arg_chars(arg_box(first->tensor->device)), arg_chars(arg_box(other->tensor->device)));
  }
}

static bool is_generated(const UOp *node) {
  if (node->op != OP_VIEW || node->source_count != 2) return false;
  UOp *value = node->src[1];
  return value->op == OP_CONST ||
         (value->op == OP_IOTA && node->arg.box == tracker_contiguous(&value->arg, 1));
}

static Box *tracker_for(UOp *node) {
  if (node->op == OP_BUFFER)
    return tracker_contiguous((Size[]){arg_int(buffer_node_size(node))}, 1);
  if (is_generated(node)) return node->arg.box;
  if (op_is_movement(node->op))
    return tracker_move(node->src[0]->tensor->tracker, node->op, node->arg);
  if (node->op == OP_REDUCE_AXIS) return tracker_reduced(node->src[0]->tensor->tracker, node);
  if (!op_is_elementwise(node->op) && node->op != OP_CONTIGUOUS)
    fail(ERROR_VALUE, "Ops.%s is not a tensor: it has no shape and device", op_name(node->op));
  check_operands(node);
  return plain_tracker(node->src[0]);
}

static void describe(UOp *node) {
  verify_node(node, ERROR_TYPE);
  Box *tracker = tracker_for(node);
  if (!view_is_known(tracker_view(tracker)))
    fail(ERROR_TYPE, "the sizes of a tensor must be integers");
  if (dtype_lanes(node->dtype) > 1)
    fail(ERROR_TYPE, "a tensor cannot have the vector dtype %s", dtype_string(node->dtype));
  if (node->op == OP_VIEW && (tracker->count > 1 || tracker_has_mask(tracker)))
    fail(ERROR_VALUE, "a constant tensor cannot be masked");
  TensorInfo *info = heap_alloc(sizeof *info);
  info->tracker = retain(tracker);
  info->base = op_is_movement(node->op) ? node->src[0]->tensor->base : node;
  bool is_leaf = node->op == OP_BUFFER || node->op == OP_VIEW;
  info->device = retain(is_leaf ? buffer_node_device(node->op == OP_VIEW ? node->src[0] : node).box
                                : node->src[0]->tensor->device);
  node->tensor = info;
}

static bool needs_no_sources(const UOp *node) { return node->tensor || node->op == OP_VIEW; }

TensorInfo *tensor_describe(UOp *node) {
  bool is_ready = true;
  for (uint32_t i = 0; i < node->source_count && node->op != OP_VIEW; i++)
    is_ready &= node->src[i]->tensor != NULL;
  if (is_ready) {
    describe(node);
    return node->tensor;
  }
  Order order = {0};
  order_extend(&order, node, needs_no_sources);
  for (size_t i = 0; i < order.count; i++)
    if (!order.items[i]->tensor) describe(order.items[i]);
  return node->tensor;
}

static UOp *described(UOp *node) {
  tensor_info(node);
  return node;
}

static UOp *numbered_buffer(int64_t serial, Arg device, int64_t size, DType dtype) {
  Arg details = TUPLE(device, arg_int(size), arg_dtype(dtype));
  return uop_new(OP_BUFFER, dtype_pointer(dtype, SPACE_GLOBAL), NULL, 0,
                 TUPLE(arg_int(serial), details));
}

UOp *buffer_node(Arg device, int64_t size, DType dtype) {
  // Each process counts from elsewhere, so that an unpickled graph never names another's data.
  static int64_t serial;
  if (!serial) serial = (int64_t)(hash_mix(getpid(), (uint64_t)(clock_seconds() * 1e9)) >> 2);
  return described(numbered_buffer(serial++, device, size, dtype));
}

static UOp *generated(Arg device, UOp *value, Box *tracker) {
  return described(uop_new(OP_VIEW, value->dtype,
                           SOURCES(numbered_buffer(-1, device, 0, value->dtype), value),
                           arg_box(tracker)));
}

UOp *tensor_const(Arg device, UOp *constant, Arg shape) {
  check_rank(shape.box->count);
  Draft draft;
  draft_init(&draft, shape.box->items, (int)shape.box->count);
  for (int axis = 0; axis < draft.rank; axis++) draft.strides[axis] = arg_int(0);
  return generated(device, constant, tracker_of(draft_finish(&draft)));
}

static UOp *const_like(UOp *node, UOp *constant, Arg shape) {
  return tensor_const(arg_box(tensor_info(node)->device), constant, shape);
}

UOp *tensor_iota(Arg device, DType dtype, int64_t length) {
  Size size = arg_int(length);
  if (length <= 0) return tensor_const(device, uop_int(dtype, 0), TUPLE(size));
  return generated(device, uop_new(OP_IOTA, dtype, NULL, 0, size), tracker_contiguous(&size, 1));
}

UOp *tensor_move(UOp *node, Op op, Arg arg) {
  DType dtype = dtype_base(node->dtype);
  if (op == OP_RESHAPE && node->op == OP_RESHAPE) {
    tracker_move(tensor_info(node)->tracker, op,
                 arg); // so that an error names the shape that the user sees
    node = node->src[0];
  }
  UOp *moved = described(uop_new(op, dtype, &node, 1, arg)), *constant = tensor_constant(node);
  if (moved->tensor->tracker == node->tensor->tracker && node->op != OP_BUFFER) return node;
  if (!tensor_size(node) || !tensor_size(moved))
    return const_like(node, uop_int(dtype, 0), tensor_shape(moved));
  return constant && op != OP_PAD ? const_like(node, constant, tensor_shape(moved)) : moved;
}

UOp *tensor_broadcast_to(UOp *node, Arg shape) {
  View view = tensor_view(node);
  int added = (int)shape.box->count - view.rank;
  check_rank(shape.box->count);
  if (added < 0)
    fail(ERROR_VALUE, "cannot expand the shape %s to %s", shape_string(node),
         sizes_string(shape.box->items, shape.box->count));
  if (added) {
    Size aligned[MAX_RANK];
    for (int axis = 0; axis < added + view.rank; axis++)
      aligned[axis] = axis < added ? arg_int(1) : view.shape[axis - added];
    node = tensor_move(node, OP_RESHAPE, arg_tuple(aligned, added + view.rank));
  }
  return tensor_move(node, OP_EXPAND, shape);
}

static Arg broadcast_shape(UOp *const *operands, size_t count) {
  Size shape[MAX_RANK];
  int rank = 0;
  for (size_t i = 0; i < count; i++) rank = MAX(rank, tensor_view(operands[i]).rank);
  for (int axis = 0; axis < rank; axis++) shape[axis] = arg_int(1);
  for (size_t i = 0; i < count; i++) {
    View view = tensor_view(operands[i]);
    for (int axis = 0; axis < view.rank; axis++) {
      Size *common = &shape[rank - view.rank + axis];
      if (size_is(*common, 1)) *common = view.shape[axis];
      if (size_is(view.shape[axis], 1) || arg_same(*common, view.shape[axis])) continue;
      Text shapes = {0};
      for (size_t k = 0; k < count; k++)
        text_printf(&shapes, "%s%s", k ? " and " : "", shape_string(operands[k]));
      fail(ERROR_VALUE, "cannot broadcast the shapes %s", text_string(&shapes));
    }
  }
  return arg_tuple(shape, rank);
}

// BITCAST is left for the device, whose NaN payloads a constant could not carry.
static UOp *folded(UOp *node) {
  UOp *constants[3];
  for (uint32_t i = 0; i < described(node)->source_count; i++)
    if (!(constants[i] = tensor_constant(node->src[i]))) return node;
  if (node->op == OP_BITCAST && tensor_size(node)) return node;
  return const_like(node, uop_fold(uop_with_sources(node, constants)), tensor_shape(node));
}

UOp *tensor_convert(UOp *node, Op op, DType dtype) {
  return node->dtype == dtype ? node : folded(UOP(op, dtype, node));
}

UOp *tensor_alu(Op op, UOp *const *operands, size_t count) {
  UOp *sources[3];
  bool is_aligned = true;
  for (size_t i = 1; i < count; i++) is_aligned &= have_same_shape(operands[0], operands[i]);
  Arg shape = is_aligned ? NO_ARG : broadcast_shape(operands, count);
  for (size_t i = 0; i < count; i++)
    sources[i] = is_aligned ? operands[i] : tensor_broadcast_to(operands[i], shape);
  return folded(uop_alu(op, sources, count));
}

UOp *tensor_reduce(UOp *node, Op op, uint32_t axes) {
  View view = tensor_view(node);
  Arg listed[MAX_RANK];
  size_t count = 0;
  for (int axis = 0; axis < view.rank; axis++) {
    if (!(axes >> axis & 1) || size_is(view.shape[axis], 1)) continue;
    if (op == OP_MAX && size_is(view.shape[axis], 0))
      fail(ERROR_VALUE, "the empty axis %d of the shape %s has no largest or smallest value", axis,
           shape_string(node));
    listed[count++] = arg_int(axis);
  }
  if (!tensor_size(node))
    return const_like(node, uop_scalar(node->dtype, alu_identity(op, node->dtype)),
                      reduced_shape(view, axes));
  return count ? described(uop_new(OP_REDUCE_AXIS, node->dtype, &node, 1,
                                   TUPLE(arg_op(op), arg_tuple(listed, count))))
               : node;
}

UOp *tensor_contiguous(UOp *node) {
  UOp *base = tensor_info(node)->base;
  bool is_whole =
      tracker_is_contiguous(node->tensor->tracker) && tensor_size(node) == tensor_size(base);
  if (!tensor_size(node) || (is_whole && (base->op == OP_BUFFER || base->op == OP_CONTIGUOUS)))
    return node;
  return described(UOP(OP_CONTIGUOUS, node->dtype, node));
}

UOp *tensor_stored(UOp *base) {
  if (base->op == OP_BUFFER) return base;
  UOp *result = base->tensor->result;
  const Storage *storage = result ? (Storage *)result->tensor->storage : NULL;
  return storage && storage->is_filled ? result : NULL;
}

UOp *tensor_over_storage(UOp *node) {
  UOp *base = tensor_info(node)->base, *stored = tensor_stored(base);
  if (!stored || stored == base) return node;
  UOpList moves = {0};
  for (; node != base; node = node->src[0]) LIST_PUSH(moves, node);
  node = tensor_move(stored, OP_RESHAPE, tensor_shape(base));
  while (moves.count--)
    node = tensor_move(node, moves.items[moves.count]->op, moves.items[moves.count]->arg);
  return node;
}
