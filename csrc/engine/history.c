#include "engine/history.h"

#include <stdlib.h>

#include "tensor/graph/body.h"
#include "tensor/graph/gradient.h"

enum {
  NODE_BYTES = 256,        // about what a node of a tensor graph takes
  BYTES_FOR_VISIT = 1024,  // new memory that takes longer to fill than a node does to look at
  LEAST_GROWTH = 64 << 10, // in bytes
  CALLS_IN_CYCLE = 32,     // within which memory that falls and rises again has not grown
  LEAST_GAIN = 2,          // bytes freed for each one stored: an update in place would need none
  MANY_BUFFERS = 16,       // fewer may be the operands of an expression that is still being built
  NODES_FOR_BUFFER = 256,  // that count as one of those
};

// What lives only for a node's sake. Its readers have equal shares in that.
typedef struct {
  double bytes;
  double outdated_bytes; // of values that their Tensors have replaced
  double idle_buffers;   // that the last review found so too
} Weight;

typedef struct {
  uint32_t readers;
  bool is_held;         // by something besides those
  bool is_reached;      // by a gradient from a node that is held
  bool leads_to_target; // a gradient goes on from it to a node that is held
  bool stays;           // whatever is computed and cut
  bool must_wait;       // it cannot be computed now
  bool keeps_graphs;    // computing it takes a node that must not be cut
  uint32_t versions;    // the longest series of outdated values that computing it takes
  Weight weight;
} Standing;

typedef struct {
  Order order;
  Standing *standings;
} Review;

static Standing *standing_of(const Review *review, const UOp *node) {
  return &review->standings[order_position(&review->order, node)];
}

static uint32_t sources_of(const UOp *node) {
  return tensor_is_generated(node) ? 0 : node->source_count;
}

static bool may_be_target(const UOp *node, const Standing *standing) {
  bool is_nameless =
      node->op == OP_BUFFER || (tensor_is_generated(node) && tensor_is_literal(node));
  return node->op == OP_TRACK || (standing->is_held && dtype_is_float(node->dtype) && !is_nameless);
}

static bool can_cut(const UOp *node, const Standing *standing) {
  return node == node->tensor->base && tensor_has_history(node) && !node->tensor->is_exposed &&
         !(standing->is_reached && standing->leads_to_target);
}

static Review review_of_tensors(void) {
  Review review = {0};
  UOpList roots = nodes_with_history();
  for (size_t i = 0; i < roots.count; i++)
    order_extend(&review.order, roots.items[i], tensor_is_generated);
  review.standings = SCRATCH(Standing, review.order.count);
  for (size_t at = review.order.count; at-- > 0;) {
    const UOp *node = review.order.items[at];
    Standing *own = &review.standings[at];
    own->is_held = node_uses(node) > own->readers || node->tensor->is_exposed;
    own->is_reached |= own->is_held;
    for (uint32_t i = 0; i < sources_of(node); i++) {
      Standing *source = standing_of(&review, node->src[i]);
      source->readers++;
      source->is_reached |= own->is_reached && !stops_gradients(node);
    }
  }
  for (size_t at = 0; at < review.order.count; at++) {
    const UOp *node = review.order.items[at];
    for (uint32_t i = 0; !stops_gradients(node) && i < node->source_count; i++) {
      const Standing *source = standing_of(&review, node->src[i]);
      review.standings[at].leads_to_target |=
          source->leads_to_target || may_be_target(node->src[i], source);
    }
  }
  return review;
}

static void find_what_stays(const Review *review) {
  for (size_t at = review->order.count; at-- > 0;) {
    const UOp *node = review->order.items[at];
    Standing *own = &review->standings[at];
    own->stays |= own->is_held;
    for (uint32_t i = 0; own->stays && !can_cut(node, own) && i < sources_of(node); i++)
      standing_of(review, node->src[i])->stays = true;
  }
}

// The memory that a node names itself, or NULL.
static const Buffer *own_buffer(const UOp *node) {
  const UOp *buffer = node->op == OP_BUFFER ? node : node->tensor->result;
  return buffer ? (Buffer *)buffer->tensor->storage : NULL;
}

static Weight own_weight(const UOp *node) {
  const Buffer *buffer = own_buffer(node);
  const UOp *result = node->tensor->result;
  bool is_alone = buffer && buffer->memory && storage_uses(&buffer->storage) == 1 &&
                  (!result || node_uses(result) == 1);
  return (Weight){NODE_BYTES + (is_alone ? (double)buffer_bytes(buffer) : 0), 0,
                  node->tensor->was_idle * (is_alone + 1.0 / NODES_FOR_BUFFER)};
}

// A run that is under way may overwrite its inputs, and another library's writes must still show.
static bool must_wait_itself(const UOp *node) {
  const Buffer *buffer = own_buffer(node);
  return node->tensor->reads_parameter || (node->tensor->has_failed && !buffer) ||
         (buffer ? buffer->readers || buffer->is_shared || !buffer->storage.is_filled
                 : node->op == OP_BUFFER);
}

