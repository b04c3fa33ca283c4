// Decides where an elementwise op runs, and in pieces of how many lanes.
#include "render/machine/select/select.h"

static bool runs_in_general_registers(const UOp *node, Value *const *x) {
  if (dtype_lanes(node->dtype) > 1 || !dtype_is_exact(node->dtype) || op_is_dot(node->op))
    return false;
  bool has_only_masks = dtype_is_bool(node->dtype); // as comparing floats leaves
  for (int i = 0; i < 3; i++) {
    if (!dtype_is_exact(x[i]->type)) return false;
    has_only_masks &= dtype_is_bool(x[i]->type) && !x[i]->general;
  }
  return !has_only_masks;
}

static bool divides_as_floats(Value *const *x) {
  return dtype_bytes(x[0]->type) <= 4 || (fits_in(x[0], DT_UINT32) && fits_in(x[1], DT_UINT32));
}

// Of `a < b | !(a != b)` on floats, which is one comparison, the first term; otherwise NULL.
static const UOp *less_of_at_most(const Selector *s, const UOp *node) {
  for (int i = 0; node->op == OP_OR && i < 2; i++) {
    const UOp *less = node->src[i], *equal = node->src[!i];
    if (less->op != OP_CMPLT || equal->op != OP_CMPNE || equal->src[0]->op != OP_CMPNE ||
        !dtype_is_float(less->src[0]->dtype) || uop_min(equal->src[1]) != 1)
      continue;
    UOp *const *a = less->src, *const *b = equal->src[0]->src;
    if (((a[0] == b[0] && a[1] == b[1]) || (a[0] == b[1] && a[1] == b[0])) &&
        is_transparent(s, less) && is_transparent(s, equal->src[0]))
      return less;
  }
  return NULL;
}

static Value *at_most(Selector *s, const UOp *less) {
  DType computed = computed_type(less->src[0]->dtype);
  Value *result = parted_value(less->dtype, dtype_bytes(computed), s->register_bytes);
  int lanes = result->part_lanes;
  result->lane_bytes = dtype_bytes(computed);
  for (int part = 0; part < part_count(result); part++) {
    Reg a = widened_piece(s, value_of(s, less->src[0]), part * lanes, lanes),
        b = widened_piece(s, value_of(s, less->src[1]), part * lanes, lanes);
    result->parts[part] = compare_reals(s, REAL_AT_MOST, dtype_vector(computed, lanes), a, b);
  }
  return result;
}

static Value *on_masks(Selector *s, const UOp *node, Value *const *x) {
  int bytes = s->mask_bytes;
  for (uint32_t i = node->source_count; i-- > 0;)
    if (x[i]->parts) bytes = x[i]->lane_bytes;
  Value *result = parted_value(node->dtype, bytes, s->register_bytes);
  DType t = with_bytes(dtype_vector(DT_BOOL, result->part_lanes), bytes);
  result->lane_bytes = bytes;
  for (int part = 0; part < part_count(result); part++) {
    Reg masks[3] = {0};
    for (uint32_t i = 0; i < node->source_count; i++)
      masks[i] = mask_of(s, x[i], part * result->part_lanes, t);
    result->parts[part] = select_mask_op(s, node->op, t, masks);
  }
  return result;
}

// The bytes that a lane takes at its widest on the way.
static int working_bytes(Selector *s, const UOp *node, DType t, Value *const *x) {
  switch (node->op) {
  case OP_WHERE:
  case OP_BITCAST: return dtype_bytes(t);
  case OP_IDIV:
  case OP_MOD: return dtype_bytes(quotient_type(t));
  case OP_SHL:
  case OP_SHR: return MAX(dtype_bytes(t), bounds_of(x[1]).low == bounds_of(x[1]).high ? 1 : 4);
  default: return dtype_bytes(computed_for(s, node->op, t));
  }
}

// Of a WHERE that chooses between the two floats that it compared; otherwise 0.
static Reg select_extreme(Selector *s, const UOp *node, DType t, int first) {
  UOp *const *src = node->src;
  Extreme which = extreme_chosen_by(node);
  if (which == NO_EXTREME || !is_transparent(s, src[0])) return 0;
  return extreme_piece(s, which == LEAST_OF_TWO, t,
                       (Value *[]){value_of(s, src[1]), value_of(s, src[2])}, first);
}

static Reg one_piece(Selector *s, const UOp *node, DType t, Value *const *x, int first) {
  int lanes = dtype_lanes(t);
  if (node->op == OP_BITCAST) return piece_of(s, x[0], first, lanes);
  if (node->op == OP_WHERE) {
    Reg extreme = select_extreme(s, node, t, first);
    if (extreme) return extreme;
    Reg mask = mask_of(s, x[0], first, t), if_on = piece_of(s, x[1], first, lanes);
    return blend(s, t, mask, if_on, piece_of(s, x[2], first, lanes));
  }
  if (op_is_dot(node->op)) return dot_piece(s, node, t, x, first);
  if (dtype_is_int(t)) return select_integer(s, node->op, t, x, first);
  return select_real(s, node->op, t, x, first);
}

Value *select_elementwise(Selector *s, const UOp *node) {
  require_expanded(node, &function_expansions);
  Value *x[3]; // the last operand is repeated to fill it
  for (uint32_t i = 0; i < 3; i++) x[i] = value_of(s, node->src[MIN(i, node->source_count - 1)]);
  if (runs_in_general_registers(node, x))
    return general_value(node->dtype, select_scalar(s, node, x));
  if (node->op == OP_CAST) {
    Value *narrow = select_narrowing(s, node);
    return narrow ? narrow : converted(s, x[0], dtype_scalar(node->dtype));
  }
  DType t = node->src[node->op == OP_WHERE]->dtype;
  bool divides = node->op == OP_IDIV || node->op == OP_MOD;
  const UOp *less = less_of_at_most(s, node);
  if (less) return at_most(s, less);
  if (dtype_is_bool(t)) return on_masks(s, node, x);
  if (divides && (dtype_is_float(t) || !divides_as_floats(x))) return select_division(s, node, x);
  int bytes = working_bytes(s, node, t, x);
  Value *result = parted_value(node->dtype, bytes, s->register_bytes);
  if (op_is_comparison(node->op)) result->lane_bytes = bytes;
  for (int part = 0; part < part_count(result); part++)
    result->parts[part] =
        one_piece(s, node, dtype_vector(t, result->part_lanes), x, part * result->part_lanes);
  return result;
}
