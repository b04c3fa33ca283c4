// A gate, a clamp or a remainder makes a vector load masked or gathered, though it changes only at
// a few points of a loop. So each run of iterations between those, an interior, gets a loop of its
// own in which all of them are decided. The iterations that are left over are the edges.
#include "codegen/nest/interior.h"

#include <stdlib.h>

#include "codegen/nest/loopify.h"
#include "codegen/nest/nest_builder.h"
#include "codegen/nest/run.h"
#include "rewrite/linear.h"
#include "rewrite/simplify.h"

// These weigh the size of the code against the work that it saves.
enum {
  MANY_OUTPUTS = 1 << 15,
  MANY_BRANCHING_TERMS = 1 << 12, // of all outputs together, where each gate would be a branch
  MOST_COPIED_NODES = 1 << 13,
  MOST_EDGE_COPIES = 16,
  MOST_PERIODS = 4, // of a remainder
};

static bool is_index_op(const UOp *node, Op op) {
  return node->op == op && dtype_is_signed(node->src[0]->dtype) && dtype_lanes(node->dtype) == 1;
}

static bool is_division(const UOp *node) {
  return (is_index_op(node, OP_IDIV) || is_index_op(node, OP_MOD)) &&
         node->src[1]->op == OP_CONST && uop_min(node->src[1]) > 0;
}

static bool add_exact(Linear *total, UOp *node, Wide factor) {
  Linear sum;
  if (!linear_from(&sum, node) || !linear_is_exact(&sum)) return false;
  for (int i = 0; i < sum.count; i++)
    linear_add_term(total, sum.terms[i].node, sum.terms[i].factor * factor);
  total->constant += sum.constant * factor;
  return !total->is_truncated && linear_is_exact(total);
}

// `b` may be NULL.
static bool difference(Linear *sum, UOp *a, UOp *b) {
  linear_init(sum, DT_INT64);
  return add_exact(sum, a, 1) && (!b || add_exact(sum, b, -1));
}

// What the other terms add to that of `counter`: anything, if they are `inner`, and otherwise their
// usual values. It only guides the choice of the interiors, whose ends are then found exactly.
static Interval usual_rest(const Linear *sum, const UOp *counter, const Map *inner) {
  Interval rest = {sum->constant, sum->constant};
  for (const Term *term = sum->terms; term < sum->terms + sum->count; term++) {
    if (term->node == counter) continue;
    Interval own = uop_interval(term->node);
    if (!map_get(inner, term->node)) own.low = own.high = (own.low + own.high) / 2;
    own = interval_multiply(own, (Interval){term->factor, term->factor});
    rest = (Interval){rest.low + own.low, rest.high + own.high};
  }
  return rest;
}

// Choosing the interiors

// A condition has one value in the iterations below `start`, and the other from `end` on.
typedef struct {
  Wide start, end;
} Turn;

typedef struct {
  const Axis *axis;
  Wide count;  // of its iterations, usually
  Map inner;   // the ranges of later axes
  Map varying; // what may change along the axis
  LIST(Turn) turns;
  bool has_clamp;
} Turns;

static bool follows_axis(const Turns *found, const Linear *sum) {
  for (const Term *term = sum->terms; term < sum->terms + sum->count; term++)
    if (term->node->op != OP_RANGE && map_get(&found->varying, term->node)) return false;
  return linear_factor_of(sum, found->axis->range);
}

// Where the sum gets to `level`.
static void add_turn(Turns *found, const Linear *sum, Wide level) {
  Wide slope = linear_factor_of(sum, found->axis->range), step = found->axis->step;
  Interval rest = usual_rest(sum, found->axis->range, &found->inner);
  Turn turn = slope > 0
                  ? (Turn){ceil_div(level - rest.high, slope), ceil_div(level - rest.low, slope)}
                  : (Turn){floor_div(rest.low - level, -slope) + 1,
                           floor_div(rest.high - level, -slope) + 1};
  turn = (Turn){floor_div(turn.start, step), ceil_div(turn.end, step)};
  if (turn.end > 0 && turn.start < found->count && turn.end - turn.start <= found->count / 2 + 1)
    LIST_PUSH(found->turns, turn);
}

