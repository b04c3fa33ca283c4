// Instructions are collected first and encoded last, when every distance is known.
#include "render/arm64/emit.h"

#include "render/arm64/encoding.h"
#include "render/arm64/select.h"

enum {
  // The allocator has none of these. Nor has it x18, which is the system's, or x29 and x30.
  SPARE = 16,
  OTHER_SPARE = 17,
  FRAME = 28, // points to one that is not on the stack
  SCRATCH_PARAMETER = 2,
  SAVED_GENERAL = 0x1ff80000,
  SAVED_VECTORS = 0xff00, // only their low halves
  // Less than a guard page, and little of the smallest stack. Larger frames are in scratch memory.
  MAX_STACK_FRAME = 2048,
  LOOP_ALIGNMENT = 16,
  WORD = 4,
  NEAR_BYTES = 1 << 20,
  MAX_CODE_BYTES = 1 << 27,
};

const RegisterFile arm64_register_file = {
    .usable = {0xffff | (SAVED_GENERAL & ~(1 << FRAME)), UINT32_MAX},
    .cheap = {0xffff, ~(uint32_t)SAVED_VECTORS}};

typedef struct {
  Arm64 instruction;
  uint32_t depth;
} Line;

typedef struct {
  size_t line;
  Reg constant;
} Reference;

typedef struct {
  size_t skip, top; // lines. The first is 0 if the block is always entered.
} OpenBlock;

typedef struct {
  const Machine *machine;
  bool is_far; // the code is too long for a conditional branch or a literal to cross
  uint8_t frame;
  LIST(Line) lines;
  LIST(Reference) references;
  LIST(OpenBlock) open;
  size_t after_label; // no line before this can be paired with a later one
} Emitter;

static void put(Emitter *e, Arm64 instruction) {
  LIST_PUSH(e->lines, (Line){instruction, (uint32_t)e->open.count});
}

static void aim(Emitter *e, size_t line, size_t target) {
  e->lines.items[line].instruction.immediate = (int32_t)((target - line) * WORD);
}

// Two accesses to neighbouring vectors become one, if nothing that is read has changed between.
static bool pair_with_last(Emitter *e, const Arm64 *next) {
  if (e->lines.count <= e->after_label) return false;
  Arm64 *last = &LIST_LAST(e->lines).instruction;
  bool is_load = next->opcode == A_LOADV;
  if (last->opcode != next->opcode || (!is_load && next->opcode != A_STOREV) || next->size < 2 ||
      last->size != next->size || last->n != next->n || last->has_index || next->has_index ||
      (is_load && last->d == next->d))
    return false;
  Arm64 low = last->immediate < next->immediate ? *last : *next,
        high = last->immediate < next->immediate ? *next : *last;
  if (high.immediate - low.immediate != 1 << low.size ||
      !arm64_is_pair_offset(low.immediate, low.size))
    return false;
  *last = low;
  last->opcode = is_load ? A_LOAD_PAIR : A_STORE_PAIR;
  last->k = high.d;
  return true;
}

static void put_access(Emitter *e, Arm64 access) {
  if (!pair_with_last(e, &access)) put(e, access);
}

static void put_number(Emitter *e, uint8_t reg, uint64_t value) {
  int ones = 0, zeros = 0;
  for (int shift = 0; shift < 64; shift += 16) {
    ones += (uint16_t)(value >> shift) == UINT16_MAX;
    zeros += (uint16_t)(value >> shift) == 0;
  }
  uint16_t filler = ones > zeros ? UINT16_MAX : 0;
  Opcode opcode = filler ? A_MOVN : A_MOVZ;
  for (int quarter = 0; quarter < 4; quarter++) {
    uint16_t part = (uint16_t)(value >> 16 * quarter);
    if (part == filler && (quarter || MAX(ones, zeros) < 4)) continue;
    put(e, (Arm64){opcode, reg,
                   .immediate = quarter << 16 | (opcode == A_MOVN ? part ^ filler : part)});
    opcode = A_MOVK;
  }
}

static void put_copy(Emitter *e, Bank bank, uint8_t to, uint8_t from) {
  if (to == from) return;
  put(e,
      bank == BANK_GENERAL ? (Arm64){A_MOV, to, .m = from} : (Arm64){A_VMOV, to, from, .m = from});
}

static void put_constant(Emitter *e, Reg constant, uint8_t reg) {
  const Register *found = machine_register(e->machine, constant);
  if (found->bank == BANK_GENERAL) {
    uint64_t value;
    memcpy(&value, found->data, sizeof value);
    put_number(e, reg, value);
    return;
  }
  if (!memcmp(found->data, found->data + 1, found->bytes - 1)) {
    put(e, (Arm64){A_MOVI, reg, .immediate = found->data[0]});
    return;
  }
  LIST_PUSH(e->references, (Reference){e->lines.count, constant});
  if (!e->is_far) {
    put(e, (Arm64){A_LITERAL, reg, .size = 4});
    return;
  }
  put(e, (Arm64){A_ADR, .d = SPARE});
  put(e, (Arm64){A_MOVZ, .d = OTHER_SPARE});
  put(e, (Arm64){A_MOVK, .d = OTHER_SPARE});
  put(e, (Arm64){A_LOADV, reg, SPARE, OTHER_SPARE, .size = 4, .has_index = true});
}

