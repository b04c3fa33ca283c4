// Instruction selection, for any processor with vectors. It is written in terms of the primitives
// of an InstructionSet. Everything lives in scratch memory.
//
// Vector instructions work on pieces: a power of two of lanes that fits in one register, given as a
// DType. Lanes beyond a piece hold anything. A float scalar is a piece of one lane.
#pragma once

#include "ir/bounds.h"
#include "render/machine/machine.h"
#include "render/renderer.h"

// A UOp's value in one or more forms. The others are made from those as they are asked for.
typedef struct Value {
  const UOp *node; // NULL for an intermediate result
  DType type;
  Reg general; // a pointer, or an integer or bool scalar, extended to 64 bits as its type says
  Reg *parts;  // pieces of `part_lanes` lanes each; those of a bool are masks
  int part_lanes, lane_bytes;
  struct Value *repeated; // the scalar in every lane
  const uint64_t *bits;   // of each lane of a constant
  uint32_t era;
  uint16_t filled_bytes; // of its part, by copies of a scalar
  uint16_t wanted_bytes; // that the users of a scalar load repeat it over
} Value;

// A multiple of a loop's counter that is kept by adding.
typedef struct {
  Reg reg;
  int32_t step;
  Reg origin; // a pointer that it is added to, or 0
} Stride;

enum { MAX_INDEX_STRIDES = 5, MAX_STRIDES = 18 };

typedef struct {
  const UOp *range;
  uint32_t block;
  Reg start, end;
  Stride strides[MAX_STRIDES]; // the counter itself is the first
  int stride_count;
} Loop;

typedef struct {
  Reg base, index;
  int scale;
  int32_t displacement;
} Address;

typedef struct {
  Address address;         // of the first lane, or else that `offsets` count from
  const int64_t *distance; // in bytes, of each lane that is not just after the one before
  Value *offsets;          // in elements, if they are known only as the kernel runs
} Place;

typedef struct {
  DType type; // as it is stored: a bool is a byte
  Place place;
  const Value *gate; // for each lane, or NULL
} Access;

typedef struct {
  Access access;
  const Value *value;
} HeldStore;

enum { MOST_INTERLEAVED = 4 };

typedef struct InstructionSet InstructionSet;

typedef struct {
  const InstructionSet *set;
  Isa isa;
  int register_bytes;
  int least_masked_bytes; // of lanes that a load or a store can leave out; 0 if none can be
  int widest_maximum;     // the bytes of integer lanes that have an instruction for MAX
  bool has_mask_registers, has_products_by_lane;
  Machine machine;
  Signature signature;
  Map values;
  Map loop_branches; // the IFs that have their loops' gates
  Map neighbours;    // the loads that share a register
  Map notes;         // the instruction set's own, by node
  LIST(Loop) loops;
  HeldStore held[MOST_INTERLEAVED]; // in order of address
  int held_count;
  Reg buffers, variables, scratch, group;
  int mask_bytes; // of the lanes of a mask that nothing else decides
  uint32_t era;   // advances wherever an accumulator may change
} Selector;

typedef enum {
  GENERAL_ADD,
  GENERAL_SUB,
  GENERAL_AND,
  GENERAL_OR,
  GENERAL_XOR,
  GENERAL_MUL,
  GENERAL_SHL,
  GENERAL_SHR,
  GENERAL_SAR,
} GeneralOp;

typedef enum { IS_UNEQUAL, IS_LESS, IS_BELOW } Relation; // the last is unsigned

typedef struct {
  Instruction instruction;
  int condition; // the processor's own. Flipping the lowest bit gives the opposite.
} Test;

typedef enum { BIT_AND, BIT_AND_NOT, BIT_OR, BIT_XOR } Logic; // AND_NOT inverts its first operand

typedef enum {
  REAL_LESS,
  REAL_AT_MOST,
  REAL_AT_LEAST,
  REAL_ORDERED,
  REAL_UNORDERED,
  REAL_UNEQUAL,
  REAL_NOT_AT_MOST,
} Predicate;

// On lanes of 1 or 2 bytes. A mean is of unsigned ones, rounded up, and a high half of 2 bytes.
typedef enum { SATURATED_SUM, SATURATED_DIFFERENCE, ROUNDED_MEAN, HIGH_HALF } NarrowOp;

// One lane of each of some rows, for a register of `width` bytes.
typedef struct {
  const Value **rows;
  int lane, bytes, width;
} Column;

enum { CHUNK = 16 }; // most shuffles stay within so many bytes of a register

