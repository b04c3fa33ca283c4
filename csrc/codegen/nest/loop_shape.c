// A tensor's axes are not always its best loops. Cutting removes the divisions that a reshape
// leaves, and joining makes short inner axes long enough to vectorise.
#include "codegen/nest/loopify.h"
#include "ir/build.h"
#include "ir/graph.h"
#include "rewrite/linear.h"
#include "rewrite/polynomial.h"
#include "rewrite/simplify.h"
#include "tensor/shape/size.h"

enum { MAX_CUTS = 16 };
// These are for the widest vectors of float32, on any target.
enum { WHOLE_VECTORS = 16, LONG_ROW = 8 * WHOLE_VECTORS };

static int64_t length_of(const UOp *range) {
  return range->op == OP_RANGE && range->src[1]->op == OP_CONST ? (int64_t)uop_min(range->src[1])
                                                                : 0;
}

// A range's replacement as a value, and the loops that take its place in its closer.
typedef struct {
  UOp *value, *loops[2];
} Change;

static UOp *apply_change(UOp *original, UOp *copy, void *changes) {
  const Change *change = map_get(changes, original);
  if (change) return change->value;
  if (!is_closer(original)) return copy;
  UOpList sources = {0};
  LIST_PUSH(sources, copy->src[0]);
  for (uint32_t i = 1; i < original->source_count; i++) {
    change = map_get(changes, original->src[i]);
    if (!change) LIST_PUSH(sources, copy->src[i]);
    for (int k = 0; change && k < 2; k++)
      if (change->loops[k]) LIST_PUSH(sources, change->loops[k]);
  }
  return uop_new(original->op, original->dtype, sources.items, sources.count, original->arg);
}

void change_loop(Map *changes, UOp *range, UOp *value, UOp *outer, UOp *inner) {
  Change change = {value, {outer, inner}};
  map_set(changes, range, memcpy(scratch(sizeof change), &change, sizeof change));
}

UOp *with_changed_loops(UOp *nest, Map *changes) { return graph_map(nest, apply_change, changes); }

// The nodes that are made of variables and constants alone. Empty if there is no variable.
static Map sizes_in(const Order *order) {
  Map sizes = {0};
  for (size_t at = 0; at < order->count; at++) {
    UOp *node = order->items[at];
    bool is_size = op_is_alu(node->op) || node->op == OP_CAST, varies = false;
    for (uint32_t i = 0; sizes.count && is_size && i < node->source_count; i++) {
      varies |= node->src[i]->op != OP_CONST;
      is_size = node->src[i]->op == OP_CONST || map_get(&sizes, node->src[i]);
    }
    if (node->op == OP_DEFINE_VAR || (is_size && varies)) map_set(&sizes, node, node);
  }
  return sizes;
}

static bool is_size(const Map *sizes, const UOp *node) {
  return node->op == OP_CONST || map_get(sizes, node);
}

// Whether it is a loop that always runs, and for the same length.
static bool is_plain_loop(const Map *sizes, const UOp *node) {
  return node->op == OP_RANGE && is_size(sizes, node->src[1]) && uop_min(node->src[1]) > 0;
}

static UOp *loop_of_size(UOp *range, Size length, int64_t number) {
  return uop_range(range->src[0], size_to_uop(length, range->dtype), number);
}

// Cuts the loop where its steps add up to the divisor.
static bool cut_at(Map *changes, UOp *range, Size step, Size divisor, int64_t number) {
  Size inner, outer;
  if (!size_divides(step, divisor, &inner) || size_is(inner, 1) || size_min(inner) < 1 ||
      !size_divides(inner, node_as_size(range->src[1]), &outer) || size_is(outer, 1))
    return false;
  UOp *high = loop_of_size(range, outer, range->arg.integer),
      *low = loop_of_size(range, inner, number);
  change_loop(changes, range, uop_add(uop_mul(high, low->src[1]), low), high, low);
  return true;
}

