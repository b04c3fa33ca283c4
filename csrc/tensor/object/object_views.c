// The movements of a Tensor: which give a view, and with what layout.
#include "tensor/object/object.h"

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

static Tensor *moved_copy(UOp *moved) {
  bool is_deep = moved->tensor->tracker->count > MOST_VIEWS;
  return make_tensor(is_deep ? tensor_contiguous(moved) : moved);
}

Tensor *move_tensor(Tensor *source, Op op, Arg arg) {
  if (!op_is_movement(op)) fail(ERROR_TYPE, "Ops.%s is not a movement", op_name(op));
  source = stand_in_for(source);
  UOp *node = operand_of(source);
  UOp *moved = op == OP_EXPAND ? tensor_broadcast_to(node, arg) : tensor_move(node, op, arg);
  note_movement(moved);
  if (moved == node) moved = tensor_alias(node);
  if (op == OP_PAD) return moved_copy(moved);
  Box *before = source->root ? source->layout : plain_tracker(node);
  Box *layout =
      before == node->tensor->tracker ? moved->tensor->tracker : moved_layout(before, op, arg);
  if (layout->count > 1) return moved_copy(moved);
  bool repeats = repeats_elements(op, arg, tracker_view(before), tracker_view(layout));
  UOp *part = tensor_part_of(node, moved);
  Tensor *view = make_view(source, layout, part);
  root_of(view)->has_copied_views |= part != moved;
  view->is_read_only |= repeats;
  view->is_detached |= node != source->node;
  return view;
}

static Arg span_of(Pick pick) {
  if (!pick.count) return TUPLE(arg_int(0), arg_int(0));
  int64_t last = pick.first + (pick.count - 1) * pick.step;
  return TUPLE(arg_int(MIN(pick.first, last)), arg_int(MAX(pick.first, last) + 1));
}

Tensor *picked_view(Tensor *source, const Pick *picks, size_t count) {
  View view = tensor_view(outline_of(source));
  Arg spans[MAX_RANK], steps[MAX_RANK], shape[MAX_RANK];
  size_t axis = 0, rank = 0;
  bool has_steps = false, has_other_axes = false;
  for (const Pick *pick = picks; pick < picks + count; pick++) {
    bool is_new = pick->kind == PICK_NEW_AXIS, is_all = pick->kind == PICK_ALL;
    has_other_axes |= is_new || pick->kind == PICK_ONE;
    if (pick->kind != PICK_ONE) {
      check_rank(rank + 1);
      shape[rank++] = is_all ? view.shape[axis] : arg_int(is_new ? 1 : pick->count);
    }
    if (is_new) continue;
    spans[axis] = is_all ? TUPLE(arg_int(0), view.shape[axis]) : span_of(*pick);
    steps[axis] = arg_int(pick->count > 1 ? pick->step : 1);
    has_steps |= !size_is(steps[axis++], 1);
  }
  Tensor *picked = move_tensor(source, OP_SHRINK, arg_tuple(spans, axis));
  if (has_steps) picked = move_tensor(picked, OP_STRIDE, arg_tuple(steps, axis));
  return has_other_axes ? move_tensor(picked, OP_RESHAPE, arg_tuple(shape, rank)) : picked;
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

Tensor *diagonal_view(Tensor *source) {
  source = stand_in_for(source);
  UOp *node = operand_of(source);
  Box *own = diagonal_of(plain_tracker(node));
  Tensor *view = make_view(source, source->root ? diagonal_of(source->layout) : own,
                           tensor_through(node, own));
  view->is_detached |= node != source->node;
  return view;
}

Tensor *detached_view(Tensor *source) {
  source = stand_in_for(source);
  UOp *node = node_of(source);
  Tensor *view = make_view(source, source->root ? source->layout : plain_tracker(node),
                           tensor_mark(node, OP_DETACH));
  view->is_detached = true;
  view->grad_request = GRAD_REFUSED;
  return view;
}
