// The base class of TinyJit: choosing between a plain call, a recording and a replay.
#include "bindings/jit/record.h"
#include "bindings/jit/watch.h"

enum { MAX_CASES = 64, MAX_UNRECORDED_STATES = 8, MAX_ARRAY_BYTES = 128 << 20 };

// Watching and recording cost more than a plain call, and only replays repay that. Past the free
// debt, calls go unwatched for longer and longer. The longest cycle, of 31 calls, is a prime so
// that it comes to every call of a shorter pattern.
enum { COST_OF_NEW_KEY = 1, COST_OF_WATCH = 4, WORTH_OF_REPLAY = 2, FREE_DEBT = 64 };
enum { LONGEST_WAIT = 30, MAX_DEBT = FREE_DEBT + LONGEST_WAIT * COST_OF_WATCH };

typedef struct {
  PyObject_HEAD
  PyObject *function;
  Case *cases[MAX_CASES]; // most recently used first
  size_t count;
  size_t calls; // since it was made or reset
  int debt, wait;
  PyObject *reason;   // why the latest call was no replay, or NULL
  PyObject *obstacle; // that the latest watched call met, or NULL
} Jit;

PyObject *jit_function(PyObject *jit) { return ((Jit *)jit)->function; }

static bool is_unrecorded(const Case *known) { return !known->replay && !known->obstacle; }

static void remove_case(Jit *jit, const Case *known) {
  for (size_t i = 0; i < jit->count; i++) {
    if (jit->cases[i] != known) continue;
    memmove(&jit->cases[i], &jit->cases[i + 1], (--jit->count - i) * sizeof(Case *));
    release((void *)known);
    return;
  }
}

static void put_first(Jit *jit, Case *known) {
  if (jit->count && jit->cases[0] == known) return;
  remove_case(jit, hold(known));
  while (jit->count == MAX_CASES) remove_case(jit, jit->cases[MAX_CASES - 1]);
  memmove(&jit->cases[1], &jit->cases[0], jit->count++ * sizeof(Case *));
  jit->cases[0] = retain(known);
}

static void limit_array_copies(Jit *jit) {
  size_t fitting = 0;
  for (size_t bytes = 0; fitting < jit->count; fitting++)
    if ((bytes += jit->cases[fitting]->state->bytes) > MAX_ARRAY_BYTES) break;
  while (jit->count > fitting) remove_case(jit, jit->cases[jit->count - 1]);
}

// Every call with this key checks them, and a state that keeps changing would leave no end of them.
static void limit_unrecorded(Jit *jit, const Box *key) {
  for (size_t i = 0, found = 0; i < jit->count; i++) {
    const Case *known = jit->cases[i];
    found += known->key == key && is_unrecorded(known);
    if (found <= MAX_UNRECORDED_STATES) continue;
    remove_case(jit, known);
    return;
  }
}

static void explain(Jit *jit, PyObject *reason) { Py_XSETREF(jit->reason, Py_XNewRef(reason)); }
static PyObject *sentence(const char *text) { return own(PyUnicode_FromFormat("%s", text)); }

static PyObject *realized(PyObject *result) {
  Structure returned = {0};
  TensorList tensors = {0};
  structure_add(&returned, own(result));
  for (size_t i = 0; i < returned.leaves.count; i++)
    if (is_tensor(returned.leaves.items[i]))
      LIST_PUSH(tensors, tensor_of(returned.leaves.items[i]));
  realize_tensors(tensors.items, tensors.count);
  return Py_NewRef(result);
}

static PyObject *call_plainly(Jit *jit, const JitCall *call, PyObject *reason) {
  explain(jit, reason);
  return realized(call_back(call->function, call->arguments, call->keywords));
}

typedef struct {
  const Case *known;
  const JitCall *call;
  TensorList inputs;
  PyObject *result;
  bool has_begun;
} Attempt;

static void try_replaying(void *data) {
  Attempt *attempt = data;
  attempt->result =
      replay_case(attempt->known, attempt->call, attempt->inputs, &attempt->has_begun);
}

// A check fails before anything has changed. Only the function knows what it would do before the
// error, and whether it would catch that.
static PyObject *replay_or_call(Jit *jit, const JitCall *call, const Case *known,
                                TensorList inputs) {
  const Plan *plan = replay_plan(known->replay);
  Attempt attempt = {known, call, inputs, NULL, false};
  if (!plan || !plan->can_be_refused) return replay_case(known, call, inputs, &attempt.has_begun);
  ErrorKind error = scope_run(try_replaying, &attempt);
  if (!error) return attempt.result;
  if (attempt.has_begun || (error != ERROR_INDEX && error != ERROR_VALUE))
    fail(error, "%s", error_message());
  return call_plainly(jit, call, sentence(error_message()));
}

