// The one definition of what each arithmetic op computes. docs/arithmetic.rst states it in words.
#pragma once

#include "ir/scalar.h"

// One lane of an ALU op. `t` is the type of the operands: for WHERE, of the last two.
// A float MULACC is always fused; that of a 16-bit type is computed in float32.
Scalar alu_exec(Op op, DType t, const Scalar *operands);

// The same before the result is rounded or wrapped. Integer operands are at most 64 bits wide, and
// a result too wide for 128 bits is right in its low bits.
double alu_real(Op op, const double *operands);
Wide alu_exact(Op op, DType t, const Wide *operands);

// One lane of any elementwise op, whose last operand has type `from`.
Scalar elementwise_exec(Op op, DType to, DType from, const Scalar *operands);

// The value that a reduction by ADD, MUL or MAX starts from.
Scalar alu_identity(Op op, DType t);

// Threefry-2x32 with 20 rounds: the low half of each argument is its first word.
enum { THREEFRY_ROUNDS = 20, THREEFRY_PARITY = 0x1bd11bda };
extern const uint8_t threefry_rotations[8];
