// A large value that several kernels read can leave memory only if they all become one, with
// several outputs. That takes in the values of the same size that they read, the readers of those,
// and whatever lies between any two of them. The three gradients of attention are such a fan.
#include <stdlib.h>

#include "engine/plan/members.h"

// Items that read a fan's members and come before the last, which bounds the time for each fan.
enum { MOST_FOLLOWERS = 1024 };

// Items keep their numbers until all fans are joined. Meanwhile this says when each is to run.
typedef struct {
  size_t place, turn;
  size_t item;
} Rank;
typedef LIST(Rank) Ranks;

typedef struct {
  Joining *joining;
  Rank *ranks;
  size_t turns;
  bool *is_tried, *is_taken;
} Search;

typedef struct {
  Numbers members;
  size_t place;  // of the last
  Ranks reached; // the members and the followers, in order
} Fan;

static int compare_ranks(const void *first, const void *second) {
  const Rank *a = first, *b = second;
  if (a->place != b->place) return a->place < b->place ? -1 : 1;
  return (a->turn > b->turn) - (a->turn < b->turn);
}

static bool has_member(const Fan *fan, size_t item) {
  return position_of(fan->members.items, fan->members.count, item) < fan->members.count;
}

static void add_member(Fan *fan, size_t item) {
  if (fan->members.count <= MOST_MEMBERS && !has_member(fan, item)) LIST_PUSH(fan->members, item);
}

// One that is neither a reduction nor made from another, such as a mask, draws in no more readers.
static bool is_as_large(const Search *search, size_t at, int64_t size) {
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
      if (is_as_large(search, edges->needs.items[i], size)) add_member(fan, edges->needs.items[i]);
    const ScheduleItem *item = &search->joining->schedule.items[at];
    if (item->size != size) continue;
    search->is_tried[at] = true;
    for (size_t i = 0; i < edges->readers.count; i++) add_member(fan, edges->readers.items[i]);
  }
}

// Returns false if there are too many.
static bool find_followers(const Search *search, Fan *fan) {
  Map seen = {0};
  for (size_t m = 0; m < fan->members.count; m++) {
    const Rank *rank = &search->ranks[fan->members.items[m]];
    fan->place = MAX(fan->place, rank->place);
    map_set(&seen, rank, fan);
    LIST_PUSH(fan->reached, *rank);
  }
  for (size_t at = 0; at < fan->reached.count; at++) {
    Numbers readers = search->joining->edges[fan->reached.items[at].item].readers;
    for (size_t i = 0; i < readers.count; i++) {
      const Rank *rank = &search->ranks[readers.items[i]];
      if (rank->place > fan->place || map_get(&seen, rank)) continue;
      if (fan->reached.count == MOST_FOLLOWERS) return false;
      map_set(&seen, rank, fan);
      LIST_PUSH(fan->reached, *rank);
    }
  }
  qsort(fan->reached.items, fan->reached.count, sizeof(Rank), compare_ranks);
  return true;
}

static size_t readers_inside(const Search *search, const Fan *fan, size_t item) {
  Numbers readers = search->joining->edges[item].readers;
  size_t count = 0;
  for (size_t i = 0; i < readers.count; i++) count += has_member(fan, readers.items[i]);
  return count;
}

