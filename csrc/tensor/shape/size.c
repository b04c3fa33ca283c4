#include "tensor/shape/size.h"

#include "ir/alu.h"
#include "ir/build.h"
#include "ir/graph.h"
#include "rewrite/polynomial.h"
#include "rewrite/simplify.h"

static Size checked(Wide value) {
  if (value != (int64_t)value)
    fail(ERROR_OVERFLOW, "a size, stride or offset does not fit in 64 bits");
  return arg_int((int64_t)value);
}

Size size_from_uop(UOp *node) {
  node = rewrite(node, &sym);
  return node->op == OP_CONST ? checked(uop_min(node)) : arg_uop(node);
}

enum { MOST_NODES = 256 }; // of a size that is given its normal form, which bounds the recursion

static bool is_index_type(DType t) { return t == DT_INT32 || t == DT_INT64; }

static bool is_arithmetic(const UOp *node) {
  Op op = node->op;
  return op == OP_ADD || op == OP_MUL || op == OP_IDIV || op == OP_MOD || op == OP_MAX;
}

// Whether it is computed in int32 throughout, and nothing wraps.
static bool is_narrow(const UOp *node, int *budget) {
  if (--*budget < 0 || node->dtype != DT_INT32) return false;
  if (node->op == OP_CAST) return !is_index_type(node->src[0]->dtype);
  return !is_arithmetic(node) ||
         (((node->op != OP_ADD && node->op != OP_MUL) || bounds_prove_no_wrap(node)) &&
          is_narrow(node->src[0], budget) && is_narrow(node->src[1], budget));
}

// The same arithmetic in another type. The budget ends below 0 if that cannot hold its operands.
static UOp *computed_in(UOp *node, DType t, int *budget) {
  if (--*budget < 0) return uop_int(t, 1);
  if (node->op == OP_CAST && is_index_type(node->src[0]->dtype))
    return computed_in(node->src[0], t, budget);
  if (is_arithmetic(node)) {
    UOp *first = computed_in(node->src[0], t, budget);
    return uop_binary(node->op, first, computed_in(node->src[1], t, budget));
  }
  if (node->op == OP_CONST && dtype_holds(t, uop_min(node), uop_max(node)))
    return uop_int(t, uop_min(node));
  if (node->dtype == DT_INT64 && t == DT_INT32) *budget = -1;
  return uop_cast(node, t);
}

Size size_normalised(UOp *node) {
  if (!is_index_type(node->dtype) || is_narrow(node, &(int){MOST_NODES}) ||
      !size_has_variable(arg_uop(node)))
    return size_from_uop(node);
  int budget = MOST_NODES;
  UOp *widened = computed_in(node, DT_INT64, &budget);
  if (budget < 0) return size_from_uop(node);
  Size wide = size_from_uop(widened);
  if (size_is_known(wide)) return wide;
  budget = MOST_NODES;
  UOp *narrowed = computed_in(wide.uop, DT_INT32, &budget);
  return budget >= 0 && is_narrow(narrowed, &(int){MOST_NODES}) ? size_from_uop(narrowed) : wide;
}

Size size_from_arg(Arg value) {
  if (size_is_known(value)) return value;
  if (value.kind == ARG_LARGE_INT) return checked(arg_exact(value));
  if (value.kind != ARG_UOP || !dtype_is_signed(value.uop->dtype) ||
      dtype_lanes(value.uop->dtype) > 1)
    fail(ERROR_TYPE, "sizes must be integers of at most 64 bits, or UOps of a signed integer type");
  return size_normalised(value.uop);
}

UOp *size_to_uop(Size a, DType t) {
  return size_is_known(a) ? uop_int(t, a.integer) : uop_cast(a.uop, t);
}

static UOp *bound_value(UOp *original, UOp *copy, void *context) {
  (void)context;
  return original->op == OP_BIND ? copy->src[1] : copy;
}

static bool evaluate_directly(const UOp *node, const Map *values, int *budget, Scalar *value) {
  if (node->op == OP_BIND && !values) node = node->src[1];
  if (node->op == OP_DEFINE_VAR) node = values ? map_get(values, node) : NULL;
  if (!node || --*budget < 0 || dtype_lanes(node->dtype) > 1) return false;
  if (node->op == OP_CONST) *value = uop_const_lane(node, 0);
  if (!op_is_elementwise(node->op)) return node->op == OP_CONST;
  Scalar operands[3] = {0};
  for (uint32_t i = 0; i < node->source_count; i++)
    if (!evaluate_directly(node->src[i], values, budget, &operands[i])) return false;
  *value =
      elementwise_exec(node->op, node->dtype, node->src[node->source_count - 1]->dtype, operands);
  return true;
}

