// Each stage is narrowed to one chunk and then scheduled as any kernel is, for one thread.
#include "codegen/nest/band.h"

#include "codegen/nest/loopify.h"
#include "codegen/nest/nest.h"
#include "ir/build.h"
#include "rewrite/linear.h"
#include "rewrite/simplify.h"

// The work group's place, which goes by a thread's names while stages have groups of their own.
typedef struct {
  UOp *period, *chunk;
} Place;

typedef struct {
  UOp *memory;
  size_t last_reader;
} Private;

typedef struct {
  const BandStage *stages;
  size_t count;
  BandShape shape;
  Place place;
  Map privates; // by parameter
  UOp *barrier; // after the stages so far
} Band;

static UOp *special(const char *name, int64_t count) {
  return count == 1
             ? uop_int(DT_INT32, 0)
             : uop_new(OP_SPECIAL, DT_INT32, NULL, 0, TUPLE(arg_string(name), arg_int(count)));
}

typedef struct {
  const Band *band;
  const Survey *survey;
  size_t axis;
  UOp *row; // counts from the start of the chunk
} Narrowing;

static UOp *within_chunk(UOp *original, UOp *copy, void *context) {
  const Narrowing *narrowing = context;
  if (original->op != OP_INDEX || !map_get(&narrowing->band->privates, copy->src[0])) return copy;
  UOp *const *ranges = narrowing->survey->ranges;
  Linear sum;
  linear_from(&sum, copy->src[1]);
  linear_add(&sum, narrowing->row, linear_factor_of(&sum, ranges[narrowing->axis]), DISTRIBUTE);
  for (size_t a = 0; a <= narrowing->axis; a++)
    linear_add_term(&sum, ranges[a], -linear_factor_of(&sum, ranges[a]));
  if (sum.is_truncated) fail(ERROR_VALUE, "an address in a band has too many terms");
  return uop_with_source(copy, 1, linear_build(&sum));
}

static UOp *narrowed(const Band *band, const BandStage *stage) {
  const Survey *survey = &stage->survey;
  BandShape shape = band->shape;
  RowLoop loop = row_loop(stage, shape.rows);
  UOp *nest = survey->kernel->nest, *whole = survey->ranges[loop.axis];
  UOp *period = uop_cast(band->place.period, whole->dtype),
      *first = uop_by(OP_MUL, uop_cast(band->place.chunk, whole->dtype), shape.chunk),
      *rows = int_like(whole, shape.chunk);
  if (shape.period % shape.chunk)
    rows = uop_minimum(rows, uop_subtract(int_like(whole, shape.period), first));
  UOp *length = rewrite(uop_by(OP_MUL, rows, loop.iterations_per_row), &sym);
  // A number that no loop has, so that it cannot be taken for the whole one.
  UOp *row = uop_equals(length, 1) ? whole->src[0] : uop_range(whole->src[0], length, -1);

  int64_t periods = loop.period / shape.period;
  UOp *start = uop_add(uop_by(OP_MUL, uop_by(OP_MOD, period, periods), shape.period), first),
      *outer = uop_by(OP_IDIV, period, periods);
  Map indices = {0};
  map_set(&indices, whole, uop_add(uop_by(OP_MUL, start, loop.iterations_per_row), row));
  for (size_t a = loop.axis; a-- > 0; outer = uop_by(OP_IDIV, outer, survey->lengths[a]))
    map_set(&indices, survey->ranges[a], uop_by(OP_MOD, outer, survey->lengths[a]));
  UOp *body = graph_map(nest->src[0], within_chunk, &(Narrowing){band, survey, loop.axis, row});

  UOpList loops = {0};
  if (row->op == OP_RANGE) LIST_PUSH(loops, row);
  for (size_t a = loop.axis + 1; a < survey->kernel->output_count; a++)
    LIST_PUSH(loops, survey->ranges[a]);
  return rewrite(close_loops(nest, graph_substitute(body, &indices), loops.items, loops.count),
                 &sym);
}

// The blocks that a stage was cut into for the cache's sake run one after another.
static UOp *with_groups_as_loops(UOp *nest, int64_t *next_number) {
  Order order = toposort(nest);
  UOp *loops[3] = {0};
  Map replacements = {0};
  for (size_t at = 0; at < order.count; at++) {
    UOp *group = order.items[at];
    if (group->op != OP_SPECIAL || uop_name(group)[0] != 'g') continue;
    UOp *count = size_to_uop(arg_item(group->arg, 1), DT_INT32);
    loops[uop_name(group)[4] - '0'] = uop_range(int_like(group, 0), count, (*next_number)++);
    map_set(&replacements, group, loops[uop_name(group)[4] - '0']);
  }
  if (replacements.count) nest = graph_substitute(nest, &replacements);
  for (int i = 3; i-- > 0;)
    if (loops[i]) nest = UOP(OP_END, DT_VOID, nest, loops[i]);
  return nest;
}

