// Matrix products and convolutions by work groups. A group computes one tile of the outputs, and
// copies the operands through shared memory a slice at a time. TILE multiplies them with ordinary
// arithmetic, and TC with tensor cores. Either takes the place of all other transforms. The tile of
// a product with few rows or columns is thin, and has them all.
#pragma once

#include "codegen/nest/survey.h"

// Axes that are counted as one.
typedef struct {
  AxisSet axes;
  Size length;
} Extent;

// A kernel whose one reduction sums the product of two operands, which may be any expressions. They
// are words of bytes if its terms are SDOTs or USDOTs.
typedef struct {
  UOp *reduce, *operands[2];
  Extent sides[2]; // the outputs that only one operand depends on: the rows, then the columns
  Extent batch, depth;
} Product;

static inline bool is_of_words(const Product *product) {
  return product->reduce->src[0]->op != OP_MUL;
}

bool product_of(const Kernel *kernel, Product *product);
// NULL if the kernel can take this TILE or TC.
const char *why_not_tiled(const Kernel *kernel, Opt opt);
// The nest of a kernel that has taken one, with no lanes, copies or reductions left to lower.
UOp *build_tiles(const Kernel *kernel);
