#include "tensor/promote.h"

#include "ir/build.h"

DType default_int = DT_INT32, default_float = DT_FLOAT32;

static DType type_of(Arg operand) {
  if (operand.kind == ARG_UOP) return operand.uop->dtype;
  return operand.kind == ARG_BOOL    ? DT_BOOL
         : operand.kind == ARG_FLOAT ? default_float
                                     : default_int;
}

static int kind_rank(DType t) { return dtype_is_float(t) ? 2 : dtype_is_int(t); }

DType common_type(Arg left, Arg right) {
  DType a = type_of(left), b = type_of(right);
  if ((left.kind == ARG_UOP) == (right.kind == ARG_UOP)) return dtype_promote(a, b);
  if (kind_rank(a) != kind_rank(b)) return kind_rank(a) > kind_rank(b) ? a : b;
  return left.kind == ARG_UOP ? a : b;
}

static bool is_outside(Arg operand, DType t) {
  return arg_is_number(operand) && dtype_is_int(t) &&
         !dtype_holds(t, arg_exact(operand), arg_exact(operand));
}

static UOp *filled(UOp *like, DType t, Arg number) {
  return tensor_literal(tensor_device(like), uop_scalar(t, scalar_from_arg(t, number)),
                        tensor_shape(like));
}

static UOp *as_tensor(Arg operand, DType t, UOp *like, bool may_wrap) {
  if (operand.kind == ARG_UOP) return tensor_convert(operand.uop, OP_CAST, t);
  if (!may_wrap && is_outside(operand, t)) {
    Text number = {0};
    text_int(&number, arg_exact(operand));
    fail(ERROR_OVERFLOW, "%s is outside the range of %s", text_string(&number), dtype_string(t));
  }
  return filled(like, t, operand);
}

static void check_defined(Op op, DType t) {
  if (!dtype_in(t, op_infos[op].scalars))
    fail(ERROR_TYPE, "Ops.%s is not defined for %s", op_name(op), dtype_string(t));
}

static DType float_if_needed(Op op, DType t) {
  return op_infos[op].scalars == SCALARS_FLOAT && !dtype_is_float(t) ? default_float : t;
}

UOp *tensor_binary(Op op, Arg left, Arg right) {
  UOp *like = left.kind == ARG_UOP ? left.uop : right.uop;
  DType t = float_if_needed(op, common_type(left, right));
  check_defined(op, t);
  if (op_is_comparison(op) && (is_outside(left, t) || is_outside(right, t))) {
    bool is_less = is_outside(left, t) ? arg_exact(left) < 0 : arg_exact(right) > 0;
    return filled(like, DT_BOOL, arg_bool(op == OP_CMPNE || is_less));
  }
  if ((op == OP_SHL || op == OP_SHR) && is_outside(right, t)) right = arg_int(dtype_bits(t));
  // These give the same low bits whether a number is wrapped before or after.
  bool may_wrap =
      op == OP_ADD || op == OP_SUB || op == OP_MUL || op == OP_AND || op == OP_OR || op == OP_XOR;
  UOp *first = as_tensor(left, t, like, may_wrap), *second = as_tensor(right, t, like, may_wrap);
  return tensor_alu(op, SOURCES(first, second));
}

UOp *tensor_raised_to(UOp *node, Arg limit, bool limit_wins_ties) {
  DType t = common_type(arg_uop(node), limit);
  return tensor_biased_max(tensor_convert(node, OP_CAST, t), as_tensor(limit, t, node, false),
                           limit_wins_ties);
}

UOp *tensor_multiply_add(UOp *node, Arg factor, Arg term) {
  UOp *second = as_tensor(factor, node->dtype, node, true),
      *third = as_tensor(term, node->dtype, node, true);
  return tensor_alu(OP_MULACC, SOURCES(node, second, third));
}

UOp *tensor_unary(Op op, UOp *operand) {
  operand = tensor_convert(operand, OP_CAST, float_if_needed(op, operand->dtype));
  check_defined(op, operand->dtype);
  return tensor_alu(op, &operand, 1);
}

UOp *tensor_where(UOp *condition, Arg chosen, Arg otherwise) {
  DType t = common_type(chosen, otherwise);
  UOp *first = as_tensor(chosen, t, condition, false),
      *second = as_tensor(otherwise, t, condition, false);
  return tensor_alu(OP_WHERE, SOURCES(tensor_convert(condition, OP_CAST, DT_BOOL), first, second));
}
