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
  LOOP_HAS_CHECKS,  // whether a trip can fail; if so, the last state waits for the checks
};

typedef struct {
  size_t stacks, scanned, fixed, end; // the first parameter of each kind, after the states
  ptrdiff_t guard;
  bool is_reversed, has_checks;
} LoopLayout;

static inline LoopLayout loop_layout(const UOp *loop) {
  const Arg *items = loop->arg.box->items;
  size_t outputs = loop->src[0]->source_count;
  return (LoopLayout){.stacks = (size_t)items[LOOP_STATES].integer,
                      .scanned = outputs,
                      .fixed = outputs + (size_t)items[LOOP_SCANNED].integer,
                      .end = loop->src[1]->source_count,
                      .guard = (ptrdiff_t)items[LOOP_GUARD].integer,
                      .is_reversed = items[LOOP_IS_REVERSED].bits,
                      .has_checks = items[LOOP_HAS_CHECKS].bits};
}

// By a check or an interrupt. A branch with no loop in it ends as soon as other steps do.
bool loop_can_fail(UOp *loop);

// The most trips that a loop makes, which is also the number of rows. A loop that only its guard
// ends has ENDLESS, and no rows.
#define ENDLESS INT64_MAX
static inline UOp *loop_trips(void) {
  return uop_variable(DT_INT64, arg_string("#trips"), arg_int(0), arg_int(ENDLESS));
}

static inline bool tensor_is_loop(const UOp *node) {
  return node->op == OP_CALL && call_kernel(node)->op == OP_LOOP;
}

// The items of CALL_TRACED: the body with its markers, over PARAMETERs, which gradients need.
enum { TRACED_RESULTS, TRACED_PARAMETERS, TRACED_TRIPS };
// Each trip's states are stacked for gradients, and so are these. Computing them again would take
// time, or all of a large state, and might give other bits.
static inline bool is_saved_for_gradients(const UOp *node) {
  return (node->op == OP_REDUCE_AXIS || node->op == OP_SCAN || node->op == OP_GATHER) &&
         !node->tensor->constant;
}

// A bool whose loop does no more than it must to make the checks of this one.
UOp *loop_of_checks(UOp *call);

// Building a loop

typedef struct {
  UOp *inner; // what the body knows it by
  UOp *outer; // a state's first value, all the rows of a scanned input, or a fixed input
  UOp *next;  // of a state
} LoopInput;
typedef LIST(LoopInput) LoopInputs;

typedef struct {
  LoopInputs states, scanned, fixed;
  UOpList rows;
  UOp *guard; // the `inner` of a state or a fixed input, or NULL
  Size trips;
  bool is_reversed;
} Loop;

// The last value of each state, and then the stack of each row. The body must read nothing but
// its inputs and generated tensors: see body.h.
UOp **tensor_loop(const Loop *loop);

UOp *parameter_like(UOp *node);
// Fails unless there is a row for each trip.
UOp *parameter_for_rows(UOp *whole, Size trips);
UOp *zero_rows(UOp *row, Size count);
void extend_with_body(Order *order, const Loop *loop);
// As uop_remap(), but a source that the op needs whole in memory is put there.
UOp *tensor_remap(UOp *node, const Map *replacements);
// The lowest node that has the same elements in the same order, and the same gradient.
UOp *without_reshapes(UOp *node);
// Of a tuple with an item for each axis.
Arg prepended(Arg first, Arg tuple);
