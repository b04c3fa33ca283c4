// What a slot holds during one trip of a loop inside a kernel, as scalar UOps. In scratch memory.
//
// A small array is a UOp for each element. Any other is memory as it was before the trip, with the
// writes that have been made since. Those are stored only when the trip ends, so an array keeps
// its value however its copies are updated.
#pragma once

#include "tensor/shape/size.h"

typedef struct Write {
  UOp *at, *gate, *value;
  const struct Write *earlier;
  int64_t count; // of it and those
} Write;

typedef struct {
  DType dtype;
  Size size;
  UOp **elements, *memory; // one is NULL; the memory is a parameter
  int64_t element_count;   // more than the size if it is one row of them
  UOp *start;              // the int64 offset there of the first element
  const Write *writes;     // the latest first
} Array;

// Each element of an array of this size may become a UOp of its own.
bool is_small_size(Size size);

// The size must be small.
Array array_of_zeros(DType dtype, Size size);
// A small array as its elements, and any other as it is.
Array array_unpacked(const Array *array);
// Writing to it leaves the original alone.
Array array_copy(const Array *array);
Array array_row(const Array *array, UOp *row, Size size);

// `gate` may be NULL. Where it is false, a read gives 0 and a write does nothing.
UOp *array_read(const Array *array, UOp *offset, UOp *gate);
void array_write(Array *array, UOp *offset, UOp *gate, UOp *value);
// The most values that an access has to choose between.
int64_t array_candidates(const Array *array, UOp *offset);

// Makes the array equal to `next` where the gate is true. Returns false if that would take a loop.
bool array_replace(Array *array, const Array *next, UOp *gate);
// Appends STOREs for the writes to an array in memory. They may run in any order.
void array_add_stores(const Array *array, UOpList *stores);
