// What a Func's expression reads: inputs, and other Funcs.
//
// A Var is a RANGE whose arg is its name. One with no extent spans all of int32. READ(indices) with
// the arg (source, None) is an element, and READ() with (source, axis) is a size of an input.
// A Func is defined from sources that are complete already, so there are no cycles.
// Updates are in update.h.
#pragma once

#include "ir/graph.h"

enum { MAX_VARS = 64 };

typedef struct Source Source;
struct Source {
  Box *name;
  DType dtype;
  int rank;
  int64_t serial;   // above those of all that it reads; 0 until it is declared or defined
  int64_t version;  // unique, and renewed when the schedule changes
  Box *sizes;       // of an input: for each axis, its length or None
  UOp *value;       // of a Func, like all that follows
  UOp *vars;        // a SINK of the axes, then of the reduced Vars, outermost first
  Box *directives;  // see schedule.h
  Source **members; // itself and all that it reads, readers first; made on first use
  size_t member_count;
  int loop_count;   // of `vars`, those that are not reduced
  Source *previous; // of an update: the step before it
  int pure_count;   // of an update: the first of its loops, which run over whole axes
  bool is_read;     // by another Func, so that it can have no more updates
  UOp *domain;      // of a domain
};

// Set by the host: the Source of one of its values, or NULL if that is anything else.
extern Source *(*source_of_foreign)(void *value);

static inline const char *source_name(const Source *source) {
  return arg_chars(arg_box(source->name));
}
// "the Func 'f'" or "the input 'image'".
const char *source_title(const Source *source);
Box *source_var_names(const Source *func);
void source_declare(Source *input, DType dtype, Box *sizes);
void source_define(Source *func, UOpList axes, UOp *value);
// Checks an expression that is to be computed for each value of `loops`, and gives a Source's
// `vars`.
UOp *checked_vars(const Source *func, UOpList loops, UOp **value);
void source_complete(Source *func, UOp *vars, int loop_count, UOp *value, Box *directives);
void source_set_directives(Source *func, Box *directives);
// Fails if the Func has no definition.
void source_find_members(Source *func);
void source_forget_members(Source *func);
void source_clear(Source *source);

// `extent` may be NULL.
UOp *var_new(Arg name, UOp *extent);
bool is_var(const UOp *node);
// NULL if it has none.
UOp *var_extent(const UOp *var);
// Whether the graph has a Var or a READ, and so means something only in a Func.
bool belongs_to_func(UOp *root);
// For each node of a Func's expression, a bit for each of `vars` that is not reduced inside it.
uint64_t *free_vars(const Order *order, const UOp *vars);

// `handle` is the host's value for the source.
UOp *read_element(Arg handle, UOpList indices);
UOp *read_size(Arg handle, int64_t axis);
static inline bool reads_size(const UOp *read) { return arg_item(read->arg, 1).kind == ARG_INT; }
static inline Source *source_read_by(const UOp *read) {
  return source_of_foreign(arg_foreign_value(arg_item(read->arg, 0)));
}
UOp *reduce_over(Op op, UOp *value, UOpList vars);
