#include "runtime/program.h"

#include <stdlib.h>

#include "base/platform/clock.h"
#include "ir/alu.h"
#include "ir/build.h"
#include "ir/print.h"
#include "rewrite/simplify.h"

static void destroy_program(Resource *resource) {
  Program *program = (Program *)resource;
  release(program->binary);
  release(program->listing);
  release(program->ast);
  free(program->name);
  free(program->source);
  free(program->buffers);
  free(program->variables);
  free(program->last_launch);
}

Program *program_new(const Backend *backend, const char *name, const char *source,
                     UOp *const *nodes, size_t count) {
  Program *program = resource_new(sizeof *program, destroy_program);
  Signature signature = signature_of(nodes, count);
  program->backend = backend;
  program->name = heap_string(name);
  program->source = source ? heap_string(source) : NULL;
  program->listing = nodes ? retain(uop_sink(nodes, count)) : NULL;
  program->buffers =
      heap_copy(signature.buffers.items, signature.buffers.count * sizeof(Parameter));
  program->buffer_count = signature.buffers.count;
  program->variables =
      heap_copy(signature.variables.items, signature.variables.count * sizeof(UOp *));
  program->variable_count = signature.variables.count;
  memcpy(program->global_size, signature.global_size, sizeof signature.global_size);
  memcpy(program->local_size, signature.local_size, sizeof signature.local_size);
  program->last_launch = heap_alloc(sizeof(LastLaunch) + program->variable_count * sizeof(Scalar));
  program->scratch_bytes = signature.scratch_bytes;
  program->operations = -1;
  return program;
}

const char *program_source(Program *program) {
  if (program->source) return program->source;
  const Renderer *renderer = backend_renderer(program->backend);
  program->source = heap_string(renderer->render(renderer, program->name, program->listing->src,
                                                 program->listing->source_count));
  return program->source;
}

UOp *given_value(const UOp *variable, const Map *values) {
  UOp *value = map_get(values, variable);
  if (!value) fail(ERROR_VALUE, "no value was given for the variable '%s'", uop_name(variable));
  return value;
}

UOp *with_given_value(UOp *original, UOp *copy, void *values) {
  if (original->op == OP_BIND)
    return map_get(values, original->src[0]) ? copy->src[0] : copy->src[1];
  return original->op == OP_DEFINE_VAR && map_get(values, original) ? map_get(values, original)
                                                                    : copy;
}

Wide evaluate_size(Size size, const Map *values) {
  if (size.kind != ARG_UOP) return arg_exact(size);
  Scalar value;
  if (dtype_is_exact(size.uop->dtype) && uop_evaluate(size.uop, values, &value))
    return scalar_exact(size.uop->dtype, value);
  UOp *result = simplify(graph_map(size.uop, with_given_value, (void *)values));
  if (result->op == OP_CONST && dtype_is_exact(result->dtype)) return uop_min(result);
  Order order = toposort(result);
  for (size_t at = 0; at < order.count; at++)
    if (order.items[at]->op == OP_DEFINE_VAR) given_value(order.items[at], values);
  fail(ERROR_VALUE, "%s does not evaluate to an integer", sizes_string(&size, 1));
}

static Buffer *checked_buffer(const Program *program, const Arguments *arguments, size_t index) {
  const Parameter *parameter = program->listing ? &program->buffers[index] : NULL;
  long long number = parameter ? parameter->node->arg.integer : (long long)index;
  bool is_in_order = !parameter || arguments->buffer_count == program->buffer_count;
  if (!is_in_order && (size_t)number >= arguments->buffer_count)
    fail(ERROR_VALUE, "%s takes %zu buffers, but was given %zu", program->name,
         program->buffer_count, arguments->buffer_count);
  Buffer *buffer = arguments->buffers[is_in_order ? index : (size_t)number];
  if (buffer->device->backend->allocator != program->backend->allocator)
    fail(ERROR_VALUE, "buffer %lld of %s is on another device, %s", number, program->name,
         arg_chars(buffer->device->name));
  if (!buffer->memory)
    fail(ERROR_VALUE, "buffer %lld of %s is not allocated", number, program->name);
  if (!parameter) return buffer;
  if (dtype_as_stored(dtype_scalar(buffer->dtype)) != dtype_as_stored(parameter->held))
    fail(ERROR_TYPE, "buffer %lld of %s must hold %s, not %s", number, program->name,
         dtype_string(parameter->held), dtype_string(buffer->dtype));
  return buffer;
}

