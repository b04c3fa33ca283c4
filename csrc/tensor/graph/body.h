// Tracing the body of a loop: which nodes are its own, and which it closes over.
#pragma once

#include "tensor/graph/loop.h"

typedef struct BodyTrace {
  uint64_t serial; // later traces have greater ones, and so do those inside this
  struct BodyTrace *enclosing;
  bool repeats;     // a branch does not
  UOp *trip_number; // a PARAMETER that counts the trips, once a random draw has needed one
} BodyTrace;

extern _Thread_local BodyTrace *body_trace; // the innermost that is under way, or NULL
static inline uint64_t body_serial(void) { return body_trace ? body_trace->serial : 0; }

// Calls `trace`, which gives the loop its rows and its states' next values, made of its parameters
// and of any other tensors. Those become fixed inputs, so that tensor_loop() can take it. A state
// may be added after the others.
void trace_body(Loop *loop, void (*trace)(Loop *loop, void *data), void *data);

// A random key that is another on each trip of each loop that is being traced.
UOp *key_for_each_trip(UOp *key);
