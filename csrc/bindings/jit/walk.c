#include "bindings/jit/walk.h"

#include <frameobject.h>  // Python.h lacks it in 3.10,
#include <structmember.h> // and this before 3.12

// Past these, checking would cost more than running most functions does.
enum { MOST_SLOTS = 1 << 18, MOST_BYTES = 64 << 20 };

// How code names an attribute. One that is only ever called cannot be a plain value.
typedef enum { USE_NONE, USE_CALLED, USE_READ } Use;
// The groups that _purity.names_in() gives.
enum {
  NAMES_GLOBAL,
  NAMES_READ,
  NAMES_CALLED,
  NAMES_BARE,
  NAMES_IMPORTED,
  NAMES_REFLECTING,
  NAMES_UNGUARDED
};

typedef struct {
  PyObject *value; // owned, so that no address is used twice during the walk
  bool is_followed;
  bool is_named; // a global or a module's attribute, which only Python code calls
} Slot;

// The tables are Python's, since they outlast the scopes that fill them. A number in one is a slot
// or an address.
enum {
  SEEN,       // address -> slot
  NAMESPACES, // address of a dict -> slot
  ENTRIES,    // (slot of a dict, name) -> slot
  MODULES,    // slot of a module's dict -> its Trust
  USES,       // name -> Use
  BARE,       // names whose values code does more with than take an attribute
  HOLDERS,    // slot of a module -> whether that has been followed whole
  WAITING,    // name, or address of code -> slots
  STARTED,    // address of code -> (code, its module's name)
  COVERED,    // address of code whose function was followed -> its Trust
  BUILTINS,   // address of a definition -> Verdict
  TRUSTS,     // address of a function's globals -> Trust
  INPUTS,     // serials of the holders that have been read or set
  TABLE_COUNT
};

struct Walk {
  const JitCall *call;
  StateGuard *guard;
  PyObject *purity, *obstacle, *tables[TABLE_COUNT];
  PyObject *impure; // the name of a builtin that is harmless only if no C code calls it
  Slot *slots;
  uint32_t *queue;
  size_t slot_count, queue_count, queue_done;
  bool reflects, has_caller, has_array_view;
};

static PyObject *number(uintptr_t value) { return own(PyLong_FromSize_t(value)); }
static PyObject *address(const void *pointer) { return number((uintptr_t)pointer); }
static PyObject *interned(const char *text) { return own(PyUnicode_InternFromString(text)); }

static PyObject *get(const Walk *walk, int table, PyObject *key) {
  return PyDict_GetItem(walk->tables[table], key);
}

static ptrdiff_t get_number(const Walk *walk, int table, PyObject *key) {
  PyObject *found = get(walk, table, key);
  return found ? PyLong_AsSsize_t(found) : -1;
}

static void put(Walk *walk, int table, PyObject *key, PyObject *value) {
  check_python(PyDict_SetItem(walk->tables[table], key, value) == 0);
}

static PyObject *keep(Walk *walk, PyObject *object) {
  if (object) check_python(PyList_Append(walk->guard->objects, object) == 0);
  return object;
}

static int ask(const Walk *walk, const char *question, PyObject *first, PyObject *second) {
  return (int)integer_of(
      own(PyObject_CallMethodObjArgs(walk->purity, interned(question), first, second, NULL)));
}

void walk_refuse(Walk *walk, const char *reason) {
  if (!walk->obstacle) walk->obstacle = checked(PyUnicode_FromFormat("%s", reason));
}

static void refuse_slot(Walk *walk, size_t slot, const char *what) {
  walk_refuse(walk, format_string("it uses %s, %s", state_path(walk->guard, slot), what));
}

static const char *shown(PyObject *name) {
  return PyBytes_AS_STRING(own(PyUnicode_AsEncodedString(name, "utf-8", "backslashreplace")));
}

static PyObject *module_name(PyObject *dict, const char *key) {
  PyObject *name = PyDict_GetItemString(dict, key);
  return name && PyUnicode_CheckExact(name) ? name : interned("");
}

static Trust trust_of_function(Walk *walk, PyObject *function) {
  PyObject *globals = PyFunction_GET_GLOBALS(function), *key = address(globals);
  if (!get(walk, TRUSTS, key))
    put(walk, TRUSTS, key, number(ask(walk, "trust", module_name(globals, "__name__"), NULL)));
  return (Trust)get_number(walk, TRUSTS, key);
}

static Trust trust_of_class(const Walk *walk, PyTypeObject *type) {
  if (!PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE)) return TRUST_LIBRARY;
  return ask(walk, "trust", module_name(type->tp_dict, "__module__"), NULL);
}

// All classes that Python code defines show themselves to the collector in the same way.
static bool is_python_class(const PyTypeObject *type) {
  return type->tp_traverse == ((PyTypeObject *)error_classes[ERROR_JIT])->tp_traverse &&
         (type->tp_flags & Py_TPFLAGS_HEAPTYPE);
}

