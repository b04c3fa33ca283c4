// Each stage is lowered as a kernel of its own. Then it is given its memory, its part of the work
// group, and a barrier that it comes after.
#include "codegen/lower/signature.h"
#include "codegen/nest/compute_at.h"
#include "codegen/nest/nest_builder.h"

typedef struct {
  UOp *nest, *local;
  int64_t threads[3];
  size_t last_reader;
  Map updated; // the memory that it may both read and write, with no barrier between
} Lowered;

typedef struct {
  Map indices, by_memory;
  const Lowered *stage, *widest;
  UOp *barrier; // after the stages so far
} Wiring;

static int64_t threads_before(const Lowered *stage, int dimension) {
  int64_t count = 1;
  for (int d = 0; d < dimension; d++) count *= stage->threads[d];
  return count;
}

static bool is_launch_index(const UOp *node) {
  return node->op == OP_SPECIAL && strstr(uop_name(node), "idx");
}

// Within a stage, a step of a producer has local memory already, and is known by its address.
static bool may_update(const UOp *store) {
  const UOp *index = store->src[0];
  if (index->src[0]->op == OP_DEFINE_GLOBAL) return true;
  Order order = toposort(index->src[1]);
  for (size_t at = 0; at < order.count; at++)
    if (order.items[at]->op == OP_ORDERED) return true;
  return false;
}

// The blocks that a stage was cut into, for the cache's sake, run one after another.
static void lower_stage(Wiring *wiring, Lowered *stage, const Kernel *kernel, size_t number,
                        bool may_shuffle, int64_t *next_number) {
  Kernel own = *kernel;
  Target target = *kernel->target;
  if (!may_shuffle) target.subgroup_threads = 0;
  own.target = &target;
  *stage = (Lowered){lower_loops(&own, next_number), .threads = {1, 1, 1}, .last_reader = number};
  Order order = toposort(stage->nest);
  UOp *loops[3] = {0};
  Map groups = {0};
  for (size_t at = 0; at < order.count; at++) {
    UOp *node = order.items[at];
    Lowered *read = node->op == OP_DEFINE_GLOBAL ? map_get(&wiring->by_memory, node) : NULL;
    if (read) read->last_reader = number;
    if (node->op == OP_STORE && target.has_local && may_update(node))
      map_set(&stage->updated, node->src[0]->src[0], node);
    if (!is_launch_index(node)) continue;
    LaunchAxis axis = launch_axis_of(node);
    Size count = arg_item(node->arg, 1);
    if (axis.is_local)
      stage->threads[axis.dimension] = count.integer;
    else
      map_set(&groups, node,
              loops[axis.dimension] =
                  uop_range(int_like(node, 0), size_to_uop(count, DT_INT32), (*next_number)++));
  }
  if (groups.count) stage->nest = graph_substitute(stage->nest, &groups);
  for (int d = 3; d-- > 0;)
    if (loops[d]) stage->nest = UOP(OP_END, DT_VOID, stage->nest, loops[d]);
}

// Memory that no later stage reads is still in the cache.
static UOp *take_over(Lowered *lowered, size_t taker, DType t, int64_t length) {
  for (Lowered *earlier = lowered; earlier < lowered + taker; earlier++) {
    if (earlier->last_reader >= taker || earlier->local->dtype != t ||
        arg_item(earlier->local->arg, 1).integer != length)
      continue;
    earlier->last_reader = SIZE_MAX;
    return earlier->local;
  }
  return NULL;
}

// The work group has the shape of the widest stage. The others count its threads in their own way.
static UOp *thread_number(const Lowered *widest) {
  UOp *number = uop_int(DT_INT32, 0);
  for (int d = 0; d < 3; d++) {
    if (widest->threads[d] == 1) continue;
    UOp *index = launch_index("lidx", d, arg_int(widest->threads[d]), DT_INT32);
    number = number->op == OP_CONST
                 ? index
                 : uop_add(number, uop_by(OP_MUL, index, threads_before(widest, d)));
  }
  return number;
}

// Threads that the stage has no use for must keep off what the others write.
static UOp *for_own_threads(const Wiring *wiring, UOp *access) {
  int64_t count = threads_before(wiring->stage, 3);
  if (count == threads_before(wiring->widest, 3)) return access;
  UOp *index = access->src[0], *has_part = uop_by(OP_CMPLT, thread_number(wiring->widest), count);
  return uop_with_source(
      access, 0, uop_index(index->src[0], index->src[1], gate_and(index_gate(index), has_part)));
}

