// Simplifying under a gate. What a clause bounds is replaced by a variable with those bounds; the
// result is simplified, and the variable is replaced back.
#include "ir/build.h"
#include "ir/graph.h"
#include "rewrite/algebra.h"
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

bool clause_bounds(UOp *clause, UOp **subject, Interval *range) {
  bool is_negated = clause->op == OP_CMPNE && dtype_is_bool(clause->src[0]->dtype) &&
                    uop_equals(clause->src[1], true);
  if (is_negated) clause = clause->src[0];
  if (clause->op != OP_CMPLT || !dtype_is_int(clause->src[0]->dtype)) return false;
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

static UOp *assuming_range(UOp *node, UOp *subject, Interval range) {
  // Named by the node, which therefore cannot contain it.
  UOp *bounded =
      uop_variable(subject->dtype,
                   arg_string(format_string("assumed %llx", (unsigned long long)node->object.hash)),
                   arg_wide(range.low), arg_wide(range.high));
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

UOp *simplify_assuming(UOp *node, UOp *gate) {
  node = simplify(node);
  Order order = arithmetic_of(node);
  size_t cost =
      order.count <= MAX_SEARCHED && dtype_lanes(node->dtype) == 1 && gate->dtype == DT_BOOL
          ? costly_ops(&order)
          : 0;
  if (!cost) return node;
  UOpList clauses = gate_clauses(gate);
  for (size_t i = 0; i < MIN(clauses.count, MAX_CLAUSES) && cost; i++) {
    UOp *subject, *other;
    Interval range, more;
    if (!clause_bounds(clauses.items[i], &subject, &range)) continue;
    for (size_t k = i + 1; k < clauses.count; k++)
      if (clause_bounds(clauses.items[k], &other, &more) && other == subject)
        range = (Interval){MAX(range.low, more.low), MIN(range.high, more.high)};
    if (range.low > range.high) continue;
    UOp *candidate = assuming_range(node, subject, range);
    order = arithmetic_of(candidate);
    if (costly_ops(&order) >= cost) continue;
    cost = costly_ops(&order);
    node = candidate;
  }
  return node;
}
