// Bounds inference. The sizes of one run are known, so this is interval arithmetic on numbers: each
// Var and each element that is read becomes a variable, and the simplifier gives the bounds.
#include "func/pipeline.h"
#include "func/update.h"
#include "ir/alu.h"
#include "ir/build.h"
#include "ir/print.h"
#include "rewrite/simplify.h"

static const char *interval_string(Interval span) {
  Text text = {0};
  text_int(&text, span.low);
  text_put(&text, " to ");
  text_int(&text, span.high);
  return span.low <= span.high ? text_string(&text) : "nothing";
}

static UOp *size_read(const Pipeline *pipeline, const UOp *read) {
  const Member *input = &pipeline->members[slot_read_by(pipeline, read)];
  return uop_int(DT_INT32, interval_length(input->region[arg_item(read->arg, 1).integer]));
}

static UOp *with_sizes(UOp *original, UOp *copy, void *pipeline) {
  return original->op == OP_READ ? size_read(pipeline, original) : copy;
}

Interval span_of_var(Pipeline *pipeline, const UOp *var) {
  UOp *extent = simplify(graph_map(var_extent(var), with_sizes, pipeline));
  if (extent->op != OP_CONST)
    fail(ERROR_VALUE, "the extent of '%.100s' does not evaluate to an integer",
         arg_chars(var->arg));
  UOp *end = pipeline->is_guessed ? NULL : domain_end(var);
  if (end && uop_min(simplify(graph_map(end, with_sizes, pipeline))) - 1 > INT32_MAX)
    fail(ERROR_OVERFLOW, "'%.100s' goes past the range of int32", arg_chars(var->arg));
  pipeline->is_large |= uop_min(extent) > SMALL_SIZE;
  return (Interval){0, MAX(uop_min(extent), 0) - 1};
}

// What an empty reduction would read need not exist, and a read could be hoisted out of its loop.
static UOp *without_empty_reductions(UOp *original, UOp *copy, void *pipeline) {
  for (uint32_t i = 1; original->op == OP_REDUCE && i < original->source_count; i++)
    if (!interval_length(span_of_var(pipeline, original->src[i])))
      return uop_scalar(copy->dtype, alu_identity((Op)copy->arg.bits, copy->dtype));
  return copy;
}

typedef struct {
  Pipeline *pipeline;
  const Member *member;
  bool is_within_region; // then reads are noted too; otherwise the axes can have any value
  int64_t unknowns;
  Map reals; // of each float that is made
} Walk;

static Interval all_of(DType t) {
  return dtype_is_exact(t) ? (Interval){dtype_min(t), dtype_max(t)} : (Interval){0, 0};
}

static UOp *unknown(Walk *walk, DType t, Interval span) {
  Arg name = arg_string(format_string("%lld", (long long)walk->unknowns++));
  return dtype_is_exact(t)
             ? uop_variable(t, name, arg_wide(span.low), arg_wide(span.high))
             : uop_variable(t, name, arg_float(-__builtin_inf()), arg_float(__builtin_inf()));
}

static bool is_within(Interval part, Interval whole) {
  return part.low >= whole.low && part.high <= whole.high;
}

// Returns false if the axis goes on for ever.
static bool find_limits(Pipeline *pipeline, const Member *member, int axis, Interval *limits) {
  member = &pipeline->members[member->first_step];
  if (!member->schedule) {
    *limits = member->region[axis];
    return true;
  }
  const NamedLoop *root = member->schedule->roots.items[axis];
  const UOp *var = member->source->vars->src[axis];
  *limits = var_extent(var) ? span_of_var(pipeline, var) : all_of(DT_INT32);
  if (!root->is_bound) return var_extent(var);
  Interval bound = {root->start, root->start + root->extent - 1};
  if (!is_within(bound, *limits))
    refuse_schedule(member->schedule, "bound", root->name,
                    format_string("the Var has only %s", interval_string(*limits)));
  *limits = bound;
  return true;
}

static void note_read(const Walk *walk, const UOp *read, const UOp *bounded) {
  Member *target = &walk->pipeline->members[slot_read_by(walk->pipeline, read)];
  for (int axis = 0; axis < target->source->rank; axis++) {
    Interval span = uop_interval(simplify(bounded->src[axis])), limits;
    find_limits(walk->pipeline, target, axis, &limits);
    if (!target->last_step) limits = target->region[axis];
    if (!is_within(span, limits) && !walk->pipeline->is_guessed) {
      Text index = {0};
      print_formula(&index, read->src[axis]);
      fail(ERROR_INDEX, "%s %s %s along axis %d of %s, which has %s; the index is %.100s",
           source_title(walk->member->source),
           walk->member->source->previous && walk->member->value->src[0] == read ? "writes"
                                                                                 : "reads",
           interval_string(span), axis, source_title(target->source), interval_string(limits),
           text_string(&index));
    }
    Interval *region = &target->region[axis];
    if (target->schedule)
      *region = target->is_needed || target->last_step == walk->member->last_step
                    ? (Interval){MIN(region->low, span.low), MAX(region->high, span.high)}
                    : span;
  }
  target->is_needed = true;
}

