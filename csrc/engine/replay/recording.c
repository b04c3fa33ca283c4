#include "engine/replay/recording.h"

#include <stdlib.h>

#include "engine/draws.h"
#include "engine/operands.h"
#include "engine/replay/packed.h"
#include "ir/build.h"
#include "tensor/object/autograd.h"

static Recording *under_way(void) { return (Recording *)recorder; }

// The function carries on, so that it takes the course of a plain call.
static void refuse_later(const char *action) {
  if (!under_way()->refused) under_way()->refused = action;
}

void refuse_in_recording(const char *action) {
  if (engine_hooks.note_unreplayable) engine_hooks.note_unreplayable(action);
  if (!recorder) return;
  refuse_later(action);
  fail(ERROR_JIT, "a replay cannot %s", action);
}

// Makes room before the map would do so itself, in scratch memory.
static MapEntry *insert_on_heap(Map *map, const void *key) {
  if (map->count * 2 >= map->capacity) {
    size_t capacity = MAX(map->capacity * 2, 32);
    Map grown = {heap_alloc(capacity * sizeof(MapEntry)), map->count, capacity};
    for (size_t i = 0; i < map->capacity; i++)
      if (map->entries[i].key) *map_probe(&grown, map->entries[i].key) = map->entries[i];
    free(map->entries);
    *map = grown;
  }
  return map_insert(map, key);
}

static void add_input(Input input, Binding binding) {
  Recording *recording = under_way();
  Replay *replay = recording->replay;
  input.new_value = input.new_grad = -1;
  replay_keep(replay, input.traits.tracker);
  replay_keep(replay, input.traits.device);
  HEAP_PUSH(replay->inputs, replay->input_count, input);
  HEAP_PUSH(recording->bindings, recording->binding_count, binding);
  retain(binding.original);
  use_node(binding.first_node);
  if (binding.stand_in)
    insert_on_heap(&recording->input_numbers, binding.stand_in)->position = replay->input_count;
}

static Tensor *keep_stand_in(Tensor *stand_in, const Tensor *original) {
  HEAP_PUSH(under_way()->stand_ins, under_way()->stand_in_count, stand_in);
  stand_in->grad_request = original->grad_request;
  stand_in->is_read_only = original->is_read_only;
  return keep_tensor(stand_in);
}

// The stand-in has a BUFFER of its own, so that the graph shows which input it reads.
static Tensor *input_stand_in(Tensor *original, Input input) {
  input.traits = traits_of(hold_tensor(original));
  input.size = tensor_size(original->node);
  if (input.kind != INPUT_ARGUMENT && !tracker_is_known(input.traits.tracker))
    refuse_later("use a tensor of symbolic shape that is not an argument");
  hold(input.traits.tracker);
  if (input.kind == INPUT_CAPTURED && original->grad_request != GRAD_REQUIRED &&
      prepare_if_packed(original->node)) {
    input.packed = replay_keep(under_way()->replay, original->node);
    Tensor *stand_in = make_tensor(tensor_alias(input.packed));
    keep_stand_in(stand_in, original)->has_unread_grad = true;
    add_input(input, (Binding){.original = original, stand_in, stand_in->node});
    return stand_in;
  }
  Buffer *buffer = contiguous_buffers(&original, &input.size, 1)[0];
  UOp *like = hold(peek_node(original));
  UOp *node = buffer
                  ? tensor_through(node_of_buffer(buffer, input.size), input.traits.tracker)
                  : tensor_filled(tensor_device(like), uop_int(like->dtype, 0), tensor_shape(like));
  bool is_leaf = original->grad_request == GRAD_REQUIRED;
  if (like->tensor->is_tracked && !(is_leaf && !like->src[0]->tensor->is_tracked))
    node = tensor_track(node, OWNER_REPLAY);
  Tensor *stand_in = make_tensor(node);
  if (is_leaf) set_grad_request(stand_in, GRAD_REQUIRED);
  keep_stand_in(stand_in, original)->has_unread_grad = true;
  add_input(input, (Binding){.original = original, stand_in, stand_in->node});
  return stand_in;
}

static Tensor *view_stand_in(Tensor *original) {
  Replay *replay = under_way()->replay;
  if (!tracker_is_known(original->layout))
    refuse_later("use a view of symbolic shape that is not an argument");
  CapturedView captured = {original, original->is_detached};
  HEAP_PUSH(replay->views, replay->view_count, captured);
  Box *layout = hold(original->layout);
  Tensor *view = make_view(stand_in_for(original->root), layout, NULL);
  view->is_detached = original->is_detached;
  return keep_stand_in(view, original);
}

static Tensor *find_stand_in(Tensor *original) {
  Tensor *found = map_get(&under_way()->by_original, original);
  return found ? found : original;
}

