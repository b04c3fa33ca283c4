#include "engine/plan/memory_plan.h"

#include <stdlib.h>

#include "tensor/kernels/overwrite.h"

enum {
  MOST_GAPS = 128,       // bounds the search; past it the smallest is forgotten
  LEAST_DONATION = 4096, // less is quicker to allocate than to take over
  MOST_SLACK = 4,        // of a whole home over the value in it, or large values would find none
};

// Slots that take over one place from one another.
typedef struct {
  size_t first, last;
  Place place;
} Chain;

typedef struct {
  Place place;
  size_t bytes;
} Gap;

typedef struct {
  const Plan *plan;
  const Fate *fates;
  Chain **chains;       // of each slot; NULL for an input that nothing has taken over
  ptrdiff_t *ancestors; // of each slot: the input whose memory it is meant to have, or -1
  LIST(Home) homes;
  ptrdiff_t arena;
  Gap gaps[MOST_GAPS + 1];
  size_t gap_count;
} Planner;

static bool is_input(const Planner *planner, size_t slot) {
  return slot < planner->plan->input_count;
}

static bool is_result(const Planner *planner, size_t slot) {
  return planner->fates[slot] == FATE_RESULT || planner->fates[slot] == FATE_PROVIDED;
}

// Chains

// `slot_count` if the step has no such parameter.
static size_t parameter_of(const Step *step, size_t slot) {
  return position_of(step->slots, step->slot_count, slot);
}

// An heir that is made by a series of updates inherits through each of them.
static void find_ancestors(Planner *planner) {
  const Plan *plan = planner->plan;
  for (size_t slot = 0; slot < plan->slot_count; slot++) planner->ancestors[slot] = -1;
  for (size_t input = 0; input < plan->input_count; input++) {
    if (planner->fates[input] <= 0) continue;
    ptrdiff_t heir = planner->fates[input], origin = heir;
    while (plan->slots[origin].first_value >= 0) origin = plan->slots[origin].first_value;
    if (origin != heir && origin != (ptrdiff_t)input) continue;
    for (; heir >= 0 && heir != (ptrdiff_t)input; heir = plan->slots[heir].first_value)
      planner->ancestors[heir] = (ptrdiff_t)input;
  }
}

static bool may_succeed(const Planner *planner, size_t slot, size_t earlier) {
  const PlanSlot *new = &planner->plan->slots[slot], *old = &planner->plan->slots[earlier];
  const Chain *chain = planner->chains[earlier];
  if ((chain && chain->last != earlier) || is_result(planner, earlier) ||
      planner->fates[slot] == FATE_PROVIDED || old->last_use > new->step ||
      old->device != new->device || old->size != new->size ||
      (old->count != new->count && !is_input(planner, earlier)) ||
      slot_bytes(old) != slot_bytes(new))
    return false;
  size_t first = chain ? chain->first : earlier;
  if (!is_input(planner, first)) return true;
  // A check that fails must find the inputs as they were.
  if (new->step < planner->plan->steps_until_checked) return false;
  if (first == earlier && new->first_value < 0 && slot_bytes(new) < LEAST_DONATION) return false;
  return planner->fates[first] == FATE_GIVEN_UP || planner->ancestors[slot] == (ptrdiff_t)first;
}

// The slot whose place this one takes over, or -1.
static ptrdiff_t predecessor_of(const Planner *planner, size_t slot) {
  const PlanSlot *own = &planner->plan->slots[slot];
  const Step *step = &planner->plan->steps[own->step];
  ptrdiff_t found = own->first_value >= 0 ? own->first_value : planner->ancestors[slot];
  bool is_free = found >= 0 && may_succeed(planner, slot, (size_t)found);
  if (is_free && parameter_of(step, (size_t)found) == step->slot_count) return found;
  if (own->first_value >= 0) return -1;
  const bool *overwritable = NULL;
  found = -1;
  for (size_t i = 1; i < step->slot_count; i++) {
    size_t operand = step->slots[i];
    if (operand >= step->first_output || !may_succeed(planner, slot, operand)) continue;
    if (!overwritable)
      overwritable = overwritable_by(parameter_of(step, slot), step->job.ast, step->slot_count);
    if (overwritable[i] && (found < 0 || is_input(planner, operand))) found = (ptrdiff_t)operand;
  }
  return found;
}

