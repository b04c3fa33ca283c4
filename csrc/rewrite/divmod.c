// Division and remainder truncate. Only a dividend that cannot be negative behaves as floor
// division does, so most folds check that, before and after.
#include "ir/build.h"
#include "rewrite/algebra.h"

static bool is_natural(const Linear *sum) {
  return linear_is_exact(sum) && linear_range(sum).low >= 0;
}

// The divisor of a node `x op constant`, if that is positive; otherwise 0.
static Wide constant_divisor(const UOp *node, Op op) {
  return node->op == op && node->src[1]->op == OP_CONST ? MAX(uop_min(node->src[1]), 0) : 0;
}

static UOp *divided(Op op, const Linear *sum, Wide divisor) {
  return uop_by(op, linear_build(sum), divisor);
}

static UOp *fold_within_one_step(Op op, UOp *dividend, Interval range, Wide divisor) {
  Wide quotient = trunc_div(range.low, divisor);
  if (quotient != trunc_div(range.high, divisor)) return NULL;
  if (op == OP_IDIV) return int_like(dividend, quotient);
  return quotient ? uop_by(OP_ADD, dividend, -quotient * divisor) : dividend;
}

static UOp *cancel_common_factor(Op op, const Linear *sum, Wide divisor) {
  Wide common = gcd(divisor, sum->constant);
  for (int i = 0; i < sum->count && common > 1; i++) common = gcd(common, sum->terms[i].factor);
  if (common == 1) return NULL;
  Linear reduced, none;
  linear_split(sum, common, &reduced, &none);
  reduced.constant = trunc_div(sum->constant, common);
  UOp *result = divided(op, &reduced, trunc_div(divisor, common));
  return op == OP_MOD ? uop_by(OP_MUL, result, common) : result;
}

// Any function of a term with two values is a line through them.
static UOp *fold_two_values(Op op, const Linear *sum, Wide divisor) {
  if (sum->count != 1) return NULL;
  Term term = sum->terms[0];
  if (uop_max(term.node) - uop_min(term.node) != 1) return NULL;
  Wide (*apply)(Wide, Wide) = op == OP_IDIV ? trunc_div : trunc_mod;
  Wide at_low = term.factor * uop_min(term.node) + sum->constant, first = apply(at_low, divisor);
  UOp *step = uop_by(OP_ADD, term.node, -uop_min(term.node));
  return uop_by(OP_ADD, uop_by(OP_MUL, step, apply(at_low + term.factor, divisor) - first), first);
}

// If some choice of residues keeps the sum within one period, both results are linear.
static UOp *fold_congruence(Op op, const Linear *sum, Wide divisor) {
  Linear quotient, rest;
  linear_init(&quotient, sum->dtype);
  linear_init(&rest, sum->dtype);
  for (int i = 0; i < sum->count; i++) {
    Term term = sum->terms[i];
    Wide residue = floor_mod(term.factor, divisor);
    if (residue > divisor - residue) residue -= divisor;
    linear_add_term(&rest, term.node, residue);
    linear_add_term(&quotient, term.node, trunc_div(term.factor - residue, divisor));
  }
  rest.constant = sum->constant;
  Interval range = linear_range(&rest);
  Wide periods = floor_div(range.low, divisor);
  if (periods != floor_div(range.high, divisor)) return NULL;
  linear_add_constant(&quotient, periods);
  linear_add_constant(&rest, -periods * divisor);
  return linear_build(op == OP_IDIV ? &quotient : &rest);
}

// Moves the constant by whole periods to be as near 0 as a natural sum allows. Returns how many.
static Wide settle_constant(Linear *sum, Wide constant, Wide divisor) {
  sum->constant = trunc_mod(constant, divisor);
  Wide low = linear_range(sum).low;
  if (low < 0) sum->constant += ceil_div(-low, divisor) * divisor;
  return trunc_div(constant - sum->constant, divisor);
}

static UOp *extract_multiples(const Linear *sum, Wide divisor) {
  Linear quotient, rest;
  linear_split(sum, divisor, &quotient, &rest);
  linear_add_constant(&quotient, settle_constant(&rest, sum->constant, divisor));
  if ((!quotient.count && !quotient.constant) || !is_natural(&rest)) return NULL;
  return uop_add(divided(OP_IDIV, &rest, divisor), linear_build(&quotient));
}

// Adds a term to a sum that only matters modulo `divisor`, so that no factor can wrap.
static void add_residue(Linear *sum, UOp *node, Wide factor, Wide divisor) {
  Wide present = linear_factor_of(sum, node);
  linear_add_term(sum, node, trunc_mod(present + factor, divisor) - present);
}

// Whether `term` is (x%m)*f with m*f a multiple of the divisor, and so is congruent to x*f.
static bool open_remainder(Term term, Wide divisor, Linear *inside) {
  Wide modulus = constant_divisor(term.node, OP_MOD);
  return modulus && trunc_mod(modulus * term.factor, divisor) == 0 &&
         linear_from(inside, term.node->src[0]) && linear_is_exact(inside);
}