static bool is_special(PyObject *name) {
  return PyUnicode_GET_LENGTH(name) > 4 && PyUnicode_READ_CHAR(name, 0) == '_' &&
         PyUnicode_READ_CHAR(name, 1) == '_';
}

static bool is_code(PyObject *value) {
  return PyCallable_Check(value) || Py_TYPE(value)->tp_descr_get;
}

// Slots and checks

static uint32_t add_slot(Walk *walk, PyObject *value, size_t parent) {
  HEAP_PUSH(walk->guard->origins, walk->guard->slot_count, ((Origin){.parent = (uint32_t)parent}));
  HEAP_PUSH(walk->slots, walk->slot_count, ((Slot){.value = value}));
  Py_XINCREF(value);
  return (uint32_t)walk->slot_count - 1;
}

static void label(Walk *walk, size_t slot, Route route, PyObject *name) {
  walk->guard->origins[slot].route = route;
  walk->guard->origins[slot].name = keep(walk, name);
}

static Check *add_check(Walk *walk, size_t slot, Check check) {
  check.slot = (uint32_t)slot;
  HEAP_PUSH(walk->guard->checks, walk->guard->check_count, check);
  return &walk->guard->checks[walk->guard->check_count - 1];
}

static PyObject *value_in(const Walk *walk, size_t slot) { return walk->slots[slot].value; }

static void follow(Walk *walk, size_t slot) {
  if (walk->slots[slot].is_followed) return;
  walk->slots[slot].is_followed = true;
  HEAP_PUSH(walk->queue, walk->queue_count, (uint32_t)slot);
}

// Gives the check, with the slots that it fills. None of them is followed yet.
static Check add_parts(Walk *walk, size_t slot, Check check) {
  PyObject *object = value_in(walk, slot);
  size_t count = find_parts(&check, object, NULL, 0);
  if (count > 2 * FUNCTION_CELLS && walk->slot_count + count > MOST_SLOTS) {
    refuse_slot(walk, slot, "which holds too many objects to check");
    count = 0;
  }
  PyObject **parts = SCRATCH(PyObject *, count);
  find_parts(&check, object, parts, count);
  check.first = (uint32_t)walk->slot_count;
  check.count = (uint32_t)count;
  for (size_t i = 0; i < count; i++) add_slot(walk, parts[i], slot);
  return *add_check(walk, slot, check);
}

static Check follow_parts(Walk *walk, size_t slot, Check check) {
  check = add_parts(walk, slot, check);
  for (size_t i = 0; i < check.count; i++) follow(walk, check.first + i);
  return check;
}

static void add_same(Walk *walk, size_t slot) {
  add_check(walk, slot, (Check){CHECK_SAME, .object = keep(walk, value_in(walk, slot))});
}

static Check *add_traits(Walk *walk, size_t slot, CheckKind kind, Tensor *tensor) {
  Traits traits = tensor ? traits_of(tensor) : (Traits){0};
  Box *all = tensor ? TUPLE(arg_box(traits.tracker), arg_box(traits.device), arg_int(traits.flags),
                            arg_int((int64_t)tensor->serial), arg_bool(tensor->root))
                          .box
                    : NULL;
  uint32_t position = (uint32_t)(argument_position(&walk->call->given, tensor) + 1);
  Check *check = add_check(walk, slot, (Check){kind, .first = position});
  check->traits = retain(all);
  return check;
}

// Names

static void wait_for(Walk *walk, PyObject *key, size_t slot) {
  if (!get(walk, WAITING, key)) put(walk, WAITING, key, own(PyList_New(0)));
  check_python(PyList_Append(get(walk, WAITING, key), number(slot)) == 0);
}

static bool is_used(const Walk *walk, PyObject *name, PyObject *value) {
  ptrdiff_t use = get_number(walk, USES, name);
  return use == USE_READ || (use == USE_CALLED && value && is_code(value)) ||
         (walk->reflects && !is_special(name));
}

static void follow_when_named(Walk *walk, size_t slot, PyObject *name) {
  label(walk, slot, BY_ATTRIBUTE, name);
  if (is_used(walk, name, value_in(walk, slot)))
    follow(walk, slot);
  else
    wait_for(walk, name, slot);
}

// Whether a tensor has a grad can steer the function. The tensor waits under None.
static void note_grad(Walk *walk, size_t slot) {
  if (is_used(walk, interned("grad"), NULL))
    add_traits(walk, slot, CHECK_GRAD, tensor_in(value_in(walk, slot))->grad);
  else
    wait_for(walk, Py_None, slot);
}

static void wake(Walk *walk, PyObject *name) {
  PyObject *slots = get(walk, WAITING, name);
  for (Py_ssize_t i = 0; slots && i < PyList_GET_SIZE(slots); i++) {
    size_t slot = PyLong_AsSize_t(PyList_GET_ITEM(slots, i));
    if (is_used(walk, name, value_in(walk, slot))) follow(walk, slot);
  }
}

