// Arithmetic on sizes, which may be symbolic. Results are simplified, and overflow is an error.
#pragma once

#include "base/map.h"
#include "ir/uop.h"
#include "ir/view_layout.h"

static inline bool size_is_known(Size a) { return a.kind == ARG_INT; }
static inline bool size_is(Size a, int64_t value) { return size_is_known(a) && a.integer == value; }
static inline Wide size_min(Size a) { return size_is_known(a) ? a.integer : uop_min(a.uop); }
static inline Wide size_max(Size a) { return size_is_known(a) ? a.integer : uop_max(a.uop); }
// What a cost model may expect of a size that is not negative.
static inline Wide size_usual(Size a) { return (MAX(size_min(a), 0) + size_max(a)) / 2; }

// Of an integer node that is simplified already.
static inline Size node_as_size(UOp *node) {
  return node->op == OP_CONST ? arg_int((int64_t)uop_min(node)) : arg_uop(node);
}

// Checks that an argument is an integer or an integer expression.
Size size_from_arg(Arg value);
Size size_from_uop(UOp *node);
// A size's arithmetic never wraps. So that equal sizes look alike, it is done in int32 if the
// variables' bounds allow, and otherwise all in int64.
Size size_normalised(UOp *node);
UOp *size_to_uop(Size a, DType t);

// Makes no nodes. Returns false unless the expression is small, and `values` has a CONST for each
// of its variables. If that is NULL, they must be bound.
bool uop_evaluate(const UOp *node, const Map *values, Scalar *value);
// With each bound variable replaced by its value.
UOp *uop_as_bound(UOp *node);
Size size_as_bound(Size a);

// ADD, MUL, MAX, IDIV or MOD.
Size size_apply(Op op, Size a, Size b);
static inline Size size_add(Size a, Size b) {
  int64_t sum;
  return size_is_known(a) && size_is_known(b) && !__builtin_add_overflow(a.integer, b.integer, &sum)
             ? arg_int(sum)
             : size_apply(OP_ADD, a, b);
}
static inline Size size_mul(Size a, Size b) {
  int64_t product;
  return size_is_known(a) && size_is_known(b) &&
                 !__builtin_mul_overflow(a.integer, b.integer, &product)
             ? arg_int(product)
             : size_apply(OP_MUL, a, b);
}
static inline Size size_sub(Size a, Size b) { return size_add(a, size_mul(b, arg_int(-1))); }
Size size_smaller(Size a, Size b);
// Of a size that is not negative, by a positive number.
Size size_ceil_div(Size a, int64_t divisor);
Size size_product(const Size *sizes, int count);
// Whether b divides a whatever the variables are. `quotient` may be NULL. Neither size is 0.
bool size_divides(Size b, Size a, Size *quotient);
// Equal as polynomials, however they are written. Neither is 0.
bool size_equals(Size a, Size b);
// A size that divides both, and for numbers the greatest. Only a can be 0.
Size size_gcd(Size a, Size b);
// Whether a variable is part of it, and not only the counters of loops.
bool size_has_variable(Size a);

// Whether a < b, or `otherwise` if that depends on a variable.
bool size_less(Size a, Size b, bool otherwise);

static inline bool sizes_same(const Size *a, const Size *b, int count) {
  for (int i = 0; i < count; i++)
    if (!arg_same(a[i], b[i])) return false;
  return true;
}

static inline bool sizes_known(const Size *sizes, int count) {
  for (int i = 0; i < count; i++)
    if (!size_is_known(sizes[i])) return false;
  return true;
}
