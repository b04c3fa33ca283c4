// How a product's tiles are cut and laid out in shared memory. tiles.c builds the nest from this.
#pragma once

#include "codegen/nest/tiles.h"
#include "ir/build.h"

enum { ROWS, COLUMNS };
enum {
  THREADS_A_SIDE = 16, // of a group without tensor cores
  FRAGMENT = 16,       // rows, columns or terms that a warp reads at once
  CHUNK = 8,           // a row of a fragment
  BANK_CHUNKS = 8,     // that fill the banks
  SHALLOWEST = 8,      // terms of a slice
  DEEPEST = 128,       // likewise
  MOST_LANES = 8,      // of a copy
  RUN = 4,             // neighbouring outputs of a thread without tensor cores
  SUM_BLOCK = 4096,    // terms that one accumulator takes, if there are many more
  BAND = 8,            // rows of tiles that run together, and so share their columns in the cache
};

// One operand's slice in shared memory, as lines of `pitch`.
typedef struct {
  UOp *value, *memory;
  UOp *term;             // may be NULL; or the one range that the value has for the whole depth
  int64_t side, sharers; // threads, or with tensor cores warps, that divide the side
  int64_t lanes, pitch, elements;
  bool is_read_along_depth, is_kept_along_depth, is_asynchronous;
} Slice;

typedef struct {
  const Kernel *kernel;
  Product product;
  Slice slices[2];
  bool uses_tensor_cores;
  int64_t threads, depth; // of a group, and of a slice
  int stages;             // slices of each operand that shared memory holds
  DType index_type;
  UOp *thread, *starts[2], *batch;
} Tiler;

// Returns why the kernel cannot take the TILE or TC, or NULL.
const char *plan_tiles(Tiler *tiler, const Kernel *kernel, Opt opt);

static inline const Axis *innermost_axis(const Tiler *tiler, Extent extent) {
  return &tiler->kernel->axes.items[innermost_of(extent.axes)];
}

static inline UOp *tile_number(const Tiler *tiler, int64_t value) {
  return uop_int(tiler->index_type, value);
}

// How many rows or columns a thread has, or with tensor cores a warp.
static inline int64_t each_of(const Slice *slice) { return slice->side / slice->sharers; }

// Gives each of the extent's axes its digit of `index`. The innermost also gets `lane`, unless
// NULL.
void set_indices(const Tiler *tiler, Map *indices, Extent extent, UOp *index, UOp *lane);
// Whether the value is a LOAD, with zeros in some places.
bool is_padded_load(const UOp *value);
bool is_summed_in_blocks(const Product *product);
