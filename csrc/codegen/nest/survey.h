// What the default schedules need to know about a kernel: which axes each access walks, and how.
#pragma once

#include "codegen/nest/kernel.h"
#include "tensor/kernels/contraction.h"

typedef struct {
  UOp *index;
  AxisSet axes;       // that its address or gate depends on
  AxisSet contiguous; // along which it steps by one element
  AxisSet near;       // along which it steps by so few that whole vectors are still worth loading
  AxisSet regular;    // along which it steps by a constant
  AxisSet strided;    // along which it steps by a constant, or by a variable size
  AxisSet gated;      // that its gate depends on
  int bytes;          // of an element
} Access;

// Axes keep the numbers that they had when it was made, whatever is swapped later.
typedef struct {
  Kernel *kernel;
  const Processor *processor;
  AxisSet *dependence;   // for each node
  LIST(Access) accesses; // a store comes after the loads that it needs
  Reads reads;           // those of them that are in a reduction
  AxisSet outputs, reduced;
  int64_t lengths[MAX_AXES + 1]; // at their most; that of NO_AXIS is 1
  UOp *ranges[MAX_AXES];
  int lanes; // with which the widest value fills one register
} Survey;

// The kernel must have at most MAX_AXES.
Survey survey_of(Kernel *kernel);
AxisSet survey_depends(const Survey *survey, const UOp *node);
static inline Contraction survey_contraction(const Survey *survey) {
  return contraction_of(survey->reads);
}
// The axes of the same reduction, or all outputs.
AxisSet survey_siblings(const Survey *survey, size_t axis);
// The product of the lengths.
double survey_extent(const Survey *survey, AxisSet axes);
// In elements. It is 0 unless the access is regular along the axis.
Wide survey_stride(const Survey *survey, const Access *access, size_t axis);
// The fewest lanes that hold the axis, or else a whole register.
int64_t survey_lanes(const Survey *survey, size_t axis);

Axis *survey_axis(const Survey *survey, size_t axis);
// Does nothing if the transform would split off one element.
void survey_apply(Survey *survey, OptKind kind, size_t axis, int64_t amount);
// Makes it the innermost output axis, and keeps the order of the rest.
void survey_move_innermost(Survey *survey, size_t axis);
