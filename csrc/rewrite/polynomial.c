#include "rewrite/polynomial.h"

#include "ir/build.h"
#include "ir/graph.h"

enum { MAX_EXPANDED_NODES = 96, MAX_STEPS = 32 };

void polynomial_init(Polynomial *sum, DType dtype) {
  sum->dtype = dtype;
  sum->count = 0;
  sum->is_truncated = false;
}

static bool fits_factor(Wide value) { return wide_abs(value) <= INT64_MAX; }

void polynomial_add_term(Polynomial *sum, const Monomial *term) {
  if (!term->factor) return;
  for (int i = 0; i < sum->count; i++) {
    Monomial *like = &sum->terms[i];
    if (like->degree != term->degree ||
        memcmp(like->atoms, term->atoms, term->degree * sizeof(UOp *)) != 0)
      continue;
    Wide factor = (Wide)like->factor + term->factor;
    sum->is_truncated |= !fits_factor(factor);
    like->factor = fits_factor(factor) ? (int64_t)factor : 1;
    if (!factor) memmove(like, like + 1, (--sum->count - i) * sizeof(Monomial));
    return;
  }
  if (sum->count == MAX_MONOMIALS)
    sum->is_truncated = true;
  else
    sum->terms[sum->count++] = *term;
}

// Adds term * factor * the atoms.
static void add_product(Polynomial *sum, Monomial term, Wide factor, UOp *const *atoms, int count) {
  sum->is_truncated |= !fits_factor(factor) || !fits_factor(factor * term.factor) ||
                       term.degree + count > MAX_DEGREE;
  if (sum->is_truncated) return;
  term.factor *= (int64_t)factor;
  for (int i = 0; i < count; i++) {
    int at = term.degree++;
    for (; at > 0 && uop_compare(atoms[i], term.atoms[at - 1]) < 0; at--)
      term.atoms[at] = term.atoms[at - 1];
    term.atoms[at] = atoms[i];
  }
  polynomial_add_term(sum, &term);
}

void polynomial_add_constant(Polynomial *sum, Wide value) {
  add_product(sum, monomial_constant(1), value, NULL, 0);
}

void polynomial_add(Polynomial *sum, const Polynomial *more, const Monomial *scale) {
  sum->is_truncated |= more->is_truncated;
  for (int i = 0; i < more->count; i++)
    add_product(sum, more->terms[i], scale->factor, scale->atoms, scale->degree);
}

static void expand(Polynomial *sum, UOp *node, const Monomial *scale, int *budget);

static void expand_product(Polynomial *sum, UOp *node, const Monomial *scale, int *budget) {
  Polynomial right;
  polynomial_init(&right, sum->dtype);
  expand(&right, node->src[1], scale, budget);
  sum->is_truncated |= right.is_truncated;
  for (int i = 0; i < right.count; i++) expand(sum, node->src[0], &right.terms[i], budget);
}

// The budget bounds both the recursion and the time spent in a graph with shared parts.
static void expand(Polynomial *sum, UOp *node, const Monomial *scale, int *budget) {
  if (--*budget < 0) sum->is_truncated = true;
  if (sum->is_truncated) return;
  if (node->op == OP_CONST) {
    // An unsigned type's upper half reads as negative, as it does in a Linear.
    DType signed_type = dtype_integer(node->dtype, dtype_bytes(node->dtype), true);
    add_product(sum, *scale, scalar_wrap(signed_type, uop_min(node)).i, NULL, 0);
  } else if (node->op == OP_ADD) {
    expand(sum, node->src[0], scale, budget);
    expand(sum, node->src[1], scale, budget);
  } else if (node->op == OP_MUL) {
    expand_product(sum, node, scale, budget);
  } else {
    add_product(sum, *scale, 1, &node, 1);
  }
}

void polynomial_add_node(Polynomial *sum, UOp *node, const Monomial *scale) {
  int budget = MAX_EXPANDED_NODES;
  expand(sum, node, scale, &budget);
}

bool polynomial_from(Polynomial *sum, UOp *node) {
  polynomial_init(sum, node->dtype);
  polynomial_add_node(sum, node, &(Monomial){.factor = 1});
  return !sum->is_truncated;
}

bool monomial_divide(const Monomial *term, const Monomial *divisor, Monomial *quotient) {
  if (term->degree < divisor->degree || term->factor % divisor->factor) return false;
  *quotient = monomial_constant(term->factor / divisor->factor);
  int taken = 0;
  for (int i = 0; i < term->degree; i++) {
    if (taken < divisor->degree && term->atoms[i] == divisor->atoms[taken])
      taken++;
    else
      quotient->atoms[quotient->degree++] = term->atoms[i];
  }
  return taken == divisor->degree;
}

