// The base class of TinyJit: choosing between a plain call, a recording and a replay.
#include "bindings/jit/recording.h"
#include "bindings/jit/watch.h"

#include "base/text.h"

enum { MAX_REPLAYS = 64, MAX_UNRECORDED_STATES = 8, MAX_ARRAY_BYTES = 128 << 20 };

// Watching and recording cost more than a plain call, and only replays repay that. Past the free
// debt, calls go unwatched for longer and longer. The longest cycle, of 31 calls, is a prime so
// that it comes to every call of a shorter pattern.
enum { COST_OF_NEW_KEY = 1, COST_OF_WATCH = 4, WORTH_OF_REPLAY = 2, FREE_DEBT = 64 };
enum { LONGEST_WAIT = 30, MAX_DEBT = FREE_DEBT + LONGEST_WAIT * COST_OF_WATCH };

typedef struct {
  PyObject_HEAD
  PyObject *function;
  Replay *replays[MAX_REPLAYS]; // most recently used first
  size_t count;
  int debt, wait;
  PyObject *reason;   // why the latest call was no replay, or NULL
  PyObject *obstacle; // that the latest watched call met, or NULL
} Jit;

PyObject *jit_function(PyObject *jit) { return ((Jit *)jit)->function; }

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

static void limit_array_copies(Jit *jit) {
  size_t fitting = 0;
  for (size_t bytes = 0; fitting < jit->count; fitting++)
    if ((bytes += jit->replays[fitting]->state->bytes) > MAX_ARRAY_BYTES) break;
  while (jit->count > fitting) remove_replay(jit, jit->replays[jit->count - 1]);
}

// Every call with this key checks them, and a state that keeps changing would leave no end of them.
static void limit_unrecorded(Jit *jit, const Box *key) {
  for (size_t i = 0, found = 0; i < jit->count; i++) {
    const Replay *replay = jit->replays[i];
    found += replay->key == key && replay->stage == REPLAY_UNRECORDED;
    if (found <= MAX_UNRECORDED_STATES) continue;
    remove_replay(jit, replay);
    return;
  }
}

static void explain(Jit *jit, PyObject *reason) { Py_XSETREF(jit->reason, Py_XNewRef(reason)); }
static PyObject *sentence(const char *text) { return own(PyUnicode_FromFormat("%s", text)); }

static PyObject *realized(PyObject *result) {
  Structure returned = {0};
  LIST(Tensor *) tensors = {0};
  structure_add(&returned, own(result));
  for (size_t i = 0; i < returned.leaves.count; i++)
    if (is_tensor(returned.leaves.items[i])) LIST_PUSH(tensors, (Tensor *)returned.leaves.items[i]);
  realize_tensors(tensors.items, tensors.count);
  return Py_NewRef(result);
}

static PyObject *call_plainly(Jit *jit, const JitCall *call, PyObject *reason) {
  explain(jit, reason);
  return realized(call_back(call->function, call->arguments, call->keywords));
}

static PyObject *unfit_reason(void) {
  return sentence("it changes a tensor that it also has by another name, or a variable's value "
                  "does not suit the recording");
}

typedef struct {
  Replay *replay;
  const JitCall *call;
  Tensor *const *inputs;
  PyObject *result;
} Attempt;

static void try_replaying(void *data) {
  Attempt *attempt = data;
  attempt->result = replay_run(attempt->replay, attempt->call, attempt->inputs);
}

// A check fails before anything has changed. Only the function knows what it would do before the
// error, and whether it would catch that.
static PyObject *replay_or_call(Jit *jit, const JitCall *call, Replay *replay,
                                Tensor *const *inputs) {
  if (!replay->plan || !replay->plan->steps_until_checked) return replay_run(replay, call, inputs);
  Attempt attempt = {replay, call, inputs, NULL};
  uint64_t draws = draw_count();
  ErrorKind error = scope_run(try_replaying, &attempt);
  if (!error) return attempt.result;
  if (error != ERROR_INDEX && error != ERROR_VALUE) fail(error, "%s", error_message());
  skip_draws(-(int64_t)(draw_count() - draws));
  return call_plainly(jit, call, sentence(error_message()));
}

static void try_recording(void *data) {
  Attempt *attempt = data;
  record(attempt->replay, attempt->call);
}

// `alike` has the call's key and state.
static PyObject *record_and_run(Jit *jit, const JitCall *call, Replay *alike) {
  Replay *replay = replay_new(call, alike->state);
  scope_nest(try_recording, &(Attempt){.replay = replay, .call = call});
  if (replay->stage == REPLAY_UNRECORDED) return call_plainly(jit, call, replay->obstacle);
  if (alike->stage == REPLAY_UNRECORDED) remove_replay(jit, alike);
  if (replay->stage == REPLAY_IMPOSSIBLE) { // only the verdict is worth keeping
    Replay *verdict = replay_new(call, alike->state);
    verdict->stage = REPLAY_IMPOSSIBLE;
    verdict->obstacle = replay_keep_python(verdict, replay->obstacle);
    put_first(jit, verdict);
    return call_plainly(jit, call, verdict->obstacle);
  }
  if (state_difference(replay->state, call) >= 0)
    return call_plainly(jit, call, sentence("its state changed while it was being recorded"));
  put_first(jit, replay);
  Tensor **inputs = SCRATCH(Tensor *, replay->input_count);
  if (replay_fit(replay, call, inputs) != FIT_EXACT) return call_plainly(jit, call, unfit_reason());
  explain(jit, sentence("it was being recorded"));
  return replay_or_call(jit, call, replay, inputs);
}

