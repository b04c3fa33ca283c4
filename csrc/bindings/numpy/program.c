// Pending values as a program, which is compiled once for all values that are made alike.
#include "bindings/numpy/deferral.h"
#include "bindings/tensor/object.h"

enum {
  MOST_PROGRAMS = 4096,
  // Of an expanding value that is not stored, and of any other.
  MOST_EXPANDING_RUNS = 3,
  MOST_RUNS = 1,
};

typedef struct {
  Deferral *deferral;
  uint64_t visit;
  LIST(Value *) steps, inputs, outputs; // the inputs are the steps that are not pending
  LIST(Stretch) stretches;              // for each input, and last for a target that has gaps
  LIST(int64_t) key;
  PyObject *description;
  PyArrayObject *target; // of the one output, or NULL
  ptrdiff_t updated;
  PyObject *entry; // in the cache: a Replay in a capsule or None, and the operations
} Batch;

static Stretch stretch_of(PyArrayObject *array) {
  Bounds bounds = bounds_of_array(array);
  return (Stretch){bounds.low, (bounds.high - bounds.low) / PyArray_ITEMSIZE(array),
                   dtype_of_numpy_type(PyArray_TYPE(array))};
}

static void add_layout(Batch *batch, PyArrayObject *array) {
  LIST_PUSH(batch->key, -1 - (PyArray_NDIM(array) << 8 | PyArray_TYPE(array)));
  for (int axis = 0; axis < PyArray_NDIM(array); axis++) {
    LIST_PUSH(batch->key, PyArray_DIM(array, axis));
    LIST_PUSH(batch->key, PyArray_DIM(array, axis) > 1 ? PyArray_STRIDE(array, axis) : 0);
  }
}

static void add_output(Batch *batch, Value *value) {
  value = root_of_view(value);
  for (size_t i = 0; i < batch->outputs.count; i++)
    if (batch->outputs.items[i] == value) return;
  if (value->operation) LIST_PUSH(batch->outputs, (Value *)hold(value));
}

// The operand of an op that is computed at once is likely to be a temporary, though it has an
// owner.
static bool is_worth_storing(const Batch *batch, const Value *value, const Value *reader) {
  bool is_operand_at_hand = reader == batch->outputs.items[0] && !reader->owner;
  bool is_large = is_expanding(value);
  if (value->runs >= (is_large ? MOST_EXPANDING_RUNS : MOST_RUNS))
    return value->owner || reader->runs < value->runs;
  return value->owner && !is_large && (value->is_costly || !is_operand_at_hand);
}

static bool add_input(Batch *batch, Value *value) {
  for (size_t i = 0; value->array && i < batch->inputs.count; i++) {
    const Value *other = batch->inputs.items[i];
    if (!other->array || !has_same_places(other->array, value->array)) continue;
    value->position = other->position;
    return false;
  }
  LIST_PUSH(batch->inputs, value);
  LIST_PUSH(batch->stretches,
            value->array ? stretch_of(value->array) : (Stretch){&value->bits, 1, value->dtype});
  if (value->array)
    add_layout(batch, value->array);
  else
    LIST_PUSH(batch->key, value->dtype);
  return true;
}

// The recursion is shallow, since a trip has few ops and a value is pending for few trips.
static void add_step(Batch *batch, Value *value) {
  if (value->visit == batch->visit) return;
  value->visit = batch->visit;
  for (size_t i = 0; i < value->operand_count; i++) {
    Value *operand = value->operands[i];
    if (!batch->target && operand->operation && is_worth_storing(batch, operand, value))
      add_output(batch, operand);
    add_step(batch, operand);
  }
  if (value->operation) {
    LIST_PUSH(batch->key, (intptr_t)value->operation);
    for (size_t i = 0; i < value->operand_count; i++)
      LIST_PUSH(batch->key, (int64_t)value->operands[i]->position);
  } else if (!add_input(batch, value)) {
    return;
  }
  value->position = batch->steps.count;
  LIST_PUSH(batch->steps, (Value *)hold(value));
}

static PyArrayObject *place_of(const Batch *batch, size_t output) {
  return batch->target ? batch->target : batch->outputs.items[output]->array;
}

