#include "bindings/jit/watch.h"

// Python tells a thread's profiler of each function that starts. One that is there is told too.
typedef struct {
  Walk *walk;
  const JitCall *call;
  Py_tracefunc profiler;
  PyObject *profiler_state;
  PyFrameObject *frame;
  PyObject *builtin; // NULL when the frame starts
} Watcher;

static _Thread_local Watcher *watcher;

static int on_event(PyObject *state, PyFrameObject *frame, int event, PyObject *argument);

// With an exception pending, too.
static void stop_watching(void *stopped) {
  const Watcher *self = stopped;
  if (watcher != self) return;
  watcher = NULL;
  if (PyThreadState_Get()->c_profilefunc != on_event) return;
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  PyEval_SetProfile(self->profiler, self->profiler_state);
  PyErr_Restore(type, value, traceback);
}

static PyObject *take_event(const Call *unused) {
  (void)unused;
  Watcher *self = watcher;
  if (self->builtin)
    walk_call_builtin(self->walk, self->frame, self->builtin);
  else
    walk_enter(self->walk, self->frame);
  if (walk_obstacle(self->walk)) stop_watching(self);
  return Py_None;
}

static int on_event(PyObject *state, PyFrameObject *frame, int event, PyObject *argument) {
  Watcher *self = watcher;
  if (!self) return 0;
  if (self->profiler && self->profiler(state, frame, event, argument) < 0) return -1;
  bool is_builtin = event == PyTrace_C_CALL && PyCFunction_Check(argument);
  if (watcher != self || (event != PyTrace_CALL && !is_builtin)) return 0;
  self->frame = frame;
  self->builtin = is_builtin ? argument : NULL;
  if (guarded(take_event, NULL, NULL, 0, NULL)) return 0;
  stop_watching(self); // the function may catch the error, but the walk is not whole
  return -1;
}

bool is_watching(void) { return watcher; }
bool watches_variables(void) { return watcher && has_variables(watcher->call); }

void note_unreplayable(const char *action) {
  Watcher *self = watcher;
  if (!self) return;
  stop_watching(self);
  walk_refuse(self->walk, format_string("a replay cannot %s", action));
}

void note_input(const Source *input, Tensor *holder, bool is_read) {
  walk_use_input(watcher->walk, input, holder, is_read);
}

static PyObject *call_watched(Walk *walk, const JitCall *call) {
  PyThreadState *thread = PyThreadState_Get();
  Watcher *self = SCRATCH(Watcher, 1);
  *self = (Watcher){walk, call, thread->c_profilefunc, thread->c_profileobj, NULL, NULL};
  if (self->profiler_state) own(Py_NewRef(self->profiler_state));
  if (thread->tracing) walk_refuse(walk, "it was called by a debugger or a profiler");
  if (!walk_obstacle(walk)) {
    defer(stop_watching, self);
    PyEval_SetProfile(on_event, self->profiler_state);
    watcher = self;
  }
  PyObject *result = call_back(call->function, call->arguments, call->keywords);
  bool was_watched = watcher == self && thread->c_profilefunc == on_event;
  stop_watching(self);
  own(result);
  if (!was_watched) walk_refuse(walk, "it could not be watched to its end");
  return result;
}

// A replay builds the result's containers anew, and hands out the same constants every time.
static void check_result(Walk *walk, const JitCall *call, PyObject *result) {
  Structure returned = {0};
  Map containers = {0};
  structure_add(&returned, result);
  for (size_t i = 0; i < call->structure.mutables.count; i++)
    map_set(&containers, call->structure.mutables.items[i], result);
  for (size_t i = 0; i < returned.mutables.count; i++) {
    PyObject *container = returned.mutables.items[i];
    if (map_get(&containers, container) || walk_has_reached(walk, container))
      walk_refuse(walk, "it returns a list or a dict that has another name too");
    map_set(&containers, container, result);
  }
  PyObject *purity = own(PyImport_ImportModule("uopc.engine._purity"));
  for (size_t i = 0; i < returned.leaves.count; i++) {
    PyObject *leaf = returned.leaves.items[i];
    if (is_tensor(leaf) ? has_attributes(leaf) && !walk_has_reached(walk, leaf)
                        : !is_in_key(leaf) && own(PyObject_CallMethod(purity, "is_immutable", "(O)",
                                                                      leaf)) != Py_True)
      walk_refuse(walk, format_string("it returns a %.80s%s", Py_TYPE(leaf)->tp_name,
                                      is_tensor(leaf) ? " with attributes" : ""));
  }
}

static bool has_same_arguments(const JitCall *call) {
  JitCall after = {.arguments = call->arguments, .keywords = call->keywords};
  if (!make_key(&after) || !has_key(&after.given, key_of(&call->given))) return false;
  for (size_t i = 0; i < after.structure.leaves.count; i++)
    if (after.structure.leaves.items[i] != call->structure.leaves.items[i]) return false;
  return true;
}

typedef struct {
  const JitCall *call;
  Watched watched;
} Task;

static void drop_references(void *data) {
  Watched *watched = data;
  Py_XDECREF(watched->result);
  Py_XDECREF(watched->obstacle);
  release(watched->guard);
}

// In a scope of its own, so that what the walk has seen is let go before anything is computed.
static void run_task(void *data) {
  Task *task = data;
  Walk *walk = walk_start(task->call);
  StateGuard *guard = walk_guard(walk);
  PyObject *result = task->watched.result = Py_NewRef(call_watched(walk, task->call));
  ptrdiff_t changed = walk_obstacle(walk) ? -1 : state_changed_by(guard, task->call);
  if (changed >= 0) walk_refuse(walk, format_string("it changes %s", state_path(guard, changed)));
  if (!walk_obstacle(walk) && !has_same_arguments(task->call))
    walk_refuse(walk, "it changes a setting, a list or a dict that it was given, or the shape, "
                      "dtype, device or requires_grad of an argument");
  if (!walk_obstacle(walk)) check_result(walk, task->call, result);
  if (!walk_obstacle(walk)) walk_finish(walk);
  task->watched.obstacle = Py_XNewRef(walk_obstacle(walk));
  task->watched.guard = walk_obstacle(walk) ? NULL : retain(guard);
}

Watched watch(const JitCall *call) {
  Task *task = SCRATCH(Task, 1);
  task->call = call;
  defer(drop_references, &task->watched);
  scope_nest(run_task, task);
  return task->watched;
}
