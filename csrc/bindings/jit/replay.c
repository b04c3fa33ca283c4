#include "bindings/jit/replay.h"

#include "engine/plan_run.h"

static void destroy_replay(Resource *resource) {
  Replay *replay = (Replay *)resource;
  for (size_t i = 0; i < replay->kept_count; i++) release(replay->kept[i]);
  release(replay->arena);
  Py_XDECREF(replay->objects);
  free(replay->kept);
  free(replay->inputs);
  free(replay->products);
  free(replay->outputs);
  free(replay->feeds);
}

Replay *replay_new(const JitCall *call, StateGuard *state) {
  Replay *replay = resource_new(sizeof *replay, destroy_replay);
  replay->objects = checked(PyList_New(0));
  replay->witnesses = replay_keep_python(replay, own(PyList_New(0)));
  replay->key = replay_keep(replay, box_new(ARG_TUPLE, call->key.items, call->key.count));
  replay->state = replay_keep(replay, state);
  return replay;
}

void *replay_keep(Replay *replay, void *object) {
  if (object) HEAP_PUSH(replay->kept, replay->kept_count, (Object *)object);
  return retain(object);
}

PyObject *replay_keep_python(Replay *replay, PyObject *object) {
  check_python(PyList_Append(replay->objects, object) == 0);
  return object;
}

static bool has_traits(Tensor *tensor, Traits wanted) {
  Traits found = tensor ? traits_of(tensor) : (Traits){0};
  return found.tracker == wanted.tracker && found.device == wanted.device &&
         found.flags == wanted.flags;
}

static PyObject *referent(PyObject *reference) { return own(PyObject_CallNoArgs(reference)); }

// Stand-ins are independent of one another, which is wrong if one is changed and shares its root.
static bool changes_shared_root(const Replay *replay, Tensor *const *inputs) {
  Map users = {0};
  for (size_t i = 0; i < replay->input_count; i++) {
    if (!inputs[i]) continue;
    const Input *input = &replay->inputs[i], *other = map_get(&users, root_of(inputs[i]));
    if (other &&
        (MAX(input->new_value, other->new_value) >= 0 ||
         MAX(input->new_grad, other->new_grad) >= 0 || inputs[i]->grad_request == GRAD_REQUIRED))
      return true;
    map_set(&users, root_of(inputs[i]), (void *)input);
  }
  return false;
}

static UOp *unchanged(Rebinder *rebinder, UOp *bind) {
  (void)rebinder;
  return bind;
}

// From the recorded values of the variables to those of this call.
static Rebinder rebinder_for(const Replay *replay, const JitCall *call) {
  Rebinder rebinder = {.replace = unchanged};
  for (size_t i = 0; i < call->binds.count; i++)
    map_set(&rebinder.done, replay->binds->items[i].uop, call->binds.items[i]);
  return rebinder;
}

Fit replay_fit(const Replay *replay, const JitCall *call, Tensor **inputs) {
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(replay->witnesses); i++)
    if (referent(PyList_GET_ITEM(replay->witnesses, i)) == Py_None) return FIT_STALE;
  for (size_t i = 0; i < replay->input_count; i++) {
    const Input *input = &replay->inputs[i];
    PyObject *found = input->kind == INPUT_ARGUMENT   ? call->structure.leaves.items[input->index]
                      : input->kind == INPUT_CAPTURED ? referent(input->reference)
                      : input->kind == INPUT_GRAD     ? inputs[input->index]->grad
                                                      : NULL;
    if (found == Py_None) return FIT_STALE;
    inputs[i] = (Tensor *)(found && input->kind == INPUT_GRAD ? own(Py_NewRef(found)) : found);
    if (input->kind != INPUT_ARGUMENT && input->kind != INPUT_DRAW &&
        !has_traits(inputs[i], input->traits))
      return FIT_OTHER;
  }
  if (replay->has_effects && changes_shared_root(replay, inputs)) return FIT_PLAIN;
  if (!replay->guard) return FIT_EXACT;
  Rebinder rebinder = rebinder_for(replay, call);
  return uop_equals(uop_as_bound(rebind(&rebinder, replay->guard)), true) ? FIT_EXACT : FIT_PLAIN;
}

static Buffer *contiguous_buffer(UOp *node, int64_t size) {
  bool is_in_order = !tensor_is_implicit(node) && tracker_is_contiguous(node->tensor->tracker);
  UOp *stored = is_in_order ? tensor_stored(node->tensor->base) : NULL;
  return stored && buffer_node_size(stored) == size ? buffer_of(stored) : NULL;
}

