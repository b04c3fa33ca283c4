#include "tensor/graph/node.h"

#include "ir/alu.h"
#include "ir/build.h"
#include "ir/graph.h"
#include "ir/print.h"
#include "ir/verify.h"
#include "rewrite/simplify.h"
#include "tensor/graph/body.h"
#include "tensor/graph/cat.h"
#include "tensor/graph/check.h"

uint64_t tensor_cut_count;
static uint64_t described_count;

int64_t tensor_size(UOp *node) {
  View view = tensor_view(node);
  if (sizes_known(view.shape, view.rank)) return size_product(view.shape, view.rank).integer;
  // Only a graph whose variables have been narrowed is given memory, so this may saturate.
  Wide most = 1;
  for (int axis = 0; axis < view.rank; axis++)
    most = MIN(most * MAX(size_max(view.shape[axis]), 0), INT64_MAX / 16);
  return (int64_t)most;
}

const char *tensor_shape_string(UOp *node) {
  return sizes_string(tensor_view(node).shape, tensor_view(node).rank);
}

bool tensors_alike_in_shape(UOp *a, UOp *b) {
  if (tensor_info(a)->tracker == tensor_info(b)->tracker) return true;
  View first = tensor_view(a), second = tensor_view(b);
  return first.rank == second.rank && sizes_same(first.shape, second.shape, first.rank);
}

bool tensor_is_whole(UOp *node) {
  const TensorInfo *info = tensor_info(node);
  return tracker_is_contiguous(info->tracker) &&
         (info->base == node ||
          arg_same(tracker_size(info->tracker), tracker_size(info->base->tensor->tracker)));
}

bool tensor_will_be_in_order(UOp *node) {
  UOp *base = tensor_info(node)->base;
  return !tensor_is_implicit(node) && tensor_is_whole(node) && !tensor_stored(base) &&
         tensor_size(base) == tensor_size(node);
}

Box *plain_tracker(UOp *node) {
  Box *tracker = tensor_info(node)->tracker;
  return tracker_is_contiguous(tracker)
             ? tracker
             : tracker_contiguous(tracker_view(tracker).shape, tracker_view(tracker).rank);
}

uint32_t reduced_axes(const UOp *reduce_axis, int rank) {
  const Box *axes = arg_item(reduce_axis->arg, 1).box;
  uint32_t mask = 0;
  for (uint32_t i = 0; i < axes->count; i++) {
    if (axes->items[i].integer >= rank)
      fail(ERROR_INDEX, "there is no axis %lld among %d", (long long)axes->items[i].integer, rank);
    mask |= 1u << axes->items[i].integer;
  }
  if (reduce_axis->op == OP_SCAN && axes->count != 1)
    fail(ERROR_VALUE, "a SCAN goes along one axis");
  return mask;
}

Box *tracker_reduced(const Box *tracker, const UOp *reduce_axis) {
  View view = tracker_view(tracker);
  uint32_t axes = reduced_axes(reduce_axis, view.rank);
  Size shape[MAX_RANK];
  for (int axis = 0; axis < view.rank; axis++)
    shape[axis] = axes >> axis & 1 ? arg_int(1) : view.shape[axis];
  return tracker_contiguous(shape, view.rank);
}

// The sources from `first` on must have one shape, and all must be on one device.
static void check_operands(UOp *node, uint32_t first) {
  for (uint32_t i = 1; i < node->source_count; i++) {
    UOp *other = node->src[i];
    if (i > first && !tensors_alike_in_shape(node->src[first], other))
      fail(ERROR_VALUE, "Ops.%s has sources of shapes %s and %s", op_name(node->op),
           tensor_shape_string(node->src[first]), tensor_shape_string(other));
    if (node->src[0]->tensor->device != other->tensor->device)
      fail(ERROR_RUNTIME, "the operands are on different devices, %s and %s",
           arg_chars(tensor_device(node->src[0])), arg_chars(tensor_device(other)));
  }
}

