// What the bindings share: the way into the core, and conversions.
//
// A body returns a new reference, and makes it last. It may fail() at any point before that, so
// every other reference that it gets goes through own().
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "uopc.h"

typedef struct {
  PyObject *self;
  PyObject *const *args;
  Py_ssize_t count;
  PyObject *keywords; // names of the arguments after the first `count`, or NULL
} Call;

typedef PyObject *(*Body)(const Call *call);

// Runs a body in a scope and the standard float mode, and turns a failure into an exception.
PyObject *guarded(Body body, PyObject *self, PyObject *const *args, Py_ssize_t count,
                  PyObject *keywords);
// The same, but ERROR_VALUE raises TensorError.
PyObject *guarded_tensor_op(Body body, PyObject *self, PyObject *const *args, Py_ssize_t count,
                            PyObject *keywords);
// The one that the entries defined below use. tensor/object.h changes it.
#define GUARD guarded
PyObject *guarded_with_dict(Body body, PyObject *self, PyObject *args, PyObject *keywords);

// PyObject_Call() and PyObject_Vectorcall() for a user's function, which runs in the user's float
// mode.
PyObject *call_back(PyObject *function, PyObject *args, PyObject *keywords);
PyObject *call_back_with_vector(PyObject *function, PyObject *const *args, size_t count,
                                PyObject *keywords);

