// Casts to and from floats.
#include "render/x86/select.h"

Reg x86_real_resized(Selector *s, Reg reg, DType from, DType to) {
  enum { TO_NEAREST_EVEN = 0 };
  if (dtype_bytes(to) == 2) return with_immediate(s, X_CVTPS2PH, from, reg, TO_NEAREST_EVEN);
  if (is_double(from)) return unary(s, X_CVTPD2PS, from, reg);
  return unary(s, is_double(to) ? X_CVTPS2PD : X_CVTPH2PS, to, reg);
}

// Each half is put under the exponent that gives it its weight, so only the last sum rounds.
static Reg long_to_double(Selector *s, DType from, Reg reg) {
  DType longs = dtype_like(from, DT_UINT64), doubles = dtype_like(from, DT_FLOAT64);
  if (has_avx512(s)) return unary(s, dtype_is_signed(from) ? X_CVTQQ2PD : X_CVTUQQ2PD, longs, reg);
  double bias = dtype_is_signed(from) ? 0x1p84 + 0x1p63 : 0x1p84;
  Reg low = bitwise(s, BIT_OR, longs, bitwise(s, BIT_AND, longs, reg, splat(s, longs, UINT32_MAX)),
                    splat_real(s, doubles, 0x1p52));
  Reg high =
      bitwise(s, BIT_XOR, longs, shifted(s, OP_SHR, longs, reg, 32), splat_real(s, doubles, bias));
  return binary(s, X_ADDPD, doubles,
                binary(s, X_SUBPD, doubles, high, splat_real(s, doubles, bias + 0x1p52)), low);
}

static Reg unsigned_to_single(Selector *s, DType t, Reg reg) {
  DType words = dtype_like(t, DT_UINT32);
  if (has_avx512(s)) return unary(s, X_CVTUDQ2PS, t, reg);
  Reg low = unary(s, X_CVTDQ2PS, t, bitwise(s, BIT_AND, words, reg, splat(s, words, 0xffff))),
      high = unary(s, X_CVTDQ2PS, t, shifted(s, OP_SHR, words, reg, 16));
  return OP(s, X_FMADD231PS, .width = width_of(t), .in = {low, high, splat_real(s, t, 0x1p16)});
}

static Reg word_to_double(Selector *s, DType t, Reg reg, bool is_signed) {
  if (is_signed || has_avx512(s)) return unary(s, is_signed ? X_CVTDQ2PD : X_CVTUDQ2PD, t, reg);
  DType words = dtype_like(t, DT_UINT32);
  Reg lowered = bitwise(s, BIT_XOR, words, reg, splat(s, words, 1u << 31));
  return binary(s, X_ADDPD, t, unary(s, X_CVTDQ2PD, t, lowered), splat_real(s, t, 0x1p31));
}

Reg x86_to_real(Selector *s, DType to, DType from, Reg reg) {
  bool is_signed = dtype_is_signed(from);
  if (dtype_bytes(from) == 4 && is_double(to)) return word_to_double(s, to, reg, is_signed);
  if (dtype_bytes(from) == 4)
    return is_signed ? unary(s, X_CVTDQ2PS, to, reg) : unsigned_to_single(s, to, reg);
  if (is_double(to)) return long_to_double(s, from, reg);
  if (has_avx512(s)) return unary(s, is_signed ? X_CVTQQ2PS : X_CVTUQQ2PS, from, reg);
  return unary(s, X_CVTPD2PS, from, long_to_double(s, from, shortened(s, from, reg, 53)));
}

// To signed integers of the same size. One that does not fit becomes the most negative.
static Reg truncated(Selector *s, DType t, Reg reg) {
  if (!is_double(t) || has_avx512(s))
    return unary(s, is_double(t) ? X_CVTTPD2QQ : X_CVTTPS2DQ, t, reg);
  Value doubles = {.type = t, .parts = &reg, .part_lanes = dtype_lanes(t), .lane_bytes = 8};
  Value *lanes[4];
  for (int lane = 0; lane < dtype_lanes(t); lane++)
    lanes[lane] =
        general_value(DT_INT64, OP(s, X_CVTTSD2SI, .in = {piece_of(s, &doubles, lane, 1)}));
  return piece_of(s, from_lanes(s, dtype_like(t, DT_INT64), lanes), 0, dtype_lanes(t));
}

static Reg at_least(Selector *s, DType t, Reg reg, double limit) {
  return compare_reals(s, REAL_AT_LEAST, t, reg, splat_real(s, t, limit));
}

// A NaN becomes the limit.
static Reg limited(Selector *s, Opcode opcode, DType t, Reg reg, double limit) {
  return binary(s, opcode + is_double(t), t, reg, splat_real(s, t, limit));
}

static Reg saturated_to_same_size(Selector *s, DType to, DType t, Reg reg) {
  double middle = is_double(t) ? 0x1p63 : 0x1p31;
  if (dtype_is_signed(to)) {
    Reg whole = blend(s, to, at_least(s, t, reg, middle), splat(s, to, (uint64_t)dtype_max(to)),
                      truncated(s, t, reg));
    return blend(s, to, compare_reals(s, REAL_ORDERED, t, reg, reg), whole, splat(s, to, 0));
  }
  reg = limited(s, X_MAXPS, t, reg, 0);
  Reg excess = truncated(s, t, binary(s, X_SUBPS + is_double(t), t, reg, splat_real(s, t, middle)));
  Reg whole = bitwise(s, BIT_OR, to, truncated(s, t, reg),
                      blend(s, to, at_least(s, t, reg, middle), excess, splat(s, to, 0)));
  return blend(s, to, at_least(s, t, reg, 2 * middle), splat(s, to, UINT64_MAX), whole);
}

Reg x86_whole_part(Selector *s, DType to, DType t, Reg reg, bool is_unsigned) {
  if (!is_unsigned)
    return resized(s, unary(s, is_double(t) ? X_CVTTPD2DQ : X_CVTTPS2DQ, t, reg),
                   dtype_like(t, DT_INT32), to);
  DType longs = dtype_like(t, DT_UINT64);
  reg = binary(s, X_ADDPD, t, with_immediate(s, X_ROUNDPD, t, reg, TOWARD_ZERO),
               splat_real(s, t, 0x1p52));
  return dtype_bytes(to) == 8 ? bitwise(s, BIT_AND, longs, reg, splat(s, longs, UINT32_MAX))
                              : resized(s, reg, longs, to);
}

Reg x86_to_integer(Selector *s, DType to, DType t, Reg reg) {
  if (dtype_bytes(to) > dtype_bytes(t)) {
    t = dtype_like(t, DT_FLOAT64);
    reg = unary(s, X_CVTPS2PD, t, reg);
  }
  if (dtype_bytes(to) == dtype_bytes(t)) return saturated_to_same_size(s, to, t, reg);
  if (dtype_is_signed(to))
    reg = blend(s, t, compare_reals(s, REAL_ORDERED, t, reg, reg), reg, splat(s, t, 0));
  reg = limited(s, X_MINPS, t, limited(s, X_MAXPS, t, reg, (double)dtype_min(to)),
                (double)dtype_max(to));
  return whole_part(s, to, t, reg, dtype_scalar(to) == DT_UINT32);
}
