// Sums of products of bytes, as SDOT and USDOT on words of four.
#pragma once

#include "ir/graph.h"

// The nest with each such sum taken four terms at a time. One inside another reduction is written
// out, which leaves that a plain contraction. A parameter whose bytes are all read as whole words
// becomes one of int32.
UOp *with_dot_products(UOp *nest, const Order *nodes);
bool has_dot_products(const Order *nodes);
