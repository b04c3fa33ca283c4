// Operators on tensors and plain numbers: which dtype they compute in.
#pragma once

#include "tensor/graph/lazy.h"

// What plain integers and floats become when no tensor of their kind is there to decide.
DType default_int(void);
DType default_float(void);
// The client's choice of them, in this thread. Without one they are 32 bits wide.
extern DType (*default_type_hook)(bool is_float);

// The number as a CONST. Fails if it is outside the type's range; a fraction is cut off.
UOp *held_number(DType t, Arg number);

// Each operand is a number, or an ARG_UOP that is a tensor. At least one is a tensor.
UOp *tensor_binary(Op op, Arg left, Arg right);
typedef enum { IS_LESS, IS_AT_MOST, IS_EQUAL, IS_UNEQUAL, IS_GREATER, IS_AT_LEAST } Comparison;
// Only IS_UNEQUAL holds of a NaN.
UOp *tensor_compare(Comparison comparison, Arg left, Arg right);
// A number does not widen a tensor of its own kind or of a higher one.
DType common_type(Arg left, Arg right);
// Replaces each by its cast to the type that all promote to.
void promote_together(UOp **tensors, size_t count);
UOp *tensor_raised_to(UOp *node, Arg limit, bool limit_wins_ties);
// MULACC in the node's own dtype.
UOp *tensor_multiply_add(UOp *node, Arg factor, Arg term);
UOp *tensor_unary(Op op, UOp *operand);
UOp *tensor_where(UOp *condition, Arg chosen, Arg otherwise);