static void wake_grads(Walk *walk) {
  PyObject *slots = get(walk, WAITING, Py_None);
  if (!slots || !is_used(walk, interned("grad"), NULL)) return;
  own(Py_NewRef(slots));
  check_python(PyDict_DelItem(walk->tables[WAITING], Py_None) == 0);
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(slots); i++)
    note_grad(walk, PyLong_AsSize_t(PyList_GET_ITEM(slots, i)));
}

// The slot in which entries of this dict are looked up.
static size_t namespace_in(Walk *walk, size_t slot) {
  PyObject *dict = value_in(walk, slot);
  ptrdiff_t earlier = get_number(walk, NAMESPACES, address(dict));
  if (earlier >= 0) {
    add_check(walk, slot, (Check){CHECK_ALIAS, .first = (uint32_t)earlier});
    return (size_t)earlier;
  }
  if (!PyDict_CheckExact(dict)) refuse_slot(walk, slot, "whose globals are not a plain dict");
  add_check(walk, slot, (Check){CHECK_SAME, .object = dict});
  put(walk, NAMESPACES, address(dict), number(slot));
  return slot;
}

// Returns whether the dict has the name. That it has not is guarded too.
static bool follow_entry(Walk *walk, size_t namespace, PyObject *name, Route route) {
  PyObject *key = own(PyTuple_Pack(2, number(namespace), name));
  ptrdiff_t slot = get_number(walk, ENTRIES, key);
  if (slot < 0 && !walk->obstacle) {
    slot = follow_parts(walk, namespace, (Check){PARTS_ENTRY, .object = keep(walk, name)}).first;
    label(walk, (size_t)slot, route, name);
    walk->slots[slot].is_named = true;
    put(walk, ENTRIES, key, number((size_t)slot));
  }
  return slot >= 0 && value_in(walk, (size_t)slot);
}

// A trusted module's attributes are followed only by name.
static void follow_whole_module(Walk *walk, size_t namespace) {
  if (get_number(walk, MODULES, number(namespace)) == TRUST_FULL) return;
  PyObject *names = own(PyDict_Keys(value_in(walk, namespace)));
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(names); i++) {
    PyObject *name = PyList_GET_ITEM(names, i);
    if (!PyUnicode_CheckExact(name) || is_special(name)) continue;
    follow_entry(walk, namespace, name, BY_ATTRIBUTE);
    put(walk, BARE, name, Py_None);
  }
  add_parts(walk, namespace, (Check){.kind = PARTS_PAIRS}); // so that no name is added
}

// A module that is only ever written before a dot cannot be what getattr() is given.
static void follow_loose_modules(void *data) {
  Walk *walk = data;
  PyObject *key, *is_done;
  for (Py_ssize_t at = 0; PyDict_Next(walk->tables[HOLDERS], &at, &key, &is_done);) {
    size_t slot = PyLong_AsSize_t(key);
    if (is_done == Py_True || walk->obstacle ||
        (walk->slots[slot].is_named && !get(walk, BARE, walk->guard->origins[slot].name)))
      continue;
    put(walk, HOLDERS, key, Py_True);
    PyObject *dict = PyModule_GetDict(value_in(walk, slot));
    follow_whole_module(walk, (size_t)get_number(walk, NAMESPACES, address(dict)));
  }
}

static void use_name(Walk *walk, PyObject *name, Use use) {
  ptrdiff_t before = get_number(walk, USES, name);
  if (before >= (ptrdiff_t)use) return;
  put(walk, USES, name, number(use));
  wake(walk, name);
  PyObject *namespace;
  for (Py_ssize_t at = 0; before < 0 && PyDict_Next(walk->tables[MODULES], &at, &namespace, NULL);)
    follow_entry(walk, PyLong_AsSize_t(namespace), name, BY_ATTRIBUTE);
}

static void use_every_name(Walk *walk) {
  if (walk->reflects) return;
  walk->reflects = true;
  PyObject *key;
  for (Py_ssize_t at = 0; PyDict_Next(walk->tables[WAITING], &at, &key, NULL);)
    if (PyUnicode_Check(key)) wake(walk, key);
  wake_grads(walk);
}

// Functions

// A library's id() only keeps it from visiting an object twice. A user's could tell tensors apart.
static bool is_harmless(const char *name, ptrdiff_t trust) {
  return trust == TRUST_LIBRARY && strcmp(name, "id") == 0;
}

