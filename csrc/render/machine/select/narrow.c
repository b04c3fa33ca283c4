// A cast to 8 or 16 bits often ends arithmetic that was widened only so as not to wrap. That is
// done here in narrow lanes instead, by the instructions that saturate, average or keep a high
// half. The wide instructions are then unused, and are dropped.
#include "render/machine/select/select.h"

enum { MAX_STEPS = 24 };
static const Wide NO_LIMIT = (Wide)1 << 100;

// The exact sum of the signed terms and the constant, limited to a range.
typedef struct {
  const UOp *terms[2];
  int signs[2], count;
  Wide constant;
  Interval limits;
} Sum;

static bool is_fixed(const UOp *node) { return uop_min(node) == uop_max(node); }
static bool fits(const UOp *node, DType t) { return dtype_holds(t, uop_min(node), uop_max(node)); }

static const UOp *without_casts(const Selector *s, const UOp *node) {
  for (int step = 0; step < MAX_STEPS && node->op == OP_CAST && dtype_is_int(node->src[0]->dtype) &&
                     fits(node->src[0], node->dtype) && is_transparent(s, node);
       step++)
    node = node->src[0];
  return node;
}

static bool is_exact(const Selector *s, const UOp *node, Op op) {
  return node->op == op && is_transparent(s, node) && bounds_prove_no_wrap(node);
}

static bool is_by_constant(const Selector *s, const UOp *node, Op op) {
  return node->op == op && is_transparent(s, node) && is_fixed(node->src[1]);
}

// Looks inside a term. Returns false if there is nothing more to see, or no room for it.
static bool open_term(const Selector *s, Sum *sum, int at) {
  const UOp *node = sum->terms[at] = without_casts(s, sum->terms[at]);
  int *sign = &sum->signs[at];
  Wide all_ones = dtype_min(node->dtype) + dtype_max(node->dtype);
  if (is_by_constant(s, node, OP_XOR) && uop_min(node->src[1]) == all_ones) {
    sum->constant += *sign * all_ones;
    *sign = -*sign;
  } else if (is_by_constant(s, node, OP_MAX) && sum->count == 1) {
    Wide limit = *sign * uop_min(node->src[1]) + sum->constant;
    limit = MIN(MAX(limit, sum->limits.low), sum->limits.high);
    *(*sign > 0 ? &sum->limits.low : &sum->limits.high) = limit;
  } else if (is_exact(s, node, OP_NEG)) {
    *sign = -*sign;
  } else if (is_exact(s, node, OP_ADD) || is_exact(s, node, OP_SUB)) {
    int second = node->op == OP_ADD ? *sign : -*sign;
    if (is_fixed(node->src[1])) {
      sum->constant += second * uop_min(node->src[1]);
    } else if (is_fixed(node->src[0])) {
      sum->constant += *sign * uop_min(node->src[0]);
      sum->terms[at] = node->src[1];
      *sign = second;
      return true;
    } else if (sum->count == 1) {
      sum->terms[1] = node->src[1];
      sum->signs[sum->count++] = second;
    } else {
      return false;
    }
  } else {
    return false;
  }
  sum->terms[at] = node->src[0];
  return true;
}

static Sum sum_of(const UOp *node) { return (Sum){{node}, {1}, 1, 0, {-NO_LIMIT, NO_LIMIT}}; }

static bool open_sum(const Selector *s, Sum *sum) {
  return open_term(s, sum, 0) || (sum->count > 1 && open_term(s, sum, 1));
}

// Whether its limits have just the effect that those of the type would.
static bool saturates_to(const Sum *sum, DType t) {
  Interval raw = {sum->constant, sum->constant};
  for (int i = 0; i < sum->count; i++) {
    Interval term =
        interval_multiply(uop_interval(sum->terms[i]), (Interval){sum->signs[i], sum->signs[i]});
    raw = (Interval){raw.low + term.low, raw.high + term.high};
  }
  return MAX(sum->limits.low, raw.low) == MAX(dtype_min(t), raw.low) &&
         MIN(sum->limits.high, raw.high) == MIN(dtype_max(t), raw.high);
}

// Of a node that fits in `t`.
static Reg operand(Selector *s, const UOp *node, DType t, int first) {
  if (is_fixed(node)) return splat(s, t, (uint64_t)uop_min(node));
  return resized_piece(s, value_of(s, without_casts(s, node)), first, t);
}

static Reg saturated(Selector *s, const Sum *sum, DType t, int first) {
  int lead = sum->count > 1 && sum->signs[0] < 0;
  bool subtracts = sum->count > 1 ? sum->signs[!lead] < 0 : sum->constant < 0;
  Wide size = wide_abs(sum->constant);
  if (sum->signs[lead] < 0 || !fits(sum->terms[lead], t) ||
      (sum->count > 1 ? size || !fits(sum->terms[!lead], t) : !size || size > dtype_max(t)))
    return 0;
  Reg a = operand(s, sum->terms[lead], t, first);
  return narrow_op(s, subtracts ? SATURATED_DIFFERENCE : SATURATED_SUM, t, a,
                   sum->count > 1 ? operand(s, sum->terms[!lead], t, first)
                                  : splat(s, t, (uint64_t)size));
}

