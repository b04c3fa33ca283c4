#include "engine/plan/plan_run.h"

#include "base/platform/clock.h"
#include "runtime/gpu/gpu.h"
#include "tensor/graph/call.h"
#include "tensor/graph/check.h"

// Signals wait this long for a run that has begun to replace whole inputs, as an optimizer does, so
// that a handler which saves a checkpoint can read every tensor.
static const double PATIENCE_SECONDS = 1;

typedef struct Progress {
  PlanRun *run;
  const MemoryPlan *memory;
  Buffer **homes;    // but for the arena, each has no memory until it is first written
  Buffer **operands; // what kernels are given for each slot
  Buffer *views;     // for each slot: stands for it while its memory is another buffer's
  size_t *taken_by;  // for each home: one more than the step that took its donor's memory, or 0
  const RunOptions *options;
  size_t next, end; // the steps to run now
  bool has_taken;
  double no_signals_until;
} Progress;

PlanRun *plan_run_new(Plan *plan, const Map *values) {
  PlanRun *run = scratch(sizeof *run);
  *run = (PlanRun){plan, values, SCRATCH(Buffer *, plan->slot_count),
                   .fates = SCRATCH(Fate, plan->slot_count)};
  return run;
}

static int64_t size_of(const PlanRun *run, const PlanSlot *slot) {
  return slot->count ? (int64_t)MAX(evaluate_size(arg_uop(slot->count), run->values), 0)
                     : slot->size;
}

static Buffer *buffer_like(const PlanRun *run, const PlanSlot *slot) {
  return buffer_new(slot->device, size_of(run, slot), slot->dtype);
}

static Buffer *home_buffer(PlanRun *run, const Home *home, bool is_arena) {
  if (is_arena) return host_arena(home->device, home->bytes);
  if (home->result < 0) return buffer_new(home->device, (int64_t)home->bytes, DT_UINT8);
  Buffer **result = &run->slots[home->result];
  return *result ? *result : (*result = buffer_like(run, &run->plan->slots[home->result]));
}

static void reserve_memory(const PlanRun *run, const MemoryPlan *memory) {
  size_t result_bytes = 0;
  for (const Home *home = memory->homes; home < memory->homes + memory->home_count; home++)
    if (home->result >= 0 && home->donor < 0 && device_is_host(home->device))
      result_bytes += home->bytes;
  host_reserve(run->arena, memory->arena < 0 ? 0 : memory->homes[memory->arena].bytes,
               result_bytes);
}

bool plan_run_prepare(PlanRun *run) {
  if (run->progress) return run->progress->memory->has_donors;
  const Plan *plan = run->plan;
  const MemoryPlan *memory = memory_plan_for(run->plan, run->fates);
  if (run->arena && !*run->arena) reserve_memory(run, memory);
  Progress *progress = scratch(sizeof *progress);
  *progress = (Progress){run,
                         memory,
                         scratch(memory->home_count * sizeof(Buffer *)),
                         SCRATCH(Buffer *, plan->slot_count),
                         scratch(plan->slot_count * sizeof(Buffer)),
                         .taken_by = SCRATCH(size_t, memory->home_count)};
  for (size_t i = 0; i < memory->home_count; i++)
    progress->homes[i] = home_buffer(run, &memory->homes[i], (ptrdiff_t)i == memory->arena);
  memcpy(progress->operands, run->slots, plan->input_count * sizeof(Buffer *));
  run->progress = progress;
  return memory->has_donors;
}

static Buffer *stand_for(Progress *progress, size_t number, void *memory) {
  const PlanSlot *slot = &progress->run->plan->slots[number];
  progress->views[number] = (Buffer){.device = slot->device,
                                     .dtype = slot->dtype,
                                     .size = size_of(progress->run, slot),
                                     .memory = memory};
  return progress->operands[number] = &progress->views[number];
}

static bool can_take(const PlanRun *run, size_t input, const Buffer *home) {
  const Buffer *buffer = run->slots[input];
  return buffer->memory && !buffer->lender && buffer->readers == 1 &&
         buffer_bytes(buffer) == buffer_bytes(home) &&
         (!run->is_still_given_up || run->is_still_given_up(run->caller, input));
}

