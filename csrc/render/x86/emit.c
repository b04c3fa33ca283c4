#include "render/x86/emit.h"

#include "render/x86/encoding.h"

enum {
  CALLEE_SAVED = 1 << RBX | 1 << RBP | 0xf000,
  // Less than a guard page, and little of the smallest stack. Larger frames are in scratch memory.
  MAX_STACK_FRAME = 2048,
  LOOP_ALIGNMENT = 32,
  MAX_CODE_BYTES = 1 << 30,
};

// RBP points to the frame, and k0 cannot mask.
RegisterFile x86_register_file(CpuLevel level) {
  return (RegisterFile){
      .usable = {0xffff & ~(1 << RSP | 1 << RBP), level == CPU_AVX512 ? UINT32_MAX : 0xffff, 0xfe},
      .cheap = {0xffff & ~CALLEE_SAVED, 0xffff, 0xfe},
      .clobbered = 1 << RAX | 1 << RDX};
}

// An instruction as it was written, for the listing. Padding has no opcode.
typedef struct {
  X86 instruction;
  size_t start, end;
  int depth;
} Line;

// A distance of four bytes that is filled in later.
typedef struct {
  size_t field, end, line;
  Reg constant;
} Patch;

typedef struct {
  Patch skip;
  size_t top;
} OpenBlock;

typedef struct {
  const Machine *machine;
  Text code;
  bool keeps_lines;
  LIST(Line) lines;
  LIST(Patch) patches; // of references to constants
  LIST(OpenBlock) open;
} Emitter;

static uint8_t *room_for(Emitter *e, size_t bytes) {
  if (e->code.length + bytes >= e->code.capacity) {
    if (e->code.length > MAX_CODE_BYTES)
      fail(ERROR_COMPILE, "a kernel's code can be at most 1 GiB");
    text_reserve(&e->code, bytes);
  }
  return (uint8_t *)e->code.chars + e->code.length;
}

static void advance(Emitter *e, const X86 *instruction, size_t bytes) {
  if (e->keeps_lines)
    LIST_PUSH(e->lines,
              (Line){*instruction, e->code.length, e->code.length + bytes, (int)e->open.count});
  e->code.length += bytes;
}

static void put(Emitter *e, const X86 *instruction) {
  advance(e, instruction, x86_encode(instruction, room_for(e, MAX_INSTRUCTION_BYTES)));
}

static Patch patch_last(const Emitter *e, int bytes_after, Reg constant) {
  return (Patch){e->code.length - bytes_after - 4, e->code.length, e->lines.count - 1, constant};
}

static void resolve(Emitter *e, Patch patch, size_t target) {
  int32_t distance = (int32_t)(target - patch.end);
  for (int i = 0; i < 4; i++) e->code.chars[patch.field + i] = (char)(distance >> 8 * i);
  if (!e->keeps_lines) return;
  X86 *instruction = &e->lines.items[patch.line].instruction;
  *(patch.constant ? &instruction->memory.displacement : &instruction->immediate) = distance;
}

static void put_plain(Emitter *e, Opcode opcode, unsigned first, unsigned second) {
  put(e, &(X86){.opcode = opcode, .width = 16, .registers = {first, second}});
}

static void put_immediate(Emitter *e, Opcode opcode, unsigned reg, int32_t immediate) {
  put(e, &(X86){.opcode = opcode, .registers = {reg}, .immediate = immediate});
}

static void put_access(Emitter *e, Opcode opcode, unsigned reg, Memory memory) {
  put(e, &(X86){opcode, 16, {reg, reg}, .has_memory = true, .memory = memory});
}

static Memory at_offset(unsigned base, int32_t displacement) {
  return (Memory){base, NO_REGISTER, 1, displacement};
}

static void jump_back(Emitter *e, Condition condition, size_t target) {
  int32_t distance = (int32_t)(target - e->code.length);
  bool is_near = distance - 2 >= INT8_MIN;
  put(e, &(X86){.opcode = is_near ? X_JUMP8 : X_JUMP32,
                .condition = condition,
                .immediate = distance - (is_near ? 2 : 6)});
}

