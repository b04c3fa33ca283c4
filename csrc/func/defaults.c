#include "func/defaults.h"

#include <math.h>

#include "base/hash.h"
#include "func/loops.h"

// Costs are in simple operations on one element.
enum {
  GATHER = 4,
  SCALAR = 8,
  LAUNCH = 4096,
  CACHED_BYTE = 1,   // to store and load it again, where the whole Func stays in a cache
  UNCACHED_BYTE = 6, // likewise, through memory
  HEAVY = 1024,      // an element beside which memory costs little, so that tiles would only hinder
};
// Of the copies that inlining makes of one Func: beyond the first, compiling them takes too long,
// unless storing it is over SPARSE times the work. Beyond the last, nothing is left to choose.
enum { MANY_NODES = 1 << 10, TOO_MANY_NODES = 1 << 14, MOST_NODES = 1 << 18, SPARSE = 16 };
enum {
  SHORT_AXIS = 4,
  FIXED_AXIS = 16,
  MOST_IN_TILE = 32,
  TILE_BOUND = 1 << 16,
  USUAL_SIDE = 1024,
  USUAL_DEPTH = 3
};

typedef struct {
  int64_t width, height; // of a tile; 0 for none
  bool slides;           // producers follow the rows of a tile, and do not fill it first
  double storing;        // how much dearer than it seems a stored element is
} Style;

static const Style styles[STYLE_COUNT] = {
    {4096, 32, false, 1}, {4096, 64, true, 1},
    {256, 32, false, 1},  {1024, 32, false, 1},
    {4096, 32, false, 4}, {4096, 32, false, 0.25},
    {4096, 8, false, 1},  [UNTILED_STYLE] = {0, 0, false, 1},
    {512, 64, false, 1},  {4096, 64, true, 4},
    {128, 64, false, 1},  {0, 0, false, 8},
};

// Of a Func that has a kernel.
typedef struct {
  int64_t *sides;  // for each axis, or NULL if it cannot be tiled
  int row, column; // the axes that are cut; the first may be -1
  double count;    // of tiles
  double filled;   // the share of them that is inside the Func
  double bytes;    // that its producers take for one
  size_t producers;
} Tiling;

typedef struct {
  Pipeline *pipeline;
  const Target *target;
  Style style;
  Usage *usages;
  Tiling *tilings;
} Chooser;

static double points_of(const Member *member) {
  double points = 1;
  for (int axis = 0; axis < member->source->rank; axis++)
    points *= (double)interval_length(member->region[axis]);
  return points;
}

static bool is_free(const Member *member) {
  return member->value && member->first_step == member->last_step;
}

// Whether a Func with fewer axes could be in its tiles, for short axes to share.
static bool may_share(const Pipeline *pipeline, size_t slot) {
  for (const Member *other = pipeline->members + slot; other < pipeline->members + pipeline->count;
       other++)
    if (is_free(other) && other->source->rank > 1 &&
        other->source->rank < pipeline->members[slot].source->rank)
      return true;
  return false;
}

static Tiling tiling_of(const Chooser *chooser, size_t slot) {
  const Member *member = &chooser->pipeline->members[slot];
  const Target *target = chooser->target;
  Style style = chooser->style;
  if (!style.width || target->is_gpu || !target->threads || !is_free(member) ||
      chooser->usages[slot].cost > HEAVY ||
      points_of(member) * sizeof(float) <= target_processor(target)->cached_bytes)
    return (Tiling){0};
  Tiling tiling = {SCRATCH(int64_t, member->source->rank), -1, -1, .count = 1, .filled = 1};
  int64_t area = style.width * style.height;
  bool shares = may_share(chooser->pipeline, slot);
  for (int axis = member->source->rank; axis-- > 0;) {
    int64_t length = interval_length(member->region[axis]), side = 1;
    if (length <= SHORT_AXIS) {
      side = shares || tiling.row < 0 ? length : 1;
    } else if (tiling.column < 0) {
      tiling.column = axis;
      side = points_of(member) <= (double)length * SHORT_AXIS ? area / SHORT_AXIS : style.width;
      side = MIN(side, (int64_t)1 << ceil_log2(length));
    } else if (tiling.row < 0) {
      tiling.row = axis;
      side = MIN(style.height, (int64_t)1 << ceil_log2(length));
    }
    tiling.sides[axis] = side;
    tiling.count *= (double)ceil_div(length, side);
    tiling.filled *= (double)length / (double)(ceil_div(length, side) * MIN(side, length));
  }
  return tiling.column < 0 || tiling.count < target->threads ? (Tiling){0} : tiling;
}

