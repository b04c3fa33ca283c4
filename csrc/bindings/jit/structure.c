#include "bindings/jit/structure.h"

#include "bindings/jit/state.h"

// A leaf's form is None. A container's is its kind and length, then the form of a named tuple's
// class, then that of each item, after its key's in a dict. A key that is a str is its own form.
typedef enum { KIND_TUPLE, KIND_NAMED_TUPLE, KIND_LIST, KIND_DICT, KIND_COUNT } Kind;

enum { MAX_DEPTH = 32 };

static Kind kind_of(PyObject *value) {
  if (PyTuple_CheckExact(value)) return KIND_TUPLE;
  if (PyList_CheckExact(value)) return KIND_LIST;
  if (PyDict_CheckExact(value)) return KIND_DICT;
  bool is_named = PyTuple_Check(value) && PyObject_HasAttrString(value, "_make");
  return is_named && !has_attributes(value) ? KIND_NAMED_TUPLE : KIND_COUNT;
}

static void add(Structure *structure, PyObject *value, int depth) {
  Kind kind = kind_of(value);
  if (kind == KIND_COUNT) {
    LIST_PUSH(structure->form, NO_ARG);
    LIST_PUSH(structure->leaves, own(Py_NewRef(value)));
    return;
  }
  if (depth == MAX_DEPTH)
    fail(ERROR_JIT, "arguments and results can be nested only %d deep", MAX_DEPTH);
  PyObject *keys = kind == KIND_DICT ? items_of(value) : NULL;
  PyObject *items = kind == KIND_TUPLE ? value : items_of(keys ? own(PyDict_Values(value)) : value);
  LIST_PUSH(structure->form, arg_int(PyTuple_GET_SIZE(items) * KIND_COUNT + kind));
  if (kind == KIND_NAMED_TUPLE) add(structure, (PyObject *)Py_TYPE(value), depth);
  if (kind == KIND_LIST || kind == KIND_DICT) LIST_PUSH(structure->mutables, value);
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items); i++) {
    PyObject *key = keys ? PyTuple_GET_ITEM(keys, i) : NULL;
    if (key && PyUnicode_CheckExact(key))
      LIST_PUSH(structure->form, arg_of(key));
    else if (key)
      add(structure, key, depth + 1);
    add(structure, PyTuple_GET_ITEM(items, i), depth + 1);
  }
}

void structure_add(Structure *structure, PyObject *value) { add(structure, value, 0); }

PyObject *structure_build(const Arg **form, PyObject *const **leaves) {
  Arg head = *(*form)++;
  if (head.kind == ARG_NONE) return *(*leaves)++;
  if (head.kind == ARG_STRING) return own(wrap_arg(head));
  Kind kind = (Kind)(head.integer % KIND_COUNT);
  Py_ssize_t count = head.integer / KIND_COUNT;
  PyObject *named = kind == KIND_NAMED_TUPLE ? structure_build(form, leaves) : NULL;
  PyObject *built = own(kind == KIND_DICT   ? PyDict_New()
                        : kind == KIND_LIST ? PyList_New(count)
                                            : PyTuple_New(count));
  for (Py_ssize_t i = 0; i < count; i++) {
    PyObject *key = kind == KIND_DICT ? structure_build(form, leaves) : NULL;
    PyObject *item = structure_build(form, leaves);
    if (key)
      check_python(PyDict_SetItem(built, key, item) == 0);
    else
      PySequence_Fast_ITEMS(built)[i] = Py_NewRef(item);
  }
  return named ? own(PyObject_CallMethod(named, "_make", "(O)", built)) : built;
}