static UOp *reduce_factors(const Linear *sum, Wide divisor, bool opens_remainders) {
  if (divisor > dtype_max(sum->dtype) / 2) return NULL; // residues must survive as factors
  Linear reduced, inside;
  linear_init(&reduced, sum->dtype);
  Wide constant = sum->constant;
  bool has_changed = false;
  for (int i = 0; i < sum->count; i++) {
    Term term = sum->terms[i];
    bool is_opened = opens_remainders && open_remainder(term, divisor, &inside);
    has_changed |= is_opened || wide_abs(term.factor) >= divisor;
    if (is_opened)
      constant += trunc_mod(inside.constant * term.factor, divisor);
    else
      add_residue(&reduced, term.node, term.factor, divisor);
    for (int k = 0; is_opened && k < inside.count; k++)
      add_residue(&reduced, inside.terms[k].node, inside.terms[k].factor * term.factor, divisor);
  }
  has_changed |= settle_constant(&reduced, constant, divisor) != 0;
  return has_changed && is_natural(&reduced) ? divided(OP_MOD, &reduced, divisor) : NULL;
}

// With `small` in [0, g): (big*g + small) // (c*g) is big // c.
static UOp *split_small_terms(Op op, const Linear *sum, Wide divisor) {
  Wide best = 1;
  Linear big, small;
  for (int i = 0; i < sum->count; i++) {
    Wide common = gcd(sum->terms[i].factor, divisor);
    if (common <= best || common == divisor) continue;
    linear_split(sum, common, &big, &small);
    small.constant = sum->constant;
    Interval range = linear_range(&small);
    if (floor_div(range.low, common) == floor_div(range.high, common)) best = common;
  }
  if (best == 1) return NULL;
  linear_split(sum, best, &big, &small);
  small.constant = sum->constant;
  big.constant = floor_div(linear_range(&small).low, best);
  small.constant -= big.constant * best;
  if (!is_natural(&big)) return NULL;
  UOp *result = divided(op, &big, trunc_div(divisor, best));
  return op == OP_IDIV ? result : uop_add(uop_by(OP_MUL, result, best), linear_build(&small));
}

// (x//a + k) // b is (x + k*a) // (a*b).
static UOp *merge_nested_division(const Linear *sum, Wide divisor) {
  if (sum->count != 1 || sum->terms[0].factor != 1) return NULL;
  UOp *inner = sum->terms[0].node;
  Wide first = constant_divisor(inner, OP_IDIV), limit = dtype_max(sum->dtype);
  if (!first || uop_min(inner->src[0]) < 0 || first > limit / divisor) return NULL;
  Wide shift = sum->constant * first;
  if (uop_max(inner->src[0]) + shift > limit || uop_min(inner->src[0]) + shift < 0) return NULL;
  return uop_by(OP_IDIV, uop_by(OP_ADD, inner->src[0], shift), first * divisor);
}

static UOp *fold_natural(Op op, const Linear *sum, Wide divisor) {
  UOp *result = fold_congruence(op, sum, divisor);
  if (result) return result;
  if (op == OP_IDIV && (result = extract_multiples(sum, divisor))) return result;
  if (op == OP_MOD && (result = reduce_factors(sum, divisor, true))) return result;
  if (op == OP_MOD && (result = reduce_factors(sum, divisor, false))) return result;
  if ((result = split_small_terms(op, sum, divisor))) return result;
  return op == OP_IDIV ? merge_nested_division(sum, divisor) : NULL;
}

UOp *fold_division(Op op, UOp *dividend, Wide divisor) {
  UOp *result = fold_within_one_step(op, dividend, uop_interval(dividend), divisor);
  Linear sum;
  if (result || !linear_from(&sum, dividend) || !linear_is_exact(&sum)) return result;
  if ((result = cancel_common_factor(op, &sum, divisor))) return result;
  if ((result = fold_two_values(op, &sum, divisor))) return result;
  if (linear_range(&sum).low >= 0 && (result = fold_natural(op, &sum, divisor))) return result;
  return has_symbolic_sizes(&sum)
             ? fold_symbolic_division(op, dividend, int_like(dividend, divisor))
             : NULL;
}

static bool have_same_remainder(UOp *a, UOp *b, Wide divisor) {
  Linear first, second;
  if (a == b) return true;
  if (!linear_from(&first, a) || !linear_from(&second, b) || !is_natural(&first) ||
      !is_natural(&second))
    return false;
  for (int i = 0; i < first.count; i++)
    if (trunc_mod(first.terms[i].factor - linear_factor_of(&second, first.terms[i].node), divisor))
      return false;
  for (int i = 0; i < second.count; i++)
    if (trunc_mod(second.terms[i].factor - linear_factor_of(&first, second.terms[i].node), divisor))
      return false;
  return trunc_mod(first.constant - second.constant, divisor) == 0;
}

