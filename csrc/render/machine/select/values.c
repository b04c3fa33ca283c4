// Moves values between their forms: general registers, pieces of any size, and single lanes.
#include <math.h>

#include "render/machine/select/select.h"

static Value *new_value(DType t) {
  Value *v = scratch(sizeof *v);
  *v = (Value){.type = t, .lane_bytes = dtype_bytes(t)};
  return v;
}

Value *constant_value(DType t, const uint64_t *bits) {
  Value *v = new_value(t);
  v->bits = bits;
  return v;
}

Value *repeated_value(DType t, Value *scalar) {
  if (dtype_lanes(t) == 1) return scalar;
  Value *v = new_value(t);
  v->repeated = scalar;
  return v;
}

Value *general_value(DType t, Reg reg) {
  Value *v = new_value(t);
  v->general = reg;
  return v;
}

Value *parted_value(DType t, int widest, int most_bytes) {
  Value *v = new_value(t);
  v->part_lanes = 1;
  while (v->part_lanes < dtype_lanes(t) && v->part_lanes * widest < most_bytes) v->part_lanes *= 2;
  v->parts = scratch(part_count(v) * sizeof(Reg));
  return v;
}

bool is_known(const Value *v, double *value) {
  const uint64_t *bits = v->repeated                 ? v->repeated->bits
                         : dtype_lanes(v->type) == 1 ? v->bits
                                                     : NULL;
  if (bits) *value = scalar_from_bits(v->type, *bits).f;
  return bits && !isnan(*value);
}

Interval bounds_of(const Value *v) {
  return v->node ? uop_interval(v->node) : (Interval){dtype_min(v->type), dtype_max(v->type)};
}

Reg general_of(Selector *s, const Value *v) {
  if (v->general) return v->general;
  if (v->bits) return number(s, scalar_wrap(v->type, *v->bits).i);
  return moved_out(s, v->type, v->parts[0]);
}

static Reg constant_piece(Selector *s, const Value *v, int first, DType t) {
  if (v->repeated || dtype_lanes(t) == 1) return splat(s, t, lane_bits(v, first));
  uint8_t data[64] = {0};
  for (int lane = 0; lane < MIN(dtype_lanes(t), dtype_lanes(v->type) - first); lane++)
    memcpy(data + lane * dtype_bytes(t), &v->bits[first + lane], dtype_bytes(t));
  return machine_constant(&s->machine, BANK_VECTOR, data, width_of(t));
}

Reg piece_of(Selector *s, const Value *v, int first, int lanes) {
  int bytes = v->lane_bytes, half = lanes / 2;
  DType t = with_bytes(dtype_vector(v->type, lanes), bytes);
  if (is_constant(v)) return constant_piece(s, v, first, t);
  if (v->repeated) {
    Reg scalar = piece_of(s, v->repeated, 0, 1);
    bool is_filled = lanes == 1 || v->repeated->filled_bytes >= piece_bytes(t);
    return is_filled ? scalar : repeated_piece(s, t, scalar);
  }
  if (!v->part_lanes) return moved_in(s, dtype_scalar(t), v->general);
  if (lanes <= v->part_lanes)
    return from_offset(s, v->parts[first / v->part_lanes], v->part_lanes * bytes,
                       first % v->part_lanes * bytes, lanes * bytes);
  Reg low = piece_of(s, v, first, half);
  if (first + half >= dtype_lanes(v->type)) return low;
  return joined(s, low, piece_of(s, v, first + half, half), half * bytes);
}

Reg resized_piece(Selector *s, const Value *v, int first, DType t) {
  int lanes = dtype_lanes(t);
  if (lanes * v->lane_bytes <= s->register_bytes)
    return resized(s, piece_of(s, v, first, lanes),
                   dtype_integer(t, v->lane_bytes, !dtype_in(v->type, SCALARS_UNSIGNED)), t);
  DType half = dtype_vector(t, lanes / 2);
  Reg low = resized_piece(s, v, first, half);
  if (first + lanes / 2 >= dtype_lanes(v->type)) return low;
  return joined(s, low, resized_piece(s, v, first + lanes / 2, half), piece_bytes(half));
}

// In the form that costs least, given that masks can have any lane size.
static Reg own_piece(Selector *s, const Value *v, int first, const Value *like) {
  if (!dtype_is_bool(v->type)) return piece_of(s, v, first, like->part_lanes);
  return mask_of(s, v, first,
                 with_bytes(dtype_vector(v->type, like->part_lanes), like->lane_bytes));
}

static Value *parted_like(const Selector *s, DType t, int lane_bytes) {
  Value *v = parted_value(t, lane_bytes, s->register_bytes);
  v->lane_bytes = lane_bytes;
  return v;
}

// `first` is a multiple of the lanes in each part of the result.
static Value *span_of(Selector *s, const Value *v, int first, DType t) {
  if (v->bits) return constant_value(t, v->bits + first);
  if (v->repeated) return repeated_value(t, v->repeated);
  if (v->general) return general_value(t, v->general);
  Value *span = parted_like(s, t, v->lane_bytes);
  for (int i = 0; i < part_count(span); i++)
    span->parts[i] = own_piece(s, v, first + i * span->part_lanes, span);
  return span;
}

