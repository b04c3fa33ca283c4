// What nest.c shares with the files that help it to build a nest.
#pragma once

#include "codegen/nest/nest.h"
#include "ir/build.h"

enum { MAX_LEVELS = 16 };

// An axis as nodes.
typedef struct {
  const Axis *axis;
  UOp *digits[MAX_PARTS];
  UOp *inner;     // the digits as a number below the step
  UOp *iteration; // a RANGE, or a SPECIAL if each work group has one iteration
  UOp *index;
  UOp *levels[MAX_LEVELS]; // the loops that `iteration` runs in, innermost first
  int level_count;
  bool is_peeled, is_gated;
} Loop;

typedef struct {
  const Kernel *kernel;
  FixedRanges *fixed;
  Loop *loops;
  Map by_range;
  DType index_type;
  int64_t next_number, sum_block;
  int group_dimensions;
  bool seeks_interiors; // along every axis
  // Counters stand for these until the end, since axes can share one but must be gated apart.
  Map launch_indices;
} Builder;

static inline UOp *constant(const Builder *builder, Wide value) {
  return uop_int(builder->index_type, value);
}
UOp *new_counter(Builder *builder, int64_t length);
UOp *new_scratch(Builder *builder, DType t, int64_t length);

// The axis must not be bound to work groups unless `like` is a loop of it, whose span it takes.
Loop *another_loop(Builder *builder, const Axis *axis, const Loop *like);
// Closes the iterations, but not the digits, and deals with the tail.
UOp *close_loop(Builder *builder, Loop *loop, UOp *body);
// The body with `new` for the loop counter `old`, to go in another loop.
UOp *clone_body(Builder *builder, UOp *body, UOp *old, UOp *new);
// The body with no effect where `gate` is false. `iteration` is the counter that it runs in.
UOp *gate_body(UOp *body, const Loop *loop, UOp *iteration, UOp *gate);
// An address such as `index % step` loses its counter, and is then read before a loop that may be
// empty. This gates every access that could.
UOp *gate_hoistable(UOp *body, UOp *iteration, UOp *is_entered);

// interior.c: does what close_loop() does, for an output axis. NULL if it has no gates, clamps or
// remainders to remove. Of an axis that has_interior, it removes only the clamps.
UOp *close_around_interiors(Builder *builder, const Loop *loop, UOp *body);

// A place in scratch memory for each combination of some numbers, the last added being nearest.
typedef struct {
  UOp *offset;
  int64_t length;
} Layout;

static inline void layout_add(Layout *layout, UOp *number, int64_t count) {
  layout->offset = uop_add(uop_by(OP_MUL, layout->offset, count), number);
  layout->length *= count;
}

// pack.c: the summand of `reduce`, reading from scratch memory each largest part of it that is the
// same in every iteration of an axis that has STAGE.
UOp *pack_operands(Builder *builder, const UOp *reduce, UOp *summand);

// work_groups.c
UOp *launch_index(const char *prefix, int dimension, Size length, DType t);
UOp *thread_index(const Builder *builder, int dimension);
// Of an axis that has `count` groups.
UOp *group_index(const Builder *builder, const Axis *axis, Size count);
// The whole reduction, in every thread that has a part of it.
UOp *combine_threads(Builder *builder, const UOp *reduce, UOp *partial);
// Of the threads that have the same outputs, only the first stores them. May be NULL.
UOp *first_thread_gate(const Builder *builder);
// Whether a work group combines its threads' results again and again.
bool reuses_shared_memory(const Kernel *kernel);
