// Loads and stores.
#include "render/x86/select.h"

Reg x86_load_general(Selector *s, DType t, Address address) {
  Opcode opcode =
      dtype_bytes(t) == 8 ? X_MOV : (dtype_is_signed(t) ? X_MOVSX8 : X_MOVZX8) + size_class(t);
  return OP(s, opcode, .address = &address);
}

void x86_store_general(Selector *s, DType t, Address address, Reg reg) {
  STORE(s, X_STORE8 + size_class(t), .in = {0, reg}, .address = &address);
}

Reg x86_load_bytes(Selector *s, Address address, int bytes) {
  static const Opcode loads[] = {X_REPEATB, X_REPEATW, X_MOVD, X_MOVQ, X_LOADV, X_LOADV, X_LOADV};
  return OP(s, loads[__builtin_ctz(bytes)], .width = bytes, .address = &address);
}

void x86_store_bytes(Selector *s, Address address, int bytes, Reg reg) {
  static const Opcode stores[] = {X_PEXTRB, X_PEXTRW, X_MOVD_OUT, X_MOVQ_OUT,
                                  X_STOREV, X_STOREV, X_STOREV};
  STORE(s, stores[__builtin_ctz(bytes)], .width = bytes, .in = {0, reg}, .address = &address);
}

Reg x86_load_lane(Selector *s, DType t, Address address, Reg reg, int lane) {
  return OP(s, X_PINSRB + size_class(t), .in = {reg}, .immediate = lane, .address = &address);
}

void x86_store_lane(Selector *s, DType t, Address address, Reg reg, int lane) {
  STORE(s, X_PEXTRB + size_class(t), .in = {0, reg}, .immediate = lane, .address = &address);
}

void x86_prefetch(Selector *s, Address address) { STORE(s, X_PREFETCH, .address = &address); }

// Broadcasting from memory is free, whereas after the branch it would compete with arithmetic.
Value *x86_load_to_repeat(Selector *s, DType t, Address address, const Value *gate, int bytes) {
  if (!gate || !dtype_is_float(t)) return NULL;
  Reg variable =
      machine_variable(&s->machine, splat(s, dtype_vector(t, bytes / dtype_bytes(t)), 0), bytes);
  open_if(s, gate);
  machine_assign(&s->machine, variable,
                 OP(s, X_REPEATB + size_class(t), .width = bytes, .address = &address));
  close_if(s);
  Value *v = parted_value(t, 1, 1);
  v->parts[0] = machine_copy(&s->machine, variable);
  v->filled_bytes = bytes;
  return v;
}

Reg x86_load_masked(Selector *s, Address address, DType t, Reg mask) {
  if (has_avx512(s))
    return OP(s, X_KLOADB + size_class(t), .width = width_of(t), .in = {0, 0, mask},
              .address = &address);
  return OP(s, X_MASKLOADD + (dtype_bytes(t) == 8), .width = width_of(t), .in = {mask},
            .address = &address);
}

void x86_store_masked(Selector *s, Address address, DType t, Reg mask, Reg reg) {
  if (has_avx512(s))
    STORE(s, X_KSTOREB + size_class(t), .width = width_of(t), .in = {0, reg, mask},
          .address = &address);
  else
    STORE(s, X_MASKSTORED + (dtype_bytes(t) == 8), .width = width_of(t), .in = {0, mask, reg},
          .address = &address);
}

// Lanes of 4 bytes, picked from the elements between the first one's and the last one's.
static Value *load_without_gaps(Selector *s, const Access *access) {
  static const int32_t ramp[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  Value *v = parted_value(access->type, 4, s->register_bytes);
  DType t = dtype_vector(DT_INT32, v->part_lanes);
  Reg places = machine_constant(&s->machine, BANK_VECTOR, ramp, width_of(t));
  for (int i = 0, first = 0; i < part_count(v); i++, first += v->part_lanes) {
    Reg offsets = piece_of(s, access->place.offsets, first, v->part_lanes);
    Reg picks = binary(s, X_PSUBD, t, offsets, unary(s, X_REPEATD, t, offsets));
    Reg last = binary(s, X_PERMD, t, splat(s, t, v->part_lanes - 1), picks);
    Reg used = compare_less(s, t, binary(s, X_PADDD, t, places, splat(s, t, UINT32_MAX)), last);
    v->parts[i] =
        binary(s, X_PERMD, t, picks, x86_load_masked(s, lane_address(s, access, first), t, used));
  }
  return v;
}

// The instruction clears its mask, so it gets a copy.
static Value *gathered(Selector *s, const Access *access, const Value *offsets) {
  int bytes = dtype_bytes(access->type), offset_bytes = fits_in(offsets, DT_INT32) ? bytes : 8;
  Opcode opcode = (has_avx512(s) ? X_KGATHERDD : X_GATHERDD) + (offset_bytes == 8) + (bytes == 8);
  Value *v = parted_value(access->type, offset_bytes, s->register_bytes);
  DType t = dtype_vector(v->type, v->part_lanes), offset_type = with_bytes(t, offset_bytes);
  for (int i = 0; i < part_count(v); i++) {
    Address address = access->place.address;
    address.index = resized_piece(s, offsets, i * v->part_lanes, offset_type);
    Request request = {.opcode = opcode, .width = width_of(offset_type), .address = &address};
    request.in[has_avx512(s) ? 2 : 1] =
        machine_copy(&s->machine, gate_mask(s, access, i * v->part_lanes, t));
    v->parts[i] = add_result(s, &request);
  }
  return v;
}

Value *x86_gather(Selector *s, const Access *access, const UOp *index) {
  const UOp *offset = index->src[1];
  DType t = access->type;
  if (access->place.offsets && !access->gate && dtype_bytes(t) == 4 && dtype_lanes(t) >= 8 &&
      is_power_of_two(dtype_lanes(t)) && dtype_bytes(offset->dtype) == 4 &&
      leaves_no_gaps(s, offset))
    return load_without_gaps(s, access);
  // AVX2's gather is slower than separate loads on AMD's processors, so it only saves branches.
  bool gathers = has_live_gate(access) || (has_avx512(s) && !access->place.distance);
  if (dtype_bytes(t) < 4 || !gathers) return NULL;
  Access from_start = *access;
  from_start.place.address = (Address){value_of(s, index->src[0])->general, 0, dtype_bytes(t), 0};
  return gathered(s, &from_start, value_of(s, offset));
}
