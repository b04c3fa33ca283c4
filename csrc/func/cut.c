// A Kernel's axis is one loop with digits of fixed length inside it. A Var that was split in any
// other way becomes several axes, and two loops that were fused become one.
#include "codegen/nest/loopify.h"
#include "codegen/nest/nest.h"
#include "func/loops.h"
#include "ir/alu.h"
#include "ir/build.h"
#include "rewrite/simplify.h"

// For a loop whose length is not known, beside others: three such still fit in a work group.
enum { THREADS_BESIDE = 8 };

// What becomes of one of the nest's ranges.
typedef struct {
  UOp *index, *gate;
  LIST(Piece *) pieces;
} Cut;

// A loop that has been fused. A variable stands for its index until the nest has been rebuilt.
typedef struct {
  UOp *length, *variable, *index;
  int64_t iterations;
} Folded;

typedef struct {
  ScheduledFunc *func;
  const Target *target;
  size_t outer;
  Map cuts, gates; // by range or else the closer of fused loops, and by INDEX
  Map folded;      // by loop, for the closer that is being cut
  LIST(Folded *) all_folded;
} Cutter;

// A loop that is still to be cut, counted in iterations of its innermost digit.
typedef struct {
  Piece piece; // has the digits so far
  UOp *length;
  int64_t step;       // the product of the digits
  int64_t iterations; // of the loop itself, or 0 if that is known only at run time
} Span;

static bool is_digits(const Cutter *cutter, const NamedLoop *loop, int64_t length) {
  if (!loop->inner) return loop_is_fixed(kind_on(cutter->target, loop));
  return length % loop->factor == 0 && is_digits(cutter, loop->inner, loop->factor) &&
         is_digits(cutter, loop->outer, length / loop->factor);
}

static int64_t checked_step(const Cutter *cutter, const NamedLoop *loop, Wide step) {
  if (step > LONGEST_STEP)
    refuse_schedule(cutter->func->schedule, loop->inner ? "split" : loop_verb(loop), loop->name,
                    "the loops inside it would have over 2**28 iterations");
  return (int64_t)step;
}

static void add_digits(const Cutter *cutter, Span *span, const NamedLoop *loop, int64_t length) {
  if (loop->inner) {
    add_digits(cutter, span, loop->inner, loop->factor);
    add_digits(cutter, span, loop->outer, length / loop->factor);
    return;
  }
  if (span->piece.digit_count == MAX_PARTS - 1)
    refuse_schedule(cutter->func->schedule, loop_verb(loop), loop->name,
                    "a Var can have at most five unrolled, vectorized and thread loops");
  span->piece.digits[span->piece.digit_count] = loop;
  span->piece.lengths[span->piece.digit_count++] = length;
  span->step = checked_step(cutter, loop, (Wide)span->step * length);
}

static int64_t whole_length(const Cutter *cutter, const NamedLoop *loop, int64_t iterations) {
  const LoopSchedule *schedule = cutter->func->schedule;
  if (iterations) return iterations;
  if (loop->kind != LOOP_THREAD)
    refuse_schedule(schedule, loop_verb(loop), loop->name,
                    "its length is known only at run time, so give a factor or bound() it");
  for (size_t i = 0; i < schedule->running.count; i++)
    if (schedule->running.items[i] != loop && schedule->running.items[i]->kind == LOOP_THREAD)
      return THREADS_BESIDE;
  return MIN(gpu_processor.group_threads, cutter->target->local_max[loop->dimension]);
}

static UOp *add_piece(Cutter *cutter, Cut *cut, const NamedLoop *loop, Span span) {
  if (loop && loop_is_fixed(kind_on(cutter->target, loop)))
    add_digits(cutter, &span, loop, whole_length(cutter, loop, span.iterations));
  Piece *piece = memcpy(scratch(sizeof(Piece)), &span.piece, sizeof(Piece));
  piece->loop = loop;
  piece->range =
      uop_range(int_like(span.length, 0), span.length, (int64_t)cutter->func->pieces.count);
  LIST_PUSH(cutter->func->pieces, piece);
  LIST_PUSH(cut->pieces, piece);
  return piece->range;
}

typedef struct {
  size_t first, last;
  bool has_fixed, has_groups, has_fused;
} Leaves;

static Leaves leaves_of(const NamedLoop *loop) {
  if (loop->fused) {
    Leaves leaves = leaves_of(loop->fused);
    leaves.has_fused = true;
    return leaves;
  }
  if (!loop->inner)
    return (Leaves){loop->place, loop->place, loop_is_fixed(loop->kind),
                    loop_has_groups(loop->kind), false};
  Leaves a = leaves_of(loop->outer), b = leaves_of(loop->inner);
  return (Leaves){MIN(a.first, b.first), MAX(a.last, b.last), a.has_fixed || b.has_fixed,
                  a.has_groups || b.has_groups, a.has_fused || b.has_fused};
}

