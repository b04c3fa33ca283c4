// From a kernel's views to its loop nest.
//
// A nest is END(SINK(stores), ranges), in which each reduction is REDUCE(value, ranges). Every
// RANGE starts at 0 and is listed by exactly one of those. A reduction sits in the loops it depends
// on, so a nest can hold several, in sequence or inside one another.
//
// ORDERED(range) is 0. As a term of an address it says that iterations of the range may touch the
// same element, so they must run one by one, in order. A SCAN runs along such a range, which is
// its nest's last.
#pragma once

#include "base/map.h"
#include "codegen/target.h"
#include "ir/graph.h"
#include "ir/uop.h"

// In a kernel's graph, VIEW(CONTIGUOUS(value)) reads a producer: a value with loops of its own,
// that is stored for the kernel's use alone. Each producer gets a nest, whose one STORE is to a
// parameter that the kernel does not have. They come before their readers, and the kernel's own
// nest is last.
UOpList loopify(UOp *ast, const Target *target);
// After its first STORE, a kernel may store a whole producer, which then has that parameter.
static inline bool stores_producer(const UOp *store) {
  return store->op == OP_STORE && store->source_count == 3 && store->src[2]->op == OP_CONTIGUOUS &&
         store->src[0]->op == OP_DEFINE_GLOBAL;
}
static inline UOp *nest_store(const UOp *nest) { return nest->src[0]->src[0]; }
bool depends_on_load(UOp *value);

// loop_shape.c: cuts ranges that the nest divides, and joins those that it walks as one.
UOp *reshape_loops(UOp *nest, int64_t *next_number, const Target *target);
// Whether one of its loops reads the same gated elements at each step, as a product's rows do.
bool repeats_gated_reads(const Order *order, const UOp *closer);
// Notes a value for a range, and the loops that take its place in its closer. Either may be NULL.
void change_loop(Map *changes, UOp *range, UOp *value, UOp *outer, UOp *inner);
UOp *with_changed_loops(UOp *nest, Map *changes);

static inline bool is_closer(const UOp *node) {
  return node->op == OP_END || node->op == OP_REDUCE;
}
// An END or a REDUCE like `closer`, over other loops. With none it is the body alone.
UOp *close_loops(const UOp *closer, UOp *body, UOp *const *ranges, size_t count);
