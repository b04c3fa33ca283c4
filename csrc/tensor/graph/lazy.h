// Building tensor graphs.
//
// Any float tensor can be the target of a gradient, so it must have a node of its own. Where
// interning finds the node already there, these give a TWIN of it.
#pragma once

#include "tensor/graph/node.h"

// A BUFFER unlike any other, and one that is known by a small number of the caller's own.
UOp *buffer_node(Arg device, int64_t size, DType dtype);
UOp *placeholder_node(size_t number, Arg device, int64_t size, DType dtype);
size_t placeholder_number(const UOp *placeholder);
UOp *placeholder_renumbered(const UOp *placeholder, size_t number);
// A PARAMETER unlike any other: what a loop's body is given on each trip.
UOp *tensor_parameter(Arg device, DType dtype, Arg shape);

// Filled with a CONST, or with an expression of variables. A literal is shared by all that ask for
// it, so it is only for operands that no user can name.
UOp *tensor_filled(Arg device, UOp *scalar, Arg shape);
UOp *tensor_literal(Arg device, UOp *scalar, Arg shape);
// Of a generated tensor.
bool tensor_is_literal(const UOp *node);
// Whether a node is made of variables and constants, and so can fill a tensor.
bool is_scalar_expression(UOp *root);
// With no axes. Fails unless that is so.
UOp *tensor_scalar(Arg device, UOp *expression);
UOp *tensor_iota(Arg device, DType dtype, int64_t length);
// Each element's index along one axis of a shape, as int32 or int64.
UOp *tensor_positions(Arg device, Arg shape, int axis);

// Those of these that have nothing to do return the node itself.
UOp *tensor_move(UOp *node, Op op, Arg arg);
UOp *tensor_broadcast_to(UOp *node, Arg shape);
// Reads the node's elements, taken in row-major order, through a tracker.
UOp *tensor_through(UOp *node, Box *tracker);
// CAST or BITCAST.
UOp *tensor_convert(UOp *node, Op op, DType dtype);
UOp *tensor_contiguous(UOp *node);
UOp *tensor_copy_to(UOp *node, Arg device);
// The same value in row-major memory of its own, behind an ALIAS or a DETACH.
UOp *tensor_clone(UOp *node, Op marker);
static inline UOp *tensor_snapshot(UOp *node) { return tensor_clone(node, OP_DETACH); }

// ALIAS passes gradients on, DETACH stops them and CONTIGUOUS_BACKWARD stores them.
// A MAX reduction of a FIRST_WINS gives its gradient to the first of equal values, not to all.
UOp *tensor_mark(UOp *node, Op marker);
// The same value, for another tensor to have.
static inline UOp *tensor_alias(UOp *node) {
  return dtype_is_float(node->dtype) ? tensor_mark(node, OP_ALIAS) : node;
}
// Asks for gradients on behalf of whatever the host knows by this number.
// OWNER_REPLAY stands for a graph that a replay has skipped, and refuses them.
enum { OWNER_REPLAY = -1 };
UOp *tensor_track(UOp *node, int64_t owner);

// Broadcasts the operands, whose dtypes must already suit the op.
UOp *tensor_alu(Op op, UOp *const *operands, size_t count);
// MAX, whose gradient goes wholly to one operand, 0 or 1, where the two are equal.
UOp *tensor_biased_max(UOp *first, UOp *second, int winner);
// Keeps the reduced axes, with length 1. `axes` has a bit for each.
UOp *tensor_reduce(UOp *node, Op op, uint32_t axes);
// The same without those axes.
UOp *tensor_reduce_away(UOp *node, Op op, uint32_t axes);
// The running reduction along an axis.
UOp *tensor_scan(UOp *node, Op op, int axis);

// `part`, which is read from `whole`. If that is one of a series of updates, a small part is stored
// at once: a later kernel that read it in place would make each further update copy the whole.
UOp *tensor_part_of(UOp *whole, UOp *part);

// These take an index for each axis of `node`, and broadcast them with `values`.
// A gather gives 0, and a scatter does nothing, where an index is out of range.
UOp *tensor_gather(UOp *node, UOp *const *indices, size_t count);
// Combines by ADD, in any order, or by MUL or MAX in row-major order. With NOOP, the last value
// replaces the others.
UOp *tensor_scatter(UOp *node, UOp *values, UOp *const *indices, size_t count, Op op);
// The same where no two values have the same indices, so that they may be written in any order.
UOp *tensor_scatter_apart(UOp *node, UOp *values, UOp *const *indices, size_t count, Op op);
// The same at the elements that a tracker reads. With NOOP it must not read any twice.
UOp *tensor_update(UOp *node, Box *tracker, UOp *values, Op op);

// The same value, without gradients, over its storage alone. NULL if it is still to be computed.
UOp *tensor_over_storage(UOp *node);
