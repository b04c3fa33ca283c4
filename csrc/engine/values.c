#include "engine/values.h"

#include "engine/history.h"
#include "engine/replay/recording.h"
#include "engine/sharing.h"
#include "tensor/graph/body.h"
#include "tensor/graph/gradient.h"
#include "tensor/object/autograd.h"
#include "tensor/object/update.h"

EngineHooks engine_hooks;

RunOptions current_options(void) {
  return engine_hooks.options ? engine_hooks.options() : (RunOptions){0};
}

// A node that keeps its sources also keeps their memory, which its tensor has no more use for.
static void drop_sources(Tensor *root) {
  const TensorInfo *info = root->node->tensor;
  bool has_history = info->constant ? !tensor_is_generated(root->node)
                                    : info->base->tensor->result && tensor_stored(info->base) &&
                                          !has_other_users(root);
  UOp *plain = has_history && can_swap_node(root) ? tensor_over_storage(root->node) : NULL;
  if (plain && info->constant) tensor_note_lost_constant(root->node, plain->object.hash);
  if (plain) set_value(root, plain);
  drop_unseen_history(root);
}

typedef struct {
  Tensor *const *tensors;
  size_t count;
  bool keeps_graphs;
} Batch;

static void compute_batch(void *data) {
  const Batch *batch = data;
  UOp **nodes = SCRATCH(UOp *, batch->count);
  for (size_t i = 0; i < batch->count; i++) nodes[i] = claim_node(peek_node(batch->tensors[i]));
  RunOptions options = current_options();
  (batch->keeps_graphs ? realize_keeping_graphs : realize)(nodes, batch->count, &options);
}

void realize_tensors(Tensor *const *tensors, size_t count) {
  if (recorder) {
    for (size_t i = 0; i < count; i++)
      node_of(tensors[i])->tensor->base->tensor->is_boundary = true;
    return;
  }
  // So that the nodes are no longer claimed.
  scope_nest(compute_batch, &(Batch){tensors, count, false});
  for (size_t i = 0; i < count; i++) {
    drop_sources(root_of(tensors[i]));
    leave_shared_memory(root_of(tensors[i]));
  }
  trim_histories();
}

static bool reads_shared(const UOp *node) { return node->tensor->base->tensor->reads_shared; }

// After an update or a copy, so that later writes by another library do not show in it.
static Tensor *compute_if_reads_shared(Tensor *tensor) {
  Tensor *root = root_of(tensor);
  if (!reads_shared(root->node) || recorder) return tensor;
  realize_tensors(&(Tensor *){hold_tensor(root)}, 1);
  return tensor;
}

static void check_before_update(UOp *value) {
  if (!value->tensor->base->tensor->has_checks || recorder) return;
  RunOptions options = current_options();
  make_checks(value, &options);
}

void assign_value(Tensor *tensor, UOp *value) {
  check_before_update(value);
  write_value(tensor, value);
}

typedef struct {
  Tensor *tensor, *source;
} Assignment;

static void assign_from_source(void *data) {
  const Assignment *both = data;
  Tensor *tensor = stand_in_for(both->tensor), *source = stand_in_for(both->source);
  // `x[i] += y` assigns the view, and then assigns that to the same view again.
  if (root_of(tensor) != root_of(source) || tensor->layout != source->layout)
    assign_value(tensor, operand_of(source));
}

void assign_tensor(Tensor *tensor, Tensor *source) {
  // So that the old value is no longer claimed.
  scope_nest(assign_from_source, &(Assignment){tensor, source});
  compute_if_reads_shared(tensor);
}

void replace_tensor(Tensor *tensor, Tensor *source) {
  UOp *value = operand_of(source);
  check_before_update(value);
  replace_value(tensor, value);
  compute_if_reads_shared(tensor);
}

Tensor *copy_tensor(Tensor *source) {
  return compute_if_reads_shared(make_tensor(tensor_alias(operand_of(source))));
}

Tensor *clone_tensor(Tensor *source) {
  return compute_if_reads_shared(make_tensor(tensor_clone(operand_of(source), OP_ALIAS)));
}

Tensor *settle_tensor(Tensor *source) {
  return reads_shared(peek_node(stand_in_for(source))) ? clone_tensor(source) : source;
}

// Gradients that are accumulated over many batches then take one batch's memory, and one plan.
static void compute_earlier_grads(TensorList leaves) {
  TensorList earlier = {0};
  for (size_t i = 0; !recorder && !body_trace && i < leaves.count; i++) {
    const Tensor *leaf = leaves.items[i];
    if (leaf->grad && !reads_shared(peek_node(leaf->grad)))
      LIST_PUSH(earlier, hold_tensor(leaf->grad));
  }
  if (earlier.count) scope_nest(compute_batch, &(Batch){earlier.items, earlier.count, true});
  for (size_t i = 0; i < earlier.count; i++) drop_sources(root_of(earlier.items[i]));
}

static TensorList backward_to_leaves(UOp *root, UOp *seed) {
  UOpList targets = tracked_nodes(root);
  TensorList leaves = {0};
  for (size_t i = 0; i < targets.count; i++)
    if (leaf_of(targets.items[i])) LIST_PUSH(leaves, leaf_of(targets.items[i]));
  compute_earlier_grads(leaves);
  return add_to_grads(root, seed, targets);
}

// Which Tensors are alive, and what they were computed from, is more than a replay can check.
static TensorList backward_to_sources(Tensor *tensor, Tensor *gradient) {
  refuse_in_recording("call backward() unless a tensor has requires_grad set");
  TensorList sources = is_no_grad() || body_trace ? (TensorList){0} : untracked_sources(tensor);
  if (!sources.count)
    fail(ERROR_RUNTIME, "the tensor does not depend on any that has requires_grad set: set that "
                        "before it is computed");
  compute_earlier_grads(sources);
  return add_to_grads_of_sources(tensor, gradient, sources);
}

void backward(Tensor *tensor, Tensor *gradient) {
  UOp *root = node_of(tensor), *seed = seed_gradient(root, gradient);
  check_before_update(root);
  check_before_update(seed);
  TensorList unsettled = {0}, grads = root->tensor->is_tracked
                                          ? backward_to_leaves(root, seed)
                                          : backward_to_sources(tensor, gradient);
  for (size_t i = 0; i < grads.count; i++)
    if (reads_shared(peek_node(grads.items[i]))) LIST_PUSH(unsettled, grads.items[i]);
  if (unsettled.count && !recorder) realize_tensors(unsettled.items, unsettled.count);
}
