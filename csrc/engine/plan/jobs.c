#include "engine/plan/jobs.h"

#include "base/platform/clock.h"
#include "codegen/loops/loop_kernel.h"
#include "codegen/lower/linearize.h"
#include "codegen/lower/lower.h"
#include "engine/plan/cache.h"
#include "engine/plan/loop_run.h"
#include "engine/search/search.h"
#include "func/loops.h"
#include "runtime/gpu/gpu.h"
#include "runtime/routine.h"
#include "tensor/graph/loop.h"
#include "tensor/graph/routine.h"

static Cache programs;

void forget_programs(void) { cache_clear(&programs); }

typedef struct {
  CacheKey key;
  const Job *job;
  const RunOptions *options;
  const Target *target;
  Program *program;
} Lowering;

static Kernel *scheduled_kernel(const Lowering *lowering, const Target *target) {
  CacheKey key = lowering->key;
  bool optimizes = key.effort != UNSCHEDULED;
  if (key.graph->op == OP_KERNEL) return schedule_func(key.graph, target, optimizes).kernel;
  if (key.effort > 0) return searched_kernel(lowering->job, lowering->options);
  Kernel *kernel = kernel_new(key.graph, target);
  if (optimizes) kernel_optimize(kernel);
  return kernel;
}

static void lower(void *data) {
  Lowering *lowering = data;
  UOp *ast = lowering->key.graph;
  const Target *target = lowering->target;
  Kernel *kernel = kernel_is_hand_built(ast) ? NULL : scheduled_kernel(lowering, target);
  UOpList nodes = kernel ? kernel_linearize(kernel) : hand_built_linearize(ast->src[0], target);
  Program *program = program_new(lowering->key.backend, kernel ? kernel_name(kernel) : "custom",
                                 NULL, nodes.count ? nodes.items : &ast, nodes.count);
  bool has_views = ast->op != OP_KERNEL;
  // The sizes of other kernels have no bounds that could serve as an estimate.
  if (kernel && (has_views || !program->variable_count))
    program->operations = kernel_operations(kernel);
  if (has_views) program_note_sizes(program, lowering->key.graph);
  lowering->program = retain(program);
}

static CacheKey key_of(const Job *job, const RunOptions *options) {
  return (CacheKey){job->ast, job->device->backend, options->effort};
}

// In a scope of its own, so that a long schedule does not pile up the garbage of every kernel.
static Program *lowered(const Job *job, const RunOptions *options, const Target *target) {
  Lowering lowering = {key_of(job, options), job, options, target, NULL};
  double start = clock_seconds();
  scope_nest(lower, &lowering);
  lowering.program->compile_seconds = clock_seconds() - start;
  scope_adopt(&lowering.program->resource.object);
  return lowering.program;
}

Program *job_lowered_for(const Job *job, const Target *target, int effort) {
  return lowered(job, &(RunOptions){.effort = MIN(effort, 0)}, target);
}

// A schedule that was asked for stays as it is.
static bool may_shrink_groups(const Job *job, const RunOptions *options) {
  return gpu_of(job->device->backend) && options->effort <= 0 && job->ast->op != OP_KERNEL &&
         !kernel_is_hand_built(job->ast);
}

// What a group's threads exchange takes local memory in proportion to their number.
static Program *lowered_to_fit(const Job *job, const RunOptions *options, const Target *given) {
  Target *target = SCRATCH(Target, 1);
  *target = *given;
  Program *program = lowered(job, options, target);
  while (program->scratch_bytes > target->shared_max && may_shrink_groups(job, options) &&
         (target->group_threads /= 2))
    program = lowered(job, options, target);
  return program;
}

// A driver may allow a kernel smaller groups than the device has, for the registers that it takes.
static Program *within_own_limit(Program *program, const Job *job, const RunOptions *options) {
  if (!may_shrink_groups(job, options)) return program;
  const Backend *backend = program->backend;
  Gpu *gpu = gpu_of(backend);
  Target *target = SCRATCH(Target, 1);
  *target = gpu->renderer.target;
  for (int most; (most = gpu_exceeded_limit(gpu, program)) && most < target->group_threads;) {
    while (target->group_threads > most) target->group_threads /= 2;
    program = lowered_to_fit(job, options, target);
    backend->build(&program, 1);
  }
  return program;
}

static bool lacks_program(const Job *job) {
  return !job->program && job->ast->op != OP_COPY && job->ast->op != OP_EMPTY &&
         job->ast->op != OP_LOOP && job->ast->op != OP_ROUTINE;
}

// Programs are built together, so each gets an equal share of the time that is not their lowering.
static void share_compile_time(Program *const *programs, size_t count, double start) {
  double shared = clock_seconds() - start;
  for (size_t i = 0; i < count; i++) shared -= programs[i]->compile_seconds;
  for (size_t i = 0; i < count; i++) {
    programs[i]->compile_start = start;
    programs[i]->compile_seconds += shared / (double)count;
    start += programs[i]->compile_seconds;
  }
}