static Reals reals_in(const Walk *walk, const UOp *node) {
  const Reals *known = map_get(&walk->reals, node);
  return known ? *known : any_real();
}

static UOp *noting_reals(Walk *walk, UOp *node, Reals reals) {
  if (dtype_is_float(node->dtype))
    map_set(&walk->reals, node, memcpy(SCRATCH(Reals, 1), &reals, sizeof reals));
  return node;
}

static bool is_magnitude(const UOp *node) {
  return node->op == OP_MAX && node->src[1]->op == OP_NEG && node->src[1]->src[0] == node->src[0] &&
         (dtype_is_float(node->dtype) || bounds_prove_no_wrap(node->src[1]));
}

// Whether it is `a < 0 ? a + n : a`, which gives a remainder the sign of its divisor.
static bool lifts_negatives(const UOp *node) {
  if (node->op != OP_WHERE) return false;
  const UOp *test = node->src[0], *lifted = node->src[1], *a = node->src[2];
  return test->op == OP_CMPLT && test->src[0] == a && uop_equals(test->src[1], 0) &&
         lifted->op == OP_ADD && lifted->src[0] == a && bounds_prove_no_wrap(lifted);
}

// Of an integer. These are the ways to limit an index that a node's own bounds do not follow.
static UOp *tightened(Walk *walk, UOp *node) {
  Interval span = uop_interval(node);
  if (is_magnitude(node)) {
    span.low = MAX(span.low, 0);
  } else if (lifts_negatives(node)) {
    span.low = MAX(span.low, MIN(uop_min(node->src[1]), 0));
    span.high = MIN(span.high, MAX(uop_max(node->src[1]->src[1]) - 1, uop_max(node->src[2])));
  } else if (node->op == OP_XOR && !dtype_min(node->dtype) &&
             uop_min(node->src[1]) == dtype_max(node->dtype)) {
    Wide most = dtype_max(node->dtype); // an unsigned minimum is made of complements
    span = (Interval){most - uop_max(node->src[0]), most - uop_min(node->src[0])};
  }
  return is_within(uop_interval(node), span) ? node : unknown(walk, node->dtype, span);
}

static UOp *of_arithmetic(Walk *walk, UOp *node) {
  Reals operands[3] = {0};
  for (uint32_t i = 0; i < MIN(node->source_count, 3); i++)
    operands[i] = reals_in(walk, node->src[i]);
  if (dtype_is_float(node->dtype)) {
    Reals reals = reals_of(node, operands);
    if (is_magnitude(node)) reals.low = MAX(reals.low, 0);
    return noting_reals(walk, node, reals);
  }
  if (!dtype_is_int(node->dtype)) return node;
  if (node->op != OP_CAST || !dtype_is_float(node->src[0]->dtype)) return tightened(walk, node);
  if (isinf(operands->low) && isinf(operands->high)) return node;
  UOp *folded = simplify(node);
  return folded->op == OP_CONST ? folded
                                : unknown(walk, node->dtype, reals_as_integers(node, *operands));
}

static UOp *bounded(UOp *original, UOp *copy, void *context) {
  Walk *walk = context;
  const Source *func = walk->member->source;
  if (original->op == OP_REDUCE) return unknown(walk, copy->dtype, all_of(copy->dtype));
  if (original->op == OP_RANGE) {
    for (int loop = 0; loop < func->loop_count; loop++) {
      int axis = func->vars->src[loop] == original ? axis_of_loop(func, loop) : -1;
      if (axis >= 0)
        return unknown(walk, DT_INT32,
                       walk->is_within_region ? walk->member->region[axis] : all_of(DT_INT32));
    }
    return unknown(walk, DT_INT32, span_of_var(walk->pipeline, original));
  }
  if (original->op != OP_READ) return of_arithmetic(walk, copy);
  if (reads_size(original)) return size_read(walk->pipeline, original);
  if (walk->is_within_region) note_read(walk, original, copy);
  const Member *target = &walk->pipeline->members[slot_read_by(walk->pipeline, original)];
  return noting_reals(walk, unknown(walk, copy->dtype, target->values), target->reals);
}

static void find_values(Pipeline *pipeline, Member *member) {
  Walk walk = {.pipeline = pipeline, member};
  UOp *value = graph_map(member->value, bounded, &walk);
  member->reals = reals_in(&walk, value);
  if (dtype_is_exact(value->dtype)) member->values = uop_interval(simplify(value));
}

