#include "codegen/nest/compute_at.h"
#include "codegen/nest/interior.h"
#include "codegen/nest/loopify.h"
#include "codegen/nest/nest_builder.h"
#include "ir/alu.h"
#include "rewrite/simplify.h"

// Rounding error grows with the adds made into one accumulator, so long float sums are summed in
// blocks, and the blocks in blocks. A register tile gets longer ones, as each level must spill it.
enum { SUM_BLOCK = 16, TILED_SUM_BLOCK = 256, LARGE_TILE = 8 };
enum { SHORTEST_HALVED_TILE = 4 };

UOp *new_counter(Builder *builder, int64_t length) {
  return uop_range(constant(builder, 0), constant(builder, length), builder->next_number++);
}

static bool is_float_sum(const UOp *owner) {
  return owner->op == OP_REDUCE && owner->arg.bits == OP_ADD && dtype_is_float(owner->dtype);
}

static UOp *block_of(UOp *outer, int64_t length, UOp *limit, int64_t number) {
  UOp *start = uop_by(OP_MUL, outer, length), *end = uop_by(OP_ADD, start, length);
  bool is_even = limit->op == OP_CONST && uop_min(limit) % length == 0;
  return uop_range(tidy(start), tidy(is_even ? end : uop_minimum(end, limit)), number);
}

// A block of an axis is shorter by the adds that the loops inside it make into its accumulator.
static int64_t first_block(const Builder *builder, const Axis *axis) {
  const Axis *end = builder->kernel->axes.items + builder->kernel->axes.count;
  Wide adds = 1;
  for (const Axis *inner = axis + 1; inner < end && inner->owner == axis->owner; inner++)
    adds = MIN(adds * MAX(size_max(axis_iterations(inner)), 1), builder->sum_block);
  return adds * 4 <= builder->sum_block ? builder->sum_block / (int64_t)adds : builder->sum_block;
}

// Fills in the loops that count to `count`, and returns the innermost.
static UOp *make_levels(Builder *builder, Loop *loop, Size count) {
  Size counts[MAX_LEVELS];
  counts[0] = count;
  int top = 0;
  int64_t first = is_float_sum(loop->axis->owner) ? first_block(builder, loop->axis) : 0;
  for (int64_t block = first; block && size_max(counts[top]) > 2 * (Wide)block;
       block = builder->sum_block, top++)
    counts[top + 1] = size_ceil_div(counts[top], block);
  loop->level_count = top + 1;
  loop->levels[top] = uop_range(constant(builder, 0), size_to_uop(counts[top], builder->index_type),
                                builder->next_number++);
  while (top-- > 0)
    loop->levels[top] =
        block_of(loop->levels[top + 1], top ? builder->sum_block : first,
                 size_to_uop(counts[top], builder->index_type), builder->next_number++);
  return loop->levels[0];
}

// Each of at most `most_groups` groups gets a share whose length is found at run time.
static void share_out(Builder *builder, Loop *loop, Size count, int dimension, int64_t most_groups,
                      int64_t least_share) {
  Size share = size_apply(OP_MAX, size_ceil_div(count, most_groups), arg_int(least_share));
  Size groups = size_apply(OP_IDIV, size_add(count, size_sub(share, arg_int(1))), share);
  UOp *group = launch_index("gidx", dimension, groups, builder->index_type),
      *length = size_to_uop(share, builder->index_type),
      *limit = size_to_uop(count, builder->index_type);
  // These limits never bind. They give the loop bounds under which nothing wraps.
  UOp *start = uop_by(OP_MAX, uop_minimum(uop_mul(group, length), limit), 0);
  UOp *end = uop_add(start, uop_minimum(length, uop_subtract(limit, start)));
  loop->levels[loop->level_count++] = loop->iteration =
      uop_range(tidy(start), tidy(uop_minimum(end, limit)), builder->next_number++);
}

