// Instruction selection: what its files share. Everything lives in scratch memory.
//
// Vector instructions work on pieces: a power of two of lanes that fits in one register, given as a
// DType. Lanes beyond a piece hold anything. A float scalar is a piece of one lane.
#pragma once

#include "ir/bounds.h"
#include "render/renderer.h"
#include "render/x86/encoding.h"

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
  // Of its part, by copies of a scalar. Before a load is selected, how many its users would like.
  int filled_bytes;
} Value;

// A multiple of a loop's counter that is kept by adding.
typedef struct {
  Reg reg;
  int32_t step;
} Stride;

enum { MAX_STRIDES = 5 };

typedef struct {
  const UOp *range;
  uint32_t block;
  Reg start, end;
  Stride strides[MAX_STRIDES]; // the counter itself is the first
  int stride_count;
} Loop;

typedef struct {
  Machine machine;
  const Signature *signature;
  Map values;
  Map loop_branches; // the IFs that have their loops' gates
  LIST(Loop) loops;
  Reg buffers, variables, scratch, group;
  Map pending_dots;
  bool has_avx512, has_vnni;
  int register_bytes;
  int mask_bytes; // of the lanes of a mask that nothing else decides
  uint32_t era;   // advances wherever an accumulator may change
} Selector;

// select.c
void select_program(Selector *s, UOp *const *nodes, size_t count);
static inline Value *value_of(const Selector *s, const UOp *node) {
  return map_get(&s->values, node);
}
// Whether the node's sources still have the values that it was computed from.
bool is_transparent(const Selector *s, const UOp *node);
void open_if(Selector *s, const Value *gate);
void close_if(Selector *s);

// instructions.c. Operands are in the form's order, without the result.
typedef struct {
  Reg base, index;
  int scale;
  int32_t displacement;
} Address;

typedef struct {
  Opcode opcode;
  int width;
  Reg in[OPERANDS];
  int32_t immediate;
  const Address *address;
} Request;

Instruction instruction_for(const Selector *s, const Request *request, bool has_result);
Reg add_result(Selector *s, const Request *request);
void add_store(Selector *s, const Request *request);
#define OP(s, ...) add_result(s, &(Request){.opcode = __VA_ARGS__})
#define STORE(s, ...) add_store(s, &(Request){.opcode = __VA_ARGS__})

static inline int size_class(DType t) { return __builtin_ctz(dtype_bytes(t)); }
static inline int piece_bytes(DType t) { return dtype_lanes(t) * dtype_bytes(t); }
static inline int width_of(DType t) { return MAX(piece_bytes(t), 16); }
static inline DType with_bytes(DType t, int bytes) { return dtype_integer(t, bytes, true); }
static inline uint64_t low_bits(int count) {
  return count < 64 ? ((uint64_t)1 << count) - 1 : UINT64_MAX;
}
static inline Reg unary(Selector *s, Opcode opcode, DType t, Reg a) {
  return OP(s, opcode, .width = width_of(t), .in = {a});
}
static inline Reg binary(Selector *s, Opcode opcode, DType t, Reg a, Reg b) {
  return OP(s, opcode, .width = width_of(t), .in = {a, b});
}
static inline Reg with_immediate(Selector *s, Opcode opcode, DType t, Reg a, int immediate) {
  return OP(s, opcode, .width = width_of(t), .in = {a}, .immediate = immediate);
}

enum { TO_NEAREST = 0x08, DOWNWARD = 0x09, TOWARD_ZERO = 0x0b }; // the modes of ROUNDPS and ROUNDPD

typedef enum { BIT_AND, BIT_AND_NOT, BIT_OR, BIT_XOR } Logic; // AND_NOT inverts its first operand
static inline Reg bitwise(Selector *s, Logic logic, DType t, Reg a, Reg b) {
  return binary(s, (dtype_is_float(t) ? X_ANDPS : X_PAND) + logic, t, a, b);
}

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
Reg resized(Selector *s, Reg reg, DType from, DType to);
Reg joined(Selector *s, Reg low, Reg high, int bytes_each);
Value *lane_of(Selector *s, const Value *v, int lane);
// Of an integer vector.
Reg general_lane(Selector *s, const Value *v, int lane);
Value *from_lanes(Selector *s, DType t, Value *const *lanes);
Value *chosen_lanes(Selector *s, const Value *v, const UOp *gep);
// The value as it is now, whatever is assigned later.
Value *settled(Selector *s, Value *v);
Value *new_variable(Selector *s, const Value *initial);
void assign(Selector *s, const Value *variable, const Value *v);

