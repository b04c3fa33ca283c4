// The mean is one of the values plus the average distance from it. Rounding that sum leaves an
// error, which is known, and is taken out of the results.
//
// What is the same along the axes is worked out again at the full shape. The loops hoist it,
// whereas broadcasting it would take a kernel.
#include "tensor/moments.h"

#include "tensor/arithmetic.h"
#include "tensor/formula.h"
#include "tensor/promote.h"

// Near the start, which is read first anyway, but not at it, where data often has an outlier.
enum { PIVOT_PLACE = 5 };

typedef struct {
  UOp *pivot, *offset;
} Mean;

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

// Gives the mean in both shapes: with the axes of length 1, and with those of `x`.
static Mean mean_of(UOp *x, uint32_t axes, Mean *spread_out) {
  // As a mere view, it would make all that reads it seem as costly as `x`, and so worth storing.
  UOp *pivot = UOP(OP_CAST, x->dtype, tensor_mark(pivot_of(x, axes), OP_DETACH));
  spread_out->pivot = tensor_broadcast_to(pivot, tensor_shape(x));
  UOp *offset = tensor_average(minus(x, spread_out->pivot), axes);
  spread_out->offset = tensor_broadcast_to(offset, tensor_shape(x));
  return (Mean){pivot, offset};
}

static UOp *sum_of(Mean mean) { return plus(mean.pivot, mean.offset); }

// By how much `sum` is too large.
static UOp *excess_of(Mean mean, UOp *sum) {
  return tensor_mark(minus(minus(sum, mean.pivot), mean.offset), OP_DETACH);
}

// No value is nearer to the mean than its rounded sum is, so this does not cancel.
static UOp *variance_of(UOp *centred, Mean mean, uint32_t axes) {
  UOp *excess = excess_of(mean, sum_of(mean));
  return minus(tensor_average(times(centred, centred), axes), times(excess, excess));
}

Moments tensor_moments(UOp *x, uint32_t axes) {
  Mean spread_out, mean = mean_of(x, axes, &spread_out);
  return (Moments){sum_of(mean), variance_of(minus(x, sum_of(spread_out)), mean, axes)};
}

UOp *tensor_standardized(UOp *x, uint32_t axes, Arg epsilon) {
  Mean spread_out, mean = mean_of(x, axes, &spread_out);
  UOp *sum = sum_of(spread_out), *centred = minus(x, sum);
  UOp *variance = tensor_binary(OP_ADD, arg_uop(variance_of(centred, mean, axes)), epsilon);
  UOp *scale = unary(OP_RECIP, unary(OP_SQRT, tensor_convert(variance, OP_CAST, x->dtype)));
  scale = tensor_broadcast_to(scale, tensor_shape(x));
  UOp *result = fused(centred, scale, times(excess_of(spread_out, sum), scale));
  // The stated derivative has no part for an epsilon that is a tensor.
  return epsilon.kind == ARG_UOP ? result
                                 : tensor_formula("standardized", axes, result, SOURCES(x, scale));
}
