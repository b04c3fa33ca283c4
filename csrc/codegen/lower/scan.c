// Each result is the total of earlier spans joined to the result within its own span, and a span's
// total is its last result. That holds from a pair of lanes, through threads, to the largest
// blocks, so a sum of terms that are not negative never falls, and a term of 0 never moves it.
#include "codegen/lower/scan.h"

#include "codegen/lower/linearize.h"
#include "codegen/nest/loopify.h"
#include "codegen/nest/nest_builder.h"
#include "codegen/nest/work_groups.h"
#include "ir/alu.h"
#include "rewrite/simplify.h"

// Each step of a float sum rounds at the size of its accumulator, so a long one has several.
enum { SUM_BLOCK = 32 };
enum { FEWEST_LANES = 4, NARROW_VECTOR_BYTES = 16 };

typedef struct {
  Builder builder;
  Axis axis;
  Op op;
  DType type;
  int lanes;
  int64_t threads; // that each take a vector of a span
  int dimension;   // of those, if there are several
} Scan;

// The running value of one STORE.
typedef struct {
  UOp *earlier[MAX_LEVELS]; // totals of what came before in each loop, innermost first
  int count;
  UOp *total;
} Strand;

bool kernel_is_scan(const Kernel *kernel) {
  return kernel->has_order && !kernel->stages.count && kernel->nest->op == OP_END &&
         kernel->nest->src[0]->source_count && nest_store(kernel->nest)->op == OP_STORE &&
         nest_store(kernel->nest)->src[1]->op == OP_SCAN;
}

bool kernel_can_share_scan(const Kernel *kernel, const Axis *axis) {
  return kernel->target->is_gpu && kernel_is_scan(kernel) && !kernel->is_stage &&
         !axis->part_count && scan_may_group(nest_store(kernel->nest)->src[1]) &&
         size_max(axis->length) > target_processor(kernel->target)->warp;
}

static bool is_float_sum(const Scan *scan) {
  return scan->op == OP_ADD && dtype_is_float(scan->type);
}

// Unlike the start of a sum, it leaves -0 as it is.
static UOp *neutral(const Scan *scan, DType t) {
  return is_float_sum(scan) ? uop_real(t, -0.0) : uop_scalar(t, alu_identity(scan->op, t));
}

static int64_t span_of(const Scan *scan) { return scan->lanes * scan->threads; }

// Threads keep one total for all lanes, where a processor keeps it in each.
static DType total_type(const Scan *scan, const UOp *terms) {
  return scan->threads > 1 && scan->lanes > 1 ? dtype_scalar(terms->dtype) : terms->dtype;
}

static UOp *joined(const Scan *scan, UOp *earlier, UOp *later) {
  if (earlier->dtype != later->dtype) earlier = uop_broadcast(earlier, dtype_lanes(later->dtype));
  return uop_binary(scan->op, earlier, later);
}

static UOp *shuffled(UOp *vector, const Arg *sources) {
  return uop_new(OP_GEP, vector->dtype, &vector, 1, arg_tuple(sources, dtype_lanes(vector->dtype)));
}

static UOp *last_in_every_lane(UOp *vector) {
  Arg sources[MAX_VECTOR_LANES];
  int count = dtype_lanes(vector->dtype);
  for (int lane = 0; lane < count; lane++) sources[lane] = arg_int(count - 1);
  return shuffled(vector, sources);
}

// In spans of doubling length, the second half takes in the last lane of the first.
static UOp *across_lanes(const Scan *scan, UOp *vector) {
  for (int half = 1; half < scan->lanes; half *= 2) {
    Scalar is_later[MAX_VECTOR_LANES];
    Arg sources[MAX_VECTOR_LANES];
    for (int lane = 0; lane < scan->lanes; lane++) {
      is_later[lane].u = (lane & half) != 0;
      sources[lane] = arg_int(lane & half ? lane - lane % half - 1 : lane);
    }
    UOp *both = uop_binary(scan->op, shuffled(vector, sources), vector);
    vector = scan->op == OP_MAX
                 ? both
                 : uop_where(uop_lanes(dtype_vector(DT_BOOL, scan->lanes), is_later), both, vector);
  }
  return vector;
}