static PyObject *watch_and_run(Jit *jit, const JitCall *call, PyObject *reason, int cost) {
  if (jit->wait) {
    jit->wait--;
    return call_plainly(jit, call, jit->obstacle ? jit->obstacle : reason);
  }
  Watched watched = watch(call);
  jit->debt = MIN(jit->debt + (watched.obstacle ? COST_OF_WATCH : cost), MAX_DEBT);
  jit->wait = MAX(jit->debt - FREE_DEBT, 0) / COST_OF_WATCH;
  Py_XSETREF(jit->obstacle, Py_XNewRef(watched.obstacle));
  explain(jit, watched.obstacle ? watched.obstacle : reason);
  if (watched.guard) {
    Replay *replay = replay_new(call, watched.guard);
    put_first(jit, replay);
    limit_unrecorded(jit, replay->key);
    limit_array_copies(jit);
  }
  return realized(Py_NewRef(watched.result));
}

// A call is watched the first time that it has some key and state, and recorded the second.
static PyObject *dispatch(const Call *outer) {
  Jit *jit = (Jit *)outer->self;
  if (!jit->function) fail(ERROR_RUNTIME, "the TinyJit has not been initialised");
  PyObject *keywords = outer->args[1] && PyDict_GET_SIZE(outer->args[1]) ? outer->args[1] : NULL;
  JitCall call = {
      .function = own(Py_NewRef(jit->function)), .arguments = outer->args[0], .keywords = keywords};
  if (recording) return call_back(call.function, call.arguments, call.keywords);
  if (is_watching()) return call_plainly(jit, &call, sentence("another TinyJit called it"));
  if (!is_set(SETTING_JIT)) return call_plainly(jit, &call, sentence("JIT is 0"));
  if (!make_key(&call)) return call_plainly(jit, &call, sentence("an argument is an array"));
  Replay *nearest = NULL, *recordable = NULL;
  ptrdiff_t difference = -1;
  for (size_t i = 0; i < jit->count; i++) {
    if (!has_key(&call, jit->replays[i]->key->items, jit->replays[i]->key->count)) continue;
    Replay *replay = hold(jit->replays[i]);
    ptrdiff_t slot = state_difference(replay->state, &call);
    if (!nearest) nearest = replay, difference = slot;
    if (slot >= 0) continue;
    recordable = replay;
    if (replay->stage == REPLAY_UNRECORDED) continue;
    Tensor **inputs = scratch(replay->input_count * sizeof(Tensor *));
    Fit fit = replay->stage == REPLAY_READY ? replay_fit(replay, &call, inputs) : FIT_PLAIN;
    if (fit == FIT_OTHER) continue;
    if (fit == FIT_STALE) {
      remove_replay(jit, replay);
      i--;
      continue;
    }
    put_first(jit, replay);
    if (fit == FIT_PLAIN)
      return call_plainly(jit, &call, replay->obstacle ? replay->obstacle : unfit_reason());
    jit->debt = MAX(jit->debt - WORTH_OF_REPLAY, 0);
    explain(jit, NULL);
    return replay_or_call(jit, &call, replay, inputs);
  }
  if (recordable) return record_and_run(jit, &call, recordable);
  if (!nearest)
    return watch_and_run(jit, &call, sentence("these arguments or settings are new"),
                         COST_OF_NEW_KEY);
  const char *path = state_path(nearest->state, (size_t)difference);
  return watch_and_run(jit, &call, sentence(format_string("%s has changed", path)), COST_OF_WATCH);
}

static PyObject *jit_call(PyObject *self, PyObject *arguments, PyObject *keywords) {
  return guarded(dispatch, self, (PyObject *[]){arguments, keywords}, 2, NULL);
}

static void forget_replays(Jit *jit) {
  while (jit->count) remove_replay(jit, jit->replays[0]);
  jit->debt = jit->wait = 0;
  Py_CLEAR(jit->obstacle);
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
  while (index < jit->count && jit->replays[index]->stage != REPLAY_READY) index++;
  const Plan *plan = index < jit->count ? ((Replay *)hold(jit->replays[index]))->plan : NULL;
  return plan ? plan_items(plan) : PyList_New(0);
}

GETTER(get_reason) {
  PyObject *reason = ((Jit *)call->self)->reason;
  return Py_NewRef(reason ? reason : Py_None);
}

static int jit_traverse(PyObject *self, visitproc visit, void *arg) {
  Py_VISIT(((Jit *)self)->function);
  return 0;
}

static int jit_clear(PyObject *self) {
  forget_replays((Jit *)self);
  Py_CLEAR(((Jit *)self)->function);
  Py_CLEAR(((Jit *)self)->reason);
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
    .tp_getset = (PyGetSetDef[]){PROPERTY("why_not_replayed", get_reason,
                                          "Why the latest call ran the Python, or None."),
                                 {0}},
    .tp_methods = (PyMethodDef[]){ENTRY("reset", reset,
                                        "reset($self)\n--\n\nForgets all that has been recorded."),
                                  ENTRY("_use", use_function, NULL),
                                  ENTRY("_schedule", list_kernels, NULL),
                                  {0}},
};
