#include "tensor/kernels/item_order.h"

// With more readers than this left, one more having run changes little for the rest.
enum { FEW_READERS = 4 };

typedef LIST(size_t) Numbers;

// A slot, and the item that writes it if it is not an input.
typedef struct {
  ScheduleItem *item;
  double bytes;
  Numbers operands, second_outputs, readers;
  size_t kernel;                // the slot of the item that writes it
  size_t waiting, readers_left; // its operands, and its readers, that have not run
  size_t new_slot;
  bool is_result, has_run;
} Entry;

typedef struct {
  Entry *entries;
  size_t input_count;
  Schedule ordered;
  Numbers results, others; // that may be worth running now; a result only lets go of memory
} Ordering;

static void note_read(Entry *entries, size_t reader, size_t slot) {
  Entry *read = &entries[slot];
  if (read->readers.count && LIST_LAST(read->readers) == reader) return;
  LIST_PUSH(read->readers, reader);
  LIST_PUSH(entries[reader].operands, slot);
  read->readers_left++;
  entries[reader].waiting += !read->has_run;
}

static void note_item(Entry *entries, size_t slot) {
  const ScheduleItem *item = entries[slot].item;
  entries[slot].kernel = slot;
  if (item->first_value >= 0) note_read(entries, slot, (size_t)item->first_value);
  for (size_t i = 1; i < item->slots.count; i++) {
    size_t operand = item->slots.items[i];
    Entry *other = &entries[operand];
    if (!other->item || other->item->ast != side_output_item() || other->kernel) {
      note_read(entries, slot, operand);
      continue;
    }
    other->kernel = slot;
    LIST_PUSH(entries[slot].second_outputs, operand);
    if (other->item->first_value >= 0) note_read(entries, slot, (size_t)other->item->first_value);
  }
}

static void describe(Ordering *ordering, Schedule schedule, UOp *graph) {
  Entry *entries = ordering->entries;
  Map roots = {0};
  for (uint32_t i = 0; i < graph->source_count; i++) map_set(&roots, graph->src[i], graph);
  Order nodes = {0};
  order_extend(&nodes, graph, tensor_is_generated);
  for (UOp **node = nodes.items; node < nodes.items + nodes.count; node++)
    if ((*node)->op == OP_BUFFER)
      entries[placeholder_number(*node)].bytes =
          (double)buffer_node_size(*node) * dtype_bytes(dtype_base((*node)->dtype));
  for (size_t slot = 0; slot < ordering->input_count; slot++) {
    entries[slot].new_slot = slot;
    entries[slot].has_run = true;
  }
  for (ScheduleItem *item = schedule.items; item < schedule.items + schedule.count; item++) {
    Entry *entry = &entries[item->slots.items[0]];
    entry->item = item;
    entry->bytes = (double)item->size * dtype_bytes(item->dtype);
    entry->is_result = item->value && map_get(&roots, item->value);
    if (item->ast != side_output_item()) note_item(entries, item->slots.items[0]);
  }
}

// The kernel's own is the last, and its number is that of its second outputs.
static const Entry *output_of(const Ordering *ordering, const Entry *entry, size_t number) {
  const Numbers *others = &entry->second_outputs;
  return number < others->count ? &ordering->entries[others->items[number]] : entry;
}

// Whether, by running now, it would lose the chance to take over an operand's memory.
static bool is_too_early(const Ordering *ordering, const Entry *entry) {
  for (size_t i = 0; i < entry->operands.count; i++) {
    size_t slot = entry->operands.items[i];
    const Entry *operand = &ordering->entries[slot];
    bool could_replace = (ptrdiff_t)slot == entry->item->first_value ||
                         (entry->is_result && !operand->item && operand->bytes == entry->bytes);
    if (could_replace && operand->readers_left > 1) return true;
  }
  return false;
}

