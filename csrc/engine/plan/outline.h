// A canonical graph taken apart into its form and its numbers, and put together with others.
#pragma once

#include "tensor/kernels/canonical.h"

typedef enum {
  NUMBER_SCALAR,  // a literal, as the bits of its CONST
  NUMBER_DIVISOR, // one that integers are divided by, which is far quicker as a constant
  NUMBER_OFFSET,  // of a view, or an end of its mask
  NUMBER_STRIDE,
  NUMBER_LENGTH,   // of an axis
  NUMBER_CAPACITY, // of a buffer
} NumberKind;

typedef struct {
  NumberKind kind;
  DType dtype;
  int64_t value;
} Number;

static inline bool number_is_literal(Number number) {
  return number.kind == NUMBER_SCALAR || number.kind == NUMBER_DIVISOR;
}

// Graphs with one form have their nodes, and their numbers, in the same order. Lengths of 1, and
// strides of 0 and 1, belong to the form, and so does all that has a variable in it.
typedef struct {
  Order order;
  Box *form;
  LIST(Number) numbers;
} Outline;

Outline outline_of_graph(UOp *graph);
// Those of the graph's variables that some shape has in it, as keys.
Map variables_in_shapes(const Outline *outline);

// The copy of each node of the outline, in which `numbers[i]` is in the place of number i, and
// `variables` has replaced its keys. A capacity that is None, or more than is read, becomes as much
// as is read. NULL if a tensor has thereby become a constant, as an empty one does.
UOp **fill_outline(const Outline *outline, const Arg *numbers, const Map *variables);
