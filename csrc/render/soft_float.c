// Shifts by a negative count, or by the width or more, give 0. Much here relies on that.
#include "render/soft_float.h"

#include "codegen/math/elementary.h"

static UOp *either(UOp *a, UOp *b) { return uop_binary(OP_OR, a, b); }
static UOp *plus(UOp *a, Wide b) { return uop_by(OP_ADD, a, b); }
static UOp *from(Wide a, UOp *b) { return minus(int_like(b, a), b); }
static UOp *above(UOp *a, Wide b) { return uop_less(int_like(a, b), a); }
static UOp *nonzero(UOp *a) { return uop_by(OP_CMPNE, a, 0); }
static UOp *one_if(UOp *condition, const UOp *like) { return uop_cast(condition, like->dtype); }
static UOp *lesser(UOp *a, Wide b) { return uop_where(above(a, b), int_like(a, b), a); }
static UOp *left(UOp *a, UOp *n) { return uop_binary(OP_SHL, a, uop_cast(n, DT_UINT32)); }
static UOp *right(UOp *a, UOp *n) { return uop_binary(OP_SHR, a, uop_cast(n, DT_UINT32)); }
static UOp *leading_zeros(UOp *a) { return uop_cast(uop_unary(OP_CLZ, a), DT_INT32); }

static int width(const UOp *x) { return dtype_bits(x->dtype); }
static Wide top_bit(const UOp *x) { return (Wide)1 << (width(x) - 1); }
static Wide infinity(const UOp *x) { return bits_like(x, INFINITY); }

// A regular value is finite and not zero. It is its mantissa, which has its leading 1 where a
// normal float's would be, times two to its exponent, an int32.
typedef struct {
  UOp *sign, *magnitude, *mantissa, *exponent, *is_regular;
} Parts;

static Parts parts_of(UOp *x) {
  int p = fraction_bits(x);
  UOp *magnitude = uop_by(OP_AND, bits_of(x), top_bit(x) - 1);
  UOp *field = uop_by(OP_MAX, uop_by(OP_SHR, magnitude, p), 1);
  UOp *digits = minus(magnitude, uop_by(OP_SHL, plus(field, -1), p));
  UOp *shift = plus(leading_zeros(digits), p + 1 - width(x));
  return (Parts){uop_by(OP_AND, bits_of(x), top_bit(x)), magnitude, left(digits, shift),
                 plus(minus(uop_cast(field, DT_INT32), shift), -exponent_bias(x) - p),
                 uop_by(OP_CMPLT, plus(magnitude, -1), infinity(x) - 1)};
}

// The bits of the float like `x` that is nearest to `digits` times two to `exponent`. The digits
// are not 0, their top bit is clear, and their lowest is set if anything below it was dropped.
static UOp *rounded(const UOp *x, UOp *digits, UOp *exponent) {
  int p = fraction_bits(x), bias = exponent_bias(x);
  UOp *lead = plus(leading_zeros(digits), -1);
  digits = left(digits, lead);
  UOp *field = plus(minus(exponent, lead), width(x) - 3 + bias); // less the leading 1, added below
  UOp *floor = uop_by(OP_MAX, field, 0);
  UOp *dropped = lesser(plus(minus(floor, field), width(x) - 2 - p), width(x));
  UOp *kept = right(digits, dropped), *rest = left(digits, from(width(x), dropped));
  UOp *is_up = above(either(rest, uop_by(OP_AND, kept, 1)), top_bit(x));
  UOp *scale = uop_by(OP_SHL, uop_cast(lesser(floor, 2 * bias), digits->dtype), p);
  return lesser(uop_add(uop_add(scale, kept), one_if(is_up, kept)), infinity(x));
}

static UOp *with_sign(const UOp *x, UOp *sign, UOp *bits) {
  return uop_bitcast(either(sign, bits), x->dtype);
}

static UOp *with_sticky_bit(UOp *digits, UOp *lost) {
  return either(uop_by(OP_SHL, digits, 1), one_if(nonzero(lost), digits));
}

// The float like `x` with this mantissa, in the binade that starts at two to `power`.
static UOp *in_binade(const UOp *x, UOp *mantissa, int power) {
  return uop_bitcast(plus(mantissa, (Wide)(exponent_bias(x) + power - 1) << fraction_bits(x)),
                     x->dtype);
}

static UOp *divided(UOp *a, UOp *b) { return uop_binary(OP_FDIV, a, b); }

// A driver's doubles may be no more accurate than its floats, so they get two of Newton's steps.
static int newton_steps(const UOp *x) { return is_double(x) ? 2 : 0; }