// Whether it is an update that finds its element by what it reads.
static bool is_scatter(const Member *member) {
  if (!member->source->previous) return false;
  Order target = toposort(member->value->src[0]);
  for (size_t at = 0; at + 1 < target.count; at++)
    if (target.items[at]->op == OP_READ && !reads_size(target.items[at])) return true;
  return false;
}

// `box` has the part of each axis that is computed at one time, or is NULL.
static void spread_from_loops(Chooser *chooser, size_t slot, const Probe *box) {
  const Member *member = &chooser->pipeline->members[slot];
  Use use = {member->kernel, 1, SCRATCH(Probe, member->source->loop_count)};
  for (int i = 0; i < member->source->loop_count; i++) {
    use.runs *= chooser->usages[slot].extents[i];
    use.indices[i] = (Probe){hash_mix(hash_mix(1, slot), i), use.runs, box ? box[i].low : -INFINITY,
                             box ? box[i].high : INFINITY, false};
  }
  // It goes an element at a time, or gathers, so whatever is inlined into it is that much dearer.
  for (int i = 0; !chooser->target->is_gpu && is_scatter(member) && i < member->source->loop_count;
       i++)
    use.runs = use.indices[i].runs *= SCALAR;
  usages_spread(chooser->usages, chooser->pipeline, slot, use);
}

static Arg plain_directive(const char *verb) {
  return TUPLE(arg_string(verb), arg_tuple(NULL, 0), arg_tuple(NULL, 0));
}

// Whether its last two loops are fused, so that lanes follow memory across the colours of pixels.
static bool has_flat_rows(const Member *member) {
  const Source *func = member->source;
  return is_free(member) && func->rank > 1 && member->fixed_axes >> (func->rank - 1) & 1 &&
         interval_length(member->region[func->rank - 1]) <= SHORT_AXIS &&
         interval_length(member->region[func->rank - 2]) > SHORT_AXIS &&
         (func->rank > 2 || (int)func->vars->source_count == func->rank);
}

static void set_directives(Member *member, const Arg *added, size_t count) {
  const Source *func = member->source;
  LIST(Arg) all = {0};
  for (uint32_t i = 0; i < func->directives->count; i++) LIST_PUSH(all, func->directives->items[i]);
  if (has_flat_rows(member)) {
    Arg colour = func->vars->src[func->rank - 1]->arg,
        column = func->vars->src[func->rank - 2]->arg;
    LIST_PUSH(all, TUPLE(arg_string("fuse"), TUPLE(colour, column, column), arg_tuple(NULL, 0)));
  }
  for (size_t i = 0; i < count; i++) LIST_PUSH(all, added[i]);
  LIST_PUSH(all, plain_directive("by_default"));
  member->directives = box_new(ARG_TUPLE, all.items, all.count);
  member->schedule = schedule_for(func, member->directives);
}

static void give_kernel(Member *member) {
  set_directives(member, (Arg[]){plain_directive("compute_root")}, 1);
}

static void begin_kernel(Chooser *chooser, size_t slot) {
  const Member *member = &chooser->pipeline->members[slot];
  if (has_flat_rows(member)) give_kernel(&chooser->pipeline->members[slot]);
  Tiling tiling = chooser->tilings[slot] = tiling_of(chooser, slot);
  Probe *middle = tiling.sides ? SCRATCH(Probe, member->source->rank) : NULL;
  for (int axis = 0; middle && axis < member->source->rank; axis++) {
    int64_t length = interval_length(member->region[axis]), side = MIN(tiling.sides[axis], length);
    Wide start = member->region[axis].low + (length - side) / 2;
    middle[axis].low = (double)start;
    middle[axis].high = middle[axis].low + (double)side - 1;
  }
  spread_from_loops(chooser, slot, middle);
}

