// Integer expressions as sums of constant multiples.
//
// A Linear equals its node modulo 2^bits, which is all that regrouping a sum needs. Reasoning about
// order or division also needs linear_is_exact().
#pragma once

#include "ir/bounds.h"

// Longer sums are left as they are, so that each rule takes constant time.
enum { MAX_TERMS = 64 };

typedef struct {
  UOp *node;
  Wide factor; // never 0
} Term;

typedef struct {
  DType dtype;
  int count;
  bool is_truncated; // it had too many terms, and means nothing
  Wide constant;
  Term terms[MAX_TERMS]; // in canonical order
} Linear;

static inline void linear_init(Linear *sum, DType dtype) {
  sum->dtype = dtype;
  sum->count = 0;
  sum->is_truncated = false;
  sum->constant = 0;
}

// Plain assignment would copy the unused terms too.
static inline void linear_copy(Linear *to, const Linear *from) {
  memcpy(to, from, offsetof(Linear, terms) + from->count * sizeof(Term));
}

typedef enum { KEEP_PRODUCTS, DISTRIBUTE } Distribution;

// Adds `factor` times the node. A constant times a sum is one term unless told to DISTRIBUTE.
void linear_add(Linear *sum, UOp *node, Wide factor, Distribution distribution);
void linear_add_term(Linear *sum, UOp *node, Wide factor);
void linear_add_constant(Linear *sum, Wide value);
// Distributes. Returns false if the node has too many terms.
bool linear_from(Linear *sum, UOp *node);

Wide linear_factor_of(const Linear *sum, const UOp *node);
// The range of the true sum, as if nothing wrapped.
Interval linear_range(const Linear *sum);
// Whether the true sum always fits the dtype, and so is the node's value.
bool linear_is_exact(const Linear *sum);
// `((a*2)+b)+3`: left to right, the constant last.
UOp *linear_build(const Linear *sum);

// A CAST. Sums are widened term by term, so that consecutive elements can still be seen to be that.
UOp *cast_by_terms(UOp *index, DType t);

// Sorts the terms by whether `divisor` divides their factors, dividing those that it does.
// The constant is left out of both.
void linear_split(const Linear *sum, Wide divisor, Linear *quotient, Linear *rest);

// A constant that is known to divide the node.
Wide const_factor(UOp *node);
// The quotient, if `divisor` visibly divides the node; otherwise NULL.
UOp *exact_quotient(UOp *node, Wide divisor);
