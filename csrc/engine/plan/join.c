// A kernel grows back through the schedule, taking each item that only it and its producers read,
// for as long as the default schedule has a good place for them all.
#include "engine/plan/join.h"

#include "engine/plan/members.h"
#include "tensor/kernels/item_order.h"

enum { LONGEST_CHAIN = 8 };

// The latest item before `limit` that the members read and nothing else does, or SIZE_MAX.
static size_t next_candidate(const Joining *joining, const Members *members, size_t limit) {
  const ScheduleItem *items = joining->schedule.items;
  Map reads = {0};
  size_t latest = SIZE_MAX;
  for (size_t m = 0; m < members->count; m++) {
    const ScheduleItem *member = &items[members->items[m]];
    for (size_t i = 1; i < member->slots.count; i++) {
      size_t writer = member->slots.items[i] - joining->input_count; // huge for an input
      if (writer >= limit) continue;
      size_t count = (size_t)MAX(map_get_index(&reads, &items[writer]), 0) + 1;
      map_set_index(&reads, &items[writer], count);
      if (count == joining->readers[writer] && (latest == SIZE_MAX || writer > latest))
        latest = writer;
    }
  }
  return latest;
}

// A product that is smaller than what it reads does more good with producers of its own.
static bool is_better_last(Joining *joining, const ScheduleItem *item) {
  for (size_t i = 1; i < item->slots.count; i++) {
    size_t writer = item->slots.items[i] - joining->input_count;
    if (writer < joining->schedule.count && joining->schedule.items[writer].size >= 2 * item->size)
      return survey_contraction(survey_for(joining, item)).rows;
  }
  return false;
}

static void try_to_add(Joining *joining, Members *members, size_t candidate, const Target *target) {
  const ScheduleItem *items = joining->schedule.items, *last = &items[members->items[0]];
  const Processor *processor = target_processor(target);
  // What stays in the cache as it is, is not worth a second look at its loops.
  bool is_small = !processor->is_gpu && members->count == 1 &&
                  MAX(item_bytes(last), item_bytes(&items[candidate])) < processor->cached_bytes;
  if (is_small || !may_be_producer(&items[candidate], last) ||
      !survey_for(joining, &items[candidate]) || is_better_last(joining, &items[candidate]))
    return;
  Members more = *members;
  more.items[more.count++] = candidate;
  more.placement = place_members(joining, &more);
  bool is_coarser = more.placement.rows < members->placement.rows;
  if (more.placement.rows && !(is_coarser && more.placement.bytes > (double)target->cache_bytes))
    *members = more;
}

static Members members_ending_at(Joining *joining, size_t last) {
  const Target *target = target_named(joining->schedule.items[last].device);
  Members members = {.items = {last}, .count = 1}, ready = members;
  for (size_t candidate = last;
       (target->threads || target->is_gpu) && members.count < LONGEST_CHAIN &&
       (candidate = next_candidate(joining, &members, candidate)) != SIZE_MAX;) {
    try_to_add(joining, &members, candidate, target);
    if (members.placement.is_ready) ready = members;
  }
  return ready;
}

static Schedule with_producers(Schedule schedule, UOp *graph, size_t input_count) {
  if (schedule.count < 2) return schedule;
  Joining joining = {schedule, graph, .input_count = input_count};
  count_readers(&joining);
  join_fans(&joining);
  size_t count = joining.schedule.count, *kept = SCRATCH(size_t, count), first = count;
  bool *is_taken = SCRATCH(bool, count);
  for (size_t last = count; last-- > 0;) {
    if (is_taken[last]) continue;
    kept[--first] = last;
    Members members = members_ending_at(&joining, last);
    if (members.count == 1 || !join_members(&joining, &members)) continue;
    for (size_t m = 1; m < members.count; m++) is_taken[members.items[m]] = true;
  }
  keep_items(&joining, kept + first, count - first);
  return joining.schedule;
}

static const Processor *processor_named(Arg device) {
  return target_processor(device.kind == ARG_NONE ? &(Target){0} : target_named(device));
}

Schedule schedule_kernels(UOp *graph, size_t input_count, bool joins) {
  Schedule schedule = schedule_create(graph, input_count, processor_named);
  if (joins) schedule = with_producers(schedule, graph, input_count);
  return order_items(schedule, graph, input_count);
}
