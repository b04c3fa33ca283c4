// Each node goes in the innermost loop that it depends on, which hoists all that can be hoisted.
// An END or an ASSIGN closes loops: its users depend on those loops having finished.
#include "codegen/lower/linearize.h"

#include <stdlib.h>

#include "codegen/lower/lower.h"
#include "ir/build.h"
#include "rewrite/graph_rewrite.h"

enum { NO_LOOP = -1, MAX_LOOPS = 1 << 12 };

typedef LIST(size_t) Positions;

// A step is a node's position in the order, or the count of nodes plus a loop's number.
typedef struct {
  UOp *range, *closer; // the ENDRANGE, if the graph has one
  int parent, depth;
  Positions needs; // the steps that finish it
  Positions accumulators, block;
  bool awaits_stores; // a BARRIER in it waits for a STORE that is outside it
} Loop;

typedef struct {
  Order order;
  Loop *loops;
  size_t loop_count;
  size_t words;
  uint64_t *inside, *outside; // for each node: the loops it runs in, and those its users must
  uint64_t *enclosing;        // for each loop
  int *loop_of, *scope_of;    // for each node: its number if it is a RANGE, and where it goes
  size_t *sources, *first_source;
  Positions top;
  UOpList program, delayed;
} Linearizer;

static uint64_t *set_at(const Linearizer *state, uint64_t *sets, size_t index) {
  return sets + index * state->words;
}
static bool has_loop(const uint64_t *set, int loop) { return set[loop / 64] >> loop % 64 & 1; }
static void flip_loop(uint64_t *set, int loop) { set[loop / 64] ^= (uint64_t)1 << loop % 64; }

static bool add_loops(const Linearizer *state, uint64_t *set, const uint64_t *more) {
  uint64_t added = 0;
  for (size_t w = 0; w < state->words; w++) {
    added |= more[w] & ~set[w];
    set[w] |= more[w];
  }
  return added;
}

static int next_loop(const Linearizer *state, const uint64_t *set, int after) {
  for (size_t w = (size_t)(after + 1) / 64; w < state->words; w++) {
    uint64_t bits =
        w == (size_t)(after + 1) / 64 ? set[w] & UINT64_MAX << (after + 1) % 64 : set[w];
    if (bits) return (int)w * 64 + __builtin_ctzll(bits);
  }
  return NO_LOOP;
}
#define EACH_LOOP(loop, state, set)                                                                \
  int loop = next_loop(state, set, NO_LOOP);                                                       \
  loop != NO_LOOP;                                                                                 \
  loop = next_loop(state, set, loop)

static size_t source_at(const Linearizer *state, size_t at, uint32_t i) {
  return state->sources[state->first_source[at] + i];
}

// The position of the node that lists the loops that this one closes, or -1.
static ptrdiff_t loop_lister(const Linearizer *state, size_t at) {
  Op op = state->order.items[at]->op;
  return op == OP_END ? (ptrdiff_t)at : op == OP_ASSIGN ? (ptrdiff_t)source_at(state, at, 0) : -1;
}

// The loop that a lister has at source `*i` or soonest after it, moving `*i` past it.
static int take_listed(const Linearizer *state, ptrdiff_t lister, uint32_t *i) {
  while (lister >= 0 && *i < state->order.items[lister]->source_count) {
    int loop = state->loop_of[source_at(state, (size_t)lister, (*i)++)];
    if (loop != NO_LOOP) return loop;
  }
  return NO_LOOP;
}

static void index_graph(Linearizer *state, UOp *sink) {
  *state = (Linearizer){.order = toposort(sink)};
  size_t count = state->order.count, edges = 0;
  state->loop_of = SCRATCH(int, count);
  state->scope_of = SCRATCH(int, count);
  state->first_source = SCRATCH(size_t, count);
  for (size_t at = 0; at < count; at++) {
    UOp *node = state->order.items[at];
    state->first_source[at] = edges;
    edges += node->source_count;
    state->loop_of[at] = node->op == OP_RANGE ? (int)state->loop_count++ : NO_LOOP;
  }
  if (state->loop_count > MAX_LOOPS)
    fail(ERROR_VALUE, "a kernel can have at most %d loops", MAX_LOOPS);
  state->loops = SCRATCH(Loop, state->loop_count);
  state->sources = scratch(edges * sizeof(size_t));
  for (size_t at = 0; at < count; at++) {
    UOp *node = state->order.items[at];
    if (node->op == OP_RANGE)
      state->loops[state->loop_of[at]] = (Loop){.range = node, .parent = NO_LOOP};
    size_t *sources = state->sources + state->first_source[at];
    for (uint32_t i = 0; i < node->source_count; i++)
      sources[i] = i && node->src[i] == node->src[i - 1]
                       ? sources[i - 1]
                       : order_position(&state->order, node->src[i]);
  }
  state->words = state->loop_count / 64 + 1;
  state->inside = SCRATCH(uint64_t, count * state->words);
  state->outside = SCRATCH(uint64_t, count * state->words);
  state->enclosing = SCRATCH(uint64_t, state->loop_count * state->words);
}

