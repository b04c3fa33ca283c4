// |x| is reduced to a count of quarter turns and an angle of at most about pi/4. The count then
// picks the sine or the cosine of the angle, and its sign.
#include "codegen/math/elementary.h"

// Each part is what those before it leave of pi/2, rounded.
static const double half_pi[2][3] = {
    {0x1.921fb6p+0, -0x1.777a5cp-25, -0x1.ee59dap-50},
    {0x1.921fb54442d18p+0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110}};

// Up to here, subtracting those parts is as good as one rounding.
static const double large[2] = {0x1p17, 0x1p30};

// (sin(r) - r) / r^3 and (cos(r) - 1) / r^2 as functions of r^2, for |r| <= pi/4. The float32 fits
// go 0.006 further, because 2/pi is rounded.
static const Polynomial sine_series[2] = {
    {3, {-0x1.555544p-3, 0x1.1106c6p-7, -0x1.991bf4p-13}},
    {6,
     {-0x1.5555555555548p-3, 0x1.111111110f73p-7, -0x1.a01a019be921ep-13, 0x1.71de35552c0eep-19,
      -0x1.ae5e4b84aed7p-26, 0x1.5d8b55db1aff6p-33}}};
static const Polynomial cosine_series[2] = {
    {4, {-0x1p-1, 0x1.55554ap-5, -0x1.6c0c1ap-10, 0x1.99e146p-16}},
    {7,
     {-0x1p-1, 0x1.555555555554bp-5, -0x1.6c16c16c15015p-10, 0x1.a01a019c8f25ap-16,
      -0x1.27e4f7f191fb7p-22, 0x1.1ee9dbcfcc4cep-29, -0x1.8fa6852235e4p-37}}};

// The bits after the point of 1 / (2 pi), behind enough zeros for the smallest large argument.
enum { LEADING_ZEROS = 22, WINDOW_WORDS = 3 };
static const uint64_t turns_per_radian[19] = {
    0x000000a2f9836e4e, 0x441529fc2757d1f5, 0x34ddc0db6295993c, 0x439041fe5163abde,
    0xbbc561b7246e3a42, 0x4dd2e006492eea09, 0xd1921cfe1deb1cb1, 0x29a73ee88235f52e,
    0xbb4484e99c7026b4, 0x5f7e413991d63983, 0x5339f49c845f8bbd, 0xf9283b1ff897ffde,
    0x05980fef2f118b5a, 0x0a6d1f6d367ecf27, 0xcb09b74f463f669e, 0x5fea2d7527bac7eb,
    0xe5f17b3d0739f78a, 0x5292ea6bfb5fb11f, 0x8d5d0856033046fc};

// Of the loop around the large reduction. Its end, which depends on the argument, tells it apart.
enum { INNERMOST_LOOP = INT32_MAX };

typedef struct {
  UOp *angle;
  UOp *quarters; // unsigned, and right in the lowest two bits
} Reduced;

static Reduced reduce_small(UOp *x) {
  UOp *offset = real_like(x, rounder(x)), *rounded = fused_by(x, M_2_PI, offset);
  UOp *count = minus(rounded, offset);
  for (int i = 0; i < 3; i++) x = fused_by(count, -half_pi[is_double(x)][i], x);
  return (Reduced){x, bits_of(rounded)};
}

// The word that starts `count` bits into `high`, where `rest` is the width less `count`.
static UOp *funnel(UOp *high, UOp *low, UOp *count, UOp *rest) {
  return uop_binary(OP_OR, uop_binary(OP_SHL, high, count), uop_binary(OP_SHR, low, rest));
}

// The table from bit `position` on. Each bit of the word number halves the candidates.
static void select_window(UOp *position, UOp *window[WINDOW_WORDS]) {
  int width = dtype_bits(position->dtype), starts = is_double(position) ? 16 : 4;
  UOp *words[COUNT_OF(turns_per_radian)];
  for (int i = 0; i < starts + WINDOW_WORDS; i++)
    words[i] =
        int_like(position, turns_per_radian[i * width / 64] >> (64 - width - i * width % 64));
  for (int step = starts / 2; step; step /= 2) {
    UOp *skips = uop_by(OP_CMPNE, uop_by(OP_AND, position, (Wide)step * width), 0);
    for (int i = 0; i < step + WINDOW_WORDS; i++)
      words[i] = uop_where(skips, words[i + step], words[i]);
  }
  UOp *count = uop_by(OP_AND, position, width - 1), *rest = minus(int_like(count, width), count);
  for (int i = 0; i < WINDOW_WORDS; i++) window[i] = funnel(words[i], words[i + 1], count, rest);
}

// The window as a fraction, cut into floats. The first is too large by 1.
static UOp *digit(UOp *const window[WINDOW_WORDS], int number, const UOp *like) {
  int width = dtype_bits(like->dtype), first = number * fraction_bits(like);
  int word = first / width, skipped = first % width;
  UOp *bits = window[word];
  if (skipped && word + 1 < WINDOW_WORDS)
    bits = funnel(bits, window[word + 1], int_like(bits, skipped), int_like(bits, width - skipped));
  else if (skipped)
    bits = uop_by(OP_SHL, bits, skipped);
  double unit = ldexp(1, -first);
  bits = uop_by(OP_OR, uop_by(OP_SHR, bits, width - fraction_bits(like)), bits_like(like, unit));
  UOp *with_unit = uop_bitcast(bits, like->dtype);
  return number ? minus(with_unit, real_like(like, unit)) : with_unit;
}

