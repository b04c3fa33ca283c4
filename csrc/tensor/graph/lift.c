#include "tensor/graph/lift.h"

#include "tensor/graph/arithmetic.h"
#include "tensor/graph/axes.h"
#include "tensor/graph/checkpoint.h"
#include "tensor/graph/convolution.h"
#include "tensor/graph/custom.h"
#include "tensor/graph/formula.h"

void lifter_add(Lifter *lifter, UOp *inner, UOp *outer, bool is_stacked) {
  order_add_leaf(&lifter->order, inner);
  // Behind an ALIAS, nothing that is made of it can be a node that the program has too.
  map_set(&lifter->outer, inner, tensor_mark(outer, OP_ALIAS));
  if (is_stacked) map_set(&lifter->stacked, inner, inner);
}

Lifter lifter_for(const Loop *loop) {
  Lifter lifter = {.trips = loop->trips};
  for (size_t i = 0; i < loop->scanned.count; i++)
    lifter_add(&lifter, loop->scanned.items[i].inner, loop->scanned.items[i].outer, true);
  for (size_t i = 0; i < loop->fixed.count; i++)
    lifter_add(&lifter, loop->fixed.items[i].inner, loop->fixed.items[i].outer, false);
  return lifter;
}

static UOp *outer_of(const Lifter *lifter, const UOp *node) {
  return map_get(&lifter->outer, node);
}
static bool is_stacked(const Lifter *lifter, const UOp *node) {
  return map_get(&lifter->stacked, node);
}

static UOp *rows_of(const Lifter *lifter, UOp *node) {
  UOp *outer = outer_of(lifter, node);
  return is_stacked(lifter, node)
             ? outer
             : tensor_broadcast_to(outer, prepended(lifter->trips, tensor_shape(node)));
}

static Arg shifted_axes(Arg axes) {
  Arg shifted[MAX_RANK];
  for (uint32_t i = 0; i < axes.box->count; i++)
    shifted[i] = arg_int(arg_item(axes, i).integer + 1);
  return arg_tuple(shifted, axes.box->count);
}

static Arg with_item(Arg tuple, uint32_t at, int64_t item) {
  size_t count = tuple.box->count;
  Arg *items = memcpy(SCRATCH(Arg, count), tuple.box->items, count * sizeof(Arg));
  items[at] = arg_int(item);
  return arg_tuple(items, count);
}

// Each view reads one row of what is below it.
static Box *stacked_tracker(UOp *node, Size trips) {
  const Box *tracker = node->arg.box;
  Arg *views = SCRATCH(Arg, tracker->count);
  View below = tensor_view(node->src[0]);
  for (uint32_t i = 0; i < tracker->count; i++) {
    View view = tracker_view_at(tracker, i);
    Draft draft;
    draft_init(&draft, prepended(trips, arg_tuple(view.shape, view.rank)).box->items,
               view.rank + 1);
    draft.offset = view.offset;
    draft.strides[0] = size_product(below.shape, below.rank);
    memcpy(draft.strides + 1, view.strides, view.rank * sizeof(Size));
    if (view.mask) memcpy(draft.mask + 2, view.mask, view.rank * sizeof(Size[2]));
    views[i] = arg_box(draft_finish(&draft));
    below = view;
  }
  return box_new(ARG_TRACKER, views, tracker->count);
}

static Arg stacked_arg(UOp *node, Size trips) {
  Arg arg = node->arg;
  switch (node->op) {
  case OP_RESHAPE:
  case OP_EXPAND: return prepended(trips, arg);
  case OP_PERMUTE: return prepended(arg_int(0), shifted_axes(arg));
  case OP_PAD: return prepended(TUPLE(arg_int(0), arg_int(0)), arg);
  case OP_SHRINK: return prepended(TUPLE(arg_int(0), trips), arg);
  case OP_STRIDE: return prepended(arg_int(1), arg);
  case OP_UNFOLD: return with_item(arg, 0, arg_item(arg, 0).integer + 1);
  case OP_VIEW: return arg_box(stacked_tracker(node, trips));
  case OP_CAT: return arg_int(arg.integer + 1);
  case OP_SCAN:
  case OP_REDUCE_AXIS: return TUPLE(arg_item(arg, 0), shifted_axes(arg_item(arg, 1)));
  case OP_FORMULA: return with_item(arg, 1, formula_axes(node) << 1);
  default: return arg;
  }
}

