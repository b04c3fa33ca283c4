// A clamp in an address turns a vector load into a gather, though it binds only near the ends of a
// loop. So the iterations at which no clamp can bind get a loop of their own, without any.
#include "codegen/nest/loopify.h"
#include "codegen/nest/nest_builder.h"
#include "rewrite/linear.h"
#include "rewrite/simplify.h"

typedef struct {
  UOp *iteration;
  Map inner;        // the ranges that are closed inside the loop
  Map varying;      // what may change while the loop runs
  Map addressing;   // what addresses are made of
  UOp *first, *end; // of the interior, as int64
  bool has_clamp;
} Interior;

static UOp *wide(UOp *node) { return uop_cast(node, DT_INT64); }

static void survey_body(Interior *interior, UOp *body) {
  Order order = toposort(body);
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

// The least that a term adds to a sum during one iteration, or NULL if that is not known.
static UOp *least_of(const Interior *interior, Term term) {
  UOp *value = term.node;
  if (map_get(&interior->inner, value)) {
    UOp *limit = value->src[term.factor < 0];
    if (!map_get(&interior->varying, limit))
      value = term.factor < 0 ? uop_by(OP_ADD, wide(limit), -1) : limit;
    else
      value = int_like(value, term.factor < 0 ? uop_max(value) : uop_min(value));
  } else if (map_get(&interior->varying, value)) {
    return NULL;
  }
  return uop_by(OP_MUL, wide(value), term.factor);
}

// Narrows the interior to where `larger` is the larger, if that is all on one side of a point.
static bool keep_above(Interior *interior, UOp *larger, UOp *smaller) {
  Linear sums[2];
  if (!linear_from(&sums[0], larger) || !linear_from(&sums[1], smaller) ||
      !linear_is_exact(&sums[0]) || !linear_is_exact(&sums[1]))
    return false;
  Wide slope = linear_factor_of(&sums[0], interior->iteration);
  if (!slope || linear_factor_of(&sums[1], interior->iteration)) return false;
  UOp *margin = uop_int(DT_INT64, sums[0].constant - sums[1].constant);
  for (int side = 0; side < 2; side++) {
    for (int i = 0; i < sums[side].count; i++) {
      Term term = {sums[side].terms[i].node, sums[side].terms[i].factor * (side ? -1 : 1)};
      if (term.node == interior->iteration) continue;
      UOp *least = least_of(interior, term);
      if (!least) return false;
      margin = uop_add(margin, least);
    }
  }
  // slope * iteration + margin must not be negative.
  Wide pace = wide_abs(slope);
  UOp *distance =
      slope > 0 ? uop_by(OP_ADD, uop_negate(margin), pace - 1) : uop_by(OP_ADD, margin, pace);
  UOp *point = uop_by(OP_IDIV, uop_by(OP_MAX, distance, 0), pace);
  if (slope > 0)
    interior->first = uop_binary(OP_MAX, interior->first, point);
  else
    interior->end = uop_minimum(interior->end, point);
  return interior->has_clamp = true;
}

static UOp *without_clamp(UOp *original, UOp *copy, void *context) {
  Interior *interior = context;
  if (!map_get(&interior->varying, original)) return copy;
  for (int i = 0; i < 2; i++)
    if (copy->op == OP_MAX && copy->dtype == DT_INT32 && map_get(&interior->addressing, original) &&
        keep_above(interior, copy->src[i], copy->src[!i]))
      return copy->src[i];
  map_set(&interior->varying, copy, copy);
  if (map_get(&interior->inner, original)) map_set(&interior->inner, copy, copy);
  return copy;
}

static UOp *within(UOp *value, UOp *low, UOp *high) {
  value = uop_binary(OP_MAX, uop_minimum(value, wide(high)), wide(low));
  return tidy(uop_cast(value, low->dtype));
}

UOp *close_around_interior(Builder *builder, const Loop *loop, UOp *body) {
  const Axis *axis = loop->axis;
  UOp *all = loop->iteration;
  if (all->op != OP_RANGE || loop->is_gated) return NULL;
  UOp *start = all->src[0], *end = all->src[1],
      *length = size_to_uop(axis->length, builder->index_type);
  Interior interior = {
      .iteration = all, .first = wide(start), .end = wide(uop_by(OP_IDIV, length, axis->step))};
  survey_body(&interior, body);
  UOp *plain = graph_map(body, without_clamp, &interior);
  if (!interior.has_clamp) return NULL;
  UOp *first = within(interior.first, start, end), *stop = within(interior.end, first, end);
  UOp *middle = uop_range(first, stop, all->arg.integer);
  plain = gate_hoistable(plain, all, uop_less(first, stop));
  plain = close_loops(axis->owner, substituted(plain, all, middle), &middle, 1);
  // One loop takes both ends, by stepping over the interior.
  UOp *skipped = uop_subtract(stop, first);
  UOp *counter =
      uop_range(start, tidy(uop_minimum(uop_subtract(end, skipped), end)), builder->next_number++);
  UOp *edge = uop_where(uop_less(counter, first), counter, uop_add(counter, skipped));
  UOp *clamped = clone_body(builder, body, all, edge);
  if (loop->is_peeled)
    clamped = gate_body(clamped, loop, counter,
                        uop_less(uop_add(uop_by(OP_MUL, edge, axis->step), loop->inner), length));
  return uop_sink(SOURCES(plain, close_loops(axis->owner, clamped, &counter, 1)));
}
