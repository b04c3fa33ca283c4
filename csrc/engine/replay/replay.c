#include "engine/replay/replay.h"

#include <stdlib.h>

#include "engine/draws.h"
#include "engine/history.h"
#include "engine/operands.h"
#include "engine/plan/plan_run.h"
#include "engine/replay/recording.h"

static void destroy_replay(Resource *resource) {
  Replay *replay = (Replay *)resource;
  for (size_t i = 0; i < replay->kept_count; i++) release(replay->kept[i]);
  release(replay->plan);
  release(replay->arena);
  free(replay->root_slots);
  free(replay->later_root_slots);
  free(replay->input_slots);
  for (size_t i = 0; i < replay->feed_count; i++)
    if (replay->feeds[i].constant) stop_using_storage(&replay->feeds[i].constant->storage);
  free(replay->kept);
  free(replay->inputs);
  free(replay->views);
  free(replay->products);
  free(replay->outputs);
  free(replay->feeds);
}

Replay *replay_new(void) { return resource_new(sizeof(Replay), destroy_replay); }

const Plan *replay_plan(const Replay *replay) { return replay->plan; }

void *replay_keep(Replay *replay, void *object) {
  if (object) HEAP_PUSH(replay->kept, replay->kept_count, (Object *)object);
  return retain(object);
}

static bool has_traits(Tensor *tensor, Traits wanted) {
  Traits found = tensor ? traits_of(tensor) : (Traits){0};
  return found.tracker == wanted.tracker && found.device == wanted.device &&
         found.flags == wanted.flags;
}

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
static Rebinder rebinder_for(const Replay *replay, const ReplayArguments *arguments) {
  Rebinder rebinder = {.replace = unchanged};
  for (size_t i = 0; i < replay->binds->count; i++)
    map_set(&rebinder.done, replay->binds->items[i].uop, arguments->variables.binds.items[i]);
  return rebinder;
}

Fit replay_fit(const Replay *replay, const ReplayArguments *arguments, TensorList *inputs) {
  for (size_t i = 0; i < replay->view_count; i++) {
    const Tensor *view = replay->views[i].view;
    if (!view->root) return FIT_STALE;
    if (view->is_detached != replay->views[i].is_detached) return FIT_OTHER;
  }
  Tensor **found = scratch(replay->input_count * sizeof(Tensor *));
  *inputs = (TensorList){found, replay->input_count, replay->input_count};
  for (size_t i = 0; i < replay->input_count; i++) {
    const Input *input = &replay->inputs[i];
    if (input->kind == INPUT_ARGUMENT || input->kind == INPUT_DRAW) {
      found[i] = input->kind == INPUT_DRAW ? NULL : arguments->tensors.items[input->index];
      continue;
    }
    found[i] = input->kind == INPUT_CAPTURED ? input->captured : found[input->index]->grad;
    if (found[i] && !tensor_exists(found[i])) return FIT_STALE;
    if (!has_traits(hold_tensor(found[i]), input->traits)) return FIT_OTHER;
    if (input->packed && input->captured->node != input->packed) return FIT_OTHER;
  }
  if (replay->has_effects && changes_shared_root(replay, found)) return FIT_OTHER_NAME;
  if (!replay->condition) return FIT_EXACT;
  Rebinder rebinder = rebinder_for(replay, arguments);
  return uop_equals(uop_as_bound(rebind(&rebinder, replay->condition)), true) ? FIT_EXACT
                                                                              : FIT_VARIABLE;
}

const char *misfit_reason(Fit fit) {
  static const char *const reasons[] = {
      [FIT_OTHER] = "a captured tensor, or its grad, is not as it was when it was recorded",
      [FIT_STALE] = "a captured tensor has been freed or replaced",
      [FIT_OTHER_NAME] = "it changes a tensor that it also has by another name, view or Param",
      [FIT_VARIABLE] = "a variable's value does not suit the recording"};
  return reasons[fit];
}

static Fate fate_of_input(const Replay *replay, size_t slot, const size_t *root_slots) {
  Feed feed = replay->feeds[slot];
  ptrdiff_t product = feed.constant ? -1 : replay->inputs[feed.input].new_value;
  return product < 0 || replay->products[product].empty
             ? FATE_USUAL
             : (Fate)root_slots[replay->products[product].root];
}

