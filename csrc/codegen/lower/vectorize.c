// Whatever varies with a vector range gets its lanes. An access whose offset steps by one with the
// lanes keeps a scalar offset, and so reads or writes consecutive elements.
#include "codegen/nest/loopify.h"
#include "codegen/nest/nest.h"
#include "ir/build.h"
#include "rewrite/linear.h"

typedef struct {
  const Map *ranges;
  Map copies;
} Vectorizer;

static UOp *copy_of(const Vectorizer *state, const UOp *node) {
  return map_get(&state->copies, node);
}

// The offset of the first lane, or NULL if the others do not follow it.
static UOp *first_offset(const Vectorizer *state, UOp *offset) {
  Linear sum, first;
  if (!linear_from(&sum, offset)) return NULL;
  linear_init(&first, sum.dtype);
  first.constant = sum.constant;
  for (int i = 0; i < sum.count; i++) {
    Term term = sum.terms[i];
    if (term.factor == 1 && map_get(state->ranges, term.node)) continue;
    if (dtype_lanes(copy_of(state, term.node)->dtype) > 1) return NULL;
    linear_add_term(&first, copy_of(state, term.node), term.factor);
  }
  return linear_build(&first);
}

static UOp *widened_index(const Vectorizer *state, UOp *index, int lanes) {
  UOp *offset = copy_of(state, index->src[1]),
      *gate = index_gate(index) ? copy_of(state, index_gate(index)) : NULL;
  UOp *first = dtype_lanes(offset->dtype) > 1 ? first_offset(state, index->src[1]) : NULL;
  return uop_index(index->src[0], first ? first : uop_broadcast(offset, lanes), gate);
}

static UOp *fold_lanes(Op op, UOp *vector) {
  for (int half = dtype_lanes(vector->dtype) / 2; half; half /= 2)
    vector = uop_binary(op, uop_lane_span(vector, 0, half), uop_lane_span(vector, half, half));
  return vector;
}

static UOp *widened_closer(const Vectorizer *state, const UOp *closer) {
  UOp *body = copy_of(state, closer->src[0]);
  UOpList kept = {0};
  for (uint32_t i = 1; i < closer->source_count; i++) {
    UOp *range = closer->src[i];
    if (!map_get(state->ranges, range))
      LIST_PUSH(kept, copy_of(state, range));
    else if (closer->op == OP_REDUCE)
      body = fold_lanes((Op)closer->arg.bits, uop_broadcast(body, (int)uop_max(range) + 1));
  }
  return close_loops(closer, body, kept.items, kept.count);
}

static int lanes_of_sources(const Vectorizer *state, const UOp *node) {
  int lanes = 1;
  for (uint32_t i = 0; i < node->source_count; i++) {
    const UOp *source = node->src[i];
    lanes = MAX(lanes, source->op == OP_INDEX ? lanes_of_sources(state, source)
                                              : dtype_lanes(copy_of(state, source)->dtype));
  }
  return lanes;
}

static UOp *widened(const Vectorizer *state, UOp *node) {
  if (map_get(state->ranges, node)) {
    Scalar numbers[MAX_VECTOR_LANES];
    for (int lane = 0; lane <= uop_max(node); lane++) numbers[lane].i = lane;
    return uop_lanes(dtype_vector(node->dtype, (int)uop_max(node) + 1), numbers);
  }
  if (is_closer(node)) return widened_closer(state, node);
  int lanes = node->op == OP_INDEX ? 1 : lanes_of_sources(state, node);
  if (lanes == 1)
    return node->op == OP_INDEX && lanes_of_sources(state, node) > 1
               ? node
               : uop_remap(node, &state->copies);
  UOp *sources[3];
  for (uint32_t i = 0; i < node->source_count; i++) {
    UOp *source = node->src[i], *copy = copy_of(state, source);
    sources[i] = source->op == OP_INDEX        ? widened_index(state, source, lanes)
                 : dtype_is_value(copy->dtype) ? uop_broadcast(copy, lanes)
                                               : copy;
  }
  return uop_new(node->op, node->op == OP_STORE ? DT_VOID : dtype_vector(node->dtype, lanes),
                 sources, node->source_count, node->arg);
}

UOp *vectorize(UOp *nest, const FixedRanges *fixed) {
  if (!fixed->vector.count) return nest;
  Vectorizer state = {.ranges = &fixed->vector};
  Order order = toposort(nest);
  map_reserve(&state.copies, order.count);
  for (size_t at = 0; at < order.count; at++)
    map_set(&state.copies, order.items[at], widened(&state, order.items[at]));
  return copy_of(&state, nest);
}