// An estimate that is this far too low leaves a remainder that is positive, and fits in a word.
static Wide slack(const UOp *x) { return (Wide)1 << (width(x) - 3 - fraction_bits(x)); }

UOp *soft_divide(UOp *const *x) {
  Parts a = parts_of(x[0]), b = parts_of(x[1]);
  int shift = fraction_bits(*x) + 2;
  UOp *dividend = in_binade(*x, a.mantissa, shift), *divisor = in_binade(*x, b.mantissa, 0);
  UOp *estimate = divided(dividend, divisor);
  for (int i = 0; i < newton_steps(*x); i++)
    estimate = uop_add(estimate, divided(minus(dividend, uop_mul(estimate, divisor)), divisor));
  UOp *low = plus(uop_cast(estimate, a.mantissa->dtype), -slack(*x));
  UOp *rest = minus(uop_by(OP_SHL, a.mantissa, shift), uop_mul(low, b.mantissa));
  UOp *step = uop_by(OP_MAX, b.mantissa, 1), *more = uop_binary(OP_IDIV, rest, step);
  UOp *regular = rounded(*x, with_sticky_bit(uop_add(low, more), minus(rest, uop_mul(more, step))),
                         plus(minus(a.exponent, b.exponent), -shift - 1));
  UOp *is_number =
      uop_and(uop_binary(OP_CMPNE, a.magnitude, b.magnitude),
              uop_by(OP_CMPLT, uop_binary(OP_MAX, a.magnitude, b.magnitude), infinity(*x) + 1));
  UOp *special = uop_where(
      is_number,
      uop_where(uop_less(a.magnitude, b.magnitude), int_like(low, 0), int_like(low, infinity(*x))),
      int_like(low, bits_like(*x, NAN)));
  return with_sign(*x, uop_binary(OP_XOR, a.sign, b.sign),
                   uop_where(uop_and(a.is_regular, b.is_regular), regular, special));
}

UOp *soft_sqrt(UOp *const *x) {
  Parts a = parts_of(*x);
  int p = fraction_bits(*x);
  UOp *odd = uop_by(OP_AND, plus(a.exponent, p), 1), *shift = plus(odd, p + 2);
  UOp *square = left(a.mantissa, shift); // its low bits
  UOp *scaled = in_binade(*x, uop_add(a.mantissa, uop_by(OP_SHL, uop_cast(odd, square->dtype), p)),
                          2 * p + 2);
  UOp *estimate = uop_unary(OP_SQRT, scaled);
  for (int i = 0; i < newton_steps(*x); i++)
    estimate = uop_add(
        estimate, divided(minus(scaled, uop_mul(estimate, estimate)), uop_add(estimate, estimate)));
  // One more step, in integers, gives the root rounded down or one more than that.
  UOp *root = uop_cast(estimate, square->dtype);
  UOp *error = uop_add(minus(square, uop_mul(root, root)), uop_by(OP_MUL, root, slack(*x)));
  root = uop_add(plus(root, -slack(*x) / 2), uop_binary(OP_IDIV, error, uop_add(root, root)));
  UOp *rest = minus(square, uop_mul(root, root));
  root = minus(root, uop_by(OP_SHR, rest, width(*x) - 1));
  UOp *regular = rounded(*x, with_sticky_bit(root, rest),
                         plus(uop_by(OP_SHR, minus(a.exponent, shift), 1), -1));
  return uop_bitcast(uop_where(above(bits_of(*x), top_bit(*x)), int_like(root, bits_like(*x, NAN)),
                               uop_where(a.is_regular, regular, bits_of(*x))),
                     x[0]->dtype);
}

// Long division, by as many bits at a time as a word has to spare.
UOp *soft_remainder(UOp *const *x) {
  Parts a = parts_of(x[0]), b = parts_of(x[1]);
  int spare = width(*x) - 1 - fraction_bits(*x);
  UOp *gap = uop_by(OP_MAX, minus(a.exponent, b.exponent), 0);
  UOp *step = uop_range(int_like(gap, 0), plus(uop_by(OP_IDIV, gap, spare), 1), 0);
  UOp *rest =
      uop_new(OP_DEFINE_ACC, a.mantissa->dtype, SOURCES(a.mantissa, step), TUPLE(arg_int(0)));
  UOp *shift = lesser(minus(gap, uop_by(OP_MUL, step, spare)), spare);
  rest = UOP(OP_ASSIGN, rest->dtype, rest, uop_binary(OP_MOD, left(rest, shift), b.mantissa));
  UOp *regular = uop_where(nonzero(rest), rounded(*x, rest, b.exponent), rest);
  UOp *is_number = uop_and(uop_by(OP_CMPLT, a.magnitude, infinity(*x)),
                           uop_by(OP_CMPLT, plus(b.magnitude, -1), infinity(*x)));
  return with_sign(*x, a.sign,
                   uop_where(is_number,
                             uop_where(uop_less(a.magnitude, b.magnitude), a.magnitude, regular),
                             int_like(rest, bits_like(*x, NAN))));
}

