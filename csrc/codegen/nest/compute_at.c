#include "codegen/nest/compute_at.h"

#include "codegen/lower/signature.h"
#include "codegen/nest/atomics.h"
#include "codegen/nest/index_width.h"
#include "codegen/nest/loopify.h"
#include "codegen/nest/masks.h"
#include "codegen/nest/region.h"
#include "codegen/nest/rows.h"
#include "ir/build.h"
#include "rewrite/linear.h"
#include "rewrite/simplify.h"

// The rows that each lie within one iteration of the loop.
static Rows rows_at(Links links, int64_t axis) {
  if (!links.count) return (Rows){arg_int(1), arg_int(1)};
  return shared_rows(links, link_extent(&LIST_LAST(links), (size_t)(axis + 1)));
}

// The visitor's map has the value of each range, and of each producer by its memory.
static UOp *with_values(UOp *original, UOp *copy, void *values) {
  UOp *value = map_get(values, original->op == OP_LOAD ? original->src[0]->src[0] : original);
  if (!value || original->op == OP_DEFINE_GLOBAL) return copy;
  UOp *gate = original->op == OP_LOAD ? index_gate(copy->src[0]) : NULL;
  return gate ? uop_where(gate, value, int_like(value, 0)) : value;
}

static const char *keep_in_registers(Kernel *kernel, int64_t axis) {
  Links links = links_of(kernel);
  Rows rows = rows_at(links, axis);
  if (!has_one_value_each(links, rows))
    return "registers can hold only one value of each producer for an iteration";
  const Survey *own = &LIST_LAST(links).survey;
  UOp *row = uop_int(DT_INT32, 0);
  if (!size_is(rows.count, 1)) {
    RowLoop loop = row_loop(&LIST_LAST(links), rows.count);
    row = own->ranges[0];
    for (size_t a = 1; a <= loop.axis; a++)
      row = uop_add(uop_mul(row, own->ranges[a]->src[1]), own->ranges[a]);
    row = uop_binary(OP_IDIV, row, size_to_uop(loop.iterations_per_row, row->dtype));
  }
  Map values = {0};
  for (size_t i = 0; i + 1 < links.count; i++) {
    const Survey *producer = &links.items[i].survey;
    UOp *outer = row;
    for (size_t a = producer->kernel->output_count; a-- > 0;) {
      UOp *length = uop_cast(producer->ranges[a]->src[1], row->dtype);
      map_set(&values, producer->ranges[a], uop_binary(OP_MOD, outer, length));
      outer = uop_binary(OP_IDIV, outer, length);
    }
    map_set(&values, kernel->producers.items[i].memory,
            graph_map(nest_store(producer->kernel->nest)->src[1], with_values, &values));
  }
  UOp *nest = tidy(graph_map(kernel->nest, with_values, &values));
  *kernel =
      *kernel_of_nest(reshape_loops(nest, &(int64_t){INT32_MAX}, kernel->target), kernel->target);
  return NULL;
}

// Where a producer's region lies along one coordinate, and the distance between steps in memory.
typedef struct {
  UOp *origin;
  int64_t stride;
  int64_t fold; // if not 0, the coordinate wraps round at this power of two, and has no origin
} Side;

typedef struct {
  Stage stage;
  UOp *nest;
  UOp *window; // a nest over all that an iteration reads of it, even if it slides
  bool slides;
  UOpList reads; // the coordinates of each
  Side *sides;
  Map to_region, to_window; // the changes to its loops
  double room;              // if not 0, the last coordinate is below this
  UOp *sum;                 // as its Link has it
  UOp *clearing;            // the nest that starts such a sum from zero, if it takes several chunks
  int64_t iterations_per_row; // of the loop that is cut into chunks; 0 unless it has rows
  bool has_masks;
} Narrowed;

typedef struct {
  Narrowed *nests; // the producers, and last the kernel's own
  size_t count;
  Map by_memory;
  UOpList loops, counters; // those that are taken out, and what stands for each in the stages
  UOp *chunk;              // that which counts the chunks of a period, if there are several
  int64_t lanes;       // if not 0, the rows of a chunk lie side by side in whole vectors of these
  bool reads_are_real; // no gate skips one, so each iteration reads some of every producer
  bool is_tight;       // and no region so far reaches beyond what is read of it
} Placing;

