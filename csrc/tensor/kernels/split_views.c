#include "tensor/kernels/split_views.h"

#include <math.h>

#include "ir/build.h"
#include "tensor/graph/lazy.h"

enum { GATHER_DEPTH = 1, DIVISION_DEPTH = 4, MOST_DEPTH = 3 * DIVISION_DEPTH };

// What lies between a value and memory, if all of that were fused.
typedef struct {
  int depth;
  bool needs_axes; // it reads by more than its own row-major offset
  int64_t read;    // the size of the largest value that it starts from, with its padding
} Chain;

static Chain chain_of(const Map *chains, UOp *base) {
  const Chain *known = map_get(chains, base);
  bool is_iota = tensor_is_generated(base) && base->src[1]->op == OP_IOTA;
  return known ? *known
               : (Chain){.read = tensor_is_implicit(base) && !is_iota ? 1 : tensor_size(base)};
}

// Whether each axis of the view stays within one axis of the shape below it.
static bool keeps_to_axes(View view, View below) {
  for (int axis = 0; axis < view.rank; axis++) {
    Wide stride = MAX(size_max(view.strides[axis]), -size_min(view.strides[axis])), pitch = 1;
    Wide steps = size_max(view_end(view, axis)) - size_min(view_start(view, axis)) - 1;
    for (int inner = below.rank; stride && steps > 0 && inner-- > 0 && pitch <= INT64_MAX;) {
      Wide next = pitch * MAX(size_max(below.shape[inner]), 1);
      if (stride < next && (stride % pitch || stride * steps >= next)) return false;
      if (stride < next) break;
      pitch = next;
    }
  }
  return true;
}

// Windows and broadcasts are far larger than what they read. The deeper, the more that may cost.
static bool should_store(Chain chain, int added, Wide size) {
  int excess = chain.depth + added - MOST_DEPTH;
  return excess > 0 && (double)size <= ldexp((double)chain.read, 1 + excess / DIVISION_DEPTH);
}

static int64_t with_padding(int64_t read, View view) {
  double padded = (double)read, size = 1;
  for (int axis = 0; axis < view.rank; axis++) {
    double length = (double)size_max(view.shape[axis]);
    padded *=
        length / (double)MAX(size_max(view_end(view, axis)) - size_min(view_start(view, axis)), 1);
    size *= length;
  }
  return MAX(read, (int64_t)MIN(MIN(padded, size), 0x1p62));
}

static UOp *through_views(UOp *node, const Box *tracker, uint32_t first, uint32_t end) {
  if (first == end) return node;
  return tensor_through(node, box_new(ARG_TRACKER, tracker->items + first, end - first));
}

static UOp *stored(UOp *node, Chain *chain) {
  *chain = (Chain){.read = tensor_size(node)};
  return tensor_clone(node, OP_ALIAS);
}

// Also gives the chain of the source that it returns.
static UOp *split_source(UOp *source, const Map *chains, Chain *chain) {
  UOp *base = source->tensor->base, *start = base;
  const Box *tracker = source->tensor->tracker;
  *chain = chain_of(chains, base);
  if (tracker == base->tensor->tracker || source->tensor->constant) return source;
  uint32_t first = 0;
  for (uint32_t i = 0; i < tracker->count; i++) {
    View view = tracker_view_at(tracker, i),
         below = i ? tracker_view_at(tracker, i - 1) : tensor_view(base);
    if (chain->needs_axes && !keeps_to_axes(view, below)) {
      if (should_store(*chain, DIVISION_DEPTH, size_max(size_product(below.shape, below.rank)))) {
        start = stored(through_views(start, tracker, first, i), chain);
        first = i;
      } else {
        chain->depth += DIVISION_DEPTH;
        chain->needs_axes = false;
      }
    }
    chain->needs_axes |= !view.is_contiguous;
    if (view.mask) chain->read = with_padding(chain->read, view);
  }
  return start == base ? source : through_views(start, tracker, first, tracker->count);
}

UOp *split_views(UOp *base, Map *chains) {
  Chain own = {0};
  for (uint32_t i = 0; i < base->source_count; i++) {
    Chain chain;
    UOp *source = split_source(base->src[i], chains, &chain);
    if (base->op == OP_GATHER && !i) {
      // If it picks only a part, what it gives is the better place for a cut.
      if (tensor_size(base) > tensor_size(source) / 2 &&
          should_store(chain, GATHER_DEPTH, tensor_size(source)))
        source = stored(source, &chain);
      chain = (Chain){chain.depth + GATHER_DEPTH, true, chain.read};
    }
    if (source != base->src[i]) base = uop_with_source(base, i, source);
    own = (Chain){MAX(own.depth, chain.depth), own.needs_axes || chain.needs_axes,
                  MAX(own.read, chain.read)};
  }
  tensor_info(base);
  if (base->op != OP_BUFFER && base->op != OP_REDUCE_AXIS && !op_is_stored(base->op))
    map_set(chains, base, memcpy(scratch(sizeof own), &own, sizeof own));
  return base;
}
