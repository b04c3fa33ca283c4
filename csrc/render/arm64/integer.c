// Integer vectors. What the instruction set lacks for lanes of 64 bits is built from their halves.
#include "codegen/nest/dots.h"
#include "render/arm64/select.h"

enum { BYTES = 0 | FULL, HALVES = 1 | FULL, WORDS = 2 | FULL, LONGS = 3 | FULL };

Reg arm64_bitwise(Selector *s, Logic logic, DType t, Reg a, Reg b) {
  (void)t;
  if (a == b && (logic == BIT_AND || logic == BIT_OR)) return a;
  return logic == BIT_AND_NOT ? OP(s, A_BIC, BYTES, b, a) : OP(s, A_VAND + logic, BYTES, a, b);
}

// Whether it extends lanes to those of `t`.
static bool extends_to(const Instruction *maker, DType t) {
  return (maker->opcode == A_UXTL || maker->opcode == A_SXTL) &&
         lane_size(maker) + 1 == size_class(t);
}

// `opcode` extends both operands for itself. Returns 0 unless they were extended alike.
static Reg of_narrow_lanes(Selector *s, Opcode opcode, DType t, Reg a, Reg b) {
  Instruction left = maker_of(s, a), right = maker_of(s, b);
  if (!extends_to(&left, t) || left.opcode != right.opcode || left.width != right.width) return 0;
  return OP(s, opcode + left.opcode - A_UXTL, left.width, left.in[0], right.in[0]);
}

// One instruction for both, or 0. A product that was made in an outer block is left there.
static Reg plus_product(Selector *s, DType t, Reg total, Reg product) {
  Instruction maker = maker_of(s, product);
  bool is_long = maker.opcode == A_UMULL || maker.opcode == A_SMULL;
  if ((!is_long && maker.opcode != A_VMUL && maker.opcode != A_MUL_LANE) ||
      lane_size(&maker) + is_long != size_class(t) || maker.block != machine_block(&s->machine))
    return 0;
  return OP_WITH(s, maker.opcode + (is_long ? A_UMLAL - A_UMULL : A_MLA - A_VMUL), maker.width,
                 maker.immediate, total, maker.in[0], maker.in[1]);
}

Reg arm64_added(Selector *s, DType t, Reg a, Reg b) {
  Reg sum = of_narrow_lanes(s, A_UADDL, t, a, b);
  if (!sum) sum = plus_product(s, t, a, b);
  if (!sum) sum = plus_product(s, t, b, a);
  for (int i = 0; i < 2 && !sum; i++) {
    Instruction maker = maker_of(s, i ? a : b);
    if (extends_to(&maker, t))
      sum = OP(s, A_UADDW + maker.opcode - A_UXTL, maker.width, i ? b : a, maker.in[0]);
  }
  return sum ? sum : OP(s, A_VADD, shape_of(t), a, b);
}

Reg arm64_subtracted(Selector *s, DType t, Reg a, Reg b) {
  Reg difference = of_narrow_lanes(s, A_USUBL, t, a, b);
  return difference ? difference : OP(s, A_VSUB, shape_of(t), a, b);
}

static Reg product_of_low_words(Selector *s, bool is_signed, Reg a, Reg b) {
  for (int i = 0; i < 2; i++) {
    Instruction maker = maker_of(s, i ? b : a);
    Reg other = i ? a : b;
    if (extends_to(&maker, DT_INT64)) // the other's words go in both halves
      return OP(s, A_UMULL + is_signed, maker.width, maker.in[0],
                OP(s, A_UZP1, WORDS, other, other));
  }
  Reg left = OP(s, A_XTN, 2, a);
  return OP(s, A_UMULL + is_signed, 2, left, OP(s, A_XTN, 2, b));
}

Reg arm64_short_product(Selector *s, DType t, Reg a, Reg b) {
  Reg product = of_narrow_lanes(s, A_UMULL, t, a, b);
  if (product) return product;
  return dtype_bytes(t) == 8 ? product_of_low_words(s, false, a, b)
                             : product_by_lane(s, A_VMUL, shape_of(t), 0, a, b);
}

static Reg product(Selector *s, DType t, Value *const *x, Reg a, Reg b) {
  if (dtype_bytes(t) < 8 || (fits_in(x[0], DT_UINT32) && fits_in(x[1], DT_UINT32)))
    return short_product(s, t, a, b);
  if (fits_in(x[0], DT_INT32) && fits_in(x[1], DT_INT32))
    return product_of_low_words(s, true, a, b);
  Reg crossed = OP(s, A_UADDLP, WORDS, OP(s, A_VMUL, WORDS, a, OP(s, A_REV64, WORDS, b)));
  Reg high = shifted(s, OP_SHL, t, crossed, 32);
  return added(s, t, high, product_of_low_words(s, false, a, b));
}

