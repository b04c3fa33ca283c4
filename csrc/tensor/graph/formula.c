// The derivatives of the elementary functions, and those that are stated for formulas. They are
// differentiated in turn, so a branch that is not taken is given a harmless input: its gradient of
// 0 would not hide an infinity.
#include "tensor/graph/formula.h"

#include "tensor/graph/arithmetic.h"
#include "tensor/graph/convolution.h"
#include "tensor/graph/moments.h"
#include "tensor/graph/resample.h"
#include "tensor/graph/windows.h"

typedef struct {
  UOp *const *operands;
  UOp *x; // the operand that the gradient is for
  UOp *value, *gradient;
  bool is_first;
  uint32_t axes;
} Step;

static UOp *inverse_root(UOp *a) { return unary(OP_RECIP, unary(OP_SQRT, a)); }
static UOp *one_less_square(UOp *x) { return fused(negated(x), x, number(x, 1)); }

static UOp *of_asin(Step at) { return times(at.gradient, inverse_root(one_less_square(at.x))); }
static UOp *of_acos(Step at) { return negated(of_asin(at)); }
static UOp *of_atan(Step at) { return over(at.gradient, fused(at.x, at.x, number(at.x, 1))); }
static UOp *of_sinh(Step at) { return times(at.gradient, unary(OP_COSH, at.x)); }
static UOp *of_cosh(Step at) { return times(at.gradient, unary(OP_SINH, at.x)); }
static UOp *of_expm1(Step at) { return times(at.gradient, unary(OP_EXP, at.x)); }
static UOp *of_log1p(Step at) { return over(at.gradient, shifted(at.x, 1)); }
static UOp *of_step(Step at) { return number(at.x, 0); }
static UOp *of_atanh(Step at) { return over(at.gradient, one_less_square(at.x)); }

// 1 / sqrt(x * x + term), without overflow.
static UOp *inverse_distance(UOp *x, double term) {
  UOp *size = magnitude(x), *is_huge = is_above(size, 0x1p28), *two = number(x, 2);
  UOp *modest = choose(is_huge, two, x);
  return choose(is_huge, unary(OP_RECIP, choose(is_huge, size, two)),
                inverse_root(fused(modest, modest, number(x, term))));
}

static UOp *of_asinh(Step at) { return times(at.gradient, inverse_distance(at.x, 1)); }
static UOp *of_acosh(Step at) { return times(at.gradient, inverse_distance(at.x, -1)); }

// As in PyTorch, nothing flows where a value has been rounded to its limit.
static UOp *unless_saturated(Step at, UOp *is_inside, UOp *slope) {
  return only_if(is_inside, times(only_if(is_inside, at.gradient), slope));
}

// y (1 - y) and 1 - y y would cancel as y nears 1.
static UOp *of_sigmoid(Step at) {
  UOp *y = at.value, *slope = times(y, unary(OP_SIGMOID, negated(at.x)));
  return unless_saturated(at, binary(OP_AND, differs(y, 0), differs(y, 1)), slope);
}

static UOp *of_tanh(Step at) {
  UOp *size = magnitude(at.value), *sum = shifted(size, 1);
  UOp *decay = unary(OP_EXP, scaled(magnitude(at.x), -2));
  return unless_saturated(at, differs(size, 1), times(times(sum, sum), decay));
}

// Of the integral of height * exp(-rate * x * x).
static UOp *of_bell(Step at, double rate, double height) {
  UOp *is_far = is_above(magnitude(at.x), 40), *x = unless(is_far, at.x);
  UOp *slope = scaled(unary(OP_EXP, scaled(times(x, x), -rate)), height);
  return unless(is_far, times(unless(is_far, at.gradient), slope));
}

static UOp *of_erf(Step at) { return of_bell(at, 1, M_2_SQRTPI); }
static UOp *of_normal_cdf(Step at) { return of_bell(at, 0.5, M_2_SQRTPI * M_SQRT1_2 / 2); }

static UOp *of_power(Step at) {
  UOp *base = at.operands[0], *exponent = at.operands[1];
  if (at.is_first) {
    UOp *varies = differs(exponent, 0);
    UOp *lower = binary(OP_POW, base, only_if(varies, shifted(exponent, -1)));
    return only_if(varies, times(at.gradient, times(exponent, lower)));
  }
  UOp *varies = binary(OP_OR, differs(base, 0), is_below(exponent, 0));
  UOp *logarithm = scaled(unary(OP_LOG2, choose(varies, base, number(base, 1))), M_LN2);
  return only_if(varies, times(at.gradient, times(at.value, logarithm)));
}

static UOp *(*const function_derivatives[OP_COUNT])(Step at) = {
    [OP_EXPM1] = of_expm1,     [OP_LOG1P] = of_log1p,
    [OP_SIGMOID] = of_sigmoid, [OP_SINH] = of_sinh,
    [OP_COSH] = of_cosh,       [OP_TANH] = of_tanh,
    [OP_ASIN] = of_asin,       [OP_ACOS] = of_acos,
    [OP_ATAN] = of_atan,       [OP_ASINH] = of_asinh,
    [OP_ACOSH] = of_acosh,     [OP_ATANH] = of_atanh,
    [OP_ERF] = of_erf,         [OP_NORMAL_CDF] = of_normal_cdf,
    [OP_POW] = of_power,       [OP_TRUNC] = of_step,
    [OP_FLOOR] = of_step,      [OP_ROUND] = of_step,
};

