#include "codegen/nest/rows.h"

#include "codegen/nest/loopify.h"
#include "codegen/nest/region.h"
#include "ir/build.h"
#include "rewrite/linear.h"

bool can_share_rows(const Kernel *kernel) {
  double outputs = 1;
  for (size_t a = 0; a < kernel->output_count; a++) {
    Size length = kernel->axes.items[a].length;
    outputs *= size_is_known(length) ? (double)length.integer : 0;
  }
  return outputs > 0 && outputs < 0x1p50 && !kernel->has_order && kernel->axes.count <= MAX_AXES;
}

Links links_of(const Kernel *kernel) {
  Links links = {0};
  for (size_t i = 0; i <= kernel->producers.count; i++) {
    const Kernel *link = i < kernel->producers.count ? kernel->producers.items[i].kernel : kernel;
    if (!can_share_rows(link)) return (Links){0};
    LIST_PUSH(links, (Link){survey_of((Kernel *)link), NULL});
  }
  return links;
}

RowLoop row_loop(const Link *link, int64_t rows) {
  int64_t outer = 1;
  for (size_t a = 0; a < link->survey.kernel->output_count && rows % outer == 0; a++) {
    int64_t through = outer * link->survey.lengths[a];
    if (through % rows == 0) return (RowLoop){a, rows / outer, through / rows};
    outer = through;
  }
  return (RowLoop){0};
}

static size_t slot_of(const Link *link, const Access *access) {
  size_t number = (size_t)access->index->src[0]->arg.integer;
  return link->slots ? link->slots[number] : number;
}

// The most equal parts of the loops that each touch only their own part of the memory.
static int64_t parts_kept_apart(const Survey *survey, const Access *access, int64_t size) {
  Linear rest;
  int64_t parts = 1, span = size;
  if (!linear_from(&rest, access->index->src[1])) return 1;
  for (size_t a = 0; a < survey->kernel->output_count && span % survey->lengths[a] == 0; a++) {
    span /= survey->lengths[a];
    if (linear_factor_of(&rest, survey->ranges[a]) != span) break;
    linear_add_term(&rest, survey->ranges[a], -span);
    Interval reach = linear_range(&rest);
    if (reach.low >= 0 && reach.high < span) parts = size / span;
  }
  return parts;
}

Rows shared_rows(Links links, int64_t limit) {
  Rows rows = {limit, 0};
  const Link *end = links.items + links.count;
  for (const Link *writer = links.items; writer + 1 < end; writer++) {
    size_t slot = slot_of(writer, &LIST_LAST(writer->survey.accesses));
    int64_t size = (int64_t)survey_extent(&writer->survey, writer->survey.outputs);
    for (const Link *link = writer; link < end; link++) {
      for (size_t i = 0; i < link->survey.accesses.count; i++) {
        const Access *access = &link->survey.accesses.items[i];
        if (slot_of(link, access) == slot)
          rows.count = (int64_t)gcd(rows.count, parts_kept_apart(&link->survey, access, size));
      }
    }
  }
  for (const Link *link = links.items; rows.count > 1 && link < end; link++) {
    int64_t period = row_loop(link, rows.count).period;
    if (!period) rows.count = 1;
    rows.period = (int64_t)gcd(rows.period, period);
  }
  return rows.count > 1 && rows.period ? rows : (Rows){1, 1};
}

typedef struct {
  const Map *produced;
  UOp *const *ranges; // the loops that are replaced, of which the last counts rows
  size_t range_count;
  UOp *period, *row;
} Alignment;

static UOp *with_coordinates(UOp *original, UOp *copy, void *context) {
  const Alignment *alignment = context;
  if (original->op != OP_INDEX || !map_get(alignment->produced, copy->src[0])) return copy;
  if (!alignment->range_count)
    return uop_with_source(copy, 1, coordinates(copy->src[1]->dtype, &copy->src[1], 1));
  Linear sum;
  linear_from(&sum, copy->src[1]);
  Wide stride = linear_factor_of(&sum, alignment->ranges[alignment->range_count - 1]);
  for (UOp *const *range = alignment->ranges; range < alignment->ranges + alignment->range_count;
       range++)
    linear_add_term(&sum, *range, -linear_factor_of(&sum, *range));
  linear_add_term(&sum, alignment->row, stride);
  return uop_with_source(copy, 1,
                         coordinates(sum.dtype, SOURCES(alignment->period, linear_build(&sum))));
}

UOp *unaligned_nest(UOp *nest, const Map *produced) {
  return graph_map(nest, with_coordinates, &(Alignment){.produced = produced});
}

UOp *aligned_nest(const Link *link, Rows rows, const Map *produced) {
  const Survey *survey = &link->survey;
  RowLoop loop = row_loop(link, rows.count);
  UOp *whole = survey->ranges[loop.axis], *zero = whole->src[0];
  if (!loop.axis && rows.count == rows.period)
    return graph_map(survey->kernel->nest, with_coordinates,
                     &(Alignment){produced, survey->ranges, 1, zero, whole});
  int64_t length = rows.period * loop.iterations_per_row, periods = loop.period / rows.period;
  // Numbers that no loop has.
  UOp *row = uop_range(zero, int_like(zero, length), -1),
      *period = rows.count == rows.period
                    ? zero
                    : uop_range(zero, int_like(zero, rows.count / rows.period), -2);
  Map changes = {0};
  change_loop(&changes, whole,
              uop_add(uop_by(OP_MUL, uop_by(OP_MOD, period, periods), length), row),
              period == zero ? NULL : period, row);
  UOp *outer = uop_by(OP_IDIV, period, periods);
  for (size_t a = loop.axis; a-- > 0; outer = uop_by(OP_IDIV, outer, survey->lengths[a]))
    change_loop(&changes, survey->ranges[a], uop_by(OP_MOD, outer, survey->lengths[a]), NULL, NULL);
  Alignment alignment = {produced, survey->ranges, loop.axis + 1, period, row};
  return with_changed_loops(graph_map(survey->kernel->nest, with_coordinates, &alignment),
                            &changes);
}
