// Tensor graphs. They describe values: even an assignment is a new value made from an old one.
//
// The leaves are BUFFERs, and VIEW(BUFFER, IOTA or a scalar), whose BUFFER only names the device.
// Above them come movement ops, VIEWs, markers, elementwise ops of one shape, REDUCE_AXIS, SCAN,
// GATHER, SCATTER, CAT, CONTIGUOUS, COPY, CALL, CHECK and AFTER. Sizes may be expressions of
// variables.
#pragma once

#include "tensor/graph/uses.h"
#include "tensor/shape/tracker.h"

// Fails if the node is not a well-formed tensor graph.
TensorInfo *tensor_describe(UOp *node);
static inline TensorInfo *tensor_info(UOp *node) {
  return node->tensor ? node->tensor : tensor_describe(node);
}
static inline View tensor_view(UOp *node) { return tracker_view(tensor_info(node)->tracker); }
static inline Arg tensor_device(UOp *node) { return arg_box(tensor_info(node)->device); }
static inline Arg tensor_shape(UOp *node) {
  return arg_tuple(tensor_view(node).shape, tensor_view(node).rank);
}
// The tracker that reads a value of its shape in order.
Box *plain_tracker(UOp *node);
// The most elements that it can have.
int64_t tensor_size(UOp *node);
bool tensors_alike_in_shape(UOp *a, UOp *b);
const char *tensor_shape_string(UOp *node);
// Whether it has all the elements of its base, in order.
bool tensor_is_whole(UOp *node);

static inline bool tensor_is_generated(const UOp *node) {
  return node->op == OP_VIEW && node->source_count == 2;
}

// A TWIN means what a second node like its source would.
static inline UOp *tensor_definition(UOp *node) {
  return node->op == OP_TWIN ? node->src[0] : node;
}

// Whether its value needs neither memory nor a kernel.
static inline bool tensor_is_implicit(UOp *node) {
  const UOp *base = tensor_info(node)->base;
  return node->tensor->constant || base->tensor->constant || tensor_is_generated(base);
}
// Whether the op writes to memory by its nature, and so is never fused into its readers.
static inline bool op_is_stored(Op op) {
  return op == OP_CONTIGUOUS || op == OP_COPY || op == OP_SCAN || op == OP_SCATTER ||
         op == OP_CHECK || op == OP_CALL || op == OP_PARAMETER;
}

// Whether computing its base would give a new buffer with just its elements, in order.
bool tensor_will_be_in_order(UOp *node);

// Whether it is a reduction whose bits depend on the order that its kernel takes the terms in.
static inline bool tensor_is_order_dependent(const UOp *node) {
  return node->op == OP_REDUCE_AXIS && dtype_is_float(node->dtype) &&
         arg_item(node->arg, 0).bits != OP_MAX;
}

// Whether it is a maximum that a gradient may look for among the values that it was taken from.
static inline bool tensor_is_searched_for(const UOp *node) {
  return (node->op == OP_REDUCE_AXIS || node->op == OP_SCAN || node->op == OP_SCATTER) &&
         node->tensor->is_tracked && arg_same(arg_item(node->arg, 0), arg_op(OP_MAX));
}

static inline int64_t buffer_node_size(const UOp *buffer) {
  return arg_item(arg_item(buffer->arg, 1), 1).integer;
}
static inline Arg buffer_node_device(const UOp *buffer) {
  return arg_item(arg_item(buffer->arg, 1), 0);
}

// Of a REDUCE_AXIS or a SCAN: a bit for each axis.
uint32_t reduced_axes(const UOp *reduce_axis, int rank);
Box *tracker_reduced(const Box *tracker, const UOp *reduce_axis);

// What a movement needs to be true of its variables, or NULL if their bounds are enough.
UOp *movement_condition(UOp *node);

// The BUFFER that holds the value of a base node, or NULL if it is still to be computed.
UOp *tensor_stored(UOp *base);
// Whether the graph below a node is needed even once its value is stored.
static inline bool tensor_keeps_sources(const UOp *node) {
  return node->tensor->is_tracked || node->tensor->is_exposed;
}
// Records where a base's value is, and cuts it unless it keeps its sources or is told to.
void tensor_store(UOp *base, UOp *buffer, bool keeps_sources);
// Cuts a stored base off from its sources, in place: that frees them at once, however many lazy
// tensors have the node in their graphs.
void tensor_cut(UOp *base);
static inline bool tensor_is_cut(const UOp *node) {
  return node->op == OP_VIEW && node->source_count == 1 && node->tensor->base == node;
}
// Whether its base has sources that it could be cut off from.
static inline bool tensor_has_history(const UOp *node) {
  const UOp *base = node->tensor->base;
  return base->op != OP_BUFFER && base->op != OP_VIEW && !base->tensor->constant;
}
// Gives `lost_reader` to what a constant was made from, which no schedule looks at.
void tensor_note_lost_constant(UOp *constant, uint64_t reader);
// A list of borrowed nodes is good for as long as this stays the same.
extern uint64_t tensor_cut_count;
void tensor_expose(UOp *node);
