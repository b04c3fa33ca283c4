// What the files of the PTX renderer share.
//
// Each value is one untyped register. Integers narrower than 32 bits are held extended to 32, and
// a bool is a predicate.
#pragma once

#include "render/c/printer.h"
#include "render/lanes.h"

typedef enum { BANK_PREDICATE, BANK_16, BANK_32, BANK_64, BANK_COUNT } Bank;

typedef struct {
  Emitter emitter;
  const Signature *signature;
  Text body, locals;
  size_t registers[BANK_COUNT], labels;
} Ptx;

const char *ptx_label(Ptx *ptx);
// The type of the register that holds `t`, as an instruction's suffix: "s32", "f64", "pred".
const char *ptx_type(DType t);
// The same with no meaning given to the bits: "b32", "pred".
const char *ptx_bits(DType t);
const char *ptx_literal(DType t, Scalar value);

void ptx_line(Ptx *ptx, const char *pattern, const char *const *arguments);
#define EMIT(ptx, pattern, ...) ptx_line(ptx, pattern, STRINGS(__VA_ARGS__))
// Puts the result of an instruction in a new register. The pattern leaves out the destination.
const char *ptx_define(Ptx *ptx, DType t, const char *pattern, const char *const *arguments);
#define DEFINE(ptx, t, pattern, ...) ptx_define(ptx, t, pattern, STRINGS(__VA_ARGS__))

// arithmetic.c
const char *ptx_compute(Emitter *self, const UOp *node, const char *const *operands);
// Of an integer of type `from`, wrapping it.
const char *ptx_convert_integer(Ptx *ptx, DType to, DType from, const char *value);
