// What the files of the SPIR-V renderer share.
//
// Integers have no sign, and those narrower than 32 bits are held extended to 32. float16 and
// bfloat16 are held as their bits, in 32 too.
#pragma once

#include "render/c/printer.h"
#include "render/lanes.h"
#include "render/routines.h"
#include "render/spirv/spirv.h"

typedef struct {
  const char *number, *counter; // the counter is a variable; NULL for an IF
  DType counter_type;
  double repeats; // the most times that its body runs
} OpenBlock;

typedef struct {
  Emitter emitter;
  const Renderer *renderer;
  const Signature *signature;
  Text capabilities, interface, decorations, globals, functions;
  Text variables, body; // of the function being written
  const char *types[DT_SCALAR_COUNT];
  Map declared, routine_numbers;
  LIST(Routine) routines;
  LIST(OpenBlock) blocks;
  size_t next_id;
  double trips; // the most that an invocation's loops make
  bool is_in_routine;
} Spirv;

// module.c. Types, constants and globals are declared once, when they are first named.
void spirv_need(Spirv *spirv, const char *capability);
bool spirv_is_declared(const Spirv *spirv, const char *name);
const char *spirv_declare(Spirv *spirv, const char *name, const char *definition);
const char *spirv_type(Spirv *spirv, DType t);        // that holds a value of `t`
const char *spirv_memory_type(Spirv *spirv, DType t); // as wide as `t`, and with its lanes
const char *spirv_half_type(Spirv *spirv, int lanes);
const char *spirv_pointer_type(Spirv *spirv, const char *storage, const char *type);
const char *spirv_constant(Spirv *spirv, DType t, Scalar value);
static inline const char *spirv_number(Spirv *spirv, DType t, Wide value) {
  return spirv_constant(spirv, t, scalar_wrap(t, value));
}
// A global variable of the entry point.
const char *spirv_global(Spirv *spirv, const char *name, const char *storage, const char *type);

void spirv_line(Spirv *spirv, const char *pattern, const char *const *arguments);
#define EMIT(spirv, pattern, ...) spirv_line(spirv, pattern, STRINGS(__VA_ARGS__))
// An instruction with a result. The pattern leaves out "Op", the result and its type.
const char *spirv_define(Spirv *spirv, const char *type, const char *pattern,
                         const char *const *arguments);
#define TYPED(spirv, type, pattern, ...) spirv_define(spirv, type, pattern, STRINGS(__VA_ARGS__))
#define DEFINE(spirv, t, ...) TYPED(spirv, spirv_type(spirv, t), __VA_ARGS__)
// Forbids the driver to fuse or reorder the instruction that made `value`, and returns that.
const char *spirv_exact(Spirv *spirv, const char *value);

// What Emitter.copy makes is a variable. This reads one, and gives back any other name.
const char *spirv_value(Spirv *spirv, DType t, const char *name);
const char *spirv_variable(Spirv *spirv, DType t, const char *value);
void spirv_assign(Spirv *spirv, DType t, const char *variable, const char *value);
// A loop from `start` that makes at most `trips`, whose counter it returns.
const char *spirv_open_loop(Spirv *spirv, DType t, const char *start, const char *end,
                            double trips);
void spirv_open_if(Spirv *spirv, const char *condition);
void spirv_close_block(Spirv *spirv);
void spirv_count_trips(Spirv *spirv,
                       double trips); // made once each time that this point is reached
// Ends the function whose first lines are `head`.
void spirv_end_function(Spirv *spirv, const char *head);
// Ends the kernel and the module. `notes` are debug instructions.
const char *spirv_source(Spirv *spirv, const char *name, const char *notes);

// arithmetic.c
const char *spirv_compute(Emitter *self, const UOp *node, const char *const *operands);
// Of an integer of type `from`, wrapping it.
const char *spirv_convert_integer(Spirv *spirv, DType to, DType from, const char *value);
// An ADD, SUB or MUL of two words of float16.
const char *spirv_compute_packed(Emitter *self, Op op, const char *const words[2]);
// Rounded once or twice, as the driver likes.
const char *spirv_multiply_add(Spirv *spirv, DType t, const char *const operands[3]);

// routines.c: calls a function made of `build`, whose `count` parameters have type `t`.
const char *spirv_call(Spirv *spirv, const char *name, RoutineBody *build, DType t,
                       const char *const *arguments, int count);
void spirv_define_routines(Spirv *spirv);
