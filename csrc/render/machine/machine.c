// Each block keeps its own list until it closes, so hoisting is appending to an outer list.
#include "render/machine/machine.h"

enum { KEY_BYTES = offsetof(Instruction, out) };

static Reg new_register(Machine *machine, Bank bank, RegKind kind, int bytes, uint32_t block) {
  LIST_PUSH(machine->registers, (Register){bank, kind, bytes, .block = block});
  return (Reg)machine->registers.count - 1;
}

void machine_init(Machine *machine, size_t expected_instructions) {
  size_t room = expected_instructions + 32;
  *machine = (Machine){.instructions = {scratch(room * sizeof(Instruction)), 0, room},
                       .registers = {scratch(room * sizeof(Register)), 0, room},
                       .known_capacity = 64};
  while (machine->known_capacity < room) machine->known_capacity *= 2;
  machine->known = SCRATCH(Known, machine->known_capacity);
  LIST_PUSH(machine->instructions, (Instruction){0});
  new_register(machine, BANK_FLAGS, REG_VALUE, 0, 0);
  LIST_PUSH(machine->blocks, (Block){.is_open = true});
  LIST_PUSH(machine->open, 0);
}

static void link_after(Machine *machine, Block *block, uint32_t first, uint32_t last) {
  *(block->last ? &machine->instructions.items[block->last].next : &block->first) = first;
  block->last = last;
}

static Instruction *append(Machine *machine, uint32_t block, const Instruction *given, Reg out) {
  uint32_t index = (uint32_t)machine->instructions.count;
  LIST_PUSH(machine->instructions, *given);
  Instruction *added = &LIST_LAST(machine->instructions);
  added->out = out;
  added->block = block;
  added->next = 0;
  link_after(machine, &machine->blocks.items[block], index, index);
  return added;
}

static Reg define(Machine *machine, uint32_t block, const Instruction *instruction, Bank bank,
                  int bytes) {
  Reg out = bytes ? new_register(machine, bank, REG_VALUE, bytes, block) : 0;
  if (out) machine_register(machine, out)->definition = (uint32_t)machine->instructions.count;
  append(machine, block, instruction, out);
  return out;
}

static bool is_movable(const Machine *machine, const Instruction *instruction) {
  for (int i = 0; i < INPUTS; i++)
    if (machine_register(machine, instruction->in[i])->kind == REG_VARIABLE) return false;
  return !(instruction->traits & (TRAIT_READS | TRAIT_WRITES));
}

const Instruction *machine_definition(const Machine *machine, Reg reg) {
  uint32_t index = machine_register(machine, reg)->definition;
  const Instruction *instruction = &machine->instructions.items[index];
  return index && is_movable(machine, instruction) ? instruction : NULL;
}

// Open blocks are numbered from the outside in. To leave a block that may be skipped pays only if
// the instruction thereby leaves a loop.
static uint32_t outermost_block(const Machine *machine, const Instruction *instruction) {
  uint32_t block = 0;
  for (int i = 0; i < INPUTS; i++)
    block = MAX(block, machine_register(machine, instruction->in[i])->block);
  size_t depth = machine->blocks.items[block].depth;
  while (depth + 1 < machine->open.count &&
         !machine->blocks.items[machine->open.items[depth + 1]].is_loop)
    depth++;
  return machine->open.items[depth];
}

static uint32_t hash_words(const void *data, size_t bytes) {
  uint64_t hash = bytes, word;
  for (size_t at = 0; at < bytes; at += sizeof word) {
    memcpy(&word, (const char *)data + at, sizeof word);
    hash = (hash ^ word ^ hash >> 32) * 0x9e3779b97f4a7c15u;
  }
  return (uint32_t)((hash ^ hash >> 32) * 0x9e3779b97f4a7c15u >> 32);
}

static void make_room(Machine *machine) {
  if (machine->known_count * 4 < machine->known_capacity * 3) return;
  size_t capacity = machine->known_capacity * 4;
  Known *grown = SCRATCH(Known, capacity);
  for (size_t i = 0; i < machine->known_capacity; i++) {
    if (!machine->known[i].reg) continue;
    size_t at = machine->known[i].hash;
    while (grown[at & (capacity - 1)].reg) at++;
    grown[at & (capacity - 1)] = machine->known[i];
  }
  machine->known = grown;
  machine->known_capacity = capacity;
}

