#include "func/loops.h"

#include "codegen/nest/compute_at.h"
#include "codegen/nest/loopify.h"
#include "codegen/nest/tiles.h"
#include "ir/build.h"
#include "rewrite/simplify.h"

typedef struct {
  const Kernel *kernel;
  Opt opt;
} Trial;

static void try_on_copy(void *data) {
  const Trial *trial = data;
  Kernel copy = *trial->kernel;
  size_t bytes = copy.axes.count * sizeof(Axis);
  copy.axes.items = memcpy(scratch(bytes), copy.axes.items, bytes);
  copy.axes.capacity = copy.axes.count;
  copy.applied.capacity = copy.applied.count = 0;
  copy.applied.items = NULL;
  kernel_apply(&copy, trial->opt);
}

// Returns NULL, or why the transform is not legal.
static const char *try_to_apply(Kernel *kernel, Opt opt) {
  ErrorKind error = scope_run(try_on_copy, &(Trial){kernel, opt});
  if (error == ERROR_KERNEL_OPT) {
    const char *reason = strstr(error_message(), ": ");
    return format_string("%s", reason ? reason + 2 : error_message());
  }
  if (error) fail(error, "%s", error_message());
  kernel_apply(kernel, opt);
  return NULL;
}

static void apply_for(const ScheduledFunc *func, const NamedLoop *loop, Opt opt) {
  const char *reason = try_to_apply(func->kernel, opt);
  if (reason)
    refuse_schedule(func->schedule, loop_verb(loop), loop->name,
                    opt.kind == OPT_THREAD ? reason
                                           : format_string("it has %lld iterations, and %s",
                                                           (long long)opt.amount, reason));
}

// Lanes become copies on a device without vectors, and around a reduction that has lanes already.
static Opt part_for(const Kernel *kernel, size_t a, const NamedLoop *digit, int64_t length) {
  bool is_reduced = a >= kernel->output_count;
  int64_t among_its_kind = (int64_t)(is_reduced ? a - kernel->output_count : a);
  if (digit->kind == LOOP_VECTOR && kernel_can_vectorize(kernel, &kernel->axes.items[a]))
    return (Opt){.kind = OPT_VECTOR, (int64_t)a, (int64_t)1 << ceil_log2(length)};
  if (digit->kind == LOOP_THREAD)
    return (Opt){.kind = is_reduced ? OPT_GROUP : OPT_LOCAL, among_its_kind, length};
  return (Opt){.kind = is_reduced ? OPT_UNROLL : OPT_UPCAST, among_its_kind, length};
}

static void apply_digits(const ScheduledFunc *func, size_t a) {
  const Target *target = func->kernel->target;
  Target without_lanes = *target; // on which UPCAST always means copies
  without_lanes.vector_bytes = 0;
  Axis *axis = &func->kernel->axes.items[a];
  Piece *piece = piece_of(func, axis->range);
  for (int i = 0; i < piece->digit_count; i++) {
    const NamedLoop *digit = piece->digits[i];
    int64_t length = (int64_t)MIN(piece->lengths[i], size_max(axis_iterations(axis)));
    if (length < 2) continue;
    if (digit->kind == LOOP_VECTOR && length > MAX_VECTOR_LANES)
      refuse_schedule(func->schedule, "vectorize", digit->name,
                      format_string("it has %lld iterations, and a vector has at most 64 lanes",
                                    (long long)length));
    if (digit->kind == LOOP_THREAD && length > target->local_max[digit->dimension])
      refuse_schedule(func->schedule, loop_verb(digit), digit->name,
                      format_string("it has %lld iterations, and the device allows %lld",
                                    (long long)length,
                                    (long long)target->local_max[digit->dimension]));
    Opt opt = part_for(func->kernel, a, digit, length);
    func->kernel->target = opt.kind == OPT_UPCAST ? &without_lanes : target;
    if (digit->kind == LOOP_THREAD && axis->part_count < MAX_PARTS)
      axis->parts[axis->part_count].place = digit->dimension + 1;
    apply_for(func, digit, opt);
    func->kernel->target = target;
    piece->parts[axis->part_count - 1] = digit;
  }
}