static void add_turns_of(Turns *found, UOp *node) {
  Linear sum;
  bool is_clamp = is_index_op(node, OP_MAX);
  if (is_clamp || is_index_op(node, OP_CMPLT)) {
    if (!difference(&sum, node->src[0], node->src[1]) || !follows_axis(found, &sum)) return;
    found->has_clamp |= is_clamp;
    if (!is_clamp) add_turn(found, &sum, 0);
  } else if (is_division(node) && difference(&sum, node->src[0], NULL) &&
             follows_axis(found, &sum)) {
    Wide period = uop_min(node->src[1]), first = MAX(uop_min(node->src[0]), 0) / period,
         last = uop_max(node->src[0]) / period;
    for (Wide k = first + 1; last - first < MOST_PERIODS && k <= last; k++)
      add_turn(found, &sum, k * period);
  }
}

static int compare_turns(const void *first, const void *second) {
  const Turn *a = first, *b = second;
  return (a->start > b->start) - (a->start < b->start);
}

static Turns turns_of(const Kernel *kernel, const Axis *axis) {
  Turns found = {axis, .count = size_usual(axis_iterations(axis))};
  for (const Axis *later = axis + 1; later < kernel->axes.items + kernel->axes.count; later++)
    map_set(&found.inner, later->range, later->range);
  for (UOp **node = kernel->nodes.items; node < kernel->nodes.items + kernel->nodes.count; node++) {
    bool varies = (*node)->op == OP_LOAD || *node == axis->range || map_get(&found.inner, *node);
    for (uint32_t i = 0; !varies && i < (*node)->source_count; i++)
      varies = map_get(&found.varying, (*node)->src[i]);
    if (!varies) continue;
    map_set(&found.varying, *node, *node);
    add_turns_of(&found, *node);
  }
  if (found.turns.count) qsort(found.turns.items, found.turns.count, sizeof(Turn), compare_turns);
  return found;
}

typedef LIST(Wide) Probes;

// An iteration in the middle of each run between the turns.
static Probes probes_between(const Turns *found) {
  Probes probes = {0};
  Wide start = 0;
  for (size_t i = 0; i <= found->turns.count; i++) {
    Turn turn = i < found->turns.count ? found->turns.items[i] : (Turn){found->count, found->count};
    if (start < turn.start) LIST_PUSH(probes, (start + turn.start - 1) / 2);
    start = MAX(start, turn.end);
  }
  return probes;
}

// Whether it has one reduction, of a fixed length, and gated reads that no loop repeats.
static bool is_padded_window(const Kernel *kernel) {
  bool is_padded = false;
  for (size_t a = kernel->output_count; a < kernel->axes.count; a++)
    if (kernel->axes.items[a].owner != LIST_LAST(kernel->axes).owner ||
        !size_is_known(kernel->axes.items[a].length))
      return false;
  Order term = toposort(LIST_LAST(kernel->axes).owner);
  for (size_t at = 0; at < term.count; at++)
    is_padded |= term.items[at]->op == OP_INDEX && index_gate(term.items[at]);
  return is_padded && !repeats_gated_reads(&kernel->nodes, kernel->nest);
}

bool repays_interiors(const Kernel *kernel) {
  bool branches = branches_on_gates(kernel->target);
  if (!kernel->target->threads || kernel->target->has_local || kernel->has_order ||
      kernel->stages.count ||
      (kernel->axes.count > kernel->output_count && !(branches && is_padded_window(kernel))))
    return false;
  double outputs = kernel->is_stage ? MANY_OUTPUTS : 1; // only large kernels have stages
  double enough = branches ? MANY_BRANCHING_TERMS : MANY_OUTPUTS;
  for (size_t a = 0; a < kernel->axes.count; a++) {
    if (kernel->axes.items[a].has_interior) return false; // a Func says which loops are cut
    outputs *= (double)size_usual(kernel->axes.items[a].length);
  }
  bool has_condition = false;
  for (size_t at = 0; outputs >= enough && at < kernel->nodes.count; at++) {
    const UOp *node = kernel->nodes.items[at];
    has_condition |= is_index_op(node, OP_CMPLT) || is_index_op(node, OP_MAX) || is_division(node);
  }
  return has_condition;
}

// Finding one interior

typedef struct {
  UOp *iteration;
  size_t node_count;
  Map inner;      // the ranges that are closed inside the loop
  Map varying;    // what may change while the loop runs
  Map addressing; // what addresses are made of
  bool is_probed; // otherwise only clamps are removed
  // The rest is of the interior that is being found.
  Wide probe;
  Run run;         // as int64
  UOp *is_entered; // stands for first < end until those are known; NULL if nothing needs it
  bool is_narrowed, moves_store;
} Interior;

static UOp *wide(UOp *node) { return uop_cast(node, DT_INT64); }