// Payne and Hanek's reduction. With x = m * 2^e for an integer m, the first e bits of 1 / (2 pi)
// give only whole turns. The next ones are multiplied by m with no loss until the sum has
// cancelled.
static Reduced reduce_large(UOp *x) {
  int width = fraction_bits(x);
  UOp *bits = bits_of(x), *window[WINDOW_WORDS];
  select_window(
      uop_by(OP_SUB, uop_by(OP_SHR, bits, width), exponent_bias(x) + width - LEADING_ZEROS),
      window);
  UOp *m = uop_bitcast(
      uop_by(OP_OR, uop_by(OP_AND, bits, fraction_mask(x)), bits_like(x, ldexp(1, width))),
      x->dtype);
  // The high part of the first product is too large to have a fraction.
  Pair first = exact_product(m, digit(window, 0, x)),
       second = exact_product(m, digit(window, 1, x)),
       third = exact_product(m, digit(window, 2, x));
  Pair turns = exact_sum(first.low, second.high);
  UOp *offset = real_like(x, rounder(x) / 4), *rounded = uop_add(turns.high, offset);
  Pair rest = exact_sum(minus(turns.high, minus(rounded, offset)), uop_add(turns.low, second.low));
  Pair all = exact_sum(rest.high, third.high);
  UOp *low = uop_add(uop_add(rest.low, all.low), fused(m, digit(window, 3, x), third.low));

  const double *quarter = half_pi[is_double(x)];
  // x - x makes the angle of an infinity NaN.
  low = fused_by(all.high, 4 * quarter[1], fused_by(low, 4 * quarter[0], minus(x, x)));
  return (Reduced){fused_by(all.high, 4 * quarter[0], low), bits_of(rounded)};
}

// 1 if the top bit of any lane is set, otherwise 0.
static UOp *any_top_bit(UOp *bits) {
  for (int lanes = dtype_lanes(bits->dtype); lanes > 1; lanes = dtype_lanes(bits->dtype)) {
    int half = (lanes + 1) / 2;
    bits = uop_binary(OP_OR, uop_lane_span(bits, 0, half), uop_lane_span(bits, lanes - half, half));
  }
  return uop_cast(uop_by(OP_SHR, bits, dtype_bits(bits->dtype) - 1), DT_INT32);
}

// `usual`, unless the loop runs and `is_rare` holds.
static UOp *overridden(UOp *usual, UOp *loop, UOp *is_rare, UOp *rare) {
  UOp *held =
      uop_new(OP_DEFINE_ACC, usual->dtype, SOURCES(usual, loop), TUPLE(arg_int(INNERMOST_LOOP)));
  return UOP(OP_ASSIGN, usual->dtype, held, uop_where(is_rare, rare, held));
}

static Reduced reduce(UOp *x) {
  UOp *bits = uop_by(OP_AND, bits_of(x), dtype_max(bits_of(x)->dtype) >> 1);
  Reduced usual = reduce_small(uop_bitcast(bits, x->dtype));
  double limit = large[is_double(x)];
  UOp *trips = any_top_bit(minus(int_like(bits, bits_like(x, limit)), bits));
  UOp *loop = uop_range(int_like(trips, 0), trips, INNERMOST_LOOP);
  // The counter is 0, but what depends on it cannot be hoisted out of the loop.
  UOp *zero = uop_broadcast(uop_cast(loop, dtype_scalar(bits->dtype)), dtype_lanes(x->dtype));
  UOp *size = uop_bitcast(uop_add(bits, zero), x->dtype);
  UOp *is_large = uop_less(real_like(x, limit), size);
  Reduced rare = reduce_large(size);
  return (Reduced){overridden(usual.angle, loop, is_large, rare.angle),
                   overridden(usual.quarters, loop, is_large, rare.quarters)};
}

// The sine of the reduced argument, negated where `flips`, if given, has its top bit set.
static UOp *sine_of(Reduced x, UOp *flips) {
  UOp *r = x.angle, *square = uop_mul(r, r);
  UOp *sine = fused(uop_mul(square, r), horner(square, sine_series), r);
  UOp *cosine = fused(horner(square, cosine_series), square, real_like(r, 1));
  UOp *is_odd = uop_by(OP_CMPNE, uop_by(OP_AND, x.quarters, 1), 0);
  int width = dtype_bits(r->dtype);
  UOp *sign = uop_by(OP_SHL, x.quarters, width - 2);
  sign = uop_by(OP_AND, flips ? uop_binary(OP_XOR, sign, flips) : sign, (Wide)1 << (width - 1));
  return uop_bitcast(uop_binary(OP_XOR, bits_of(uop_where(is_odd, cosine, sine)), sign), r->dtype);
}

UOp *expand_sin(UOp *x) { return sine_of(reduce(x), bits_of(x)); }

UOp *expand_cos(UOp *x) {
  Reduced reduced = reduce(x);
  return sine_of((Reduced){reduced.angle, uop_by(OP_ADD, reduced.quarters, 1)}, NULL);
}