static void read_code(Walk *walk, PyObject *code, Trust trust, size_t globals, size_t builtins) {
  PyObject *groups = own(PyObject_CallMethod(walk->purity, "names_in", "(O)", code));
  for (Py_ssize_t group = 0; group < PyTuple_GET_SIZE(groups); group++) {
    PyObject *names = PyTuple_GET_ITEM(groups, group);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(names); i++) {
      PyObject *name = PyTuple_GET_ITEM(names, i);
      switch (group) {
      case NAMES_GLOBAL:
        if (!follow_entry(walk, globals, name, BY_NAME) && !is_harmless(shown(name), trust))
          follow_entry(walk, builtins, name, BY_NAME);
        break;
      case NAMES_READ: use_name(walk, name, USE_READ); break;
      case NAMES_CALLED: use_name(walk, name, USE_CALLED); break;
      case NAMES_BARE: put(walk, BARE, name, Py_None); break;
      case NAMES_IMPORTED: follow_entry(walk, SLOT_MODULES, name, BY_NAME); break;
      case NAMES_REFLECTING: use_every_name(walk); break;
      default: walk_refuse(walk, format_string("it uses %s", shown(name)));
      }
    }
  }
  wake_grads(walk);
}

// `first` is where the parts are of the function that has this code, or that defines it inside.
static void run_code(Walk *walk, PyObject *code, size_t first) {
  PyObject *function = value_in(walk, walk->guard->origins[first].parent);
  PyObject *name = own(PyObject_GetAttrString(code, "co_name"));
  Trust trust =
      ask(walk, "trust_function", module_name(PyFunction_GET_GLOBALS(function), "__name__"), name);
  put(walk, COVERED, address(code), number(trust));
  if (trust != trust_of_function(walk, function))
    walk_refuse(walk, format_string("it calls np.%s()", shown(name)));
  if (code == value_in(walk, first + FUNCTION_CODE)) {
    PyObject *cells = own(PyObject_GetAttrString(code, "co_freevars"));
    label(walk, first + FUNCTION_DEFAULTS, BY_ATTRIBUTE, interned("__defaults__"));
    label(walk, first + FUNCTION_KEYWORD_DEFAULTS, BY_ATTRIBUTE, interned("__kwdefaults__"));
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(cells); i++)
      label(walk, first + FUNCTION_CELLS + (size_t)i, BY_NAME, PyTuple_GET_ITEM(cells, i));
    size_t end = first + FUNCTION_CELLS + (size_t)PyTuple_GET_SIZE(cells);
    for (size_t slot = first + FUNCTION_DEFAULTS; slot < end; slot++) follow(walk, slot);
  }
  if (trust == TRUST_FULL) return;
  size_t globals = namespace_in(walk, first + FUNCTION_GLOBALS);
  read_code(walk, code, trust, globals, namespace_in(walk, first + FUNCTION_BUILTINS));
  PyObject *constants = own(PyObject_GetAttrString(code, "co_consts"));
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(constants); i++) {
    PyObject *inner = PyTuple_GET_ITEM(constants, i);
    if (!PyCode_Check(inner)) continue;
    if (get(walk, STARTED, address(inner)))
      run_code(walk, inner, first);
    else
      wait_for(walk, address(inner), first);
  }
}

static void visit_function(Walk *walk, size_t slot) {
  size_t first = add_parts(walk, slot, (Check){.kind = PARTS_FUNCTION}).first;
  PyObject *code = value_in(walk, first + FUNCTION_CODE);
  add_same(walk, first + FUNCTION_CODE);
  if (get(walk, STARTED, address(code)))
    run_code(walk, code, first);
  else
    wait_for(walk, address(code), first);
}

static Verdict judge_builtin(Walk *walk, PyObject *builtin) {
  const PyCFunctionObject *function = (PyCFunctionObject *)builtin;
  PyObject *key = address(function->m_ml);
  if (!get(walk, BUILTINS, key))
    put(walk, BUILTINS, key,
        number(ask(walk, "judge_builtin", builtin, function->m_self ? function->m_self : Py_None)));
  return (Verdict)get_number(walk, BUILTINS, key);
}

static void note_verdict(Walk *walk, size_t slot, Verdict verdict) {
  if (verdict == VERDICT_REFLECTS) use_every_name(walk);
  walk->has_caller |= verdict == VERDICT_CALLS;
  if (verdict == VERDICT_IMPURE) refuse_slot(walk, slot, "which may depend on or change anything");
}

// As in `if verbose: print(...)`, a named builtin is an obstacle only once it is called.
static void visit_free_builtin(Walk *walk, size_t slot) {
  Verdict verdict = judge_builtin(walk, value_in(walk, slot));
  add_same(walk, slot);
  if (verdict != VERDICT_IMPURE || !walk->slots[slot].is_named)
    note_verdict(walk, slot, verdict);
  else
    Py_XSETREF(walk->impure, checked(PyUnicode_FromFormat("%s", state_path(walk->guard, slot))));
}

// Classes

static void visit(Walk *walk, size_t slot);

static void visit_type_of(Walk *walk, size_t slot) {
  PyTypeObject *type = Py_TYPE(value_in(walk, slot));
  if (!PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) || get(walk, SEEN, address(type))) return;
  if (!is_python_class(type)) {
    put(walk, SEEN, address(keep(walk, (PyObject *)type)), number(slot));
    return;
  }
  size_t part = add_parts(walk, slot, (Check){.kind = PARTS_TYPE}).first;
  walk->slots[part].is_followed = true;
  visit(walk, part); // at once, because later checks rely on the layout
}