static void put_transfer(Emitter *e, const Placed *placed) {
  const Register *moved = machine_register(e->machine, placed->moved);
  if (moved->data) {
    put_constant(e, placed->moved, placed->out);
    return;
  }
  bool is_save = placed->opcode == DO_SAVE, is_general = moved->bank == BANK_GENERAL;
  Arm64 access = {is_general ? (is_save ? A_STORE : A_LOAD) : (is_save ? A_STOREV : A_LOADV),
                  is_save ? placed->in[0] : placed->out, e->frame, .size = is_general ? 3 : 4,
                  .immediate = placed->slot};
  if (!arm64_is_offset(placed->slot, access.size)) {
    put_number(e, SPARE, (uint64_t)placed->slot);
    access.m = SPARE;
    access.has_index = true;
    access.immediate = 0;
  }
  put_access(e, access);
}

// The inputs are the mask and then what it chooses if on and if off.
static void arrange_blend(Arm64 *a, uint8_t *in) {
  uint8_t mask = in[0], if_on = in[1], if_off = in[2];
  if (a->d == mask || (a->d != if_on && a->d != if_off)) return;
  a->opcode = a->d == if_off ? A_BIT : A_BIF;
  in[0] = a->d;
  in[1] = a->d == if_off ? if_on : if_off;
  in[2] = mask;
}

static void put_instruction(Emitter *e, const Placed *placed) {
  const Instruction *instruction = placed->instruction;
  const Form *form = &arm64_forms[placed->opcode];
  bool has_result = form->flags & (GENERAL | VECTOR);
  uint8_t in[OPERANDS] = {placed->in[0], placed->in[1], placed->in[2]};
  Arm64 a = {placed->opcode, has_result ? placed->out : 0, .size = lane_size(instruction),
             .is_full = is_full(instruction), .immediate = instruction->immediate};
  if (a.opcode == A_BSL) arrange_blend(&a, in);
  for (int i = 0; form->operands[i]; i++) {
    char field = form->operands[i];
    if (field == 'n' || field == 'b') a.n = in[i];
    if (field == 'm' || field == 'b') a.m = in[i];
    if (field == 'k') a.k = in[i];
    if (field == 'd' && has_result) put_copy(e, BANK_VECTOR, a.d, in[i]);
    if (field == 'd' && !has_result) a.d = in[i];
  }
  if (!instruction->in[BASE]) {
    put(e, a);
    return;
  }
  a.n = placed->in[BASE];
  a.has_index = instruction->in[INDEX];
  a.m = a.has_index ? placed->in[INDEX] : 0;
  a.immediate = a.has_index ? instruction->scale > 1 : instruction->displacement;
  put_access(e, a);
}

// Returns the line to aim.
static size_t put_branch(Emitter *e, int condition) {
  if (e->is_far) put(e, (Arm64){A_BRANCH, condition ^ 1, .immediate = 2 * WORD});
  put(e, e->is_far ? (Arm64){.opcode = A_JUMP} : (Arm64){A_BRANCH, .d = condition});
  return e->lines.count - 1;
}

static void open_block(Emitter *e, const Instruction *instruction) {
  const Block *block = &e->machine->blocks.items[instruction->block];
  OpenBlock opened = {.skip = instruction->in[0] ? put_branch(e, instruction->immediate) : 0};
  while (block->is_loop && !block->has_inner_loop && e->lines.count * WORD % LOOP_ALIGNMENT)
    put(e, (Arm64){.opcode = A_NOP});
  e->after_label = opened.top = e->lines.count;
  LIST_PUSH(e->open, opened);
}

static void close_block(Emitter *e, const Instruction *instruction) {
  OpenBlock opened = LIST_LAST(e->open);
  if (instruction->in[0]) aim(e, put_branch(e, instruction->immediate), opened.top);
  if (opened.skip) aim(e, opened.skip, e->lines.count);
  e->after_label = e->lines.count;
  e->open.count--;
}

static void put_placed(Emitter *e, const Placed *placed) {
  switch (placed->opcode) {
  case DO_PARAMETER: break;
  case DO_COPY:
    put_copy(e, machine_register(e->machine, placed->moved)->bank, placed->out, placed->in[0]);
    break;
  case DO_SAVE:
  case DO_RESTORE: put_transfer(e, placed); break;
  case DO_OPEN: open_block(e, placed->instruction); break;
  case DO_CLOSE: close_block(e, placed->instruction); break;
  default: put_instruction(e, placed);
  }
}