static UOp *chosen(UOp *condition, UOp *a, UOp *b) {
  return uop_where(uop_broadcast(condition, dtype_lanes(a->dtype)), a, b);
}

// Of `count` spans of `apart` threads each, returns the total of those before this thread's, and
// sets `total` to that of all. Trips take turns with two halves of the memory, so a trip's writes
// are a barrier away from the last reads of their half.
static UOp *through_memory(Scan *scan, UOp **total, int64_t apart, int64_t count, UOp *trip) {
  Builder *builder = &scan->builder;
  DType t = (*total)->dtype;
  Layout own = {trip ? uop_by(OP_MOD, trip, 2) : constant(builder, 0), trip ? 2 : 1};
  for (int d = 3; d-- > 0;) layout_add(&own, thread_index(builder, d), builder->kernel->threads[d]);
  layout_add(&own, constant(builder, 0), dtype_lanes(t));
  UOp *memory = new_scratch(builder, dtype_scalar(t), own.length),
      *written = UOP(OP_BARRIER, DT_VOID,
                     UOP(OP_STORE, DT_VOID, uop_index(memory, own.offset, NULL), *total)),
      *place =
          uop_by(OP_MOD, uop_by(OP_IDIV, thread_index(builder, scan->dimension), apart), count),
      *earlier = neutral(scan, t);
  int64_t stride = apart * thread_stride(builder->kernel, scan->dimension) * dtype_lanes(t);
  for (int64_t i = 0; i < count; i++) {
    UOp *offset = uop_add(own.offset, uop_by(OP_MUL, uop_by(OP_ADD, place, -i), -stride));
    UOp *other = UOP(OP_LOAD, t, uop_index(memory, tidy(offset), NULL), written);
    if (i) earlier = chosen(uop_by(OP_CMPLT, place, i), earlier, *total);
    *total = i ? joined(scan, *total, other) : other;
  }
  return earlier;
}

// As across_lanes(), from each thread's own results and their total. `trip` may be NULL.
static UOp *across_threads(Scan *scan, UOp *results, UOp **total, UOp *trip) {
  const Kernel *kernel = scan->builder.kernel;
  UOp *thread = thread_index(&scan->builder, scan->dimension), *before = NULL;
  for (int64_t done = 1, count; done < scan->threads; done *= count) {
    UOp *earlier;
    if (done < threads_in_subgroup(kernel, scan->dimension)) {
      count = 2;
      UOp *other = uop_shuffle(*total, done * thread_stride(kernel, scan->dimension));
      earlier = chosen(uop_by(OP_CMPNE, uop_by(OP_AND, thread, done), 0), other,
                       neutral(scan, other->dtype));
      *total = joined(scan, other, *total);
    } else {
      count = threads_in_exchange(scan->threads / done);
      earlier = through_memory(scan, total, done, count, trip);
    }
    if (is_float_sum(scan))
      results = joined(scan, earlier, results);
    else
      before = before ? joined(scan, earlier, before) : earlier;
  }
  return before ? joined(scan, before, results) : results;
}

// The STOREs of the terms that start at `first`, a vector of them or one.
static UOp *terms_from(Scan *scan, UOp *stores, UOp *first) {
  Builder *builder = &scan->builder;
  if (scan->threads > 1)
    first = uop_add(first, uop_by(OP_MUL, thread_index(builder, scan->dimension), scan->lanes));
  if (scan->lanes == 1) return tidy(clone_body(builder, stores, scan->axis.range, first));
  UOp *lane = new_counter(builder, scan->lanes);
  map_set(&builder->fixed->vector, lane, lane);
  stores = tidy(clone_body(builder, stores, scan->axis.range, uop_add(first, lane)));
  return vectorize(stores, builder->fixed);
}

// The same STOREs, of results. Sets each strand's total to that of these terms.
static UOp *results_of(Scan *scan, const UOp *terms, Strand *strands, UOp *trip) {
  UOp **stores = SCRATCH(UOp *, terms->source_count);
  for (uint32_t i = 0; i < terms->source_count; i++) {
    UOp *value = across_lanes(scan, terms->src[i]->src[1]);
    strands[i].total = scan->lanes == 1    ? value
                       : scan->threads > 1 ? uop_lane(value, scan->lanes - 1)
                                           : last_in_every_lane(value);
    if (scan->threads > 1) value = across_threads(scan, value, &strands[i].total, trip);
    for (int level = 0; level < strands[i].count; level++)
      value = joined(scan, strands[i].earlier[level], value);
    stores[i] = uop_with_source(terms->src[i], 1, value);
  }
  return uop_sink(stores, terms->source_count);
}