// The most outputs that it can have, or 0 if their number is known.
static double room_under_variables(const Kernel *producer) {
  double room = 1;
  bool is_known = true;
  for (size_t a = 0; a < producer->output_count; a++) {
    room *= (double)MAX(size_max(producer->axes.items[a].length), 1);
    is_known &= size_is_known(producer->axes.items[a].length);
  }
  return is_known ? 0 : room;
}

static UOp *with_loop_innermost(UOp *nest, UOp *loop) {
  UOpList loops = {0};
  for (uint32_t i = 1; i < nest->source_count; i++)
    if (nest->src[i] != loop) LIST_PUSH(loops, nest->src[i]);
  LIST_PUSH(loops, loop);
  return close_loops(nest, nest->src[0], loops.items, loops.count);
}

static void narrow_all_indices(Placing *placing) {
  UOp **nests = SCRATCH(UOp *, placing->count);
  for (size_t i = 0; i < placing->count; i++) nests[i] = placing->nests[i].nest;
  narrow_indices(nests, placing->count);
  for (size_t i = 0; i < placing->count; i++) placing->nests[i].nest = nests[i];
}

// The loops of tensors are first made to match, which renumbers the axis and counts the amount in
// rows.
static const char *give_coordinates(Placing *placing, const Kernel *kernel, Opt *opt) {
  if (opt->axis < 0) {
    for (Narrowed *at = placing->nests; at < placing->nests + placing->count; at++) {
      at->nest = unaligned_nest(at->nest, &placing->by_memory);
      if (at->stage.kernel) at->room = room_under_variables(at->stage.kernel);
    }
    return NULL;
  }
  Links links = links_of(kernel);
  Rows rows = rows_at(links, opt->axis);
  RowLoop loop = size_is(rows.count, 1) ? (RowLoop){0} : row_loop(&LIST_LAST(links), rows.count);
  if (size_is(rows.count, 1) || loop.axis != (size_t)opt->axis)
    return "its iterations do not each read their own rows of the producers";
  Aligned *aligned = aligned_nests(links, rows, &placing->by_memory);
  placing->lanes = lanes_along_rows(links, rows);
  bool is_masked = false;
  for (size_t i = 0; i < placing->count; i++) {
    Narrowed *at = &placing->nests[i];
    bool is_turned = placing->lanes && at->stage.memory && !at->stage.is_output;
    at->nest = is_turned ? with_loop_innermost(aligned[i].nest, aligned[i].row) : aligned[i].nest;
    at->room = (double)aligned[i].room;
    at->iterations_per_row = aligned[i].iterations_per_row;
    at->sum = links.items[i].sum;
    at->has_masks = at->room && has_masks(links.items[i].survey.kernel);
    is_masked |= at->has_masks;
  }
  if (is_masked) narrow_all_indices(placing);
  opt->axis = !size_equals(rows.count, rows.period);
  opt->amount =
      (int64_t)MIN(ceil_div(opt->amount, size_max(loop.iterations_per_row)), size_max(rows.period));
  return NULL;
}

