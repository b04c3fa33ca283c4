// Integer vectors. What the instruction set lacks for a lane size is built from other sizes.
#include "render/x86/select.h"

Reg x86_bitwise(Selector *s, Logic logic, DType t, Reg a, Reg b) {
  return binary(s, (dtype_is_float(t) ? X_ANDPS : X_PAND) + logic, t, a, b);
}

Reg x86_added(Selector *s, DType t, Reg a, Reg b) {
  return binary(s, X_PADDB + size_class(t), t, a, b);
}

Reg x86_subtracted(Selector *s, DType t, Reg a, Reg b) {
  return binary(s, X_PSUBB + size_class(t), t, a, b);
}

// The same register as lanes of another type.
static DType seen_as(DType t, DType scalar) {
  return dtype_vector(scalar, width_of(t) / dtype_bytes(scalar));
}

Reg x86_shifted(Selector *s, Op op, DType t, Reg a, int count) {
  int size = size_class(t);
  if (!count) return a;
  if (op == OP_SHR && dtype_is_signed(t)) {
    if (size && (size < 3 || has_avx512(s)))
      return with_immediate(s, X_PSRAW + size - 1, t, a, count);
    Reg sign = splat(s, t, (uint64_t)1 << (dtype_bits(t) - 1 - count));
    return subtracted(s, t, bitwise(s, BIT_XOR, t, shifted(s, op, as_unsigned(t), a, count), sign),
                      sign);
  }
  if (op == OP_SHL && count == 1) return added(s, t, a, a);
  Reg result =
      with_immediate(s, (op == OP_SHL ? X_PSLLW : X_PSRLW) + MAX(size - 1, 0), t, a, count);
  if (size) return result;
  return bitwise(s, BIT_AND, t, result,
                 splat(s, t, op == OP_SHL ? 0xffull << count : 0xffull >> count));
}

// The instructions treat a count that is negative or too large as the arithmetic table does.
Reg x86_shifted_by_lanes(Selector *s, Op op, DType t, Value *const *x, int first) {
  DType wide = dtype_integer(t, MAX(dtype_bytes(t), 4), dtype_is_signed(t));
  int is_long = dtype_bytes(t) == 8;
  Reg a = resized_piece(s, x[0], first, wide), count = resized_piece(s, x[1], first, wide);
  bool is_arithmetic = op == OP_SHR && bounds_of(x[0]).low < 0;
  if (is_arithmetic && is_long && !has_avx512(s)) {
    Reg sign = compare_less(s, t, a, splat(s, t, 0));
    return bitwise(s, BIT_XOR, t, binary(s, X_PSRLVQ, t, bitwise(s, BIT_XOR, t, a, sign), count),
                   sign);
  }
  Opcode opcode = op == OP_SHL ? X_PSLLVD : is_arithmetic ? X_PSRAVD : X_PSRLVD;
  return resized(s, binary(s, opcode + is_long, wide, a, count), wide, t);
}

static Reg product_of_bytes(Selector *s, DType t, Reg a, Reg b) {
  DType words = seen_as(t, DT_UINT16);
  Reg low = splat(s, words, 0xff);
  Reg even = bitwise(s, BIT_AND, t, binary(s, X_PMULLW, t, a, b), low),
      odd = binary(s, X_PMULLW, t, shifted(s, OP_SHR, words, a, 8),
                   bitwise(s, BIT_AND_NOT, t, low, b));
  return bitwise(s, BIT_OR, t, even, odd);
}

Reg x86_short_product(Selector *s, DType t, Reg a, Reg b) {
  if (dtype_bytes(t) == 1) return product_of_bytes(s, t, a, b);
  return binary(s, dtype_bytes(t) == 8 ? X_PMULUDQ : X_PMULLW + size_class(t) - 1, t, a, b);
}

static Reg product(Selector *s, DType t, Value *const *x, Reg a, Reg b) {
  bool is_short[2] = {fits_in(x[0], DT_UINT32), fits_in(x[1], DT_UINT32)};
  if (dtype_bytes(t) < 8 || (is_short[0] && is_short[1])) return short_product(s, t, a, b);
  if (fits_in(x[0], DT_INT32) && fits_in(x[1], DT_INT32)) return binary(s, X_PMULDQ, t, a, b);
  if (has_avx512(s)) return binary(s, X_PMULLQ, t, a, b);
  t = as_unsigned(t);
  Reg cross = 0;
  for (int i = 0; i < 2; i++) {
    if (is_short[i]) continue;
    Reg term = binary(s, X_PMULUDQ, t, shifted(s, OP_SHR, t, i ? b : a, 32), i ? a : b);
    cross = cross ? added(s, t, cross, term) : term;
  }
  return added(s, t, binary(s, X_PMULUDQ, t, a, b), shifted(s, OP_SHL, t, cross, 32));
}

