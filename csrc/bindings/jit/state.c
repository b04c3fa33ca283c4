#include "bindings/jit/state.h"

#include <structmember.h> // Python.h lacks it before 3.12

static void destroy_guard(Resource *resource) {
  StateGuard *guard = (StateGuard *)resource;
  for (size_t i = 0; i < guard->check_count; i++) {
    const Check *check = &guard->checks[i];
    if (check->kind == CHECK_TENSOR || check->kind == CHECK_GRAD || check->kind == CHECK_INPUT)
      release(check->traits);
    if (check->kind == CHECK_INPUT) release(check->holder);
    if (check->kind != CHECK_CLASS || !check->record) continue;
    free(check->record->entries);
    free(check->record->members);
    free(check->record);
  }
  free(guard->checks);
  free(guard->origins);
  free(guard->captured);
  Py_XDECREF(guard->objects);
}

StateGuard *state_guard_new(void) {
  StateGuard *guard = resource_new(sizeof *guard, destroy_guard);
  guard->objects = checked(PyList_New(0));
  return guard;
}

typedef struct {
  PyObject **items;
  size_t room, count;
  const void *dict, *type; // no referents
} Parts;

static void add_part(Parts *parts, PyObject *part) {
  if (parts->count < parts->room) parts->items[parts->count] = part;
  parts->count++;
}

static int add_referent(PyObject *part, void *parts) {
  if (part != ((Parts *)parts)->dict && part != ((Parts *)parts)->type) add_part(parts, part);
  return 0;
}

static void add_pairs(Parts *parts, PyObject *dict) {
  PyObject *key, *value;
  for (Py_ssize_t at = 0; PyDict_Next(dict, &at, &key, &value);) {
    add_part(parts, key);
    add_part(parts, value);
  }
}

// For a new reference to what something else also has.
static PyObject *borrowed(PyObject *object) {
  Py_DECREF(checked(object));
  return object;
}

static PyObject *dict_of(PyObject *object) {
  return Py_TYPE(object)->tp_dictoffset ? borrowed(PyObject_GenericGetDict(object, NULL)) : NULL;
}

bool has_attributes(PyObject *object) {
  PyObject *dict = dict_of(object);
  return dict && PyDict_GET_SIZE(dict);
}

static PyObject *referent_of(PyObject *reference) {
#if PY_VERSION_HEX >= 0x030D0000
  PyObject *target;
  return PyWeakref_GetRef(reference, &target) > 0 ? borrowed(target) : Py_None;
#else
  return PyWeakref_GetObject(reference);
#endif
}

static PyObject *target_of(PyObject *object) {
  if (PyCell_Check(object)) return PyCell_GET(object);
  if (PyModule_Check(object)) return PyModule_GetDict(object);
  if (PyCFunction_Check(object)) return ((PyCFunctionObject *)object)->m_self;
  if (PyWeakref_CheckRef(object)) return referent_of(object);
  if (!PyContextVar_CheckExact(object)) return jit_function(object);
  PyObject *value;
  check_python(PyContextVar_Get(object, NULL, &value) == 0);
  return value ? borrowed(value) : NULL;
}

static void add_function(Parts *parts, const PyFunctionObject *function) {
  add_part(parts, function->func_code);
  add_part(parts, function->func_globals);
  add_part(parts, function->func_builtins);
  add_part(parts, function->func_defaults);
  add_part(parts, function->func_kwdefaults);
  for (Py_ssize_t i = 0; function->func_closure && i < Py_SIZE(function->func_closure); i++)
    add_part(parts, PyCell_GET(PyTuple_GET_ITEM(function->func_closure, i)));
}