Reg arm64_shifted(Selector *s, Op op, DType t, Reg a, int count) {
  if (!count) return a;
  if (op == OP_SHR) return OP_WITH(s, A_USHR + dtype_is_signed(t), shape_of(t), count, a);
  Instruction maker = maker_of(s, a);
  if (extends_to(&maker, t) && 2 * count == dtype_bits(t))
    return OP(s, A_SHLL, maker.width, maker.in[0]);
  return OP_WITH(s, A_SHL, shape_of(t), count, a);
}

// The instructions read the low byte of a count, and shift right if that is negative.
Reg arm64_shifted_by_lanes(Selector *s, Op op, DType t, Value *const *x, int first) {
  Interval bounds = bounds_of(x[1]);
  bool is_inside = bounds.low >= 0 && bounds.high <= INT8_MAX;
  DType wide =
      dtype_integer(t, is_inside ? dtype_bytes(t) : MAX(dtype_bytes(t), 4), dtype_is_signed(t));
  Reg a = resized_piece(s, x[0], first, wide), count = resized_piece(s, x[1], first, wide);
  Reg most = splat(s, wide, 64);
  if (!is_inside)
    count = dtype_bytes(t) < 8
                ? OP(s, A_UMIN, shape_of(wide), count, most)
                : blend(s, t, compare_less(s, as_unsigned(t), count, most), count, most);
  if (op == OP_SHR) count = OP(s, A_VNEG, shape_of(wide), count);
  return resized(s, OP(s, A_USHL + dtype_is_signed(t), shape_of(wide), a, count), wide, t);
}

Reg arm64_population(Selector *s, DType t, Reg a) {
  a = OP(s, A_CNT, BYTES, a);
  for (int size = 0; size < size_class(t); size++) a = OP(s, A_UADDLP, size | FULL, a);
  return a;
}

// The low word's count is added only if the high one is all zeros.
static Reg leading_zeros_of_longs(Selector *s, DType t, Reg a) {
  Reg counts = OP(s, A_VCLZ, WORDS, a), high = shifted(s, OP_SHR, as_unsigned(t), counts, 32);
  Reg both = OP(s, A_UADDLP, WORDS, counts);
  return blend(s, t, OP(s, A_CMEQ, LONGS, high, splat(s, t, 32)), both, high);
}

Reg arm64_integer_op(Selector *s, Op op, DType t, Value *const *x, const Reg *in) {
  bool is_long = dtype_bytes(t) == 8;
  switch (op) {
  case OP_NEG: return OP(s, A_VNEG, shape_of(t), in[0]);
  case OP_MUL: return product(s, t, x, in[0], in[1]);
  case OP_OR: return bitwise(s, BIT_OR, t, in[0], in[1]);
  case OP_MAX: return OP(s, A_UMAX + dtype_is_signed(t), shape_of(t), in[0], in[1]);
  case OP_CLZ:
    return is_long ? leading_zeros_of_longs(s, t, in[0]) : OP(s, A_VCLZ, shape_of(t), in[0]);
  default: // MULACC
    return is_long ? added(s, t, in[2], product(s, t, x, in[0], in[1]))
                   : product_by_lane(s, A_MLA, shape_of(t), in[2], in[0], in[1]);
  }
}

Reg arm64_narrow_op(Selector *s, NarrowOp op, DType t, Reg a, Reg b) {
  bool is_signed = dtype_is_signed(t);
  if (op == ROUNDED_MEAN) return OP(s, A_URHADD, shape_of(t), a, b);
  if (op != HIGH_HALF)
    return OP(s, (op == SATURATED_SUM ? A_UQADD : A_UQSUB) + is_signed, shape_of(t), a, b);
  Reg low = OP(s, A_UMULL + is_signed, 1, a, b);
  return OP(s, A_UZP2, HALVES, low,
            piece_bytes(t) > 8 ? OP(s, A_UMULL + is_signed, HALVES, a, b) : low);
}

static Reg signed_dot(Selector *s, Reg total, Reg a, Reg b) {
  if (has_feature(s, HAS_DOT)) return product_by_lane(s, A_SDOT, WORDS, total, a, b);
  Reg low = OP(s, A_SADDLP, HALVES, OP(s, A_SMULL, 0, a, b));
  Reg high = OP(s, A_SADDLP, HALVES, OP(s, A_SMULL, BYTES, a, b));
  return OP(s, A_VADD, WORDS, total, OP(s, A_ADDP, WORDS, low, high));
}

// An unsigned byte is 128 more than the signed one with the other top bit.
Reg arm64_dot_piece(Selector *s, const UOp *node, DType t, Value *const *x, int first) {
  int lanes = dtype_lanes(t);
  Reg a = piece_of(s, x[0], first, lanes), b = piece_of(s, x[1], first, lanes),
      total = piece_of(s, x[2], first, lanes);
  if (has_signed_bytes(node)) return signed_dot(s, total, a, b);
  if (has_feature(s, HAS_I8MM)) return product_by_lane(s, A_USDOT, WORDS, total, a, b);
  Reg tops = splat(s, t, 0x80808080), excess = signed_dot(s, splat(s, t, 0), tops, b);
  return subtracted(s, t, signed_dot(s, total, bitwise(s, BIT_XOR, t, a, tops), b), excess);
}