// A result needs its memory in the end anyway.
static bool saves_memory(const Ordering *ordering, const Entry *entry) {
  double share = 0, made = 0;
  for (size_t i = 0; i < entry->operands.count; i++) {
    const Entry *operand = &ordering->entries[entry->operands.items[i]];
    if (operand->item && !operand->is_result)
      share += operand->bytes / (double)operand->readers_left;
  }
  for (size_t i = 0; i <= entry->second_outputs.count; i++)
    if (!output_of(ordering, entry, i)->is_result) made += output_of(ordering, entry, i)->bytes;
  return share > 0 && share >= made;
}

static bool has_readers(const Ordering *ordering, const Entry *entry) {
  for (size_t i = 0; i <= entry->second_outputs.count; i++)
    if (output_of(ordering, entry, i)->readers.count) return true;
  return false;
}

static void propose(Ordering *ordering, size_t slot) {
  Numbers *candidates = ordering->entries[slot].is_result ? &ordering->results : &ordering->others;
  LIST_PUSH(*candidates, slot);
}

static void append(Ordering *ordering, Entry *entry) {
  ScheduleItem item = *entry->item;
  entry->has_run = true;
  entry->new_slot = ordering->input_count + ordering->ordered.count;
  for (size_t i = 0; i < item.slots.count; i++)
    item.slots.items[i] = ordering->entries[item.slots.items[i]].new_slot;
  if (item.first_value >= 0)
    item.first_value = (ptrdiff_t)ordering->entries[item.first_value].new_slot;
  LIST_PUSH(ordering->ordered, item);
  for (size_t i = entry->readers.count; i-- > 0;)
    if (!--ordering->entries[entry->readers.items[i]].waiting)
      propose(ordering, entry->readers.items[i]);
}

static void run_now(Ordering *ordering, Entry *entry) {
  for (size_t i = 0; i < entry->operands.count; i++) {
    Entry *operand = &ordering->entries[entry->operands.items[i]];
    if (--operand->readers_left > FEW_READERS) continue;
    for (size_t k = 0; k < operand->readers.count; k++)
      propose(ordering, operand->readers.items[k]);
  }
  for (size_t i = 0; i < entry->second_outputs.count; i++)
    append(ordering, &ordering->entries[entry->second_outputs.items[i]]);
  append(ordering, entry);
}

static void run_candidates(Ordering *ordering) {
  while (ordering->results.count || ordering->others.count) {
    Numbers *candidates = ordering->results.count ? &ordering->results : &ordering->others;
    Entry *entry = &ordering->entries[candidates->items[--candidates->count]];
    if (!entry->has_run && !entry->waiting && saves_memory(ordering, entry) &&
        !is_too_early(ordering, entry))
      run_now(ordering, entry);
  }
}

Schedule order_items(Schedule schedule, UOp *graph, size_t input_count) {
  if (schedule.count < 2) return schedule;
  size_t end = input_count + schedule.count, last_check = 0;
  Ordering ordering = {SCRATCH(Entry, end), .input_count = input_count};
  describe(&ordering, schedule, graph);
  for (size_t at = 0; at < schedule.count; at++)
    if (schedule.items[at].value && schedule.items[at].value->op == OP_CHECK)
      last_check = input_count + at;
  Numbers put_off = {0};
  for (size_t slot = input_count; slot < end; slot++) {
    Entry *entry = &ordering.entries[slot];
    if (entry->has_run || entry->item->ast == side_output_item()) continue;
    if (slot > last_check && !has_readers(&ordering, entry) && is_too_early(&ordering, entry))
      LIST_PUSH(put_off, slot);
    else
      run_now(&ordering, entry);
    if (slot >= last_check) run_candidates(&ordering);
  }
  for (size_t i = 0; i < put_off.count; i++)
    if (!ordering.entries[put_off.items[i]].has_run)
      run_now(&ordering, &ordering.entries[put_off.items[i]]);
  return ordering.ordered;
}
