// Loads and stores. An address has an index or a small displacement, and never both, so the rest is
// added first. That is done once for all the accesses that can share it.
#include "render/arm64/select.h"

static Address within_reach(Selector *s, Address address, int size) {
  int32_t whole = address.displacement, bytes = 1 << size;
  if (!arm64_is_offset(whole, size)) {
    address.displacement = whole % bytes ? ((whole + 256) & 511) - 256 : whole & (4096 * bytes - 1);
    address.base =
        general_op(s, GENERAL_ADD, address.base, number(s, whole - address.displacement));
  }
  bool is_counted = machine_register(&s->machine, address.index)->kind == REG_COUNTER;
  bool can_index = !address.displacement && (address.scale == 1 || address.scale == bytes);
  return can_index && !is_counted ? address : without_index(s, address);
}

// `stored` is 0 for a load.
static Reg add_access(Selector *s, Opcode opcode, int size, Address address, Reg stored) {
  bool has_result = arm64_forms[opcode].flags;
  address = within_reach(s, address, size);
  return add_instruction(s, (Instruction){.opcode = opcode,
                                          .in = {stored, [BASE] = address.base, address.index},
                                          .width = size,
                                          .scale = address.scale,
                                          .displacement = address.displacement,
                                          .traits = has_result ? TRAIT_READS : TRAIT_WRITES});
}

Reg arm64_load_general(Selector *s, DType t, Address address) {
  bool extends = dtype_is_signed(t) && dtype_bytes(t) < 8;
  return add_access(s, extends ? A_LOAD_SIGNED : A_LOAD, size_class(t), address, 0);
}

void arm64_store_general(Selector *s, DType t, Address address, Reg reg) {
  add_access(s, A_STORE, size_class(t), address, reg);
}

Reg arm64_load_bytes(Selector *s, Address address, int bytes) {
  return add_access(s, A_LOADV, __builtin_ctz(bytes), address, 0);
}

void arm64_store_bytes(Selector *s, Address address, int bytes, Reg reg) {
  add_access(s, A_STOREV, __builtin_ctz(bytes), address, reg);
}

// The instructions for one lane take no displacement, and do as much work as these pairs.
Reg arm64_load_lane(Selector *s, DType t, Address address, Reg reg, int lane) {
  return OP_WITH(s, A_INS, size_class(t), lane, reg, load_bytes(s, address, dtype_bytes(t)));
}

void arm64_store_lane(Selector *s, DType t, Address address, Reg reg, int lane) {
  int bytes = dtype_bytes(t);
  store_bytes(s, address, bytes, from_offset(s, reg, CHUNK, lane * bytes, bytes));
}

void arm64_prefetch(Selector *s, Address address) { add_access(s, A_PREFETCH, 3, address, 0); }

// An integer is loaded into both kinds of register, and a load that is not used is dropped.
Value *arm64_load_to_repeat(Selector *s, DType t, Address address, const Value *gate, int bytes) {
  (void)bytes;
  if (gate || !dtype_is_int(t)) return NULL;
  Value *v = parted_value(t, 1, 1);
  v->parts[0] = load_bytes(s, address, dtype_bytes(t));
  v->general = load_general(s, t, address);
  return v;
}