// Loops that count to `count`, innermost first. Returns how many there are.
static int make_loops(Scan *scan, Size count, UOp **loops) {
  Builder *builder = &scan->builder;
  Size counts[MAX_LEVELS] = {count};
  int top = 0;
  for (; is_float_sum(scan) && size_max(counts[top]) > 2 * (Wide)SUM_BLOCK; top++)
    counts[top + 1] = size_ceil_div(counts[top], SUM_BLOCK);
  for (int level = top; level >= 0; level--) {
    UOp *start = constant(builder, 0), *end = size_to_uop(counts[level], builder->index_type);
    if (level < top) {
      start = uop_by(OP_MUL, loops[level + 1], SUM_BLOCK);
      end = uop_minimum(uop_by(OP_ADD, start, SUM_BLOCK), end);
    }
    loops[level] = uop_range(tidy(start), tidy(end), builder->next_number++);
  }
  return top + 1;
}

static UOp *new_accumulator(Scan *scan, DType t, UOp *loop) {
  return uop_new(OP_DEFINE_ACC, t, SOURCES(neutral(scan, t), loop),
                 TUPLE(arg_int(scan->builder.next_number++)));
}

// The first `count` vectors. Afterwards each strand has their total as all that is earlier.
static UOp *whole_vectors(Scan *scan, UOp *stores, Size count, Strand *strands) {
  UOp *loops[MAX_LEVELS], *first = constant(&scan->builder, 0);
  int levels = size_is(count, 1) ? 0 : make_loops(scan, count, loops);
  if (levels) {
    UOp *is_entered = uop_less(first, size_to_uop(count, first->dtype));
    stores = gate_hoistable(stores, scan->axis.range, is_entered);
    first = uop_by(OP_MUL, loops[0], span_of(scan));
  }
  UOp *terms = terms_from(scan, stores, first);
  for (uint32_t i = 0; i < terms->source_count; i++)
    for (Strand *strand = &strands[i]; strand->count < levels; strand->count++)
      strand->earlier[strand->count] =
          new_accumulator(scan, total_type(scan, terms->src[i]->src[1]), loops[strand->count]);
  UOpList effects = {0};
  LIST_PUSH(effects, results_of(scan, terms, strands, levels ? loops[0] : NULL));
  for (int level = 0; level < levels; level++)
    effects.items[0] = UOP(OP_END, DT_VOID, effects.items[0], loops[level]);
  for (Strand *strand = strands; strand < strands + terms->source_count; strand++) {
    UOp *total = strand->total;
    for (UOp **earlier = strand->earlier; earlier < strand->earlier + levels; earlier++)
      total = UOP(OP_ASSIGN, total->dtype, *earlier, uop_binary(scan->op, *earlier, total));
    if (levels) LIST_PUSH(effects, total);
    *strand = (Strand){{total}, 1, total};
  }
  return uop_sink(effects.items, effects.count);
}

// A lane past the end changes no result before it, so only its accesses need gates.
static UOp *last_vector(Scan *scan, UOp *stores, Size count, Strand *strands) {
  UOp *range = scan->axis.range,
      *first = uop_by(OP_MUL, size_to_uop(count, range->dtype), span_of(scan));
  stores = gate_body(stores, &(Loop){.axis = &scan->axis}, range, uop_less(range, range->src[1]));
  return results_of(scan, terms_from(scan, stores, first), strands, NULL);
}

static UOp *scan_loops(Scan *scan, UOp *stores) {
  Size span = arg_int(span_of(scan)), length = scan->axis.length;
  Size count = size_apply(OP_IDIV, length, span);
  Strand *strands = SCRATCH(Strand, stores->source_count);
  UOpList parts = {0};
  if (!size_is(count, 0)) LIST_PUSH(parts, whole_vectors(scan, stores, count, strands));
  if (!size_is(size_apply(OP_MOD, length, span), 0))
    LIST_PUSH(parts, last_vector(scan, stores, count, strands));
  return uop_sink(parts.items, parts.count);
}

