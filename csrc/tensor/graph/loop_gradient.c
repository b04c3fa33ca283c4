// The gradient of a loop is a loop over the same rows in the other direction. Its states are the
// gradients of the states, and it reads what the first loop saved on each trip.
#include "tensor/graph/gradient.h"
#include "tensor/graph/hoist.h"

// A term of a fixed input's gradient, that is added up over the trips after the loop.
typedef struct {
  size_t parameter;
  UOpList views;    // from the term down to `sum`
  UOp *sum, *terms; // the same, unless the term is a sum itself
} StackedTerm;

typedef struct {
  UOp *call;
  LoopLayout layout;
  UOp *const *results, *const *parameters; // of the forward loop, as they were traced
  Loop loop;
  Map is_row;
  LIST(StackedTerm) terms;
} Backward;

static UOp *zeros_like(UOp *node) {
  return tensor_literal(tensor_device(node), uop_int(node->dtype, 0), tensor_shape(node));
}

static UOp *plus(UOp *so_far, UOp *part) {
  return so_far ? tensor_alu(OP_ADD, SOURCES(so_far, part)) : part;
}

static UOp *scattered_zeros(UOp *node) {
  node = without_reshapes(node);
  if (node->op != OP_SCATTER || !arg_same(arg_item(node->arg, 0), arg_op(OP_ADD))) return NULL;
  const UOp *target = without_reshapes(node->src[0]);
  bool is_zero =
      target->op == OP_CONTIGUOUS && target->src[0]->tensor->constant == int_like(node, 0);
  return is_zero ? node : NULL;
}

// The gradient of a gather goes straight into the total, so that a trip costs what it gathers.
static UOp *accumulated(UOp *total, UOp *term) {
  UOp *scatter = scattered_zeros(term);
  if (!scatter) return plus(total, term);
  UOp *sum = tensor_scatter(tensor_move(total, OP_RESHAPE, tensor_shape(scatter)), scatter->src[1],
                            scatter->src + 2, scatter->source_count - 2, OP_ADD);
  return tensor_move(sum, OP_RESHAPE, tensor_shape(total));
}

// The parameters that are wanted, and the states that come to depend on them.
static bool *active_parameters(const Backward *backward, const bool *is_wanted) {
  LoopLayout layout = backward->layout;
  bool *is_active = memcpy(SCRATCH(bool, layout.end), is_wanted, layout.end);
  Order order = {0};
  Map active = {0};
  for (size_t i = 0; i < layout.stacks; i++)
    order_extend(&order, backward->results[i], stops_gradients);
  for (bool has_grown = true; has_grown;) {
    for (size_t i = 0; i < layout.end; i++)
      if (is_active[i]) map_set(&active, backward->parameters[i], backward->parameters[i]);
    for (UOp **node = order.items; node < order.items + order.count; node++)
      for (uint32_t i = 0; !stops_gradients(*node) && i < (*node)->source_count; i++)
        if (map_get(&active, (*node)->src[i])) map_set(&active, *node, *node);
    has_grown = false;
    for (size_t i = 0; i < layout.stacks; i++)
      if (!is_active[i] && map_get(&active, backward->results[i])) is_active[i] = has_grown = true;
  }
  return is_active;
}

// The gradient of each parameter on one trip. A state gets a seed only once a gradient reaches it,
// since zeros could meet an infinite derivative.
static UOp **gradients_of_trip(const Backward *backward, UOp **seeds, const bool *is_active) {
  LoopLayout layout = backward->layout;
  UOpList targets = {0};
  for (size_t i = 0; i < layout.end; i++)
    if (is_active[i]) LIST_PUSH(targets, backward->parameters[i]);
  UOp **gradients = SCRATCH(UOp *, layout.end);
  for (bool has_grown = true; has_grown;) {
    UOp **found =
        gradients_from(backward->results, seeds, layout.scanned, targets.items, targets.count);
    has_grown = false;
    for (size_t i = 0; i < layout.end; i++) {
      gradients[i] = is_active[i] ? *found++ : NULL;
      if (i >= layout.stacks || !gradients[i] || seeds[i]) continue;
      seeds[i] = parameter_like(backward->parameters[i]);
      has_grown = true;
    }
  }
  return gradients;
}