static bool is_atom(const PyTypeObject *type) {
  return type == &PyLong_Type || type == &PyFloat_Type || type == &PyUnicode_Type ||
         type == &PyBytes_Type || type == &PyComplex_Type || type == &PyRange_Type;
}

static bool wraps_function(PyObject *value) {
  return Py_IS_TYPE(value, &PyProperty_Type) || Py_IS_TYPE(value, &PyClassMethod_Type) ||
         Py_IS_TYPE(value, &PyStaticMethod_Type);
}

// Whether a member of a trusted class is the library's own, and leads to no state.
static bool is_fixed(Walk *walk, PyObject *name, PyObject *value) {
  if (wraps_function(value)) {
    const char *field = Py_IS_TYPE(value, &PyProperty_Type) ? "fget" : "__func__";
    value = own(PyObject_GetAttrString(value, field));
  }
  if (PyFunction_Check(value)) return trust_of_function(walk, value) == TRUST_FULL;
  PyTypeObject *type = Py_TYPE(value);
  return is_atom(type) || type == &PyGetSetDescr_Type || type == &PyMethodDescr_Type ||
         type == &PyWrapperDescr_Type || (is_special(name) && !is_code(value)) ||
         (type->tp_descr_get && trust_of_class(walk, type) == TRUST_FULL);
}

// Python calls special methods without naming them, and trusted code's names are not read.
static void add_member(Walk *walk, size_t slot, PyObject *name, bool is_trusted) {
  PyObject *value = value_in(walk, slot);
  follow_when_named(walk, slot, name);
  if ((is_trusted || is_special(name)) && is_code(value) && !Py_IS_TYPE(value, &PyGetSetDescr_Type))
    follow(walk, slot);
}

static void visit_class(Walk *walk, size_t slot) {
  PyTypeObject *type = (PyTypeObject *)value_in(walk, slot);
  size_t first = walk->slot_count, count = 0, index = walk->guard->check_count;
  Check *check = add_check(walk, slot, (Check){CHECK_CLASS, .first = (uint32_t)first});
  ClassRecord *record = check->record = heap_alloc(sizeof *record);
  record->reference = keep(walk, own(PyWeakref_NewRef((PyObject *)type, NULL)));
  PyObject *bases = own(Py_NewRef(type->tp_mro));
  record->bases = bases;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(bases); i++) {
    PyTypeObject *base = (PyTypeObject *)PyTuple_GET_ITEM(bases, i);
    if (!is_python_class(base) && ask(walk, "judge", (PyObject *)base, NULL) == VERDICT_IMPURE)
      refuse_slot(walk, slot, format_string("whose class is based on %.80s", base->tp_name));
    if (!PyType_HasFeature(base, Py_TPFLAGS_HEAPTYPE)) continue;
    bool is_trusted = trust_of_class(walk, base) == TRUST_FULL;
    PyObject *entries = own(PyDict_Copy(base->tp_dict)), *name, *value;
    for (Py_ssize_t at = 0; PyDict_Next(entries, &at, &name, &value);) {
      bool fixes = !is_python_class(base) || !PyUnicode_CheckExact(name) ||
                   (is_trusted && is_fixed(walk, name, value));
      struct ClassEntry entry = {keep(walk, name), fixes ? keep(walk, value) : NULL};
      HEAP_PUSH(record->entries, record->entry_count, entry);
      if (fixes) continue;
      HEAP_PUSH(record->members, count, value);
      add_member(walk, add_slot(walk, value, slot), name, is_trusted);
    }
  }
  walk->guard->checks[index].count = (uint32_t)count;
  visit_type_of(walk, slot);
}

// Instances

static void visit_module(Walk *walk, size_t slot) {
  size_t part = add_parts(walk, slot, (Check){.kind = PARTS_TARGET}).first;
  size_t namespace = namespace_in(walk, part);
  Trust trust = ask(walk, "trust", module_name(value_in(walk, part), "__name__"), NULL);
  put(walk, MODULES, number(namespace), number(trust));
  if (trust != TRUST_FULL) follow_entry(walk, namespace, interned("__getattr__"), BY_ATTRIBUTE);
  PyObject *name;
  for (Py_ssize_t at = 0; PyDict_Next(walk->tables[USES], &at, &name, NULL);)
    follow_entry(walk, namespace, name, BY_ATTRIBUTE);
}

static void visit_dict(Walk *walk, size_t slot) {
  Check pairs = follow_parts(walk, slot, (Check){.kind = PARTS_PAIRS});
  for (size_t key = pairs.first; key < pairs.first + pairs.count; key += 2)
    if (PyUnicode_CheckExact(value_in(walk, key)))
      label(walk, key + 1, BY_KEY, value_in(walk, key));
}

static void visit_sequence(Walk *walk, size_t slot) {
  Check items = follow_parts(walk, slot, (Check){.kind = PARTS_ITEMS});
  for (uint32_t i = 0; i < items.count; i++)
    walk->guard->origins[items.first + i] = (Origin){BY_INDEX, (uint32_t)slot, i, NULL};
}

