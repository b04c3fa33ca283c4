#include "tensor/kernels/bulk.h"

#include "tensor/graph/node.h"
#include "tensor/kernels/contraction.h"

enum { PRODUCTS_IN_CPU_KERNEL = 4, MOST_TEMPORARIES = 8, LARGE_BYTES = 256 << 10 };

// The partial results take at most a quarter of the operands' memory. A sum that is no longer than
// the sides is left whole, since a producer may be making its rows.
int64_t pieces_of_product(UOp *reduce, const Processor *cpu) {
  double terms = (double)tensor_size(reduce->src[0]) / (double)MAX(tensor_size(reduce), 1),
         cached = (double)cpu->cached_bytes / cpu->cache_line;
  if (terms < 2 * cached || !view_is_known(tensor_view(reduce->src[0]))) return 0;
  ProductSides sides = sides_of_product(reduce, cpu);
  int64_t pieces = (int64_t)(terms / MAX(cached, 2 * sides.shorter));
  return sides.shorter && terms >= 2 * sides.longer && pieces > 1 ? pieces : 0;
}

// A product counts for its share of a kernel, and a GPU can tile only one.
Bulk own_bulk(UOp *node, const Processor *processor) {
  if (node->op != OP_REDUCE_AXIS) return (Bulk){.nodes = 1};
  double axes = arg_item(node->arg, 1).box->count,
         share = processor->is_gpu ? 1 : 1.0 / PRODUCTS_IN_CPU_KERNEL;
  if (!sides_of_product(node, processor).shorter) return (Bulk){.nodes = 1, .loops = axes};
  return (Bulk){.nodes = 1, .products = MIN(MAX(share, axes / MOST_KERNEL_LOOPS), 1)};
}

void add_bulk(Bulk *total, Bulk more, double times) {
  total->nodes += times * more.nodes;
  total->reads += times * more.reads;
  total->temporaries += times * more.temporaries;
  total->products += times * more.products;
  total->loops += times * more.loops;
}

static double fullness_of_sums(Bulk bulk) {
  return bulk.products && bulk.loops ? 2 : MAX(bulk.products, bulk.loops / MOST_KERNEL_LOOPS);
}

// Above 1, it is too much.
static double fullness_within(double most_nodes, Bulk bulk) {
  return MAX(MAX(bulk.nodes / most_nodes, fullness_of_sums(bulk)),
             MAX(bulk.reads / MOST_KERNEL_READS, bulk.temporaries / MOST_TEMPORARIES));
}

bool has_too_many_sums(Bulk bulk) { return fullness_of_sums(bulk) > 1; }

bool is_too_bulky(Bulk bulk) { return fullness_within(MOST_KERNEL_NODES, bulk) > 1; }

bool is_large_temporary(UOp *node) {
  return tensor_size(node) >= LARGE_BYTES / dtype_bytes(node->dtype);
}

// Each reader bears an equal share of what is below a node, so that nothing counts twice.
typedef struct {
  Bulk below;
  double readers;
} Burden;

// Shares are only estimates of what several pieces compute, so a piece leaves room in its nodes.
static double fullness(Bulk bulk) { return fullness_within(MOST_KERNEL_NODES / 2.0, bulk); }

static size_t source_position(const Order *order, const UOp *node, uint32_t source) {
  return order_position(order, node->src[source]->tensor->base);
}

static Bulk bulk_with_sources(const Order *order, const Burden *burdens, UOp *node, Piece piece) {
  Bulk total = {0};
  add_bulk(&total, own_bulk(node, piece.processor), piece.copies);
  for (uint32_t i = 0; i < node->source_count; i++) {
    Burden source = burdens[source_position(order, node, i)];
    // A cut would write all the elements once more, which a read of a few does not repay.
    if (tracker_has_mask(node->src[i]->tensor->tracker))
      source.below.reads = source.below.temporaries = 0;
    add_bulk(&total, source.below, 1 / source.readers);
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
      burdens[source].below = (Bulk){.reads = 1};
    }
    if (pieces[at].is_stored)
      burdens[at].below = (Bulk){.reads = 1, .temporaries = pieces[at].is_temporary};
  }
}
