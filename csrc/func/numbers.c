// The rules are not repeated here: the op is made on tensors of one element, and read back.
#include "func/numbers.h"

#include "func/source.h"
#include "tensor/graph/promote.h"

Arg as_tensor(Arg operand) {
  if (operand.kind != ARG_UOP) return operand;
  return arg_uop(tensor_literal(arg_string("INTERP"), operand.uop, arg_tuple(NULL, 0)));
}

UOp *as_expression(UOp *tensor) {
  Order order = {0};
  Map expressions = {0};
  order_extend(&order, tensor, tensor_is_generated);
  for (size_t at = 0; at < order.count; at++) {
    UOp *node = order.items[at];
    if (!tensor_is_generated(node) && !op_is_marker(node->op) && !op_is_elementwise(node->op))
      fail(ERROR_VALUE, "Ops.%s is not an op on single values", op_name(node->written_op));
    map_set(&expressions, node,
            tensor_is_generated(node) ? node->src[1]
            : op_is_marker(node->op)  ? map_get(&expressions, node->src[0])
                                      : uop_remap(node, &expressions));
  }
  return map_get(&expressions, tensor);
}

static bool is_in_func(Arg operand) {
  return operand.kind == ARG_UOP && dtype_is_value(operand.uop->dtype) &&
         dtype_lanes(operand.uop->dtype) == 1 && belongs_to_func(operand.uop);
}

static bool is_at_home(Arg number, DType t) {
  if (dtype_in(t, SCALARS_NARROW_FLOAT))
    return scalar_from_arg(t, number).f == scalar_from_arg(DT_FLOAT32, number).f;
  if (dtype_is_float(t) || number.kind == ARG_BOOL) return true;
  return dtype_is_int(t) && number.kind != ARG_FLOAT &&
         dtype_holds(t, arg_exact(number), arg_exact(number));
}

static bool is_foreign_to(Arg number, Arg node) {
  return number.kind != ARG_UOP && node.kind == ARG_UOP && dtype_is_value(node.uop->dtype) &&
         !is_at_home(number, dtype_scalar(node.uop->dtype));
}

static bool are_unlike(Arg left, Arg right) {
  if (left.kind == ARG_UOP && right.kind == ARG_UOP) return left.uop->dtype != right.uop->dtype;
  return is_foreign_to(left, right) || is_foreign_to(right, left);
}

bool operands_promote(Arg left, Arg right) {
  return are_unlike(left, right) && (is_in_func(left) || is_in_func(right));
}

static bool needs_float(Op op, UOp *operand) {
  return op_infos[op].scalars == SCALARS_FLOAT && dtype_is_exact(operand->dtype);
}

UOp *operator_of(Op op, Arg left, Arg right) {
  UOp *like = left.kind == ARG_UOP ? left.uop : right.uop;
  if (operands_promote(left, right) ||
      (needs_float(op, like) && (is_in_func(left) || is_in_func(right))))
    return as_expression(tensor_binary(op, as_tensor(left), as_tensor(right)));
  return uop_binary(op, operand_node(left, like->dtype), operand_node(right, like->dtype));
}

UOp *unary_operator_of(Op op, UOp *operand) {
  bool promotes = needs_float(op, operand) && is_in_func(arg_uop(operand));
  return uop_unary(op, promotes ? uop_cast(operand, default_float()) : operand);
}

// Whether the limit is an integer past all of the node's type, on the side where it has no effect.
static bool never_binds(UOp *node, Arg limit, int side) {
  return operands_promote(arg_uop(node), limit) && dtype_is_int(node->dtype) &&
         limit.kind != ARG_FLOAT && limit.kind != ARG_UOP && arg_exact(limit) * side > 0;
}

UOp *maximum_of(UOp *node, Arg limit) {
  return never_binds(node, limit, -1) ? node : operator_of(OP_MAX, arg_uop(node), limit);
}

UOp *minimum_of(UOp *node, Arg limit) {
  if (never_binds(node, limit, 1)) return node;
  const UOp *larger = operator_of(OP_MAX, arg_uop(node), limit);
  return uop_minimum(larger->src[0], larger->src[1]);
}

UOp *choice_of(UOp *condition, Arg chosen, Arg otherwise) {
  bool are_numbers = chosen.kind != ARG_UOP && otherwise.kind != ARG_UOP;
  if ((are_numbers || are_unlike(chosen, otherwise)) && condition->dtype == DT_BOOL &&
      (is_in_func(arg_uop(condition)) || is_in_func(chosen) || is_in_func(otherwise)))
    return as_expression(
        tensor_where(as_tensor(arg_uop(condition)).uop, as_tensor(chosen), as_tensor(otherwise)));
  DType plain = chosen.kind == ARG_FLOAT || otherwise.kind == ARG_FLOAT ? default_float()
                : chosen.kind == ARG_BOOL && otherwise.kind == ARG_BOOL ? DT_BOOL
                                                                        : default_int();
  DType t = are_numbers ? dtype_like(condition->dtype, plain)
                        : (chosen.kind == ARG_UOP ? chosen : otherwise).uop->dtype;
  return uop_where(condition, operand_node(chosen, t), operand_node(otherwise, t));
}
