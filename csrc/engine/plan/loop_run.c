#include "engine/plan/loop_run.h"

#include "base/platform/clock.h"
#include "engine/plan/direct_run.h"
#include "engine/plan/family.h"
#include "tensor/graph/loop.h"
#include "tensor/kernels/overwrite.h"

// About how long signals and other threads wait.
static const double TURN_SECONDS = 2e-3;
enum { FIRST_SLICE = 256, DIRECT_SLICE = 16, FEWEST_DIRECT_TRIPS = 2 };

typedef struct {
  Buffer *whole;
  Buffer now;   // what the body is given: a state's present value, a row, or the whole
  Buffer next;  // of a state: where a trip puts it, which may be the same memory
  Job row_copy; // where rows cannot be addressed in place
} LoopOperand;

typedef struct {
  Job *job;
  LoopLayout layout;
  const RunOptions *options;
  const Map *values;
  LoopOperand *operands;
  PlanRun *body;     // NULL until a trip needs it
  DirectRun *direct; // the same, once it is known to be brief; or NULL
  bool was_tried_directly;
  int64_t trips, done, slice;
  Buffer *slice_count;
  double end_of_turn;
} Looping;

static bool has_rows(const Looping *looping, size_t parameter) {
  return parameter >= looping->layout.stacks && parameter < looping->layout.fixed;
}

static Buffer start_of(const Buffer *buffer, int64_t size) {
  return (Buffer){
      .device = buffer->device, .dtype = buffer->dtype, .size = size, .memory = buffer->memory};
}

static Buffer *allocated_like(const Buffer *buffer) {
  Buffer *other = buffer_new(buffer->device, buffer->size, buffer->dtype);
  buffer_allocate(other);
  return other;
}

// Rows

static UOp *row_offset(const Buffer *whole) {
  bool is_long = whole->size > INT32_MAX / 2;
  return uop_variable(is_long ? DT_INT64 : DT_INT32, arg_string("offset"), arg_int(0),
                      arg_int(is_long ? INT64_MAX / 2 : INT32_MAX / 2));
}

static UOp *span_of(int64_t size, Size offset) {
  Draft draft;
  draft_init(&draft, (Size[]){arg_int(size)}, 1);
  draft.offset = offset;
  return uop_new(OP_VIEW, DT_VOID, NULL, 0, arg_box(tracker_of(draft_finish(&draft))));
}

static Job row_copy(const LoopOperand *operand, bool is_stack, const RunOptions *options) {
  DType dtype = operand->now.dtype;
  UOp *pointers[2], *row = span_of(operand->now.size, arg_int(0)),
                    *part = span_of(operand->now.size, arg_uop(row_offset(operand->whole)));
  for (int i = 0; i < 2; i++)
    pointers[i] =
        uop_new(OP_DEFINE_GLOBAL, dtype_pointer(dtype, SPACE_GLOBAL), NULL, 0, arg_int(i));
  UOp *store = UOP(OP_STORE, DT_VOID, pointers[0], is_stack ? part : row,
                   UOP(OP_LOAD, dtype, pointers[1], is_stack ? row : part));
  Job job = {.ast = uop_sink(&store, 1), .device = operand->now.device};
  jobs_compile(&job, 1, &(RunOptions){.effort = MIN(options->effort, 0)});
  return job;
}

// The first of the rows that the next `count` trips have.
static int64_t first_row(const Looping *looping, int64_t count) {
  return looping->layout.is_reversed ? looping->trips - looping->done - count : looping->done;
}

static void point_at_rows(Looping *looping, int64_t count) {
  for (size_t i = looping->layout.stacks; i < looping->layout.fixed; i++) {
    LoopOperand *operand = &looping->operands[i];
    if (buffer_is_on_host(operand->whole))
      operand->now.memory = (char *)operand->whole->memory +
                            (size_t)first_row(looping, count) * buffer_bytes(&operand->now);
  }
}