static UOpList rows_of_sources(const Lifter *lifter, const UOp *node, uint32_t first) {
  UOpList rows = {0};
  for (uint32_t i = first; i < node->source_count; i++)
    LIST_PUSH(rows, rows_of(lifter, node->src[i]));
  return rows;
}

// The indices from source `first` on, after one more that names the row.
static UOpList indices_in_rows(const Lifter *lifter, UOp *node, uint32_t first) {
  UOpList indices = {0};
  Arg shape = prepended(lifter->trips, tensor_shape(node->src[first]));
  LIST_PUSH(indices, tensor_positions(tensor_device(node), shape, 0));
  for (uint32_t i = first; i < node->source_count; i++)
    LIST_PUSH(indices, rows_of(lifter, node->src[i]));
  return indices;
}

static UOp *stacked_gather(const Lifter *lifter, UOp *node) {
  UOpList indices = is_stacked(lifter, node->src[0]) ? indices_in_rows(lifter, node, 1)
                                                     : rows_of_sources(lifter, node, 1);
  return tensor_gather(outer_of(lifter, node->src[0]), indices.items, indices.count);
}

static UOp *stacked_scatter(const Lifter *lifter, UOp *node) {
  UOpList indices = indices_in_rows(lifter, node, 2);
  Arg op = arg_item(node->arg, 0);
  return (arg_item(node->arg, 1).bits ? tensor_scatter_apart : tensor_scatter)(
      rows_of(lifter, node->src[0]), rows_of(lifter, node->src[1]), indices.items, indices.count,
      op.kind == ARG_NONE ? OP_NOOP : (Op)op.bits);
}

// One check, of the witness of a row that fails if any does.
static UOp *check_of_rows(const Lifter *lifter, UOp *check) {
  UOp *rows = outer_of(lifter, check->src[0]);
  rows = axes_joined(rows, 1, tensor_view(rows).rank - 1);
  UOp *flags = axis_narrowed(rows, 1, arg_int(0), arg_int(1));
  UOp *places = tensor_positions(tensor_device(rows), tensor_shape(flags), 0);
  UOp *failed =
      choose(binary(OP_CMPNE, flags, whole_number(flags, 0)), places, whole_number(places, 0));
  UOp *items = tensor_iota(tensor_device(rows), DT_INT32, tensor_size(check));
  UOp *witness = tensor_gather(rows, SOURCES(tensor_reduce_away(failed, OP_MAX, 1), items));
  witness = tensor_move(witness, OP_RESHAPE, tensor_shape(check));
  return uop_with_sources(check, &witness);
}

// A loop, a routine or a kernel that came written is run for one row after another.
static UOp **call_for_each_row(const Lifter *lifter, UOp *call) {
  Loop loop = {.trips = lifter->trips};
  Map inner = {0};
  for (uint32_t i = 0; i < call->source_count; i++) {
    UOp *source = call->src[i];
    if (source->tensor->constant || map_get(&inner, source)) continue;
    LoopInputs *inputs = is_stacked(lifter, source) ? &loop.scanned : &loop.fixed;
    LIST_PUSH(*inputs, (LoopInput){parameter_like(source), .outer = outer_of(lifter, source)});
    map_set(&inner, source, LIST_LAST(*inputs).inner);
  }
  for (uint32_t i = 0; i < call_output_count(call); i++)
    LIST_PUSH(loop.rows, tensor_remap(call_sibling(call, i), &inner));
  return tensor_loop(&loop);
}

static UOp *stacked_call(Lifter *lifter, UOp *call) {
  UOp **outputs = map_get(&lifter->launches, call_launch(call));
  if (!outputs) outputs = call_for_each_row(lifter, call);
  map_set(&lifter->launches, call_launch(call), outputs);
  return outputs[call_output(call)];
}

// The rule is lifted too, to take and give a gradient for each row.
static UOp *stacked_rule(const Lifter *lifter, UOp *node) {
  CustomRule rule = custom_rule_of(node);
  size_t first_read = rule.value_count + rule.results.count;
  Lifter inside = {.trips = lifter->trips};
  CustomRule stacked = {.value_count = rule.value_count};
  UOp **sources = SCRATCH(UOp *, node->source_count);
  for (uint32_t i = 0; i < node->source_count; i++) {
    bool has_rows = i < first_read || is_stacked(lifter, node->src[i]);
    sources[i] = (has_rows ? rows_of(lifter, node->src[i]) : outer_of(lifter, node->src[i]));
    if (i >= rule.value_count && i < first_read) continue;
    UOp *old = rule.parameters.items[stacked.parameters.count];
    LIST_PUSH(stacked.parameters, parameter_like(sources[i]));
    lifter_add(&inside, old, LIST_LAST(stacked.parameters), has_rows);
  }
  for (size_t i = 0; i < rule.results.count; i++)
    LIST_PUSH(stacked.results, lifted_rows(&inside, rule.results.items[i]));
  return custom_marker(stacked, sources);
}

