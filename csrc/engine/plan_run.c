#include "engine/plan_run.h"

#include <pthread.h>
#include <unistd.h>

#include "runtime/gpu/gpu.h"
#include "tensor/check.h"

static _Thread_local char this_thread;
static unsigned forks;

static void count_fork(void) { forks++; }
static void watch_for_forks(void) { pthread_atfork(NULL, NULL, count_fork); }

bool yield_to_taker(const Buffer *buffer) {
  if (!buffer->taker) return false;
  if (buffer->taker == &this_thread)
    fail(ERROR_RUNTIME, "a callback cannot read a tensor that its caller is updating in place");
  if (buffer->forks_when_taken != forks)
    fail(ERROR_RUNTIME, "another thread was updating the tensor in place when the process forked");
  void *token = host.unlock();
  usleep(100);
  host.relock(token);
  host.poll();
  return true;
}

static void end_run(void *data) {
  const PlanRun *run = data;
  for (size_t i = 0; i < run->plan->input_count; i++)
    if (run->holders[i]) run->slots[i]->taker = NULL;
}

PlanRun *plan_run_new(Plan *plan) {
  PlanRun *run = scratch(sizeof *run);
  *run = (PlanRun){plan, SCRATCH(Buffer *, plan_slot_count(plan)),
                   SCRATCH(bool, plan_slot_count(plan)), SCRATCH(size_t, plan->input_count)};
  defer(end_run, run);
  for (const Step *step = plan->steps; step < plan->steps + plan->step_count; step++)
    run->slots[step->slots[0]] = buffer_new(step->job.device, step->size, step->dtype);
  return run;
}

bool plan_run_may_take_input(const PlanRun *run) {
  for (size_t at = 0; at < run->plan->step_count; at++) {
    size_t first = (size_t)run->plan->steps[at].first_value; // huge if there is none
    if (first < run->plan->input_count && !run->is_kept[first]) return true;
  }
  return false;
}

static bool can_take_first_value(const PlanRun *run, size_t at) {
  const Step *step = &run->plan->steps[at];
  size_t first = (size_t)step->first_value;
  const Buffer *giver = run->slots[first];
  for (size_t i = 0; i < step->slot_count; i++)
    if (step->slots[i] == first) return false;
  // Its node and this run refer to an input. Another thread may have begun to read it since.
  return !run->is_kept[first] && run->plan->last_uses[first] == at && giver->memory &&
         !giver->lender && giver->size == step->size &&
         giver->storage.resource.object.references <= 2;
}

typedef struct {
  PlanRun *run;
  const Map *values;
  const RunOptions *options;
  size_t next, end;   // the steps to run now
  size_t **holder_of; // for each slot that has had an input's memory: its place among the holders
  const Step *taking; // has taken its first value, and may not have run yet
} Progress;

static void move_memory(Progress *progress, size_t to, size_t from) {
  buffer_take(progress->run->slots[to], progress->run->slots[from]);
  if ((progress->holder_of[to] = progress->holder_of[from])) *progress->holder_of[to] = to;
}

static void undo_idle_take(void *data) {
  Progress *progress = data;
  PlanRun *run = progress->run;
  const Step *step = progress->taking;
  if (!step || run->slots[step->slots[0]]->storage.is_filled) return;
  size_t first = (size_t)step->first_value;
  move_memory(progress, first, step->slots[0]);
  if (first >= run->plan->input_count) return;
  run->holders[first] = 0;
  run->slots[first]->taker = NULL;
}

static void take_first_value(Progress *progress, const Step *step) {
  PlanRun *run = progress->run;
  size_t first = (size_t)step->first_value;
  if (first < run->plan->input_count) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_for_forks);
    run->slots[first]->taker = &this_thread;
    run->slots[first]->forks_when_taken = forks;
    progress->holder_of[first] = &run->holders[first];
  }
  move_memory(progress, step->slots[0], first);
  progress->taking = step;
}

