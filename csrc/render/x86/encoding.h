// x86-64 instructions with physical registers, as bytes and as text.
#pragma once

#include "base/text.h"
#include "render/machine/machine.h"

typedef enum {
  X_BEFORE_FIRST = FIRST_TARGET_OPCODE - 1,
#define FORM(name, ...) X_##name,
#include "render/x86/forms.def"
#undef FORM
  FORM_END,
  // These stand for sequences, which emit.c writes out.
  X_QUOTIENT = FORM_END, // with the form of the division as its immediate
  X_REMAINDER,
} Opcode;

enum {
  VEX = 1 << 0, // with neither this nor EVEX, it has a legacy encoding
  EVEX = 1 << 1,
  BOTH = VEX | EVEX,
  W1 = 1 << 2,
  WE = 1 << 3, // W1 in EVEX alone
  ONLY16 = 1 << 4,
  ONLY32 = 1 << 5,
  ONLY64 = 1 << 6,
  FROM32 = 1 << 7,
  NO_MEMORY = 1 << 8,
  BCST = 1 << 9,         // can broadcast an element from memory
  MASKED = 1 << 10,      // takes a mask register
  ZEROES = 1 << 11,      // the lanes that are masked off
  CONDITIONAL = 1 << 12, // the condition is added to the opcode
  TIED = 1 << 13,        // its first operand is both read and written
  FUSES = 1 << 14,       // a multiply and an add, in one of three orders
  COMMUTES = 1 << 15,
  TESTS = 1 << 16, // writes only the flags
  MOVES = 1 << 17, // these two are as TRAIT_MOVES and TRAIT_REPEATS
  REPEATS = 1 << 18,
};

// Sizes that are a fraction of the instruction's width.
enum { FULL = -1, HALF = -2, QUARTER = -4, EIGHTH = -8 };

// Operands are in Intel's order, one letter each:
//             general  vector  half as wide  mask
//   reg       G, g     V       v             K     g has the form's size
//   vvvv      B        H       h             N
//   r/m       E        W                     R     or memory; M is memory, X with vector offsets
// O is in the opcode and L in the immediate. I is an immediate byte and D a dword; Z is either, the
// byte with the opcode two higher. j and J are jumps by a byte and by a dword.
typedef struct {
  const char *mnemonic;
  char operands[5];
  uint8_t prefix, map, opcode;
  uint8_t extension; // in the reg field
  int8_t size;       // of the r/m operand
  uint32_t flags;
} Form;
extern const Form x86_forms[FORM_END];

static inline int form_size(const Form *form, int width) {
  return form->size < 0 ? width >> __builtin_ctz(-form->size) : form->size;
}
static inline int form_element_bytes(const Form *form) { return form->flags & (W1 | WE) ? 8 : 4; }

enum { RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI, RIP = 0xfe, NO_REGISTER = 0xff };

// Flipping the lowest bit gives the opposite.
typedef enum {
  IF_BELOW = 2,
  IF_UNEQUAL = 5,
  IF_LESS = 12,
} Condition;

typedef struct {
  uint8_t base, index, scale;
  int32_t displacement;
} Memory;

typedef struct {
  uint16_t opcode;
  uint8_t width;        // of its vectors: 16, 32 or 64
  uint8_t registers[4]; // by operand
  uint8_t mask, condition;
  bool has_memory, broadcasts;
  Memory memory;
  int32_t immediate; // of a jump, the distance from its end
} X86;

enum { MAX_INSTRUCTION_BYTES = 15 };

// Returns the length. A displacement from RIP always takes four bytes.
int x86_encode(const X86 *instruction, uint8_t *out);
bool x86_needs_evex(const X86 *instruction);
// The bytes that follow the displacement.
int x86_immediate_bytes(const X86 *instruction);
// Fills with instructions that do nothing.
void x86_pad(uint8_t *out, size_t bytes);

// In Intel's syntax. `end` is the offset just after the instruction.
void x86_print(Text *out, const X86 *instruction, size_t end);
