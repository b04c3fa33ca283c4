// A band grows back from its last stage, taking each kernel that only its stages read.
#include "engine/banding.h"

#include "codegen/nest/band.h"
#include "codegen/schedule/cpu/heuristics.h"
#include "engine/join.h"
#include "runtime/device.h"

// Anything smaller stays in the cache as it is, and is not worth a second look at its loops.
enum { LEAST_BYTES = 128 << 10 };

typedef struct {
  Schedule schedule;
  size_t input_count;
  size_t *readers; // for each item: how many others read its output, and one more if the user does
  bool *is_taken;
  Map stages; // by graph
} Banding;

typedef struct {
  size_t items[MAX_STAGES], count; // last first
  BandShape shape;
} Members;

static double bytes_of(const ScheduleItem *item) {
  return (double)item->size * dtype_bytes(item->dtype);
}

static const BandStage *stage_for(Banding *banding, const ScheduleItem *item) {
  const Target *target = &backend_renderer(device_named(item->device)->backend)->target;
  if (item->first_value >= 0 || item->ast->op != OP_SINK || !target->threads || target->has_local)
    return NULL;
  BandStage *stage = map_get(&banding->stages, item->ast);
  if (!stage || (stage->survey.kernel && stage->survey.kernel->target != target)) {
    map_set(&banding->stages, item->ast, stage = SCRATCH(BandStage, 1));
    if (!band_stage(item->ast, target, stage)) stage->survey.kernel = NULL;
  }
  return stage->survey.kernel ? stage : NULL;
}

// The latest item before `limit` that the members read and nothing else does, or SIZE_MAX.
static size_t next_candidate(const Banding *banding, const Members *members, size_t limit) {
  const ScheduleItem *items = banding->schedule.items;
  Map reads = {0};
  size_t latest = SIZE_MAX;
  for (size_t m = 0; m < members->count; m++) {
    const ScheduleItem *member = &items[members->items[m]];
    for (size_t i = 1; i < member->slots.count; i++) {
      size_t writer = member->slots.items[i] - banding->input_count; // huge for an input
      if (writer >= limit) continue;
      size_t count = (size_t)MAX(map_get_index(&reads, &items[writer]), 0) + 1;
      map_set_index(&reads, &items[writer], count);
      if (count == banding->readers[writer] && (latest == SIZE_MAX || writer > latest))
        latest = writer;
    }
  }
  return latest;
}

// A product that is smaller than what it reads does more good at the end of a band of its own.
static bool ends_a_band(const Banding *banding, const ScheduleItem *item, const BandStage *stage) {
  for (size_t i = 1; i < item->slots.count; i++) {
    size_t writer = item->slots.items[i] - banding->input_count;
    if (writer < banding->schedule.count && banding->schedule.items[writer].size >= 2 * item->size)
      return is_contraction(&stage->survey);
  }
  return false;
}

static void try_to_add(Banding *banding, Members *members, size_t candidate) {
  const ScheduleItem *items = banding->schedule.items, *last = &items[members->items[0]];
  if (members->count == 1 && MAX(bytes_of(last), bytes_of(&items[candidate])) < LEAST_BYTES) return;
  Members more = *members;
  more.items[more.count++] = candidate;
  BandStage stages[MAX_STAGES];
  for (size_t m = 0; m < more.count; m++) {
    const ScheduleItem *item = &items[more.items[more.count - 1 - m]];
    const BandStage *stage = arg_same(item->device, last->device) ? stage_for(banding, item) : NULL;
    if (!stage) return;
    stages[m] = (BandStage){stage->survey, item->slots.items};
  }
  if (ends_a_band(banding, &items[candidate], stages) ||
      !band_shape(stages, more.count, &more.shape))
    return;
  bool is_coarser = members->count > 1 && more.shape.rows < members->shape.rows;
  if (is_coarser && more.shape.private_bytes > (double)stages->survey.kernel->target->cache_bytes)
    return;
  *members = more;
  banding->is_taken[candidate] = true;
}

static size_t position_in(const size_t *slots, size_t count, size_t slot) {
  size_t at = 0;
  while (at < count && slots[at] != slot) at++;
  return at;
}

