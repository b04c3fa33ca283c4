#include "engine/realize.h"

#include "codegen/kernel.h"

typedef struct {
  ProgramKey key;
  Program *program;
} Lowering;

static void lower(void *data) {
  Lowering *lowering = data;
  const Backend *backend = lowering->key.backend;
  Kernel *kernel = kernel_new(lowering->key.ast, &backend->renderer()->target);
  if (!lowering->key.skips_optimizing) kernel_optimize(kernel);
  UOpList nodes = kernel_linearize(kernel);
  Program *program = program_new(backend, kernel_name(kernel), NULL,
                                 nodes.count ? nodes.items : &kernel->nest, nodes.count);
  program->operations = kernel_operations(kernel);
  program_note_sizes(program, lowering->key.ast);
  lowering->program = retain(program);
}

// In a scope of its own, so that a long schedule does not pile up the garbage of every kernel.
static Program *lowered(ProgramKey key) {
  Lowering lowering = {key, NULL};
  ErrorKind error = scope_run(lower, &lowering);
  if (error) fail(error, "%s", error_message());
  scope_adopt(&lowering.program->resource.object);
  return lowering.program;
}

static ProgramKey key_of(const Job *job, const RunOptions *options) {
  return (ProgramKey){job->ast, job->buffers[0]->device->backend, options->skips_optimizing};
}

static void compile_for(const Backend *backend, Job *jobs, size_t count,
                        const RunOptions *options) {
  Map by_ast = {0};
  LIST(Program *) programs = {0};
  for (Job *job = jobs; job < jobs + count; job++) {
    if (job->program || key_of(job, options).backend != backend ||
        (job->program = map_get(&by_ast, job->ast)))
      continue;
    host.poll();
    job->program = lowered(key_of(job, options));
    job->is_new = true;
    map_set(&by_ast, job->ast, job->program);
    LIST_PUSH(programs, job->program);
  }
  backend->build(programs.items, programs.count);
  for (Job *job = jobs; job < jobs + count; job++)
    if (job->is_new && key_of(job, options).backend == backend)
      program_cache_put(key_of(job, options), job->program);
}

void jobs_compile(Job *jobs, size_t count, const RunOptions *options) {
  for (size_t i = 0; i < count; i++) jobs[i].program = program_cache_get(key_of(&jobs[i], options));
  for (size_t i = 0; i < count; i++)
    if (!jobs[i].program)
      compile_for(key_of(&jobs[i], options).backend, jobs + i, count - i, options);
}

void job_run(const Job *job, const Map *values, const RunOptions *options) {
  Program *program = job->program;
  Buffer **buffers = SCRATCH(Buffer *, program->buffer_count);
  for (size_t i = 0; i < program->buffer_count; i++) {
    size_t number = (size_t)program->buffers[i].node->arg.integer;
    if (number >= job->buffer_count)
      fail(ERROR_VALUE, "%s uses buffer %zu, but was given only %zu", program->name, number,
           job->buffer_count);
    buffers[i] = job->buffers[number];
    if (program->buffers[i].is_written) buffer_allocate(buffers[i]);
  }
  double seconds = program_run(
      program,
      &(Arguments){.buffers = buffers, .buffer_count = program->buffer_count, .values = values});
  if (options->observe) options->observe(program, seconds, job->is_new);
}

Job job_of(ScheduleItem item) {
  Job job = {.ast = item.ast,
             .buffers = SCRATCH(Buffer *, item.buffers.count),
             .buffer_count = item.buffers.count};
  for (size_t i = 0; i < item.buffers.count; i++) job.buffers[i] = buffer_of(item.buffers.items[i]);
  return job;
}

// For each intermediate result, the last job that uses it.
static Map last_uses(const Job *jobs, size_t count, UOp *const *tensors, size_t tensor_count) {
  Map uses = {0};
  for (size_t at = 0; at + 1 < count; at++) map_set(&uses, jobs[at].buffers[0], (void *)&jobs[at]);
  for (size_t i = 0; uses.count && i < tensor_count; i++) {
    UOp *result = tensors[i]->tensor->base->tensor->result;
    if (result) map_set(&uses, buffer_of(result), NULL);
  }
  for (size_t at = 0; uses.count && at < count; at++)
    for (size_t i = 0; i < jobs[at].buffer_count; i++)
      if (map_get(&uses, jobs[at].buffers[i]))
        map_set(&uses, jobs[at].buffers[i], (void *)&jobs[at]);
  return uses;
}

void realize(UOp *const *tensors, size_t count, const RunOptions *options) {
  Schedule schedule = schedule_create(tensors, count);
  Job *jobs = SCRATCH(Job, schedule.count);
  for (size_t at = 0; at < schedule.count; at++) jobs[at] = job_of(schedule.items[at]);
  jobs_compile(jobs, schedule.count, options);
  Map uses = last_uses(jobs, schedule.count, tensors, count);
  for (Job *job = jobs; job < jobs + schedule.count; job++) {
    if (job > jobs) host.poll();
    job_run(job, &(Map){0}, options);
    for (size_t i = 0; i < job->buffer_count; i++)
      if (map_get(&uses, job->buffers[i]) == job) buffer_deallocate(job->buffers[i]);
  }
}
