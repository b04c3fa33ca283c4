// Between Python's calls, references and exceptions and the core's scopes.
#include "bindings/core.h"

enum { USUAL_DEPTH = 4, STACK_RESERVE = 256 << 10 };

PyObject *error_classes[ERROR_KIND_COUNT], *tensor_error;

typedef struct {
  Body body;
  Call call;
  int depth;
  PyObject *result;
} Invocation;

typedef struct {
  int depth;
  bool is_in_core;
  FloatMode mode; // the caller's own, while it is in the core
} Caller;

static _Thread_local Caller thread_caller;

static void enter_core(Caller *caller) {
  caller->mode = float_mode_swap(STANDARD_FLOAT_MODE);
  caller->is_in_core = true;
}

static void leave_core(Caller *caller) {
  float_mode_swap(&caller->mode);
  caller->is_in_core = false;
}

// Callbacks that call back in can use up a thread's stack before Python's own limit stops them.
static void check_stack(void) {
  Stack stack = thread_stack();
  if ((uintptr_t)__builtin_frame_address(0) - stack.lowest < MIN(stack.bytes / 2, STACK_RESERVE))
    fail(ERROR_RECURSION, "callbacks into uopc are nested too deeply for this thread's stack");
}

static void invoke(void *data) {
  Invocation *invocation = data;
  if (invocation->depth > USUAL_DEPTH) check_stack();
  invocation->result = invocation->body(&invocation->call);
}

static inline PyObject *run_guarded(Body body, Call call, PyObject *value_error) {
  Caller *caller = &thread_caller;
  bool is_entry = !caller->is_in_core;
  if (is_entry) enter_core(caller);
  Invocation invocation = {body, call, ++caller->depth, NULL};
  ErrorKind error = scope_run(invoke, &invocation);
  caller->depth--;
  if (is_entry) leave_core(caller);
  if (error > ERROR_HOST)
    PyErr_Format(error == ERROR_VALUE ? value_error : error_classes[error], "%s", error_message());
  return invocation.result;
}

PyObject *guarded(Body body, PyObject *self, PyObject *const *args, Py_ssize_t count,
                  PyObject *keywords) {
  return run_guarded(body, (Call){self, args, count, keywords}, PyExc_ValueError);
}

PyObject *guarded_tensor_op(Body body, PyObject *self, PyObject *const *args, Py_ssize_t count,
                            PyObject *keywords) {
  return run_guarded(body, (Call){self, args, count, keywords}, tensor_error);
}

typedef struct {
  Body body;
  PyObject *args, *keywords;
} DictCall;

static PyObject *flatten_call(const Call *outer) {
  const DictCall *given = (const DictCall *)outer->args;
  Py_ssize_t count = PyTuple_GET_SIZE(given->args);
  if (!given->keywords)
    return given->body(&(Call){outer->self, PySequence_Fast_ITEMS(given->args), count, NULL});
  PyObject *all =
      own(PySequence_Concat(given->args, items_of(own(PyDict_Values(given->keywords)))));
  return given->body(
      &(Call){outer->self, PySequence_Fast_ITEMS(all), count, items_of(given->keywords)});
}

PyObject *guarded_with_dict(Body body, PyObject *self, PyObject *args, PyObject *keywords) {
  return guarded(flatten_call, self, (PyObject *const *)&(DictCall){body, args, keywords}, 0, NULL);
}

PyObject *call_back(PyObject *function, PyObject *args, PyObject *keywords) {
  leave_core(&thread_caller);
  PyObject *result = PyObject_Call(function, args, keywords);
  enter_core(&thread_caller);
  return result;
}

PyObject *call_back_with_vector(PyObject *function, PyObject *const *args, size_t count,
                                PyObject *keywords) {
  leave_core(&thread_caller);
  PyObject *result = PyObject_Vectorcall(function, args, count, keywords);
  enter_core(&thread_caller);
  return result;
}

METHOD(in_standard_float_mode) {
  if (!call->count) fail(ERROR_TYPE, "in_standard_float_mode() needs a function to call");
  return PyObject_Vectorcall(call->args[0], call->args + 1, (size_t)call->count - 1,
                             call->keywords);
}

PyMethodDef guard_functions[] = {ENTRY("in_standard_float_mode", in_standard_float_mode, NULL),
                                 {0}};

void check_python(bool is_ok) {
  if (!is_ok) fail(ERROR_HOST, "a Python exception is pending");
}

PyObject *checked(PyObject *object) {
  check_python(object);
  return object;
}

static void drop_reference(void *object) { Py_DECREF((PyObject *)object); }

PyObject *own(PyObject *object) {
  defer(drop_reference, checked(object));
  return object;
}

// The position of `name` among the signature's parameters, or how many there are.
static Py_ssize_t find_parameter(const char *signature, const char *name, Py_ssize_t *required) {
  Py_ssize_t position = 0;
  *required = -1;
  for (const char *at = strchr(signature, '(') + 1; *at != ')' && *at != ']'; position++) {
    if (*at == '[') *required = position;
    at += *at == '[';
    const char *start = at;
    while (*at != ',' && *at != ']' && *at != ')') at++;
    if (name && strncmp(start, name, at - start) == 0 && !name[at - start]) return position;
    at += *at == ',' ? 2 : 0;
  }
  if (*required < 0) *required = position;
  return position;
}

