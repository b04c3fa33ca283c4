// A plan's steps as C statements, with each value where the memory plan puts it.
#include "engine/export/writer.h"
#include "engine/plan/memory_plan.h"
#include "tensor/graph/loop.h"
#include "tensor/graph/routine.h"

// A step, with all that it is given.
typedef struct {
  Writer *writer;
  const Step *step;
  Operand *operands; // by parameter number
  Map values;
  size_t free_from; // in the arena
} Site;

static UOp *with_value(UOp *original, UOp *copy, void *values) {
  UOp *value = map_get(values, original);
  return value ? value : copy;
}

static UOp *resolved(UOp *expression, const Map *values) {
  return values->count ? graph_map(expression, with_value, (void *)values) : expression;
}

static const char *write_size(Writer *writer, Size size, const Map *values) {
  return print_size(&writer->numbers,
                    size_is_known(size) ? size : arg_uop(resolved(size.uop, values)));
}

static const char *bytes_of(Writer *writer, Size count, DType t, const Map *values) {
  return size_is_known(count)
             ? c_number((Wide)count.integer * dtype_bytes(t))
             : FORMAT("$0 * $1", write_size(writer, count, values), c_number(dtype_bytes(t)));
}

const char *write_bytes_of(Writer *writer, const Box *tracker, DType t, const Map *values) {
  return bytes_of(writer, tracker_size(tracker), t, values);
}

static const char *in_arena(size_t offset) { return FORMAT("(arena + $0)", c_number(offset)); }

static size_t reserve(Writer *writer, size_t start, size_t bytes) {
  size_t end = start + export_aligned(bytes);
  if (end > INT64_MAX / 2) fail(ERROR_MEMORY, "the intermediate values cannot fit in memory");
  writer->arena_bytes = MAX(writer->arena_bytes, end);
  return end;
}

static void write_copy(Writer *writer, Operand to, Operand from) {
  if (strcmp(to.address, from.address) != 0)
    LINE(&writer->steps, "uopc_copy($0, $1, $2, $3);", to.address, to.bytes, from.address,
         from.bytes);
}

// Kernels

static UOp *fixed_value(const Site *site, UOp *variable) {
  UOp *value = given_value(variable, &site->values);
  if (!map_get(&site->writer->numbers.names, value) && value->op == OP_BIND) value = value->src[1];
  return value->op == OP_CONST ? value : NULL;
}

// Only sizes that are known now can show that it stays in its memory.
static void check_hand_built(const Site *site, const Plan *plan) {
  const Program *program = site->step->job.program;
  int64_t *sizes = SCRATCH(int64_t, program->buffer_count);
  Map values = {0};
  bool is_fixed = true;
  for (size_t i = 0; i < program->buffer_count; i++) {
    size_t number = (size_t)program->buffers[i].node->arg.integer;
    const PlanSlot *slot = &plan->slots[site->step->slots[number]];
    sizes[i] = slot->size;
    is_fixed &= !strcmp(site->operands[number].bytes, c_number(slot_bytes(slot)));
  }
  for (size_t i = 0; i < program->variable_count; i++) {
    UOp *value = fixed_value(site, program->variables[i]);
    map_set(&values, program->variables[i], value);
    is_fixed &= value != NULL;
  }
  if (!is_fixed) fail(ERROR_JIT, "exported code cannot give a custom_kernel sizes that vary");
  program_check_launch(program, sizes, &values);
}

static void write_kernel(const Site *site) {
  Writer *writer = site->writer;
  const Launcher *launcher = launcher_for(writer, &site->step->job);
  Text operands = {0}, values = {0};
  for (size_t i = 0; i < site->step->slot_count; i++)
    text_printf(&operands, i ? ", %s" : "%s", site->operands[i].address);
  for (size_t i = 0; i < launcher->variables.count; i++) {
    UOp *variable = launcher->variables.items[i], *fixed = fixed_value(site, variable);
    text_printf(&values, i ? ", %s" : "%s",
                fixed ? c_literal(DT_INT64, uop_const_lane(fixed, 0)) // a float goes as its bits
                      : print_number(&writer->numbers, given_value(variable, &site->values)));
  }
  LINE(&writer->steps, "$0(&machine, (void *[]){$1}, $2);", launcher->name, text_string(&operands),
       values.length ? FORMAT("(i64[]){$0}", text_string(&values)) : "NULL");
}

