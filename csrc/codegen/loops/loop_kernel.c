#include "codegen/loops/loop_kernel.h"

#include "codegen/loops/write_out.h"
#include "rewrite/simplify.h"
#include "tensor/graph/loop.h"

enum {
  MOST_COPIED_NODES = 1 << 13, // bounds the time that it takes to refuse a body
  MOST_DEPTH = 8,
  MOST_INNER_TRIPS = 1 << 22, // after which a launch ends, so that the host can poll
  FEW_ELEMENTS = 4,           // a computed index into more is quicker in memory
};

typedef struct {
  ProcessorOf *processor_of;
  int64_t allowance, next_number;
  size_t cost_apart; // of a trip as a plan, whose kernels each take a call and one vector
  int depth;
} Builder;

typedef struct {
  const Map *variables; // the body's, as the kernel's
  UOp *is_wanted;       // where it is false, the results will not be used
  UOp *is_sound;        // all checks have passed, and all inner loops have finished
  UOp *inner_trips;     // NULL if there is no inner RANGE
  UOpList effects;
} Trip;

static UOp *counted(int64_t number) { return uop_int(DT_INT64, number); }
static UOp *first_of(const Array *array) { return array_read(array, counted(0), NULL); }
static UOp *both(UOp *a, UOp *b) { return tidy(uop_and(a, b)); }
static UOp *either(UOp *a, UOp *b) { return tidy(uop_binary(OP_OR, a, b)); }

static Size parameter_size(const UOp *loop, size_t number) {
  return tracker_size(tensor_info(loop->src[1]->src[number])->tracker);
}

static UOp *guard_of(const UOp *loop, const Array *parameters) {
  ptrdiff_t guard = loop_layout(loop).guard;
  return guard < 0 ? uop_bool(true) : first_of(&parameters[guard]);
}

static bool add_inner_loop(Builder *builder, Trip *trip, const ScheduleItem *item, Array *slots);

static bool is_alternative(const UOp *node) { return node->op != OP_OR; }

// As an AND, whose terms a back end can test one by one.
static UOp *none_of(UOp *alternatives) {
  UOp *none = uop_bool(true);
  Order order = {0};
  order_extend(&order, alternatives, is_alternative);
  for (size_t at = 0; at < order.count; at++)
    if (is_alternative(order.items[at])) none = both(none, uop_not(order.items[at]));
  return none;
}

// Any other node is 0 if its sources are.
static bool is_part_of_witness(const UOp *node) {
  return (!op_is_cast(node->op) && node->op != OP_MAX && node->op != OP_OR) ||
         !dtype_is_exact(node->src[0]->dtype);
}

// A witness is mostly the largest of the bad values, and it is quicker to ask whether any is bad.
static UOp *surely_zero(UOp *witness) {
  UOp *is_zero = uop_bool(true);
  Order parts = {0};
  order_extend(&parts, witness, is_part_of_witness);
  for (size_t at = 0; at < parts.count; at++) {
    UOp *part = parts.items[at];
    if (!is_part_of_witness(part)) continue;
    bool is_choice = part->op == OP_WHERE && uop_equals(part->src[2], 0);
    is_zero = both(is_zero, is_choice ? none_of(part->src[0]) : uop_not(part));
  }
  return is_zero;
}

// The array that a kernel only copies, or NULL.
static const Array *copied_array(const ScheduleItem *item, const Array *slots) {
  const UOp *store = item->ast->src[0], *value = store->src[2];
  if (item->ast->source_count > 1 || value->op != OP_LOAD) return NULL;
  const Array *source = &slots[item->slots.items[value->src[0]->arg.integer]];
  const Box *read = value->src[1]->arg.box;
  return tracker_is_contiguous(read) && arg_same(tracker_size(read), source->size) ? source : NULL;
}

static size_t scalar_cost(UOp *sink, const Processor *processor) {
  Order order = toposort(sink);
  size_t cost = 0;
  for (size_t at = 0; at < order.count; at++) {
    Op op = order.items[at]->op;
    cost += op_is_transcendental(op) ? (size_t)processor->function_operations
                                     : op_is_alu(op) || op == OP_LOAD;
  }
  return cost;
}

