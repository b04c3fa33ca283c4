// What a linear program asks of its caller. Lives in scratch memory.
#pragma once

#include "ir/graph.h"
#include "tensor/shape/size.h"

enum { SCRATCH_ALIGNMENT = 64 };

typedef struct {
  UOp *node;
  DType held;        // by its buffer, whose bytes the program may read as words
  int64_t safe_size; // a buffer of at least this many elements needs no further check
  bool is_written;
} Parameter;

// A DEFINE_GLOBAL with a source reads a buffer of such bytes as words.
static inline int elements_per_offset(const UOp *pointer) {
  return pointer->source_count ? dtype_bytes(dtype_scalar(pointer->dtype)) : 1;
}

typedef struct {
  LIST(Parameter) buffers; // by parameter number
  UOpList variables;       // by name
  Size global_size[3], local_size[3];
  bool has_specials, has_shuffles;
  int64_t scratch_bytes; // for all DEFINE_LOCALs
  Map slots; // as indices: the place of each buffer and variable, and each local's byte offset
} Signature;

Signature signature_of(UOp *const *nodes, size_t count);

// Which launch size a SPECIAL counts along.
typedef struct {
  bool is_local;
  int dimension;
} LaunchAxis;
LaunchAxis launch_axis_of(const UOp *special);