// An integer of two words.
typedef struct {
  UOp *high, *low;
} Words;

static Words pair_where(UOp *condition, Words a, Words b) {
  return (Words){uop_where(condition, a.high, b.high), uop_where(condition, a.low, b.low)};
}

static Words pair_sum(Words a, Words b) {
  UOp *low = uop_add(a.low, b.low);
  return (Words){uop_add(uop_add(a.high, b.high), one_if(uop_less(low, a.low), low)), low};
}

static Words negated_if(UOp *condition, Words a) {
  Words negated = {minus(from(0, a.high), one_if(nonzero(a.low), a.low)), from(0, a.low)};
  return pair_where(condition, negated, a);
}

// Neither has its top bit set.
static Words pair_product(UOp *a, UOp *b) {
  int half = width(a) / 2;
  Wide mask = ((Wide)1 << half) - 1;
  UOp *a_high = uop_by(OP_SHR, a, half), *a_low = uop_by(OP_AND, a, mask);
  UOp *b_high = uop_by(OP_SHR, b, half), *b_low = uop_by(OP_AND, b, mask);
  UOp *middle = uop_add(uop_add(uop_mul(a_high, b_low), uop_mul(a_low, b_high)),
                        uop_by(OP_SHR, uop_mul(a_low, b_low), half));
  return (Words){uop_add(uop_mul(a_high, b_high), uop_by(OP_SHR, middle, half)), uop_mul(a, b)};
}

// Sets the lowest bit if any is lost.
static Words shifted_right(Words a, UOp *count) {
  int bits = width(a.low);
  count = lesser(count, 2 * bits - 1);
  UOp *low = either(either(right(a.low, count), left(a.high, from(bits, count))),
                    right(a.high, plus(count, -bits)));
  UOp *lost = either(left(a.low, uop_by(OP_MAX, from(bits, count), 0)),
                     left(a.high, from(2 * bits, count)));
  return (Words){right(a.high, count), either(low, one_if(nonzero(lost), low))};
}

UOp *soft_multiply_add(UOp *const *x) {
  Parts a = parts_of(x[0]), b = parts_of(x[1]), c = parts_of(x[2]);
  int bits = width(*x), room = bits - 2 - fraction_bits(*x);
  // Both terms go to the top of their words, below a bit for a carry and one for a sign.
  Words product = pair_product(uop_by(OP_SHL, a.mantissa, room), uop_by(OP_SHL, b.mantissa, room));
  Words addend = {uop_by(OP_SHL, c.mantissa, room - 1), int_like(c.mantissa, 0)};
  UOp *product_exponent = plus(uop_add(a.exponent, b.exponent), -2 * room);
  UOp *addend_exponent =
      uop_where(nonzero(c.magnitude), plus(c.exponent, 1 - room - bits), product_exponent);
  UOp *exponent = uop_binary(OP_MAX, product_exponent, addend_exponent);
  UOp *sign = uop_binary(OP_XOR, a.sign, b.sign);
  Words sum = pair_sum(shifted_right(product, minus(exponent, product_exponent)),
                       negated_if(uop_binary(OP_CMPNE, sign, c.sign),
                                  shifted_right(addend, minus(exponent, addend_exponent))));
  UOp *flip = uop_by(OP_AND, sum.high, top_bit(*x));
  sum = negated_if(nonzero(flip), sum);
  UOp *excess = from(bits + 1, leading_zeros(sum.high)); // the low bits of exact sums are zeros
  UOp *digits = shifted_right(sum, excess).low;
  UOp *regular = uop_where(
      nonzero(digits),
      with_sign(*x, uop_binary(OP_XOR, sign, flip), rounded(*x, digits, uop_add(exponent, excess))),
      real_like(*x, 0));
  return uop_where(uop_and(a.is_regular, b.is_regular),
                   uop_where(uop_by(OP_CMPLT, c.magnitude, infinity(*x)), regular, x[2]),
                   uop_add(uop_mul(x[0], x[1]), x[2]));
}

