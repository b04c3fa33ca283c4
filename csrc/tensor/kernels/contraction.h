// The one test for a contraction: a reduction that reads each value for many outputs, as a matrix
// product or a convolution does. It looks only at the axes that each read walks, so it serves
// tensors and loop nests alike.
#pragma once

#include "base/scope.h"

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

// With fewer rows, columns or terms than this, a GPU gains nothing from tiles.
enum { SHORTEST_TILED_SIDE = 16 };
