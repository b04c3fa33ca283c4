// AArch64 instructions with physical registers, as words and as text.
#pragma once

#include "base/text.h"
#include "render/machine/machine.h"

typedef enum {
  A_BEFORE_FIRST = FIRST_TARGET_OPCODE - 1,
#define FORM(name, ...) A_##name,
#include "render/arm64/forms.def"
#undef FORM
  A_FORM_END,
} Opcode;

// Where the size of the lanes, or of an access, is encoded. A size is the logarithm of the bytes.
typedef enum {
  SIZING_NONE,
  SIZING_LANES,
  SIZING_REAL,     // of two operands
  SIZING_REAL_ONE, // of one
  SIZING_SCALAR,
  SIZING_NARROW, // floats, to or from twice the size
  SIZING_ACCESS,
  SIZING_PAIR,
} Sizing;

typedef enum {
  IMMEDIATE_NONE,
  IMMEDIATE_ADDEND, // that passes arm64_is_addend()
  IMMEDIATE_SCALE,  // a shift of the last operand
  IMMEDIATE_UP,     // shifts of a general register
  IMMEDIATE_DOWN,
  IMMEDIATE_WIDTH, // of a field of bits
  IMMEDIATE_IF,    // a condition
  IMMEDIATE_UNLESS,
  IMMEDIATE_PART,   // 16 bits, and above them which quarter of the register they are
  IMMEDIATE_NEAR,   // a distance in bytes from the instruction, within 1 MiB
  IMMEDIATE_FAR,    // and within 128 MiB
  IMMEDIATE_OFFSET, // that passes arm64_is_offset(), or with an index, 1 to scale that by the size
  IMMEDIATE_PAIRED, // that passes arm64_is_pair_offset()
  IMMEDIATE_BYTE,
  IMMEDIATE_LANE,
  IMMEDIATE_SIZE,    // none, but the size is where a lane would be
  IMMEDIATE_ELEMENT, // the lane of a product's last operand
  IMMEDIATE_START,   // a byte of a register
  IMMEDIATE_LEFT,    // shifts of lanes
  IMMEDIATE_RIGHT,
  IMMEDIATE_NO_LEFT, // none, but the size is where a shift would be
} Immediate;

enum {
  GENERAL = 1 << 0, // the bank of the result, if there is one
  VECTOR = 1 << 1,
  HAS_WIDTHS = 1 << 2, // a bit chooses between 8 bytes and all 16
  ANY_WIDTH = VECTOR | HAS_WIDTHS,
  LOW = 1 << 3, // it narrows into the low half
};

// Operands name the field that each input goes in: d, n, m, k for the fourth, or b for both n and
// m. A result is in d, and so starts as any input there. print.c explains the text.
typedef struct {
  const char *text;
  uint32_t bits;
  char operands[4];
  uint8_t sizes; // a bit for each that it can have
  uint8_t sizing, immediate, flags;
} Form;
extern const Form arm64_forms[A_FORM_END];

enum { SP = 31 };

// Flipping the lowest bit gives the opposite.
typedef enum { IF_UNEQUAL = 1, IF_BELOW = 3, IF_LESS = 11 } Condition;

// An address is n, and m if it has an index. A branch has its condition in d.
typedef struct {
  uint16_t opcode;
  uint8_t d, n, m, k, size;
  bool is_full, has_index;
  int32_t immediate;
} Arm64;

static inline bool arm64_is_addend(int64_t value) {
  return value >= 0 && (value < 1 << 12 || (value < 1 << 24 && value % (1 << 12) == 0));
}
static inline bool arm64_is_scaled_offset(int64_t bytes, int size) {
  return bytes >= 0 && bytes < 4096 << size && bytes % (1 << size) == 0;
}
static inline bool arm64_is_offset(int64_t bytes, int size) {
  return arm64_is_scaled_offset(bytes, size) || (bytes >= -256 && bytes < 256);
}
static inline bool arm64_is_pair_offset(int64_t bytes, int size) {
  return bytes >= -(64 << size) && bytes < 64 << size && bytes % (1 << size) == 0;
}

uint32_t arm64_encode(const Arm64 *instruction);
// `start` is the offset of the instruction.
void arm64_print(Text *out, const Arm64 *instruction, size_t start);
