// From a Func's expression to a loop nest, as codegen/nest/loopify.h describes one.
#include "codegen/nest/region.h"
#include "func/pipeline.h"
#include "ir/build.h"
#include "rewrite/linear.h"
#include "rewrite/simplify.h"

// Inlining can take exponential time, if each Func reads the one before at unlike indices.
enum { MOST_INLINED_NODES = 1 << 17 };

// A Func with values for some of its Vars, which are the sources of `key`. The others are `unset`.
typedef struct {
  size_t slot;
  UOp *key;
  Map values;
} Site;

typedef struct {
  UOp *node;
  Site *site, *inner; // `inner` is where a READ or a REDUCE finds its value
} Task;

typedef struct {
  Order order;
  uint64_t *sets;
} FreeVars;

typedef struct {
  const Pipeline *pipeline;
  size_t own_slot;
  DType index_type;
  UOp *unset;
  UOp *partial; // of one with partials: the range that says which, or NULL
  UOp *order;   // of an update: the term of its own addresses that keeps loops in order, or NULL
  UOp *pure_loops[MAX_VARS]; // of an update: the range that runs over each axis, or NULL
  Map sites;
  FreeVars *free_vars;   // for each member, made on first use
  LIST(Arg) range_names; // by number; None for a loop of a Func that is inlined
} Inliner;

static const UOp *vars_at(const Inliner *state, size_t slot) {
  return state->pipeline->members[slot].source->vars;
}

static Site *site_at(Inliner *state, size_t slot, UOp *const *values) {
  UOp *key =
      uop_new(OP_NOOP, DT_VOID, values, vars_at(state, slot)->source_count, arg_int((int64_t)slot));
  Site *site = map_get(&state->sites, key);
  if (!site) {
    site = SCRATCH(Site, 1);
    *site = (Site){slot, key, {0}};
    map_set(&state->sites, key, site);
  }
  return site;
}

static Site *site_of_element(Inliner *state, size_t slot, UOp *const *indices) {
  UOp *values[MAX_VARS];
  for (int i = 0; i < (int)vars_at(state, slot)->source_count; i++)
    values[i] = i < state->pipeline->members[slot].source->loop_count ? indices[i] : state->unset;
  return site_at(state, slot, values);
}

static uint32_t position_of(const UOp *vars, const UOp *var) {
  uint32_t position = 0;
  while (vars->src[position] != var) position++;
  return position;
}

static UOp *new_loop(Inliner *state, size_t slot, const UOp *var, UOp *length) {
  LIST_PUSH(state->range_names, slot == state->own_slot ? var->arg : NO_ARG);
  return uop_range(int_like(length, 0), length, (int64_t)state->range_names.count - 1);
}

static UOp *with_sizes(UOp *original, UOp *copy, void *context) {
  const Pipeline *pipeline = ((const Inliner *)context)->pipeline;
  if (original->op != OP_READ) return copy;
  return uop_cast(member_size(pipeline, slot_read_by(pipeline, original),
                              (int)arg_item(original->arg, 1).integer),
                  DT_INT32);
}

// The limits hold already. Stating them gives the loop its bounds.
static UOp *reduced_length(Inliner *state, const UOp *var) {
  UOp *length = tidy(graph_map(var_extent(var), with_sizes, state));
  if (length->op == OP_CONST) return uop_int(state->index_type, MAX(uop_min(length), 0));
  if (uop_min(length) < 1) length = uop_by(OP_MAX, length, 1);
  if (!state->pipeline->is_large && uop_max(length) > SMALL_SIZE)
    length = uop_minimum(length, int_like(length, SMALL_SIZE));
  return tidy(cast_by_terms(length, state->index_type));
}