// Neighbouring threads read neighbouring elements, which is what lanes do too.
static void give_threads_lanes(const ScheduledFunc *func) {
  Kernel *kernel = func->kernel;
  for (size_t a = 0; !kernel->target->has_local && a < kernel->axes.count; a++) {
    const Axis *axis = &kernel->axes.items[a];
    const NamedLoop *loop = piece_of(func, axis->range)->loop;
    int64_t lanes =
        MIN(kernel->target->vector_bytes / 4, (int64_t)1 << ceil_log2(size_max(axis->length)));
    if (loop && loop->kind == LOOP_THREAD && !loop->dimension && !axis->part_count)
      try_to_apply(kernel, (Opt){.kind = OPT_VECTOR, (int64_t)a, MAX(lanes, 1)});
  }
}

static int64_t most_groups(const Target *target, int dimension) {
  return target->has_local ? target->global_max[dimension]
                           : (int64_t)MAX(target->threads, 1) * MANY_GROUPS_PER_THREAD;
}

// The axis that is bound to this dimension, or else the innermost parallel one that is left.
static Axis *axis_for_groups(const ScheduledFunc *func, int dimension) {
  Axis *found = NULL;
  for (size_t a = 0; a < func->kernel->output_count; a++) {
    Axis *axis = &func->kernel->axes.items[a];
    const NamedLoop *loop = piece_of(func, axis->range)->loop;
    if (axis->group_iterations) continue;
    if (loop->kind == LOOP_BLOCK && loop->dimension == dimension) return axis;
    if (loop->kind == LOOP_PARALLEL) found = axis;
  }
  return found;
}

static void apply_groups(const ScheduledFunc *func) {
  Kernel *kernel = func->kernel;
  for (int dimension = 0; dimension < 3; dimension++) {
    Axis *axis = axis_for_groups(func, dimension);
    if (!axis) continue;
    Size count = axis_iterations(axis);
    int64_t most = most_groups(kernel->target, dimension);
    // A processor's threads go through the last dimension first, so it must stay the innermost.
    if (kernel->target->has_local) axis->group_place = dimension + 1;
    apply_for(func, piece_of(func, axis->range)->loop,
              (Opt){.kind = OPT_THREAD,
                    axis - kernel->axes.items,
                    size_is_known(count) ? (int64_t)MAX(ceil_div(count.integer, most), 1) : 1});
    axis->most_groups = most;
  }
}

static void check_order(const LoopSchedule *schedule) {
  const NamedLoop *reduced = NULL;
  for (size_t i = 0; i < schedule->running.count; i++) {
    const NamedLoop *loop = schedule->running.items[i];
    if (loop_is_fixed(loop->kind)) continue;
    if (loop->is_reduced)
      reduced = loop;
    else if (reduced)
      refuse_schedule(schedule, "reorder", loop->name,
                      format_string("only a loop that is unrolled or vectorized can be inside "
                                    "the reduction over '%.100s'",
                                    arg_chars(reduced->name)));
  }
}

static UOp *with_typical_size(UOp *original, UOp *copy, void *size) {
  if (original->op != OP_DEFINE_VAR) return copy;
  return int_like(original, uop_min(original) > 0 ? *(const int64_t *)size : 0);
}

// Whether an element is read that varies along the last output axis, but not along this one.
static bool shares_a_read(const Kernel *kernel, const Axis *axis) {
  Map along = {0}, streaming = {0};
  const UOp *last = kernel->axes.items[kernel->output_count - 1].range;
  for (UOp **node = kernel->nodes.items; node < kernel->nodes.items + kernel->nodes.count; node++) {
    bool varies = *node == axis->range, streams = *node == last;
    for (uint32_t i = 0; i < (*node)->source_count; i++) {
      varies |= map_get(&along, (*node)->src[i]) != NULL;
      streams |= map_get(&streaming, (*node)->src[i]) != NULL;
    }
    if ((*node)->op == OP_LOAD && streams && !varies) return true;
    if (varies) map_set(&along, *node, *node);
    if (streams) map_set(&streaming, *node, *node);
  }
  return false;
}

