// Cutting a canonical tensor graph into kernels.
#pragma once

#include "base/processor.h"
#include "rewrite/matcher.h"
#include "tensor/kernels/canonical.h"

// Values that are in memory have numbered slots: first the graph's inputs, then each item's output.
typedef struct {
  UOp *ast;           // a SINK of STOREs, with no BUFFER in it, so that equal kernels are one node
  LIST(size_t) slots; // for each parameter; the first is the output
  ptrdiff_t first_value; // the slot whose contents the output must start with, or -1
  UOp *value;            // the node of the graph that it computes; NULL for a partial result
  Arg device;
  DType dtype;
  int64_t size;
  Box *values; // of a CALL, whose `ast` is its KERNEL: as CALL_VALUES has them
} ScheduleItem;

typedef LIST(ScheduleItem) Schedule;

// `count` if it is not among them.
static inline size_t position_of(const size_t *values, size_t count, size_t value) {
  size_t at = 0;
  while (at < count && values[at] != value) at++;
  return at;
}
// The number of the parameter that has the slot, which is added if there is none.
size_t item_parameter(ScheduleItem *item, size_t slot);

typedef const Processor *ProcessorOf(Arg device);

// The kernels that compute the sources of a SINK, in an order they can run in.
Schedule schedule_create(UOp *graph, size_t input_count, ProcessorOf *processor_of);

// The `ast` of an item that copies its second buffer to its first, on any devices.
static inline UOp *copy_item(void) { return uop_new(OP_COPY, DT_VOID, NULL, 0, NO_ARG); }

// The `ast` of an item that only names the slot which a later kernel fills as a second output.
static inline UOp *side_output_item(void) { return uop_new(OP_EMPTY, DT_VOID, NULL, 0, NO_ARG); }

// Tidies a VIEW of a value, as a kernel is put together.
extern Builtin to_si;

// fusion.c: from each node of `order` that is stored to the node whose kernel stores it. That is
// the node itself, except that the last `held` roots may be second outputs of their one reader.
Map choose_kernels(const Order *order, UOp *const *roots, size_t count, size_t held,
                   ProcessorOf *processor_of);

// split_reduce.c: the same value by way of partial results that can be computed in parallel, or
// NULL if the reduction has enough outputs already.
UOp *split_reduction(UOp *reduce_axis, const Processor *processor);
// The same for a long SCAN, which on a GPU would be walked by one thread.
UOp *split_scan(UOp *scan, const Processor *processor);
// The same for a SCATTER of many values into few elements.
UOp *split_scatter(UOp *scatter, const Processor *processor);
