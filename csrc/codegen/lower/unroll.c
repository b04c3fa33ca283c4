#include "codegen/nest/loopify.h"
#include "codegen/nest/nest.h"
#include "ir/build.h"

static bool closes(const UOp *node, const UOp *range) {
  for (uint32_t i = 1; is_closer(node) && i < node->source_count; i++)
    if (node->src[i] == range) return true;
  return false;
}

UOpList cone_of(UOp *root, const UOp *range) {
  Order order = toposort(root);
  UOpList cone = {0};
  Map varying = {0};
  for (size_t at = order_position(&order, range); at < order.count; at++) {
    UOp *node = order.items[at];
    bool varies = node == range;
    for (uint32_t i = 0; !varies && i < node->source_count; i++)
      varies = map_get(&varying, node->src[i]);
    if (!varies || closes(node, range)) continue;
    map_set(&varying, node, node);
    LIST_PUSH(cone, node);
  }
  if (cone.count && LIST_LAST(cone) != root) cone.count = 0;
  return cone;
}

// The copies share their inner loops, so the linearizer runs them side by side in one.
static UOp *unroll_range(const UOp *closer, UOp *body, UOp *range) {
  UOpList cone = cone_of(body, range);
  size_t count = (size_t)uop_max(range) + 1;
  UOp **copies = SCRATCH(UOp *, count);
  Map current = {0};
  map_reserve(&current, cone.count);
  for (size_t copy = 0; copy < count; copy++) {
    map_set(&current, range, int_like(range, copy));
    for (size_t at = 1; at < cone.count; at++)
      map_set(&current, cone.items[at], uop_remap(cone.items[at], &current));
    copies[copy] = cone.count ? map_get(&current, body) : body;
  }
  if (closer->op == OP_END) return uop_sink(copies, count);
  for (; count > 1; count = (count + 1) / 2)
    for (size_t i = 0; i < count; i += 2)
      copies[i / 2] = i + 1 < count ? uop_accumulate((Op)closer->arg.bits, copies[i], copies[i + 1])
                                    : copies[i];
  return copies[0];
}

static UOp *unroll_closer(UOp *original, UOp *closer, void *unrolled) {
  if (!is_closer(original)) return closer;
  UOp *body = closer->src[0];
  UOpList kept = {0};
  for (uint32_t i = 1; i < closer->source_count; i++) {
    if (map_get(unrolled, closer->src[i]))
      body = unroll_range(closer, body, closer->src[i]);
    else if (closer->op == OP_END || closer->src[i]->op == OP_RANGE) // or it has one trip
      LIST_PUSH(kept, closer->src[i]);
  }
  return close_loops(closer, body, kept.items, kept.count);
}

UOp *unroll(UOp *nest, const FixedRanges *fixed) {
  return fixed->unrolled.count ? graph_map(nest, unroll_closer, (void *)&fixed->unrolled) : nest;
}
