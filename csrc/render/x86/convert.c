// Casts. Each rounds once, and floats saturate as they become integers.
#include "render/x86/select.h"

static bool is_double(DType t) { return dtype_scalar(t) == DT_FLOAT64; }

Reg widened_piece(Selector *s, const Value *v, int first, int lanes) {
  DType t = dtype_vector(v->type, lanes), words = dtype_like(t, DT_UINT32);
  Reg reg = piece_of(s, v, first, lanes);
  if (dtype_bytes(t) > 2) return reg;
  if (dtype_scalar(t) == DT_FLOAT16) return unary(s, X_CVTPH2PS, words, reg);
  return shifted(s, OP_SHL, words, resized(s, reg, dtype_like(t, DT_UINT16), words), 16);
}

Reg narrowed(Selector *s, DType t, Reg computed) {
  enum { TO_NEAREST_EVEN = 0 };
  DType words = dtype_like(t, DT_UINT32);
  if (dtype_bytes(t) > 2) return computed;
  if (dtype_scalar(t) == DT_FLOAT16)
    return with_immediate(s, X_CVTPS2PH, words, computed, TO_NEAREST_EVEN);
  Reg is_odd =
      bitwise(s, BIT_AND, words, shifted(s, OP_SHR, words, computed, 16), splat(s, words, 1));
  Reg nearest = binary(s, X_PADDD, words,
                       binary(s, X_PADDD, words, computed, splat(s, words, 0x7fff)), is_odd);
  return resized(s, shifted(s, OP_SHR, words, nearest, 16), words, dtype_like(t, DT_UINT16));
}

static Reg from_single(Selector *s, DType to, Reg reg) {
  enum { QUIET_NAN = 0x7fc00000 };
  DType words = dtype_like(to, DT_UINT32);
  if (dtype_scalar(to) == DT_BFLOAT16)
    reg = blend(s, words, compare_reals(s, REAL_UNORDERED, words, reg, reg),
                splat(s, words, QUIET_NAN), reg);
  return narrowed(s, to, reg);
}

// Drops the low bits, setting the next if any was set. Rounding that again, to at least two bits
// fewer, is the same as rounding the original.
static Reg rounded_to_odd(Selector *s, DType t, Reg reg, int dropped) {
  DType bits = with_bytes(t, dtype_bytes(t));
  Reg low = splat(s, bits, low_bits(dropped));
  Reg carried = binary(s, X_PADDB + size_class(t), bits, bitwise(s, BIT_AND, bits, reg, low), low);
  return bitwise(s, BIT_AND_NOT, bits, low, bitwise(s, BIT_OR, bits, reg, carried));
}

// Integers that a float with so many digits holds exactly, and that round further as they did.
static Reg shortened(Selector *s, DType t, Reg reg, int digits) {
  DType natural = dtype_integer(t, dtype_bytes(t), false);
  Reg spread = dtype_is_signed(t)
                   ? binary(s, X_PADDB + size_class(t), t, reg, splat(s, t, (uint64_t)1 << digits))
                   : reg;
  Reg excess = shifted(s, OP_SHR, natural, spread, digits + dtype_is_signed(t));
  return blend(s, t, compare_unequal(s, t, excess, splat(s, t, 0)),
               rounded_to_odd(s, t, reg, dtype_bits(t) - digits), reg);
}

static Reg from_double(Selector *s, DType to, Reg reg) {
  // The 13 bits that are kept fit in float32 even where bfloat16 is subnormal.
  enum { BITS_BELOW_SHORT_FLOATS = 40 };
  if (is_double(to)) return reg;
  if (dtype_bytes(to) == 2)
    reg = rounded_to_odd(s, dtype_like(to, DT_UINT64), reg, BITS_BELOW_SHORT_FLOATS);
  return from_single(s, to, unary(s, X_CVTPD2PS, dtype_like(to, DT_FLOAT64), reg));
}

// Each half is put under the exponent that gives it its weight, so only the last sum rounds.
static Reg long_to_double(Selector *s, DType from, Reg reg) {
  DType longs = dtype_like(from, DT_UINT64), doubles = dtype_like(from, DT_FLOAT64);
  if (s->has_avx512) return unary(s, dtype_is_signed(from) ? X_CVTQQ2PD : X_CVTUQQ2PD, longs, reg);
  double bias = dtype_is_signed(from) ? 0x1p84 + 0x1p63 : 0x1p84;
  Reg low = bitwise(s, BIT_OR, longs, bitwise(s, BIT_AND, longs, reg, splat(s, longs, UINT32_MAX)),
                    splat_real(s, doubles, 0x1p52));
  Reg high =
      bitwise(s, BIT_XOR, longs, shifted(s, OP_SHR, longs, reg, 32), splat_real(s, doubles, bias));
  return binary(s, X_ADDPD, doubles,
                binary(s, X_SUBPD, doubles, high, splat_real(s, doubles, bias + 0x1p52)), low);
}

static Reg from_long(Selector *s, DType to, DType from, Reg reg) {
  if (s->has_avx512 && dtype_scalar(to) == DT_FLOAT32)
    return unary(s, dtype_is_signed(from) ? X_CVTQQ2PS : X_CVTUQQ2PS, from, reg);
  return from_double(s, to,
                     long_to_double(s, from, is_double(to) ? reg : shortened(s, from, reg, 53)));
}