static Buffer *home_of(Progress *progress, size_t slot) {
  size_t number = progress->memory->places[slot].home;
  const Home *home = &progress->memory->homes[number];
  Buffer *buffer = progress->homes[number];
  if (!buffer->memory && home->donor >= 0 && can_take(progress->run, (size_t)home->donor, buffer)) {
    Buffer *donor = progress->run->slots[home->donor];
    stand_for(progress, (size_t)home->donor, donor->memory)->size = donor->size;
    buffer_begin_update(donor);
    buffer_take(buffer, donor);
    progress->taken_by[number] = progress->next + 1;
    progress->has_taken = true;
    if (!progress->no_signals_until && progress->run->plan->slots[slot].first_value < 0)
      progress->no_signals_until = clock_seconds() + PATIENCE_SECONDS;
  }
  buffer_allocate(buffer);
  return buffer;
}

static void place_output(Progress *progress, size_t number) {
  Place place = progress->memory->places[number];
  Buffer *home = home_of(progress, number), *output = home;
  if (progress->memory->homes[place.home].result == (ptrdiff_t)number)
    progress->operands[number] = home;
  else
    output = stand_for(progress, number, (char *)home->memory + place.offset);
  ptrdiff_t first = progress->run->plan->slots[number].first_value;
  if (first < 0 || progress->operands[first]->memory == output->memory) return;
  transfer(output, progress->operands[first]);
  output->storage.is_filled = false;
}

static void run_step(Progress *progress) {
  const Plan *plan = progress->run->plan;
  Step *step = &plan->steps[progress->next];
  for (size_t slot = step->first_output; slot <= step->slots[0]; slot++)
    place_output(progress, slot);
  Buffer **buffers = LOCAL_ARRAY(Buffer *, step->slot_count);
  for (size_t i = 0; i < step->slot_count; i++) buffers[i] = progress->operands[step->slots[i]];
  Map values = values_of_step(step, progress->run->values);
  job_run(&step->job,
          (Arguments){.buffers = buffers,
                      .buffer_count = step->slot_count,
                      .values = &values,
                      .is_in_reach = true,
                      .must_finish = progress->has_taken},
          progress->options);
  buffers[0]->storage.is_filled = !slot_is_check(&plan->slots[step->slots[0]]);
  progress->next++;
}

// It counts as filled only once it has passed, so one that fails does so every time.
static void read_check(const Progress *progress, size_t slot) {
  Buffer *witness = progress->operands[slot];
  void *contents = scratch(buffer_bytes(witness));
  buffer_copy_out(witness, contents, buffer_bytes(witness));
  check_witness(progress->run->plan->slots[slot].value, contents);
  witness->storage.is_filled = true;
}

// With no poll: a signal's handler must not add its own launches to a GPU's graph.
static void run_to_end(void *data) {
  Progress *progress = data;
  while (progress->next < progress->end) run_step(progress);
}

// A step that failed may have done so after its kernel had run.
static size_t steps_done(const Progress *progress) {
  const Plan *plan = progress->run->plan;
  if (progress->next == plan->step_count) return progress->next;
  const Buffer *output = progress->operands[plan->steps[progress->next].slots[0]];
  return progress->next + (output && output->storage.is_filled);
}

static void end_updates(Progress *progress) {
  PlanRun *run = progress->run;
  for (size_t i = 0; progress->has_taken && i < progress->memory->home_count; i++) {
    if (!progress->taken_by[i]) continue;
    const Home *home = &progress->memory->homes[i];
    Buffer *donor = run->slots[home->donor];
    bool has_heir = run->fates[home->donor] != FATE_GIVEN_UP;
    if (has_heir || progress->taken_by[i] > steps_done(progress))
      buffer_take(donor, progress->homes[i]);
    if (has_heir && home->result >= 0) run->slots[home->result] = donor;
    buffer_end_update(donor);
  }
  progress->has_taken = false;
}

static void end_run(void *data) {
  Progress *progress = data;
  for (size_t i = 0; i < progress->run->plan->input_count; i++) progress->run->slots[i]->readers--;
  end_updates(progress);
}

