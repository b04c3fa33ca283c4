// Walks the linear program once, in order: parameters, constants, loops and branches.
#include "codegen/lower/linearize.h"
#include "ir/build.h"
#include "render/machine/select/select.h"

enum { MAX_UNROLLED_TRIPS = 8, MAX_UNROLLED_NODES = 96, MAX_GATE_TERMS = 64 };
// The shortest loops gain the most, as the tests of a window's edges then leave the loops around.
enum { FEW_TRIPS = 3, MAX_NODES_IN_FEW_TRIPS = 320 };

bool is_transparent(const Selector *s, const UOp *node) {
  for (uint32_t i = 0; i < node->source_count; i++)
    if (is_accumulator(node->src[i])) return value_of(s, node)->era == s->era;
  return true;
}

static Value *constant_of(const UOp *node) {
  int count = node->op == OP_CONST ? 1 : dtype_lanes(node->dtype);
  uint64_t *bits = scratch(count * sizeof *bits);
  for (int lane = 0; lane < count; lane++)
    bits[lane] = scalar_to_bits(node->dtype, uop_const_lane(node, lane));
  Value *v = constant_value(dtype_vector(node->dtype, count), bits);
  return count == 1 ? repeated_value(node->dtype, v) : v;
}

static Value *vector_of(Selector *s, const UOp *node) {
  if (uop_repeated((UOp *)node)) return repeated_value(node->dtype, value_of(s, node->src[0]));
  Value *column = column_of(s, node);
  if (column) return column;
  Value **lanes = scratch(node->source_count * sizeof(Value *));
  for (uint32_t i = 0; i < node->source_count; i++) lanes[i] = value_of(s, node->src[i]);
  return from_lanes(s, node->dtype, lanes);
}

static Value *argument(Selector *s, Reg array, int64_t index, DType t) {
  return load_scalar(s, t, displaced(s, (Address){.base = array}, index * dtype_bytes(t)));
}

static Value *parameter_of(Selector *s, const UOp *node) {
  DType t = node->dtype;
  if (node->op == OP_SPECIAL) {
    LaunchAxis axis = launch_axis_of(node);
    if (axis.is_local)
      fail(ERROR_VALUE, "the CPU has no work groups, so it cannot run %s", uop_name(node));
    Reg group = argument(s, s->group, axis.dimension, DT_UINT32)->general;
    return general_value(t, dtype_bytes(t) < 4 ? wrapped(s, t, group) : group);
  }
  int64_t slot = map_get_index(&s->signature.slots, node);
  if (node->op == OP_DEFINE_LOCAL)
    return general_value(t, slot ? general_op(s, GENERAL_ADD, s->scratch, number(s, slot))
                                 : s->scratch);
  if (dtype_is_float(t)) return converted(s, argument(s, s->variables, slot, DT_FLOAT64), t);
  Reg array = node->op == OP_DEFINE_GLOBAL ? s->buffers : s->variables;
  return general_value(t, argument(s, array, slot, DT_UINT64)->general);
}

void open_if(Selector *s, const Value *gate) {
  Test test = test_of(s, gate);
  machine_open(&s->machine, false, &test.instruction, test.condition ^ 1);
}

void close_if(Selector *s) { machine_close(&s->machine, NULL, 0); }

static bool repeats(const UOp *range) {
  return uop_max(range->src[1]) - uop_min(range->src[0]) > 1;
}

static Value *open_range(Selector *s, const UOp *range) {
  Loop loop = {.range = range, .stride_count = 1};
  loop.start = general_of(s, settled(s, value_of(s, range->src[0])));
  loop.end = general_of(s, value_of(s, range->src[1]));
  Test test = test_less(s, loop.start, loop.end, range->dtype == DT_UINT64);
  machine_open(&s->machine, repeats(range), range_is_entered(range) ? NULL : &test.instruction,
               test.condition ^ 1);
  // The copy keeps its users in the block, outside which the counter's bounds may not hold.
  if (!repeats(range)) return general_value(range->dtype, machine_copy(&s->machine, loop.start));
  loop.block = machine_block(&s->machine);
  loop.strides[0] = (Stride){machine_counter(&s->machine, loop.block, loop.start), 1, 0};
  LIST_PUSH(s->loops, loop);
  return general_value(range->dtype, loop.strides[0].reg);
}

