#include "tensor/kernels/split_cat.h"

#include "tensor/graph/arithmetic.h"
#include "tensor/graph/routine.h"

enum { FUSED_PIECES = 8, PIECES_IN_GROUP = 16 };

static Map reduced_nodes(const Order *order) {
  Map reduced = {0};
  for (size_t at = order->count; at-- > 0;) {
    const UOp *node = order->items[at];
    bool passes = op_is_elementwise(node->op) || node->op == OP_VIEW;
    if (node->op != OP_REDUCE_AXIS && node->op != OP_SCAN && !(passes && map_get(&reduced, node)))
      continue;
    for (uint32_t i = 0; i < node->source_count; i++) map_set(&reduced, node->src[i], node->src[i]);
  }
  return reduced;
}

static Map depths_of_cats(const Order *order) {
  Map depths = {0};
  for (size_t at = order->count; at-- > 0;) {
    UOp *cat = order->items[at];
    for (uint32_t i = 0; cat->op == OP_CAT && i < cat->source_count; i++) {
      UOp *below = cat->src[i]->tensor->base;
      if (below->op != OP_CAT) continue;
      ptrdiff_t depth = MAX(map_get_index(&depths, cat), 0) + !arg_same(cat->arg, below->arg);
      map_set_index(&depths, below, (size_t)MAX(depth, map_get_index(&depths, below)));
    }
  }
  return depths;
}

CatReaders cat_readers(const Order *order, UOp *const *roots, size_t count) {
  Map readers = {0}, inner = {0};
  for (UOp **node = order->items; node < order->items + order->count; node++) {
    for (uint32_t i = 0; i < (*node)->source_count; i++) {
      UOp *cat = (*node)->src[i];
      if (cat->op != OP_CAT) continue;
      bool takes_it = (*node)->op == OP_CONTIGUOUS ||
                      ((*node)->op == OP_CAT && arg_same((*node)->arg, cat->arg));
      map_set(&inner, cat, takes_it && !map_get(&readers, cat) ? cat : NULL);
      map_set(&readers, cat, *node);
    }
  }
  for (size_t i = 0; inner.count && i < count; i++) map_set(&inner, roots[i], NULL);
  return readers.count ? (CatReaders){inner, reduced_nodes(order), depths_of_cats(order)}
                       : (CatReaders){0};
}

// From left to right, through the inner CATs, without those that are empty.
static UOpList pieces_of(UOp *cat) {
  UOpList pieces = {0}, stack = {0};
  LIST_PUSH(stack, cat);
  while (stack.count) {
    UOp *node = stack.items[--stack.count];
    for (uint32_t i = node->op == OP_CAT ? node->source_count : 0; i-- > 0;)
      LIST_PUSH(stack, node->src[i]);
    if (node->op != OP_CAT && tensor_size(node)) LIST_PUSH(pieces, node);
  }
  if (!pieces.count) LIST_PUSH(pieces, cat->src[0]); // its variables can only be 0
  return pieces;
}

// Or CATs that differ only in how they are nested would become one node, with one slot.
static UOp *set_apart(UOp *node) { return tensor_mark(node, OP_ALIAS); }

static UOp *selected(UOp *const *pieces, size_t count, int axis) {
  if (count == 1) return pieces[0];
  Size total = arg_int(0), start = arg_int(0);
  for (size_t i = 0; i < count; i++) total = size_add(total, tensor_view(pieces[i]).shape[axis]);
  Arg pairs[MAX_RANK], device = tensor_device(pieces[0]);
  int rank = tensor_view(pieces[0]).rank;
  for (int other = 0; other < rank; other++) pairs[other] = TUPLE(arg_int(0), arg_int(0));
  UOp *result = NULL;
  for (size_t i = 0; i < count; i++) {
    Size end = size_add(start, tensor_view(pieces[i]).shape[axis]);
    pairs[axis] = TUPLE(start, size_sub(total, end));
    // Unlike tensor_move(), this does not ask for the values of the variables.
    const TensorInfo *piece = pieces[i]->tensor;
    UOp *padded =
        tensor_through(piece->base, tracker_move(piece->tracker, OP_PAD, arg_tuple(pairs, rank)));
    if (result) {
      UOp *places = tensor_positions(device, tensor_shape(padded), axis);
      UOp *limit = tensor_literal(device, size_to_uop(start, places->dtype), tensor_shape(padded));
      padded = choose(binary(OP_CMPLT, places, limit), result, padded);
    }
    result = i ? padded : set_apart(padded);
    start = end;
  }
  return result;
}