// shuffle.c
// Lane i is lane sources[i] of a register of `width` bytes. Over 16, lanes have at least 4 bytes.
Reg permuted_piece(Selector *s, Reg reg, int width, DType t, const int *sources);
// Of a VECTORIZE that takes the same lane from each of some vectors; otherwise NULL.
Value *column_of(Selector *s, const UOp *vector);

// masks.c. A mask for a piece of type `t` has its lane size, or is in a mask register.
typedef enum {
  REAL_LESS = 0x11,
  REAL_AT_MOST = 0x12,
  REAL_UNORDERED = 0x03,
  REAL_UNEQUAL = 0x04,
  REAL_NOT_AT_MOST = 0x16,
  REAL_ORDERED = 0x07,
  REAL_AT_LEAST = 0x1d,
} Predicate;

Reg mask_of(Selector *s, const Value *v, int first, DType t);
Reg constant_mask(Selector *s, DType t, uint64_t lanes_on);
Reg blend_lanes(Selector *s, DType t, uint64_t lanes_on, Reg if_on, Reg if_off);
Reg compare_reals(Selector *s, Predicate predicate, DType t, Reg a, Reg b);
Reg compare_less(Selector *s, DType t, Reg a, Reg b);
Reg compare_unequal(Selector *s, DType t, Reg a, Reg b);
Reg mask_logic(Selector *s, Logic logic, DType t, Reg a, Reg b);
Reg blend(Selector *s, DType t, Reg mask, Reg if_on, Reg if_off);
// Any elementwise op whose operands are all bools.
Reg select_mask_op(Selector *s, Op op, DType t, const Reg *x);

// scalar.c
typedef struct {
  Instruction instruction;
  Condition condition;
} Test;

Test test_less(Selector *s, Reg a, Reg b, bool is_unsigned);
Test test_of(Selector *s, const Value *gate);
// `opcode` is followed in the table by its form with an immediate.
Reg general_op(Selector *s, Opcode opcode, Reg a, Reg b);
Reg multiplied(Selector *s, Reg a, int64_t factor);
Reg wrapped(Selector *s, DType t, Reg reg);
Reg is_nonzero(Selector *s, Reg reg);
// One lane of an op whose operands and result are all integers or bools.
Reg select_scalar(Selector *s, const UOp *node, Value *const *x);

// integer.c and real.c: one piece of an op whose operands have type `t`.
Reg select_integer(Selector *s, Op op, DType t, Value *const *x, int first);
Reg shifted(Selector *s, Op op, DType t, Reg a, int count);
Reg select_real(Selector *s, Op op, DType t, Value *const *x, int first);
Reg rounded(Selector *s, DType t, Reg a, int mode);
// Of a WHERE that chooses between the two floats that it compared; otherwise 0.
Reg select_extreme(Selector *s, const UOp *node, DType t, int first);

// narrow.c: a CAST of integers whose operand can be computed in the narrow lanes; otherwise NULL.
Value *select_narrowing(Selector *s, const UOp *cast);

// dot.c: one piece of an SDOT or USDOT.
Reg select_dot(Selector *s, const UOp *node, DType t, Value *const *x, int first);

// convert.c. The two float types of 16 bits are computed in float32.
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

// division.c: MOD of floats, and IDIV or MOD of a vector of 64-bit integers.
Value *select_division(Selector *s, const UOp *node, Value *const *x);

// elementwise.c
Value *select_elementwise(Selector *s, const UOp *node);

// address.c
typedef struct {
  Address address;         // of the first lane, or else that `offsets` count from
  const int64_t *distance; // in bytes, of each lane that is not just after the one before
  Value *offsets;          // in elements, if they are known only as the kernel runs
} Place;

Place place_of(Selector *s, const UOp *index);
// Whether each lane of a vector is the one before or one more, as clamps and shifts leave a ramp.
bool leaves_no_gaps(const Selector *s, const UOp *offsets);
Address displaced(Selector *s, Address address, int64_t bytes);

// memory.c
Value *load_scalar(Selector *s, DType t, Address address);
Value *select_load(Selector *s, const UOp *load);
void select_store(Selector *s, const UOp *store);