// The same for a term that is a counter times sizes.
static bool cut_product(const Map *sizes, Map *changes, Term term, Size divisor, int64_t number) {
  Polynomial sum, step, rest;
  if (!sizes->count || term.node->op != OP_MUL || !polynomial_from_exact(&sum, term.node))
    return false;
  for (int i = 0; sum.count && i < sum.terms->degree; i++) {
    UOp *range = sum.terms->atoms[i];
    if (!is_plain_loop(sizes, range)) continue;
    polynomial_split(&sum, range, &step, &rest);
    Size size = size_from_uop(uop_by(OP_MUL, polynomial_build(&step), wide_abs(term.factor)));
    if (size_min(size) > 0 && cut_at(changes, range, size, divisor, number)) return true;
  }
  return false;
}

static bool plan_cut(const Order *order, const Map *sizes, Map *changes, int64_t number) {
  for (size_t at = 0; at < order->count; at++) {
    UOp *node = order->items[at];
    Linear sum;
    if ((node->op != OP_IDIV && node->op != OP_MOD) || !dtype_is_int(node->dtype) ||
        !is_size(sizes, node->src[1]) || uop_min(node->src[1]) < 1 ||
        uop_max(node->src[1]) > INT64_MAX || !linear_from(&sum, node->src[0]))
      continue;
    Size divisor = node_as_size(node->src[1]);
    for (const Term *term = sum.terms; term < sum.terms + sum.count; term++) {
      if (wide_abs(term->factor) > INT64_MAX) continue;
      if (is_plain_loop(sizes, term->node)
              ? cut_at(changes, term->node, arg_int((int64_t)wide_abs(term->factor)), divisor,
                       number)
              : cut_product(sizes, changes, *term, divisor, number))
        return true;
    }
  }
  return false;
}

static bool is_linear_op(const Map *sizes, const UOp *node) {
  if (!dtype_is_int(node->dtype) || node->op != OP_MUL)
    return dtype_is_int(node->dtype) && node->op == OP_ADD;
  return node->src[1]->op == OP_CONST || map_get(sizes, node->src[0]) ||
         map_get(sizes, node->src[1]);
}

static bool strides_match(const Polynomial *sum, UOp *outer, UOp *inner) {
  Polynomial gap, step, rest;
  polynomial_split(sum, outer, &gap, &rest);
  polynomial_split(sum, inner, &step, &rest);
  for (Monomial *term = step.terms; term < step.terms + step.count; term++) {
    term->factor = -term->factor;
    polynomial_add_node(&gap, inner->src[1], term);
  }
  return !sum->is_truncated && !gap.is_truncated && !gap.count;
}

// Two loops are one if every whole sum steps over the outer as it would over all of the inner.
static void rule_out_joins(const Map *sizes, UOp *node, const UOpList *closers, Map *kept_apart) {
  Linear sum;
  Polynomial products;
  if (sizes->count)
    polynomial_from(&products, node);
  else
    linear_from(&sum, node);
  for (size_t c = 0; c < closers->count; c++) {
    const UOp *closer = closers->items[c];
    for (uint32_t i = 2; i < closer->source_count; i++) {
      UOp *outer = closer->src[i - 1], *inner = closer->src[i];
      bool is_one = sizes->count
                        ? inner->op == OP_RANGE && strides_match(&products, outer, inner)
                        : !sum.is_truncated && linear_factor_of(&sum, outer) ==
                                                   linear_factor_of(&sum, inner) * length_of(inner);
      if (!is_one) map_set(kept_apart, outer, outer);
    }
  }
}

// The sums that are read whole are the sources of nodes that are not themselves part of a sum.
static bool is_whole_sum(const Map *sizes, const UOp *node, uint32_t i) {
  return !is_linear_op(sizes, node) && (!i || !is_closer(node)) &&
         (is_linear_op(sizes, node->src[i]) || node->src[i]->op == OP_RANGE);
}

// The side of a comparison of a loop's counter with a size that has the counter, or -1.
static int counter_side(const Map *sizes, const UOp *node) {
  for (int i = 0; node->op == OP_CMPLT && i < 2; i++)
    if (is_plain_loop(sizes, node->src[i]) && is_size(sizes, node->src[!i])) return i;
  return -1;
}