static Box *generated_tracker(UOp *node) {
  UOp *value = node->src[1];
  Box *tracker = node->arg.box;
  bool is_valid = value->op == OP_IOTA ? tracker == tracker_contiguous(&value->arg, 1)
                                       : tracker->count == 1 && !tracker_has_mask(tracker);
  if (!is_valid) fail(ERROR_VALUE, "a generated tensor cannot be moved or masked by its own VIEW");
  return tracker;
}

static Box *indexed_tracker(UOp *node) {
  uint32_t indices = node->source_count - (node->op == OP_GATHER ? 1 : 2);
  if ((int)indices != tensor_view(node->src[0]).rank)
    fail(ERROR_INDEX, "%u indices do not suit the shape %s", indices,
         tensor_shape_string(node->src[0]));
  check_operands(node, 1);
  return plain_tracker(node->src[node->op == OP_GATHER]);
}

static Box *tracker_for(UOp *node) {
  if (node->op == OP_BUFFER)
    return tracker_contiguous((Size[]){arg_int(buffer_node_size(node))}, 1);
  if (tensor_is_generated(node)) return generated_tracker(node);
  const TensorInfo *source = node->source_count ? node->src[0]->tensor : NULL;
  switch (source ? node->op : OP_NOOP) {
  case OP_VIEW:
    return source->tracker == source->base->tensor->tracker
               ? node->arg.box
               : tracker_compose(source->tracker, node->arg.box);
  case OP_REDUCE_AXIS: return tracker_reduced(source->tracker, node);
  case OP_SCAN: reduced_axes(node, tracker_view(source->tracker).rank); // fall through
  case OP_PARAMETER:
  case OP_CONTIGUOUS: return plain_tracker(node->src[0]);
  case OP_CHECK:
    if (!tracker_is_known(source->tracker) || !tensor_size(node->src[0]))
      fail(ERROR_VALUE, "a CHECK cannot have the shape %s", tensor_shape_string(node->src[0]));
    return plain_tracker(node->src[0]);
  case OP_CALL:
    check_operands(node, node->source_count);
    return plain_tracker(node->src[call_output(node)]);
  case OP_AFTER: check_operands(node, 1); return plain_tracker(node->src[1]);
  case OP_CAT: return cat_tracker(node);
  case OP_GATHER:
  case OP_SCATTER: return indexed_tracker(node);
  case OP_COPY:
    if (node->source_count > 1 || node->arg.kind != ARG_STRING ||
        node->src[0]->dtype != node->dtype)
      fail(ERROR_TYPE, "a COPY needs one source of its own dtype, and a device as arg");
    return plain_tracker(node->src[0]);
  default: break;
  }
  if (source && op_is_movement(node->op)) return tracker_move(source->tracker, node->op, node->arg);
  if (source && op_is_marker(node->op)) return source->tracker;
  if (!source || !op_is_elementwise(node->op))
    fail(ERROR_VALUE, "Ops.%s is not a tensor: it has no shape and device", op_name(node->op));
  check_operands(node, 0);
  return plain_tracker(node->src[0]);
}

static bool is_empty(const Box *tracker) {
  View view = tracker_view(tracker);
  for (int axis = 0; axis < view.rank; axis++)
    if (size_is(view.shape[axis], 0)) return true;
  return false;
}

// Every empty tensor is a constant, so no kernel has a loop that is known to be empty.
// BITCAST is left for the device, whose NaN payloads a constant could not carry.
static UOp *constant_of(UOp *node, const Box *tracker) {
  if (node->op == OP_BUFFER) return NULL;
  if (is_empty(tracker)) return uop_int(node->dtype, 0);
  if (node->op == OP_CALL || node->op == OP_CAT) return NULL;
  if (tensor_is_generated(node)) return node->src[1]->op == OP_CONST ? node->src[1] : NULL;
  const TensorInfo *first = node->src[0]->tensor;
  if (!first->constant && node->src[0]->op != OP_BUFFER) return NULL;
  if (is_empty(first->tracker))
    return node->op == OP_REDUCE_AXIS
               ? uop_scalar(node->dtype, alu_identity((Op)arg_item(node->arg, 0).bits, node->dtype))
               : uop_int(node->dtype, 0);
  // Zeros must stay constant: those around an empty view have a base that is never looked at.
  if (op_is_movement(node->op) || op_is_marker(node->op) || node->op == OP_VIEW)
    return tracker_has_mask(tracker) && first->constant != uop_int(node->dtype, 0)
               ? NULL
               : first->constant;
  if (!op_is_elementwise(node->op) || node->op == OP_BITCAST) return NULL;
  UOp *constants[3];
  for (uint32_t i = 0; i < node->source_count; i++)
    if (!(constants[i] = node->src[i]->tensor->constant)) return NULL;
  return uop_fold(uop_new(node->op, node->dtype, constants, node->source_count, NO_ARG));
}

