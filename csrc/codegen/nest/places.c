#include "codegen/nest/places.h"

#include "codegen/nest/nest.h"
#include "rewrite/simplify.h"

UOp *at_place(UOp *original, UOp *copy, void *context) {
  const Place *place = context;
  UOp *given = map_get(&place->indices, original);
  if (given || copy->op != OP_INDEX) return given ? given : copy;
  return uop_index(copy->src[0], copy->src[1], gate_and(index_gate(copy), place->gate));
}

UOp *with_lanes(UOp *node, const Place *place) {
  FixedRanges fixed = {0};
  if (place->lane) map_set(&fixed.vector, place->lane, place->lane);
  return vectorize(tidy(node), &fixed);
}

UOp *unwidened(UOp *value) {
  if (value->op == OP_CAST && dtype_in(value->src[0]->dtype, SCALARS_SHORT_FLOAT))
    return value->src[0];
  UOp *masked = value;
  UOpList gates = {0};
  for (; masked->op == OP_WHERE && masked->src[2] == int_like(masked, 0); masked = masked->src[1])
    LIST_PUSH(gates, masked->src[0]);
  UOp *narrow = gates.count ? unwidened(masked) : NULL;
  while (narrow && gates.count)
    narrow = uop_where(gates.items[--gates.count], narrow, int_like(narrow, 0));
  return narrow;
}