static Chain *chain_of(Planner *planner, size_t slot) {
  if (!planner->chains[slot]) {
    planner->chains[slot] = scratch(sizeof(Chain));
    *planner->chains[slot] = (Chain){slot, slot, {0}};
  }
  return planner->chains[slot];
}

static void find_chains(Planner *planner) {
  for (size_t slot = planner->plan->input_count; slot < planner->plan->slot_count; slot++) {
    ptrdiff_t earlier = predecessor_of(planner, slot);
    planner->chains[slot] = chain_of(planner, earlier < 0 ? slot : (size_t)earlier);
    planner->chains[slot]->last = slot;
  }
}

// Places

static size_t room_for(const PlanSlot *slot) {
  size_t grain = device_is_host(slot->device) ? HOST_ALIGNMENT : 1;
  return (MAX(slot_bytes(slot), 1) + grain - 1) / grain * grain;
}

static size_t add_home(Planner *planner, Home home) {
  LIST_PUSH(planner->homes, home);
  return planner->homes.count - 1;
}

static Gap remove_gap(Planner *planner, Gap *gap) {
  Gap removed = *gap;
  *gap = planner->gaps[--planner->gap_count];
  return removed;
}

static void add_gap(Planner *planner, Gap added) {
  for (size_t i = planner->gap_count; i-- > 0;) {
    Gap *gap = &planner->gaps[i];
    if (gap->place.home != added.place.home) continue;
    if (gap->place.offset + gap->bytes == added.place.offset)
      added.place = gap->place;
    else if (added.place.offset + added.bytes != gap->place.offset)
      continue;
    added.bytes += remove_gap(planner, gap).bytes;
  }
  planner->gaps[planner->gap_count++] = added;
  if (planner->gap_count <= MOST_GAPS) return;
  Gap *smallest = planner->gaps;
  for (Gap *gap = planner->gaps; gap < planner->gaps + planner->gap_count; gap++)
    if (gap->bytes < smallest->bytes) smallest = gap;
  remove_gap(planner, smallest);
}

// Results are not allocated until the checks have passed, so that a caller can free older ones.
static Gap *best_gap(Planner *planner, const PlanSlot *first) {
  size_t bytes = room_for(first);
  Gap *best = NULL;
  for (Gap *gap = planner->gaps; gap < planner->gaps + planner->gap_count; gap++) {
    const Home *home = &planner->homes.items[gap->place.home];
    if (gap->bytes >= bytes && (!best || gap->bytes < best->bytes) &&
        home->device->backend->allocator == first->device->backend->allocator &&
        (device_is_host(first->device) || gap->bytes / MOST_SLACK <= bytes) &&
        (home->result < 0 || first->step >= planner->plan->steps_until_checked))
      best = gap;
  }
  return best;
}

static Place grow_arena(Planner *planner, const PlanSlot *slot) {
  if (planner->arena < 0)
    planner->arena = (ptrdiff_t)add_home(planner, (Home){slot->device, 0, -1, -1});
  Home *arena = &planner->homes.items[planner->arena];
  Place place = {(size_t)planner->arena, arena->bytes};
  for (Gap *gap = planner->gaps; gap < planner->gaps + planner->gap_count; gap++)
    if (gap->place.home == place.home && gap->place.offset + gap->bytes == arena->bytes) {
      place = remove_gap(planner, gap).place;
      break;
    }
  if (__builtin_add_overflow(place.offset, room_for(slot), &arena->bytes) ||
      arena->bytes > INT64_MAX / 2)
    fail(ERROR_MEMORY, "the intermediate values cannot fit in memory");
  return place;
}

// Values that get a little smaller at each step would otherwise each need a home.
static Place grow_home(Planner *planner, const PlanSlot *slot) {
  size_t bytes = room_for(slot);
  Gap *largest = NULL;
  for (Gap *gap = planner->gaps; gap < planner->gaps + planner->gap_count; gap++) {
    const Home *home = &planner->homes.items[gap->place.home];
    if (home->device == slot->device && home->result < 0 && gap->bytes < bytes &&
        (!largest || gap->bytes > largest->bytes))
      largest = gap;
  }
  if (!largest) return (Place){add_home(planner, (Home){slot->device, bytes, -1, -1}), 0};
  planner->homes.items[largest->place.home].bytes = bytes;
  return remove_gap(planner, largest).place;
}