static UOp *wired(UOp *original, UOp *copy, void *context) {
  const Wiring *wiring = context;
  const Lowered *stage = wiring->stage, *widest = wiring->widest;
  switch (original->op) {
  case OP_DEFINE_GLOBAL: {
    const Lowered *producer = map_get(&wiring->by_memory, original);
    return producer ? producer->local : copy;
  }
  case OP_SPECIAL: {
    UOp *index = map_get(&wiring->indices, original);
    if (index) return index;
    if (!is_launch_index(copy) || !memcmp(stage->threads, widest->threads, sizeof stage->threads))
      return copy;
    int d = launch_axis_of(copy).dimension;
    return uop_by(OP_MOD, uop_by(OP_IDIV, thread_number(widest), threads_before(stage, d)),
                  stage->threads[d]);
  }
  case OP_INDEX: return uop_index(copy->src[0], copy->src[1], index_gate(copy));
  case OP_LOAD:
    if (map_get(&stage->updated, original->src[0]->src[0])) copy = for_own_threads(wiring, copy);
    return map_get(&wiring->by_memory, original->src[0]->src[0])
               ? UOP(OP_LOAD, copy->dtype, copy->src[0], wiring->barrier)
               : copy;
  case OP_STORE: return for_own_threads(wiring, copy);
  default: return copy;
  }
}

UOp *lower_stages(const Kernel *kernel, UOp *const *indices, int64_t *next_number) {
  const Stage *stages = kernel->stages.items;
  const Target *target = kernel->target;
  size_t count = kernel->stages.count;
  Lowered *lowered = SCRATCH(Lowered, count);
  Wiring wiring = {.widest = lowered};
  // What is the same in every iteration of a loop is stored before it, and must then stay.
  bool may_share = !kernel->is_stage;
  for (size_t a = 0; a < kernel->axes.count; a++) {
    map_set(&wiring.indices, kernel->counters[a], indices[a]);
    const Axis *axis = &kernel->axes.items[a];
    may_share &= axis->group_iterations == 1 && size_is_known(axis->length);
  }
  for (size_t s = 0; s < count; s++) {
    lower_stage(&wiring, &lowered[s], stages[s].kernel, s, target->subgroup_threads, next_number);
    if (s + 1 < count && !map_get(&wiring.by_memory, stages[s].memory))
      map_set(&wiring.by_memory, stages[s].memory, &lowered[s]);
    if (threads_before(&lowered[s], 3) >= threads_before(wiring.widest, 3))
      wiring.widest = &lowered[s];
  }
  // A stage cannot count on subgroups that the widest one leaves partly empty.
  int64_t width = shuffle_width(target, threads_before(wiring.widest, 3));
  for (size_t s = 0; s < count; s++) {
    if (shuffle_width(target, threads_before(&lowered[s], 3)) <= width) continue;
    size_t last_reader = lowered[s].last_reader;
    lower_stage(&(Wiring){0}, &lowered[s], stages[s].kernel, s, false, next_number);
    lowered[s].last_reader = last_reader;
  }
  for (size_t s = 0; s + 1 < count; s++) {
    if (stages[s].is_output) {
      lowered[s].local = stages[s].memory;
      continue;
    }
    const Lowered *first_step = map_get(&wiring.by_memory, stages[s].memory);
    if (first_step != &lowered[s]) {
      lowered[s].last_reader = SIZE_MAX; // it has no memory of its own to hand on
      continue;
    }
    DType t = dtype_pointer(dtype_scalar(stages[s].memory->dtype), SPACE_LOCAL);
    Arg name = arg_string(format_string("stage%lld", (long long)(*next_number)++));
    lowered[s].local = may_share ? take_over(lowered, s, t, stages[s].length) : NULL;
    if (!lowered[s].local)
      lowered[s].local =
          uop_new(OP_DEFINE_LOCAL, t, NULL, 0, TUPLE(name, arg_int(stages[s].length)));
  }
  for (wiring.stage = lowered; wiring.stage < lowered + count; wiring.stage++) {
    UOp *nest = graph_map(wiring.stage->nest, wired, &wiring);
    wiring.barrier = wiring.barrier ? UOP(OP_BARRIER, DT_VOID, wiring.barrier, nest)
                                    : UOP(OP_BARRIER, DT_VOID, nest);
  }
  return wiring.barrier;
}