// Closers that share a loop share all that encloses it, so a pass can call for another.
static bool spread_loops(Linearizer *state) {
  uint64_t *open = SCRATCH(uint64_t, state->words);
  for (size_t at = 0; at < state->order.count; at++) {
    uint64_t *inside = set_at(state, state->inside, at);
    for (uint32_t i = 0; i < state->order.items[at]->source_count; i++)
      add_loops(state, inside, set_at(state, state->outside, source_at(state, at, i)));
    if (state->loop_of[at] != NO_LOOP && !has_loop(inside, state->loop_of[at]))
      flip_loop(inside, state->loop_of[at]);
    memcpy(open, inside, state->words * sizeof(uint64_t));
    ptrdiff_t lister = loop_lister(state, at);
    for (uint32_t i = lister < 0 ? 0 : state->order.items[lister]->source_count; i-- > 1;) {
      int loop = state->loop_of[source_at(state, (size_t)lister, i)];
      if (loop == NO_LOOP) continue;
      if (has_loop(open, loop)) flip_loop(open, loop);
      add_loops(state, set_at(state, state->enclosing, loop), open);
    }
    add_loops(state, set_at(state, state->outside, at), open);
  }
  bool has_grown = false;
  for (size_t at = 0; at < state->order.count; at++) {
    int outermost = take_listed(state, loop_lister(state, at), &(uint32_t){1});
    if (outermost != NO_LOOP)
      has_grown |= add_loops(state, set_at(state, state->outside, at),
                             set_at(state, state->enclosing, outermost));
  }
  return has_grown;
}

static int64_t loop_number(const UOp *range) {
  return range->arg.kind == ARG_INT ? range->arg.integer : 0;
}

// Closes the loops that a result is left in: lowest number outermost, as far as their ends allow.
static UOp *close_open_loops(const Linearizer *state, size_t at) {
  uint64_t *open = memcpy(SCRATCH(uint64_t, state->words), set_at(state, state->outside, at),
                          state->words * sizeof(uint64_t));
  UOpList sources = {0};
  LIST_PUSH(sources, uop_sink(&state->order.items[at], 1));
  for (;;) {
    int best = NO_LOOP;
    for (EACH_LOOP(loop, state, open)) {
      const UOp *range = state->loops[loop].range;
      bool must_wait = false;
      for (EACH_LOOP(other, state,
                     set_at(state, state->inside, order_position(&state->order, range))))
        must_wait |= other != loop && has_loop(open, other);
      if (!must_wait &&
          (best == NO_LOOP || loop_number(range) < loop_number(state->loops[best].range)))
        best = loop;
    }
    if (best == NO_LOOP) break;
    flip_loop(open, best);
    LIST_PUSH(sources, state->loops[best].range);
  }
  return sources.count == 1 ? state->order.items[at]
                            : uop_new(OP_END, DT_VOID, sources.items, sources.count, NO_ARG);
}

static _Noreturn void cannot_nest(void) {
  fail(ERROR_RUNTIME,
       "the kernel's RANGEs cannot be nested: its results need them in conflicting orders");
}

static bool is_within(const Linearizer *state, int scope, int loop) {
  while (scope != NO_LOOP && scope != loop) scope = state->loops[scope].parent;
  return scope == loop;
}

static int innermost_of(const Linearizer *state, const uint64_t *set) {
  int innermost = NO_LOOP;
  for (EACH_LOOP(loop, state, set))
    if (innermost == NO_LOOP || state->loops[loop].depth > state->loops[innermost].depth)
      innermost = loop;
  return innermost;
}

