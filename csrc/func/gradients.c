#include "func/gradients.h"

#include "func/update.h"
#include "ir/alu.h"
#include "ir/build.h"
#include "tensor/graph/custom.h"

// A step is evaluated for all points at once, in tensors that have an axis for each of its Vars.
typedef struct {
  Pipeline *pipeline;
  Arg device;
  UOp **wholes; // for each member that is done: its region
  const Member *member;
  Map values;
} Translator;

static _Noreturn void refuse_gradient(const Member *member, const char *reason) {
  fail(ERROR_RUNTIME, "no gradient can flow through %s, %s: detach() its inputs, or use realize()",
       source_title(member->source), reason);
}

static int axis_of_var(const Translator *state, const UOp *var) {
  int axis = 0;
  while (state->member->source->vars->src[axis] != var) axis++;
  return axis;
}

static Interval span_of(const Translator *state, int var) {
  const Source *step = state->member->source;
  int axis = axis_of_loop(step, var);
  return axis >= 0 ? state->member->region[axis]
                   : span_of_var(state->pipeline, step->vars->src[var]);
}

// Full length along the axes that have a bit, and 1 along the rest.
static Arg shape_along(const Translator *state, uint64_t axes) {
  Size shape[MAX_RANK];
  uint32_t rank = state->member->source->vars->source_count;
  for (uint32_t var = 0; var < rank; var++)
    shape[var] = arg_int(axes >> var & 1 ? interval_length(span_of(state, (int)var)) : 1);
  return arg_tuple(shape, rank);
}

static UOp *everywhere(const Translator *state, UOp *scalar) {
  return tensor_literal(state->device, scalar, shape_along(state, 0));
}

static UOp *plus(const Translator *state, UOp *indices, Wide offset) {
  if (!offset) return indices;
  return tensor_alu(OP_ADD, SOURCES(indices, everywhere(state, int_like(indices, offset))));
}

static UOp **offsets_of(const Translator *state, const UOp *read) {
  const Member *target = &state->pipeline->members[slot_read_by(state->pipeline, read)];
  UOp **offsets = SCRATCH(UOp *, read->source_count);
  for (uint32_t axis = 0; axis < read->source_count; axis++)
    offsets[axis] =
        plus(state, tensor_convert(map_get(&state->values, read->src[axis]), OP_CAST, DT_INT32),
             -target->region[axis].low);
  return offsets;
}

static UOp *of_read(const Translator *state, const UOp *read) {
  size_t slot = slot_read_by(state->pipeline, read);
  const Interval *region = state->pipeline->members[slot].region;
  if (reads_size(read))
    return everywhere(state,
                      uop_int(DT_INT32, interval_length(region[arg_item(read->arg, 1).integer])));
  if (!read->source_count)
    return tensor_move(state->wholes[slot], OP_RESHAPE, shape_along(state, 0));
  return tensor_gather(state->wholes[slot], offsets_of(state, read), read->source_count);
}

static UOp *spread_along(const Translator *state, UOp *value, uint64_t axes) {
  View view = tensor_view(value);
  for (int axis = 0; axis < view.rank; axis++)
    axes |= (uint64_t)!size_is(view.shape[axis], 1) << axis;
  return tensor_broadcast_to(value, shape_along(state, axes));
}

static UOp *translated(const Translator *state, UOp *node) {
  if (node->op == OP_CONST) return everywhere(state, node);
  if (node->op == OP_READ) return of_read(state, node);
  if (node->op == OP_RANGE) {
    int axis = axis_of_var(state, node);
    UOp *positions = tensor_positions(state->device, shape_along(state, (uint64_t)1 << axis), axis);
    return plus(state, tensor_convert(positions, OP_CAST, DT_INT32), span_of(state, axis).low);
  }
  UOp *first = map_get(&state->values, node->src[0]);
  if (node->op == OP_CAST || node->op == OP_BITCAST)
    return tensor_convert(first, node->op, node->dtype);
  if (node->op == OP_REDUCE) {
    uint32_t axes = 0;
    for (uint32_t i = 1; i < node->source_count; i++)
      axes |= 1u << axis_of_var(state, node->src[i]);
    return tensor_reduce(spread_along(state, first, axes), (Op)node->arg.bits, axes);
  }
  UOp *operands[3];
  for (uint32_t i = 0; i < node->source_count; i++)
    operands[i] = map_get(&state->values, node->src[i]);
  return tensor_alu(node->op, operands, node->source_count);
}

static UOp *evaluate(Translator *state, UOp *root) {
  Order order = toposort(root);
  for (UOp **node = order.items; node < order.items + order.count; node++)
    if (!map_get(&state->values, *node)) map_set(&state->values, *node, translated(state, *node));
  return spread_along(state, map_get(&state->values, root),
                      ((uint64_t)1 << state->member->source->loop_count) - 1);
}