static void gather(Batch *batch) {
  batch->visit = new_visit();
  batch->updated = -1;
  for (size_t i = 0; i < batch->outputs.count; i++) add_step(batch, batch->outputs.items[i]);
  for (size_t i = 0; i < batch->steps.count; i++) batch->steps.items[i]->runs++;
  for (size_t i = 0; i < batch->outputs.count; i++) {
    LIST_PUSH(batch->key, INT64_MIN + (int64_t)batch->outputs.items[i]->position);
    add_layout(batch, place_of(batch, i));
  }
  LIST_PUSH(batch->key, current_effort());
  if (!batch->target || storage_order(batch->target, (int[MOST_AXES]){0})) return;
  batch->updated = (ptrdiff_t)batch->stretches.count;
  LIST_PUSH(batch->stretches, stretch_of(batch->target));
}

// For each step, its operation and the positions of its operands, or None for an input. Then the
// positions of the outputs. This runs no Python, during which another thread could store a step.
static PyObject *describe(const Batch *batch) {
  PyObject *steps = own(PyList_New(0)), *outputs = own(PyList_New(0));
  for (size_t at = 0; at < batch->steps.count; at++) {
    const Value *value = batch->steps.items[at];
    PyObject *step = own(PyTuple_New((Py_ssize_t)value->operand_count + 1));
    PyTuple_SET_ITEM(step, 0, Py_NewRef(value->operation ? value->operation : Py_None));
    for (size_t i = 0; i < value->operand_count; i++)
      PyTuple_SET_ITEM(step, i + 1, checked(PyLong_FromSize_t(value->operands[i]->position)));
    check_python(PyList_Append(steps, step) == 0);
  }
  for (size_t i = 0; i < batch->outputs.count; i++)
    check_python(
        PyList_Append(outputs, own(PyLong_FromSize_t(batch->outputs.items[i]->position))) == 0);
  return own(PyTuple_Pack(2, steps, outputs));
}

// Compiling

static Arg shape_of(PyArrayObject *array) {
  Size shape[MOST_AXES];
  for (int axis = 0; axis < PyArray_NDIM(array); axis++)
    shape[axis] = arg_int(PyArray_DIM(array, axis));
  return arg_tuple(shape, (size_t)PyArray_NDIM(array));
}

// Where its elements are in its stretch.
static Box *tracker_of_array(PyArrayObject *array) {
  Draft draft;
  Arg shape = shape_of(array);
  npy_intp width = PyArray_ITEMSIZE(array);
  draft_init(&draft, shape.box->items, PyArray_NDIM(array));
  for (int axis = 0; axis < draft.rank; axis++)
    draft.strides[axis] = arg_int(PyArray_STRIDE(array, axis) / width);
  draft.offset = arg_int((PyArray_BYTES(array) - bounds_of_array(array).low) / width);
  return tracker_of(draft_finish(&draft));
}

static UOp *laid_out_like(UOp *node, PyArrayObject *array) {
  int order[MOST_AXES];
  Arg axes[MOST_AXES];
  storage_order(array, order);
  for (int axis = 0; axis < PyArray_NDIM(array); axis++) axes[axis] = arg_int(order[axis]);
  return tensor_move(node, OP_PERMUTE, arg_tuple(axes, (size_t)PyArray_NDIM(array)));
}

static TensorList translate(Tensor *const *stretches, void *data) {
  const Batch *batch = data;
  UOp **inputs = SCRATCH(UOp *, batch->inputs.count);
  for (size_t i = 0; i < batch->inputs.count; i++) {
    PyArrayObject *array = batch->inputs.items[i]->array;
    inputs[i] = array ? tensor_through(node_of(stretches[i]), tracker_of_array(array))
                      : tensor_move(node_of(stretches[i]), OP_RESHAPE, arg_tuple(NULL, 0));
  }
  PyObject *door = batch->deferral->door, *type = own(PyObject_GetAttrString(door, "Tensor"));
  PyObject *tensors = tensor_list((PyTypeObject *)type, inputs, batch->inputs.count);
  UOpList found =
      operands_of(own(PyObject_CallMethod(door, "translated", "OO", batch->description, tensors)));
  TensorList results = {0};
  for (size_t i = 0; i < found.count; i++) {
    PyArrayObject *place = place_of(batch, i);
    UOp *node = tensor_convert(found.items[i], OP_CAST, dtype_of_numpy_type(PyArray_TYPE(place)));
    node = tensor_broadcast_to(node, shape_of(place));
    node = batch->updated < 0 ? tensor_snapshot(laid_out_like(node, place))
                              : tensor_update(node_of(stretches[batch->updated]),
                                              tracker_of_array(place), node, OP_NOOP);
    LIST_PUSH(results, make_tensor(node));
  }
  return results;
}