static bool add_kernel(Builder *builder, Trip *trip, const ScheduleItem *item, Array *slots) {
  Array **arrays = SCRATCH(Array *, item->slots.count);
  for (size_t i = 0; i < item->slots.count; i++) arrays[i] = &slots[item->slots.items[i]];
  const Processor *processor = builder->processor_of(item->device);
  builder->cost_apart += (size_t)processor->call_operations + scalar_cost(item->ast, processor);
  const Array *copied = copied_array(item, slots);
  if (copied) *arrays[0] = *copied;
  for (uint32_t i = 0; !copied && item->first_value < 0 && i < item->ast->source_count; i++) {
    const UOp *store = item->ast->src[i];
    Size size = tracker_size(store->src[1]->arg.box);
    if (!is_small_size(size)) return false;
    *arrays[store->src[0]->arg.integer] = array_of_zeros(store->src[2]->dtype, size);
  }
  if (!copied && !write_out_kernel(item->ast, arrays, trip->variables, &builder->allowance))
    return false;
  if (item->value && item->value->op == OP_CHECK)
    trip->is_sound = both(trip->is_sound, surely_zero(first_of(arrays[0])));
  return true;
}

// The body's results, or NULL.
static Array *add_body(Builder *builder, Trip *trip, const UOp *loop, const Array *parameters) {
  size_t inputs = loop_layout(loop).end;
  Schedule schedule = schedule_create(loop->src[0], inputs, builder->processor_of);
  Array *slots = SCRATCH(Array, inputs + schedule.count);
  memcpy(slots, parameters, inputs * sizeof(Array));
  Map by_value = {0};
  for (size_t at = 0; at < schedule.count; at++) {
    const ScheduleItem *item = &schedule.items[at];
    if (item->value) map_set(&by_value, item->value, &slots[inputs + at]);
    if (item->first_value >= 0) slots[inputs + at] = array_copy(&slots[item->first_value]);
    bool is_added = item->ast->op == OP_SINK   ? add_kernel(builder, trip, item, slots)
                    : item->ast->op == OP_LOOP ? add_inner_loop(builder, trip, item, slots)
                                               : item->ast == side_output_item();
    if (!is_added) return NULL;
  }
  Array *results = SCRATCH(Array, loop->src[0]->source_count);
  for (uint32_t i = 0; i < loop->src[0]->source_count; i++) {
    const Array *result = map_get(&by_value, loop->src[0]->src[i]);
    if (!result) return NULL;
    results[i] = *result;
  }
  return results;
}

static UOp *new_accumulator(Builder *builder, UOp *range, UOp *first) {
  return uop_new(OP_DEFINE_ACC, first->dtype, SOURCES(tidy(first), range),
                 TUPLE(arg_int(builder->next_number++)));
}

// Accumulators that only pass their values round have no order to be assigned in.
static bool is_in_ring(const Map *next_values, UOp *accumulator) {
  UOp *next = map_get(next_values, accumulator);
  for (size_t steps = 0; next && next != accumulator && steps < next_values->count; steps++)
    next = map_get(next_values, next);
  return next == accumulator;
}

// Gives the accumulator's value after the loop. `zero` must be one that nothing can fold.
static UOp *carry(Trip *trip, Map *next_values, UOp *accumulator, UOp *next, UOp *zero) {
  next = tidy(next);
  if (next == accumulator) return accumulator->src[0];
  map_set(next_values, accumulator, next);
  if (is_in_ring(next_values, accumulator)) {
    next = uop_where(uop_cast(zero, DT_BOOL), accumulator, next);
    map_set(next_values, accumulator, next);
  }
  LIST_PUSH(trip->effects, UOP(OP_ASSIGN, next->dtype, accumulator, next));
  return LIST_LAST(trip->effects);
}

static bool stays_in_memory(const UOp *loop, size_t state) {
  Size size = parameter_size(loop, state);
  const UOp *result = loop->src[0]->src[state];
  while (result->op == OP_CONTIGUOUS) result = tensor_info(result->src[0])->base;
  return !is_small_size(size) || (size.integer > FEW_ELEMENTS && result->op == OP_SCATTER);
}

// The parameters as the body sees them in one trip, or NULL.
static Array *in_trip(const UOp *loop, const Array *parameters, UOp *trips, UOp *number) {
  LoopLayout layout = loop_layout(loop);
  Array *arrays = memcpy(SCRATCH(Array, layout.end), parameters, layout.end * sizeof(Array));
  UOp *row = layout.is_reversed ? uop_subtract(uop_by(OP_ADD, trips, -1), number) : number;
  for (size_t i = layout.stacks; i < layout.fixed; i++) {
    if (!size_is_known(parameter_size(loop, i))) return NULL;
    arrays[i] = array_row(&parameters[i], row, parameter_size(loop, i));
  }
  return arrays;
}

