// Encodes every row of the instruction table with many operands. Prints each as bytes and as text.
#include <stdio.h>
#include <stdlib.h>

#include "render/arm64/encoding.h"

enum { TRIALS = 200 };

static int32_t between(int32_t low, int32_t high) {
  long choice = random() % 8;
  return choice == 0 ? low : choice == 1 ? high : low + (int32_t)(random() % (high - low + 1));
}

// Values for which the instruction has another name are left out.
static int32_t random_immediate(Immediate kind, Arm64 *a) {
  int bytes = 1 << a->size;
  switch (kind) {
  case IMMEDIATE_ADDEND: return between(1, 4095) << 12 * (random() % 2);
  case IMMEDIATE_SCALE: return between(0, 3);
  case IMMEDIATE_UP:
  case IMMEDIATE_DOWN:
  case IMMEDIATE_WIDTH: return between(1, 63);
  case IMMEDIATE_IF:
  case IMMEDIATE_UNLESS: return between(0, 13);
  case IMMEDIATE_PART: return between(1, 0xffff) | between(0, 3) << 16;
  case IMMEDIATE_NEAR: return 4 * between(-(1 << 18), (1 << 18) - 1);
  case IMMEDIATE_FAR: return 4 * between(-(1 << 25), (1 << 25) - 1);
  case IMMEDIATE_OFFSET:
    a->has_index = random() % 3 == 0;
    if (a->has_index) a->m = between(0, 30);
    if (a->has_index) return a->size && random() % 2;
    return random() % 2 ? between(-256, 255) : bytes * between(0, 4095);
  case IMMEDIATE_PAIRED: return bytes * between(-64, 63);
  case IMMEDIATE_BYTE: return between(0, 255);
  case IMMEDIATE_LANE:
  case IMMEDIATE_ELEMENT: return between(0, 16 / bytes - 1);
  case IMMEDIATE_START: return between(0, 15);
  case IMMEDIATE_LEFT: return between(0, 8 * bytes - 1);
  case IMMEDIATE_RIGHT: return between(1, 8 * bytes);
  default: return 0;
  }
}

static Arm64 random_instruction(Opcode opcode) {
  const Form *form = &arm64_forms[opcode];
  Arm64 a = {.opcode = opcode};
  do a.size = random() % 5;
  while (!(form->sizes >> a.size & 1));
  a.is_full = a.size == 3 || random() % 2;
  bool is_all_vectors = strstr(form->text, "v%d") && !strchr(form->text, 'G') && opcode != A_FMOV;
  int last = is_all_vectors ? 31 : 30;
  if (form->flags & (GENERAL | VECTOR) || form->operands[0] == 'd') a.d = between(0, last);
  if (opcode == A_BRANCH) a.d = between(0, 13);
  if (strpbrk(form->operands, "nb")) a.n = between(0, last);
  if (strstr(form->text, "%M") || strstr(form->text, "%N")) a.n = between(0, SP);
  if (strchr(form->operands, 'm')) a.m = (a.n + between(1, last)) % (last + 1);
  if (strchr(form->operands, 'b')) a.m = a.n;
  if (strchr(form->operands, 'k')) a.k = (a.d + between(1, last)) % (last + 1);
  a.immediate = random_immediate(form->immediate, &a);
  return a;
}

static void print_all(__attribute__((unused)) void *data) {
  size_t start = 0;
  for (Opcode opcode = A_BEFORE_FIRST + 1; opcode < A_FORM_END; opcode++) {
    for (int trial = 0; trial < TRIALS; trial++, start += 4) {
      Arm64 instruction = random_instruction(opcode);
      Text text = {0};
      arm64_print(&text, &instruction, start);
      printf("%08x %s\n", __builtin_bswap32(arm64_encode(&instruction)), text_string(&text));
    }
  }
}

int main(void) { return scope_run(print_all, NULL); }
