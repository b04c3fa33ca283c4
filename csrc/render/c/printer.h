// What the files of the C-family printer share.
//
// Each node becomes one variable. float16 and bfloat16 are held as their 16 bits. A scalar bool is
// 0 or 1, and a vector of them is a mask whose lanes are 0 or -1.
#pragma once

#include "base/platform/cpu.h"
#include "render/renderer.h"

enum { LANE_SIZES = 13 }; // powers of two up to MAX_LANES

typedef enum {
  HELPER_FROM_HALF,
  HELPER_TO_HALF,
  HELPER_FROM_BFLOAT,
  HELPER_TO_BFLOAT,
  HELPER_NARROW,
  HELPER_STICKY,
  HELPER_FUSED_FLOAT,
  HELPER_FUSED_DOUBLE,
  HELPER_SIGNED_DOT,
  HELPER_MIXED_DOT,
  HELPER_ADD_HALVES,
  HELPER_SUBTRACT_HALVES,
  HELPER_MULTIPLY_HALVES,
  HELPER_HALF_TILES,
  HELPER_BFLOAT_TILES,
  HELPER_COUNT
} Helper;

#define DOT_HELPER(name, body) "$0 i32 " name "(i32 a, i32 b, i32 c) {\n" body "}\n"

// One language of the C family. All but the first three fields are for those of GPUs.
typedef struct {
  // Defines the scalar types, the bit casts such as as_f32, and the functions that scalar.c
  // names.
  const char *prelude;
  const char *function;              // the qualifiers of a helper, which its definition has as $0
  const char *helpers[HELPER_COUNT]; // NULL for the portable definition
  const char *kernel;                // all before its name, with the group size as $0
  const char *group_size;            // from the count of threads, then that along each axis
  const char *vector_type;           // from its name, unit, count, bytes and members
  const char *vector;                // from its type and lanes
  const char *spaces[2];             // the qualifiers of global and of local memory
  const char *local;                 // from its type, name and length
  const char *indices[2]; // of a group and of a thread, from the axis's number and letter
  const char *barrier;
  const char *shuffle;         // from a word and a mask
  const char *thread_number;   // from the width of a subgroup; may be NULL
  const char *atomic;          // from one of the names, the word's type, a pointer and a value
  const char *atomic_names[3]; // of adding, the maximum and the minimum
  // Metal's kernels take a limited number of arguments, by reference and in numbered slots.
  size_t slots;
  const char *index_parameters, *subgroup_parameters;
} Dialect;
extern const Dialect c_dialect, opencl_dialect, cuda_dialect, hip_dialect, metal_dialect;

typedef struct {
  const Dialect *dialect;
  Text body;
  Map names;
  const Signature *signature;
  CpuLevel level;
  unsigned features;
  int depth, mask_bytes;
  size_t next_variable;
  const char *type_names[DT_SCALAR_COUNT][LANE_SIZES]; // of the types used so far
  bool uses_helper[HELPER_COUNT];
} CPrinter;

// Templates put their nth argument in place of $n.
#define STRINGS(...)                                                                               \
  (const char *const[]) { __VA_ARGS__ }
void c_expand(Text *out, const char *pattern, const char *const *arguments);
const char *c_format(const char *pattern, const char *const *arguments);
void c_line(CPrinter *printer, const char *pattern, const char *const *arguments);
#define FORMAT(pattern, ...) c_format(pattern, STRINGS(__VA_ARGS__))
#define LINE(printer, pattern, ...) c_line(printer, pattern, STRINGS(__VA_ARGS__))

const char *c_number(Wide value);
const char *c_joined(const char *const *names, int count);
const char *c_literal(DType t, Scalar value);
// Vectors are padded to a power of two.
const char *c_type(CPrinter *printer, DType t);
static inline int c_vector_bytes(DType t) { return dtype_bytes(t) << ceil_log2(dtype_lanes(t)); }
const char *c_name(const CPrinter *printer, const UOp *node);
// Declares a new variable with the value `expression`, and returns its name.
const char *c_define(CPrinter *printer, DType t, const char *expression);
// Lane `lane` of a node as a scalar. A scalar node is the same in every lane.
const char *c_lane(const CPrinter *printer, const UOp *node, const char *lane);
// A bool vector as a mask with lanes of `bytes` bytes.
const char *c_mask(CPrinter *printer, const UOp *node, int bytes);

// A RANGE with its ends, or an IF with its gate. Returns the counter.
const char *c_open_block(CPrinter *printer, const UOp *opener, const char *const *operands);
void c_close_block(CPrinter *printer);
// Guarded, since several kernels can share one file.
void c_define_once(Text *out, const char *name, const char *definition);
// The kernel's name as a comment, the prelude, and the helpers that the body has used.
Text c_begin_source(const CPrinter *printer, const char *name);

// scalar.c: an expression for one lane of an elementwise node.
const char *c_scalar_op(CPrinter *printer, const UOp *node, const char *const *operands);
const char *c_call(CPrinter *printer, Helper helper, const char *arguments);
void c_define_helpers(const CPrinter *printer, Text *out);

// vector.c: the name of a variable that holds an elementwise node with several lanes.
const char *c_vector_op(CPrinter *printer, const UOp *node);
// Of a comparison of vectors of type `compared`. clang compares bytes into plain chars, which have
// no sign on AArch64.
const char *c_as_mask(CPrinter *printer, DType compared, const char *comparison);
static inline DType mask_type(DType t) { return dtype_integer(t, dtype_bytes(t), true); }

// memory.c
const char *c_load(CPrinter *printer, const UOp *load);
void c_store(CPrinter *printer, const UOp *store);
