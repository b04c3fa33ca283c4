// Integer vectors. What the instruction set lacks for a lane size is built from other sizes.
#include "render/x86/select.h"

static Reg add(Selector *s, DType t, Reg a, Reg b) {
  return binary(s, X_PADDB + size_class(t), t, a, b);
}
static Reg subtract(Selector *s, DType t, Reg a, Reg b) {
  return binary(s, X_PSUBB + size_class(t), t, a, b);
}
static DType as_unsigned(DType t) { return dtype_integer(t, dtype_bytes(t), false); }
// The same register as lanes of another type.
static DType seen_as(DType t, DType scalar) {
  return dtype_vector(scalar, width_of(t) / dtype_bytes(scalar));
}

Reg shifted(Selector *s, Op op, DType t, Reg a, int count) {
  int size = size_class(t);
  if (!count) return a;
  if (op == OP_SHR && dtype_is_signed(t)) {
    if (size && (size < 3 || s->has_avx512))
      return with_immediate(s, X_PSRAW + size - 1, t, a, count);
    Reg sign = splat(s, t, (uint64_t)1 << (dtype_bits(t) - 1 - count));
    return subtract(s, t, bitwise(s, BIT_XOR, t, shifted(s, op, as_unsigned(t), a, count), sign),
                    sign);
  }
  if (op == OP_SHL && count == 1) return add(s, t, a, a);
  Reg result =
      with_immediate(s, (op == OP_SHL ? X_PSLLW : X_PSRLW) + MAX(size - 1, 0), t, a, count);
  if (size) return result;
  return bitwise(s, BIT_AND, t, result,
                 splat(s, t, op == OP_SHL ? 0xffull << count : 0xffull >> count));
}

// The instructions treat a count that is negative or too large as the arithmetic table does.
static Reg shifted_by_lanes(Selector *s, Op op, DType t, Value *const *x, int first) {
  DType wide = dtype_integer(t, MAX(dtype_bytes(t), 4), dtype_is_signed(t));
  int is_long = dtype_bytes(t) == 8;
  Reg a = resized_piece(s, x[0], first, wide), count = resized_piece(s, x[1], first, wide);
  bool is_arithmetic = op == OP_SHR && bounds_of(x[0]).low < 0;
  if (is_arithmetic && is_long && !s->has_avx512) {
    Reg sign = compare_less(s, t, a, splat(s, t, 0));
    return bitwise(s, BIT_XOR, t, binary(s, X_PSRLVQ, t, bitwise(s, BIT_XOR, t, a, sign), count),
                   sign);
  }
  Opcode opcode = op == OP_SHL ? X_PSLLVD : is_arithmetic ? X_PSRAVD : X_PSRLVD;
  return resized(s, binary(s, opcode + is_long, wide, a, count), wide, t);
}

static Reg select_shift(Selector *s, Op op, DType t, Value *const *x, int first) {
  Interval count = bounds_of(x[1]);
  if (count.low != count.high) return shifted_by_lanes(s, op, t, x, first);
  if (bounds_of(x[0]).low >= 0) t = as_unsigned(t);
  bool is_inside = count.low >= 0 && count.low < dtype_bits(t);
  if (!is_inside && (op == OP_SHL || !dtype_is_signed(t))) return splat(s, t, 0);
  return shifted(s, op, t, piece_of(s, x[0], first, dtype_lanes(t)),
                 is_inside ? (int)count.low : dtype_bits(t) - 1);
}

static Reg product_of_bytes(Selector *s, DType t, Reg a, Reg b) {
  DType words = seen_as(t, DT_UINT16);
  Reg low = splat(s, words, 0xff);
  Reg even = bitwise(s, BIT_AND, t, binary(s, X_PMULLW, t, a, b), low),
      odd = binary(s, X_PMULLW, t, shifted(s, OP_SHR, words, a, 8),
                   bitwise(s, BIT_AND_NOT, t, low, b));
  return bitwise(s, BIT_OR, t, even, odd);
}

// Of longs, only if both fit in 32 bits unsigned.
static Reg short_product(Selector *s, DType t, Reg a, Reg b) {
  if (dtype_bytes(t) == 1) return product_of_bytes(s, t, a, b);
  return binary(s, dtype_bytes(t) == 8 ? X_PMULUDQ : X_PMULLW + size_class(t) - 1, t, a, b);
}

static Reg product(Selector *s, DType t, Value *const *x, Reg a, Reg b) {
  bool is_short[2] = {fits_in(x[0], DT_UINT32), fits_in(x[1], DT_UINT32)};
  if (dtype_bytes(t) < 8 || (is_short[0] && is_short[1])) return short_product(s, t, a, b);
  if (fits_in(x[0], DT_INT32) && fits_in(x[1], DT_INT32)) return binary(s, X_PMULDQ, t, a, b);
  if (s->has_avx512) return binary(s, X_PMULLQ, t, a, b);
  t = as_unsigned(t);
  Reg cross = 0;
  for (int i = 0; i < 2; i++) {
    if (is_short[i]) continue;
    Reg term = binary(s, X_PMULUDQ, t, shifted(s, OP_SHR, t, i ? b : a, 32), i ? a : b);
    cross = cross ? add(s, t, cross, term) : term;
  }
  return add(s, t, binary(s, X_PMULUDQ, t, a, b), shifted(s, OP_SHL, t, cross, 32));
}