static Place take_place(Planner *planner, const PlanSlot *first) {
  Gap *gap = best_gap(planner, first);
  if (!gap) return (device_is_host(first->device) ? grow_arena : grow_home)(planner, first);
  Place place = gap->place;
  gap->place.offset += room_for(first);
  gap->bytes -= room_for(first);
  if (!gap->bytes || !device_is_host(first->device)) remove_gap(planner, gap);
  return place;
}

static bool has_own_home(const Planner *planner, const Chain *chain) {
  return is_input(planner, chain->first) || is_result(planner, chain->last);
}

static void place_chain(Planner *planner, Chain *chain) {
  const PlanSlot *first = &planner->plan->slots[chain->first];
  if (!has_own_home(planner, chain)) {
    chain->place = take_place(planner, first);
    return;
  }
  chain->place.home =
      add_home(planner, (Home){first->device, slot_bytes(first),
                               is_input(planner, chain->first) ? (ptrdiff_t)chain->first : -1,
                               is_result(planner, chain->last) ? (ptrdiff_t)chain->last : -1});
}

static void vacate(Planner *planner, const Chain *chain) {
  const PlanSlot *first = &planner->plan->slots[chain->first];
  bool is_as_large_as_planned =
      !is_result(planner, chain->last) || !planner->plan->slots[chain->last].count;
  if (planner->fates[chain->last] == FATE_PROVIDED || !is_as_large_as_planned) return;
  // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the chain has been given a home
  size_t whole = planner->homes.items[chain->place.home].bytes;
  add_gap(planner, (Gap){chain->place, device_is_host(first->device) ? room_for(first) : whole});
}

// From the last step to the first, so that a result's home is a gap like any other until it is
// written.
static void place_chains(Planner *planner) {
  const Plan *plan = planner->plan;
  LIST(Chain *) *ending = scratch_zeroed(plan->step_count * sizeof *ending);
  for (size_t slot = plan->input_count; slot < plan->slot_count; slot++) {
    Chain *chain = planner->chains[slot];
    if (chain->last != slot) continue;
    if (has_own_home(planner, chain))
      place_chain(planner, chain);
    else
      LIST_PUSH(ending[plan->slots[slot].last_use], chain);
  }
  for (size_t at = plan->step_count; at-- > 0;) {
    for (size_t i = 0; i < ending[at].count; i++) place_chain(planner, ending[at].items[i]);
    for (size_t slot = plan->steps[at].first_output; slot <= plan->steps[at].slots[0]; slot++)
      if (planner->chains[slot]->first == slot) vacate(planner, planner->chains[slot]);
  }
}

static void destroy_memory_plan(Resource *resource) {
  MemoryPlan *memory = (MemoryPlan *)resource;
  free(memory->fates);
  free(memory->places);
  free(memory->homes);
}

static MemoryPlan *new_memory_plan(const Plan *plan, const Fate *fates) {
  Planner *planner = &(Planner){plan, fates, SCRATCH(Chain *, plan->slot_count),
                                SCRATCH(ptrdiff_t, plan->slot_count), .arena = -1};
  find_ancestors(planner);
  find_chains(planner);
  place_chains(planner);

  MemoryPlan *memory = resource_new(sizeof *memory, destroy_memory_plan);
  memory->fates = heap_copy(fates, plan->slot_count * sizeof(Fate));
  memory->homes = heap_copy(planner->homes.items, planner->homes.count * sizeof(Home));
  memory->home_count = planner->homes.count;
  memory->arena = planner->arena;
  memory->places = heap_alloc(plan->slot_count * sizeof(Place));
  for (size_t slot = plan->input_count; slot < plan->slot_count; slot++) {
    memory->places[slot] = planner->chains[slot]->place;
    memory->has_donors |= is_input(planner, planner->chains[slot]->first);
  }
  return memory;
}

static bool suits(const MemoryPlan *memory, const Plan *plan, const Fate *fates) {
  return memory && !memcmp(memory->fates, fates, plan->slot_count * sizeof(Fate));
}

MemoryPlan *memory_plan_for(Plan *plan, const Fate *fates) {
  MemoryPlan **kept = plan->memory_plans;
  if (suits(kept[0], plan, fates)) return hold(kept[0]);
  MemoryPlan *memory = retain(suits(kept[1], plan, fates) ? kept[1] : new_memory_plan(plan, fates));
  release(kept[1]);
  kept[1] = kept[0];
  return hold(kept[0] = memory);
}