static void make_iteration(Builder *builder, Loop *loop) {
  const Axis *axis = loop->axis;
  Size count = axis_iterations(axis);
  if (!axis->group_iterations) {
    loop->iteration = loop->is_peeled
                          ? uop_range(constant(builder, 0), size_to_uop(count, builder->index_type),
                                      builder->next_number++)
                          : make_levels(builder, loop, count);
    return;
  }
  bool has_local = builder->kernel->target->has_local;
  int dimension = has_local ? axis->group_dimension : builder->group_dimensions++;
  Size groups = size_ceil_div(count, axis->group_iterations);
  if (!size_is_known(groups) && size_max(groups) > axis->most_groups) {
    share_out(builder, loop, count, dimension, axis->most_groups, axis->group_iterations);
    return;
  }
  // Shares shrink with a variable, so that a few threads still have as much to do as one another.
  if (!has_local && builder->kernel->target->threads > 1 && axis->group_iterations > 1 &&
      size_max(groups) > 1 && size_has_variable(count)) {
    share_out(builder, loop, count, dimension, (int64_t)size_max(groups),
              axis->group_iterations / 2);
    return;
  }
  UOp *group = has_local ? group_index(builder, axis, groups)
                         : launch_index("gidx", dimension, groups, builder->index_type);
  if (axis->group_iterations == 1 && !loop->is_peeled && size_is_known(count)) {
    const int64_t *threads = builder->kernel->threads;
    bool has_threads = threads[0] * threads[1] * threads[2] > 1;
    loop->iteration = has_threads ? new_counter(builder, count.integer) : group;
    if (has_threads) map_set(&builder->launch_indices, loop->iteration, group);
    return;
  }
  loop->levels[loop->level_count++] = loop->iteration =
      block_of(group, axis->group_iterations, size_to_uop(count, builder->index_type),
               builder->next_number++);
}

static void make_loop(Builder *builder, Loop *loop, const Axis *axis, const Loop *like) {
  *loop = (Loop){.axis = axis, .inner = constant(builder, 0)};
  bool is_ragged = (axis->step > 1 || axis->padding) &&
                   !arg_same(size_mul(axis_iterations(axis), arg_int(axis->step)), axis->length);
  loop->is_gated = is_ragged && (axis->padding || builder->kernel->target->has_local);
  loop->is_peeled = is_ragged && !loop->is_gated;
  if (like) {
    loop->levels[0] = loop->iteration =
        uop_range(like->iteration->src[0], like->iteration->src[1], builder->next_number++);
    loop->level_count = like->level_count;
  } else {
    make_iteration(builder, loop);
  }
  for (int64_t i = 0, weight = 1; i < axis->part_count; weight *= axis->parts[i++].length) {
    Part part = axis->parts[i];
    UOp *digit = new_counter(builder, part.length);
    if (part.kind == PART_LOCAL)
      map_set(&builder->launch_indices, digit, thread_index(builder, part.dimension));
    else
      map_set(part.kind == PART_VECTOR ? &builder->fixed->vector : &builder->fixed->unrolled, digit,
              digit);
    loop->digits[i] = digit;
    loop->inner = i ? uop_add(uop_by(OP_MUL, digit, weight), loop->inner) : digit;
  }
  loop->index = axis->part_count ? uop_add(uop_by(OP_MUL, loop->iteration, axis->step), loop->inner)
                                 : loop->iteration;
}

Loop *another_loop(Builder *builder, const Axis *axis, const Loop *like) {
  Loop *loop = SCRATCH(Loop, 1);
  make_loop(builder, loop, axis, like);
  return loop;
}

// Adds the gate to each access to global memory that varies along the loop.
static UOp *gate_accesses(UOp *body, const Loop *loop, UOp *iteration, UOp *gate) {
  Order order = toposort(body);
  Map varying = {0};
  map_set(&varying, iteration, iteration);
  for (int i = 0; i < loop->axis->part_count; i++)
    map_set(&varying, loop->digits[i], loop->digits[i]);
  for (size_t at = 0; at < order.count; at++) {
    UOp *node = order.items[at];
    bool varies = false;
    for (uint32_t i = 0; i < node->source_count; i++)
      varies |= map_get(&varying, node->src[i]) != NULL;
    if (!varies) continue;
    UOp *copy = uop_remap(node, &varying);
    if (copy->op == OP_INDEX && copy->src[0]->op == OP_DEFINE_GLOBAL)
      copy = uop_index(copy->src[0], copy->src[1], gate_and(index_gate(copy), gate));
    map_set(&varying, node, copy);
  }
  UOp *gated = map_get(&varying, body);
  return gated ? gated : body;
}