static Reg divided(Selector *s, Op op, DType t, Value *const *x, int first) {
  Reg result = quotient_piece(s, t, x, first), divisor = piece_of(s, x[1], first, dtype_lanes(t));
  if (op == OP_MOD)
    result = subtract(s, t, piece_of(s, x[0], first, dtype_lanes(t)),
                      short_product(s, t, result, divisor));
  if (bounds_of(x[1]).low > 0) return result;
  return blend(s, t, compare_unequal(s, t, divisor, splat(s, t, 0)), result, splat(s, t, 0));
}

// Looks up each half of each byte, and then adds neighbours up to the lane size.
static Reg population(Selector *s, DType t, Reg a) {
  DType bytes = seen_as(t, DT_UINT8);
  uint8_t counts[64];
  for (int i = 0; i < 64; i++) counts[i] = __builtin_popcount(i % 16);
  Reg table = machine_constant(&s->machine, BANK_VECTOR, counts, width_of(t));
  Reg low = binary(s, X_PSHUFB, t, table, bitwise(s, BIT_AND, t, a, splat(s, bytes, 15)));
  Reg sum = add(s, bytes, low, binary(s, X_PSHUFB, t, table, shifted(s, OP_SHR, bytes, a, 4)));
  if (dtype_bytes(t) == 8) return binary(s, X_PSADBW, t, sum, splat(s, t, 0));
  if (dtype_bytes(t) > 1) sum = binary(s, X_PMADDUBSW, t, sum, splat(s, bytes, 1));
  return dtype_bytes(t) > 2 ? binary(s, X_PMADDWD, t, sum, splat(s, seen_as(t, DT_UINT16), 1))
                            : sum;
}

static Reg leading_zeros(Selector *s, DType t, Reg a) {
  if (s->has_avx512 && dtype_bytes(t) >= 4)
    return unary(s, X_PLZCNTD + (dtype_bytes(t) == 8), t, a);
  for (int count = 1; count < dtype_bits(t); count *= 2)
    a = bitwise(s, BIT_OR, t, a, shifted(s, OP_SHR, as_unsigned(t), a, count));
  return population(s, t, bitwise(s, BIT_XOR, t, a, splat(s, t, UINT64_MAX)));
}

// Two shifts of the same lanes that together rotate them are one instruction in AVX-512.
static Reg disjunction(Selector *s, DType t, Reg a, Reg b) {
  int is_long = dtype_bytes(t) == 8;
  for (int i = 0; i < 2 && s->has_avx512 && dtype_bytes(t) >= 4; i++) {
    const Instruction *left = machine_definition(&s->machine, i ? a : b),
                      *right = machine_definition(&s->machine, i ? b : a);
    if (left && right && left->opcode == X_PSLLD + is_long && right->opcode == X_PSRLD + is_long &&
        left->in[0] == right->in[0] && left->immediate + right->immediate == dtype_bits(t))
      return with_immediate(s, X_PROLD + is_long, t, left->in[0], left->immediate);
  }
  return bitwise(s, BIT_OR, t, a, b);
}

static Reg less(Selector *s, DType t, Value *const *x, Reg a, Reg b) {
  DType signed_type = with_bytes(t, dtype_bytes(t));
  return compare_less(s, fits_in(x[0], signed_type) && fits_in(x[1], signed_type) ? signed_type : t,
                      a, b);
}

Reg select_integer(Selector *s, Op op, DType t, Value *const *x, int first) {
  if (op == OP_SHL || op == OP_SHR) return select_shift(s, op, t, x, first);
  if (op == OP_IDIV || op == OP_MOD) return divided(s, op, t, x, first);
  int lanes = dtype_lanes(t);
  Reg a = piece_of(s, x[0], first, lanes), b = x[1] == x[0] ? a : piece_of(s, x[1], first, lanes);
  switch (op) {
  case OP_NEG: return subtract(s, t, splat(s, t, 0), a);
  case OP_ADD: return add(s, t, a, b);
  case OP_SUB: return subtract(s, t, a, b);
  case OP_MUL: return product(s, t, x, a, b);
  case OP_AND: return bitwise(s, BIT_AND, t, a, b);
  case OP_OR: return disjunction(s, t, a, b);
  case OP_XOR: return bitwise(s, BIT_XOR, t, a, b);
  case OP_CMPLT: return less(s, t, x, a, b);
  case OP_CMPNE: return compare_unequal(s, t, a, b);
  case OP_POPCOUNT: return population(s, t, a);
  case OP_CLZ: return leading_zeros(s, t, a);
  case OP_CTZ:
    return population(s, t, bitwise(s, BIT_AND_NOT, t, a, add(s, t, a, splat(s, t, UINT64_MAX))));
  case OP_MAX:
    if (dtype_bytes(t) == 8 && !s->has_avx512) return blend(s, t, less(s, t, x, a, b), b, a);
    return binary(s, (dtype_is_signed(t) ? X_PMAXSB : X_PMAXUB) + size_class(t), t, a, b);
  default: return add(s, t, piece_of(s, x[2], first, lanes), product(s, t, x, a, b)); // MULACC
  }
}