static void nest_loops(Linearizer *state) {
  for (bool has_changed = true; has_changed;) {
    has_changed = false;
    for (size_t number = 0; number < state->loop_count; number++) {
      Loop *loop = &state->loops[number];
      loop->parent = innermost_of(state, set_at(state, state->enclosing, number));
      int depth = loop->parent == NO_LOOP ? 0 : state->loops[loop->parent].depth + 1;
      if ((size_t)depth >= state->loop_count) cannot_nest();
      has_changed |= depth != loop->depth;
      loop->depth = depth;
    }
  }
  for (size_t at = 0; at < state->order.count; at++) {
    int scope = state->scope_of[at] = innermost_of(state, set_at(state, state->inside, at));
    for (EACH_LOOP(loop, state, set_at(state, state->inside, at)))
      if (!is_within(state, scope, loop)) cannot_nest();
    ptrdiff_t lister = loop_lister(state, at);
    uint32_t i = 1;
    for (int loop = take_listed(state, lister, &i), next; loop != NO_LOOP; loop = next) {
      next = take_listed(state, lister, &i);
      LIST_PUSH(state->loops[loop].needs, next == NO_LOOP ? at : state->order.count + (size_t)next);
    }
  }
}

static void find_awaited_stores(Linearizer *state) {
  int *least_depth = SCRATCH(int, state->order.count); // of the STOREs that a node stands for
  for (size_t at = 0; at < state->order.count; at++) {
    const UOp *node = state->order.items[at];
    int scope = state->scope_of[at];
    least_depth[at] = node->op != OP_STORE ? MAX_LOOPS
                      : scope == NO_LOOP   ? -1
                                           : state->loops[scope].depth;
    if (node->op != OP_SINK && node->op != OP_END && node->op != OP_BARRIER) continue;
    for (uint32_t i = 0; i < node->source_count; i++)
      least_depth[at] = MIN(least_depth[at], least_depth[source_at(state, at, i)]);
    if (node->op != OP_BARRIER) continue;
    for (; scope != NO_LOOP && state->loops[scope].depth > least_depth[at];
         scope = state->loops[scope].parent)
      state->loops[scope].awaits_stores = true;
    least_depth[at] = MAX_LOOPS;
  }
}

// What a step needs first. For a user outside a closer's loop, that is the whole loop.
static bool need_of(const Linearizer *state, size_t step, size_t index, size_t *need) {
  if (step >= state->order.count) {
    const Positions *needs = &state->loops[step - state->order.count].needs;
    if (index < needs->count) *need = needs->items[index];
    return index < needs->count;
  }
  if (index == state->order.items[step]->source_count) return false;
  *need = source_at(state, step, (uint32_t)index);
  ptrdiff_t lister = loop_lister(state, *need);
  uint32_t i = 1;
  int loop;
  while ((loop = take_listed(state, lister, &i)) != NO_LOOP &&
         is_within(state, state->scope_of[step], loop))
    continue;
  if (loop != NO_LOOP) *need = state->order.count + (size_t)loop;
  return true;
}

static void place(Linearizer *state, size_t step) {
  bool is_loop = step >= state->order.count;
  int scope = is_loop ? state->loops[step - state->order.count].parent : state->scope_of[step];
  Positions *block = scope == NO_LOOP ? &state->top : &state->loops[scope].block;
  Op op = is_loop ? OP_NOOP : state->order.items[step]->op;
  if (op == OP_RANGE || op == OP_SINK || op == OP_END || op == OP_IF) return;
  if (op == OP_ENDRANGE) {
    if (scope != state->loop_of[source_at(state, step, 0)] || state->loops[scope].closer)
      cannot_nest();
    state->loops[scope].closer = state->order.items[step];
    return;
  }
  int first_loop =
      op == OP_DEFINE_ACC ? take_listed(state, (ptrdiff_t)step, &(uint32_t){1}) : NO_LOOP;
  if (first_loop != NO_LOOP) block = &state->loops[first_loop].accumulators;
  LIST_PUSH(*block, step);
}

typedef struct {
  size_t step, next;
} Frame;

enum { UNSEEN, STARTED, PLACED };

static void place_all(Linearizer *state, size_t root, uint8_t *progress) {
  LIST(Frame) stack = {0};
  if (progress[root] == UNSEEN) LIST_PUSH(stack, (Frame){root, 0});
  while (stack.count) {
    Frame *top = &LIST_LAST(stack);
    size_t need = 0;
    progress[top->step] = STARTED;
    if (!need_of(state, top->step, top->next++, &need)) {
      progress[top->step] = PLACED;
      place(state, stack.items[--stack.count].step);
    } else if (progress[need] == STARTED) {
      cannot_nest();
    } else if (progress[need] == UNSEEN) {
      LIST_PUSH(stack, (Frame){need, 0});
    }
  }
}

