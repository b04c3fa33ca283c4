// Data types: a scalar, a lane count and an optional pointer space, packed into one integer.
#pragma once

#include "base/text.h"
#include "base/wide.h"

typedef uint32_t DType;

// A scalar type is its own DType. The order is the order of promotion.
enum {
  DT_VOID,
  DT_BOOL,
  DT_INT8,
  DT_UINT8,
  DT_INT16,
  DT_UINT16,
  DT_INT32,
  DT_UINT32,
  DT_INT64,
  DT_UINT64,
  DT_FP8E4M3,
  DT_FP8E5M2,
  DT_FLOAT16,
  DT_BFLOAT16,
  DT_FLOAT32,
  DT_FLOAT64,
  DT_SCALAR_COUNT
};

// Sets of scalar types, one bit each.
enum {
  SCALARS_BOOL = 1 << DT_BOOL,
  SCALARS_SIGNED = 1 << DT_INT8 | 1 << DT_INT16 | 1 << DT_INT32 | 1 << DT_INT64,
  SCALARS_UNSIGNED = SCALARS_SIGNED << 1,
  SCALARS_INT32 = 1 << DT_INT32,
  SCALARS_INT = SCALARS_SIGNED | SCALARS_UNSIGNED,
  SCALARS_EXACT = SCALARS_INT | SCALARS_BOOL,
  SCALARS_FP8 = 1 << DT_FP8E4M3 | 1 << DT_FP8E5M2,
  SCALARS_SHORT_FLOAT = 1 << DT_FLOAT16 | 1 << DT_BFLOAT16,
  SCALARS_NARROW_FLOAT = SCALARS_FP8 | SCALARS_SHORT_FLOAT, // computed in float32
  SCALARS_FLOAT = SCALARS_NARROW_FLOAT | 1 << DT_FLOAT32 | 1 << DT_FLOAT64,
  SCALARS_NUMBER = SCALARS_INT | SCALARS_FLOAT,
  SCALARS_ALL = SCALARS_NUMBER | SCALARS_BOOL,
};

typedef enum { SPACE_NONE, SPACE_GLOBAL, SPACE_LOCAL } AddressSpace;

enum { MAX_LANES = 4096, DT_SPACE_SHIFT = 4, DT_LANES_SHIFT = 6, DT_POINTER_LANES_SHIFT = 18 };

typedef struct {
  const char *name, *alias, *c_name;
  char format; // the letter of Python's struct module, or 0
  uint8_t bytes, exponent_bits, mantissa_bits;
} ScalarInfo;
extern const ScalarInfo scalar_infos[DT_SCALAR_COUNT];

static inline DType dtype_scalar(DType t) { return t & 15; }
static inline AddressSpace dtype_space(DType t) { return t >> DT_SPACE_SHIFT & 3; }
static inline int dtype_lanes(DType t) { return (int)(t >> DT_LANES_SHIFT & (MAX_LANES - 1)) + 1; }
static inline int dtype_pointer_lanes(DType t) { return (int)(t >> DT_POINTER_LANES_SHIFT) + 1; }
static inline DType dtype_vector(DType t, int lanes) {
  return dtype_scalar(t) | (DType)(lanes - 1) << DT_LANES_SHIFT;
}
// What a pointer points to; any other type itself.
static inline DType dtype_base(DType t) { return dtype_vector(t, dtype_lanes(t)); }
static inline DType dtype_pointer(DType t, AddressSpace space) {
  return dtype_base(t) | (DType)space << DT_SPACE_SHIFT;
}
// `scalar` with the lanes of `t`.
static inline DType dtype_like(DType t, DType scalar) {
  return dtype_vector(scalar, dtype_lanes(t));
}

// These judge values: a pointer is in no set.
static inline bool dtype_in(DType t, unsigned scalars) {
  return !dtype_space(t) && scalars >> dtype_scalar(t) & 1;
}
static inline bool dtype_is_bool(DType t) { return dtype_in(t, SCALARS_BOOL); }
static inline bool dtype_is_int(DType t) { return dtype_in(t, SCALARS_INT); }
static inline bool dtype_is_signed(DType t) { return dtype_in(t, SCALARS_SIGNED); }
static inline bool dtype_is_exact(DType t) { return dtype_in(t, SCALARS_EXACT); }
static inline bool dtype_is_float(DType t) { return dtype_in(t, SCALARS_FLOAT); }
static inline bool dtype_is_value(DType t) { return dtype_in(t, SCALARS_ALL); }

// Of one lane.
static inline int dtype_bytes(DType t) { return scalar_infos[dtype_scalar(t)].bytes; }
static inline int dtype_bits(DType t) { return dtype_bytes(t) * 8; }

// Of a float type. Where there is no infinity, the highest exponent is an ordinary one, and only
// its last mantissa is NaN.
static inline bool dtype_has_infinity(DType t) { return dtype_scalar(t) != DT_FP8E4M3; }
static inline int dtype_exponent_bias(DType t) {
  return (1 << (scalar_infos[dtype_scalar(t)].exponent_bits - 1)) - 1;
}
// The type, or pointer, that a linear program has in its place. See codegen/lower/fp8.h.
static inline DType dtype_as_stored(DType t) {
  return dtype_in(dtype_scalar(t), SCALARS_FP8) ? t - dtype_scalar(t) + DT_UINT8 : t;
}

// Limits of an integer or bool type.
static inline Wide dtype_min(DType t) {
  return dtype_is_signed(t) ? INT64_MIN >> (64 - dtype_bits(t)) : 0;
}
static inline Wide dtype_max(DType t) {
  return dtype_scalar(t) <= DT_BOOL ? 1 : UINT64_MAX >> (64 - dtype_bits(t) + dtype_is_signed(t));
}
static inline bool dtype_holds(DType t, Wide low, Wide high) {
  return low >= dtype_min(t) && high <= dtype_max(t);
}

// The integer type with lanes of `bytes` bytes, and the lane count of `t`.
DType dtype_integer(DType t, int bytes, bool is_signed);
// The lowest scalar type that both promote to.
DType dtype_promote(DType a, DType b);
DType dtype_promote_all(const DType *types, size_t count);
void dtype_print(Text *out, DType t);
const char *dtype_string(DType t);