// `alike` has the call's key and state.
static PyObject *record_and_run(Jit *jit, const JitCall *call, Case *alike) {
  Case *known = case_new(call, alike->state);
  record_case(known, call);
  if (is_unrecorded(known))
    return call_plainly(jit, call, sentence("it raised an exception while it was being recorded"));
  if (is_unrecorded(alike)) remove_case(jit, alike);
  // This also finds a tensor that the function has kept, which a replay would not replace.
  if (known->replay && state_difference(known->state, call) >= 0)
    return call_plainly(jit, call, sentence("its state changed while it was being recorded"));
  put_first(jit, known);
  if (known->obstacle) return call_plainly(jit, call, known->obstacle);
  TensorList inputs;
  Fit fit = replay_fit(known->replay, &call->given, &inputs);
  if (fit != FIT_EXACT) return call_plainly(jit, call, sentence(misfit_reason(fit)));
  explain(jit, sentence("it was being recorded"));
  return replay_or_call(jit, call, known, inputs);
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
    Case *known = case_new(call, watched.guard);
    put_first(jit, known);
    limit_unrecorded(jit, known->key);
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
  jit->calls++;
  if (recorder || body_trace) return call_back(call.function, call.arguments, call.keywords);
  if (is_watching()) return call_plainly(jit, &call, sentence("another TinyJit called it"));
  if (!is_set(SETTING_JIT)) return call_plainly(jit, &call, sentence("JIT is 0"));
  if (!make_key(&call)) return call_plainly(jit, &call, sentence("an argument is an array"));
  Case *nearest = NULL, *recordable = NULL;
  ptrdiff_t difference = -1;
  for (size_t i = 0; i < jit->count; i++) {
    if (!has_key(&call.given, jit->cases[i]->key)) continue;
    Case *known = hold(jit->cases[i]);
    ptrdiff_t slot = state_difference(known->state, &call);
    if (!nearest) nearest = known, difference = slot;
    if (slot >= 0) continue;
    recordable = known;
    if (is_unrecorded(known)) continue;
    TensorList inputs;
    Fit fit = known->replay ? replay_fit(known->replay, &call.given, &inputs) : FIT_OTHER_NAME;
    if (fit == FIT_OTHER) continue;
    if (fit == FIT_STALE) {
      remove_case(jit, known);
      i--;
      continue;
    }
    put_first(jit, known);
    if (fit >= FIT_OTHER_NAME)
      return call_plainly(jit, &call,
                          known->obstacle ? known->obstacle : sentence(misfit_reason(fit)));
    jit->debt = MAX(jit->debt - WORTH_OF_REPLAY, 0);
    explain(jit, NULL);
    return replay_or_call(jit, &call, known, inputs);
  }
  if (recordable) return record_and_run(jit, &call, recordable);
  if (!nearest)
    return watch_and_run(jit, &call, sentence("these arguments or settings are new"),
                         COST_OF_NEW_KEY);
  const char *path = state_path(nearest->state, (size_t)difference);
  return watch_and_run(jit, &call, sentence(format_string("%s has changed", path)), COST_OF_WATCH);
}

static PyObject *jit_call(PyObject *self, PyObject *arguments, PyObject *keywords) {
  return GUARD(dispatch, self, (PyObject *[]){arguments, keywords}, 2, NULL);
}

static void forget_cases(Jit *jit) {
  while (jit->count) remove_case(jit, jit->cases[0]);
  jit->calls = jit->debt = jit->wait = 0;
  Py_CLEAR(jit->obstacle);
}

METHOD(reset) {
  unpack(call, "reset()", NULL);
  forget_cases((Jit *)call->self);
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
  while (index < jit->count && !jit->cases[index]->replay) index++;
  const Plan *plan = index < jit->count ? replay_plan(hold(jit->cases[index]->replay)) : NULL;
  return plan ? wrap_listing(list_steps(plan)) : PyList_New(0);
}

GETTER(get_calls) {
  note_unreplayable("read a TinyJit's cnt");
  return PyLong_FromSize_t(((Jit *)call->self)->calls);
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
  forget_cases((Jit *)self);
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
    .tp_getset =
        (PyGetSetDef[]){
            PROPERTY("why_not_replayed", get_reason,
                     "Why the latest call ran the Python, or None."),
            PROPERTY("cnt", get_calls, "How often it has been called since it was made or reset."),
            {0}},
    .tp_methods = (PyMethodDef[]){ENTRY("reset", reset,
                                        "reset($self)\n--\n\nForgets all that has been recorded."),
                                  ENTRY("_use", use_function, NULL),
                                  ENTRY("_schedule", list_kernels, NULL),
                                  {0}},
};