static UOp *branch_of(const UOp *node) {
  return node->op == OP_STORE && node->source_count > 2 ? node->src[2] : NULL;
}

// Stores that share a gate share an IF, unless another store to the same memory lies between.
static void emit_branch(Linearizer *state, size_t first) {
  UOp **delayed = state->delayed.items, *branch = branch_of(delayed[first]);
  Map written_between = {0};
  LIST_PUSH(state->program, branch);
  for (size_t i = first; i < state->delayed.count; i++) {
    if (!delayed[i] || delayed[i]->op != OP_STORE) continue;
    UOp *memory =
        delayed[i]->src[0]->source_count ? delayed[i]->src[0]->src[0] : delayed[i]->src[0];
    if (branch_of(delayed[i]) != branch || map_get(&written_between, memory)) {
      map_set(&written_between, memory, memory);
      continue;
    }
    LIST_PUSH(state->program, delayed[i]);
    delayed[i] = NULL;
  }
  LIST_PUSH(state->program, UOP(OP_ENDIF, DT_VOID, branch));
}

static bool copies_accumulator(const UOp *node) {
  return node && node->op == OP_ASSIGN && node->src[1]->op == OP_DEFINE_ACC;
}

// An ASSIGN of another accumulator goes before that one's own, so that it reads the old value.
static void emit_copies(Linearizer *state, size_t first) {
  UOp **delayed = state->delayed.items;
  for (bool is_done = false, has_emitted = true; !is_done;) {
    if (!has_emitted)
      fail(ERROR_RUNTIME,
           "an ASSIGN copies an accumulator that the same loop has just overwritten");
    Map awaited = {0};
    for (size_t i = first; i < state->delayed.count; i++)
      if (copies_accumulator(delayed[i]) && delayed[i]->src[0] != delayed[i]->src[1])
        map_set(&awaited, delayed[i]->src[1], delayed[i]);
    is_done = true;
    has_emitted = false;
    for (size_t i = first; i < state->delayed.count; i++) {
      if (!copies_accumulator(delayed[i])) continue;
      if (map_get(&awaited, delayed[i]->src[0])) {
        is_done = false;
        continue;
      }
      LIST_PUSH(state->program, delayed[i]);
      delayed[i] = NULL;
      has_emitted = true;
    }
  }
}

static void emit_delayed(Linearizer *state, size_t first) {
  UOp **delayed = state->delayed.items;
  for (size_t i = first; i < state->delayed.count; i++) {
    if (delayed[i] && branch_of(delayed[i]))
      emit_branch(state, i);
    else if (delayed[i] && delayed[i]->op == OP_STORE)
      LIST_PUSH(state->program, delayed[i]);
  }
  emit_copies(state, first);
  for (size_t i = first; i < state->delayed.count; i++)
    if (delayed[i] && delayed[i]->op == OP_ASSIGN) LIST_PUSH(state->program, delayed[i]);
  state->delayed.count = first;
}

// The arg tells it from the IF of a STORE that has the same gate.
UOp *loop_branch(const UOp *closer) {
  return uop_new(OP_IF, DT_VOID, &closer->src[1], 1, arg_uop(closer->src[0]));
}

static void emit_end(Linearizer *state, const Loop *loop, size_t first_delayed) {
  UOp *gate = loop->closer ? loop_gate(loop->closer) : NULL;
  UOp *branch = gate ? loop_branch(loop->closer) : NULL;
  if (branch) LIST_PUSH(state->program, branch);
  emit_delayed(state, first_delayed);
  if (branch) LIST_PUSH(state->program, UOP(OP_ENDIF, DT_VOID, branch));
  LIST_PUSH(state->program, gate ? loop->closer : UOP(OP_ENDRANGE, DT_VOID, loop->range));
}

static bool needs_delayed(const Linearizer *state, size_t at) {
  const UOp *node = state->order.items[at];
  for (uint32_t i = 0; i < node->source_count; i++)
    if (node->src[i]->op == OP_ASSIGN &&
        state->scope_of[source_at(state, at, i)] == state->scope_of[at])
      return true;
  return node->op == OP_BARRIER;
}