bool uop_evaluate(const UOp *node, const Map *values, Scalar *value) {
  enum { MOST_NODES = 256 };
  return evaluate_directly(node, values, &(int){MOST_NODES}, value);
}

UOp *uop_as_bound(UOp *node) {
  Scalar value;
  if (dtype_is_exact(node->dtype) && uop_evaluate(node, NULL, &value))
    return uop_scalar(node->dtype, value);
  return rewrite(graph_map(node, bound_value, NULL), &sym);
}

Size size_as_bound(Size a) { return size_is_known(a) ? a : size_from_uop(uop_as_bound(a.uop)); }

static DType type_of(Size a) {
  if (!size_is_known(a)) return a.uop->dtype == DT_INT64 ? DT_INT64 : DT_INT32;
  return a.integer == (int32_t)a.integer ? DT_INT32 : DT_INT64;
}

Size size_apply(Op op, Size a, Size b) {
  if (size_is_known(a) && size_is_known(b))
    return checked(alu_exact(op, DT_INT64, (Wide[3]){a.integer, b.integer}));
  DType t = MAX(type_of(a), type_of(b));
  Wide left = MAX(wide_abs(size_min(a)), wide_abs(size_max(a))),
       right = MAX(wide_abs(size_min(b)), wide_abs(size_max(b)));
  if ((op == OP_MUL && left * right > INT32_MAX) || (op == OP_ADD && left + right > INT32_MAX))
    t = DT_INT64;
  return size_normalised(uop_binary(op, size_to_uop(a, t), size_to_uop(b, t)));
}

bool size_less(Size a, Size b, bool otherwise) {
  if (size_is_known(a) && size_is_known(b)) return a.integer < b.integer;
  DType t = MAX(type_of(a), type_of(b));
  return resolve(uop_less(size_to_uop(a, t), size_to_uop(b, t)), otherwise);
}

Size size_smaller(Size a, Size b) {
  if (!size_less(b, a, true)) return a;
  if (!size_less(a, b, true)) return b;
  return size_sub(a, size_apply(OP_MAX, size_sub(a, b), arg_int(0)));
}

Size size_ceil_div(Size a, int64_t divisor) {
  if (size_is_known(a)) return checked(ceil_div(a.integer, divisor));
  return size_apply(OP_IDIV, size_add(a, arg_int(divisor - 1)), arg_int(divisor));
}

Size size_product(const Size *sizes, int count) {
  for (int i = 0; i < count; i++)
    if (size_is(sizes[i], 0)) return sizes[i];
  Size product = count ? sizes[0] : arg_int(1);
  for (int i = 1; i < count; i++) product = size_mul(product, sizes[i]);
  return product;
}

bool size_divides(Size b, Size a, Size *quotient) {
  Size found = a;
  if (size_is_known(a) && size_is_known(b)) {
    if (a.integer % b.integer) return false;
    found = arg_int(a.integer / b.integer);
  } else if (!size_is(b, 1)) {
    DType t = MAX(type_of(a), type_of(b));
    Polynomial rest, divisor, times;
    if (!polynomial_from_exact(&rest, size_to_uop(a, t)) ||
        !polynomial_from_exact(&divisor, size_to_uop(b, t)) ||
        !polynomial_divide(&rest, &divisor, &times) || rest.count)
      return false;
    found = size_from_uop(polynomial_build(&times));
  }
  if (quotient) *quotient = found;
  return true;
}

bool size_equals(Size a, Size b) {
  Size quotient;
  return arg_same(a, b) || (size_divides(b, a, &quotient) && size_is(quotient, 1));
}

// The greatest number that visibly divides it.
static int64_t content_of(Size a) {
  if (size_is_known(a)) return a.integer;
  Polynomial sum;
  if (!polynomial_from_exact(&sum, a.uop)) return 1;
  Wide content = 0;
  for (int i = 0; i < sum.count; i++) content = gcd(content, wide_abs(sum.terms[i].factor));
  return (int64_t)MAX(content, 1);
}

Size size_gcd(Size a, Size b) {
  if (size_is(a, 0) || size_divides(b, a, NULL)) return b;
  if (size_divides(a, b, NULL)) return a;
  Size common = arg_int((int64_t)gcd(content_of(a), content_of(b))), first = a, second = b;
  size_divides(arg_int(content_of(a)), a, &first);
  size_divides(arg_int(content_of(b)), b, &second);
  return size_divides(first, second, NULL)   ? size_mul(first, common)
         : size_divides(second, first, NULL) ? size_mul(second, common)
                                             : common;
}

bool size_has_variable(Size a) {
  Order order = size_is_known(a) ? (Order){0} : toposort(a.uop);
  for (size_t at = 0; at < order.count; at++)
    if (order.items[at]->op == OP_DEFINE_VAR) return true;
  return false;
}
