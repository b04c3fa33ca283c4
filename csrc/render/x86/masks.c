// Bool vectors: in AVX2 each lane is all ones or all zeros, and in AVX-512 a bit of a mask
// register.
#include "render/x86/select.h"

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

Reg x86_mask_bits(Selector *s, const Value *v, int first, DType t) {
  if (v->parts) return mask_bits_of(s, v, first, dtype_lanes(t));
  return OP(s, X_KMOV_IN,
            .in = {OP(s, X_NEG, .in = {general_of(s, v->repeated ? v->repeated : v)})});
}

Reg x86_opposite_of(Selector *s, DType t, Reg mask) {
  const Instruction *definition = machine_definition(&s->machine, mask);
  if (!definition) return 0;
  bool inverts = definition->opcode == X_KNOT ||
                 (definition->opcode == X_PXOR && definition->width == width_of(t) &&
                  is_filled_with(s, definition->in[1], 0xff));
  return inverts ? definition->in[0] : 0;
}

Reg x86_inverted(Selector *s, DType t, Reg mask) {
  return has_avx512(s) ? OP(s, X_KNOT, .in = {mask})
                       : binary(s, X_PXOR, t, mask, splat(s, t, UINT64_MAX));
}

Reg x86_combined(Selector *s, Logic logic, DType t, Reg a, Reg b) {
  return binary(s, (has_avx512(s) ? X_KAND : X_PAND) + logic, t, a, b);
}

Reg x86_compare_reals(Selector *s, Predicate predicate, DType t, Reg a, Reg b) {
  static const uint8_t codes[] = {
      [REAL_LESS] = 0x11,       [REAL_AT_MOST] = 0x12,   [REAL_AT_LEAST] = 0x1d,
      [REAL_ORDERED] = 0x07,    [REAL_UNORDERED] = 0x03, [REAL_UNEQUAL] = 0x04,
      [REAL_NOT_AT_MOST] = 0x16};
  return OP(s, (has_avx512(s) ? X_KCMPPS : X_CMPPS) + (dtype_bytes(t) == 8), .width = width_of(t),
            .in = {a, b}, .immediate = codes[predicate]);
}

Reg x86_compare_less(Selector *s, DType t, Reg a, Reg b) {
  enum { LESS = 1 };
  if (has_avx512(s))
    return OP(s, (dtype_is_signed(t) ? X_KCMPB : X_KCMPUB) + size_class(t), .width = width_of(t),
              .in = {a, b}, .immediate = LESS);
  if (!dtype_is_signed(t)) {
    Reg sign = splat(s, t, (uint64_t)1 << (dtype_bits(t) - 1));
    a = bitwise(s, BIT_XOR, t, a, sign);
    b = bitwise(s, BIT_XOR, t, b, sign);
  }
  return binary(s, X_PCMPGTB + size_class(t), t, b, a);
}

Reg x86_compare_unequal(Selector *s, DType t, Reg a, Reg b) {
  enum { UNEQUAL = 4 };
  if (has_avx512(s))
    return OP(s, X_KCMPB + size_class(t), .width = width_of(t), .in = {a, b}, .immediate = UNEQUAL);
  return mask_not(s, t, binary(s, X_PCMPEQB + size_class(t), t, a, b));
}

Reg x86_blended(Selector *s, DType t, Reg mask, Reg if_on, Reg if_off) {
  Opcode opcode = has_avx512(s) ? X_KBLENDB + size_class(t)
                                : X_PBLENDVB + (dtype_is_float(t) ? size_class(t) - 1 : 0);
  return OP(s, opcode, .width = width_of(t), .in = {if_off, if_on, mask});
}

Reg x86_blend_lanes(Selector *s, DType t, uint64_t lanes_on, Reg if_on, Reg if_off) {
  if (has_avx512(s) || dtype_bytes(t) < 4)
    return blend(s, t, constant_mask(s, t, lanes_on), if_on, if_off);
  int dwords = 0;
  for (int i = 0; i < width_of(t) / 4; i++)
    dwords |= (int)(lanes_on >> i * 4 / dtype_bytes(t) & 1) << i;
  return OP(s, X_PBLENDD, .width = width_of(t), .in = {if_off, if_on}, .immediate = dwords);
}

Reg x86_any_on(Selector *s, DType t, Reg mask, int count) {
  Reg bits = has_avx512(s) ? OP(s, X_KMOV_OUT, .in = {mask}) : unary(s, X_PMOVMSKB, t, mask);
  return general_op(s, GENERAL_AND, bits,
                    number(s, (int64_t)low_bits(count * (has_avx512(s) ? 1 : dtype_bytes(t)))));
}