static void add_forward_values(Backward *backward) {
  LoopLayout layout = backward->layout;
  Loop *loop = &backward->loop;
  Map states = {0};
  for (size_t i = 0; i < layout.stacks; i++) map_set(&states, backward->parameters[i], loop);
  for (size_t i = layout.stacks; i < layout.scanned; i++) {
    UOp *row = backward->results[i], *stack = call_sibling(backward->call, (uint32_t)i);
    if (!map_get(&states, row) && !is_saved_for_gradients(row)) continue;
    tensor_info(stack);
    LIST_PUSH(loop->scanned, (LoopInput){.inner = row, .outer = stack});
  }
  for (size_t i = layout.scanned; i < layout.end; i++) {
    LoopInputs *inputs = i < layout.fixed ? &loop->scanned : &loop->fixed;
    LIST_PUSH(*inputs, (LoopInput){backward->parameters[i], .outer = backward->call->src[i]});
  }
}

static bool is_input(const Loop *loop, const UOp *node) {
  for (size_t i = 0; i < loop->scanned.count; i++)
    if (loop->scanned.items[i].inner == node) return true;
  for (size_t i = 0; i < loop->fixed.count; i++)
    if (loop->fixed.items[i].inner == node) return true;
  return false;
}

static void add_row(Backward *backward, UOp *row) {
  LIST_PUSH(backward->loop.rows, row);
  map_set(&backward->is_row, without_reshapes(row), row);
}

static UOp *below_views(UOp *node) {
  while (node->tensor->base != node && node->op != OP_FORMULA && is_cheap_to_stack(node))
    node = node->src[0];
  return node;
}

static bool is_broadcast_factor(UOp *factor, UOp *product) {
  return factor->tensor->base == factor && !tensor_is_implicit(factor) &&
         tensor_size(factor) < tensor_size(product);
}

// One product of stacks does the work of an outer product on each trip, and far faster.
static bool stack_factors(Backward *backward, UOp *product) {
  if (product->op != OP_MUL || !is_cheap_to_stack(product) || is_input(&backward->loop, product))
    return false;
  UOp *factors[] = {below_views(product->src[0]), below_views(product->src[1])};
  if (!is_broadcast_factor(factors[0], product) || !is_broadcast_factor(factors[1], product))
    return false;
  for (size_t i = 0; i < COUNT_OF(factors); i++)
    if (!is_input(&backward->loop, factors[i])) add_row(backward, factors[i]);
  return true;
}

// Takes a term that is such a product, or else one that adds up what is stacked anyway.
static bool stack_term(Backward *backward, size_t parameter, UOp *node, bool is_for_products) {
  if (backward->loop.guard) return false;
  StackedTerm term = {.parameter = parameter};
  for (; op_is_movement(node->op) || node->op == OP_TWIN; node = node->src[0])
    if (node->op != OP_TWIN) LIST_PUSH(term.views, node);
  bool is_sum = node->op == OP_REDUCE_AXIS && arg_same(arg_item(node->arg, 0), arg_op(OP_ADD));
  term.sum = node;
  term.terms = is_sum ? node->src[0] : node;
  UOp *base = below_views(term.terms);
  if (is_for_products ? !stack_factors(backward, base) : !map_get(&backward->is_row, base))
    return false;
  if (!is_for_products) add_row(backward, base);
  LIST_PUSH(backward->terms, term);
  return true;
}

static UOpList terms_of(UOp *sum) {
  enum { MOST_TERMS = 64 }; // sums that share their terms could have exponentially many
  UOpList sums = {0}, terms = {0};
  LIST_PUSH(sums, sum);
  for (size_t at = 0; at < sums.count; at++) {
    UOp *node = sums.items[at];
    bool is_split = node->op == OP_ADD && sums.count < MOST_TERMS;
    for (uint32_t i = 0; is_split && i < node->source_count; i++) LIST_PUSH(sums, node->src[i]);
    if (!is_split) LIST_PUSH(terms, node);
  }
  return terms;
}

// Leaves those that the loop must add up.
static void stack_terms(Backward *backward, size_t parameter, UOpList *terms,
                        bool is_for_products) {
  size_t left = 0;
  for (size_t i = 0; i < terms->count; i++)
    if (!stack_term(backward, parameter, terms->items[i], is_for_products))
      terms->items[left++] = terms->items[i];
  terms->count = left;
}

// The same sum, with the gradients of gathers last.
static UOp *with_scatters_last(UOp *sum) {
  UOpList terms = terms_of(sum), scatters = {0};
  UOp *total = NULL;
  for (UOp **term = terms.items; term < terms.items + terms.count; term++)
    if (scattered_zeros(*term))
      LIST_PUSH(scatters, *term);
    else
      total = plus(total, *term);
  if (!total || !scatters.count) return sum;
  for (size_t i = 0; i < scatters.count; i++) total = accumulated(total, scatters.items[i]);
  return total;
}