static void set_shape(Pipeline *pipeline, size_t slot, const Box *shape) {
  Member *member = &pipeline->members[slot];
  const Source *source = pipeline->members[member->first_step].source;
  if (shape && (int)shape->count != source->rank)
    fail(ERROR_VALUE, "%s has %d axes, so it cannot have the shape %s", source_title(source),
         source->rank, sizes_string(shape->items, shape->count));
  for (int axis = 0; axis < source->rank; axis++) {
    Interval limits = {0};
    bool is_limited = !slot && find_limits(pipeline, member, axis, &limits);
    if (!shape && !is_limited)
      fail(ERROR_VALUE, "%s needs a shape, because its axis '%.100s' is not bound",
           source_title(source), arg_chars(source->vars->src[axis]->arg));
    bool is_given = shape && !(is_limited && pipeline->is_guessed);
    Arg size = is_given ? shape->items[axis] : arg_int(interval_length(limits));
    if (shape && (size.kind != ARG_INT || size.bits > INT32_MAX))
      fail(ERROR_VALUE, "each size of %s must be from 0 to 2**31 - 1, not %s", source_title(source),
           sizes_string(shape->items, shape->count));
    member->region[axis] = (Interval){0, size.integer - 1};
    if (is_limited && (limits.low || limits.high != size.integer - 1))
      fail(ERROR_VALUE, "the axis '%.100s' of %s is bound to %s, but the output has %s",
           arg_chars(source->vars->src[axis]->arg), source_title(source), interval_string(limits),
           interval_string(member->region[axis]));
    if (shape && slot && source->sizes->items[axis].kind == ARG_INT &&
        !arg_same(source->sizes->items[axis], size))
      fail(ERROR_VALUE, "%s has changed to the shape %s since it was read", source_title(source),
           sizes_string(shape->items, shape->count));
  }
}

static void note_storage(Pipeline *pipeline, const Member *step) {
  double elements = 1;
  const Member *member = &pipeline->members[step->first_step];
  for (int axis = 0; axis < member->source->rank; axis++) {
    Interval span = member->region[axis];
    if (interval_length(span) > INT32_MAX)
      fail(ERROR_INDEX, "%s is read from %s along its axis '%.100s', which is too much to store",
           source_title(member->source), interval_string(span),
           arg_chars(member->source->vars->src[axis]->arg));
    elements *= (double)MAX(interval_length(span), 1);
    pipeline->is_large |= wide_abs(span.low) > SMALL_SIZE / 2;
  }
  // A fused loop also counts what splits have rounded up, each to less than twice as much.
  for (int i = 0;
       step->schedule && step->schedule->fusions.count && i < step->schedule->split_count; i++)
    elements *= 2;
  pipeline->is_large |= elements > SMALL_SIZE;
}

// A Func's region must hold all that its updates touch, which can depend on that region.
static void grow_for_updates(Pipeline *pipeline, Member *last) {
  int rank = last->source->rank;
  Interval *before = SCRATCH(Interval, rank);
  for (int round = 0;; round++) {
    memcpy(before, last->region, (size_t)rank * sizeof(Interval));
    for (Member *step = last; step->source->previous;) {
      if (!step->is_idle)
        graph_map(step->value, bounded, &(Walk){.pipeline = pipeline, step, true});
      step = &pipeline->members[map_get_index(&pipeline->slots, step->source->previous)];
      step->is_needed = true;
    }
    if (!memcmp(before, last->region, (size_t)rank * sizeof(Interval))) return;
    if (round > rank)
      fail(ERROR_INDEX, "the updates of %s touch more of it the more is computed: bound() its axes",
           source_title(last->source));
  }
}

void pipeline_set_sizes(Pipeline *pipeline, const Box *const *shapes) {
  pipeline->is_sized = true;
  for (size_t slot = pipeline->count; slot-- > 0;) {
    Member *member = &pipeline->members[slot];
    member->is_needed = !slot;
    member->values = all_of(member->source->dtype);
    member->reals = any_real();
    if (!member->value || !slot) set_shape(pipeline, slot, shapes[slot]);
    if (!member->value) continue;
    if ((int)member->source->vars->source_count > member->source->loop_count)
      member->value = graph_map(member->value, without_empty_reductions, pipeline);
    const Source *source = member->source;
    for (int loop = source->pure_count; source->previous && loop < source->loop_count; loop++)
      member->is_idle |= !interval_length(span_of_var(pipeline, source->vars->src[loop]));
    if (slot && member->first_step == member->last_step) find_values(pipeline, member);
  }
  for (int axis = 0; axis < pipeline->members->source->rank; axis++)
    pipeline->members->is_needed &= interval_length(pipeline->members->region[axis]) > 0;
  for (size_t slot = 0; slot < pipeline->count; slot++) {
    Member *member = &pipeline->members[slot];
    bool is_stored = member_is_stored(pipeline, slot);
    Interval limits;
    for (int axis = 0; is_stored && axis < member->source->rank; axis++)
      if (find_limits(pipeline, member, axis, &limits)) member->region[axis] = limits;
    if (is_stored && member->last_step == slot && member->first_step != slot)
      grow_for_updates(pipeline, member);
    if (is_stored || !member->value) note_storage(pipeline, member);
    if (member->value && member->is_needed && !member->source->previous)
      graph_map(member->value, bounded, &(Walk){.pipeline = pipeline, member, true});
  }
}
