#include "tensor/kernels/contraction.h"

static AxisSet walked_with(Reads reads, AxisSet axes) {
  AxisSet walked = 0;
  for (size_t i = 0; i < reads.count; i++) walked |= reads.items[i] & axes ? reads.items[i] : 0;
  return walked;
}

Contraction contraction_along(Reads reads, size_t column) {
  AxisSet all = walked_with(reads, UINT64_MAX);
  AxisSet rows = all & axis_bit(column) ? all & ~walked_with(reads, axis_bit(column)) : 0;
  return (Contraction){rows, rows ? all & ~walked_with(reads, rows) : 0};
}

Contraction contraction_of(Reads reads) {
  Contraction found = {0};
  for (AxisSet left = walked_with(reads, UINT64_MAX); left && !found.rows;
       left ^= axis_bit(innermost_of(left)))
    found = contraction_along(reads, innermost_of(left));
  return found;
}
