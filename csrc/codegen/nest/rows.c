#include "codegen/nest/rows.h"

#include "codegen/nest/loopify.h"
#include "codegen/nest/masks.h"
#include "codegen/nest/region.h"
#include "ir/build.h"
#include "rewrite/polynomial.h"
#include "rewrite/simplify.h"

bool can_share_rows(const Kernel *kernel) {
  double outputs = 1;
  for (size_t a = 0; a < kernel->output_count; a++) {
    Size length = kernel->axes.items[a].length;
    outputs *= size_min(length) > 0 && (size_is_known(length) || !kernel->is_stage)
                   ? (double)size_max(length)
                   : 0;
  }
  return outputs > 0 && outputs < 0x1p50 && !kernel->has_order && kernel->axes.count <= MAX_AXES;
}

Links links_of(const Kernel *kernel) {
  Links links = {0};
  for (size_t i = 0; i <= kernel->producers.count; i++) {
    const Kernel *link = i < kernel->producers.count ? kernel->producers.items[i].kernel : kernel;
    if (!can_share_rows(link)) return (Links){0};
    bool is_output = link != kernel && kernel->producers.items[i].is_output;
    LIST_PUSH(links, (Link){survey_of((Kernel *)link), .is_output = is_output});
  }
  find_sums_of_rows(links);
  return links;
}

static Size length_of(const Link *link, size_t axis) {
  return link->survey.kernel->axes.items[axis].length;
}

Size link_extent(const Link *link, size_t count) {
  Size extent = arg_int(1);
  for (size_t a = 0; a < count; a++) extent = size_mul(extent, length_of(link, a));
  return extent;
}

static Size outputs_of(const Link *link) {
  return link_extent(link, link->survey.kernel->output_count);
}

RowLoop row_loop(const Link *link, Size rows) {
  RowLoop loop = {.period = rows};
  for (; loop.axis < link->survey.kernel->output_count; loop.axis++) {
    Size length = length_of(link, loop.axis);
    if (size_divides(loop.period, length, &loop.iterations_per_row)) return loop;
    if (!size_divides(length, loop.period, &loop.period)) break;
  }
  return (RowLoop){0, arg_int(0), arg_int(0)};
}

static size_t slot_of(const Link *link, const Access *access) {
  size_t number = (size_t)access->index->src[0]->arg.integer;
  return link->slots ? link->slots[number] : number;
}

// Takes the range's terms out of the sum, and returns its factor.
static Size take_stride(Polynomial *sum, UOp *range) {
  Polynomial stride, rest;
  polynomial_split(sum, range, &stride, &rest);
  *sum = rest;
  return size_from_uop(polynomial_build(&stride));
}

static size_t slot_written(const Link *link) {
  return slot_of(link, &LIST_LAST(link->survey.accesses));
}

// Its first access to what an earlier link makes, that walks all of these axes. May be NULL.
static const Access *read_of_producer(Links links, const Link *link, AxisSet axes) {
  for (size_t i = 0; i < link->survey.accesses.count; i++) {
    const Access *access = &link->survey.accesses.items[i];
    for (const Link *writer = links.items; writer < link; writer++)
      if (slot_written(writer) == slot_of(link, access) && (access->axes & axes) == axes &&
          !writer->is_output)
        return access;
  }
  return NULL;
}

static bool is_read(Links links, const Link *writer) {
  for (const Link *link = writer + 1; link < links.items + links.count; link++)
    for (size_t i = 0; i < link->survey.accesses.count; i++)
      if (slot_of(link, &link->survey.accesses.items[i]) == slot_written(writer)) return true;
  return false;
}

// The reduction's loop goes among the outputs', where its stride through the producer puts it.
static void spread_sum(Links links, Link *link) {
  const Kernel *kernel = link->survey.kernel;
  UOp *store = nest_store(kernel->nest), *sum = store->src[1];
  if (sum->op != OP_REDUCE || sum->arg.bits != OP_ADD || dtype_bytes(sum->dtype) < 4 ||
      kernel->axes.count != kernel->output_count + 1 || is_read(links, link))
    return;
  const Access *access = read_of_producer(links, link, link->survey.reduced);
  Polynomial offset;
  if (!access || !polynomial_from(&offset, access->index->src[1])) return;
  UOp *summed = link->survey.ranges[kernel->output_count];
  Wide step = size_max(take_stride(&offset, summed));
  size_t outer = 0;
  while (outer < kernel->output_count &&
         size_max(take_stride(&offset, link->survey.ranges[outer])) > step)
    outer++;
  if (!(access->axes & link->survey.outputs & ~(axis_bit(outer) - 1))) return;
  UOpList loops = {0};
  for (size_t a = 0; a < kernel->output_count; a++) {
    if (a == outer) LIST_PUSH(loops, summed);
    LIST_PUSH(loops, link->survey.ranges[a]);
  }
  UOp *body = uop_sink(SOURCES(uop_with_source(store, 1, sum->src[0])));
  link->survey = survey_of(
      kernel_of_nest(close_loops(kernel->nest, body, loops.items, loops.count), kernel->target));
  link->sum = sum;
}

