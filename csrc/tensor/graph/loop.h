// Loops in the tensor graph. A loop is a CALL whose kernel is LOOP(results, parameters).
//
// The CALL's sources are the loop's parameters, in this order, and none is empty:
//   states    outputs that start from their source's value, and that each trip replaces
//   stacks    outputs with a row for each trip
//   scanned   inputs with a row for each trip
//   fixed     inputs that are the same for all trips
//
// `results` is the body: a canonical graph (kernels/canonical.h) in which placeholder i stands for
// parameter i, or for the trip's row of it. It is a SINK of each state's next value and then each
// stack's row. These are different nodes, and are all computed from the states before the trip.
// `parameters` is a SINK of a VIEW of each placeholder, which gives its shape.
//
// CALL_VALUES binds the body's variables, and loop_trips() first.
#pragma once

#include "ir/build.h"
#include "tensor/graph/call.h"

// The items of a LOOP's arg.
enum {
  LOOP_STATES,      // how many there are
  LOOP_SCANNED,     // likewise
  LOOP_GUARD,       // -1, or a bool parameter: the loop ends when it is false before a trip
  LOOP_IS_REVERSED, // whether the first trip has the last rows
};

typedef struct {
  size_t stacks, scanned, fixed, end; // the first parameter of each kind, after the states
  ptrdiff_t guard;
  bool is_reversed;
} LoopLayout;

static inline LoopLayout loop_layout(const UOp *loop) {
  const Arg *items = loop->arg.box->items;
  size_t outputs = loop->src[0]->source_count;
  return (LoopLayout){.stacks = (size_t)items[LOOP_STATES].integer,
                      .scanned = outputs,
                      .fixed = outputs + (size_t)items[LOOP_SCANNED].integer,
                      .end = loop->src[1]->source_count,
                      .guard = (ptrdiff_t)items[LOOP_GUARD].integer,
                      .is_reversed = items[LOOP_IS_REVERSED].bits};
}

// The most trips that a loop makes, which is also the number of rows. A loop that only its guard
// ends has ENDLESS, and no rows.
#define ENDLESS INT64_MAX
static inline UOp *loop_trips(void) {
  return uop_variable(DT_INT64, arg_string("#trips"), arg_int(0), arg_int(ENDLESS));
}
