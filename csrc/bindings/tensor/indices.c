// Indices that are only ints, slices of ints, None and Ellipsis.
#include "bindings/tensor/object.h"

static bool is_plain(PyObject *part) { return part == Py_None || PyLong_CheckExact(part); }

static bool read_slice(PyObject *item, Size length, Pick *pick) {
  const PySliceObject *slice = (PySliceObject *)item;
  *pick = (Pick){.kind = PICK_ALL};
  if (slice->start == Py_None && slice->stop == Py_None && slice->step == Py_None) return true;
  if (!size_is_known(length) || !is_plain(slice->start) || !is_plain(slice->stop) ||
      !is_plain(slice->step))
    return false;
  Py_ssize_t start, stop, step;
  check_python(PySlice_Unpack(item, &start, &stop, &step) == 0);
  Py_ssize_t count = PySlice_AdjustIndices(length.integer, &start, &stop, step);
  *pick = (Pick){PICK_SLICE, start, count, step};
  return true;
}

static bool read_int(PyObject *item, Size length, Pick *pick) {
  int overflow;
  int64_t at = PyLong_AsLongLongAndOverflow(item, &overflow);
  if (overflow || !size_is_known(length) || at < -length.integer || at >= length.integer)
    return false;
  *pick = (Pick){PICK_ONE, at < 0 ? at + length.integer : at, 1, 1};
  return true;
}

// None for any other index, and for one that does not suit the shape.
METHOD(picked) {
  PyObject *given;
  unpack(call, "_picked(indices)", &given);
  bool is_tuple = PyTuple_CheckExact(given);
  PyObject *const *items = is_tuple ? PySequence_Fast_ITEMS(given) : &given;
  Py_ssize_t item_count = is_tuple ? PyTuple_GET_SIZE(given) : 1;
  if (item_count > MAX_RANK) Py_RETURN_NONE;
  View view = tensor_view(outline_of(tensor_of(call->self)));
  int unnamed = view.rank, ellipses = 0;
  for (Py_ssize_t i = 0; i < item_count; i++) {
    if (PyLong_CheckExact(items[i]) || PySlice_Check(items[i]))
      unnamed--;
    else if (items[i] != Py_None && (items[i] != Py_Ellipsis || ellipses++))
      Py_RETURN_NONE;
  }
  if (unnamed < 0) Py_RETURN_NONE;
  Pick picks[2 * MAX_RANK], *next = picks;
  const Size *length = view.shape;
  for (Py_ssize_t i = 0; i < item_count + !ellipses; i++) {
    PyObject *item = i < item_count ? items[i] : Py_Ellipsis;
    if (item == Py_None) {
      *next++ = (Pick){.kind = PICK_NEW_AXIS};
    } else if (item == Py_Ellipsis) {
      for (int k = 0; k < unnamed; k++, length++) *next++ = (Pick){.kind = PICK_ALL};
    } else if (!(PySlice_Check(item) ? read_slice : read_int)(item, *length++, next++)) {
      Py_RETURN_NONE;
    }
  }
  return wrap_tensor(Py_TYPE(call->self),
                     picked_view(tensor_in(call->self), picks, (size_t)(next - picks)));
}

PyMethodDef index_methods[] = {ENTRY("_picked", picked, NULL), {0}};
