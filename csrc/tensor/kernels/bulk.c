#include "tensor/kernels/bulk.h"

#include "tensor/graph/node.h"
#include "tensor/kernels/contraction.h"

enum { PRODUCTS_IN_CPU_KERNEL = 4 }; // a GPU can tile a product only if it has no other reduction

static double extent_of(View view, AxisSet axes) {
  double extent = 1;
  for (; axes; axes &= axes - 1) extent *= (double)size_max(view.shape[__builtin_ctzll(axes)]);
  return extent;
}

// A sum of products that is worth tiling.
static bool is_product(UOp *reduce) {
  UOp *terms = reduce->src[0]->tensor->base;
  if (terms->op != OP_MUL) return false;
  AxisSet walked[2] = {0};
  for (int i = 0; i < 2; i++) {
    View factor = tensor_view(terms->src[i]);
    for (int axis = 0; axis < factor.rank; axis++)
      walked[i] |= size_is(factor.strides[axis], 0) ? 0 : axis_bit((size_t)axis);
  }
  Contraction found = contraction_of((Reads){walked, 2, 2});
  View view = tensor_view(terms);
  return MIN(extent_of(view, found.rows), extent_of(view, found.columns)) >= SHORTEST_TILED_SIDE;
}

int loops_of(UOp *node, const Processor *processor) {
  if (node->op != OP_REDUCE_AXIS) return 0;
  int axes = (int)arg_item(node->arg, 1).box->count;
  if (!is_product(node)) return axes;
  return MAX(axes, MOST_KERNEL_LOOPS / (processor->is_gpu ? 1 : PRODUCTS_IN_CPU_KERNEL));
}

// Each reader bears an equal share of what is below a node, so that nothing counts twice.
typedef struct {
  Bulk below;
  double readers;
} Burden;

static const Bulk ONE_READ = {.reads = 1};

// Shares are only estimates of what several pieces compute, so a piece leaves room in its nodes.
static double fullness(Bulk bulk) {
  return MAX(MAX(2 * bulk.nodes / MOST_KERNEL_NODES, bulk.reads / MOST_KERNEL_READS),
             bulk.loops / MOST_KERNEL_LOOPS);
}

static size_t source_position(const Order *order, const UOp *node, uint32_t source) {
  return order_position(order, node->src[source]->tensor->base);
}

static Bulk bulk_with_sources(const Order *order, const Burden *burdens, UOp *node, Piece piece) {
  Bulk total = {piece.copies, 0, piece.copies * loops_of(node, piece.processor)};
  for (uint32_t i = 0; i < node->source_count; i++) {
    Burden source = burdens[source_position(order, node, i)];
    total.nodes += source.below.nodes / source.readers;
    total.loops += source.below.loops / source.readers;
    // A cut would write all the elements once more, which a read of a few does not repay.
    if (!tracker_has_mask(node->src[i]->tensor->tracker))
      total.reads += source.below.reads / source.readers;
  }
  return total;
}

static bool is_bulkier(Bulk a, Bulk b) {
  return fullness(a) == fullness(b) ? a.nodes > b.nodes : fullness(a) > fullness(b);
}

// Of those that the node's kernel computes; -1 if there is none.
static ptrdiff_t bulkiest_source(const Order *order, const Burden *burdens, const UOp *node) {
  ptrdiff_t found = -1;
  for (uint32_t i = 0; i < node->source_count; i++) {
    size_t at = source_position(order, node, i);
    if (burdens[at].below.nodes &&
        (found < 0 || is_bulkier(burdens[at].below, burdens[found].below)))
      found = (ptrdiff_t)at;
  }
  return found;
}

void cut_into_pieces(const Order *order, Piece *pieces) {
  Burden *burdens = SCRATCH(Burden, order->count);
  for (size_t at = 0; at < order->count; at++)
    for (uint32_t i = 0; pieces[at].processor && i < order->items[at]->source_count; i++)
      burdens[source_position(order, order->items[at], i)].readers++;
  for (size_t at = 0; at < order->count; at++) {
    UOp *node = order->items[at];
    while (pieces[at].processor) {
      burdens[at].below = bulk_with_sources(order, burdens, node, pieces[at]);
      // The terms of a reduction may be far too many to store.
      if (fullness(burdens[at].below) <= 1 || node->op == OP_REDUCE_AXIS) break;
      ptrdiff_t source = bulkiest_source(order, burdens, node);
      if (source < 0) break;
      pieces[source].is_cut = true;
      burdens[source].below = ONE_READ;
    }
    if (pieces[at].is_stored) burdens[at].below = ONE_READ;
  }
}
