// A loop nest and its schedule. Transforms only edit the table of axes, which lowering then
// applies all at once. A Kernel lives in scratch memory.
#pragma once

#include "codegen/target.h"
#include "ir/graph.h"
#include "tensor/shape/size.h"

// `axis` counts output axes, except where it says otherwise. An `amount` of 0 is the whole axis.
#define FOR_ALL_OPTS(X)                                                                            \
  X(UPCAST)     /* compute `amount` outputs in each iteration */                                   \
  X(UNROLL)     /* keep `amount` accumulators; counts reduced axes */                              \
  X(LOCAL)      /* spread `amount` outputs over a work group */                                    \
  X(GROUP)      /* spread a reduction over `amount` threads; counts reduced axes */                \
  X(PADTO)      /* round up to a multiple of `amount` with gates; counts all axes */               \
  X(SWAP)       /* exchange with the axis `amount` */                                              \
  X(TC)         /* TILE, on tensor cores */                                                        \
  X(VECTOR)     /* use `amount` lanes; counts all axes */                                          \
  X(THREAD)     /* give each work group `amount` iterations */                                     \
  X(STAGE)      /* pack what reductions read alike in every iteration into scratch memory */       \
  X(TILE)       /* give each work group a square of a matrix product, of side `amount` */          \
  X(COMPUTE_AT) /* compute producers for `amount` iterations at a time: see compute_at.h */        \
  X(PREFETCH)   /* ask for the operand that streams by `amount` bytes early; counts reduced axes */

typedef enum {
#define X(name) OPT_##name,
  FOR_ALL_OPTS(X)
#undef X
      OPT_COUNT
} OptKind;
extern const char *const opt_names[OPT_COUNT];

typedef struct {
  OptKind kind;
  int64_t axis, amount;
  int64_t stage; // whose loops it transforms, counted from 1; or 0 for the kernel's own
} Opt;

typedef enum { PART_UNROLL, PART_VECTOR, PART_LOCAL } PartKind;

static inline bool counts_reduced_axes(OptKind kind) {
  return kind == OPT_UNROLL || kind == OPT_GROUP || kind == OPT_PREFETCH;
}

// A piece of fixed length that was split off the inside of an axis.
typedef struct {
  PartKind kind;
  int64_t length;
  int place;     // of a PART_LOCAL: set beforehand, it asks for a dimension, counted from 1
  int dimension; // that it got
} Part;

enum { MAX_PARTS = 6, MAX_UNROLL = 512, MAX_VECTOR_LANES = 64 };
// Up to this, it is cheaper to load whole vectors and pick lanes from them than to load each lane.
enum { NEAR_STRIDE = 3 };
enum { MAX_BYTES_AHEAD = 1 << 20, MAX_PACKED_ELEMENTS = 16 << 20, MAX_PACKED_AT_ONCE = 16 };

// An index is step * iteration + the parts as digits. The last iteration may be partly empty.
typedef struct {
  UOp *range, *owner;    // the owner is the END or REDUCE that lists the range
  Size length;           // may depend on the ranges of earlier axes that have no parts
  Part parts[MAX_PARTS]; // innermost first
  int part_count;
  int64_t step, padding, group_iterations, packed_at_once, bytes_ahead;
  int64_t most_groups; // beyond which groups get more iterations, if the length is symbolic
  int group_place;     // like a Part's place
  bool has_interior;   // of an output: look for iterations in which no address is clamped
  bool is_packed, is_ordered;
  int group_dimension; // with `group_weight`, its digit of a group's index, if the target has_local
  int64_t group_weight;
} Axis;

typedef struct Kernel Kernel;
typedef struct ProductChain ProductChain;

// A producer, or the rest of the kernel that reads it.
typedef struct {
  Kernel *kernel;
  UOp *memory;      // the parameter that stands for a producer's values
  int64_t length;   // of the local memory that has them
  bool is_deferred; // set beforehand, COMPUTE_AT leaves it for a loop further in
  bool slides;      // set beforehand, it keeps what the iteration before has computed
  bool is_output;   // the parameter is real, and all of its values are stored there
  bool is_step;     // other producers have the same memory: the first fills it, the rest update it
  uint64_t whole_axes; // of a step: the coordinates that some update does not simply count
  size_t number;       // of a Func's: its place among the kernel's nests
} Stage;

struct Kernel {
  const Target *target;
  const char *name; // may be NULL
  UOp *nest;
  Order nodes;
  LIST(Axis) axes; // the output axes, outermost first, then those of each reduction
  size_t output_count;
  bool has_order, is_tiled;
  const ProductChain *chain; // that it was tiled as, with its producers; may be NULL
  Opt tiling;                // of that chain
  int64_t threads[3];        // with `groups`, the launch so far, if the target has_local
  Size groups[3];
  LIST(Opt) applied;
  LIST(Stage) producers; // that have no place yet, each before its readers
  // After COMPUTE_AT: the body of the loops, the node that stands for each axis in it, and the
  // operations from before.
  LIST(Stage) stages;
  UOp **counters;
  double operations;
  bool is_stage;
  UOpList around; // the counters of the loops of other kernels that are around it
};

Kernel *kernel_new(UOp *ast, const Target *target);
// The same for a simplified nest, as loopify.h describes one.
Kernel *kernel_of_nest(UOp *nest, const Target *target);
Stage producer_of(UOp *nest, const Target *target);
// Fails if the transform is not legal. Even then, any but COMPUTE_AT or the tiling of a chain has
// first given the producers their default place, since that decides which axes there are. Nothing
// else has changed.
void kernel_apply(Kernel *kernel, Opt opt);
// The nest of a kernel that is_tiled, with no lanes, copies or reductions left to lower.
UOp *kernel_tiles(const Kernel *kernel);
// Gives any producers their default place, as all that follows COMPUTE_AT first does.
void kernel_place_producers(Kernel *kernel);
Size axis_iterations(const Axis *axis);
// The most iterations that one work group runs.
Wide axis_share(const Axis *axis);
const Part *axis_part(const Axis *axis, PartKind kind);
// Whether the loop of `reader` computes something that varies with `axis`.
bool axis_reads(const Kernel *kernel, const Axis *reader, const Axis *axis);
static inline bool axes_meet(const Kernel *kernel, const Axis *a, const Axis *b) {
  return axis_reads(kernel, a, b) || axis_reads(kernel, b, a);
}
// Whether this axis could have vector lanes besides those that others already have.
bool kernel_can_vectorize(const Kernel *kernel, const Axis *axis);
// Whether its loops allow STAGE, whatever their schedule.
bool kernel_can_pack(const Kernel *kernel);
bool kernel_packs(const Kernel *kernel);
// Whether the copy is certain to be small enough, under the schedule so far.
bool kernel_pack_fits(const Kernel *kernel, const Axis *axis);
// Its own name, or else "E" or "r" and the length of each axis.
const char *kernel_name(const Kernel *kernel);
// Arithmetic on values, counting each at its most if sizes are symbolic.
double kernel_operations(const Kernel *kernel);

// schedule/default.c: applies the default schedule, unless the kernel has one already.
void kernel_optimize(Kernel *kernel);
// Its part for the loops that COMPUTE_AT leaves: a work group for each iteration.
void kernel_share_outer_loops(Kernel *kernel);
// schedule/placement.c: its COMPUTE_AT, or the TILE or TC of a chain.
Opt default_placement(const Kernel *kernel);

// lower.c: the linear program.
UOpList kernel_linearize(const Kernel *kernel);
