// The base class of TinyJit: choosing between a plain call, a recording and a replay.
#include "bindings/jit/recording.h"
#include "tensor/promote.h"

enum { MAX_REPLAYS = 64 };

typedef struct {
  PyObject_HEAD
  PyObject *function;
  Replay *replays[MAX_REPLAYS]; // most recently used first
  size_t count;
} Jit;

static void remove_replay(Jit *jit, const Replay *replay) {
  for (size_t i = 0; i < jit->count; i++) {
    if (jit->replays[i] != replay) continue;
    memmove(&jit->replays[i], &jit->replays[i + 1], (--jit->count - i) * sizeof(Replay *));
    release((void *)replay);
    return;
  }
}

static void put_first(Jit *jit, Replay *replay) {
  if (jit->count && jit->replays[0] == replay) return;
  remove_replay(jit, hold(replay));
  while (jit->count == MAX_REPLAYS) remove_replay(jit, jit->replays[MAX_REPLAYS - 1]);
  memmove(&jit->replays[1], &jit->replays[0], jit->count++ * sizeof(Replay *));
  jit->replays[0] = retain(replay);
}

static size_t first_alike(const JitCall *call, Map *seen, size_t index) {
  enum { FEW = 8 };
  PyObject *const *leaves = call->structure.leaves.items;
  for (size_t i = 0; i < MIN(index + 1, FEW); i++)
    if (leaves[i] == leaves[index]) return i;
  if (map_get_index(seen, leaves[index]) < 0) map_set_index(seen, leaves[index], index);
  return (size_t)map_get_index(seen, leaves[index]);
}

// The collector cannot see into a key, so a model that is given to its own jitted function would
// never be freed. An object that equals only itself is of no use to a key once it has gone.
static PyObject *weakly_if_possible(PyObject *value) {
  PyTypeObject *type = Py_TYPE(value);
  bool is_unique = type->tp_richcompare == PyBaseObject_Type.tp_richcompare;
  return is_unique && type->tp_weaklistoffset ? own(PyWeakref_NewRef(value, NULL)) : value;
}

// False if an argument is of a kind that could change unseen, such as an array.
static bool make_key(JitCall *call) {
  structure_add(&call->structure, call->arguments);
  if (call->keywords) structure_add(&call->structure, call->keywords);
  LIST_PUSH(call->key, arg_int(default_int << 16 | default_float << 8 | is_set(SETTING_NOOPT) << 2 |
                               is_set(SETTING_TRAINING) << 1 | is_set(SETTING_NO_GRAD)));
  LIST_PUSH(call->key, arg_int((intptr_t)assigned_default_device));
  for (size_t i = 0; i < call->structure.form.count; i++)
    LIST_PUSH(call->key, call->structure.form.items[i]);
  Rebinder variables = {.replace = free_variable};
  Map seen = {0};
  call->firsts = SCRATCH(size_t, call->structure.leaves.count);
  for (size_t i = 0; i < call->structure.leaves.count; i++) {
    PyObject *leaf = call->structure.leaves.items[i];
    LIST_PUSH(call->key, arg_int((intptr_t)Py_TYPE(leaf)));
    if (is_tensor(leaf)) {
      sever_if_alone((Tensor *)leaf);
      Traits traits = traits_of((Tensor *)leaf);
      call->firsts[i] = first_alike(call, &seen, i);
      LIST_PUSH(call->key, arg_box(hold(rebind_tracker(&variables, traits.tracker))));
      LIST_PUSH(call->key, arg_box(traits.device));
      LIST_PUSH(call->key, arg_int((int64_t)call->firsts[i] << 16 | traits.flags));
    } else if (Py_TYPE(leaf)->tp_hash == PyObject_HashNotImplemented) {
      return false;
    } else {
      LIST_PUSH(call->key, Py_IS_TYPE(leaf, &UOpType) ? arg_uop(rebind(&variables, uop_of(leaf)))
                                                      : arg_of(weakly_if_possible(leaf)));
    }
  }
  call->binds = variables.binds;
  return true;
}

static bool has_key(const Replay *replay, const JitCall *call) {
  bool is_same = replay->key->count == call->key.count;
  for (size_t i = 0; is_same && i < call->key.count; i++)
    is_same = arg_same(replay->key->items[i], call->key.items[i]);
  return is_same;
}

static PyObject *realized(PyObject *result) {
  Structure returned = {0};
  LIST(Tensor *) tensors = {0};
  structure_add(&returned, own(result));
  for (size_t i = 0; i < returned.leaves.count; i++)
    if (is_tensor(returned.leaves.items[i])) LIST_PUSH(tensors, (Tensor *)returned.leaves.items[i]);
  realize_tensors(tensors.items, tensors.count);
  return Py_NewRef(result);
}

static PyObject *call_plainly(const JitCall *call) {
  return realized(PyObject_Call(call->function, call->arguments, call->keywords));
}