// Whether the inner loop starts anew for each value of the outer, and so can stop short.
static bool can_shorten(const NamedLoop *loop) {
  Leaves outer = leaves_of(loop->outer), inner = leaves_of(loop->inner);
  return outer.last < inner.first && !outer.has_fixed && !inner.has_groups && !inner.has_fused;
}

static bool is_outer(const Cutter *cutter, const NamedLoop *loop) {
  return loop && loop->place < cutter->outer && !loop_is_fixed(kind_on(cutter->target, loop));
}

static bool takes_digits(const Cutter *cutter, const NamedLoop *loop) {
  while (loop->inner) loop = loop->inner;
  return !loop->fused && !is_outer(cutter, loop);
}

static UOp *fold_away(Cutter *cutter, const NamedLoop *loop, Span span) {
  Folded *folded = SCRATCH(Folded, 1);
  Arg name = arg_string(format_string("#fused%zu", cutter->all_folded.count));
  *folded = (Folded){span.length,
                     uop_variable(span.length->dtype, name, arg_int(0),
                                  arg_wide(MAX(uop_max(span.length) - 1, 0))),
                     .iterations = span.iterations};
  map_set(&cutter->folded, loop, folded);
  LIST_PUSH(cutter->all_folded, folded);
  return folded->variable;
}

// Returns the index. Recursion is bounded by the limit on a schedule's loops.
static UOp *cut_span(Cutter *cutter, Cut *cut, const NamedLoop *loop, Span span) {
  for (; loop && loop->inner && is_digits(cutter, loop->inner, loop->factor) &&
         takes_digits(cutter, loop->outer);
       loop = loop->outer) {
    add_digits(cutter, &span, loop->inner, loop->factor);
    span.iterations = (int64_t)ceil_div(span.iterations, loop->factor);
  }
  if (loop && loop->fused) return fold_away(cutter, loop, span);
  if (!loop || !loop->inner) return add_piece(cutter, cut, loop, span);
  int64_t block = checked_step(cutter, loop, (Wide)span.step * loop->factor);
  UOp *length = span.length,
      *count = tidy(uop_by(OP_IDIV, uop_by(OP_ADD, length, block - 1), block));
  Span outer = {.length = count, 1, (int64_t)ceil_div(span.iterations, loop->factor)};
  UOp *start = uop_by(OP_MUL, cut_span(cutter, cut, loop->outer, outer), block);
  bool is_ragged = !uop_equals(tidy(uop_by(OP_MOD, length, block)), 0);
  bool is_shortened = is_ragged && can_shorten(loop);
  span.iterations = loop->factor;
  span.length = int_like(length, block);
  if (leaves_of(loop->inner).has_fused && uop_min(length) < block)
    span.length = tidy(uop_minimum(length, span.length));
  if (is_shortened)
    span.length = tidy(uop_by(OP_MAX, uop_minimum(uop_subtract(length, start), span.length), 1));
  UOp *index = uop_add(start, cut_span(cutter, cut, loop->inner, span));
  if (is_ragged && !is_shortened) cut->gate = gate_and(cut->gate, uop_less(index, length));
  return index;
}

static void add_gates(Cutter *cutter, UOp *closer, UOp *range, UOp *gate) {
  UOpList varying = gate ? cone_of(closer->src[0], range) : (UOpList){0};
  for (size_t i = 0; i < varying.count; i++)
    if (varying.items[i]->op == OP_INDEX)
      map_set(&cutter->gates, varying.items[i],
              gate_and(map_get(&cutter->gates, varying.items[i]), gate));
}

// The outputs of a small pipeline are few enough for any two of their loops.
static Span fused_span(const Cutter *cutter, const NamedLoop *loop, const Folded *inner,
                       const Folded *outer) {
  if (!inner || !outer)
    return (Span){
        .length = (inner ? inner : outer)->length, 1, (inner ? inner : outer)->iterations};
  UOp *length = tidy(uop_mul(inner->length, outer->length));
  Wide most = uop_max(inner->length) * uop_max(outer->length);
  if (most > SMALL_SIZE && loop->is_reduced)
    refuse_schedule(cutter->func->schedule, "fuse", loop->name,
                    "the reduction could have over 2**30 iterations");
  if (most > SMALL_SIZE && length->dtype == DT_INT32)
    length = tidy(uop_minimum(uop_by(OP_MAX, length, 1), int_like(length, SMALL_SIZE)));
  return (Span){.length = length, 1, length->op == OP_CONST ? (int64_t)MAX(uop_min(length), 1) : 0};
}