// The test is of a stride if it can be, so that a counter which only made addresses is dropped.
static void close_loop(Selector *s, bool is_gated) {
  Loop loop = s->loops.items[--s->loops.count];
  const UOp *range = loop.range;
  Stride tested = loop.strides[0];
  bool can_scale = !is_gated && !is_accumulator(range->src[1]) &&
                   dtype_holds(DT_INT32, uop_min(range->src[0]), uop_max(range->src[1]));
  for (int i = 0; i < loop.stride_count; i++) {
    Stride stride = loop.strides[i];
    if (can_scale && stride.step > 0) tested = stride;
    Instruction step = step_of(s, stride.reg, stride.step);
    machine_step(&s->machine, &step);
  }
  Reg end = multiplied(s, loop.end, tested.step);
  // A pointer whose accesses are all gated off may wrap around.
  Test test = tested.origin ? comparison(s, IS_UNEQUAL, tested.reg,
                                         general_op(s, GENERAL_ADD, tested.origin, end))
                            : test_less(s, tested.reg, end, range->dtype == DT_UINT64);
  machine_close(&s->machine, &test.instruction, test.condition);
}

// The IF of a loop's gate is nearly always entered, so each term of the gate is a branch of its
// own. The loop's end becomes a variable, which is past the counter only if all were passed.
static void open_loop_branch(Selector *s, const UOp *gate) {
  Loop *loop = &LIST_LAST(s->loops);
  Reg end = machine_variable(&s->machine, loop->start, 8);
  LIST(const UOp *) terms = {0};
  LIST_PUSH(terms, gate);
  for (size_t at = 0; at < terms.count; at++) {
    const UOp *term = terms.items[at];
    if (term->op != OP_AND || terms.count >= MAX_GATE_TERMS || !is_transparent(s, term)) {
      open_if(s, value_of(s, term));
      continue;
    }
    LIST_PUSH(terms, term->src[0]);
    LIST_PUSH(terms, term->src[1]);
  }
  machine_assign(&s->machine, end, loop->end);
  loop->end = end;
}

static void close_loop_branch(Selector *s) {
  while (machine_block(&s->machine) != LIST_LAST(s->loops).block) close_if(s);
}

static bool can_pass_stores(Op op) {
  return op_is_elementwise(op) || op == OP_CONST || op == OP_VCONST || op == OP_VECTORIZE ||
         op == OP_GEP || op == OP_INDEX || op == OP_STORE;
}

// Returns the node's value, if it has one.
static Value *select_node(Selector *s, const UOp *node) {
  if (s->held_count && !can_pass_stores(node->op)) release_stores(s);
  switch (node->op) {
  case OP_NOOP:
  case OP_INDEX:
  case OP_BARRIER: return NULL;
  case OP_CONST:
  case OP_VCONST: return constant_of(node);
  case OP_DEFINE_GLOBAL:
  case OP_DEFINE_LOCAL:
  case OP_DEFINE_VAR:
  case OP_SPECIAL: return parameter_of(s, node);
  case OP_VECTORIZE: return vector_of(s, node);
  case OP_GEP: return chosen_lanes(s, value_of(s, node->src[0]), node);
  case OP_LOAD: return select_load(s, node);
  case OP_STORE: select_store(s, node); return NULL;
  case OP_DEFINE_ACC: return new_variable(s, value_of(s, node->src[0]));
  case OP_ASSIGN:
    assign(s, value_of(s, node->src[0]), value_of(s, node->src[1]));
    s->era++;
    return value_of(s, node->src[0]);
  case OP_RANGE: s->era++; return open_range(s, node);
  case OP_IF:
    if (map_get(&s->loop_branches, node))
      open_loop_branch(s, node->src[0]);
    else
      open_if(s, value_of(s, node->src[0]));
    return NULL;
  case OP_ENDIF:
  case OP_ENDRANGE:
    if (node->op == OP_ENDRANGE && repeats(node->src[0]))
      close_loop(s, loop_gate(node));
    else if (map_get(&s->loop_branches, node->src[0]))
      close_loop_branch(s);
    else
      close_if(s);
    s->era++;
    return NULL;
  default: return select_elementwise(s, node);
  }
}

