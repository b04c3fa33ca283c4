#include "func/symbolic_regions.h"

#include "func/update.h"
#include "ir/build.h"
#include "rewrite/simplify.h"
#include "tensor/shape/size.h"

// Of int64 expressions.
typedef struct {
  UOp *low, *high;
} Span;

typedef struct {
  Pipeline *pipeline;
  SymbolicSizes found;
  Span **regions; // for each member and axis
  Span *values;   // of each member that is an integer Func with one step, whatever its axes are
  bool *is_fixed; // for each member: its region can grow no more
} Inference;

static UOp *number(Wide value) { return uop_int(DT_INT64, MIN(value, INT64_MAX)); }
static UOp *apply(Op op, UOp *a, UOp *b) { return simplify(UOP(op, DT_INT64, a, b)); }
static UOp *inverted(UOp *a) { return apply(OP_ADD, apply(OP_MUL, a, number(-1)), number(-1)); }
static UOp *least(UOp *a, UOp *b) { return inverted(apply(OP_MAX, inverted(a), inverted(b))); }
static Span span_of(Interval range) { return (Span){number(range.low), number(range.high)}; }
static Span hull(Span a, Span b) {
  return (Span){least(a.low, b.low), apply(OP_MAX, a.high, b.high)};
}
static Span counting(UOp *length) { return (Span){number(0), apply(OP_ADD, length, number(-1))}; }

static UOp *span_length(Span span) {
  return apply(OP_ADD, apply(OP_ADD, span.high, inverted(span.low)), number(2));
}

static UOp *contains(Span whole, Span part) {
  return simplify(gate_and(uop_at_most(whole.low, part.low), uop_at_most(part.high, whole.high)));
}

static void require(Inference *inference, UOp *condition) {
  inference->found.condition = gate_and(inference->found.condition, condition);
}

// Interval arithmetic

static double magnitude(Span span) {
  return (double)MAX(wide_abs(uop_min(span.low)), wide_abs(uop_max(span.high)));
}

static Span negated(Span a) {
  return (Span){apply(OP_MUL, a.high, number(-1)), apply(OP_MUL, a.low, number(-1))};
}

static Span sum(Span a, Span b) {
  return (Span){apply(OP_ADD, a.low, b.low), apply(OP_ADD, a.high, b.high)};
}

// Of an op that only rises or only falls with each operand.
static Span corners(Op op, Span a, Span b) {
  Span result = {0};
  for (int i = 0; i < 4; i++) {
    UOp *corner = apply(op, i & 1 ? a.high : a.low, i & 2 ? b.high : b.low);
    result = i ? hull(result, (Span){corner, corner}) : (Span){corner, corner};
  }
  return result;
}

static Span chosen(const UOp *where, Span a, Span b) {
  UOp *const *compared = where->src[0]->src;
  if (where->src[0]->op != OP_CMPLT) return hull(a, b);
  if (compared[0] == where->src[1] && compared[1] == where->src[2])
    return (Span){least(a.low, b.low), least(a.high, b.high)};
  if (compared[0] == where->src[2] && compared[1] == where->src[1])
    return (Span){apply(OP_MAX, a.low, b.low), apply(OP_MAX, a.high, b.high)};
  return hull(a, b);
}

// As if nothing wrapped. It has no ends if there is no rule.
static Span exact_span(const UOp *node, const Span *x) {
  Span a = x[0], b = x[1], none = {0};
  switch (node->op) {
  case OP_CAST: return a;
  case OP_WHERE: return chosen(node, b, x[2]);
  case OP_MAX: return (Span){apply(OP_MAX, a.low, b.low), apply(OP_MAX, a.high, b.high)};
  case OP_NEG: return negated(a);
  case OP_ADD: return sum(a, b);
  case OP_SUB: return sum(a, negated(b));
  case OP_MUL: return magnitude(a) * magnitude(b) < 0x1p62 ? corners(OP_MUL, a, b) : none;
  case OP_IDIV: return uop_min(b.low) > 0 ? corners(OP_IDIV, a, b) : none;
  case OP_SHR: return uop_min(b.low) >= 0 ? corners(OP_SHR, a, b) : none;
  case OP_XOR:
    return uop_equals(node->src[1], -1) ? (Span){inverted(a.high), inverted(a.low)} : none;
  case OP_MOD:
    if (uop_min(b.low) <= 0) return none;
    b = counting(b.high);
    return (Span){apply(OP_MAX, least(a.low, b.low), negated(b).low),
                  least(apply(OP_MAX, a.high, b.low), b.high)};
  default: return none;
  }
}

