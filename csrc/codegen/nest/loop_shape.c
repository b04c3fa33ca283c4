// A tensor's axes are not always its best loops. Cutting removes the divisions that a reshape
// leaves, and joining makes short inner axes long enough to vectorise.
#include "codegen/nest/loopify.h"
#include "ir/build.h"
#include "ir/graph.h"
#include "rewrite/linear.h"
#include "rewrite/simplify.h"

enum { MAX_CUTS = 16 };
// Loops are shaped before there is a target, so these are for the widest vectors of float32.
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

static UOp *loop_like(UOp *range, int64_t length, int64_t number) {
  return uop_range(range->src[0], int_like(range, length), number);
}

static bool plan_cut(const Order *order, Map *changes, int64_t number) {
  for (size_t at = 0; at < order->count; at++) {
    UOp *node = order->items[at];
    Linear sum;
    if ((node->op != OP_IDIV && node->op != OP_MOD) || !dtype_is_int(node->dtype) ||
        node->src[1]->op != OP_CONST || !linear_from(&sum, node->src[0]))
      continue;
    for (int i = 0; i < sum.count; i++) {
      UOp *range = sum.terms[i].node;
      Wide divisor = uop_min(node->src[1]),
           inner = trunc_div(divisor, wide_abs(sum.terms[i].factor));
      if (inner <= 1 || inner >= length_of(range) || length_of(range) % inner ||
          inner * wide_abs(sum.terms[i].factor) != divisor)
        continue;
      UOp *high = loop_like(range, length_of(range) / (int64_t)inner, range->arg.integer),
          *low = loop_like(range, (int64_t)inner, number);
      change_loop(changes, range, uop_add(uop_by(OP_MUL, high, inner), low), high, low);
      return true;
    }
  }
  return false;
}

static bool is_linear_op(const UOp *node) {
  return dtype_is_int(node->dtype) &&
         (node->op == OP_ADD || (node->op == OP_MUL && node->src[1]->op == OP_CONST));
}

// Two loops are one if every whole sum steps over the outer as it would over all of the inner.
static void rule_out_joins(const Linear *sum, const UOpList *closers, Map *kept_apart) {
  for (size_t c = 0; c < closers->count; c++) {
    const UOp *closer = closers->items[c];
    for (uint32_t i = 2; i < closer->source_count; i++) {
      UOp *outer = closer->src[i - 1], *inner = closer->src[i];
      if (sum->is_truncated ||
          linear_factor_of(sum, outer) != linear_factor_of(sum, inner) * length_of(inner))
        map_set(kept_apart, outer, outer);
    }
  }
}

// The sums that are read whole are the sources of nodes that are not themselves part of a sum.
static bool is_whole_sum(const UOp *node, uint32_t i) {
  return !is_linear_op(node) && (!i || !is_closer(node)) &&
         (is_linear_op(node->src[i]) || node->src[i]->op == OP_RANGE);
}

static void plan_joins(const Order *order, Map *changes) {
  UOpList closers = {0};
  for (size_t at = 0; at < order->count; at++)
    if (is_closer(order->items[at]) && order->items[at]->source_count > 2)
      LIST_PUSH(closers, order->items[at]);
  Map kept_apart = {0};
  for (size_t at = 0; closers.count && at < order->count; at++) {
    const UOp *node = order->items[at];
    for (uint32_t i = 0; i < node->source_count; i++) {
      if (!is_whole_sum(node, i)) continue;
      Linear sum;
      linear_from(&sum, node->src[i]);
      rule_out_joins(&sum, &closers, &kept_apart);
    }
  }
  for (size_t c = 0; c < closers.count; c++) {
    UOp *const *loops = closers.items[c]->src;
    for (uint32_t inner = closers.items[c]->source_count - 1, outer; inner > 0; inner = outer) {
      int64_t length = length_of(loops[inner]);
      for (outer = inner - 1;
           outer > 0 && length && length_of(loops[outer]) && !map_get(&kept_apart, loops[outer]);
           outer--) {
        length *= length_of(loops[outer]);
        change_loop(changes, loops[outer], int_like(loops[outer], 0), NULL, NULL);
      }
      if (outer == inner - 1) continue;
      UOp *joined = loop_like(loops[inner], length, loops[inner]->arg.integer);
      change_loop(changes, loops[inner], joined, joined, NULL);
    }
  }
}

