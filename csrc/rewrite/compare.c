#include "ir/build.h"
#include "rewrite/algebra.h"

// `sum < limit`, or its negation.
typedef struct {
  Linear sum;
  Wide limit;
  bool is_negated;
} Inequality;

static bool shed_offset(Inequality *it) {
  Wide offset = it->sum.constant;
  it->limit -= offset;
  it->sum.constant = 0;
  return offset != 0;
}

// -y < c is the negation of y < 1-c.
static bool shed_sign(Inequality *it) {
  for (int i = 0; i < it->sum.count; i++)
    if (it->sum.terms[i].factor > 0) return false;
  for (int i = 0; i < it->sum.count; i++) it->sum.terms[i].factor *= -1;
  it->limit = 1 - it->limit;
  it->is_negated = !it->is_negated;
  return true;
}

// big*g + small < c depends on `big` alone if the threshold is the same for every `small`.
static bool shed_factor(Inequality *it) {
  Wide best = 1, threshold = 0, overall = 0;
  Linear big, small;
  for (int i = 0; i < it->sum.count; i++) overall = gcd(overall, it->sum.terms[i].factor);
  for (int i = 0; i <= it->sum.count; i++) {
    Wide common = i < it->sum.count ? wide_abs(it->sum.terms[i].factor) : overall;
    if (common <= best) continue;
    linear_split(&it->sum, common, &big, &small);
    Interval range = linear_range(&small);
    if (ceil_div(it->limit - range.low, common) != ceil_div(it->limit - range.high, common))
      continue;
    best = common;
    threshold = ceil_div(it->limit - range.low, common);
  }
  if (best == 1) return false;
  linear_split(&it->sum, best, &big, &small);
  linear_copy(&it->sum, &big);
  it->limit = threshold;
  return true;
}

static bool shed_division(Inequality *it) {
  if (it->sum.count != 1 || it->sum.terms[0].factor != 1) return false;
  UOp *quotient = it->sum.terms[0].node;
  if (quotient->op != OP_IDIV || quotient->src[1]->op != OP_CONST) return false;
  Wide divisor = uop_min(quotient->src[1]);
  if (divisor <= 0 || wide_abs(it->limit) > dtype_max(quotient->dtype) / divisor) return false;
  it->sum.terms[0].node = quotient->src[0];
  it->limit = it->limit > 0 ? it->limit * divisor : (it->limit - 1) * divisor + 1;
  return true;
}

static UOp *fold_against_constant(UOp *comparison) {
  Inequality it;
  it.is_negated = comparison->src[0]->op == OP_CONST; // c < x is the negation of x < c+1
  it.limit = uop_min(comparison->src[!it.is_negated]) + it.is_negated;
  if (!linear_from(&it.sum, comparison->src[it.is_negated]) || !linear_is_exact(&it.sum))
    return NULL;
  bool has_changed = shed_offset(&it);
  has_changed |= shed_sign(&it);
  has_changed |= shed_factor(&it);
  has_changed |= shed_division(&it);
  Interval range = linear_range(&it.sum);
  if (range.high < it.limit || range.low >= it.limit)
    return int_like(comparison, (range.high < it.limit) != it.is_negated);
  if (!has_changed && has_symbolic_sizes(&it.sum)) return decide_comparison(comparison);
  if (!has_changed || !linear_is_exact(&it.sum)) return NULL;
  UOp *subject = linear_build(&it.sum);
  return it.is_negated ? uop_less(int_like(subject, it.limit - 1), subject)
                       : uop_by(OP_CMPLT, subject, it.limit);
}

UOp *fold_comparison(UOp *comparison) {
  bool has_constant = comparison->src[0]->op == OP_CONST || comparison->src[1]->op == OP_CONST;
  return has_constant ? fold_against_constant(comparison) : decide_comparison(comparison);
}

// Chains lean left and their heads are merged first, so only the last clause is compared.
UOp *merge_clauses(UOp *gate) {
  UOp *last = gate->src[1], *subject, *other, *passed[MAX_TERMS], *head = gate->src[0];
  Interval range, more;
  if (!clause_bounds(last, &subject, &range)) return NULL;
  for (int count = 0; head && count < MAX_TERMS; count++) {
    UOp *clause = passed[count] = head->op == OP_AND ? head->src[1] : head;
    head = head->op == OP_AND ? head->src[0] : NULL;
    if (!clause_bounds(clause, &other, &more) || other != subject) continue;
    if (MAX(range.low, more.low) > MIN(range.high, more.high)) return int_like(gate, false);
    if (range.low <= more.low && more.high <= range.high) return gate->src[0];
    if (more.low > range.low || range.high > more.high) continue;
    while (count-- > 0) head = gate_and(head, passed[count]);
    return gate_and(head, last);
  }
  return NULL;
}