// A few planes that have work in common are computed side by side, so that it is done once.
static void unroll_planes(Kernel *kernel) {
  enum { FEW_PLANES = 4, SMALL_BODY = 512 };
  const Target *target = kernel->target;
  if (!target->threads || target->is_gpu || kernel->axes.count > kernel->output_count ||
      kernel->nodes.count > SMALL_BODY)
    return;
  Target without_lanes = *target;
  without_lanes.vector_bytes = 0;
  for (size_t a = 0; a + 1 < kernel->output_count; a++) {
    const Axis *axis = &kernel->axes.items[a];
    if (!size_is_known(axis->length) || axis->length.integer > FEW_PLANES || axis->is_ordered ||
        !shares_a_read(kernel, axis))
      continue;
    kernel->target = &without_lanes;
    try_to_apply(kernel, (Opt){.kind = OPT_UPCAST, (int64_t)a, axis->length.integer});
    kernel->target = target;
    return;
  }
}

// Gathering and scattering lanes is repaid where it takes some float arithmetic to find the
// element.
static void vectorize_scatter(Kernel *kernel) {
  enum { MANY_FLOAT_OPERATIONS = 4 };
  Order address = toposort(nest_store(kernel->nest)->src[0]);
  int count = 0;
  for (size_t at = 0; at < address.count; at++)
    count += op_is_alu(address.items[at]->op) && dtype_is_float(address.items[at]->dtype);
  int64_t lanes = kernel->target->vector_bytes / (int)sizeof(float);
  for (size_t a = kernel->output_count; count >= MANY_FLOAT_OPERATIONS && lanes > 1 && a-- > 0;)
    if (size_max(kernel->axes.items[a].length) >= lanes &&
        !try_to_apply(kernel, (Opt){.kind = OPT_VECTOR, (int64_t)a, lanes}))
      return;
}

// The stand-in's shares are the least that a thread takes. Those of an update with long loops
// inside them would leave threads idle, since it has few rows for so much work.
static void shorten_heavy_shares(Kernel *kernel, const Kernel *stand_in) {
  enum { LAUNCHES_IN_SHARE = 4 };
  double wanted = LAUNCHES_IN_SHARE * (double)target_processor(kernel->target)->launch_operations;
  Axis *axis = kernel->axes.items, *end = axis + MIN(kernel->output_count, stand_in->output_count);
  for (const Axis *like = stand_in->axes.items; axis < end && !axis->is_ordered; axis++, like++) {
    if (!axis->group_iterations || size_is_known(axis->length)) continue;
    double each = MAX(kernel_operations(stand_in), 1) / (double)size_max(axis_iterations(like));
    axis->group_iterations = (int64_t)MIN((double)axis->group_iterations, 1 + wanted / each);
  }
}

// The default schedule needs sizes, so it is chosen for a stand-in of about a million iterations.
static void apply_default(Kernel *kernel) {
  int unknown = 0, unknown_reduction = 0;
  for (size_t a = 0; a < kernel->axes.count; a++) {
    unknown += a < kernel->output_count && !size_is_known(kernel->axes.items[a].length);
    unknown_reduction |= a >= kernel->output_count && !size_is_known(kernel->axes.items[a].length);
  }
  int64_t typical = (int64_t)1 << MAX(20 / MAX(unknown + unknown_reduction, 1), 6);
  Target target = *kernel->target;
  // Tiles would leave the kernel with no schedule at all if only the stand-in could take them.
  if (target.is_gpu && why_not_tiled(kernel, (Opt){.kind = OPT_TILE, 0, SMALLEST_TILE}))
    target.shared_max = 0;
  Kernel *stand_in =
      kernel_of_nest(tidy(graph_map(kernel->nest, with_typical_size, &typical)), &target);
  unroll_planes(kernel);
  if (target.threads && !target.is_gpu && kernel->output_count) vectorize_scatter(kernel);
  kernel_optimize(stand_in);
  for (size_t i = 0; i < stand_in->applied.count; i++)
    try_to_apply(kernel, stand_in->applied.items[i]);
  if (kernel->has_order && !kernel->target->has_local) shorten_heavy_shares(kernel, stand_in);
  // A packed copy is as long as a group's share, which must then not grow with the size.
  for (size_t a = 0;
       !kernel->target->has_local && !kernel_packs(kernel) && a < kernel->output_count; a++)
    kernel->axes.items[a].most_groups = most_groups(kernel->target, 0);
}