static UOp *renumbered(UOp *original, UOp *copy, void *numbers) {
  if (original->op != OP_DEFINE_GLOBAL) return copy;
  return uop_new(OP_DEFINE_GLOBAL, copy->dtype, NULL, 0,
                 arg_int((int64_t)((const size_t *)numbers)[copy->arg.integer]));
}

// The private outputs are numbered after the band's real parameters.
static ScheduleItem joined(const Banding *banding, const Members *members) {
  const ScheduleItem *items = banding->schedule.items;
  ScheduleItem band = items[members->items[0]];
  band.slots.items = NULL;
  band.slots.count = band.slots.capacity = 0;
  for (size_t m = 0; m < members->count; m++) {
    const ScheduleItem *item = &items[members->items[m]];
    for (const size_t *slot = item->slots.items; slot < item->slots.items + item->slots.count;
         slot++)
      if (position_in(members->items + 1, members->count - 1, *slot - banding->input_count) ==
              members->count - 1 &&
          position_in(band.slots.items, band.slots.count, *slot) == band.slots.count)
        LIST_PUSH(band.slots, *slot);
  }
  UOp *stages[MAX_STAGES];
  for (size_t m = 0; m < members->count; m++) {
    const ScheduleItem *item = &items[members->items[m]];
    size_t *numbers = SCRATCH(size_t, item->slots.count);
    for (size_t i = 0; i < item->slots.count; i++) {
      size_t slot = item->slots.items[i];
      numbers[i] = position_in(band.slots.items, band.slots.count, slot);
      if (numbers[i] == band.slots.count)
        numbers[i] += position_in(members->items, members->count, slot - banding->input_count);
    }
    stages[members->count - 1 - m] = graph_map(item->ast, renumbered, numbers);
  }
  band.ast = uop_new(OP_SINK, DT_VOID, stages, members->count, NO_ARG);
  return band;
}

static void count_readers(Banding *banding, UOp *graph) {
  Map roots = {0};
  for (uint32_t i = 0; i < graph->source_count; i++) map_set(&roots, graph->src[i], graph);
  size_t *readers = SCRATCH(size_t, banding->input_count + banding->schedule.count);
  for (size_t at = 0; at < banding->schedule.count; at++) {
    const ScheduleItem *item = &banding->schedule.items[at];
    for (size_t i = 1; i < item->slots.count; i++) readers[item->slots.items[i]]++;
    if (item->first_value >= 0) readers[item->first_value]++;
    if (item->value && map_get(&roots, item->value)) readers[item->slots.items[0]]++;
  }
  banding->readers = readers + banding->input_count;
}

static Schedule without_taken(const Banding *banding) {
  size_t inputs = banding->input_count, *moved = SCRATCH(size_t, inputs + banding->schedule.count);
  for (size_t slot = 0; slot < inputs; slot++) moved[slot] = slot;
  Schedule left = {0};
  for (size_t at = 0; at < banding->schedule.count; at++) {
    if (banding->is_taken[at]) continue;
    ScheduleItem item = banding->schedule.items[at];
    moved[inputs + at] = inputs + left.count;
    for (size_t i = 0; i < item.slots.count; i++) item.slots.items[i] = moved[item.slots.items[i]];
    if (item.first_value >= 0) item.first_value = (ptrdiff_t)moved[item.first_value];
    LIST_PUSH(left, item);
  }
  return left;
}

Schedule schedule_with_bands(Schedule schedule, UOp *graph, size_t input_count) {
  if (schedule.count < 2) return schedule;
  Banding banding = {schedule, input_count, .is_taken = SCRATCH(bool, schedule.count)};
  count_readers(&banding, graph);
  for (size_t last = schedule.count; last-- > 0;) {
    if (banding.is_taken[last]) continue;
    Members members = {.items = {last}, .count = 1};
    for (size_t candidate = last;
         members.count < MAX_STAGES &&
         (candidate = next_candidate(&banding, &members, candidate)) != SIZE_MAX;)
      try_to_add(&banding, &members, candidate);
    if (members.count > 1) schedule.items[last] = joined(&banding, &members);
  }
  return without_taken(&banding);
}

Schedule schedule_kernels(UOp *graph, size_t input_count, bool joins) {
  Schedule schedule = schedule_create(graph, input_count, device_is_gpu);
  return joins ? schedule_with_bands(schedule, graph, input_count) : schedule;
}