typedef struct {
  const char *signature;
  Py_ssize_t required, total;
} Arity;

// Reading a signature takes as long as a small call does, so the latest are kept by address.
static Arity arity_of(const char *signature) {
  static Arity known[64];
  Arity *arity = &known[(uintptr_t)signature / 8 % COUNT_OF(known)];
  if (arity->signature != signature) {
    arity->total = find_parameter(signature, NULL, &arity->required);
    arity->signature = signature;
  }
  return *arity;
}

void unpack(const Call *call, const char *signature, PyObject **values) {
  Arity arity = arity_of(signature);
  Py_ssize_t required = arity.required, total = arity.total, ignored;
  if (call->count > total) fail(ERROR_TYPE, "%s was given %zd arguments", signature, call->count);
  for (Py_ssize_t i = 0; i < total; i++) values[i] = i < call->count ? call->args[i] : NULL;
  for (Py_ssize_t i = 0; call->keywords && i < PyTuple_GET_SIZE(call->keywords); i++) {
    const char *name = string_of(PyTuple_GET_ITEM(call->keywords, i));
    Py_ssize_t position = find_parameter(signature, name, &ignored);
    if (position == total || values[position])
      fail(ERROR_TYPE, "%s got an unknown or repeated argument '%s'", signature, name);
    values[position] = call->args[call->count + i];
  }
  for (Py_ssize_t i = 0; i < required; i++)
    if (!values[i]) fail(ERROR_TYPE, "%s is missing argument %zd", signature, i + 1);
}

void wrong_type(const char *wanted, PyObject *given) {
  // With its module, since PyTorch's class is also called Tensor.
  PyTypeObject *type = Py_TYPE(given);
  if (strchr(type->tp_name, '.') || !(type->tp_flags & Py_TPFLAGS_HEAPTYPE))
    fail(ERROR_TYPE, "expected %s, got %s", wanted, type->tp_name);
  PyObject *module = own(PyObject_GetAttrString((PyObject *)type, "__module__"));
  fail(ERROR_TYPE, "expected %s, got %s.%s", wanted, string_of(own(PyObject_Str(module))),
       type->tp_name);
}

bool truth_of(PyObject *value, bool otherwise) {
  int truth = value ? PyObject_IsTrue(value) : otherwise;
  check_python(truth >= 0);
  return truth;
}

int64_t integer_of(PyObject *value) {
  long long integer = PyLong_AsLongLong(value);
  check_python(integer != -1 || !PyErr_Occurred());
  return integer;
}

const char *string_of(PyObject *value) {
  if (!PyUnicode_Check(value)) wrong_type("a str", value);
  Py_ssize_t length;
  const char *string = PyUnicode_AsUTF8AndSize(value, &length);
  check_python(string);
  if (strlen(string) != (size_t)length)
    fail(ERROR_VALUE, "the text that starts '%.40s' has a null character in it", string);
  return string;
}

PyObject *items_of(PyObject *iterable) { return own(PySequence_Tuple(iterable)); }

void wrapper_dealloc(PyObject *self) {
  Wrapper *wrapper = (Wrapper *)self;
  Object *object = wrapper->object;
  object->wrapper = NULL; // first, or a weak reference's callback could be handed this wrapper
  if (wrapper->weak_references) PyObject_ClearWeakRefs(self);
  Py_TYPE(self)->tp_free(self);
  release(object);
}

PyObject *wrap(PyTypeObject *type, void *pointer) {
  Object *object = pointer;
  if (object->wrapper) return Py_NewRef(object->wrapper);
  Wrapper *wrapper = (Wrapper *)checked(
      PyType_IS_GC(type) ? type->tp_alloc(type, 0) : (PyObject *)PyObject_New(Wrapper, type));
  wrapper->object = retain(object);
  wrapper->weak_references = NULL;
  return object->wrapper = wrapper;
}

void *unwrap(PyTypeObject *type, PyObject *value) {
  if (!Py_IS_TYPE(value, type))
    wrong_type(format_string("a %s", strrchr(type->tp_name, '.') + 1), value);
  return wrapped(value);
}

static void *unlock(void) { return PyEval_SaveThread(); }
static void relock(void *token) { PyEval_RestoreThread(token); }

static void poll_signals(void) {
  leave_core(&thread_caller);
  int status = PyErr_CheckSignals();
  enter_core(&thread_caller);
  check_python(status == 0);
}

static const char *describe_foreign(void *value) { return string_of(own(PyObject_Repr(value))); }

static const char *package_folder(size_t index) {
  PyObject *path = PySys_GetObject("path");
  if (!path || !PyList_Check(path) || index >= (size_t)PyList_GET_SIZE(path)) return NULL;
  PyObject *folder = PyList_GET_ITEM(path, index);
  return PyUnicode_Check(folder) ? PyBytes_AS_STRING(own(PyUnicode_EncodeFSDefault(folder))) : "";
}

void install_host(void) {
  host = (Host){unlock,         relock,           poll_signals,
                drop_reference, describe_foreign, run_python_routine,
                package_folder};
}