typedef struct {
  UOp *end;          // NULL if the loop does not suit
  UOp *trips, *work; // how many it made, and that with those of the loops inside it
} Range;

// Replaces each state that it keeps in accumulators by its last value. Only the outermost loop has
// any other, or stacks: all STOREs must wait for the end of its trip.
static Range add_range(Builder *builder, const UOp *loop, Array *parameters, UOp *trips, UOp *most,
                       const Map *variables) {
  LoopLayout layout = loop_layout(loop);
  UOp *range = uop_range(counted(0), tidy(most), builder->next_number++);
  // What depends on this is not hoisted out of the loop.
  UOp *zero = new_accumulator(builder, range, counted(0));
  Array *arrays = in_trip(loop, parameters, trips, range);
  if (!arrays) return (Range){0};
  for (size_t i = 0; i < layout.stacks; i++) {
    Array *state = &arrays[i];
    if (!builder->depth && stays_in_memory(loop, i)) {
      state->start = zero;
      continue;
    }
    if (!is_small_size(state->size)) return (Range){0};
    *state = array_unpacked(state);
    for (int64_t k = 0; k < state->size.integer; k++)
      state->elements[k] = new_accumulator(builder, range, state->elements[k]);
  }
  UOp *work = new_accumulator(builder, range, counted(0)), *guard = guard_of(loop, arrays);
  Trip trip = {variables, both(guard, uop_by(OP_CMPLT, work, MOST_INNER_TRIPS)),
               .is_sound = uop_bool(true)};
  const Array *results = add_body(builder, &trip, loop, arrays);
  if (!results) return (Range){0};
  UOp *gate = both(trip.inner_trips ? trip.is_wanted : guard, trip.is_sound);
  bool can_stop = !uop_equals(gate, true);
  LIST_PUSH(trip.effects,
            can_stop ? UOP(OP_ENDRANGE, DT_VOID, range, gate) : UOP(OP_ENDRANGE, DT_VOID, range));

  Map next_values = {0};
  for (size_t i = 0; i < layout.scanned; i++) {
    Array *array = &arrays[i];
    if (!array->elements) {
      if (!array_replace(array, &results[i], NULL)) return (Range){0};
      array_add_stores(array, &trip.effects);
      continue;
    }
    parameters[i] = array_unpacked(&results[i]);
    for (int64_t k = 0; k < array->size.integer; k++)
      parameters[i].elements[k] =
          carry(&trip, &next_values, array->elements[k], parameters[i].elements[k], zero);
  }
  Range made = {.trips = range->src[1]};
  if (can_stop)
    made.trips = carry(&trip, &next_values, new_accumulator(builder, range, counted(0)),
                       uop_by(OP_ADD, range, 1), zero);
  made.work = !trip.inner_trips ? made.trips
                                : carry(&trip, &next_values, work,
                                        uop_add(work, uop_by(OP_ADD, trip.inner_trips, 1)), zero);
  made.end = UOP(OP_END, DT_VOID, uop_sink(trip.effects.items, trip.effects.count), range);
  return made;
}

static void count_inner_trips(Trip *trip, UOp *more) {
  if (more) trip->inner_trips = trip->inner_trips ? uop_add(trip->inner_trips, more) : more;
}

// Computing the body is harmless where it is not wanted, since no gather leaves its memory.
static bool add_choice(Builder *builder, Trip *trip, const UOp *loop, Array *parameters, UOp *trips,
                       const Map *variables) {
  UOp *is_taken = both(guard_of(loop, parameters), uop_less(counted(0), trips));
  Trip inner = {variables, both(trip->is_wanted, is_taken), uop_bool(true), NULL, trip->effects};
  const Array *results = add_body(builder, &inner, loop, parameters);
  if (!results) return false;
  trip->effects = inner.effects;
  trip->is_sound = both(trip->is_sound, either(uop_not(is_taken), inner.is_sound));
  count_inner_trips(trip, inner.inner_trips);
  for (size_t i = 0; i < loop_layout(loop).stacks; i++) {
    parameters[i] = array_copy(&parameters[i]);
    if (!array_replace(&parameters[i], &results[i], is_taken)) return false;
  }
  return true;
}