// Only what is read of it is computed, even if its Vars have extents: the rest may not exist.
static void crop(Pipeline *pipeline, Member *member) {
  for (int axis = 0; axis < member->source->rank; axis++) {
    const UOp *var = member->source->vars->src[axis];
    if (var_extent(var) &&
        (member->varying_axes >> axis & 1 ||
         interval_length(span_of_var(pipeline, var)) != interval_length(member->region[axis])))
      member->cropped_axes |= (uint64_t)1 << axis;
  }
}

static bool can_be_stored(const Member *member) {
  for (int axis = 0; axis < member->source->rank; axis++)
    if (wide_abs(member->region[axis].low) > SMALL_SIZE / 2 ||
        member->region[axis].high - member->region[axis].low >= SMALL_SIZE)
      return false;
  return !member->schedule->is_inlined && points_of(member) <= SMALL_SIZE;
}

// What a tile reads of the Func, and the number of those elements.
static double footprint(const Member *member, const Usage *usage, Probe *box) {
  double elements = 1;
  for (int axis = 0; axis < member->source->rank; axis++) {
    double low = INFINITY, high = -INFINITY;
    for (const Use *use = usage->uses.items; use < usage->uses.items + usage->uses.count; use++) {
      low = MIN(low, use->indices[axis].low);
      high = MAX(high, use->indices[axis].high);
    }
    if (isinf(low) || isinf(high)) return INFINITY;
    box[axis] = (Probe){.low = low, .high = high};
    elements *= high - low + 1;
  }
  return elements;
}

static double cost_of_byte(const Chooser *chooser, double bytes) {
  const Processor *processor = target_processor(chooser->target);
  return processor->is_gpu                   ? (double)processor->spare_operations / sizeof(float)
         : bytes > processor->uncached_bytes ? UNCACHED_BYTE
                                             : CACHED_BYTE;
}

// Returns false if inlining has to go too far.
static bool choose(Chooser *chooser, size_t slot) {
  Member *member = &chooser->pipeline->members[slot];
  const Usage *usage = &chooser->usages[slot];
  if (!usage->uses.count || !member->is_needed) return true;
  double runs = 0, loading = 0, points = points_of(member),
         bytes = dtype_bytes(member->source->dtype);
  Map kernels = {0};
  for (const Use *use = usage->uses.items; use < usage->uses.items + usage->uses.count; use++) {
    bool is_gathered = false;
    for (int axis = 0; axis < member->source->rank; axis++)
      is_gathered |= use->indices[axis].is_gathered;
    runs += use->runs;
    loading += use->runs * (is_gathered ? GATHER : 1);
    map_set(&kernels, &chooser->tilings[use->kernel], member);
  }
  double storing = chooser->style.storing,
         traffic = points * bytes * cost_of_byte(chooser, points * bytes);
  double inlined = runs * usage->cost + (usage->loads ? loading - runs : 0) +
                   (double)(kernels.count - 1) * traffic / 2,
         rooted = points * (usage->cost + 1) + loading + (traffic + LAUNCH) * storing,
         tiled = INFINITY;

  Tiling *tiling = &chooser->tilings[usage->uses.items->kernel];
  Probe *box = SCRATCH(Probe, member->source->rank);
  double elements = kernels.count == 1 && tiling->sides ? footprint(member, usage, box) : INFINITY;
  double room = (double)chooser->target->cache_bytes * (chooser->style.slides ? 8 : 2);
  if (tiling->bytes + elements * bytes <= room && tiling->producers < MOST_IN_TILE &&
      usage->cost <= HEAVY)
    tiled = elements * tiling->count * (usage->cost + 3 * storing) * tiling->filled + loading;

  double nodes = (double)(usage->uses.count - 1) * (double)usage->order.count;
  bool is_bulky =
      nodes > TOO_MANY_NODES || (nodes > MANY_NODES && points <= SPARSE * runs && usage->cost > 1);
  if (!can_be_stored(member) || (!is_bulky && inlined <= MIN(rooted, tiled))) {
    for (size_t i = 0; nodes <= MOST_NODES && i < usage->uses.count; i++)
      usages_spread(chooser->usages, chooser->pipeline, slot, usage->uses.items[i]);
    return nodes <= MOST_NODES;
  }
  crop(chooser->pipeline, member);
  give_kernel(member);
  if (tiled >= rooted) {
    begin_kernel(chooser, slot);
    return true;
  }
  member->kernel = usage->uses.items->kernel;
  tiling->bytes += elements * bytes;
  tiling->producers++;
  spread_from_loops(chooser, slot, box);
  return true;
}

