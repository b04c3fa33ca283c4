#include "render/x86/encoding.h"

static void print_general(Text *out, unsigned number, int bytes) {
  static const char *const names[][4] = {{"al", "ax", "eax", "rax"},  {"cl", "cx", "ecx", "rcx"},
                                         {"dl", "dx", "edx", "rdx"},  {"bl", "bx", "ebx", "rbx"},
                                         {"spl", "sp", "esp", "rsp"}, {"bpl", "bp", "ebp", "rbp"},
                                         {"sil", "si", "esi", "rsi"}, {"dil", "di", "edi", "rdi"}};
  int size = __builtin_ctz(bytes);
  if (number < COUNT_OF(names)) {
    text_put(out, names[number][size]);
    return;
  }
  text_char(out, 'r');
  text_int(out, number);
  text_put(out, (const char *[]){"b", "w", "d", ""}[size]);
}

static void print_vector(Text *out, unsigned number, int bytes) {
  text_put(out, bytes == 64 ? "zmm" : bytes == 32 ? "ymm" : "xmm");
  text_int(out, number);
}

static void print_signed(Text *out, int64_t value, const char *plus) {
  text_printf(out, "%s0x%llx", value < 0 ? "-" : plus, (long long)(value < 0 ? -value : value));
}

static void print_memory(Text *out, const X86 *instruction, const Form *form, char letter) {
  static const char *const sizes[] = {"byte",    "word",    "dword",  "qword",
                                      "xmmword", "ymmword", "zmmword"};
  Memory memory = instruction->memory;
  int bytes =
      instruction->broadcasts ? form_element_bytes(form) : form_size(form, instruction->width);
  if (bytes) {
    text_put(out, sizes[__builtin_ctz(bytes)]);
    text_put(out, instruction->broadcasts ? " bcst " : " ptr ");
  }
  text_char(out, '[');
  if (memory.base == RIP)
    text_put(out, "rip");
  else
    print_general(out, memory.base, 8);
  if (memory.index != NO_REGISTER) {
    text_char(out, '+');
    if (letter == 'X')
      print_vector(out, memory.index, instruction->width);
    else
      print_general(out, memory.index, 8);
    text_char(out, '*');
    text_int(out, memory.scale);
  }
  if (memory.displacement) print_signed(out, memory.displacement, "+");
  text_char(out, ']');
}

static void print_operand(Text *out, const X86 *instruction, const Form *form, int i, size_t end) {
  char letter = form->operands[i];
  unsigned number = instruction->registers[i];
  int width = instruction->width, size = form_size(form, width);
  if (instruction->has_memory && strchr("EWRMX", letter)) {
    print_memory(out, instruction, form, letter);
    return;
  }
  switch (letter) {
  case 'G':
  case 'B': print_general(out, number, form->flags & W1 ? 8 : 4); break;
  case 'g':
  case 'O':
  case 'E': print_general(out, number, form->flags & BOTH ? MAX(size, 4) : size); break;
  case 'v':
  case 'h': print_vector(out, number, width / 2); break;
  case 'W': print_vector(out, number, size); break;
  case 'K':
  case 'N':
  case 'R': text_printf(out, "k%u", number); break;
  case 'I': print_signed(out, (uint8_t)instruction->immediate, ""); break;
  case 'D':
  case 'Z': print_signed(out, instruction->immediate, ""); break;
  case 'j':
  case 'J': print_signed(out, (int64_t)end + instruction->immediate, ""); break;
  default: print_vector(out, number, width);
  }
}

void x86_print(Text *out, const X86 *instruction, size_t end) {
  static const char *const conditions[] = {"o", "no", "b", "ae", "e", "ne", "be", "a",
                                           "s", "ns", "p", "np", "l", "ge", "le", "g"};
  const Form *form = &x86_forms[instruction->opcode];
  const char *other = strchr(form->mnemonic, '|'),
             *mnemonic = other && x86_needs_evex(instruction) ? other + 1 : form->mnemonic;
  text_append(out, mnemonic, strcspn(mnemonic, "|"));
  if (form->flags & CONDITIONAL) text_put(out, conditions[instruction->condition]);
  for (int i = 0; form->operands[i]; i++) {
    text_put(out, i ? ", " : " ");
    print_operand(out, instruction, form, i, end);
    if (!i && instruction->mask)
      text_printf(out, "{k%u}%s", instruction->mask, form->flags & ZEROES ? "{z}" : "");
  }
}