typedef struct {
  Tensor *const *tensors;
  const int64_t *sizes;
  size_t count;
  Buffer **buffers;
} Gathering;

// Leaves a reference to each buffer that it finds, but none to the nodes.
static void compute_missing(void *data) {
  const Gathering *all = data;
  UOp **nodes = SCRATCH(UOp *, all->count), **pending = SCRATCH(UOp *, all->count);
  bool *swaps = SCRATCH(bool, all->count);
  size_t pending_count = 0;
  for (size_t i = 0; i < all->count; i++) {
    Tensor *tensor = all->tensors[i];
    if (all->buffers[i] || !tensor || !all->sizes[i]) continue;
    UOp *node = peek_node(tensor), *base = node->tensor->base;
    bool is_in_order = !tensor_is_implicit(node) && tensor_is_whole(node) && !tensor_stored(base) &&
                       tensor_size(base) == all->sizes[i];
    swaps[i] = !is_in_order && !tensor->root && can_swap_node(tensor);
    pending[pending_count++] = nodes[i] = is_in_order ? hold(node) : tensor_snapshot(node);
  }
  RunOptions options = current_options();
  realize(pending, pending_count, &options);
  for (size_t i = 0; i < all->count; i++)
    if (swaps[i]) set_value(all->tensors[i], nodes[i]);
  for (size_t i = 0; i < all->count; i++)
    if (nodes[i]) all->buffers[i] = retain(contiguous_buffer(nodes[i], all->sizes[i]));
}

Buffer **contiguous_buffers(Tensor *const *tensors, const int64_t *sizes, size_t count) {
  Buffer **buffers = SCRATCH(Buffer *, count);
  LIST(size_t) missing = {0};
  for (size_t i = 0; i < count; i++) {
    if (!tensors[i] || !sizes[i]) continue;
    if ((buffers[i] = contiguous_buffer(peek_node(tensors[i]), sizes[i])))
      hold(buffers[i]);
    else
      LIST_PUSH(missing, i);
  }
  if (missing.count) scope_nest(compute_missing, &(Gathering){tensors, sizes, count, buffers});
  for (size_t i = 0; i < missing.count; i++) scope_adopt((Object *)buffers[missing.items[i]]);
  return buffers;
}

// Whether this tensor, which is about to get another value, is all that can read the buffer.
static bool is_sole_reader(Tensor *tensor, const Buffer *buffer) {
  if (tensor->root) return false;
  forget_views(tensor);
  const UOp *node = tensor->node;
  while (node->object.references == 1 && node->source_count == 1) node = node->src[0];
  // The other reference is the scope's.
  return node->object.references == 1 && node->tensor->storage == &buffer->storage.resource &&
         buffer->storage.resource.object.references == 2;
}

Buffer *buffer_to_overwrite(Tensor *tensor, int64_t size) {
  UOp *node = peek_node(tensor);
  Buffer *buffer = node->tensor->is_tracked ? NULL : contiguous_buffer(node, size);
  return buffer && buffer->memory && is_sole_reader(tensor, hold(buffer)) ? buffer : NULL;
}

static Fate fate_of_input(const Replay *replay, size_t slot) {
  Feed feed = replay->feeds[slot];
  ptrdiff_t product = feed.constant ? -1 : replay->inputs[feed.input].new_value;
  return product < 0 || replay->products[product].empty ? FATE_USUAL
                                                        : (Fate)replay->products[product].slot;
}

typedef struct {
  PlanRun *run;
  size_t slot;
  const Tensor *tensor;
  const UOp *node;
} Loan;

// After a failure a tensor gets its memory back, with the updates that had been made by then.
static void end_loan(void *data) {
  const Loan *loan = data;
  if (loan->tensor->node == loan->node) plan_run_hand_back(loan->run, loan->slot);
}

static void lend(PlanRun *run, size_t slot, const Tensor *tensor) {
  Loan *loan = scratch(sizeof *loan);
  *loan = (Loan){run, slot, tensor, hold(tensor->node)};
  defer(end_loan, loan);
}

