#include "tensor/graph/dot.h"

#include "tensor/graph/axes.h"

static bool can_multiply(View left, View right) {
  if (!left.rank || !right.rank) return false;
  for (int back = 3; back <= MIN(left.rank, right.rank); back++) {
    Size a = left.shape[left.rank - back], b = right.shape[right.rank - back];
    if (!size_is(a, 1) && !size_is(b, 1) && !arg_same(a, b)) return false;
  }
  return arg_same(left.shape[left.rank - 1], right.shape[MAX(right.rank - 2, 0)]);
}

UOp *tensor_dot(UOp *left, UOp *right) {
  if (!can_multiply(tensor_view(left), tensor_view(right)))
    fail(ERROR_RUNTIME, "cannot multiply matrices of shapes %s and %s", tensor_shape_string(left),
         tensor_shape_string(right));
  int left_rank = tensor_view(left).rank, right_rank = tensor_view(right).rank;
  if (right_rank > 1) right = axes_rotated(right, right_rank - 2, right_rank - 1, right_rank);
  if (right_rank > 1 && left_rank > 1) {
    left = with_new_axes(left, left_rank - 1, 1);
    right = with_new_axes(right, right_rank - 2, 1);
  }
  UOp *products = tensor_alu(OP_MUL, SOURCES(left, right));
  return tensor_reduce_away(products, OP_ADD, run_of_bits(tensor_view(products).rank - 1, 1));
}
