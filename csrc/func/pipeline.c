#include "func/pipeline.h"

#include "func/update.h"
#include "ir/build.h"

// Lowering recurses as deep as producers are nested.
enum { MOST_PRODUCERS = 64 };
// The memory of a producer is fixed when compiling, so sizes are then bounded by powers of two.
// Without sizes, they are such that no Func has many more than 2**UNSIZED_BITS elements.
enum { LEAST_BOUND = 64, UNSIZED_BITS = 22 };

LoopSchedule *schedule_for(const Source *func, const Box *directives) {
  return schedule_of(arg_box(func->name), source_var_names(func), func->loop_count, directives);
}

int axis_of_loop(const Source *step, int loop) {
  if (!step->previous) return loop < step->rank ? loop : -1;
  for (int axis = 0; loop < step->pure_count && axis < step->rank; axis++)
    if (step->value->src[0]->src[axis] == step->vars->src[loop]) return axis;
  return -1;
}

static void join_steps(Pipeline *pipeline) {
  for (size_t slot = 0; slot < pipeline->count; slot++) {
    const Member *member = &pipeline->members[slot];
    if (!member->source->previous) continue;
    Member *previous =
        &pipeline->members[map_get_index(&pipeline->slots, member->source->previous)];
    previous->last_step = member->last_step;
    previous->region = member->region;
    if (previous->schedule->is_inlined && previous->last_step)
      fail(ERROR_KERNEL_OPT, "cannot inline %s: it has updates", source_title(previous->source));
  }
  for (Member *member = pipeline->members + pipeline->count; member-- > pipeline->members;) {
    if (!member->source->previous) continue;
    member->first_step =
        pipeline->members[map_get_index(&pipeline->slots, member->source->previous)].first_step;
    const Member *definition = &pipeline->members[member->first_step];
    if (!definition->schedule->is_inside || !member->last_step) continue;
    member->directives = directives_placed_like(member->directives, definition->directives);
    member->schedule = schedule_for(member->source, member->directives);
  }
}

static bool is_step_of(const Member *member, Level level) {
  return member->value && source_definition(member->source)->serial == level.func;
}

// Even through other Funcs, but not through its own earlier steps.
static bool step_reads(const Source *step, const Source *func) {
  Order order = toposort(step->value);
  for (size_t at = 0; at < order.count; at++) {
    const Source *read = order.items[at]->op == OP_READ ? source_read_by(order.items[at]) : NULL;
    if (read == func) return true;
    if (read && read->value && read != step->previous) order_extend(&order, read->value, NULL);
  }
  return false;
}

// Of a Func that has updates, it is the last step that reads the producer.
static bool is_consumer(const Pipeline *pipeline, const Member *member, const Member *producer) {
  return is_step_of(member, producer->schedule->computed) &&
         (member->first_step == member->last_step ||
          step_reads(member->source, pipeline->members[producer->last_step].source));
}

static void find_site(Pipeline *pipeline, size_t slot, size_t *producer_counts) {
  Member *member = &pipeline->members[slot], *consumer = pipeline->members;
  while (consumer < member && !is_consumer(pipeline, consumer, member)) consumer++;
  if (consumer == member)
    refuse_site(member->schedule, "that Func does not read it, or is not part of what is realized");
  if (consumer > pipeline->members && consumer->schedule->is_inlined)
    refuse_site(member->schedule, "that Func is inlined, so it has no loops");
  member->site = schedule_site(member->schedule, consumer->schedule);
  member->consumer = (size_t)(consumer - pipeline->members);
  member->kernel = consumer->kernel;
  consumer->has_producers = pipeline->has_producers = true;
  pipeline->least_bound = LEAST_BOUND;
  if (++producer_counts[member->kernel] > MOST_PRODUCERS)
    refuse_site(member->schedule, "one kernel can have at most 64 Funcs computed inside it");
}

// Goes out through the loops around the Func, as far as the one that has its memory.
static void check_storage(const Pipeline *pipeline, const Member *producer) {
  const LoopSchedule *own = producer->schedule;
  bool is_at_level = own->storage == STORED_AT_LEVEL;
  if (own->is_inlined) refuse_storage(own, "it is inlined");
  for (const Member *inner = producer; inner->site;) {
    const Member *around = &pipeline->members[inner->consumer];
    const LoopSchedule *loops = around->schedule;
    bool has_memory = is_at_level && is_step_of(around, own->stored);
    const NamedLoop *level = has_memory ? schedule_loop(loops, own->stored.loop) : NULL;
    if (has_memory && !level) refuse_storage(own, no_such_loop(loops));
    if (level && level->place > inner->site->place) break;
    for (size_t at = level ? level->place + 1 : 0; at <= inner->site->place; at++) {
      const NamedLoop *loop = loops->running.items[at];
      if (loop_has_groups(loop->kind))
        refuse_storage(own, format_string("the iterations of '%.100s' of '%.100s', which has had "
                                          "%s applied, would race to fill it",
                                          arg_chars(loop->name), arg_chars(loops->func_name),
                                          loop_verb(loop)));
    }
    if (level) return;
    inner = around;
  }
  if (is_at_level)
    refuse_storage(
        own, "it is not computed inside that loop, so it would be read before it is computed");
}

static bool runs_within(const Pipeline *pipeline, size_t slot, const Member *producer) {
  const Member *member = &pipeline->members[slot];
  while (member->site && member->consumer > producer->consumer)
    member = &pipeline->members[member->consumer];
  return slot == producer->consumer || (member->site && member->consumer == producer->consumer &&
                                        member->site->place >= producer->site->place);
}

