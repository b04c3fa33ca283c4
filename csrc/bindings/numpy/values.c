// Making pending values.
#include "bindings/numpy/deferral.h"
// Only after Python.h, which lacks it in 3.10.
#include <frameobject.h>

enum {
  SMALL_COPY = 1024, // elements of exposed memory that are quicker to copy than to use at once
  MOST_PENDING = 64, // arrays, since each write looks at them all
  OLDEST = 2,        // trips for which an expanding value may go on growing
  CALLERS_IN_SITE = 3,
  // After a few of either, a call leaves ops on small arrays to NumPy.
  FREE_STEPS = 64,
  FORGIVEN_STEPS = 8, // by each large one
  FREE_PROGRAMS = 48,
  WORTH_A_RUN = 512, // elements
  WORTH_A_PROGRAM = 1 << 14,
  WORTH_ANY = 1 << 20,
};
// No op of NumPy's is quicker.
static const double LEAST_OP_SECONDS = 0.2e-6, MOST_BYTES_A_SECOND = 50e9, MOST_BLAS_GAIN = 8;
// The C library gives a larger array fresh pages.
enum { MOST_REUSED_BYTES = 32 << 20, FAULT_COST = 5 };

static void forget_operation(Value *value) {
  for (size_t i = 0; i < value->operand_count; i++) release(value->operands[i]);
  if (value->operands) part_free(value->operands, value->operand_count * sizeof(Value *));
  value->operands = NULL;
  value->operand_count = 0;
  Py_CLEAR(value->operation);
}

static void destroy_value(Resource *resource) {
  forget_operation((Value *)resource);
  Py_XDECREF(((Value *)resource)->array);
}

static Value *new_value(DType dtype, PyArrayObject *array) {
  Value *value = resource_new(sizeof *value, destroy_value);
  value->dtype = dtype;
  value->array = (PyArrayObject *)Py_XNewRef(array);
  return value;
}

Value *stored_value(PyArrayObject *array) {
  return new_value(dtype_of_numpy_type(PyArray_TYPE(array)), array);
}

static int64_t weight_of(const Value *value) {
  if (value->operation || !value->array) return value->weight;
  int64_t count = 1;
  for (int axis = 0; axis < PyArray_NDIM(value->array); axis++)
    if (PyArray_STRIDE(value->array, axis)) count *= PyArray_DIM(value->array, axis);
  return count;
}

bool is_expanding(const Value *value) {
  return value->operation && count_of(value->array) / EXPANSION >= value->weight;
}

static void disown(Value *value) {
  if (!value || !value->owner) return;
  leave_circle(&value->owner->link);
  value->owner->deferral->pending_count--;
  value->owner = NULL;
}

// Another thread may have been first, and the function may since have written there.
void store_in(Value *value, PyArrayObject *array) {
  if (!value->operation) return;
  disown(value);
  Py_SETREF(value->array, (PyArrayObject *)Py_NewRef(array));
  forget_operation(value);
}

void redefine_as_copy(const Deferral *deferral, Value *value, PyArrayObject *array) {
  Value *source = stored_value(array), **operands = part_alloc(sizeof(Value *));
  forget_operation(value);
  value->operation = Py_NewRef(deferral->copy);
  value->operands = operands;
  value->operands[value->operand_count++] = retain(source);
  value->weight = count_of(array);
  value->is_costly = false;
}

uint64_t new_visit(void) {
  static uint64_t visits;
  return ++visits;
}

void set_deferred_value(DeferredArray *array, Value *value) {
  Value *earlier = array->value;
  disown(earlier);
  array->value = retain(value);
  if (value && value->operation) {
    value->owner = array;
    link_before(&array->link, &array->deferral->pending);
    array->deferral->pending_count++;
  }
  release(earlier);
}

PyObject *new_deferred(PyTypeObject *type, Deferral *deferral, Value *value) {
  DeferredArray *array = (DeferredArray *)checked(type->tp_alloc(type, 0));
  array->deferral = (Deferral *)Py_NewRef(deferral);
  deferral->live_count++;
  set_deferred_value(array, value);
  return (PyObject *)array;
}

PyObject *wrap_value(Deferral *deferral, Value *value) {
  if (deferral->is_finished) return Py_NewRef(stored_array(deferral, value));
  return new_deferred((PyTypeObject *)deferral->array_class, deferral, value);
}

// Loops

static int instruction_of(PyFrameObject *frame) {
#if PY_VERSION_HEX >= 0x030B0000
  return PyFrame_GetLasti(frame);
#else
  return frame->f_lasti;
#endif
}

// With its callers, so that a helper which is called from two places is no loop.
static uint64_t current_site(void) {
  uint64_t site = 0;
  int callers = 0;
  for (PyFrameObject *frame = PyEval_GetFrame(); frame && callers < CALLERS_IN_SITE;) {
    PyCodeObject *code = PyFrame_GetCode(frame);
    // The steps of a function that uopc spells in others are no loop either.
    site = hash_mix(site ^ (uintptr_t)code, (uint64_t)instruction_of(frame));
    callers += callers || !is_own_code(code);
    Py_DECREF(code);
    if (callers < CALLERS_IN_SITE) Py_XDECREF(frame = PyFrame_GetBack(frame)); // it is running
  }
  return site;
}

