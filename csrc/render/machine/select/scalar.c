// Integers and bools in general registers. All arithmetic is done in 64 bits, and a result is
// wrapped to its type only if its bounds allow that it needs to be. An index thus never needs
// extending to be part of an address.
#include "render/machine/select/select.h"

Reg multiplied(Selector *s, Reg a, int64_t factor) {
  int64_t value;
  if (is_number(s, a, &value)) return number(s, (int64_t)((uint64_t)value * (uint64_t)factor));
  if (factor == 1) return a;
  if (is_power_of_two(factor))
    return general_op(s, GENERAL_SHL, a, number(s, __builtin_ctzll(factor)));
  return general_op(s, GENERAL_MUL, a, number(s, factor));
}

Test test_less(Selector *s, Reg a, Reg b, bool is_unsigned) {
  Relation less = is_unsigned ? IS_BELOW : IS_LESS;
  int64_t value;
  if (!is_number(s, a, &value) || value < 0 || value >= INT32_MAX) return comparison(s, less, a, b);
  Test test = comparison(s, less, b, number(s, value + 1));
  test.condition ^= 1;
  return test;
}

static Test test_compared(Selector *s, Op op, const Value *a, const Value *b) {
  Reg left = general_of(s, a), right = general_of(s, b);
  return op == OP_CMPLT ? test_less(s, left, right, a->type == DT_UINT64)
                        : comparison(s, IS_UNEQUAL, left, right);
}

Test test_of(Selector *s, const Value *gate) {
  const UOp *node = gate->node;
  bool is_inverted = false;
  if (node && node->op == OP_CMPNE && node->src[0]->dtype == DT_BOOL &&
      uop_equals(node->src[1], 1) && is_transparent(s, node)) {
    node = node->src[0];
    gate = value_of(s, node);
    is_inverted = true;
  }
  Test test = node && op_is_comparison(node->op) && dtype_is_exact(node->src[0]->dtype) &&
                      is_transparent(s, node)
                  ? test_compared(s, node->op, value_of(s, node->src[0]), value_of(s, node->src[1]))
                  : comparison(s, IS_UNEQUAL, general_of(s, gate), number(s, 0));
  test.condition ^= is_inverted;
  return test;
}

Reg is_nonzero(Selector *s, Reg reg) {
  return truth_of(s, comparison(s, IS_UNEQUAL, reg, number(s, 0)));
}

static Reg shifted_scalar(Selector *s, Op op, DType t, Reg a, Reg count, Interval bounds) {
  GeneralOp shift = op == OP_SHL ? GENERAL_SHL : dtype_is_signed(t) ? GENERAL_SAR : GENERAL_SHR;
  if (bounds.low >= 0 && bounds.high < dtype_bits(t)) return general_op(s, shift, a, count);
  Test is_inside = test_less(s, count, number(s, dtype_bits(t)), true);
  if (shift == GENERAL_SAR)
    return general_op(s, shift, a, either(s, is_inside, count, number(s, 63)));
  return either(s, is_inside, general_op(s, shift, a, count), number(s, 0));
}

// A sum gives its result in a third of the time, which a recurrence waits for on each trip.
static Reg product(Selector *s, Reg a, Reg b) {
  int64_t factor;
  if (is_number(s, b, &factor) && (factor == 3 || factor == 5 || factor == 9))
    return plus_multiple(s, a, a, (int)factor - 1);
  return general_op(s, GENERAL_MUL, a, b);
}

Reg select_scalar(Selector *s, const UOp *node, Value *const *x) {
  DType t = dtype_scalar(node->dtype);
  Op op = node->op;
  if (op == OP_WHERE) return either(s, test_of(s, x[0]), general_of(s, x[1]), general_of(s, x[2]));
  if (op == OP_CMPNE && x[0]->type == DT_BOOL) op = OP_XOR;
  if (op_is_comparison(op)) return truth_of(s, test_compared(s, op, x[0], x[1]));
  Reg a = general_of(s, x[0]), b = node->source_count > 1 ? general_of(s, x[1]) : 0, result;
  if (t == DT_BOOL) {
    if (op == OP_CAST) return is_nonzero(s, a);
    if (op == OP_NEG) return general_op(s, GENERAL_XOR, a, number(s, 1));
    op = op == OP_MUL ? OP_AND : op == OP_ADD || op == OP_MAX ? OP_OR : op;
  }
  // A result that will be wrapped to 32 bits or fewer needs no higher bit of these operands.
  if ((op == OP_ADD || op == OP_SUB || op == OP_MUL) && dtype_bytes(t) < 8 &&
      !bounds_prove_no_wrap(node)) {
    a = before_wrapping(s, a);
    b = before_wrapping(s, b);
  }
  switch (op) {
  case OP_CAST:
  case OP_BITCAST: return fits_in(x[0], t) ? a : wrapped(s, t, a);
  case OP_AND: return general_op(s, GENERAL_AND, a, b);
  case OP_OR: return general_op(s, GENERAL_OR, a, b);
  case OP_XOR: return general_op(s, GENERAL_XOR, a, b);
  case OP_MAX: return either(s, test_less(s, a, b, t == DT_UINT64), b, a);
  case OP_IDIV:
  case OP_MOD: return divided(s, op, t, a, b, bounds_of(x[1]));
  case OP_CLZ:
  case OP_CTZ:
  case OP_POPCOUNT: return counted_bits(s, op, t, a);
  case OP_SHR: return shifted_scalar(s, op, t, a, b, bounds_of(x[1]));
  case OP_SHL: result = shifted_scalar(s, op, t, a, b, bounds_of(x[1])); break;
  case OP_NEG: result = general_op(s, GENERAL_SUB, number(s, 0), a); break;
  case OP_ADD: result = general_op(s, GENERAL_ADD, a, b); break;
  case OP_SUB: result = general_op(s, GENERAL_SUB, a, b); break;
  case OP_MUL: result = product(s, a, b); break;
  default:
    result = general_op(s, GENERAL_ADD, general_op(s, GENERAL_MUL, a, b), general_of(s, x[2]));
  }
  return dtype_bytes(t) == 8 || bounds_prove_no_wrap(node) ? result : wrapped(s, t, result);
}