// The caller's registers go on the stack from `offset` up.
static void put_saved(Emitter *e, const uint32_t *saved, int32_t offset, bool restores) {
  static const Opcode opcodes[][2] = {{A_STORE, A_LOAD}, {A_STOREV, A_LOADV}};
  for (Bank bank = BANK_GENERAL; bank <= BANK_VECTOR; bank++)
    for (uint32_t left = saved[bank]; left; left &= left - 1, offset += 8)
      put_access(e, (Arm64){opcodes[bank][restores], __builtin_ctz(left), SP, .size = 3,
                            .immediate = offset});
}

static void put_kernel(Emitter *e, const Allocation *allocation, int32_t frame_bytes,
                       int64_t local_bytes) {
  bool is_on_stack = frame_bytes <= MAX_STACK_FRAME;
  uint32_t saved[] = {(allocation->touched[BANK_GENERAL] & SAVED_GENERAL) | !is_on_stack << FRAME,
                      allocation->touched[BANK_VECTOR] & SAVED_VECTORS};
  int32_t below = is_on_stack ? frame_bytes : 0,
          count = __builtin_popcount(saved[0]) + __builtin_popcount(saved[1]),
          stack_bytes = below + (count + 1) / 2 * 16;
  e->frame = is_on_stack ? SP : FRAME;
  if (stack_bytes) put(e, (Arm64){A_SUBI, SP, SP, .immediate = stack_bytes});
  put_saved(e, saved, below, false);
  if (!is_on_stack) {
    put_number(e, FRAME, (uint64_t)local_bytes);
    put(e, (Arm64){A_ADD, .d = FRAME, FRAME, SCRATCH_PARAMETER});
  }
  for (size_t at = 0; at < allocation->code.count; at++) put_placed(e, &allocation->code.items[at]);
  put_saved(e, saved, below, true);
  if (stack_bytes) put(e, (Arm64){A_ADDI, SP, SP, .immediate = stack_bytes});
  put(e, (Arm64){.opcode = A_RET});
}

// Returns them in the order that they follow the code in, from `start`.
static Text place_constants(Emitter *e, size_t start) {
  Text constants = {0};
  uint32_t *offsets = SCRATCH(uint32_t, e->references.count ? e->machine->registers.count : 0);
  for (size_t i = 0; i < e->references.count; i++) {
    Reference reference = e->references.items[i];
    if (!offsets[reference.constant]) {
      offsets[reference.constant] = (uint32_t)(start + constants.length);
      text_append(&constants, (const char *)machine_register(e->machine, reference.constant)->data,
                  CHUNK);
    }
    Line *line = &e->lines.items[reference.line];
    int32_t distance = (int32_t)(offsets[reference.constant] - reference.line * WORD);
    if (e->is_far) {
      line[1].instruction.immediate = distance & 0xffff;
      line[2].instruction.immediate = 1 << 16 | distance >> 16;
    } else {
      line->instruction.immediate = distance;
    }
  }
  return constants;
}

static void list_code(const Emitter *e, Text constants, size_t start, Text *listing) {
  for (size_t at = 0; at < e->lines.count; at++) {
    const Line *line = &e->lines.items[at];
    text_printf(listing, "%5zx:  %*s", at * WORD, 2 * (int)MIN(line->depth, 16), "");
    arm64_print(listing, &line->instruction, at * WORD);
    text_char(listing, '\n');
  }
  for (size_t at = 0; at < constants.length; at += CHUNK) {
    unsigned long long words[2];
    memcpy(words, constants.chars + at, sizeof words);
    text_printf(listing, "%5zx:  .quad 0x%016llx, 0x%016llx\n", start + at, words[0], words[1]);
  }
}

MachineCode arm64_emit(const Machine *machine, const Allocation *allocation, int64_t local_bytes,
                       Text *listing) {
  int32_t frame_bytes = (allocation->frame_bytes + CHUNK - 1) & -CHUNK;
  size_t room = allocation->code.count + allocation->code.count / 4 + 64, start;
  Emitter e;
  Text constants;
  for (bool is_far = false;; is_far = true) {
    e = (Emitter){machine, is_far, .lines = {scratch(room * sizeof(Line)), 0, room}};
    put_kernel(&e, allocation, frame_bytes, local_bytes);
    start = (e.lines.count * WORD + CHUNK - 1) & -(size_t)CHUNK;
    if (start > MAX_CODE_BYTES) fail(ERROR_COMPILE, "a kernel's code can be at most 128 MiB");
    constants = place_constants(&e, start);
    if (is_far || start + constants.length < NEAR_BYTES) break;
  }
  uint32_t *words = scratch(start + constants.length);
  for (size_t at = 0; at < start / WORD; at++)
    words[at] = at < e.lines.count ? arm64_encode(&e.lines.items[at].instruction) : 0;
  if (constants.length) memcpy(words + start / WORD, constants.chars, constants.length);
  if (listing) list_code(&e, constants, start, listing);
  return (MachineCode){(const uint8_t *)words, start + constants.length,
                       local_bytes + (e.frame == SP ? 0 : frame_bytes)};
}
