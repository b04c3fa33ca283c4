#include "func/reals.h"

#include "ir/alu.h"

static Reals with_value(Reals range, double value) {
  return isnan(value) ? any_real()
                      : (Reals){MIN(range.low, value), MAX(range.high, value), range.may_be_nan};
}

// Whether its extremes lie at the ends of its operands' ranges.
static bool is_monotonic(const UOp *node, const Reals *operands) {
  Reals last = operands[node->source_count - 1];
  switch (node->op) {
  case OP_ADD:
  case OP_SUB:
  case OP_MUL:
  case OP_NEG:
  case OP_MAX:
  case OP_SQRT:
  case OP_CAST:
  case OP_TRUNC:
  case OP_FLOOR:
  case OP_ROUND: return true;
  case OP_FDIV:
  case OP_RECIP: return last.low > 0 || last.high < 0;
  default: return false;
  }
}

Reals reals_of(const UOp *node, const Reals *operands) {
  Reals range = {INFINITY, -INFINITY, false};
  if (node->op == OP_CONST) return with_value(range, uop_const_lane(node, 0).f);
  if (node->op == OP_WHERE) {
    range = with_value(with_value(operands[1], operands[2].low), operands[2].high);
    range.may_be_nan |= operands[2].may_be_nan;
    return range;
  }
  if (!is_monotonic(node, operands)) return any_real();
  const UOp *first = node->src[0];
  for (uint32_t corner = 0; corner < 1u << node->source_count; corner++) {
    Scalar ends[2] = {corner ? first->high : first->low};
    for (uint32_t i = 0; dtype_is_float(first->dtype) && i < node->source_count; i++) {
      ends[i].f = corner >> i & 1 ? operands[i].high : operands[i].low;
      // An infinity could meet a zero that is inside the other range.
      range.may_be_nan |= operands[i].may_be_nan || isinf(ends[i].f);
    }
    range = with_value(range, elementwise_exec(node->op, node->dtype, first->dtype, ends).f);
  }
  return range;
}

static Wide as_integer(const UOp *cast, double value) {
  return scalar_exact(cast->dtype, elementwise_exec(OP_CAST, cast->dtype, cast->src[0]->dtype,
                                                    &(Scalar){.f = value}));
}

Interval reals_as_integers(const UOp *cast, Reals operand) {
  if (operand.may_be_nan) operand = with_value(operand, 0);
  return (Interval){as_integer(cast, operand.low), as_integer(cast, operand.high)};
}
