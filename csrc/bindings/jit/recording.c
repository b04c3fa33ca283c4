#include "bindings/jit/recording.h"

#include "base/text.h"
#include "bindings/jit/watch.h"

_Thread_local Recording *recording;

void refuse_in_recording(const char *action) {
  if (is_watching()) note_obstacle(format_string("a replay cannot %s", action));
  if (!recording) return;
  recording->refused = action;
  fail(ERROR_JIT, "a replay cannot %s", action);
}

void refuse_to_unbind(void) {
  if (recording ? recording->has_variables : watches_variables())
    refuse_in_recording("read the value of a variable");
}

static Binding *add_input(Input input, Binding binding) {
  Replay *replay = recording->replay;
  input.new_value = input.new_grad = -1;
  replay_keep(replay, input.traits.tracker);
  replay_keep(replay, input.traits.device);
  HEAP_PUSH(replay->inputs, replay->input_count, input);
  HEAP_PUSH(recording->bindings, recording->binding_count, binding);
  retain(binding.first_node);
  return &recording->bindings[recording->binding_count - 1];
}

static void append(PyObject *list, void *object) { check_python(PyList_Append(list, object) == 0); }

// The stand-in has a BUFFER of its own, so that the graph shows which input it reads.
static Tensor *new_stand_in(Tensor *original, Input input) {
  input.traits = traits_of(original);
  input.size = tensor_size(original->node);
  if (input.kind != INPUT_ARGUMENT && !tracker_is_known(input.traits.tracker))
    recording->obstacle = "it uses a tensor of symbolic shape that is not an argument";
  Buffer *buffer = contiguous_buffers(&original, &input.size, 1)[0];
  UOp *like = node_of(original);
  UOp *node = buffer
                  ? tensor_through(node_of_buffer(buffer), input.traits.tracker)
                  : tensor_filled(tensor_device(like), uop_int(like->dtype, 0), tensor_shape(like));
  bool is_leaf = original->grad_request == GRAD_REQUIRED;
  if (like->tensor->is_tracked && !(is_leaf && !like->src[0]->tensor->is_tracked))
    node = tensor_track(node, OWNER_REPLAY);
  Tensor *stand_in = (Tensor *)own(new_tensor(Py_TYPE(original), node));
  if (is_leaf) set_grad_request(stand_in, GRAD_REQUIRED);
  stand_in->grad_request = original->grad_request;
  stand_in->is_read_only = original->is_read_only;
  stand_in->has_unread_grad = true;
  if (input.kind == INPUT_CAPTURED) append(recording->captured, original);
  append(recording->made, stand_in);
  add_input(input, (Binding){original, stand_in, stand_in->node, NULL});
  return stand_in;
}

static Tensor *captured_view(Tensor *original, PyObject *reference) {
  if (!tracker_is_known(original->layout))
    recording->obstacle = "it uses a view of symbolic shape that is not an argument";
  append(recording->replay->witnesses, reference);
  append(recording->captured, original);
  Box *layout = hold(original->layout);
  Tensor *view = (Tensor *)own((PyObject *)new_view(stand_in_for(original->root), layout, NULL));
  view->is_read_only = original->is_read_only;
  view->is_detached = original->is_detached;
  view->grad_request = original->grad_request;
  return view;
}

Tensor *stand_in_for(Tensor *tensor) {
  if (tensor->birthplace == recording->birthplace) return tensor;
  PyObject *address = own(PyLong_FromVoidPtr(tensor));
  Tensor *stand_in = (Tensor *)PyDict_GetItem(recording->stand_ins, address);
  if (stand_in) return stand_in;
  sever_if_alone(tensor);
  // A tensor that has since been dropped was replaced by another, which only Python can find.
  PyObject *reference =
      replay_keep_python(recording->replay, own(PyWeakref_NewRef((PyObject *)tensor, NULL)));
  stand_in = tensor->root
                 ? captured_view(tensor, reference)
                 : new_stand_in(tensor, (Input){.kind = INPUT_CAPTURED, .reference = reference});
  check_python(PyDict_SetItem(recording->stand_ins, address, (PyObject *)stand_in) == 0);
  return stand_in;
}

void read_outer_grad(Tensor *stand_in) {
  size_t index = 0;
  while (index < recording->binding_count && recording->bindings[index].stand_in != stand_in)
    index++;
  if (index == recording->binding_count) return;
  Input input = {.kind = INPUT_GRAD, .index = index};
  PyObject *outer = recording->bindings[index].original->grad;
  PyObject *grad = outer ? (PyObject *)new_stand_in((Tensor *)own(Py_NewRef(outer)), input) : NULL;
  if (!outer) add_input(input, (Binding){0});
  recording->bindings[index].first_grad = grad ? grad : Py_None;
  set_grad(stand_in, grad);
}

void note_draw(UOp *key) {
  add_input((Input){.kind = INPUT_DRAW, .traits.device = key->tensor->device},
            (Binding){.first_node = key});
  recording->draws++;
}

static void require(UOp *condition) {
  Replay *replay = recording->replay;
  if (!condition) return;
  for (UOp *rest = replay->guard; rest; rest = rest->op == OP_AND ? rest->src[0] : NULL)
    if (rest == condition || (rest->op == OP_AND && rest->src[1] == condition)) return;
  replay->guard = replay_keep(replay, gate_and(replay->guard, condition));
}