// `near` is a neighbour of an exact value, which lies on the side of it that `error` says.
static UOp *made_odd(UOp *near, UOp *error) {
  UOp *zero = real_like(error, 0), *bits = bits_of(near), *is_below = uop_less(error, zero);
  UOp *is_too_large = uop_binary(OP_CMPNE, is_below, above(bits, top_bit(near) - 1));
  UOp *odd = uop_by(OP_OR, minus(bits, one_if(is_too_large, bits)), 1);
  return uop_bitcast(uop_where(either(is_below, uop_less(zero, error)), odd, bits), near->dtype);
}

// A double holds the product exactly, and Knuth's steps find what the sum loses.
UOp *soft_multiply_add_in_double(UOp *const *x) {
  UOp *product = uop_mul(uop_cast(x[0], DT_FLOAT64), uop_cast(x[1], DT_FLOAT64));
  UOp *addend = uop_cast(x[2], DT_FLOAT64), *sum = uop_add(product, addend);
  UOp *part = minus(sum, product);
  UOp *error = uop_add(minus(product, minus(sum, part)), minus(addend, part));
  return uop_cast(made_odd(sum, error), DT_FLOAT32);
}

enum {
  HALF_SIGN = 0x8000,
  HALF_INFINITY = 0x7c00,
  HALF_NAN = 0x7e00,
  SMALLEST_NORMAL_HALF = 0x400
};
enum { HALF_SHIFT = 23 - 10, HALF_REBIAS = (127 - 15) << 23 };

UOp *soft_from_half(UOp *const *x) {
  UOp *magnitude = uop_by(OP_AND, *x, HALF_SIGN - 1);
  UOp *normal = plus(uop_by(OP_SHL, magnitude, HALF_SHIFT), HALF_REBIAS);
  UOp *small = uop_mul(uop_cast(magnitude, DT_FLOAT32), uop_real(DT_FLOAT32, 0x1p-24));
  return with_sign(
      small, uop_by(OP_SHL, uop_by(OP_AND, *x, HALF_SIGN), 16),
      uop_where(uop_by(OP_CMPLT, magnitude, SMALLEST_NORMAL_HALF), bits_of(small),
                uop_where(above(magnitude, HALF_INFINITY - 1), plus(normal, HALF_REBIAS), normal)));
}

// To nearest even.
static UOp *without_low_bits(UOp *bits, UOp *count) {
  UOp *almost_half = plus(left(int_like(bits, 1), plus(count, -1)), -1);
  return right(uop_add(uop_add(bits, almost_half), uop_by(OP_AND, right(bits, count), 1)), count);
}

UOp *soft_to_half(UOp *const *x) {
  UOp *magnitude = uop_by(OP_AND, bits_of(*x), top_bit(*x) - 1);
  // A subnormal result is rounded as if it had the smallest normal exponent.
  UOp *field = uop_cast(uop_by(OP_SHR, magnitude, 23), DT_INT32), *capped = lesser(field, 127 - 14);
  UOp *digits = minus(magnitude, uop_by(OP_SHL, uop_cast(plus(capped, -1), DT_UINT32), 23));
  UOp *finite = without_low_bits(digits, from(127 - 14 + HALF_SHIFT, capped));
  return either(uop_by(OP_AND, uop_by(OP_SHR, bits_of(*x), 16), HALF_SIGN),
                uop_where(above(magnitude, infinity(*x)), int_like(digits, HALF_NAN),
                          lesser(finite, HALF_INFINITY)));
}

UOp *soft_to_bfloat(UOp *const *x) {
  UOp *bits = bits_of(*x);
  return uop_where(above(uop_by(OP_AND, bits, top_bit(*x) - 1), infinity(*x)),
                   int_like(bits, bits_like(*x, NAN) >> 16),
                   without_low_bits(bits, int_like(bits, 16)));
}

UOp *soft_round_to_odd(UOp *const *x) {
  DType t = x[0]->dtype;
  if (dtype_is_float(t)) {
    UOp *near = uop_cast(*x, DT_FLOAT32);
    return made_odd(near, minus(*x, uop_cast(near, t)));
  }
  UOp *is_negative = uop_by(OP_CMPLT, *x, 0);
  UOp *magnitude =
      uop_cast(uop_where(is_negative, from(0, *x), *x), dtype_integer(t, dtype_bytes(t), false));
  UOp *mask = right(int_like(magnitude, -1), plus(leading_zeros(magnitude), 24));
  UOp *lost = uop_and(magnitude, mask);
  UOp *odd =
      uop_cast(uop_where(nonzero(lost), either(minus(magnitude, lost), plus(mask, 1)), magnitude),
               DT_FLOAT32);
  return uop_where(is_negative, uop_unary(OP_NEG, odd), odd);
}
