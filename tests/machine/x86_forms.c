// Encodes every row of the instruction table with many operands. Prints each as bytes and as text.
#include <stdio.h>
#include <stdlib.h>

#include "render/x86/encoding.h"

enum { TRIALS = 200 };

#define ONE_OF(...)                                                                                \
  ((const int32_t[]){__VA_ARGS__})[random() % COUNT_OF(((int32_t[]){__VA_ARGS__}))]

static int random_width(unsigned flags) {
  if (flags & (ONLY16 | ONLY64)) return flags & ONLY16 ? 16 : 64;
  int width = flags & EVEX ? ONE_OF(16, 32, 64) : ONE_OF(16, 32);
  return flags & FROM32 ? MAX(width, 32) : width;
}

static Memory random_memory(void) {
  int32_t displacement = ONE_OF(0, 1, -1, 127, -128, 128, -129, INT32_MAX) * ONE_OF(1, 1, -1);
  if (abs(displacement) < 200) displacement *= 1 << random() % 7;
  if (random() % 8 == 0) return (Memory){RIP, NO_REGISTER, 1, displacement | 1};
  unsigned index = random() % 16;
  return (Memory){random() % 16, index == RSP || random() % 3 == 0 ? NO_REGISTER : index,
                  ONE_OF(1, 2, 4, 8), displacement};
}

static X86 random_instruction(Opcode opcode) {
  const Form *form = &x86_forms[opcode];
  int vectors = form->flags & EVEX && random() % 2 ? 32 : 16;
  X86 x = {.opcode = opcode,
           .width = random_width(form->flags),
           .mask = form->flags & MASKED ? 1 + random() % 7 : 0,
           .condition = random() % 16,
           .memory = random_memory()};
  for (int i = 0; form->operands[i]; i++) {
    char letter = form->operands[i];
    x.registers[i] = random() % (strchr("KNR", letter)     ? 8
                                 : strchr("VvHhW", letter) ? vectors
                                                           : 16);
    x.has_memory |= strchr("MX", letter) ||
                    (strchr("EWR", letter) && !(form->flags & NO_MEMORY) && random() % 2);
    if (letter == 'I') x.immediate = 32 + random() % 224; // no comparison has a name for these
    if (letter == 'j') x.immediate = random() % 128;
    if (letter == 'J') x.immediate = random();
    if (strchr("DZ", letter)) x.immediate = ONE_OF(0, 127, 128, -128, -129, INT32_MIN, INT32_MAX);
  }
  if (form->operands[1] == 'X') { // the three vectors must differ
    x.memory = (Memory){random() % 16, x.registers[0] ^ (2 + random() % (vectors - 2)),
                        x.memory.scale, x.memory.displacement};
    x.registers[2] = x.registers[0] ^ 1;
  }
  x.broadcasts = x.has_memory && form->flags & BCST && random() % 2;
  return x;
}

static void print_all(__attribute__((unused)) void *data) {
  size_t end = 0;
  for (Opcode opcode = X_BEFORE_FIRST + 1; opcode < FORM_END; opcode++) {
    for (int trial = 0; trial < TRIALS; trial++) {
      X86 instruction = random_instruction(opcode);
      uint8_t bytes[MAX_INSTRUCTION_BYTES];
      int length = x86_encode(&instruction, bytes);
      Text text = {0};
      x86_print(&text, &instruction, end += length);
      for (int i = 0; i < length; i++) printf("%02x", bytes[i]);
      printf(" %s\n", text_string(&text));
    }
  }
}

int main(void) { return scope_run(print_all, NULL); }
