// Register allocation. The result lives in scratch memory.
#pragma once

#include "render/machine/machine.h"

// Sets of physical registers, one bit each.
typedef struct {
  uint32_t usable[BANK_COUNT];
  uint32_t cheap[BANK_COUNT]; // taken first, as they need no saving or have shorter encodings
  uint32_t clobbered;         // general registers, by an instruction with TRAIT_CLOBBERS
} RegisterFile;

enum { NO_OPERAND = 0xff, MAX_REGISTER_BYTES = 64 };

// An instruction with physical registers, or a copy, save or restore between two others. Those
// three must leave the flags alone.
typedef struct {
  const Instruction *instruction;
  Reg moved;    // what is copied, saved or restored, or is read from memory as `spilled_operand`
  int32_t slot; // its offset in the frame, unless it is a constant
  uint16_t opcode;
  uint8_t out, in[INPUTS], spilled_operand;
} Placed;

typedef struct {
  LIST(Placed) code;
  int32_t frame_bytes; // to be aligned to MAX_REGISTER_BYTES
  uint32_t touched[BANK_COUNT];
} Allocation;

Allocation allocate_registers(const Machine *machine, Sequence sequence, const RegisterFile *file);
