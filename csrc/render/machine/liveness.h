// When each register is next needed, and how many each loop needs. Lives in scratch memory.
// Positions are indices into the sequence.
#pragma once

#include "render/machine/machine.h"

#define NEVER UINT32_MAX

typedef struct {
  uint32_t next[INPUTS], next_of_out; // where each is next read or written, or NEVER
  uint8_t dying;                      // a bit for each input whose contents are not read again
} Moment;

typedef struct {
  uint32_t first, last; // a register that a loop reads from outside lasts until that loop closes
  Reg next_to_end;      // at the close of the same loop
} Life;

typedef struct {
  uint32_t close;
  Reg first_to_end;
  int pressure[BANK_COUNT]; // the most registers that it needs besides those live as it opens
} Span;

typedef struct {
  Moment *moments; // for each position
  Life *lives;     // for each register
  Span *spans;     // for each block
} Liveness;

Liveness liveness_of(const Machine *machine, Sequence sequence);

// The block that a register is first written in.
static inline uint32_t birthplace(const Machine *machine, Reg reg) {
  const Register *found = machine_register(machine, reg);
  return found->kind == REG_COUNTER ? machine->blocks.items[found->block].parent : found->block;
}