// The outputs all have the same outer loops, which the first of them gives to the placing.
static UOp *take_loops_out(Placing *placing, UOp *nest, Opt opt, size_t depth) {
  Map changes = {0};
  size_t taken = 0;
  for (int64_t i = 1, axis = 0; axis <= opt.axis; i++) {
    UOp *range = nest->src[i];
    if (range->op != OP_RANGE) continue;
    int64_t each = axis++ == opt.axis ? opt.amount : 1;
    UOp *length = range->src[1], *counter = range->src[0],
        *count = tidy(uop_by(OP_IDIV, uop_by(OP_ADD, length, each - 1), each));
    if (!uop_equals(count, 1)) {
      Arg name = arg_string(format_string("outer%zu", depth + taken));
      counter =
          uop_new(OP_SPECIAL, range->dtype, NULL, 0, TUPLE(name, arg_wide(MAX(uop_max(count), 1))));
      if (axis > opt.axis) placing->chunk = counter;
      if (taken++ == placing->loops.count) {
        LIST_PUSH(placing->loops, each == 1 ? range : uop_with_source(range, 1, count));
        LIST_PUSH(placing->counters, counter);
      }
    }
    UOp *start = uop_by(OP_MUL, counter, each), *left = int_like(range, each);
    if (each > 1 && !uop_equals(tidy(uop_by(OP_MOD, length, each)), 0))
      left = tidy(uop_minimum(left, uop_subtract(length, start)));
    UOp *inner = each == 1 ? NULL : uop_with_source(range, 1, left);
    change_loop(&changes, range, inner ? uop_add(start, inner) : counter, inner, NULL);
  }
  return with_changed_loops(nest, &changes);
}

// The loop over a chunk's rows, which is the first if there is one, becomes the sum's again.
static UOp *with_rows_summed(const Placing *placing, const Narrowed *output, bool has_rows) {
  UOp *nest = output->nest, *store = nest_store(nest), *value = store->src[1];
  value = close_loops(output->sum, value, nest->src + 1, has_rows);
  if (placing->chunk) value = uop_add(UOP(OP_LOAD, value->dtype, store->src[0]), value);
  nest = close_loops(nest, uop_sink(SOURCES(uop_with_source(store, 1, value))),
                     nest->src + 1 + has_rows, nest->source_count - 1 - has_rows);
  return output->has_masks && placing->chunk && has_rows ? with_fewer_outputs(nest) : nest;
}

// Its first loop is empty after the first chunk.
static UOp *nest_that_clears(UOp *spread, UOp *chunk, bool has_rows) {
  UOp *store = nest_store(spread), *loop = spread->src[1 + has_rows];
  store = uop_with_source(store, 1, int_like(store->src[1], 0));
  UOp *nest = close_loops(spread, uop_sink(&store, 1), spread->src + 1 + has_rows,
                          spread->source_count - 1 - has_rows);
  UOp *length = uop_mul(loop->src[1], uop_by(OP_MAX, uop_subtract(int_like(chunk, 1), chunk), 0));
  return tidy(substituted(nest, loop, uop_with_source(loop, 1, length)));
}

static bool may_slide(const Placing *placing, const Narrowed *producer) {
  return producer->stage.slides && !producer->stage.is_deferred && placing->chunk;
}

// Notes the reads of those producers that may slide, or else of the others.
static void note_reads(Placing *placing, UOp *nest, bool of_sliding) {
  Order order = toposort(nest);
  for (size_t at = 0; at < order.count; at++) {
    const UOp *index = order.items[at]->op == OP_LOAD ? order.items[at]->src[0] : NULL;
    Narrowed *producer = index ? map_get(&placing->by_memory, index->src[0]) : NULL;
    if (producer && index_gate(index)) placing->is_tight = false;
    if (producer && may_slide(placing, producer) == of_sliding)
      LIST_PUSH(producer->reads, index->src[1]);
  }
}

// The loop that a coordinate of a STORE counts, and its unit.
static Term leading_term(UOp *coordinate) {
  Linear sum;
  Term leading = {NULL, 1};
  linear_from(&sum, coordinate);
  for (int i = 0; i < sum.count; i++)
    if (sum.terms[i].node->op == OP_RANGE && sum.terms[i].factor >= leading.factor)
      leading = sum.terms[i];
  return leading;
}

static Region region_along(const Narrowed *producer, uint32_t d, Term counted, bool are_inside) {
  UOpList reads = {0};
  for (size_t i = 0; i < producer->reads.count; i++)
    LIST_PUSH(reads, producer->reads.items[i]->src[d]);
  return region_of(reads, counted.node->src[1], (int64_t)counted.factor, are_inside);
}

static void keep_to(Map *changes, UOp *range, UOp *start, UOp *length) {
  UOp *loop = uop_with_source(range, 1, length);
  change_loop(changes, range, uop_add(start, loop), loop, NULL);
}

