// Tensor graphs. They describe values and never change: what is stored is only a memo of them.
//
// The leaves are BUFFERs, and VIEW(BUFFER, CONST or IOTA), whose BUFFER only names the device.
// Above them come movement ops, elementwise ops of one shape, REDUCE_AXIS and CONTIGUOUS.
// An empty tensor is always a constant, so no kernel has an empty loop.
#pragma once

#include "tensor/tracker.h"

// The part of a runtime buffer that scheduling needs to see.
typedef struct {
  Resource resource;
  bool is_filled;
} Storage;

// Fails if the node is not a well-formed tensor graph.
TensorInfo *tensor_describe(UOp *node);
static inline TensorInfo *tensor_info(UOp *node) {
  return node->tensor ? node->tensor : tensor_describe(node);
}
static inline View tensor_view(UOp *node) { return tracker_view(tensor_info(node)->tracker); }
static inline int64_t tensor_size(UOp *node) {
  return tracker_size(tensor_info(node)->tracker).integer;
}
static inline Arg tensor_shape(UOp *node) {
  return arg_tuple(tensor_view(node).shape, tensor_view(node).rank);
}

// A BUFFER unlike any other.
UOp *buffer_node(Arg device, int64_t size, DType dtype);
static inline int64_t buffer_node_size(const UOp *buffer) {
  return arg_item(arg_item(buffer->arg, 1), 1).integer;
}
static inline Arg buffer_node_device(const UOp *buffer) {
  return arg_item(arg_item(buffer->arg, 1), 0);
}

UOp *tensor_const(Arg device, UOp *constant, Arg shape);
UOp *tensor_iota(Arg device, DType dtype, int64_t length);
// The CONST that fills a tensor, or NULL.
static inline UOp *tensor_constant(UOp *node) {
  return node->op == OP_VIEW && node->source_count == 2 && node->src[1]->op == OP_CONST
             ? node->src[1]
             : NULL;
}

UOp *tensor_move(UOp *node, Op op, Arg arg);
UOp *tensor_broadcast_to(UOp *node, Arg shape);
// CAST or BITCAST.
UOp *tensor_convert(UOp *node, Op op, DType dtype);
// Broadcasts the operands, whose dtypes must already suit the op.
UOp *tensor_alu(Op op, UOp *const *operands, size_t count);
// Keeps the reduced axes, with length 1. `axes` has a bit for each.
UOp *tensor_reduce(UOp *node, Op op, uint32_t axes);
UOp *tensor_contiguous(UOp *node);
uint32_t reduced_axes(const UOp *reduce_axis, int rank);
Box *tracker_reduced(const Box *tracker, const UOp *reduce_axis);

// The BUFFER that holds the value of a base node, or NULL if it is still to be computed.
UOp *tensor_stored(UOp *base);
// The same tensor as a view of its stored base, which lets the graph below be freed.
UOp *tensor_over_storage(UOp *node);
