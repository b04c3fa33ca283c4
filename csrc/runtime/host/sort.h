// The routine "sort": the first k values of each row in order, and the int32 indices that they had.
//
// Rows are along the last axis, and k is the length of the outputs' rows. Values have 32 or 64
// bits. Its one number says whether they fall. It is stable, and NaN is above every number.
#pragma once

#include "runtime/routine.h"

void sort_routine(const RoutineCall *call);