size_t find_parts(const Check *check, PyObject *object, PyObject **items, size_t room) {
  Parts parts = {items, room, 0, NULL, NULL};
  switch (check->kind) {
  case PARTS_TYPE: add_part(&parts, (PyObject *)Py_TYPE(object)); break;
  case PARTS_ITEMS:
    parts.count = (size_t)Py_SIZE(object);
    for (size_t i = 0; i < MIN(room, parts.count); i++) items[i] = PySequence_Fast_ITEMS(object)[i];
    break;
  case PARTS_PAIRS: add_pairs(&parts, object); break;
  case PARTS_ATTRIBUTES: add_pairs(&parts, dict_of(object)); break;
  case PARTS_SLOTS:
    for (const PyMemberDef *member = check->type->tp_members; member->name; member++)
      add_part(&parts, *(PyObject **)((char *)object + member->offset));
    break;
  case PARTS_REFERENTS:
    parts.dict = dict_of(object);
    parts.type = Py_TYPE(object);
    check->type->tp_traverse(object, add_referent, &parts);
    break;
  case PARTS_FUNCTION: add_function(&parts, (PyFunctionObject *)object); break;
  case PARTS_INDEXED: return indexed_tensors(object, items, room);
  case PARTS_TARGET: add_part(&parts, target_of(object)); break;
  default: add_part(&parts, PyDict_GetItem(object, check->object));
  }
  return parts.count;
}

static bool has_same_attribute(PyObject *a, PyObject *b, const char *name) {
  return PyObject_RichCompareBool(own(PyObject_GetAttrString(a, name)),
                                  own(PyObject_GetAttrString(b, name)), Py_EQ) == 1;
}

static bool has_same_bits(double a, double b) { return arg_same(arg_float(a), arg_float(b)); }

// `base` is the built-in type, whose comparison no subclass has replaced.
static bool is_equal(PyObject *a, PyObject *b, const PyTypeObject *base) {
  if (a == b) return true;
  if (!a || Py_TYPE(a) != Py_TYPE(b)) return false;
  if (base == &PyFloat_Type) return has_same_bits(PyFloat_AS_DOUBLE(a), PyFloat_AS_DOUBLE(b));
  if (base == &PyComplex_Type)
    return has_same_bits(PyComplex_RealAsDouble(a), PyComplex_RealAsDouble(b)) &&
           has_same_bits(PyComplex_ImagAsDouble(a), PyComplex_ImagAsDouble(b));
  if (base == &PyRange_Type)
    return has_same_attribute(a, b, "start") && has_same_attribute(a, b, "stop") &&
           has_same_attribute(a, b, "step");
  return borrowed(base->tp_richcompare(a, b, Py_EQ)) == Py_True;
}

typedef struct {
  const void *start;
  size_t bytes;
} Span;
enum { SPAN_COUNT = 5 };

static void release_view(void *view) { PyBuffer_Release(view); }

static bool find_spans(PyObject *array, size_t most_bytes, Span spans[SPAN_COUNT]) {
  Py_buffer *view = scratch(sizeof *view);
  if (PyObject_GetBuffer(array, view, PyBUF_RECORDS_RO) < 0) {
    check_python(!PyErr_ExceptionMatches(PyExc_MemoryError));
    PyErr_Clear();
    return false;
  }
  defer(release_view, view);
  size_t bytes = (size_t)view->len, axes = (size_t)view->ndim * sizeof(Py_ssize_t);
  if (bytes > most_bytes || strchr(view->format, 'O')) return false;
  void *elements = view->buf;
  if (!PyBuffer_IsContiguous(view, 'A'))
    check_python(PyBuffer_ToContiguous(elements = scratch(bytes), view, view->len, 'C') == 0);
  spans[0] = (Span){view->format, strlen(view->format) + 1};
  spans[1] = (Span){&view->readonly, sizeof view->readonly};
  spans[2] = (Span){view->shape, axes};
  spans[3] = (Span){view->strides, axes};
  spans[4] = (Span){elements, bytes};
  return true;
}

static size_t total_bytes(const Span spans[SPAN_COUNT]) {
  size_t total = 0;
  for (size_t i = 0; i < SPAN_COUNT; i++) total += spans[i].bytes;
  return total;
}

