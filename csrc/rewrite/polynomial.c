#include "rewrite/polynomial.h"

#include "ir/build.h"
#include "ir/graph.h"

enum { MAX_EXPANDED_NODES = 96, MAX_STEPS = 32 };

static void polynomial_init(Polynomial *sum, DType dtype) {
  sum->dtype = dtype;
  sum->count = 0;
  sum->is_truncated = false;
}

static bool fits_factor(Wide value) { return wide_abs(value) <= INT64_MAX; }

static void polynomial_add_term(Polynomial *sum, const Monomial *term) {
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

// A cast can move onto the operands of a constant, sum or product that does not wrap.
static UOp *opened_cast(UOp *node) {
  if (node->op != OP_CAST || !dtype_is_int(node->src[0]->dtype)) return node;
  UOp *inner = node->src[0];
  if (inner->op == OP_CONST) return uop_fold(node);
  if ((inner->op != OP_ADD && inner->op != OP_MUL) || !bounds_prove_no_wrap(inner)) return node;
  return uop_binary(inner->op, uop_cast(inner->src[0], node->dtype),
                    uop_cast(inner->src[1], node->dtype));
}

// The budget bounds both the recursion and the time spent in a graph with shared parts.
static void expand(Polynomial *sum, UOp *node, const Monomial *scale, int *budget) {
  if (--*budget < 0) sum->is_truncated = true;
  if (sum->is_truncated) return;
  node = opened_cast(node);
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

bool polynomial_from_exact(Polynomial *sum, UOp *node) {
  return polynomial_from(sum, node) && polynomial_is_exact(sum);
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
bool has_symbolic_limit(const UOp *atom) {
  if (atom->op != OP_RANGE && atom->op != OP_MOD) return false;
  return atom->src[1]->op != OP_CONST &&
         (atom->op == OP_RANGE ? range_is_entered(atom) : uop_min(atom->src[1]) > 0);
}

void polynomial_split(const Polynomial *sum, UOp *atom, Polynomial *slope, Polynomial *rest) {
  polynomial_init(slope, sum->dtype);
  polynomial_init(rest, sum->dtype);
  for (int i = 0; i < sum->count; i++) {
    Monomial part;
    bool has_atom = monomial_divide(&sum->terms[i], &(Monomial){1, 1, {atom}}, &part);
    polynomial_add_term(has_atom ? slope : rest, has_atom ? &part : &sum->terms[i]);
  }
}

static void add_times(Polynomial *sum, const Polynomial *a, const Polynomial *b) {
  sum->is_truncated |= b->is_truncated;
  for (int i = 0; i < b->count; i++) polynomial_add(sum, a, &b->terms[i]);
}

// Of a sum that falls with x//y. It is natural if y*sum + (y-1) is, and (x//y)*y is at most x.
static bool relax_quotient(Polynomial *sum, UOp *atom, const Polynomial *slope,
                           const Polynomial *rest) {
  Polynomial worst, divisor, slack;
  if (uop_min(atom->src[0]) < 0 || uop_min(atom->src[1]) <= 0 ||
      !polynomial_from_exact(&worst, atom->src[0]) ||
      !polynomial_from_exact(&divisor, atom->src[1]))
    return false;
  slack = divisor;
  polynomial_add_constant(&slack, -1);
  add_times(&slack, slope, &worst);
  add_times(&slack, rest, &divisor);
  if (!slack.is_truncated) *sum = slack;
  return !slack.is_truncated;
}

// Counters go first, while the sizes that their limits cancel against are still there.
typedef enum { COUNTERS, QUOTIENTS, ALL_ATOMS } Stage;

// If the sum only rises or only falls with the atom, puts in the atom's worst value.
static bool eliminate(Polynomial *sum, UOp *atom, Stage stage) {
  if (stage == COUNTERS ? !has_symbolic_limit(atom) : stage == QUOTIENTS && atom->op != OP_IDIV)
    return false;
  Polynomial slope, rest, worst;
  polynomial_split(sum, atom, &slope, &rest);
  Interval steepness = range_of(&slope);
  bool is_falling = steepness.low < 0;
  if (!rest.count && uop_min(atom) >= 0) { // a factor of the whole sum
    *sum = slope;
    return true;
  }
  if (is_falling && steepness.high > 0) return false;
  if (stage == QUOTIENTS) return is_falling && relax_quotient(sum, atom, &slope, &rest);
  if (is_falling && has_symbolic_limit(atom) && polynomial_from_exact(&worst, atom->src[1])) {
    polynomial_add_constant(&worst, -1);
  } else {
    polynomial_init(&worst, sum->dtype);
    polynomial_add_constant(&worst, is_falling ? uop_max(atom) : uop_min(atom));
  }
  add_times(&rest, &slope, &worst);
  *sum = rest;
  return true;
}

static bool eliminate_any(Polynomial *sum) {
  for (Stage stage = COUNTERS; stage <= ALL_ATOMS; stage++)
    for (int i = 0; i < sum->count; i++)
      for (int k = 0; k < sum->terms[i].degree; k++)
        if (eliminate(sum, sum->terms[i].atoms[k], stage)) return true;
  return false;
}

bool polynomial_is_natural(const Polynomial *sum) {
  Polynomial least = *sum;
  for (int steps = 0; steps < MAX_STEPS && !least.is_truncated; steps++) {
    Interval range = range_of(&least);
    if (range.low >= 0 || range.high < 0) return range.low >= 0;
    if (!eliminate_any(&least)) break;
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
