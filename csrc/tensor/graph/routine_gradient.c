// The gradients of routines, which are those of matrix factorisations. Each is written in terms of
// the routine's outputs, so it can be differentiated in turn. Where there is a choice, it is
// PyTorch's: a matrix that is taken to be symmetric gets a symmetric gradient.
#include "tensor/graph/arithmetic.h"
#include "tensor/graph/axes.h"
#include "tensor/graph/routine.h"

// Matrices are in the last two axes. A gradient may be NULL, which stands for zeros.
enum { ROWS = 2, COLUMNS = 1 };

static int axis_of(UOp *a, int from_end) {
  if (tensor_view(a).rank < from_end)
    fail(ERROR_VALUE, "the shape %s is not that of a matrix", tensor_shape_string(a));
  return tensor_view(a).rank - from_end;
}

static Size length_of(UOp *a, int from_end) { return tensor_view(a).shape[axis_of(a, from_end)]; }

static UOp *transposed(UOp *a) {
  return a ? axes_rotated(a, axis_of(a, ROWS), axis_of(a, COLUMNS), axis_of(a, 0)) : NULL;
}

// With an axis of length 1 that comes to be `from_end`.
static UOp *with_axis(UOp *a, int from_end) {
  return with_new_axes(a, axis_of(a, from_end - 1), 1);
}

static UOp *product(UOp *a, UOp *b) {
  if (!a || !b) return NULL;
  UOp *terms = times(with_axis(a, ROWS), with_axis(transposed(b), ROWS + 1));
  View view = tensor_view(terms);
  return tensor_move(tensor_reduce(terms, OP_ADD, 1u << (view.rank - 1)), OP_RESHAPE,
                     arg_tuple(view.shape, view.rank - 1));
}

static UOp *difference(UOp *a, UOp *b) { return sum_of(a, b ? negated(b) : NULL); }
static UOp *skew(UOp *a) { return difference(a, transposed(a)); }

static UOp *padded(UOp *a, int from_end, Size first, Size last) {
  return a ? axis_reframed(a, axis_of(a, from_end), first, last) : NULL;
}
static UOp *before(UOp *a, int from_end, Size end) {
  return a ? axis_narrowed(a, axis_of(a, from_end), arg_int(0), end) : NULL;
}
static UOp *after(UOp *a, int from_end, Size start) {
  return a ? axis_narrowed(a, axis_of(a, from_end), start, length_of(a, from_end)) : NULL;
}

// The row less the column.
static UOp *depth_in(UOp *a) {
  return minus(tensor_positions(tensor_device(a), tensor_shape(a), axis_of(a, ROWS)),
               tensor_positions(tensor_device(a), tensor_shape(a), axis_of(a, COLUMNS)));
}
static UOp *is_above_diagonal(UOp *a) {
  return binary(OP_CMPLT, depth_in(a), whole_number(depth_in(a), 0));
}
static UOp *is_off_diagonal(UOp *a) {
  return binary(OP_CMPNE, depth_in(a), whole_number(depth_in(a), 0));
}
static UOp *identity_like(UOp *a) { return unless(is_off_diagonal(a), number(a, 1)); }
static UOp *lower_mirrored(UOp *a) { return choose(is_above_diagonal(a), transposed(a), a); }

// `values` on the diagonal and `rest` off it, in a matrix like `square`.
static UOp *with_diagonal(UOp *square, UOp *values, UOp *rest) {
  UOp *zeros = number(square, 0);
  return choose(is_off_diagonal(square), rest ? rest : zeros,
                values ? with_axis(values, ROWS) : zeros);
}

// Over (column's value + sign * row's value). The diagonal is not used, but must stay finite.
static UOp *over_gaps(UOp *a, UOp *values, double sign) {
  if (!a) return NULL;
  UOp *gaps = plus(with_axis(values, ROWS), scaled(with_axis(values, COLUMNS), sign));
  return over(a, choose(is_off_diagonal(a), gaps, number(a, 1)));
}

// These two give NaN where `a` is singular.
static UOp *upper_inverse(UOp *a) {
  return tensor_routine("upper_inverse", arg_tuple(NULL, 0), (UOp *[]){a, a}, 1, 2)[0];
}

static UOp *solved(UOp *a, UOp *b) {
  UOp *faults = tensor_literal(tensor_device(a), uop_int(DT_INT32, 0),
                               arg_tuple(tensor_view(a).shape, axis_of(a, ROWS)));
  return tensor_routine("solve", arg_tuple(NULL, 0), (UOp *[]){b, faults, a, b}, 2, 4)[0];
}

typedef struct {
  UOp *const *outputs, *const *inputs;
  UOp *const *given; // the gradient of each output
  UOp **parts;       // for that of each input
} Use;

static void of_solve(Use use) {
  use.parts[1] = solved(transposed(use.inputs[0]), use.given[0]);
  use.parts[0] = negated(product(use.parts[1], transposed(use.outputs[0])));
}

static void of_det(Use use) {
  UOp *scale = with_new_axes(times(use.given[0], use.outputs[0]), axis_of(use.inputs[0], ROWS), 2);
  use.parts[0] = times(solved(transposed(use.inputs[0]), identity_like(use.inputs[0])), scale);
}

static void of_upper_inverse(Use use) {
  use.parts[0] = negated(
      product(product(transposed(use.outputs[0]), use.given[0]), transposed(use.outputs[0])));
}

static void of_cholesky(Use use) {
  UOp *upper = transposed(use.outputs[0]), *inverse = upper_inverse(upper);
  UOp *middle = lower_mirrored(product(upper, unless(is_above_diagonal(upper), use.given[0])));
  use.parts[0] = scaled(product(product(inverse, middle), transposed(inverse)), 0.5);
}

