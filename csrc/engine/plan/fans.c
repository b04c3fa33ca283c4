// A large value that several kernels read can leave memory only if they all become one, with
// several outputs. That takes in the values of the same size that they read, the readers of those,
// and whatever lies between any two of them. The three gradients of attention are such a fan.
#include "engine/plan/members.h"

enum { UNRELATED = 0, IS_AFTER = 1, IS_BEFORE = 2, IS_MEMBER = IS_AFTER | IS_BEFORE };

typedef struct {
  Joining *joining;
  Map tried; // large values, by their lists of slots, which stay where they are
} Search;

typedef struct {
  Numbers members;
  size_t first, last;
  uint8_t *relations; // of each item from the first to the last
} Fan;

static bool has_member(const Fan *fan, size_t item) {
  for (size_t m = 0; m < fan->members.count; m++)
    if (fan->members.items[m] == item) return true;
  return false;
}

static void add_member(Fan *fan, size_t item) {
  if (fan->members.count > MOST_MEMBERS || has_member(fan, item)) return;
  LIST_PUSH(fan->members, item);
  fan->first = MIN(fan->first, item);
  fan->last = MAX(fan->last, item);
}

// One that is neither a reduction nor made from another, such as a mask, draws in no more readers.
static bool is_large(const Search *search, size_t at, int64_t size) {
  const ScheduleItem *items = search->joining->schedule.items;
  if (items[at].size != size || items[at].ast->op != OP_SINK) return false;
  for (size_t i = 0; i < search->joining->edges[at].needs.count; i++)
    if (items[search->joining->edges[at].needs.items[i]].size == size) return true;
  Order order = toposort(items[at].ast);
  for (size_t i = 0; i < order.count; i++)
    if (order.items[i]->op == OP_REDUCE_AXIS) return true;
  return false;
}

static void add_large_values(Search *search, Fan *fan, int64_t size) {
  for (size_t m = 0; m < fan->members.count; m++) {
    size_t at = fan->members.items[m];
    const Edges *edges = &search->joining->edges[at];
    for (size_t i = 0; i < edges->needs.count; i++)
      if (is_large(search, edges->needs.items[i], size)) add_member(fan, edges->needs.items[i]);
    const ScheduleItem *item = &search->joining->schedule.items[at];
    if (item->size != size) continue;
    map_set(&search->tried, item->slots.items, search);
    for (size_t i = 0; i < edges->readers.count; i++) add_member(fan, edges->readers.items[i]);
  }
}

static void add_what_lies_between(const Search *search, Fan *fan) {
  size_t first = fan->first, count = fan->last + 1 - first;
  uint8_t *relations = fan->relations = SCRATCH(uint8_t, count);
  for (size_t m = 0; m < fan->members.count; m++)
    relations[fan->members.items[m] - first] = IS_MEMBER;
  for (size_t at = 0; at < count; at++) {
    Numbers needs = search->joining->edges[first + at].needs;
    for (size_t i = 0; i < needs.count; i++)
      if (needs.items[i] >= first) relations[at] |= relations[needs.items[i] - first] & IS_AFTER;
  }
  for (size_t at = count; at-- > 0;) {
    Numbers needs = search->joining->edges[first + at].needs;
    for (size_t i = 0; i < needs.count; i++)
      if (needs.items[i] >= first) relations[needs.items[i] - first] |= relations[at] & IS_BEFORE;
    if (relations[at] == IS_MEMBER) add_member(fan, first + at);
  }
}

static size_t readers_inside(const Search *search, const Fan *fan, size_t item) {
  Numbers readers = search->joining->edges[item].readers;
  size_t count = 0;
  for (size_t i = 0; i < readers.count; i++) count += has_member(fan, readers.items[i]);
  return count;
}

static void add_own_masks(const Search *search, Fan *fan, int64_t size) {
  const Joining *joining = search->joining;
  for (size_t m = 0; m < fan->members.count; m++) {
    Numbers needs = search->joining->edges[fan->members.items[m]].needs;
    for (const size_t *need = needs.items; need < needs.items + needs.count; need++)
      if (joining->schedule.items[*need].size == size &&
          readers_inside(search, fan, *need) == joining->readers[*need])
        add_member(fan, *need);
  }
}

