// Long chains of views and gathers, which are cut by storing a value on the way.
//
// A view that runs across the axes below it must divide each index to find them, and each such view
// makes the index of the next several times as large, to compile and to compute.
#pragma once

#include "ir/graph.h"

// The same base, over sources whose indices are short. It must be given a graph's bases in order,
// with one Map, which starts empty.
UOp *split_views(UOp *base, Map *chains);