// Every stored Func that reads a producer, even through inlined ones, must run inside its loop.
static void check_readers(const Pipeline *pipeline, size_t reader) {
  Order order = toposort(pipeline->members[reader].value);
  for (size_t at = 0; at < order.count; at++) {
    if (order.items[at]->op != OP_READ) continue;
    size_t slot = slot_read_by(pipeline, order.items[at]);
    const Member *read = &pipeline->members[slot];
    if (read->value && !member_is_stored(pipeline, slot)) order_extend(&order, read->value, NULL);
    if (read->site && !runs_within(pipeline, reader, read))
      refuse_site(read->schedule, format_string("%s%s reads it outside that loop",
                                                pipeline->members[reader].last_step ==
                                                        pipeline->members[read->consumer].last_step
                                                    ? "another step of "
                                                    : "",
                                                source_title(pipeline->members[reader].source)));
  }
}

Pipeline *pipeline_new(Source *output) {
  source_find_members(output);
  Pipeline *pipeline = SCRATCH(Pipeline, 1);
  pipeline->count = output->member_count;
  pipeline->members = SCRATCH(Member, pipeline->count);
  for (size_t slot = 0; slot < pipeline->count; slot++) {
    const Source *source = output->members[slot];
    pipeline->members[slot] =
        (Member){source,
                 source->directives,
                 source->value ? schedule_for(source, source->directives) : NULL,
                 source->value,
                 SCRATCH(Interval, source->rank),
                 SCRATCH(UOp *, source->rank),
                 .is_needed = true,
                 .first_step = slot,
                 .last_step = slot,
                 .kernel = slot};
    map_set_index(&pipeline->slots, source, slot);
  }
  join_steps(pipeline);
  size_t *producer_counts = SCRATCH(size_t, pipeline->count);
  for (size_t slot = 1; slot < pipeline->count; slot++)
    if (pipeline->members[slot].value && pipeline->members[slot].schedule->is_inside &&
        pipeline->members[slot].last_step)
      find_site(pipeline, slot, producer_counts);
  for (const Member *member = pipeline->members + 1; member < pipeline->members + pipeline->count;
       member++)
    if (member->value && member->schedule->storage && member->last_step)
      check_storage(pipeline, member);
  for (size_t slot = 0; pipeline->has_producers && slot < pipeline->count; slot++)
    if (member_is_stored(pipeline, slot)) check_readers(pipeline, slot);
  return pipeline;
}

static DType index_type(const Pipeline *pipeline) {
  return pipeline->is_large ? DT_INT64 : DT_INT32;
}

static UOp *variable(const Pipeline *pipeline, const char *kind, size_t slot, int axis, Wide value,
                     Interval bounds) {
  if (pipeline->least_bound) {
    int rank = 1;
    for (size_t other = 0; other < pipeline->count; other++)
      rank = MAX(rank, pipeline->members[other].source->rank);
    if (!pipeline->is_sized) value = (Wide)1 << UNSIZED_BITS / rank;
    Wide most = (Wide)1 << ceil_log2(MAX(wide_abs(value), pipeline->least_bound));
    bounds = (Interval){MAX(bounds.low, -most), MIN(bounds.high, most)};
  }
  return uop_variable(index_type(pipeline), arg_string(format_string("%s%zu_%d", kind, slot, axis)),
                      arg_wide(bounds.low), arg_wide(bounds.high));
}

static const UOp *whole_extent(const Member *member, int axis) {
  return member->cropped_axes >> axis & 1 ? NULL : var_extent(member->source->vars->src[axis]);
}

UOp *member_start(const Pipeline *pipeline, size_t slot, int axis) {
  slot = pipeline->members[slot].first_step;
  const Member *member = &pipeline->members[slot];
  const NamedLoop *root = member->schedule ? member->schedule->roots.items[axis] : NULL;
  if (root && root->is_bound) return uop_int(index_type(pipeline), root->start);
  if (member->fixed_axes >> axis & 1)
    return uop_int(index_type(pipeline), member->region[axis].low);
  if (!root || !member->last_step || whole_extent(member, axis))
    return uop_int(index_type(pipeline), 0);
  // Bins mostly start at 0, and an update finds their addresses one at a time.
  if (pipeline->is_sized && member->last_step != slot && !member->region[axis].low)
    return uop_int(index_type(pipeline), 0);
  return variable(pipeline, "start", slot, axis, member->region[axis].low,
                  pipeline->is_large ? (Interval){INT32_MIN, INT32_MAX}
                                     : (Interval){-SMALL_SIZE / 2, SMALL_SIZE / 2});
}

UOp *member_size(const Pipeline *pipeline, size_t slot, int axis) {
  slot = pipeline->members[slot].first_step;
  const Member *member = &pipeline->members[slot];
  DType t = index_type(pipeline);
  if (member->fixed_axes >> axis & 1) return uop_int(t, interval_length(member->region[axis]));
  if (member->schedule) {
    const NamedLoop *root = member->schedule->roots.items[axis];
    const UOp *extent = whole_extent(member, axis);
    if (root->is_bound) return uop_int(t, root->extent);
    if (extent && extent->op == OP_CONST) return uop_int(t, MAX(uop_min(extent), 0));
  } else if (member->source->sizes->items[axis].kind == ARG_INT) {
    return uop_int(t, member->source->sizes->items[axis].integer);
  }
  if (pipeline->is_sized && !interval_length(member->region[axis])) return uop_int(t, 0);
  if (!member->sizes[axis])
    member->sizes[axis] =
        variable(pipeline, "size", slot, axis, interval_length(member->region[axis]),
                 (Interval){1, pipeline->is_large ? INT32_MAX : SMALL_SIZE});
  return member->sizes[axis];
}
