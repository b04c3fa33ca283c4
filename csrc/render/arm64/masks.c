// Comparisons, and the masks that they leave in vector registers.
#include "render/arm64/select.h"

Reg arm64_compare_reals(Selector *s, Predicate predicate, DType t, Reg a, Reg b) {
  int shape = shape_of(t);
  switch (predicate) {
  case REAL_LESS: return OP(s, A_FCMGT, shape, b, a);
  case REAL_AT_MOST: return OP(s, A_FCMGE, shape, b, a);
  case REAL_AT_LEAST: return OP(s, A_FCMGE, shape, a, b);
  case REAL_ORDERED: {
    Reg left = OP(s, A_FCMEQ, shape, a, a);
    return a == b ? left : bitwise(s, BIT_AND, t, left, OP(s, A_FCMEQ, shape, b, b));
  }
  case REAL_UNORDERED: return inverted(s, t, compare_reals(s, REAL_ORDERED, t, a, b));
  case REAL_UNEQUAL: return inverted(s, t, OP(s, A_FCMEQ, shape, a, b));
  default: return inverted(s, t, compare_reals(s, REAL_AT_MOST, t, a, b));
  }
}

Reg arm64_compare_less(Selector *s, DType t, Reg a, Reg b) {
  return OP(s, A_CMHI + dtype_is_signed(t), shape_of(t), b, a);
}

Reg arm64_compare_unequal(Selector *s, DType t, Reg a, Reg b) {
  return inverted(s, t, OP(s, A_CMEQ, shape_of(t), a, b));
}

Reg arm64_inverted(Selector *s, DType t, Reg mask) {
  (void)t;
  return OP(s, A_MVN, FULL, mask);
}

Reg arm64_opposite_of(Selector *s, DType t, Reg mask) {
  (void)t;
  Instruction maker = maker_of(s, mask);
  return maker.opcode == A_MVN ? maker.in[0] : 0;
}

Reg arm64_combined(Selector *s, Logic logic, DType t, Reg a, Reg b) {
  return bitwise(s, logic, t, a, b);
}

Reg arm64_blended(Selector *s, DType t, Reg mask, Reg if_on, Reg if_off) {
  (void)t;
  return OP(s, A_BSL, FULL, mask, if_on, if_off);
}

Reg arm64_blend_lanes(Selector *s, DType t, uint64_t lanes_on, Reg if_on, Reg if_off) {
  return blend(s, t, constant_mask(s, t, lanes_on), if_on, if_off);
}

// A mask that needs more than a general register is first cut to four bits for each byte.
Reg arm64_any_on(Selector *s, DType t, Reg mask, int count) {
  int bits = count * dtype_bits(t);
  if (bits > 64) {
    mask = OP_WITH(s, A_SHRN, 0, 4, mask);
    bits /= 2;
  }
  return general_op(s, GENERAL_AND, extracted(s, DT_UINT64, mask, 0),
                    number(s, (int64_t)low_bits(bits)));
}
