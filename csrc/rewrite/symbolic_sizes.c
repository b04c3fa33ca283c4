// Division, comparison and sums where sizes are expressions, which a Linear cannot see into.
#include "ir/build.h"
#include "rewrite/algebra.h"
#include "rewrite/polynomial.h"

// dividend = quotient * divisor + rest
typedef struct {
  Polynomial quotient, rest;
  bool is_complete; // the rest is the remainder
} Division;

// Returns false unless the rest is natural.
static bool divide(const Polynomial *dividend, const Polynomial *divisor, Division *it) {
  it->rest = *dividend;
  if (!polynomial_divide(&it->rest, divisor, &it->quotient)) return false;
  if (!polynomial_is_natural(&it->rest)) { // as along a reversed axis
    polynomial_add(&it->rest, divisor, &(Monomial){.factor = 1});
    polynomial_add_constant(&it->quotient, -1);
    if (it->quotient.is_truncated || !polynomial_is_natural(&it->rest)) return false;
  }
  it->is_complete = polynomial_is_below(&it->rest, divisor, 1);
  return true;
}

// With `small` in [0, g): (big*g + small) // (c*g) is big // c.
static UOp *cancel_factor(Op op, const Polynomial *dividend, const Monomial *divisor, UOp *factor) {
  Polynomial common, other = {.dtype = dividend->dtype, .count = 1};
  Division it;
  if (uop_min(factor) <= 0 || !polynomial_from_exact(&common, factor) ||
      !monomial_divide(divisor, common.terms, other.terms) || !divide(dividend, &common, &it) ||
      !it.is_complete || !it.quotient.count)
    return NULL;
  UOp *result = uop_binary(op, polynomial_build(&it.quotient), polynomial_build(&other));
  return op == OP_IDIV ? result : uop_add(uop_mul(result, factor), polynomial_build(&it.rest));
}

UOp *fold_symbolic_division(Op op, UOp *dividend, UOp *divisor) {
  Polynomial top, bottom;
  Division it;
  if (uop_min(divisor) <= 0 || !polynomial_from_exact(&top, dividend) ||
      !polynomial_from_exact(&bottom, divisor))
    return NULL;
  it.rest = top;
  if (polynomial_divide(&it.rest, &bottom, &it.quotient) && !it.rest.count) // whatever the sign
    return polynomial_build(op == OP_IDIV ? &it.quotient : &it.rest);
  if (!polynomial_is_natural(&top)) return NULL;
  if (polynomial_is_below(&top, &bottom, 1))
    return op == OP_IDIV ? int_like(dividend, 0) : dividend;
  if (divide(&top, &bottom, &it)) {
    if (it.is_complete) return polynomial_build(op == OP_IDIV ? &it.quotient : &it.rest);
    if (it.quotient.count && polynomial_is_exact(&it.rest)) {
      UOp *left = uop_binary(op, polynomial_build(&it.rest), divisor);
      return op == OP_IDIV ? uop_add(left, polynomial_build(&it.quotient)) : left;
    }
  }
  UOp *result = NULL;
  for (int i = 0; !result && bottom.count == 1 && i < bottom.terms->degree; i++)
    result = cancel_factor(op, &top, bottom.terms, bottom.terms->atoms[i]);
  for (int i = 0; !result && bottom.count == 1 && i < top.count; i++) {
    Wide common = gcd(top.terms[i].factor, bottom.terms->factor);
    if (common > 1) result = cancel_factor(op, &top, bottom.terms, int_like(divisor, common));
  }
  return result;
}

UOp *fold_division_of_remainder(Op op, UOp *remainder, UOp *divisor) {
  Polynomial rest, bottom, times;
  if (uop_min(remainder->src[1]) <= 0 || uop_min(divisor) <= 0 ||
      !polynomial_from_exact(&rest, remainder->src[1]) ||
      !polynomial_from_exact(&bottom, divisor) || !polynomial_divide(&rest, &bottom, &times) ||
      rest.count)
    return NULL;
  UOp *inner = uop_binary(op, remainder->src[0], divisor);
  return op == OP_MOD ? inner : uop_binary(OP_MOD, inner, polynomial_build(&times));
}

// With `small` in [0, n): big*n + small is negative exactly when `big` is.
static UOp *shed_counter(const Polynomial *difference, const UOp *counter) {
  Polynomial limit;
  Division it;
  if (!has_symbolic_limit(counter) || !polynomial_from_exact(&limit, counter->src[1]) ||
      uop_min(counter->src[1]) <= 0 || !divide(difference, &limit, &it) || !it.is_complete ||
      !polynomial_is_exact(&it.quotient))
    return NULL;
  return uop_by(OP_CMPLT, polynomial_build(&it.quotient), 0);
}

