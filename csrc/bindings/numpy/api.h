// NumPy's C interface, whose table of functions tensor/arrays.c owns.
#pragma once

#include "bindings/core.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL uopc_numpy_api
#ifndef OWNS_NUMPY_API
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

// DT_VOID for a type that no tensor holds.
DType dtype_of_numpy_type(int type);
int numpy_type_of(DType dtype);
