#include "tensor/kernels/contraction.h"

#include "tensor/graph/node.h"

static AxisSet walked_with(Reads reads, AxisSet axes) {
  AxisSet walked = 0;
  for (size_t i = 0; i < reads.count; i++) walked |= reads.items[i] & axes ? reads.items[i] : 0;
  return walked;
}

Contraction contraction_along(Reads reads, size_t column) {
  AxisSet all = walked_with(reads, UINT64_MAX);
  AxisSet rows = all & axis_bit(column) ? all & ~walked_with(reads, axis_bit(column)) : 0;
  return (Contraction){rows, rows ? all & ~walked_with(reads, rows) : 0};
}

Contraction contraction_of(Reads reads) {
  Contraction found = {0};
  for (AxisSet left = walked_with(reads, UINT64_MAX); left && !found.rows;
       left ^= axis_bit(innermost_of(left)))
    found = contraction_along(reads, innermost_of(left));
  return found;
}

static double extent_of(View view, AxisSet axes) {
  double extent = 1;
  for (; axes; axes &= axes - 1) extent *= (double)size_max(view.shape[__builtin_ctzll(axes)]);
  return extent;
}

static UOp *terms_of(const UOp *reduce) {
  UOp *terms = reduce->src[0]->tensor->base;
  return terms->op == OP_CAST && !terms->tensor->constant ? terms->src[0]->tensor->base : terms;
}

bool is_inner_sum(UOp *node) {
  if (node->op != OP_REDUCE_AXIS || !dtype_is_int(node->dtype) || terms_of(node)->op != OP_MUL ||
      arg_item(node->arg, 0).bits != OP_ADD)
    return false;
  return tensor_size(node->src[0]) / MOST_INNER_TERMS <= tensor_size(node);
}

ProductSides sides_of_product(UOp *reduce, const Processor *processor) {
  UOp *terms = terms_of(reduce);
  if (terms->op != OP_MUL) return (ProductSides){0};
  AxisSet walked[2] = {0};
  for (int i = 0; i < 2; i++) {
    View factor = tensor_view(factor_of(terms, i));
    for (int axis = 0; axis < factor.rank; axis++)
      walked[i] |= size_is(factor.strides[axis], 0) ? 0 : axis_bit((size_t)axis);
  }
  Contraction found = contraction_of((Reads){walked, 2, 2});
  View view = tensor_view(terms);
  double rows = extent_of(view, found.rows), columns = extent_of(view, found.columns);
  if (!sides_suit_tiles(rows, columns, processor)) return (ProductSides){0};
  return (ProductSides){MIN(rows, columns), MAX(rows, columns)};
}