static void survey_body(Interior *interior, UOp *body) {
  Order order = toposort(body);
  interior->node_count = order.count;
  for (size_t at = order.count; at-- > 0;) {
    UOp *node = order.items[at];
    for (uint32_t i = 0; i < node->source_count; i++) {
      if (i && is_closer(node)) map_set(&interior->inner, node->src[i], node);
      if (node->op == OP_INDEX ? i == 1
                               : op_is_alu(node->op) && map_get(&interior->addressing, node))
        map_set(&interior->addressing, node->src[i], node);
    }
  }
  for (size_t at = 0; at < order.count; at++) {
    UOp *node = order.items[at];
    bool varies =
        node == interior->iteration || node->op == OP_LOAD || map_get(&interior->inner, node);
    for (uint32_t i = 0; !varies && i < node->source_count; i++)
      varies = map_get(&interior->varying, node->src[i]);
    if (varies) map_set(&interior->varying, node, node);
  }
}

// Whether the sum moves with the iteration, and otherwise only by the counters of inner loops.
static bool follows_iteration(const Interior *interior, const Linear *sum) {
  for (const Term *term = sum->terms; term < sum->terms + sum->count; term++)
    if (term->node != interior->iteration && map_get(&interior->varying, term->node) &&
        !map_get(&interior->inner, term->node))
      return false;
  return linear_factor_of(sum, interior->iteration);
}

// The least that a term adds to a sum during one iteration.
static UOp *least_of(const Interior *interior, Term term) {
  UOp *value = term.node;
  if (map_get(&interior->inner, value)) {
    UOp *limit = value->src[term.factor < 0];
    if (!map_get(&interior->varying, limit))
      value = term.factor < 0 ? uop_by(OP_ADD, wide(limit), -1) : limit;
    else
      value = int_like(value, term.factor < 0 ? uop_max(value) : uop_min(value));
  }
  return uop_by(OP_MUL, wide(value), term.factor);
}

// Narrows the interior to where sign * sum >= level.
static void keep_from(Interior *interior, const Linear *sum, int sign, Wide level) {
  Wide slope = sign * linear_factor_of(sum, interior->iteration);
  UOp *margin = uop_int(DT_INT64, sign * sum->constant - level);
  for (const Term *term = sum->terms; term < sum->terms + sum->count; term++)
    if (term->node != interior->iteration)
      margin = uop_add(margin, least_of(interior, (Term){term->node, sign * term->factor}));
  interior->run = run_where_nonnegative(interior->run, slope, margin);
  interior->is_narrowed = true;
}

static Interval at_probe(const Interior *interior, const Linear *sum) {
  Interval rest = usual_rest(sum, interior->iteration, &interior->inner);
  Wide own = linear_factor_of(sum, interior->iteration) * interior->probe;
  return (Interval){rest.low + own, rest.high + own};
}

// Where one term is a quotient that moves with the iteration, makes of the sum one that has the
// dividend instead, and is negative just when it was.
static void open_quotient(const Interior *interior, Linear *sum) {
  for (const Term *term = sum->terms; term < sum->terms + sum->count; term++) {
    UOp *node = term->node;
    if (node->op != OP_IDIV || !is_division(node) || !map_get(&interior->varying, node) ||
        wide_abs(term->factor) != 1 || uop_min(node->src[0]) < 0 ||
        uop_min(node->src[1]) > MAX_VECTOR_LANES)
      continue;
    Wide divisor = uop_min(node->src[1]);
    Linear opened;
    linear_init(&opened, DT_INT64);
    opened.constant = sum->constant * divisor + (term->factor < 0 ? divisor - 1 : 0);
    for (const Term *other = sum->terms; other < sum->terms + sum->count; other++)
      if (other != term) linear_add_term(&opened, other->node, other->factor * divisor);
    if (add_exact(&opened, node->src[0], term->factor)) linear_copy(sum, &opened);
    return;
  }
}

static bool is_steady(const Interior *interior, const Linear *sum) {
  for (const Term *term = sum->terms; term < sum->terms + sum->count; term++)
    if (term->node == interior->iteration ||
        (term->node->op == OP_IDIV && map_get(&interior->varying, term->node)))
      return false;
  return true;
}

static UOp *without_clamp(Interior *interior, UOp *clamp) {
  for (int i = 0; i < 2; i++) {
    Linear sum, limit;
    if (!difference(&limit, clamp->src[!i], NULL) || !is_steady(interior, &limit) ||
        !difference(&sum, clamp->src[i], clamp->src[!i]))
      continue;
    if (!interior->is_probed) open_quotient(interior, &sum);
    if (follows_iteration(interior, &sum)) {
      keep_from(interior, &sum, 1, 0);
      return clamp->src[i];
    }
  }
  return clamp;
}

