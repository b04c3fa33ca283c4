// An int32 offset that may wrap must be worked out whole in every iteration. But that of an access
// is known to be in its buffer, so its bounded terms can be added in 64 bits, where the rest can
// join the pointer outside their loop.
#include "codegen/lower/offsets.h"

#include "ir/build.h"
#include "ir/graph.h"
#include "rewrite/linear.h"

// With terms from 0 to about this, and a rest that is an int32, the only sum that wraps to an
// offset from -MAX_VECTOR_LANES up is that offset itself.
enum { MOST_APART = 1 << 30 };
enum { NEIGHBOURS = 256 }; // that share a rest

static UOp *widened(UOp *original, UOp *copy, void *context) {
  (void)context;
  Linear sum, rest;
  if (original->op != OP_INDEX || copy->src[1]->dtype != DT_INT32 ||
      !linear_from(&sum, copy->src[1]) || linear_is_exact(&sum))
    return copy;
  linear_init(&rest, DT_INT32);
  rest.constant = floor_div(sum.constant, NEIGHBOURS) * NEIGHBOURS;
  UOpList apart = {0};
  Wide room = MOST_APART;
  // A product of a row and a size is what seldom changes, and a counter is what does most often.
  for (const Term *term = sum.terms + sum.count; term-- > sum.terms;) {
    Wide most = uop_max(term->node) * term->factor;
    if (term->node->op == OP_MUL || term->node->op == OP_DEFINE_VAR || term->factor < 0 ||
        uop_min(term->node) < 0 || most > room) {
      linear_add_term(&rest, term->node, term->factor);
      continue;
    }
    room -= most;
    UOp *wide = uop_cast(term->node, DT_INT64);
    LIST_PUSH(apart, term->factor == 1 ? wide : uop_by(OP_MUL, wide, term->factor));
  }
  if (!apart.count) return copy;
  UOp *offset = uop_cast(linear_build(&rest), DT_INT64);
  while (apart.count) offset = uop_add(offset, apart.items[--apart.count]);
  if (sum.constant > rest.constant) offset = uop_by(OP_ADD, offset, sum.constant - rest.constant);
  return uop_with_source(copy, 1, offset);
}

UOp *widen_offsets(const Kernel *kernel, UOp *nest) {
  enum { LONG_AXIS = 1 << 16 }; // the offsets of shorter ones seldom wrap
  bool may_gain = kernel->has_order;
  for (const Axis *axis = kernel->axes.items; axis < kernel->axes.items + kernel->axes.count;
       axis++)
    may_gain |= size_has_variable(axis->length) && size_max(axis->length) > LONG_AXIS;
  return may_gain && kernel->target->vector_bytes && !kernel->target->has_local
             ? graph_map(nest, widened, NULL)
             : nest;
}
