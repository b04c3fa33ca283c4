// One call of a TinyJit, and the key that sums up its arguments and the settings.
#pragma once

#include "bindings/jit/structure.h"
#include "bindings/tensor/object.h"

typedef struct {
  PyObject *function, *arguments, *keywords;
  Structure structure; // of the arguments, and then of the keywords if there are any
  ReplayArguments given;
} JitCall;

// False if an argument is an array, which is data that only Python can read.
bool make_key(JitCall *call);
// Whether the key has all of this leaf's value. A StateGuard checks any other but a tensor.
bool is_in_key(PyObject *leaf);
static inline bool has_variables(const JitCall *call) { return call->given.variables.binds.count; }
