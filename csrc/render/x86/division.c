// Vectors have no instruction for the quotients of 64-bit integers or the remainders of floats.
// Unless the numbers are huge, a division of floats gives both exactly. Only a vector that has a
// huge lane branches to the scalar instructions.
#include "render/x86/select.h"

typedef struct {
  Reg result, is_wrong;
} Attempt;

static Reg multiply_add(Selector *s, DType t, Reg a, Reg b, Reg c) {
  return OP(s, X_FMADD231PS + (dtype_bytes(t) == 8), .width = width_of(t), .in = {c, a, b});
}

// Adding its bits to those of `offset` makes an integer of 52 bits a double, and back.
static Attempt on_longs(Selector *s, Op op, DType t, Value *const *x, int first) {
  DType reals = dtype_like(t, DT_FLOAT64), bits = dtype_like(t, DT_UINT64);
  Reg offset = splat_real(s, reals, 0x1.8p52), zero = splat(s, t, 0), given[2], real[2], spread[2];
  for (int i = 0; i < 2; i++) {
    given[i] = piece_of(s, x[i], first, dtype_lanes(t));
    real[i] = binary(s, X_SUBPD, reals, binary(s, X_PADDQ, t, given[i], offset), offset);
    spread[i] =
        dtype_is_signed(t) ? binary(s, X_PADDQ, t, given[i], splat(s, t, 1ull << 51)) : given[i];
  }
  Reg result = rounded(s, reals, binary(s, X_DIVPD, reals, real[0], real[1]), TOWARD_ZERO);
  if (op == OP_MOD)
    result = binary(s, X_SUBPD, reals, real[0], binary(s, X_MULPD, reals, result, real[1]));
  result = binary(s, X_PSUBQ, t, binary(s, X_ADDPD, reals, result, offset), offset);
  Reg excess = shifted(s, OP_SHR, bits, bitwise(s, BIT_OR, t, spread[0], spread[1]),
                       51 + dtype_is_signed(t));
  return (Attempt){blend(s, t, compare_unequal(s, t, given[1], zero), result, zero),
                   compare_unequal(s, t, excess, zero)};
}

// The rounded quotient is right or one too large, and either leaves a remainder that is exact.
static Attempt on_reals(Selector *s, DType stored, Value *const *x, int first) {
  DType t = computed_type(stored);
  int is_double = dtype_bytes(t) == 8;
  Reg sign = splat_real(s, t, -0.0), dividend = widened_piece(s, x[0], first, dtype_lanes(t));
  Reg a = bitwise(s, BIT_AND_NOT, t, sign, dividend),
      b = bitwise(s, BIT_AND_NOT, t, sign, widened_piece(s, x[1], first, dtype_lanes(t)));
  Reg quotient = binary(s, X_DIVPS + is_double, t, a, b), zero = splat(s, t, 0);
  Reg rest =
      multiply_add(s, t, rounded(s, t, quotient, TOWARD_ZERO), bitwise(s, BIT_OR, t, b, sign), a);
  rest = binary(s, X_ADDPS + is_double, t, rest,
                blend(s, t, compare_reals(s, REAL_LESS, t, rest, zero), b, zero));
  Reg size = multiply_add(s, t, b, zero, quotient); // NaN if the divisor is infinite
  return (Attempt){
      narrowed(s, stored, bitwise(s, BIT_OR, t, rest, bitwise(s, BIT_AND, t, dividend, sign))),
      compare_reals(s, REAL_NOT_AT_MOST, t, size, splat_real(s, t, is_double ? 0x1p52 : 0x1p23))};
}

static Reg lanes_on(Selector *s, Reg mask, DType t, int count) {
  Reg bits = s->has_avx512 ? OP(s, X_KMOV_OUT, .in = {mask}) : unary(s, X_PMOVMSKB, t, mask);
  return general_op(s, X_AND, bits,
                    number(s, (int64_t)low_bits(count * (s->has_avx512 ? 1 : dtype_bytes(t)))));
}

// A copy keeps its users inside the block.
static Value *copied(Selector *s, const Value *v) {
  Value *copy = parted_value(v->type, dtype_bytes(v->type), s->register_bytes);
  for (int part = 0; part < part_count(copy); part++)
    copy->parts[part] =
        machine_copy(&s->machine, piece_of(s, v, part * copy->part_lanes, copy->part_lanes));
  return copy;
}

static Value *lane_by_lane(Selector *s, const UOp *node, Value *const *x) {
  DType t = dtype_scalar(node->dtype);
  Value *given[] = {copied(s, x[0]), copied(s, x[1])};
  if (dtype_is_float(t)) {
    Value *result = parted_value(node->dtype, 1, 1);
    for (int lane = 0; lane < part_count(result); lane++)
      result->parts[lane] =
          select_real(s, OP_MOD, t, (Value *[]){given[0], given[1], given[1]}, lane);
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
    Reg lanes = lanes_on(s, attempt.is_wrong, computed_type(t),
                         MIN(usual->part_lanes, dtype_lanes(node->dtype) - first));
    usual->parts[first / usual->part_lanes] = attempt.result;
    wrong = wrong ? general_op(s, X_OR, wrong, lanes) : lanes;
  }
  Value *result = new_variable(s, usual);
  open_if(s, general_value(DT_UINT64, wrong));
  assign(s, result, lane_by_lane(s, node, x));
  close_if(s);
  return settled(s, result);
}