// Of signed lanes.
static Reg packed_piece(Selector *s, const Value *v, DType t, int first) {
  if (dtype_bytes(t) == v->lane_bytes) return piece_of(s, v, first, dtype_lanes(t));
  int lanes = piece_bytes(t) < 16 ? dtype_lanes(t) : dtype_lanes(t) / 2;
  DType half = with_bytes(dtype_vector(t, lanes), 2 * dtype_bytes(t));
  bool has_high = lanes < dtype_lanes(t) && first + lanes < dtype_lanes(v->type);
  Reg low = packed_piece(s, v, half, first);
  return packed(s, t, low, has_high ? packed_piece(s, v, half, first + lanes) : 0);
}

static bool can_pack(const Sum *sum, DType t) {
  const UOp *term = sum->terms[0];
  int bytes = dtype_bytes(term->dtype);
  return sum->count == 1 && sum->signs[0] > 0 && !sum->constant && bytes > dtype_bytes(t) &&
         bytes <= 4 && fits(term, with_bytes(t, bytes)) && !fits(term, t);
}

static Reg saturating(Selector *s, const UOp *node, DType t, int first) {
  Sum sum = sum_of(node), packable = {0};
  for (int step = 0; step < MAX_STEPS && open_sum(s, &sum); step++) {
    if (!saturates_to(&sum, t)) continue;
    Reg reg = saturated(s, &sum, t, first);
    if (reg) return reg;
    if (can_pack(&sum, t)) packable = sum;
  }
  return packable.count ? packed_piece(s, value_of(s, packable.terms[0]), t, first) : 0;
}

// Of `node >> 1`.
static Reg average(Selector *s, const UOp *node, DType t, int first) {
  Sum sum = sum_of(node);
  t = dtype_integer(t, dtype_bytes(t), false);
  for (int step = 0; step < MAX_STEPS && open_sum(s, &sum); step++) {
    if (sum.count < 2 || sum.signs[0] < 0 || sum.signs[1] < 0 || sum.constant != 1 ||
        sum.limits.low > -NO_LIMIT || sum.limits.high < NO_LIMIT || !fits(sum.terms[0], t) ||
        !fits(sum.terms[1], t))
      continue;
    Reg a = operand(s, sum.terms[0], t, first);
    return narrow_op(s, ROUNDED_MEAN, t, a, operand(s, sum.terms[1], t, first));
  }
  return 0;
}

// Of `product >> count`. A constant factor can make up a count of less than 16.
static Reg high_half(Selector *s, const UOp *product, int count, DType t, int first) {
  if (!is_exact(s, product, OP_MUL) || dtype_bytes(product->dtype) < 4 || count > 31) return 0;
  if (2 * dtype_lanes(t) > s->register_bytes) {
    DType half = dtype_vector(t, dtype_lanes(t) / 2);
    Reg low = high_half(s, product, count, half, first);
    first += dtype_lanes(half);
    if (!low || first >= dtype_lanes(product->dtype)) return low;
    return joined(s, low, high_half(s, product, count, half, first), piece_bytes(half));
  }
  const UOp *a = product->src[0], *b = product->src[1];
  Wide scale = (Wide)1 << MAX(16 - count, 0);
  if (scale > 1 && !is_fixed(b)) return 0;
  for (int is_signed = 0; is_signed < 2; is_signed++) {
    DType words = dtype_integer(t, 2, is_signed);
    if (!fits(a, words) || !dtype_holds(words, uop_min(b) * scale, uop_max(b) * scale)) continue;
    Reg factor =
        scale > 1 ? splat(s, words, (uint64_t)(uop_min(b) * scale)) : operand(s, b, words, first);
    Reg high = narrow_op(s, HIGH_HALF, words, operand(s, a, words, first), factor);
    return resized(s, shifted(s, OP_SHR, words, high, MAX(count - 16, 0)), words, t);
  }
  return 0;
}

static const UOp *without_idle_limits(const Selector *s, const UOp *node) {
  Sum sum = sum_of(node);
  for (int step = 0; step < MAX_STEPS && open_sum(s, &sum) && sum.count == 1; step++)
    if (sum.signs[0] > 0 && !sum.constant && sum.limits.low <= uop_min(sum.terms[0]) &&
        sum.limits.high >= uop_max(sum.terms[0]))
      node = sum.terms[0];
  return without_casts(s, node);
}

static Reg narrow_piece(Selector *s, const UOp *node, DType t, int first) {
  node = without_idle_limits(s, node);
  if (!is_by_constant(s, node, OP_SHR)) return saturating(s, node, t, first);
  Wide count = uop_min(node->src[1]);
  if (count < 1 || count >= dtype_bits(node->dtype)) return 0;
  const UOp *whole = without_casts(s, node->src[0]);
  Reg reg = count == 1 ? average(s, whole, t, first) : 0;
  return reg ? reg : high_half(s, whole, (int)count, t, first);
}

Value *select_narrowing(Selector *s, const UOp *cast) {
  DType to = cast->dtype, from = cast->src[0]->dtype;
  if (!dtype_is_int(to) || !dtype_is_int(from) || dtype_bytes(to) > 2 ||
      dtype_bytes(from) <= dtype_bytes(to))
    return NULL;
  Value *result = parted_value(to, dtype_bytes(to), s->register_bytes);
  for (int part = 0; part < part_count(result); part++) {
    result->parts[part] = narrow_piece(s, cast->src[0], dtype_vector(to, result->part_lanes),
                                       part * result->part_lanes);
    if (!result->parts[part]) return NULL;
  }
  return result;
}
