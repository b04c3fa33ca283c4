// Float arithmetic and casts. A scalar is computed in half a vector, which takes no longer.
#include "render/arm64/select.h"

// MULACC rounds to float32 first on every device, so it cannot use the instruction for float16.
DType arm64_computed_for(Selector *s, Op op, DType t) {
  bool is_native = dtype_scalar(t) == DT_FLOAT16 && has_feature(s, HAS_FP16) && op != OP_MULACC;
  return op == OP_NEG || is_native ? t : computed_type(t);
}

// What the register is the negation of, or 0.
static Reg negated_from(const Selector *s, DType t, Reg reg) {
  Instruction maker = maker_of(s, reg);
  return maker.opcode == A_FNEG && lane_size(&maker) == size_class(t) ? maker.in[0] : 0;
}

static Reg multiply_add(Selector *s, DType t, Reg a, Reg b, Reg total) {
  Reg left = negated_from(s, t, a), right = negated_from(s, t, b);
  return product_by_lane(s, !left == !right ? A_FMLA : A_FMLS, shape_of(t), total, left ? left : a,
                         right ? right : b);
}

Reg arm64_real_op(Selector *s, Op op, DType t, const Reg *in) {
  int shape = shape_of(t), is_scalar = dtype_lanes(t) == 1;
  switch (op) {
  case OP_SQRT: return OP(s, A_FSQRT + is_scalar, shape, in[0]);
  case OP_TRUNC: return OP(s, A_FRINTZ, shape, in[0]);
  case OP_FLOOR: return OP(s, A_FRINTM, shape, in[0]);
  case OP_ROUND: return OP(s, A_FRINTN, shape, in[0]);
  case OP_ADD: return OP(s, A_FADD, shape, in[0], in[1]);
  case OP_SUB: return OP(s, A_FSUB, shape, in[0], in[1]);
  case OP_MUL: return product_by_lane(s, A_FMUL, shape, 0, in[0], in[1]);
  case OP_FDIV: return OP(s, A_FDIV + is_scalar, shape, in[0], in[1]);
  default: return multiply_add(s, t, in[0], in[1], in[2]);
  }
}

static Reg negated(Selector *s, DType t, Reg reg) {
  if (dtype_bytes(t) == 2) return bitwise(s, BIT_XOR, t, reg, splat_real(s, t, -0.0));
  Instruction maker = maker_of(s, reg);
  if (maker.opcode == A_FMAX && lane_size(&maker) == size_class(t)) {
    Reg a = negated_from(s, t, maker.in[0]), b = negated_from(s, t, maker.in[1]);
    if (a && machine_register(&s->machine, maker.in[1])->kind == REG_CONSTANT)
      b = OP(s, A_FNEG, shape_of(t), maker.in[1]);
    if (a && b) return OP(s, A_FMIN, shape_of(t), a, b);
  }
  return OP(s, A_FNEG, shape_of(t), reg);
}

Reg arm64_ordering_op(Selector *s, Op op, DType t, Value *const *x, const Reg *in) {
  (void)x;
  if (op == OP_NEG) return negated(s, t, in[0]);
  for (int i = 0; i < 2; i++)
    if (negated_from(s, t, in[i]) == in[!i]) return OP(s, A_FABS, shape_of(t), in[!i]);
  return OP(s, A_FMAX, shape_of(t), in[0], in[1]);
}

// The instructions pass on a NaN from either side, and tell the two zeros apart.
Reg arm64_extreme_piece(Selector *s, bool is_least, DType t, Value *const *x, int first) {
  double limit;
  if (!is_known(x[0], &limit) || limit == 0) return 0;
  Reg a = piece_of(s, x[0], first, dtype_lanes(t));
  return OP(s, is_least ? A_FMIN : A_FMAX, shape_of(t), a,
            piece_of(s, x[1], first, dtype_lanes(t)));
}

Reg arm64_real_resized(Selector *s, Reg reg, DType from, DType to) {
  if (dtype_bytes(to) > dtype_bytes(from)) return widened(s, A_FCVTL, size_class(from), reg);
  return OP(s, A_FCVTN, size_class(to), reg);
}

Reg arm64_to_real(Selector *s, DType to, DType from, Reg reg) {
  Opcode opcode = A_UCVTF + dtype_is_signed(from);
  if (dtype_bytes(from) <= dtype_bytes(to))
    return OP(s, opcode, shape_of(to), resized(s, reg, from, to));
  return OP(s, A_FCVTN, size_class(to), OP(s, opcode, shape_of(from), shortened(s, from, reg, 53)));
}

// The instructions saturate, and make a NaN 0.
Reg arm64_to_integer(Selector *s, DType to, DType from, Reg reg) {
  if (dtype_bytes(to) > dtype_bytes(from)) {
    reg = real_resized(s, reg, from, dtype_like(from, DT_FLOAT64));
    from = dtype_like(from, DT_FLOAT64);
  }
  reg = OP(s, A_FCVTZU + dtype_is_signed(to), shape_of(from), reg);
  for (int size = size_class(from); size-- > size_class(to);)
    reg = OP(s, dtype_is_signed(to) ? A_SQXTN : A_UQXTN, size, reg);
  return reg;
}

Reg arm64_whole_part(Selector *s, DType to, DType from, Reg reg, bool is_unsigned) {
  (void)is_unsigned;
  return resized(s, OP(s, A_FCVTZS, shape_of(from), reg), with_bytes(from, dtype_bytes(from)), to);
}
