#include "tensor/graph/lazy.h"

#include "base/platform/clock.h"
#include "base/platform/process.h"
#include "ir/build.h"
#include "ir/graph.h"
#include "ir/print.h"
#include "tensor/object/recorder.h"

enum { LITERAL_SERIAL = -1 };

// Each process counts from elsewhere, so that an unpickled graph never names another's data.
static Arg next_serial(void) {
  static int64_t serial;
  if (!serial) serial = (int64_t)(hash_mix(process_id(), (uint64_t)(clock_seconds() * 1e9)) >> 2);
  return arg_int(serial++);
}

static UOp *described(UOp *node) {
  tensor_info(node);
  return node;
}

UOp *tensor_mark(UOp *node, Op marker) {
  return described(uop_unique(marker, node->dtype, &node, 1, next_serial()));
}

UOp *tensor_track(UOp *node, int64_t owner) {
  return described(uop_new(OP_TRACK, node->dtype, &node, 1, arg_int(owner)));
}

static UOp *distinct(UOp *node) {
  return node->tensor && dtype_is_float(node->dtype) ? tensor_mark(node, OP_TWIN) : described(node);
}

static UOp *numbered_buffer(Arg serial, Arg device, int64_t size, DType dtype) {
  Arg details = TUPLE(device, arg_int(size), arg_dtype(dtype));
  DType pointer = dtype_pointer(dtype, SPACE_GLOBAL);
  if (serial.integer <= LITERAL_SERIAL)
    return uop_new(OP_BUFFER, pointer, NULL, 0, TUPLE(serial, details));
  return uop_unique(OP_BUFFER, pointer, NULL, 0,
                    arg_box(box_unique(ARG_TUPLE, (Arg[]){serial, details}, 2)));
}

UOp *buffer_node(Arg device, int64_t size, DType dtype) {
  return described(numbered_buffer(next_serial(), device, size, dtype));
}

UOp *placeholder_node(size_t number, Arg device, int64_t size, DType dtype) {
  return numbered_buffer(arg_int(LITERAL_SERIAL - 1 - (int64_t)number), device, size, dtype);
}

size_t placeholder_number(const UOp *placeholder) {
  return (size_t)(LITERAL_SERIAL - 1 - arg_item(placeholder->arg, 0).integer);
}

UOp *placeholder_renumbered(const UOp *placeholder, size_t number) {
  return uop_new(
      OP_BUFFER, dtype_pointer(dtype_base(placeholder->dtype), SPACE_GLOBAL), NULL, 0,
      TUPLE(arg_int(LITERAL_SERIAL - 1 - (int64_t)number), arg_item(placeholder->arg, 1)));
}

UOp *tensor_parameter(Arg device, DType dtype, Arg shape) {
  UOp *like = tensor_literal(device, uop_int(dtype, 0), shape);
  return described(uop_new(OP_PARAMETER, dtype, &like, 1, next_serial()));
}

bool tensor_is_literal(const UOp *node) {
  return arg_item(node->src[0]->arg, 0).integer == LITERAL_SERIAL;
}

static UOp *generated(Arg serial, Arg device, UOp *value, Box *tracker) {
  return described(uop_new(OP_VIEW, value->dtype,
                           SOURCES(numbered_buffer(serial, device, 0, value->dtype), value),
                           arg_box(tracker)));
}

static Box *repeating(Arg shape) {
  check_rank(shape.box->count);
  Draft draft;
  draft_init(&draft, shape.box->items, (int)shape.box->count);
  for (int axis = 0; axis < draft.rank; axis++) draft.strides[axis] = arg_int(0);
  return tracker_of(draft_finish(&draft));
}

UOp *tensor_literal(Arg device, UOp *scalar, Arg shape) {
  return generated(arg_int(LITERAL_SERIAL), device, scalar, repeating(shape));
}

UOp *tensor_filled(Arg device, UOp *scalar, Arg shape) {
  for (uint32_t axis = 0; axis < shape.box->count; axis++) {
    note_at_least(arg_item(shape, axis), 0);
    if (size_min(size_as_bound(arg_item(shape, axis))) < 0)
      fail(ERROR_VALUE, "the shape %s has a negative size",
           sizes_string(shape.box->items, shape.box->count));
  }
  return generated(dtype_is_float(scalar->dtype) ? next_serial() : arg_int(LITERAL_SERIAL), device,
                   scalar, repeating(shape));
}

bool is_scalar_expression(UOp *root) {
  Order order = toposort(root);
  for (size_t at = 0; at < order.count; at++) {
    const UOp *node = order.items[at];
    bool is_leaf = node->op == OP_CONST || node->op == OP_DEFINE_VAR || node->op == OP_BIND;
    if (!(is_leaf || op_is_elementwise(node->op)) || dtype_lanes(node->dtype) > 1) return false;
  }
  return true;
}

