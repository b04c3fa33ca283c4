// Simplifying under a gate. What a clause bounds is replaced by a variable with those bounds; the
// result is simplified, and the variable is replaced back.
#include "ir/build.h"
#include "ir/graph.h"
#include "rewrite/algebra.h"
#include "rewrite/polynomial.h"
#include "rewrite/simplify.h"

enum { MAX_CLAUSES = 32, MAX_SEARCHED = 512 };

static bool ends_conjunction(const UOp *node) { return node->op != OP_AND; }

UOpList gate_clauses(UOp *gate) {
  Order order = {0};
  order_extend(&order, gate, ends_conjunction);
  UOpList clauses = {0};
  for (size_t i = 0; i < order.count; i++)
    if (ends_conjunction(order.items[i])) LIST_PUSH(clauses, order.items[i]);
  return clauses;
}

// The comparison of integers that a clause is or negates, or NULL.
static UOp *comparison_in(UOp *clause) {
  if (clause->op == OP_CMPNE && dtype_is_bool(clause->src[0]->dtype) &&
      uop_equals(clause->src[1], true))
    clause = clause->src[0];
  return clause->op == OP_CMPLT && dtype_is_int(clause->src[0]->dtype) ? clause : NULL;
}

bool clause_bounds(UOp *clause, UOp **subject, Interval *range) {
  bool is_negated = clause->op == OP_CMPNE;
  if (!(clause = comparison_in(clause))) return false;
  bool is_limit_first = clause->src[0]->op == OP_CONST;
  if (clause->src[!is_limit_first]->op != OP_CONST) return false;
  *subject = clause->src[is_limit_first];
  *range = uop_interval(*subject);
  Wide threshold = uop_min(clause->src[!is_limit_first]) + is_limit_first;
  if (is_negated != is_limit_first)
    range->low = MAX(range->low, threshold);
  else
    range->high = MIN(range->high, threshold - 1);
  return true;
}

static bool is_opaque(const UOp *node) { return !op_is_elementwise(node->op); }

// The arithmetic at the top of a graph. What lies under a load or a loop is not the gate's concern.
static Order arithmetic_of(UOp *node) {
  Order order = {0};
  order_extend(&order, node, is_opaque);
  return order;
}

static size_t costly_ops(const Order *order) {
  size_t count = 0;
  for (size_t i = 0; i < order->count; i++) {
    Op op = order->items[i]->op;
    count += op == OP_IDIV || op == OP_MOD || op == OP_MAX || op == OP_WHERE;
  }
  return count;
}

static UOp *replaced(UOp *root, UOp *old, UOp *new) {
  Order order = arithmetic_of(root);
  Map replacements = {0};
  for (size_t i = 0; i < order.count; i++) {
    UOp *node = order.items[i];
    map_set(&replacements, node,
            node == old       ? new
            : is_opaque(node) ? node
                              : uop_remap(node, &replacements));
  }
  return simplify(map_get(&replacements, root));
}

// Of an unknown that stands in for part of the node, which therefore cannot contain it.
static Arg name_outside(const UOp *node) {
  return arg_string(format_string("assumed %llx", (unsigned long long)node->object.hash));
}

static UOp *assuming_equal(UOp *node, UOp *subject, UOp *bounded) {
  UOp *old = subject, *new = bounded;
  Linear sum;
  // A sum is usually scattered over a larger one, so solve it for one of its terms.
  for (int i = linear_from(&sum, subject) ? sum.count : 0; old == subject && i-- > 0;) {
    Term term = sum.terms[i];
    if (wide_abs(term.factor) != 1 || term.node == subject) continue;
    Linear solved;
    linear_init(&solved, sum.dtype);
    linear_add(&solved, subject, -term.factor, DISTRIBUTE);
    linear_add_term(&solved, term.node, 1);
    linear_add_term(&solved, bounded, term.factor);
    if (solved.is_truncated) break;
    old = term.node;
    new = linear_build(&solved);
  }
  return replaced(replaced(node, old, new), bounded, subject);
}

// With the constant bounds that clause `first` and those after it give to its subject.
static UOp *assuming_range(UOp *node, UOpList clauses, size_t first) {
  UOp *subject, *other;
  Interval range, more;
  if (!clause_bounds(clauses.items[first], &subject, &range)) return NULL;
  for (size_t k = first + 1; k < clauses.count; k++)
    if (clause_bounds(clauses.items[k], &other, &more) && other == subject)
      range = (Interval){MAX(range.low, more.low), MIN(range.high, more.high)};
  if (range.low > range.high) return NULL;
  return assuming_equal(
      node, subject,
      uop_variable(subject->dtype, name_outside(node), arg_wide(range.low), arg_wide(range.high)));
}

// The same where a limit is an expression: the subject less its start becomes a counter.
static UOp *assuming_span(UOp *node, UOpList clauses, size_t first) {
  UOp *comparison = comparison_in(clauses.items[first]);
  if (!comparison) return NULL;
  UOp *subject = comparison->src[0], *start = int_like(subject, uop_min(subject));
  UOp *end = has_symbolic_limit(subject) ? subject->src[1] : NULL;
  for (size_t k = first; k < clauses.count; k++) {
    comparison = comparison_in(clauses.items[k]);
    if (comparison && comparison->src[0] == subject)
      *(comparison == clauses.items[k] ? &end : &start) = comparison->src[1];
  }
  if (!end || (start->op == OP_CONST && end->op == OP_CONST)) return NULL;
  UOp *length = uop_binary(OP_SUB, end, start);
  if (!bounds_prove_no_wrap(length) || uop_min(length = simplify(length)) <= 0) return NULL;
  UOp *counter =
      uop_new(OP_RANGE, subject->dtype, SOURCES(int_like(subject, 0), length), name_outside(node));
  return assuming_equal(node, simplify(uop_subtract(subject, start)), counter);
}

UOp *simplify_assuming(UOp *node, UOp *gate) {
  node = simplify(node);
  Order order = arithmetic_of(node);
  size_t cost =
      order.count <= MAX_SEARCHED && dtype_lanes(node->dtype) == 1 && gate->dtype == DT_BOOL
          ? costly_ops(&order)
          : 0;
  if (!cost) return node;
  UOpList clauses = gate_clauses(gate);
  clauses.count = MIN(clauses.count, MAX_CLAUSES);
  for (size_t i = 0; i < 2 * clauses.count && cost; i++) {
    UOp *candidate = (i % 2 ? assuming_range : assuming_span)(node, clauses, i / 2);
    if (!candidate) continue;
    order = arithmetic_of(candidate);
    if (costly_ops(&order) >= cost) continue;
    cost = costly_ops(&order);
    node = candidate;
  }
  return node;
}
