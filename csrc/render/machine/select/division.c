// Vectors have no instruction for the quotients of 64-bit integers or the remainders of floats.
// Unless the numbers are huge, a division of floats gives both exactly. Only a vector that has a
// huge lane branches to a slower way.
#include <math.h>

#include "render/machine/select/select.h"

typedef struct {
  Reg result, is_wrong;
} Attempt;

// Adding its bits to those of `offset` makes an integer of 52 bits a double, and back.
static Attempt on_longs(Selector *s, Op op, DType t, Value *const *x, int first) {
  DType reals = dtype_like(t, DT_FLOAT64), bits = dtype_like(t, DT_UINT64);
  Reg offset = splat_real(s, reals, 0x1.8p52), zero = splat(s, t, 0), given[2], real[2], spread[2];
  for (int i = 0; i < 2; i++) {
    given[i] = piece_of(s, x[i], first, dtype_lanes(t));
    real[i] = REAL_OP(s, OP_SUB, reals, added(s, t, given[i], offset), offset);
    spread[i] = dtype_is_signed(t) ? added(s, t, given[i], splat(s, t, 1ull << 51)) : given[i];
  }
  Reg result = REAL_OP(s, OP_TRUNC, reals, REAL_OP(s, OP_FDIV, reals, real[0], real[1]));
  if (op == OP_MOD)
    result = REAL_OP(s, OP_SUB, reals, real[0], REAL_OP(s, OP_MUL, reals, result, real[1]));
  result = subtracted(s, t, REAL_OP(s, OP_ADD, reals, result, offset), offset);
  Reg excess = shifted(s, OP_SHR, bits, bitwise(s, BIT_OR, t, spread[0], spread[1]),
                       51 + dtype_is_signed(t));
  return (Attempt){blend(s, t, compare_unequal(s, t, given[1], zero), result, zero),
                   compare_unequal(s, t, excess, zero)};
}

static Reg magnitude(Selector *s, DType t, Reg reg) {
  return bitwise(s, BIT_AND_NOT, t, splat_real(s, t, -0.0), reg);
}

static Reg with_sign_of(Selector *s, DType t, Reg size, Reg reg) {
  return bitwise(s, BIT_OR, t, size, bitwise(s, BIT_AND, t, reg, splat_real(s, t, -0.0)));
}

// Of magnitudes. The rounded quotient is right or one too large, and either leaves a remainder that
// is exact.
static Reg remainder_of(Selector *s, DType t, Reg a, Reg b, Reg quotient) {
  Reg zero = splat(s, t, 0), whole = REAL_OP(s, OP_TRUNC, t, quotient);
  Reg rest = REAL_OP(s, OP_MULACC, t, whole, bitwise(s, BIT_OR, t, b, splat_real(s, t, -0.0)), a);
  return REAL_OP(s, OP_ADD, t, rest,
                 blend(s, t, compare_reals(s, REAL_LESS, t, rest, zero), b, zero));
}

static Attempt on_reals(Selector *s, DType stored, Value *const *x, int first) {
  DType t = computed_type(stored);
  Reg dividend = widened_piece(s, x[0], first, dtype_lanes(t));
  Reg a = magnitude(s, t, dividend),
      b = magnitude(s, t, widened_piece(s, x[1], first, dtype_lanes(t)));
  Reg quotient = REAL_OP(s, OP_FDIV, t, a, b);
  Reg size =
      REAL_OP(s, OP_MULACC, t, b, splat(s, t, 0), quotient); // NaN if the divisor is infinite
  return (Attempt){
      narrowed(s, stored, with_sign_of(s, t, remainder_of(s, t, a, b, quotient), dividend)),
      compare_reals(s, REAL_NOT_AT_MOST, t, size,
                    splat_real(s, t, is_double(t) ? 0x1p52 : 0x1p23))};
}

static void repeat_while_any(Selector *s, DType t, Reg mask) {
  Test test = comparison(s, IS_UNEQUAL, any_on(s, t, mask, dtype_lanes(t)), number(s, 0));
  machine_close(&s->machine, &test.instruction, test.condition);
}

