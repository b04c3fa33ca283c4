// Integers and bools in general registers. All arithmetic is done in 64 bits, and a result is
// wrapped to its type only if its bounds allow that it needs to be. An index thus never needs
// extending to be part of an address.
#include "render/x86/select.h"

static bool is_immediate(const Selector *s, Reg reg, int64_t *value) {
  return is_number(s, reg, value) && *value == (int32_t)*value;
}

static Request binary_request(const Selector *s, Opcode opcode, Reg a, Reg b) {
  int64_t value;
  if (is_immediate(s, b, &value))
    return (Request){.opcode = opcode + 1, .in = {a}, .immediate = (int32_t)value};
  if (x86_forms[opcode].flags & COMMUTES && is_immediate(s, a, &value))
    return (Request){.opcode = opcode + 1, .in = {b}, .immediate = (int32_t)value};
  return (Request){.opcode = opcode, .in = {a, b}};
}

Reg general_op(Selector *s, Opcode opcode, Reg a, Reg b) {
  Request request = binary_request(s, opcode, a, b);
  return add_result(s, &request);
}

Reg multiplied(Selector *s, Reg a, int64_t factor) {
  int64_t value;
  if (is_number(s, a, &value)) return number(s, (int64_t)((uint64_t)value * (uint64_t)factor));
  if (factor == 1) return a;
  if (is_power_of_two(factor))
    return OP(s, X_SHLI, .in = {a}, .immediate = __builtin_ctzll(factor));
  return general_op(s, X_IMUL, a, number(s, factor));
}

Reg wrapped(Selector *s, DType t, Reg reg) {
  if (dtype_is_bool(t)) return OP(s, X_ANDI, .in = {reg}, .immediate = 1);
  if (dtype_bytes(t) == 8) return reg;
  return OP(s, (dtype_is_signed(t) ? X_MOVSX8 : X_MOVZX8) + size_class(t), .in = {reg});
}

static Test comparison(Selector *s, Condition condition, Reg a, Reg b) {
  Request request = binary_request(s, X_CMP, a, b);
  return (Test){instruction_for(s, &request, false), condition};
}

Test test_less(Selector *s, Reg a, Reg b, bool is_unsigned) {
  int64_t value;
  if (is_number(s, a, &value) && value >= 0 && value < INT32_MAX)
    return comparison(s, (is_unsigned ? IF_BELOW : IF_LESS) ^ 1, b, number(s, value + 1));
  return comparison(s, is_unsigned ? IF_BELOW : IF_LESS, a, b);
}

static Test test_compared(Selector *s, Op op, const Value *a, const Value *b) {
  Reg left = general_of(s, a), right = general_of(s, b);
  return op == OP_CMPLT ? test_less(s, left, right, a->type == DT_UINT64)
                        : comparison(s, IF_UNEQUAL, left, right);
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
                  : comparison(s, IF_UNEQUAL, general_of(s, gate), number(s, 0));
  test.condition ^= is_inverted;
  return test;
}

static Reg after_test(Selector *s, Test test, Request request) {
  request.immediate = test.condition;
  Instruction instruction = instruction_for(s, &request, true);
  return machine_add_tested(&s->machine, &test.instruction, &instruction, BANK_GENERAL, 8);
}

static Reg truth_of(Selector *s, Test test) {
  return after_test(s, test, (Request){.opcode = X_SET});
}

Reg is_nonzero(Selector *s, Reg reg) {
  return truth_of(s, comparison(s, IF_UNEQUAL, reg, number(s, 0)));
}

static Reg either(Selector *s, Test test, Reg if_true, Reg if_false) {
  return after_test(s, test, (Request){.opcode = X_CMOV, .in = {if_false, if_true}});
}

static Reg divided(Selector *s, Op op, DType t, Reg a, Reg b, Interval divisor) {
  bool is_signed = dtype_is_signed(t);
  // Neither 0 nor -1 reaches the instruction, which would trap. The remainder by 1 is theirs too.
  Reg safe = b;
  if (divisor.low <= 0 && divisor.high >= -1)
    safe = either(
        s,
        test_less(s, general_op(s, X_ADD, b, number(s, is_signed)), number(s, 1 + is_signed), true),
        number(s, 1), b);
  Instruction division = {.in = {a, safe},
                          .opcode = op == OP_IDIV ? X_QUOTIENT : X_REMAINDER,
                          .immediate = (is_signed ? X_IDIV32 : X_DIV32) + (dtype_bytes(t) == 8),
                          .traits = TRAIT_CLOBBERS,
                          .shares = 3};
  Reg result = machine_add(&s->machine, &division, BANK_GENERAL, 8);
  if (op == OP_IDIV && safe != b)
    result = either(s, comparison(s, IF_EQUAL, b, safe), result, general_op(s, X_IMUL, a, b));
  return wrapped(s, t, result);
}

