// Bool vectors: in AVX2 each lane is all ones or all zeros, and in AVX-512 a bit of a mask
// register.
#include "render/x86/select.h"

Reg constant_mask(Selector *s, DType t, uint64_t lanes_on) {
  if (s->has_avx512) return machine_constant(&s->machine, BANK_MASK, &lanes_on, sizeof lanes_on);
  uint8_t data[32];
  for (int i = 0; i < width_of(t); i++) data[i] = lanes_on >> (i >> size_class(t)) & 1 ? 0xff : 0;
  return machine_constant(&s->machine, BANK_VECTOR, data, width_of(t));
}

static Reg shifted_mask(Selector *s, Opcode opcode, Reg mask, int count) {
  return count ? OP(s, opcode, .in = {mask}, .immediate = count) : mask;
}

static Reg mask_bits_of(Selector *s, const Value *v, int first, int lanes) {
  if (lanes <= v->part_lanes)
    return shifted_mask(s, X_KSHIFTR, v->parts[first / v->part_lanes], first % v->part_lanes);
  int half = lanes / 2;
  Reg low = mask_bits_of(s, v, first, half);
  if (first + half >= dtype_lanes(v->type)) return low;
  return OP(s, X_KOR,
            .in = {OP(s, X_KAND, .in = {low, constant_mask(s, DT_BOOL, low_bits(half))}),
                   shifted_mask(s, X_KSHIFTL, mask_bits_of(s, v, first + half, half), half)});
}

Reg mask_of(Selector *s, const Value *v, int first, DType t) {
  const Value *source = v->repeated ? v->repeated : v;
  if (is_constant(v)) {
    uint64_t lanes_on = -lane_bits(v, first);
    for (int lane = 1; v->bits && lane < MIN(dtype_lanes(t), dtype_lanes(v->type) - first); lane++)
      lanes_on ^= (v->bits[first + lane] ^ v->bits[first]) << lane;
    return constant_mask(s, t, lanes_on);
  }
  if (v->parts)
    return s->has_avx512 ? mask_bits_of(s, v, first, dtype_lanes(t))
                         : resized_piece(s, v, first, with_bytes(t, dtype_bytes(t)));
  if (source->parts && !s->has_avx512) return unary(s, X_REPEATB, t, source->parts[0]);
  Reg all = OP(s, X_NEG, .in = {general_of(s, source)});
  if (s->has_avx512) return OP(s, X_KMOV_IN, .in = {all});
  all = OP(s, X_MOVQ, .in = {all});
  return piece_bytes(t) <= 8 ? all : unary(s, X_REPEATQ, t, all);
}

// What the mask is the opposite of, or 0.
static Reg opposite_of(const Selector *s, DType t, Reg mask) {
  const Instruction *definition = machine_definition(&s->machine, mask);
  if (!definition) return 0;
  bool inverts = definition->opcode == X_KNOT ||
                 (definition->opcode == X_PXOR && definition->width == width_of(t) &&
                  is_filled_with(s, definition->in[1], 0xff));
  return inverts ? definition->in[0] : 0;
}

static Reg mask_not(Selector *s, DType t, Reg mask) {
  Reg opposite = opposite_of(s, t, mask);
  if (opposite) return opposite;
  return s->has_avx512 ? OP(s, X_KNOT, .in = {mask})
                       : binary(s, X_PXOR, t, mask, splat(s, t, UINT64_MAX));
}

Reg mask_logic(Selector *s, Logic logic, DType t, Reg a, Reg b) {
  Opcode first = s->has_avx512 ? X_KAND : X_PAND;
  if (logic == BIT_XOR && is_filled_with(s, b, 0xff)) return mask_not(s, t, a);
  if (logic == BIT_AND && opposite_of(s, t, a))
    return binary(s, first + BIT_AND_NOT, t, opposite_of(s, t, a), b);
  if (logic == BIT_AND && opposite_of(s, t, b))
    return binary(s, first + BIT_AND_NOT, t, opposite_of(s, t, b), a);
  return binary(s, first + logic, t, a, b);
}