static void add_what_lies_between(const Search *search, Fan *fan) {
  for (size_t at = fan->reached.count; at-- > 0;)
    if (readers_inside(search, fan, fan->reached.items[at].item))
      add_member(fan, fan->reached.items[at].item);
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

// They have no rows if they are only a short chain, which may do better with further producers.
static Members members_with_last(const Search *search, const Fan *fan, size_t last) {
  Joining *joining = search->joining;
  const ScheduleItem *items = joining->schedule.items;
  Members members = {.items = {last}, .count = 1};
  bool has_outputs = false, may_join = may_be_producer(&items[last], &items[last]);
  for (size_t i = fan->reached.count; i-- > 0;) {
    size_t at = fan->reached.items[i].item;
    if (at == last || !has_member(fan, at)) continue;
    may_join &= may_be_producer(&items[at], &items[last]);
    has_outputs |= members.is_output[members.count] =
        readers_inside(search, fan, at) < joining->readers[at];
    members.items[members.count++] = at;
  }
  if (may_join && (has_outputs || members.count > LONGEST_CHAIN))
    members.placement = place_members(joining, &members);
  return members;
}

static void run_next(Search *search, size_t item, size_t place) {
  search->ranks[item] = (Rank){place, ++search->turns, item};
}

// The kernel goes after all that its members need, and before their followers. It stands for each
// member from now on.
static void note_joined(Search *search, const Fan *fan, const Members *members) {
  Edges *edges = search->joining->edges;
  size_t whole = members->items[0];
  for (size_t m = members->count; m-- > 1;) {
    size_t item = members->items[m];
    Numbers readers = edges[item].readers;
    for (size_t i = 0; i < readers.count; i++)
      if (!has_member(fan, readers.items[i])) LIST_PUSH(edges[whole].readers, readers.items[i]);
    LIST_PUSH(edges[item].readers, whole);
    search->is_taken[item] = !members->is_output[m];
    search->joining->schedule.items[item].ast = side_output_item(); // which nothing can join
    run_next(search, item, fan->place);
  }
  run_next(search, whole, fan->place);
  for (const Rank *at = fan->reached.items; at < fan->reached.items + fan->reached.count; at++)
    if (!has_member(fan, at->item)) run_next(search, at->item, fan->place);
}

static void join_fan(Search *search, size_t large) {
  Fan fan = {0};
  add_member(&fan, large);
  int64_t size = search->joining->schedule.items[large].size;
  add_large_values(search, &fan, size);
  add_own_masks(search, &fan, size);
  if (fan.members.count > MOST_MEMBERS || !find_followers(search, &fan)) return;
  add_what_lies_between(search, &fan);
  Members best = {0};
  for (size_t m = 0; fan.members.count <= MOST_MEMBERS && m < fan.members.count; m++) {
    if (readers_inside(search, &fan, fan.members.items[m])) continue;
    Members members = members_with_last(search, &fan, fan.members.items[m]);
    if (members.placement.is_ready && members.placement.rows > best.placement.rows) best = members;
  }
  if (best.count && join_members(search->joining, &best)) note_joined(search, &fan, &best);
}

// Whether it makes a much smaller product of a value that no cache keeps, and that others read too
// or is a product itself.
static bool opens_fan(Search *search, const ScheduleItem *item, size_t slot) {
  Joining *joining = search->joining;
  const ScheduleItem *large = item_with_slot(joining, slot);
  if (!large || large->size < 2 * item->size || search->is_tried[slot - joining->input_count])
    return false;
  const Target *target = target_named(item->device);
  return target->threads && !target->is_gpu &&
         item_bytes(large) >= target_processor(target)->cached_bytes && is_product(joining, item) &&
         (joining->readers[slot - joining->input_count] > 1 || is_product(joining, large));
}

void join_fans(Joining *joining) {
  size_t count = joining->schedule.count;
  Search search = {joining, SCRATCH(Rank, count), 0, SCRATCH(bool, count), SCRATCH(bool, count)};
  for (size_t at = 0; at < count; at++) search.ranks[at] = (Rank){at, 0, at};
  for (const ScheduleItem *item = joining->schedule.items; item < joining->schedule.items + count;
       item++)
    for (size_t i = 1; i < item->slots.count; i++)
      if (opens_fan(&search, item, item->slots.items[i]))
        join_fan(&search, item->slots.items[i] - joining->input_count);
  if (!search.turns) return;
  qsort(search.ranks, count, sizeof(Rank), compare_ranks);
  Numbers kept = {0};
  for (size_t at = 0; at < count; at++)
    if (!search.is_taken[search.ranks[at].item]) LIST_PUSH(kept, search.ranks[at].item);
  keep_items(joining, kept.items, kept.count);
  note_readers(joining);
}