// A gate on whole rows is also one on their elements. If the rows are short, it is worth asking so.
static bool can_gate_elements(const Map *sizes, const UOp *node, const UOp *nest) {
  int side = counter_side(sizes, node);
  uint32_t at = nest->op == OP_END ? nest->source_count : 0;
  Wide row = 1;
  for (; side >= 0 && at > 1 && nest->src[at - 1] != node->src[side]; at--)
    row = MIN(row * (uop_max(nest->src[at - 1]) + 1), LONG_ROW);
  return side >= 0 && at > 1 && row < LONG_ROW / 2 && row % WHOLE_VECTORS &&
         uop_min(node->src[!side]) >= -1 && uop_max(node->src[!side]) < INT32_MAX / LONG_ROW;
}

static void keep_outermost(const UOp *closer, const UOp *range, Map *kept_apart) {
  for (uint32_t i = 2; i < closer->source_count; i++)
    if (closer->src[i] == range) map_set(kept_apart, closer->src[i - 1], closer->src[i - 1]);
}

static void gate_elements(Map *changes, UOpList gates, const UOp *rows, UOp *row, UOp *joined) {
  for (UOp **gate = gates.items; gate < gates.items + gates.count; gate++) {
    UOp *const *sides = (*gate)->src;
    if (sides[0] == rows)
      change_loop(changes, *gate, uop_less(joined, uop_mul(sides[1], row)), NULL, NULL);
    if (sides[1] == rows)
      change_loop(changes, *gate, uop_at_most(uop_mul(uop_by(OP_ADD, sides[0], 1), row), joined),
                  NULL, NULL);
  }
}

static void plan_joins(const Order *order, const Map *sizes, Map *changes) {
  UOpList closers = {0}, gates = {0};
  bool reduces = false;
  for (size_t at = 0; at < order->count; at++) {
    reduces |= order->items[at]->op == OP_REDUCE;
    if (is_closer(order->items[at]) && order->items[at]->source_count > 2)
      LIST_PUSH(closers, order->items[at]);
  }
  Map kept_apart = {0};
  for (size_t at = 0; closers.count && at < order->count; at++) {
    UOp *node = order->items[at];
    if (!reduces && can_gate_elements(sizes, node, LIST_LAST(*order))) {
      LIST_PUSH(gates, node);
      keep_outermost(LIST_LAST(*order), node->src[counter_side(sizes, node)], &kept_apart);
      continue;
    }
    for (uint32_t i = 0; i < node->source_count; i++)
      if (is_whole_sum(sizes, node, i)) rule_out_joins(sizes, node->src[i], &closers, &kept_apart);
  }
  for (size_t c = 0; c < closers.count; c++) {
    UOp *const *loops = closers.items[c]->src;
    for (uint32_t inner = closers.items[c]->source_count - 1, outer; inner > 0; inner = outer) {
      UOp *length = is_plain_loop(sizes, loops[inner]) ? loops[inner]->src[1] : NULL, *row = NULL;
      for (outer = inner - 1; outer > 0 && length && is_plain_loop(sizes, loops[outer]) &&
                              !map_get(&kept_apart, loops[outer]);
           outer--) {
        row = length;
        length = uop_mul(length, loops[outer]->src[1]);
        change_loop(changes, loops[outer], int_like(loops[outer], 0), NULL, NULL);
      }
      if (outer == inner - 1) continue;
      UOp *joined = loop_of_size(loops[inner], size_from_uop(length), loops[inner]->arg.integer);
      change_loop(changes, loops[inner], joined, joined, NULL);
      gate_elements(changes, gates, loops[outer + 1], row, joined);
    }
  }
}

typedef struct {
  const Map *sizes;
  UOp *outer, *inner, *joined;
} Pair;

static bool steps_as_one(const Pair *pair, UOp *node) {
  Polynomial sum;
  return polynomial_from(&sum, node) && strides_match(&sum, pair->outer, pair->inner);
}

static bool only_comparisons_differ(const Order *order, const Pair *pair) {
  for (size_t at = 0; at < order->count; at++) {
    const UOp *node = order->items[at];
    for (uint32_t i = 0; i < node->source_count; i++) {
      Polynomial sum;
      if (is_whole_sum(pair->sizes, node, i) && !steps_as_one(pair, node->src[i]) &&
          (node->op != OP_CMPLT || !polynomial_from(&sum, node->src[i])))
        return false;
    }
  }
  return true;
}

