// The ops, and what ops.def says about each.
#pragma once

#include "ir/dtype.h"

typedef enum {
  OP_ILL_TYPED, // what the core sees in place of a node that breaks its op's type rule
#define OP(name, ...) OP_##name,
#include "ir/ops.def"
#undef OP
  OP_COUNT
} Op;

typedef enum {
  TYPE_ANY,
  TYPE_VOID,
  TYPE_CONST,
  TYPE_VCONST,
  TYPE_DEFINE_GLOBAL,
  TYPE_DEFINE_LOCAL,
  TYPE_DEFINE_VAR,
  TYPE_SPECIAL,
  TYPE_RANGE,
  TYPE_BIND,
  TYPE_OVER_LOOPS,
  TYPE_ASSIGN,
  TYPE_REDUCE,
  TYPE_END,
  TYPE_INDEX,
  TYPE_LOAD,
  TYPE_STORE,
  TYPE_IF,
  TYPE_BARRIER,
  TYPE_CLOSER,
  TYPE_ALIKE,
  TYPE_SHIFT,
  TYPE_COMPARE,
  TYPE_WHERE,
  TYPE_CAST,
  TYPE_BITCAST,
  TYPE_VECTORIZE,
  TYPE_GEP,
  TYPE_SHUFFLE,
  TYPE_LIKE_FIRST,
  TYPE_LIKE_LAST,
  TYPE_VIEW,
  TYPE_VALID,
  TYPE_IOTA,
  TYPE_REDUCE_AXIS,
  TYPE_GATHER,
  TYPE_SCATTER,
  TYPE_READ,
  TYPE_CALL,
  TYPE_LOOP,
  TYPE_ROUTINE,
  TYPE_KERNEL,
  TYPE_CHECK,
  TYPE_BUFFER,
  TYPE_MOVEMENT,
} TypeRule;

enum {
  PROPERTY_ALU = 1,
  PROPERTY_COMMUTATIVE = 2,
  PROPERTY_MOVEMENT = 4,
  PROPERTY_MARKER = 8,
  PROPERTY_FUNCTION = 16
};

typedef struct {
  const char *name;
  uint32_t fewest_sources, most_sources;
  TypeRule type_rule;
  unsigned scalars, properties;
} OpInfo;
extern const OpInfo op_infos[OP_COUNT];

typedef unsigned __int128 OpSet;
_Static_assert(OP_COUNT <= 128, "an OpSet has one bit for each op");
static inline OpSet op_bit(Op op) { return (OpSet)1 << op; }

static inline const char *op_name(Op op) { return op_infos[op].name; }
static inline bool op_is_alu(Op op) { return op_infos[op].properties & PROPERTY_ALU; }
static inline bool op_is_commutative(Op op) {
  return op_infos[op].properties & PROPERTY_COMMUTATIVE;
}
static inline bool op_is_movement(Op op) { return op_infos[op].properties & PROPERTY_MOVEMENT; }
// A marker has the value of its source, and matters only to gradients.
static inline bool op_is_marker(Op op) { return op_infos[op].properties & PROPERTY_MARKER; }
static inline bool op_is_comparison(Op op) { return op == OP_CMPLT || op == OP_CMPNE; }
static inline bool op_is_dot(Op op) { return op == OP_SDOT || op == OP_USDOT; }
static inline bool op_is_cast(Op op) { return op == OP_CAST || op == OP_BITCAST; }
// Each lane of the result depends only on the same lane of the sources.
static inline bool op_is_elementwise(Op op) { return op_is_alu(op) || op_is_cast(op); }
static inline bool op_is_transcendental(Op op) {
  return op_infos[op].properties & PROPERTY_FUNCTION;
}
static inline bool op_is_rounding(Op op) {
  return op == OP_TRUNC || op == OP_FLOOR || op == OP_ROUND;
}
