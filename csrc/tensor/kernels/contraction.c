#include "tensor/kernels/contraction.h"

#include "ir/bounds.h"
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

static AxisSet walked_by(const UOp *terms, int factor) {
  View view = tensor_view(factor_of(terms, factor));
  AxisSet walked = 0;
  for (int axis = 0; axis < view.rank; axis++)
    walked |= size_is(view.strides[axis], 0) ? 0 : axis_bit((size_t)axis);
  return walked;
}

// The last few ops that make the values, without the views that hide their bounds.
static UOp *unviewed(UOp *node, int depth) {
  UOp *base = node->tensor->base, *sources[3];
  if (base->tensor->constant) return base->tensor->constant;
  if (!depth || !op_is_elementwise(base->op)) return node;
  for (uint32_t i = 0; i < base->source_count; i++) sources[i] = unviewed(base->src[i], depth - 1);
  return uop_with_sources(base, sources);
}

bool multiplies_bytes(const UOp *node) {
  if (node->op != OP_MUL || !dtype_is_int(node->dtype) || !bounds_prove_no_wrap(node)) return false;
  for (int i = 0; i < 2; i++) {
    Wide low = uop_min(node->src[i]), high = uop_max(node->src[i]);
    if (!dtype_holds(DT_INT8, low, high) && !dtype_holds(DT_UINT8, low, high)) return false;
  }
  return true;
}

bool is_inner_sum(UOp *node) {
  enum { NEAR_OPS = 8, WORD = 4 };
  if (node->op != OP_REDUCE_AXIS || !dtype_is_int(node->dtype) || terms_of(node)->op != OP_MUL ||
      arg_item(node->arg, 0).bits != OP_ADD || !tensor_size(node))
    return false;
  UOp *terms = terms_of(node);
  int64_t length = tensor_size(node->src[0]) / tensor_size(node);
  // Both factors walk the blocks as well as the terms. A plain product is better in tiles.
  double shared = extent_of(tensor_view(terms), walked_by(terms, 0) & walked_by(terms, 1));
  return length <= MOST_INNER_TERMS && length % WORD == 0 && shared > (double)length &&
         multiplies_bytes(unviewed(terms, NEAR_OPS));
}

bool is_table(double stored_bytes, UOp *value) {
  return stored_bytes * 8 < (double)tensor_size(value);
}

ProductSides sides_of_product(UOp *reduce, const Processor *processor) {
  UOp *terms = terms_of(reduce);
  if (terms->op != OP_MUL) return (ProductSides){0};
  AxisSet walked[2] = {walked_by(terms, 0), walked_by(terms, 1)};
  Contraction found = contraction_of((Reads){walked, 2, 2});
  View view = tensor_view(terms);
  double rows = extent_of(view, found.rows), columns = extent_of(view, found.columns);
  if (!sides_suit_tiles(rows, columns, processor)) return (ProductSides){0};
  return (ProductSides){MIN(rows, columns), MAX(rows, columns)};
}