static void visit_array(Walk *walk, size_t slot) {
  PyObject *snapshot = array_snapshot(value_in(walk, slot), MOST_BYTES - walk->guard->bytes);
  if (!snapshot) {
    refuse_slot(walk, slot, "an array that is too large to compare, or not of numbers");
    return;
  }
  PyObject *array = value_in(walk, slot);
  walk->has_array_view |=
      PyMemoryView_Check(array) ||
      (is_array(array) && own(PyObject_GetAttrString(array, "base")) != Py_None);
  add_check(walk, slot, (Check){CHECK_BYTES, .object = keep(walk, own(snapshot))});
  walk->guard->bytes = MIN(walk->guard->bytes + (size_t)PyBytes_GET_SIZE(snapshot), MOST_BYTES);
}

static void visit_tensor(Walk *walk, size_t slot) {
  Tensor *tensor = tensor_in(value_in(walk, slot));
  if (!tensor) {
    refuse_slot(walk, slot, "a Tensor that has not been initialised");
    return;
  }
  sever_if_alone(tensor); // as recording would
  add_traits(walk, slot, CHECK_TENSOR, tensor);
  note_grad(walk, slot);
  ptrdiff_t position = argument_position(&walk->call->given, tensor);
  if (position >= 0)
    HEAP_PUSH(walk->guard->captured, walk->guard->captured_count, (uint32_t)position);
}

// `is_whole` if code whose names are not read may use any attribute.
static void visit_attributes(Walk *walk, size_t slot, bool is_whole) {
  PyTypeObject *type = Py_TYPE(value_in(walk, slot));
  for (PyTypeObject *base = type; is_python_class(base); base = base->tp_base) {
    if (!base->tp_members || !base->tp_members->name) continue;
    Check members = add_parts(walk, slot, (Check){PARTS_SLOTS, .type = base});
    for (size_t i = 0; i < members.count; i++) {
      PyObject *name = interned(base->tp_members[i].name);
      follow_when_named(walk, members.first + i, name);
      if (is_whole && !is_special(name)) follow(walk, members.first + i);
    }
  }
  if (!type->tp_dictoffset) return;
  Check pairs = add_parts(walk, slot, (Check){.kind = PARTS_ATTRIBUTES});
  for (size_t key = pairs.first; key < pairs.first + pairs.count; key += 2) {
    PyObject *name = value_in(walk, key);
    follow(walk, key);
    if (PyUnicode_CheckExact(name)) follow_when_named(walk, key + 1, name);
    if (!PyUnicode_CheckExact(name) || (is_whole && !is_special(name))) follow(walk, key + 1);
  }
}

// What the part of an object holds that `base`, its nearest class in C, gives it.
static void visit_contents(Walk *walk, size_t slot, PyTypeObject *base, Verdict verdict) {
  PyObject *value = value_in(walk, slot);
  if (PyDict_Check(value)) visit_dict(walk, slot);
  if (verdict == VERDICT_CONTAINER) {
    Check parts = follow_parts(walk, slot, (Check){PARTS_REFERENTS, .type = base});
    for (size_t part = parts.first; PyMethod_Check(value) && part < parts.first + parts.count;
         part++)
      if (value_in(walk, part) == PyMethod_GET_SELF(value))
        label(walk, part, BY_NAME, interned("self"));
  } else if (verdict == VERDICT_ARRAY || verdict == VERDICT_NUMBER) {
    visit_array(walk, slot);
  } else if (is_atom(base)) {
    add_check(walk, slot, (Check){CHECK_EQUAL, .type = base, .object = keep(walk, value)});
  } else if (PyTuple_Check(value) || PyList_Check(value)) {
    visit_sequence(walk, slot);
  } else if (PyFunction_Check(value)) {
    visit_function(walk, slot);
  } else if (is_tensor(value)) {
    visit_tensor(walk, slot);
  } else if (base == &SourceType) {
    add_check(walk, slot, (Check){CHECK_SOURCE, .version = latest_version(value)});
    follow_parts(walk, slot, (Check){.kind = PARTS_INDEXED});
  } else if (base != &PyBaseObject_Type && base != &PyDict_Type && verdict != VERDICT_INERT) {
    follow_parts(walk, slot, (Check){.kind = PARTS_TARGET});
  }
}

// Whether the walk understands the base without asking.
static bool is_familiar(PyObject *value, const PyTypeObject *base) {
  return base == &PyBaseObject_Type || base == &PyDict_Type || base == &PyList_Type ||
         base == &PyFunction_Type || base == &TensorType || base == &JitType ||
         base == &SourceType || base == &PyModule_Type || is_atom(base) || PyTuple_Check(value) ||
         PyCell_Check(value) || PyWeakref_CheckRef(value) || PyContextVar_CheckExact(value) ||
         PyCFunction_Check(value);
}

