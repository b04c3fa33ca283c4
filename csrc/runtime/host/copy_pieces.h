// The routine "cat": its one number is the axis along which its inputs are joined.
#pragma once

#include "runtime/routine.h"

void copy_pieces(const RoutineCall *call);
