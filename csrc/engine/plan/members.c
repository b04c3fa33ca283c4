#include "engine/plan/members.h"

#include "codegen/nest/dots.h"
#include "ir/build.h"
#include "runtime/device.h"

const Target *target_named(Arg device) {
  return &backend_renderer(device_named(device)->backend)->target;
}

// A second output comes before the kernel that writes it, which is the first to name it.
// The others need that kernel.
static Edges *edges_of(const Joining *joining) {
  Edges *edges = SCRATCH(Edges, joining->schedule.count);
  for (size_t at = 0; at < joining->schedule.count; at++) {
    const ScheduleItem *item = &joining->schedule.items[at];
    for (size_t i = item->first_value < 0; i < item->slots.count; i++) {
      const ScheduleItem *read =
          item_with_slot(joining, i ? item->slots.items[i] : (size_t)item->first_value);
      if (!read) continue;
      size_t need = (size_t)(read - joining->schedule.items);
      if (read->ast == side_output_item() && edges[need].readers.count)
        need = edges[need].readers.items[0];
      LIST_PUSH(edges[at].needs, need);
      LIST_PUSH(edges[need].readers, at);
    }
  }
  return edges;
}

void note_readers(Joining *joining) {
  UOp *graph = joining->graph;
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
  joining->edges = edges_of(joining);
}

void keep_items(Joining *joining, const size_t *kept, size_t count) {
  size_t inputs = joining->input_count, *moved = SCRATCH(size_t, inputs + joining->schedule.count);
  for (size_t slot = 0; slot < inputs; slot++) moved[slot] = slot;
  Schedule left = {0};
  for (size_t at = 0; at < count; at++) {
    ScheduleItem item = joining->schedule.items[kept[at]];
    moved[inputs + kept[at]] = inputs + at;
    for (size_t i = 0; i < item.slots.count; i++) item.slots.items[i] = moved[item.slots.items[i]];
    if (item.first_value >= 0) item.first_value = (ptrdiff_t)moved[item.first_value];
    LIST_PUSH(left, item);
  }
  joining->schedule = left;
}

bool may_be_producer(const ScheduleItem *item, const ScheduleItem *reader) {
  return arg_same(item->device, reader->device) && item->ast->op == OP_SINK &&
         item->ast->source_count == 1 && item->ast->src[0]->src[2]->op != OP_SCAN &&
         !(item->value && item->value->op == OP_CHECK);
}

const Survey *survey_for(Joining *joining, const ScheduleItem *item) {
  if (item->first_value >= 0 || item->ast->op != OP_SINK) return NULL;
  const Target *target = target_named(item->device);
  Survey *survey = map_get(&joining->surveys, item->ast);
  if (!survey || survey->kernel->target != target) {
    map_set(&joining->surveys, item->ast, survey = SCRATCH(Survey, 1));
    survey->kernel = kernel_new(item->ast, target);
    if (can_share_rows(survey->kernel) && !survey->kernel->producers.count &&
        !has_dot_products(&survey->kernel->nodes))
      *survey = survey_of(survey->kernel);
  }
  return survey->accesses.count ? survey : NULL;
}

bool is_product(Joining *joining, const ScheduleItem *item) {
  const Survey *survey = survey_for(joining, item);
  return survey && survey_contraction(survey).rows;
}

Placement place_members(Joining *joining, const Members *members) {
  Link all[MOST_MEMBERS];
  Links links = {all, members->count, members->count};
  size_t operands = 0;
  for (size_t m = 0; m < members->count; m++) {
    const ScheduleItem *item = &joining->schedule.items[members->items[m]];
    const Survey *survey = survey_for(joining, item);
    operands += item->slots.count;
    if (!survey || operands > (size_t)survey->processor->most_operands) return (Placement){0};
    all[members->count - 1 - m] = (Link){*survey, item->slots.items, members->is_output[m], NULL};
  }
  find_sums_of_rows(links);
  return placement_of(links);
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

static ScheduleItem joined(const Joining *joining, const Members *members) {
  const ScheduleItem *items = joining->schedule.items;
  ScheduleItem whole = items[members->items[0]];
  whole.slots = (__typeof__(whole.slots)){0};
  LIST_PUSH(whole.slots, joining->input_count + members->items[0]);
  UOp *producers[MOST_MEMBERS] = {0};
  UOpList outputs = {0};
  for (size_t m = members->count; m-- > 0;) {
    const ScheduleItem *item = &items[members->items[m]];
    Operand *operands = SCRATCH(Operand, item->slots.count);
    bool is_output = m && members->is_output[m];
    if (is_output) operands->number = item_parameter(&whole, item->slots.items[0]);
    for (size_t i = 1; i < item->slots.count; i++) {
      size_t slot = item->slots.items[i],
             maker = position_of(members->items, members->count, slot - joining->input_count);
      operands[i] = maker < members->count ? (Operand){.producer = producers[maker]}
                                           : (Operand){.number = item_parameter(&whole, slot)};
    }
    whole.ast = graph_map(item->ast, rejoined, operands);
    UOp *value = whole.ast->src[0]->src[2];
    producers[m] = UOP(OP_CONTIGUOUS, value->dtype, value);
    if (is_output) LIST_PUSH(outputs, uop_with_source(whole.ast->src[0], 2, producers[m]));
  }
  UOpList stores = {0};
  for (uint32_t i = 0; i < whole.ast->source_count; i++) LIST_PUSH(stores, whole.ast->src[i]);
  for (size_t i = 0; i < outputs.count; i++) LIST_PUSH(stores, outputs.items[i]);
  whole.ast = uop_sink(stores.items, stores.count);
  return whole;
}

Placement place_chain(const Joining *joining, const Members *members) {
  ScheduleItem whole = joined(joining, members);
  const Target *target = target_named(whole.device);
  if (whole.slots.count > (size_t)target_processor(target)->most_operands) return (Placement){0};
  return placement_of_chain(kernel_new(whole.ast, target));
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
        index_type_of(own)) {
      Placement placement = placement_of(links_of(kernel_new(whole, own->kernel->target)));
      return placement.rows && placement.is_ready;
    }
  return true;
}

bool join_members(Joining *joining, const Members *members) {
  ScheduleItem whole = joined(joining, members), *items = joining->schedule.items;
  bool is_chain = members->placement.opt.kind != OPT_COMPUTE_AT;
  if (!is_chain && !keeps_its_place(joining, members, whole.ast)) return false;
  items[members->items[0]] = whole;
  for (size_t m = 1; m < members->count; m++) {
    if (!members->is_output[m]) continue;
    items[members->items[m]].ast = side_output_item();
    items[members->items[m]].slots.count = 1;
  }
  return true;
}
