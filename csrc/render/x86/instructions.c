// Turns a row of the table into an instruction that the allocator understands.
#include "render/x86/select.h"

static int memory_position(const Form *form) {
  for (int i = 0; form->operands[i]; i++)
    if (form->operands[i] == 'E' || form->operands[i] == 'W') return i;
  return -1;
}

Instruction instruction_for(const Selector *s, const Request *request, bool has_result) {
  const Form *form = &x86_forms[request->opcode];
  unsigned flags = form->flags;
  int width = flags & ONLY16 ? 16 : MAX(request->width, 16);
  Instruction instruction = {.in = {request->in[0], request->in[1], request->in[2]},
                             .immediate = request->immediate,
                             .opcode = request->opcode,
                             .width = width,
                             .traits = (flags & MOVES ? TRAIT_MOVES : 0) |
                                       (flags & REPEATS ? TRAIT_REPEATS : 0),
                             .shares = flags & TIED ? (flags & COMMUTES ? 3 : 1) : 0xff,
                             .memory_bytes = form_size(form, width)};
  if (form->operands[1] == 'X') instruction.shares = 0;
  if (request->address) {
    instruction.in[BASE] = request->address->base;
    instruction.in[INDEX] = request->address->index;
    instruction.scale = request->address->scale;
    instruction.displacement = request->address->displacement;
    if (request->opcode != X_LEA) instruction.traits |= has_result ? TRAIT_READS : TRAIT_WRITES;
    return instruction;
  }
  int position = memory_position(form);
  if (flags & NO_MEMORY || position < has_result) return instruction;
  instruction.foldable = flags & FUSES      ? 7
                         : flags & COMMUTES ? 3
                                            : 1 << (position - (has_result && !(flags & TIED)));
  if (has_avx512(s) && flags & BCST) instruction.element_bytes = form_element_bytes(form);
  return instruction;
}

Reg add_result(Selector *s, const Request *request) {
  const Form *form = &x86_forms[request->opcode];
  Instruction instruction = instruction_for(s, request, true);
  int width = instruction.width;
  switch (form->operands[0]) {
  case 'G':
  case 'E': return machine_add(&s->machine, &instruction, BANK_GENERAL, 8);
  case 'K': return machine_add(&s->machine, &instruction, BANK_MASK, 8);
  case 'v': width /= 2; break;
  case 'W': width = form_size(form, width); break;
  default: break;
  }
  return machine_add(&s->machine, &instruction, BANK_VECTOR, MAX(width, 16));
}

void add_store(Selector *s, const Request *request) {
  Instruction instruction = instruction_for(s, request, false);
  machine_add(&s->machine, &instruction, BANK_FLAGS, 0);
}