struct InstructionSet {
  uint8_t parameters[4]; // the registers that those of a HostKernel arrive in
#define VALUE(type, name, parameters, arguments) type(*name) parameters;
#define ACTION(name, parameters, arguments) void(*name) parameters;
#include "render/machine/select/primitives.def"
#undef VALUE
#undef ACTION

  // The rest are NULL unless the processor has what they are for.
  // With mask registers: mask_of() a value that is not a constant.
  Reg (*mask_bits)(Selector *s, const Value *v, int first, DType t);
  Reg (*load_masked)(Selector *s, Address address, DType t, Reg mask);
  void (*store_masked)(Selector *s, Address address, DType t, Reg mask, Reg reg);
  // Lanes that lie anywhere, or NULL if they are best taken one at a time.
  Value *(*gather)(Selector *s, const Access *access, const UOp *index);
  // With wide registers: the chunk that holds the lane, from `row` and from the rows at its place
  // in the other chunks.
  Reg (*chunks_of)(Selector *s, const Column *column, int row);
};

#define VALUE(type, name, parameters, arguments)                                                   \
  static inline type name parameters { return s->set->name arguments; }
#define ACTION(name, parameters, arguments)                                                        \
  static inline void name parameters { s->set->name arguments; }
#include "render/machine/select/primitives.def"
#undef VALUE
#undef ACTION

static inline bool has_feature(const Selector *s, unsigned feature) {
  return s->isa.features & feature;
}
static inline int size_class(DType t) { return __builtin_ctz(dtype_bytes(t)); }
static inline int piece_bytes(DType t) { return dtype_lanes(t) * dtype_bytes(t); }
static inline int width_of(DType t) { return MAX(piece_bytes(t), 16); }
static inline DType with_bytes(DType t, int bytes) { return dtype_integer(t, bytes, true); }
static inline DType as_unsigned(DType t) { return dtype_integer(t, dtype_bytes(t), false); }
static inline bool is_double(DType t) { return dtype_scalar(t) == DT_FLOAT64; }
static inline uint64_t low_bits(int count) {
  return count < 64 ? ((uint64_t)1 << count) - 1 : UINT64_MAX;
}

// program.c
void select_program(Selector *s, UOp *const *nodes, size_t count);
static inline Value *value_of(const Selector *s, const UOp *node) {
  return map_get(&s->values, node);
}
// Whether the node's sources still have the values that it was computed from.
bool is_transparent(const Selector *s, const UOp *node);
void open_if(Selector *s, const Value *gate);
void close_if(Selector *s);

// constants.c
Reg number(Selector *s, int64_t value);
bool is_number(const Selector *s, Reg reg, int64_t *value);
Reg splat(Selector *s, DType t, uint64_t bits);
Reg splat_real(Selector *s, DType t, double value);
// Whether a register is a constant with `byte` in every byte.
bool is_filled_with(const Selector *s, Reg reg, uint8_t byte);

// values.c
Value *constant_value(DType t, const uint64_t *bits);
Value *repeated_value(DType t, Value *scalar);
Value *general_value(DType t, Reg reg);
// With room for its parts, which have as many lanes as fit in `most_bytes` at `widest` bytes each.
Value *parted_value(DType t, int widest, int most_bytes);
static inline int part_count(const Value *v) {
  return (dtype_lanes(v->type) + v->part_lanes - 1) / v->part_lanes;
}
static inline bool is_constant(const Value *v) { return (v->repeated ? v->repeated : v)->bits; }
static inline uint64_t lane_bits(const Value *constant, int lane) {
  return constant->repeated ? *constant->repeated->bits : constant->bits[lane];
}
// Whether every lane is the same float, and not a NaN.
bool is_known(const Value *v, double *value);
// Of an integer or bool.
Interval bounds_of(const Value *v);
static inline bool fits_in(const Value *v, DType t) {
  Interval bounds = bounds_of(v);
  return dtype_holds(t, bounds.low, bounds.high);
}

Reg general_of(Selector *s, const Value *v);
// `first` is a multiple of `lanes`.
Reg piece_of(Selector *s, const Value *v, int first, int lanes);
// Of integers or vector masks, truncated or extended to the lane size of `t`.
Reg resized_piece(Selector *s, const Value *v, int first, DType t);
Value *lane_of(Selector *s, const Value *v, int lane);
// Of an integer vector.
Reg general_lane(Selector *s, const Value *v, int lane);
Value *from_lanes(Selector *s, DType t, Value *const *lanes);
Value *chosen_lanes(Selector *s, const Value *v, const UOp *gep);
// The value as it is now, whatever is assigned later.
Value *settled(Selector *s, Value *v);
Value *new_variable(Selector *s, const Value *initial);
void assign(Selector *s, const Value *variable, const Value *v);