PyObject *array_snapshot(PyObject *array, size_t most_bytes) {
  Span spans[SPAN_COUNT];
  if (!find_spans(array, most_bytes, spans)) return NULL;
  PyObject *snapshot = checked(PyBytes_FromStringAndSize(NULL, (Py_ssize_t)total_bytes(spans)));
  char *at = PyBytes_AS_STRING(snapshot);
  for (size_t i = 0; i < SPAN_COUNT; at += spans[i++].bytes)
    if (spans[i].bytes) memcpy(at, spans[i].start, spans[i].bytes);
  return snapshot;
}

static bool has_bytes(PyObject *array, PyObject *snapshot) {
  Span spans[SPAN_COUNT];
  size_t bytes = (size_t)PyBytes_GET_SIZE(snapshot);
  if (!find_spans(array, bytes, spans) || total_bytes(spans) != bytes) return false;
  const char *at = PyBytes_AS_STRING(snapshot);
  for (size_t i = 0; i < SPAN_COUNT; at += spans[i++].bytes)
    if (spans[i].bytes && memcmp(at, spans[i].start, spans[i].bytes) != 0) return false;
  return true;
}

static unsigned version_now(const PyTypeObject *type) {
#if PY_VERSION_HEX < 0x030D0000
  if (!(type->tp_flags & Py_TPFLAGS_VALID_VERSION_TAG)) return 0;
#endif
  return type->tp_version_tag;
}

static unsigned class_version(PyTypeObject *type) {
#if PY_VERSION_HEX >= 0x030C0000
  PyUnstable_Type_AssignVersionTag(type);
#else
  _PyType_Lookup(type, own(PyUnicode_InternFromString("__doc__"))); // which assigns one
#endif
  return version_now(type);
}

static bool read_class_again(ClassRecord *record, PyObject *object) {
  PyTypeObject *type = (PyTypeObject *)object;
  if (target_of(record->reference) != object || type->tp_mro != record->bases) return false;
  record->version = 0;
  size_t count = 0, member_count = 0;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(type->tp_mro); i++) {
    PyTypeObject *base = (PyTypeObject *)PyTuple_GET_ITEM(type->tp_mro, i);
    if (!PyType_HasFeature(base, Py_TPFLAGS_HEAPTYPE)) continue;
    PyObject *name, *value;
    for (Py_ssize_t at = 0; PyDict_Next(base->tp_dict, &at, &name, &value); count++) {
      if (count == record->entry_count || name != record->entries[count].name) return false;
      if (!record->entries[count].fixed)
        record->members[member_count++] = value;
      else if (value != record->entries[count].fixed)
        return false;
    }
  }
  if (count == record->entry_count) record->version = class_version(type);
  return count == record->entry_count;
}

static bool has_class(const Check *check, PyObject *object, PyObject **members) {
  ClassRecord *record = check->record;
  if (!object || !PyType_Check(object)) return false;
  bool is_current = record->version && record->version == version_now((PyTypeObject *)object);
  if (!is_current && !read_class_again(record, object)) return false;
  for (size_t i = 0; i < check->count; i++) members[i] = record->members[i];
  return true;
}

static bool has_tensor_traits(const Check *check, Tensor *tensor) {
  if (!tensor || !check->traits) return !tensor && !check->traits;
  Traits traits = traits_of(tensor);
  return traits.flags == check->traits->items[2].integer &&
         traits.tracker == check->traits->items[0].box &&
         traits.device == check->traits->items[1].box;
}

// A new object may have the address of one that has gone. A view changes only by being severed.
static bool is_same_tensor(const Check *check, const Tensor *tensor) {
  return check->traits->items[3].bits == tensor->serial &&
         check->traits->items[4].bits == (tensor->root != NULL);
}

// Objects that were distinct must stay so, which is plain if none has moved.
static ptrdiff_t first_merged(const StateGuard *guard, PyObject *const *values) {
  Map seen = {0};
  for (const Check *check = guard->checks; check < guard->checks + guard->check_count; check++) {
    if (check->kind != CHECK_OBJECT) continue;
    if (map_get(&seen, values[check->slot])) return check->slot;
    map_set(&seen, values[check->slot], values[check->slot]);
  }
  return -1;
}