// Gives each node its Value, and picks the size of undecided masks.
static Value *survey(Selector *s, UOp *const *nodes, size_t count) {
  Value *values = SCRATCH(Value, count);
  map_reserve(&s->values, count);
  s->mask_bytes = 1;
  for (size_t at = 0; at < count; at++) {
    const UOp *node = nodes[at];
    map_set(&s->values, node, &values[at]);
    if (node->op == OP_ENDRANGE && loop_gate(node) && repeats(node->src[0]))
      map_set(&s->loop_branches, nodes[at - 1]->src[0], nodes[at]);
    if (node->op == OP_VECTORIZE && node->src[0]->op == OP_LOAD && uop_repeated((UOp *)node)) {
      uint16_t *wanted = &value_of(s, node->src[0])->wanted_bytes;
      *wanted = MAX(*wanted, MIN(1 << ceil_log2(width_of(node->dtype)), s->register_bytes));
    }
    if (dtype_lanes(node->dtype) > 1 && (op_is_comparison(node->op) || node->op == OP_WHERE))
      s->mask_bytes = MAX(s->mask_bytes, dtype_bytes(computed_type(node->src[1]->dtype)));
  }
  return values;
}

static Reg arriving_in(Selector *s, int reg) {
  return machine_add(&s->machine, &(Instruction){.opcode = DO_PARAMETER, .immediate = reg},
                     BANK_GENERAL, 8);
}

static void record(Selector *s, const UOp *node, Value *result, Value *place) {
  if (!result) return;
  uint16_t wanted_bytes = place->wanted_bytes; // an unrolled loop selects the node again
  *place = *(is_accumulator(node) ? result : settled(s, result));
  place->wanted_bytes = wanted_bytes;
  place->node = node;
  place->era = s->era;
}

// If the nodes start with an innermost loop that is best written out, the position of its end.
static size_t end_of_short_loop(UOp *const *nodes) {
  const UOp *range = nodes[0];
  if (range->op != OP_RANGE || range->src[0]->op != OP_CONST || range->src[1]->op != OP_CONST)
    return 0;
  Wide trips = uop_min(range->src[1]) - uop_min(range->src[0]);
  if (trips < 1) return 0; // its ASSIGNs must still get their values
  int most = trips <= FEW_TRIPS ? MAX_NODES_IN_FEW_TRIPS : MAX_UNROLLED_NODES;
  for (size_t at = 1; trips <= MAX_UNROLLED_TRIPS && at * trips <= most; at++)
    if (nodes[at]->op == OP_RANGE || nodes[at]->op == OP_ENDRANGE)
      return nodes[at]->op == OP_ENDRANGE && !loop_gate(nodes[at]) ? at : 0;
  return 0;
}

static void unroll_loop(Selector *s, UOp *const *nodes, Value *values, size_t end) {
  const UOp *range = nodes[0];
  for (Wide counter = uop_min(range->src[0]); counter < uop_min(range->src[1]); counter++) {
    uint64_t *bits = SCRATCH(uint64_t, 1);
    *bits = (uint64_t)counter & low_bits(dtype_bits(range->dtype));
    record(s, range, constant_value(range->dtype, bits), values);
    for (size_t at = 1; at < end; at++)
      record(s, nodes[at], select_node(s, nodes[at]), values + at);
  }
}

void select_program(Selector *s, UOp *const *nodes, size_t count) {
  s->signature = signature_of(nodes, count);
  machine_init(&s->machine, count + count / 2);
  Value *values = survey(s, nodes, count);
  if (s->has_products_by_lane) find_neighbours(s, nodes, count);
  s->buffers = arriving_in(s, s->set->parameters[0]);
  s->variables = arriving_in(s, s->set->parameters[1]);
  s->scratch = arriving_in(s, s->set->parameters[2]);
  s->group = arriving_in(s, s->set->parameters[3]);
  for (size_t at = 0; at < count; at++) {
    size_t end = end_of_short_loop(nodes + at);
    if (end)
      unroll_loop(s, nodes + at, values + at, end);
    else
      record(s, nodes[at], select_node(s, nodes[at]), values + at);
    at += end;
  }
  release_stores(s);
}
