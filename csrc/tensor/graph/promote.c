#include "tensor/graph/promote.h"

#include <math.h>

#include "ir/alu.h"
#include "ir/build.h"
#include "ir/print.h"

DType (*default_type_hook)(bool is_float);

DType default_int(void) { return default_type_hook ? default_type_hook(false) : DT_INT32; }
DType default_float(void) { return default_type_hook ? default_type_hook(true) : DT_FLOAT32; }

static DType integer_type(Wide low, Wide high) {
  DType usual = default_int();
  return dtype_holds(usual, low, high) ? usual : high > INT64_MAX ? DT_UINT64 : DT_INT64;
}

static bool is_integer(Arg operand) {
  return operand.kind == ARG_INT || operand.kind == ARG_LARGE_INT;
}

static DType type_of(Arg operand) {
  if (operand.kind == ARG_UOP) return operand.uop->dtype;
  if (is_integer(operand)) return integer_type(arg_exact(operand), arg_exact(operand));
  return operand.kind == ARG_BOOL ? DT_BOOL : default_float();
}

static int kind_rank(DType t) { return dtype_is_float(t) ? 2 : dtype_is_int(t); }

DType common_type(Arg left, Arg right) {
  if (is_integer(left) && is_integer(right))
    return integer_type(MIN(arg_exact(left), arg_exact(right)),
                        MAX(arg_exact(left), arg_exact(right)));
  DType a = type_of(left), b = type_of(right);
  if ((left.kind == ARG_UOP) == (right.kind == ARG_UOP)) return dtype_promote(a, b);
  if (kind_rank(a) != kind_rank(b)) return kind_rank(a) > kind_rank(b) ? a : b;
  return left.kind == ARG_UOP ? a : b;
}

void promote_together(UOp **tensors, size_t count) {
  DType *types = SCRATCH(DType, count);
  for (size_t i = 0; i < count; i++) types[i] = tensors[i]->dtype;
  DType common = dtype_promote_all(types, count);
  for (size_t i = 0; i < count; i++) tensors[i] = tensor_convert(tensors[i], OP_CAST, common);
}

static bool is_outside(Arg operand, DType t) {
  return arg_is_number(operand) && dtype_is_int(t) &&
         !dtype_holds(t, arg_exact(operand), arg_exact(operand));
}

static bool can_hold(DType t, Arg number) {
  if (dtype_is_float(t)) {
    double held = scalar_from_arg(t, number).f, given = scalar_from_arg(DT_FLOAT64, number).f;
    return isfinite(held) || held == given || isnan(given);
  }
  if (number.kind != ARG_FLOAT || dtype_is_bool(t)) return !is_outside(number, t);
  return fabs(number.real) < 0x1p64 && dtype_holds(t, (Wide)number.real, (Wide)number.real);
}

UOp *held_number(DType t, Arg number) {
  if (!can_hold(t, number)) {
    Text shown = {0};
    print_arg(&shown, number);
    fail(ERROR_OVERFLOW, "%s is outside the range of %s", text_string(&shown), dtype_string(t));
  }
  return uop_scalar(t, scalar_from_arg(t, number));
}

static UOp *filled(UOp *like, UOp *scalar) {
  return tensor_literal(tensor_device(like), scalar, tensor_shape(like));
}

static UOp *as_value(Arg operand, DType t, UOp *like) {
  return operand.kind == ARG_UOP ? tensor_convert(operand.uop, OP_CAST, t)
                                 : filled(like, held_number(t, operand));
}

// These give the same low bits whether a number is wrapped before or after.
static bool may_wrap(Op op, Arg number, DType t) {
  bool is_modular = op == OP_ADD || op == OP_SUB || op == OP_MUL || op == OP_MULACC ||
                    op == OP_AND || op == OP_OR || op == OP_XOR;
  return is_modular && dtype_is_int(t) && is_integer(number) &&
         arg_exact(number) >= dtype_min(dtype_integer(t, dtype_bytes(t), true)) &&
         arg_exact(number) <= dtype_max(dtype_integer(t, dtype_bytes(t), false));
}

// In arithmetic a number that is too large for a float is infinite, as a result would be.
static UOp *as_operand(Op op, Arg operand, DType t, UOp *like) {
  if (operand.kind == ARG_UOP || !(dtype_is_float(t) || may_wrap(op, operand, t)))
    return as_value(operand, t, like);
  if (op == OP_MAX && !dtype_has_infinity(t) &&
      scalar_from_arg(DT_FLOAT64, operand).f < -scalar_highest(t).f)
    return filled(like, uop_scalar(t, alu_identity(op, t)));
  return filled(like, uop_scalar(t, scalar_from_arg(t, operand)));
}

// Whether rounding a number to a narrow float first would change the result. A comparison rounds
// it, so that a value equals the number that it was made from, unless nothing of the number is
// left.
static bool needs_float32(Op op, Arg operand, DType t) {
  if (operand.kind == ARG_UOP || !dtype_in(t, SCALARS_NARROW_FLOAT) || op == OP_MAX) return false;
  double narrow = scalar_from_arg(t, operand).f;
  return narrow != scalar_from_arg(DT_FLOAT32, operand).f &&
         (!op_is_comparison(op) || narrow == 0 || !isfinite(narrow));
}