// With the saved value or the constant of `placed` as its operand in memory.
static void put_spilled(Emitter *e, X86 *instruction, const Placed *placed) {
  bool is_constant = machine_register(e->machine, placed->moved)->kind == REG_CONSTANT;
  instruction->has_memory = true;
  instruction->memory = is_constant ? at_offset(RIP, 0) : at_offset(RBP, placed->slot);
  put(e, instruction);
  if (is_constant)
    LIST_PUSH(e->patches, patch_last(e, x86_immediate_bytes(instruction), placed->moved));
}

static void put_copy(Emitter *e, Bank bank, int bytes, unsigned to, unsigned from) {
  static const Opcode copies[] = {X_MOV, X_MOVAPS, X_KMOV};
  if (to != from)
    put(e, &(X86){.opcode = copies[bank], .width = MAX(bytes, 16), .registers = {to, from}});
}

static void put_zero(Emitter *e, unsigned reg) {
  put(e, &(X86){.opcode = X_PXOR, .width = 16, .registers = {reg, reg, reg}});
}

static bool put_simple_constant(Emitter *e, const Register *constant, unsigned reg) {
  static const uint8_t zeros[MAX_REGISTER_BYTES];
  int64_t value;
  memcpy(&value, constant->data, sizeof value);
  if (constant->bank == BANK_GENERAL && value == (int32_t)value)
    put_immediate(e, X_MOVI, reg, (int32_t)value);
  else if (constant->bank == BANK_VECTOR && !memcmp(constant->data, zeros, constant->bytes))
    put_zero(e, reg);
  else
    return false;
  return true;
}

static void put_transfer(Emitter *e, const Placed *placed) {
  static const Opcode saves[] = {X_STORE64, X_STOREV, X_KSTORE},
                      restores[] = {X_MOV, X_LOADV, X_KMOV};
  const Register *moved = machine_register(e->machine, placed->moved);
  if (moved->data && put_simple_constant(e, moved, placed->out)) return;
  put_spilled(e,
              &(X86){.opcode = (placed->opcode == DO_SAVE ? saves : restores)[moved->bank],
                     .width = MAX(moved->bytes, 16),
                     .registers = {placed->out, placed->in[0]}},
              placed);
}

// Operands are sign-extended to 64 bits, so CQO serves for 32 as well.
static void put_division(Emitter *e, const Placed *placed) {
  Opcode division = placed->instruction->immediate;
  put_plain(e, X_MOV, RAX, placed->in[0]);
  if (division >= X_IDIV32)
    put_plain(e, X_CQO, 0, 0);
  else
    put_plain(e, X_XOR, RDX, RDX);
  put_plain(e, division, placed->in[1], 0);
  put_copy(e, BANK_GENERAL, 8, placed->out, placed->opcode == X_QUOTIENT ? RAX : RDX);
}

// An operand that is in memory has no register.
static void swap(uint8_t *first, uint8_t *second) {
  uint8_t held = *first;
  *first = *second;
  *second = held;
}

// The inputs are the addend and the factors. The result overwrites one, which decides the order.
static void arrange_fused(Emitter *e, X86 *x, unsigned out, uint8_t *in) {
  enum { ORDER_213 = X_FMADD213PS - X_FMADD231PS, ORDER_132 = X_FMADD132PS - X_FMADD231PS };
  if (in[1] == NO_REGISTER || (out == in[2] && out != in[0])) swap(&in[1], &in[2]);
  bool overwrites_factor = in[0] == NO_REGISTER || (out == in[1] && out != in[0]);
  put_copy(e, BANK_VECTOR, x->width, out, in[overwrites_factor]);
  if (overwrites_factor) x->opcode += in[0] == NO_REGISTER ? ORDER_213 : ORDER_132;
  x->registers[1] = in[!overwrites_factor ? 1 : in[0] == NO_REGISTER ? 2 : 0];
  x->registers[2] = in[2];
}

static void arrange_tied(Emitter *e, X86 *x, unsigned out, uint8_t *in) {
  if (x86_forms[x->opcode].flags & COMMUTES && (in[0] == NO_REGISTER || out == in[1]))
    swap(&in[0], &in[1]);
  x->registers[1] = in[1];
  if (x86_forms[x->opcode].operands[0] == 'V') {
    x->registers[2] = in[2];
    put_copy(e, BANK_VECTOR, x->width, out, in[0]);
  } else if (out != in[0] &&
             (x->opcode == X_ADDI || (x->opcode == X_ADD && in[1] != NO_REGISTER))) {
    x->memory = x->opcode == X_ADDI ? at_offset(in[0], x->immediate) : (Memory){in[0], in[1], 1, 0};
    x->has_memory = true;
    x->opcode = X_LEA;
  } else {
    put_copy(e, BANK_GENERAL, 8, out, in[0]);
  }
}