static bool is_whole(const Narrowed *producer, uint32_t d) {
  return producer->stage.whole_axes >> d & 1;
}

// The only coordinate along which its region moves with the counter, or else -1.
static int64_t moving_coordinate(const Narrowed *producer, const UOp *stored, const UOp *counter,
                                 bool is_tight) {
  int64_t found = -1;
  for (uint32_t d = 0; d < stored->source_count; d++) {
    Term counted = leading_term(stored->src[d]);
    if (!counted.node || is_whole(producer, d) ||
        !region_moves_with(region_along(producer, d, counted, is_tight), counter))
      continue;
    if (found >= 0 || counted.factor != 1) return -1;
    found = d;
  }
  return found;
}

static const UOp *stored_at(const Narrowed *producer) {
  return nest_store(producer->nest)->src[0]->src[1];
}

static Narrowed *first_step(const Placing *placing, const Narrowed *producer) {
  Narrowed *first = placing->nests;
  while (first->stage.memory != producer->stage.memory) first++;
  return first;
}

#define EACH_STEP(step, first, last)                                                               \
  for (Narrowed *step = (first); step <= (last); step++)                                           \
    if (step->stage.memory == (last)->stage.memory)

// Of a producer's last step, and all before it. Returns the elements of its region, at the most.
static double narrow(Placing *placing, Narrowed *producer) {
  Narrowed *first = first_step(placing, producer);
  const UOp *stored = stored_at(first);
  uint32_t count = stored->source_count;
  double elements = 1;
  bool is_tight = placing->is_tight;
  int64_t lanes = placing->lanes,
          sliding = may_slide(placing, producer)
                        ? moving_coordinate(producer, stored, placing->chunk, is_tight)
                        : -1;
  // An update has one more coordinate, which is 0, if it must keep its loops in order.
  producer->sides = SCRATCH(Side, count + 1);
  producer->sides[count] = (Side){int_like(stored, 0), 1, 0};
  for (uint32_t nearness = 0; nearness < count; nearness++) {
    // With lanes, the row is nearer than the place in it.
    uint32_t d = count - 1 - (lanes && nearness < 2 ? !nearness : nearness);
    if (lanes && nearness == 1) elements = (double)(ceil_div((Wide)elements, lanes) * lanes);
    Term counted = leading_term(stored->src[d]);
    producer->sides[d] = (Side){int_like(stored, 0), (int64_t)MIN(elements, INT32_MAX), 0};
    if (producer->room && d + 1 == count && (count == 1 || stored->src[d]->op != OP_RANGE)) {
      elements *= producer->room;
      continue;
    }
    if (!counted.node) continue;
    if (is_whole(producer, d)) {
      elements *= (double)uop_max(counted.node->src[1]);
      continue;
    }
    Region region = region_along(producer, d, counted, is_tight), window = region;
    placing->is_tight &= region.is_tight;
    if (placing->reads_are_real && region.loose_start)
      window = (Region){.start = region.loose_start, region.loose_length};
    if (d == sliding) {
      region = region_that_is_new(region, placing->chunk);
      region.most = producer->sides[d].fold = (int64_t)1 << ceil_log2(region.most);
    } else {
      producer->sides[d].origin = uop_by(OP_MUL, region.start, counted.factor);
    }
    EACH_STEP(step, first, producer) {
      UOp *loop = leading_term(stored_at(step)->src[d]).node;
      keep_to(&step->to_window, loop, window.start, window.length);
      keep_to(&step->to_region, loop, region.start, region.length);
    }
    elements *= (double)region.most * (double)counted.factor;
  }
  EACH_STEP(step, first, producer) {
    step->slides = sliding >= 0;
    if (step->slides || (placing->reads_are_real && step > placing->nests))
      step->window = with_changed_loops(step->nest, &step->to_window);
    step->nest = with_changed_loops(step->nest, &step->to_region);
    step->stage.length = (int64_t)MIN(elements, INT32_MAX);
  }
  return elements;
}

