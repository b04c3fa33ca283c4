#include "ir/scalar.h"

#include <math.h>

enum { DOUBLE_MANTISSA = 52 };
static const uint64_t DOUBLE_EXPONENT_MASK = (uint64_t)0x7ff << DOUBLE_MANTISSA;

enum { FP8E4M3_HIGHEST = 448, FP8E4M3_NAN = 0x7f };

Scalar scalar_highest(DType t) {
  return (Scalar){.f = dtype_has_infinity(t) ? INFINITY : FP8E4M3_HIGHEST};
}

Scalar scalar_round(DType t, double value) {
  t = dtype_scalar(t);
  if (!dtype_has_infinity(t) && !isfinite(value)) return (Scalar){.f = copysign(NAN, value)};
  if (t == DT_FLOAT64 || !isfinite(value)) return (Scalar){.f = value};
  if (t == DT_FLOAT32) return (Scalar){.f = (float)value};
  if (value == 0) return (Scalar){.f = value};
  const ScalarInfo *info = &scalar_infos[t];
  int bias = dtype_exponent_bias(t), last_place = MAX(ilogb(value), 1 - bias) - info->mantissa_bits;
  double rounded = ldexp(nearbyint(ldexp(value, -last_place)), last_place);
  if (!dtype_has_infinity(t))
    return (Scalar){.f = fabs(rounded) <= FP8E4M3_HIGHEST ? rounded : copysign(NAN, value)};
  return (Scalar){.f = fabs(rounded) < ldexp(2, bias) ? rounded : copysign(INFINITY, value)};
}

static Scalar round_integer(DType t, Wide value) {
  // Rounding to a double and then again could land on a false tie. A sticky bit prevents that.
  if (dtype_scalar(t) != DT_FLOAT64 && wide_abs(value) >> 53 && value & 0x7ff)
    value = (value & ~(Wide)0x7ff) | 0x800;
  return scalar_round(t, value == (int64_t)value ? (double)(int64_t)value : (double)value);
}

static Scalar from_exact(DType t, Wide value) {
  return dtype_is_float(t) ? round_integer(t, value) : scalar_wrap(t, value);
}

static Scalar from_real(DType t, double value) {
  if (dtype_is_float(t)) return scalar_round(t, value);
  if (dtype_is_bool(t)) return (Scalar){.u = value != 0};
  if (isnan(value)) return (Scalar){0};
  Wide whole = (Wide)fmax(fmin(value, 0x1p65), -0x1p65);
  return scalar_wrap(t, MAX(MIN(whole, dtype_max(t)), dtype_min(t)));
}

Scalar scalar_cast(DType to, DType from, Scalar value) {
  return dtype_is_float(from) ? from_real(to, value.f) : from_exact(to, scalar_exact(from, value));
}

uint64_t scalar_to_bits(DType t, Scalar value) {
  if (!dtype_is_float(t) || dtype_bytes(t) == 8)
    return value.u & UINT64_MAX >> (64 - dtype_bits(t));
  const ScalarInfo *info = &scalar_infos[dtype_scalar(t)];
  int bias = dtype_exponent_bias(t), mantissa_bits = info->mantissa_bits;
  uint64_t sign = value.u >> 63 << (dtype_bits(t) - 1);
  uint64_t mantissa = value.u << 12 >> (64 - mantissa_bits);
  int exponent = (int)((value.u & DOUBLE_EXPONENT_MASK) >> DOUBLE_MANTISSA) - 1023 + bias;
  if (exponent <= 0) return sign | (uint64_t)ldexp(fabs(value.f), bias - 1 + mantissa_bits);
  if (isnan(value.f) && !dtype_has_infinity(t)) return sign | FP8E4M3_NAN;
  if (isnan(value.f) && !mantissa) mantissa = (uint64_t)1 << (mantissa_bits - 1);
  return sign | (uint64_t)MIN(exponent, 2 * bias + 1) << mantissa_bits | mantissa;
}

Scalar scalar_from_bits(DType t, uint64_t bits) {
  if (!dtype_is_float(t)) return scalar_wrap(t, bits);
  if (dtype_bytes(t) == 8) return (Scalar){.u = bits};
  const ScalarInfo *info = &scalar_infos[dtype_scalar(t)];
  int bias = dtype_exponent_bias(t), mantissa_bits = info->mantissa_bits;
  int exponent = (int)(bits >> mantissa_bits) & (2 * bias + 1);
  uint64_t mantissa = bits & (((uint64_t)1 << mantissa_bits) - 1);
  Scalar value = {.u = mantissa << (DOUBLE_MANTISSA - mantissa_bits)};
  if (exponent == 0)
    value.f = ldexp((double)mantissa, 1 - bias - mantissa_bits);
  else if (dtype_has_infinity(t) ? exponent > 2 * bias : (bits & FP8E4M3_NAN) == FP8E4M3_NAN)
    value.u |= DOUBLE_EXPONENT_MASK;
  else
    value.u |= (uint64_t)(exponent - bias + 1023) << DOUBLE_MANTISSA;
  value.u |= bits >> (dtype_bits(t) - 1) << 63;
  return value;
}

Scalar scalar_load(DType t, const void *array, int64_t index) {
  switch (dtype_bytes(t)) {
  case 1: return scalar_from_bits(t, ((const uint8_t *)array)[index]);
  case 2: return scalar_from_bits(t, ((const uint16_t *)array)[index]);
  case 4: return scalar_from_bits(t, ((const uint32_t *)array)[index]);
  default: return scalar_from_bits(t, ((const uint64_t *)array)[index]);
  }
}

Scalar scalar_from_arg(DType t, Arg number) {
  return number.kind == ARG_FLOAT ? from_real(t, number.real) : from_exact(t, arg_exact(number));
}

Arg scalar_to_arg(DType t, Scalar value) {
  if (dtype_is_float(t)) return arg_float(value.f);
  return dtype_is_bool(t) ? arg_bool(value.u) : arg_wide(scalar_exact(t, value));
}

Arg arg_as_const(DType t, Arg number) {
  bool is_real = number.kind == ARG_FLOAT;
  t = dtype_scalar(t);
  if (dtype_is_float(t)) return is_real ? number : arg_float((double)arg_exact(number));
  if (!dtype_is_int(t)) return arg_bool(is_real ? number.real != 0 : number.bits != 0);
  if (!is_real) return arg_wide(arg_exact(number));
  if (!(number.real >= -0x1p63 && number.real < 0x1p64))
    fail(isnan(number.real) ? ERROR_VALUE : ERROR_OVERFLOW, "%g is not a value of %s", number.real,
         dtype_string(t));
  return arg_wide((Wide)number.real);
}