// Looks up each half of each byte, and then adds neighbours up to the lane size.
Reg x86_population(Selector *s, DType t, Reg a) {
  DType bytes = seen_as(t, DT_UINT8);
  uint8_t counts[64];
  for (int i = 0; i < 64; i++) counts[i] = __builtin_popcount(i % 16);
  Reg table = machine_constant(&s->machine, BANK_VECTOR, counts, width_of(t));
  Reg low = binary(s, X_PSHUFB, t, table, bitwise(s, BIT_AND, t, a, splat(s, bytes, 15)));
  Reg sum = added(s, bytes, low, binary(s, X_PSHUFB, t, table, shifted(s, OP_SHR, bytes, a, 4)));
  if (dtype_bytes(t) == 8) return binary(s, X_PSADBW, t, sum, splat(s, t, 0));
  if (dtype_bytes(t) > 1) sum = binary(s, X_PMADDUBSW, t, sum, splat(s, bytes, 1));
  return dtype_bytes(t) > 2 ? binary(s, X_PMADDWD, t, sum, splat(s, seen_as(t, DT_UINT16), 1))
                            : sum;
}

static Reg leading_zeros(Selector *s, DType t, Reg a) {
  if (has_avx512(s) && dtype_bytes(t) >= 4)
    return unary(s, X_PLZCNTD + (dtype_bytes(t) == 8), t, a);
  for (int count = 1; count < dtype_bits(t); count *= 2)
    a = bitwise(s, BIT_OR, t, a, shifted(s, OP_SHR, as_unsigned(t), a, count));
  return population(s, t, bitwise(s, BIT_XOR, t, a, splat(s, t, UINT64_MAX)));
}

// Two shifts of the same lanes that together rotate them are one instruction in AVX-512.
static Reg disjunction(Selector *s, DType t, Reg a, Reg b) {
  int is_long = dtype_bytes(t) == 8;
  for (int i = 0; i < 2 && has_avx512(s) && dtype_bytes(t) >= 4; i++) {
    const Instruction *left = machine_definition(&s->machine, i ? a : b),
                      *right = machine_definition(&s->machine, i ? b : a);
    if (left && right && left->opcode == X_PSLLD + is_long && right->opcode == X_PSRLD + is_long &&
        left->in[0] == right->in[0] && left->immediate + right->immediate == dtype_bits(t))
      return with_immediate(s, X_PROLD + is_long, t, left->in[0], left->immediate);
  }
  return bitwise(s, BIT_OR, t, a, b);
}

Reg x86_integer_op(Selector *s, Op op, DType t, Value *const *x, const Reg *in) {
  switch (op) {
  case OP_NEG: return subtracted(s, t, splat(s, t, 0), in[0]);
  case OP_MUL: return product(s, t, x, in[0], in[1]);
  case OP_OR: return disjunction(s, t, in[0], in[1]);
  case OP_CLZ: return leading_zeros(s, t, in[0]);
  case OP_MAX:
    return binary(s, (dtype_is_signed(t) ? X_PMAXSB : X_PMAXUB) + size_class(t), t, in[0], in[1]);
  default: return added(s, t, in[2], product(s, t, x, in[0], in[1])); // MULACC
  }
}

Reg x86_narrow_op(Selector *s, NarrowOp op, DType t, Reg a, Reg b) {
  static const int rows[][2] = {{X_PADDUSB, X_PADDSB}, {X_PSUBUSB, X_PSUBSB}, {X_PAVGB}};
  bool is_signed = dtype_is_signed(t);
  return binary(s, op == HIGH_HALF ? X_PMULHUW + is_signed : rows[op][is_signed] + size_class(t), t,
                a, b);
}

// A pack alternates between its operands every eight bytes.
Reg x86_packed(Selector *s, DType t, Reg low, Reg high) {
  static const int in_order[2][8] = {{0, 2, 1, 3}, {0, 2, 4, 6, 1, 3, 5, 7}};
  Reg reg = binary(s, (dtype_is_signed(t) ? X_PACKSSWB : X_PACKUSWB) + size_class(t), t, low,
                   high ? high : low);
  if (width_of(t) == 16) return reg;
  return permuted_piece(s, reg, width_of(t), dtype_vector(DT_INT64, width_of(t) / 8),
                        in_order[width_of(t) == 64]);
}