static void check_reach_of_custom_kernels(const Progress *progress) {
  const Plan *plan = progress->run->plan;
  for (const Step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
    if (!kernel_is_hand_built(step->job.ast)) continue;
    const Program *program = step->job.program;
    int64_t *sizes = SCRATCH(int64_t, program->buffer_count);
    for (size_t i = 0; i < program->buffer_count; i++) {
      size_t slot = step->slots[program->buffers[i].node->arg.integer];
      sizes[i] = slot < plan->input_count ? progress->run->slots[slot]->size
                                          : size_of(progress->run, &plan->slots[slot]);
    }
    Map values = values_of_step(step, progress->run->values);
    program_check_launch(program, sizes, &values);
  }
}

static void wait_for_inputs(const PlanRun *run) {
  for (size_t i = 0; i < run->plan->input_count;)
    i = buffer_wait_for_update(run->slots[i]) ? 0 : i + 1;
}

static bool ends_with_check(const Progress *progress) {
  const Plan *plan = progress->run->plan;
  return slot_is_check(&plan->slots[plan->steps[progress->end - 1].slots[0]]);
}

// The GPU that takes all the steps up to each check at once, or NULL if they run one by one.
static Gpu *gpu_for_graphs(const PlanRun *run, const RunOptions *options) {
  const Plan *plan = run->plan;
  if (!run->arena || plan->step_count < 2 || plan->needs_host || options->observe) return NULL;
  const Device *device = plan->steps[plan->step_count - 1].job.device;
  Gpu *gpu = gpu_of(device->backend);
  if (!gpu || !gpu->driver->build_graph) return NULL;
  // An upload among the launches would end the graph.
  for (size_t i = 0; i < plan->input_count; i++)
    if (run->slots[i]->device == device && run->slots[i]->memory)
      gpu_memory_handle(run->slots[i]->memory);
  return gpu;
}

static void pass_checks(const PlanRun *run) {
  if (run->checks_have_passed) run->checks_have_passed(run->caller);
}

void plan_run(PlanRun *run, const RunOptions *options) {
  plan_run_prepare(run);
  Plan *plan = run->plan;
  Progress *progress = run->progress;
  progress->options = options;
  progress->next = progress->end = 0;
  if (plan->can_be_refused) check_reach_of_custom_kernels(progress);
  wait_for_inputs(run);
  for (size_t i = 0; i < plan->input_count; i++) run->slots[i]->readers++;
  defer(end_run, progress);
  Gpu *gpu = gpu_for_graphs(run, options);
  if (!plan->steps_until_checked) pass_checks(run);
  while (progress->next < plan->step_count) {
    bool is_patient = progress->no_signals_until && clock_seconds() < progress->no_signals_until;
    if (progress->next && !is_patient) host.poll();
    do progress->end++;
    while (gpu && progress->end < plan->step_count && !ends_with_check(progress));
    if (progress->end - progress->next > 1)
      gpu_run_as_graph(gpu, &plan->steps[progress->next].launches, run_to_end, progress);
    else
      run_step(progress);
    if (ends_with_check(progress)) read_check(progress, plan->steps[progress->end - 1].slots[0]);
    if (progress->next == plan->steps_until_checked) pass_checks(run);
  }
  end_updates(progress);
}

Buffer *plan_run_operand(const PlanRun *run, size_t slot) { return run->progress->operands[slot]; }

Buffer *plan_run_salvage(PlanRun *run, size_t number) {
  const Progress *progress = run->progress;
  const PlanSlot *slot = &run->plan->slots[number];
  const Buffer *written = progress->operands[number];
  if (!written || !written->storage.is_filled) return NULL;
  if (run->fates[number] == FATE_USUAL && slot->last_use < steps_done(progress)) return NULL;
  Buffer *home = progress->homes[progress->memory->places[number].home];
  if (written == home) return home;
  Buffer *buffer = buffer_like(run, slot);
  buffer_borrow(buffer, written->memory, &home->storage.resource);
  buffer->is_shared = false;
  return buffer;
}