// Sums are regrouped here, since a STORE's own coordinate must come out as its loop's counter
// again.
static UOp *built(const Linear *sum) {
  if (sum->is_truncated) fail(ERROR_VALUE, "an index of a producer has too many terms");
  return linear_build(sum);
}

static UOp *within_region(UOp *original, UOp *copy, void *by_memory) {
  const Narrowed *producer = original->op == OP_INDEX ? map_get(by_memory, copy->src[0]) : NULL;
  if (!producer) return copy;
  const UOp *given = copy->src[1];
  bool stays_apart = producer->stage.is_deferred;
  UOp **moved = SCRATCH(UOp *, given->source_count);
  Linear sum;
  linear_init(&sum, given->dtype);
  for (uint32_t d = 0; d < given->source_count; d++) {
    int64_t stride = stays_apart ? 1 : producer->sides[d].stride;
    int64_t fold = producer->sides[d].fold;
    linear_add(&sum, fold ? uop_by(OP_AND, given->src[d], fold - 1) : given->src[d], stride,
               DISTRIBUTE);
    linear_add(&sum, producer->sides[d].origin, -stride, DISTRIBUTE);
    if (!stays_apart) continue;
    moved[d] = built(&sum);
    linear_init(&sum, given->dtype);
  }
  return uop_with_source(
      copy, 1, stays_apart ? coordinates(given->dtype, moved, given->source_count) : built(&sum));
}

// A stage runs within one work group, which on a processor is one thread.
static const Target *target_of_stages(const Target *whole, int64_t bytes) {
  Target *target = memcpy(scratch(sizeof *target), whole, sizeof *target);
  target->threads = MIN(target->threads, 1);
  target->shared_max -= bytes;
  for (int i = 0; target->has_local && i < 3; i++) target->global_max[i] = 1;
  return target;
}

typedef struct {
  const UOp *memory;
  UOp *term;
} Pin;

static UOp *with_pin(UOp *original, UOp *copy, void *context) {
  const Pin *pin = context;
  if (original->op != OP_INDEX || original->src[0] != pin->memory) return copy;
  return uop_with_source(copy, 1, uop_add(copy->src[1], pin->term));
}

// A step undoes another's work. So even if it stores the same each time it cannot leave a loop, nor
// be taken for an earlier step that stores the same.
static UOp *pinned_step(UOp *nest, const Stage *step, UOpList counters) {
  const UOp *offset = nest_store(nest)->src[0]->src[1];
  Pin pin = {step->memory, zero_that_needs(int_like(offset, (int64_t)step->number))};
  for (size_t i = 0; i < counters.count; i++)
    pin.term = uop_add(pin.term, zero_that_needs(counters.items[i]));
  return graph_map(nest, with_pin, &pin);
}

static Kernel *stage_kernel(Placing *placing, const Stage *stage, UOp *nest, const Target *inner,
                            UOpList around) {
  UOpList counters = {0};
  for (size_t i = 0; i < around.count; i++) LIST_PUSH(counters, around.items[i]);
  for (size_t i = 0; i < placing->counters.count; i++)
    LIST_PUSH(counters, placing->counters.items[i]);
  nest = graph_map(nest, within_region, &placing->by_memory);
  if (stage->is_step && !stage->is_deferred) nest = pinned_step(nest, stage, counters);
  Kernel *kernel = kernel_of_nest(tidy(nest), inner);
  kernel->is_stage = true;
  kernel->around = counters;
  return kernel;
}

