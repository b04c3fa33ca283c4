#include "rewrite/linear.h"

#include "ir/build.h"
#include "ir/graph.h"

// The least in magnitude of the values that are the same modulo 2^bits.
static Wide centred(const Linear *sum, uint64_t value) {
  int spare = 64 - dtype_bits(sum->dtype);
  return (int64_t)(value << spare) >> spare;
}

void linear_add_constant(Linear *sum, Wide value) {
  sum->constant = centred(sum, (uint64_t)sum->constant + (uint64_t)value);
}

void linear_add_term(Linear *sum, UOp *node, Wide factor) {
  for (int i = 0; i < sum->count; i++) {
    Term *term = &sum->terms[i];
    if (term->node != node) continue;
    term->factor = centred(sum, (uint64_t)term->factor + (uint64_t)factor);
    if (!term->factor) memmove(term, term + 1, (--sum->count - i) * sizeof(Term));
    return;
  }
  factor = centred(sum, (uint64_t)factor);
  if (!factor) return;
  if (sum->count == MAX_TERMS) {
    sum->is_truncated = true;
    return;
  }
  int at = sum->count++;
  for (; at > 0 && uop_compare(node, sum->terms[at - 1].node) < 0; at--)
    sum->terms[at] = sum->terms[at - 1];
  sum->terms[at] = (Term){node, factor};
}

// The budget bounds both the recursion and the time spent in a graph with shared parts.
static void collect(Linear *sum, UOp *node, uint64_t factor, Distribution distribution,
                    int *budget) {
  if (--*budget < 0) sum->is_truncated = true;
  if (sum->is_truncated) return;
  if (node->op == OP_CONST) {
    linear_add_constant(sum, factor * node->low.u);
  } else if (node->op == OP_ADD) {
    collect(sum, node->src[0], factor, distribution, budget);
    collect(sum, node->src[1], factor, distribution, budget);
  } else if (node->op != OP_MUL || node->src[1]->op != OP_CONST) {
    linear_add_term(sum, node, factor);
  } else if (distribution == DISTRIBUTE) {
    collect(sum, node->src[0], factor * node->src[1]->low.u, distribution, budget);
  } else {
    linear_add_term(sum, node->src[0], factor * node->src[1]->low.u);
  }
}

void linear_add(Linear *sum, UOp *node, Wide factor, Distribution distribution) {
  int budget = 6 * MAX_TERMS;
  collect(sum, node, (uint64_t)factor, distribution, &budget);
}

bool linear_from(Linear *sum, UOp *node) {
  linear_init(sum, node->dtype);
  linear_add(sum, node, 1, DISTRIBUTE);
  return !sum->is_truncated;
}

Wide linear_factor_of(const Linear *sum, const UOp *node) {
  for (int i = 0; i < sum->count; i++)
    if (sum->terms[i].node == node) return sum->terms[i].factor;
  return 0;
}

Interval linear_range(const Linear *sum) {
  Interval range = {sum->constant, sum->constant};
  for (int i = 0; i < sum->count; i++) {
    Wide factor = sum->terms[i].factor;
    Interval term = interval_multiply(uop_interval(sum->terms[i].node), (Interval){factor, factor});
    // A saturated term could cancel against another and look small.
    if (wide_abs(term.low) >> 96 || wide_abs(term.high) >> 96)
      return (Interval){-((Wide)1 << 100), (Wide)1 << 100};
    range = (Interval){range.low + term.low, range.high + term.high};
  }
  return range;
}

bool linear_is_exact(const Linear *sum) {
  Interval range = linear_range(sum);
  return !sum->is_truncated && dtype_holds(sum->dtype, range.low, range.high);
}