typedef struct {
  Replay *replay;
  Tensor *const *inputs;
  PlanRun *run;
  uint64_t draws; // to be taken back if a check fails
  bool *has_begun;
} Replaying;

static bool is_still_given_up(void *data, size_t slot) {
  const Replaying *replaying = data;
  Tensor *giver = replaying->inputs[replaying->replay->feeds[slot].input];
  return is_sole_reader(giver, replaying->run->slots[slot]);
}

// The grads that are about to be replaced go now, so that a step never holds two sets of them.
static void pass_checks(void *data) {
  Replaying *replaying = data;
  const Replay *replay = replaying->replay;
  *replaying->has_begun = true;
  replaying->draws = 0;
  for (size_t i = 0; replay->has_effects && i < replay->input_count; i++) {
    const Input *input = &replay->inputs[i];
    bool may_be_holder = !input->size; // whose "grad" must outlast a failure: see holder.h
    if (!may_be_holder && input->new_grad >= 0 && !input->is_grad_read)
      store_grad(replaying->inputs[i], NULL);
  }
}

static void undo_unless_passed(void *replaying) { undo_draws(((Replaying *)replaying)->draws); }

static PlanRun *start_run(Replaying *replaying, const ChosenPlan *chosen, Buffer *const *buffers) {
  Replay *replay = replaying->replay;
  PlanRun *run = replaying->run = plan_run_new(chosen->plan, &chosen->values);
  run->arena = &replay->arena;
  run->caller = replaying;
  run->is_still_given_up = is_still_given_up;
  run->checks_have_passed = pass_checks;
  for (size_t i = 0; i < replay->feed_count; i++) {
    Feed feed = replay->feeds[i];
    run->slots[i] = feed.constant ? feed.constant : buffers[feed.input];
    Fate fate = fate_of_input(replay, i, chosen->root_slots);
    if (fate != FATE_USUAL && is_still_given_up(replaying, i)) run->fates[i] = fate;
  }
  for (size_t i = 0; i < replay->product_count; i++)
    if (!replay->products[i].empty)
      run->fates[chosen->root_slots[replay->products[i].root]] = FATE_RESULT;
  return run;
}

void choose_replayed_plan(ChosenPlan *chosen, Replay *replay, Rebinder *rebinder,
                          const RunOptions *options) {
  Map values = {0};
  for (uint32_t i = 0; i < replay->variables->count; i += 2)
    map_set(&values, replay->variables->items[i].uop,
            rebind(rebinder, replay->variables->items[i + 1].uop)->src[1]);
  if (!replay->family) {
    if (replay->runs_until_hot && !--replay->runs_until_hot) {
      Plan *own = plan_of_graph(replay->graph, replay->input_slots, replay->feed_count, options);
      Map slots = plan_slots(own);
      use_plan(replay, own, &slots);
    }
    for (uint32_t i = 0; i < replay->unknowns->source_count; i += 2)
      map_set(&values, replay->unknowns->src[i], replay->unknowns->src[i + 1]);
    *chosen = (ChosenPlan){hold(replay->plan), values,
                           .root_slots = replay->later_root_slots ? replay->later_root_slots
                                                                  : replay->root_slots};
    return;
  }
  *chosen = family_plan(replay->family, &values, options);
  Plan *earlier = replay->plan;
  replay->plan = retain(chosen->plan);
  release(earlier);
}

static Buffer **run_plan(Replay *replay, Tensor *const *inputs, Rebinder *rebinder,
                         ChosenPlan *chosen, bool *has_begun) {
  RunOptions options = current_options();
  if (replay->plan) choose_replayed_plan(chosen, replay, rebinder, &options);
  int64_t *sizes = scratch(replay->input_count * sizeof(int64_t));
  for (size_t i = 0; i < replay->input_count; i++)
    sizes[i] = replay->inputs[i].is_read ? replay->inputs[i].size : 0;
  Buffer **buffers = contiguous_buffers(inputs, sizes, replay->input_count);
  Replaying *replaying = scratch(sizeof *replaying);
  *replaying = (Replaying){replay, inputs, NULL, 0, has_begun};
  for (size_t i = 0; i < replay->input_count; i++) {
    if (replay->inputs[i].kind != INPUT_DRAW) continue;
    buffers[i] = draw_key(device_named(arg_box(replay->inputs[i].traits.device)));
    replaying->draws++;
  }
  if (!replay->plan) return NULL;
  if (replaying->draws) defer(undo_unless_passed, replaying);
  PlanRun *run = start_run(replaying, chosen, buffers);
  plan_run(run, &options);
  return run->slots;
}

