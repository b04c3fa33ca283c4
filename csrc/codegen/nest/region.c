#include "codegen/nest/region.h"

#include <float.h>
#include <math.h>

#include "ir/build.h"
#include "rewrite/linear.h"
#include "rewrite/simplify.h"

enum { MOST_CASES = 256 }; // that the search for one bound looks at

typedef struct {
  UOp *low, *high;         // NULL for a float that is not known to keep the order of an integer
  double width, magnitude; // of a float: the most that its ends can be apart, and from 0
} Span;

static bool is_division(const UOp *node) {
  return (node->op == OP_IDIV || node->op == OP_SHR) && node->src[1]->op == OP_CONST &&
         uop_min(node->src[1]) > 0 &&
         (node->op == OP_IDIV || uop_min(node->src[1]) < 8 * dtype_bytes(node->dtype) - 1);
}

static Wide divisor_of(const UOp *division) {
  return division->op == OP_SHR ? (Wide)1 << uop_min(division->src[1]) : uop_min(division->src[1]);
}

static bool is_exact_cast(const UOp *node) {
  return node->op == OP_CAST && dtype_is_int(node->src[0]->dtype) &&
         dtype_holds(node->dtype, uop_min(node->src[0]), uop_max(node->src[0]));
}

// The sum is of int64, so that its factors do not wrap.
static void add_exactly(Linear *sum, UOp *node, Wide factor) {
  Linear own;
  if (!linear_from(&own, node) || !linear_is_exact(&own)) {
    linear_add_term(sum, node, factor);
    return;
  }
  linear_add_constant(sum, own.constant * factor);
  for (int i = 0; i < own.count; i++)
    linear_add_term(sum, own.terms[i].node, own.terms[i].factor * factor);
}

// The sum, times any divisor, with one source of a term's node in the place of that node. Returns
// that divisor, or 0 if the numbers are too large.
static Wide open_term(Linear *opened, const Linear *sum, const Term *term, int source) {
  const UOp *node = term->node;
  Wide scale = is_division(node) ? divisor_of(node) : 1;
  // A quotient times its divisor is short of the dividend, towards zero, by less than the divisor.
  bool may_exceed = term->factor < 0 || (node->op != OP_SHR && uop_min(node->src[0]) < 0);
  Wide constant = sum->constant * scale + may_exceed * wide_abs(term->factor) * (scale - 1);
  if (wide_abs(constant) > INT64_MAX / 2) return 0;
  linear_init(opened, DT_INT64);
  linear_add_constant(opened, constant);
  for (const Term *other = sum->terms; other < sum->terms + sum->count; other++) {
    if (wide_abs(other->factor * scale) > INT32_MAX) return 0;
    if (other != term) linear_add_term(opened, other->node, other->factor * scale);
  }
  add_exactly(opened, node->src[source], term->factor);
  return opened->is_truncated ? 0 : scale;
}

static Wide most_of(const Linear *sum, int *cases_left);

static Wide most_in_case(const Linear *sum, const Term *term, int source, int *cases_left) {
  Linear opened;
  Wide scale = open_term(&opened, sum, term, source);
  return scale ? floor_div(most_of(&opened, cases_left), scale) : linear_range(sum).high;
}

// An upper bound that sees what cancels under maxima and divisions, as between two clamped ends.
// None lower than 0 is looked for. An added maximum may be either operand, so both must be bounded.
// A subtracted one is at least whichever suits, so those are tried last.
static Wide most_of(const Linear *sum, int *cases_left) {
  Wide most = linear_range(sum).high;
  if (most <= 0 || sum->count < 2 || --*cases_left < 0) return most;
  const Term *end = sum->terms + sum->count;
  for (const Term *term = sum->terms; term < end; term++) {
    bool is_added = term->node->op == OP_MAX && term->factor > 0;
    if (!is_added && !is_division(term->node) && !is_exact_cast(term->node)) continue;
    Wide first = most_in_case(sum, term, 0, cases_left),
         second = is_added && first < most ? most_in_case(sum, term, 1, cases_left) : first;
    return MIN(most, MAX(first, second));
  }
  for (const Term *term = sum->terms; term < end; term++) {
    for (int source = 0; term->node->op == OP_MAX && source < 2 && most > 0; source++) {
      Wide found = most_in_case(sum, term, source, cases_left);
      most = MIN(most, found);
    }
  }
  return most;
}

// The most that a can be above b.
static Wide most_above(UOp *a, UOp *b) {
  Linear sum;
  linear_init(&sum, DT_INT64);
  add_exactly(&sum, a, 1);
  add_exactly(&sum, b, -1);
  return sum.is_truncated ? INT64_MAX : most_of(&sum, &(int){MOST_CASES});
}

static UOp *larger(UOp *a, UOp *b) {
  return most_above(b, a) <= 0 ? a : most_above(a, b) <= 0 ? b : tidy(uop_binary(OP_MAX, a, b));
}

