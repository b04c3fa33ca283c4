#include "engine/plan/direct_run.h"

#include "base/platform/pages.h"
#include "tensor/graph/check.h"

typedef struct {
  Buffer *to;
  const Buffer *from;
} FirstValue;

typedef struct {
  HostKernel entry;
  size_t buffer_count;
  Buffer **buffers;
  void **memories;
  Scalar *values;
  LIST(FirstValue) first_values;
  const UOp *check; // or NULL
  const Buffer *witness;
} DirectCall;

struct DirectRun {
  LIST(DirectCall) calls;
  char *scratch;
  Counters costs;
};

static bool is_one_group(const Step *step, const Map *values) {
  const Program *program = step->job.program;
  if (!program || !program->entry || step->job.ast->op == OP_LOOP) return false;
  for (int dimension = 0; dimension < 3; dimension++)
    if (evaluate_size(program->global_size[dimension], values) != 1) return false;
  return true;
}

static DirectCall call_for(const PlanRun *run, const Step *step, const Map *values) {
  const Program *program = step->job.program;
  const PlanSlot *slots = run->plan->slots;
  DirectCall call = {program->entry,
                     program->buffer_count,
                     SCRATCH(Buffer *, program->buffer_count),
                     SCRATCH(void *, program->buffer_count),
                     SCRATCH(Scalar, program->variable_count),
                     .check =
                         slot_is_check(&slots[step->slots[0]]) ? slots[step->slots[0]].value : NULL,
                     .witness = plan_run_operand(run, step->slots[0])};
  for (size_t i = 0; i < program->buffer_count; i++)
    call.buffers[i] = plan_run_operand(run, step->slots[program->buffers[i].node->arg.integer]);
  for (size_t i = 0; i < program->variable_count; i++)
    call.values[i] = uop_const_lane(given_value(program->variables[i], values), 0);
  for (size_t slot = step->first_output; slot <= step->slots[0]; slot++)
    if (slots[slot].first_value >= 0)
      LIST_PUSH(call.first_values,
                (FirstValue){plan_run_operand(run, slot),
                             plan_run_operand(run, (size_t)slots[slot].first_value)});
  return call;
}

DirectRun *direct_run_of(const PlanRun *run) {
  DirectRun *direct = SCRATCH(DirectRun, 1);
  int64_t scratch_bytes = 0;
  const Plan *plan = run->plan;
  for (const Step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
    Map values = values_of_step(step, run->values);
    if (!is_one_group(step, &values)) return NULL;
    DirectCall call = call_for(run, step, &values);
    LIST_PUSH(direct->calls, call);
    scratch_bytes = MAX(scratch_bytes, step->job.program->scratch_bytes);
    direct->costs.operations += MAX(step->job.program->operations, 0);
    for (size_t i = 0; i < call.buffer_count; i++)
      direct->costs.bytes_accessed += (double)buffer_bytes(call.buffers[i]);
  }
  if (!scratch_bytes) return direct;
  Buffer *room = buffer_new(plan->steps[0].job.device, scratch_bytes, DT_UINT8);
  buffer_allocate(room);
  direct->scratch = room->memory;
  return direct;
}

void direct_run(const DirectRun *direct) {
  static const int group[3];
  code_synchronize();
  const DirectCall *end = direct->calls.items + direct->calls.count;
  for (const DirectCall *call = direct->calls.items; call < end; call++) {
    for (size_t i = 0; i < call->first_values.count; i++) {
      FirstValue copy = call->first_values.items[i];
      if (copy.to->memory != copy.from->memory)
        memcpy(copy.to->memory, copy.from->memory,
               MIN(buffer_bytes(copy.to), buffer_bytes(copy.from)));
    }
    for (size_t i = 0; i < call->buffer_count; i++) call->memories[i] = call->buffers[i]->memory;
    call->entry(call->memories, call->values, direct->scratch, group);
    if (call->check) check_witness(call->check, call->witness->memory);
  }
  counters.kernel_count += (double)direct->calls.count;
  counters.operations += direct->costs.operations;
  counters.bytes_accessed += direct->costs.bytes_accessed;
}