static ptrdiff_t run_checks(StateGuard *guard, const JitCall *call, bool is_after) {
  PyObject **values = scratch(guard->slot_count * sizeof(PyObject *));
  values[SLOT_FUNCTION] = call->function;
  values[SLOT_MODULES] = PyImport_GetModuleDict();
  for (size_t i = 0; i < call->structure.leaves.count; i++)
    values[SLOT_LEAVES + i] = call->structure.leaves.items[i];
  bool has_moved = false;
  for (const Check *check = guard->checks; check < guard->checks + guard->check_count; check++) {
    PyObject *value = values[check->slot];
    bool holds;
    switch (check->kind) {
    case CHECK_SAME: holds = value == check->object; break;
    case CHECK_EQUAL: holds = is_equal(value, check->object, check->type); break;
    case CHECK_ALIAS: holds = value == values[check->first]; break;
    case CHECK_OBJECT:
      holds = value && Py_TYPE(value) == check->type;
      if (!holds || value == check->object) break;
      holds = check->may_move && (!is_after || PyTuple_Check(value));
      has_moved = true;
      break;
    case CHECK_BYTES: holds = has_bytes(value, check->object); break;
    case CHECK_TENSOR:
      holds = has_tensor_traits(check, tensor_in(value)) &&
              is_same_tensor(check, tensor_in(value)) &&
              argument_position(&call->given, tensor_in(value)) + 1 == check->first;
      break;
    case CHECK_GRAD: holds = is_after || has_tensor_traits(check, tensor_in(value)->grad); break;
    case CHECK_INPUT: holds = is_after || has_tensor_traits(check, check->holder->grad); break;
    case CHECK_SOURCE: holds = latest_version(value) == check->version; break;
    case CHECK_ARGUMENT:
      holds = Py_TYPE(value) == check->type && is_tensor(value) && !has_attributes(value);
      break;
    case CHECK_CLASS: holds = has_class(check, value, values + check->first); break;
    default: holds = find_parts(check, value, values + check->first, check->count) == check->count;
    }
    if (!holds) return check->slot;
  }
  return has_moved ? first_merged(guard, values) : -1;
}

static void resume_collector(void *is_paused) {
  if (*(bool *)is_paused) PyGC_Enable();
  *(bool *)is_paused = false;
}

// Slots borrow their objects. Before 3.12, any allocation could run finalizers that drop them.
static ptrdiff_t check_undisturbed(StateGuard *guard, const JitCall *call, bool is_after) {
  if (PY_VERSION_HEX >= 0x030C0000) return run_checks(guard, call, is_after);
  bool *is_paused = SCRATCH(bool, 1);
  defer(resume_collector, is_paused);
  *is_paused = PyGC_Disable();
  ptrdiff_t slot = run_checks(guard, call, is_after);
  resume_collector(is_paused);
  return slot;
}

ptrdiff_t state_difference(StateGuard *guard, const JitCall *call) {
  return check_undisturbed(guard, call, false);
}

ptrdiff_t state_changed_by(StateGuard *guard, const JitCall *call) {
  return check_undisturbed(guard, call, true);
}

const char *state_path(const StateGuard *guard, size_t slot) {
  enum { LONGEST = 200 };
  const char *path = "";
  for (const Origin *at = &guard->origins[slot]; strlen(path) < LONGEST;
       at = &guard->origins[at->parent]) {
    const char *name =
        at->name ? PyBytes_AS_STRING(
                       own(PyUnicode_AsEncodedString(at->name, "utf-8", "backslashreplace")))
                 : "";
    if (at->route == BY_NAME) return format_string("%.80s%s", name, path);
    if (at->route == BY_ATTRIBUTE) path = format_string(".%.80s%s", name, path);
    if (at->route == BY_KEY) path = format_string("['%.80s']%s", name, path);
    if (at->route == BY_INDEX) path = format_string("[%u]%s", at->index, path);
  }
  return format_string("...%s", path);
}
