// General registers. A constant that no instruction can hold is in a register of its own.
#include <stdlib.h>

#include "render/arm64/select.h"

// `opcode` is followed in the table by its form for the negated number.
static Instruction with_addend(Selector *s, Opcode opcode, Opcode otherwise, Reg a, Reg b) {
  int64_t value;
  if (!is_number(s, b, &value) || value == INT64_MIN || !arm64_is_addend(llabs(value)))
    return (Instruction){.opcode = otherwise, .in = {a, b}, .shares = 0xff};
  return (Instruction){.opcode = opcode + (value < 0),
                       .in = {a},
                       .immediate = (int32_t)llabs(value),
                       .shares = 0xff};
}

Reg arm64_general_op(Selector *s, GeneralOp op, Reg a, Reg b) {
  int64_t value;
  if (op == GENERAL_SUB && is_number(s, a, &value) && !value) return OP(s, A_NEG, 0, b);
  if (!is_number(s, b, &value)) {
    bool is_turned = op == GENERAL_ADD && is_number(s, a, &value);
    return is_turned ? general_op(s, op, b, a) : OP(s, A_ADD + op, 0, a, b);
  }
  if (op <= GENERAL_SUB && !value) return a;
  if (op == GENERAL_SUB) b = number(s, (int64_t) - (uint64_t)value);
  if (op == GENERAL_ADD || op == GENERAL_SUB)
    return add_instruction(s, with_addend(s, A_ADDI, A_ADD, a, b));
  if (op == GENERAL_AND && value == -1) return a;
  if (op == GENERAL_AND && value > 0 && is_power_of_two((uint64_t)value + 1))
    return OP_WITH(s, A_UBFX, 0, __builtin_popcountll(value), a);
  if (op < GENERAL_SHL) return OP(s, A_ADD + op, 0, a, b);
  return value & 63 ? OP_WITH(s, A_LSLI + op - GENERAL_SHL, 0, value & 63, a) : a;
}

Reg arm64_plus_multiple(Selector *s, Reg base, Reg reg, int scale) {
  return OP_WITH(s, A_ADD, 0, __builtin_ctz(scale), base, reg);
}

Instruction arm64_step_of(Selector *s, Reg counter, int32_t step) {
  return with_addend(s, A_ADDI, A_ADD, counter, number(s, step));
}

Reg arm64_wrapped(Selector *s, DType t, Reg reg) {
  if (dtype_bytes(t) == 8) return reg;
  if (dtype_is_signed(t)) return OP(s, A_SXTB + size_class(t), 0, reg);
  return OP_WITH(s, A_UBFX, 0, dtype_is_bool(t) ? 1 : dtype_bits(t), reg);
}

Reg arm64_before_wrapping(Selector *s, Reg reg) {
  Instruction maker = maker_of(s, reg);
  bool wraps = maker.opcode == A_SXTW || (maker.opcode == A_UBFX && maker.immediate == 32);
  return wraps ? maker.in[0] : reg;
}

// The instructions give 0 for a divisor of 0, and never trap.
Reg arm64_divided(Selector *s, Op op, DType t, Reg a, Reg b, Interval divisor) {
  Reg quotient = OP(s, A_UDIV + dtype_is_signed(t), 0, a, b);
  if (op == OP_IDIV) return divisor.low < 0 ? wrapped(s, t, quotient) : quotient;
  Reg rest = OP(s, A_MSUB, 0, quotient, b, a);
  if (divisor.low > 0 || divisor.high < 0) return rest;
  return either(s, comparison(s, IS_UNEQUAL, b, number(s, 0)), rest, b);
}

Reg arm64_counted_bits(Selector *s, Op op, DType t, Reg a) {
  int spare = 64 - dtype_bits(t);
  if (op == OP_POPCOUNT) return moved_out(s, as_unsigned(t), population(s, t, moved_in(s, t, a)));
  if (op == OP_CLZ)
    return general_op(s, GENERAL_SUB, OP(s, A_CLZ, 0, wrapped(s, as_unsigned(t), a)),
                      number(s, spare));
  if (spare) a = general_op(s, GENERAL_OR, a, number(s, (int64_t)1 << dtype_bits(t)));
  return OP(s, A_CLZ, 0, OP(s, A_RBIT, 0, a));
}

Test arm64_comparison(Selector *s, Relation relation, Reg a, Reg b) {
  static const Condition conditions[] = {IF_UNEQUAL, IF_LESS, IF_BELOW};
  return (Test){with_addend(s, A_CMPI, A_CMP, a, b), conditions[relation]};
}

static Reg after_test(Selector *s, Test test, Opcode opcode, Reg a, Reg b) {
  Instruction instruction = {
      .opcode = opcode, .in = {a, b}, .immediate = test.condition, .shares = 0xff};
  return machine_add_tested(&s->machine, &test.instruction, &instruction, BANK_GENERAL, 8);
}

Reg arm64_truth_of(Selector *s, Test test) { return after_test(s, test, A_CSET, 0, 0); }

Reg arm64_either(Selector *s, Test test, Reg if_true, Reg if_false) {
  return after_test(s, test, A_CSEL, if_true, if_false);
}
