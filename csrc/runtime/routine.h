// Running a routine (tensor/graph/routine.h).
//
// The core's own functions are listed in routine.c, and the program that embeds it has the rest.
// On a GPU the operands are copied to the host and back.
#pragma once

#include "runtime/program.h"

typedef struct {
  void *memory; // NULL for an output that nothing reads
  DType dtype;
  int rank;
  const int64_t *shape;
  int64_t size;
} RoutineOperand;

// No operand is empty. Users can build any ROUTINE, so a function must check all else itself.
// It is called with the host's lock, and should fail() only if it cannot run: let it give an
// output for a CHECK to read where the data is at fault.
typedef struct RoutineCall {
  const char *name;
  const Box *numbers;
  const RoutineOperand *operands; // the outputs first
  size_t output_count, count;
} RoutineCall;

// The buffers are by parameter number. Allocates the outputs, and returns the seconds that it took.
double routine_run(UOp *routine, const Arguments *arguments);

// Whether an op that kernels could also do should be a routine there. A GPU keeps to kernels, and
// so does the reference.
bool device_prefers_routines(const Device *device);