UOp *linear_build(const Linear *sum) {
  UOp *total = NULL;
  for (int i = 0; i < sum->count; i++) {
    Term term = sum->terms[i];
    UOp *product = term.factor == 1 ? term.node : uop_by(OP_MUL, term.node, term.factor);
    total = total ? uop_add(total, product) : product;
  }
  if (!total) return uop_int(sum->dtype, sum->constant);
  return sum->constant ? uop_by(OP_ADD, total, sum->constant) : total;
}

UOp *cast_by_terms(UOp *index, DType t) {
  Linear sum;
  if (t != DT_INT64 || index->dtype != DT_INT32 || !linear_from(&sum, index) ||
      !linear_is_exact(&sum))
    return uop_cast(index, t);
  UOp *wide = uop_int(t, sum.constant);
  for (int i = 0; i < sum.count; i++) {
    UOp *term = sum.terms[i].node, *source = term->op == OP_CAST ? term->src[0] : term;
    bool is_narrowed =
        source->dtype == t && dtype_holds(DT_INT32, uop_min(source), uop_max(source));
    wide = uop_add(wide,
                   uop_by(OP_MUL, is_narrowed ? source : uop_cast(term, t), sum.terms[i].factor));
  }
  return wide;
}

void linear_split(const Linear *sum, Wide divisor, Linear *quotient, Linear *rest) {
  linear_init(quotient, sum->dtype);
  linear_init(rest, sum->dtype);
  for (int i = 0; i < sum->count; i++) {
    Term term = sum->terms[i];
    if (trunc_mod(term.factor, divisor))
      rest->terms[rest->count++] = term;
    else
      quotient->terms[quotient->count++] = (Term){term.node, trunc_div(term.factor, divisor)};
  }
}

static bool ends_sum(const UOp *node) { return node->op != OP_ADD; }

static Wide own_factor(const UOp *node) {
  if (node->op == OP_CONST) return uop_min(node);
  Wide factor = node->op != OP_VCONST;
  for (int lane = 0; node->op == OP_VCONST && lane < dtype_lanes(node->dtype); lane++)
    factor = gcd(factor, scalar_exact(node->dtype, uop_const_lane(node, lane)));
  for (uint32_t i = 0; node->op == OP_MUL && i < 2; i++)
    if (node->src[i]->op == OP_CONST) return uop_min(node->src[i]);
  return factor;
}

Wide const_factor(UOp *node) {
  if (!dtype_is_int(node->dtype)) return 1;
  if (ends_sum(node)) return own_factor(node);
  Order order = {0};
  order_extend(&order, node, ends_sum);
  Wide factor = 0;
  for (size_t i = 0; i < order.count; i++)
    if (ends_sum(order.items[i])) factor = gcd(factor, own_factor(order.items[i]));
  return factor;
}

static bool ends_polynomial(const UOp *node) { return node->op != OP_ADD && node->op != OP_MUL; }

static UOp *const_quotient(UOp *node, Wide divisor) {
  return trunc_mod(own_factor(node), divisor) || !dtype_holds(node->dtype, divisor, divisor)
             ? NULL
             : uop_fold(uop_by(OP_IDIV, node, divisor));
}

UOp *exact_quotient(UOp *node, Wide divisor) {
  if (divisor == 1) return node;
  if (!divisor || !dtype_is_int(node->dtype)) return NULL;
  Order order = {0};
  Map quotients = {0};
  order_extend(&order, node, ends_polynomial);
  for (size_t i = 0; i < order.count; i++) {
    UOp *part = order.items[i],
        *quotient = uop_is_const(part) ? const_quotient(part, divisor) : NULL;
    if (!ends_polynomial(part)) {
      UOp *left = map_get(&quotients, part->src[0]), *right = map_get(&quotients, part->src[1]);
      if (part->op == OP_ADD)
        quotient = left && right ? uop_add(left, right) : NULL;
      else if (left || right)
        quotient = left ? uop_mul(left, part->src[1]) : uop_mul(part->src[0], right);
    }
    if (quotient) map_set(&quotients, part, quotient);
  }
  return map_get(&quotients, node);
}