static Reg unsigned_to_single(Selector *s, DType t, Reg reg) {
  DType words = dtype_like(t, DT_UINT32);
  if (s->has_avx512) return unary(s, X_CVTUDQ2PS, t, reg);
  Reg low = unary(s, X_CVTDQ2PS, t, bitwise(s, BIT_AND, words, reg, splat(s, words, 0xffff))),
      high = unary(s, X_CVTDQ2PS, t, shifted(s, OP_SHR, words, reg, 16));
  return OP(s, X_FMADD231PS, .width = width_of(t), .in = {low, high, splat_real(s, t, 0x1p16)});
}

static Reg word_to_double(Selector *s, DType t, Reg reg, bool is_signed) {
  if (is_signed || s->has_avx512) return unary(s, is_signed ? X_CVTDQ2PD : X_CVTUDQ2PD, t, reg);
  DType words = dtype_like(t, DT_UINT32);
  Reg lowered = bitwise(s, BIT_XOR, words, reg, splat(s, words, 1u << 31));
  return binary(s, X_ADDPD, t, unary(s, X_CVTDQ2PD, t, lowered), splat_real(s, t, 0x1p31));
}

static Reg integer_to_real(Selector *s, const Value *v, int first, DType to) {
  bool is_signed = fits_in(v, DT_INT32);
  if (!is_signed && !fits_in(v, DT_UINT32))
    return from_long(s, to, dtype_like(to, v->type), piece_of(s, v, first, dtype_lanes(to)));
  Reg reg = resized_piece(s, v, first, dtype_like(to, DT_INT32));
  if (is_double(to)) return word_to_double(s, to, reg, is_signed);
  // An integer that float32 cannot hold is already too large for float16.
  if (dtype_scalar(to) == DT_BFLOAT16 && dtype_bytes(v->type) > 2)
    reg = shortened(s, dtype_like(to, is_signed ? DT_INT32 : DT_UINT32), reg, 24);
  DType singles = dtype_like(to, DT_FLOAT32);
  return narrowed(
      s, to, is_signed ? unary(s, X_CVTDQ2PS, singles, reg) : unsigned_to_single(s, singles, reg));
}

// To signed integers of the same size. One that does not fit becomes the most negative.
static Reg truncated(Selector *s, DType t, Reg reg) {
  if (!is_double(t) || s->has_avx512)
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

// Of floats whose whole parts fit in 32 bits. If those are signed, 2^31 wraps.
static Reg whole_part(Selector *s, DType to, DType t, Reg reg, bool is_unsigned) {
  if (!is_unsigned)
    return resized(s, unary(s, is_double(t) ? X_CVTTPD2DQ : X_CVTTPS2DQ, t, reg),
                   dtype_like(t, DT_INT32), to);
  DType longs = dtype_like(t, DT_UINT64);
  reg = binary(s, X_ADDPD, t, with_immediate(s, X_ROUNDPD, t, reg, TOWARD_ZERO),
               splat_real(s, t, 0x1p52));
  return dtype_bytes(to) == 8 ? bitwise(s, BIT_AND, longs, reg, splat(s, longs, UINT32_MAX))
                              : resized(s, reg, longs, to);
}

Reg quotient_piece(Selector *s, DType t, Value *const *x, int first) {
  DType reals = quotient_type(t);
  Reg dividend = integer_to_real(s, x[0], first, reals);
  Reg quotient = binary(s, X_DIVPS + is_double(reals), reals, dividend,
                        integer_to_real(s, x[1], first, reals));
  return whole_part(s, t, reals, quotient, !fits_in(x[0], DT_INT32));
}

static Reg real_to_integer(Selector *s, DType to, DType t, Reg reg) {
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

static Reg converted_piece(Selector *s, const Value *v, int first, DType to) {
  int lanes = dtype_lanes(to);
  DType from = computed_type(dtype_like(to, v->type));
  if (dtype_is_bool(from)) {
    uint64_t one = dtype_is_float(to) ? scalar_to_bits(to, (Scalar){.f = 1}) : 1;
    return blend(s, to, mask_of(s, v, first, to), splat(s, to, one), splat(s, to, 0));
  }
  if (dtype_is_int(from)) {
    if (dtype_is_bool(to))
      return compare_unequal(s, from, piece_of(s, v, first, lanes), splat(s, from, 0));
    return dtype_is_int(to) ? resized_piece(s, v, first, to) : integer_to_real(s, v, first, to);
  }
  Reg reg = widened_piece(s, v, first, lanes);
  if (dtype_is_bool(to)) return compare_reals(s, REAL_UNEQUAL, from, reg, splat(s, from, 0));
  if (dtype_is_int(to)) return real_to_integer(s, to, from, reg);
  if (is_double(from)) return from_double(s, to, reg);
  return is_double(to) ? unary(s, X_CVTPS2PD, to, reg) : from_single(s, to, reg);
}

Value *converted(Selector *s, Value *v, DType scalar) {
  DType to = dtype_like(v->type, scalar);
  if (to == v->type) return v;
  int from_bytes = dtype_bytes(computed_type(v->type)),
      widest = MAX(from_bytes, dtype_bytes(computed_type(to)));
  Value *result = parted_value(to, widest, s->register_bytes);
  if (dtype_is_bool(to)) result->lane_bytes = from_bytes;
  for (int i = 0; i < part_count(result); i++)
    result->parts[i] =
        converted_piece(s, v, i * result->part_lanes, dtype_vector(to, result->part_lanes));
  return result;
}
