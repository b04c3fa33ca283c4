// The default schedule for processors with vector registers and a few threads.
#include "codegen/kernel.h"
#include "codegen/loopify.h"
#include "rewrite/linear.h"

enum {
  MAX_AXES = 64,
  ACCUMULATORS = 4,         // enough to hide the latency of an add
  WORK_PER_GROUP = 1 << 16, // operations that are worth waking a thread for
  GROUPS_PER_THREAD = 16,
  ROW_TILES_PER_COPY = 4, // reads of a staged panel that repay copying it
};

typedef uint64_t AxisSet;

typedef struct {
  AxisSet axes;       // that the address depends on
  AxisSet contiguous; // along which it steps by one element
} Read;

typedef struct {
  Kernel *kernel;
  AxisSet *dependence; // for each node
  LIST(Read) reads;
  int lanes;
} Survey;

static AxisSet axis_bit(size_t axis) { return (AxisSet)1 << axis; }
static Axis *axis_at(const Survey *survey, size_t axis) {
  return &survey->kernel->axes.items[axis];
}
static int64_t length_of(const Survey *survey, size_t axis) {
  return (int64_t)size_max(axis_at(survey, axis)->length);
}
static AxisSet depends(const Survey *survey, const UOp *node) {
  return survey->dependence[order_position(&survey->kernel->nodes, node)];
}
static void apply(Survey *survey, OptKind kind, size_t axis, int64_t amount) {
  kernel_apply(survey->kernel, (Opt){kind, (int64_t)axis, amount});
}

static void add_read(Survey *survey, UOp *index) {
  Read read = {depends(survey, index), 0};
  AxisSet irregular = 0;
  Linear sum;
  for (int i = linear_from(&sum, index->src[1]) ? sum.count : 0; i-- > 0;) {
    Term term = sum.terms[i];
    *(term.node->op == OP_RANGE && term.factor == 1 ? &read.contiguous : &irregular) |=
        depends(survey, term.node);
  }
  read.contiguous &= ~irregular;
  LIST_PUSH(survey->reads, read);
}

// Lanes are chosen so that the widest value fills one register.
static int widest_lane(const Kernel *kernel) {
  bool *is_value = SCRATCH(bool, kernel->nodes.count);
  int widest = 1;
  is_value[kernel->nodes.count - 1] = true;
  for (size_t at = kernel->nodes.count; at-- > 0;) {
    const UOp *node = kernel->nodes.items[at];
    if (!is_value[at]) continue;
    if (dtype_is_value(node->dtype))
      widest =
          MAX(widest, dtype_in(node->dtype, SCALARS_SHORT_FLOAT) ? 4 : dtype_bytes(node->dtype));
    for (uint32_t i = node->op == OP_INDEX ? 2 : 0; i < (is_closer(node) ? 1 : node->source_count);
         i++)
      is_value[order_position(&kernel->nodes, node->src[i])] = true;
  }
  return widest;
}

static Survey survey_of(Kernel *kernel) {
  Survey survey = {.kernel = kernel,
                   .dependence = SCRATCH(AxisSet, kernel->nodes.count),
                   .lanes =
                       MIN(kernel->target->vector_bytes / widest_lane(kernel), MAX_VECTOR_LANES)};
  for (size_t a = 0; a < kernel->axes.count; a++)
    survey.dependence[order_position(&kernel->nodes, kernel->axes.items[a].range)] = axis_bit(a);
  for (size_t at = 0; at < kernel->nodes.count; at++) {
    const UOp *node = kernel->nodes.items[at];
    for (uint32_t i = 0; i < node->source_count; i++)
      survey.dependence[at] |= depends(&survey, node->src[i]);
    if (node->op == OP_LOAD) add_read(&survey, node->src[0]);
  }
  return survey;
}

// Whether some read that depends on one of `within` goes along `axis`, and all such are contiguous.
static bool streams_along(const Survey *survey, size_t axis, AxisSet within) {
  bool streams = false;
  for (size_t i = 0; i < survey->reads.count; i++) {
    Read read = survey->reads.items[i];
    if (!(read.axes & within) || !(read.axes & axis_bit(axis))) continue;
    if (!(read.contiguous & axis_bit(axis))) return false;
    streams = true;
  }
  return streams;
}

static bool has_read(const Survey *survey, AxisSet within, size_t along, size_t not_along) {
  for (size_t i = 0; i < survey->reads.count; i++) {
    AxisSet axes = survey->reads.items[i].axes;
    if (axes & within && axes & axis_bit(along) && !(axes & axis_bit(not_along))) return true;
  }
  return false;
}

// Returns how many vectors the axis then holds.
static int64_t vectorize(Survey *survey, size_t axis) {
  int64_t length = length_of(survey, axis),
          lanes = MIN(survey->lanes, (int64_t)1 << ceil_log2(length));
  if (lanes < 2 || !kernel_can_vectorize(survey->kernel, axis_at(survey, axis))) return length;
  apply(survey, OPT_VECTOR, axis, lanes);
  return (int64_t)ceil_div(length, lanes);
}

static void upcast(Survey *survey, size_t axis, int64_t amount) {
  if (amount > 1) apply(survey, OPT_UPCAST, axis, amount);
}

// The longest output axis that makes the reduction a contraction with `column`, or `column`.
static size_t find_row(const Survey *survey, size_t column, AxisSet reduced) {
  size_t row = column;
  for (size_t axis = 0; axis < column; axis++)
    if (has_read(survey, reduced, axis, column) && has_read(survey, reduced, column, axis) &&
        (row == column || length_of(survey, axis) >= length_of(survey, row)))
      row = axis;
  return row;
}

