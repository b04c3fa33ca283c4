// The helpers behind the simplifier's rules. Each returns an equal node, or NULL to decline.
#pragma once

#include "rewrite/linear.h"

// sums.c: canonical order and like terms.
UOp *canonical_sum(UOp *sum);
UOp *canonical_operands(UOp *node);
UOp *distribute(UOp *product);

// divmod.c: IDIV or MOD of `dividend` by a positive constant.
UOp *fold_division(Op op, UOp *dividend, Wide divisor);
// Joins quotients and remainders in a sum back into what they were cut from.
bool recombine_digits(Linear *sum);

// compare.c: CMPLT of integers.
UOp *fold_comparison(UOp *comparison);
// An AND without a clause that another implies, or false if two exclude each other.
UOp *merge_clauses(UOp *gate);

// symbolic_sizes.c: IDIV, MOD and CMPLT where sizes are expressions.
UOp *fold_symbolic_division(Op op, UOp *dividend, UOp *divisor);
UOp *fold_division_of_remainder(Op op, UOp *remainder, UOp *divisor);
UOp *decide_comparison(UOp *comparison);
// Multiplies a sum out, given its terms, if something then merges.
UOp *merge_products(UOp *sum, const Linear *terms);
bool product_hides_terms(const UOp *product);
// Whether these may prove something about the sum that its terms' bounds do not.
bool has_symbolic_sizes(const Linear *sum);

// assume.c: a simplified node that is equal wherever `gate` is true. Never NULL.
UOp *simplify_assuming(UOp *node, UOp *gate);
// The clauses that a gate is the AND of.
UOpList gate_clauses(UOp *gate);
// Reads a clause as "`subject` lies within `range`".
bool clause_bounds(UOp *clause, UOp **subject, Interval *range);
