// A kernel grows back through the schedule, taking each item that only it and its producers read,
// for as long as the default schedule has a good place for them all.
#include "engine/plan/join.h"

#include "codegen/schedule/placement.h"
#include "runtime/device.h"
#include "tensor/kernels/item_order.h"

enum { MOST_MEMBERS = 8 };

typedef struct {
  Schedule schedule;
  size_t input_count;
  size_t *readers; // for each item: how many others read its output, and one more if the user does
  bool *is_taken;
  Map surveys; // by graph
} Joining;

typedef struct {
  size_t items[MOST_MEMBERS], count; // last first
  Placement placement;
} Members;

static const Target *target_named(Arg device) {
  return &backend_renderer(device_named(device)->backend)->target;
}

static double bytes_of(const ScheduleItem *item) {
  return (double)item->size * dtype_bytes(item->dtype);
}

// NULL if the item can be joined with no other.
static const Survey *survey_for(Joining *joining, const ScheduleItem *item, const Target *target) {
  if (item->first_value >= 0 || item->ast->op != OP_SINK) return NULL;
  Survey *survey = map_get(&joining->surveys, item->ast);
  if (!survey || survey->kernel->target != target) {
    map_set(&joining->surveys, item->ast, survey = SCRATCH(Survey, 1));
    survey->kernel = kernel_new(item->ast, target);
    if (can_share_rows(survey->kernel)) *survey = survey_of(survey->kernel);
  }
  return survey->accesses.count ? survey : NULL;
}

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
static bool is_better_last(const Joining *joining, const ScheduleItem *item, const Survey *survey) {
  for (size_t i = 1; i < item->slots.count; i++) {
    size_t writer = item->slots.items[i] - joining->input_count;
    if (writer < joining->schedule.count && joining->schedule.items[writer].size >= 2 * item->size)
      return survey_contraction(survey).rows;
  }
  return false;
}

static bool may_be_producer(const ScheduleItem *item, const ScheduleItem *reader) {
  return arg_same(item->device, reader->device) && item->ast->op == OP_SINK &&
         item->ast->source_count == 1 && item->ast->src[0]->src[2]->op != OP_SCAN &&
         !(item->value && item->value->op == OP_CHECK);
}

static void try_to_add(Joining *joining, Members *members, size_t candidate, const Target *target) {
  const ScheduleItem *items = joining->schedule.items, *last = &items[members->items[0]];
  const Processor *processor = target_processor(target);
  // What stays in the cache as it is, is not worth a second look at its loops.
  bool is_small = !processor->is_gpu && members->count == 1 &&
                  MAX(bytes_of(last), bytes_of(&items[candidate])) < processor->cached_bytes;
  if (is_small || !may_be_producer(&items[candidate], last)) return;
  Members more = *members;
  more.items[more.count++] = candidate;
  Link links[MOST_MEMBERS];
  size_t operands = 0;
  for (size_t m = 0; m < more.count; m++) {
    const ScheduleItem *item = &items[more.items[more.count - 1 - m]];
    const Survey *survey = survey_for(joining, item, target);
    if (!survey) return;
    links[m] = (Link){*survey, item->slots.items};
    operands += item->slots.count;
  }
  if (operands > (size_t)processor->most_operands ||
      is_better_last(joining, &items[candidate], &links->survey))
    return;
  more.placement = placement_of((Links){links, more.count, more.count});
  bool is_coarser = more.placement.rows < members->placement.rows;
  if (more.placement.rows && !(is_coarser && more.placement.bytes > (double)target->cache_bytes))
    *members = more;
}

static Members members_ending_at(Joining *joining, size_t last) {
  const Target *target = target_named(joining->schedule.items[last].device);
  Members members = {.items = {last}, .count = 1}, ready = members;
  for (size_t candidate = last;
       (target->threads || target->is_gpu) && members.count < MOST_MEMBERS &&
       (candidate = next_candidate(joining, &members, candidate)) != SIZE_MAX;) {
    try_to_add(joining, &members, candidate, target);
    if (members.placement.is_ready) ready = members;
  }
  return ready;
}

// A member's parameter is read from a producer, or else is the whole's parameter of that number.
typedef struct {
  UOp *producer;
  size_t number;
} Operand;

static UOp *rejoined(UOp *original, UOp *copy, void *context) {
  const Operand *operands = context;
  if (original->op == OP_DEFINE_GLOBAL)
    return uop_new(OP_DEFINE_GLOBAL, copy->dtype, NULL, 0,
                   arg_int((int64_t)operands[copy->arg.integer].number));
  UOp *producer = original->op == OP_LOAD ? operands[original->src[0]->arg.integer].producer : NULL;
  return producer ? uop_new(OP_VIEW, copy->dtype, &producer, 1, copy->src[1]->arg) : copy;
}