static UOp *without_comparison(Interior *interior, UOp *less) {
  Linear sum;
  if (!difference(&sum, less->src[0], less->src[1]) || !follows_iteration(interior, &sum))
    return less;
  Interval usual = at_probe(interior, &sum);
  bool is_less = usual.high < 0;
  if (!is_less && usual.low < 0) return less;
  keep_from(interior, &sum, is_less ? -1 : 1, is_less);
  return uop_bool(is_less);
}

static UOp *without_division(Interior *interior, UOp *division) {
  Linear sum;
  UOp *dividend = division->src[0];
  Wide period = uop_min(division->src[1]);
  if (uop_max(dividend) / period - MAX(uop_min(dividend), 0) / period >= MOST_PERIODS ||
      !difference(&sum, dividend, NULL) || !follows_iteration(interior, &sum))
    return division;
  Interval usual = at_probe(interior, &sum);
  Wide quotient = usual.low / period;
  if (usual.low < 0 || usual.high / period != quotient) return division;
  keep_from(interior, &sum, 1, quotient * period);
  keep_from(interior, &sum, -1, 1 - (quotient + 1) * period);
  return division->op == OP_IDIV ? int_like(division, quotient)
                                 : uop_by(OP_ADD, dividend, -quotient * period);
}

// A load that has lost its gate, and has no counter in its address, would be made before the loop.
static UOp *kept_inside(Interior *interior, UOp *index) {
  Linear sum;
  if (linear_from(&sum, index->src[1]) && linear_factor_of(&sum, interior->iteration)) return index;
  interior->is_entered =
      uop_variable(DT_BOOL, arg_string("#entered"), arg_bool(false), arg_bool(true));
  return uop_index(index->src[0], index->src[1], gate_and(index_gate(index), interior->is_entered));
}

static UOp *decided(Interior *interior, UOp *original, UOp *copy) {
  if (copy->op == OP_MAX && copy->dtype == DT_INT32 && map_get(&interior->addressing, original))
    return without_clamp(interior, copy);
  if (!interior->is_probed) return copy;
  if (copy->op == OP_WHERE && uop_min(copy->src[0]) == uop_max(copy->src[0]))
    return copy->src[uop_min(copy->src[0]) ? 1 : 2];
  if (copy->op == OP_STORE)
    interior->moves_store |= copy->src[0]->src[1] != original->src[0]->src[1];
  if (copy->op == OP_INDEX && copy != original) return kept_inside(interior, copy);
  if (is_index_op(copy, OP_CMPLT)) return without_comparison(interior, copy);
  return is_division(copy) ? without_division(interior, copy) : copy;
}

static UOp *inside(UOp *original, UOp *copy, void *context) {
  Interior *interior = context;
  if (!map_get(&interior->varying, original)) return copy;
  UOp *result = decided(interior, original, copy);
  if (result->op != OP_CONST && (result == copy || copy->op != OP_WHERE))
    map_set(&interior->varying, result, result);
  if (map_get(&interior->inner, original)) map_set(&interior->inner, result, result);
  return result;
}

// Closing the loops

typedef struct {
  UOp *body, *first, *end;
} Stretch;

typedef LIST(Stretch) Stretches;

static UOp *within(UOp *value, UOp *low, UOp *high) {
  value = uop_binary(OP_MAX, uop_minimum(wide(value), wide(high)), wide(low));
  return tidy(uop_cast(value, low->dtype));
}

// In order and apart, within the whole iterations of all work groups.
static Stretches interiors_at(Builder *builder, Interior *interior, Probes probes, UOp *body,
                              UOp *whole) {
  Stretches runs = {0};
  UOp *start = constant(builder, 0);
  for (size_t i = 0; i < probes.count; i++) {
    interior->probe = probes.items[i];
    interior->run.first = wide(start);
    interior->run.end = wide(whole);
    interior->is_entered = NULL;
    Stretch run = {.body = graph_map(body, inside, interior)};
    run.first = within(interior->run.first, start, whole);
    run.end = within(interior->run.end, run.first, whole);
    UOp *is_entered = tidy(uop_less(run.first, run.end));
    if (!uop_max(is_entered)) continue;
    if (interior->is_entered) run.body = substituted(run.body, interior->is_entered, is_entered);
    LIST_PUSH(runs, run);
    start = run.end;
  }
  return runs;
}

// How many of the iterations are edges, or -1 if that is not known.
static Wide count_edges(Stretches runs, Size iterations) {
  Wide edges = iterations.integer;
  for (const Stretch *run = runs.items; run < runs.items + runs.count; run++) {
    if (run->first->op != OP_CONST || run->end->op != OP_CONST) return -1;
    edges -= uop_min(run->end) - uop_min(run->first);
  }
  return size_is_known(iterations) ? edges : -1;
}