static void put_instruction(Emitter *e, const Placed *placed) {
  const Instruction *instruction = placed->instruction;
  const Form *form = &x86_forms[placed->opcode];
  uint8_t in[OPERANDS] = {placed->in[0], placed->in[1], placed->in[2]};
  X86 x = {.opcode = placed->opcode,
           .width = instruction->width,
           .registers = {placed->out},
           .mask = form->flags & MASKED ? in[OPERANDS - 1] : 0,
           .condition = instruction->immediate & 15,
           .has_memory = instruction->in[BASE],
           .broadcasts = instruction->traits & TRAIT_BROADCASTS,
           .memory = {placed->in[BASE], placed->in[INDEX], instruction->scale,
                      instruction->displacement},
           .immediate = instruction->immediate};
  if (form->flags & FUSES) {
    arrange_fused(e, &x, placed->out, in);
  } else if (form->flags & TIED) {
    arrange_tied(e, &x, placed->out, in);
  } else {
    if (form->flags & COMMUTES && in[0] == NO_REGISTER) swap(&in[0], &in[1]);
    memcpy(x.registers + (placed->out != NO_REGISTER), in, sizeof in);
  }
  if (form->operands[1] == 'X') put_zero(e, placed->out); // a gather skips lanes that are off
  if (placed->spilled_operand == NO_OPERAND)
    put(e, &x);
  else
    put_spilled(e, &x, placed);
  if (x.opcode == X_SET) put_plain(e, X_MOVZX8, placed->out, placed->out);
}

static void open_block(Emitter *e, const Instruction *instruction) {
  const Block *block = &e->machine->blocks.items[instruction->block];
  OpenBlock opened = {0};
  if (instruction->in[0]) {
    put(e, &(X86){.opcode = X_JUMP32, .condition = instruction->immediate});
    opened.skip = patch_last(e, 0, 0);
  }
  size_t padding = -e->code.length % LOOP_ALIGNMENT;
  if (block->is_loop && !block->has_inner_loop && padding) {
    x86_pad(room_for(e, padding), padding);
    advance(e, &(X86){0}, padding);
  }
  opened.top = e->code.length;
  LIST_PUSH(e->open, opened);
}

static void close_block(Emitter *e, const Instruction *instruction) {
  OpenBlock opened = LIST_LAST(e->open);
  if (instruction->in[0]) jump_back(e, instruction->immediate, opened.top);
  if (opened.skip.end) resolve(e, opened.skip, e->code.length);
  e->open.count--;
}

static void put_placed(Emitter *e, const Placed *placed) {
  const Register *moved = machine_register(e->machine, placed->moved);
  switch (placed->opcode) {
  case DO_PARAMETER: break;
  case DO_COPY: put_copy(e, moved->bank, moved->bytes, placed->out, placed->in[0]); break;
  case DO_SAVE:
  case DO_RESTORE: put_transfer(e, placed); break;
  case DO_OPEN: open_block(e, placed->instruction); break;
  case DO_CLOSE: close_block(e, placed->instruction); break;
  case X_QUOTIENT:
  case X_REMAINDER: put_division(e, placed); break;
  default: put_instruction(e, placed);
  }
}

// Returns the bytes of stack that it takes.
static int32_t put_frame(Emitter *e, int32_t frame_bytes, int64_t local_bytes) {
  if (frame_bytes > MAX_STACK_FRAME) {
    put_plain(e, X_MOV, RBP, RDX);
    for (int64_t step; local_bytes; local_bytes -= step) {
      step = MIN(local_bytes, 1 << 30);
      put_immediate(e, X_ADDI, RBP, (int32_t)step);
    }
    return 0;
  }
  if (!frame_bytes) return 0;
  put_immediate(e, X_SUBI, RSP, frame_bytes + MAX_REGISTER_BYTES);
  put_access(e, X_LEA, RBP, at_offset(RSP, MAX_REGISTER_BYTES - 1));
  put_immediate(e, X_ANDI, RBP, -MAX_REGISTER_BYTES);
  return frame_bytes + MAX_REGISTER_BYTES;
}