// columns.c: a VECTORIZE that takes the same lane from each of some vectors; otherwise NULL.
Value *column_of(Selector *s, const UOp *vector);

// masks.c
Reg mask_of(Selector *s, const Value *v, int first, DType t);
Reg constant_mask(Selector *s, DType t, uint64_t lanes_on);
Reg mask_not(Selector *s, DType t, Reg mask);
Reg mask_logic(Selector *s, Logic logic, DType t, Reg a, Reg b);
Reg blend(Selector *s, DType t, Reg mask, Reg if_on, Reg if_off);
// Any elementwise op whose operands are all bools.
Reg select_mask_op(Selector *s, Op op, DType t, const Reg *x);

// scalar.c
Test test_less(Selector *s, Reg a, Reg b, bool is_unsigned);
Test test_of(Selector *s, const Value *gate);
Reg multiplied(Selector *s, Reg a, int64_t factor);
Reg is_nonzero(Selector *s, Reg reg);
// One lane of an op whose operands and result are all integers or bools.
Reg select_scalar(Selector *s, const UOp *node, Value *const *x);

// pieces.c: one piece of an op whose operands have type `t`.
Reg select_integer(Selector *s, Op op, DType t, Value *const *x, int first);
Reg select_real(Selector *s, Op op, DType t, Value *const *x, int first);
#define REAL_OP(s, op, t, ...) real_op(s, op, t, (const Reg[3]){__VA_ARGS__})

// narrow.c: a CAST of integers whose operand can be computed in the narrow lanes; otherwise NULL.
Value *select_narrowing(Selector *s, const UOp *cast);

// convert.c. Any op on the two float types of 16 bits can be computed in float32.
static inline DType computed_type(DType t) {
  return dtype_in(t, SCALARS_SHORT_FLOAT) ? dtype_like(t, DT_FLOAT32) : t;
}
// A float in which the quotient of two integers of up to 32 bits never rounds up to a whole number.
static inline DType quotient_type(DType t) {
  return dtype_like(t, dtype_bytes(t) < 4 ? DT_FLOAT32 : DT_FLOAT64);
}
// Of such integers. A lane whose divisor is 0 holds anything.
Reg quotient_piece(Selector *s, DType t, Value *const *x, int first);
Reg widened_piece(Selector *s, const Value *v, int first, int lanes);
// Of what an op has made from widened values, or from integers: a NaN has no bits that could carry.
Reg narrowed(Selector *s, DType t, Reg computed);
Value *converted(Selector *s, Value *v, DType scalar);
// Integers that a float with so many digits holds exactly, and that round further as they did.
Reg shortened(Selector *s, DType t, Reg reg, int digits);

// division.c: MOD of floats, and IDIV or MOD of a vector of 64-bit integers.
Value *select_division(Selector *s, const UOp *node, Value *const *x);

// elementwise.c
Value *select_elementwise(Selector *s, const UOp *node);

// address.c
Place place_of(Selector *s, const UOp *index);
// Whether each lane of a vector is the one before or one more, as clamps and shifts leave a ramp.
bool leaves_no_gaps(const Selector *s, const UOp *offsets);
Address displaced(Selector *s, Address address, int64_t bytes);
// The same address with no index. Where it can be, its base is a pointer that the loop advances.
Address without_index(Selector *s, Address address);

// memory.c
static inline bool has_live_gate(const Access *access) {
  return access->gate && !is_constant(access->gate);
}
static inline bool can_mask(const Selector *s, DType t) {
  return s->least_masked_bytes && dtype_bytes(t) >= s->least_masked_bytes;
}
// The lanes from `first` that may be on, a bit each.
uint64_t lanes_on(const Access *access, int first, int lanes);
Reg gate_mask(Selector *s, const Access *access, int first, DType t);
Address lane_address(Selector *s, const Access *access, int lane);
Value *load_scalar(Selector *s, DType t, Address address);
Value *select_load(Selector *s, const UOp *load);
void store_lanes(Selector *s, const Access *access, const Value *v);
void select_store(Selector *s, const UOp *store);

// interleave.c: keeps back a store whose gaps the next may fill, or else returns false. They must
// be released before anything that touches memory, assigns or branches.
bool hold_store(Selector *s, const Access *access, const Value *v);
void release_stores(Selector *s);

// near_lanes.c: lanes at small fixed distances, as a stride of 2 or -1 gives; otherwise NULL.
Value *load_near_lanes(Selector *s, const Access *access);

// neighbours.c. The second returns NULL for a load that has none.
void find_neighbours(Selector *s, UOp *const *nodes, size_t count);
Value *load_with_neighbours(Selector *s, const UOp *load, Address address);