// Either of two loops may be missing: it had one iteration, or is another reduction's.
static void plan_fusions(Cutter *cutter, UOp *closer) {
  const LoopSchedule *schedule = cutter->func->schedule;
  Cut *cut = SCRATCH(Cut, 1);
  for (size_t i = 0; i < schedule->fusions.count; i++) {
    Fusion fusion = schedule->fusions.items[i];
    Folded *inner = map_get(&cutter->folded, fusion.inner),
           *outer = map_get(&cutter->folded, fusion.outer);
    if (!inner && !outer) continue;
    const NamedLoop *loop = fusion.inner->fused;
    UOp *index = cut_span(cutter, cut, loop, fused_span(cutter, loop, inner, outer));
    UOp *each = inner ? tidy(uop_by(OP_MAX, inner->length, 1)) : int_like(index, 1);
    if (inner) inner->index = uop_binary(OP_MOD, index, each);
    // The limit binds only where a gate is shut. It keeps the index within the variable's bounds.
    if (outer)
      outer->index =
          uop_minimum(uop_binary(OP_IDIV, index, each), int_like(index, uop_max(outer->variable)));
  }
  for (uint32_t i = 1; i < closer->source_count; i++)
    if (closer->src[i]->op == OP_RANGE) add_gates(cutter, closer, closer->src[i], cut->gate);
  map_set(&cutter->cuts, closer, cut);
  cutter->folded = (Map){0};
}

static void plan_cut(Cutter *cutter, UOp *closer, UOp *range, Arg name) {
  Cut *cut = SCRATCH(Cut, 1);
  UOp *length = range->src[1];
  Span span = {.length = length, 1, length->op == OP_CONST ? (int64_t)MAX(uop_min(length), 1) : 0};
  cut->index = cut_span(cutter, cut, schedule_root(cutter->func->schedule, name), span);
  map_set(&cutter->cuts, range, cut);
  add_gates(cutter, closer, range, cut->gate);
}

// Lanes, copies and threads share a producer, wherever their loops were put.
static size_t place_of(const Cutter *cutter, const Piece *piece) {
  if (!piece->loop) return 0;
  return piece->loop->place + (is_outer(cutter, piece->loop) ? 0 : cutter->outer);
}

static UOp *cut_closer(const Cutter *cutter, const UOp *closer, UOp *body) {
  LIST(Piece *) pieces = {0};
  for (uint32_t i = 1; i <= closer->source_count; i++) {
    const Cut *cut = map_get(&cutter->cuts, i < closer->source_count ? closer->src[i] : closer);
    for (size_t k = 0; cut && k < cut->pieces.count; k++) {
      Piece *piece = cut->pieces.items[k];
      LIST_PUSH(pieces, piece);
      Piece **at = &LIST_LAST(pieces);
      for (; at > pieces.items && place_of(cutter, at[-1]) > place_of(cutter, piece); at--)
        *at = at[-1];
      *at = piece;
    }
    if (cut && cut->gate && closer->op == OP_REDUCE)
      body = uop_where(cut->gate, body,
                       uop_scalar(body->dtype, alu_identity((Op)closer->arg.bits, body->dtype)));
  }
  UOp **sources = SCRATCH(UOp *, pieces.count + 1);
  sources[0] = body;
  for (size_t i = 0; i < pieces.count; i++) sources[1 + i] = pieces.items[i]->range;
  if (closer->op == OP_REDUCE && !pieces.count) return body;
  return uop_new(closer->op, closer->dtype, sources, pieces.count + 1, closer->arg);
}

static UOp *cut_node(UOp *original, UOp *copy, void *context) {
  const Cutter *cutter = context;
  if (original->op == OP_RANGE) return ((Cut *)map_get(&cutter->cuts, original))->index;
  if (is_closer(original)) return cut_closer(cutter, original, copy->src[0]);
  UOp *gate = map_get(&cutter->gates, original);
  return gate ? uop_index(copy->src[0], copy->src[1], gate) : copy;
}

// An index can have other such variables in it, in the lengths of its loops too.
static UOp *with_fused_indices(const Cutter *cutter, UOp *nest) {
  for (UOp *before = NULL; nest != before;) {
    Map indices = {0};
    for (size_t i = 0; i < cutter->all_folded.count; i++)
      map_set(&indices, cutter->all_folded.items[i]->variable, cutter->all_folded.items[i]->index);
    nest = graph_substitute(before = nest, &indices);
  }
  return nest;
}

UOp *cut_loops(ScheduledFunc *func, UOp *nest, size_t outer, const Target *target) {
  const Box *range_names = func->details[DETAIL_RANGE_NAMES].box;
  Cutter cutter = {.func = func, target, outer};
  Order order = toposort(nest);
  for (size_t at = order.count; at-- > 0;) {
    UOp *node = order.items[at];
    for (uint32_t i = 1; is_closer(node) && i < node->source_count; i++)
      if (node->src[i]->op == OP_RANGE)
        plan_cut(&cutter, node, node->src[i], range_names->items[node->src[i]->arg.integer]);
    if (cutter.folded.count) plan_fusions(&cutter, node);
  }
  nest = graph_map(nest, cut_node, &cutter);
  return tidy(cutter.all_folded.count ? with_fused_indices(&cutter, nest) : nest);
}