static void release_replay(PyObject *capsule) { release(PyCapsule_GetPointer(capsule, NULL)); }

static void compile(void *data) {
  Batch *batch = data;
  Replay *replay = record_on_memory(&(Recordable){translate, batch, NULL}, batch->deferral->device,
                                    batch->stretches.items, batch->stretches.count);
  batch->entry = checked(PyCapsule_New(replay, NULL, release_replay));
  retain(replay);
}

// Fails again unless NumPy may be asked to do the work instead.
static void forgive(const Deferral *deferral, ErrorKind error) {
  bool is_raised = error == ERROR_HOST;
  if (deferral->tape || error == ERROR_MEMORY ||
      (is_raised && !PyErr_ExceptionMatches(PyExc_Exception)))
    fail(error, "%s", error_message());
  if (is_raised) PyErr_Clear();
}

// The description keeps the operations alive, whose addresses are in the key.
static PyObject *entry_for(Batch *batch) {
  Deferral *deferral = batch->deferral;
  PyObject *key = own(PyBytes_FromStringAndSize((char *)batch->key.items,
                                                (Py_ssize_t)(batch->key.count * sizeof(int64_t))));
  PyObject *entry = PyDict_GetItemWithError(deferral->programs, key);
  // NumPy cannot stand in for a tape's program, so one that failed is tried again.
  if (entry && !(deferral->tape && PyTuple_GET_ITEM(entry, 0) == Py_None))
    return own(Py_NewRef(entry));
  double start = clock_seconds();
  batch->description = describe(batch);
  ErrorKind error = scope_run(compile, batch);
  if (error) forgive(deferral, error);
  entry = own(PyTuple_Pack(2, error ? Py_None : own(batch->entry), batch->description));
  if (PyDict_GET_SIZE(deferral->programs) >= MOST_PROGRAMS) PyDict_Clear(deferral->programs);
  check_python(PyDict_SetItem(deferral->programs, key, entry) == 0);
  deferral->new_programs++;
  deferral->compile_seconds += clock_seconds() - start;
  return entry;
}

// Running

static PyObject *python_value(const Value *value) {
  if (value->array) return (PyObject *)value->array;
  PyObject *type = own((PyObject *)PyArray_DescrFromType(numpy_type_of(value->dtype)));
  return own(PyArray_Scalar((void *)&value->bits, (PyArray_Descr *)type, NULL));
}

static void tell_tape(const Batch *batch, PyObject *outputs) {
  PyObject *inputs = own(PyTuple_New((Py_ssize_t)batch->inputs.count));
  for (size_t i = 0; i < batch->inputs.count; i++)
    PyTuple_SET_ITEM(inputs, i, Py_NewRef(python_value(batch->inputs.items[i])));
  own(PyObject_CallFunctionObjArgs(batch->deferral->tape, PyTuple_GET_ITEM(batch->entry, 1), inputs,
                                   outputs, batch->target ? Py_True : Py_False, NULL));
}

static PyArrayObject *array_over(Buffer *buffer, PyArrayObject *outline) {
  PyObject *array = own(PyArray_New(&PyArray_Type, PyArray_NDIM(outline), PyArray_DIMS(outline),
                                    PyArray_TYPE(outline), PyArray_STRIDES(outline), buffer->memory,
                                    0, NPY_ARRAY_WRITEABLE, NULL));
  check_python(PyArray_SetBaseObject((PyArrayObject *)array, wrap(&BufferType, buffer)) == 0);
  return (PyArrayObject *)array;
}

