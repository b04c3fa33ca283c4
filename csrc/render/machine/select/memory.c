// Loads and stores. None touches a byte outside the lanes that are on, except that a load may read
// between two of them. The lanes that round a vector up to a piece count as gated off.
#include "ir/build.h"
#include "render/machine/select/select.h"

static Value *zeros(DType t) {
  static const uint64_t zero = 0;
  return repeated_value(t, constant_value(dtype_scalar(t), &zero));
}

uint64_t lanes_on(const Access *access, int first, int lanes) {
  int count = MAX(MIN(lanes, dtype_lanes(access->type) - first), 0);
  uint64_t on = low_bits(count);
  for (int lane = 0; access->gate && is_constant(access->gate) && lane < count; lane++)
    if (!lane_bits(access->gate, first + lane)) on ^= (uint64_t)1 << lane;
  return on;
}

Reg gate_mask(Selector *s, const Access *access, int first, DType t) {
  uint64_t on = lanes_on(access, first, dtype_lanes(t));
  if (!has_live_gate(access)) return constant_mask(s, t, on);
  Reg mask = mask_of(s, access->gate, first, t);
  if (on == low_bits(width_of(t) / dtype_bytes(t))) return mask;
  return mask_logic(s, BIT_AND, t, mask, constant_mask(s, t, on));
}

Address lane_address(Selector *s, const Access *access, int lane) {
  const Place *place = &access->place;
  Address address = place->address;
  if (!place->offsets)
    return displaced(s, address,
                     place->distance ? place->distance[lane] : lane * dtype_bytes(access->type));
  address.index = general_lane(s, place->offsets, lane);
  return address;
}

Value *load_scalar(Selector *s, DType t, Address address) {
  if (dtype_is_float(t)) {
    Value *v = parted_value(t, 1, 1);
    v->parts[0] = load_bytes(s, address, dtype_bytes(t));
    return v;
  }
  return general_value(t, load_general(s, t, address));
}

// Consecutive elements. What cannot be masked has a constant gate, and is split where that changes.
static Reg load_span(Selector *s, const Access *access, int first, DType t) {
  int lanes = dtype_lanes(t);
  uint64_t on = lanes_on(access, first, lanes);
  if (!on) return splat(s, t, 0);
  Address address = lane_address(s, access, first);
  if (on == low_bits(lanes) && !has_live_gate(access))
    return load_bytes(s, address, piece_bytes(t));
  if (can_mask(s, t)) return s->set->load_masked(s, address, t, gate_mask(s, access, first, t));
  DType half = dtype_vector(t, lanes / 2);
  Reg low = load_span(s, access, first, half);
  return joined(s, low, load_span(s, access, first + lanes / 2, half), piece_bytes(half));
}

// A store masked by a vector is slow on AMD's processors, so it is only for gates that change.
static void store_span(Selector *s, const Access *access, const Value *v, int first, DType t) {
  int lanes = dtype_lanes(t);
  uint64_t on = lanes_on(access, first, lanes);
  if (!on) return;
  bool is_whole = on == low_bits(lanes) && !has_live_gate(access);
  if (!is_whole && !s->has_mask_registers && !has_live_gate(access)) {
    store_span(s, access, v, first, dtype_vector(t, lanes / 2));
    store_span(s, access, v, first + lanes / 2, dtype_vector(t, lanes / 2));
    return;
  }
  Address address = lane_address(s, access, first);
  Reg reg = piece_of(s, v, first, lanes), mask = is_whole ? 0 : gate_mask(s, access, first, t);
  if (is_whole)
    store_bytes(s, address, piece_bytes(t), reg);
  else
    s->set->store_masked(s, address, t, mask, reg);
}

static Value *load_spans(Selector *s, const Access *access) {
  Value *v = parted_value(access->type, dtype_bytes(access->type), s->register_bytes);
  for (int i = 0; i < part_count(v); i++)
    v->parts[i] = load_span(s, access, i * v->part_lanes, dtype_vector(v->type, v->part_lanes));
  return v;
}

