// Kernels that come already written, as nodes of the tensor graph.
//
// CALL(tensors) is one of a kernel's outputs. Source i is parameter i, and the outputs come first.
// The source of an output gives its shape and dtype, and its first value if the kernel updates it.
// Calls that differ only in which output they are share one launch, if they are computed together.
//
// The kernel is KERNEL(body). Its arg is None if the body is a SINK that was built by hand, and
// otherwise says how to schedule the body's loops (func/pipeline.h). Or it is a LOOP (loop.h)
// or a ROUTINE (routine.h).
#pragma once

#include "tensor/graph/lazy.h"
#include "tensor/shape/variables.h"

// The items of a CALL's arg.
enum {
  CALL_KERNEL,
  CALL_UPDATES, // for each output, whether the kernel starts from its source's value
  CALL_VALUES,  // each of the kernel's variables, followed by its CONST or BIND; a Func's may be an
                // expression
  CALL_OUTPUT,
  CALL_TRACED, // only of a loop, and not in a canonical graph
};

static inline UOp *call_kernel(const UOp *call) { return arg_item(call->arg, CALL_KERNEL).uop; }
static inline uint32_t call_output_count(const UOp *call) {
  return arg_item(call->arg, CALL_UPDATES).box->count;
}
static inline bool call_updates(const UOp *call, uint32_t output) {
  return arg_item(arg_item(call->arg, CALL_UPDATES), output).bits;
}
static inline uint32_t call_output(const UOp *call) {
  return (uint32_t)arg_item(call->arg, CALL_OUTPUT).integer;
}
static inline bool kernel_is_hand_built(const UOp *kernel) {
  return kernel->op == OP_KERNEL && kernel->arg.kind == ARG_NONE;
}
// Of a loop or a routine. Unlike a KERNEL, it suits any sizes, has gradients, and computes only
// the outputs that are read.
static inline bool tensor_is_open_call(const UOp *node) {
  return node->op == OP_CALL && call_kernel(node)->op != OP_KERNEL;
}
// Another output of the same launch. It is not described unless it was already there.
UOp *call_sibling(UOp *call, uint32_t output);
// A node that the calls of one launch have in common.
static inline UOp *call_launch(UOp *call) { return call_sibling(call, 0); }
// The same arg with other BINDs.
Arg call_rebound(Arg arg, Rebinder *rebinder);

// The kernel with each parameter at its place in `numbers`, which has all that it uses.
UOp *with_parameters_in_order(UOp *kernel, const int64_t *numbers, size_t count);

// What each tensor holds after a hand-built SINK has run with tensor i as parameter i.
UOp **tensor_call_hand_built(UOp *sink, UOp *const *tensors, size_t count);