typedef struct {
  const Positions *block;
  const Loop *loop;
  size_t next, first_delayed;
} OpenBlock;

static void emit_all(Linearizer *state) {
  state->delayed = (UOpList){scratch(state->order.count * sizeof(UOp *)), 0, state->order.count};
  LIST(OpenBlock) stack = {0};
  LIST_PUSH(stack, (OpenBlock){.block = &state->top});
  while (stack.count) {
    OpenBlock *top = &LIST_LAST(stack);
    if (top->next == top->block->count) {
      if (top->loop)
        emit_end(state, top->loop, top->first_delayed);
      else
        emit_delayed(state, top->first_delayed);
      stack.count--;
      continue;
    }
    size_t step = top->block->items[top->next++];
    if (step >= state->order.count) {
      const Loop *loop = &state->loops[step - state->order.count];
      if (loop->awaits_stores) emit_delayed(state, top->first_delayed);
      for (size_t i = 0; i < loop->accumulators.count; i++)
        LIST_PUSH(state->program, state->order.items[loop->accumulators.items[i]]);
      LIST_PUSH(state->program, loop->range);
      LIST_PUSH(stack, (OpenBlock){&loop->block, loop, 0, state->delayed.count});
      continue;
    }
    UOp *node = state->order.items[step];
    if (needs_delayed(state, step)) emit_delayed(state, top->first_delayed);
    if ((node->op == OP_STORE && !is_asynchronous(node)) || node->op == OP_ASSIGN)
      LIST_PUSH(state->delayed, node);
    else
      LIST_PUSH(state->program, node);
  }
}

static double rank_of_leaf(const UOp *node) {
  return node->op == OP_CONST && dtype_is_float(node->dtype) ? node->low.f
         : node->op == OP_CONST                              ? (double)uop_min(node)
                                                             : (double)loop_number(node);
}

static int compare_leaves(const void *first, const void *second) {
  const UOp *a = *(UOp *const *)first, *b = *(UOp *const *)second;
  if (a->op != b->op || rank_of_leaf(a) == rank_of_leaf(b)) return uop_compare(a, b);
  return rank_of_leaf(a) < rank_of_leaf(b) ? -1 : 1;
}

// Parameters come first, by number, and then constants that are results, in ascending order.
static void place_leaves(Linearizer *state, const UOp *sink, uint8_t *progress) {
  UOpList leaves = {0};
  for (size_t at = 0; at < state->order.count; at++)
    if (state->order.items[at]->op == OP_DEFINE_GLOBAL) LIST_PUSH(leaves, state->order.items[at]);
  for (uint32_t i = 0; i < sink->source_count; i++)
    if (sink->src[i]->op == OP_CONST) LIST_PUSH(leaves, sink->src[i]);
  if (leaves.count) qsort(leaves.items, leaves.count, sizeof(UOp *), compare_leaves);
  for (size_t i = 0; i < leaves.count; i++)
    place_all(state, order_position(&state->order, leaves.items[i]), progress);
}

UOpList linearize(UOp *sink, bool is_checked) {
  if (sink->written_op != OP_SINK)
    fail(ERROR_VALUE, "only a SINK can be linearized, not Ops.%s", op_name(sink->written_op));
  Linearizer state;
  if (!(sink->settled & builtin_matcher(&cheap_division)->settle_bit))
    sink = rewrite(sink, &plain_accesses);
  for (int attempt = 0;; attempt++) {
    index_graph(&state, sink);
    for (size_t at = 0; is_checked && at < state.order.count; at++)
      if (state.order.items[at]->op != OP_SINK && state.order.items[at]->op != OP_END)
        verify_linear_node(state.order.items[at]);
    while (spread_loops(&state)) continue;
    size_t root = state.order.count - 1;
    if (next_loop(&state, set_at(&state, state.inside, root), NO_LOOP) == NO_LOOP) break;
    if (attempt == 2) cannot_nest();
    UOp **results = SCRATCH(UOp *, sink->source_count);
    for (uint32_t i = 0; i < sink->source_count; i++)
      results[i] = close_open_loops(&state, source_at(&state, root, i));
    sink = uop_with_sources(sink, results);
  }
  nest_loops(&state);
  find_awaited_stores(&state);
  uint8_t *progress = SCRATCH(uint8_t, state.order.count + state.loop_count);
  place_leaves(&state, sink, progress);
  place_all(&state, state.order.count - 1, progress);
  emit_all(&state);
  return state.program;
}
