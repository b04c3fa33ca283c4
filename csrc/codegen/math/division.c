// Division by a constant d is multiplication by m = ceil(2^s / d) and a shift by s. That is exact
// for every dividend up to n if the error m*d - 2^s, times n, stays below 2^s.
#include "codegen/lower/lower.h"
#include "ir/build.h"

typedef unsigned __int128 Huge;

static UOp *shifted(UOp *x, int count) { return count ? uop_by(OP_SHR, x, count) : x; }

// The upper half of a product of 32 bits, or of 128 from 32-bit pieces.
static UOp *high_product(UOp *x, uint64_t factor) {
  if (dtype_bytes(x->dtype) == 2)
    return uop_cast(
        shifted(uop_by(OP_MUL, uop_cast(x, dtype_like(x->dtype, DT_UINT32)), factor), 16),
        x->dtype);
  UOp *low = uop_by(OP_AND, x, UINT32_MAX), *high = shifted(x, 32);
  UOp *middle = uop_add(uop_by(OP_MUL, high, factor & UINT32_MAX),
                        shifted(uop_by(OP_MUL, low, factor & UINT32_MAX), 32));
  UOp *carry = uop_add(uop_by(OP_MUL, low, factor >> 32), uop_by(OP_AND, middle, UINT32_MAX));
  return uop_add(uop_add(uop_by(OP_MUL, high, factor >> 32), shifted(middle, 32)),
                 shifted(carry, 32));
}

// Of a node whose value is between 0 and `most`.
static UOp *natural_quotient(UOp *x, Wide most, Wide divisor) {
  int width = ceil_log2(divisor);
  if (is_power_of_two(divisor)) return shifted(x, width);
  if (most < divisor) return int_like(x, 0);
  // Narrow lanes have an instruction for the upper half of a product of 16 bits.
  bool is_narrow = dtype_bytes(x->dtype) <= 2;
  for (int shift = width; shift < 64; shift++) {
    Huge factor = (Huge)ceil_div((Wide)1 << shift, divisor), product = factor * (Huge)most;
    if (is_narrow && factor > UINT16_MAX) break;
    if ((factor * (Huge)divisor - ((Huge)1 << shift)) * (Huge)most >> shift || product > UINT64_MAX)
      continue;
    int bytes = product <= UINT16_MAX ? 2 : product <= UINT32_MAX ? 4 : 8;
    DType wide =
        product <= (Huge)dtype_max(x->dtype) ? x->dtype : dtype_integer(x->dtype, bytes, false);
    return uop_cast(shifted(uop_by(OP_MUL, uop_cast(x, wide), (Wide)factor), shift), x->dtype);
  }
  // The factor has 17 or 65 bits. The top one adds the dividend, by halves so as not to overflow.
  UOp *wide = uop_cast(x, dtype_like(x->dtype, is_narrow ? DT_UINT16 : DT_UINT64));
  Huge excess = ((Huge)1 << width) - (Huge)divisor;
  UOp *rest =
      high_product(wide, (uint64_t)((excess << dtype_bits(wide->dtype)) / (Huge)divisor + 1));
  return uop_cast(shifted(uop_add(shifted(uop_binary(OP_SUB, wide, rest), 1), rest), width - 1),
                  x->dtype);
}

static UOp *quotient_by_positive(UOp *x, Wide divisor) {
  if (uop_min(x) >= 0) return natural_quotient(x, uop_max(x), divisor);
  UOp *sign = shifted(x, dtype_bits(x->dtype) - 1);
  // A shift rounds down, so a negative dividend is first raised by all but one of the divisor.
  if (is_power_of_two(divisor))
    return shifted(uop_add(x, uop_by(OP_AND, sign, divisor - 1)), ceil_log2(divisor));
  UOp *magnitude = uop_cast(uop_binary(OP_SUB, uop_binary(OP_XOR, x, sign), sign),
                            dtype_integer(x->dtype, dtype_bytes(x->dtype), false));
  UOp *quotient =
      uop_cast(natural_quotient(magnitude, MAX(-uop_min(x), uop_max(x)), divisor), x->dtype);
  return uop_binary(OP_SUB, uop_binary(OP_XOR, quotient, sign), sign);
}

UOp *divide_by_constant(Op op, UOp *dividend, Wide divisor) {
  Wide magnitude = wide_abs(divisor);
  if (op == OP_MOD && uop_min(dividend) >= 0 && is_power_of_two(magnitude))
    return uop_by(OP_AND, dividend, magnitude - 1);
  UOp *quotient = quotient_by_positive(dividend, magnitude);
  if (op == OP_MOD) return uop_binary(OP_SUB, dividend, uop_by(OP_MUL, quotient, magnitude));
  return divisor < 0 ? uop_unary(OP_NEG, quotient) : quotient;
}
