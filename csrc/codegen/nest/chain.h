// A chain of two products, such as attention. The first makes a *score* for each row and key. The
// second sums over the keys, and its left operand is an elementwise function of the scores and of
// *totals*, which are reductions over a row's keys. TILE and TC make one kernel of a chain and its
// producers, in which the scores are computed again for each pass over the keys, and never stored.
#pragma once

#include "codegen/nest/survey.h"

enum { FEWEST_CHAIN_ROWS = 16, MOST_CHAIN_ROWS = 64, MOST_TOTALS = 4 };

// A reduction over the chain's `key`. Other expressions read it as the LOAD `stand_in`.
typedef struct {
  UOp *reduce, *stand_in;
  int pass; // the first in which the totals that it reads are known, counted from 0
} Total;

struct ProductChain {
  const Target *target;
  UOp *row, *key, *depth, *column; // RANGEs
  UOpList batch;                   // the other outputs' RANGEs, outermost first
  UOp *queries, *keys, *score;     // the first product's operands, and its stand-in
  Total totals[MOST_TOTALS], sum;  // the last is the second product, and is in the last pass
  int total_count;
  UOp *weights, *values, *shown; // its terms are WHERE(shown, weights * values, 0)
  UOp *stores;
};

// NULL if the kernel and its producers are no such chain.
const ProductChain *chain_of(const Kernel *kernel);

// chain_tiles.c. The amount of a TILE or TC is the rows of a work group.
const char *why_chain_not_tiled(const ProductChain *chain, Opt opt);
UOp *build_chain_tiles(const ProductChain *chain, Opt opt);