// `offsets` count from the start of each axis.
static UOp *address_of(const Inliner *state, size_t slot, UOp *const *offsets) {
  const Source *source = state->pipeline->members[slot].source;
  UOp *offset = uop_int(state->index_type, 0),
      *copy = slot == state->own_slot ? state->partial : NULL;
  for (int axis = 0; axis < source->rank; axis++)
    offset = axis
                 ? uop_add(uop_mul(offset, member_size(state->pipeline, slot, axis)), offsets[axis])
                 : offsets[axis];
  for (int axis = 0; copy && axis < source->rank; axis++)
    copy = uop_mul(copy, member_size(state->pipeline, slot, axis));
  if (copy) offset = uop_add(offset, copy);
  if (slot == state->own_slot && state->order) offset = uop_add(offset, state->order);
  if (state->pipeline->members[slot].site) {
    UOpList all = {0};
    for (int axis = 0; axis < source->rank; axis++) LIST_PUSH(all, offsets[axis]);
    if (slot == state->own_slot && state->order) LIST_PUSH(all, state->order);
    offset = coordinates(state->index_type, all.items, all.count);
    slot = state->pipeline->members[slot].first_step;
  }
  return uop_index(uop_new(OP_DEFINE_GLOBAL, dtype_pointer(source->dtype, SPACE_GLOBAL), NULL, 0,
                           arg_int((int64_t)slot)),
                   offset, NULL);
}

// Returns the LOAD of a source that is stored. Otherwise it finds the site of the element.
static UOp *begin_read(Inliner *state, Task *task) {
  const Pipeline *pipeline = state->pipeline;
  const UOp *read = task->node;
  size_t slot = slot_read_by(pipeline, read);
  if (pipeline->members[slot].source == pipeline->members[state->own_slot].source->previous)
    slot = state->own_slot;
  bool is_stored = !pipeline->members[slot].value || member_is_stored(pipeline, slot);
  UOp *indices[MAX_VARS] = {0};
  for (uint32_t axis = 0; axis < read->source_count; axis++) {
    indices[axis] = tidy(uop_cast(map_get(&task->site->values, read->src[axis]), DT_INT32));
    if (is_stored)
      indices[axis] = uop_subtract(cast_by_terms(indices[axis], state->index_type),
                                   member_start(pipeline, slot, (int)axis));
    if (slot == state->own_slot && state->pure_loops[axis]) indices[axis] = state->pure_loops[axis];
  }
  if (is_stored) return UOP(OP_LOAD, read->dtype, address_of(state, slot, indices));
  task->inner = site_of_element(state, slot, indices);
  return NULL;
}

// A reduction is made at the site that has only the Vars which it uses, so that it is made once.
static Site *home_of(Inliner *state, const UOp *reduce, const Site *site) {
  FreeVars *known = &state->free_vars[site->slot];
  if (!known->sets) {
    known->order = toposort(state->pipeline->members[site->slot].value);
    known->sets = free_vars(&known->order, vars_at(state, site->slot));
  }
  uint64_t used = known->sets[order_position(&known->order, reduce)];
  UOp *values[MAX_VARS];
  for (uint32_t i = 0; i < site->key->source_count; i++)
    values[i] = used >> i & 1 ? site->key->src[i] : state->unset;
  return site_at(state, site->slot, values);
}

static Site *inside_loops(Inliner *state, const UOp *reduce, const Site *site) {
  UOp *values[MAX_VARS];
  memcpy(values, site->key->src, site->key->source_count * sizeof(UOp *));
  for (uint32_t i = 1; i < reduce->source_count; i++) {
    const UOp *var = reduce->src[i];
    values[position_of(vars_at(state, site->slot), var)] =
        uop_cast(new_loop(state, site->slot, var, reduced_length(state, var)), DT_INT32);
  }
  return site_at(state, site->slot, values);
}

static UOp *closed_reduction(const Inliner *state, const UOp *reduce, const Site *inner) {
  UOp *sources[MAX_VARS + 1] = {map_get(&inner->values, reduce->src[0])};
  for (uint32_t i = 1; i < reduce->source_count; i++) {
    UOp *value = inner->key->src[position_of(vars_at(state, inner->slot), reduce->src[i])];
    sources[i] = value->op == OP_CAST ? value->src[0] : value;
  }
  return uop_new(OP_REDUCE, reduce->dtype, sources, reduce->source_count, reduce->arg);
}

// A minimum of Vars is spelled with complements, as they could have any value. Index arithmetic can
// see through the same thing as a sum.
static UOp *as_arithmetic(UOp *node) {
  if (node->op != OP_XOR || node->dtype != DT_INT32 || !uop_equals(node->src[1], -1) ||
      uop_min(node->src[0]) == INT32_MIN)
    return node;
  return uop_by(OP_ADD, uop_negate(node->src[0]), -1);
}

