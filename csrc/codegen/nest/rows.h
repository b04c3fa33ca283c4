// The rows that a kernel of tensors shares with its producers. Their memory is flat and each has
// loops of its own, so this finds the equal runs of it in which each reads only its counterpart.
#pragma once

#include "codegen/nest/survey.h"

// The producers, each before its readers, and last the kernel that they are to be computed in.
typedef struct {
  Survey survey;
  const size_t *slots; // the memory that each parameter stands for; NULL if that is its number
} Link;
typedef LIST(Link) Links;

// Whether it has few enough axes, outputs of known lengths, and no loop that runs in order.
bool can_share_rows(const Kernel *kernel);
// Empty if one of them cannot share rows.
Links links_of(const Kernel *kernel);

// The output loop that rows are counted along, and how many of them one pass of it covers.
typedef struct {
  size_t axis;
  int64_t period, iterations_per_row;
} RowLoop;
// Its period is 0 if the loops cannot be cut into so many rows.
RowLoop row_loop(const Link *link, int64_t rows);

// Each output is cut into `count` rows. No link's outer loops step within a `period` of them.
typedef struct {
  int64_t count, period;
} Rows;
// The most that divide `limit`, unless that is 0. One, if a row would read another's values.
Rows shared_rows(Links links, int64_t limit);

// The nest of a link with the same outer loops as the others: one over the periods, unless there is
// just one, and one within a period. Its accesses to `produced` memory get coordinates to match.
UOp *aligned_nest(const Link *link, Rows rows, const Map *produced);
// A nest whose accesses to `produced` memory have their offsets as their one coordinate.
UOp *unaligned_nest(UOp *nest, const Map *produced);
