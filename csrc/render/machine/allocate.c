// One pass in program order. When registers run out, the value that is needed latest gives way.
// Each loop opens by choosing what to keep in registers throughout, and every block closes by
// putting back what it found, so that all paths agree.
#include "render/machine/allocate.h"

#include "render/machine/liveness.h"

enum { BANK_SIZE = 32, NOWHERE = 0xff, NO_SLOT = -1, SLOT_SIZES = 7, MAX_FRAME_BYTES = 1 << 30 };

typedef struct {
  uint32_t next, weight;
  int32_t slot;
  uint8_t place;
  bool is_saved; // whatever is live and has no place is saved
} Status;

typedef struct {
  Reg held[BANK_COUNT][BANK_SIZE];
  uint32_t taken[BANK_COUNT];
} Layout;

typedef struct {
  Layout layout;
  uint32_t saved[BANK_COUNT], block;
} Entry;

typedef struct {
  const Machine *machine;
  const RegisterFile *file;
  Sequence sequence;
  Liveness liveness;
  Status *status;
  Layout now;
  LIST(Entry) entries; // how each open block began
  LIST(int32_t) free_slots[SLOT_SIZES];
  LIST(Reg) candidates;
  uint32_t at;
  Allocation result;
} Allocator;

#define EACH_BIT(index, set)                                                                       \
  uint32_t rest_ = (set), index;                                                                   \
  rest_ && (index = __builtin_ctz(rest_), true);                                                   \
  rest_ &= rest_ - 1

static const Register *info(const Allocator *a, Reg reg) {
  return machine_register(a->machine, reg);
}
static bool is_mutable(const Allocator *a, Reg reg) { return info(a, reg)->kind >= REG_COUNTER; }
static uint32_t bit(unsigned place) { return place == NOWHERE ? 0 : (uint32_t)1 << place; }
static uint32_t block_close(const Allocator *a) {
  return a->liveness.spans[LIST_LAST(a->entries).block].close;
}

static void occupy(Allocator *a, Reg reg, unsigned place) {
  Bank bank = info(a, reg)->bank;
  a->now.held[bank][place] = reg;
  a->now.taken[bank] |= bit(place);
  a->result.touched[bank] |= bit(place);
  a->status[reg].place = place;
}

static void vacate(Allocator *a, Reg reg) {
  unsigned place = a->status[reg].place;
  if (place == NOWHERE) return;
  a->now.held[info(a, reg)->bank][place] = 0;
  a->now.taken[info(a, reg)->bank] &= ~bit(place);
  a->status[reg].place = NOWHERE;
}

static void retire(Allocator *a, Reg reg) {
  vacate(a, reg);
  if (a->status[reg].slot == NO_SLOT) return;
  LIST_PUSH(a->free_slots[__builtin_ctz(info(a, reg)->bytes)], a->status[reg].slot);
  a->status[reg].slot = NO_SLOT;
}

static void add_move(Allocator *a, int opcode, Reg reg, unsigned to, unsigned from) {
  LIST_PUSH(a->result.code,
            (Placed){NULL, reg, a->status[reg].slot, opcode, to, {from}, NO_OPERAND});
}

static int32_t new_slot(Allocator *a, int bytes) {
  int size = __builtin_ctz(bytes);
  if (a->free_slots[size].count) return a->free_slots[size].items[--a->free_slots[size].count];
  int32_t slot = (a->result.frame_bytes + bytes - 1) & -bytes;
  if (slot > MAX_FRAME_BYTES) fail(ERROR_COMPILE, "a kernel can have at most 1 GiB of live values");
  a->result.frame_bytes = slot + bytes;
  return slot;
}

static void save(Allocator *a, Reg reg) {
  Status *status = &a->status[reg];
  if (status->is_saved) return;
  if (status->slot == NO_SLOT) status->slot = new_slot(a, info(a, reg)->bytes);
  add_move(a, DO_SAVE, reg, NOWHERE, status->place);
  status->is_saved = true;
}

static void evict(Allocator *a, Reg reg) {
  save(a, reg);
  vacate(a, reg);
}

static void bring(Allocator *a, Reg reg, unsigned place) {
  unsigned from = a->status[reg].place;
  add_move(a, from == NOWHERE ? DO_RESTORE : DO_COPY, reg, place, from);
  vacate(a, reg);
  occupy(a, reg, place);
}

// Where the innermost block must leave a register.
static unsigned home_of(const Allocator *a, Reg reg) {
  const Layout *layout = &LIST_LAST(a->entries).layout;
  Bank bank = info(a, reg)->bank;
  for (EACH_BIT(place, layout->taken[bank]))
    if (layout->held[bank][place] == reg) return place;
  return NOWHERE;
}