static void run_step(Progress *progress, size_t at) {
  PlanRun *run = progress->run;
  Step *step = &run->plan->steps[at];
  Buffer **slots = run->slots, *output = slots[step->slots[0]];
  if (step->job.ast->op == OP_EMPTY) return; // a later kernel fills its slot
  if (step->first_value >= 0 && can_take_first_value(run, at)) {
    take_first_value(progress, step);
  } else if (step->first_value >= 0) {
    transfer(output, slots[step->first_value]);
    output->storage.is_filled = false;
  }
  buffer_allocate(output); // also where the kernel turns out to store nothing
  Buffer **buffers = scratch(step->slot_count * sizeof(Buffer *));
  for (size_t i = 0; i < step->slot_count; i++) buffers[i] = slots[step->slots[i]];
  job_run(&step->job,
          (Arguments){.buffers = buffers,
                      .buffer_count = step->slot_count,
                      .values = progress->values,
                      .is_in_reach = true,
                      .must_finish = progress->taking},
          progress->options);
  output->storage.is_filled = !step_is_check(step);
  progress->taking = NULL;
  for (size_t i = step_is_check(step); i < step->slot_count + (step->first_value >= 0); i++) {
    size_t slot = i < step->slot_count ? step->slots[i] : (size_t)step->first_value;
    if (slot >= run->plan->input_count && !run->is_kept[slot] && run->plan->last_uses[slot] == at &&
        !progress->holder_of[slot])
      buffer_deallocate(slots[slot]);
  }
}

// It counts as filled only once it has passed, so one that fails does so every time.
static void read_check(const PlanRun *run, const Step *step) {
  Buffer *witness = run->slots[step->slots[0]];
  void *contents = scratch(buffer_bytes(witness));
  buffer_copy_out(witness, contents, buffer_bytes(witness));
  check_witness(step->value, contents);
  witness->storage.is_filled = true;
}

// With no poll: a signal's handler must not add its own launches to the graph.
static void run_steps_of_graph(void *data) {
  Progress *progress = data;
  while (progress->next < progress->end) run_step(progress, progress->next++);
}

// Without a GPU they run one by one. With one, all up to each check are given to it at once.
static void run_steps(PlanRun *run, const Map *values, const RunOptions *options, Gpu *gpu) {
  Plan *plan = run->plan;
  Progress *progress = scratch(sizeof *progress);
  *progress =
      (Progress){run, values, options, .holder_of = SCRATCH(size_t *, plan_slot_count(plan))};
  defer(undo_idle_take, progress);
  while (progress->next < plan->step_count) {
    if (progress->next) host.poll();
    do progress->end++;
    while (gpu && progress->end < plan->step_count &&
           !step_is_check(&plan->steps[progress->end - 1]));
    if (progress->end - progress->next > 1)
      gpu_run_as_graph(gpu, &plan->steps[progress->next].launches, run_steps_of_graph, progress);
    else
      run_step(progress, progress->next++);
    if (step_is_check(&plan->steps[progress->end - 1]))
      read_check(run, &plan->steps[progress->end - 1]);
  }
}

void plan_run(PlanRun *run, const Map *values, const RunOptions *options) {
  run_steps(run, values, options, NULL);
}

void plan_replay(PlanRun *run, const Map *values, const RunOptions *options) {
  Plan *plan = run->plan;
  const Device *device = plan->step_count > 1 ? plan->steps[plan->step_count - 1].job.device : NULL;
  Gpu *gpu = device ? gpu_of(device->backend) : NULL;
  if (!gpu || !gpu->driver->build_graph || options->observe) {
    plan_run(run, values, options);
    return;
  }
  // An upload among the launches would end the graph.
  for (size_t i = 0; i < plan->input_count; i++)
    if (run->slots[i] && run->slots[i]->device == device && run->slots[i]->memory)
      gpu_memory_handle(run->slots[i]->memory);
  run_steps(run, values, options, gpu);
}
