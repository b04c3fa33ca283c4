// Routines: steps that call a function on the host, for work that is no loop nest.
//
// A routine is a CALL whose kernel is a ROUTINE. Its function (runtime/routine.h) gets each
// parameter whole and in row-major order, with its shape, so sizes may be variables. If
// their values leave a parameter empty, the outputs are zeros.
#pragma once

#include "tensor/graph/call.h"

// The items of a ROUTINE's arg. In a schedule it also has a VIEW for each parameter as sources.
enum {
  ROUTINE_NAME,
  ROUTINE_NUMBERS, // integers for the function
  ROUTINE_WANTED,  // for each output, whether anything reads it
};

static inline bool tensor_is_routine(const UOp *node) {
  return node->op == OP_CALL && call_kernel(node)->op == OP_ROUTINE;
}
static inline const char *routine_name(const UOp *routine) {
  return arg_chars(arg_item(routine->arg, ROUTINE_NAME));
}

// The value of each output. The first `output_count` tensors only give a shape and a dtype, and the
// rest, which must not be empty, are the inputs.
UOp **tensor_routine(const char *name, Arg numbers, UOp *const *tensors, size_t output_count,
                     size_t count);

// The `ast` of a schedule's item. `is_read` has an entry for each output.
UOp *routine_to_run(UOp *call, const bool *is_read);

// routine_gradient.c: as loop_gradients(). Fails for a routine that has no rule.
UOp **routine_gradients(UOp *call, UOp *const *given);
