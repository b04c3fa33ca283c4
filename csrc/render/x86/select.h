// The primitives of selection on x86-64, and what their files share.
#pragma once

#include "render/machine/select/select.h"
#include "render/x86/encoding.h"

#define VALUE(type, name, parameters, arguments) type x86_##name parameters;
#define ACTION(name, parameters, arguments) void x86_##name parameters;
#include "render/machine/select/primitives.def"
#undef VALUE
#undef ACTION
Reg x86_mask_bits(Selector *s, const Value *v, int first, DType t);
Reg x86_load_masked(Selector *s, Address address, DType t, Reg mask);
void x86_store_masked(Selector *s, Address address, DType t, Reg mask, Reg reg);
Value *x86_gather(Selector *s, const Access *access, const UOp *index);
Reg x86_chunks_of(Selector *s, const Column *column, int row);

static inline bool has_avx512(const Selector *s) { return s->isa.level == CPU_AVX512; }

// instructions.c. Operands are in the form's order, without the result.
typedef struct {
  Opcode opcode;
  int width;
  Reg in[OPERANDS];
  int32_t immediate;
  const Address *address;
} Request;

Instruction instruction_for(const Selector *s, const Request *request, bool has_result);
Reg add_result(Selector *s, const Request *request);
void add_store(Selector *s, const Request *request);
#define OP(s, ...) add_result(s, &(Request){.opcode = __VA_ARGS__})
#define STORE(s, ...) add_store(s, &(Request){.opcode = __VA_ARGS__})

static inline Reg unary(Selector *s, Opcode opcode, DType t, Reg a) {
  return OP(s, opcode, .width = width_of(t), .in = {a});
}
static inline Reg binary(Selector *s, Opcode opcode, DType t, Reg a, Reg b) {
  return OP(s, opcode, .width = width_of(t), .in = {a, b});
}
static inline Reg with_immediate(Selector *s, Opcode opcode, DType t, Reg a, int immediate) {
  return OP(s, opcode, .width = width_of(t), .in = {a}, .immediate = immediate);
}

enum { TO_NEAREST = 0x08, DOWNWARD = 0x09, TOWARD_ZERO = 0x0b }; // the modes of ROUNDPS and ROUNDPD