static UOp *smaller(UOp *a, UOp *b) {
  return most_above(a, b) <= 0 ? a : most_above(b, a) <= 0 ? b : tidy(uop_minimum(a, b));
}

static Span span_in(const Map *varying, UOp *node) {
  const Span *span = map_get(varying, node);
  return span ? *span : (Span){.low = node, node};
}

// Rounding keeps order, so a coordinate that is scaled or shifted by finite constants has its ends.
static Span real_span(const Map *varying, UOp *node) {
  UOp *operand = node->src[0], *last = node->src[node->source_count - 1];
  Span a = span_in(varying, operand);
  double number = last->op == OP_CONST ? uop_const_lane(last, 0).f : NAN, scale = 1;
  if (node->op == OP_CAST && dtype_is_int(operand->dtype)) {
    a.width = (double)MAX(most_above(a.high, a.low), 0);
    a.magnitude = (double)MAX(wide_abs(uop_min(operand)), wide_abs(uop_max(operand)));
  } else if (!a.low || !dtype_is_float(operand->dtype) || !map_get(varying, operand)) {
    return (Span){0};
  } else if (node->op == OP_FLOOR || node->op == OP_TRUNC || node->op == OP_ROUND) {
    a.width++;
    a.magnitude++;
  } else if (node->op == OP_ADD || node->op == OP_MAX) {
    a.magnitude += fabs(number);
  } else {
    scale = node->op == OP_MUL ? number : node->op == OP_FDIV ? 1 / number : NAN;
  }
  double magnitude = a.magnitude * fabs(scale) * (1 + FLT_EPSILON),
         width = a.width * fabs(scale) + 2 * FLT_EPSILON * magnitude;
  if (!(magnitude < INT32_MAX / 2)) return (Span){0};
  return (Span){uop_with_source(node, 0, scale < 0 ? a.high : a.low),
                uop_with_source(node, 0, scale < 0 ? a.low : a.high), width, magnitude};
}

// No limit here ever binds. They give bounds to the ends, and to the distance between them.
static Span truncated_span(const UOp *cast, Span real) {
  Wide reach = (Wide)real.magnitude + 1, width = (Wide)real.width + (cast->src[0]->op != OP_FLOOR);
  UOp *ends[] = {uop_cast(real.low, cast->dtype), uop_cast(real.high, cast->dtype)};
  for (int i = 0; i < 2; i++)
    ends[i] = uop_by(OP_MAX, uop_minimum(ends[i], int_like(cast, reach)), -reach);
  return (Span){.low = ends[0], uop_minimum(ends[1], uop_by(OP_ADD, ends[0], width))};
}

static Span span_from_sources(const Map *varying, UOp *node) {
  Span a = span_in(varying, node->src[0]), b = span_in(varying, node->src[node->source_count > 1]);
  if (node->op == OP_RANGE) return (Span){.low = a.low, uop_by(OP_ADD, b.high, -1)};
  if (is_exact_cast(node))
    return (Span){.low = uop_cast(a.low, node->dtype), uop_cast(a.high, node->dtype)};
  if (node->op == OP_CAST && node->dtype == DT_INT32 && dtype_is_float(node->src[0]->dtype) &&
      a.low && a.magnitude + a.width < INT32_MAX / 2)
    return truncated_span(node, a);
  bool is_scaled = node->op == OP_MUL && node->src[1]->op == OP_CONST;
  if (is_scaled && uop_min(node->src[1]) < 0) a = (Span){.low = a.high, a.low};
  if (node->op == OP_XOR && node->dtype == DT_INT32 && uop_equals(node->src[1], -1) &&
      MIN(uop_min(a.low), uop_min(a.high)) > INT32_MIN)
    return (Span){.low = uop_subtract(node->src[1], a.high), uop_subtract(node->src[1], a.low)};
  bool cannot_wrap = node->op == OP_MAX || is_division(node);
  if (cannot_wrap || node->op == OP_ADD || is_scaled) {
    Span span = {.low = uop_binary(node->op, a.low, b.low), uop_binary(node->op, a.high, b.high)};
    if (cannot_wrap || bounds_prove_no_wrap(node) ||
        (bounds_prove_no_wrap(span.low) && bounds_prove_no_wrap(span.high)))
      return span;
  }
  return (Span){.low = int_like(node, uop_min(node)), int_like(node, uop_max(node))};
}

static Span span_of(UOp *value) {
  Order order = toposort(value);
  Span *spans = SCRATCH(Span, order.count);
  Map varying = {0};
  for (size_t at = 0; at < order.count; at++) {
    UOp *node = order.items[at];
    bool varies = node->op == OP_RANGE || node->op == OP_LOAD;
    for (uint32_t i = 0; i < node->source_count; i++)
      varies |= map_get(&varying, node->src[i]) != NULL;
    if (!varies) continue;
    if (dtype_is_value(node->dtype) && dtype_is_int(node->dtype))
      spans[at] = span_from_sources(&varying, node);
    else if (node->dtype == DT_FLOAT32 && op_is_elementwise(node->op))
      spans[at] = real_span(&varying, node);
    map_set(&varying, node, &spans[at]);
  }
  return span_in(&varying, value);
}