static void become_outer_loops(Kernel *kernel, Placing *placing, const Target *inner) {
  UOp **sources = SCRATCH(UOp *, placing->loops.count + 1);
  sources[0] = uop_sink(NULL, 0);
  for (size_t i = 0; i < placing->loops.count; i++) sources[1 + i] = placing->loops.items[i];
  Kernel *outer = kernel_of_nest(
      uop_new(OP_END, DT_VOID, sources, placing->loops.count + 1, NO_ARG), kernel->target);
  outer->operations = kernel_operations(kernel);
  outer->has_order = kernel->has_order;
  outer->is_stage = kernel->is_stage;
  outer->around = kernel->around;
  for (size_t a = 0; a < kernel->output_count; a++)
    for (size_t i = 0; i < outer->output_count; i++)
      if (outer->axes.items[i].range == kernel->axes.items[a].range)
        outer->axes.items[i].is_ordered = kernel->axes.items[a].is_ordered;
  outer->counters = placing->counters.items;
  for (size_t i = 0; i < kernel->producers.count + 1 - placing->count; i++)
    LIST_PUSH(outer->producers, kernel->producers.items[i]);
  for (Narrowed *at = placing->nests; at < placing->nests + placing->count; at++) {
    Stage stage = at->stage;
    if (at->clearing) {
      stage.kernel = stage_kernel(placing, &stage, at->clearing, inner, kernel->around);
      LIST_PUSH(outer->stages, stage);
      LIST_LAST(outer->axes).is_ordered = true;
    }
    if (at->slides) LIST_LAST(outer->axes).is_ordered = true;
    stage.kernel = stage_kernel(placing, &stage, at->nest, inner, kernel->around);
    if (stage.is_deferred)
      LIST_PUSH(outer->producers, stage);
    else
      LIST_PUSH(outer->stages, stage);
  }
  *kernel = *outer;
}

const char *compute_at(Kernel *kernel, Opt opt) {
  if (!opt.amount) return keep_in_registers(kernel, opt.axis);
  // A deferred producer needs a region now only if it could read one that is not.
  size_t untouched = 0;
  while (kernel->producers.items[untouched].is_deferred &&
         !kernel->producers.items[untouched].is_step)
    untouched++;
  size_t last = kernel->producers.count - untouched;
  bool has_windows = false;
  Placing placing = {.nests = SCRATCH(Narrowed, last + 1), last + 1};
  for (size_t i = 0; i < last; i++) {
    Stage producer = kernel->producers.items[untouched + i];
    placing.nests[i] = (Narrowed){.stage = producer, producer.kernel->nest};
    has_windows |= producer.slides;
    if (!producer.is_output) map_set(&placing.by_memory, producer.memory, &placing.nests[i]);
  }
  placing.nests[last].nest = kernel->nest;
  bool is_flat = nest_store(placing.nests->nest)->src[0]->src[1]->op != OP_NOOP;
  const char *reason = is_flat ? give_coordinates(&placing, kernel, &opt) : NULL;
  if (reason) return reason;
  placing.reads_are_real = !is_flat && !index_gate(nest_store(kernel->nest)->src[0]);
  placing.is_tight = placing.reads_are_real && !kernel->target->has_local;

  double bytes = 0;
  for (Narrowed *at = placing.nests + placing.count; at-- > placing.nests;) {
    if (at->stage.memory && !at->stage.is_output) {
      double elements =
          at == map_get(&placing.by_memory, at->stage.memory) ? narrow(&placing, at) : 0;
      if (elements && !at->stage.is_deferred)
        bytes += elements * dtype_bytes(at->stage.memory->dtype) + SCRATCH_ALIGNMENT;
    } else {
      Opt own = opt;
      own.amount *= MAX(at->iterations_per_row, 1);
      at->nest = take_loops_out(&placing, at->nest, own, kernel->around.count);
    }
    if (at->sum && placing.chunk)
      at->clearing = nest_that_clears(at->nest, placing.chunk, opt.amount > 1);
    if (at->sum) at->nest = with_rows_summed(&placing, at, opt.amount > 1);
    if (at->has_masks && !at->sum) at->nest = with_shorter_reductions(at->nest);
    UOp *window = at->window ? at->window : at->nest;
    note_reads(&placing, at->slides ? at->nest : window, false);
    // A whole window moves steadily, which the part that is new does not.
    if (has_windows) note_reads(&placing, window, true);
  }
  if (bytes > (double)kernel->target->shared_max)
    return format_string("that takes %.0f bytes of local memory, and the device has %lld left",
                         bytes, (long long)kernel->target->shared_max);
  become_outer_loops(kernel, &placing, target_of_stages(kernel->target, (int64_t)bytes));
  return NULL;
}