typedef struct {
  UOp *outer, *inner, *joined;
} Pair;

static bool steps_as_one(const Pair *pair, UOp *node) {
  Linear sum;
  return linear_from(&sum, node) &&
         linear_factor_of(&sum, pair->outer) ==
             linear_factor_of(&sum, pair->inner) * length_of(pair->inner);
}

static bool only_comparisons_differ(const Order *order, const Pair *pair) {
  for (size_t at = 0; at < order->count; at++) {
    const UOp *node = order->items[at];
    for (uint32_t i = 0; i < node->source_count; i++) {
      Linear sum;
      if (is_whole_sum(node, i) && !steps_as_one(pair, node->src[i]) &&
          (node->op != OP_CMPLT || !linear_from(&sum, node->src[i])))
        return false;
    }
  }
  return true;
}

static UOp *joined_sum(const Pair *pair, UOp *node) {
  Linear sum;
  linear_from(&sum, node);
  Wide outer = linear_factor_of(&sum, pair->outer), inner = linear_factor_of(&sum, pair->inner),
       length = length_of(pair->inner);
  if (!outer && !inner) return node;
  linear_add_term(&sum, pair->outer, -outer);
  linear_add_term(&sum, pair->inner, -inner);
  UOp *rest = linear_build(&sum);
  if (outer == inner * length) return uop_add(rest, uop_by(OP_MUL, pair->joined, inner));
  return uop_add(uop_add(rest, uop_by(OP_MUL, uop_by(OP_IDIV, pair->joined, length), outer)),
                 uop_by(OP_MUL, uop_by(OP_MOD, pair->joined, length), inner));
}

static UOp *join_pair(UOp *original, UOp *copy, void *context) {
  const Pair *pair = context;
  UOpList sources = {0};
  for (uint32_t i = 0; i < copy->source_count; i++) {
    UOp *source = copy->src[i];
    if (is_whole_sum(original, i)) source = joined_sum(pair, source);
    if (!is_closer(original) || source != pair->outer)
      LIST_PUSH(sources, is_closer(original) && source == pair->inner ? pair->joined : source);
  }
  return sources.count ? uop_new(copy->op, copy->dtype, sources.items, sources.count, copy->arg)
                       : copy;
}

// The rows of a padded image follow one another in memory, and only the gates tell them apart. As
// one loop they fill every vector, for a division that a reduction repays.
static UOp *join_short_rows(UOp *nest) {
  Order order = toposort(nest);
  bool reduces = false;
  for (size_t at = 0; at < order.count; at++) {
    const UOp *closer = order.items[at];
    reduces |= closer->op == OP_REDUCE;
    if (!reduces || !is_closer(closer) || closer->source_count < 3) continue;
    Pair pair = {closer->src[closer->source_count - 2], closer->src[closer->source_count - 1],
                 NULL};
    int64_t row = length_of(pair.inner), length = row * length_of(pair.outer);
    if (row % WHOLE_VECTORS == 0 || row > LONG_ROW || !length ||
        !only_comparisons_differ(&order, &pair))
      continue;
    pair.joined = loop_like(pair.inner, length, pair.inner->arg.integer);
    return tidy(graph_map(nest, join_pair, &pair));
  }
  return nest;
}

UOp *reshape_loops(UOp *nest, int64_t *next_number) {
  for (int cuts = 0;; cuts++) {
    Order order = toposort(nest);
    Map changes = {0};
    bool is_cut = cuts < MAX_CUTS && plan_cut(&order, &changes, (*next_number)++);
    if (!is_cut) plan_joins(&order, &changes);
    if (changes.count) nest = tidy(with_changed_loops(nest, &changes));
    if (!is_cut) return join_short_rows(nest);
  }
}