static void look_for_interior(Kernel *kernel) {
  for (size_t a = 0; a < kernel->output_count; a++)
    if (kernel->axes.items[a].is_packed) return;
  for (size_t a = 0; a < kernel->output_count; a++)
    kernel->axes.items[a].has_interior = axis_part(&kernel->axes.items[a], PART_VECTOR);
}

static void schedule_own_loops(const ScheduledFunc *func, bool optimizes) {
  Kernel *kernel = func->kernel;
  if (!func->schedule->is_automatic) {
    for (size_t a = 0; a < kernel->axes.count; a++) apply_digits(func, a);
    if (!kernel->stages.count) give_threads_lanes(func);
    apply_groups(func);
  } else if (optimizes && !kernel->stages.count) {
    (kernel->is_stage ? kernel_optimize : apply_default)(kernel); // a stage's sizes are bounded
  } else if (optimizes && !kernel->is_stage) {
    kernel_share_outer_loops(kernel);
    for (size_t a = 0; !kernel->target->has_local && a < kernel->output_count; a++)
      kernel->axes.items[a].most_groups = most_groups(kernel->target, 0);
  }
  look_for_interior(kernel);
}

// One of the Funcs in a kernel.
typedef struct Resident Resident;
struct Resident {
  ScheduledFunc func;
  const Resident *consumer;
  const NamedLoop *site;
  size_t outer; // how many of its loops have producers inside them
};

typedef struct {
  Resident *residents;
  bool optimizes;
  int64_t threads; // that the directives have given a work group so far
} Scheduler;

static Resident *resident_of(const Scheduler *scheduler, const Stage *producer) {
  return &scheduler->residents[producer->number];
}

// Whether its memory outlasts an iteration of that loop of its consumer.
static bool is_stored_outside(const Resident *producer, const NamedLoop *loop) {
  const LoopSchedule *own = producer->func.schedule;
  if (own->storage != STORED_AT_LEVEL || own->stored.func != own->computed.func)
    return own->storage;
  return schedule_loop(producer->consumer->func.schedule, own->stored.loop)->place < loop->place;
}

// Places those of the producers that are at the outermost loop which has any.
static void place_outermost(const Scheduler *scheduler, const Resident *resident,
                            ScheduledFunc *func) {
  Kernel *kernel = func->kernel;
  Stage *producers = kernel->producers.items, *end = producers + kernel->producers.count;
  const Resident *first = resident_of(scheduler, end - 1); // which no other reads
  for (const Stage *producer = producers; producer < end; producer++) {
    const Resident *other = resident_of(scheduler, producer);
    if (other->consumer == resident && other->site->place < first->site->place) first = other;
  }
  for (Stage *producer = producers; producer < end; producer++)
    producer->is_deferred = resident_of(scheduler, producer)->site != first->site;
  int64_t axis = -1;
  const NamedLoop *innermost = NULL;
  for (size_t a = 0; a < kernel->output_count; a++) {
    const NamedLoop *loop = piece_of(func, kernel->axes.items[a].range)->loop;
    if (loop->place > first->site->place || loop_is_fixed(kind_on(kernel->target, loop))) continue;
    axis = (int64_t)a;
    innermost = loop;
  }
  for (Stage *producer = producers; producer < end; producer++)
    producer->slides = innermost && !producer->is_deferred &&
                       is_stored_outside(resident_of(scheduler, producer), innermost);
  const char *reason = compute_at(kernel, (Opt){.kind = OPT_COMPUTE_AT, axis, 1});
  if (reason) refuse_site(first->func.schedule, reason);
}

// Each deferred producer goes to the stage that it is to be computed in.
static void hand_down(const Scheduler *scheduler, Kernel *kernel) {
  for (size_t i = 0; i < kernel->producers.count; i++) {
    Stage *owner = &LIST_LAST(kernel->stages);
    for (const Resident *resident = resident_of(scheduler, &kernel->producers.items[i]); resident;
         resident = resident->consumer)
      for (Stage *stage = kernel->stages.items; stage < &LIST_LAST(kernel->stages); stage++)
        if (resident_of(scheduler, stage) == resident) owner = stage;
    LIST_PUSH(owner->kernel->producers, kernel->producers.items[i]);
  }
  kernel->producers.count = 0;
}