static UOp *at_most(UOp *condition, Size a, Size b) {
  if (!size_less(b, a, true)) return condition;
  return gate_and(condition, uop_at_most(size_to_uop(a, DT_INT64), size_to_uop(b, DT_INT64)));
}

UOp *movement_condition(UOp *node) {
  if (node->op == OP_UNFOLD || node->op == OP_PERMUTE || node->op == OP_STRIDE) return NULL;
  Box *before = node->src[0]->tensor->tracker;
  const Box *entries = node->arg.box;
  UOp *condition = NULL;
  for (uint32_t axis = 0; axis < entries->count; axis++) {
    Arg entry = entries->items[axis];
    bool is_pair = entry.kind == ARG_TUPLE;
    condition = at_most(condition, arg_int(0), is_pair ? arg_item(entry, 0) : entry);
    if (is_pair)
      condition = at_most(condition, node->op == OP_PAD ? arg_int(0) : arg_item(entry, 0),
                          arg_item(entry, 1));
    if (node->op == OP_SHRINK)
      condition = at_most(condition, arg_item(entry, 1), tracker_view(before).shape[axis]);
  }
  if (node->op != OP_RESHAPE) return condition;
  Size old = tracker_size(before), new = size_product(entries->items, (int)entries->count);
  return at_most(at_most(condition, old, new), new, old);
}

// Of a size, or of tuples of them.
static Arg as_bound(Arg sizes) {
  if (sizes.kind != ARG_TUPLE) return sizes.kind == ARG_UOP ? size_as_bound(sizes) : sizes;
  Arg *items = SCRATCH(Arg, sizes.box->count);
  for (uint32_t i = 0; i < sizes.box->count; i++) items[i] = as_bound(arg_item(sizes, i));
  return arg_tuple(items, sizes.box->count);
}

static void check_movement(UOp *node, const Box *tracker) {
  View before = tensor_view(node->src[0]);
  if (view_is_known(tracker_view(tracker)) && view_is_known(before) && node->op != OP_SHRINK)
    return;
  UOp *condition = movement_condition(node);
  if (!condition || uop_equals(uop_as_bound(condition), true)) return;
  Arg shape = as_bound(tensor_shape(node->src[0])), given = as_bound(node->arg);
  fail(ERROR_VALUE, "Ops.%s of the shape %s by %s does not suit the values of the variables",
       op_name(node->op), sizes_string(shape.box->items, shape.box->count),
       sizes_string(given.box->items, given.box->count));
}

static bool passes_gradient(const UOp *node) {
  if (!dtype_is_float(node->dtype) || node->op == OP_DETACH || node->op == OP_BITCAST) return false;
  for (uint32_t i = 0; i < node->source_count; i++)
    if (node->src[i]->tensor->is_tracked) return true;
  return node->op == OP_TRACK;
}

static void note_sources(UOp *node) {
  TensorInfo *info = node->tensor;
  info->has_sums = tensor_is_open_call(node) || tensor_is_order_dependent(node);
  info->is_user = true;
  info->has_checks = tensor_can_fail(node);
  info->reads_parameter = node->op == OP_PARAMETER;
  for (uint32_t i = 0; i < node->source_count; i++) {
    TensorInfo *source = node->src[i]->tensor->base->tensor;
    source->user_count++;
    info->has_sums |= source->has_sums;
    info->has_checks |= source->has_checks;
    info->reads_shared |= source->reads_shared;
    info->reads_parameter |= source->reads_parameter;
  }
  info->reads_shared &= !info->reads_parameter; // it could not be computed at once
}