UOp *tensor_scalar(Arg device, UOp *expression) {
  if (!is_scalar_expression(expression))
    fail(ERROR_TYPE, "a UOp can stand for a number only if it is made of variables and constants");
  // A count such as n * n keeps its value, as a Python number would.
  Size exact = expression->dtype == DT_INT32 ? size_normalised(expression) : NO_ARG;
  if (exact.kind == ARG_UOP && exact.uop->dtype == DT_INT64) expression = exact.uop;
  return tensor_filled(device, expression, arg_tuple(NULL, 0));
}

UOp *tensor_iota(Arg device, DType dtype, int64_t length) {
  Size size = arg_int(length);
  if (length <= 0) return tensor_filled(device, uop_int(dtype, 0), TUPLE(size));
  return generated(arg_int(LITERAL_SERIAL), device, uop_new(OP_IOTA, dtype, NULL, 0, size),
                   tracker_contiguous(&size, 1));
}

static UOp *counting_to(Arg device, int64_t length) {
  return tensor_iota(device, length > INT32_MAX / 2 ? DT_INT64 : DT_INT32, length);
}

UOp *tensor_positions(Arg device, Arg shape, int axis) {
  Draft draft;
  draft_init(&draft, shape.box->items, (int)shape.box->count);
  for (int other = 0; other < draft.rank; other++) draft.strides[other] = arg_int(other == axis);
  return tensor_through(counting_to(device, (int64_t)size_max(draft.shape[axis])),
                        tracker_of(draft_finish(&draft)));
}

UOp *tensor_move(UOp *node, Op op, Arg arg) {
  UOp *moved = uop_new(op, dtype_base(node->dtype), &node, 1, arg);
  bool is_new = !moved->tensor;
  if (tensor_info(moved)->tracker == node->tensor->tracker && node->op != OP_BUFFER) return node;
  return is_new ? moved : distinct(moved);
}

UOp *tensor_through(UOp *node, Box *tracker) {
  return distinct(uop_new(OP_VIEW, dtype_base(node->dtype), &node, 1, arg_box(tracker)));
}

UOp *tensor_broadcast_to(UOp *node, Arg shape) {
  View view = tensor_view(node);
  int added = (int)shape.box->count - view.rank;
  check_rank(shape.box->count);
  if (added < 0)
    fail(ERROR_VALUE, "cannot expand the shape %s to %s", tensor_shape_string(node),
         sizes_string(shape.box->items, shape.box->count));
  if (!added && sizes_same(view.shape, shape.box->items, view.rank)) return node;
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
        text_printf(&shapes, "%s%s", k ? " and " : "", tensor_shape_string(operands[k]));
      fail(ERROR_VALUE, "cannot broadcast the shapes %s", text_string(&shapes));
    }
  }
  return arg_tuple(shape, rank);
}

static void broadcast_together(UOp **operands, size_t count) {
  bool is_aligned = true;
  for (size_t i = 1; i < count; i++) is_aligned &= tensors_alike_in_shape(operands[0], operands[i]);
  Arg shape = is_aligned ? NO_ARG : broadcast_shape(operands, count);
  for (size_t i = 0; !is_aligned && i < count; i++)
    operands[i] = tensor_broadcast_to(operands[i], shape);
}

UOp *tensor_convert(UOp *node, Op op, DType dtype) {
  return node->dtype == dtype ? node : distinct(UOP(op, dtype, node));
}

UOp *tensor_alu(Op op, UOp *const *operands, size_t count) {
  UOp *sources[3];
  broadcast_together(memcpy(sources, operands, count * sizeof(UOp *)), count);
  return distinct(uop_alu(op, sources, count));
}

UOp *tensor_biased_max(UOp *first, UOp *second, int winner) {
  UOp *sources[] = {first, second};
  broadcast_together(sources, 2);
  return distinct(uop_new(OP_MAX, first->dtype, sources, 2, arg_int(winner)));
}

UOp *tensor_reduce(UOp *node, Op op, uint32_t axes) {
  View view = tensor_view(node);
  if ((uint64_t)axes >> view.rank)
    fail(ERROR_INDEX, "the shape %s lacks an axis that is to be reduced",
         tensor_shape_string(node));
  Arg listed[MAX_RANK];
  size_t count = 0;
  for (int axis = 0; axis < view.rank; axis++) {
    if (!(axes >> axis & 1) || size_is(view.shape[axis], 1)) continue;
    if (op == OP_MAX && size_is(size_as_bound(view.shape[axis]), 0))
      fail(ERROR_VALUE, "the empty axis %d of the shape %s has no largest or smallest value", axis,
           tensor_shape_string(node));
    if (op == OP_MAX) note_at_least(view.shape[axis], 1);
    listed[count++] = arg_int(axis);
  }
  return count ? distinct(uop_new(OP_REDUCE_AXIS, node->dtype, &node, 1,
                                  TUPLE(arg_op(op), arg_tuple(listed, count))))
               : node;
}

UOp *tensor_reduce_away(UOp *node, Op op, uint32_t axes) {
  UOp *reduced = tensor_reduce(node, op, axes);
  View view = tensor_view(node);
  Size shape[MAX_RANK];
  size_t rank = 0;
  for (int axis = 0; axis < view.rank; axis++)
    if (!(axes >> axis & 1)) shape[rank++] = view.shape[axis];
  return tensor_move(reduced, OP_RESHAPE, arg_tuple(shape, rank));
}