static UOp *with_tail_gated(Builder *builder, const Loop *loop, UOp *body) {
  if (!loop->is_peeled) return body;
  UOp *length = size_to_uop(loop->axis->length, builder->index_type);
  return gate_body(body, loop, loop->iteration, uop_less(loop->index, length));
}

// One loop takes them all, by stepping over the interiors.
static UOp *close_edges(Builder *builder, const Loop *loop, UOp *body, Stretches runs,
                        Stretch share) {
  UOp *end = share.end;
  for (const Stretch *run = runs.items; run < runs.items + runs.count; run++)
    end = uop_subtract(end, uop_subtract(run->end, run->first));
  UOp *counter = uop_range(share.first, tidy(uop_minimum(end, share.end)), builder->next_number++),
      *edge = counter;
  for (const Stretch *run = runs.items; run < runs.items + runs.count; run++)
    edge = uop_where(uop_less(edge, run->first), edge,
                     uop_add(edge, uop_subtract(run->end, run->first)));
  body = clone_body(builder, with_tail_gated(builder, loop, body), loop->iteration, edge);
  return close_loops(loop->axis->owner, body, &counter, 1);
}

// With a copy for each, whose gates are constants.
static void add_edge_copies(Builder *builder, const Loop *loop, UOp *body, Wide first, Wide end,
                            UOpList *parts) {
  for (Wide edge = first; edge < end; edge++)
    LIST_PUSH(*parts, clone_body(builder, with_tail_gated(builder, loop, body), loop->iteration,
                                 constant(builder, edge)));
}

static UOp *close_runs(Builder *builder, const Loop *loop, UOp *body, Stretches runs, Wide edges) {
  UOp *all = loop->iteration;
  Stretch share = all->op == OP_RANGE ? (Stretch){body, all->src[0], all->src[1]}
                                      : (Stretch){body, all, uop_by(OP_ADD, all, 1)};
  bool copies_edges = edges >= 0 && edges <= MOST_EDGE_COPIES && share.first->op == OP_CONST &&
                      share.end->op == OP_CONST && !loop->axis->has_interior;
  UOpList parts = {0};
  UOp *done = share.first;
  for (Stretch *run = runs.items; run < runs.items + runs.count; done = run++->end) {
    run->first = within(run->first, share.first, share.end);
    run->end = within(run->end, run->first, share.end);
    if (copies_edges)
      add_edge_copies(builder, loop, body, uop_min(done), uop_min(run->first), &parts);
    UOp *counter = uop_range(run->first, run->end, builder->next_number++);
    UOp *plain = gate_hoistable(run->body, all, uop_less(run->first, run->end));
    LIST_PUSH(parts, close_loops(loop->axis->owner, clone_body(builder, plain, all, counter),
                                 &counter, 1));
  }
  if (copies_edges)
    add_edge_copies(builder, loop, body, uop_min(done), uop_min(share.end), &parts);
  else if (edges)
    LIST_PUSH(parts, close_edges(builder, loop, body, runs, share));
  return uop_sink(parts.items, parts.count);
}

UOp *close_around_interiors(Builder *builder, const Loop *loop, UOp *body) {
  const Axis *axis = loop->axis;
  UOp *all = loop->iteration;
  if (axis->owner->op != OP_END && !axis->has_interior) return NULL;
  if ((all->op != OP_RANGE && (all->op != OP_SPECIAL || axis->has_interior)) || loop->is_gated)
    return NULL;
  Interior interior = {.iteration = all, .is_probed = !axis->has_interior};
  Turns turns =
      interior.is_probed ? turns_of(builder->kernel, axis) : (Turns){.count = 1, .has_clamp = true};
  if (!turns.turns.count && !turns.has_clamp) return NULL;
  Probes probes = probes_between(&turns);
  survey_body(&interior, body);
  if (interior.is_probed && 2 * probes.count * interior.node_count > MOST_COPIED_NODES) return NULL;
  UOp *length = size_to_uop(axis->length, builder->index_type);
  Stretches runs =
      interiors_at(builder, &interior, probes, body, tidy(uop_by(OP_IDIV, length, axis->step)));
  Wide edges = count_edges(runs, axis_iterations(axis));
  bool is_all_edges = !probes.count && edges >= 0 && edges <= MOST_EDGE_COPIES;
  if (!(interior.is_narrowed || is_all_edges) || interior.moves_store) return NULL;
  return close_runs(builder, loop, body, runs, edges);
}
