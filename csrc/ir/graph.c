#include "ir/graph.h"

#include <stdlib.h>

typedef struct {
  UOp *node;
  size_t next_source;
} Visit;

static void order_append(Order *order, UOp *node) {
  map_set_index(&order->positions, node, order->count);
  LIST_PUSH(*order, node);
}

void order_extend(Order *order, UOp *root, bool (*is_leaf)(const UOp *)) {
  if (map_get(&order->positions, root)) return;
  LIST(Visit) stack = {0};
  LIST_PUSH(stack, (Visit){root, 0});
  while (stack.count) {
    Visit *top = &LIST_LAST(stack);
    UOp *node = top->node;
    if (top->next_source == node->source_count || (is_leaf && !top->next_source && is_leaf(node))) {
      order_append(order, node);
      stack.count--;
      continue;
    }
    UOp *source = node->src[top->next_source++];
    if (!map_get(&order->positions, source)) LIST_PUSH(stack, (Visit){source, 0});
  }
  scratch_discard(stack.items, stack.capacity * sizeof(Visit));
}

static bool is_any(const UOp *node) {
  (void)node;
  return true;
}

void order_add_leaf(Order *order, UOp *node) { order_extend(order, node, is_any); }

Order toposort(UOp *root) {
  Order order = {0};
  order_extend(&order, root, NULL);
  return order;
}

typedef struct {
  Arg value;
  uint32_t next_part;
} ArgVisit;

// A node's parts are its sources and then its argument; a box's are its items.
static bool take_part(ArgVisit *visit, Arg *part) {
  Arg value = visit->value;
  uint32_t at = visit->next_part++;
  if (value.kind != ARG_UOP) {
    if (at < value.box->count) *part = arg_item(value, at);
    return at < value.box->count;
  }
  *part = at < value.uop->source_count ? arg_uop(value.uop->src[at]) : value.uop->arg;
  return at <= value.uop->source_count;
}

Order toposort_with_args(UOp *root) {
  Order order = {0};
  Map seen_boxes = {0};
  LIST(ArgVisit) stack = {0};
  LIST_PUSH(stack, (ArgVisit){arg_uop(root), 0});
  while (stack.count) {
    Arg part = NO_ARG;
    if (!take_part(&LIST_LAST(stack), &part)) {
      Arg done = stack.items[--stack.count].value;
      if (done.kind == ARG_UOP)
        order_append(&order, done.uop);
      else
        map_set(&seen_boxes, done.box, done.box);
    } else if (part.kind == ARG_UOP ? !map_get(&order.positions, part.uop)
                                    : part.kind >= ARG_TUPLE && !map_get(&seen_boxes, part.box)) {
      LIST_PUSH(stack, (ArgVisit){part, 0});
    }
  }
  return order;
}

UOp *uop_remap(UOp *node, const Map *replacements) {
  UOp *few[16];
  UOp **sources = node->source_count <= COUNT_OF(few) ? few : SCRATCH(UOp *, node->source_count);
  for (uint32_t i = 0; i < node->source_count; i++) {
    UOp *replacement = map_get(replacements, node->src[i]);
    sources[i] = replacement ? replacement : node->src[i];
  }
  return uop_with_sources(node, sources);
}

// The map doubles as the record of finished nodes, so no order needs to be made first.
static UOp *rebuild(UOp *root, Map *done, UOp *(*visit)(UOp *, UOp *, void *), void *context) {
  LIST(Visit) stack = {0};
  if (!map_get(done, root)) LIST_PUSH(stack, (Visit){root, 0});
  while (stack.count) {
    Visit *top = &LIST_LAST(stack);
    UOp *node = top->node;
    if (top->next_source < node->source_count) {
      UOp *source = node->src[top->next_source++];
      if (!map_get(done, source)) LIST_PUSH(stack, (Visit){source, 0});
      continue;
    }
    UOp *copy = uop_remap(node, done);
    map_set(done, node, visit ? visit(node, copy, context) : copy);
    stack.count--;
  }
  return map_get(done, root);
}

UOp *graph_map(UOp *root, UOp *(*visit)(UOp *, UOp *, void *), void *context) {
  Map done = {0};
  return rebuild(root, &done, visit, context);
}

UOp *graph_substitute(UOp *root, Map *replacements) {
  return rebuild(root, replacements, NULL, NULL);
}

// Only a few levels are searched, so that a comparison takes constant time.
static const UOp *leading_leaf(const UOp *node) {
  for (int depth = 0; depth < 8 && node->source_count && node->op != OP_RANGE; depth++)
    node = node->src[0];
  return node;
}

#define ORDER_BY(a, b)                                                                             \
  do {                                                                                             \
    if ((a) != (b)) return (a) < (b) ? -1 : 1;                                                     \
  } while (0)

int uop_compare(const UOp *a, const UOp *b) {
  if (a == b) return 0;
  ORDER_BY(uop_is_const(a), uop_is_const(b));
  const UOp *first = leading_leaf(a), *second = leading_leaf(b);
  if (first != second) {
    ORDER_BY(first->op, second->op);
    int by_name = first->op == OP_RANGE ? 0 : strcmp(uop_name(first), uop_name(second));
    ORDER_BY(by_name, 0);
    ORDER_BY(first->arg.kind, second->arg.kind);
    if (first->arg.kind == ARG_INT) ORDER_BY(first->arg.integer, second->arg.integer);
  }
  ORDER_BY(a->op, b->op);
  ORDER_BY(a->object.hash, b->object.hash);
  return (uintptr_t)a < (uintptr_t)b ? -1 : 1;
}

static int compare_entries(const void *a, const void *b) {
  return uop_compare(*(UOp *const *)a, *(UOp *const *)b);
}

void uops_sort(UOp **nodes, size_t count) {
  if (count > 1) qsort(nodes, count, sizeof(UOp *), compare_entries);
}
