#include "engine/realize.h"

#include "engine/plan/plan_run.h"
#include "runtime/host/extremes.h"
#include "tensor/graph/check.h"
#include "tensor/graph/uses.h"
#include "tensor/kernels/liveness.h"

UOp *node_of_buffer(Buffer *buffer, int64_t size) {
  UOp *node = buffer_node(buffer->device->name, size, buffer->dtype);
  tensor_set_storage(node, &buffer->storage);
  return node;
}

typedef struct {
  UOp *node;
  size_t slot;
} Result;

typedef struct {
  PlanRun *run;
  const RunOptions *options;
  bool keeps_graphs;
  LIST(Result) results;
} Realizing;

static void store(const Realizing *realizing, UOp *node, Buffer *buffer) {
  tensor_store(node, node_of_buffer(buffer, tensor_size(node)), realizing->keeps_graphs);
}

static void run_and_store(void *data) {
  const Realizing *realizing = data;
  plan_run(realizing->run, realizing->options);
  const Result *results = realizing->results.items;
  for (size_t i = 0; i < realizing->results.count; i++)
    store(realizing, results[i].node, realizing->run->slots[results[i].slot]);
}

// An update destroys the input that the graph starts from, so after a failure the graph is made to
// start from what had been computed by then.
static void run_or_salvage(Realizing *realizing, const Canonical *canonical, const Map *slots) {
  LIST(Result) all = {0};
  for (size_t at = 0; at < canonical->order.count; at++) {
    ptrdiff_t slot = canonical->copies[at] ? map_get_index(slots, canonical->copies[at]) : -1;
    if (slot >= 0) LIST_PUSH(all, (Result){hold(canonical->order.items[at]), (size_t)slot});
  }
  ErrorKind error = scope_run(run_and_store, realizing);
  if (!error) return;
  for (size_t i = 0; i < all.count; i++) {
    Buffer *buffer = plan_run_salvage(realizing->run, all.items[i].slot);
    if (buffer) store(realizing, all.items[i].node, buffer);
  }
  fail(error, "%s", error_message());
}

static bool waited_for_an_input(const Canonical *canonical) {
  for (size_t i = 0; i < canonical->inputs.count; i++)
    if (buffer_wait_for_update(buffer_of(canonical->inputs.items[i]))) return true;
  return false;
}

typedef struct {
  UOp *const *tensors;
  size_t count;
  const RunOptions *options;
  bool keeps_graphs, must_start_again;
} Request;

static void try_to_realize(void *data) {
  Request *request = data;
  uint64_t cuts = tensor_cut_count;
  Canonical canonical = canonical_with_held_sums(request->tensors, request->count);
  if (!canonical.roots.count) return;
  ChosenPlan chosen = choose_plan(&canonical, request->options);
  Plan *plan = chosen.plan;
  // While this thread compiles or waits, another may compute part of the same graph.
  request->must_start_again = cuts != tensor_cut_count || waited_for_an_input(&canonical);
  if (request->must_start_again) return;

  Map slots = chosen.slots;
  Realizing realizing = {
      plan_run_new(plan, &chosen.values), request->options, request->keeps_graphs, {0}};
  TensorLiveness liveness = tensor_liveness(&canonical, &slots, request->keeps_graphs);
  for (size_t i = 0; i < plan->input_count; i++) {
    realizing.run->slots[i] = hold(buffer_of(canonical.inputs.items[i]));
    if (!liveness.is_spared[i]) realizing.run->fates[i] = FATE_GIVEN_UP;
  }
  for (size_t i = 0; i < liveness.kept.count; i++) {
    UOp *node = hold(liveness.kept.items[i]);
    size_t slot = (size_t)map_get_index(&slots, canonical_copy(&canonical, node));
    LIST_PUSH(realizing.results, (Result){node, slot});
    realizing.run->fates[slot] = FATE_RESULT;
  }
  if (plan_run_prepare(realizing.run))
    run_or_salvage(&realizing, &canonical, &slots);
  else
    run_and_store(&realizing);
}

static void fulfil(Request *request) {
  do {
    request->must_start_again = false;
    scope_nest(try_to_realize, request);
  } while (request->must_start_again);
}

void realize(UOp *const *tensors, size_t count, const RunOptions *options) {
  fulfil(&(Request){tensors, count, options, .keeps_graphs = false});
}

void realize_keeping_graphs(UOp *const *tensors, size_t count, const RunOptions *options) {
  fulfil(&(Request){tensors, count, options, .keeps_graphs = true});
}

void make_checks(UOp *tensor, const RunOptions *options) {
  for (UOpList checks; (checks = pending_checks(tensor)).count;) {
    for (size_t i = 0; i < checks.count; i++) hold(checks.items[i]);
    realize(checks.items, checks.count, options);
  }
}

Interval known_range(UOp *tensor, bool may_read) {
  enum { ALWAYS_READ = 256 }; // more are read only as fast as a kernel would, and if all are wanted
  const TensorInfo *info = tensor_info(tensor);
  Interval whole = {dtype_min(tensor->dtype), dtype_max(tensor->dtype)};
  if (info->constant) return uop_interval(info->constant);
  if (tracker_has_mask(info->tracker)) return whole;
  if (tensor_is_generated(info->base)) {
    const UOp *value = info->base->src[1];
    return value->op == OP_IOTA ? (Interval){0, value->arg.integer - 1} : uop_interval(value);
  }
  UOp *stored = may_read ? tensor_stored(info->base) : NULL;
  const Buffer *buffer = stored ? buffer_of(stored) : NULL;
  bool is_settled = buffer && buffer->storage.is_filled && !buffer->is_shared;
  bool is_usual = tensor->dtype == DT_INT32 || tensor->dtype == DT_INT64;
  bool is_worth_reading =
      is_settled && buffer->size <= MAX(is_usual ? tensor_size(tensor) : 0, ALWAYS_READ);
  const void *contents = is_worth_reading ? buffer_host_contents(buffer) : NULL;
  if (!contents) return whole;
  if (is_usual && buffer->size) return host_extremes(buffer->dtype, contents, buffer->size);
  Interval found = {whole.high, whole.low};
  for (int64_t i = 0; i < buffer->size; i++) {
    Wide value = scalar_exact(buffer->dtype, scalar_load(buffer->dtype, contents, i));
    found = (Interval){MIN(found.low, value), MAX(found.high, value)};
  }
  return found;
}