// An equal copy does as well as the object, unless objects of its kind equal only themselves. A
// recording may share an array's memory, and reads the very tensors that it saw.
static bool may_move(PyObject *value, Verdict verdict) {
  return Py_TYPE(value)->tp_richcompare != PyBaseObject_Type.tp_richcompare &&
         verdict != VERDICT_ARRAY && verdict != VERDICT_INERT && !is_tensor(value);
}

static void visit_instance(Walk *walk, size_t slot) {
  PyObject *value = value_in(walk, slot);
  PyTypeObject *type = Py_TYPE(value), *base = type;
  while (is_python_class(base)) base = base->tp_base;
  if (base != type && base->tp_basicsize == sizeof(PyObject)) base = &PyBaseObject_Type; // Generic
  Verdict verdict = VERDICT_UNKNOWN;
  if (PyCFunction_Check(value)) note_verdict(walk, slot, judge_builtin(walk, value));
  if (!is_familiar(value, base)) {
    note_verdict(walk, slot, verdict = ask(walk, "judge", value, NULL));
    if (verdict == VERDICT_UNKNOWN)
      refuse_slot(walk, slot, format_string("a %.80s, whose state is hidden", type->tp_name));
    if (verdict < VERDICT_INERT) {
      add_same(walk, slot);
      return;
    }
  }
  put(walk, SEEN, address(value), number(slot));
  add_check(walk, slot,
            (Check){CHECK_OBJECT, may_move(value, verdict), .type = type, .object = value});
  visit_type_of(walk, slot);
  if (PyModule_Check(value)) {
    visit_module(walk, slot);
    return;
  }
  bool is_whole = strcmp(base->tp_name, "types.SimpleNamespace") == 0 ||
                  (base != type && base != &TensorType && base != &JitType &&
                   trust_of_class(walk, type) == TRUST_FULL);
  visit_attributes(walk, slot, is_whole);
  visit_contents(walk, slot, base, verdict);
}

// A trusted class may promise this of its instances, and of all that they hold.
static bool never_changes(Walk *walk, PyTypeObject *type) {
  return is_python_class(type) && PyDict_GetItemString(type->tp_dict, "_never_changes") &&
         trust_of_class(walk, type) == TRUST_FULL;
}

static void visit(Walk *walk, size_t slot) {
  PyObject *value = value_in(walk, slot);
  PyObject *owner = value && PyCFunction_Check(value) ? PyCFunction_GET_SELF(value) : NULL;
  if (value && PyModule_Check(value)) put(walk, HOLDERS, number(slot), Py_False);
  if (!value || value == Py_None || PyBool_Check(value) || never_changes(walk, Py_TYPE(value))) {
    add_same(walk, slot);
  } else if (is_atom(Py_TYPE(value))) {
    add_check(walk, slot,
              (Check){CHECK_EQUAL, .type = Py_TYPE(value), .object = keep(walk, value)});
  } else if (PyType_Check(value) && !is_python_class((PyTypeObject *)value)) {
    add_same(walk, slot);
    note_verdict(walk, slot, ask(walk, "judge", value, NULL));
  } else if (PyCFunction_Check(value) && (!owner || PyModule_Check(owner))) {
    visit_free_builtin(walk, slot);
  } else if (get(walk, SEEN, address(value))) {
    add_check(walk, slot,
              (Check){CHECK_ALIAS, .first = (uint32_t)get_number(walk, SEEN, address(value))});
  } else if (PyType_Check(value)) {
    put(walk, SEEN, address(value), number(slot));
    visit_class(walk, slot);
  } else {
    visit_instance(walk, slot);
  }
}

// A tensor argument's traits are in the key, and any tensor with those will do.
static void visit_argument(Walk *walk, size_t slot) {
  if (has_attributes(value_in(walk, slot))) refuse_slot(walk, slot, "a Tensor with attributes");
  PyTypeObject *type = Py_TYPE(value_in(walk, slot));
  add_check(walk, slot, (Check){CHECK_ARGUMENT, .type = type});
  visit_type_of(walk, slot);
  note_grad(walk, slot);
  for (; is_python_class(type); type = type->tp_base)
    if (type->tp_members && type->tp_members->name) refuse_slot(walk, slot, "a Tensor with slots");
}

static void visit_next(void *data) {
  Walk *walk = data;
  visit(walk, walk->queue[walk->queue_done++]);
}

static void drain(Walk *walk) {
  do {
    while (walk->queue_done < walk->queue_count && !walk->obstacle) {
      scope_nest(visit_next, walk);
      if (walk->slot_count > MOST_SLOTS) walk_refuse(walk, "it reaches too many objects to check");
    }
    if (walk->reflects) scope_nest(follow_loose_modules, walk);
  } while (walk->queue_done < walk->queue_count && !walk->obstacle);
}

