// Loads and stores. None touches a byte outside the lanes that are on, except that a load may read
// between two of them. The lanes that round a vector up to a piece count as gated off.
#include "ir/build.h"
#include "render/x86/select.h"

typedef struct {
  DType type; // as it is stored: a bool is a byte
  Place place;
  const Value *gate; // for each lane, or NULL
} Access;

static Value *zeros(DType t) {
  static const uint64_t zero = 0;
  return repeated_value(t, constant_value(dtype_scalar(t), &zero));
}

static bool has_live_gate(const Access *access) {
  return access->gate && !is_constant(access->gate);
}

// The lanes from `first` that may be on, a bit each.
static uint64_t lanes_on(const Access *access, int first, int lanes) {
  int count = MAX(MIN(lanes, dtype_lanes(access->type) - first), 0);
  uint64_t on = low_bits(count);
  for (int lane = 0; access->gate && is_constant(access->gate) && lane < count; lane++)
    if (!lane_bits(access->gate, first + lane)) on ^= (uint64_t)1 << lane;
  return on;
}

static Reg gate_mask(Selector *s, const Access *access, int first, DType t) {
  uint64_t on = lanes_on(access, first, dtype_lanes(t));
  if (!has_live_gate(access)) return constant_mask(s, t, on);
  Reg mask = mask_of(s, access->gate, first, t);
  if (on == low_bits(width_of(t) / dtype_bytes(t))) return mask;
  return mask_logic(s, BIT_AND, t, mask, constant_mask(s, t, on));
}

static Address lane_address(Selector *s, const Access *access, int lane) {
  const Place *place = &access->place;
  Address address = place->address;
  if (!place->offsets)
    return displaced(s, address,
                     place->distance ? place->distance[lane] : lane * dtype_bytes(access->type));
  address.index = general_lane(s, place->offsets, lane);
  return address;
}

static Reg load_bytes(Selector *s, Address address, int bytes) {
  static const Opcode loads[] = {X_REPEATB, X_REPEATW, X_MOVD, X_MOVQ, X_LOADV, X_LOADV, X_LOADV};
  return OP(s, loads[__builtin_ctz(bytes)], .width = bytes, .address = &address);
}

static void store_bytes(Selector *s, Address address, int bytes, Reg reg) {
  static const Opcode stores[] = {X_PEXTRB, X_PEXTRW, X_MOVD_OUT, X_MOVQ_OUT,
                                  X_STOREV, X_STOREV, X_STOREV};
  STORE(s, stores[__builtin_ctz(bytes)], .width = bytes, .in = {0, reg}, .address = &address);
}

Value *load_scalar(Selector *s, DType t, Address address) {
  if (dtype_is_float(t)) {
    Value *v = parted_value(t, 1, 1);
    v->parts[0] = load_bytes(s, address, dtype_bytes(t));
    return v;
  }
  Opcode opcode =
      dtype_bytes(t) == 8 ? X_MOV : (dtype_is_signed(t) ? X_MOVSX8 : X_MOVZX8) + size_class(t);
  return general_value(t, OP(s, opcode, .address = &address));
}

static bool can_mask(const Selector *s, DType t) { return s->has_avx512 || dtype_bytes(t) >= 4; }

static Reg load_masked(Selector *s, Address address, DType t, Reg mask) {
  if (s->has_avx512)
    return OP(s, X_KLOADB + size_class(t), .width = width_of(t), .in = {0, 0, mask},
              .address = &address);
  return OP(s, X_MASKLOADD + (dtype_bytes(t) == 8), .width = width_of(t), .in = {mask},
            .address = &address);
}

