// One lane's value, and conversions between types, memory and arguments.
#pragma once

#include "ir/arg.h"

// Always in canonical form for its type: integers wrapped and extended, floats rounded.
typedef union {
  int64_t i;
  uint64_t u;
  double f;
} Scalar;

static inline Scalar scalar_wrap(DType t, Wide value) {
  if (dtype_scalar(t) <= DT_BOOL) return (Scalar){.u = value != 0};
  int spare = 64 - dtype_bits(t);
  uint64_t high = (uint64_t)value << spare;
  return dtype_is_signed(t) ? (Scalar){.i = (int64_t)high >> spare} : (Scalar){.u = high >> spare};
}

static inline Wide scalar_exact(DType t, Scalar value) {
  return dtype_scalar(t) == DT_UINT64 ? (Wide)value.u : value.i;
}

// Of a float type: infinity, if it has one.
Scalar scalar_highest(DType t);
// To nearest even. Too large a value is infinite, or NaN in a type with no infinity.
Scalar scalar_round(DType t, double value);
Scalar scalar_cast(DType to, DType from, Scalar value);

// The bits as they lie in memory. NaN payloads survive both ways.
uint64_t scalar_to_bits(DType t, Scalar value);
Scalar scalar_from_bits(DType t, uint64_t bits);
// An element of an array in host memory.
Scalar scalar_load(DType t, const void *array, int64_t index);

Scalar scalar_from_arg(DType t, Arg number);
Arg scalar_to_arg(DType t, Scalar value);
// A number of the kind that suits `t` (bool, integer or float), not wrapped or rounded.
Arg arg_as_const(DType t, Arg number);
