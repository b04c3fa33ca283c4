#include "ir/bounds.h"

#include <math.h>

static const Wide FAR = (Wide)1 << 100;
#define UNKNOWN ((Interval){-FAR, FAR})

static Wide saturating_multiply(Wide a, Wide b) {
  Wide product;
  if (__builtin_mul_overflow(a, b, &product)) return (a < 0) != (b < 0) ? -FAR : FAR;
  return MAX(MIN(product, FAR), -FAR);
}

static Interval hull(Interval a, Interval b) {
  return (Interval){MIN(a.low, b.low), MAX(a.high, b.high)};
}
static Interval between(Wide a, Wide b) { return (Interval){MIN(a, b), MAX(a, b)}; }

static Interval scale(Interval a, Wide factor) {
  return between(saturating_multiply(a.low, factor), saturating_multiply(a.high, factor));
}

Interval interval_multiply(Interval a, Interval b) {
  return b.low == b.high ? scale(a, b.low) : hull(scale(a, b.low), scale(a, b.high));
}

static Interval divide(Interval a, Interval b) {
  if (b.low > 0 || b.high < 0)
    return hull(between(trunc_div(a.low, b.low), trunc_div(a.high, b.low)),
                between(trunc_div(a.low, b.high), trunc_div(a.high, b.high)));
  Interval result = {0, 0};
  if (b.high > 0) result = hull(result, a);
  return b.low < 0 ? hull(result, scale(a, -1)) : result;
}

static Interval remainder_of(Interval a, Interval b) {
  Wide largest = MAX(MAX(wide_abs(b.low), wide_abs(b.high)) - 1, 0);
  return (Interval){a.low < 0 ? -largest : 0, a.low >= 0 || a.high > 0 ? largest : 0};
}

static Interval shift(const UOp *node, Interval a, Interval count) {
  if (count.low < 0 || count.high >= dtype_bits(node->dtype))
    return node->op == OP_SHR ? hull(a, (Interval){-(a.low < 0), 0}) : UNKNOWN;
  if (node->op == OP_SHL)
    return interval_multiply(a, (Interval){(Wide)1 << count.low, (Wide)1 << count.high});
  return hull((Interval){a.low >> count.low, a.high >> count.low},
              (Interval){a.low >> count.high, a.high >> count.high});
}

static Interval bitwise(Op op, Interval a, Interval b) {
  if (op == OP_AND && a.low >= 0 && b.low >= 0) return (Interval){0, MIN(a.high, b.high)};
  if (op == OP_AND && (a.low >= 0 || b.low >= 0))
    return (Interval){0, a.low >= 0 ? a.high : b.high};
  if (op == OP_XOR && b.low == -1 && b.high == -1) return (Interval){~a.high, ~a.low};
  if (a.low < 0 || b.low < 0) return UNKNOWN;
  return (Interval){op == OP_OR ? MAX(a.low, b.low) : 0,
                    ((Wide)1 << ceil_log2(MAX(a.high, b.high) + 1)) - 1};
}

static Interval compare(const UOp *node) {
  const UOp *a = node->src[0], *b = node->src[1];
  bool below, above, never_below, same;
  if (dtype_is_float(a->dtype)) {
    below = a->high.f < b->low.f;
    above = a->low.f > b->high.f;
    never_below = a->low.f >= b->high.f;
    same = never_below && a->high.f <= b->low.f;
  } else {
    below = uop_max(a) < uop_min(b);
    above = uop_min(a) > uop_max(b);
    never_below = uop_min(a) >= uop_max(b);
    same = never_below && uop_max(a) <= uop_min(b);
  }
  return node->op == OP_CMPLT ? (Interval){below, !never_below} : (Interval){below || above, !same};
}

static Interval binary(const UOp *node) {
  Interval a = uop_interval(node->src[0]), b = uop_interval(node->src[1]);
  Op op = node->op;
  if (dtype_is_bool(node->dtype))
    op = op == OP_ADD || op == OP_OR ? OP_MAX : op == OP_AND ? OP_MUL : op;
  switch (op) {
  case OP_ADD: return (Interval){a.low + b.low, a.high + b.high};
  case OP_SUB: return (Interval){a.low - b.high, a.high - b.low};
  case OP_MUL: return interval_multiply(a, b);
  case OP_IDIV: return divide(a, b);
  case OP_MOD: return remainder_of(a, b);
  case OP_MAX: return (Interval){MAX(a.low, b.low), MAX(a.high, b.high)};
  case OP_SHL:
  case OP_SHR: return shift(node, a, b);
  case OP_AND:
  case OP_OR:
  case OP_XOR: return bitwise(op, a, b);
  default: return UNKNOWN;
  }
}