// Returns the node's value, or else NULL and what must be evaluated first.
static UOp *advance(Inliner *state, Task *task, Task *needed) {
  UOp *node = task->node;
  Site *site = task->site;
  if (node->op == OP_RANGE) return site->key->src[position_of(vars_at(state, site->slot), node)];
  if (node->op == OP_READ && reads_size(node)) return with_sizes(node, node, state);
  if (node->op == OP_REDUCE) {
    if (task->inner) return closed_reduction(state, node, task->inner);
    Site *home = home_of(state, node, site);
    if (home == site) task->inner = inside_loops(state, node, site);
    *needed = home == site ? (Task){.node = node->src[0], task->inner} : (Task){.node = node, home};
    return map_get(&home->values, node);
  }
  for (uint32_t i = 0; i < node->source_count; i++) {
    *needed = (Task){.node = node->src[i], site};
    if (!map_get(&site->values, node->src[i])) return NULL;
  }
  if (node->op != OP_READ) return as_arithmetic(uop_remap(node, &site->values));
  UOp *load = task->inner ? NULL : begin_read(state, task);
  if (load) return load;
  *needed = (Task){.node = state->pipeline->members[task->inner->slot].value, task->inner};
  return map_get(&task->inner->values, needed->node);
}

static UOp *evaluate(Inliner *state, UOp *root, Site *site) {
  LIST(Task) tasks = {0};
  LIST_PUSH(tasks, (Task){.node = root, site});
  for (size_t inlined = 0; tasks.count;) {
    Task *task = &LIST_LAST(tasks), needed = {0};
    UOp *value = advance(state, task, &needed);
    if (!value) {
      LIST_PUSH(tasks, needed);
      continue;
    }
    map_set(&task->site->values, task->node, value);
    tasks.count--;
    if (task->site->slot != state->own_slot && ++inlined > MOST_INLINED_NODES)
      fail(ERROR_VALUE, "inlining makes %s too large: apply compute_root() to Funcs that it reads",
           source_title(state->pipeline->members[state->own_slot].source));
  }
  return map_get(&site->values, root);
}

static UOp *stores_of_update(Inliner *state, UOp *pairs, Site *site) {
  const UOp *values = evaluate(state, pairs, site);
  UOpList stores = {0};
  for (uint32_t i = 0; i < values->source_count; i += 2)
    LIST_PUSH(stores, UOP(OP_STORE, DT_VOID, values->src[i]->src[0], values->src[i + 1]));
  return uop_sink(stores.items, stores.count);
}

static Arg partial_name(void) { return arg_string("(partial)"); }

// Makes the loop over one partial's share of a Var. The last share takes the remainder.
static UOp *share_of(Inliner *state, const UOp *var, int partials, UOp **start) {
  UOp *length = reduced_length(state, var), *share = uop_by(OP_IDIV, length, partials);
  LIST_PUSH(state->range_names, partial_name());
  state->partial = uop_range(int_like(length, 0), int_like(length, partials), 0);
  *start = uop_mul(state->partial, share);
  UOp *rest =
      uop_mul(uop_by(OP_IDIV, state->partial, partials - 1), uop_by(OP_MOD, length, partials));
  return new_loop(state, state->own_slot, var, tidy(uop_by(OP_MAX, uop_add(share, rest), 1)));
}

static Arg prefixed(Arg item, Arg tuple) {
  Arg *items = SCRATCH(Arg, tuple.box->count + 1);
  items[0] = item;
  memcpy(items + 1, tuple.box->items, tuple.box->count * sizeof(Arg));
  return arg_tuple(items, tuple.box->count + 1);
}

// Puts a parallel loop over the partials around the others.
static UOp *in_partials(UOp *nest, UOp *partial, Arg *details) {
  UOpList sources = {0};
  for (uint32_t i = 0; i < nest->source_count; i++) {
    LIST_PUSH(sources, nest->src[i]);
    if (!i) LIST_PUSH(sources, partial);
  }
  Arg items[DETAIL_COUNT];
  memcpy(items, details->box->items, sizeof items);
  items[DETAIL_VAR_NAMES] = prefixed(partial_name(), items[DETAIL_VAR_NAMES]);
  items[DETAIL_RANK].integer++;
  items[DETAIL_DIRECTIVES] =
      prefixed(TUPLE(arg_string("parallel"), TUPLE(partial_name()), arg_tuple(NULL, 0)),
               items[DETAIL_DIRECTIVES]);
  *details = arg_tuple(items, DETAIL_COUNT);
  return uop_new(OP_END, DT_VOID, sources.items, sources.count, NO_ARG);
}