static Value *load_lanes(Selector *s, const Access *access) {
  Value *v = parted_value(access->type, dtype_bytes(access->type), 16);
  DType t = dtype_vector(v->type, v->part_lanes);
  bool branches = has_live_gate(access);
  for (int i = 0; i < part_count(v); i++) {
    Reg part = splat(s, t, 0);
    if (branches) part = machine_variable(&s->machine, part, 16);
    for (int place = 0, lane = i * v->part_lanes; place < v->part_lanes; place++, lane++) {
      if (!lanes_on(access, lane, 1)) continue;
      if (branches) open_if(s, lane_of(s, access->gate, lane));
      Address address = lane_address(s, access, lane);
      Reg filled = !place && !access->gate ? load_bytes(s, address, dtype_bytes(t))
                                           : load_lane(s, dtype_scalar(t), address, part, place);
      if (branches) {
        machine_assign(&s->machine, part, filled);
        close_if(s);
      } else {
        part = filled;
      }
    }
    v->parts[i] = part;
  }
  return v;
}

void store_lanes(Selector *s, const Access *access, const Value *v) {
  int lanes = MIN(16 / dtype_bytes(v->type), 1 << ceil_log2(dtype_lanes(v->type)));
  for (int lane = 0; lane < dtype_lanes(v->type); lane++) {
    if (!lanes_on(access, lane, 1)) continue;
    Reg reg = piece_of(s, v, lane - lane % lanes, lanes);
    if (has_live_gate(access)) open_if(s, lane_of(s, access->gate, lane));
    Address address = lane_address(s, access, lane);
    store_lane(s, dtype_scalar(v->type), address, reg, lane % lanes);
    if (has_live_gate(access)) close_if(s);
  }
}

// As many of its lanes as one register takes.
static DType piece_type(const Selector *s, DType t) {
  return dtype_vector(t, MIN(s->register_bytes / dtype_bytes(t), 1 << ceil_log2(dtype_lanes(t))));
}

// Where lanes cannot be masked, they are taken one at a time only if some are off.
static Test test_all_on(Selector *s, const Access *access) {
  int count = dtype_lanes(access->type);
  DType t = piece_type(s, access->type);
  Reg off = 0;
  for (int first = 0; first < count; first += dtype_lanes(t)) {
    Reg missing = any_on(s, t, mask_not(s, t, mask_of(s, access->gate, first, t)),
                         MIN(dtype_lanes(t), count - first));
    off = first ? general_op(s, GENERAL_OR, off, missing) : missing;
  }
  return test_less(s, off, number(s, 1), true);
}

static bool must_branch(const Selector *s, const Access *access) {
  return has_live_gate(access) && !can_mask(s, access->type);
}

static Value *load_vector(Selector *s, const Access *access, const UOp *index) {
  if (dtype_lanes(index->src[1]->dtype) == 1) return load_spans(s, access);
  Value *v = access->place.distance ? load_near_lanes(s, access) : NULL;
  if (!v && s->set->gather) v = s->set->gather(s, access, index);
  return v ? v : load_lanes(s, access);
}

static Value *load_stored(Selector *s, const Access *access, const UOp *index) {
  if (dtype_lanes(access->type) == 1) return load_scalar(s, access->type, access->place.address);
  if ((access->place.offsets && s->set->gather) || !must_branch(s, access))
    return load_vector(s, access, index);
  Value *v = new_variable(s, zeros(access->type));
  Access ungated = {access->type, access->place, NULL};
  Test all_on = test_all_on(s, access);
  for (int is_partial = 0; is_partial < 2; is_partial++) {
    machine_open(&s->machine, false, &all_on.instruction, all_on.condition ^ !is_partial);
    assign(s, v, is_partial ? load_lanes(s, access) : load_vector(s, &ungated, index));
    close_if(s);
  }
  return v;
}

