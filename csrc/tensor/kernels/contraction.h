// The one test for a contraction: a reduction that reads each value for many outputs, as a matrix
// product or a convolution does. It looks only at the axes that each read walks, so it serves
// tensors and loop nests alike.
#pragma once

#include "base/processor.h"
#include "ir/uop.h"

enum { MAX_AXES = 63, NO_AXIS = MAX_AXES }; // NO_AXIS is in no set

typedef uint64_t AxisSet;
static inline AxisSet axis_bit(size_t axis) { return (AxisSet)1 << axis; }
static inline size_t innermost_of(AxisSet axes) {
  return axes ? 63 - (size_t)__builtin_clzll(axes) : NO_AXIS;
}

// For each read that a reduction makes, the output axes that it walks.
typedef LIST(AxisSet) Reads;

// No read walks both a row and a column, so each row shares the columns' values, and vice versa.
typedef struct {
  AxisSet rows, columns;
} Contraction;

// The one that has this axis among its columns. It has no rows if there is none.
Contraction contraction_along(Reads reads, size_t column);
// The one with the innermost column, or else one with no rows.
Contraction contraction_of(Reads reads);

enum { SMALLEST_TILE = 32, LARGEST_TILE = 128 }; // of a GPU's work group

// Tiles gain nothing with fewer rows, columns or terms than this. But a GPU's have at least two
// rows share one reading of a wide operand.
enum { SHORTEST_TILED_SIDE = 16, WIDE_SIDE = 64 };
static inline bool sides_suit_tiles(double rows, double columns, const Processor *processor) {
  return MIN(rows, columns) >= SHORTEST_TILED_SIDE ||
         (processor->is_gpu && MIN(rows, columns) > 1 && MAX(rows, columns) >= WIDE_SIDE);
}

// Whether it is a MUL that cannot wrap, of values that each fit int8 or uint8.
bool multiplies_bytes(const UOp *node);

// A sum of products of bytes that is no longer than this is computed inside a sum that reads it,
// as the blocks of a quantised product are.
enum { MOST_INNER_TERMS = 256 };
bool is_inner_sum(UOp *node);

// Made from less than a bit for each element, it is not packed data, and is worth computing only
// once.
bool is_table(double stored_bytes, UOp *value);

// A source of a MUL, or what that is a CAST of.
static inline UOp *factor_of(const UOp *terms, int i) {
  UOp *factor = terms->src[i];
  return factor->op == OP_CAST ? factor->src[0] : factor;
}

// Both are 0 unless the REDUCE_AXIS is a sum of products that is worth tiling.
typedef struct {
  double shorter, longer;
} ProductSides;
ProductSides sides_of_product(UOp *reduce, const Processor *processor);
