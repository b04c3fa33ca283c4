// What the files of the WGSL renderer share.
//
// Every number is held as its bits, in a b32, which is a u32, or in a b64, which is two. Narrow
// integers are held extended. WGSL lets a compiler fuse and reorder float ops and assume that they
// are finite, so each float has `zero` added to its bits, whose value no compiler can know.
#pragma once

#include "render/c/printer.h"
#include "render/lanes.h"
#include "render/routines.h"
#include "render/wgsl/wgsl.h"

typedef struct {
  Text constants;   // in its outermost block
  CPrinter printer; // only its lines and its numbering are used
  bool is_routine;
} ShaderFunction;

typedef struct {
  double bytes;
  size_t members, number;
  bool is_atomic; // narrow elements share a word with those of other threads, and some are written
} Binding;

typedef struct {
  Emitter emitter;
  const Renderer *renderer;
  const Signature *signature;
  Binding **bindings; // for each buffer
  size_t binding_count;
  Text globals;
  ShaderFunction function; // that is being written
  LIST(Routine) routines;
  bool has_wide, has_doubles; // arithmetic
  bool compares[2];           // floats of 32 and of 64 bits
  LIST(double) repeats; // the most times that the body of each open block runs, and the kernel's
  double trips;         // the most that a thread's loops make
} Shader;

static inline bool is_wide(DType t) { return dtype_bytes(t) == 8; }
static inline const char *wgsl_width(DType t) { return is_wide(t) ? "64" : "32"; }
static inline const char *wgsl_low_word(DType t, const char *value) {
  return is_wide(t) ? FORMAT("$0.x", value) : value;
}

// kernel.c
const char *wgsl_name(Shader *shader, const char *prefix);
const char *wgsl_let(Shader *shader, const char *pattern, const char *const *arguments);
#define LET(shader, pattern, ...) wgsl_let(shader, pattern, STRINGS(__VA_ARGS__))
const char *wgsl_constant(Shader *shader, DType t, Scalar value);
// Calls a function made of `build`, whose `count` parameters have type `t`.
const char *wgsl_call(Shader *shader, const char *name, RoutineBody *build, DType t,
                      const char *const *arguments, int count);

// arithmetic.c
const char *wgsl_compute(Emitter *self, const UOp *node, const char *const *operands);
// The low bits of a word as a value of `t`.
const char *wgsl_wrapped(Shader *shader, DType t, const char *word);
// The pattern of an op on integers of type `t`, which neither wraps nor guards.
const char *wgsl_integer_form(Shader *shader, Op op, DType t, bool is_signed);
void wgsl_define_float_functions(Shader *shader);

// wide.c
const char *wgsl_wide_form(Shader *shader, Op op, bool is_signed);
// Between float32 and an integer of 64 bits that is in range.
const char *wgsl_wide_conversion(Shader *shader, DType to, DType from, const char *value);
void wgsl_define_wide(Shader *shader);

// memory.c
void wgsl_bind_buffers(Shader *shader);
const char *wgsl_given(size_t place); // a b64 of binding 0
const char *wgsl_memory(Shader *shader, const UOp *node);
void wgsl_load(Emitter *self, const Piece *piece, const char **units);
void wgsl_store(Emitter *self, const Piece *piece, const char *const *units);
