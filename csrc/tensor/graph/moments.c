// One of the values is subtracted first. The differences are 0 where all are equal, and exact where
// all are close.
#include "tensor/graph/moments.h"

#include "tensor/graph/arithmetic.h"
#include "tensor/graph/formula.h"
#include "tensor/graph/promote.h"

// Near the start, which is read first anyway, but not at it, where data often has an outlier.
enum { PIVOT_PLACE = 5 };

// A gather gives 0 where there is no element.
static UOp *first_or_zero(UOp *x, uint32_t axes) {
  View view = tensor_view(x);
  Size shape[MAX_RANK];
  UOp *indices[MAX_RANK];
  for (int axis = 0; axis < view.rank; axis++)
    shape[axis] = axes >> axis & 1 ? arg_int(1) : view.shape[axis];
  for (int axis = 0; axis < view.rank; axis++)
    indices[axis] = tensor_positions(tensor_device(x), arg_tuple(shape, view.rank), axis);
  return tensor_gather(x, indices, view.rank);
}

static UOp *pivot_of(UOp *x, uint32_t axes) {
  View view = tensor_view(x);
  Arg spans[MAX_RANK];
  for (int axis = 0; axis < view.rank; axis++) {
    int64_t least = (int64_t)size_min(view.shape[axis]), place = MIN(least / 2, PIVOT_PLACE);
    if (axes >> axis & 1 && least < 1) return first_or_zero(x, axes);
    spans[axis] = axes >> axis & 1 ? TUPLE(arg_int(place), arg_int(place + 1))
                                   : TUPLE(arg_int(0), view.shape[axis]);
  }
  return tensor_move(x, OP_SHRINK, arg_tuple(spans, view.rank));
}

UOp *tensor_average(UOp *x, uint32_t axes) {
  View view = tensor_view(x);
  Size count = arg_int(1);
  for (int axis = 0; axis < view.rank; axis++)
    if (axes >> axis & 1) count = size_mul(count, view.shape[axis]);
  UOp *total = tensor_reduce(x, OP_ADD, axes);
  if (count.kind == ARG_UOP)
    count = arg_uop(tensor_literal(tensor_device(x), count.uop, tensor_shape(total)));
  return tensor_binary(OP_FDIV, arg_uop(total), count);
}

typedef struct {
  UOp *pivot, *excess; // of the pivot over the mean
  UOp *centred, *variance;
} Centred;

// The difference is taken each way round: a costly one that was read twice would be stored.
static Centred centred(UOp *x, uint32_t axes) {
  UOp *pivot = tensor_mark(pivot_of(x, axes), OP_DETACH);
  UOp *repeated = tensor_broadcast_to(pivot, tensor_shape(x));
  UOp *excess = tensor_average(minus(repeated, x), axes), *rest = plus(minus(x, repeated), excess);
  return (Centred){pivot, excess, rest, tensor_average(times(rest, rest), axes)};
}

Moments tensor_moments(UOp *x, uint32_t axes) {
  Centred found = centred(x, axes);
  return (Moments){minus(found.pivot, found.excess), found.variance};
}

Deviations tensor_deviations(UOp *x, uint32_t axes) {
  Centred found = centred(x, axes);
  UOp *fixed = tensor_mark(found.excess, OP_DETACH), *drift = minus(fixed, found.excess);
  UOp *rest = plus(minus(x, found.pivot), fixed);
  return (Deviations){rest, drift, minus(found.pivot, found.excess),
                      minus(tensor_average(times(rest, rest), axes), times(drift, drift))};
}

UOp *tensor_standardized(UOp *x, uint32_t axes, Arg epsilon) {
  Centred found = centred(x, axes);
  UOp *variance = tensor_binary(OP_ADD, arg_uop(found.variance), epsilon);
  UOp *scale = unary(OP_RECIP, unary(OP_SQRT, tensor_convert(variance, OP_CAST, x->dtype)));
  scale = tensor_broadcast_to(scale, tensor_shape(x));
  UOp *result = times(found.centred, scale);
  // The stated derivative has no part for an epsilon that is a tensor.
  return epsilon.kind == ARG_UOP ? result
                                 : tensor_formula("standardized", axes, result, SOURCES(x, scale));
}