static void weigh(const Review *review, UOp *node, Standing *own) {
  Weight *total = &own->weight;
  *total = own_weight(node);
  own->must_wait = must_wait_itself(node);
  bool is_stored = node == node->tensor->base && tensor_stored(node);
  bool is_pending = node == node->tensor->base && !is_stored && tensor_has_history(node);
  for (uint32_t i = 0; i < sources_of(node); i++) {
    const Standing *source = standing_of(review, node->src[i]);
    own->keeps_graphs |= !is_stored && source->keeps_graphs;
    own->versions = is_stored ? 0 : MAX(own->versions, source->versions);
    own->must_wait |= source->must_wait && (!is_stored || tensor_is_cut(node));
    if (source->stays) continue;
    total->bytes += source->weight.bytes / source->readers;
    total->outdated_bytes += source->weight.outdated_bytes / source->readers;
    total->idle_buffers += source->weight.idle_buffers / source->readers;
  }
  if (is_stored && node->tensor->is_outdated) total->outdated_bytes = total->bytes;
  bool is_old_version = is_pending && node->tensor->is_outdated;
  own->versions += is_old_version;
  own->keeps_graphs |= is_pending && !can_cut(node, own);
  own->must_wait |= is_old_version && !can_cut(node, own); // it would be stored for good
  node->tensor->was_idle = !own->stays;
}

static double least_gain(UOp *node) {
  return LEAST_GAIN * (NODE_BYTES + (double)tensor_size(node) * dtype_bytes(node->dtype));
}

typedef struct {
  UOp *node;
  const Standing *standing;
} Choice;
typedef LIST(Choice) Choices;

// What reads a tensor between its updates comes before the next, which can then be made in place.
static int compare_choices(const void *first, const void *second) {
  const Choice *a = first, *b = second;
  if (a->standing->versions != b->standing->versions)
    return a->standing->versions < b->standing->versions ? -1 : 1;
  if (tensor_size(a->node) != tensor_size(b->node))
    return tensor_size(a->node) < tensor_size(b->node) ? -1 : 1;
  return (a->standing > b->standing) - (a->standing < b->standing);
}

// Claims them. Old versions show at once that a value has been left behind. Other memory does only
// once there is much of it, which has been idle for a while.
static Choices worth_computing(const Review *review) {
  UOpList gainful = {0};
  Choices chosen = {0};
  double idle_buffers = 0;
  find_what_stays(review);
  for (size_t at = 0; at < review->order.count; at++) {
    UOp *node = review->order.items[at];
    Standing *own = &review->standings[at];
    weigh(review, node, own);
    if (!own->stays || own->must_wait || !can_cut(node, own) || tensor_stored(node) ||
        own->weight.bytes < least_gain(node))
      continue;
    LIST_PUSH(gainful, node);
    idle_buffers += own->weight.idle_buffers;
  }
  for (size_t i = 0; i < gainful.count; i++) {
    const Standing *standing = standing_of(review, gainful.items[i]);
    Weight weight = standing->weight;
    if (weight.outdated_bytes >= least_gain(gainful.items[i]) ||
        (weight.idle_buffers && idle_buffers >= MANY_BUFFERS))
      LIST_PUSH(chosen, (Choice){claim_node(gainful.items[i]), standing});
  }
  if (chosen.count) qsort(chosen.items, chosen.count, sizeof(Choice), compare_choices);
  return chosen;
}

static void cut_what_is_stored(const Review *review) {
  for (size_t at = 0; at < review->order.count; at++) {
    UOp *node = review->order.items[at];
    if (can_cut(node, &review->standings[at]) && tensor_stored(node)) tensor_cut(node);
  }
}

static void compute(void *data) {
  const Choice *choice = data;
  RunOptions options = current_options();
  (choice->standing->keeps_graphs ? realize_keeping_graphs : realize)(&choice->node, 1, &options);
}

typedef struct {
  size_t visited, unvisited; // nodes, before any was freed
  bool has_computed;
} Outcome;

static Outcome outcome_of(const Review *review, bool has_computed) {
  return (Outcome){review->order.count, object_interned_count() - review->order.count,
                   has_computed};
}

// One at a time, so that their plans recur.
static void cut_and_compute(void *data) {
  Outcome *outcome = data;
  Review review = review_of_tensors();
  Choices chosen = worth_computing(&review);
  cut_what_is_stored(&review);
  *outcome = outcome_of(&review, chosen.count);
  for (Choice *choice = chosen.items; choice < chosen.items + chosen.count; choice++) {
    ErrorKind error = scope_run(compute, choice);
    if (error == ERROR_HOST) fail(error, "%s", error_message());
    choice->node->tensor->has_failed = error;
  }
}

// With a new review, since other threads may have built on the graphs meanwhile.
static void cut_again(void *data) {
  Review review = review_of_tensors();
  cut_what_is_stored(&review);
  *(Outcome *)data = outcome_of(&review, false);
}

static double bytes_taken(void) {
  return counters.bytes_in_use + NODE_BYTES * (double)object_interned_count();
}

// As the last review left things, but lower if they have fallen since.
static struct {
  double bytes;
  double other_nodes, visited_nodes;
  size_t calls_since;
} last;

static bool has_grown(void) {
  double bytes = bytes_taken();
  if (++last.calls_since > CALLS_IN_CYCLE) last.bytes = MIN(last.bytes, bytes);
  last.visited_nodes = MIN(last.visited_nodes, (double)object_interned_count() - last.other_nodes);
  return bytes - last.bytes > MAX(BYTES_FOR_VISIT * last.visited_nodes, LEAST_GROWTH);
}

void trim_histories(void) {
  if (!has_grown() || recorder || body_trace) return;
  Outcome outcome;
  last.bytes = bytes_taken(); // for a signal's handler, or another thread
  scope_nest(cut_and_compute, &outcome);
  if (outcome.has_computed) scope_nest(cut_again, &outcome);
  last.bytes = bytes_taken();
  last.other_nodes = (double)outcome.unvisited;
  last.visited_nodes = (double)outcome.visited;
  last.calls_since = 0;
}