UOp *gate_body(UOp *body, const Loop *loop, UOp *iteration, UOp *gate) {
  const UOp *owner = loop->axis->owner;
  body = gate_accesses(body, loop, iteration, gate);
  if (owner->op == OP_END) return body;
  return uop_where(gate, body,
                   uop_scalar(body->dtype, alu_identity((Op)owner->arg.bits, body->dtype)));
}

UOp *gate_hoistable(UOp *body, UOp *iteration, UOp *is_entered) {
  UOpList cone = uop_min(is_entered) ? (UOpList){0} : cone_of(body, iteration);
  // What has the counter only by way of a load stays in the loop with that load.
  Map counting = {0}, irregular = {0}, copies = {0};
  map_set(&counting, iteration, iteration);
  for (size_t at = 1; at < cone.count; at++) {
    UOp *node = cone.items[at], *copy = uop_remap(node, &copies);
    bool counts = false, is_irregular = false;
    for (uint32_t i = 0; i < node->source_count; i++) {
      counts |= map_get(&counting, node->src[i]) != NULL;
      is_irregular |= map_get(&irregular, node->src[i]) != NULL;
    }
    if (counts && node->op != OP_INDEX) {
      map_set(&counting, node, node);
      is_irregular |= node->op != OP_ADD && node->op != OP_MUL && node->op != OP_CAST;
    }
    if (is_irregular) map_set(&irregular, node, node);
    if (node->op == OP_INDEX && node->src[0]->op == OP_DEFINE_GLOBAL &&
        map_get(&irregular, node->src[1]))
      copy = uop_index(copy->src[0], copy->src[1], gate_and(index_gate(copy), is_entered));
    map_set(&copies, node, copy);
  }
  return cone.count > 1 ? map_get(&copies, body) : body;
}

static bool is_fixed(const Builder *builder, const UOp *range) {
  return map_get(&builder->fixed->vector, range) || map_get(&builder->fixed->unrolled, range);
}

UOp *new_scratch(Builder *builder, DType t, int64_t length) {
  Arg name = arg_string(format_string("scratch%lld", (long long)builder->next_number++));
  return uop_new(OP_DEFINE_LOCAL, dtype_pointer(t, SPACE_LOCAL), NULL, 0,
                 TUPLE(name, arg_int(length)));
}

typedef struct {
  Builder *builder;
  UOp *old, *new;
  Map owned; // the loops and scratch memory that the copy must not share
  int64_t first_number, lowest_number, highest_number;
} Cloning;

static UOp *clone_node(UOp *original, UOp *copy, void *context) {
  Cloning *cloning = context;
  if (original == cloning->old) return cloning->new;
  if (!map_get(&cloning->owned, original)) return copy;
  if (copy->op == OP_DEFINE_LOCAL)
    return new_scratch(cloning->builder, dtype_scalar(copy->dtype), arg_item(copy->arg, 1).integer);
  return uop_range(copy->src[0], copy->src[1],
                   cloning->first_number + copy->arg.integer - cloning->lowest_number);
}

static void own_inner_loops(Cloning *cloning, const UOp *node, const Map *changed) {
  if (node->op == OP_LOAD && node->source_count > 1 && map_get(changed, node->src[1]))
    map_set(&cloning->owned, node->src[0]->src[0], cloning);
  for (uint32_t i = 1; is_closer(node) && i < node->source_count; i++) {
    if (node->src[i]->op != OP_RANGE || is_fixed(cloning->builder, node->src[i])) continue;
    map_set(&cloning->owned, node->src[i], cloning);
    cloning->lowest_number = MIN(cloning->lowest_number, node->src[i]->arg.integer);
    cloning->highest_number = MAX(cloning->highest_number, node->src[i]->arg.integer);
  }
}

// Whatever changes gets inner loops of its own, numbered in the same order, and that in turn
// changes all that depends on those.
UOp *clone_body(Builder *builder, UOp *body, UOp *old, UOp *new) {
  Cloning cloning = {builder, old, new, .first_number = builder->next_number,
                     .lowest_number = builder->next_number};
  Order order = toposort(body);
  Map changed = {0};
  for (size_t known = SIZE_MAX; known != cloning.owned.count;) {
    known = cloning.owned.count;
    for (size_t at = 0; at < order.count; at++) {
      UOp *node = order.items[at];
      bool changes = node == old || map_get(&cloning.owned, node);
      for (uint32_t i = 0; !changes && i < node->source_count; i++)
        changes = map_get(&changed, node->src[i]);
      if (!changes) continue;
      map_set(&changed, node, node);
      own_inner_loops(&cloning, node, &changed);
    }
  }
  builder->next_number += MAX(cloning.highest_number - cloning.lowest_number + 1, 0);
  return graph_map(body, clone_node, &cloning);
}