// The entry of an instruction, or of a constant in `bank`. A new one has no register yet.
static Known *look_up(Machine *machine, RegKind kind, Bank bank, const void *key, size_t bytes) {
  make_room(machine);
  uint32_t hash = hash_words(key, bytes);
  for (size_t at = hash;; at++) {
    Known *entry = &machine->known[at & (machine->known_capacity - 1)];
    if (!entry->reg) {
      machine->known_count++;
      entry->hash = hash;
      return entry;
    }
    if (entry->hash != hash) continue;
    const Register *found = machine_register(machine, entry->reg);
    if (found->kind != kind || found->bank != bank) continue;
    if (kind == REG_CONSTANT ? found->bytes == bytes && !memcmp(found->data, key, bytes)
                             : !memcmp(&machine->instructions.items[found->definition], key, bytes))
      return entry;
  }
}

Reg machine_add(Machine *machine, const Instruction *instruction, Bank bank, int bytes) {
  if (!is_movable(machine, instruction))
    return define(machine, machine_block(machine), instruction, bank, bytes);
  Known *entry = look_up(machine, REG_VALUE, bank, instruction, KEY_BYTES);
  if (!entry->reg || !machine->blocks.items[machine_register(machine, entry->reg)->block].is_open)
    entry->reg = define(machine, outermost_block(machine, instruction), instruction, bank, bytes);
  return entry->reg;
}

Reg machine_add_tested(Machine *machine, const Instruction *test, const Instruction *instruction,
                       Bank bank, int bytes) {
  uint32_t block = is_movable(machine, test) && is_movable(machine, instruction)
                       ? MAX(outermost_block(machine, test), outermost_block(machine, instruction))
                       : machine_block(machine);
  Instruction reader = *instruction;
  reader.in[OPERANDS - 1] = define(machine, block, test, BANK_FLAGS, 1);
  return define(machine, block, &reader, bank, bytes);
}

Reg machine_constant(Machine *machine, Bank bank, const void *data, int bytes) {
  Known *entry = look_up(machine, REG_CONSTANT, bank, data, bytes);
  if (entry->reg) return entry->reg;
  entry->reg = new_register(machine, bank, REG_CONSTANT, bytes, 0);
  machine_register(machine, entry->reg)->data = memcpy(scratch(bytes), data, bytes);
  return entry->reg;
}

static Instruction copy_of(Reg source) {
  return (Instruction){.opcode = DO_COPY, .in = {source}, .shares = 1};
}

Reg machine_copy(Machine *machine, Reg source) {
  Register original = *machine_register(machine, source);
  Instruction copy = copy_of(source);
  return define(machine, machine_block(machine), &copy, original.bank, original.bytes);
}

void machine_assign(Machine *machine, Reg variable, Reg source) {
  Instruction copy = copy_of(source);
  if (variable != source) append(machine, machine_block(machine), &copy, variable);
}

Reg machine_variable(Machine *machine, Reg initial, int bytes) {
  Reg variable = new_register(machine, machine_register(machine, initial)->bank, REG_VARIABLE,
                              bytes, machine_block(machine));
  machine_assign(machine, variable, initial);
  return variable;
}

Reg machine_counter(Machine *machine, uint32_t loop, Reg initial) {
  Reg counter = new_register(machine, BANK_GENERAL, REG_COUNTER, sizeof(int64_t), loop);
  Instruction copy = copy_of(initial);
  append(machine, machine->blocks.items[loop].parent, &copy, counter);
  return counter;
}

void machine_step(Machine *machine, const Instruction *instruction) {
  append(machine, machine_block(machine), instruction, instruction->in[0])->traits |= TRAIT_STEPS;
}

static void add_branch(Machine *machine, int opcode, const Instruction *test, int condition) {
  uint32_t block = machine_block(machine);
  Reg flags = test ? define(machine, block, test, BANK_FLAGS, 1) : 0;
  append(machine, block, &(Instruction){.opcode = opcode, .in = {flags}, .immediate = condition},
         0);
}

void machine_open(Machine *machine, bool is_loop, const Instruction *test, int skip_condition) {
  uint32_t parent = machine_block(machine), block = (uint32_t)machine->blocks.count,
           outer_loop = machine->blocks.items[parent].loop;
  machine->blocks.items[outer_loop].has_inner_loop |= is_loop;
  LIST_PUSH(machine->blocks,
            (Block){parent, (uint32_t)machine->open.count, is_loop ? block : outer_loop,
                    .is_loop = is_loop, .is_open = true});
  LIST_PUSH(machine->open, block);
  add_branch(machine, DO_OPEN, test, skip_condition);
  // The test is in the block's list, to stay behind all that is hoisted, but runs outside it.
  if (test) machine->instructions.items[machine->blocks.items[block].first].block = parent;
}

void machine_close(Machine *machine, const Instruction *test, int repeat_condition) {
  add_branch(machine, DO_CLOSE, test, repeat_condition);
  Block *block = &machine->blocks.items[machine->open.items[--machine->open.count]];
  block->is_open = false;
  link_after(machine, &machine->blocks.items[block->parent], block->first, block->last);
}