static UOp *joined_sum(const Pair *pair, UOp *node) {
  Polynomial sum, outer, inner, others, rest;
  polynomial_from(&sum, node);
  polynomial_split(&sum, pair->outer, &outer, &others);
  polynomial_split(&others, pair->inner, &inner, &rest);
  if (!outer.count && !inner.count) return node;
  UOp *start = polynomial_build(&rest), *step = polynomial_build(&inner),
      *length = pair->inner->src[1];
  if (strides_match(&sum, pair->outer, pair->inner))
    return uop_add(start, uop_mul(pair->joined, step));
  return uop_add(
      uop_add(start, uop_mul(uop_binary(OP_IDIV, pair->joined, length), polynomial_build(&outer))),
      uop_mul(uop_binary(OP_MOD, pair->joined, length), step));
}

static UOp *join_pair(UOp *original, UOp *copy, void *context) {
  const Pair *pair = context;
  UOpList sources = {0};
  for (uint32_t i = 0; i < copy->source_count; i++) {
    UOp *source = copy->src[i];
    if (is_whole_sum(pair->sizes, original, i)) source = joined_sum(pair, source);
    if (!is_closer(original) || source != pair->outer)
      LIST_PUSH(sources, is_closer(original) && source == pair->inner ? pair->joined : source);
  }
  return sources.count ? uop_new(copy->op, copy->dtype, sources.items, sources.count, copy->arg)
                       : copy;
}

bool repeats_gated_reads(const Order *order, const UOp *closer) {
  for (size_t at = 0; at < order->count; at++) {
    if (order->items[at]->op != OP_INDEX || !index_gate(order->items[at])) continue;
    Order own = toposort(order->items[at]);
    for (uint32_t i = 1; i < closer->source_count; i++)
      if (!map_get(&own.positions, closer->src[i])) return true;
  }
  return false;
}

// The rows of a padded image follow one another in memory, and only the gates tell them apart. As
// one loop they fill every vector, for a division that a reduction repays. But then every gate
// varies, which without masks is repaid only if what it loads is used again.
static UOp *join_short_rows(UOp *nest, const Target *target) {
  Order order = toposort(nest);
  Map sizes = sizes_in(&order);
  bool reduces = false;
  for (size_t at = 0; at < order.count; at++) {
    const UOp *closer = order.items[at];
    reduces |= closer->op == OP_REDUCE;
    if (!reduces || !is_closer(closer) || closer->source_count < 3) continue;
    Pair pair = {&sizes, closer->src[closer->source_count - 2],
                 closer->src[closer->source_count - 1], NULL};
    if (!is_plain_loop(&sizes, pair.outer) || !is_plain_loop(&sizes, pair.inner)) continue;
    UOp *row = pair.inner->src[1];
    if (uop_max(row) > LONG_ROW || size_divides(arg_int(WHOLE_VECTORS), node_as_size(row), NULL) ||
        !only_comparisons_differ(&order, &pair) ||
        (branches_on_gates(target) && closer->op == OP_END && !repeats_gated_reads(&order, closer)))
      continue;
    pair.joined = loop_of_size(pair.inner, size_from_uop(uop_mul(row, pair.outer->src[1])),
                               pair.inner->arg.integer);
    return tidy(graph_map(nest, join_pair, &pair));
  }
  return nest;
}

UOp *reshape_loops(UOp *nest, int64_t *next_number, const Target *target) {
  for (int cuts = 0;; cuts++) {
    Order order = toposort(nest);
    Map changes = {0}, sizes = sizes_in(&order);
    bool is_cut = cuts < MAX_CUTS && plan_cut(&order, &sizes, &changes, (*next_number)++);
    if (!is_cut) plan_joins(&order, &sizes, &changes);
    if (changes.count) nest = tidy(with_changed_loops(nest, &changes));
    if (!is_cut) return join_short_rows(nest, target);
  }
}
