// Linear programs: the form that every back end takes.
//
// Sources come before their users, except that a DEFINE_ACC comes just before its first RANGE.
// RANGE ... ENDRANGE and IF ... ENDIF nest properly, and a loop may run no times. A value is not
// used after its loop ends, except an ASSIGN, which stands for its accumulator. Within a block,
// STOREs and ASSIGNs come after all other nodes that no BARRIER separates from them.
//
// On the host an ENDRANGE may have a gate, and then repeats its loop only if that is true. It comes
// just after the loop's branch, an IF with that gate around the trip's last STOREs and ASSIGNs. In
// a graph it is given under the loop's END.
//
// A vector access with a scalar offset covers consecutive elements. Accesses have the forms that
// rules/accesses.rules leaves, and never touch memory where they are gated off.
#pragma once

#include "ir/graph.h"
#include "rewrite/matcher.h"

UOpList linearize(UOp *sink, bool is_checked);

static inline UOp *loop_gate(const UOp *closer) {
  return closer->source_count > 1 ? closer->src[1] : NULL;
}

UOp *loop_branch(const UOp *closer);

// Fails unless the op can be in a linear program and the node is well typed.
void verify_linear_node(const UOp *node);
// Checks all of the above that a back end relies on, for a list that came from elsewhere.
void verify_linear(UOp *const *nodes, size_t count);

// SHUFFLE(value) is that value in the thread whose number differs in the bits of arg. Threads are
// numbered with the first dimension fastest, and all of a group must reach it. See target.h.
static inline UOp *uop_shuffle(UOp *value, int64_t mask) {
  return uop_new(OP_SHUFFLE, value->dtype, &value, 1, arg_int(mask));
}

// A STORE with ADD or MAX as its arg combines its value with a global element, atomically.
static inline bool is_atomic(const UOp *node) {
  return node->op == OP_STORE && node->arg.kind == ARG_OP;
}
// Whether atomics on 32-bit integers can do that, with one result in whatever order they run.
static inline bool can_be_atomic(Op op, DType t) {
  if (op == OP_ADD) return dtype_is_int(t) && dtype_bytes(t) >= 4;
  return op == OP_MAX && dtype_bytes(t) == 4;
}

// WMMA(a, b, c) is a 16 x 16 by 16 x 8 product plus c, made by a warp: 32 threads in a row. Thread
// 4 * g + t holds, as PTX's mma.m16n8k16 has it,
//   in lane i of a, row g + (i & 2) * 4 and column 2 * t + (i & 1) + (i & 4) * 2;
//   in lane i of b, row 2 * t + (i & 1) + (i & 2) * 4 and column g;
//   in lane i of c, row g + (i & 2) * 4 and column 2 * t + (i & 1).
enum { WARP_THREADS = 32 };
static inline Arg wmma_shape(void) { return TUPLE(arg_int(16), arg_int(8), arg_int(16)); }

// A LOAD of fragments is PTX's ldmatrix.x4. Each thread of a warp reads 8 aligned lanes of 16 bits
// from local memory, and then lane i of thread 4 * g + t gets
//   lane 2 * t + (i & 1) of thread 8 * (i / 2) + g, or if it is transposed,
//   lane g of thread 8 * (i / 2) + 2 * t + (i & 1).
static inline Arg fragments_arg(bool is_transposed) {
  return TUPLE(arg_string("fragments"), arg_int(is_transposed));
}
static inline bool loads_fragments(const UOp *node) {
  return node->op == OP_LOAD && node->arg.kind == ARG_TUPLE &&
         (arg_same(node->arg, fragments_arg(false)) || arg_same(node->arg, fragments_arg(true)));
}

// An asynchronous STORE is not kept for the end of its block. If it copies a global LOAD to local
// memory, a device may finish it at any time until a BARRIER waits for it. A BARRIER whose arg is n
// waits only for those that came before the last n BARRIERs.
static inline Arg asynchronous_arg(void) { return arg_string("asynchronous"); }
static inline bool is_asynchronous(const UOp *node) {
  return node->op == OP_STORE && node->source_count == 2 && node->arg.kind == ARG_STRING &&
         arg_same(node->arg, asynchronous_arg());
}

extern Builtin spec;