static void count_trips(Deferral *deferral) {
  uint64_t site = current_site();
  bool is_repeated = deferral->site_count == MOST_SITES;
  for (size_t i = 0; i < deferral->site_count; i++) is_repeated |= deferral->sites[i] == site;
  if (is_repeated) deferral->site_count = 0, deferral->trip++;
  deferral->sites[deferral->site_count++] = site;
}

// What one trip leaves to the next is stored, so that each trip has the same programs.
static void store_carried(Deferral *deferral, Value *const *operands, size_t count) {
  for (Value *const *at = operands; at < operands + count; at++)
    if ((*at)->operation && (*at)->trip != deferral->trip &&
        (!is_expanding(*at) || (*at)->age >= OLDEST))
      store_values(deferral, at, 1);
  while (deferral->pending_count > MOST_PENDING)
    stored_array(deferral, pending_value(deferral->pending.next));
}

// Operands

static bool is_python_number(PyObject *object) {
  return PyFloat_CheckExact(object) || PyLong_CheckExact(object);
}

Value *value_of_array(Deferral *deferral, PyObject *object) {
  if (PyArray_CheckExact(object))
    return is_readable((PyArrayObject *)object) ? stored_value((PyArrayObject *)object) : NULL;
  if (!is_deferred(object) || ((DeferredArray *)object)->deferral != deferral) return NULL;
  Value *value = ((DeferredArray *)object)->value;
  return value->operation || is_readable(value->array) ? hold(value) : NULL;
}

// NULL for a number that the type cannot hold.
static Value *number_value(PyObject *number, PyArray_Descr *type) {
  Value *value = new_value(dtype_of_numpy_type(type->type_num), NULL);
  if (value->dtype == DT_FLOAT64 && PyFloat_Check(number))
    memcpy(&value->bits, &((PyFloatObject *)number)->ob_fval, sizeof value->bits);
  else if (PyArray_Pack(type, &value->bits, number) < 0)
    return PyErr_Clear(), NULL;
  return value;
}

// What NumPy chooses a loop by, or NULL for an object that is none of its own.
static PyObject *kind_of(PyObject *object) {
  PyArrayObject *array = array_in(object);
  if (array) return (PyObject *)PyArray_DESCR(array);
  if (is_python_number(object)) return (PyObject *)Py_TYPE(object);
  if (PyBool_Check(object)) return own((PyObject *)PyArray_DescrFromType(NPY_BOOL));
  bool is_numpys = PyArray_CheckAnyScalarExact(object);
  return is_numpys ? own((PyObject *)PyArray_DescrFromScalar(object)) : NULL;
}

// The door may make an operation for one value of the last operand, such as an exponent of 2.
PyObject *ufunc_operation(Deferral *deferral, PyObject *ufunc, PyObject *const *operands,
                          size_t count) {
  PyObject *key = own(PyTuple_New((Py_ssize_t)count + 1));
  PyTuple_SET_ITEM(key, 0, Py_NewRef(ufunc));
  for (size_t i = 0; i < count; i++) {
    PyObject *kind = kind_of(operands[i]);
    if (!kind) return NULL;
    PyTuple_SET_ITEM(key, i + 1, Py_NewRef(kind));
  }
  PyObject *found = PyDict_GetItemWithError(deferral->operations, key);
  if (found) {
    own(Py_NewRef(found));
  } else {
    double start = clock_seconds();
    found = own(PyObject_CallMethod(deferral->door, "ufunc_operation", "(O)", key));
    deferral->compile_seconds += clock_seconds() - start;
  }
  if (!PyTuple_Check(found) && found != Py_None)
    found = own(
        PyObject_CallOneArg(found, array_in(operands[count - 1]) ? Py_None : operands[count - 1]));
  return found == Py_None ? NULL : found;
}

void note_size(Deferral *deferral, int64_t elements) {
  int steps = deferral->small_steps + (elements < WORTH_A_RUN ? 1 : -FORGIVEN_STEPS);
  deferral->small_steps = MIN(MAX(steps, 0), 2 * FREE_STEPS);
}

int64_t least_worthwhile(const Deferral *deferral) {
  size_t batches = MIN(deferral->new_programs / FREE_PROGRAMS, 8);
  if (deferral->tape) return 0;
  if (batches) return MIN(WORTH_A_PROGRAM << 2 * (batches - 1), WORTH_ANY);
  return deferral->small_steps > FREE_STEPS ? WORTH_A_RUN : LEAST_OF_ALL;
}

bool are_too_small(const Deferral *deferral, PyObject *const *operands, size_t count) {
  int64_t least = least_worthwhile(deferral);
  if (!least) return false;
  for (size_t i = 0; i < count; i++) {
    PyArrayObject *array = array_in(operands[i]);
    if (is_deferred(operands[i]) && ((DeferredArray *)operands[i])->value->operation) return false;
    if (array && count_of(array) >= least) return false;
  }
  return true;
}

