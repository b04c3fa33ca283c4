// The stream of keys behind random tensors.
#include "bindings/tensor/object.h"

static uint64_t seed, draws;

// The key is data and not a constant, so that every draw of a shape runs the same kernel.
Buffer *draw_key(Device *device) {
  UOp *key = uop_fold(uop_binary(OP_THREEFRY, uop_int(DT_UINT64, draws), uop_int(DT_UINT64, seed)));
  uint64_t bits = (uint64_t)uop_min(key);
  Buffer *buffer = buffer_new(device, 1, DT_UINT64);
  draws++;
  buffer_allocate(buffer);
  buffer_copy_in(buffer, &bits, sizeof bits);
  return buffer;
}

uint64_t draw_count(void) { return draws; }
void skip_draws(int64_t count) { draws += (uint64_t)count; }

METHOD(manual_seed) {
  PyObject *given;
  unpack(call, "manual_seed(seed)", &given);
  refuse_in_recording("set the random seed");
  seed = PyLong_AsUnsignedLongLongMask(own(PyNumber_Index(given)));
  draws = 0;
  Py_RETURN_NONE;
}

PyMethodDef random_functions[] = {ENTRY("manual_seed", manual_seed, NULL), {0}};