static Arg inner_name(const Member *member, int axis) {
  const char *name = arg_chars(member->source->vars->src[axis]->arg);
  do name = format_string("%s.in", name);
  while (schedule_root(member->schedule, arg_string(name)));
  return arg_string(name);
}

// Gives the loops that producers are stored and computed in.
static void cut_into_tiles(Member *member, Tiling tiling, bool slides, Arg *stored, Arg *computed) {
  int rank = member->source->rank - has_flat_rows(member);
  if (has_flat_rows(member)) tiling.sides[tiling.column] *= tiling.sides[rank];
  LIST(Arg) directives = {0};
  LIST(Arg) order = {0}; // innermost first
  for (int axis = rank; axis-- > 0;) {
    if (tiling.sides[axis] == 1) continue;
    Arg name = member->source->vars->src[axis]->arg, inner = inner_name(member, axis);
    LIST_PUSH(directives, TUPLE(arg_string("split"), TUPLE(name, name, inner),
                                TUPLE(arg_int(tiling.sides[axis]))));
    if (axis != tiling.row || !slides) LIST_PUSH(order, inner);
  }
  *stored = *computed = member->source->vars->src[tiling.column]->arg;
  if (slides) LIST_PUSH(order, *computed = inner_name(member, tiling.row));
  LIST_PUSH(order, *stored);
  for (int pass = 0; pass < 2; pass++)
    for (int axis = rank; axis-- > 0;) {
      bool is_whole =
          interval_length(member->region[axis]) <= tiling.sides[axis] && axis != tiling.row;
      if (axis != tiling.column && is_whole == pass)
        LIST_PUSH(order, member->source->vars->src[axis]->arg);
    }
  LIST_PUSH(directives,
            TUPLE(arg_string("reorder"), arg_tuple(order.items, order.count), arg_tuple(NULL, 0)));
  set_directives(member, directives.items, directives.count);
}

typedef struct {
  UOp *graph;
  Target target;
} Fitting;

static void fit(void *data) {
  const Fitting *fitting = data;
  schedule_func(fitting->graph, &fitting->target, false);
}

// If the kernel's own bounds inference finds far larger regions, its producers get kernels instead.
static void place_in_tiles(Chooser *chooser, size_t slot) {
  Pipeline *pipeline = chooser->pipeline;
  Member *consumer = &pipeline->members[slot], *end = pipeline->members + pipeline->count;
  Tiling tiling = chooser->tilings[slot];
  bool slides = chooser->style.slides && tiling.row >= 0;
  Arg stored, computed, name = arg_box(consumer->source->name),
                        serial = TUPLE(arg_int(consumer->source->serial));
  cut_into_tiles(consumer, tiling, slides, &stored, &computed);
  Arg directives[] = {TUPLE(arg_string("compute_at"), TUPLE(name, computed), serial),
                      TUPLE(arg_string("store_at"), TUPLE(name, stored), serial)};
  for (Member *member = consumer + 1; member < end; member++) {
    if (member->kernel != slot) continue;
    set_directives(member, directives, 1 + slides);
    member->site = schedule_loop(consumer->schedule, computed);
    member->consumer = slot;
  }
  consumer->has_producers = true;
  Fitting fitting = {consumer->graph = kernel_graph_of(pipeline, slot), *chooser->target};
  fitting.target.shared_max = 2 * (int64_t)tiling.bytes + chooser->target->cache_bytes;
  ErrorKind error = scope_run(fit, &fitting);
  if (!error) return;
  if (error != ERROR_KERNEL_OPT && error != ERROR_VALUE) fail(error, "%s", error_message());
  consumer->has_producers = false;
  consumer->graph = NULL;
  for (Member *member = consumer; member < end; member++) {
    if (member->kernel != slot) continue;
    give_kernel(member);
    member->site = NULL;
    member->kernel = (size_t)(member - pipeline->members);
  }
}