static void list_code(const Emitter *e, Text *listing) {
  for (size_t i = 0; i < e->lines.count; i++) {
    const Line *line = &e->lines.items[i];
    text_printf(listing, "%5zx:  %*s", line->start, 2 * MIN(line->depth, 16), "");
    if (line->instruction.opcode)
      x86_print(listing, &line->instruction, line->end);
    else
      text_printf(listing, ".balign %d", LOOP_ALIGNMENT);
    if (line->instruction.has_memory && line->instruction.memory.base == RIP)
      text_printf(listing, "  # 0x%zx", line->end + line->instruction.memory.displacement);
    text_char(listing, '\n');
  }
}

static void list_constant(Text *listing, size_t offset, const Register *constant) {
  uint64_t words[MAX_REGISTER_BYTES / 8];
  memcpy(words, constant->data, constant->bytes);
  int count = constant->bytes / 8;
  bool is_repeated = count > 1 && !memcmp(words, words + 1, constant->bytes - 8);
  text_printf(listing, is_repeated ? "%5zx:  .dcb.q %d," : "%5zx:  .quad", offset, count);
  for (int i = 0; i < (is_repeated ? 1 : count); i++)
    text_printf(listing, "%s 0x%016llx", i ? "," : "", (unsigned long long)words[i]);
  text_char(listing, '\n');
}

// The widest come first, so that each is aligned to its size.
static void put_constants(Emitter *e, Text *listing) {
  enum { TRAP = 0xcc };
  uint32_t *offsets = SCRATCH(uint32_t, e->patches.count ? e->machine->registers.count : 0);
  for (size_t bytes = MAX_REGISTER_BYTES; bytes >= 8; bytes /= 2) {
    for (size_t i = 0; i < e->patches.count; i++) {
      Patch patch = e->patches.items[i];
      const Register *constant = machine_register(e->machine, patch.constant);
      if (constant->bytes != bytes) continue;
      if (!offsets[patch.constant]) {
        size_t padding = -e->code.length % bytes;
        uint8_t *at = memset(room_for(e, padding + bytes), TRAP, padding);
        memcpy(at + padding, constant->data, bytes);
        offsets[patch.constant] = (uint32_t)(e->code.length + padding);
        e->code.length += padding + bytes;
        if (listing) list_constant(listing, offsets[patch.constant], constant);
      }
      resolve(e, patch, offsets[patch.constant]);
    }
  }
}

MachineCode x86_emit(const Machine *machine, const Allocation *allocation, int64_t local_bytes,
                     Text *listing) {
  Emitter e = {.machine = machine, .keeps_lines = listing};
  text_reserve(&e.code, allocation->code.count * 8 + 256);
  int32_t frame_bytes = (allocation->frame_bytes + MAX_REGISTER_BYTES - 1) & -MAX_REGISTER_BYTES;
  uint32_t pushed =
      (allocation->touched[BANK_GENERAL] & CALLEE_SAVED) | (frame_bytes ? 1 << RBP : 0);
  for (unsigned reg = 0; reg < 16; reg++)
    if (pushed >> reg & 1) put_plain(&e, X_PUSH, reg, 0);
  int32_t stack_bytes = put_frame(&e, frame_bytes, local_bytes);
  for (size_t at = 0; at < allocation->code.count; at++)
    put_placed(&e, &allocation->code.items[at]);
  if (stack_bytes) put_immediate(&e, X_ADDI, RSP, stack_bytes);
  for (unsigned reg = 16; reg-- > 0;)
    if (pushed >> reg & 1) put_plain(&e, X_POP, reg, 0);
  if (allocation->touched[BANK_VECTOR]) put_plain(&e, X_ZEROUPPER, 0, 0);
  put_plain(&e, X_RET, 0, 0);
  Text constants = {0};
  put_constants(&e, listing ? &constants : NULL);
  if (listing) {
    list_code(&e, listing);
    text_put(listing, text_string(&constants));
  }
  return (MachineCode){(const uint8_t *)e.code.chars, e.code.length,
                       local_bytes + (stack_bytes ? 0 : frame_bytes)};
}
