// Integer expressions multiplied out, for reasoning about symbolic sizes.
//
// Like a Linear, a Polynomial equals its node modulo 2^bits, and is its value if it is exact.
#pragma once

#include "ir/bounds.h"

enum { MAX_MONOMIALS = 24, MAX_DEGREE = 5 };

typedef struct {
  int64_t factor; // never 0
  int degree;
  UOp *atoms[MAX_DEGREE]; // in canonical order
} Monomial;

typedef struct {
  DType dtype;
  int count;
  bool is_truncated; // it went past a limit, and means nothing
  Monomial terms[MAX_MONOMIALS];
} Polynomial;

// Returns false if the node is too large.
bool polynomial_from(Polynomial *sum, UOp *node);
// Also returns false unless it is exact.
bool polynomial_from_exact(Polynomial *sum, UOp *node);
void polynomial_add_constant(Polynomial *sum, Wide value);
// Adds `more` or the node, times `scale`.
void polynomial_add(Polynomial *sum, const Polynomial *more, const Monomial *scale);
void polynomial_add_node(Polynomial *sum, UOp *node, const Monomial *scale);
static inline Monomial monomial_constant(int64_t value) { return (Monomial){.factor = value}; }

// Whether `divisor` divides the term with nothing left.
bool monomial_divide(const Monomial *term, const Monomial *divisor, Monomial *quotient);
// Long division, after which the dividend is what remains. Returns false if it went past a limit.
bool polynomial_divide(Polynomial *dividend, const Polynomial *divisor, Polynomial *quotient);

// sum = slope*atom + rest, where `rest` lacks the atom.
void polynomial_split(const Polynomial *sum, UOp *atom, Polynomial *slope, Polynomial *rest);

// Whether the atom is a counter or a remainder that stays below an expression, its second source.
bool has_symbolic_limit(const UOp *atom);
// Whether the true sum always fits the dtype.
bool polynomial_is_exact(const Polynomial *sum);
// Whether it is proven never to be negative, given such limits and what quotients come from.
bool polynomial_is_natural(const Polynomial *sum);
// Whether a + gap <= b is proven in the same way.
bool polynomial_is_below(const Polynomial *a, const Polynomial *b, int gap);

UOp *polynomial_build(const Polynomial *sum);