static Span span_of_op(UOp *node, const Span *x) {
  Span any = span_of(uop_interval(node));
  for (uint32_t i = node->op == OP_WHERE; i < node->source_count; i++)
    if (!x[i].low || magnitude(x[i]) > 0x1p61) return any;
  Span exact = exact_span(node, x);
  if (!exact.low) return any;
  Span type = span_of((Interval){dtype_min(node->dtype), dtype_max(node->dtype)});
  UOp *fits = contains(type, exact);
  return (Span){simplify(UOP(OP_WHERE, DT_INT64, fits, exact.low, any.low)),
                simplify(UOP(OP_WHERE, DT_INT64, fits, exact.high, any.high))};
}

// Regions

static Span walk(Inference *inference, const Member *member, UOp *root);

static Span *region_of(const Inference *inference, const Member *member) {
  return inference->regions[member - inference->pipeline->members];
}

static Span extent_of(Inference *inference, const UOp *var) {
  Span extent = walk(inference, NULL, var_extent(var));
  require(inference, contains((Span){extent.high, extent.low}, extent));
  require(inference, contains((Span){number(1), number(SMALL_SIZE)}, extent));
  if (domain_end(var))
    require(inference,
            uop_at_most(walk(inference, NULL, domain_end(var)).high, number((Wide)INT32_MAX + 1)));
  return counting(extent.high);
}

// Has no ends if the axis goes on for ever.
static Span limits_of(Inference *inference, const Member *member, int axis) {
  member = &inference->pipeline->members[member->first_step];
  if (!member->schedule) return region_of(inference, member)[axis];
  const NamedLoop *root = member->schedule->roots.items[axis];
  const UOp *var = member->source->vars->src[axis];
  Span limits = var_extent(var) ? extent_of(inference, var) : (Span){0};
  if (!root->is_bound) return limits;
  Span bound = span_of((Interval){root->start, root->start + root->extent - 1});
  if (limits.low) require(inference, contains(limits, bound));
  return bound;
}

static void note_read(Inference *inference, const Member *target, int axis, Span read) {
  Span *region = &region_of(inference, target)[axis], limits = limits_of(inference, target, axis);
  if (limits.low) require(inference, contains(limits, read));
  if (target->schedule && inference->is_fixed[target->last_step])
    require(inference, contains(*region, read));
  else if (target->schedule)
    *region = region->low ? hull(*region, read) : read;
}

static Span span_of_loop(Inference *inference, const Member *member, UOp *var) {
  for (int loop = 0; member && loop < member->source->loop_count; loop++) {
    int axis = member->source->vars->src[loop] == var ? axis_of_loop(member->source, loop) : -1;
    if (axis >= 0) return region_of(inference, member)[axis];
  }
  return member ? extent_of(inference, var) : span_of((Interval){INT32_MIN, INT32_MAX});
}

// With a member, its axes span its region and its reads are noted.
static Span walk(Inference *inference, const Member *member, UOp *root) {
  Order order = toposort(root);
  Span *spans = SCRATCH(Span, order.count);
  for (size_t at = 0; at < order.count; at++) {
    UOp *node = order.items[at];
    Span *x = SCRATCH(Span, node->source_count + 3);
    for (uint32_t i = 0; i < node->source_count; i++)
      x[i] = spans[order_position(&order, node->src[i])];
    if (node->op == OP_READ) {
      size_t slot = slot_read_by(inference->pipeline, node);
      const Member *target = &inference->pipeline->members[slot];
      for (uint32_t axis = 0; member && axis < node->source_count; axis++)
        note_read(inference, target, (int)axis, x[axis]);
      spans[at] = inference->values[slot];
      if (reads_size(node))
        spans[at].low = spans[at].high =
            span_length(region_of(inference, target)[arg_item(node->arg, 1).integer]);
    }
    if (node->op == OP_RANGE) spans[at] = span_of_loop(inference, member, node);
    if (spans[at].low || !dtype_is_exact(node->dtype)) continue;
    spans[at] = node->source_count && op_is_elementwise(node->op) && dtype_is_int(node->dtype)
                    ? span_of_op(node, x)
                    : span_of(uop_interval(node));
  }
  return spans[order.count - 1];
}