static void run(void *data) {
  Batch *batch = data;
  size_t count = batch->outputs.count;
  void **places = LOCAL_ARRAY(void *, count);
  if (batch->target) {
    places[0] = bounds_of_array(batch->target).low;
    if (batch->deferral->tape) tell_tape(batch, own(PyTuple_Pack(1, batch->target)));
  }
  Replay *replay = PyCapsule_GetPointer(PyTuple_GET_ITEM(batch->entry, 0), NULL);
  Buffer **results = replay_on_memory(replay, batch->deferral->device, batch->stretches.items,
                                      places, batch->updated);
  if (batch->target) return;
  PyObject *arrays = own(PyTuple_New((Py_ssize_t)count));
  for (size_t i = 0; i < count; i++)
    PyTuple_SET_ITEM(arrays, i, Py_NewRef(array_over(results[i], batch->outputs.items[i]->array)));
  for (size_t i = 0; i < count; i++)
    store_in(batch->outputs.items[i], (PyArrayObject *)PyTuple_GET_ITEM(arrays, i));
  if (batch->deferral->tape) tell_tape(batch, arrays);
}

static int64_t largest_of(const Batch *batch) {
  PyObject *last = batch->outputs.items[0]->operation;
  bool is_gather =
      last && field_of(last, OPERATION_IS_CHECKED) == Py_True; // which reads only a part
  int64_t largest = batch->target ? count_of(batch->target) : 0;
  for (Value *const *at = batch->steps.items; at < batch->steps.items + batch->steps.count; at++)
    if ((*at)->array && ((*at)->operation || !is_gather))
      largest = MAX(largest, count_of((*at)->array));
  return largest;
}

static bool try_running(Batch *batch) {
  Deferral *deferral = batch->deferral;
  gather(batch);
  PyObject *entry = batch->entry = entry_for(batch);
  check_python(PyDict_SetItem(deferral->used, own(PyLong_FromVoidPtr(entry)), entry) == 0);
  if (PyTuple_GET_ITEM(entry, 0) == Py_None) return false;
  deferral->runs++;
  note_size(deferral, largest_of(batch));
  ErrorKind error = scope_run(run, batch);
  // Only a check fails in these ways, and NumPy will say what is wrong in its own words.
  if (error && (deferral->tape || (error != ERROR_INDEX && error != ERROR_VALUE)))
    fail(error, "%s", error_message());
  return !error;
}

// The operands have been stored.
static void store_by_numpy(Value *value) {
  if (!value->operation) return;
  PyObject *operation = own(Py_NewRef(value->operation));
  PyObject *operands = own(PyTuple_New((Py_ssize_t)value->operand_count));
  for (size_t i = 0; i < value->operand_count; i++)
    PyTuple_SET_ITEM(operands, i, Py_NewRef(python_value(value->operands[i])));
  PyObject *result = own(call_back(field_of(operation, OPERATION_NUMPY), operands, NULL));
  store_in(value, (PyArrayObject *)own(PyArray_FROM_O(result)));
}

static void store_view(Value *value) {
  if (!is_view(value)) return;
  store_view(value->operands[0]);
  store_by_numpy(value);
}

void store_values(Deferral *deferral, Value *const *values, size_t count) {
  Batch batch = {.deferral = deferral};
  for (size_t i = 0; i < count; i++) add_output(&batch, hold(values[i]));
  if (batch.outputs.count && !try_running(&batch))
    for (size_t at = 0; at < batch.steps.count; at++) store_by_numpy(batch.steps.items[at]);
  for (size_t i = 0; i < count; i++) store_view(values[i]);
}

PyArrayObject *stored_array(Deferral *deferral, Value *value) {
  hold(value);
  if (value->operation) store_values(deferral, &value, 1);
  return value->array;
}

bool run_into(Deferral *deferral, PyArrayObject *target, Value *value) {
  Batch batch = {.deferral = deferral, .target = target};
  LIST_PUSH(batch.outputs, value);
  return try_running(&batch);
}