static UOp *rewired(UOp *original, UOp *copy, void *context) {
  const Band *band = context;
  const Private *private = map_get(&band->privates, original);
  if (private) return private->memory;
  if (original->op == OP_INDEX) return uop_index(copy->src[0], copy->src[1], index_gate(copy));
  if (original->op == OP_LOAD && map_get(&band->privates, original->src[0]->src[0]))
    return UOP(OP_LOAD, copy->dtype, copy->src[0], band->barrier);
  return copy;
}

// A stage takes over memory that no later stage reads, which is still in the cache.
static void find_privates(Band *band, int64_t *next_number) {
  Private *privates = SCRATCH(Private, band->count);
  for (size_t s = 0; s < band->count; s++) {
    const Survey *survey = &band->stages[s].survey;
    if (s + 1 < band->count) map_set(&band->privates, stage_output(&band->stages[s]), &privates[s]);
    for (size_t i = 0; i < survey->accesses.count; i++) {
      Private *read = map_get(&band->privates, survey->accesses.items[i].index->src[0]);
      if (read) read->last_reader = s;
    }
  }
  for (size_t s = 0; s + 1 < band->count; s++) {
    const Survey *survey = &band->stages[s].survey;
    int64_t length =
        (int64_t)survey_extent(survey, survey->outputs) / band->shape.rows * band->shape.chunk;
    DType t = dtype_pointer(dtype_scalar(stage_output(&band->stages[s])->dtype), SPACE_LOCAL);
    for (Private *earlier = privates; earlier < privates + s && !privates[s].memory; earlier++) {
      if (earlier->last_reader >= s || earlier->memory->dtype != t ||
          arg_item(earlier->memory->arg, 1).integer != length)
        continue;
      privates[s].memory = earlier->memory;
      earlier->last_reader = SIZE_MAX;
    }
    Arg name = arg_string(format_string("rows%lld", (long long)(*next_number)++));
    if (!privates[s].memory)
      privates[s].memory = uop_new(OP_DEFINE_LOCAL, t, NULL, 0, TUPLE(name, arg_int(length)));
  }
}

static UOp *with_place(UOp *nest, Place place) {
  Map groups = {0};
  UOp *counters[] = {place.period, place.chunk};
  for (size_t i = 0; i < COUNT_OF(counters); i++)
    if (counters[i]->op == OP_SPECIAL)
      map_set(&groups, counters[i],
              special(groups.count ? "gidx1" : "gidx0", (int64_t)uop_max(counters[i]) + 1));
  return graph_substitute(nest, &groups);
}

LinearKernel band_linearize(UOp *ast, const Target *target) {
  BandStage stages[MAX_STAGES];
  Band band = {.stages = stages, .count = ast->source_count};
  bool is_valid =
      band.count > 1 && band.count <= MAX_STAGES && target->threads && !target->has_local;
  for (size_t s = 0; is_valid && s < band.count; s++)
    is_valid = band_stage(ast->src[s], target, &stages[s]);
  if (!is_valid || !band_shape(stages, band.count, &band.shape))
    fail(ERROR_VALUE, "these kernels cannot run together on this device");
  BandShape shape = band.shape;
  band.place = (Place){special("lidx0", shape.rows / shape.period),
                       special("lidx1", (int64_t)ceil_div(shape.period, shape.chunk))};
  int64_t next_number = 0;
  find_privates(&band, &next_number);

  Target one_thread = *target;
  one_thread.threads = 1;
  LinearKernel linear = {.name = format_string("%s_fused%zu",
                                               kernel_name(stages[band.count - 1].survey.kernel),
                                               band.count)};
  UOp *nest = NULL;
  for (size_t s = 0; s < band.count; s++) {
    Kernel *kernel = kernel_of_nest(narrowed(&band, &stages[s]), &one_thread);
    kernel_optimize(kernel);
    linear.operations += kernel_operations(stages[s].survey.kernel);
    nest = with_groups_as_loops(lower_loops(kernel, &next_number), &next_number);
    nest = graph_map(nest, rewired, &band);
    band.barrier =
        s ? UOP(OP_BARRIER, DT_VOID, band.barrier, nest) : UOP(OP_BARRIER, DT_VOID, nest);
  }
  linear.nodes = linearize_loops(with_place(band.barrier, band.place), target, false);
  return linear;
}