static void copy_rows(Looping *looping, size_t first, size_t end) {
  for (size_t i = first; i < end; i++) {
    LoopOperand *operand = &looping->operands[i];
    if (!operand->row_copy.program) continue;
    UOp *offset = row_offset(operand->whole);
    Map values = {0};
    map_set(&values, offset, int_like(offset, (Wide)first_row(looping, 1) * operand->now.size));
    Buffer *buffers[] = {&operand->now, operand->whole, &operand->now};
    job_run(&operand->row_copy,
            (Arguments){buffers + (i < looping->layout.scanned), 2, &values, .is_in_reach = true},
            looping->options);
  }
}

// The body's plan

// Its inputs are the placeholders that it reads.
static Canonical body_of(const Looping *looping) {
  const UOp *results = looping->job->ast->src[0];
  Canonical body = canonical_of(results->src, results->source_count);
  if (body.roots.count != results->source_count)
    fail(ERROR_VALUE, "each result of a LOOP must be computed by its body");
  UOpList *variables = &body.variables.replacements;
  for (size_t i = 0; i < looping->values->capacity; i++) {
    UOp *variable = (UOp *)looping->values->entries[i].key;
    if (variable && variable != loop_trips()) LIST_PUSH(*variables, variable);
  }
  if (variables->count) uops_sort(variables->items, variables->count);
  for (UOp **variable = variables->items; variable < variables->items + variables->count;
       variable++)
    LIST_PUSH(body.variables.binds,
              UOP(OP_BIND, (*variable)->dtype, *variable, map_get(looping->values, *variable)));
  return body;
}

// The slot that an update or an inner loop starts this one from, or -1.
static ptrdiff_t origin_of(const Plan *plan, size_t slot) {
  const Step *step = &plan->steps[plan->slots[slot].step];
  if (step->job.ast->op != OP_LOOP) return plan->slots[slot].first_value;
  LoopLayout inner = loop_layout(step->job.ast);
  for (size_t state = 0; state < inner.stacks; state++)
    if (step->slots[state] == slot) return (ptrdiff_t)step->slots[inner.end + state];
  return -1;
}

// Whether a slot can be written where an earlier one lies.
static bool can_replace(const Plan *plan, size_t slot, size_t earlier) {
  const Step *step = &plan->steps[plan->slots[slot].step];
  ptrdiff_t origin = origin_of(plan, slot);
  if (plan->slots[earlier].last_use > plan->slots[slot].step) return false;
  if (origin >= 0 && origin != (ptrdiff_t)earlier) return false;
  size_t reads = 0;
  for (size_t i = 0; i < step->slot_count; i++)
    reads +=
        step->slots[i] == earlier && !overwritable_parameters(step->job.ast, step->slot_count)[i];
  return reads <= (step->job.ast->op == OP_LOOP && origin >= 0);
}

// A state stays where it is, through all the updates that lead to its next value, unless the body
// still reads it by then. If so, it takes turns between two buffers.
static void place_state(PlanRun *run, LoopOperand *operand, size_t result) {
  const Plan *plan = run->plan;
  size_t slot = result;
  for (ptrdiff_t before; (before = origin_of(plan, slot)) >= (ptrdiff_t)plan->input_count &&
                         run->fates[before] == FATE_USUAL &&
                         can_replace(plan, slot, (size_t)before);) {
    slot = (size_t)before;
    run->fates[slot] = FATE_PROVIDED;
    run->slots[slot] = &operand->next;
  }
  size_t input = 0;
  while (input < plan->input_count && run->slots[input] != &operand->now) input++;
  bool stays = input == plan->input_count || can_replace(plan, slot, input);
  operand->next =
      start_of(stays ? &operand->now : allocated_like(&operand->now), operand->now.size);
}