bool polynomial_divide(Polynomial *dividend, const Polynomial *divisor, Polynomial *quotient) {
  polynomial_init(quotient, dividend->dtype);
  if (!divisor->count) return false;
  const Monomial *leading = divisor->terms;
  for (int i = 1; i < divisor->count; i++)
    if (divisor->terms[i].degree > leading->degree) leading = &divisor->terms[i];
  for (int at = 0, steps = 0; at < dividend->count;) {
    Monomial step;
    if (!monomial_divide(&dividend->terms[at++], leading, &step)) continue;
    polynomial_add_term(quotient, &step);
    step.factor = -step.factor;
    polynomial_add(dividend, divisor, &step);
    if (dividend->is_truncated || quotient->is_truncated || ++steps > MAX_STEPS) return false;
    at = 0;
  }
  return true;
}

static Interval range_of(const Polynomial *sum) {
  const Interval unknown = {-((Wide)1 << 100), (Wide)1 << 100};
  Interval range = {0, 0};
  if (sum->is_truncated) return unknown;
  for (int i = 0; i < sum->count; i++) {
    Interval term = {sum->terms[i].factor, sum->terms[i].factor};
    for (int k = 0; k < sum->terms[i].degree; k++)
      term = interval_multiply(term, uop_interval(sum->terms[i].atoms[k]));
    // A saturated term could cancel against another and look small.
    if (wide_abs(term.low) >> 96 || wide_abs(term.high) >> 96) return unknown;
    range = (Interval){range.low + term.low, range.high + term.high};
  }
  return range;
}

bool polynomial_is_exact(const Polynomial *sum) {
  Interval range = range_of(sum);
  return dtype_holds(sum->dtype, range.low, range.high);
}

// A loop that may be skipped is left out, so that what guards its body stays inside it.
static bool has_symbolic_limit(const UOp *atom) {
  if (atom->op != OP_RANGE && atom->op != OP_MOD) return false;
  return atom->src[1]->op != OP_CONST &&
         (atom->op == OP_RANGE ? range_is_entered(atom) : uop_min(atom->src[1]) > 0);
}

// If the sum only rises or only falls with the atom, puts in the atom's worst value.
static bool eliminate(Polynomial *sum, UOp *atom) {
  Polynomial slope, rest, worst;
  polynomial_init(&slope, sum->dtype);
  polynomial_init(&rest, sum->dtype);
  for (int i = 0; i < sum->count; i++) {
    Monomial part;
    bool has_atom = monomial_divide(&sum->terms[i], &(Monomial){1, 1, {atom}}, &part);
    polynomial_add_term(has_atom ? &slope : &rest, has_atom ? &part : &sum->terms[i]);
  }
  Interval steepness = range_of(&slope);
  if (steepness.low < 0 && steepness.high > 0) return false;
  if (steepness.low < 0 && has_symbolic_limit(atom) && polynomial_from(&worst, atom->src[1]) &&
      polynomial_is_exact(&worst)) {
    polynomial_add_constant(&worst, -1);
  } else {
    polynomial_init(&worst, sum->dtype);
    polynomial_add_constant(&worst, steepness.low < 0 ? uop_max(atom) : uop_min(atom));
  }
  rest.is_truncated |= worst.is_truncated;
  for (int i = 0; i < worst.count; i++) polynomial_add(&rest, &slope, &worst.terms[i]);
  *sum = rest;
  return true;
}

static bool eliminate_any(Polynomial *sum, bool only_limited) {
  for (int i = 0; i < sum->count; i++) {
    for (int k = 0; k < sum->terms[i].degree; k++) {
      UOp *atom = sum->terms[i].atoms[k];
      if ((!only_limited || has_symbolic_limit(atom)) && eliminate(sum, atom)) return true;
    }
  }
  return false;
}

// Counters go first, while the sizes that their limits cancel against are still there.
bool polynomial_is_natural(const Polynomial *sum) {
  Polynomial least = *sum;
  for (int steps = 0; steps < MAX_STEPS && !least.is_truncated; steps++) {
    Interval range = range_of(&least);
    if (range.low >= 0 || range.high < 0) return range.low >= 0;
    if (!eliminate_any(&least, true) && !eliminate_any(&least, false)) break;
  }
  return false;
}

bool polynomial_is_below(const Polynomial *a, const Polynomial *b, int gap) {
  Polynomial room = *b;
  polynomial_add(&room, a, &(Monomial){.factor = -1});
  polynomial_add_constant(&room, -gap);
  return polynomial_is_natural(&room);
}

UOp *polynomial_build(const Polynomial *sum) {
  UOp *total = NULL;
  for (int i = 0; i < sum->count; i++) {
    const Monomial *term = &sum->terms[i];
    UOp *product = term->degree ? term->atoms[0] : uop_int(sum->dtype, term->factor);
    for (int k = 1; k < term->degree; k++) product = uop_mul(product, term->atoms[k]);
    if (term->degree && term->factor != 1) product = uop_by(OP_MUL, product, term->factor);
    total = total ? uop_add(total, product) : product;
  }
  return total ? total : uop_int(sum->dtype, 0);
}
