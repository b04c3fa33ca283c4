#include "tensor/kernels/siblings.h"

#include "ir/build.h"
#include "tensor/kernels/bulk.h"
#include "tensor/kernels/overwrite.h"

enum { MOST_SIBLINGS = 8, MOST_OPERANDS = 24 };

typedef struct {
  size_t nodes;
  const bool *is_in_place; // for each parameter; NULL unless the kernel could have siblings
} Form;

// It runs where its last member would have.
typedef struct {
  size_t members[MOST_SIBLINGS], count; // their slots, each after those that it reads
  size_t nodes, operands;
  bool is_closed; // it can be put off no longer, as when another kernel has read an output
} Group;

typedef struct {
  ScheduleItem *item; // NULL for an input
  Group *group;
  size_t last_reader; // of those that are in groups and read it in place, or 0
  bool is_stored;     // for a kernel outside its group, or for the caller
} Slot;

static const Form *form_of(Map *forms, const ScheduleItem *item) {
  Form *form = map_get(forms, item->ast);
  if (form) return form;
  map_set(forms, item->ast, form = SCRATCH(Form, 1));
  if (item->ast->op != OP_SINK || item->ast->source_count != 1) return form;
  Order order = toposort(item->ast);
  for (size_t at = 0; at < order.count; at++)
    if (order.items[at]->op == OP_CONTIGUOUS || op_has_loops(order.items[at]->op)) return form;
  *form = (Form){order.count, overwritable_parameters(item->ast, item->slots.count)};
  return form;
}

static UOp *store_of(const ScheduleItem *item) { return item->ast->src[0]; }

static bool may_take(const Slot *slots, const Slot *reader, const Form *form, const Group *other) {
  const Group *own = reader->group;
  if (!other || other == own || other->is_closed || own->count + other->count > MOST_SIBLINGS ||
      own->operands + other->operands > MOST_OPERANDS ||
      own->nodes + other->nodes > MOST_KERNEL_NODES)
    return false;
  const ScheduleItem *item = reader->item, *member = slots[other->members[0]].item;
  for (size_t i = 1; i < item->slots.count; i++)
    if (slots[item->slots.items[i]].group == other && !form->is_in_place[i]) return false;
  return store_of(member)->src[1] == store_of(item)->src[1] &&
         arg_same(member->device, item->device);
}

static void take(Slot *slots, Group *own, const Group *other) {
  memmove(own->members + other->count, own->members, own->count * sizeof(size_t));
  memcpy(own->members, other->members, other->count * sizeof(size_t));
  own->count += other->count;
  own->nodes += other->nodes;
  own->operands += other->operands;
  for (size_t m = 0; m < other->count; m++) slots[other->members[m]].group = own;
}

// As the program asked it to, unless that was only to give a result memory of its own.
static bool ends_kernel(const Slot *slot) {
  return !slot->is_stored && (!slot->item->value || slot->item->value->op == OP_CONTIGUOUS);
}

static void start_group(Slot *slots, size_t slot, const Form *form) {
  const ScheduleItem *item = slots[slot].item;
  Group *own = slots[slot].group = SCRATCH(Group, 1);
  *own = (Group){{slot}, 1, form->nodes, item->slots.count, ends_kernel(&slots[slot])};
  for (size_t i = 1; i < item->slots.count; i++) {
    Slot *operand = &slots[item->slots.items[i]];
    if (!form->is_in_place[i]) continue;
    if (may_take(slots, &slots[slot], form, operand->group)) take(slots, own, operand->group);
    Group *sharer = operand->last_reader ? slots[operand->last_reader].group : NULL;
    if (may_take(slots, &slots[slot], form, sharer)) take(slots, own, sharer);
    operand->last_reader = slot;
  }
}

static void note_read(const Slot *reader, Slot *read) {
  if (!read->group || read->group == reader->group) return;
  read->group->is_closed = read->is_stored = true;
}

typedef struct {
  ScheduleItem whole;
  const ScheduleItem *member;
  const Group *group;
  UOp *values[MOST_SIBLINGS];
} Merging;

static UOp *parameter_for(Merging *merging, size_t slot, DType pointer) {
  size_t number = item_parameter(&merging->whole, slot);
  return uop_new(OP_DEFINE_GLOBAL, pointer, NULL, 0, arg_int((int64_t)number));
}

static UOp *merged_node(UOp *original, UOp *copy, void *context) {
  Merging *merging = context;
  if (original->op != OP_LOAD) return copy;
  size_t slot = merging->member->slots.items[original->src[0]->arg.integer];
  for (size_t m = 0; m < merging->group->count; m++)
    if (merging->group->members[m] == slot) return merging->values[m];
  return uop_with_source(copy, 0, parameter_for(merging, slot, original->src[0]->dtype));
}

static void merge(const Slot *slots, const Group *group) {
  ScheduleItem *last = slots[group->members[group->count - 1]].item;
  Merging merging = {.whole = *last, .group = group};
  merging.whole.slots = (__typeof__(last->slots)){0};
  LIST_PUSH(merging.whole.slots, last->slots.items[0]);
  UOpList stores = {0};
  LIST_PUSH(stores, NULL); // the main one comes first
  for (size_t m = 0; m < group->count; m++) {
    const Slot *slot = &slots[group->members[m]];
    UOp *store = store_of(merging.member = slot->item);
    merging.values[m] = graph_map(store->src[2], merged_node, &merging);
    if (slot->is_stored || slot->item == last) {
      store =
          UOP(OP_STORE, DT_VOID, parameter_for(&merging, group->members[m], store->src[0]->dtype),
              store->src[1], merging.values[m]);
      if (slot->item == last)
        stores.items[0] = store;
      else
        LIST_PUSH(stores, store);
    }
    slot->item->ast = side_output_item();
    slot->item->slots.count = 1;
  }
  merging.whole.ast = uop_sink(stores.items, stores.count);
  *last = merging.whole;
}

void merge_siblings(Schedule schedule, UOp *graph, size_t input_count) {
  if (schedule.count < 2) return;
  size_t end = input_count + schedule.count;
  Slot *slots = SCRATCH(Slot, end);
  Map roots = {0}, forms = {0};
  for (uint32_t i = 0; i < graph->source_count; i++) map_set(&roots, graph->src[i], graph);
  for (size_t slot = input_count; slot < end; slot++) {
    ScheduleItem *item = slots[slot].item = &schedule.items[slot - input_count];
    slots[slot].is_stored = item->value && map_get(&roots, item->value);
    const Form *form = form_of(&forms, item);
    if (form->is_in_place && !(item->value && item->value->op == OP_CHECK))
      start_group(slots, slot, form);
    for (size_t i = 1; i < item->slots.count; i++)
      note_read(&slots[slot], &slots[item->slots.items[i]]);
    if (item->first_value >= 0) note_read(&slots[slot], &slots[item->first_value]);
  }
  for (size_t slot = input_count; slot < end; slot++) {
    const Group *group = slots[slot].group;
    if (group && group->count > 1 && group->members[group->count - 1] == slot) merge(slots, group);
  }
}