static void describe(UOp *node) {
  verify_node(node, ERROR_TYPE);
  if (dtype_lanes(node->dtype) > 1)
    fail(ERROR_TYPE, "a tensor cannot have the vector dtype %s", dtype_string(node->dtype));
  Box *tracker = tracker_for(node);
  if (op_is_movement(node->op)) check_movement(node, tracker);
  UOp *constant = constant_of(node, tracker);
  bool is_leaf = node->op == OP_BUFFER || tensor_is_generated(node);
  bool is_view =
      !is_leaf && (op_is_movement(node->op) || op_is_marker(node->op) || node->op == OP_VIEW);
  Arg device = node->op == OP_COPY     ? node->arg
               : node->op == OP_BUFFER ? buffer_node_device(node)
               : is_leaf               ? buffer_node_device(node->src[0])
                                       : tensor_device(node->src[0]);
  TensorInfo *info = node->tensor = part_alloc(sizeof *info);
  info->tracker = retain(tracker);
  info->base = is_view ? node->src[0]->tensor->base : node;
  info->device = retain(device.box);
  info->constant = retain(constant);
  info->serial = ++described_count;
  info->body = body_serial();
  info->is_reader = !is_leaf;
  info->is_tracked = !is_leaf && passes_gradient(node);
  for (uint32_t i = 0; !is_leaf && i < node->source_count; i++) node->src[i]->tensor->uses++;
  if (!is_leaf && !is_view && !constant) note_sources(node);
}

static bool needs_no_sources(const UOp *node) { return node->tensor || tensor_is_generated(node); }

TensorInfo *tensor_describe(UOp *node) {
  bool is_ready = true;
  for (uint32_t i = 0; i < node->source_count && !tensor_is_generated(node); i++)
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

UOp *tensor_stored(UOp *base) {
  if (base->op == OP_BUFFER) return base;
  if (tensor_is_cut(base)) return base->src[0];
  UOp *result = base->tensor->result;
  const Storage *storage = result ? (Storage *)result->tensor->storage : NULL;
  return storage && storage->is_filled ? result : NULL;
}

void tensor_cut(UOp *base) {
  TensorInfo *info = base->tensor;
  uop_stop_using_sources(base);
  // The scope takes over what the node owned, because freeing that now could run host code.
  for (uint32_t i = 0; i < base->source_count; i++) hold(base->src[i]);
  if (arg_object(base->arg)) release(hold(arg_object(base->arg)));
  for (uint32_t i = 0; i < base->source_count; i++) release(base->src[i]);
  tensor_cut_count++;
  base->op = base->written_op = OP_VIEW;
  base->source_count = 1;
  base->src[0] = info->result;
  base->arg = arg_box(retain(info->tracker));
  info->result = NULL;
  info->is_reader = true;
  info->is_tracked = info->has_sums = info->has_checks = false;
}

void tensor_store(UOp *base, UOp *buffer, bool keeps_sources) {
  TensorInfo *info = base->tensor;
  if (tensor_stored(base)) return;
  UOp *planned = info->result;
  info->result = use_node(buffer);
  info->has_sums = info->has_checks = info->reads_shared = false;
  if (!keeps_sources && !tensor_keeps_sources(base)) tensor_cut(base);
  stop_using_node(planned);
}

void tensor_note_lost_constant(UOp *constant, uint64_t reader) {
  UOpList stack = {0};
  LIST_PUSH(stack, constant);
  while (stack.count) {
    UOp *node = stack.items[--stack.count];
    if (tensor_is_generated(node) || node->op == OP_DETACH || !dtype_is_float(node->dtype))
      continue;
    for (uint32_t i = 0; i < node->source_count; i++) {
      if (!node->src[i]->tensor->lost_reader) LIST_PUSH(stack, node->src[i]);
      node->src[i]->tensor->lost_reader = reader;
    }
  }
}

static bool is_exposed(const UOp *node) { return !node->tensor || node->tensor->is_exposed; }

void tensor_expose(UOp *node) {
  if (is_exposed(node)) return;
  Order order = {0};
  order_extend(&order, node, is_exposed);
  for (size_t at = 0; at < order.count; at++)
    if (order.items[at]->tensor) order.items[at]->tensor->is_exposed = true;
}