static UOp *scattered(Translator *state, UOp *whole, UOp *target, UOp *value, Op op) {
  UOp *values = evaluate(state, value);
  for (uint32_t axis = 0; axis < target->source_count; axis++) evaluate(state, target->src[axis]);
  if (target->source_count)
    return tensor_scatter(whole, values, offsets_of(state, target), target->source_count, op);
  UOp *total = tensor_reduce_away(values, op == OP_NOOP ? OP_ADD : op,
                                  (uint32_t)(((uint64_t)1 << tensor_view(values).rank) - 1));
  return op == OP_NOOP ? total : tensor_alu(op, SOURCES(whole, total));
}

static UOp *updated(Translator *state, UOp *whole) {
  const Member *step = state->member;
  const UOp *pairs = step->value;
  if (step->is_idle) return whole;
  if (step->schedule->commutes) {
    Fold fold = fold_of(pairs);
    UOp *identity = uop_scalar(whole->dtype, alu_identity(fold.op, whole->dtype));
    return scattered(state, whole, pairs->src[0], uop_where(fold.condition, fold.term, identity),
                     fold.op);
  }
  for (size_t i = 0; i < step->schedule->roots.count; i++)
    if (step->schedule->roots.items[i]->is_ordered)
      refuse_gradient(step,
                      format_string("which has an update that must go along '%.100s' in order",
                                    arg_chars(step->schedule->roots.items[i]->name)));
  for (uint32_t i = 0; i < pairs->source_count; i += 2)
    whole = scattered(state, whole, pairs->src[i], pairs->src[i + 1], OP_NOOP);
  return whole;
}

static UOp *whole_of(Translator *state) {
  const Member *member = state->member;
  const Source *step = member->source;
  double points = 1;
  for (int loop = 0; loop < step->loop_count; loop++)
    points *= (double)interval_length(span_of(state, loop));
  if (step->vars->source_count > MAX_RANK || points > INT32_MAX)
    refuse_gradient(member, "which has over 32 Vars, or is read over a box of 2**31 elements");
  if (step->previous)
    return updated(state, state->wholes[map_get_index(&state->pipeline->slots, step->previous)]);
  UOp *whole = evaluate(state, member->value);
  return tensor_move(whole, OP_RESHAPE, arg_tuple(tensor_view(whole).shape, (size_t)step->rank));
}

// Whether it is computed from a tensor that requires gradients.
static bool is_tracked(const Translator *state) {
  Order order = toposort(state->member->value);
  bool found = false;
  for (UOp **node = order.items; node < order.items + order.count; node++) {
    if ((*node)->op != OP_READ || reads_size(*node)) continue;
    UOp *whole = state->wholes[slot_read_by(state->pipeline, *node)];
    found |= whole && dtype_is_float(whole->dtype) && tensor_info(whole)->is_tracked;
  }
  return found;
}

// Values of unlike dtypes share memory as integers, which would stop gradients silently.
static bool packs_floats(const Member *member) {
  const UOp *vars = source_definition(member->source)->vars;
  if (!vars->source_count || strcmp(arg_chars(vars->src[0]->arg), "(value)") != 0) return false;
  Order order = toposort(member->value);
  for (UOp **node = order.items; node < order.items + order.count; node++)
    if ((*node)->op == OP_BITCAST && dtype_is_float((*node)->src[0]->dtype)) return true;
  return false;
}

static UOp **passed_on(UOp *const *given, void *data) {
  (void)data;
  return memcpy(SCRATCH(UOp *, 1), given, sizeof(UOp *));
}

UOp *with_gradients(Pipeline *pipeline, UOp *const *inputs, UOp *const *stored, Arg device) {
  UOp **wholes = SCRATCH(UOp *, pipeline->count);
  for (size_t slot = pipeline->count; slot-- > 0;) {
    const Member *member = &pipeline->members[slot];
    wholes[slot] = inputs[slot];
    if (!member->value || !member->is_needed) continue;
    Translator state = {pipeline, device, wholes, member, {0}};
    bool has_gradient = is_tracked(&state);
    if (has_gradient && packs_floats(member))
      refuse_gradient(member, "whose values have unlike dtypes");
    has_gradient &= dtype_is_float(member->source->dtype);
    wholes[slot] = stored[slot] && !has_gradient ? stored[slot] : whole_of(&state);
  }
  if (wholes[0] == stored[0]) return stored[0];
  UOpList values = {0}, arguments = {0};
  LIST_PUSH(values, stored[0]);
  LIST_PUSH(arguments, tensor_mark(wholes[0], OP_ALIAS));
  return *tensor_with_custom_rule(values, arguments, passed_on, NULL);
}
