#include "codegen/nest/masks.h"

#include "codegen/nest/loopify.h"
#include "ir/build.h"
#include "rewrite/linear.h"
#include "rewrite/simplify.h"

enum {
  MOST_COMPARISONS = 4,    // that are tried in one loop, which bounds the time that this takes
  SHORTEST_SPLIT = 8,      // positions in a loop that repay a second copy of its body
  MOST_POSITION = 1 << 28, // below which sums of a few cannot wrap
};

typedef struct {
  UOp *comparison;
  bool shows;  // the value that it has where it hides nothing
  UOp *hidden; // the body where it has the other
} Mask;
typedef LIST(Mask) Masks;

static bool is_logic(const UOp *node) {
  return (node->op == OP_AND || node->op == OP_OR || node->op == OP_CMPNE) &&
         dtype_is_bool(node->src[0]->dtype);
}

static bool ends_logic(const UOp *node) { return !is_logic(node); }
static bool is_reduction(const UOp *node) { return node->op == OP_REDUCE; }

static bool is_of_positions(UOp *node) {
  return node->op == OP_CMPLT && dtype_is_signed(node->src[0]->dtype) && !depends_on_load(node);
}

// Those that choose a constant.
static UOpList comparisons_among(const Order *nodes) {
  Order logic = {0};
  for (size_t at = 0; at < nodes->count; at++) {
    const UOp *node = nodes->items[at];
    if (node->op == OP_WHERE && (node->src[1]->op == OP_CONST || node->src[2]->op == OP_CONST))
      order_extend(&logic, node->src[0], ends_logic);
  }
  UOpList found = {0};
  for (size_t at = 0; at < logic.count && found.count < MOST_COMPARISONS; at++)
    if (is_of_positions(logic.items[at])) LIST_PUSH(found, logic.items[at]);
  return found;
}

// Those outside the reductions that it has.
static UOpList comparisons_in(UOp *body) {
  Order order = {0};
  order_extend(&order, body, is_reduction);
  return comparisons_among(&order);
}

bool has_masks(const Kernel *kernel) {
  return !kernel->has_order && comparisons_among(&kernel->nodes).count;
}

typedef struct {
  UOp *comparison, *value;
} Decision;

// Accesses keep their gates, since they may come to be made where the comparison is otherwise.
static UOp *with_decision(UOp *original, UOp *copy, void *context) {
  const Decision *decision = context;
  if (original == decision->comparison) return decision->value;
  return original->op == OP_INDEX ? original : copy;
}

static UOp *decided(UOp *body, UOp *comparison, bool value) {
  return tidy(graph_map(body, with_decision, &(Decision){comparison, uop_bool(value)}));
}

static Masks masks_of_terms(const UOp *reduce) {
  UOpList comparisons = comparisons_in(reduce->src[0]);
  Masks masks = {0};
  for (size_t i = 0; i < 2 * comparisons.count; i++) {
    UOp *comparison = comparisons.items[i / 2],
        *hidden = decided(reduce->src[0], comparison, i % 2);
    if (hidden == identity_of(reduce)) LIST_PUSH(masks, (Mask){comparison, i % 2 == 0, hidden});
  }
  return masks;
}

static bool is_fixed(const FixedRanges *fixed, const UOp *range) {
  return map_get(&fixed->vector, range) || map_get(&fixed->unrolled, range);
}

// A loop, and the other ranges that take all their values in each of its iterations: the `fixed`
// ones, or all if that is NULL.
typedef struct {
  UOp *loop;
  const FixedRanges *fixed;
} Sweep;

static bool is_swept(Sweep sweep, const UOp *node) {
  return node->op == OP_RANGE &&
         (!sweep.fixed || node == sweep.loop || is_fixed(sweep.fixed, node));
}

static bool varies(Sweep sweep, UOp *node) {
  Order order = toposort(node);
  for (size_t at = 0; at < order.count; at++)
    if (is_swept(sweep, order.items[at])) return true;
  return false;
}

static UOp *extreme_of(Sweep sweep, UOp *node, bool is_high) {
  if (!varies(sweep, node)) return node;
  if (node->op == OP_RANGE && !varies(sweep, node->src[is_high]))
    return uop_by(OP_ADD, node->src[is_high], -is_high);
  return int_like(node, is_high ? uop_max(node) : uop_min(node));
}