static void walk_updates(Inference *inference, const Member *step) {
  const Pipeline *pipeline = inference->pipeline;
  for (; step->source->previous;
       step = &pipeline->members[map_get_index(&pipeline->slots, step->source->previous)])
    walk(inference, step, step->source->value);
}

static void settle_region(Inference *inference, size_t slot) {
  const Member *member = &inference->pipeline->members[slot];
  Span *region = region_of(inference, member);
  for (int axis = 0; axis < member->source->rank; axis++) {
    Span limits = limits_of(inference, member, axis);
    if (!limits.low || member->cropped_axes >> axis & 1) continue;
    if (!slot && region[axis].low)
      require(inference, gate_and(contains(limits, region[axis]), contains(region[axis], limits)));
    else
      region[axis] = limits;
  }
  walk_updates(inference, member);
  inference->is_fixed[slot] = true;
  walk_updates(inference, member);
}

static void give_value(Inference *inference, UOp *variable, UOp *value) {
  require(inference, contains(span_of(uop_interval(variable)), (Span){value, value}));
  if (variable->op == OP_DEFINE_VAR)
    map_set(&inference->found.values, variable, uop_cast(value, variable->dtype));
}

static void give_values(Inference *inference, size_t slot) {
  const Member *member = &inference->pipeline->members[slot];
  for (int axis = 0; axis < member->source->rank; axis++) {
    Span span = region_of(inference, member)[axis];
    UOp *length = span_length(span);
    give_value(inference, member_start(inference->pipeline, slot, axis), span.low);
    give_value(inference, member_size(inference->pipeline, slot, axis), length);
    require(inference, uop_at_most(length, number(interval_length(member->region[axis]))));
  }
}

static Inference inferred(Pipeline *pipeline, const Box *const *shapes) {
  size_t count = pipeline->count;
  Inference inference = {pipeline, .regions = SCRATCH(Span *, count), SCRATCH(Span, count),
                         SCRATCH(bool, count)};
  Span **regions = inference.regions;
  for (size_t slot = 0; slot < count; slot++) {
    const Member *member = &pipeline->members[slot];
    regions[slot] = member->value && member->last_step != slot
                        ? regions[member->last_step]
                        : SCRATCH(Span, member->source->rank);
    for (int axis = 0; shapes[slot] && axis < member->source->rank; axis++) {
      regions[slot][axis] = counting(size_to_uop(shapes[slot]->items[axis], DT_INT64));
      require(&inference, uop_at_most(number(0), regions[slot][axis].high));
    }
  }
  inference.is_fixed[0] = true;
  for (size_t slot = count; slot-- > 1;) {
    const Member *member = &pipeline->members[slot];
    if (member->value && member->first_step == member->last_step)
      inference.values[slot] = walk(&inference, NULL, member->value);
  }
  for (size_t slot = 0; slot < count; slot++) {
    const Member *member = &pipeline->members[slot];
    if (!member->value || !member->is_needed) continue;
    if (member_is_stored(pipeline, slot) && member->last_step == slot)
      settle_region(&inference, slot);
    if (!member->source->previous) walk(&inference, member, member->value);
  }
  return inference;
}

static bool varies(const UOp *end) { return end && uop_min(end) != uop_max(end); }

void mark_varying_axes(Pipeline *pipeline, const Box *const *shapes) {
  Inference inference = inferred(pipeline, shapes);
  for (Member *member = pipeline->members; member < pipeline->members + pipeline->count; member++)
    for (int axis = 0; axis < member->source->rank; axis++) {
      Span span = region_of(&inference, member)[axis];
      member->varying_axes |= (uint64_t)(varies(span.low) || varies(span.high)) << axis;
    }
}

SymbolicSizes symbolic_sizes(Pipeline *pipeline, const Box *const *shapes) {
  Inference inference = inferred(pipeline, shapes);
  for (size_t slot = 0; slot < pipeline->count; slot++)
    if (!pipeline->members[slot].value || member_is_stored(pipeline, slot))
      give_values(&inference, slot);
  int rank = pipeline->members->source->rank;
  Size *shape = SCRATCH(Size, rank);
  for (int axis = 0; axis < rank; axis++)
    shape[axis] =
        shapes[0] ? shapes[0]->items[axis] : size_from_uop(span_length(inference.regions[0][axis]));
  inference.found.shape = box_new(ARG_TUPLE, shape, (size_t)rank);
  return inference.found;
}
