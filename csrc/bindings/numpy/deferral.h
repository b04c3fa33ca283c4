// What uopc.jit runs a function on: NumPy's own arrays, whose ops are put off until they are
// needed.
//
// A deferred array stands for a value, which is stored in an ndarray or else pending. Views and
// their aliasing are NumPy's, since only a stored value has memory. A write is made at once, as one
// program with all that it needs of pending values. Before it, any other pending value that reads
// the memory is stored.
//
// Memory is exposed if the function can write to it unseen. No pending value reads such memory.
#pragma once

#include "bindings/numpy/api.h"

enum { MOST_AXES = 16, MOST_SITES = 256 };
enum { LEAST_OF_ALL = 2 }; // elements that get a kernel
enum { EXPANSION = 8 };    // of an expanding value over the largest array that it reads

// The fields of an Operation, in uopc/_numpy/operations.py.
enum {
  OPERATION_COMPUTE,
  OPERATION_NUMPY,
  OPERATION_NAME,
  OPERATION_DTYPE,
  OPERATION_OPERAND_TYPES,
  OPERATION_SHAPE,
  OPERATION_ORDER,
  OPERATION_IS_VIEW,
  OPERATION_IS_CHECKED,
};

typedef struct DeferredArray DeferredArray;

typedef struct Value {
  Resource resource;
  // Of a pending value, this has the shape and strides that NumPy would give, but no memory, and
  // Python never sees it. It is NULL for a number.
  PyArrayObject *array;
  PyObject *operation; // NULL unless it is pending
  struct Value **operands;
  size_t operand_count;
  DType dtype;
  uint64_t bits;        // of a number
  DeferredArray *owner; // borrowed; of a pending value that the function can still name
  int64_t weight;       // the elements of the largest stored value that it reads
  unsigned runs;        // the programs that have computed it without storing it
  unsigned trip, age;   // when it was made, and for how many trips its operands have been pending
  bool has_views;       // pending ones
  bool is_costly;       // some op that is pending for it is not elementwise
  uint64_t visit;
  size_t position; // in the program of that visit
} Value;

typedef struct Link {
  struct Link *previous, *next;
} Link;

// One call of a function.
typedef struct {
  PyObject_HEAD
  PyObject *door;                  // the module uopc._numpy.door
  PyObject *operations, *programs; // its caches
  PyObject *array_class, *error_state, *copy;
  PyObject *tape;        // is told of each program, or NULL
  PyObject *seen_errors; // the latest value of `error_state`
  PyObject *used;        // a dict with the cache's entry for each program that was needed
  Device *device;
  Link pending, loans; // circles, of deferred arrays from the oldest, and of Loans
  size_t pending_count, loan_count, live_count;
  bool is_finished, traps_errors;
  // A place in the code that comes again starts another trip, of a loop.
  uint64_t sites[MOST_SITES];
  size_t site_count;
  unsigned trip;
  size_t runs, new_programs, small_ops;
  int small_steps;                       // lately, less some for each large one
  double numpy_seconds, compile_seconds; // the first is the least that NumPy would have taken
} Deferral;

struct DeferredArray {
  PyObject_HEAD
  Link link; // among the pending
  Deferral *deferral;
  Value *value;
  PyObject *lasting_loan, *weak_references; // either may be NULL
};

static inline PyObject *field_of(PyObject *operation, int field) {
  return PyTuple_GET_ITEM(operation, field);
}
static inline bool is_deferred(PyObject *object) {
  return PyObject_TypeCheck(object, &DeferredArrayType);
}
// For its layout, or NULL if it is no array.
static inline PyArrayObject *array_in(PyObject *object) {
  if (is_deferred(object)) return ((DeferredArray *)object)->value->array;
  return PyArray_CheckExact(object) ? (PyArrayObject *)object : NULL;
}
static inline bool is_view(const Value *value) {
  return value->operation && field_of(value->operation, OPERATION_IS_VIEW) == Py_True;
}
static inline Value *root_of_view(Value *value) {
  while (is_view(value)) value = value->operands[0];
  return value;
}
static inline int64_t count_of(PyArrayObject *array) {
  int64_t count = 1;
  for (int axis = 0; axis < PyArray_NDIM(array); axis++) count *= PyArray_DIM(array, axis);
  return count;
}
static inline void link_before(Link *link, Link *next) {
  *link = (Link){next->previous, next};
  link->previous->next = next->previous = link;
}
static inline void leave_circle(Link *link) {
  link->previous->next = link->next;
  link->next->previous = link->previous;
  *link = (Link){0};
}

