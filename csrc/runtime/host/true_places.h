// The routine "true_places": the flat int32 indices of a mask's first true values, and then -1.
#pragma once

#include "runtime/routine.h"

void true_places_routine(const RoutineCall *call);
