#include "runtime/routine.h"

#include "base/platform/clock.h"
#include "ir/verify.h"
#include "runtime/host/copy_pieces.h"
#include "runtime/host/sort.h"
#include "runtime/host/true_places.h"
#include "tensor/graph/routine.h"

typedef void Routine(const RoutineCall *call);

static const struct {
  const char *name;
  Routine *function;
} own_routines[] = {
    {"cat", copy_pieces}, {"sort", sort_routine}, {"true_places", true_places_routine}};

static Routine *function_named(const char *name) {
  for (size_t i = 0; i < COUNT_OF(own_routines); i++)
    if (!strcmp(own_routines[i].name, name)) return own_routines[i].function;
  return host.run_routine;
}

static RoutineOperand operand_for(const UOp *view_node, const Buffer *buffer, const Map *values) {
  View view = tracker_view(view_node->arg.box);
  int64_t *shape = scratch(view.rank * sizeof *shape);
  RoutineOperand operand = {.dtype = buffer->dtype, .rank = view.rank, .shape = shape};
  Wide size = 1;
  for (int axis = 0; axis < view.rank; axis++) {
    shape[axis] = (int64_t)MAX(evaluate_size(view.shape[axis], values), 0);
    size = MIN(size * shape[axis], INT64_MAX);
  }
  if (size > buffer->size)
    fail(ERROR_VALUE, "a routine needs %lld elements, but its buffer has %lld", (long long)size,
         (long long)buffer->size);
  operand.size = (int64_t)size;
  return operand;
}

static void *memory_on_host(Buffer *buffer, bool is_output) {
  if (is_output) buffer_allocate(buffer);
  buffer_check_copy(buffer, buffer_bytes(buffer));
  if (buffer_is_on_host(buffer)) return buffer->memory;
  void *staging = scratch(buffer_bytes(buffer));
  if (!is_output) buffer_copy_out(buffer, staging, buffer_bytes(buffer));
  return staging;
}

typedef struct {
  UOp *routine;
  const Arguments *arguments;
} Request;

static void run(void *data) {
  const UOp *routine = ((Request *)data)->routine;
  const Arguments *arguments = ((Request *)data)->arguments;
  const Box *wanted = arg_item(routine->arg, ROUTINE_WANTED).box;
  Buffer *const *buffers = arguments->buffers;
  RoutineOperand *operands = SCRATCH(RoutineOperand, routine->source_count);
  bool is_empty = false;
  for (uint32_t i = 0; i < routine->source_count; i++) {
    operands[i] = operand_for(routine->src[i], buffers[i], arguments->values);
    is_empty |= !operands[i].size;
    if (i < wanted->count && !wanted->items[i].bits) continue;
    operands[i].memory = memory_on_host(buffers[i], i < wanted->count);
    counters.bytes_accessed += (double)buffer_bytes(buffers[i]);
  }
  RoutineCall call = {routine_name(routine), arg_item(routine->arg, ROUTINE_NUMBERS).box, operands,
                      wanted->count, routine->source_count};
  if (!is_empty) function_named(call.name)(&call);
  for (uint32_t i = 0; i < wanted->count; i++) {
    if (!operands[i].memory) continue;
    if (is_empty) memset(operands[i].memory, 0, buffer_bytes(buffers[i]));
    if (!buffer_is_on_host(buffers[i]))
      buffer_copy_in(buffers[i], operands[i].memory, buffer_bytes(buffers[i]));
  }
  for (uint32_t i = 0; i < wanted->count; i++)
    buffers[i]->storage.is_filled |= operands[i].memory != NULL;
}

double routine_run(UOp *routine, const Arguments *arguments) {
  verify_node(routine, ERROR_TYPE);
  if (!routine->source_count || arguments->buffer_count != routine->source_count)
    fail(ERROR_VALUE, "%s has %u parameters, but was given %zu buffers", routine_name(routine),
         routine->source_count, arguments->buffer_count);
  double start = clock_seconds();
  scope_nest(run, &(Request){routine, arguments}); // which frees its scratch memory at once
  double seconds = clock_seconds() - start;
  counters.kernel_count++;
  counters.seconds += seconds;
  return seconds;
}

bool device_prefers_routines(const Device *device) {
  return !device_is_gpu(device->name) && device->backend != &interp_backend;
}