// Narrows the run to where the mask shows some of the sweep, or all of it. Returns how far the
// positions move in an iteration, or 0 if they do not move evenly and the run is left as it was.
static Wide narrow_run(Run *run, Sweep sweep, Mask mask, bool shows_all) {
  UOp *low = mask.comparison->src[!mask.shows], *high = mask.comparison->src[mask.shows];
  if (low->dtype != sweep.loop->dtype) return 0;
  Linear margin; // which is not negative where it shows
  linear_init(&margin, low->dtype);
  linear_add(&margin, high, 1, DISTRIBUTE);
  linear_add(&margin, low, -1, DISTRIBUTE);
  linear_add_constant(&margin, -mask.shows);
  Wide slope = margin.is_truncated ? 0 : linear_factor_of(&margin, sweep.loop),
       reach = wide_abs(margin.constant);
  UOp *rest = int_like(low, margin.constant);
  for (const Term *term = margin.terms; slope && term < margin.terms + margin.count; term++) {
    Wide most = MAX(MAX(uop_max(term->node), -uop_min(term->node)), 1);
    reach += MIN(wide_abs(term->factor), MOST_POSITION) * MIN(most, MOST_POSITION);
    if (term->node == sweep.loop) continue;
    UOp *extreme = extreme_of(sweep, term->node, (term->factor > 0) != shows_all);
    rest = uop_add(rest, uop_by(OP_MUL, extreme, term->factor));
  }
  if (!slope || reach >= MOST_POSITION || MAX(uop_max(low), uop_max(high)) >= MOST_POSITION ||
      MIN(uop_min(low), uop_min(high)) <= -MOST_POSITION)
    return 0;
  Run kept = run_where_nonnegative(*run, slope, rest);
  *run = slope > 0 ? (Run){tidy(kept.first), kept.end} : (Run){kept.first, tidy(kept.end)};
  return slope;
}

static Run whole_run(const UOp *loop) { return (Run){loop->src[0], loop->src[1]}; }

static bool depends_on(UOp *node, const UOp *range) {
  Order order = toposort(node);
  return map_get(&order.positions, range);
}

// A mask that is the same for all the terms goes around the reduction.
static UOp *with_masks_outside(UOp *reduce, Masks masks) {
  UOp *gate = NULL, *term = reduce->src[0];
  for (const Mask *mask = masks.items; mask < masks.items + masks.count; mask++) {
    bool is_constant = true;
    for (uint32_t i = 1; i < reduce->source_count; i++)
      is_constant &= !depends_on(mask->comparison, reduce->src[i]);
    if (!is_constant) continue;
    term = decided(term, mask->comparison, mask->shows);
    gate = gate_and(gate, mask->shows ? mask->comparison : uop_not(mask->comparison));
  }
  return gate ? tidy(uop_where(gate, uop_with_source(reduce, 0, term), identity_of(reduce))) : NULL;
}

// The loops of a nest all start at 0.
static void shorten_loop(Map *changes, UOp *loop, Masks masks) {
  Run run = whole_run(loop);
  for (size_t i = 0; i < masks.count; i++)
    narrow_run(&run, (Sweep){loop, NULL}, masks.items[i], false);
  if (run.first == loop->src[0] && run.end == loop->src[1]) return;
  UOp *length = tidy(uop_by(OP_MAX, uop_subtract(run.end, run.first), 0)),
      *shorter = uop_with_source(loop, 1, length);
  // The limit binds only if the loop is empty, and keeps what is hoisted out of it in bounds.
  UOp *first = tidy(uop_minimum(run.first, uop_by(OP_ADD, loop->src[1], -1)));
  change_loop(changes, loop, uop_add(first, shorter), shorter, NULL);
}

static UOp *shortened(UOp *original, UOp *reduce, void *context) {
  (void)context;
  if (original->op != OP_REDUCE) return reduce;
  Masks masks = masks_of_terms(reduce);
  UOp *outside = with_masks_outside(reduce, masks);
  if (outside) return outside;
  Map changes = {0};
  for (uint32_t i = 1; masks.count && i < reduce->source_count; i++)
    if (reduce->src[i]->op == OP_RANGE) shorten_loop(&changes, reduce->src[i], masks);
  return changes.count ? with_changed_loops(reduce, &changes) : reduce;
}

UOp *with_shorter_reductions(UOp *nest) { return tidy(graph_map(nest, shortened, NULL)); }

UOp *with_fewer_outputs(UOp *nest) {
  Masks masks = masks_of_terms(nest_store(nest)->src[1]->src[1]);
  Map changes = {0};
  for (uint32_t i = 1; masks.count && i < nest->source_count; i++)
    if (nest->src[i]->op == OP_RANGE) shorten_loop(&changes, nest->src[i], masks);
  return changes.count ? with_changed_loops(nest, &changes) : nest;
}

Blocks masked_blocks(UOpList reductions, Map *positions, UOp *loop) {
  Blocks blocks = {.shown = whole_run(loop), whole_run(loop)};
  Masks masks = masks_of_terms(reductions.items[0]);
  for (const Mask *mask = masks.items; mask < masks.items + masks.count; mask++) {
    bool is_shared = true;
    for (size_t i = 1; i < reductions.count; i++)
      is_shared &= decided(reductions.items[i]->src[0], mask->comparison, !mask->shows) ==
                   identity_of(reductions.items[i]);
    Mask placed = {graph_substitute(mask->comparison, positions), mask->shows, NULL};
    if (!is_shared || !narrow_run(&blocks.clear, (Sweep){loop, NULL}, placed, true)) continue;
    narrow_run(&blocks.shown, (Sweep){loop, NULL}, placed, false);
    LIST_PUSH(blocks.decided, mask->comparison);
    LIST_PUSH(blocks.decided, uop_bool(mask->shows));
  }
  return blocks;
}