// NULL if it needs only the rows of its sources.
static UOp *stacked_formula(const Lifter *lifter, UOp *node) {
  if (is_custom(node)) return stacked_rule(lifter, node);
  if (is_custom_output(node))
    return custom_output(outer_of(lifter, node->src[1]), custom_output_number(node));
  if (!is_convolution(node)) return NULL;
  UOp *second = node->src[2];
  bool shares_filters = !formula_is(node, "filters") && !is_stacked(lifter, second);
  return convolution_of_rows(node, rows_of(lifter, node->src[1]),
                             shares_filters ? outer_of(lifter, second) : rows_of(lifter, second));
}

static UOp *stacked(Lifter *lifter, UOp *node) {
  UOp *first = outer_of(lifter, node->src[0]), *special = NULL;
  switch (node->op) {
  case OP_GATHER: return stacked_gather(lifter, node);
  case OP_SCATTER: return stacked_scatter(lifter, node);
  case OP_CALL: return stacked_call(lifter, node);
  case OP_CONTIGUOUS: return tensor_contiguous(first);
  case OP_COPY: return tensor_copy_to(first, node->arg);
  case OP_CAST: special = tensor_is_formula(node) && first->op != OP_FORMULA ? first : NULL; break;
  case OP_FORMULA: special = stacked_formula(lifter, node); break;
  default: break;
  }
  if (special) return special;
  UOpList sources = rows_of_sources(lifter, node, 0);
  return uop_new(node->op, node->dtype, sources.items, sources.count,
                 stacked_arg(node, lifter->trips));
}

static UOp *over_lifted_sources(Lifter *lifter, UOp *node) {
  // Or the program could have a node of the body too, and cut it off by computing it.
  if (tensor_is_generated(node)) return tensor_mark(node, OP_DETACH);
  if (node->op == OP_CHECK && is_stacked(lifter, node->src[0])) return check_of_rows(lifter, node);
  // The other sources of these only say when the value is computed.
  UOp *value = node->op == OP_AFTER ? node->src[1] : is_checkpoint(node) ? node->src[0] : NULL;
  for (uint32_t i = 0; i < node->source_count; i++)
    if (is_stacked(lifter, value ? value : node->src[i])) map_set(&lifter->stacked, node, node);
  if (node->op == OP_TWIN) return outer_of(lifter, node->src[0]);
  return value || !is_stacked(lifter, node) ? tensor_remap(node, &lifter->outer)
                                            : stacked(lifter, node);
}

UOp *lifted(Lifter *lifter, UOp *node) {
  size_t at = lifter->order.count;
  order_extend(&lifter->order, node, tensor_is_generated);
  for (; at < lifter->order.count; at++) {
    UOp *outer = over_lifted_sources(lifter, lifter->order.items[at]);
    tensor_info(outer);
    map_set(&lifter->outer, lifter->order.items[at], outer);
  }
  return outer_of(lifter, node);
}

UOp *lifted_rows(Lifter *lifter, UOp *node) {
  lifted(lifter, node);
  return rows_of(lifter, node);
}

UOp **tensor_map_rows(const Loop *loop) {
  Lifter lifter = lifter_for(loop);
  // Tracing adds one, which counts the trips, if the body draws random numbers.
  for (size_t i = 0; i < loop->states.count; i++) {
    UOp *count = loop->states.items[i].inner;
    UOp *numbers = tensor_positions(tensor_device(count), TUPLE(loop->trips), 0);
    lifter_add(&lifter, count, tensor_convert(numbers, OP_CAST, count->dtype), true);
  }
  UOp **results = SCRATCH(UOp *, loop->rows.count);
  for (size_t i = 0; i < loop->rows.count; i++) {
    UOp *row = loop->rows.items[i];
    results[i] = size_is(loop->trips, 0) ? zero_rows(row, loop->trips) : lifted(&lifter, row);
  }
  return results;
}
