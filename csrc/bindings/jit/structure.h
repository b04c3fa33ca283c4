// Nested tuples, named tuples, lists and dicts, taken apart into their form and their leaves.
// A named tuple's class is a leaf, and so is a key that is not a str.
#pragma once

#include "bindings/core.h"

typedef struct {
  LIST(Arg) form;
  LIST(PyObject *) leaves;   // owned by the scope
  LIST(PyObject *) mutables; // the addresses of the lists and dicts
} Structure;

// Appends to the structure.
void structure_add(Structure *structure, PyObject *value);
// Builds one value, and moves both pointers past what it used. The scope owns the result.
PyObject *structure_build(const Arg **form, PyObject *const **leaves);