void note_at_least(Size size, int64_t least) {
  if (!size_is_known(size) && size_min(size) < least)
    require(uop_at_most(int_like(size.uop, least), size.uop));
}

void note_movement(UOp *node) {
  if (node->op == OP_TWIN) node = node->src[0];
  if (op_is_movement(node->op)) require(movement_condition(node));
  for (int axis = 0; axis < tensor_view(node).rank; axis++)
    note_at_least(tensor_view(node).shape[axis], 0);
}

typedef struct {
  Recording recording;
  const JitCall *call;
  UOp *products; // a SINK
} Session;

static void stop_recording(void *unused) {
  (void)unused;
  recording = NULL;
}

static void drop_stand_ins(void *data) {
  Recording *finished = data;
  Py_CLEAR(finished->stand_ins);
  Py_CLEAR(finished->made);
}

// In a scope of its own, after which only the function can still refer to a tensor that it made.
static void call_on_stand_ins(void *data) {
  Session *session = data;
  const JitCall *call = session->call;
  defer(drop_stand_ins, &session->recording);
  defer(stop_recording, NULL);
  recording = &session->recording;
  recording->stand_ins = checked(PyDict_New());
  recording->made = checked(PyList_New(0));
  PyObject **leaves = SCRATCH(PyObject *, call->structure.leaves.count);
  // An argument that the function also captures is left as it is, so that `is` finds it the same.
  const StateGuard *state = recording->replay->state;
  for (size_t i = 0; i < state->captured_count; i++)
    leaves[state->captured[i]] = call->structure.leaves.items[state->captured[i]];
  for (size_t i = 0; i < call->structure.leaves.count; i++) {
    PyObject *leaf = call->structure.leaves.items[i];
    size_t first = is_tensor(leaf) ? (size_t)argument_position(call, leaf) : i;
    leaves[i] =
        !is_tensor(leaf) ? leaf
        : leaves[first]
            ? leaves[first]
            : (PyObject *)new_stand_in((Tensor *)leaf, (Input){.kind = INPUT_ARGUMENT, .index = i});
  }
  const Arg *form = call->structure.form.items;
  PyObject *const *next = leaves;
  PyObject *arguments = structure_build(&form, &next),
           *keywords = call->keywords ? structure_build(&form, &next) : NULL;
  PyObject *result = own(call_back(call->function, arguments, keywords));
  UOpList products = note_outcome(recording, result);
  session->products = retain(uop_sink(products.items, products.count));
}

static void end_session(void *data) {
  Session *session = data;
  for (size_t i = 0; i < session->recording.binding_count; i++)
    release(session->recording.bindings[i].first_node);
  free(session->recording.bindings);
  release(session->products);
  skip_draws(-session->recording.draws);
}

static bool keeps_tensors(const Resource *birthplace) {
  if (birthplace->object.references > 1) PyGC_Collect();
  return birthplace->object.references > 1;
}

// Whatever else went wrong, a plain call will raise as it should.
static const char *obstacle_after(ErrorKind error, const Recording *failed) {
  if (error == ERROR_MEMORY) fail(error, "%s", error_message());
  if (error == ERROR_HOST) {
    check_python(PyErr_ExceptionMatches(PyExc_Exception) &&
                 !PyErr_ExceptionMatches(PyExc_MemoryError));
    PyErr_Clear();
  }
  return failed->refused ? format_string("a replay cannot %s", failed->refused)
         : error         ? "it raised an exception while it was being recorded"
                         : failed->obstacle;
}

void record(Replay *replay, const JitCall *call) {
  Session *session = SCRATCH(Session, 1);
  *session = (Session){{.birthplace = resource_new(sizeof(Resource), NULL),
                        .replay = replay,
                        .has_variables = call->binds.count},
                       call,
                       NULL};
  defer(end_session, session);
  Arg *binds = SCRATCH(Arg, call->binds.count);
  for (size_t i = 0; i < call->binds.count; i++) binds[i] = arg_uop(call->binds.items[i]);
  replay->binds = replay_keep(replay, box_new(ARG_TUPLE, binds, call->binds.count));
  PyObject *captured = session->recording.captured = own(PyList_New(0));
  ErrorKind error = scope_run(call_on_stand_ins, session);
  const char *obstacle = obstacle_after(error, &session->recording);
  for (Py_ssize_t i = 0; !obstacle && i < PyList_GET_SIZE(captured); i++)
    if (Py_REFCNT(PyList_GET_ITEM(captured, i)) == 1) obstacle = "it drops a tensor that it read";
  if (!obstacle && keeps_tensors(session->recording.birthplace))
    obstacle = "it keeps a tensor that it made";
  if (obstacle) {
    replay->obstacle = replay_keep_python(replay, own(PyUnicode_FromString(obstacle)));
    replay->stage = error && !session->recording.refused ? REPLAY_UNRECORDED : REPLAY_IMPOSSIBLE;
    return;
  }
  plan_products(&session->recording,
                (UOpList){session->products->src, session->products->source_count, 0});
  replay->stage = REPLAY_READY;
}