static void guess_regions(void *data) {
  Pipeline *pipeline = data, *sized = pipeline_new((Source *)pipeline->members->source);
  const Box **shapes = SCRATCH(const Box *, pipeline->count);
  for (size_t slot = 0; slot < pipeline->count; slot++) {
    const Source *source = pipeline->members[slot].source;
    if (slot && source->value) continue;
    Arg sizes[MAX_VARS];
    for (int axis = 0; axis < source->rank; axis++)
      sizes[axis] = slot && source->sizes->items[axis].kind == ARG_INT
                        ? source->sizes->items[axis]
                        : arg_int(axis + 2 < source->rank ? USUAL_DEPTH : USUAL_SIDE);
    shapes[slot] = box_new(ARG_TUPLE, sizes, (size_t)source->rank);
  }
  sized->is_guessed = true;
  pipeline_set_sizes(sized, shapes);
  for (size_t slot = 0; slot < pipeline->count; slot++)
    for (int axis = 0; axis < pipeline->members[slot].source->rank; axis++)
      pipeline->members[slot].region[axis] = sized->members[slot].region[axis];
}

bool pipeline_is_unscheduled(const Pipeline *pipeline) {
  bool has_choice = false;
  for (size_t slot = 0; slot < pipeline->count; slot++) {
    const Member *member = &pipeline->members[slot];
    if (!member->value) continue;
    if (!member->schedule->is_automatic || (slot && member->schedule->is_placed)) return false;
    has_choice |= slot && member->is_needed;
  }
  return has_choice;
}

// Neither lanes nor threads can be spread along an axis as short as a pixel's colours, and the
// default schedule of a kernel must know that.
static void fix_short_axes(Pipeline *pipeline) {
  for (Member *member = pipeline->members; member < pipeline->members + pipeline->count; member++)
    for (int axis = 0;
         member->is_needed && points_of(member) >= LAUNCH && axis < member->source->rank; axis++)
      if (interval_length(member->region[axis]) <= FIXED_AXIS &&
          !(member->varying_axes >> axis & 1))
        member->fixed_axes |= (uint64_t)1 << axis;
}

void pipeline_schedule(Pipeline *pipeline, const Target *target, int style) {
  if (!pipeline_is_unscheduled(pipeline)) return;
  if (!pipeline->is_sized && scope_run(guess_regions, pipeline)) return;
  if (pipeline->is_sized) fix_short_axes(pipeline);
  Chooser chooser = {pipeline, target, styles[style], usages_new(pipeline, target),
                     SCRATCH(Tiling, pipeline->count)};
  for (size_t slot = 0; slot < pipeline->count; slot++) {
    if (pipeline->members[slot].is_idle) continue;
    if (member_is_stored(pipeline, slot))
      begin_kernel(&chooser, slot);
    else if (!choose(&chooser, slot))
      break;
  }
  for (size_t slot = 0; slot < pipeline->count; slot++)
    if (chooser.tilings[slot].producers) pipeline->least_bound = TILE_BOUND;
  for (size_t slot = 0; slot < pipeline->count; slot++)
    if (chooser.tilings[slot].producers) place_in_tiles(&chooser, slot);
}