static LoopInput total_state(UOp *zeros, UOpList terms) {
  UOp *total = parameter_like(zeros), *next = total;
  for (size_t i = 0; i < terms.count; i++) next = accumulated(next, terms.items[i]);
  return (LoopInput){total, zeros, next};
}

static UOp *total_of(Lifter *lifter, const StackedTerm *term) {
  uint32_t axes =
      term->sum == term->terms ? 0 : reduced_axes(term->sum, tensor_view(term->sum).rank);
  UOp *total = tensor_reduce(lifted_rows(lifter, term->terms), OP_ADD, axes << 1 | 1);
  total = tensor_move(total, OP_RESHAPE, tensor_shape(term->sum));
  for (size_t i = term->views.count; i-- > 0;)
    total = tensor_move(total, term->views.items[i]->op, term->views.items[i]->arg);
  return total;
}

static void add_stacked_terms(const Backward *backward, UOp *const *stacks, UOp **gradients) {
  const Loop *loop = &backward->loop;
  Lifter lifter = lifter_for(loop);
  for (size_t i = 0; i < loop->rows.count; i++)
    lifter_add(&lifter, loop->rows.items[i], stacks[i], true);
  for (size_t i = 0; i < backward->terms.count; i++) {
    const StackedTerm *term = &backward->terms.items[i];
    gradients[term->parameter] = plus(gradients[term->parameter], total_of(&lifter, term));
  }
}

static Backward backward_of(UOp *call) {
  LoopLayout layout = loop_layout(call_kernel(call));
  if (call->arg.box->count <= CALL_TRACED) fail(ERROR_RUNTIME, "the loop has lost its gradient");
  const Arg *traced = arg_item(call->arg, CALL_TRACED).box->items;
  if (size_is(traced[TRACED_TRIPS], ENDLESS))
    fail(ERROR_RUNTIME, "while_loop has no gradient, and nor has a fori_loop whose bounds are "
                        "Tensors: use scan or bounds that are numbers, or detach() the result");
  UOp *const *parameters = traced[TRACED_PARAMETERS].uop->src;
  return (Backward){call, layout, traced[TRACED_RESULTS].uop->src, parameters,
                    .loop = {.guard = layout.guard < 0 ? NULL : parameters[layout.guard],
                             .trips = traced[TRACED_TRIPS],
                             .is_reversed = !layout.is_reversed}};
}

UOp **loop_gradients(UOp *call, UOp *const *given, const bool *is_wanted) {
  Backward backward = backward_of(call);
  LoopLayout layout = backward.layout;
  Loop *loop = &backward.loop;
  UOp **seeds = SCRATCH(UOp *, layout.end);
  for (size_t i = 0; i < layout.scanned; i++)
    if (given[i]) seeds[i] = parameter_like(backward.parameters[i]);
  UOp **parts = gradients_of_trip(&backward, seeds, active_parameters(&backward, is_wanted));
  add_forward_values(&backward);
  for (size_t i = layout.stacks; i < layout.scanned; i++)
    if (given[i]) LIST_PUSH(loop->scanned, (LoopInput){.inner = seeds[i], .outer = given[i]});
  for (size_t i = layout.scanned; i < layout.fixed; i++)
    if (parts[i]) add_row(&backward, parts[i]);
  UOpList *terms = SCRATCH(UOpList, layout.end);
  for (size_t i = layout.fixed; i < layout.end; i++) {
    if (parts[i]) terms[i] = terms_of(parts[i]);
    stack_terms(&backward, i, &terms[i], true);
  }
  for (size_t i = layout.fixed; i < layout.end; i++) {
    stack_terms(&backward, i, &terms[i], false);
    if (!terms[i].count) parts[i] = NULL;
  }
  for (size_t i = 0; i < layout.end; i++) {
    UOp *zeros = zeros_like(backward.parameters[i]);
    if (i < layout.stacks && seeds[i])
      LIST_PUSH(loop->states, (LoopInput){seeds[i], given[i] ? given[i] : zeros,
                                          parts[i] ? with_scatters_last(parts[i]) : zeros});
    if (terms[i].count) LIST_PUSH(loop->states, total_state(zeros, terms[i]));
  }

  UOp **states = tensor_loop(loop), **stacks = states + loop->states.count;
  UOp **gradients = SCRATCH(UOp *, layout.end);
  for (size_t i = 0, state = 0, stack = 0; i < layout.end; i++) {
    if (i < layout.stacks ? !seeds[i] : i < layout.scanned || !parts[i]) continue;
    gradients[i] = i >= layout.scanned && i < layout.fixed ? stacks[stack++] : states[state++];
  }
  add_stacked_terms(&backward, stacks, gradients);
  return gradients;
}
