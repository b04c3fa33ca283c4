// How much one kernel can take, and where to cut one that would take more.
//
// Cuts are made from the inputs up, so a long sum becomes a chain of equal kernels that each add a
// few terms to the total so far, in whichever order its operands were written.
#pragma once

#include "base/processor.h"
#include "ir/graph.h"

typedef struct {
  double nodes;
  double reads; // distinct values in memory
  double loops; // those of its reductions, with more for a product, whose panels fill the cache
} Bulk;

// With no more loops than this, outputs of any rank and all their cuts stay within MAX_AXES.
enum { MOST_KERNEL_NODES = 1024, MOST_KERNEL_READS = 64, MOST_KERNEL_LOOPS = 16 };

// What a node adds to the `loops` of a kernel that computes it.
int loops_of(UOp *node, const Processor *processor);
static inline bool is_too_bulky(Bulk bulk) {
  return bulk.nodes > MOST_KERNEL_NODES || bulk.reads > MOST_KERNEL_READS ||
         bulk.loops > MOST_KERNEL_LOOPS;
}

// One for each node of an order.
typedef struct {
  const Processor *processor; // if it is computed in a kernel that is too bulky; otherwise NULL
  int copies;                 // of it in such kernels
  bool is_stored;
  bool is_cut; // the answer: it is to be stored too
} Piece;

void cut_into_pieces(const Order *order, Piece *pieces);
