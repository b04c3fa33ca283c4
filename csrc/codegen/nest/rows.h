// The rows that a kernel of tensors shares with its producers. Their memory is flat and each has
// loops of its own, so this finds the equal runs of it in which each reads only its counterpart.
#pragma once

#include "codegen/nest/survey.h"

// The producers, each before its readers, and last the kernel that they are to be computed in.
typedef struct {
  Survey survey;
  const size_t *slots; // the memory that each parameter stands for; NULL if that is its number
  bool is_output;      // all of its values are kept, and not only those of the rows in hand
  // If it adds up the rows of a period: its REDUCE, whose loop the survey has among the outputs'.
  UOp *sum;
} Link;
typedef LIST(Link) Links;

// Whether it has few enough axes, outputs that are never empty, and no loop that runs in order.
bool can_share_rows(const Kernel *kernel);
// Empty if one of them cannot share rows.
Links links_of(const Kernel *kernel);
// Gives a `sum` to each output that reads a producer down its columns, as a gradient of weights
// does.
void find_sums_of_rows(Links links);

// The output loop that rows are counted along, and how many of them one pass of it covers.
typedef struct {
  size_t axis;
  Size period, iterations_per_row;
} RowLoop;
// Its period is 0 if the loops cannot be cut into so many rows.
RowLoop row_loop(const Link *link, Size rows);
// The product of the lengths of its first `count` axes.
Size link_extent(const Link *link, size_t count);

// Each output is cut into `count` rows. No link's outer loops step within a `period` of them.
typedef struct {
  Size count, period;
} Rows;
// The most that divide `limit`, unless that is 0. One, if a row would read another's values.
Rows shared_rows(Links links, Size limit);
// Whether each producer has just one value for a row.
bool has_one_value_each(Links links, Rows rows);
// How many lanes a product has, if it is best made with them along the rows; otherwise 0. Its other
// operand, which all rows share, is then not transposed again for every few of them.
int64_t lanes_along_rows(Links links, Rows rows);

typedef struct {
  UOp *nest;
  int64_t iterations_per_row; // of its loop within a period
  int64_t room; // if not 0, a last coordinate is the place in a row, and is below this
  UOp *row;     // then this loop counts the rows of a period
} Aligned;
// The links' nests with the same outer loops: one over the periods, unless there is just one, and
// one within a period. Their accesses to `produced` memory get coordinates to match.
Aligned *aligned_nests(Links links, Rows rows, const Map *produced);
// A nest whose accesses to `produced` memory have their offsets as their one coordinate.
UOp *unaligned_nest(UOp *nest, const Map *produced);