static Tensor *make_stand_in(Tensor *original) {
  Tensor *stand_in = find_stand_in(original);
  if (stand_in != original) return stand_in;
  sever_if_alone(replay_keep(under_way()->replay, original));
  stand_in = original->root
                 ? view_stand_in(original)
                 : input_stand_in(original, (Input){INPUT_CAPTURED, .captured = original});
  return insert_on_heap(&under_way()->by_original, original)->value = stand_in;
}

static void read_grad(Tensor *stand_in) {
  Recording *recording = under_way();
  ptrdiff_t index = map_get_index(&recording->input_numbers, stand_in);
  if (index < 0) return;
  Input input = {INPUT_GRAD, .index = (size_t)index};
  Tensor *outer = recording->bindings[index].original->grad;
  Tensor *grad = outer ? input_stand_in(outer, input) : NULL;
  if (!outer) add_input(input, (Binding){0});
  recording->replay->inputs[index].is_grad_read = true;
  recording->bindings[index].first_grad = grad;
  store_grad(stand_in, grad);
}

void note_draw(UOp *key) {
  under_way()->draws++;
  add_input((Input){INPUT_DRAW, .traits.device = key->tensor->device},
            (Binding){.first_node = key});
}

typedef struct {
  Recording recording;
  const Recordable *recordable;
  const ReplayArguments *arguments;
  Conclude *conclude;
  void *data;
  UOp *products; // a SINK
} Session;

static void stop_recording(void *data) {
  Recording *finished = data;
  recorder = NULL;
  // They may be one another's grads, in a circle.
  for (size_t i = 0; i < finished->stand_in_count; i++) store_grad(finished->stand_ins[i], NULL);
  for (size_t i = 0; i < finished->stand_in_count; i++) free_tensor(finished->stand_ins[i]);
  free(finished->stand_ins);
  free(finished->by_original.entries);
  free(finished->input_numbers.entries);
  undo_draws(finished->draws);
}

static void call_on_stand_ins(void *data) {
  Session *session = data;
  const Recordable *recordable = session->recordable;
  TensorList given = session->arguments->tensors;
  defer(stop_recording, &session->recording);
  recorder = &session->recording.recorder;
  Tensor **arguments = SCRATCH(Tensor *, given.count);
  for (size_t i = 0; i < given.count; i++) {
    size_t first = (size_t)argument_position(session->arguments, given.items[i]);
    bool is_captured = recordable->is_captured && recordable->is_captured[i];
    arguments[i] = first < i ? arguments[first]
                   : is_captured
                       ? given.items[i]
                       : input_stand_in(given.items[i], (Input){INPUT_ARGUMENT, .index = i});
  }
  UOpList products =
      note_outcome(&session->recording, recordable->function(arguments, recordable->data));
  session->products = retain(uop_sink(products.items, products.count));
}

static void end_session(void *data) {
  Session *session = data;
  for (size_t i = 0; i < session->recording.binding_count; i++) {
    release(session->recording.bindings[i].original);
    stop_using_node(session->recording.bindings[i].first_node);
  }
  free(session->recording.bindings);
  release(session->recording.recorder.condition);
  release(session->products);
}

static void record_and_compile(void *data) {
  Session *session = data;
  Recording *recording = &session->recording;
  defer(end_session, session);
  ErrorKind error = scope_run(call_on_stand_ins, session);
  if (recording->refused && error != ERROR_MEMORY)
    fail(ERROR_JIT, "a replay cannot %s", recording->refused);
  if (error) fail(error, "%s", error_message());
  recording->replay->condition = replay_keep(recording->replay, recording->recorder.condition);
  session->conclude(recording,
                    (UOpList){session->products->src, session->products->source_count, 0},
                    session->data);
}

Replay *record_with(const Recordable *recordable, const ReplayArguments *arguments,
                    Conclude *conclude, void *data) {
  static uint64_t serial;
  refuse_in_recording("make another recording");
  Replay *replay = replay_new();
  UOpList binds = arguments->variables.binds;
  Arg *listed = SCRATCH(Arg, binds.count);
  for (size_t i = 0; i < binds.count; i++) listed[i] = arg_uop(binds.items[i]);
  replay->binds = replay_keep(replay, box_new(ARG_TUPLE, listed, binds.count));
  replay->key = replay_keep(replay, key_of(arguments));
  Recording recording = {{++serial, make_stand_in, find_stand_in, read_grad, NULL},
                         .replay = replay};
  // In a scope of its own, so that the stand-ins' graphs are gone before a replay runs.
  scope_nest(record_and_compile,
             &(Session){recording, recordable, arguments, conclude, data, NULL});
  return replay;
}

static void make_plan(const Recording *finished, UOpList products, void *data) {
  (void)data;
  plan_products(finished, products);
}

Replay *record(const Recordable *recordable, const ReplayArguments *arguments) {
  return record_with(recordable, arguments, make_plan, NULL);
}