static void end_walk(void *data) {
  Walk *walk = data;
  for (size_t i = 0; i < walk->slot_count; i++) Py_XDECREF(walk->slots[i].value);
  for (size_t i = 0; i < TABLE_COUNT; i++) Py_XDECREF(walk->tables[i]);
  Py_XDECREF(walk->obstacle);
  Py_XDECREF(walk->impure);
  free(walk->slots);
  free(walk->queue);
}

Walk *walk_start(const JitCall *call) {
  Walk *walk = SCRATCH(Walk, 1);
  walk->call = call;
  walk->guard = state_guard_new();
  walk->purity = own(PyImport_ImportModule("uopc.engine._purity"));
  defer(end_walk, walk);
  for (size_t i = 0; i < TABLE_COUNT; i++) walk->tables[i] = checked(PyDict_New());
  label(walk, add_slot(walk, call->function, 0), BY_NAME, interned("fxn"));
  label(walk, add_slot(walk, PyImport_GetModuleDict(), 0), BY_NAME, interned("sys.modules"));
  follow(walk, SLOT_FUNCTION);
  for (size_t i = 0; i < call->structure.leaves.count; i++)
    label(walk, add_slot(walk, call->structure.leaves.items[i], 0), BY_NAME,
          interned("<argument>"));
  for (size_t i = 0; i < call->structure.leaves.count; i++) {
    PyObject *leaf = call->structure.leaves.items[i];
    if (is_tensor(leaf))
      visit_argument(walk, SLOT_LEAVES + i);
    else if (!is_in_key(leaf))
      follow(walk, SLOT_LEAVES + i);
  }
  drain(walk);
  return walk;
}

static PyObject *globals_of(PyFrameObject *frame) {
#if PY_VERSION_HEX >= 0x030B0000
  return own(PyFrame_GetGlobals(frame));
#else
  return frame->f_globals;
#endif
}

void walk_enter(Walk *walk, PyFrameObject *frame) {
  PyObject *code = own((PyObject *)PyFrame_GetCode(frame)), *key = address(code);
  if (get(walk, STARTED, key)) return;
  put(walk, STARTED, key, own(PyTuple_Pack(2, code, module_name(globals_of(frame), "__name__"))));
  PyObject *functions = get(walk, WAITING, key);
  for (Py_ssize_t i = 0; functions && i < PyList_GET_SIZE(functions); i++)
    run_code(walk, code, PyLong_AsSize_t(PyList_GET_ITEM(functions, i)));
  drain(walk);
}

// Trusted code may call what it likes, but for a builtin that it may have been handed.
void walk_call_builtin(Walk *walk, PyFrameObject *frame, PyObject *builtin) {
  ptrdiff_t trust = get_number(walk, COVERED, address(own((PyObject *)PyFrame_GetCode(frame))));
  bool is_trusted = trust < 0 || trust == TRUST_FULL;
  if (is_trusted && !get(walk, BUILTINS, address(((PyCFunctionObject *)builtin)->m_ml))) return;
  if (is_harmless(((PyCFunctionObject *)builtin)->m_ml->ml_name, trust)) return;
  if (judge_builtin(walk, builtin) == VERDICT_IMPURE)
    walk_refuse(walk, format_string("it calls %.80s()",
                                    shown(own(PyObject_GetAttrString(builtin, "__qualname__")))));
}

// What a Param was set to before the call matters only if that is read.
void walk_use_input(Walk *walk, const Source *input, Tensor *holder, bool is_read) {
  if (get(walk, INPUTS, number(holder->serial))) return;
  put(walk, INPUTS, number(holder->serial), Py_None);
  if (!is_read) return;
  size_t slot = add_slot(walk, NULL, 0);
  label(walk, slot, BY_NAME, own(PyUnicode_FromFormat("%s", source_title(input))));
  add_traits(walk, slot, CHECK_INPUT, holder->grad)->holder = retain(holder);
}

void walk_finish(Walk *walk) {
  if (walk->has_array_view && get_number(walk, USES, interned("base")) == USE_READ)
    walk_refuse(walk, "it may read the base of an array's view");
  if (walk->impure && walk->has_caller)
    walk_refuse(walk, format_string("it may call %s()", shown(walk->impure)));
  PyObject *key, *started;
  for (Py_ssize_t at = 0; PyDict_Next(walk->tables[STARTED], &at, &key, &started);) {
    if (get(walk, COVERED, key)) continue;
    PyObject *module = PyTuple_GET_ITEM(started, 1);
    PyObject *name = own(PyObject_GetAttrString(PyTuple_GET_ITEM(started, 0), "co_name"));
    if (ask(walk, "may_run_unseen", module, name)) continue;
    walk_refuse(walk, format_string("%.80s.%.80s() ran, by a way that cannot be guarded",
                                    shown(module), shown(name)));
  }
}

bool walk_has_reached(const Walk *walk, const PyObject *object) {
  return get(walk, SEEN, address(object));
}

StateGuard *walk_guard(const Walk *walk) { return walk->guard; }
PyObject *walk_obstacle(const Walk *walk) { return walk->obstacle; }