static Tensor *view_for(const Output *output, Tensor *tensor, Rebinder *rebinder) {
  Box *layout = rebind_tracker(rebinder, output->layout);
  if (tensor->root) layout = tracker_compose(tensor->layout, layout);
  if (layout->count > 1) return make_tensor(tensor_through(node_of(tensor->root), layout));
  Tensor *view = make_view(tensor, layout, NULL);
  view->is_read_only |= output->is_read_only;
  view->is_detached |= output->is_detached;
  return view;
}

static Tensor **hand_out(const Replay *replay, Tensor *const *inputs, UOp *const *products,
                         Rebinder *rebinder) {
  for (size_t i = 0; replay->has_effects && i < replay->input_count; i++) {
    ptrdiff_t product = replay->inputs[i].new_value;
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): only a tensor gets a new value
    if (product >= 0) (inputs[i]->root ? assign_value : set_value)(inputs[i], products[product]);
  }
  Tensor **outputs = SCRATCH(Tensor *, replay->output_count + replay->product_count);
  Tensor **made = outputs + replay->output_count;
  for (size_t i = 0; i < replay->output_count; i++) {
    const Output *output = &replay->outputs[i];
    if (output->tensor < 0) continue;
    ptrdiff_t product = output->tensor - (ptrdiff_t)replay->input_count;
    if (product >= 0 && !made[product]) made[product] = make_tensor(products[product]);
    Tensor *tensor = product >= 0 ? made[product] : inputs[output->tensor];
    outputs[i] = output->layout ? view_for(output, tensor, rebinder) : tensor;
  }
  for (size_t i = 0; replay->has_effects && i < replay->input_count; i++)
    if (replay->inputs[i].new_grad >= 0) store_grad(inputs[i], outputs[replay->inputs[i].new_grad]);
  return outputs;
}

Tensor **replay_run(Replay *replay, const ReplayArguments *arguments, Tensor *const *inputs,
                    bool *has_begun) {
  trim_histories();
  Rebinder rebinder = rebinder_for(replay, arguments);
  ChosenPlan *chosen = scratch(sizeof *chosen);
  Buffer **slots = run_plan(replay, inputs, &rebinder, chosen, has_begun);
  UOp **nodes = scratch(replay->product_count * sizeof(UOp *)), *first_buffer = NULL;
  for (size_t i = 0; i < replay->product_count; i++) {
    const Product *product = &replay->products[i];
    Box *tracker = rebind_tracker(&rebinder, product->tracker);
    UOp *stored = product->empty
                      ? product->empty
                      : node_of_buffer(slots[chosen->root_slots[product->root]], product->size);
    nodes[i] = tensor_through(stored, tracker);
    if (product->is_tracked) nodes[i] = tensor_track(nodes[i], OWNER_REPLAY);
    if (!first_buffer && !product->empty) first_buffer = stored;
  }
  // gradient() must not take the missing graph for a gradient of 0.
  for (size_t i = 0; first_buffer && i < replay->input_count; i++)
    if (inputs[i] && inputs[i]->node)
      inputs[i]->node->tensor->lost_reader = first_buffer->object.hash;
  return hand_out(replay, inputs, nodes, &rebinder);
}

Tensor **replay_call(Replay *replay, const ReplayArguments *arguments) {
  refuse_in_recording("run another replay");
  if (!has_key(arguments, replay->key))
    fail(ERROR_JIT, "the arguments are not like those that were recorded");
  TensorList inputs;
  Fit fit = replay_fit(replay, arguments, &inputs);
  if (fit != FIT_EXACT) fail(ERROR_JIT, "%s", misfit_reason(fit));
  return replay_run(replay, arguments, inputs.items, &(bool){false});
}