UOp *function_derivative(UOp *node, UOp *value, UOp *gradient, uint32_t source) {
  if (!function_derivatives[node->op])
    fail(ERROR_RUNTIME, "Ops.%s has no gradient", op_name(node->op));
  return function_derivatives[node->op](
      (Step){node->src, node->src[source], value, gradient, .is_first = !source});
}

static UOp *at_least(UOp *a, double limit) {
  return choose(is_below(a, limit), number(a, limit), a);
}
static UOp *bounded_log(UOp *a) { return at_least(scaled(unary(OP_LOG2, a), M_LN2), -100); }

// Of a probability and its target. PyTorch's floor keeps that of a saturated sigmoid finite.
static UOp *of_cross_entropy(Step at) {
  UOp *p = at.operands[0], *rest = minus(number(p, 1), p);
  return times(at.gradient, at.is_first
                                ? over(minus(p, at.operands[1]), at_least(times(p, rest), 1e-12))
                                : minus(bounded_log(rest), bounded_log(p)));
}

// The second operand is the inverse of the deviation, and is only there to be read.
static UOp *of_standardized(Step at) {
  if (!at.is_first) return NULL;
  UOp *along = tensor_average(times(at.gradient, at.value), at.axes);
  UOp *centred = minus(at.gradient, tensor_average(at.gradient, at.axes));
  return times(fused(negated(at.value), along, centred), at.operands[1]);
}

static UOp *of_softplus(Step at) { return times(at.gradient, unary(OP_SIGMOID, at.x)); }
static UOp *of_overwritten(Step at) { return at.gradient; }

typedef struct {
  const char *name;
  size_t operand_count;
  UOp *(*derivative)(Step at);
} Formula;

static const Formula formulas[] = {
    {"softplus", 1, of_softplus},
    {"standardized", 2, of_standardized},
    {"overwritten", 1, of_overwritten},
    {"cross_entropy", 2, of_cross_entropy},
};

// Linear maps, whose operands have other shapes. The third item of the arg has their geometry.
static const struct {
  const char *name;
  uint32_t operand_count;
  UOp *(*derivative)(UOp *marker, UOp *gradient, uint32_t source);
} linear_maps[] = {
    {"responses", 2, convolution_derivative}, {"images", 2, convolution_derivative},
    {"filters", 2, convolution_derivative},   {"windows", 1, windows_derivative},
    {"linear", 1, resampling_derivative},     {"nearest", 1, resampling_derivative},
};

bool formula_is(const UOp *marker, const char *name) {
  Arg arg = marker->arg;
  return arg.kind == ARG_TUPLE && arg.box->count && arg_item(arg, 0).kind == ARG_STRING &&
         strcmp(name, arg_chars(arg_item(arg, 0))) == 0;
}

static const Formula *formula_of(UOp *marker) {
  for (uint32_t i = 1; i < marker->source_count; i++)
    if (!tensors_alike_in_shape(marker->src[0], marker->src[i]))
      fail(ERROR_VALUE, "the operands of a FORMULA must have the shape of its value");
  for (size_t i = 0; arg_is_tuple(marker->arg, 2) && i < COUNT_OF(formulas); i++)
    if (formula_is(marker, formulas[i].name) &&
        formulas[i].operand_count == marker->source_count - 1)
      return &formulas[i];
  fail(ERROR_VALUE, "the arg of a FORMULA must name a function that takes its operands");
}

UOp *formula_marker(const char *name, uint32_t axes, UOp *value, UOp *const *operands,
                    size_t count) {
  UOp **sources = SCRATCH(UOp *, count + 1);
  sources[0] = value;
  memcpy(sources + 1, operands, count * sizeof(UOp *));
  return uop_new(OP_FORMULA, value->dtype, sources, count + 1,
                 TUPLE(arg_string(name), arg_int(axes)));
}

uint32_t formula_axes(const UOp *marker) {
  if (marker->arg.kind != ARG_TUPLE || marker->arg.box->count < 2)
    fail(ERROR_VALUE, "the arg of a FORMULA must have a function and its axes");
  return (uint32_t)arg_item(marker->arg, 1).bits;
}

UOp *formula_result(UOp *marker) {
  UOp *result = UOP(OP_CAST, marker->dtype, marker);
  tensor_info(result);
  return result;
}

UOp *tensor_formula(const char *name, uint32_t axes, UOp *value, UOp *const *operands,
                    size_t count) {
  UOp *marker = formula_marker(name, axes, value, operands, count);
  formula_of(marker);
  return formula_result(marker);
}

UOp *formula_derivative(UOp *marker, UOp *value, UOp *gradient, uint32_t source) {
  if (formula_is(marker, "checkpoint")) return source ? NULL : gradient;
  if (formula_is(marker, "untraced custom"))
    fail(ERROR_RUNTIME, "custom gradients that use others can be taken only to the third order");
  if (!source) return NULL;
  for (size_t i = 0; arg_is_tuple(marker->arg, 3) && i < COUNT_OF(linear_maps); i++)
    if (formula_is(marker, linear_maps[i].name) &&
        linear_maps[i].operand_count == marker->source_count - 1)
      return linear_maps[i].derivative(marker, gradient, source);
  const Formula *formula = formula_of(marker);
  return formula->derivative((Step){marker->src + 1, marker->src[source], value, gradient,
                                    .is_first = source == 1, .axes = formula_axes(marker)});
}