static void of_eigh(Use use) {
  UOp *values = use.outputs[0], *vectors = use.outputs[1];
  UOp *turn = over_gaps(skew(product(transposed(vectors), use.given[1])), values, -1);
  UOp *left = turn ? product(vectors, with_diagonal(vectors, use.given[0], scaled(turn, 0.5)))
                   : times(vectors, with_axis(use.given[0], ROWS));
  use.parts[0] = product(left, transposed(vectors));
}

// What the gradient of tall singular vectors has outside their span, over their values.
static UOp *outside_span(UOp *vectors, UOp *gradient, UOp *overlap, UOp *values) {
  if (!gradient || arg_same(length_of(vectors, ROWS), length_of(vectors, COLUMNS))) return NULL;
  return over(minus(gradient, product(vectors, overlap)), with_axis(values, ROWS));
}

static void of_svd(Use use) {
  UOp *u = use.outputs[0], *values = use.outputs[1], *vt = use.outputs[2],
      *v_given = transposed(use.given[2]);
  UOp *u_overlap = product(transposed(u), use.given[0]), *v_overlap = product(vt, v_given);
  UOp *turn = sum_of(over_gaps(skew(sum_of(u_overlap, v_overlap)), values, -1),
                     over_gaps(skew(difference(u_overlap, v_overlap)), values, 1));
  UOp *left = turn ? product(u, with_diagonal(turn, use.given[1], scaled(turn, 0.5)))
                   : times(u, with_axis(use.given[1], ROWS));
  left = sum_of(left, outside_span(u, use.given[0], u_overlap, values));
  use.parts[0] =
      sum_of(product(left, vt),
             product(u, transposed(outside_span(transposed(vt), v_given, v_overlap, values))));
}

// Q's further columns follow from its first ones. With D those, each as it is after a reflection,
// less the identity, and Z = (the bottom of D) / (its top), they are the identity's plus D Z'.
static UOp *through_complement(UOp *q, UOp *signs, UOp *gradient) {
  Size count = length_of(q, COLUMNS), rest = length_of(gradient, COLUMNS);
  signs = with_axis(tensor_convert(signs, OP_CAST, q->dtype), ROWS);
  UOp *d = minus(times(q, signs), identity_like(q)), *top = before(d, ROWS, count);
  UOp *inverse = solved(top, identity_like(top)), *z = product(after(d, ROWS, count), inverse);
  UOp *w = product(product(transposed(gradient), d), transposed(inverse));
  UOp *of_z = minus(padded(w, ROWS, count, arg_int(0)),
                    padded(product(transposed(z), w), ROWS, arg_int(0), rest));
  return times(plus(product(gradient, z), of_z), signs);
}

static void of_qr(Use use) {
  Size count = length_of(use.outputs[2], 1), width = length_of(use.inputs[0], COLUMNS);
  UOp *q = before(use.outputs[0], COLUMNS, count), *r = before(use.outputs[1], ROWS, count);
  UOp *of_q = before(use.given[0], COLUMNS, count), *of_r = before(use.given[1], ROWS, count);
  if (use.given[0] && !arg_same(length_of(use.given[0], COLUMNS), count))
    of_q = plus(of_q, through_complement(q, use.outputs[2], after(use.given[0], COLUMNS, count)));
  // The further columns of a wide matrix are Q times those of R.
  UOp *of_rest = arg_same(width, count) ? NULL : after(of_r, COLUMNS, count);
  of_q = sum_of(of_q, product(after(use.inputs[0], COLUMNS, count), transposed(of_rest)));
  r = before(r, COLUMNS, count);
  of_r = transposed(before(of_r, COLUMNS, count));
  if (of_r) of_r = unless(is_above_diagonal(of_r), of_r);
  UOp *middle = lower_mirrored(difference(product(r, of_r), product(transposed(of_q), q)));
  UOp *square = product(sum_of(of_q, product(q, middle)), transposed(upper_inverse(r)));
  use.parts[0] = sum_of(padded(square, COLUMNS, arg_int(0), size_sub(width, count)),
                        padded(product(q, of_rest), COLUMNS, count, arg_int(0)));
}

static const struct {
  const char *name;
  uint32_t float_count, output_count, input_count; // the outputs that are floats come first
  void (*rule)(Use use);
} rules[] = {
    {"cholesky", 1, 2, 1, of_cholesky},
    {"det", 1, 1, 1, of_det},
    {"eigh", 2, 2, 1, of_eigh},
    {"qr", 2, 3, 1, of_qr},
    {"solve", 1, 2, 2, of_solve},
    {"svd", 3, 3, 1, of_svd},
    {"upper_inverse", 1, 1, 1, of_upper_inverse},
};

UOp **routine_gradients(UOp *call, UOp *const *given) {
  const char *name = routine_name(call_kernel(call));
  uint32_t count = call_output_count(call);
  UOp **outputs = SCRATCH(UOp *, count), **parts = SCRATCH(UOp *, call->source_count);
  for (uint32_t i = 0; i < count; i++) tensor_info(outputs[i] = call_sibling(call, i));
  uint32_t floats = count;
  while (floats && !dtype_is_float(outputs[floats - 1]->dtype)) floats--;
  for (size_t i = 0; i < COUNT_OF(rules); i++) {
    if (strcmp(rules[i].name, name) != 0 || rules[i].float_count != floats ||
        rules[i].output_count != count || count + rules[i].input_count != call->source_count)
      continue;
    rules[i].rule((Use){outputs, call->src + count, given, parts + count});
    return parts;
  }
  fail(ERROR_RUNTIME, "the routine %s has no gradient", name);
}
