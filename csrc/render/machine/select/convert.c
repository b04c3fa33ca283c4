// Casts. Each rounds once, and floats saturate as they become integers.
#include "render/machine/select/select.h"

Reg widened_piece(Selector *s, const Value *v, int first, int lanes) {
  DType t = dtype_vector(v->type, lanes), words = dtype_like(t, DT_UINT32);
  Reg reg = piece_of(s, v, first, lanes);
  if (dtype_bytes(t) > 2) return reg;
  if (dtype_scalar(t) == DT_FLOAT16) return real_resized(s, reg, t, dtype_like(t, DT_FLOAT32));
  return shifted(s, OP_SHL, words, resized(s, reg, dtype_like(t, DT_UINT16), words), 16);
}

Reg narrowed(Selector *s, DType t, Reg computed) {
  DType words = dtype_like(t, DT_UINT32);
  if (dtype_bytes(t) > 2) return computed;
  if (dtype_scalar(t) == DT_FLOAT16) return real_resized(s, computed, dtype_like(t, DT_FLOAT32), t);
  Reg is_odd =
      bitwise(s, BIT_AND, words, shifted(s, OP_SHR, words, computed, 16), splat(s, words, 1));
  Reg nearest = added(s, words, added(s, words, computed, splat(s, words, 0x7fff)), is_odd);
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
  Reg carried = added(s, bits, bitwise(s, BIT_AND, bits, reg, low), low);
  return bitwise(s, BIT_AND_NOT, bits, low, bitwise(s, BIT_OR, bits, reg, carried));
}

Reg shortened(Selector *s, DType t, Reg reg, int digits) {
  DType natural = dtype_integer(t, dtype_bytes(t), false);
  Reg spread = dtype_is_signed(t) ? added(s, t, reg, splat(s, t, (uint64_t)1 << digits)) : reg;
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
  return from_single(s, to,
                     real_resized(s, reg, dtype_like(to, DT_FLOAT64), dtype_like(to, DT_FLOAT32)));
}

static Reg integer_to_real(Selector *s, const Value *v, int first, DType to) {
  DType from = fits_in(v, DT_INT32) ? DT_INT32 : fits_in(v, DT_UINT32) ? DT_UINT32 : v->type;
  from = dtype_like(to, from);
  Reg reg = resized_piece(s, v, first, from);
  if (dtype_bytes(to) > 2) return to_real(s, to, from, reg);
  if (dtype_bytes(from) == 8)
    return from_double(s, to,
                       to_real(s, dtype_like(to, DT_FLOAT64), from, shortened(s, from, reg, 53)));
  // An integer that float32 cannot hold is already too large for float16.
  if (dtype_scalar(to) == DT_BFLOAT16 && dtype_bytes(v->type) > 2)
    reg = shortened(s, from, reg, 24);
  return narrowed(s, to, to_real(s, dtype_like(to, DT_FLOAT32), from, reg));
}

Reg quotient_piece(Selector *s, DType t, Value *const *x, int first) {
  DType reals = quotient_type(t);
  Reg dividend = integer_to_real(s, x[0], first, reals);
  Reg quotient = REAL_OP(s, OP_FDIV, reals, dividend, integer_to_real(s, x[1], first, reals));
  return whole_part(s, t, reals, quotient, !fits_in(x[0], DT_INT32));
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
  if (dtype_is_int(to)) return to_integer(s, to, from, reg);
  if (is_double(from)) return from_double(s, to, reg);
  return is_double(to) ? real_resized(s, reg, from, to) : from_single(s, to, reg);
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
