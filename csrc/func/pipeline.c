#include "func/pipeline.h"

#include "ir/build.h"

LoopSchedule *schedule_for(const Source *func, const Box *directives) {
  return schedule_of(arg_box(func->name), source_var_names(func), func->rank, directives);
}

Pipeline *pipeline_new(Source *output) {
  source_find_members(output);
  Pipeline *pipeline = SCRATCH(Pipeline, 1);
  pipeline->count = output->member_count;
  pipeline->members = SCRATCH(Member, pipeline->count);
  for (size_t slot = 0; slot < pipeline->count; slot++) {
    const Source *source = output->members[slot];
    pipeline->members[slot] =
        (Member){source, source->value ? schedule_for(source, source->directives) : NULL,
                 source->value, SCRATCH(Interval, source->rank), .is_needed = true};
    map_set_index(&pipeline->slots, source, slot);
  }
  return pipeline;
}

static DType index_type(const Pipeline *pipeline) {
  return pipeline->is_large ? DT_INT64 : DT_INT32;
}

static UOp *variable(const Pipeline *pipeline, const char *kind, size_t slot, int axis,
                     Interval bounds) {
  return uop_variable(index_type(pipeline), arg_string(format_string("%s%zu_%d", kind, slot, axis)),
                      arg_wide(bounds.low), arg_wide(bounds.high));
}

UOp *member_start(const Pipeline *pipeline, size_t slot, int axis) {
  const Member *member = &pipeline->members[slot];
  const NamedLoop *root = member->schedule ? member->schedule->roots.items[axis] : NULL;
  if (root && root->is_bound) return uop_int(index_type(pipeline), root->start);
  if (!root || !slot || var_extent(member->source->vars->src[axis]))
    return uop_int(index_type(pipeline), 0);
  return variable(pipeline, "start", slot, axis,
                  pipeline->is_large ? (Interval){INT32_MIN, INT32_MAX}
                                     : (Interval){-SMALL_SIZE / 2, SMALL_SIZE / 2});
}

UOp *member_size(const Pipeline *pipeline, size_t slot, int axis) {
  const Member *member = &pipeline->members[slot];
  DType t = index_type(pipeline);
  if (member->schedule) {
    const NamedLoop *root = member->schedule->roots.items[axis];
    const UOp *extent = var_extent(member->source->vars->src[axis]);
    if (root->is_bound) return uop_int(t, root->extent);
    if (extent && extent->op == OP_CONST) return uop_int(t, MAX(uop_min(extent), 0));
  } else if (member->source->sizes->items[axis].kind == ARG_INT) {
    return uop_int(t, member->source->sizes->items[axis].integer);
  }
  if (pipeline->is_sized && !interval_length(member->region[axis])) return uop_int(t, 0);
  return variable(pipeline, "size", slot, axis,
                  (Interval){1, pipeline->is_large ? INT32_MAX : SMALL_SIZE});
}
