// One call of a TinyJit, and the key that sums up its arguments and the settings.
#pragma once

#include "bindings/jit/structure.h"
#include "bindings/tensor/object.h"

enum { FEW_LEAVES = 8 };

typedef struct {
  PyObject *function, *arguments, *keywords;
  Structure structure; // of the arguments, and then of the keywords if there are any
  LIST(Arg) key;
  Map later_tensors; // the position of each among the leaves, past the first few
  UOpList binds;     // the distinct bound variables of the arguments
} JitCall;

// All that the Python code of a function can see of a tensor.
typedef struct {
  Box *tracker, *device;
  int64_t flags;
} Traits;
Traits traits_of(Tensor *tensor);

// False if an argument is an array, which is data that only Python can read.
bool make_key(JitCall *call);
bool has_key(const JitCall *call, const Arg *key, size_t count);
// Whether the key has all of this leaf's value. A StateGuard checks any other but a tensor.
bool is_in_key(PyObject *leaf);
// Of the first leaf that is this tensor, or -1.
ptrdiff_t argument_position(const JitCall *call, const PyObject *tensor);
