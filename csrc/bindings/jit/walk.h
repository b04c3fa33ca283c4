// Making a StateGuard while a function runs.
//
// The walk starts from the function and its arguments, and takes containers whole. It follows an
// attribute only once code that names it has started, and a function's globals, cells and defaults
// only once that function has. So each object is seen before anything could have changed it.
#pragma once

#include "bindings/jit/state.h"

// What uopc.engine._purity says of a module's code, and of an object that is written in C.
typedef enum { TRUST_USER, TRUST_LIBRARY, TRUST_FULL } Trust;
typedef enum {
  VERDICT_UNKNOWN,
  VERDICT_IMPURE,
  VERDICT_CONSTANT,
  VERDICT_REFLECTS, // a constant that can read any attribute
  VERDICT_CALLS,    // a constant that calls its arguments, unseen if they are written in C
  VERDICT_INERT,
  VERDICT_NUMBER,
  VERDICT_ARRAY,
  VERDICT_CONTAINER,
} Verdict;

typedef struct Walk Walk;

// Both last as long as the scope. The others may be called in scopes inside it.
Walk *walk_start(const JitCall *call);
StateGuard *walk_guard(const Walk *walk);

void walk_enter(Walk *walk, PyFrameObject *frame);
void walk_call_builtin(Walk *walk, PyFrameObject *frame, PyObject *builtin);
void walk_use_input(Walk *walk, const Source *input, Tensor *holder, bool is_read);
void walk_finish(Walk *walk);
bool walk_has_reached(const Walk *walk, const PyObject *object);

// Why the call cannot be replayed, as a borrowed str, or NULL. The first reason stands.
PyObject *walk_obstacle(const Walk *walk);
void walk_refuse(Walk *walk, const char *reason);