// `low` is x%c. If `high` is x//c this returns x, and if it is (x//c)%d it returns x%(c*d).
static UOp *join_digits(UOp *low, UOp *high) {
  Wide base = constant_divisor(low, OP_MOD), high_base = constant_divisor(high, OP_MOD);
  UOp *quotient = high_base ? high->src[0] : high;
  Wide divisor = constant_divisor(quotient, OP_IDIV);
  if (!divisor || trunc_mod(divisor, base) || high_base > dtype_max(low->dtype) / base) return NULL;
  UOp *whole = quotient->src[0];
  if (divisor != base) {
    UOp *folded = fold_division(OP_IDIV, whole, trunc_div(divisor, base));
    whole = folded ? folded : uop_by(OP_IDIV, whole, trunc_div(divisor, base));
  }
  if (!have_same_remainder(low->src[0], whole, base)) return NULL;
  return high_base ? uop_by(OP_MOD, whole, base * high_base) : whole;
}

static bool join_any_digits(Linear *sum, Term low) {
  Wide base = constant_divisor(low.node, OP_MOD);
  for (int i = 0; base && i < sum->count; i++) {
    Term high = sum->terms[i];
    UOp *whole = high.factor == low.factor * base ? join_digits(low.node, high.node) : NULL;
    if (!whole) continue;
    linear_add_term(sum, low.node, -low.factor);
    linear_add_term(sum, high.node, -high.factor);
    linear_add(sum, whole, low.factor, DISTRIBUTE);
    return true;
  }
  return false;
}

// The sum of (x+k)//c over k below c is x. Terms that had folded to constants count as present.
static bool join_staggered_quotients(Linear *sum, Term first) {
  Wide divisor = constant_divisor(first.node, OP_IDIV);
  Linear whole;
  if (divisor < 2 || divisor > MAX_TERMS || !linear_from(&whole, first.node->src[0])) return false;
  if (!linear_is_exact(&whole)) return false;
  whole.constant = 0;
  Interval range = linear_range(&whole);
  if (!is_natural(&whole) || range.high + divisor > dtype_max(sum->dtype)) return false;
  UOp *x = linear_build(&whole), *quotients[MAX_TERMS];
  Wide folded = 0;
  for (int k = 0; k < divisor; k++) {
    Wide least = trunc_div(range.low + k, divisor);
    quotients[k] = uop_by(OP_IDIV, k ? uop_by(OP_ADD, x, k) : x, divisor);
    if (linear_factor_of(sum, quotients[k]) == first.factor) continue;
    if (least != trunc_div(range.high + k, divisor)) return false;
    quotients[k] = NULL;
    folded += least;
  }
  int present = 0;
  for (int k = 0; k < divisor; k++) present += quotients[k] != NULL;
  if (!present) return false;
  for (int k = 0; k < divisor; k++)
    if (quotients[k]) linear_add_term(sum, quotients[k], -first.factor);
  linear_add(sum, x, first.factor, DISTRIBUTE);
  linear_add_constant(sum, (uint64_t)-folded * (uint64_t)first.factor);
  return true;
}

// x - (x//c)*c is x%c, and x - x%c is (x//c)*c.
static bool take_complement(Linear *sum, Term part) {
  Op op = part.node->op;
  Wide divisor = op == OP_IDIV || op == OP_MOD ? constant_divisor(part.node, op) : 0;
  Linear whole;
  if (!divisor || part.factor > 0 || (op == OP_IDIV && trunc_mod(part.factor, divisor)) ||
      !linear_from(&whole, part.node->src[0]) || !whole.count)
    return false;
  Wide scale = op == OP_IDIV ? trunc_div(-part.factor, divisor) : -part.factor;
  for (int i = 0; i < whole.count; i++)
    if (linear_factor_of(sum, whole.terms[i].node) != whole.terms[i].factor * scale) return false;
  linear_add_term(sum, part.node, -part.factor);
  linear_add(sum, part.node->src[0], -scale, DISTRIBUTE);
  linear_add_term(sum, uop_by(op == OP_IDIV ? OP_MOD : OP_IDIV, part.node->src[0], divisor),
                  op == OP_IDIV ? scale : scale * divisor);
  return true;
}

bool recombine_digits(Linear *sum) {
  int digits = 0, negated = 0;
  for (int i = 0; i < sum->count; i++) {
    bool is_digit = sum->terms[i].node->op == OP_IDIV || sum->terms[i].node->op == OP_MOD;
    digits += is_digit;
    negated += is_digit && sum->terms[i].factor < 0;
  }
  if (digits < 2 && !negated) return false;
  Linear joined;
  linear_copy(&joined, sum);
  for (int i = 0; i < sum->count; i++) {
    if (!join_any_digits(&joined, sum->terms[i]) && !take_complement(&joined, sum->terms[i]) &&
        (digits < 2 || !join_staggered_quotients(&joined, sum->terms[i])))
      continue;
    if (joined.is_truncated) return false;
    linear_copy(sum, &joined);
    return true;
  }
  return false;
}