UOp *decide_comparison(UOp *comparison) {
  Polynomial left, right;
  if (!polynomial_from_exact(&left, comparison->src[0]) ||
      !polynomial_from_exact(&right, comparison->src[1]))
    return NULL;
  if (polynomial_is_below(&left, &right, 1)) return int_like(comparison, true);
  if (polynomial_is_below(&right, &left, 0)) return int_like(comparison, false);
  polynomial_add(&left, &right, &(Monomial){.factor = -1});
  UOp *result = NULL;
  for (int i = 0; !result && i < left.count; i++)
    if (left.terms[i].degree == 1) result = shed_counter(&left, left.terms[i].atoms[0]);
  return result;
}

static bool is_by_positive(const UOp *node, Op op) {
  return node->op == op && uop_min(node->src[1]) > 0;
}

// Whether the node is x//n, which the simplifier writes as y//(d*n) if x is y//d.
static bool is_quotient(UOp *node, UOp *x, UOp *n) {
  if (!is_by_positive(node, OP_IDIV)) return false;
  if (node->src[0] == x) return node->src[1] == n;
  Polynomial gap;
  if (!is_by_positive(x, OP_IDIV) || node->src[0] != x->src[0]) return false;
  UOp *product = uop_mul(x->src[1], n);
  return bounds_prove_no_wrap(product) &&
         polynomial_from(&gap, uop_subtract(node->src[1], product)) && !gap.count;
}

// `low` is x%n. If `high` is x//n this returns x, and if it is (x//n)%m it returns x%(n*m).
static UOp *join_digits(UOp *low, UOp *high) {
  UOp *x = low->src[0], *n = low->src[1];
  if (is_quotient(high, x, n)) return x;
  if (!is_by_positive(high, OP_MOD) || !is_quotient(high->src[0], x, n)) return NULL;
  UOp *product = uop_mul(n, high->src[1]);
  return bounds_prove_no_wrap(product) ? uop_binary(OP_MOD, x, product) : NULL;
}

// Joins them if the sum has `high` exactly n times for each time that it has `low`.
static bool join_in_sum(Polynomial *sum, UOp *low, UOp *high) {
  UOp *whole = join_digits(low, high);
  if (!whole) return false;
  Polynomial scale, joined, left, rest;
  polynomial_split(sum, low, &scale, &joined);
  UOp *excess = uop_negate(uop_mul(low->src[1], high));
  for (int i = 0; i < scale.count; i++) polynomial_add_node(&joined, excess, &scale.terms[i]);
  polynomial_split(&joined, high, &left, &rest);
  if (left.count) return false;
  for (int i = 0; i < scale.count; i++) polynomial_add_node(&joined, whole, &scale.terms[i]);
  if (!joined.is_truncated) *sum = joined;
  return !joined.is_truncated;
}

static bool join_any_digits(Polynomial *sum) {
  UOp *digits[MAX_MONOMIALS * MAX_DEGREE];
  int count = 0;
  for (int i = 0; i < sum->count; i++) {
    for (int k = 0; k < sum->terms[i].degree; k++) {
      UOp *atom = sum->terms[i].atoms[k];
      if (is_by_positive(atom, OP_MOD) || is_by_positive(atom, OP_IDIV)) digits[count++] = atom;
    }
  }
  for (int low = 0; low < count; low++)
    for (int high = 0; digits[low]->op == OP_MOD && high < count; high++)
      if (join_in_sum(sum, digits[low], digits[high])) return true;
  return false;
}

static bool is_compound(const UOp *node) {
  return node->op == OP_ADD || node->op == OP_IDIV || node->op == OP_MOD;
}

bool product_hides_terms(const UOp *product) {
  for (int i = 0; i < MAX_DEGREE && product->op == OP_MUL; i++, product = product->src[0])
    if (is_compound(product->src[0]) || is_compound(product->src[1])) return true;
  return false;
}

static bool is_symbolic_digit(const UOp *term) {
  return (term->op == OP_IDIV || term->op == OP_MOD) && term->src[1]->op != OP_CONST;
}

bool has_symbolic_sizes(const Linear *sum) {
  for (int i = 0; i < sum->count; i++) {
    const UOp *term = sum->terms[i].node;
    if (term->op == OP_MUL || is_symbolic_digit(term) || has_symbolic_limit(term)) return true;
  }
  return false;
}

UOp *merge_products(UOp *node, const Linear *terms) {
  bool may_merge = false;
  for (int i = 0; i < terms->count; i++)
    may_merge |=
        is_symbolic_digit(terms->terms[i].node) || product_hides_terms(terms->terms[i].node);
  Polynomial sum;
  if (!may_merge || !polynomial_from(&sum, node)) return NULL;
  return join_any_digits(&sum) || sum.count < terms->count + (terms->constant != 0)
             ? polynomial_build(&sum)
             : NULL;
}