static UOp *close_levels(const Loop *loop, UOp *body, int first) {
  for (int level = first; level < loop->level_count; level++)
    body = close_loops(loop->axis->owner, body, &loop->levels[level], 1);
  return body;
}

// The copies that are left of a digit, once most of it is a loop.
typedef struct {
  UOp *digit, *part, *gate; // the last two are NULL if one copy is left
} Copies;

static UOp *with_fewer_copies(UOp *original, UOp *copy, void *context) {
  const Copies *copies = context;
  UOp *index = original->op == OP_STORE ? copy->src[0] : NULL;
  if (index && copies->gate && index->src[0]->op == OP_DEFINE_GLOBAL)
    return uop_with_source(
        copy, 0,
        uop_index(index->src[0], index->src[1], gate_and(index_gate(index), copies->gate)));
  if (original->op != OP_END) return copy;
  UOpList kept = {0};
  for (uint32_t i = 1; i < copy->source_count; i++) {
    UOp *range = copy->src[i] == copies->digit ? copies->part : copy->src[i];
    if (range) LIST_PUSH(kept, range);
  }
  return close_loops(copy, copy->src[0], kept.items, kept.count);
}

// Makes a loop of the outermost digit, which stops where the axis does. One row of a tile would
// leave too few accumulators busy, so those go half a tile at a time, and any that are past the end
// repeat the last but store nothing.
static UOp *loop_over_copies(Builder *builder, const Loop *loop, UOp *body, UOp *rest) {
  const Axis *axis = loop->axis;
  int64_t length = axis->parts[axis->part_count - 1].length, weight = axis->step / length;
  bool is_tile_row = weight == 1 && length >= SHORTEST_HALVED_TILE && axis->range &&
                     axis->owner->op == OP_END &&
                     builder->kernel->axes.count > builder->kernel->output_count;
  int64_t each = is_tile_row ? (length + 1) / 2 : 1, step = weight * each;
  UOp *counter = uop_range(constant(builder, 0),
                           tidy(uop_by(OP_IDIV, uop_by(OP_ADD, rest, step - 1), step)),
                           builder->next_number++),
      *value = counter;
  Copies copies = {.digit = loop->digits[axis->part_count - 1]};
  if (is_tile_row) {
    copies.part = new_counter(builder, each);
    map_set(&builder->fixed->unrolled, copies.part, copies.part);
    value = uop_add(uop_by(OP_MUL, counter, each), copies.part);
    copies.gate = uop_less(value, rest);
    value = uop_minimum(value, uop_by(OP_MAX, uop_by(OP_ADD, rest, -1), 0));
  }
  body = clone_body(builder, graph_map(body, with_fewer_copies, &copies), copies.digit, value);
  return close_loops(axis->owner, body, &counter, 1);
}

// The gates of a known `rest` fold away. Those of a variable one would stay in every copy, and all
// the copies would run.
static UOp *close_tail(Builder *builder, const Loop *loop, UOp *body, UOp *last, UOp *rest) {
  const Axis *axis = loop->axis;
  const UOp *owner = axis->owner;
  int outermost = axis->part_count - 1;
  bool has_loop = axis->parts[outermost].kind == PART_UNROLL && size_has_variable(axis->length) &&
                  uop_min(rest) <= axis->step - axis->step / axis->parts[outermost].length;
  body = clone_body(builder, body, loop->iteration, last);
  body = has_loop && !outermost ? gate_hoistable(body, last, uop_less(constant(builder, 0), rest))
                                : gate_body(body, loop, last, uop_less(loop->inner, rest));
  body =
      close_loops(owner, has_loop ? loop_over_copies(builder, loop, body, rest) : body, &last, 1);
  if (!has_loop || owner->op == OP_END) return body;
  // A reduction's copies are combined further out, and the first of them takes all of this.
  return uop_where(uop_by(OP_CMPLT, loop->digits[outermost], 1), body,
                   uop_scalar(body->dtype, alu_identity((Op)owner->arg.bits, body->dtype)));
}

