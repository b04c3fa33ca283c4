#include "render/x86/encoding.h"

enum { NP, P66, PF3, PF2 };
enum { M00, M0F, M38, M3A };

const Form x86_forms[FORM_END] = {
#define FORM(name, ...) [X_##name] = {__VA_ARGS__},
#include "render/x86/forms.def"
#undef FORM
};

// The operands sorted into the fields that hold them.
typedef struct {
  unsigned reg, vvvv, rm;
  unsigned x, b; // the high bits of the address, or of the register in r/m
  int32_t immediate;
  int immediate_bytes;
  uint8_t opcode;
  bool has_modrm, names_low_byte;
} Fields;

static bool fits_byte(int32_t value) { return value == (int8_t)value; }

static Fields fields_of(const X86 *instruction, const Form *form) {
  Fields fields = {.reg = form->extension,
                   .immediate = instruction->immediate,
                   .opcode =
                       form->opcode + (form->flags & CONDITIONAL ? instruction->condition : 0)};
  for (int i = 0; form->operands[i]; i++) {
    unsigned number = instruction->registers[i];
    switch (form->operands[i]) {
    case 'g': fields.names_low_byte |= form->size == 1 && number >= RSP; // fall through
    case 'G':
    case 'V':
    case 'v':
    case 'K': fields.reg = number; break;
    case 'B':
    case 'H':
    case 'h':
    case 'N': fields.vvvv = number; break;
    case 'O':
      fields.opcode += number & 7;
      fields.b = number >> 3;
      break;
    case 'L': fields.immediate = (int32_t)number << 4; // fall through
    case 'I':
    case 'j': fields.immediate_bytes = 1; break;
    case 'D':
    case 'J': fields.immediate_bytes = 4; break;
    case 'Z':
      fields.immediate_bytes = fits_byte(fields.immediate) ? 1 : 4;
      fields.opcode += fits_byte(fields.immediate) ? 2 : 0;
      break;
    case 'X': fields.vvvv = instruction->memory.index & 16; // fall through
    default:
      fields.has_modrm = true;
      if (instruction->has_memory) {
        Memory memory = instruction->memory;
        fields.x = memory.index != NO_REGISTER && memory.index & 8;
        fields.b = memory.base != RIP && memory.base & 8;
      } else {
        fields.rm = number;
        fields.x = number >> 4;
        fields.b = number >> 3 & 1;
        fields.names_low_byte |= form->size == 1 && number >= RSP;
      }
    }
  }
  return fields;
}

static bool needs_evex(const X86 *instruction, const Form *form, const Fields *fields) {
  return form->flags & EVEX &&
         (!(form->flags & VEX) || instruction->width == 64 || instruction->broadcasts ||
          (fields->reg | fields->vvvv | fields->rm) & 16);
}

bool x86_needs_evex(const X86 *instruction) {
  const Form *form = &x86_forms[instruction->opcode];
  Fields fields = fields_of(instruction, form);
  return needs_evex(instruction, form, &fields);
}

int x86_immediate_bytes(const X86 *instruction) {
  return fields_of(instruction, &x86_forms[instruction->opcode]).immediate_bytes;
}

static uint8_t *put_legacy(uint8_t *out, const Form *form, const Fields *fields) {
  static const uint8_t prefixes[] = {[P66] = 0x66, [PF3] = 0xf3, [PF2] = 0xf2};
  unsigned rex = (form->flags & W1 ? 8 : 0) | (fields->has_modrm ? fields->reg >> 3 << 2 : 0) |
                 fields->x << 1 | fields->b;
  if (form->prefix) *out++ = prefixes[form->prefix];
  if (rex || fields->names_low_byte) *out++ = 0x40 | rex;
  if (form->map) *out++ = 0x0f;
  return out;
}

static unsigned inverted_rxb(const Fields *fields) {
  return ((fields->reg >> 3 & 1) << 7 | fields->x << 6 | fields->b << 5) ^ 0xe0;
}

