// Bool vectors: each lane is all ones or all zeros, or else a bit of a mask register.
#include "render/machine/select/select.h"

Reg constant_mask(Selector *s, DType t, uint64_t lanes_on) {
  if (s->has_mask_registers)
    return machine_constant(&s->machine, BANK_MASK, &lanes_on, sizeof lanes_on);
  uint8_t data[32];
  for (int i = 0; i < width_of(t); i++) data[i] = lanes_on >> (i >> size_class(t)) & 1 ? 0xff : 0;
  return machine_constant(&s->machine, BANK_VECTOR, data, width_of(t));
}

Reg mask_of(Selector *s, const Value *v, int first, DType t) {
  const Value *source = v->repeated ? v->repeated : v;
  if (is_constant(v)) {
    uint64_t lanes_on = -lane_bits(v, first);
    for (int lane = 1; v->bits && lane < MIN(dtype_lanes(t), dtype_lanes(v->type) - first); lane++)
      lanes_on ^= (v->bits[first + lane] ^ v->bits[first]) << lane;
    return constant_mask(s, t, lanes_on);
  }
  if (s->has_mask_registers) return s->set->mask_bits(s, v, first, t);
  if (v->parts) return resized_piece(s, v, first, with_bytes(t, dtype_bytes(t)));
  if (source->parts) return repeated_piece(s, dtype_vector(DT_INT8, width_of(t)), source->parts[0]);
  Reg all = moved_in(s, DT_INT64, general_op(s, GENERAL_SUB, number(s, 0), general_of(s, source)));
  return piece_bytes(t) <= 8 ? all
                             : repeated_piece(s, dtype_vector(DT_INT64, width_of(t) / 8), all);
}

Reg mask_not(Selector *s, DType t, Reg mask) {
  Reg opposite = opposite_of(s, t, mask);
  return opposite ? opposite : inverted(s, t, mask);
}

Reg mask_logic(Selector *s, Logic logic, DType t, Reg a, Reg b) {
  if (logic == BIT_XOR && is_filled_with(s, b, 0xff)) return mask_not(s, t, a);
  if (logic == BIT_AND && opposite_of(s, t, a))
    return combined(s, BIT_AND_NOT, t, opposite_of(s, t, a), b);
  if (logic == BIT_AND && opposite_of(s, t, b))
    return combined(s, BIT_AND_NOT, t, opposite_of(s, t, b), a);
  return combined(s, logic, t, a, b);
}

Reg blend(Selector *s, DType t, Reg mask, Reg if_on, Reg if_off) {
  Reg opposite = opposite_of(s, t, mask);
  if (opposite) return blend(s, t, opposite, if_off, if_on);
  if (!s->has_mask_registers) {
    if (is_filled_with(s, if_off, 0)) return bitwise(s, BIT_AND, t, mask, if_on);
    if (is_filled_with(s, if_on, 0)) return bitwise(s, BIT_AND_NOT, t, mask, if_off);
    if (is_filled_with(s, if_on, 0xff)) return bitwise(s, BIT_OR, t, mask, if_off);
  }
  return blended(s, t, mask, if_on, if_off);
}

Reg select_mask_op(Selector *s, Op op, DType t, const Reg *x) {
  switch (op) {
  case OP_NEG: return mask_not(s, t, x[0]);
  case OP_MUL:
  case OP_AND: return mask_logic(s, BIT_AND, t, x[0], x[1]);
  case OP_XOR:
  case OP_CMPNE: return mask_logic(s, BIT_XOR, t, x[0], x[1]);
  case OP_CMPLT: return mask_logic(s, BIT_AND_NOT, t, x[0], x[1]);
  case OP_WHERE:
    return mask_logic(s, BIT_OR, t, mask_logic(s, BIT_AND, t, x[0], x[1]),
                      mask_logic(s, BIT_AND_NOT, t, x[0], x[2]));
  default: return mask_logic(s, BIT_OR, t, x[0], x[1]); // ADD, MAX and OR
  }
}
