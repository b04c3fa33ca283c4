// Division, comparison and sums where sizes are expressions, which a Linear cannot see into.
#include "ir/build.h"
#include "rewrite/algebra.h"
#include "rewrite/polynomial.h"

static bool exact_from(Polynomial *sum, UOp *node) {
  return polynomial_from(sum, node) && polynomial_is_exact(sum);
}

// dividend = quotient * divisor + rest
typedef struct {
  Polynomial quotient, rest;
  bool is_complete; // the rest is the remainder
} Division;

// Of a natural dividend. Returns false unless the rest is natural too.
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
static UOp *cancel_atom(Op op, const Polynomial *dividend, const Monomial *divisor, UOp *atom) {
  Polynomial common = {dividend->dtype, 1, false, {{1, 1, {atom}}}}, other = common;
  Division it;
  if (uop_min(atom) <= 0 || !monomial_divide(divisor, common.terms, other.terms) ||
      !divide(dividend, &common, &it) || !it.is_complete || !it.quotient.count)
    return NULL;
  UOp *result = uop_binary(op, polynomial_build(&it.quotient), polynomial_build(&other));
  return op == OP_IDIV ? result : uop_add(uop_mul(result, atom), polynomial_build(&it.rest));
}

UOp *fold_symbolic_division(Op op, UOp *dividend, UOp *divisor) {
  Polynomial top, bottom;
  Division it;
  if (uop_min(divisor) <= 0 || !exact_from(&top, dividend) || !exact_from(&bottom, divisor))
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
    result = cancel_atom(op, &top, bottom.terms, bottom.terms->atoms[i]);
  return result;
}

UOp *decide_comparison(UOp *comparison) {
  Polynomial left, right;
  if (!exact_from(&left, comparison->src[0]) || !exact_from(&right, comparison->src[1]))
    return NULL;
  if (polynomial_is_below(&left, &right, 1)) return int_like(comparison, true);
  return polynomial_is_below(&right, &left, 0) ? int_like(comparison, false) : NULL;
}

static bool is_symbolic_remainder(const UOp *node) {
  return node->op == OP_MOD && node->src[1]->op != OP_CONST && uop_min(node->src[1]) > 0;
}

// Writes the term's x%n as x - (x//n)*n, if that cancels a multiple of x//n elsewhere in the sum.
static bool open_remainder(Polynomial *sum, Monomial term) {
  if (term.degree != 1 || !is_symbolic_remainder(term.atoms[0])) return false;
  UOp *x = term.atoms[0]->src[0], *n = term.atoms[0]->src[1];
  Polynomial opened = *sum;
  polynomial_add_term(&opened, &(Monomial){-term.factor, 1, {term.atoms[0]}});
  int count = opened.count;
  polynomial_add_node(&opened, n, &(Monomial){-term.factor, 1, {uop_binary(OP_IDIV, x, n)}});
  if (opened.count >= count) return false;
  polynomial_add_node(&opened, x, &(Monomial){.factor = term.factor});
  if (!opened.is_truncated) *sum = opened;
  return !opened.is_truncated;
}

UOp *merge_products(UOp *node, const Linear *terms) {
  bool may_merge = false;
  for (int i = 0; i < terms->count; i++) {
    const UOp *term = terms->terms[i].node;
    may_merge |= is_symbolic_remainder(term) ||
                 (term->op == OP_MUL && (term->src[0]->op == OP_ADD || term->src[1]->op == OP_ADD));
  }
  Polynomial sum;
  if (!may_merge || !polynomial_from(&sum, node)) return NULL;
  for (int i = 0; i < sum.count; i++)
    if (open_remainder(&sum, sum.terms[i])) return polynomial_build(&sum);
  return sum.count < terms->count + (terms->constant != 0) ? polynomial_build(&sum) : NULL;
}