static Reg shifted_scalar(Selector *s, Op op, DType t, Reg a, Reg count, Interval bounds) {
  Opcode opcode = op == OP_SHL ? X_SHLX : dtype_is_signed(t) ? X_SARX : X_SHRX;
  if (bounds.low >= 0 && bounds.high < dtype_bits(t)) return general_op(s, opcode, a, count);
  Test is_inside = test_less(s, count, number(s, dtype_bits(t)), true);
  if (opcode == X_SARX) return general_op(s, opcode, a, either(s, is_inside, count, number(s, 63)));
  return either(s, is_inside, OP(s, opcode, .in = {a, count}), number(s, 0));
}

static Reg counted_bits(Selector *s, Op op, DType t, Reg a) {
  int spare = 64 - dtype_bits(t);
  if (op == OP_CTZ)
    return OP(s, X_TZCNT,
              .in = {spare ? general_op(s, X_OR, a, number(s, (int64_t)1 << dtype_bits(t))) : a});
  a = wrapped(s, dtype_integer(t, dtype_bytes(t), false), a);
  if (op == OP_POPCOUNT) return OP(s, X_POPCNT, .in = {a});
  return general_op(s, X_SUB, OP(s, X_LZCNT, .in = {a}), number(s, spare));
}

// LEA gives its result in a third of the time, which a recurrence waits for on each trip.
static Reg product(Selector *s, Reg a, Reg b) {
  int64_t factor;
  if (is_number(s, b, &factor) && (factor == 3 || factor == 5 || factor == 9))
    return OP(s, X_LEA, .address = &(Address){a, a, (int)factor - 1, 0});
  return general_op(s, X_IMUL, a, b);
}

// For an op whose result will be wrapped to 32 bits or fewer, and needs no higher bit of this.
static Reg before_wrapping(const Selector *s, Reg reg) {
  const Instruction *made = machine_definition(&s->machine, reg);
  return made && (made->opcode == X_MOVSX32 || made->opcode == X_MOV32) ? made->in[0] : reg;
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
    if (op == OP_NEG) return general_op(s, X_XOR, a, number(s, 1));
    op = op == OP_MUL ? OP_AND : op == OP_ADD || op == OP_MAX ? OP_OR : op;
  }
  if ((op == OP_ADD || op == OP_SUB || op == OP_MUL) && dtype_bytes(t) < 8 &&
      !bounds_prove_no_wrap(node)) {
    a = before_wrapping(s, a);
    b = before_wrapping(s, b);
  }
  switch (op) {
  case OP_CAST:
  case OP_BITCAST: return fits_in(x[0], t) ? a : wrapped(s, t, a);
  case OP_AND: return general_op(s, X_AND, a, b);
  case OP_OR: return general_op(s, X_OR, a, b);
  case OP_XOR: return general_op(s, X_XOR, a, b);
  case OP_MAX: return either(s, test_less(s, a, b, t == DT_UINT64), b, a);
  case OP_IDIV:
  case OP_MOD: return divided(s, op, t, a, b, bounds_of(x[1]));
  case OP_CLZ:
  case OP_CTZ:
  case OP_POPCOUNT: return counted_bits(s, op, t, a);
  case OP_SHR: return shifted_scalar(s, op, t, a, b, bounds_of(x[1]));
  case OP_SHL: result = shifted_scalar(s, op, t, a, b, bounds_of(x[1])); break;
  case OP_NEG: result = OP(s, X_NEG, .in = {a}); break;
  case OP_ADD: result = general_op(s, X_ADD, a, b); break;
  case OP_SUB: result = general_op(s, X_SUB, a, b); break;
  case OP_MUL: result = product(s, a, b); break;
  default: result = general_op(s, X_ADD, general_op(s, X_IMUL, a, b), general_of(s, x[2]));
  }
  return dtype_bytes(t) == 8 || bounds_prove_no_wrap(node) ? result : wrapped(s, t, result);
}