// Whether it takes both ends of its span, as a monotonic function of one loop does.
static bool has_tight_span(UOp *value) {
  Order order = toposort(value);
  Map varying = {0};
  for (UOp **at = order.items; at < order.items + order.count; at++) {
    UOp *node = *at;
    int count = node->op == OP_RANGE;
    for (uint32_t i = 0; i < node->source_count; i++)
      count += map_get(&varying, node->src[i]) != NULL;
    if (node->op == OP_LOAD || count > 1) return false;
    if (!count) continue;
    if (!dtype_is_value(node->dtype) || !dtype_is_int(node->dtype)) return false;
    bool is_linear = node->op == OP_ADD || (node->op == OP_MUL && node->src[1]->op == OP_CONST);
    if (node->op != OP_RANGE && node->op != OP_MAX && !is_division(node) && !is_exact_cast(node) &&
        !(is_linear && bounds_prove_no_wrap(node)))
      return false;
    map_set(&varying, node, node);
  }
  return true;
}

// The lowest or highest iteration that may make a coordinate.
static UOp *iteration_at(UOp *coordinate, int64_t unit, bool is_high) {
  Linear sum, quotient, rest;
  if (unit == 1) return tidy(coordinate);
  if (!linear_from(&sum, coordinate) || !linear_is_exact(&sum))
    return tidy(uop_by(OP_IDIV, coordinate, unit));
  linear_split(&sum, unit, &quotient, &rest);
  Interval reach = linear_range(&rest);
  linear_add_constant(&quotient,
                      floor_div(sum.constant + (is_high ? reach.high : reach.low), unit));
  return linear_build(&quotient);
}

Region region_of(UOpList reads, UOp *length, int64_t unit, bool are_inside) {
  are_inside &= unit == 1 && reads.count;
  UOp *zero = int_like(length, 0), *end = tidy(uop_by(OP_ADD, length, -1)), *first = zero,
      *last = zero;
  for (size_t i = 0; i < reads.count; i++) {
    Span span = span_of(reads.items[i]);
    are_inside = are_inside && has_tight_span(reads.items[i]);
    UOp *low = iteration_at(span.low, unit, false), *high = iteration_at(span.high, unit, true);
    first = i ? smaller(first, low) : low;
    last = i ? larger(last, high) : high;
  }
  // A start gains a counter for each producer around it, until a clamp makes one term of them.
  Linear start;
  are_inside = are_inside && linear_from(&start, first) && start.count <= MAX_TERMS / 8;
  Wide most = MAX(MIN(most_above(last, first) + 1, uop_max(length)), 1);
  Region region = {.most = (int64_t)most, .is_tight = are_inside};
  if (most < uop_max(length)) {
    region.loose_start = first;
    region.loose_length = tidy(uop_by(OP_ADD, uop_subtract(last, first), 1));
  }
  // The spans can be too wide, as where a read is gated, and the producer must not leave its loop.
  if (!are_inside) {
    first = smaller(larger(first, zero), end);
    last = smaller(last, end);
  }
  region.start = first;
  region.length = int_like(first, most);
  if (most_above(first, last) <= 1 - most) return region;
  UOp *count = tidy(uop_by(OP_ADD, uop_subtract(last, first), 1));
  // The second limit never binds. It gives the loop its bounds.
  if (uop_min(count) < 1) count = uop_by(OP_MAX, count, 1);
  if (uop_max(count) > most) count = uop_minimum(count, int_like(count, most));
  region.length = tidy(count);
  return region;
}

bool region_moves_with(Region region, const UOp *counter) {
  Order order = toposort(region.start);
  order_extend(&order, region.length, NULL);
  return map_get(&order.positions, counter);
}

// A region that has moved back is all new. One that has gained nothing repeats its last iteration.
Region region_that_is_new(Region region, UOp *counter) {
  UOp *first = region.start, *end = tidy(uop_add(first, region.length)),
      *before = uop_by(OP_MAX, uop_by(OP_ADD, counter, -1), 0);
  UOp *is_kept = uop_and(uop_less(int_like(counter, 0), counter),
                         uop_at_most(substituted(first, counter, before), first));
  UOp *start = uop_where(is_kept, substituted(end, counter, before), first);
  start = tidy(uop_binary(OP_MAX, first, uop_minimum(start, uop_by(OP_ADD, end, -1))));
  // These limits never bind. They give the loop its bounds.
  UOp *count = uop_by(OP_MAX, uop_subtract(end, start), 1);
  return (Region){start, tidy(uop_minimum(count, int_like(count, region.most))),
                  .most = region.most};
}