#define METHOD(name)                                                                               \
  static PyObject *name##_body(const Call *call);                                                  \
  static PyObject *name(PyObject *self, PyObject *const *args, Py_ssize_t count,                   \
                        PyObject *keywords) {                                                      \
    return GUARD(name##_body, self, args, count, keywords);                                        \
  }                                                                                                \
  static PyObject *name##_body(__attribute__((unused)) const Call *call)
#define GETTER(name)                                                                               \
  static PyObject *name##_body(const Call *call);                                                  \
  static PyObject *name(PyObject *self, void *closure) {                                           \
    return GUARD(name##_body, self, (PyObject *const *)closure, 0, NULL);                          \
  }                                                                                                \
  static PyObject *name##_body(const Call *call)
#define UNARY(name)                                                                                \
  static PyObject *name##_body(const Call *call);                                                  \
  static PyObject *name(PyObject *self) { return GUARD(name##_body, self, NULL, 0, NULL); }        \
  static PyObject *name##_body(const Call *call)
#define CONSTRUCTOR(name)                                                                          \
  static PyObject *name##_body(const Call *call);                                                  \
  static PyObject *name(PyTypeObject *type, PyObject *args, PyObject *keywords) {                  \
    return guarded_with_dict(name##_body, (PyObject *)type, args, keywords);                       \
  }                                                                                                \
  static PyObject *name##_body(__attribute__((unused)) const Call *call)
// An operator's slot: `body` gets both operands as arguments, and `selector` in place of a count.
#define OPERATOR(name, body, selector)                                                             \
  static PyObject *name(PyObject *left, PyObject *right) {                                         \
    return GUARD(body, NULL, (PyObject *[]){left, right}, selector, NULL);                         \
  }

#define ENTRY_WITH(flags, name, function, doc)                                                     \
  { name, (PyCFunction)(void (*)(void))(function), METH_FASTCALL | METH_KEYWORDS | (flags), doc }
#define ENTRY(name, function, doc) ENTRY_WITH(0, name, function, doc)
#define STATIC_ENTRY(name, function, doc) ENTRY_WITH(METH_STATIC, name, function, doc)
#define PROPERTY(name, function, doc)                                                              \
  { name, function, NULL, doc, NULL }

// Fails with Python's pending exception if `object` is NULL.
PyObject *checked(PyObject *object);
// Also takes over the reference until the scope ends.
PyObject *own(PyObject *object);
void check_python(bool is_ok);

// Fills `values` by position and by name. `signature` is a literal like "load(a, b, [c, d])": those
// in brackets are left NULL if they are not given.
void unpack(const Call *call, const char *signature, PyObject **values);
static inline bool is_given(const PyObject *value) { return value && value != Py_None; }
bool truth_of(PyObject *value, bool otherwise);
int64_t integer_of(PyObject *value);
const char *string_of(PyObject *value);
// A tuple of an iterable's items, which no callback can change under us.
PyObject *items_of(PyObject *iterable);
_Noreturn void wrong_type(const char *wanted, PyObject *given);

// The Python object of anything that the core counts references to.
typedef struct {
  PyObject_HEAD
  Object *object;
  PyObject *weak_references;
} Wrapper;

#define WRAPPER_TYPE(name, doc) WRAPPER_TYPE_WITH(0, name, doc)
#define WRAPPER_TYPE_WITH(flags, name, doc)                                                        \
  PyVarObject_HEAD_INIT(NULL, 0).tp_name = (name), .tp_doc = (doc),                                \
                              .tp_basicsize = sizeof(Wrapper), .tp_dealloc = wrapper_dealloc,      \
                              .tp_weaklistoffset = offsetof(Wrapper, weak_references),             \
                              .tp_flags = Py_TPFLAGS_DEFAULT | (flags)
void wrapper_dealloc(PyObject *self);
PyObject *wrap(PyTypeObject *type, void *object);
static inline void *wrapped(PyObject *self) { return ((Wrapper *)self)->object; }
// Checks the type.
void *unwrap(PyTypeObject *type, PyObject *value);

extern PyTypeObject DTypeType, PtrDTypeType, UOpType, ViewType, TrackerType, RuleType, MatcherType,
    TraceType, BufferType, ProgramType, TensorType, JitType, SourceType, FileMappingType,
    DeferralType, DeferredArrayType, LoanType;
extern PyMethodDef uop_methods[];
extern PyMethodDef dtype_functions[], alu_functions[], uop_functions[], rewrite_functions[],
    codegen_functions[], runtime_functions[], schedule_functions[], settings_functions[],
    observe_functions[], random_functions[], func_functions[], dlpack_functions[];
extern PyMethodDef guard_functions[], string_functions[], deferral_functions[], export_functions[];
extern PyMethodDef formula_functions[], control_functions[], routine_functions[],
    window_functions[];
extern PyObject *error_classes[ERROR_KIND_COUNT], *tensor_error;
void install_host(void);
bool init_arrays(void);
bool init_tensor_type(void);

// convert.c
PyObject *wrap_op(Op op);
Op op_of(PyObject *value);
bool init_ops(PyObject *module);
// Python's or NumPy's bool, integer or float. An integer past 64 bits is not one.
bool read_number(PyObject *value, Arg *number);
Arg arg_of(PyObject *value);
PyObject *wrap_arg(Arg arg);
Size size_of(PyObject *value);
// A sequence of sizes, or of pairs of them, as a tuple.
Arg sizes_of(PyObject *sequence);
PyObject *wrap_sizes(const Size *sizes, size_t count);
// uopc/_tensor/kernel_values.py has the one subclass of UOp, and what makes its leaves.
PyObject *from_kernel_values(const char *name);
static inline bool is_uop(PyObject *value) {
  return Py_IS_TYPE(value, &UOpType) || Py_TYPE(value)->tp_base == &UOpType;
}
static inline PyObject *wrap_uop(UOp *node) {
  if (node->tensor) tensor_expose(node);
  bool is_kernel_value = node->settled & HAS_PLACEHOLDER;
  return wrap(is_kernel_value ? (PyTypeObject *)from_kernel_values("KernelValue") : &UOpType, node);
}
static inline UOp *uop_of(PyObject *value) {
  if (!is_uop(value)) wrong_type("a UOp", value);
  return wrapped(value);
}
UOpList uops_of(PyObject *iterable);
PyObject *wrap_uops(UOp *const *nodes, size_t count);
PyObject *list_of_uops(UOp *const *nodes, size_t count);
PyObject *wrap_text(Text *text);
bool variable_admits(const UOp *variable, Arg number);
const char *out_of_bounds_message(const UOp *variable, Arg number);
// A CONST for each variable of a dict, checked against its bounds. The dict may be NULL or None.
Map values_of(PyObject *variables);
// A name stands for itself, but that of a mapped file for the device that computes with it.
PyObject *computing_device(PyObject *name);
Device *device_of(PyObject *name);

PyObject *wrap_dtype(DType dtype);
PyObject *dtype_object_if_made(DType dtype); // borrowed, or NULL; needs no scope
DType dtype_of(PyObject *value);

// A node or a plain number that is to meet `like`. False for anything else.
bool read_uop_operand(const UOp *like, PyObject *value, Arg *operand);
// The node itself, or a plain number as a constant of `like`'s dtype. NULL for anything else.
UOp *uop_like(const UOp *like, PyObject *value);

// func.c: those of an RDom, or none for anything else.
UOpList coordinates_in(PyObject *given);

// The Matcher of a PatternMatcher.
Matcher *matcher_of(PyObject *pattern_matcher);

// settings.c
typedef enum {
  SETTING_NOOPT,
  SETTING_DEBUG,
  SETTING_JIT,
  SETTING_TRAINING,
  SETTING_NO_GRAD,
  SETTING_BEAM,
  SETTING_DEFAULT_INT,
  SETTING_DEFAULT_FLOAT,
  SETTING_DEV,
  SETTING_COUNT
} Setting;
// In this thread.
bool is_set(Setting setting);
int current_effort(void);
void install_hooks(void);
const Device *chosen_default_device(void); // NULL while it is left to the environment

// observe.c: whether a profile is open or DEBUG is set.
bool is_observed(void);
// If so, credits the user's current line with the nodes of a tensor graph that have no origin yet.
void note_origin(UOp *node);
bool is_own_code(const PyCodeObject *code);
void observe(const Job *job, const Arguments *arguments, double seconds);

// tensor/arrays.c
bool is_array(PyObject *value);
bool read_numpy_number(PyObject *value, Arg *number);

// tensor/routines.c
void run_python_routine(const RoutineCall *call);

// jit/watch.c: keeps the TinyJit call that is being watched, if any, from being replayed.
void note_unreplayable(const char *action);
// jit/record.c: refuse_in_recording(), if the TinyJit call under way was given a bound variable.
void refuse_to_unbind(void);

// schedules.c: a list with the fields of a ScheduleItem for each.
PyObject *wrap_listing(Listing listing);

// running.c
Buffer **buffers_of(PyObject *iterable, size_t *count);

// What users' rules get as the context of a match.
typedef struct {
  PyObject *ctx; // may be NULL
  bool takes_any_result;
  PyObject *other_result; // one that is not a UOp
} RewriteContext;
// What PatternMatcher.rewrite() returns.
PyObject *first_result(const Matcher *matcher, UOp *node, PyObject *ctx);

// A list of UOps, checked to be a valid linear program.
UOpList program_of(PyObject *nodes);
