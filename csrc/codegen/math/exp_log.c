#include "base/constants.h"
#include "codegen/math/elementary.h"

// Each as a rounded value and what that leaves.
static const double ln_2[2][2] = {{0x1.62e43p-1, -0x1.05c61p-29}, {M_LN2, LN2_LOW}};
static const double log2_e[2] = {M_LOG2E, LOG2E_LOW};

// (2^r - 1) / r for |r| <= 1/2.
static const Polynomial exp2_series[2] = {
    {6, {0x1.62e43p-1, 0x1.ebfbdcp-3, 0x1.c6af7cp-5, 0x1.3b2dep-7, 0x1.5f082ep-10, 0x1.416b54p-13}},
    {11,
     {0x1.62e42fefa39efp-1, 0x1.ebfbdff82c59cp-3, 0x1.c6b08d704a0d5p-5, 0x1.3b2ab6fba11f1p-7,
      0x1.5d87fe78b385bp-10, 0x1.4309130c0230ap-13, 0x1.ffcbfbf9ba305p-17, 0x1.62bfcddbb81c2p-20,
      0x1.b5260bbecfb3cp-24, 0x1.e611a4cee5c26p-28, 0x1.e811955d5e934p-32}}};

// (e^r - 1) / r for |r| <= ln(2) / 2.
static const Polynomial exp_series[2] = {
    {6, {1, 0x1.fffffcp-2, 0x1.555492p-3, 0x1.5558aap-5, 0x1.12396cp-7, 0x1.6a522ap-10}},
    {11,
     {1, 0x1.000000000000ap-1, 0x1.555555555550cp-3, 0x1.55555555507a9p-5, 0x1.111111112484fp-7,
      0x1.6c16c184368cp-10, 0x1.a01a01377b0efp-13, 0x1.a0199a130a11fp-16, 0x1.71df0e4a925c1p-19,
      0x1.28ad5a47e1291p-22, 0x1.ad9ce92485b87p-26}}};

// For 1 + f between sqrt(1/2) and sqrt(2). In float32, log2(1 + f) / f less the rounded log2(e). In
// float64 that would take 22 terms, so this is (log2(1 + f) - 2 s log2(e)) / s^3 as a function of
// s^2, where s = f / (2 + f).
static const Polynomial log2_series[2] = {
    {10,
     {0x1.49db7cp-26, -0x1.71547p-1, 0x1.ec7096p-2, -0x1.715afep-2, 0x1.277ec6p-2, -0x1.eaa18ap-3,
      0x1.a2dd44p-3, -0x1.881266p-3, 0x1.7eb122p-3, -0x1.c1e994p-4}},
    {7,
     {0x1.ec709dc3a0456p-1, 0x1.2776c50ee7185p-1, 0x1.a61762d234feap-2, 0x1.484afce196638p-2,
      0x1.0ca122b944e92p-2, 0x1.c478da1438f21p-3, 0x1.b532802410368p-3}}};

// NaN passes through. Each WHERE has the form of one x86 instruction, which MAX has not.
static UOp *clamped(UOp *x, double limit) {
  UOp *low = real_like(x, -limit), *high = real_like(x, limit);
  x = uop_where(uop_less(x, low), low, x);
  return uop_where(uop_less(high, x), high, x);
}

// Leaves n + 2 * bias in the low bits: the sum of the exponent fields of two factors of 2^n.
static UOp *exponent_rounder(const UOp *x) {
  return real_like(x, rounder(x) + 2 * exponent_bias(x));
}

// (1 + r * series(r)) * 2^n. With two factors the result can overflow or be subnormal. At the lower
// clamp they are 0, which spares exp(-inf) the slow underflow of some processors.
static UOp *scaled_series(UOp *r, const Polynomial series[2], UOp *rounded) {
  UOp *both = bits_of(rounded), *half = uop_by(OP_SHR, both, 1);
  UOp *first = uop_by(OP_SHL, half, fraction_bits(r)),
      *second = uop_by(OP_SHL, minus(both, half), fraction_bits(r));
  UOp *near_one = fused(horner(r, series), r, real_like(r, 1));
  return uop_mul(uop_mul(near_one, uop_bitcast(first, r->dtype)), uop_bitcast(second, r->dtype));
}

UOp *expand_exp2(UOp *x) {
  x = clamped(x, 2 * exponent_bias(x));
  UOp *offset = exponent_rounder(x), *rounded = uop_add(x, offset);
  return scaled_series(minus(x, minus(rounded, offset)), exp2_series, rounded);
}

UOp *expand_exp(UOp *x) {
  const double *step = ln_2[is_double(x)];
  x = clamped(x, 2 * exponent_bias(x) * step[0]);
  UOp *offset = exponent_rounder(x), *rounded = fused_by(x, log2_e[0], offset);
  UOp *n = minus(rounded, offset);
  return scaled_series(fused_by(n, -step[1], fused_by(n, -step[0], x)), exp_series, rounded);
}

// log2(1 + f) - f * log2(e), with log2(e) rounded.
static UOp *log2_tail(UOp *f) {
  if (!is_double(f)) return uop_mul(f, horner(f, log2_series));
  UOp *s = uop_binary(OP_FDIV, f, uop_add(f, real_like(f, 2))), *square = uop_mul(s, s);
  // 2 s = f - s f, which keeps the error of the division out of the leading term.
  UOp *factor = fused_by(f, -log2_e[0], uop_mul(square, horner(square, log2_series)));
  return fused(s, factor, uop_mul(f, real_like(f, log2_e[1])));
}

// The signed number in the bits above the fraction, as a float of type `t`.
static UOp *exponent_of(UOp *bits, DType t) {
  if (!is_double(bits))
    return uop_cast(uop_by(OP_SHR, uop_bitcast(bits, dtype_like(t, DT_INT32)), fraction_bits(bits)),
                    t);
  // AVX2 can neither convert 64-bit integers nor shift signed ones.
  UOp *offset = uop_real(t, 0x1p52 + 0x1p11);
  UOp *sum = uop_by(OP_XOR, uop_by(OP_SHR, bits, 52), bits_like(offset, 0x1p52 + 0x1p11));
  return minus(uop_bitcast(sum, t), offset);
}

UOp *expand_log2(UOp *x) {
  int width = fraction_bits(x);
  UOp *is_subnormal = uop_less(x, real_like(x, ldexp(1, 1 - exponent_bias(x))));
  UOp *normalized =
      uop_by(OP_SUB, bits_of(uop_mul(x, real_like(x, ldexp(1, width)))), (Wide)width << width);
  Wide lowest = bits_like(x, M_SQRT1_2);
  UOp *above = uop_by(OP_SUB, uop_where(is_subnormal, normalized, bits_of(x)), lowest);
  UOp *significand = uop_by(OP_ADD, uop_by(OP_AND, above, fraction_mask(x)), lowest);
  UOp *f = minus(uop_bitcast(significand, x->dtype), real_like(x, 1));
  UOp *result = uop_add(fused_by(f, log2_e[0], log2_tail(f)), exponent_of(above, x->dtype));

  UOp *zero = real_like(x, 0);
  result = uop_where(uop_less(x, real_like(x, INFINITY)), result, x);
  result = uop_where(uop_less(x, zero), real_like(x, NAN), result);
  return uop_where(uop_binary(OP_CMPNE, x, zero), result, real_like(x, -INFINITY));
}
