// A kernel grows back through the schedule, taking each item that nothing else reads before it, for
// as long as the default schedule has a good place for them all. One that is read later is an
// output.
#include "engine/plan/join.h"

#include "engine/plan/members.h"
#include "tensor/kernels/item_order.h"
#include "tensor/kernels/siblings.h"

// The latest item before `limit` that the members read, or SIZE_MAX.
static size_t next_candidate(const Joining *joining, const Members *members, size_t limit) {
  size_t latest = SIZE_MAX;
  for (size_t m = 0; m < members->count; m++) {
    const ScheduleItem *member = &joining->schedule.items[members->items[m]];
    for (size_t i = 1; i < member->slots.count; i++) {
      size_t writer = member->slots.items[i] - joining->input_count; // huge for an input
      if (writer < limit && (latest == SIZE_MAX || writer > latest)) latest = writer;
    }
  }
  return latest;
}

// How many of its reads are the members', or 0 if another comes before the last member.
static size_t reads_by_members(const Joining *joining, const Members *members, size_t item) {
  Numbers readers = joining->edges[item].readers;
  size_t count = 0;
  for (; count < readers.count && readers.items[count] <= members->items[0]; count++)
    if (position_of(members->items, members->count, readers.items[count]) == members->count)
      return 0;
  return count;
}

// An output is stored anyway, and only saves reading it from afar. That would not repay a product's
// smaller tiles.
static bool may_be_output(Joining *joining, const ScheduleItem *item, const ScheduleItem *last) {
  return !target_named(last->device)->is_gpu && !is_product(joining, last) &&
         !is_product(joining, item);
}

// Without a reduction, outputs are better apart, where each can overwrite an input.
static bool is_worth_outputs(Joining *joining, const Members *members) {
  bool has_outputs = false, reduces = false;
  for (size_t m = 0; m < members->count; m++) {
    has_outputs |= members->is_output[m];
    reduces |= survey_for(joining, &joining->schedule.items[members->items[m]])->reduced != 0;
  }
  return reduces || !has_outputs;
}

// A product that is smaller than what it reads does more good with producers of its own.
static bool is_better_last(Joining *joining, const ScheduleItem *item) {
  for (size_t i = 1; i < item->slots.count; i++) {
    size_t writer = item->slots.items[i] - joining->input_count;
    if (writer < joining->schedule.count && joining->schedule.items[writer].size >= 2 * item->size)
      return is_product(joining, item);
  }
  return false;
}

// In bytes, of its output and those of other items that it reads.
static double largest_value_of(const Joining *joining, const ScheduleItem *item) {
  double bytes = 0;
  for (size_t i = 0; i < item->slots.count; i++) {
    const ScheduleItem *maker = item_with_slot(joining, item->slots.items[i]);
    if (maker) bytes = MAX(bytes, item_bytes(maker));
  }
  return bytes;
}

static void try_to_add(Joining *joining, Members *members, size_t candidate, const Target *target) {
  const ScheduleItem *items = joining->schedule.items, *last = &items[members->items[0]];
  const Processor *processor = target_processor(target);
  // What stays in the cache as it is, is not worth a second look at its loops.
  bool is_small = !processor->is_gpu && members->count == 1 &&
                  largest_value_of(joining, last) < processor->cached_bytes;
  const ScheduleItem *item = &items[candidate];
  size_t reads = is_small ? 0 : reads_by_members(joining, members, candidate);
  bool is_output = reads < joining->readers[candidate];
  if (!reads || !may_be_producer(item, last) ||
      (is_output && !may_be_output(joining, item, last)) || is_better_last(joining, item))
    return;
  Members more = *members;
  more.is_output[more.count] = is_output;
  more.items[more.count++] = candidate;
  more.placement = place_members(joining, &more);
  bool is_coarser = more.placement.rows < members->placement.rows;
  if (more.placement.rows && !(is_coarser && more.placement.bytes > (double)target->cache_bytes))
    *members = more;
}

// The last of these items, and those that read it, directly or not. None if no other is a reduction
// between it and the first.
static Members readers_of_last(Joining *joining, const Members *items) {
  bool is_reader[MOST_MEMBERS] = {0}, has_totals = false;
  is_reader[items->count - 1] = true;
  for (size_t m = items->count - 1; m-- > 0;) {
    const ScheduleItem *item = &joining->schedule.items[items->items[m]];
    for (size_t i = 1; i < item->slots.count; i++) {
      size_t read =
          position_of(items->items, items->count, item->slots.items[i] - joining->input_count);
      is_reader[m] |= read < items->count && is_reader[read];
    }
    has_totals |= m && is_reader[m] && survey_for(joining, item)->reduced;
  }
  Members readers = {0};
  for (size_t m = 0; has_totals && m < items->count; m++)
    if (is_reader[m]) readers.items[readers.count++] = items->items[m];
  return readers;
}

// On a GPU a product can take an earlier one only together with all that lies between them.
static Members chain_ending_at(Joining *joining, size_t last) {
  const ScheduleItem *items = joining->schedule.items;
  Members between = {.items = {last}, .count = 1};
  for (size_t candidate = last;
       between.count < MOST_MEMBERS &&
       (candidate = next_candidate(joining, &between, candidate)) != SIZE_MAX;) {
    if (reads_by_members(joining, &between, candidate) < joining->readers[candidate] ||
        !may_be_producer(&items[candidate], &items[last]) ||
        !survey_for(joining, &items[candidate]))
      continue;
    between.items[between.count++] = candidate;
    if (!is_product(joining, &items[candidate])) continue;
    Members chain = readers_of_last(joining, &between);
    if (chain.count) chain.placement = place_chain(joining, &chain);
    if (chain.placement.rows) return chain;
    between.count--;
  }
  return (Members){.items = {last}, .count = 1};
}

static Members members_ending_at(Joining *joining, size_t last) {
  const Target *target = target_named(joining->schedule.items[last].device);
  Members members = {.items = {last}, .count = 1}, ready = members;
  bool can_join =
      (target->threads || target->is_gpu) && joining->schedule.items[last].ast->op == OP_SINK;
  if (can_join && target->is_gpu && is_product(joining, &joining->schedule.items[last]))
    return chain_ending_at(joining, last);
  for (size_t candidate = last;
       can_join && members.count < LONGEST_CHAIN &&
       (candidate = next_candidate(joining, &members, candidate)) != SIZE_MAX;) {
    try_to_add(joining, &members, candidate, target);
    if (members.placement.is_ready && is_worth_outputs(joining, &members)) ready = members;
  }
  return ready;
}

static Schedule with_producers(Schedule schedule, UOp *graph, size_t input_count) {
  if (schedule.count < 2) return schedule;
  Joining joining = {schedule, graph, .input_count = input_count};
  note_readers(&joining);
  join_fans(&joining);
  size_t count = joining.schedule.count, *kept = SCRATCH(size_t, count), first = count;
  bool *is_taken = SCRATCH(bool, count);
  for (size_t last = count; last-- > 0;) {
    if (is_taken[last]) continue;
    kept[--first] = last;
    Members members = members_ending_at(&joining, last);
    if (members.count == 1 || !join_members(&joining, &members)) continue;
    for (size_t m = 1; m < members.count; m++) is_taken[members.items[m]] = !members.is_output[m];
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
  if (joins) merge_siblings(schedule, graph, input_count);
  return order_items(schedule, graph, input_count);
}