static void prepare_body(Looping *looping) {
  LoopLayout layout = looping->layout;
  LoopOperand *operands = looping->operands;
  Canonical body = body_of(looping);
  ChosenPlan *chosen = scratch(sizeof *chosen);
  *chosen = choose_plan(&body, looping->options);
  PlanRun *run = looping->body = plan_run_new(chosen->plan, &chosen->values);
  for (size_t i = 0; i < body.inputs.count; i++) {
    size_t number = placeholder_number(body.inputs.items[i]);
    if (number >= layout.end) fail(ERROR_VALUE, "a LOOP's body reads what is not its parameter");
    run->slots[i] = &operands[number].now;
  }
  for (size_t i = layout.stacks; i < layout.fixed; i++) {
    if (buffer_is_on_host(operands[i].whole) || !operands[i].now.size) continue;
    operands[i].now.memory = allocated_like(&operands[i].now)->memory;
    operands[i].row_copy = row_copy(&operands[i], i < layout.scanned, looping->options);
  }
  size_t *results = SCRATCH(size_t, layout.scanned);
  for (size_t i = 0; i < layout.scanned; i++) {
    results[i] = (size_t)map_get_index(&chosen->slots, body.graph->src[i]);
    if (run->fates[results[i]] != FATE_USUAL)
      fail(ERROR_VALUE, "two results of a LOOP's body are one value");
    run->fates[results[i]] = FATE_PROVIDED;
    run->slots[results[i]] = i < layout.stacks ? &operands[i].next : &operands[i].now;
  }
  for (size_t i = 0; i < layout.stacks; i++) place_state(run, &operands[i], results[i]);
  plan_run_prepare(run);
}

// Trips

static bool goes_on(const Looping *looping) {
  bool guard = looping->done < looping->trips;
  if (guard && looping->layout.guard >= 0)
    buffer_copy_out(&looping->operands[looping->layout.guard].now, &guard, sizeof guard);
  return guard;
}

static void end_trip(Looping *looping) {
  for (size_t i = 0; i < looping->layout.stacks; i++) {
    LoopOperand *state = &looping->operands[i];
    void *spare = state->now.memory;
    state->now.memory = state->next.memory;
    state->next.memory = spare;
  }
  looping->done++;
}

static void make_trip(void *data) {
  Looping *looping = data;
  point_at_rows(looping, 1);
  copy_rows(looping, looping->layout.scanned, looping->layout.fixed);
  plan_run(looping->body, looping->options);
  copy_rows(looping, looping->layout.stacks, looping->layout.scanned);
  end_trip(looping);
}

static void make_direct_trips(void *data) {
  Looping *looping = data;
  double start = clock_seconds();
  for (int count = 0; count < DIRECT_SLICE && goes_on(looping); count++) {
    point_at_rows(looping, 1);
    direct_run(looping->direct);
    end_trip(looping);
  }
  counters.seconds += clock_seconds() - start;
}

static void run_body(Looping *looping) {
  if (!looping->body) prepare_body(looping);
  double start = clock_seconds();
  scope_nest(looping->direct ? make_direct_trips : make_trip, looping);
  if (looping->was_tried_directly || looping->options->observe ||
      looping->trips - looping->done < FEWEST_DIRECT_TRIPS ||
      clock_seconds() - start > TURN_SECONDS)
    return;
  looping->was_tried_directly = true;
  looping->direct = direct_run_of(looping->body);
}