// Routines

static const char *row_bytes(const Site *site, size_t operand, int axis, DType t) {
  const UOp *node = site->step->job.ast->src[operand];
  View view = tracker_view(node->arg.box);
  return bytes_of(site->writer, size_product(view.shape + axis, view.rank - axis), t,
                  &site->values);
}

static void write_routine(const Site *site, DType t) {
  const UOp *routine = site->step->job.ast;
  if (strcmp(routine_name(routine), "cat") != 0)
    fail(ERROR_JIT, "exported code cannot run the routine '%.100s'", routine_name(routine));
  CPrinter *steps = &site->writer->steps;
  int axis = (int)arg_item(arg_item(routine->arg, ROUTINE_NUMBERS), 0).integer;
  Size rows = size_product(tracker_view(routine->src[0]->arg.box).shape, axis);
  LINE(steps, "for (i64 row = 0, at = 0; row < $0; row++) {",
       write_size(site->writer, rows, &site->values));
  for (size_t i = 1; i < routine->source_count; i++)
    LINE(steps, "  memcpy($0 + at, $1 + row * $2, $2), at += $2;", site->operands[0].address,
         site->operands[i].address, row_bytes(site, i, axis, t));
  c_line(steps, "}", NULL);
}

// Loops

static void write_loop(const Site *site) {
  Writer *writer = site->writer;
  const UOp *loop = site->step->job.ast;
  LoopLayout layout = loop_layout(loop);
  const char *trip = FORMAT("trip$0", c_number(writer->steps.next_variable++)),
             *trips = print_number(&writer->numbers, given_value(loop_trips(), &site->values)),
             *row = layout.is_reversed ? FORMAT("($0 - 1 - $1)", trips, trip) : trip;
  Operand *now = SCRATCH(Operand, layout.end), *results = SCRATCH(Operand, layout.end);
  size_t free_from = site->free_from;
  for (size_t i = 0; i < layout.end; i++) {
    const UOp *view = loop->src[1]->src[i];
    now[i] = (Operand){site->operands[i].address,
                       write_bytes_of(writer, view->arg.box, view->dtype, &site->values)};
    if (i >= layout.stacks && i < layout.fixed)
      now[i].address = FORMAT("($0 + $1 * $2)", now[i].address, row, now[i].bytes);
    results[i] = now[i];
    if (i >= layout.stacks) continue;
    write_copy(writer, now[i], site->operands[layout.end + i]);
    results[i].address = in_arena(free_from);
    free_from = reserve(writer, free_from,
                        (size_t)size_max(tracker_size(view->arg.box)) * dtype_bytes(view->dtype));
  }
  Canonical body = canonical_of(loop->src[0]->src, loop->src[0]->source_count);
  if (body.roots.count != layout.scanned)
    fail(ERROR_VALUE, "each result of a LOOP must be computed by its body");
  Operand *inputs = SCRATCH(Operand, body.inputs.count);
  for (size_t i = 0; i < body.inputs.count; i++) {
    size_t number = placeholder_number(body.inputs.items[i]);
    if (number >= layout.end) fail(ERROR_VALUE, "a LOOP's body reads what is not its parameter");
    inputs[i] = now[number];
  }
  LINE(&writer->steps, "for (i64 $0 = 0; $0 < $1$2; $0++) {", trip, trips,
       layout.guard < 0 ? "" : FORMAT(" && *$0", now[layout.guard].address));
  writer->steps.depth++;
  write_graph(writer, &body, &site->values, inputs, results, free_from);
  for (size_t i = 0; i < layout.stacks; i++) write_copy(writer, now[i], results[i]);
  c_close_block(&writer->steps);
}

