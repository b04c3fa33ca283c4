// From a kernel's graph, as pipeline.h describes one, to a scheduled Kernel.
#pragma once

#include "codegen/nest/kernel.h"
#include "func/pipeline.h"

// An axis of the kernel, and the Func's loops that it stands for.
typedef struct {
  UOp *range;
  const NamedLoop *loop;              // NULL for a reduction that was inlined
  const NamedLoop *digits[MAX_PARTS]; // innermost first
  int64_t lengths[MAX_PARTS];
  int digit_count;
  const NamedLoop *parts[MAX_PARTS]; // the digit that each of the axis's parts is, or NULL
} Piece;

typedef struct ScheduledFunc ScheduledFunc;
struct ScheduledFunc {
  Kernel *kernel;
  const Arg *details; // see kernel_graph_of()
  const LoopSchedule *schedule;
  LIST(Piece *) pieces;  // by the number of the range
  ScheduledFunc *inside; // one for each of the kernel's stages
};

static inline Piece *piece_of(const ScheduledFunc *func, const UOp *range) {
  return func->pieces.items[range->arg.integer];
}

// Fails if the schedule does not suit the sizes or the target.
ScheduledFunc schedule_func(UOp *graph, const Target *target, bool optimizes);

// cut.c: gives each part of a Var that counts at run time a range of its own, and fills in
// `pieces`. The first `outer` loops have producers inside them, so they get no digits.
UOp *cut_loops(ScheduledFunc *func, UOp *nest, size_t outer, const Target *target);
// A thread of a device that has no work groups is an iteration.
static inline LoopKind kind_on(const Target *target, const NamedLoop *loop) {
  return loop->kind == LOOP_THREAD && !target->has_local ? LOOP_SERIAL : loop->kind;
}

// print.c: the loops of every kernel, for people.
void print_pipeline(Text *out, Pipeline *pipeline, const Target *target, bool optimizes);
