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

// Whether every lane is the same constant, and not a NaN.
static bool is_known(const Value *v, double *value) {
  const uint64_t *bits = v->repeated                 ? v->repeated->bits
                         : dtype_lanes(v->type) == 1 ? v->bits
                                                     : NULL;
  if (bits) *value = scalar_from_bits(v->type, *bits).f;
  return bits && !isnan(*value);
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
  Reg greater = s->has_avx512 ? OP(s, X_RANGEPS + (dtype_bytes(t) == 8), .width = width_of(t),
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

Reg rounded(Selector *s, DType t, Reg a, int mode) {
  return with_immediate(s, X_ROUNDPS + (dtype_bytes(t) == 8), t, a, mode);
}

// Of one lane. The remainder is exact, so taking it in float64 changes nothing.
static Reg remainder_of(Selector *s, DType t, Reg a, Reg b) {
  bool is_single = t == DT_FLOAT32;
  Instruction instruction = {.in = {is_single ? unary(s, X_CVTPS2PD, t, a) : a,
                                    is_single ? unary(s, X_CVTPS2PD, t, b) : b},
                             .opcode = X_FMOD,
                             .traits = TRAIT_CLOBBERS,
                             .shares = 3};
  Reg result = machine_add(&s->machine, &instruction, BANK_VECTOR, 16);
  return is_single ? unary(s, X_CVTPD2PS, t, result) : result;
}

static Reg computed(Selector *s, Op op, DType stored, Value *const *x, const Reg *in) {
  DType t = computed_type(stored);
  switch (op) {
  case OP_SQRT: return unary(s, X_SQRTPS + (dtype_bytes(t) == 8), t, in[0]);
  case OP_TRUNC: return rounded(s, t, in[0], TOWARD_ZERO);
  case OP_FLOOR: return rounded(s, t, in[0], DOWNWARD);
  case OP_ROUND: return rounded(s, t, in[0], TO_NEAREST);
  case OP_RECIP: return arithmetic(s, X_DIVPS, t, splat_real(s, t, 1), in[0]);
  case OP_ADD: return arithmetic(s, X_ADDPS, t, in[0], in[1]);
  case OP_SUB: return arithmetic(s, X_SUBPS, t, in[0], in[1]);
  case OP_MUL: return arithmetic(s, X_MULPS, t, in[0], in[1]);
  case OP_FDIV: return arithmetic(s, X_DIVPS, t, in[0], in[1]);
  case OP_MOD: return remainder_of(s, t, in[0], in[1]);
  case OP_MAX: return maximum(s, t, x, in);
  default: // MULACC
    return OP(s, variant(X_FMADD231PS, t), .width = width_of(t), .in = {in[2], in[0], in[1]});
  }
}

Reg select_real(Selector *s, Op op, DType t, Value *const *x, int first) {
  int lanes = dtype_lanes(t);
  if (op == OP_NEG)
    return bitwise(s, BIT_XOR, t, piece_of(s, x[0], first, lanes), splat_real(s, t, -0.0));
  if (op == OP_MAX && dtype_bytes(t) == 2) {
    Reg a = piece_of(s, x[0], first, lanes);
    return short_maximum(s, t, a, piece_of(s, x[1], first, lanes));
  }
  Reg in[3];
  for (int i = 0; i < 3; i++)
    in[i] = i && x[i] == x[i - 1] ? in[i - 1] : widened_piece(s, x[i], first, lanes);
  if (op_is_comparison(op))
    return compare_reals(s, op == OP_CMPLT ? REAL_LESS : REAL_UNEQUAL, computed_type(t), in[0],
                         in[1]);
  return narrowed(s, t, computed(s, op, t, x, in));
}

Reg select_extreme(Selector *s, const UOp *node, DType t, int first) {
  UOp *const *src = node->src;
  if (src[0]->op != OP_CMPLT || !dtype_is_float(t) || dtype_bytes(t) < 4 ||
      !is_transparent(s, src[0]))
    return 0;
  bool is_least = src[0]->src[0] == src[1] && src[0]->src[1] == src[2];
  if (!is_least && (src[0]->src[0] != src[2] || src[0]->src[1] != src[1])) return 0;
  Reg a = piece_of(s, value_of(s, src[1]), first, dtype_lanes(t));
  return arithmetic(s, is_least ? X_MINPS : X_MAXPS, t, a,
                    piece_of(s, value_of(s, src[2]), first, dtype_lanes(t)));
}