// As many trips as take about a turn, or fewer if the kernel comes to one that it cannot make.
static void make_slice(void *data) {
  Looping *looping = data;
  int64_t count = MIN(looping->slice, looping->trips - looping->done);
  size_t end = looping->layout.end;
  Buffer **buffers = SCRATCH(Buffer *, end + 1);
  Buffer *parts = SCRATCH(Buffer, end);
  point_at_rows(looping, count);
  for (size_t i = 0; i < end; i++) {
    const Buffer *now = &looping->operands[i].now;
    parts[i] = start_of(now, has_rows(looping, i) ? now->size * count : now->size);
    buffers[i] = &parts[i];
  }
  buffers[end] = looping->slice_count;
  Map values = {0};
  const Program *program = looping->job->program;
  for (UOp **variable = program->variables; variable < program->variables + program->variable_count;
       variable++)
    map_set(&values, *variable,
            *variable == loop_trips() ? uop_int(DT_INT64, count)
                                      : given_value(*variable, looping->values));
  double start = clock_seconds();
  kernel_job_run(looping->job, (Arguments){buffers, end + 1, &values, .is_in_reach = true},
                 looping->options);
  bool is_brief = clock_seconds() - start < TURN_SECONDS;
  int64_t made = *(const int64_t *)looping->slice_count->memory;
  looping->done += made;
  if (made == looping->slice) looping->slice = is_brief ? made * 2 : MAX(made / 2, 1);
}

// Brief kernels keep the host's lock, so it is given up here.
static void give_others_a_turn(Looping *looping) {
  if (clock_seconds() < looping->end_of_turn) return;
  host.relock(host.unlock());
  host.poll();
  looping->end_of_turn = clock_seconds() + TURN_SECONDS;
}

static void add_operand(Looping *looping, size_t number, const Arguments *arguments) {
  const UOp *view = looping->job->ast->src[1]->src[number];
  Buffer *whole = arguments->buffers[number];
  Wide size = MAX(evaluate_size(tracker_size(view->arg.box), looping->values), 0);
  if (whole->dtype != view->dtype ||
      whole->size < size * (has_rows(looping, number) ? looping->trips : 1))
    fail(ERROR_VALUE, "buffer %zu does not suit its loop", number);
  const Buffer *first =
      number < looping->layout.stacks ? arguments->buffers[looping->layout.end + number] : NULL;
  if (first && (!whole->memory || whole->memory != first->memory)) transfer(whole, first);
  if (number < looping->layout.scanned) {
    buffer_allocate(whole);
    whole->storage.is_filled = false;
  }
  if (!whole->memory) fail(ERROR_VALUE, "buffer %zu of a loop is not allocated", number);
  looping->operands[number] = (LoopOperand){whole, .now = start_of(whole, (int64_t)size)};
}

static void run_all_trips(void *data) {
  Looping *looping = data;
  while (goes_on(looping)) {
    int64_t before = looping->done;
    if (looping->slice_count) scope_nest(make_slice, looping);
    if (looping->done == before) run_body(looping);
    give_others_a_turn(looping);
  }
  for (size_t i = 0; i < looping->layout.scanned; i++) {
    LoopOperand *output = &looping->operands[i];
    if (i < looping->layout.stacks && output->now.memory != output->whole->memory)
      transfer(output->whole, &output->now);
  }
}

void loop_run(Job *job, Arguments arguments, const RunOptions *options) {
  LoopLayout layout = loop_layout(job->ast);
  if (arguments.buffer_count != layout.end + layout.stacks)
    fail(ERROR_VALUE, "the loop takes %zu buffers, not %zu", layout.end + layout.stacks,
         arguments.buffer_count);
  Looping looping = {job,
                     layout,
                     options,
                     arguments.values,
                     .operands = SCRATCH(LoopOperand, layout.end),
                     .trips = (int64_t)uop_min(given_value(loop_trips(), arguments.values)),
                     .slice = FIRST_SLICE,
                     .end_of_turn = clock_seconds() + TURN_SECONDS};
  for (size_t i = 0; i < layout.end; i++) add_operand(&looping, i, &arguments);
  if (job->program)
    looping.slice_count =
        allocated_like(&(Buffer){.device = job->device, .dtype = DT_INT64, .size = 1});
  scope_nest(run_all_trips, &looping);
  for (size_t i = 0; i < layout.scanned; i++) arguments.buffers[i]->storage.is_filled = true;
}