// A producer that has no directives keeps to the work group that its consumer asked for.
static ScheduledFunc cut_func(const Scheduler *scheduler, const Resident *resident,
                              Kernel *kernel) {
  ScheduledFunc func = resident->func;
  check_order(func.schedule);
  const Target *target = kernel->target;
  if (func.schedule->is_automatic && scheduler->threads > 1) {
    Target *narrower = memcpy(scratch(sizeof *target), target, sizeof *target);
    narrower->group_threads = (int)scheduler->threads;
    target = narrower;
  }
  Kernel *cut = kernel_of_nest(cut_loops(&func, kernel->nest, resident->outer, target), target);
  cut->producers = kernel->producers;
  cut->is_stage = kernel->is_stage;
  cut->around = kernel->around;
  *(func.kernel = kernel) = *cut;
  return func;
}

// Recursion is bounded by the limit on a kernel's producers.
static void schedule_all(Scheduler *scheduler, const Resident *resident, ScheduledFunc *func) {
  Kernel *kernel = func->kernel;
  if (kernel->producers.count) {
    place_outermost(scheduler, resident, func);
    hand_down(scheduler, kernel);
  }
  schedule_own_loops(func, scheduler->optimizes);
  if (!func->schedule->is_automatic)
    scheduler->threads =
        MAX(scheduler->threads, kernel->threads[0] * kernel->threads[1] * kernel->threads[2]);
  ScheduledFunc *inside = SCRATCH(ScheduledFunc, kernel->stages.count);
  for (size_t s = kernel->stages.count; s-- > 0;) {
    const Stage *next = &kernel->stages.items[s];
    const Resident *its_own = next->memory ? resident_of(scheduler, next) : resident;
    inside[s] = next->memory ? cut_func(scheduler, its_own, next->kernel) : *func;
    inside[s].kernel = next->kernel;
    schedule_all(scheduler, its_own, &inside[s]);
  }
  func->inside = inside;
}

ScheduledFunc schedule_func(UOp *graph, const Target *target, bool optimizes) {
  const UOp *nests = graph->src[0];
  Resident *residents = SCRATCH(Resident, nests->source_count);
  Scheduler scheduler = {.residents = residents, optimizes};
  for (uint32_t i = 0; i < nests->source_count; i++) {
    const Arg *details = (i ? arg_item(graph->arg, DETAIL_COUNT - 1 + i) : graph->arg).box->items;
    const LoopSchedule *schedule =
        schedule_of(details[DETAIL_NAME], details[DETAIL_VAR_NAMES].box,
                    (int)details[DETAIL_RANK].integer, details[DETAIL_DIRECTIVES].box);
    residents[i].func = (ScheduledFunc){.details = details, schedule};
    if (!i) continue;
    Resident *consumer = &residents[schedule->computed.func];
    residents[i].consumer = consumer;
    residents[i].site = schedule_site(schedule, consumer->func.schedule);
    consumer->outer = MAX(consumer->outer, residents[i].site->place + 1);
  }
  Kernel *kernel = SCRATCH(Kernel, 1);
  *kernel = (Kernel){target, .nest = nests->src[0]};
  bool has_steps = false;
  for (uint32_t i = nests->source_count; i-- > 1;) {
    Stage producer = producer_of(nests->src[i], target);
    Arg whole_axes = residents[i].func.details[DETAIL_WHOLE_AXES];
    producer.number = i;
    has_steps |= producer.is_step = whole_axes.kind != ARG_NONE;
    producer.whole_axes = producer.is_step ? whole_axes.bits : 0;
    LIST_PUSH(kernel->producers, producer);
  }
  ScheduledFunc func = cut_func(&scheduler, residents, kernel);
  schedule_all(&scheduler, residents, &func);
  kernel->has_order |= has_steps;
  kernel->name = format_string("func_%.100s", arg_chars(func.details[DETAIL_NAME]));
  return func;
}