static size_t position_of(const size_t *values, size_t count, size_t value) {
  size_t at = 0;
  while (at < count && values[at] != value) at++;
  return at;
}

static ScheduleItem joined(const Joining *joining, const Members *members) {
  const ScheduleItem *items = joining->schedule.items;
  ScheduleItem whole = items[members->items[0]];
  whole.slots = (__typeof__(whole.slots)){0};
  LIST_PUSH(whole.slots, joining->input_count + members->items[0]);
  UOp *producers[MOST_MEMBERS] = {0};
  for (size_t m = members->count; m-- > 0;) {
    const ScheduleItem *item = &items[members->items[m]];
    Operand *operands = SCRATCH(Operand, item->slots.count);
    for (size_t i = 1; i < item->slots.count; i++) {
      size_t slot = item->slots.items[i],
             maker = position_of(members->items, members->count, slot - joining->input_count),
             number = position_of(whole.slots.items, whole.slots.count, slot);
      if (maker == members->count && number == whole.slots.count) LIST_PUSH(whole.slots, slot);
      operands[i] = (Operand){maker < members->count ? producers[maker] : NULL, number};
    }
    whole.ast = graph_map(item->ast, rejoined, operands);
    UOp *value = whole.ast->src[0]->src[2];
    producers[m] = UOP(OP_CONTIGUOUS, value->dtype, value);
  }
  return whole;
}

static DType index_type_of(const Survey *survey) {
  return survey->kernel->axes.count ? survey->ranges[0]->dtype : DT_INT32;
}

// The members were judged by the loops that each has alone. Together all have the widest indices,
// which can make those loops others.
static bool keeps_its_place(const Joining *joining, const Members *members, UOp *whole) {
  const ScheduleItem *items = joining->schedule.items;
  const Survey *own = map_get(&joining->surveys, items[members->items[0]].ast);
  for (size_t m = 1; m < members->count; m++)
    if (index_type_of(map_get(&joining->surveys, items[members->items[m]].ast)) !=
        index_type_of(own))
      return placement_of(links_of(kernel_new(whole, own->kernel->target))).rows;
  return true;
}

static void count_readers(Joining *joining, UOp *graph) {
  Map roots = {0};
  for (uint32_t i = 0; i < graph->source_count; i++) map_set(&roots, graph->src[i], graph);
  size_t *readers = SCRATCH(size_t, joining->input_count + joining->schedule.count);
  for (size_t at = 0; at < joining->schedule.count; at++) {
    const ScheduleItem *item = &joining->schedule.items[at];
    for (size_t i = 1; i < item->slots.count; i++) readers[item->slots.items[i]]++;
    if (item->first_value >= 0) readers[item->first_value]++;
    if (item->value && map_get(&roots, item->value)) readers[item->slots.items[0]]++;
  }
  joining->readers = readers + joining->input_count;
}

static Schedule without_taken(const Joining *joining) {
  size_t inputs = joining->input_count, *moved = SCRATCH(size_t, inputs + joining->schedule.count);
  for (size_t slot = 0; slot < inputs; slot++) moved[slot] = slot;
  Schedule left = {0};
  for (size_t at = 0; at < joining->schedule.count; at++) {
    if (joining->is_taken[at]) continue;
    ScheduleItem item = joining->schedule.items[at];
    moved[inputs + at] = inputs + left.count;
    for (size_t i = 0; i < item.slots.count; i++) item.slots.items[i] = moved[item.slots.items[i]];
    if (item.first_value >= 0) item.first_value = (ptrdiff_t)moved[item.first_value];
    LIST_PUSH(left, item);
  }
  return left;
}

static Schedule with_producers(Schedule schedule, UOp *graph, size_t input_count) {
  if (schedule.count < 2) return schedule;
  Joining joining = {schedule, input_count, .is_taken = SCRATCH(bool, schedule.count)};
  count_readers(&joining, graph);
  for (size_t last = schedule.count; last-- > 0;) {
    if (joining.is_taken[last]) continue;
    Members members = members_ending_at(&joining, last);
    if (members.count == 1) continue;
    ScheduleItem whole = joined(&joining, &members);
    if (!keeps_its_place(&joining, &members, whole.ast)) continue;
    for (size_t m = 1; m < members.count; m++) joining.is_taken[members.items[m]] = true;
    schedule.items[last] = whole;
  }
  return without_taken(&joining);
}

static const Processor *processor_named(Arg device) {
  return target_processor(device.kind == ARG_NONE ? &(Target){0} : target_named(device));
}

Schedule schedule_kernels(UOp *graph, size_t input_count, bool joins) {
  Schedule schedule = schedule_create(graph, input_count, processor_named);
  if (joins) schedule = with_producers(schedule, graph, input_count);
  return order_items(schedule, graph, input_count);
}
