#include "tensor/object/recorder.h"

#include "ir/build.h"
#include "tensor/graph/node.h"

_Thread_local Recorder *recorder;

void note_condition(UOp *condition) {
  UOp *before = recorder->condition;
  if (!condition) return;
  for (UOp *rest = before; rest; rest = rest->op == OP_AND ? rest->src[0] : NULL)
    if (rest == condition || (rest->op == OP_AND && rest->src[1] == condition)) return;
  recorder->condition = retain(gate_and(before, condition));
  release(before);
}

void note_at_least(Size size, int64_t least) {
  if (!size_is_known(size) && recorder && size_min(size) < least)
    note_condition(uop_at_most(int_like(size.uop, least), size.uop));
}

void note_movement(UOp *node) {
  if (!recorder) return;
  if (node->op == OP_TWIN) node = node->src[0];
  if (op_is_movement(node->op)) note_condition(movement_condition(node));
  for (int axis = 0; axis < tensor_view(node).rank; axis++)
    note_at_least(tensor_view(node).shape[axis], 0);
}