static void store_spans(Selector *s, const Access *access, const Value *v) {
  DType t = piece_type(s, access->type);
  for (int first = 0; first < dtype_lanes(access->type); first += dtype_lanes(t))
    store_span(s, access, v, first, t);
}

static void store_branching(Selector *s, const Access *access, const Value *v) {
  Test all_on = test_all_on(s, access);
  machine_open(&s->machine, false, &all_on.instruction, all_on.condition ^ 1);
  store_spans(s, &(Access){access->type, access->place, NULL}, v);
  close_if(s);
  machine_open(&s->machine, false, &all_on.instruction, all_on.condition);
  store_lanes(s, access, v);
  close_if(s);
}

static Access access_of(Selector *s, const UOp *index, DType t) {
  const UOp *gate = index_gate(index);
  return (Access){dtype_is_bool(t) ? dtype_like(t, DT_UINT8) : t, place_of(s, index),
                  gate && dtype_lanes(gate->dtype) > 1 ? value_of(s, gate) : NULL};
}

// Where lanes cannot be masked, the terms of a gate that are the same in all of them become
// branches. Returns how many it opened, and leaves the rest as the gate.
static int open_uniform_terms(Selector *s, Access *access) {
  int opened = 0;
  while (must_branch(s, access)) {
    const Value *gate = access->gate;
    const UOp *node = gate->node;
    const Value *uniform = gate->repeated;
    if (uniform) {
      access->gate = NULL;
    } else if (node && node->op == OP_AND && is_transparent(s, node)) {
      int side = !value_of(s, node->src[0])->repeated;
      uniform = value_of(s, node->src[side])->repeated;
      if (uniform) access->gate = value_of(s, node->src[!side]);
    }
    if (!uniform) break;
    open_if(s, uniform);
    opened++;
  }
  return opened;
}

Value *select_load(Selector *s, const UOp *load) {
  const UOp *index = load->src[0], *gate = index_gate(index);
  Access access = access_of(s, index, load->dtype);
  int wanted_bytes = value_of(s, load)->wanted_bytes;
  if (load->arg.kind == ARG_INT) // it cannot fault, wherever it points
    prefetch(s, displaced(s, access.place.address, load->arg.integer));
  Value *v = wanted_bytes ? load_with_neighbours(s, load, access.place.address) : NULL;
  if (wanted_bytes && !v)
    v = load_to_repeat(s, load->dtype, access.place.address, gate ? value_of(s, gate) : NULL,
                       wanted_bytes);
  if (v) return v;
  if (gate && (!access.gate || must_branch(s, &access))) {
    v = new_variable(s, zeros(access.type));
    int opened = !access.gate;
    if (opened) open_if(s, value_of(s, gate));
    opened += open_uniform_terms(s, &access);
    assign(s, v, load_stored(s, &access, index));
    while (opened--) close_if(s);
  } else {
    v = load_stored(s, &access, index);
  }
  if (load->dtype == DT_BOOL) return general_value(DT_BOOL, is_nonzero(s, v->general));
  return converted(s, settled(s, v), dtype_scalar(load->dtype));
}

void select_store(Selector *s, const UOp *store) {
  Value *v = value_of(s, store->src[1]);
  Access access = access_of(s, store->src[0], v->type);
  DType t = access.type;
  if (dtype_lanes(t) == 1 && dtype_is_exact(t) && (v->general || v->bits || v->type != t)) {
    release_stores(s);
    store_general(s, t, access.place.address, general_of(s, v));
    return;
  }
  v = converted(s, v, dtype_scalar(t));
  if (hold_store(s, &access, v)) return;
  if (access.place.distance || access.place.offsets)
    store_lanes(s, &access, v);
  else if (must_branch(s, &access))
    store_branching(s, &access, v);
  else
    store_spans(s, &access, v);
}