void find_sums_of_rows(Links links) {
  for (size_t i = 0; i + 1 < links.count; i++)
    if (links.items[i].is_output) spread_sum(links, &links.items[i]);
}

// Whether each step of its sum is one row, and each period has outputs of its own.
static bool sums_a_period(const Link *link, Rows rows) {
  RowLoop loop = row_loop(link, rows.count);
  return link->survey.ranges[loop.axis] == link->sum->src[1] &&
         size_is(loop.iterations_per_row, 1) && size_equals(loop.period, rows.period);
}

static bool lies_within(const Polynomial *offset, Size span) {
  Polynomial limit;
  return polynomial_from_exact(&limit, size_to_uop(span, offset->dtype)) &&
         polynomial_is_natural(offset) && polynomial_is_below(offset, &limit, 1);
}

// The most equal parts of the loops that each touch only their own part of the memory.
static Size parts_kept_apart(const Link *link, const Access *access, Size size) {
  Polynomial rest;
  Size span = size;
  size_t axes = 0;
  if (!polynomial_from(&rest, access->index->src[1])) return arg_int(1);
  for (size_t a = 0;
       a < link->survey.kernel->output_count && size_divides(length_of(link, a), span, &span);
       a++) {
    Size stride = take_stride(&rest, link->survey.ranges[a]);
    if (size_is(stride, 0) || !size_equals(stride, span)) break;
    if (lies_within(&rest, span)) axes = a + 1;
  }
  return link_extent(link, axes);
}

Rows shared_rows(Links links, Size limit) {
  const Rows whole = {arg_int(1), arg_int(1)};
  Rows rows = {arg_int(0), arg_int(0)};
  const Link *end = links.items + links.count;
  for (const Link *writer = links.items; writer + 1 < end; writer++) {
    if (writer->sum) continue;
    size_t slot = slot_written(writer);
    Size size = outputs_of(writer);
    for (const Link *link = writer; link < end; link++) {
      for (size_t i = 0; i < link->survey.accesses.count; i++) {
        const Access *access = &link->survey.accesses.items[i];
        if (slot_of(link, access) == slot)
          rows.count = size_gcd(rows.count, parts_kept_apart(link, access, size));
      }
    }
  }
  // This comes last so that a limit which the rows divide cannot change them.
  rows.count = size_is(rows.count, 0) ? limit : size_gcd(limit, rows.count);
  if (size_max(rows.count) <= 1) return whole;
  for (const Link *link = links.items; link < end; link++) {
    Size period = row_loop(link, rows.count).period;
    if (size_is(period, 0)) return whole;
    rows.period = size_gcd(rows.period, period);
  }
  for (const Link *link = links.items; link < end; link++)
    if (link->sum && !sums_a_period(link, rows)) return whole;
  return rows;
}

bool has_one_value_each(Links links, Rows rows) {
  for (size_t i = 0; i + 1 < links.count; i++)
    if (links.items[i].is_output || !size_equals(outputs_of(&links.items[i]), rows.count))
      return false;
  return links.count;
}

// With long sums a product is better alone, unless its result dwarfs its operands.
static bool has_short_sums(const Link *link, Rows rows) {
  const Survey *survey = &link->survey;
  double terms = survey_extent(survey, survey->reduced), most = survey->processor->packed_reuse,
         row = survey_extent(survey, survey->outputs) / (double)size_max(rows.count);
  return terms <= most || (terms <= 2 * most && row > 4 * terms);
}

// Whether as many values as it makes are stored whole, and would have to be turned back.
static bool is_stored_whole(Links links, const Link *product) {
  for (const Link *link = product; link <= &LIST_LAST(links); link++)
    if ((link->is_output || link == &LIST_LAST(links)) && !link->sum && !link->survey.reduced &&
        size_equals(outputs_of(link), outputs_of(product)))
      return true;
  return false;
}

int64_t lanes_along_rows(Links links, Rows rows) {
  for (const Link *link = links.items; link < &LIST_LAST(links); link++) {
    const Survey *survey = &link->survey;
    int64_t lanes = survey->kernel->target->vector_bytes / LIST_LAST(survey->accesses).bytes;
    if (survey->processor->is_gpu || link->is_output || !survey_contraction(survey).rows ||
        size_usual(rows.period) < 2 * (Wide)lanes || !has_short_sums(link, rows) ||
        is_stored_whole(links, link))
      continue;
    RowLoop loop = row_loop(link, rows.count);
    for (size_t i = 0; size_is(loop.iterations_per_row, 1) && i < survey->accesses.count; i++) {
      const Access *access = &survey->accesses.items[i];
      if (!(access->axes & axis_bit(loop.axis)) && access->contiguous & survey->reduced)
        return lanes;
    }
  }
  return 0;
}

typedef struct {
  const Map *produced;
  UOp *const *ranges; // the loops that are replaced, of which the last counts rows
  size_t range_count;
  UOp *period, *row;
  UOp *within; // the place in its row of that last loop, if `row` counts whole rows
} Alignment;

