// Where the elements of NumPy's arrays lie.
#include "bindings/numpy/deferral.h"

// 0 for an axis along which nothing moves.
static npy_intp step_of(PyArrayObject *array, int axis) {
  return axis < 0 || PyArray_DIM(array, axis) == 1 ? 0 : PyArray_STRIDE(array, axis);
}

Bounds bounds_of_array(PyArrayObject *array) {
  Bounds bounds = {PyArray_BYTES(array), PyArray_BYTES(array) + PyArray_ITEMSIZE(array)};
  for (int axis = 0; axis < PyArray_NDIM(array); axis++) {
    if (!PyArray_DIM(array, axis)) return (Bounds){0};
    npy_intp reach = PyArray_STRIDE(array, axis) * (PyArray_DIM(array, axis) - 1);
    *(reach < 0 ? &bounds.low : &bounds.high) += reach;
  }
  return bounds;
}

bool may_overlap(PyArrayObject *a, PyArrayObject *b) {
  Bounds first = bounds_of_array(a), second = bounds_of_array(b);
  return first.low < second.high && second.low < first.high;
}

bool has_same_places(PyArrayObject *a, PyArrayObject *b) {
  bool is_same = PyArray_DATA(a) == PyArray_DATA(b) && PyArray_NDIM(a) == PyArray_NDIM(b) &&
                 PyArray_TYPE(a) == PyArray_TYPE(b);
  for (int axis = 0; is_same && axis < PyArray_NDIM(a); axis++)
    is_same = PyArray_DIM(a, axis) == PyArray_DIM(b, axis) && step_of(a, axis) == step_of(b, axis);
  return is_same;
}

bool is_readable(PyArrayObject *array) {
  return dtype_of_numpy_type(PyArray_TYPE(array)) && PyArray_ISALIGNED(array) &&
         PyArray_ISNOTSWAPPED(array) && PyArray_NDIM(array) <= MOST_AXES && count_of(array);
}

bool storage_order(PyArrayObject *array, int *order) {
  int rank = PyArray_NDIM(array);
  for (int axis = 0, at; axis < rank; order[at] = axis++)
    for (at = axis;
         at && labs(PyArray_STRIDE(array, order[at - 1])) < labs(PyArray_STRIDE(array, axis)); at--)
      order[at] = order[at - 1];
  npy_intp filled = PyArray_ITEMSIZE(array);
  for (int at = rank; at--; filled *= PyArray_DIM(array, order[at]))
    if (PyArray_DIM(array, order[at]) > 1 && PyArray_STRIDE(array, order[at]) != filled)
      return false;
  return true;
}

// No two of its elements may have one place.
bool is_writable(PyArrayObject *array) {
  if (!PyArray_ISWRITEABLE(array) || !is_readable(array)) return false;
  int order[MOST_AXES];
  storage_order(array, order);
  npy_intp reach = 0;
  for (int at = PyArray_NDIM(array); at--;) {
    npy_intp step = labs(PyArray_STRIDE(array, order[at])), size = PyArray_DIM(array, order[at]);
    if (size > 1 && step <= reach) return false;
    reach += step * (size - 1);
  }
  return true;
}

// Positive if every operand that moves along both axes has the longer stride on the first, negative
// if any does not, and 0 if none moves along both.
static int compare_axes(Value *const *values, size_t count, int rank, int first, int second) {
  int verdict = 0;
  for (size_t i = 0; i < count && verdict >= 0; i++) {
    PyArrayObject *array = values[i]->array;
    if (!array) continue;
    int added = rank - PyArray_NDIM(array);
    npy_intp a = labs(step_of(array, first - added)), b = labs(step_of(array, second - added));
    if (a && b) verdict = a > b ? 1 : -1;
  }
  return verdict;
}

bool broadcast_values(Value *const *values, size_t count, int *rank, npy_intp *shape, int *order) {
  *rank = 0;
  for (size_t i = 0; i < count; i++)
    if (values[i]->array) *rank = MAX(*rank, PyArray_NDIM(values[i]->array));
  for (int axis = 0; axis < *rank; axis++) shape[axis] = 1;
  for (size_t i = 0; i < count; i++) {
    PyArrayObject *array = values[i]->array;
    for (int axis = 0; array && axis < PyArray_NDIM(array); axis++) {
      npy_intp size = PyArray_DIM(array, axis), *own = &shape[axis + *rank - PyArray_NDIM(array)];
      if (size != 1 && *own != 1 && size != *own) return false;
      *own = MAX(*own, size);
    }
  }
  // From the last axis back, each moves inward past those that the operands store outside it.
  for (int axis = *rank; axis--;) {
    int place = axis;
    for (int at = axis + 1; at < *rank; at++) {
      int verdict = compare_axes(values, count, *rank, order[at], axis);
      if (verdict < 0) break;
      if (verdict) place = at;
    }
    memmove(order + axis, order + axis + 1, (size_t)(place - axis) * sizeof *order);
    order[place] = axis;
  }
  return true;
}

PyArrayObject *outline_in_order(DType dtype, int rank, const npy_intp *shape, const int *order) {
  static uint64_t nowhere;
  npy_intp strides[MOST_AXES], filled = dtype_bytes(dtype);
  for (int at = rank; at--;) {
    strides[order[at]] = filled;
    if (__builtin_mul_overflow(filled, shape[order[at]], &filled))
      fail(ERROR_MEMORY, "an array of that shape cannot fit in memory");
  }
  return (PyArrayObject *)own(
      PyArray_New(&PyArray_Type, rank, shape, numpy_type_of(dtype), strides, &nowhere, 0, 0, NULL));
}
