// Powers of floats, as 2^(exponent * log2(base)). The logarithm's error is multiplied by the
// exponent, so it needs bits to spare. float64 has no wider type, and gets them from pairs.
#include "base/constants.h"
#include "tensor/graph/arithmetic.h"
#include "tensor/graph/formula.h"

// A value that is high + low, where `low` is far the smaller.
typedef struct {
  UOp *high, *low;
} Pair;

static Pair pair_of(UOp *like, double high, double low) {
  return (Pair){number(like, high), number(like, low)};
}

// `large` must be 0, or have at least the binary exponent of `small`.
static Pair exact_sum(UOp *large, UOp *small) {
  UOp *high = plus(large, small);
  return (Pair){high, plus(minus(large, high), small)};
}

static Pair pair_plus(Pair sum, UOp *low) { return (Pair){sum.high, plus(sum.low, low)}; }

static Pair pair_times(Pair a, Pair b) {
  UOp *high = times(a.high, b.high), *lost = fused(a.high, b.high, negated(high));
  return (Pair){high, fused(a.high, b.low, fused(a.low, b.high, lost))};
}

static Pair pair_over(UOp *a, Pair b) {
  UOp *high = over(a, b.high), *opposite = negated(high);
  return (Pair){high, over(fused(opposite, b.low, fused(opposite, b.high, a)), b.high)};
}

// Adding 1.5 * 2^52 rounds to a whole number, which the low bits of the sum then hold.
static UOp *rounded(UOp *a) { return shifted(shifted(a, 0x1.8p52), -0x1.8p52); }

static UOp *power_of_two(UOp *whole) {
  UOp *bits = tensor_convert(shifted(whole, 0x1.8p52 + 1023), OP_BITCAST, DT_UINT64);
  return tensor_convert(binary(OP_SHL, bits, whole_number(bits, 52)), OP_BITCAST, DT_FLOAT64);
}

// With two factors, either the operand or the result can be subnormal.
static UOp *times_power_of_two(UOp *a, UOp *whole) {
  UOp *half = rounded(scaled(whole, 0.5));
  return times(times(a, power_of_two(half)), power_of_two(minus(whole, half)));
}

// With x = 2^whole * m, ln(m) = 2 s + 2 s^3 / 3 + 2 s^5 / 5 + ..., where s = (m - 1) / (m + 1).
static Pair pair_log2(UOp *x, UOp *whole) {
  UOp *m = times_power_of_two(x, negated(whole)), *tail = number(x, 0);
  Pair s = pair_over(shifted(m, -1), exact_sum(number(m, 1), m)), square = pair_times(s, s);
  for (int odd = 25; odd >= 5; odd -= 2) tail = fused(tail, square.high, number(x, 2.0 / odd));
  Pair series = exact_sum(number(x, 2.0 / 3), times(tail, square.high));
  series = pair_plus(series, fused(tail, square.low, number(x, 0x1p-53 / 3)));
  series = pair_times(series, square);
  series = pair_plus(exact_sum(number(x, 2), series.high), series.low);
  Pair fraction = pair_times(pair_times(series, s), pair_of(x, M_LOG2E, LOG2E_LOW));
  return pair_plus(exact_sum(whole, fraction.high), fraction.low);
}

static UOp *pair_exp2(Pair x) {
  UOp *whole = rounded(x.high), *tail = number(whole, 0);
  Pair r = pair_times((Pair){minus(x.high, whole), x.low}, pair_of(whole, M_LN2, LN2_LOW));
  double factorial = 87178291200; // of 14
  for (int k = 14; k >= 2; factorial /= k--)
    tail = fused(tail, r.high, number(tail, 1 / factorial));
  Pair head = exact_sum(number(whole, 1), r.high);
  tail = fused(times(r.high, r.high), tail, head.low);
  tail = fused(plus(head.high, tail), r.low, tail);
  return times_power_of_two(plus(head.high, tail), whole);
}

// Given the power of the base's magnitude, which may be NaN where that is to be 1.
static UOp *with_special_cases(UOp *power, UOp *base, UOp *exponent) {
  UOp *size = magnitude(base), *half = scaled(exponent, 0.5);
  power = choose(binary(OP_AND, differs(exponent, 0), differs(size, 1)), power, number(base, 1));
  UOp *bits =
      tensor_convert(base, OP_BITCAST, dtype_integer(base->dtype, dtype_bytes(base->dtype), true));
  UOp *flips = binary(OP_AND, binary(OP_CMPLT, bits, whole_number(bits, 0)),
                      binary(OP_CMPNE, nearest_whole(half), half));
  UOp *has_no_root = binary(OP_AND, is_below(base, 0), is_below(size, INFINITY));
  return choose(binary(OP_CMPNE, nearest_whole(exponent), exponent),
                choose(has_no_root, number(base, NAN), power),
                choose(flips, negated(power), power));
}

UOp *tensor_rough_power(UOp *base, UOp *exponent) {
  UOp *power = unary(OP_EXP2, times(unary(OP_LOG2, magnitude(base)), exponent));
  return tensor_formula("rough_power", 0, with_special_cases(power, base, exponent),
                        SOURCES(base, exponent));
}

UOp *tensor_power(UOp *base, UOp *exponent) {
  UOp *size = magnitude(base), *logarithm = unary(OP_LOG2, size);
  UOp *power =
      pair_exp2(pair_times(pair_log2(size, rounded(logarithm)), (Pair){exponent, number(base, 0)}));
  UOp *estimate = times(logarithm, exponent);
  power = choose(is_below(magnitude(estimate), 1100), power,
                 unless(is_below(estimate, 0), scaled(estimate, INFINITY)));
  return tensor_formula("power", 0, with_special_cases(power, base, exponent),
                        SOURCES(base, exponent));
}