static Arg whole_axes_of(const Pipeline *pipeline, const Member *member) {
  if (!member->site || member->first_step == member->last_step) return NO_ARG;
  int64_t all = ((int64_t)1 << member->source->rank) - 1, always_pure = all;
  for (const Source *step = pipeline->members[member->last_step].source; step->previous;
       step = step->previous) {
    int64_t pure = 0;
    for (int loop = 0; loop < step->pure_count; loop++)
      pure |= (int64_t)1 << axis_of_loop(step, loop);
    always_pure &= pure;
  }
  return arg_int(all & ~always_pure);
}

static UOp *nest_of(const Pipeline *pipeline, size_t slot, size_t consumer, Arg *details) {
  const Member *member = &pipeline->members[slot];
  const Source *func = member->source;
  Inliner state = {pipeline, slot, pipeline->is_large ? DT_INT64 : DT_INT32, uop_sink(NULL, 0),
                   .free_vars = SCRATCH(FreeVars, pipeline->count)};
  UOp *loops[MAX_VARS + 1] = {0}, *indices[MAX_VARS] = {0};
  for (int loop = 0; loop < func->loop_count; loop++) {
    const UOp *var = func->vars->src[loop];
    int axis = axis_of_loop(func, loop);
    UOp *start = axis < 0 ? NULL : member_start(pipeline, slot, axis);
    UOp *range = loops[1 + loop] =
        !loop && member->partials
            ? share_of(&state, var, member->partials, &start)
            : new_loop(&state, slot, var,
                       axis < 0 ? reduced_length(&state, var) : member_size(pipeline, slot, axis));
    if (axis >= 0) state.pure_loops[axis] = range;
    indices[loop] = tidy(uop_cast(start ? uop_add(range, start) : range, DT_INT32));
    if (!schedule_root(pipeline->members[slot].schedule, var->arg)->is_ordered) continue;
    UOp *term = uop_unary(OP_ORDERED, range);
    state.order = state.order ? uop_add(state.order, term) : term;
  }
  Site *site = site_of_element(&state, slot, indices);
  UOp *value = pipeline->members[slot].value;
  loops[0] = func->previous
                 ? stores_of_update(&state, value, site)
                 : uop_sink(SOURCES(UOP(OP_STORE, DT_VOID, address_of(&state, slot, loops + 1),
                                        evaluate(&state, value, site))));
  *details = TUPLE(arg_box(func->name), arg_box(source_var_names(func)), arg_int(func->loop_count),
                   directives_with_consumer(member->directives, member->schedule->computed.func,
                                            (int64_t)consumer),
                   arg_tuple(state.range_names.items, state.range_names.count),
                   whole_axes_of(pipeline, member));
  UOp *nest = uop_new(OP_END, DT_VOID, loops, func->loop_count + 1, NO_ARG);
  return tidy(state.partial ? in_partials(nest, state.partial, details) : nest);
}

UOp *kernel_graph_of(const Pipeline *pipeline, size_t slot) {
  if (pipeline->members[slot].graph) return pipeline->members[slot].graph;
  size_t end = pipeline->members[slot].has_producers ? pipeline->count : slot + 1;
  size_t *places = SCRATCH(size_t, end - slot);
  Arg *items = SCRATCH(Arg, DETAIL_COUNT + end - slot), *details = items + DETAIL_COUNT - 1;
  UOpList nests = {0};
  for (size_t at = slot; at < end; at++) {
    const Member *member = &pipeline->members[at];
    if (member->kernel != slot || !member->is_needed || (member->is_idle && at != slot)) continue;
    size_t place = places[at - slot] = nests.count;
    UOp *nest = nest_of(pipeline, at, place ? places[member->consumer - slot] : 0, &details[place]);
    LIST_PUSH(nests, nest);
  }
  memcpy(items, details->box->items, DETAIL_COUNT * sizeof(Arg));
  return uop_new(OP_KERNEL, DT_VOID, SOURCES(uop_sink(nests.items, nests.count)),
                 arg_tuple(items, DETAIL_COUNT - 1 + nests.count));
}
