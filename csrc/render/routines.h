// Functions of a shader that are written as graphs, such as those of soft_float.h.
#pragma once

#include "ir/graph.h"

typedef UOp *RoutineBody(UOp *const *parameters);

// It computes a graph of scalars from DEFINE_VARs, and lives in scratch memory.
typedef struct {
  const char *name;
  UOp *parameters[3];
  int parameter_count;
  UOpList program;
  double trips; // the most that its loops make
  const UOp *result;
} Routine;

// Its `count` parameters have type `t`.
Routine new_routine(const char *name, RoutineBody *build, DType t, int count);
// Counting the one that ends the loop.
double most_trips(const UOp *range);
