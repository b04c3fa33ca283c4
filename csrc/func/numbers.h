// Operators in a Func, where operands are promoted by the rules for tensors. Outside a Func, a
// number becomes a constant of the node's own dtype, whatever that does to it.
#pragma once

#include "ir/build.h"

static inline UOp *operand_node(Arg operand, DType t) {
  return operand.kind == ARG_UOP ? operand.uop : uop_const(t, operand);
}

// A node as a tensor with no axes, and back from the elementwise ops on such. A number stays one.
Arg as_tensor(Arg operand);
UOp *as_expression(UOp *tensor);

// Each operand is a number or an ARG_UOP, and at least one is a node.
UOp *operator_of(Op op, Arg left, Arg right);
UOp *unary_operator_of(Op op, UOp *operand);
UOp *maximum_of(UOp *node, Arg limit);
UOp *minimum_of(UOp *node, Arg limit);
// Both choices may be numbers.
UOp *choice_of(UOp *condition, Arg chosen, Arg otherwise);

// Whether the two would not simply meet in the dtype of the node.
bool operands_promote(Arg left, Arg right);
