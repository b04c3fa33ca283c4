#include "render/arm64/encoding.h"

enum { B = 1, H = 2, S = 4, D = 8, Q = 16 };
enum { BH = B | H, HS = H | S, SD = S | D, BHS = BH | S, HSD = HS | D, SDQ = SD | Q };
enum { BHSD = BHS | D, BHSDQ = BHSD | Q };

const Form arm64_forms[A_FORM_END] = {
#define FORM(name, text, bits, operands, sizes, sizing, immediate, flags)                          \
  [A_##name] = {text, bits, operands, sizes, SIZING_##sizing, IMMEDIATE_##immediate, flags},
#include "render/arm64/forms.def"
#undef FORM
};

// What to flip in a row's bits, which are those of its smallest size but for float16.
static uint32_t size_bits(Sizing sizing, uint32_t size) {
  switch (sizing) {
  case SIZING_LANES: return size << 22;
  case SIZING_REAL: return size == 1 ? 0x60c000 : (size - 2) << 22;
  case SIZING_REAL_ONE: return size == 1 ? 0x580000 : (size - 2) << 22;
  case SIZING_SCALAR: return (size - 2) % 4 << 22;
  case SIZING_NARROW: return (size - 1) << 22;
  case SIZING_ACCESS: return size == 4 ? 1u << 23 : size << 30;
  case SIZING_PAIR: return (size - 2) << 30;
  default: return 0;
  }
}

static uint32_t offset_bits(const Arm64 *instruction) {
  enum { SCALED = 1 << 24, INDEXED = 0x206800 };
  uint32_t value = (uint32_t)instruction->immediate;
  if (instruction->has_index) return SCALED | INDEXED | value << 12;
  if (arm64_is_scaled_offset(instruction->immediate, instruction->size))
    return value >> instruction->size << 10;
  return SCALED | value % 512 << 12;
}

static uint32_t immediate_bits(Immediate kind, const Arm64 *instruction) {
  uint32_t value = (uint32_t)instruction->immediate, size = instruction->size;
  switch (kind) {
  case IMMEDIATE_ADDEND: return value < 1 << 12 ? value << 10 : 1u << 22 | value >> 2;
  case IMMEDIATE_SCALE: return value << 10;
  case IMMEDIATE_UP: return -value % 64 << 16 | (63 - value) << 10;
  case IMMEDIATE_DOWN: return value << 16;
  case IMMEDIATE_WIDTH: return (value - 1) << 10;
  case IMMEDIATE_IF: return value << 12;
  case IMMEDIATE_UNLESS: return (value ^ 1) << 12;
  case IMMEDIATE_PART: return value << 5;
  case IMMEDIATE_NEAR: return value / 4 % (1 << 19) << 5;
  case IMMEDIATE_FAR: return value / 4 % (1 << 26);
  case IMMEDIATE_OFFSET: return offset_bits(instruction);
  case IMMEDIATE_PAIRED: return (value >> size) % 128 << 15;
  case IMMEDIATE_BYTE: return value / 32 << 16 | value % 32 << 5;
  case IMMEDIATE_LANE:
  case IMMEDIATE_SIZE: return (2 * value + 1) << size << 16;
  case IMMEDIATE_ELEMENT: return size == 3 ? value << 11 : value / 2 << 11 | value % 2 << 21;
  case IMMEDIATE_START: return value << 11;
  case IMMEDIATE_LEFT:
  case IMMEDIATE_NO_LEFT: return ((8 << size) + value) << 16;
  case IMMEDIATE_RIGHT: return ((16 << size) - value) << 16;
  default: return 0;
  }
}

uint32_t arm64_encode(const Arm64 *instruction) {
  const Form *form = &arm64_forms[instruction->opcode];
  uint32_t word = form->bits | instruction->d | instruction->n << 5 | instruction->m << 16 |
                  instruction->k << 10;
  if (form->flags & HAS_WIDTHS && instruction->is_full) word |= 1u << 30;
  return word ^ size_bits(form->sizing, instruction->size) ^
         immediate_bits(form->immediate, instruction);
}
