// From the stand-ins of a finished recording to the products, outputs and plan of its replay.
#include "engine/replay/recording.h"
#include "ir/build.h"

typedef struct {
  Recording *finished;
  Map numbers; // of each tensor that is a product
  UOpList products;
} Outcome;

static size_t add_product(Outcome *outcome, UOp *node, bool is_tracked) {
  Replay *replay = outcome->finished->replay;
  Product product = {.tracker = replay_keep(replay, plain_tracker(node)),
                     .size = tensor_size(node),
                     .is_tracked = is_tracked};
  if (!tensor_size(node))
    product.empty = replay_keep(
        replay, tensor_filled(tensor_device(node), uop_int(node->dtype, 0), tensor_shape(node)));
  HEAP_PUSH(replay->products, replay->product_count, product);
  LIST_PUSH(outcome->products, node);
  return replay->product_count - 1;
}

static ptrdiff_t number_of(Outcome *outcome, Tensor *root) {
  ptrdiff_t number = map_get_index(&outcome->finished->input_numbers, root);
  if (number < 0) number = map_get_index(&outcome->numbers, root);
  if (number >= 0) return number;
  if (root->grad_request == GRAD_REQUIRED)
    refuse_in_recording("return a new tensor that has requires_grad set");
  size_t product = add_product(outcome, hold(root->node), root->node->tensor->is_tracked);
  map_set_index(&outcome->numbers, root, outcome->finished->replay->input_count + product);
  return map_get_index(&outcome->numbers, root);
}

static size_t add_output(Outcome *outcome, Tensor *tensor) {
  Replay *replay = outcome->finished->replay;
  Output output = {.tensor = -1};
  if (tensor) {
    sever_if_alone(tensor);
    output = (Output){number_of(outcome, root_of(tensor)), replay_keep(replay, tensor->layout),
                      tensor->is_read_only, tensor->is_detached};
  }
  HEAP_PUSH(replay->outputs, replay->output_count, output);
  return replay->output_count - 1;
}

static void note_effects(Outcome *outcome, size_t index) {
  Replay *replay = outcome->finished->replay;
  const Binding *binding = &outcome->finished->bindings[index];
  Input *input = &replay->inputs[index];
  Tensor *stand_in = binding->stand_in;
  Traits now = traits_of(stand_in);
  if (now.tracker != input->traits.tracker || now.device != input->traits.device ||
      stand_in->node->dtype != binding->first_node->dtype ||
      stand_in->grad_request != binding->original->grad_request)
    refuse_in_recording(
        "change the shape, dtype, device or requires_grad of a tensor from outside");
  if (stand_in->node != binding->first_node) {
    if (root_of(binding->original)->is_file) refuse_in_recording("assign to a tensor on disk");
    bool is_leaf = stand_in->grad_request == GRAD_REQUIRED;
    UOp *value = is_leaf ? stand_in->node->src[0] : stand_in->node;
    input->new_value = (ptrdiff_t)add_product(outcome, value, value->tensor->is_tracked);
  }
  bool has_first_grad = input->is_grad_read && stand_in->grad == binding->first_grad;
  if (!stand_in->has_unread_grad && !has_first_grad)
    input->new_grad = (ptrdiff_t)add_output(outcome, stand_in->grad);
  replay->has_effects |= input->new_value >= 0 || input->new_grad >= 0;
}

UOpList note_outcome(Recording *finished, TensorList results) {
  Replay *replay = finished->replay;
  Outcome outcome = {.finished = finished};
  // This can still add inputs, so it comes before anything is numbered.
  Tensor **returned = SCRATCH(Tensor *, results.count);
  for (size_t i = 0; i < results.count; i++)
    if (results.items[i]) returned[i] = stand_in_for(results.items[i]);
  for (size_t i = 0; i < results.count; i++) add_output(&outcome, returned[i]);
  for (size_t i = 0; i < replay->input_count; i++)
    if (finished->bindings[i].stand_in) note_effects(&outcome, i);
  return outcome.products;
}

static void note_feeds(const Recording *finished, const Canonical *canonical) {
  Replay *replay = finished->replay;
  Map inputs = {0};
  for (size_t i = 0; i < replay->input_count; i++)
    if (finished->bindings[i].first_node)
      map_set_index(&inputs, finished->bindings[i].first_node->tensor->base, i);
  replay->feeds = heap_alloc(canonical->inputs.count * sizeof(Feed));
  for (size_t i = 0; i < canonical->inputs.count; i++) {
    ptrdiff_t input = map_get_index(&inputs, canonical->inputs.items[i]);
    Buffer *constant = input < 0 ? buffer_of(canonical->inputs.items[i]) : NULL;
    replay->feeds[replay->feed_count++] = (Feed){constant, (size_t)input};
    if (constant)
      use_storage(&constant->storage);
    else
      replay->inputs[input].is_read = true;
  }
}

// A run in another thread may still be reading the slots of the earlier plan.
void use_plan(Replay *replay, Plan *plan, const Map *slots) {
  size_t **root_slots = replay->plan ? &replay->later_root_slots : &replay->root_slots;
  *root_slots = heap_alloc(replay->graph->source_count * sizeof(size_t));
  for (uint32_t i = 0; i < replay->graph->source_count; i++)
    (*root_slots)[i] = (size_t)map_get_index(slots, replay->graph->src[i]);
  Plan *earlier = replay->plan;
  replay->plan = retain(plan);
  release(earlier);
}

void plan_products(const Recording *finished, UOpList products) {
  Replay *replay = finished->replay;
  UOp **nodes = SCRATCH(UOp *, products.count);
  for (size_t i = 0; i < products.count; i++) {
    UOp *node = products.items[i];
    nodes[i] = tensor_will_be_in_order(node) ? node : tensor_snapshot(node);
  }
  Canonical canonical = canonical_of(nodes, products.count);
  if (!canonical.roots.count) return;
  note_feeds(finished, &canonical);
  LIST(Arg) variables = {0};
  for (size_t i = 0; i < canonical.variables.binds.count; i++) {
    LIST_PUSH(variables, arg_uop(canonical.variables.replacements.items[i]));
    LIST_PUSH(variables, arg_uop(canonical.variables.binds.items[i]));
  }
  replay->variables = replay_keep(replay, box_new(ARG_TUPLE, variables.items, variables.count));
  RunOptions options = current_options();
  for (size_t i = 0, root = 0; i < products.count; i++)
    if (!replay->products[i].empty) replay->products[i].root = root++;
  if ((replay->family = replay_keep(replay, family_of_variables(&canonical)))) {
    Map values = canonical_values(&canonical);
    replay->plan = retain(family_plan(replay->family, &values, &options).plan);
    return;
  }
  replay->graph = replay_keep(replay, canonical.graph);
  replay->input_slots =
      heap_copy(input_slots(&canonical), canonical.inputs.count * sizeof(PlanSlot));
  Map given = canonical_values(&canonical);
  ChosenPlan chosen = choose_plan(&canonical, &options);
  use_plan(replay, chosen.plan, &chosen.slots);
  UOpList unknowns = {0};
  for (const MapEntry *at = chosen.values.entries;
       at < chosen.values.entries + chosen.values.capacity; at++) {
    if (!at->key || map_get(&given, at->key)) continue;
    LIST_PUSH(unknowns, (UOp *)at->key);
    LIST_PUSH(unknowns, at->value);
  }
  replay->unknowns = replay_keep(replay, uop_sink(unknowns.items, unknowns.count));
  replay->runs_until_hot = chosen.runs_until_hot;
}