typedef struct {
  Replay *replay;
  const JitCall *call;
  PyObject *result;
} Attempt;

static void try_recording(void *data) {
  Attempt *attempt = data;
  attempt->result = record(attempt->replay, attempt->call);
}

static PyObject *record_and_run(Jit *jit, const JitCall *call) {
  Attempt attempt = {replay_new(call), call, NULL};
  scope_nest(try_recording, &attempt);
  Replay *replay = attempt.replay;
  if (attempt.result) { // only the verdict is worth keeping
    PyObject *result = own(realized(attempt.result));
    put_first(jit, replay = replay_new(call));
    replay->state = REPLAY_IMPOSSIBLE;
    return Py_NewRef(result);
  }
  put_first(jit, replay);
  Tensor **inputs = SCRATCH(Tensor *, replay->input_count);
  return replay_fit(replay, call, inputs) == FIT_EXACT ? replay_run(replay, call, inputs)
                                                       : call_plainly(call);
}

// The first call with a key is plain, so that what a function sets up once is there to be captured.
static PyObject *dispatch(const Call *outer) {
  Jit *jit = (Jit *)outer->self;
  if (!jit->function) fail(ERROR_RUNTIME, "the TinyJit has not been initialised");
  PyObject *keywords = outer->args[1] && PyDict_GET_SIZE(outer->args[1]) ? outer->args[1] : NULL;
  JitCall call = {
      .function = own(Py_NewRef(jit->function)), .arguments = outer->args[0], .keywords = keywords};
  if (recording) return PyObject_Call(call.function, call.arguments, call.keywords);
  if (!is_set(SETTING_JIT) || !make_key(&call)) return call_plainly(&call);
  bool is_warm = false;
  for (size_t i = 0; i < jit->count; i++) {
    if (!has_key(jit->replays[i], &call)) continue;
    Replay *replay = hold(jit->replays[i]);
    is_warm = true;
    if (replay->state == REPLAY_UNRECORDED) continue;
    Tensor **inputs = scratch(replay->input_count * sizeof(Tensor *));
    Fit fit = replay->state == REPLAY_READY ? replay_fit(replay, &call, inputs) : FIT_PLAIN;
    if (fit == FIT_OTHER) continue;
    if (fit == FIT_STALE) {
      remove_replay(jit, replay);
      i--;
      continue;
    }
    put_first(jit, replay);
    return fit == FIT_EXACT ? replay_run(replay, &call, inputs) : call_plainly(&call);
  }
  if (is_warm) return record_and_run(jit, &call);
  put_first(jit, replay_new(&call));
  return call_plainly(&call);
}

static PyObject *jit_call(PyObject *self, PyObject *arguments, PyObject *keywords) {
  return guarded(dispatch, self, (PyObject *[]){arguments, keywords}, 2, NULL);
}

static void forget_replays(Jit *jit) {
  while (jit->count) remove_replay(jit, jit->replays[0]);
}

METHOD(reset) {
  unpack(call, "reset()", NULL);
  forget_replays((Jit *)call->self);
  Py_RETURN_NONE;
}

METHOD(use_function) {
  PyObject *function;
  unpack(call, "_use(fxn)", &function);
  if (!PyCallable_Check(function)) wrong_type("a function", function);
  Py_XSETREF(((Jit *)call->self)->function, Py_NewRef(function));
  Py_RETURN_NONE;
}

// The kernels of the latest replay, with buffers that stand for those of any call.
METHOD(list_kernels) {
  const Jit *jit = (Jit *)call->self;
  size_t index = 0;
  while (index < jit->count && jit->replays[index]->state != REPLAY_READY) index++;
  const Plan *plan = index < jit->count ? ((Replay *)hold(jit->replays[index]))->plan : NULL;
  return plan ? plan_items(plan) : PyList_New(0);
}

static int jit_traverse(PyObject *self, visitproc visit, void *arg) {
  Py_VISIT(((Jit *)self)->function);
  return 0;
}

static int jit_clear(PyObject *self) {
  forget_replays((Jit *)self);
  Py_CLEAR(((Jit *)self)->function);
  return 0;
}

static void jit_dealloc(PyObject *self) {
  PyObject_GC_UnTrack(self);
  jit_clear(self);
  Py_TYPE(self)->tp_free(self);
}

PyTypeObject JitType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "uopc._core.JitBase",
    .tp_basicsize = sizeof(Jit),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_new = PyType_GenericNew,
    .tp_dealloc = jit_dealloc,
    .tp_traverse = jit_traverse,
    .tp_clear = jit_clear,
    .tp_call = jit_call,
    .tp_methods = (PyMethodDef[]){ENTRY("reset", reset,
                                        "reset($self)\n--\n\nForgets all that has been recorded."),
                                  ENTRY("_use", use_function, NULL),
                                  ENTRY("_schedule", list_kernels, NULL),
                                  {0}},
};