static uint8_t *put_vex(uint8_t *out, const Form *form, const Fields *fields, int width) {
  bool is_long = form->flags & ONLY32 || (width == 32 && !(form->flags & ONLY16));
  unsigned last = (~fields->vvvv & 15) << 3 | is_long << 2 | form->prefix;
  if (form->map == M0F && !(form->flags & W1) && !fields->x && !fields->b) {
    *out++ = 0xc5;
    *out++ = (inverted_rxb(fields) & 0x80) | last;
    return out;
  }
  *out++ = 0xc4;
  *out++ = inverted_rxb(fields) | form->map;
  *out++ = (form->flags & W1 ? 0x80 : 0) | last;
  return out;
}

static uint8_t *put_evex(uint8_t *out, const Form *form, const Fields *fields,
                         const X86 *instruction) {
  *out++ = 0x62;
  *out++ = inverted_rxb(fields) | (~fields->reg & 16) | form->map;
  *out++ = (form->flags & (W1 | WE) ? 0x80 : 0) | (~fields->vvvv & 15) << 3 | 4 | form->prefix;
  *out++ = (form->flags & ZEROES ? 0x80 : 0) | instruction->width / 32 << 5 |
           instruction->broadcasts << 4 | (~fields->vvvv & 16) >> 1 | instruction->mask;
  return out;
}

static uint8_t *put_number(uint8_t *out, int32_t value, int bytes) {
  for (int i = 0; i < bytes; i++) *out++ = (uint8_t)((uint32_t)value >> 8 * i);
  return out;
}

// A displacement of one byte counts in units of `unit` bytes.
static uint8_t *put_address(uint8_t *out, unsigned reg, Memory memory, int unit) {
  if (memory.base == RIP) {
    *out++ = reg << 3 | RBP;
    return put_number(out, memory.displacement, 4);
  }
  unsigned base = memory.base & 7;
  int32_t units = memory.displacement >> __builtin_ctz(unit);
  unsigned mode = !memory.displacement && base != RBP                       ? 0
                  : !(memory.displacement & (unit - 1)) && fits_byte(units) ? 1
                                                                            : 2;
  bool has_index = memory.index != NO_REGISTER;
  *out++ = mode << 6 | reg << 3 | (has_index ? RSP : base);
  if (has_index)
    *out++ = __builtin_ctz(memory.scale) << 6 | (memory.index & 7) << 3 | base;
  else if (base == RSP)
    *out++ = RSP << 3 | RSP;
  return mode == 2 ? put_number(out, memory.displacement, 4) : put_number(out, units, (int)mode);
}

int x86_encode(const X86 *instruction, uint8_t *out) {
  const Form *form = &x86_forms[instruction->opcode];
  Fields fields = fields_of(instruction, form);
  bool is_evex = needs_evex(instruction, form, &fields);
  uint8_t *at = is_evex             ? put_evex(out, form, &fields, instruction)
                : form->flags & VEX ? put_vex(out, form, &fields, instruction->width)
                                    : put_legacy(out, form, &fields);
  *at++ = fields.opcode;
  if (instruction->has_memory)
    at = put_address(at, fields.reg & 7, instruction->memory,
                     !is_evex                  ? 1
                     : instruction->broadcasts ? form_element_bytes(form)
                                               : form_size(form, instruction->width));
  else if (fields.has_modrm)
    *at++ = 0xc0 | (fields.reg & 7) << 3 | (fields.rm & 7);
  return (int)(put_number(at, fields.immediate, fields.immediate_bytes) - out);
}

void x86_pad(uint8_t *out, size_t bytes) {
  static const char *const nops[] = {"\x90",
                                     "\x66\x90",
                                     "\x0f\x1f\x00",
                                     "\x0f\x1f\x40\x00",
                                     "\x0f\x1f\x44\x00\x00",
                                     "\x66\x0f\x1f\x44\x00\x00",
                                     "\x0f\x1f\x80\x00\x00\x00\x00",
                                     "\x0f\x1f\x84\x00\x00\x00\x00\x00",
                                     "\x66\x0f\x1f\x84\x00\x00\x00\x00\x00",
                                     "\x66\x2e\x0f\x1f\x84\x00\x00\x00\x00\x00"};
  for (size_t length; bytes; bytes -= length, out += length) {
    length = MIN(bytes, COUNT_OF(nops));
    memcpy(out, nops[length - 1], length);
  }
}