static UOp *selected_in_groups(UOpList pieces, int axis, bool stores_groups) {
  while (pieces.count > PIECES_IN_GROUP) {
    size_t groups = 0;
    for (size_t first = 0; first < pieces.count; first += PIECES_IN_GROUP) {
      UOp *group = selected(pieces.items + first, MIN(pieces.count - first, PIECES_IN_GROUP), axis);
      pieces.items[groups++] = stores_groups ? tensor_contiguous(group) : group;
    }
    pieces.count = groups;
  }
  return selected(pieces.items, pieces.count, axis);
}

static UOp *copied(UOp *cat, UOpList pieces) {
  UOp **operands = SCRATCH(UOp *, pieces.count + 1);
  operands[0] = cat;
  memcpy(operands + 1, pieces.items, pieces.count * sizeof(UOp *));
  operands[1] = set_apart(operands[1]);
  return tensor_routine("cat", TUPLE(cat->arg), operands, 1, pieces.count + 1)[0];
}

static bool may_be_empty(UOp *piece) { return size_min(tracker_size(piece->tensor->tracker)) < 1; }

// The loops of a reduction are not cut between pieces, so every vector would be masked for each.
static bool is_better_stored(UOp *cat, size_t count, const Processor *processor) {
  View view = tensor_view(cat);
  int axis = (int)cat->arg.integer, bytes = dtype_bytes(cat->dtype);
  Wide row = size_max(size_product(view.shape + axis + 1, view.rank - axis - 1));
  return !processor->is_gpu && count > 2 && size_max(view.shape[axis]) > (Wide)count &&
         row * bytes < processor->vector_bytes &&
         tensor_size(cat) >= processor->cached_bytes / bytes;
}

static UOp *joined(UOp *cat, bool is_reduced, const Processor *processor) {
  UOpList pieces = pieces_of(cat);
  if (pieces.count == 1) return tensor_clone(pieces.items[0], OP_ALIAS);
  bool is_small = tensor_size(cat) <= (processor->is_gpu ? 0 : processor->call_operations);
  bool is_copied = pieces.count > FUSED_PIECES && !is_small && !processor->is_gpu;
  for (size_t i = 0; is_copied && i < pieces.count; i++) is_copied = !may_be_empty(pieces.items[i]);
  if (is_copied) return copied(cat, pieces);
  UOp *whole = selected_in_groups(pieces, (int)cat->arg.integer, !is_small);
  return is_reduced && is_better_stored(cat, pieces.count, processor) ? tensor_contiguous(whole)
                                                                      : whole;
}

// The pieces of a first axis are told apart by whole offsets. Below the gates of two more axes,
// those are no longer sums of the loops' counters, so no loop could be cut between them.
static bool is_too_deep(UOp *cat, ptrdiff_t depth, const Processor *processor) {
  return depth >= 2 && !processor->is_gpu &&
         size_is(size_product(tensor_view(cat).shape, (int)cat->arg.integer), 1) &&
         tensor_size(cat) >= processor->cached_bytes / dtype_bytes(cat->dtype);
}

UOp *split_cat(const CatReaders *readers, const UOp *node, UOp *copy, const Processor *processor) {
  if (copy->op == OP_CONTIGUOUS && copy->src[0]->op == OP_CAT)
    return tensor_contiguous(joined(copy->src[0], false, processor));
  if (copy->op != OP_CAT || map_get(&readers->inner, node)) return NULL;
  UOp *whole = joined(copy, map_get(&readers->reduced, node), processor);
  return is_too_deep(copy, map_get_index(&readers->depths, node), processor)
             ? tensor_contiguous(whole)
             : whole;
}