// Limits beyond the dtype are clamped to it: the variable cannot hold such values.
static Wide variable_limit(const UOp *node, bool is_upper) {
  Arg limit = arg_item(node->arg, 1 + is_upper);
  if (limit.kind == ARG_FLOAT)
    return scalar_exact(node->dtype, scalar_from_arg(node->dtype, limit));
  Wide value = limit.kind != ARG_UOP ? arg_exact(limit)
               : is_upper            ? uop_max(limit.uop)
                                     : uop_min(limit.uop);
  return MAX(MIN(value, dtype_max(node->dtype)), dtype_min(node->dtype));
}

// A loop that may be skipped never gets equal bounds: folding it would run its body regardless.
static Interval range_bounds(const UOp *node) {
  Wide low = uop_min(node->src[0]), high = uop_max(node->src[1]) - 1;
  return (Interval){low, range_is_entered(node) ? high : MAX(high, low + 1)};
}

static Interval exact_bounds(const UOp *node) {
  UOp *const *src = node->src;
  switch (node->op) {
  case OP_DEFINE_VAR:
    return node->arg.kind == ARG_NONE
               ? UNKNOWN
               : (Interval){variable_limit(node, false), variable_limit(node, true)};
  case OP_SPECIAL: {
    Arg extent = arg_item(node->arg, 1);
    return (Interval){0, extent.kind == ARG_UOP ? uop_max(extent.uop) : extent.integer - 1};
  }
  case OP_RANGE: return range_bounds(node);
  case OP_BIND:
  case OP_GEP: return uop_interval(src[0]);
  case OP_CAST: return dtype_is_exact(src[0]->dtype) ? uop_interval(src[0]) : UNKNOWN;
  case OP_NEG: return dtype_is_bool(node->dtype) ? UNKNOWN : scale(uop_interval(src[0]), -1);
  case OP_CLZ:
  case OP_CTZ:
  case OP_POPCOUNT: return (Interval){0, dtype_bits(node->dtype)};
  case OP_WHERE: return hull(uop_interval(src[1]), uop_interval(src[2]));
  case OP_CMPLT:
  case OP_CMPNE: return compare(node);
  case OP_VECTORIZE: {
    Interval all = uop_interval(src[0]);
    for (uint32_t i = 1; i < node->source_count; i++) all = hull(all, uop_interval(src[i]));
    return all;
  }
  case OP_VCONST: {
    Interval all = {FAR, -FAR};
    for (int lane = 0; lane < dtype_lanes(node->dtype); lane++) {
      Wide value = scalar_exact(node->dtype, uop_const_lane(node, lane));
      all = hull(all, (Interval){value, value});
    }
    return all;
  }
  default: return op_is_alu(node->op) && node->source_count == 2 ? binary(node) : UNKNOWN;
  }
}

static void real_bounds(UOp *node) {
  double low = INFINITY, high = -INFINITY;
  if (uop_is_const(node)) {
    for (int lane = 0; lane < (node->op == OP_CONST ? 1 : dtype_lanes(node->dtype)); lane++) {
      double value = uop_const_lane(node, lane).f;
      low = isnan(value) ? -INFINITY : MIN(low, value);
      high = isnan(value) ? INFINITY : MAX(high, value);
    }
  } else if (node->op == OP_DEFINE_VAR && node->arg.kind != ARG_NONE) {
    low = scalar_from_arg(node->dtype, arg_item(node->arg, 1)).f;
    high = scalar_from_arg(node->dtype, arg_item(node->arg, 2)).f;
  }
  node->low.f = low <= high ? low : -INFINITY;
  node->high.f = low <= high ? high : INFINITY;
}

void bounds_compute(UOp *node) {
  DType t = node->dtype;
  if (dtype_is_float(t)) {
    real_bounds(node);
  } else if (!dtype_is_exact(t)) {
    node->low = node->high = (Scalar){0};
  } else if (node->op == OP_CONST) {
    node->low = node->high = scalar_wrap(t, arg_exact(node->arg));
  } else {
    Interval bounds = exact_bounds(node);
    bool is_known = bounds.low <= bounds.high && dtype_holds(t, bounds.low, bounds.high);
    node->low.u = (uint64_t)(is_known ? bounds.low : dtype_min(t));
    node->high.u = (uint64_t)(is_known ? bounds.high : dtype_max(t));
  }
}

bool bounds_prove_no_wrap(const UOp *node) {
  Interval bounds = exact_bounds(node);
  return dtype_holds(node->dtype, bounds.low, bounds.high);
}