static bool can_stage(const Survey *survey, int64_t columns) {
  const Kernel *kernel = survey->kernel;
  double bytes = (double)(columns * (int64_t)sizeof(double));
  size_t reductions = 0;
  for (size_t at = 0; at < kernel->nodes.count; at++)
    reductions += kernel->nodes.items[at]->op == OP_REDUCE;
  for (size_t a = kernel->output_count; a < kernel->axes.count; a++) {
    if (!size_is_known(axis_at(survey, a)->length)) return false;
    bytes *= (double)length_of(survey, a);
  }
  return reductions == 1 && bytes <= MAX_STAGE_BYTES;
}

// A tile of accumulators that nearly fills the registers, with rows innermost so that the panel
// of columns stays in the cache.
static bool tile_contraction(Survey *survey, size_t column, AxisSet reduced) {
  size_t row = find_row(survey, column, reduced);
  int registers = survey->kernel->target->vector_registers;
  if (row == column || length_of(survey, column) < 4 || survey->lanes < 2) return false;
  int64_t vectors = MIN(registers / 8, (int64_t)ceil_div(length_of(survey, column), survey->lanes));
  int64_t rows = MIN(MIN((registers - vectors - 2) / vectors, 8), length_of(survey, row));
  bool is_contiguous = streams_along(survey, column, reduced);
  bool is_staged = can_stage(survey, vectors * survey->lanes) &&
                   length_of(survey, row) >= rows * (is_contiguous ? ROW_TILES_PER_COPY : 2);
  if (!is_contiguous && !is_staged) return false;
  vectorize(survey, column);
  upcast(survey, column, vectors);
  upcast(survey, row, rows);
  apply(survey, OPT_SWAP, row, (int64_t)column);
  if (is_staged) apply(survey, OPT_STAGE, column, 0);
  return true;
}

static size_t innermost_of(AxisSet axes) { return 63 - (size_t)__builtin_clzll(axes); }

static AxisSet axes_owned_by(const Survey *survey, const UOp *owner) {
  AxisSet axes = 0;
  for (size_t a = 0; a < survey->kernel->axes.count; a++)
    axes |= axis_at(survey, a)->owner == owner ? axis_bit(a) : 0;
  return axes;
}

static void vectorize_reductions(Survey *survey) {
  Kernel *kernel = survey->kernel;
  for (size_t a = kernel->output_count; a < kernel->axes.count; a++) {
    if (a != innermost_of(axes_owned_by(survey, axis_at(survey, a)->owner)) ||
        !kernel_can_vectorize(kernel, axis_at(survey, a)))
      continue;
    if (vectorize(survey, a) >= 2 * (int64_t)ACCUMULATORS)
      apply(survey, OPT_UNROLL, a - kernel->output_count, ACCUMULATORS);
  }
}

// Lanes across a reduction cost a horizontal sum for each output, but need no gathers.
static bool prefers_reduced_lanes(const Survey *survey, size_t column, AxisSet reduced) {
  size_t inner = innermost_of(reduced);
  if (streams_along(survey, column, reduced) &&
      length_of(survey, column) >= MIN(survey->lanes, length_of(survey, inner)))
    return false;
  return length_of(survey, inner) >= (streams_along(survey, inner, reduced)
                                          ? MIN(survey->lanes / 2, length_of(survey, column))
                                          : length_of(survey, column));
}

static void spread_over_threads(Survey *survey) {
  Kernel *kernel = survey->kernel;
  double outputs = 1, threads = kernel->target->threads;
  for (size_t a = 0; a < kernel->output_count; a++) outputs *= (double)length_of(survey, a);
  double work = kernel_operations(kernel) + outputs * (double)(survey->reads.count + 1);
  int64_t wanted =
              threads > 1 ? (int64_t)MIN(work / WORK_PER_GROUP, threads * GROUPS_PER_THREAD) : 1,
          made = 1;
  for (size_t a = 0, bound = 0; a < kernel->output_count && bound < 3 && made * 2 <= wanted; a++) {
    int64_t iterations = (int64_t)size_max(axis_iterations(axis_at(survey, a))),
            groups = wanted / made;
    // Each group makes its own copy of a staged panel, so rows are shared out only if need be.
    if (axis_at(survey, a)->is_staged)
      groups = MIN(MIN(groups, (int64_t)(4 * threads) / made), iterations / ROW_TILES_PER_COPY);
    if (iterations < 2 || groups < 2 || axis_at(survey, a)->is_ordered) continue;
    int64_t each = (int64_t)ceil_div(iterations, groups);
    apply(survey, OPT_THREAD, a, each);
    made *= (int64_t)ceil_div(iterations, each);
    bound++;
  }
}

void kernel_optimize(Kernel *kernel) {
  if (kernel->applied.count || !kernel->target->threads || !kernel->axes.count ||
      kernel->axes.count >= MAX_AXES)
    return;
  Survey survey = survey_of(kernel);
  AxisSet reduced = axis_bit(kernel->axes.count) - axis_bit(kernel->output_count);
  if (kernel->output_count) {
    size_t column = kernel->output_count - 1;
    AxisSet along_column = 0; // the reduced axes that are read together with the column
    for (size_t a = column + 1; a < kernel->axes.count; a++)
      along_column |=
          depends(&survey, axis_at(&survey, a)->owner) & axis_bit(column) ? axis_bit(a) : 0;
    if (!along_column || kernel->has_order) {
      vectorize(&survey, column);
    } else if (!(along_column == reduced && tile_contraction(&survey, column, reduced)) &&
               !prefers_reduced_lanes(&survey, column, along_column)) {
      int64_t vectors = vectorize(&survey, column);
      upcast(&survey, column, MIN(vectors, ACCUMULATORS));
    }
  }
  vectorize_reductions(&survey);
  spread_over_threads(&survey);
}
