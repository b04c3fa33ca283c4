// One register of an op on integer vectors, or on floats.
#include "render/machine/select/select.h"

static Reg select_shift(Selector *s, Op op, DType t, Value *const *x, int first) {
  Interval count = bounds_of(x[1]);
  if (count.low != count.high) return shifted_by_lanes(s, op, t, x, first);
  if (bounds_of(x[0]).low >= 0) t = as_unsigned(t);
  bool is_inside = count.low >= 0 && count.low < dtype_bits(t);
  if (!is_inside && (op == OP_SHL || !dtype_is_signed(t))) return splat(s, t, 0);
  return shifted(s, op, t, piece_of(s, x[0], first, dtype_lanes(t)),
                 is_inside ? (int)count.low : dtype_bits(t) - 1);
}

static Reg divided_piece(Selector *s, Op op, DType t, Value *const *x, int first) {
  Reg result = quotient_piece(s, t, x, first), divisor = piece_of(s, x[1], first, dtype_lanes(t));
  if (op == OP_MOD)
    result = subtracted(s, t, piece_of(s, x[0], first, dtype_lanes(t)),
                        short_product(s, t, result, divisor));
  if (bounds_of(x[1]).low > 0) return result;
  return blend(s, t, compare_unequal(s, t, divisor, splat(s, t, 0)), result, splat(s, t, 0));
}

static Reg less(Selector *s, DType t, Value *const *x, Reg a, Reg b) {
  DType signed_type = with_bytes(t, dtype_bytes(t));
  return compare_less(s, fits_in(x[0], signed_type) && fits_in(x[1], signed_type) ? signed_type : t,
                      a, b);
}

Reg select_integer(Selector *s, Op op, DType t, Value *const *x, int first) {
  if (op == OP_SHL || op == OP_SHR) return select_shift(s, op, t, x, first);
  if (op == OP_IDIV || op == OP_MOD) return divided_piece(s, op, t, x, first);
  int lanes = dtype_lanes(t);
  Reg a = piece_of(s, x[0], first, lanes), b = x[1] == x[0] ? a : piece_of(s, x[1], first, lanes);
  switch (op) {
  case OP_ADD: return added(s, t, a, b);
  case OP_SUB: return subtracted(s, t, a, b);
  case OP_AND: return bitwise(s, BIT_AND, t, a, b);
  case OP_XOR: return bitwise(s, BIT_XOR, t, a, b);
  case OP_CMPLT: return less(s, t, x, a, b);
  case OP_CMPNE: return compare_unequal(s, t, a, b);
  case OP_POPCOUNT: return population(s, t, a);
  case OP_CTZ:
    return population(s, t, bitwise(s, BIT_AND_NOT, t, a, added(s, t, a, splat(s, t, UINT64_MAX))));
  case OP_MAX:
    if (dtype_bytes(t) > s->widest_maximum) return blend(s, t, less(s, t, x, a, b), b, a);
    break;
  default: break;
  }
  return integer_op(s, op, t, x,
                    (const Reg[]){a, b, op == OP_MULACC ? piece_of(s, x[2], first, lanes) : 0});
}

Reg select_real(Selector *s, Op op, DType stored, Value *const *x, int first) {
  DType t = computed_for(s, op, stored);
  Reg in[3];
  for (int i = 0; i < 3; i++)
    in[i] = i && x[i] == x[i - 1]
                ? in[i - 1]
                : (t == stored ? piece_of : widened_piece)(s, x[i], first, dtype_lanes(t));
  if (op_is_comparison(op))
    return compare_reals(s, op == OP_CMPLT ? REAL_LESS : REAL_UNEQUAL, t, in[0], in[1]);
  Reg result = op == OP_RECIP                 ? REAL_OP(s, OP_FDIV, t, splat_real(s, t, 1), in[0])
               : op == OP_NEG || op == OP_MAX ? ordering_op(s, op, t, x, in)
                                              : real_op(s, op, t, in);
  return t == stored ? result : narrowed(s, stored, result);
}