static bool add_repetition(Builder *builder, Trip *trip, const UOp *loop, Array *parameters,
                           UOp *trips, const Map *variables) {
  UOp *most = uop_where(trip->is_wanted, uop_minimum(trips, counted(MOST_INNER_TRIPS)), counted(0));
  Range made = add_range(builder, loop, parameters, trips, most, variables);
  if (!made.end) return false;
  LIST_PUSH(trip->effects, made.end);
  UOp *is_cut_short = both(guard_of(loop, parameters), uop_less(made.trips, trips));
  trip->is_sound = both(trip->is_sound, uop_not(is_cut_short));
  count_inner_trips(trip, made.work);
  return true;
}

static UOp *with_outer_value(UOp *original, UOp *copy, void *variables) {
  return map_get(variables, original) ? map_get(variables, original) : copy;
}

static bool add_inner_loop(Builder *builder, Trip *trip, const ScheduleItem *item, Array *slots) {
  const UOp *loop = item->ast;
  LoopLayout layout = loop_layout(loop);
  if (builder->depth == MOST_DEPTH || layout.stacks < layout.scanned) return false;
  Map variables = {0};
  for (uint32_t i = 0; i < item->values->count; i += 2) {
    UOp *value =
        graph_map(item->values->items[i + 1].uop, with_outer_value, (void *)trip->variables);
    map_set(&variables, item->values->items[i].uop, value);
  }
  UOp *trips = map_get(&variables, loop_trips());
  Array *parameters = SCRATCH(Array, layout.end);
  for (size_t i = 0; i < layout.end; i++)
    parameters[i] = slots[item->slots.items[i < layout.stacks ? layout.end + i : i]];
  bool is_choice = uop_max(trips) <= 1 && layout.scanned == layout.fixed;
  if (!is_choice && uop_max(trips) <= 1) return false;
  builder->depth++;
  bool is_added =
      (is_choice ? add_choice : add_repetition)(builder, trip, loop, parameters, trips, &variables);
  builder->depth--;
  for (size_t i = 0; i < layout.stacks; i++) slots[item->slots.items[i]] = parameters[i];
  return is_added;
}

// An index is in range if, taken as unsigned, it is below the size. That is one test for two, but
// hides the bounds from the simplifier, so it comes last.
static UOp *with_one_test(UOp *original, UOp *copy, void *context) {
  (void)context;
  for (int i = 0; original->op == OP_AND && i < 2; i++) {
    const UOp *below = copy->src[i];
    if (below->op != OP_CMPLT) continue;
    UOp *index = below->src[0], *size = below->src[1];
    if (dtype_is_int(index->dtype) && uop_min(size) >= 0 && uop_max(size) <= INT64_MAX &&
        copy->src[1 - i] == uop_not(uop_by(OP_CMPLT, index, 0)))
      return uop_less(uop_cast(index, DT_UINT64), uop_cast(size, DT_UINT64));
  }
  return copy;
}

static Array parameter(size_t number, DType dtype, Size size) {
  return (Array){dtype, size, .start = counted(0),
                 .memory = uop_new(OP_DEFINE_GLOBAL, dtype_pointer(dtype, SPACE_GLOBAL), NULL, 0,
                                   arg_int((int64_t)number))};
}

UOp *loop_as_kernel(UOp *loop, ProcessorOf *processor_of) {
  const Processor *processor = processor_of(tensor_device(loop->src[1]->src[0]));
  if (processor->is_gpu) return NULL;
  LoopLayout layout = loop_layout(loop);
  Array *given = SCRATCH(Array, layout.end), *last = SCRATCH(Array, layout.end);
  for (size_t i = 0; i < layout.end; i++)
    last[i] = given[i] = parameter(i, loop->src[1]->src[i]->dtype, parameter_size(loop, i));
  Builder builder = {processor_of, .allowance = MOST_COPIED_NODES};
  Range made = add_range(&builder, loop, last, loop_trips(), loop_trips(), &(Map){0});
  if (!made.end) return NULL;
  UOpList effects = {0};
  LIST_PUSH(effects, made.end);
  for (size_t i = 0; i < layout.stacks; i++) {
    array_replace(&given[i], &last[i], NULL);
    array_add_stores(&given[i], &effects);
  }
  Array count = parameter(layout.end, DT_INT64, arg_int(1));
  array_write(&count, counted(0), NULL, made.trips);
  array_add_stores(&count, &effects);
  UOp *sink = tidy(uop_sink(effects.items, effects.count));
  return scalar_cost(sink, processor) > builder.cost_apart
             ? NULL
             : UOP(OP_KERNEL, DT_VOID, graph_map(sink, with_one_test, NULL));
}
