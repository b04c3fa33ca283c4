// Walks over whole graphs. None recurses, and each visits a shared node once.
#pragma once

#include "base/map.h"
#include "ir/uop.h"

// Nodes with their sources before them, and the position of each.
typedef struct {
  UOp **items;
  size_t count, capacity;
  Map positions;
} Order;

// Appends the nodes under `root` that the order lacks, not looking below those that `is_leaf`
// picks, if it is given.
void order_extend(Order *order, UOp *root, bool (*is_leaf)(const UOp *));
// Appends the node if the order lacks it, and nothing under it.
void order_add_leaf(Order *order, UOp *node);
Order toposort(UOp *root);
// Also visits the nodes inside arguments, such as symbolic sizes.
Order toposort_with_args(UOp *root);
static inline size_t order_position(const Order *order, const UOp *node) {
  return (size_t)map_get_index(&order->positions, node);
}

// The node over the replacements of its sources. A source without one stays.
UOp *uop_remap(UOp *node, const Map *replacements);

// Rebuilds a graph from the leaves up. `visit` gets each original node and its copy over the new
// sources, and returns the replacement.
UOp *graph_map(UOp *root, UOp *(*visit)(UOp *original, UOp *copy, void *context), void *context);

// Makes all replacements at once, without looking inside them. Adds to the map.
UOp *graph_substitute(UOp *root, Map *replacements);
static inline UOp *substituted(UOp *root, UOp *old, UOp *new) {
  Map replacements = {0};
  map_set(&replacements, old, new);
  return graph_substitute(root, &replacements);
}

// A total order that is the same in every process: by leading variable, with constants last.
int uop_compare(const UOp *a, const UOp *b);
void uops_sort(UOp **nodes, size_t count);