static UOp *with_coordinates(UOp *original, UOp *copy, void *context) {
  const Alignment *alignment = context;
  if (original->op != OP_INDEX || !map_get(alignment->produced, copy->src[0])) return copy;
  if (!alignment->range_count)
    return uop_with_source(copy, 1, coordinates(copy->src[1]->dtype, &copy->src[1], 1));
  Polynomial rest;
  polynomial_from(&rest, copy->src[1]);
  Size stride = arg_int(0);
  for (size_t i = 0; i < alignment->range_count; i++)
    stride = take_stride(&rest, alignment->ranges[i]);
  UOp *step = size_to_uop(stride, rest.dtype), *offset = polynomial_build(&rest);
  offset = uop_add(offset, uop_mul(alignment->within ? alignment->within : alignment->row, step));
  return uop_with_source(
      copy, 1,
      alignment->within
          ? coordinates(rest.dtype, SOURCES(alignment->period, alignment->row, tidy(offset)))
          : coordinates(rest.dtype, SOURCES(alignment->period, offset)));
}

UOp *unaligned_nest(UOp *nest, const Map *produced) {
  return graph_map(nest, with_coordinates, &(Alignment){.produced = produced});
}

static Size quotient_of(Size a, Size b) {
  if (!size_divides(b, a, &a))
    fail(ERROR_RUNTIME, "the loops of a kernel do not divide into its rows");
  return a;
}

static void align(Aligned *aligned, const Link *link, Rows rows, const Map *produced,
                  bool counts_rows) {
  const Survey *survey = &link->survey;
  RowLoop loop = row_loop(link, rows.count);
  UOp *whole = survey->ranges[loop.axis], *zero = whole->src[0];
  DType t = zero->dtype;
  bool has_one_period = size_equals(rows.count, rows.period);
  if (!loop.axis && has_one_period && !counts_rows) {
    aligned->nest = graph_map(survey->kernel->nest, with_coordinates,
                              &(Alignment){produced, survey->ranges, 1, zero, whole, NULL});
    return;
  }
  UOp *length = size_to_uop(size_mul(rows.period, loop.iterations_per_row), t),
      *periods = size_to_uop(quotient_of(loop.period, rows.period), t),
      *each = size_to_uop(loop.iterations_per_row, t);
  // Numbers that no loop has.
  UOp *row = uop_range(zero, counts_rows ? size_to_uop(rows.period, t) : length, -1),
      *period = has_one_period
                    ? NULL
                    : uop_range(zero, size_to_uop(quotient_of(rows.count, rows.period), t), -2),
      *within = counts_rows && !uop_equals(each, 1) ? uop_range(zero, each, -3) : NULL;
  UOp *outer = period ? period : zero;
  Alignment alignment = {produced,      survey->ranges,
                         loop.axis + 1, outer,
                         row,           within ? within : counts_rows ? zero : NULL};
  Map changes = {0};
  change_loop(&changes, whole,
              uop_add(uop_mul(uop_binary(OP_MOD, outer, periods), length),
                      within ? uop_add(uop_mul(row, each), within) : row),
              row, within);
  outer = uop_binary(OP_IDIV, outer, periods);
  for (size_t a = loop.axis; a-- > 0; outer = uop_binary(OP_IDIV, outer, survey->ranges[a]->src[1]))
    change_loop(&changes, survey->ranges[a], uop_binary(OP_MOD, outer, survey->ranges[a]->src[1]),
                NULL, NULL);
  UOp *nest =
      with_changed_loops(graph_map(survey->kernel->nest, with_coordinates, &alignment), &changes);
  UOpList loops = {0};
  if (period) LIST_PUSH(loops, period);
  for (uint32_t i = 1; i < nest->source_count; i++) LIST_PUSH(loops, nest->src[i]);
  aligned->nest = close_loops(nest, nest->src[0], loops.items, loops.count);
  aligned->row = row;
}

Aligned *aligned_nests(Links links, Rows rows, const Map *produced) {
  Aligned *all = SCRATCH(Aligned, links.count);
  // Regions are found with constant strides. So where the length of rows is a variable, they are
  // counted by a loop of their own, and kept as far apart as the longest would be. So are rows
  // that a mask may shorten, or that lie side by side.
  bool counts_rows = lanes_along_rows(links, rows);
  for (size_t i = 0; i < links.count; i++) {
    const Link *link = &links.items[i];
    RowLoop loop = row_loop(link, rows.count);
    Size row = loop.iterations_per_row;
    for (size_t a = loop.axis + 1; i + 1 < links.count && a < link->survey.kernel->output_count;
         a++)
      row = size_mul(row, length_of(link, a));
    all[i] =
        (Aligned){NULL, (int64_t)size_max(loop.iterations_per_row), (int64_t)size_max(row), NULL};
    counts_rows |= !size_is_known(row) || link->sum ||
                   (link->survey.reduced && has_masks(link->survey.kernel));
  }
  for (size_t i = 0; i < links.count; i++) {
    align(&all[i], &links.items[i], rows, produced, counts_rows);
    if (counts_rows)
      all[i].iterations_per_row = 1;
    else
      all[i].room = 0;
  }
  return all;
}
