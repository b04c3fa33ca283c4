// Fills in a form's text, in which each letter after a % stands for a part of the instruction.
#include "render/arm64/encoding.h"

static const char *const conditions[] = {"eq", "ne", "cs", "cc", "mi", "pl", "vs",
                                         "vc", "hi", "ls", "ge", "lt", "gt", "le"};

static void print_lanes(Text *out, int size, bool is_full) {
  text_printf(out, "%d%c", (is_full ? 16 : 8) >> size, "bhsd"[size]);
}

static void print_pointer(Text *out, int reg) {
  if (reg == SP)
    text_put(out, "sp");
  else
    text_printf(out, "x%d", reg);
}

static void print_address(Text *out, const Arm64 *a) {
  text_char(out, '[');
  print_pointer(out, a->n);
  if (a->has_index) text_printf(out, ", x%d", a->m);
  if (a->immediate && a->has_index) text_printf(out, ", lsl #%d", a->size);
  if (a->immediate && !a->has_index) text_printf(out, ", #%d", a->immediate);
  text_char(out, ']');
}

static void print_shifted(Text *out, int value, int shift) {
  text_printf(out, "%d", value);
  if (shift) text_printf(out, ", lsl #%d", shift);
}

static void print_part(Text *out, const Arm64 *a, char letter, size_t start) {
  const Form *form = &arm64_forms[a->opcode];
  bool is_full = form->flags & HAS_WIDTHS ? a->is_full : !(form->flags & LOW);
  int value = a->immediate, quarter = value >> 16 & 3, large = value >= 1 << 12 ? 12 : 0;
  unsigned long long whole = (unsigned long long)(value & 0xffff) << 16 * quarter;
  switch (letter) {
  case 'd': text_printf(out, "%d", a->d); break;
  case 'n': text_printf(out, "%d", a->n); break;
  case 'm': text_printf(out, "%d", a->m); break;
  case 'k': text_printf(out, "%d", a->k); break;
  case 'D': print_pointer(out, a->d); break;
  case 'N': print_pointer(out, a->n); break;
  case 'M': print_address(out, a); break;
  case 'u': text_put(out, a->has_index || arm64_is_scaled_offset(value, a->size) ? "" : "u"); break;

  case 'T': print_lanes(out, a->size, is_full); break;
  case 'W': print_lanes(out, a->size + 1, true); break;    // widened
  case 'P': print_lanes(out, a->size + 1, is_full); break; // paired
  case '2': text_put(out, is_full ? "2" : ""); break;
  case 'E': text_char(out, "bhsdq"[a->size]); break;
  case 'G': text_char(out, a->size == 3 ? 'x' : 'w'); break;
  case 'z': text_put(out, (const char *[]){"b", "h", "", ""}[a->size]); break;
  case 'Z': text_char(out, "bhw"[a->size]); break;
  case 'b': text_printf(out, "%d", 8 << a->size); break;

  case 'i': text_printf(out, "%d", value); break;
  case 'a': print_shifted(out, value >> large, large); break;
  case 'p': print_shifted(out, value & 0xffff, 16 * quarter); break;
  case 'v': text_printf(out, "0x%llx", whole); break;
  case 'V': text_printf(out, "0x%llx", ~whole); break;
  case 's':
    if (value) text_printf(out, ", lsl #%d", value);
    break;
  case 'c': text_put(out, conditions[value]); break;
  case 'C': text_put(out, conditions[a->d]); break;
  default: text_printf(out, "0x%zx", start + (size_t)(ptrdiff_t)value); // t
  }
}

void arm64_print(Text *out, const Arm64 *instruction, size_t start) {
  for (const char *at = arm64_forms[instruction->opcode].text; *at; at++)
    if (*at == '%')
      print_part(out, instruction, *++at, start);
    else
      text_char(out, *at);
}
