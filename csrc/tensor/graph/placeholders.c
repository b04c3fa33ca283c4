#include "tensor/graph/placeholders.h"

#include "ir/build.h"
#include "ir/graph.h"
#include "ir/print.h"

static UOp *meaning(UOp *original, UOp *copy, void *context) {
  (void)context;
  return original->op == OP_PLACEHOLDER ? copy->src[0] : copy;
}

static bool is_users_range(const UOp *node) {
  return node->op == OP_RANGE && has_axis_type(node->arg);
}

enum { OPEN = 1, ENDED = 2 };

// `states` gets, for each node, whether it is in the loop and whether it comes after it.
static void check_ended_once(const Order *order, const UOp *range, uint8_t *states) {
  for (size_t at = 0; at < order->count; at++) {
    const UOp *node = order->items[at];
    bool ends = false;
    uint8_t state = node == range ? OPEN : 0;
    for (uint32_t i = 0; i < node->source_count; i++) {
      state |= states[order_position(order, node->src[i])];
      ends |= i && node->src[i] == range && (node->op == OP_END || node->op == OP_REDUCE);
    }
    if (state == (OPEN | ENDED) && node->op != OP_SINK) {
      Text id = {0};
      print_arg(&id, arg_item(range->arg, 0));
      fail(ERROR_VALUE,
           "range %s is used after its loop has ended: the second loop needs another id",
           text_string(&id));
    }
    states[at] = ends ? ENDED : state;
  }
}

// Numbers follow the ids, which order the loops that are never ended, and tell axis types apart.
static UOp *numbered(UOp *original, UOp *copy, void *count) {
  if (!is_users_range(original)) return copy;
  int64_t id = (int32_t)arg_item(original->arg, 0).integer;
  return uop_range(copy->src[0], copy->src[1], (id + 1) * (1 << 16) + (*(int64_t *)count)++);
}

UOp *without_placeholders(UOp *sink) {
  sink = graph_map(uop_sink(sink->src, sink->source_count), meaning, NULL);
  Order order = toposort(sink);
  uint8_t *states = SCRATCH(uint8_t, order.count);
  for (size_t at = 0; at < order.count; at++)
    if (is_users_range(order.items[at])) check_ended_once(&order, order.items[at], states);
  return graph_map(sink, numbered, &(int64_t){0});
}