static inline Value *pending_value(const Link *link) {
  return ((const DeferredArray *)((const char *)link - offsetof(DeferredArray, link)))->value;
}

// layout.c
typedef struct {
  char *low, *high;
} Bounds;
Bounds bounds_of_array(PyArrayObject *array);
bool may_overlap(PyArrayObject *a, PyArrayObject *b);
bool has_same_places(PyArrayObject *a, PyArrayObject *b);
// Whether a kernel can read it where it lies, and whether one can write it.
bool is_readable(PyArrayObject *array);
bool is_writable(PyArrayObject *array);
// Its axes from the longest stride to the shortest. True if it fills its memory in that order.
bool storage_order(PyArrayObject *array, int *order);
// False if they do not broadcast. The order is that in which NumPy would store a ufunc's result.
bool broadcast_values(Value *const *values, size_t count, int *rank, npy_intp *shape, int *order);
// The scope owns it.
PyArrayObject *outline_in_order(DType dtype, int rank, const npy_intp *shape, const int *order);

// values.c
Value *stored_value(PyArrayObject *array);
void store_in(Value *value, PyArrayObject *array);
void redefine_as_copy(const Deferral *deferral, Value *value, PyArrayObject *array);
uint64_t new_visit(void);
// Whether it is far larger than what it is made from, and so better computed again than stored.
bool is_expanding(const Value *value);
// A new reference to what the function gets for the value.
PyObject *wrap_value(Deferral *deferral, Value *value);
PyObject *new_deferred(PyTypeObject *type, Deferral *deferral, Value *value);
void set_deferred_value(DeferredArray *array, Value *value);
// These give NULL if NumPy is to do it. Unless the value `is_used_at_once`, it reads no exposed
// memory.
Value *defer_operation(Deferral *deferral, PyObject *operation, PyObject *const *operands,
                       size_t count, bool is_used_at_once);
PyObject *ufunc_operation(Deferral *deferral, PyObject *ufunc, PyObject *const *operands,
                          size_t count);
// A stored value for an array that a kernel can read, the value of a deferred one, or NULL.
Value *value_of_array(Deferral *deferral, PyObject *object);
void note_size(Deferral *deferral, int64_t elements); // of the largest array of a step
// The elements under which kernels would cost more than they save, as this call has gone so far.
int64_t least_worthwhile(const Deferral *deferral);
bool are_too_small(const Deferral *deferral, PyObject *const *operands, size_t count);

// array.c: the same as wrap_value(), for what NumPy would give as a scalar if it had no axes.
PyObject *wrap_result(Deferral *deferral, Value *value);

// program.c
void store_values(Deferral *deferral, Value *const *values, size_t count);
// The scope holds it.
PyArrayObject *stored_array(Deferral *deferral, Value *value);
// False if it could not be compiled, and nothing is written.
bool run_into(Deferral *deferral, PyArrayObject *target, Value *value);

// writes.c
// Stores the pending values that read the array's memory, but for `spared`.
void store_readers(Deferral *deferral, PyArrayObject *array, const Value *spared);
// As `target[...] = value`.
void write_into(Deferral *deferral, PyArrayObject *target, Value *value);
bool is_exposed(const Deferral *deferral, PyArrayObject *array);
// A view whose memory is exposed for as long as it, or any view of it, lasts.
PyObject *lent_array(Deferral *deferral, PyArrayObject *array);
