// Running a function on stand-ins, to find out what it does to tensors.
//
// Every tensor from outside that the function touches is replaced by a stand-in, which reads the
// same memory. Nothing is computed and nothing outside changes: the stand-ins' graphs afterwards
// say what the call would have done.
#pragma once

#include "bindings/jit/replay.h"

typedef struct {
  Tensor *original, *stand_in; // NULL for a draw, and for a grad that is None
  UOp *first_node;
  PyObject *first_grad; // borrowed: what reading `grad` first gave, or NULL if it was not read
} Binding;

typedef struct {
  Resource *birthplace; // each tensor that the function makes has a reference
  Replay *replay;
  Binding *bindings; // for each of the replay's inputs
  size_t binding_count;
  PyObject *stand_ins;       // by the address of the original
  PyObject *made, *captured; // lists that keep the bindings' tensors alive
  int64_t draws;
  bool has_variables;
  const char *obstacle; // why the call cannot be replayed, or NULL
  const char *refused;  // what it was stopped from doing, or NULL
} Recording;

// This thread's, or NULL.
extern _Thread_local Recording *recording;

// The tensor itself if the function made it.
Tensor *stand_in_for(Tensor *tensor);
void read_outer_grad(Tensor *stand_in);
void note_draw(UOp *key);
// These add to what the values of variables must satisfy for a replay to be valid.
void note_movement(UOp *node);
void note_at_least(Size size, int64_t least);

// Calls the function, which changes nothing, and makes the replay ready or impossible. Only a call
// that a watched one has shown to leave Python's state alone may be recorded.
void record(Replay *replay, const JitCall *call);

// outcome.c: fills in the replay's products and outputs, and gives the node of each product.
UOpList note_outcome(Recording *finished, PyObject *result);
void plan_products(const Recording *finished, UOpList products);
