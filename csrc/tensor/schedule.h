// Cutting a tensor graph into kernels.
#pragma once

#include "base/map.h"
#include "ir/graph.h"
#include "rewrite/matcher.h"
#include "tensor/lazy.h"

typedef struct {
  UOp *ast;        // a SINK of one STORE, with no BUFFER in it, so that equal kernels are one node
  UOpList buffers; // the BUFFER for each parameter; the first is the output
} ScheduleItem;

typedef LIST(ScheduleItem) Schedule;

// The kernels that compute the base of each root, in an order they can run in. Each base's
// `result` becomes the BUFFER that will hold it.
Schedule schedule_create(UOp *const *roots, size_t count);

// Tidies a VIEW of a value, as a kernel is put together.
extern Builtin to_si;

// fusion.c: the nodes of `order` that get a kernel of their own, as the keys of a map.
// Stored nodes and leaves are the order's leaves.
Map choose_kernels(const Order *order, UOp *const *roots, size_t count);

// split_reduce.c: the same value by way of partial results that can be computed in parallel, or
// NULL if the reduction has enough outputs already.
UOp *split_reduction(UOp *reduce_axis);