static Buffer **run_plan(const Replay *replay, Tensor *const *inputs, Rebinder *rebinder) {
  Plan *plan = replay->plan;
  int64_t *sizes = scratch(replay->input_count * sizeof(int64_t));
  for (size_t i = 0; i < replay->input_count; i++)
    sizes[i] = replay->inputs[i].is_read ? replay->inputs[i].size : 0;
  Buffer **buffers = contiguous_buffers(inputs, sizes, replay->input_count);
  for (size_t i = 0; i < replay->input_count; i++)
    if (replay->inputs[i].kind == INPUT_DRAW)
      buffers[i] = draw_key(device_named(arg_box(replay->inputs[i].traits.device)));
  if (!plan) return NULL;
  PlanRun *run = plan_run_new(plan);
  for (size_t i = 0; i < plan->input_count; i++) {
    Feed feed = replay->feeds[i];
    run->slots[i] = feed.constant ? feed.constant : buffers[feed.input];
    Fate fate = fate_of_input(replay, i);
    if (fate == FATE_USUAL || !is_sole_reader(inputs[feed.input], run->slots[i])) continue;
    run->fates[i] = fate;
    lend(run, i, inputs[feed.input]);
  }
  for (size_t i = 0; i < replay->product_count; i++)
    if (!replay->products[i].empty) run->fates[replay->products[i].slot] = FATE_RESULT;
  run->arena = &((Replay *)replay)->arena;
  Map values = {0};
  for (uint32_t i = 0; i < replay->variables->count; i += 2)
    map_set(&values, replay->variables->items[i].uop,
            rebind(rebinder, replay->variables->items[i + 1].uop)->src[1]);
  RunOptions options = current_options();
  plan_run(run, &values, &options);
  return run->slots;
}

static PyObject *output_object(const Output *output, Tensor *tensor, Rebinder *rebinder) {
  if (!output->layout) return (PyObject *)tensor;
  Box *layout = rebind_tracker(rebinder, output->layout);
  if (tensor->root) layout = tracker_compose(tensor->layout, layout);
  if (layout->count > 1)
    return own(new_tensor(Py_TYPE(tensor), tensor_through(node_of(tensor->root), layout)));
  Tensor *view = (Tensor *)own((PyObject *)new_view(tensor, layout, NULL));
  view->is_read_only |= output->is_read_only;
  view->is_detached |= output->is_detached;
  return (PyObject *)view;
}

static PyObject *finish(const Replay *replay, const JitCall *call, Tensor *const *inputs,
                        UOp *const *products) {
  for (size_t i = 0; replay->has_effects && i < replay->input_count; i++) {
    ptrdiff_t product = replay->inputs[i].new_value;
    if (product >= 0) (inputs[i]->root ? assign_value : set_value)(inputs[i], products[product]);
  }
  Rebinder rebinder = rebinder_for(replay, call);
  Tensor **made = SCRATCH(Tensor *, replay->product_count);
  PyObject **objects = scratch(replay->output_count * sizeof(PyObject *));
  for (size_t i = 0; i < replay->output_count; i++) {
    const Output *output = &replay->outputs[i];
    size_t product = output->tensor - replay->input_count;
    bool is_product = !output->constant && output->tensor >= replay->input_count;
    if (is_product && !made[product])
      made[product] = (Tensor *)own(new_tensor(replay->products[product].type, products[product]));
    objects[i] =
        output->constant
            ? output->constant
            : output_object(output, is_product ? made[product] : inputs[output->tensor], &rebinder);
  }
  for (size_t i = 0; replay->has_effects && i < replay->input_count; i++) {
    ptrdiff_t output = replay->inputs[i].new_grad;
    if (output >= 0) set_grad(inputs[i], objects[output] == Py_None ? NULL : objects[output]);
  }
  return Py_NewRef(
      structure_build(&(const Arg *){replay->form->items}, &(PyObject *const *){objects}));
}

PyObject *replay_run(const Replay *replay, const JitCall *call, Tensor *const *inputs) {
  Rebinder rebinder = rebinder_for(replay, call);
  Buffer **slots = run_plan(replay, inputs, &rebinder);
  UOp **nodes = scratch(replay->product_count * sizeof(UOp *)), *first_buffer = NULL;
  for (size_t i = 0; i < replay->product_count; i++) {
    const Product *product = &replay->products[i];
    Box *tracker = rebind_tracker(&rebinder, product->tracker);
    UOp *stored = product->empty ? product->empty : node_of_buffer(slots[product->slot]);
    nodes[i] = tensor_through(stored, tracker);
    if (product->is_tracked) nodes[i] = tensor_track(nodes[i], OWNER_REPLAY);
    if (!first_buffer && !product->empty) first_buffer = stored;
  }
  // gradient() must not take the missing graph for a gradient of 0.
  for (size_t i = 0; first_buffer && i < replay->input_count; i++)
    if (inputs[i] && inputs[i]->node)
      inputs[i]->node->tensor->lost_reader = first_buffer->object.hash;
  return finish(replay, call, inputs, nodes);
}