Reg compare_reals(Selector *s, Predicate predicate, DType t, Reg a, Reg b) {
  return OP(s, (s->has_avx512 ? X_KCMPPS : X_CMPPS) + (dtype_bytes(t) == 8), .width = width_of(t),
            .in = {a, b}, .immediate = predicate);
}

Reg compare_less(Selector *s, DType t, Reg a, Reg b) {
  enum { LESS = 1 };
  if (s->has_avx512)
    return OP(s, (dtype_is_signed(t) ? X_KCMPB : X_KCMPUB) + size_class(t), .width = width_of(t),
              .in = {a, b}, .immediate = LESS);
  if (!dtype_is_signed(t)) {
    Reg sign = splat(s, t, (uint64_t)1 << (dtype_bits(t) - 1));
    a = bitwise(s, BIT_XOR, t, a, sign);
    b = bitwise(s, BIT_XOR, t, b, sign);
  }
  return binary(s, X_PCMPGTB + size_class(t), t, b, a);
}

Reg compare_unequal(Selector *s, DType t, Reg a, Reg b) {
  enum { UNEQUAL = 4 };
  if (s->has_avx512)
    return OP(s, X_KCMPB + size_class(t), .width = width_of(t), .in = {a, b}, .immediate = UNEQUAL);
  return mask_not(s, t, binary(s, X_PCMPEQB + size_class(t), t, a, b));
}

Reg blend(Selector *s, DType t, Reg mask, Reg if_on, Reg if_off) {
  Reg opposite = opposite_of(s, t, mask);
  if (opposite) return blend(s, t, opposite, if_off, if_on);
  Opcode opcode = X_KBLENDB + size_class(t);
  if (!s->has_avx512) {
    if (is_filled_with(s, if_off, 0)) return bitwise(s, BIT_AND, t, mask, if_on);
    if (is_filled_with(s, if_on, 0)) return bitwise(s, BIT_AND_NOT, t, mask, if_off);
    if (is_filled_with(s, if_on, 0xff)) return bitwise(s, BIT_OR, t, mask, if_off);
    opcode = X_PBLENDVB + (dtype_is_float(t) ? size_class(t) - 1 : 0);
  }
  return OP(s, opcode, .width = width_of(t), .in = {if_off, if_on, mask});
}

Reg blend_lanes(Selector *s, DType t, uint64_t lanes_on, Reg if_on, Reg if_off) {
  if (s->has_avx512 || dtype_bytes(t) < 4)
    return blend(s, t, constant_mask(s, t, lanes_on), if_on, if_off);
  int dwords = 0;
  for (int i = 0; i < width_of(t) / 4; i++)
    dwords |= (int)(lanes_on >> i * 4 / dtype_bytes(t) & 1) << i;
  return OP(s, X_PBLENDD, .width = width_of(t), .in = {if_off, if_on}, .immediate = dwords);
}

Reg select_mask_op(Selector *s, Op op, DType t, const Reg *x) {
  switch (op) {
  case OP_NEG: return mask_not(s, t, x[0]);
  case OP_MUL:
  case OP_AND: return mask_logic(s, BIT_AND, t, x[0], x[1]);
  case OP_XOR:
  case OP_CMPNE: return mask_logic(s, BIT_XOR, t, x[0], x[1]);
  case OP_CMPLT: return mask_logic(s, BIT_AND_NOT, t, x[0], x[1]);
  case OP_WHERE:
    return mask_logic(s, BIT_OR, t, mask_logic(s, BIT_AND, t, x[0], x[1]),
                      mask_logic(s, BIT_AND_NOT, t, x[0], x[2]));
  default: return mask_logic(s, BIT_OR, t, x[0], x[1]); // ADD, MAX and OR
  }
}
