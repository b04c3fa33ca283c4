// Float arithmetic, on vectors and on scalars alike.
#include <math.h>

#include "render/x86/select.h"

// `opcode` is the first of four rows: packed and then scalar, single and then double.
static Opcode variant(Opcode opcode, DType t) {
  return opcode + (dtype_bytes(t) == 8) + (dtype_lanes(t) == 1 ? 2 : 0);
}

static Reg arithmetic(Selector *s, Opcode opcode, DType t, Reg a, Reg b) {
  return binary(s, variant(opcode, t), t, a, b);
}

static bool is_negation(Selector *s, DType t, Reg reg, Reg of) {
  const Instruction *definition = machine_definition(&s->machine, reg);
  return definition && definition->opcode == X_XORPS && definition->in[0] == of &&
         definition->in[1] == splat_real(s, t, -0.0);
}

// The instruction gives its second operand if the two are equal or unordered.
static Reg maximum(Selector *s, DType t, Value *const *x, const Reg *operands) {
  for (int i = 0; i < 2; i++) {
    double known;
    Reg constant = operands[i], other = operands[!i];
    if (is_negation(s, t, operands[i], other))
      return bitwise(s, BIT_AND_NOT, t, splat_real(s, t, -0.0), other);
    if (!is_known(x[i], &known)) continue;
    if (known != 0 || signbit(known)) return arithmetic(s, X_MAXPS, t, constant, other);
    return blend(s, t, compare_reals(s, REAL_NOT_AT_MOST, t, other, constant), other, constant);
  }
  // VRANGE prefers +0 to -0, as do both orders together, and a lane of all ones is a NaN.
  enum { GREATER_WITH_ITS_SIGN = 5 };
  Reg a = operands[0], b = operands[1];
  Reg greater = has_avx512(s) ? OP(s, X_RANGEPS + (dtype_bytes(t) == 8), .width = width_of(t),
                                   .in = {a, b}, .immediate = GREATER_WITH_ITS_SIGN)
                              : bitwise(s, BIT_AND, t, arithmetic(s, X_MAXPS, t, a, b),
                                        arithmetic(s, X_MAXPS, t, b, a));
  return blend(s, t, compare_reals(s, REAL_UNORDERED, t, a, b), splat(s, t, UINT64_MAX), greater);
}

// As signed integers, floats are in order but for the negative ones, which are in reverse.
static Reg short_maximum(Selector *s, DType t, Reg a, Reg b) {
  DType bits = with_bytes(t, 2);
  Reg sign = splat_real(s, t, -0.0);
  if (is_negation(s, t, a, b) || is_negation(s, t, b, a))
    return bitwise(s, BIT_AND_NOT, t, sign, is_negation(s, t, a, b) ? b : a);
  Reg greater = binary(s, X_PMAXSW, t, a, b);
  Reg are_negative = shifted(s, OP_SHR, bits, greater, 15);
  greater = bitwise(s, BIT_XOR, bits, greater,
                    bitwise(s, BIT_AND, bits, are_negative, bitwise(s, BIT_XOR, bits, a, b)));
  Reg size = binary(s, X_PMAXSW, t, bitwise(s, BIT_AND_NOT, bits, sign, a),
                    bitwise(s, BIT_AND_NOT, bits, sign, b));
  return blend(s, bits, compare_less(s, bits, splat_real(s, t, INFINITY), size),
               splat(s, t, UINT64_MAX), greater);
}

static Reg rounded(Selector *s, DType t, Reg a, int mode) {
  return with_immediate(s, X_ROUNDPS + (dtype_bytes(t) == 8), t, a, mode);
}

Reg x86_real_op(Selector *s, Op op, DType t, const Reg *in) {
  switch (op) {
  case OP_SQRT: return unary(s, X_SQRTPS + (dtype_bytes(t) == 8), t, in[0]);
  case OP_TRUNC: return rounded(s, t, in[0], TOWARD_ZERO);
  case OP_FLOOR: return rounded(s, t, in[0], DOWNWARD);
  case OP_ROUND: return rounded(s, t, in[0], TO_NEAREST);
  case OP_ADD: return arithmetic(s, X_ADDPS, t, in[0], in[1]);
  case OP_SUB: return arithmetic(s, X_SUBPS, t, in[0], in[1]);
  case OP_MUL: return arithmetic(s, X_MULPS, t, in[0], in[1]);
  case OP_FDIV: return arithmetic(s, X_DIVPS, t, in[0], in[1]);
  default: // MULACC
    return OP(s, variant(X_FMADD231PS, t), .width = width_of(t), .in = {in[2], in[0], in[1]});
  }
}

DType x86_computed_for(Selector *s, Op op, DType t) {
  (void)s;
  return op == OP_NEG || op == OP_MAX ? t : computed_type(t);
}

Reg x86_ordering_op(Selector *s, Op op, DType t, Value *const *x, const Reg *in) {
  if (op == OP_NEG) return bitwise(s, BIT_XOR, t, in[0], splat_real(s, t, -0.0));
  return dtype_bytes(t) == 2 ? short_maximum(s, t, in[0], in[1]) : maximum(s, t, x, in);
}

Reg x86_extreme_piece(Selector *s, bool is_least, DType t, Value *const *x, int first) {
  Reg a = piece_of(s, x[0], first, dtype_lanes(t));
  return arithmetic(s, is_least ? X_MINPS : X_MAXPS, t, a,
                    piece_of(s, x[1], first, dtype_lanes(t)));
}