// They have no rows unless there are several outputs.
static Members members_with_last(const Search *search, const Fan *fan, size_t last) {
  Joining *joining = search->joining;
  const ScheduleItem *items = joining->schedule.items;
  Members members = {.items = {last}, .count = 1};
  bool has_outputs = false, may_join = may_be_producer(&items[last], &items[last]);
  for (size_t at = fan->last + 1; at-- > fan->first;) {
    if (at == last || fan->relations[at - fan->first] != IS_MEMBER) continue;
    may_join &= may_be_producer(&items[at], &items[last]);
    has_outputs |= members.is_output[members.count] =
        readers_inside(search, fan, at) < joining->readers[at];
    members.items[members.count++] = at;
  }
  if (may_join && has_outputs) members.placement = place_members(joining, &members);
  return members;
}

// The kernel goes after all that its members need, and before all that needs them.
static void reorder(Joining *joining, const Fan *fan, const Members *members) {
  Numbers kept = {0}, later = {0};
  for (size_t at = 0; at <= fan->last; at++) {
    uint8_t relation = at < fan->first ? UNRELATED : fan->relations[at - fan->first];
    if (relation == IS_AFTER) LIST_PUSH(later, at);
    if (!(relation & IS_AFTER)) LIST_PUSH(kept, at);
  }
  for (size_t m = members->count; m-- > 0;)
    if (!m || members->is_output[m]) LIST_PUSH(kept, members->items[m]);
  for (size_t i = 0; i < later.count; i++) LIST_PUSH(kept, later.items[i]);
  for (size_t at = fan->last + 1; at < joining->schedule.count; at++) LIST_PUSH(kept, at);
  keep_items(joining, kept.items, kept.count);
  note_readers(joining);
}

// Returns the position of the first item that has moved, or SIZE_MAX if nothing was joined.
static size_t join_fan(Search *search, size_t large) {
  Fan fan = {.first = large, .last = large};
  add_member(&fan, large);
  int64_t size = search->joining->schedule.items[large].size;
  add_large_values(search, &fan, size);
  add_own_masks(search, &fan, size);
  if (fan.members.count <= MOST_MEMBERS) add_what_lies_between(search, &fan);
  Members best = {0};
  for (size_t m = 0; fan.members.count <= MOST_MEMBERS && m < fan.members.count; m++) {
    if (readers_inside(search, &fan, fan.members.items[m])) continue;
    Members members = members_with_last(search, &fan, fan.members.items[m]);
    if (members.placement.is_ready && members.placement.rows > best.placement.rows) best = members;
  }
  if (!best.count || !join_members(search->joining, &best)) return SIZE_MAX;
  reorder(search->joining, &fan, &best);
  return fan.first;
}

// Whether it makes a much smaller product of a value that others read too, and no cache keeps.
static bool opens_fan(Search *search, const ScheduleItem *item, size_t slot) {
  Joining *joining = search->joining;
  const ScheduleItem *large = item_with_slot(joining, slot);
  if (!large || large->size < 2 * item->size || joining->readers[slot - joining->input_count] < 2 ||
      map_get(&search->tried, large->slots.items))
    return false;
  const Target *target = target_named(item->device);
  if (!target->threads || target->is_gpu ||
      item_bytes(large) < target_processor(target)->cached_bytes)
    return false;
  const Survey *survey = survey_for(joining, item);
  return survey && survey_contraction(survey).rows;
}

void join_fans(Joining *joining) {
  Search search = {.joining = joining};
  for (size_t at = 0; at < joining->schedule.count; at++) {
    const ScheduleItem *item = &joining->schedule.items[at];
    for (size_t i = 1; i < item->slots.count; i++) {
      if (!opens_fan(&search, item, item->slots.items[i])) continue;
      size_t moved = join_fan(&search, item->slots.items[i] - joining->input_count);
      if (moved == SIZE_MAX) continue;
      at = moved - 1; // which wraps, and wraps back, if that is the first
      break;
    }
  }
}