// Consecutive elements. What cannot be masked has a constant gate, and is split where that changes.
static Reg load_span(Selector *s, const Access *access, int first, DType t) {
  int lanes = dtype_lanes(t);
  uint64_t on = lanes_on(access, first, lanes);
  if (!on) return splat(s, t, 0);
  Address address = lane_address(s, access, first);
  if (on == low_bits(lanes) && !has_live_gate(access))
    return load_bytes(s, address, piece_bytes(t));
  if (can_mask(s, t)) return load_masked(s, address, t, gate_mask(s, access, first, t));
  DType half = dtype_vector(t, lanes / 2);
  Reg low = load_span(s, access, first, half);
  return joined(s, low, load_span(s, access, first + lanes / 2, half), piece_bytes(half));
}

// AVX2's masked store is slow on AMD's processors, so it is only for gates that are not constant.
static void store_span(Selector *s, const Access *access, const Value *v, int first, DType t) {
  int lanes = dtype_lanes(t);
  uint64_t on = lanes_on(access, first, lanes);
  if (!on) return;
  bool is_whole = on == low_bits(lanes) && !has_live_gate(access);
  if (!is_whole && !s->has_avx512 && !has_live_gate(access)) {
    store_span(s, access, v, first, dtype_vector(t, lanes / 2));
    store_span(s, access, v, first + lanes / 2, dtype_vector(t, lanes / 2));
    return;
  }
  Address address = lane_address(s, access, first);
  Reg reg = piece_of(s, v, first, lanes), mask = is_whole ? 0 : gate_mask(s, access, first, t);
  if (is_whole)
    store_bytes(s, address, piece_bytes(t), reg);
  else if (s->has_avx512)
    STORE(s, X_KSTOREB + size_class(t), .width = width_of(t), .in = {0, reg, mask},
          .address = &address);
  else
    STORE(s, X_MASKSTORED + (dtype_bytes(t) == 8), .width = width_of(t), .in = {0, mask, reg},
          .address = &address);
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
                                           : OP(s, X_PINSRB + size_class(t), .in = {part},
                                                .immediate = place, .address = &address);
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

// Consecutive elements, a piece of them, that some of a piece's lanes are picked from.
typedef struct {
  int64_t start;          // in bytes
  uint64_t lanes, places; // a bit for each lane that it supplies, and for each element that is used
} Window;

enum { MAX_WINDOWS = 4, MAX_WINDOW_LANES = 16, MAX_DISTANCE = 1 << 30 };

typedef struct {
  Window windows[MAX_WINDOWS];
  int count;
  int places[MAX_WINDOW_LANES]; // of each lane in its window
  bool is_masked, places_collide;
  bool places_repeat; // two lanes read the same element
} Cover;

// Returns false if the lanes are too far apart. The last window is moved back to end with them.
static bool find_cover(const Selector *s, const Access *access, int first, DType t, Cover *cover) {
  const int64_t *distance = access->place.distance + first;
  int lanes = dtype_lanes(t), bytes = dtype_bytes(t);
  uint64_t left = lanes_on(access, first, lanes), used = 0;
  int64_t low = MAX_DISTANCE, high = -MAX_DISTANCE;
  for (int lane = 0; lane < lanes; lane++) {
    if (!(left >> lane & 1)) continue;
    if (distance[lane] > MAX_DISTANCE || distance[lane] < -MAX_DISTANCE) return false;
    low = MIN(low, distance[lane]);
    high = MAX(high, distance[lane] + bytes);
  }
  *cover = (Cover){.is_masked = has_live_gate(access) || high - low < piece_bytes(t)};
  if (cover->is_masked && !can_mask(s, t)) return false;
  for (int64_t start = low; left; start += piece_bytes(t)) {
    if (cover->count == MIN(MAX_WINDOWS, lanes / 2)) return false;
    Window *window = &cover->windows[cover->count++];
    window->start = MAX(MIN(start, high - piece_bytes(t)), low);
    for (int lane = 0; lane < lanes; lane++) {
      if (!(left >> lane & 1) || distance[lane] >= start + piece_bytes(t)) continue;
      int place = cover->places[lane] = (int)(distance[lane] - window->start) / bytes;
      cover->places_repeat |= window->places >> place & 1;
      window->lanes |= (uint64_t)1 << lane;
      window->places |= (uint64_t)1 << place;
    }
    cover->places_collide |= (used & window->places) != 0;
    used |= window->places;
    left &= ~window->lanes;
  }
  return true;
}

static Reg window_mask(Selector *s, const Access *access, int first, DType t, const Cover *cover,
                       const Window *window) {
  Reg used = constant_mask(s, t, window->places);
  if (!has_live_gate(access)) return used;
  DType bits = with_bytes(t, dtype_bytes(t));
  Reg gate = mask_of(s, access->gate, first, t), zero = splat(s, bits, 0), wanted = 0;
  if (s->has_avx512) gate = blend(s, bits, gate, splat(s, bits, UINT64_MAX), zero);
  // A place is loaded if any of the lanes that read it is on. Each round asks one more of them.
  int owners[MAX_WINDOW_LANES] = {0};
  for (uint64_t left = window->lanes; left;) {
    for (uint64_t lanes = left, asked = 0; lanes; lanes &= lanes - 1) {
      int lane = __builtin_ctzll(lanes), place = cover->places[lane];
      if (asked >> place & 1) continue;
      owners[place] = lane;
      asked |= (uint64_t)1 << place;
      left ^= (uint64_t)1 << lane;
    }
    Reg mask = permuted_piece(s, gate, width_of(t), t, owners);
    if (s->has_avx512) mask = compare_unequal(s, bits, mask, zero);
    wanted = wanted ? mask_logic(s, BIT_OR, t, wanted, mask) : mask;
  }
  return mask_logic(s, BIT_AND, t, wanted, used);
}

// Windows are blended first if they can be, so that one permutation does for all.
static Reg load_cover(Selector *s, const Access *access, int first, DType t, const Cover *cover) {
  Reg result = 0;
  for (const Window *window = cover->windows; window < cover->windows + cover->count; window++) {
    if (!window->lanes) continue;
    Address address = displaced(s, access->place.address, window->start);
    Reg reg = cover->is_masked
                  ? load_masked(s, address, t, window_mask(s, access, first, t, cover, window))
                  : load_bytes(s, address, piece_bytes(t));
    if (cover->places_collide) reg = permuted_piece(s, reg, width_of(t), t, cover->places);
    uint64_t taken = cover->places_collide ? window->lanes : window->places;
    result = result ? blend_lanes(s, t, taken, reg, result) : reg;
  }
  if (!result) return splat(s, t, 0);
  if (!cover->places_collide) result = permuted_piece(s, result, width_of(t), t, cover->places);
  if (cover->places_repeat && has_live_gate(access))
    return blend(s, t, gate_mask(s, access, first, t), result, splat(s, t, 0));
  int lanes = MIN(dtype_lanes(t), dtype_lanes(access->type) - first);
  uint64_t on = lanes_on(access, first, lanes);
  return on == low_bits(lanes) ? result : blend_lanes(s, t, on, result, splat(s, t, 0));
}

// Lanes at small fixed distances, as a stride of 2 or -1 gives; otherwise NULL.
static Value *load_near_lanes(Selector *s, const Access *access) {
  int bytes = dtype_bytes(access->type);
  Value *v = parted_value(access->type, bytes, bytes < 4 ? 16 : s->register_bytes);
  DType t = dtype_vector(v->type, v->part_lanes);
  Cover *covers = SCRATCH(Cover, part_count(v));
  for (int i = 0; i < part_count(v); i++)
    if (!find_cover(s, access, i * v->part_lanes, t, &covers[i])) return NULL;
  for (int i = 0; i < part_count(v); i++)
    v->parts[i] = load_cover(s, access, i * v->part_lanes, t, &covers[i]);
  return v;
}

// Lanes of 4 bytes, picked from the elements between the first one's and the last one's.
static Value *load_without_gaps(Selector *s, const Access *access) {
  static const int32_t ramp[MAX_WINDOW_LANES] = {0, 1, 2,  3,  4,  5,  6,  7,
                                                 8, 9, 10, 11, 12, 13, 14, 15};
  Value *v = parted_value(access->type, 4, s->register_bytes);
  DType t = dtype_vector(DT_INT32, v->part_lanes);
  Reg places = machine_constant(&s->machine, BANK_VECTOR, ramp, width_of(t));
  for (int i = 0, first = 0; i < part_count(v); i++, first += v->part_lanes) {
    Reg offsets = piece_of(s, access->place.offsets, first, v->part_lanes);
    Reg picks = binary(s, X_PSUBD, t, offsets, unary(s, X_REPEATD, t, offsets));
    Reg last = binary(s, X_PERMD, t, splat(s, t, v->part_lanes - 1), picks);
    Reg used = compare_less(s, t, binary(s, X_PADDD, t, places, splat(s, t, UINT32_MAX)), last);
    v->parts[i] =
        binary(s, X_PERMD, t, picks, load_masked(s, lane_address(s, access, first), t, used));
  }
  return v;
}

static void store_lanes(Selector *s, const Access *access, const Value *v) {
  int lanes = MIN(16 / dtype_bytes(v->type), 1 << ceil_log2(dtype_lanes(v->type)));
  for (int lane = 0; lane < dtype_lanes(v->type); lane++) {
    if (!lanes_on(access, lane, 1)) continue;
    Reg reg = piece_of(s, v, lane - lane % lanes, lanes);
    if (has_live_gate(access)) open_if(s, lane_of(s, access->gate, lane));
    Address address = lane_address(s, access, lane);
    STORE(s, X_PEXTRB + size_class(v->type), .in = {0, reg}, .immediate = lane % lanes,
          .address = &address);
    if (has_live_gate(access)) close_if(s);
  }
}

// The instruction clears its mask, so it gets a copy.
static Value *gather(Selector *s, const Access *access, const Value *offsets) {
  int bytes = dtype_bytes(access->type), offset_bytes = fits_in(offsets, DT_INT32) ? bytes : 8;
  Opcode opcode = (s->has_avx512 ? X_KGATHERDD : X_GATHERDD) + (offset_bytes == 8) + (bytes == 8);
  Value *v = parted_value(access->type, offset_bytes, s->register_bytes);
  DType t = dtype_vector(v->type, v->part_lanes), offset_type = with_bytes(t, offset_bytes);
  for (int i = 0; i < part_count(v); i++) {
    Address address = access->place.address;
    address.index = resized_piece(s, offsets, i * v->part_lanes, offset_type);
    Request request = {.opcode = opcode, .width = width_of(offset_type), .address = &address};
    request.in[s->has_avx512 ? 2 : 1] =
        machine_copy(&s->machine, gate_mask(s, access, i * v->part_lanes, t));
    v->parts[i] = add_result(s, &request);
  }
  return v;
}

// AVX2 cannot mask bytes and words. Lanes are taken one at a time only if some are off.
static Value *load_small_gated(Selector *s, const Access *access) {
  Value *v = new_variable(s, zeros(access->type));
  Access ungated = {access->type, access->place, NULL};
  Reg off = number(s, 0);
  for (int i = 0; i < part_count(v); i++) {
    DType t = dtype_vector(v->type, v->part_lanes);
    Reg on = unary(s, X_PMOVMSKB, t, gate_mask(s, access, i * v->part_lanes, t));
    int lanes = MIN(v->part_lanes, dtype_lanes(v->type) - i * v->part_lanes);
    Reg missing = general_op(s, X_XOR, on, number(s, (int64_t)low_bits(lanes * dtype_bytes(t))));
    off = i ? general_op(s, X_OR, off, missing) : missing;
  }
  for (int is_partial = 0; is_partial < 2; is_partial++) {
    Test all_on = test_less(s, off, number(s, 1), true);
    machine_open(&s->machine, false, &all_on.instruction, all_on.condition ^ !is_partial);
    assign(s, v, is_partial ? load_lanes(s, access) : load_spans(s, &ungated));
    close_if(s);
  }
  return v;
}

static Value *load_stored(Selector *s, const Access *access, const UOp *index) {
  const UOp *offset = index->src[1];
  DType t = access->type;
  if (dtype_lanes(t) == 1) return load_scalar(s, t, access->place.address);
  if (dtype_lanes(offset->dtype) == 1)
    return has_live_gate(access) && !can_mask(s, t) ? load_small_gated(s, access)
                                                    : load_spans(s, access);
  Value *near = access->place.distance ? load_near_lanes(s, access) : NULL;
  if (near) return near;
  if (access->place.offsets && !access->gate && dtype_bytes(t) == 4 && dtype_lanes(t) >= 8 &&
      is_power_of_two(dtype_lanes(t)) && dtype_bytes(offset->dtype) == 4 &&
      leaves_no_gaps(s, offset))
    return load_without_gaps(s, access);
  // AVX2's gather is slower than separate loads on AMD's processors, so it only saves branches.
  bool gathers = has_live_gate(access) || (s->has_avx512 && !access->place.distance);
  if (dtype_bytes(t) < 4 || !gathers) return load_lanes(s, access);
  Access from_start = *access;
  from_start.place.address = (Address){value_of(s, index->src[0])->general, 0, dtype_bytes(t), 0};
  return gather(s, &from_start, value_of(s, offset));
}

// Broadcasting from memory is free, whereas after the branch it would compete with arithmetic.
static Value *load_filled(Selector *s, const Access *access, const Value *gate, int bytes) {
  DType t = dtype_vector(access->type, bytes / dtype_bytes(access->type));
  Reg variable = machine_variable(&s->machine, splat(s, t, 0), bytes);
  open_if(s, gate);
  machine_assign(
      &s->machine, variable,
      OP(s, X_REPEATB + size_class(t), .width = bytes, .address = &access->place.address));
  close_if(s);
  Value *v = parted_value(access->type, 1, 1);
  v->parts[0] = machine_copy(&s->machine, variable);
  v->filled_bytes = bytes;
  return v;
}

static Access access_of(Selector *s, const UOp *index, DType t) {
  const UOp *gate = index_gate(index);
  return (Access){dtype_is_bool(t) ? dtype_like(t, DT_UINT8) : t, place_of(s, index),
                  gate && dtype_lanes(gate->dtype) > 1 ? value_of(s, gate) : NULL};
}

Value *select_load(Selector *s, const UOp *load) {
  const UOp *index = load->src[0], *gate = index_gate(index);
  Access access = access_of(s, index, load->dtype);
  Value *v;
  int filled_bytes = value_of(s, load)->filled_bytes;
  if (load->arg.kind == ARG_INT) { // it cannot fault, wherever it points
    Address ahead = displaced(s, access.place.address, load->arg.integer);
    STORE(s, X_PREFETCH, .address = &ahead);
  }
  if (gate && filled_bytes && dtype_is_float(load->dtype))
    return load_filled(s, &access, value_of(s, gate), filled_bytes);
  if (gate && !access.gate) {
    v = new_variable(s, zeros(access.type));
    open_if(s, value_of(s, gate));
    assign(s, v, load_stored(s, &access, index));
    close_if(s);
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
    STORE(s, X_STORE8 + size_class(t), .in = {0, general_of(s, v)},
          .address = &access.place.address);
    return;
  }
  v = converted(s, v, dtype_scalar(t));
  if (access.place.distance || access.place.offsets ||
      (has_live_gate(&access) && !can_mask(s, t))) {
    store_lanes(s, &access, v);
    return;
  }
  int lanes = MIN(s->register_bytes / dtype_bytes(t), 1 << ceil_log2(dtype_lanes(t)));
  for (int first = 0; first < dtype_lanes(t); first += lanes)
    store_span(s, &access, v, first, dtype_vector(t, lanes));
}