// Kernels raise no floating-point errors.
static bool traps_errors(Deferral *deferral) {
  PyObject *state;
  check_python(PyContextVar_Get(deferral->error_state, Py_None, &state) == 0);
  if (own(state) != deferral->seen_errors) {
    deferral->traps_errors =
        own(PyObject_CallMethod(deferral->door, "traps_errors", NULL)) == Py_True;
    Py_XSETREF(deferral->seen_errors, Py_NewRef(state));
  }
  return deferral->traps_errors;
}

static PyArrayObject *outline_of_result(PyObject *operation, Value *const *operands, size_t count) {
  npy_intp shape[MOST_AXES];
  int order[MOST_AXES], rank;
  PyObject *sizes = field_of(operation, OPERATION_SHAPE);
  if (sizes == Py_None) {
    if (!broadcast_values(operands, count, &rank, shape, order)) return NULL;
  } else {
    if (PyTuple_GET_SIZE(sizes) > MOST_AXES) return NULL;
    rank = (int)PyTuple_GET_SIZE(sizes);
    for (int axis = 0; axis < rank; axis++) {
      shape[axis] = integer_of(PyTuple_GET_ITEM(sizes, axis));
      order[axis] = (int)integer_of(PyTuple_GET_ITEM(field_of(operation, OPERATION_ORDER), axis));
    }
  }
  const PyArray_Descr *type = (PyArray_Descr *)field_of(operation, OPERATION_DTYPE);
  return outline_in_order(dtype_of_numpy_type(type->type_num), rank, shape, order);
}

// Replaces exposed operands with copies. False if it is cheaper to compute the result at once.
static bool copy_exposed(const Deferral *deferral, PyObject *const *given, Value **operands,
                         size_t count, int64_t result_size) {
  bool is_safe = true;
  for (size_t i = 0; i < count; i++) {
    PyArrayObject *array = operands[i]->array;
    if (!array || operands[i]->operation) continue;
    if (is_deferred(given[i]) && !is_exposed(deferral, array)) continue;
    if (deferral->tape || count_of(array) <= MAX(SMALL_COPY, result_size / 2))
      operands[i] = stored_value((PyArrayObject *)own(PyArray_NewCopy(array, NPY_KEEPORDER)));
    else
      is_safe = false;
  }
  return is_safe;
}

static void take_operands(Deferral *deferral, Value *value, Value *const *operands, size_t count) {
  int64_t largest = count_of(value->array);
  value->operands = part_alloc(count * sizeof(Value *));
  value->operand_count = count;
  value->trip = deferral->trip;
  for (size_t i = 0; i < count; i++) {
    Value *operand = value->operands[i] = retain(operands[i]);
    value->weight = MAX(value->weight, weight_of(operand));
    if (!operand->operation) continue;
    value->age = MAX(value->age, operand->age + (operand->trip != value->trip));
    value->is_costly |= operand->is_costly;
    operand->has_views |= is_view(value);
    largest = MAX(largest, count_of(operand->array));
  }
  if (is_view(value)) return;
  double bytes = (double)MAX(largest, value->weight) * dtype_bytes(value->dtype);
  bool is_elementwise = field_of(value->operation, OPERATION_SHAPE) == Py_None;
  value->is_costly |= !is_elementwise;
  if (!is_elementwise) bytes /= MOST_BLAS_GAIN;
  if (count_of(value->array) * dtype_bytes(value->dtype) > MOST_REUSED_BYTES) bytes *= FAULT_COST;
  deferral->numpy_seconds += LEAST_OP_SECONDS + bytes / MOST_BYTES_A_SECOND;
}

Value *defer_operation(Deferral *deferral, PyObject *operation, PyObject *const *given,
                       size_t count, bool is_used_at_once) {
  if (deferral->is_finished || traps_errors(deferral)) return NULL;
  PyObject *types = field_of(operation, OPERATION_OPERAND_TYPES);
  count = MIN(count, (size_t)PyTuple_GET_SIZE(types)); // the rest are part of the operation
  Value **operands = LOCAL_ARRAY(Value *, count);
  for (size_t i = 0; i < count; i++) {
    operands[i] = array_in(given[i])
                      ? value_of_array(deferral, given[i])
                      : number_value(given[i], (PyArray_Descr *)PyTuple_GET_ITEM(types, i));
    if (!operands[i]) return NULL;
  }
  PyArrayObject *outline = outline_of_result(operation, operands, count);
  if (!outline) return NULL;
  count_trips(deferral);
  store_carried(deferral, operands, count);
  bool is_safe = (is_used_at_once && !deferral->tape) ||
                 copy_exposed(deferral, given, operands, count, count_of(outline));
  Value *value = new_value(dtype_of_numpy_type(PyArray_TYPE(outline)), outline);
  value->operation = Py_NewRef(operation);
  take_operands(deferral, value, operands, count);
  if (!is_safe || field_of(operation, OPERATION_IS_CHECKED) == Py_True)
    store_values(deferral, &value, 1);
  return value;
}
