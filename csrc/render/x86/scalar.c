// General registers.
#include "render/x86/select.h"

static bool is_immediate(const Selector *s, Reg reg, int64_t *value) {
  return is_number(s, reg, value) && *value == (int32_t)*value;
}

// `opcode` is followed in the table by its form with an immediate.
static Request binary_request(const Selector *s, Opcode opcode, Reg a, Reg b) {
  int64_t value;
  if (is_immediate(s, b, &value))
    return (Request){.opcode = opcode + 1, .in = {a}, .immediate = (int32_t)value};
  if (x86_forms[opcode].flags & COMMUTES && is_immediate(s, a, &value))
    return (Request){.opcode = opcode + 1, .in = {b}, .immediate = (int32_t)value};
  return (Request){.opcode = opcode, .in = {a, b}};
}

Reg x86_general_op(Selector *s, GeneralOp op, Reg a, Reg b) {
  static const Opcode opcodes[] = {X_ADD,  X_SUB,  X_AND,  X_OR,  X_XOR,
                                   X_IMUL, X_SHLX, X_SHRX, X_SARX};
  int64_t value;
  if (op == GENERAL_SUB && is_number(s, a, &value) && !value) return OP(s, X_NEG, .in = {b});
  Request request = binary_request(s, opcodes[op], a, b);
  if (op >= GENERAL_SHL) request.immediate &= 63;
  return add_result(s, &request);
}

Reg x86_plus_multiple(Selector *s, Reg base, Reg reg, int scale) {
  return OP(s, X_LEA, .address = &(Address){base, reg, scale, 0});
}

Instruction x86_step_of(Selector *s, Reg counter, int32_t step) {
  return instruction_for(s, &(Request){.opcode = X_ADDI, .in = {counter}, .immediate = step}, true);
}

Test x86_comparison(Selector *s, Relation relation, Reg a, Reg b) {
  static const Condition conditions[] = {IF_UNEQUAL, IF_LESS, IF_BELOW};
  Request request = binary_request(s, X_CMP, a, b);
  return (Test){instruction_for(s, &request, false), conditions[relation]};
}

Reg x86_wrapped(Selector *s, DType t, Reg reg) {
  if (dtype_is_bool(t)) return OP(s, X_ANDI, .in = {reg}, .immediate = 1);
  if (dtype_bytes(t) == 8) return reg;
  return OP(s, (dtype_is_signed(t) ? X_MOVSX8 : X_MOVZX8) + size_class(t), .in = {reg});
}

Reg x86_before_wrapping(Selector *s, Reg reg) {
  const Instruction *made = machine_definition(&s->machine, reg);
  return made && (made->opcode == X_MOVSX32 || made->opcode == X_MOV32) ? made->in[0] : reg;
}

static Reg after_test(Selector *s, Test test, Request request) {
  request.immediate = test.condition;
  Instruction instruction = instruction_for(s, &request, true);
  return machine_add_tested(&s->machine, &test.instruction, &instruction, BANK_GENERAL, 8);
}

Reg x86_truth_of(Selector *s, Test test) { return after_test(s, test, (Request){.opcode = X_SET}); }

Reg x86_either(Selector *s, Test test, Reg if_true, Reg if_false) {
  return after_test(s, test, (Request){.opcode = X_CMOV, .in = {if_false, if_true}});
}

Reg x86_divided(Selector *s, Op op, DType t, Reg a, Reg b, Interval divisor) {
  bool is_signed = dtype_is_signed(t);
  // Neither 0 nor -1 reaches the instruction, which would trap. The remainder by 1 is theirs too.
  Reg safe = b;
  if (divisor.low <= 0 && divisor.high >= -1)
    safe = either(s,
                  test_less(s, general_op(s, GENERAL_ADD, b, number(s, is_signed)),
                            number(s, 1 + is_signed), true),
                  number(s, 1), b);
  Instruction division = {.in = {a, safe},
                          .opcode = op == OP_IDIV ? X_QUOTIENT : X_REMAINDER,
                          .immediate = (is_signed ? X_IDIV32 : X_DIV32) + (dtype_bytes(t) == 8),
                          .traits = TRAIT_CLOBBERS,
                          .shares = 3};
  Reg result = machine_add(&s->machine, &division, BANK_GENERAL, 8);
  if (op == OP_IDIV && safe != b)
    result =
        either(s, comparison(s, IS_UNEQUAL, b, safe), general_op(s, GENERAL_MUL, a, b), result);
  return wrapped(s, t, result);
}

Reg x86_counted_bits(Selector *s, Op op, DType t, Reg a) {
  int spare = 64 - dtype_bits(t);
  if (op == OP_CTZ)
    return OP(
        s, X_TZCNT,
        .in = {spare ? general_op(s, GENERAL_OR, a, number(s, (int64_t)1 << dtype_bits(t))) : a});
  a = wrapped(s, dtype_integer(t, dtype_bytes(t), false), a);
  if (op == OP_POPCOUNT) return OP(s, X_POPCNT, .in = {a});
  return general_op(s, GENERAL_SUB, OP(s, X_LZCNT, .in = {a}), number(s, spare));
}