static void compile_for(const Backend *backend, Job *jobs, size_t count,
                        const RunOptions *options) {
  double start = clock_seconds();
  Map by_ast = {0};
  LIST(Program *) batch = {0};
  for (Job *job = jobs; job < jobs + count; job++) {
    if (!lacks_program(job) || job->device->backend != backend ||
        (job->program = map_get(&by_ast, job->ast)))
      continue;
    host.poll();
    job->program = lowered_to_fit(job, options, &backend_renderer(backend)->target);
    job->is_new = true;
    map_set(&by_ast, job->ast, job->program);
    LIST_PUSH(batch, job->program);
  }
  backend->build(batch.items, batch.count);
  share_compile_time(batch.items, batch.count, start);
  for (Job *job = jobs; job < jobs + count; job++) {
    if (job->device->backend != backend || !map_get(&by_ast, job->ast)) continue;
    if (job->is_new) map_set(&by_ast, job->ast, within_own_limit(job->program, job, options));
    job->program = map_get(&by_ast, job->ast);
    if (job->is_new)
      cache_put(&programs, key_of(job, options), job->program, job->program->listing->source_count);
  }
}

static const Processor *processor_named(Arg device) {
  return target_processor(&backend_renderer(device_named(device)->backend)->target);
}

// A loop is compiled as its one kernel, if it can be that. Its body's plan waits until it is
// needed.
static UOp *ast_to_compile(const Job *job, const RunOptions *options) {
  bool may_join = job->ast->op == OP_LOOP && options->effort != UNSCHEDULED;
  UOp *kernel = may_join ? loop_as_kernel(job->ast, processor_named) : NULL;
  return kernel ? kernel : job->ast;
}

void jobs_compile(Job *jobs, size_t count, const RunOptions *options) {
  Job *kernels = SCRATCH(Job, count);
  for (size_t i = 0; i < count; i++) {
    kernels[i] = jobs[i];
    kernels[i].ast = ast_to_compile(&jobs[i], options);
    kernels[i].program = cache_get(&programs, key_of(&kernels[i], options));
  }
  for (size_t i = 0; i < count; i++) {
    if (lacks_program(&kernels[i]))
      compile_for(jobs[i].device->backend, kernels + i, count - i, options);
    jobs[i].program = kernels[i].program;
    jobs[i].is_new = kernels[i].is_new;
  }
}

Map call_values(const Box *pairs, const Map *values) {
  Map own = {0};
  for (uint32_t i = 0; i < pairs->count; i += 2) {
    UOp *value = pairs->items[i + 1].uop;
    if (value->op == OP_DEFINE_VAR) value = given_value(value, values);
    if (value->op != OP_CONST) value = int_like(value, evaluate_size(arg_uop(value), values));
    map_set(&own, pairs->items[i].uop, value);
  }
  return own;
}

void transfer(Buffer *destination, const Buffer *source) {
  size_t bytes = buffer_bytes(source), wanted = buffer_bytes(destination);
  buffer_check_copy(source, bytes);
  buffer_allocate(destination);
  if (bytes == wanted && buffer_is_on_host(source)) {
    buffer_copy_in(destination, source->memory, bytes);
  } else if (bytes == wanted && buffer_is_on_host(destination)) {
    buffer_copy_out(source, destination->memory, bytes);
    destination->storage.is_filled = true;
  } else if (source->device == destination->device && !buffer_is_on_host(source)) {
    gpu_copy(destination->memory, source->memory, MIN(bytes, wanted));
    destination->storage.is_filled = true;
  } else {
    void *staging = scratch(MAX(bytes, wanted));
    buffer_copy_out(source, staging, bytes);
    buffer_copy_in(destination, staging, wanted);
    scratch_discard(staging, MAX(bytes, wanted));
  }
}

static void routine_job_run(const Job *job, const Arguments *arguments, const RunOptions *options) {
  double seconds = routine_run(job->ast, arguments);
  if (!options->observe) return;
  Job finished = *job;
  finished.program = program_new(job->device->backend, routine_name(job->ast), "", NULL, 0);
  options->observe(&finished, arguments, seconds);
}

void job_run(Job *job, Arguments arguments, const RunOptions *options) {
  if (job->ast->op == OP_LOOP) {
    loop_run(job, arguments, options);
  } else if (job->ast->op == OP_ROUTINE) {
    routine_job_run(job, &arguments, options);
  } else if (job->program) {
    kernel_job_run(job, arguments, options);
  } else if (job->ast->op == OP_COPY) {
    if (arguments.buffer_count != 2 || arguments.buffers[0]->dtype != arguments.buffers[1]->dtype)
      fail(ERROR_VALUE, "a COPY needs two buffers of one dtype");
    transfer(arguments.buffers[0], arguments.buffers[1]);
  }
}

void kernel_job_run(Job *job, Arguments arguments, const RunOptions *options) {
  Program *program = job->program;
  Buffer **buffers = LOCAL_ARRAY(Buffer *, program->buffer_count);
  for (size_t i = 0; i < program->buffer_count; i++) {
    size_t number = (size_t)program->buffers[i].node->arg.integer;
    if (number >= arguments.buffer_count)
      fail(ERROR_VALUE, "%s uses buffer %zu, but was given only %zu", program->name, number,
           arguments.buffer_count);
    buffers[i] = arguments.buffers[number];
    if (program->buffers[i].is_written) buffer_allocate(buffers[i]);
  }
  arguments.buffers = buffers;
  arguments.buffer_count = program->buffer_count;
  arguments.is_timed = options->observe;
  double seconds = program_run(program, &arguments);
  Job finished = *job;
  job->is_new = false;
  if (options->observe) options->observe(&finished, &arguments, seconds);
}