// How little is lost by evicting what a register holds.
static uint64_t expendability(const Allocator *a, Bank bank, unsigned place) {
  Reg reg = a->now.held[bank][place];
  const Status *status = &a->status[reg];
  uint32_t next = status->next;
  if (next > block_close(a))
    next = LIST_LAST(a->entries).layout.held[bank][place] == reg ? block_close(a) : NEVER;
  return (uint64_t)(next - a->at) * (status->is_saved ? 4 : is_mutable(a, reg) ? 1 : 2);
}

static unsigned best_of(const Allocator *a, Bank bank, uint32_t places) {
  uint32_t unclaimed = places & ~LIST_LAST(a->entries).layout.taken[bank];
  if (unclaimed) places = unclaimed;
  return __builtin_ctz(places & a->file->cheap[bank] ? places & a->file->cheap[bank] : places);
}

static unsigned find_place(Allocator *a, Bank bank, uint32_t blocked, unsigned wanted) {
  uint32_t allowed = a->file->usable[bank] & ~blocked, vacant = allowed & ~a->now.taken[bank];
  if (vacant) return vacant & bit(wanted) ? wanted : best_of(a, bank, vacant);
  unsigned victim = __builtin_ctz(allowed);
  uint64_t most = 0;
  for (EACH_BIT(place, allowed)) {
    uint64_t score = expendability(a, bank, place);
    if (score <= most) continue;
    most = score;
    victim = place;
  }
  evict(a, a->now.held[bank][victim]);
  return victim;
}

static int operand_left_in_memory(const Allocator *a, const Instruction *instruction) {
  if (instruction->opcode == DO_COPY)
    return a->status[instruction->in[0]].place == NOWHERE ? 0 : NO_OPERAND;
  for (int i = OPERANDS; i-- > 0 && !instruction->in[BASE];) {
    Reg reg = instruction->in[i];
    if (instruction->foldable >> i & 1 && a->status[reg].place == NOWHERE &&
        info(a, reg)->bytes >= instruction->memory_bytes &&
        reg != instruction->in[(i + 1) % OPERANDS] && reg != instruction->in[(i + 2) % OPERANDS])
      return i;
  }
  return NO_OPERAND;
}

static void place_inputs(Allocator *a, Placed *placed) {
  const Instruction *instruction = placed->instruction;
  uint32_t blocked[BANK_COUNT + 1] = {0};
  if (instruction->traits & TRAIT_CLOBBERS) {
    blocked[BANK_GENERAL] = a->file->clobbered;
    for (EACH_BIT(place, a->file->clobbered & a->now.taken[BANK_GENERAL]))
      evict(a, a->now.held[BANK_GENERAL][place]);
  }
  for (int i = 0; i < INPUTS; i++)
    blocked[info(a, instruction->in[i])->bank] |= bit(a->status[instruction->in[i]].place);
  placed->spilled_operand = operand_left_in_memory(a, instruction);
  for (int i = 0; i < INPUTS; i++) {
    Reg reg = instruction->in[i];
    Bank bank = info(a, reg)->bank;
    if (i == placed->spilled_operand) {
      placed->moved = reg;
      placed->slot = a->status[reg].slot;
    } else if (bank != BANK_FLAGS && a->status[reg].place == NOWHERE) {
      bring(a, reg, find_place(a, bank, blocked[bank], home_of(a, reg)));
      blocked[bank] |= bit(a->status[reg].place);
    }
    placed->in[i] = a->status[reg].place;
  }
}

// Whether a register was only borrowed from memory, and the block is done with it.
static bool is_spent(const Allocator *a, Reg reg) {
  return a->status[reg].is_saved && a->status[reg].next > block_close(a) &&
         home_of(a, reg) == NOWHERE;
}

static unsigned place_output(Allocator *a, const Placed *placed) {
  const Instruction *instruction = placed->instruction;
  if (instruction->opcode == DO_PARAMETER) return instruction->immediate;
  Bank bank = info(a, instruction->out)->bank;
  uint32_t blocked = 0;
  for (int i = 0; i < INPUTS; i++)
    if (info(a, instruction->in[i])->bank == bank && !(instruction->shares >> i & 1))
      blocked |= bit(placed->in[i]);
  vacate(a, instruction->out);
  uint32_t vacant = ~a->now.taken[bank] & ~blocked;
  unsigned wanted = is_mutable(a, instruction->out) ? home_of(a, instruction->out) : NOWHERE;
  for (int i = 0; i < INPUTS && !(vacant & bit(wanted)); i++)
    if (info(a, instruction->in[i])->bank == bank) wanted = placed->in[i];
  return find_place(a, bank, blocked, wanted);
}