typedef struct {
  const FixedRanges *fixed;
  int64_t *next_number;
} Skipping;

// Whether it has a loop of its own that varies with `outer`, and so could not be copied as it is.
static bool has_loop_in(const Skipping *skipping, UOp *body, const UOp *outer) {
  UOpList cone = cone_of(body, outer);
  for (size_t at = 0; at < cone.count; at++)
    for (uint32_t i = 1; is_closer(cone.items[at]) && i < cone.items[at]->source_count; i++)
      if (cone.items[at]->src[i]->op == OP_RANGE &&
          !is_fixed(skipping->fixed, cone.items[at]->src[i]))
        return true;
  return false;
}

static UOp *closed_over(const UOp *closer, UOp *body, Run run, int64_t number) {
  UOp *loop = uop_range(run.first, run.end, number);
  return close_loops(closer, substituted(body, closer->src[1], loop), &loop, 1);
}

static UOp *split_terms(const Skipping *skipping, UOp *reduce, Masks masks) {
  UOp *loop = reduce->src[1], *term = reduce->src[0], *plain = term;
  Sweep sweep = {loop, skipping->fixed};
  Run shown = whole_run(loop), clear = shown;
  Wide trips = uop_max(loop) - uop_min(loop) + 1;
  for (const Mask *mask = masks.items; mask < masks.items + masks.count; mask++) {
    Run tried = clear;
    if (wide_abs(narrow_run(&tried, sweep, *mask, true)) * trips < SHORTEST_SPLIT) continue;
    clear = tried;
    narrow_run(&shown, sweep, *mask, false);
    plain = decided(plain, mask->comparison, mask->shows);
  }
  if (plain == term || has_loop_in(skipping, term, loop)) return reduce;
  Run edges[] = {{shown.first, tidy(uop_minimum(clear.first, shown.end))},
                 {tidy(uop_binary(OP_MAX, clear.first, clear.end)), shown.end}};
  bool has_edge[] = {clear.first != loop->src[0], clear.end != loop->src[1]};
  UOp *total = closed_over(reduce, plain, clear, loop->arg.integer);
  for (int side = 0; side < 2; side++)
    if (has_edge[side])
      total = uop_binary((Op)reduce->arg.bits, total,
                         closed_over(reduce, term, edges[side], (*skipping->next_number)++));
  return total;
}

static bool is_closed_in(UOp *body, UOp *comparison, const Skipping *skipping) {
  Order order = toposort(body), own = toposort(comparison);
  for (size_t at = 0; at < order.count; at++)
    for (uint32_t i = 1; is_closer(order.items[at]) && i < order.items[at]->source_count; i++) {
      const UOp *range = order.items[at]->src[i];
      if (range->op == OP_RANGE && map_get(&own.positions, range) &&
          !is_fixed(skipping->fixed, range))
        return true;
    }
  return false;
}

// The tiles at either end that need none of the body's loops get loops of their own.
static UOp *split_outputs(const Skipping *skipping, UOp *end) {
  UOp *loop = end->src[1], *body = end->src[0];
  UOpList comparisons = comparisons_in(body), parts = {0};
  if (!comparisons.count || !has_loop_in(skipping, body, loop)) return end;
  Run run = whole_run(loop);
  for (size_t i = 0; i < 2 * comparisons.count; i++) {
    Mask mask = {comparisons.items[i / 2], i % 2, NULL};
    Run left = run;
    Wide slope = narrow_run(&left, (Sweep){loop, skipping->fixed}, mask, false);
    if (!slope || is_closed_in(body, mask.comparison, skipping)) continue;
    mask.hidden = decided(body, mask.comparison, !mask.shows);
    if (has_loop_in(skipping, mask.hidden, loop)) continue;
    Run hidden = slope > 0 ? (Run){run.first, tidy(uop_minimum(left.first, run.end))}
                           : (Run){tidy(uop_binary(OP_MAX, left.end, run.first)), run.end};
    LIST_PUSH(parts, closed_over(end, mask.hidden, hidden, (*skipping->next_number)++));
    run = left;
  }
  if (!parts.count) return end;
  LIST_PUSH(parts, closed_over(end, body, run, loop->arg.integer));
  return uop_sink(parts.items, parts.count);
}

static UOp *skipped(UOp *original, UOp *closer, void *context) {
  const Skipping *skipping = context;
  if (!is_closer(original) || closer->source_count < 2) return closer;
  const UOp *loop = closer->src[1];
  if (loop->op != OP_RANGE || is_fixed(skipping->fixed, loop)) return closer;
  bool has_one_loop = closer->source_count == 2;
  if (closer->op == OP_END) return has_one_loop ? split_outputs(skipping, closer) : closer;
  Masks masks = masks_of_terms(closer);
  UOp *outside = with_masks_outside(closer, masks);
  return outside ? outside : has_one_loop ? split_terms(skipping, closer, masks) : closer;
}

UOp *skip_masked(UOp *nest, const FixedRanges *fixed, int64_t *next_number) {
  return tidy(graph_map(nest, skipped, &(Skipping){fixed, next_number}));
}