// Long division: the divisor is scaled up by digits until it is near the dividend, and down again.
static Reg huge_remainder(Selector *s, DType stored, Value *const *x, int first) {
  Machine *machine = &s->machine;
  DType t = computed_type(stored);
  double digit = is_double(t) ? 0x1p50 : 0x1p21;
  Reg dividend = widened_piece(s, x[0], first, dtype_lanes(t));
  Reg a = magnitude(s, t, dividend),
      b = magnitude(s, t, widened_piece(s, x[1], first, dtype_lanes(t)));
  b = blend(s, t, compare_reals(s, REAL_LESS, t, splat(s, t, 0), b), b, splat_real(s, t, NAN));
  Reg divisor = machine_variable(machine, b, width_of(t)),
      rest = machine_variable(machine, a, width_of(t));

  machine_open(machine, true, NULL, 0);
  Reg larger = REAL_OP(s, OP_MUL, t, divisor, splat_real(s, t, digit));
  Reg grows = compare_reals(s, REAL_LESS, t, larger, a);
  machine_assign(machine, divisor, blend(s, t, grows, larger, divisor));
  repeat_while_any(s, t, grows);

  machine_open(machine, true, NULL, 0);
  machine_assign(machine, rest,
                 remainder_of(s, t, rest, divisor, REAL_OP(s, OP_FDIV, t, rest, divisor)));
  Reg shrinks = compare_reals(s, REAL_LESS, t, b, divisor);
  Reg smaller = REAL_OP(s, OP_MUL, t, divisor, splat_real(s, t, 1 / digit));
  machine_assign(machine, divisor, blend(s, t, shrinks, smaller, divisor));
  repeat_while_any(s, t, shrinks);

  Reg size = blend(s, t, compare_reals(s, REAL_LESS, t, a, b), a, rest);
  return narrowed(s, stored, with_sign_of(s, t, size, dividend));
}

// A copy keeps its users inside the block.
static Value *copied(Selector *s, const Value *v) {
  Value *copy = parted_value(v->type, dtype_bytes(v->type), s->register_bytes);
  for (int part = 0; part < part_count(copy); part++)
    copy->parts[part] =
        machine_copy(&s->machine, piece_of(s, v, part * copy->part_lanes, copy->part_lanes));
  return copy;
}

static Value *of_huge_numbers(Selector *s, const UOp *node, Value *const *x) {
  DType t = dtype_scalar(node->dtype);
  Value *given[] = {copied(s, x[0]), copied(s, x[1])};
  if (dtype_is_float(t)) {
    Value *result = parted_value(node->dtype, dtype_bytes(computed_type(t)), s->register_bytes);
    for (int part = 0; part < part_count(result); part++)
      result->parts[part] =
          huge_remainder(s, dtype_vector(t, result->part_lanes), given, part * result->part_lanes);
    return result;
  }
  Value **lanes = scratch(dtype_lanes(node->dtype) * sizeof(Value *));
  for (int lane = 0; lane < dtype_lanes(node->dtype); lane++) {
    Value *operands[] = {lane_of(s, given[0], lane), lane_of(s, given[1], lane)};
    lanes[lane] = general_value(t, select_scalar(s, node, operands));
  }
  return from_lanes(s, node->dtype, lanes);
}

Value *select_division(Selector *s, const UOp *node, Value *const *x) {
  Value *usual =
      parted_value(node->dtype, dtype_bytes(computed_type(node->dtype)), s->register_bytes);
  DType t = dtype_vector(node->dtype, usual->part_lanes);
  Reg wrong = 0;
  for (int first = 0; first < dtype_lanes(node->dtype); first += usual->part_lanes) {
    Attempt attempt =
        dtype_is_float(t) ? on_reals(s, t, x, first) : on_longs(s, node->op, t, x, first);
    Reg lanes = any_on(s, computed_type(t), attempt.is_wrong,
                       MIN(usual->part_lanes, dtype_lanes(node->dtype) - first));
    usual->parts[first / usual->part_lanes] = attempt.result;
    wrong = wrong ? general_op(s, GENERAL_OR, wrong, lanes) : lanes;
  }
  Value *result = new_variable(s, usual);
  open_if(s, general_value(DT_UINT64, wrong));
  assign(s, result, of_huge_numbers(s, node, x));
  close_if(s);
  return settled(s, result);
}
