// Selection makes instructions freely. This drops those that nothing needs, and then merges each
// load or computation that has one user into that user.
#include "render/machine/machine.h"

static bool is_needed(const Machine *machine, const Instruction *instruction) {
  const Register *out = machine_register(machine, instruction->out);
  return !instruction->out || out->uses || out->kind == REG_VARIABLE;
}

// Users follow what they use, so one pass from the end counts them all.
static void drop_unused(Machine *machine, Sequence *sequence) {
  for (uint32_t at = sequence->count; at-- > 0;) {
    const Instruction *instruction = sequence->items[at];
    if (instruction->traits & TRAIT_STEPS) continue;
    if (!is_needed(machine, instruction)) {
      sequence->items[at] = NULL;
      continue;
    }
    for (int i = 0; i < INPUTS; i++) machine_register(machine, instruction->in[i])->uses++;
  }
}

typedef struct {
  Machine *machine;
  Sequence sequence;
  uint32_t *last_seen;  // for each register, the position where it was last read or written
  uint32_t after_write; // the position after the last write to memory
} Merger;

// The instruction in the same block that computes a value for `user` alone, or NULL.
static Instruction *private_source(const Merger *merger, const Instruction *user, Reg reg) {
  const Register *value = machine_register(merger->machine, reg);
  if (!reg || value->kind != REG_VALUE || value->uses != 1) return NULL;
  Instruction *source = &merger->machine->instructions.items[value->definition];
  return source->block == user->block ? source : NULL;
}

static void fold_load(Merger *merger, Instruction *user, int operand) {
  Reg reg = user->in[operand];
  const Instruction *load = private_source(merger, user, reg);
  if (!load || !load->in[BASE] || !(load->traits & TRAIT_MOVES) ||
      merger->last_seen[reg] < merger->after_write)
    return;
  for (int i = BASE; i < INPUTS; i++)
    if (machine_register(merger->machine, load->in[i])->kind == REG_VARIABLE) return;
  if (user->memory_bytes > load->memory_bytes) {
    if (!(load->traits & TRAIT_REPEATS) || user->element_bytes != load->memory_bytes) return;
    user->traits |= TRAIT_BROADCASTS;
  }
  user->in[operand] = 0;
  user->in[BASE] = load->in[BASE];
  user->in[INDEX] = load->in[INDEX];
  user->scale = load->scale;
  user->displacement = load->displacement;
  user->traits |= TRAIT_READS;
  merger->sequence.items[merger->last_seen[reg]] = NULL;
}

// A value can be computed straight into its variable if the old one is not needed in between.
static bool fold_copy(Merger *merger, const Instruction *copy) {
  Instruction *source = private_source(merger, copy, copy->in[0]);
  uint32_t position = merger->last_seen[copy->in[0]];
  if (!source || machine_register(merger->machine, copy->out)->kind == REG_VALUE ||
      merger->last_seen[copy->out] > position)
    return false;
  source->out = copy->out;
  merger->last_seen[copy->out] = position;
  return true;
}

static void merge(Merger *merger) {
  for (uint32_t at = 0; at < merger->sequence.count; at++) {
    Instruction *instruction = merger->sequence.items[at];
    if (!instruction) continue;
    if (!is_needed(merger->machine, instruction) ||
        (instruction->opcode == DO_COPY && fold_copy(merger, instruction))) {
      merger->sequence.items[at] = NULL;
      continue;
    }
    for (int i = OPERANDS; i-- > 0 && !instruction->in[BASE];)
      if (instruction->foldable >> i & 1) fold_load(merger, instruction, i);
    for (int i = 0; i < INPUTS; i++) merger->last_seen[instruction->in[i]] = at;
    merger->last_seen[instruction->out] = at;
    if (instruction->traits & TRAIT_WRITES) merger->after_write = at + 1;
  }
}

Sequence machine_prune(Machine *machine) {
  Sequence all = {scratch(machine->instructions.count * sizeof(Instruction *)), 0};
  for (uint32_t at = machine->blocks.items[0].first; at; at = machine->instructions.items[at].next)
    all.items[all.count++] = &machine->instructions.items[at];
  drop_unused(machine, &all);
  merge(&(Merger){machine, all, SCRATCH(uint32_t, machine->registers.count), 0});
  Sequence kept = {all.items, 0};
  for (uint32_t at = 0; at < all.count; at++)
    if (all.items[at]) kept.items[kept.count++] = all.items[at];
  return kept;
}
