#include "render/machine/liveness.h"

typedef struct {
  const Machine *machine;
  Liveness result;
  LIST(uint32_t) open;
} Walk;

static void end_life(Walk *walk, Reg reg, uint32_t at) {
  const Machine *machine = walk->machine;
  Life *life = &walk->result.lives[reg];
  life->last = at;
  if (machine_register(machine, reg)->bank == BANK_FLAGS) return;
  for (size_t depth = machine->blocks.items[birthplace(machine, reg)].depth + 1;
       depth < walk->open.count; depth++) {
    if (!machine->blocks.items[walk->open.items[depth]].is_loop) continue;
    Span *span = &walk->result.spans[walk->open.items[depth]];
    life->last = span->close;
    life->next_to_end = span->first_to_end;
    span->first_to_end = reg;
    return;
  }
}

static bool reads(const Instruction *instruction, Reg reg) {
  for (int i = 0; i < INPUTS; i++)
    if (instruction->in[i] == reg) return true;
  return false;
}

// Whether a variable is sure to be written before it is read again.
static bool is_overwritten(Sequence sequence, uint32_t at, Reg reg, uint32_t next) {
  if (sequence.items[at]->out == reg) return true;
  const Instruction *writer = next == NEVER ? NULL : sequence.items[next];
  return writer && writer->out == reg && writer->block == sequence.items[at]->block &&
         !reads(writer, reg);
}

// From the end, so `first` is the next position that names the register.
static void find_uses(Walk *walk, Sequence sequence) {
  Life *lives = walk->result.lives;
  for (size_t reg = 0; reg < walk->machine->registers.count; reg++)
    lives[reg] = (Life){.first = NEVER};
  LIST_PUSH(walk->open, 0);
  walk->result.spans[0].close = sequence.count;
  for (uint32_t at = sequence.count; at-- > 0;) {
    const Instruction *instruction = sequence.items[at];
    Moment *moment = &walk->result.moments[at];
    if (instruction->opcode == DO_OPEN) walk->open.count--;
    if (instruction->opcode == DO_CLOSE) {
      LIST_PUSH(walk->open, instruction->block);
      walk->result.spans[instruction->block].close = at;
    }
    moment->dying = 0;
    moment->next_of_out = lives[instruction->out].first;
    if (instruction->out && moment->next_of_out == NEVER) end_life(walk, instruction->out, at);
    for (int i = 0; i < INPUTS; i++) {
      Reg reg = instruction->in[i];
      if (!reg) continue;
      moment->next[i] = lives[reg].first;
      if (!lives[reg].last) end_life(walk, reg, at);
      if (lives[reg].last == at || (machine_register(walk->machine, reg)->kind >= REG_COUNTER &&
                                    is_overwritten(sequence, at, reg, moment->next[i])))
        moment->dying |= 1 << i;
    }
    for (int i = 0; i < INPUTS; i++) lives[instruction->in[i]].first = at;
    lives[instruction->out].first = at;
  }
}

typedef struct {
  int at_open[BANK_COUNT + 1], most[BANK_COUNT + 1];
} Tally;

// Constants do not count, as they can be dropped at any time. Nor does a block that may be
// skipped count for the loop around it: it makes room for itself when it runs.
static void find_pressure(Walk *walk, Sequence sequence) {
  const Machine *machine = walk->machine;
  bool *is_live = SCRATCH(bool, machine->registers.count);
  int live[BANK_COUNT + 1] = {0};
  LIST(Tally) tallies = {0};
  LIST_PUSH(tallies, (Tally){0});
  for (uint32_t at = 0; at < sequence.count; at++) {
    const Instruction *instruction = sequence.items[at];
    if (instruction->opcode == DO_OPEN) {
      LIST_PUSH(tallies, (Tally){0});
      memcpy(LIST_LAST(tallies).at_open, live, sizeof live);
      memcpy(LIST_LAST(tallies).most, live, sizeof live);
    } else if (instruction->opcode == DO_CLOSE) {
      Span *span = &walk->result.spans[instruction->block];
      const Tally *inner = &tallies.items[--tallies.count];
      for (Bank bank = 0; bank < BANK_COUNT; bank++) {
        span->pressure[bank] = inner->most[bank] - inner->at_open[bank];
        if (machine->blocks.items[instruction->block].is_loop)
          LIST_LAST(tallies).most[bank] = MAX(LIST_LAST(tallies).most[bank], inner->most[bank]);
      }
      for (Reg reg = span->first_to_end; reg; reg = walk->result.lives[reg].next_to_end) {
        live[machine_register(machine, reg)->bank] -= is_live[reg];
        is_live[reg] = false;
      }
    }
    Bank bank = machine_register(machine, instruction->out)->bank;
    int unshared = 0;
    for (unsigned dying = walk->result.moments[at].dying; dying; dying &= dying - 1) {
      int i = __builtin_ctz(dying);
      Reg reg = instruction->in[i];
      Bank own = machine_register(machine, reg)->bank;
      unshared += is_live[reg] && own == bank && !(instruction->shares >> i & 1);
      live[own] -= is_live[reg];
      is_live[reg] = false;
    }
    if (!instruction->out) continue;
    live[bank] += !is_live[instruction->out];
    is_live[instruction->out] = true;
    LIST_LAST(tallies).most[bank] = MAX(LIST_LAST(tallies).most[bank], live[bank] + unshared);
  }
}

Liveness liveness_of(const Machine *machine, Sequence sequence) {
  Walk walk = {.machine = machine,
               .result = {scratch(sequence.count * sizeof(Moment)),
                          scratch(machine->registers.count * sizeof(Life)),
                          SCRATCH(Span, machine->blocks.count)}};
  find_uses(&walk, sequence);
  find_pressure(&walk, sequence);
  return walk.result;
}