// Whole iterations get a loop with no gates. The partial one follows, in a loop of at most one.
static UOp *close_peeled(Builder *builder, Loop *loop, UOp *body) {
  const Axis *axis = loop->axis;
  UOp *all = loop->iteration, *start = all->src[0], *end = all->src[1];
  // A variable length of at most one iteration needs only the code for a partial one.
  bool is_short = size_has_variable(axis->length) && size_max(axis->length) <= axis->step;
  Size step = arg_int(axis->step),
       whole = is_short ? arg_int(0) : size_apply(OP_IDIV, axis->length, step);
  UOp *limit = size_to_uop(whole, builder->index_type),
      *rest = size_to_uop(is_short ? axis->length : size_apply(OP_MOD, axis->length, step),
                          builder->index_type);
  UOp *last = uop_range(tidy(uop_binary(OP_MAX, start, limit)), end, builder->next_number++);
  UOp *tail = close_tail(builder, loop, body, last, rest);
  if (size_is(whole, 0)) return tail;
  if (size_is(whole, 1) && is_float_sum(axis->owner))
    return uop_accumulate(OP_ADD, tail, substituted(body, all, constant(builder, 0)));
  body = gate_hoistable(body, all, uop_less(constant(builder, 0), limit));
  if (axis->group_iterations)
    loop->levels[0] = uop_range(start, tidy(uop_minimum(end, limit)), all->arg.integer);
  else if (is_float_sum(axis->owner))
    make_levels(builder, loop, whole);
  else
    loop->levels[loop->level_count++] = uop_range(start, limit, all->arg.integer);
  UOp *main = close_levels(loop, substituted(body, all, loop->levels[0]), 0);
  return axis->owner->op == OP_END ? uop_sink(SOURCES(main, tail))
                                   : uop_binary((Op)axis->owner->arg.bits, main, tail);
}

static UOp *with_gate(const Builder *builder, const Loop *loop, UOp *body) {
  if (!loop->is_gated) return body;
  return gate_body(body, loop, loop->iteration,
                   uop_less(loop->index, size_to_uop(loop->axis->length, builder->index_type)));
}

UOp *close_loop(Builder *builder, Loop *loop, UOp *body) {
  bool seeks = builder->seeks_interiors || loop->axis->has_interior;
  UOp *closed = seeks ? close_around_interiors(builder, loop, body) : NULL;
  if (closed) return closed;
  return loop->is_peeled ? close_peeled(builder, loop, body)
                         : close_levels(loop, with_gate(builder, loop, body), 0);
}

// Closes the owner's loops from the inside out. Short ones share an accumulator.
static UOp *close_owned_loops(Builder *builder, const UOp *owner, UOp *body) {
  Wide adds = 0; // into the accumulator of `body`, if that can take more loops
  for (size_t a = builder->kernel->axes.count; a-- > 0;) {
    Loop *loop = &builder->loops[a];
    if (loop->axis->owner != owner) continue;
    bool is_plain = owner->op == OP_REDUCE && !loop->is_peeled;
    Wide trips = is_plain && loop->level_count > 1 ? first_block(builder, loop->axis)
                                                   : size_max(axis_iterations(loop->axis));
    if (is_plain && adds && !loop->is_gated &&
        (!is_float_sum(owner) || adds * trips <= 2 * (Wide)builder->sum_block)) {
      UOpList ranges = {0};
      LIST_PUSH(ranges, loop->iteration);
      for (uint32_t i = 1; i < body->source_count; i++) LIST_PUSH(ranges, body->src[i]);
      body = close_levels(loop, close_loops(owner, body->src[0], ranges.items, ranges.count), 1);
    } else {
      body = close_loop(builder, loop, body);
      adds = 1;
    }
    adds = is_plain && loop->level_count == 1 ? MIN(adds * trips, INT32_MAX) : 0;
  }
  return body;
}

static UOpList digits_of(const Builder *builder, const UOp *owner, PartKind kind) {
  UOpList digits = {0};
  for (size_t a = 0; a < builder->kernel->axes.count; a++) {
    const Loop *loop = &builder->loops[a];
    for (int i = loop->axis->part_count; loop->axis->owner == owner && i-- > 0;)
      if (loop->axis->parts[i].kind == kind) LIST_PUSH(digits, loop->digits[i]);
  }
  return digits;
}

