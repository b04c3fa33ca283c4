// What the files of the WGSL renderer share.
//
// Every number is held as its bits, in a u32 or a u64. Narrow integers are held extended. WGSL lets
// a compiler fuse and reorder float ops and assume that they are finite, so each float has `zero`
// added to its bits, whose value no compiler can know.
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
  Emitter emitter;
  const Renderer *renderer;
  const Signature *signature;
  Text globals;
  ShaderFunction function; // that is being written
  LIST(Routine) routines;
  bool compares[2];     // floats of 32 and of 64 bits
  LIST(double) repeats; // the most times that the body of each open block runs, and the kernel's
  double trips;         // the most that a thread's loops make
} Shader;

static inline const char *wgsl_width(DType t) { return dtype_bytes(t) == 8 ? "64" : "32"; }

// kernel.c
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
// The condition that one integer is less than another.
const char *wgsl_less(DType t, const char *a, const char *b);
void wgsl_define_comparisons(Shader *shader);
