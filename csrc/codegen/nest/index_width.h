// A nest counts in 64 bits if any of its views has too many elements, even one that only repeats
// values, or whose memory COMPUTE_AT then takes away. Positions that wide fill half as many lanes.
#pragma once

#include "ir/graph.h"

// Makes all of the nests count in 32 bits, if their bounds allow. Otherwise it changes none.
void narrow_indices(UOp **nests, size_t count);