// The program was simplified on the promise that its counters stay within their extents.
static int launch_size(const Program *program, const Size *given, const Size *own, int dimension,
                       const Map *values) {
  Wide most = evaluate_size(own[dimension], values),
       size = given ? evaluate_size(given[dimension], values) : MAX(most, 0);
  if (size < 0 || size > INT32_MAX || (program->listing && size > MAX(most, 0)))
    fail(ERROR_VALUE, "%s cannot be launched with size %lld along axis %d", program->name,
         (long long)size, dimension);
  return (int)size;
}

static void set_sizes(Launch *launch, const Program *program, const Arguments *arguments) {
  LastLaunch *last = program->last_launch;
  size_t bytes = program->variable_count * sizeof(Scalar);
  bool has_own_sizes = !arguments->global_size && !arguments->local_size;
  if (has_own_sizes && last->is_known && !memcmp(last->values, launch->values, bytes)) {
    memcpy(launch->global_size, last->global_size, sizeof last->global_size);
    memcpy(launch->local_size, last->local_size, sizeof last->local_size);
    return;
  }
  for (int dimension = 0; dimension < 3; dimension++) {
    launch->global_size[dimension] = launch_size(
        program, arguments->global_size, program->global_size, dimension, arguments->values);
    launch->local_size[dimension] = launch_size(program, arguments->local_size, program->local_size,
                                                dimension, arguments->values);
  }
  last->is_known = has_own_sizes;
  memcpy(last->values, launch->values, bytes);
  memcpy(last->global_size, launch->global_size, sizeof last->global_size);
  memcpy(last->local_size, launch->local_size, sizeof last->local_size);
}

// Gives the launch its grid and its `values`, and checks what the caller has not.
static void prepare(Launch *launch, Scalar *values, const Program *program,
                    const Arguments *arguments) {
  for (size_t i = 0; i < program->variable_count; i++)
    values[i] = uop_const_lane(given_value(program->variables[i], arguments->values), 0);
  launch->values = values;
  set_sizes(launch, program, arguments);
  Wide groups = (Wide)launch->global_size[0] * launch->global_size[1] * launch->global_size[2];
  if (groups > INT64_MAX / 1024) fail(ERROR_VALUE, "%s has too many work groups", program->name);
  if (!arguments->is_in_reach && groups && launch->local_size[0] && launch->local_size[1] &&
      launch->local_size[2])
    program_check_reach(program, launch->sizes, arguments->values);
}

void program_check_launch(const Program *program, const int64_t *sizes, const Map *values) {
  prepare(&(Launch){.sizes = sizes}, SCRATCH(Scalar, program->variable_count), program,
          &(Arguments){.values = values});
}

double program_run(const Program *program, const Arguments *arguments) {
  size_t count = program->listing ? program->buffer_count : arguments->buffer_count;
  Buffer **buffers = LOCAL_ARRAY(Buffer *, count);
  void **memories = LOCAL_ARRAY(void *, count);
  int64_t *sizes = LOCAL_ARRAY(int64_t, count);
  Scalar *values = LOCAL_ARRAY(Scalar, program->variable_count);
  for (size_t i = 0; i < count; i++) {
    buffers[i] = checked_buffer(program, arguments, i);
    memories[i] = buffers[i]->memory;
    sizes[i] = buffers[i]->size * dtype_lanes(buffers[i]->dtype);
  }
  double seconds = -1;
  Launch launch = {.buffers = memories,
                   .buffer_count = count,
                   .sizes = sizes,
                   .must_finish = arguments->must_finish,
                   .seconds = arguments->is_timed ? &seconds : NULL};
  prepare(&launch, values, program, arguments);
  double start = clock_seconds();
  program->backend->launch(program, &launch);
  if (seconds < 0) seconds = clock_seconds() - start;
  for (size_t i = 0; i < count; i++) {
    buffers[i]->storage.is_filled |= !program->listing || program->buffers[i].is_written;
    counters.bytes_accessed += (double)buffer_bytes(buffers[i]);
  }
  counters.kernel_count++;
  counters.operations += MAX(program->operations, 0);
  counters.seconds += seconds;
  return seconds;
}