static void place_instruction(Allocator *a, const Instruction *instruction) {
  const Moment *moment = &a->liveness.moments[a->at];
  Placed placed = {.instruction = instruction, .opcode = instruction->opcode, .out = NOWHERE};
  Reg out = instruction->out;
  place_inputs(a, &placed);
  for (int i = 0; i < INPUTS; i++) {
    Reg reg = instruction->in[i];
    if (!reg) continue;
    a->status[reg].next = moment->next[i];
    if (moment->dying >> i & 1 || is_spent(a, reg)) vacate(a, reg);
  }
  if (info(a, out)->bank != BANK_FLAGS) {
    placed.out = place_output(a, &placed);
    occupy(a, out, placed.out);
    a->status[out].next = moment->next_of_out;
    a->status[out].is_saved = false;
  }
  if (placed.opcode == DO_COPY) {
    placed.moved = instruction->in[0];
    if (placed.spilled_operand != NO_OPERAND) placed.opcode = DO_RESTORE;
  }
  if (placed.opcode != DO_COPY || placed.out != placed.in[0]) LIST_PUSH(a->result.code, placed);
  // Only now are slots free: the instruction may read one after the result has evicted something.
  for (EACH_BIT(i, moment->dying))
    if (a->liveness.lives[instruction->in[i]].last == a->at) retire(a, instruction->in[i]);
  if (out && a->liveness.lives[out].last == a->at) retire(a, out);
}

static void add_weight(Allocator *a, Reg reg, uint32_t loop, uint32_t weight) {
  if (info(a, reg)->bank == BANK_FLAGS || birthplace(a->machine, reg) >= loop) return;
  if (!a->status[reg].weight) LIST_PUSH(a->candidates, reg);
  a->status[reg].weight = MIN(a->status[reg].weight + weight, 1u << 30);
}

// Weighs what the loop takes from outside by what it would cost to leave in memory.
static void weigh_candidates(Allocator *a, uint32_t loop) {
  int depth = 0;
  a->candidates.count = 0;
  for (uint32_t at = a->at + 1; at < a->liveness.spans[loop].close; at++) {
    const Instruction *instruction = a->sequence.items[at];
    if (instruction->opcode == DO_OPEN || instruction->opcode == DO_CLOSE)
      depth += (a->machine->blocks.items[instruction->block].is_loop ? 3 : -3) *
               (instruction->opcode == DO_OPEN ? 1 : -1);
    uint32_t often = 1u << MAX(MIN(depth + 6, 21), 0);
    for (int i = 0; i < INPUTS; i++) {
      bool can_fold = instruction->foldable >> i & 1 && !instruction->in[BASE];
      if (instruction->opcode == DO_COPY && info(a, instruction->in[i])->data) continue;
      add_weight(a, instruction->in[i], loop, can_fold ? often : 2 * often);
    }
    add_weight(a, instruction->out, loop, 32 * often);
  }
}

// The heaviest candidates of a bank, in order. Returns how many there are in all.
static int rank_candidates(const Allocator *a, Bank bank, Reg *ranked) {
  int count = 0;
  for (size_t i = 0; i < a->candidates.count; i++) {
    Reg reg = a->candidates.items[i];
    if (info(a, reg)->bank != bank) continue;
    int at = MIN(count, BANK_SIZE);
    for (; at && a->status[ranked[at - 1]].weight < a->status[reg].weight; at--)
      ranked[at] = ranked[at - 1];
    ranked[at] = reg;
    count++;
  }
  return count;
}

static void prepare_bank(Allocator *a, uint32_t loop, Bank bank) {
  enum { FEWEST_TEMPORARIES = 3 };
  Reg ranked[BANK_SIZE + 1];
  bool is_innermost = !a->machine->blocks.items[loop].has_inner_loop;
  int count = rank_candidates(a, bank, ranked), size = __builtin_popcount(a->file->usable[bank]);
  int room = size - a->liveness.spans[loop].pressure[bank], chosen = 0;
  room -= count > room; // for bringing the others from memory
  uint32_t kept = 0;
  for (; chosen < count; chosen++) {
    bool is_urgent =
        is_innermost && chosen < size - FEWEST_TEMPORARIES && is_mutable(a, ranked[chosen]);
    if (chosen >= room && !is_urgent) break;
    kept |= bit(a->status[ranked[chosen]].place);
  }
  room -= chosen;
  for (EACH_BIT(place, a->now.taken[bank] & ~kept)) {
    Reg reg = a->now.held[bank][place];
    if (a->status[reg].is_saved || room-- <= 0) evict(a, reg);
  }
  for (int i = 0; i < chosen; i++)
    if (a->status[ranked[i]].place == NOWHERE)
      bring(a, ranked[i], best_of(a, bank, a->file->usable[bank] & ~a->now.taken[bank]));
}