static void check_defined(Op op, DType t) {
  if (!dtype_in(t, op_infos[op].scalars))
    fail(ERROR_TYPE, "Ops.%s is not defined for %s", op_name(op), dtype_string(t));
}

static DType float_if_needed(Op op, DType t) {
  return op_infos[op].scalars == SCALARS_FLOAT && !dtype_is_float(t) ? default_float() : t;
}

// Of a uint64 and a signed integer, whose common type would round both.
static UOp *compared_exactly(Op op, Arg left, Arg right) {
  bool is_left_signed = dtype_is_signed(left.uop->dtype);
  Arg *with_sign = is_left_signed ? &left : &right;
  UOp *is_negative = tensor_binary(OP_CMPLT, *with_sign, arg_int(0));
  *with_sign = arg_uop(tensor_convert(with_sign->uop, OP_CAST, DT_UINT64));
  return tensor_where(is_negative, arg_bool(op == OP_CMPNE || is_left_signed),
                      arg_uop(tensor_binary(op, left, right)));
}

UOp *tensor_binary(Op op, Arg left, Arg right) {
  UOp *like = left.kind == ARG_UOP ? left.uop : right.uop;
  DType t = float_if_needed(op, common_type(left, right));
  check_defined(op, t);
  if (op_is_comparison(op) && t == DT_FLOAT64 && dtype_is_int(type_of(left)) &&
      dtype_is_int(type_of(right)))
    return compared_exactly(op, left, right);
  if (op_is_comparison(op) && (is_outside(left, t) || is_outside(right, t))) {
    bool is_less = is_outside(left, t) ? arg_exact(left) < 0 : arg_exact(right) > 0;
    return filled(like, uop_bool(op == OP_CMPNE || is_less));
  }
  if ((op == OP_SHL || op == OP_SHR) && is_outside(right, t)) right = arg_int(dtype_bits(t));
  DType wide = needs_float32(op, left, t) || needs_float32(op, right, t) ? DT_FLOAT32 : t;
  UOp *first = as_operand(op, left, wide, like), *second = as_operand(op, right, wide, like);
  UOp *result = tensor_alu(op, SOURCES(first, second));
  return op_is_comparison(op) ? result : tensor_convert(result, OP_CAST, t);
}

UOp *tensor_raised_to(UOp *node, Arg limit, bool limit_wins_ties) {
  DType t = common_type(arg_uop(node), limit);
  return tensor_biased_max(tensor_convert(node, OP_CAST, t), as_operand(OP_MAX, limit, t, node),
                           limit_wins_ties);
}

UOp *tensor_multiply_add(UOp *node, Arg factor, Arg term) {
  UOp *second = as_operand(OP_MULACC, factor, node->dtype, node),
      *third = as_operand(OP_MULACC, term, node->dtype, node);
  return tensor_alu(OP_MULACC, SOURCES(node, second, third));
}

UOp *tensor_unary(Op op, UOp *operand) {
  operand = tensor_convert(operand, OP_CAST, float_if_needed(op, operand->dtype));
  check_defined(op, operand->dtype);
  return tensor_alu(op, &operand, 1);
}

UOp *tensor_where(UOp *condition, Arg chosen, Arg otherwise) {
  DType t = common_type(chosen, otherwise);
  UOp *first = as_value(chosen, t, condition), *second = as_value(otherwise, t, condition);
  return tensor_alu(OP_WHERE, SOURCES(tensor_convert(condition, OP_CAST, DT_BOOL), first, second));
}

static UOp *negation(UOp *condition) {
  return tensor_binary(OP_CMPNE, arg_uop(condition), arg_bool(true));
}

static bool is_real(Arg operand) {
  return operand.kind == ARG_FLOAT ||
         (operand.kind == ARG_UOP && dtype_is_float(operand.uop->dtype));
}

static UOp *at_most(Arg left, Arg right) {
  if (!is_real(left) && !is_real(right)) return negation(tensor_binary(OP_CMPLT, right, left));
  UOp *less = tensor_binary(OP_CMPLT, left, right);
  return tensor_alu(OP_OR, SOURCES(less, negation(tensor_binary(OP_CMPNE, left, right))));
}

UOp *tensor_compare(Comparison comparison, Arg left, Arg right) {
  switch (comparison) {
  case IS_LESS: return tensor_binary(OP_CMPLT, left, right);
  case IS_GREATER: return tensor_binary(OP_CMPLT, right, left);
  case IS_AT_MOST: return at_most(left, right);
  case IS_AT_LEAST: return at_most(right, left);
  case IS_EQUAL: return negation(tensor_binary(OP_CMPNE, left, right));
  default: return tensor_binary(OP_CMPNE, left, right);
  }
}
