// How much one kernel can take, and where to cut one that would take more.
//
// Cuts are made from the inputs up, so a long sum becomes a chain of equal kernels that each add a
// few terms to the total so far, in whichever order its operands were written.
#pragma once

#include "base/processor.h"
#include "ir/graph.h"

typedef struct {
  double nodes;
  double reads;       // distinct values in memory
  double temporaries; // those of them that are large, and are stored for this kernel alone
  double products;    // reductions that are worth tiling
  double loops;       // of the other reductions
} Bulk;

// With no more loops than this, outputs of any rank and all their cuts stay within MAX_AXES.
enum { MOST_KERNEL_NODES = 1024, MOST_KERNEL_READS = 64, MOST_KERNEL_LOOPS = 16 };

// What a node adds to a kernel that computes it, apart from its sources.
Bulk own_bulk(UOp *node, const Processor *processor);
void add_bulk(Bulk *total, Bulk more, double times);
bool is_too_bulky(Bulk bulk);
// Whether the reductions alone are too many, or would keep a product from its tiles.
bool has_too_many_sums(Bulk bulk);
// Whether a value that is stored for one reader counts as a temporary.
bool is_large_temporary(UOp *node);

// How many pieces a product's sum is best cut into, for their panels to stay in the cache; or 0.
int64_t pieces_of_product(UOp *reduce, const Processor *cpu);

// One for each node of an order.
typedef struct {
  const Processor *processor; // if it is computed in a kernel that is too bulky; otherwise NULL
  int copies;                 // of it in such kernels
  bool is_stored, is_temporary;
  bool is_cut; // the answer: it is to be stored too
} Piece;

void cut_into_pieces(const Order *order, Piece *pieces);