Value *lane_of(Selector *s, const Value *v, int lane) {
  return span_of(s, v, lane, dtype_scalar(v->type));
}

Reg general_lane(Selector *s, const Value *v, int lane) {
  if (!v->parts) return general_of(s, lane_of(s, v, lane));
  int lanes = MIN(CHUNK / v->lane_bytes, v->part_lanes);
  return extracted(s, dtype_scalar(v->type), piece_of(s, v, lane - lane % lanes, lanes),
                   lane % lanes);
}

Value *from_lanes(Selector *s, DType t, Value *const *lanes) {
  int count = dtype_lanes(t), constants = 0, repeats = 0;
  for (int lane = 0; lane < count; lane++) {
    constants += is_constant(lanes[lane]);
    repeats += lanes[lane] == lanes[0];
  }
  if (repeats == count) return repeated_value(t, lanes[0]);
  if (constants == count) {
    uint64_t *bits = scratch(count * sizeof *bits);
    for (int lane = 0; lane < count; lane++) bits[lane] = lane_bits(lanes[lane], 0);
    return constant_value(t, bits);
  }
  Value *v = parted_value(t, 1, 1);
  if (dtype_is_bool(t)) v->lane_bytes = s->mask_bytes;
  for (int lane = 0; lane < count; lane++) v->parts[lane] = own_piece(s, lanes[lane], 0, v);
  return span_of(s, v, 0, t);
}

static Value *permuted(Selector *s, const Value *v, const UOp *gep) {
  int sources[64];
  for (int lane = 0; lane < dtype_lanes(gep->dtype); lane++)
    sources[lane] = (int)arg_item(gep->arg, lane).integer;
  Value *result = parted_like(s, gep->dtype, v->lane_bytes);
  result->parts[0] =
      permuted_piece(s, v->parts[0], MAX(v->part_lanes * v->lane_bytes, 16), gep->dtype, sources);
  return result;
}

Value *chosen_lanes(Selector *s, const Value *v, const UOp *gep) {
  int count = dtype_lanes(gep->dtype), first = (int)arg_item(gep->arg, 0).integer;
  bool is_span = first % (1 << ceil_log2(count)) == 0;
  for (int lane = 1; lane < count; lane++)
    is_span &= arg_item(gep->arg, lane).integer == first + lane;
  if (is_span && (count == 1 || dtype_lanes(v->type) > 1)) return span_of(s, v, first, gep->dtype);
  if (count > 1 && count <= v->part_lanes && part_count(v) == 1 && !dtype_is_bool(v->type) &&
      (v->lane_bytes >= 4 || piece_bytes(v->type) <= 16))
    return permuted(s, v, gep);
  Value **lanes = scratch(count * sizeof(Value *));
  for (int lane = 0; lane < count; lane++) {
    int64_t chosen = arg_item(gep->arg, lane).integer;
    lanes[lane] = lane && chosen == first ? lanes[0] : lane_of(s, v, (int)chosen);
  }
  return from_lanes(s, gep->dtype, lanes);
}

static bool is_variable(const Selector *s, Reg reg) {
  return machine_register(&s->machine, reg)->kind == REG_VARIABLE;
}

Value *settled(Selector *s, Value *v) {
  if (v->repeated) {
    Value *scalar = settled(s, v->repeated);
    return scalar == v->repeated ? v : repeated_value(v->type, scalar);
  }
  if (is_variable(s, v->general))
    return general_value(v->type, machine_copy(&s->machine, v->general));
  Value *result = v;
  for (int i = 0; v->parts && i < part_count(v); i++) {
    if (!is_variable(s, v->parts[i])) continue;
    if (result == v) {
      size_t bytes = part_count(v) * sizeof(Reg);
      result = memcpy(scratch(sizeof *v), v, sizeof *v);
      result->parts = memcpy(scratch(bytes), v->parts, bytes);
    }
    result->parts[i] = machine_copy(&s->machine, v->parts[i]);
  }
  return result;
}

Value *new_variable(Selector *s, const Value *initial) {
  DType t = initial->type;
  if (dtype_lanes(t) == 1 && dtype_is_exact(t))
    return general_value(t, machine_variable(&s->machine, general_of(s, initial), 8));
  Value *v = parted_like(s, t, dtype_is_bool(t) ? s->mask_bytes : dtype_bytes(t));
  int bytes =
      dtype_is_bool(t) && s->has_mask_registers ? 8 : MAX(v->part_lanes * v->lane_bytes, 16);
  for (int i = 0; i < part_count(v); i++)
    v->parts[i] = machine_variable(&s->machine, own_piece(s, initial, i * v->part_lanes, v), bytes);
  return v;
}

void assign(Selector *s, const Value *variable, const Value *v) {
  if (variable->general) machine_assign(&s->machine, variable->general, general_of(s, v));
  for (int i = 0; variable->parts && i < part_count(variable); i++)
    machine_assign(&s->machine, variable->parts[i],
                   own_piece(s, v, i * variable->part_lanes, variable));
}