// Puts the STOREs that are directly in a loop's body inside the scan's loops.
static UOp *with_scan_loops(Scan *scan, UOp *body, bool is_in_loop) {
  UOpList pending = {0}, stores = {0}, others = {0};
  LIST_PUSH(pending, body);
  for (size_t at = 0; at < pending.count; at++) {
    UOp *node = pending.items[at];
    if (node->op == OP_STORE)
      LIST_PUSH(stores, node);
    else if (node->op != OP_SINK)
      LIST_PUSH(others, node);
    for (uint32_t i = 0; node->op == OP_SINK && i < node->source_count; i++)
      LIST_PUSH(pending, node->src[i]);
  }
  if (!stores.count) return uop_sink(others.items, others.count);
  UOp *loops = scan_loops(scan, uop_sink(stores.items, stores.count));
  // Shared memory is not written again until every thread has read it.
  bool reuses_memory = is_in_loop && scan->threads > 1 &&
                       threads_in_subgroup(scan->builder.kernel, scan->dimension) < scan->threads;
  LIST_PUSH(others, reuses_memory ? UOP(OP_BARRIER, DT_VOID, loops) : loops);
  return uop_sink(others.items, others.count);
}

static UOp *close_scan(UOp *original, UOp *copy, void *scan) {
  return original->op == OP_END
             ? uop_with_source(copy, 0, with_scan_loops(scan, copy->src[0], true))
             : copy;
}

static UOp *plain_term(UOp *original, UOp *copy, void *context) {
  (void)context;
  return original->op == OP_SCAN      ? copy->src[0]
         : original->op == OP_ORDERED ? int_like(copy, 0)
                                      : copy;
}

static int lanes_for(const UOp *scan, Size length, int64_t threads, const Target *target) {
  if (threads > 1)
    return (int)MIN(target_processor(target)->chains,
                    (Wide)1 << ceil_log2(ceil_div(size_max(length), threads)));
  int bytes = dtype_bytes(scan->dtype);
  // Narrow lanes can be shuffled only within a part of a register.
  int room = bytes < 4 ? MIN(target->vector_bytes, NARROW_VECTOR_BYTES) : target->vector_bytes;
  if (!target->threads || !scan_may_group(scan) || dtype_is_bool(scan->dtype)) return 1;
  int lanes = (int)MIN(room / bytes, (Wide)1 << ceil_log2(size_max(length)));
  return lanes >= FEWEST_LANES && size_max(length) >= FEWEST_LANES ? lanes : 1;
}

UOp *build_scan(const Kernel *kernel, int64_t *next_number) {
  const UOp *node = nest_store(kernel->nest)->src[1];
  Scan scan = {.op = (Op)arg_item(node->arg, 0).bits, .type = node->dtype};
  size_t place = 0;
  while (!kernel->axes.items[place].is_ordered) place++;
  scan.axis = kernel->axes.items[place];
  scan.threads = scan.axis.step;
  scan.dimension = scan.axis.parts[0].dimension;
  scan.axis.part_count = 0;
  Kernel rest = *kernel;
  if (scan.threads > 1) rest.threads[scan.dimension] = 1;
  rest.axes.items = SCRATCH(Axis, rest.axes.count);
  rest.axes.count--;
  rest.output_count--;
  for (size_t a = 0; a < rest.axes.count; a++)
    rest.axes.items[a] = kernel->axes.items[a + (a >= place)];
  // The other loops are built around its counter, whose number must not be given out again.
  *next_number = MAX(*next_number, scan.axis.range->arg.integer + 1);
  FixedRanges fixed = {0}, own = {0};
  UOp *nest = tidy(graph_map(build_nest(&rest, &fixed, next_number), plain_term, NULL));
  nest = tidy(unroll(vectorize(nest, &fixed), &fixed));
  scan.lanes =
      fixed.vector.count ? 1 : lanes_for(node, scan.axis.length, scan.threads, kernel->target);
  scan.builder = (Builder){.kernel = kernel,
                           .fixed = &own,
                           .index_type = scan.axis.range->dtype,
                           .next_number = *next_number};
  nest = with_scan_loops(&scan, graph_map(nest, close_scan, &scan), false);
  *next_number = scan.builder.next_number;
  return nest;
}
