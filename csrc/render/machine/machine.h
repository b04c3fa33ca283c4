// Machine instructions over virtual registers, for any processor. Lives in scratch memory.
//
// Control flow is a tree of blocks, each a loop or else run at most once. A value is written once
// and is not used after its block ends; only variables and counters carry anything out or around.
#pragma once

#include "base/scope.h"

typedef uint32_t Reg; // 0 is none

// The condition flags are not allocated: whatever reads them directly follows what sets them.
typedef enum { BANK_GENERAL, BANK_VECTOR, BANK_MASK, BANK_FLAGS, BANK_COUNT = BANK_FLAGS } Bank;

typedef enum {
  REG_VALUE,
  REG_CONSTANT, // has no instruction: it is loaded wherever it is needed
  REG_COUNTER,  // changes only as its loop repeats
  REG_VARIABLE,
} RegKind;

typedef struct {
  uint8_t bank, kind, bytes;
  uint32_t block;      // outside which nothing that reads it can go
  uint32_t definition; // of a value, the index of its instruction
  uint32_t uses;       // counted by machine_prune()
  const uint8_t *data; // of a constant
} Register;

enum {
  DO_COPY,
  DO_PARAMETER, // arrives in the register numbered `immediate`
  DO_OPEN,      // skips the block if there are flags and the condition `immediate` holds
  DO_CLOSE,     // repeats a loop if the condition holds
  DO_SAVE,      // this and the next are made only by register allocation
  DO_RESTORE,
  FIRST_TARGET_OPCODE
};

enum {
  TRAIT_READS = 1 << 0,      // memory, so it stays in its place
  TRAIT_WRITES = 1 << 1,     // memory
  TRAIT_MOVES = 1 << 2,      // the result starts with the bytes of its operand
  TRAIT_REPEATS = 1 << 3,    // and they fill it
  TRAIT_CLOBBERS = 1 << 4,   // the target's `clobbered` registers
  TRAIT_STEPS = 1 << 5,      // advances a counter, and is dropped if nothing else reads that
  TRAIT_BROADCASTS = 1 << 6, // its operand in memory is one element for all lanes
};

enum { OPERANDS = 3, BASE = OPERANDS, INDEX, INPUTS };

// The operand that is at the address, if there is a base, has no register.
typedef struct {
  Reg in[INPUTS];
  int32_t immediate, displacement;
  uint16_t opcode;
  uint8_t width, scale, traits;
  uint8_t shares;        // a bit for each input whose register the result may take
  uint8_t foldable;      // a bit for each operand that could be read from memory instead
  uint8_t memory_bytes;  // that it would then read
  uint8_t element_bytes; // that it could read and broadcast instead, or 0
  uint8_t unused[3];     // the fields above are compared as bytes, so they have no padding
  Reg out;
  uint32_t block, next;
} Instruction;

typedef struct {
  uint32_t parent, depth;
  uint32_t loop;        // the innermost that it is or is in; 0 if none
  uint32_t first, last; // instructions, linked by `next`
  bool is_loop, is_open, has_inner_loop;
} Block;

typedef struct {
  uint32_t hash;
  Reg reg;
} Known;

typedef struct {
  LIST(Instruction) instructions;
  LIST(Register) registers;
  LIST(Block) blocks;
  LIST(uint32_t) open; // blocks, outermost first
  Known *known;
  size_t known_count, known_capacity;
} Machine;

void machine_init(Machine *machine, size_t expected_instructions);

static inline Register *machine_register(const Machine *machine, Reg reg) {
  return &machine->registers.items[reg];
}
static inline uint32_t machine_block(const Machine *machine) { return LIST_LAST(machine->open); }
// What computes a value, if all its inputs are sure to be unchanged since; otherwise NULL.
const Instruction *machine_definition(const Machine *machine, Reg reg);

// Adds an instruction and returns its result, if `bytes` is not 0. One that touches neither memory
// nor a variable must not trap: it is hoisted out of all loops that it can be, and made only once.
Reg machine_add(Machine *machine, const Instruction *instruction, Bank bank, int bytes);
// The same for one whose last operand is the flags that `test` sets.
Reg machine_add_tested(Machine *machine, const Instruction *test, const Instruction *instruction,
                       Bank bank, int bytes);
Reg machine_constant(Machine *machine, Bank bank, const void *data, int bytes);

// A value of its own that holds what `source` holds now.
Reg machine_copy(Machine *machine, Reg source);
Reg machine_variable(Machine *machine, Reg initial, int bytes);
void machine_assign(Machine *machine, Reg variable, Reg source);
// For an open loop. `initial` must come from outside it.
Reg machine_counter(Machine *machine, uint32_t loop, Reg initial);
// Adds an instruction that advances the counter in its first operand, just before its loop closes.
void machine_step(Machine *machine, const Instruction *instruction);

// `test` may be NULL for a block that is always entered, and for the end of one that is no loop.
void machine_open(Machine *machine, bool is_loop, const Instruction *test, int skip_condition);
void machine_close(Machine *machine, const Instruction *test, int repeat_condition);

typedef struct {
  Instruction **items;
  uint32_t count;
} Sequence;

// prune.c: the instructions that are needed, in order, with loads and copies merged into others.
Sequence machine_prune(Machine *machine);