static void add_branch(Allocator *a, const Instruction *instruction) {
  LIST_PUSH(a->result.code, (Placed){.instruction = instruction, .opcode = instruction->opcode});
}

static void open_block(Allocator *a, const Instruction *instruction) {
  if (a->machine->blocks.items[instruction->block].is_loop) {
    weigh_candidates(a, instruction->block);
    for (Bank bank = 0; bank < BANK_COUNT; bank++) prepare_bank(a, instruction->block, bank);
    for (size_t i = 0; i < a->candidates.count; i++) a->status[a->candidates.items[i]].weight = 0;
  }
  LIST_PUSH(a->entries, (Entry){.layout = a->now, .block = instruction->block});
  for (Bank bank = 0; bank < BANK_COUNT; bank++) {
    for (EACH_BIT(place, a->now.taken[bank])) {
      Status *status = &a->status[a->now.held[bank][place]];
      status->is_saved &= !is_mutable(a, a->now.held[bank][place]);
      if (status->is_saved) LIST_LAST(a->entries).saved[bank] |= bit(place);
    }
  }
  add_branch(a, instruction);
}

static void restore_bank(Allocator *a, const Entry *entry, Bank bank) {
  const Reg *wanted = entry->layout.held[bank];
  uint32_t live = 0, pending = 0;
  for (EACH_BIT(place, entry->layout.taken[bank])) {
    if (a->liveness.lives[wanted[place]].last < a->at) continue;
    live |= bit(place);
    if (a->status[wanted[place]].place != place) pending |= bit(place);
  }
  for (EACH_BIT(place, a->now.taken[bank] & ~(live & ~pending)))
    if (home_of(a, a->now.held[bank][place]) == NOWHERE) evict(a, a->now.held[bank][place]);
  while (pending) {
    uint32_t ready = pending & ~a->now.taken[bank];
    unsigned place = __builtin_ctz(ready ? ready : pending);
    if (!ready) { // they form a cycle
      uint32_t vacant = a->file->usable[bank] & ~a->now.taken[bank];
      if (vacant)
        bring(a, a->now.held[bank][place], best_of(a, bank, vacant));
      else
        evict(a, a->now.held[bank][place]);
    }
    bring(a, wanted[place], place);
    pending &= ~bit(place);
  }
  for (EACH_BIT(place, live)) a->status[wanted[place]].is_saved = entry->saved[bank] & bit(place);
}

static void close_block(Allocator *a, const Instruction *instruction) {
  for (Bank bank = 0; bank < BANK_COUNT; bank++) restore_bank(a, &LIST_LAST(a->entries), bank);
  add_branch(a, instruction);
  a->entries.count--;
  for (Reg reg = a->liveness.spans[instruction->block].first_to_end; reg;
       reg = a->liveness.lives[reg].next_to_end)
    retire(a, reg);
}

Allocation allocate_registers(const Machine *machine, Sequence sequence, const RegisterFile *file) {
  Allocator a = {.machine = machine,
                 .file = file,
                 .sequence = sequence,
                 .liveness = liveness_of(machine, sequence),
                 .status = scratch(machine->registers.count * sizeof(Status))};
  for (Reg reg = 0; reg < machine->registers.count; reg++)
    a.status[reg] = (Status){a.liveness.lives[reg].first, 0, NO_SLOT, NOWHERE,
                             info(&a, reg)->kind == REG_CONSTANT};
  a.result.code.capacity = sequence.count + sequence.count / 4 + 16;
  a.result.code.items = scratch(a.result.code.capacity * sizeof(Placed));
  LIST_PUSH(a.entries, (Entry){0});
  for (; a.at < sequence.count; a.at++) {
    const Instruction *instruction = sequence.items[a.at];
    if (instruction->opcode == DO_OPEN)
      open_block(&a, instruction);
    else if (instruction->opcode == DO_CLOSE)
      close_block(&a, instruction);
    else
      place_instruction(&a, instruction);
  }
  return a.result;
}