// Plans

static Map values_at(const Step *step, const Map *values) {
  if (!step->values) return *values;
  Map own = {0};
  for (const Arg *pair = step->values->items; pair < step->values->items + step->values->count;
       pair += 2)
    map_set(&own, pair[0].uop, uop_cast(resolved(pair[1].uop, values), pair[0].uop->dtype));
  return own;
}

static void write_step(Site site, const Plan *plan, const Operand *slots) {
  const Step *step = site.step;
  for (size_t slot = step->first_output; slot <= step->slots[0]; slot++)
    if (plan->slots[slot].first_value >= 0)
      write_copy(site.writer, slots[slot], slots[plan->slots[slot].first_value]);
  site.operands = SCRATCH(Operand, step->slot_count);
  for (size_t i = 0; i < step->slot_count; i++) site.operands[i] = slots[step->slots[i]];
  if (kernel_is_hand_built(step->job.ast)) check_hand_built(&site, plan);
  if (step->job.ast->op == OP_LOOP)
    write_loop(&site);
  else if (step->job.ast->op == OP_ROUTINE)
    write_routine(&site, plan->slots[step->slots[0]].dtype);
  else if (step->job.program)
    write_kernel(&site);
  else if (step->job.ast->op == OP_COPY)
    write_copy(site.writer, site.operands[0], site.operands[1]);
  const PlanSlot *output = &plan->slots[step->slots[0]];
  if (slot_is_check(output))
    LINE(&site.writer->steps, "if (uopc_has_failed($0, $1, $2)) return $3;",
         site.operands[0].address, c_number(dtype_bytes(output->dtype)),
         c_number(dtype_is_float(output->dtype)),
         arg_item(output->value->arg, 1).bits ? "UOPC_BAD_INDEX" : "UOPC_BAD_VALUE");
}

void write_graph(Writer *writer, const Canonical *canonical, const Map *values,
                 const Operand *inputs, const Operand *results, size_t start) {
  Plan *plan = plan_for(canonical, &writer->options);
  Map numbers = plan_slots(plan);
  Operand *slots = SCRATCH(Operand, plan->slot_count);
  Fate *fates = SCRATCH(Fate, plan->slot_count);
  size_t *roots = SCRATCH(size_t, canonical->roots.count);
  for (size_t i = 0; i < canonical->roots.count; i++) {
    roots[i] = (size_t)map_get_index(&numbers, canonical->graph->src[i]);
    fates[roots[i]] = FATE_PROVIDED;
    slots[roots[i]] = results[i];
  }
  for (size_t i = 0; i < plan->slot_count; i++) {
    Arg device = plan->slots[i].device->name;
    if (device_is_gpu(device) && i >= plan->input_count)
      fail(ERROR_JIT, "exported code cannot compute on %s: move the tensors to CPU",
           arg_chars(device));
  }
  const MemoryPlan *memory = memory_plan_for(plan, fates);
  for (size_t i = 0; i < plan->slot_count; i++) {
    const PlanSlot *slot = &plan->slots[i];
    if (i < plan->input_count)
      slots[i] = inputs[i];
    else if (fates[i] == FATE_USUAL)
      slots[i] =
          (Operand){in_arena(start + memory->places[i].offset),
                    bytes_of(writer, slot->count ? arg_uop(slot->count) : arg_int(slot->size),
                             slot->dtype, values)};
  }
  size_t end = reserve(writer, start, memory->arena < 0 ? 0 : memory->homes[memory->arena].bytes);
  for (const Step *step = plan->steps; step < plan->steps + plan->step_count; step++)
    write_step((Site){writer, step, NULL, values_at(step, values), end}, plan, slots);
  for (size_t i = 0; i < canonical->roots.count; i++) // equal results share a slot
    write_copy(writer, results[i], slots[roots[i]]);
}
