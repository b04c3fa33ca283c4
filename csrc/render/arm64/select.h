// The primitives of selection on AArch64 with NEON, and what their files share.
#pragma once

#include "render/arm64/encoding.h"
#include "render/machine/select/select.h"

#define VALUE(type, name, parameters, arguments) type arm64_##name parameters;
#define ACTION(name, parameters, arguments) void arm64_##name parameters;
#include "render/machine/select/primitives.def"
#undef VALUE
#undef ACTION

// An Instruction's width is the size of its lanes, with this if they fill the register.
enum { FULL = 8 };
static inline int lane_size(const Instruction *instruction) { return instruction->width % FULL; }
static inline bool is_full(const Instruction *instruction) { return instruction->width & FULL; }
// There is no arrangement of one lane of 64 bits.
static inline int shape_of(DType t) {
  return size_class(t) | (piece_bytes(t) > 8 || dtype_bytes(t) == 8 ? FULL : 0);
}

// Inputs are in the order of the form's operands.
static inline Reg add_instruction(Selector *s, Instruction instruction) {
  const Form *form = &arm64_forms[instruction.opcode];
  bool is_tied = form->operands[0] == 'd' && instruction.opcode != A_BSL;
  instruction.shares = is_tied ? 1 : 0xff;
  return form->flags & VECTOR    ? machine_add(&s->machine, &instruction, BANK_VECTOR, CHUNK)
         : form->flags & GENERAL ? machine_add(&s->machine, &instruction, BANK_GENERAL, 8)
                                 : machine_add(&s->machine, &instruction, BANK_FLAGS, 0);
}
#define OP(s, name, shape, ...)                                                                    \
  add_instruction(s, (Instruction){.opcode = (name), .width = (shape), .in = {__VA_ARGS__}})
#define OP_WITH(s, name, shape, value, ...)                                                        \
  add_instruction(                                                                                 \
      s, (Instruction){                                                                            \
             .opcode = (name), .width = (shape), .immediate = (value), .in = {__VA_ARGS__}})

// A copy, since adding an instruction moves the others. It has no opcode if the register's inputs
// may have changed, or it is no instruction's result.
static inline Instruction maker_of(const Selector *s, Reg reg) {
  const Instruction *found = machine_definition(&s->machine, reg);
  return found ? *found : (Instruction){0};
}

// shuffle.c: `opcode` is a product, followed by its form by one lane. `total` is 0 if it has none.
Reg product_by_lane(Selector *s, Opcode opcode, int shape, Reg total, Reg a, Reg b);
// Of a widening instruction, on a piece of up to 8 bytes.
Reg widened(Selector *s, Opcode opcode, int size, Reg reg);