UOp *tensor_scan(UOp *node, Op op, int axis) {
  return distinct(uop_new(OP_SCAN, node->dtype, &node, 1, TUPLE(arg_op(op), TUPLE(arg_int(axis)))));
}

UOp *tensor_contiguous(UOp *node) {
  UOp *base = tensor_info(node)->base;
  bool is_in_memory = op_is_stored(base->op) || base->op == OP_BUFFER || tensor_is_cut(base);
  if (!tensor_size(node) || (is_in_memory && tensor_is_whole(node))) return node;
  return distinct(UOP(OP_CONTIGUOUS, node->dtype, node));
}

UOp *tensor_clone(UOp *node, Op marker) {
  return described(UOP(OP_CONTIGUOUS, node->dtype, tensor_mark(node, marker)));
}

UOp *tensor_copy_to(UOp *node, Arg device) {
  if (arg_same(tensor_device(node), device)) return node;
  node = tensor_contiguous(node);
  return distinct(uop_new(OP_COPY, node->dtype, &node, 1, device));
}

static UOpList with_indices(UOp *const *values, size_t value_count, UOp *const *indices,
                            size_t count) {
  size_t total = value_count + count;
  UOpList sources = {SCRATCH(UOp *, total), total, total};
  for (size_t i = 0; i < total; i++)
    sources.items[i] = i < value_count ? values[i] : indices[i - value_count];
  broadcast_together(sources.items + 1, sources.count - 1);
  return sources;
}

UOp *tensor_part_of(UOp *whole, UOp *part) {
  enum {
    SMALL_WHOLE = 4096, // elements that are as quick to copy as a kernel is to start
    PARTS_IN_WHOLE = 4, // with fewer, a copy of the whole is in proportion to the read
  };
  UOp *base = whole->tensor->base;
  if (base->op != OP_SCATTER || base->src[0]->tensor->base->op != OP_SCATTER || tensor_stored(base))
    return part;
  int64_t size = tensor_size(base);
  return size > SMALL_WHOLE && tensor_size(part) <= size / PARTS_IN_WHOLE ? tensor_contiguous(part)
                                                                          : part;
}

UOp *tensor_gather(UOp *node, UOp *const *indices, size_t count) {
  if (!count && !tensor_view(node).rank) return node;
  UOpList sources = with_indices(&node, 1, indices, count);
  return tensor_part_of(
      node, distinct(uop_new(OP_GATHER, node->dtype, sources.items, sources.count, NO_ARG)));
}

// The kernel writes into the memory of its first source, or into a copy of that.
static UOp *scatter(UOp *node, UOp *values, UOp *const *indices, size_t count, Op op,
                    bool is_unique) {
  UOpList sources = with_indices(SOURCES(node, values), indices, count);
  if (!tensor_size(node) || !tensor_size(sources.items[1])) return node;
  sources.items[0] = tensor_contiguous(node);
  // Reading that same memory would force the copy, so the values are put aside, which is less.
  if (values->tensor->base == sources.items[0]->tensor->base)
    sources.items[1] = tensor_broadcast_to(distinct(UOP(OP_CONTIGUOUS, values->dtype, values)),
                                           tensor_shape(sources.items[1]));
  return distinct(uop_new(OP_SCATTER, node->dtype, sources.items, sources.count,
                          TUPLE(op == OP_NOOP ? NO_ARG : arg_op(op), arg_bool(is_unique))));
}

UOp *tensor_scatter(UOp *node, UOp *values, UOp *const *indices, size_t count, Op op) {
  return scatter(node, values, indices, count, op, false);
}

UOp *tensor_scatter_apart(UOp *node, UOp *values, UOp *const *indices, size_t count, Op op) {
  return scatter(node, values, indices, count, op, true);
}

// The row-major offset of each element that an unmasked tracker reads from `node`.
static UOp *tensor_offsets(UOp *node, Box *tracker) {
  return tensor_through(counting_to(tensor_device(node), tensor_size(node)), tracker);
}

UOp *tensor_update(UOp *node, Box *tracker, UOp *values, Op op) {
  UOp *offsets = tensor_offsets(node, tracker);
  UOp *flat = tensor_move(node, OP_RESHAPE, TUPLE(tracker_size(node->tensor->tracker)));
  values = tensor_broadcast_to(values, tensor_shape(offsets));
  return tensor_move(scatter(flat, values, &offsets, 1, op, op == OP_NOOP), OP_RESHAPE,
                     tensor_shape(node));
}

UOp *tensor_over_storage(UOp *node) {
  const TensorInfo *info = tensor_info(node);
  if (info->constant)
    return tensor_filled(arg_box(info->device), info->constant, tensor_shape(node));
  UOp *stored = tensor_stored(info->base);
  return stored ? tensor_through(stored, info->tracker) : NULL;
}