static UOp *close_digits(const Builder *builder, const UOp *owner, UOp *body) {
  UOpList unrolled = digits_of(builder, owner, PART_UNROLL),
          lanes = digits_of(builder, owner, PART_VECTOR);
  // What varies with the first digit is held in registers while the others go by.
  for (size_t i = 1; owner->op == OP_END && i < unrolled.count; i++)
    for (UOp **at = unrolled.items + i; at > unrolled.items && uop_max(at[-1]) > uop_max(*at);
         at--) {
      UOp *shorter = *at;
      *at = at[-1];
      at[-1] = shorter;
    }
  return close_loops(owner, close_loops(owner, body, unrolled.items, unrolled.count), lanes.items,
                     lanes.count);
}

// Digits close outside the loops, which gives each copy and lane an accumulator of its own.
static UOp *close_reduction(Builder *builder, const UOp *reduce, UOp *value) {
  value = pack_operands(builder, reduce, value);
  value = close_digits(builder, reduce, close_owned_loops(builder, reduce, value));
  return combine_threads(builder, reduce, value);
}

static UOp *body_of_stages(Builder *builder) {
  UOp **indices = SCRATCH(UOp *, builder->kernel->axes.count);
  for (size_t a = 0; a < builder->kernel->axes.count; a++) indices[a] = builder->loops[a].index;
  return lower_stages(builder->kernel, indices, &builder->next_number);
}

static UOp *build_node(UOp *original, UOp *copy, void *context) {
  Builder *builder = context;
  const Loop *loop = map_get(&builder->by_range, original);
  if (loop) return loop->index;
  if (original->op == OP_REDUCE) return close_reduction(builder, original, copy->src[0]);
  UOp *gate = original->op == OP_STORE ? first_thread_gate(builder) : NULL;
  if (gate)
    return uop_with_source(copy, 0,
                           uop_index(copy->src[0]->src[0], copy->src[0]->src[1],
                                     gate_and(index_gate(copy->src[0]), gate)));
  if (original->op != OP_END) return copy;
  UOp *body = builder->kernel->stages.count ? body_of_stages(builder)
                                            : close_digits(builder, original, copy->src[0]);
  // Shared memory is not written again until every thread has read it.
  if (reuses_shared_memory(builder->kernel)) body = UOP(OP_BARRIER, DT_VOID, body);
  return close_owned_loops(builder, original, body);
}

static UOp *outer_index(UOp *original, UOp *copy, void *builder) {
  const Loop *loop = map_get(&((Builder *)builder)->by_range, original);
  return loop ? loop->index : copy;
}

UOp *build_nest(const Kernel *given, FixedRanges *fixed, int64_t *next_number) {
  Kernel own = *given, *kernel = &own; // its lengths come to be in terms of the new loops
  own.axes.items = SCRATCH(Axis, own.axes.count);
  for (size_t a = 0; a < own.axes.count; a++) own.axes.items[a] = given->axes.items[a];
  Builder builder = {.kernel = kernel,
                     .fixed = fixed,
                     .loops = SCRATCH(Loop, kernel->axes.count),
                     .next_number = *next_number};
  builder.index_type = kernel->axes.count ? kernel->axes.items[0].range->dtype : DT_INT32;
  builder.seeks_interiors = given->applied.count && repays_interiors(given);
  int64_t tile = 1;
  for (size_t a = 0; a < kernel->output_count; a++)
    for (int i = 0; i < kernel->axes.items[a].part_count; i++)
      if (kernel->axes.items[a].parts[i].kind == PART_UNROLL)
        tile *= kernel->axes.items[a].parts[i].length;
  builder.sum_block = tile >= LARGE_TILE ? TILED_SUM_BLOCK : SUM_BLOCK;
  for (size_t a = 0; a < kernel->axes.count; a++) {
    Size *length = &kernel->axes.items[a].length;
    if (!size_is_known(*length))
      *length = size_normalised(graph_map(length->uop, outer_index, &builder));
    make_loop(&builder, &builder.loops[a], &kernel->axes.items[a], NULL);
    map_set(&builder.by_range, kernel->axes.items[a].range, &builder.loops[a]);
  }
  UOp *nest = graph_map(kernel->nest, build_node, &builder);
  *next_number = builder.next_number;
  return builder.launch_indices.count ? graph_substitute(nest, &builder.launch_indices) : nest;
}
