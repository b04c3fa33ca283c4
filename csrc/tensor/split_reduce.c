#include "tensor/schedule.h"

enum { FEW_OUTPUTS = 64, LONG_REDUCTION = 1 << 16, PIECES = 64, PIECE_ALIGNMENT = 64 };

static UOp *slice_axis(UOp *node, int sliced, int64_t start, int64_t end) {
  View view = tensor_view(node);
  Arg spans[MAX_RANK];
  for (int axis = 0; axis < view.rank; axis++)
    spans[axis] =
        axis == sliced ? TUPLE(arg_int(start), arg_int(end)) : TUPLE(arg_int(0), view.shape[axis]);
  return tensor_move(node, OP_SHRINK, arg_tuple(spans, view.rank));
}

UOp *split_reduction(UOp *reduce) {
  UOp *source = reduce->src[0];
  View view = tensor_view(source);
  int64_t outputs = tensor_size(reduce);
  if (outputs >= FEW_OUTPUTS || tensor_size(source) < LONG_REDUCTION * outputs ||
      view.rank == MAX_RANK || !sizes_known(view.shape, view.rank))
    return NULL;
  Op op = (Op)arg_item(reduce->arg, 0).bits;
  uint32_t axes = reduced_axes(reduce, view.rank);
  // The outermost axis that is long enough keeps each piece in one run of memory.
  int cut = 0;
  while (!(axes >> cut & 1)) cut++;
  for (int axis = cut; axis < view.rank && view.shape[cut].integer < PIECES; axis++)
    if (axes >> axis & 1 && view.shape[axis].integer > view.shape[cut].integer) cut = axis;
  int64_t length = view.shape[cut].integer, piece = MAX(length / PIECES, 1);
  if (piece > 2 * (int64_t)PIECE_ALIGNMENT) piece -= piece % PIECE_ALIGNMENT;
  int64_t pieces = length / piece;

  Size shape[MAX_RANK];
  for (int axis = 0; axis < view.rank; axis++) shape[axis + (axis >= cut)] = view.shape[axis];
  shape[cut] = arg_int(pieces);
  shape[cut + 1] = arg_int(piece);
  uint32_t before_cut = (1u << cut) - 1, within_piece = (axes & before_cut) | (axes & ~before_cut)
                                                                                  << 1;
  UOp *grouped = tensor_move(slice_axis(source, cut, 0, pieces * piece), OP_RESHAPE,
                             arg_tuple(shape, view.rank + 1));
  UOp *partials = tensor_contiguous(tensor_reduce(grouped, op, within_piece));
  UOp *total =
      tensor_move(tensor_reduce(partials, op, 1u << cut), OP_RESHAPE, tensor_shape(reduce));
  if (pieces * piece == length) return total;
  return tensor_alu(
      op, SOURCES(total, tensor_reduce(slice_axis(source, cut, pieces * piece, length), op, axes)));
}
