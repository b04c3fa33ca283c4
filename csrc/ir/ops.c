#include "ir/ops.h"

#define MANY UINT32_MAX
enum {
  SCALARS_UINT64 = 1 << DT_UINT64,
  ALU = PROPERTY_ALU,
  COMMUTATIVE = PROPERTY_COMMUTATIVE,
  MOVEMENT = PROPERTY_MOVEMENT,
  MARKER = PROPERTY_MARKER,
  FUNCTION = PROPERTY_FUNCTION,
};

const OpInfo op_infos[OP_COUNT] = {
    {.name = "ILL_TYPED"},
#define OP(name, fewest, most, rule, scalars, properties)                                          \
  {#name, fewest, most, TYPE_##rule, SCALARS_##scalars, properties},
#include "ir/ops.def"
#undef OP
};
