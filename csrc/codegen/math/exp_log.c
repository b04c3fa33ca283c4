#include "base/constants.h"
#include "codegen/math/elementary.h"

// Each as a rounded value and what that leaves.
const double ln_2[2][2] = {{0x1.62e43p-1, -0x1.05c61p-29}, {M_LN2, LN2_LOW}};
static const double log2_e[2] = {M_LOG2E, LOG2E_LOW};
// The first has so few bits that its product with any exponent is exact.
static const double short_ln_2[2][2] = {{0x1.62e4p-1, M_LN2 - 0x1.62e4p-1},
                                        {0x1.62e42fefa38p-1, M_LN2 - 0x1.62e42fefa38p-1 + LN2_LOW}};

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

// That is the sum of the exponent fields of two factors of 2^n.
UOp *exponent_rounder(const UOp *x) { return real_like(x, rounder(x) + 2 * exponent_bias(x)); }

// With two factors the result can overflow or be subnormal. At the lower clamp they are 0, which
// spares exp(-inf) the slow underflow of some processors.
UOp *times_power_of_two(UOp *x, UOp *rounded) {
  UOp *both = bits_of(rounded), *half = uop_by(OP_SHR, both, 1);
  UOp *first = uop_by(OP_SHL, half, fraction_bits(x)),
      *second = uop_by(OP_SHL, minus(both, half), fraction_bits(x));
  return uop_mul(uop_mul(x, uop_bitcast(first, x->dtype)), uop_bitcast(second, x->dtype));
}

// (1 + r * series(r)) * 2^n.
static UOp *scaled_series(UOp *r, const Polynomial series[2], UOp *rounded) {
  return times_power_of_two(fused(horner(r, series), r, real_like(r, 1)), rounded);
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

// exp(a * b) * 2^shift is exp(r) * scale.
typedef struct {
  UOp *r, *scale;
} Reduced;

static Reduced reduced(UOp *a, UOp *b, int shift) {
  const double *step = short_ln_2[is_double(a)];
  UOp *offset = real_like(a, rounder(a) + exponent_bias(a) + shift);
  UOp *rounded = fused_by(b ? uop_mul(a, b) : a, log2_e[0], offset), *n = minus(rounded, offset);
  UOp *r = b ? fused(a, b, scaled_by(n, -step[0])) : fused_by(n, -step[0], a);
  return (Reduced){fused_by(n, -step[1], r),
                   uop_bitcast(uop_by(OP_SHL, bits_of(rounded), fraction_bits(a)), a->dtype)};
}

UOp *normal_exp(UOp *a, UOp *b, int shift) {
  Reduced x = reduced(a, b, shift);
  return uop_mul(fused(horner(x.r, exp_series), x.r, real_like(a, 1)), x.scale);
}

UOp *normal_expm1(UOp *x, int shift) {
  Reduced y = reduced(x, NULL, shift);
  UOp *small = fused(uop_mul(y.r, y.r), polynomial_at(y.r, &expm1_series[is_double(x)]), y.r);
  return fused(small, y.scale, shifted_by(y.scale, -ldexp(1, shift)));
}

UOp *quarter_expm1(UOp *x) {
  return normal_expm1(at_most(x, (exponent_bias(x) + 2.25) * M_LN2), -2);
}

UOp *expand_expm1(UOp *x) {
  UOp *quarter = quarter_expm1(at_least(x, -(fraction_bits(x) + 4) * M_LN2));
  return uop_where(is_below(magnitude(x), NEGLIGIBLE), x, scaled_by(quarter, 4));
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

Binade binade_of(UOp *x) {
  int width = fraction_bits(x);
  UOp *is_subnormal = uop_less(x, real_like(x, ldexp(1, 1 - exponent_bias(x))));
  UOp *normalized =
      uop_by(OP_SUB, bits_of(uop_mul(x, real_like(x, ldexp(1, width)))), (Wide)width << width);
  Wide lowest = bits_like(x, M_SQRT1_2);
  UOp *above = uop_by(OP_SUB, uop_where(is_subnormal, normalized, bits_of(x)), lowest);
  UOp *significand = uop_by(OP_ADD, uop_by(OP_AND, above, fraction_mask(x)), lowest);
  return (Binade){minus(uop_bitcast(significand, x->dtype), real_like(x, 1)),
                  exponent_of(above, x->dtype)};
}

UOp *expand_log2(UOp *x) {
  Binade parts = binade_of(x);
  UOp *result = uop_add(fused_by(parts.f, log2_e[0], log2_tail(parts.f)), parts.exponent);
  UOp *zero = real_like(x, 0);
  result = uop_where(uop_less(x, real_like(x, INFINITY)), result, x);
  result = uop_where(uop_less(x, zero), real_like(x, NAN), result);
  return uop_where(uop_binary(OP_CMPNE, x, zero), result, real_like(x, -INFINITY));
}

// The exponent k comes from the rounded 1 + x, but f is x / 2^k + (1 / 2^k - 1), which keeps the
// digits of x. That power may be subnormal, so four times it is made.
UOp *plain_log1p(UOp *x) {
  UOp *above = uop_by(OP_SUB, bits_of(shifted_by(x, 1)), bits_like(x, M_SQRT1_2));
  UOp *k = uop_by(OP_AND, above, ~fraction_mask(x));
  UOp *four_units = uop_bitcast(minus(int_like(k, bits_like(x, 4)), k), x->dtype);
  UOp *f = uop_add(uop_bitcast(minus(bits_of(x), k), x->dtype),
                   fused_by(four_units, 0.25, real_like(x, -1))),
      *near_zero;
  if (is_double(x)) {
    UOp *s = over(f, shifted_by(f, 2)), *square = uop_mul(s, s);
    near_zero = fused(s, fused(square, polynomial_at(square, &log1p_series[1]), negated(f)), f);
  } else {
    near_zero = fused(uop_mul(f, f), polynomial_at(f, &log1p_series[0]), f);
  }
  return uop_where(is_below(x, INFINITY), fused_by(exponent_of(above, x->dtype), M_LN2, near_zero),
                   x);
}

UOp *expand_log1p(UOp *x) {
  UOp *outside = uop_where(differs(x, -1), real_like(x, NAN), real_like(x, -INFINITY));
  return uop_where(is_above(x, -1), uop_where(differs(x, 0), plain_log1p(x), x), outside);
}
