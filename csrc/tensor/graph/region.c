#include "tensor/graph/region.h"

#include "tensor/graph/loop.h"

void region_add_input(Region *region, UOp *input) {
  uint64_t serial = input->tensor->serial;
  region->first_serial = region->members.count ? MIN(region->first_serial, serial) : serial;
  map_set(&region->members, input, input);
  map_set(&region->seen, input, input);
}

static bool is_settled(const Region *region, const UOp *node) {
  return node->tensor->serial < region->first_serial || tensor_is_generated(node) ||
         map_get(&region->seen, node);
}

UOp *region_copy(Region *region, UOp *root, Map *copies) {
  UOpList stack = {0};
  if (region->members.count) LIST_PUSH(stack, root);
  while (stack.count) {
    UOp *node = LIST_LAST(stack);
    size_t depth = stack.count;
    bool is_member = false;
    for (uint32_t i = 0; !is_settled(region, node) && i < node->source_count; i++) {
      if (!is_settled(region, node->src[i])) LIST_PUSH(stack, node->src[i]);
      is_member |= map_get(&region->members, node->src[i]) != NULL;
    }
    if (stack.count > depth) continue;
    stack.count--;
    map_set(&region->seen, node, node);
    if (!is_member) continue;
    map_set(&region->members, node, node);
    map_set(copies, node, tensor_remap(node, copies));
  }
  return map_get(&region->members, root) ? map_get(copies, root) : root;
}
