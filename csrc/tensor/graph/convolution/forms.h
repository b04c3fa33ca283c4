// The three forms of convolution.h, a file each. Each is arranged so that its sum of products reads
// memory well and multiplies few zeros.
#pragma once

#include "base/processor.h"
#include "tensor/graph/axes.h"
#include "tensor/graph/windows.h"

enum { LEADING_AXES = 2, MAX_SLIDES = (MAX_RANK - 5) / 2 };
enum { MUCH_WORK = 1 << 24 }; // multiply-adds that repay compiling one more kernel

typedef struct {
  int64_t groups;
  int count;
  Slide slides[MAX_SLIDES];
  const Processor *cpu; // NULL for a GPU
} Geometry;

// Of float32, as are the other sizes by which an arrangement is chosen.
static inline int64_t lanes_of(const Geometry *geometry) {
  return geometry->cpu ? geometry->cpu->vector_bytes / dtype_bytes(DT_FLOAT32) : gpu_processor.warp;
}

// No operand or result is empty. `shape` is that of the result.
UOp *responses_to(UOp *images, UOp *filters, const Geometry *geometry, const Size *shape);
UOp *images_from(UOp *responses, UOp *filters, const Geometry *geometry, const Size *shape);
UOp *filters_from(UOp *images, UOp *responses, const Geometry *geometry, const Size *shape);

static inline Size length_along(UOp *node, int slide) {
  return tensor_view(node).shape[LEADING_AXES + slide];
}

static inline double most_in(const Size *sizes, int count) {
  double product = 1;
  for (int i = 0; i < count; i++) product *= (double)size_max(sizes[i]);
  return product;
}

// responses.c: the parts that the other two use.
UOp *in_groups(UOp *node, int axis, int64_t groups);
UOp *padded_images(UOp *images, const Geometry *geometry);
// (batch, groups, channels, places..., taps...), of images that are padded already.
UOp *windows_of(UOp *images, const Size *taps, const Geometry *geometry);

// A GPU's tiles read shifted windows one element at a time, unless their channels are neighbours.
// Beside products in 16 bits that is slow enough to repay transposing the images first. `outputs`
// are those of one group, `window` is its taps, and `other` is the second operand.
bool is_better_with_channels_last(UOp *images, UOp *other, const Geometry *geometry, double outputs,
                                  double window);
// The same value, stored in the 16 bits that it was widened from, with that axis innermost.
UOp *stored_with_axis_last(UOp *node, int axis);

// Filters of (groups, outputs..., channels, taps...) give (batch, groups, outputs..., places...).
typedef struct {
  UOp *filters;
  int output_axes;
  bool has_channels_last; // in memory, and so innermost in the sum
} Bank;

static inline const Size *taps_of(Bank bank) {
  return tensor_view(bank.filters).shape + bank.output_axes + 2;
}

UOp *summed_windows(UOp *images, Bank bank, const Geometry *geometry);
// The same value, as a view of memory that has the batch innermost.
UOp *summed_with_batch_last(UOp *images, Bank bank, const Geometry *geometry);
// Lanes run along a row, or through a whole image if it keeps its width. Where that is short and
// ragged, the batch can fill them, for the price of transposing the images and the responses.
bool is_better_with_batch_last(UOp *images, Bank bank, const Geometry *geometry,
                               const Size *places);

// parts.c: on a small image, many taps of the outer rows and columns would meet only padding. This
// is summed_windows(), stored, in parts that leave those out. A column is `width` elements wide.
UOp *summed_in_parts(UOp *images, Bank bank, const Geometry *geometry, int64_t width);
// Of the multiply-adds, by the rows alone. For both, the images' shape is known.
double share_saved_by_parts(UOp *images, Bank bank, const Geometry *geometry);
